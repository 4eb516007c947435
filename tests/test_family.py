"""The log-linear classifier, the MEMM and the HMM, against their formulas and their peers."""

import gzip
import itertools
import pickle
import runpy
from collections import Counter

import numpy as np
import pytest
from conftest import ROOT
from hmmlearn.hmm import CategoricalHMM
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import log_softmax
from sklearn import datasets
from sklearn.base import clone
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.utils.estimator_checks import parametrize_with_checks
from test_training import random_corpus

import crfkit
from crfkit import CRF, HMM, MEMM, START, InputError, MaxEnt, NoLegalPathError


@parametrize_with_checks([MaxEnt()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_maxent_is_logistic_regression(form, fit_intercept, n_classes, tmp_path):
    X, y = datasets.load_iris(return_X_y=True)
    X, y = X[y >= 3 - n_classes], y[y >= 3 - n_classes]
    options = {"fit_intercept": fit_intercept, "class_weight": {1: 2.0}}
    peer = LogisticRegression(alpha=0.5, solver="newton-cholesky", tol=1e-10, **options).fit(X, y)
    model = MaxEnt(c2=0.25, **options).fit(form(X), y)
    assert_allclose(model.predict_proba(form(X)), peer.predict_proba(X), atol=2e-3)
    assert_allclose(model.coef_, peer.coef_, atol=2e-2)
    assert_allclose(model.intercept_, peer.intercept_, atol=0.1)
    model.save(tmp_path / "m")
    loaded = crfkit.load(tmp_path / "m")
    assert (loaded.predict_proba(form(X)) == model.predict_proba(form(X))).all()
    assert loaded.score(form(X), y) == model.score(form(X), y)


def test_maxent_on_dicts_is_maxent_on_their_matrix(ingredients):
    items = [{"word": word, "length": len(word)} for words in ingredients[0] for word in words]
    y, matrix = np.concatenate(ingredients[1]), DictVectorizer().fit_transform(items)
    model = MaxEnt(c1=0.2).fit(items, y)
    assert_allclose(model.objective_, MaxEnt(c1=0.2).fit(matrix, y).objective_, rtol=1e-4)
    assert len(model.state_weights_) < model.n_weights_ / 2
    with pytest.raises(InputError, match="item 2000: the feature 'length'"):
        model.predict([{}] * 2000 + [{"length": np.nan}])
    with pytest.raises(InputError, match="one label an item"):
        MaxEnt().fit(*ingredients[:2])


@settings(max_examples=30)
@given(st.integers(0, 999), st.sampled_from([1, 300]), st.booleans())
def test_a_memm_is_the_product_of_its_steps(seed, size, steps_read_input):
    _, X, y = random_corpus(seed)
    template = "U:%x[0,0]\nB\n" + "B:%x[0,0]\n" * steps_read_input
    memm = MEMM(template=template, forbidden_transitions=[]).fit(X, y)
    memm.set_weights(
        states={key: size * weight for key, weight in memm.state_weights_.items()},
        transitions={key: size * weight for key, weight in memm.transition_weights_.items()},
    )
    x, names = max(X, key=len), list(memm.classes_)
    as_crf = pickle.loads(pickle.dumps(memm.tagger_))
    as_crf.linear_kind = "crf"
    emissions, steps, _, _ = as_crf.scores(x)
    steps = np.broadcast_to(steps, (len(x) - 1, 3, 3))
    paths = list(itertools.product(range(3), repeat=len(x)))
    expected = [
        log_softmax(emissions[0])[path[0]]
        + sum(
            log_softmax(emissions[t] + steps[t - 1, path[t - 1]])[path[t]] for t in range(1, len(x))
        )
        for path in paths
    ]
    labelled = [[names[label] for label in path] for path in paths]
    assert_allclose(memm.log_probability([x] * len(paths), labelled), expected, 1e-5, 1e-5 * size)
    assert crfkit.chain.log_partition(*memm.scores(x)) == pytest.approx(0, abs=1e-5 * size)
    assert expected[labelled.index(memm.predict([x])[0])] > max(expected) - 1e-5 * size


@pytest.mark.parametrize("steps_read_input", [False, True])
def test_a_memm_is_trained_as_local_classifiers(steps_read_input):
    rng, X, y = random_corpus(0, 100)
    weights, items = rng.random(len(X)), []
    for x, labels in zip(X, y, strict=True):
        for word, previous in zip(x, [START, *labels], strict=False):
            both = [word + previous] * (steps_read_input and previous != START)
            items.append([word, previous, *both])
    local = MaxEnt(fit_intercept=False).fit(
        items, np.concatenate(y), np.repeat(weights, list(map(len, X)))
    )
    template = "U:%x[0,0]\nB\n" + "B:%x[0,0]\n" * steps_read_input
    memm = MEMM(template=template, all_possible_states=True, tolerance=0).fit(X, y, weights)
    assert_allclose(memm.objective_, local.objective_, rtol=1e-5)


def test_label_bias_misleads_the_memm_and_not_the_crf():
    results = runpy.run_path(ROOT / "examples" / "label_bias.py")["results"]
    assert (results["MEMM"][1], results["CRF"][1]) == ("rib2", "rob2")


def random_hmm(seed, n_states=3, n_symbols=5):
    rng = np.random.default_rng(seed)
    start, steps = rng.dirichlet(np.ones(n_states)), rng.dirichlet(np.ones(n_states), n_states)
    X = [rng.integers(n_symbols, size=n) for n in rng.integers(1, 40, size=20)]
    return (start, steps, rng.dirichlet(np.ones(n_symbols), n_states)), X


@settings(max_examples=15)
@given(st.integers(0, 999), st.sampled_from([2, 5]))
def test_baum_welch_likelihood_and_viterbi_are_hmmlearns(seed, n_states):
    parameters, X = random_hmm(seed, n_states)
    peer = CategoricalHMM(n_states, n_iter=5, tol=-np.inf, init_params="", implementation="scaling")
    peer.startprob_, peer.transmat_, peer.emissionprob_ = parameters
    joined = np.concatenate(X)[:, None], list(map(len, X))
    hmm = HMM(smoothing=0, max_iterations=5, tolerance=0, warm_start=True)
    hmm.set_probabilities(*parameters).fit(X)
    peer.fit(*joined)
    assert_allclose(hmm.objectives_[:5], -np.array(peer.monitor_.history), rtol=1e-6)
    assert_allclose(hmm.score(X), peer.score(*joined), rtol=1e-6)
    for ours, theirs in (hmm.start_, peer.startprob_), (hmm.transitions_, peer.transmat_):
        assert_allclose(ours, theirs, atol=1e-5)
    assert_allclose(hmm.emissions_, peer.emissionprob_, atol=1e-5)
    best = hmm.log_probability(X, hmm.predict(X)).sum() + hmm.score(X)
    assert_allclose(best, peer.decode(*joined)[0], rtol=1e-5)


def test_without_smoothing_an_hmm_has_the_frequencies():
    X, y = [["a", "b", "a"], ["b"], []], [["P", "Q", "Q"], ["P"], []]
    hmm = HMM(smoothing=0).fit(X, y, sample_weight=[1, 3, 1])
    assert hmm.symbols_ == ["a", "b"]
    assert_allclose(hmm.emissions_, [[0.25, 0.75], [0.5, 0.5]])
    assert hmm.start_.tolist() == [1, 0]
    assert hmm.transitions_.tolist() == [[0, 1], [0, 1]]
    assert_allclose(hmm.log_likelihood([["a", "b"], ["z"], []]), [np.log(1 / 8), -np.inf, 0], 1e-6)
    with pytest.raises(NoLegalPathError, match="sequence 0, token 1"):
        hmm.predict([["a", "z"]])


def test_suffix_and_shape_tag_unknown_words():
    stems = ["walk", "talk", "jump", "look", "kick", "play"]
    pairs = [(f"{stem}{end}", tag) for stem in stems for end, tag in (("ing", "G"), ("ed", "D"))]
    pairs += [(stem.title(), "P") for stem in stems]
    hmm = HMM().fit([[word] for word, _ in pairs], [[tag] for _, tag in pairs])
    assert hmm.predict([["zorbing"], ["zorbed"], ["Zorb"]]) == [["G"], ["D"], ["P"]]
    assert_allclose(hmm.tagger_.probabilities.emissions[0].sum(axis=0), 1, 1e-6)


def test_samples_follow_the_model():
    hmm = HMM().set_probabilities(*random_hmm(0, 2, 2)[0], symbols=["a", "b"], labels=["P", "Q"])
    X, y = hmm.sample(2, n=20_000, seed=0)
    assert (X, y) == hmm.sample(2, n=20_000, seed=0)
    for (x, labels), count in Counter(zip(map(tuple, X), map(tuple, y), strict=True)).items():
        joint = np.exp(hmm.log_likelihood([x]) + hmm.log_probability([x], [labels]))[0]
        assert count / len(X) == pytest.approx(joint, abs=0.01)


def test_baum_welch_recovers_hidden_states_from_no_labels_or_a_few():
    emissions = [[0.6, 0.3, 0.1, 0], [0, 0.1, 0.3, 0.6]]
    truth = HMM().set_probabilities([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], emissions)
    X, y = truth.sample(50, n=100, seed=0)
    for seed in range(5):
        hmm = HMM(2, random_state=seed).fit(X)
        assert hmm.score(X) > truth.score(X) - 10
    few = [labels if i == 0 else [None] * 50 for i, labels in enumerate(y)]
    assert HMM().fit(X, few).score(X, y) > truth.score(X, y) - 0.01


@pytest.mark.parametrize(
    "form", [lambda w: [w, w[-1]], lambda w: {"w": w, "long": len(w) > 3}, len]
)
def test_an_hmm_reads_rows_dicts_and_numbers(form, ingredients, tmp_path):
    X = [list(map(form, words)) for words in ingredients[0]]
    hmm = HMM().fit(X, ingredients[1])
    hmm.save(tmp_path / "m")
    assert crfkit.load(tmp_path / "m").predict_marginals(X) == hmm.predict_marginals(X)
    assert hmm.score(X, ingredients[1]) > 0.55
    assert np.isfinite(hmm.log_likelihood(hmm.sample(5, 3, seed=0).X)).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: HMM().fit([["a"]]), "needs n_states"),
        (lambda: HMM(3).fit([["a"]], [["P"]]), "n_states is 3"),
        (lambda: HMM(2).fit([[1, 2], [3, 0.5]]), "sequence 1, token 1: expected 1 whole number"),
        (lambda: HMM(2).fit([[{"x": 0.5}]]), "token 0: an HMM observes categories"),
        (lambda: HMM().set_probabilities([1], [[1]], [[0.5, 0.6]]), "sum to 1"),
        (lambda: HMM().set_probabilities([1], [[1]], [[0.5, 0.5]], ["a", "a"]), "distinct"),
        (lambda: MEMM(algorithm="ap").fit([["a"]], [["P"]]), "one of lbfgs, l2sgd"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.parametrize("kind", [CRF, MEMM, HMM])
def test_one_word_changes_the_model(kind, ingredients, tmp_path):
    X, y, X_test, y_test = ingredients
    model = clone(kind()).fit(X, y)
    model.save(tmp_path / "m")
    for other in crfkit.load(tmp_path / "m"), pickle.loads(pickle.dumps(model)):
        assert other.predict_nbest([*X_test, []]) == model.predict_nbest([*X_test, []])
    assert model.score(X_test, y_test) > 0.8
    assert model.predict([]) == []
    assert_allclose(np.concatenate(model.predict_proba(X_test)).sum(axis=1), 1, 1e-5)


def test_unlabelled_text_does_not_spoil_an_hmm(public_data):
    text = gzip.decompress((public_data / "sequence/conll2000/train.txt.gz").read_bytes()).decode()
    rows = [[line.split() for line in part.splitlines()] for part in text.split("\n\n")[:1500]]
    X, y = ([[row[column] for row in part] for part in rows] for column in (0, 1))
    hidden = y[:300] + [[None] * len(labels) for labels in y[300:1200]]
    alone, beside = HMM().fit(X[:300], y[:300]), HMM().fit(X[:1200], hidden)
    assert beside.score(X[1200:], y[1200:]) > alone.score(X[1200:], y[1200:]) - 0.005


def test_an_hmm_takes_weights_in_any_unit_and_booleans(ingredients):
    X, y = ingredients[:2]
    plain = HMM().fit(X, y).emissions_
    assert_allclose(HMM().fit(X, y, np.full(len(X), 20)).emissions_, plain, rtol=1e-5)
    assert HMM(2).fit([[True, False]]).symbols_ == [1, 0]
    with pytest.raises(InputError, match="no warm start"):
        HMM(warm_start=HMM().fit(X, y)).fit(X, y)


def test_maxent_refuses_bad_class_weights_and_ranks_both_of_two_classes():
    X, y = np.eye(2), ["a", "b"]
    with pytest.raises(InputError, match="class_weight"):
        MaxEnt(class_weight={"a": np.nan}).fit(X, y)
    assert [pairs[0][0] for pairs in MaxEnt().fit(X, y).top_features().values()] == ["0", "1"]


def test_baum_welch_leaves_the_plateau_of_its_start():
    emissions = np.array([[1.3] * 10 + [0.7] * 10, [0.7] * 10 + [1.3] * 10]) / 20
    truth = HMM().set_probabilities([0.5, 0.5], [[0.98, 0.02], [0.02, 0.98]], emissions)
    X = truth.sample(5000, n=4, seed=0).X
    assert HMM(2).fit(X).score(X) > truth.score(X) - 20


@pytest.mark.parametrize("n_classes", [2, 3])
def test_maxent_reads_timestamps(n_classes, tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 2)) * [100, 1]
    y = (X / [100, 1] @ rng.normal(size=(2, n_classes)) + rng.gumbel(size=(300, n_classes))).argmax(
        1
    )
    expected, X = MaxEnt().fit(X, y).predict_proba(X), np.add(X, [1.7e9, 0])
    MaxEnt().fit(X, y).save(tmp_path / "m")
    assert_allclose(crfkit.load(tmp_path / "m").predict_proba(X), expected, atol=0.005)


@pytest.mark.parametrize("steps", [None, 10])
def test_a_little_text_does_not_undo_an_hmms_labels(steps, ingredients):
    X, y, X_test, y_test = ingredients
    first = HMM().fit(X, y)
    later = HMM(warm_start=first, max_iterations=steps).fit([X_test[0], ["2", "quinces"]])
    assert later.score(X_test, y_test) > first.score(X_test, y_test) - 0.01
    assert "quinces" in later.symbols_
    assert steps or later.n_iter_ == 1


def test_an_hmm_remembers_whether_labels_taught_it(tmp_path):
    X, y = [["a", "b"], ["b", "b", "a"]], [[0, 1], [1, 1, 0]]
    by_hand = crfkit.HMM().set_probabilities(
        [0.5] * 2, [[0.5] * 2] * 2, [[0.6, 0.4], [0.3, 0.7]], ["a", "b"], ["x", "y"]
    )
    for model, is_taught in (crfkit.HMM().fit(X, y), True), (by_hand, False):
        for _ in range(2):
            model.save(tmp_path / "m")
            model = crfkit.HMM(warm_start=tmp_path / "m").fit(X)
            assert (model.n_iter_ == 1) == is_taught
