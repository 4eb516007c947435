"""The optimum that training finds, against enumeration and against CRFsuite."""

import itertools

import naive
import numpy as np
import pycrfsuite
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse
from scipy.special import logsumexp
from sklearn.linear_model import LogisticRegression

from crfkit import CRF
from crfkit.optimize import minimize

AS_CRFSUITE = {"scheme": None, "start_end": False}


def random_corpus(seed, n_sequences=40, n_labels=3, longest=4):
    rng = np.random.default_rng(seed)
    y = [rng.integers(n_labels, size=rng.integers(1, longest + 1)) for _ in range(n_sequences)]
    words = [[f"w{label + rng.integers(3)}" for label in labels] for labels in y]
    return rng, words, [[f"L{label}" for label in labels] for labels in y]


def enumerated_optimum(features_of, X, y, c2, weights):
    """Minimise by BFGS, with Phi(x, y) as `features_of` gives it for every labelling."""
    names, index, tables = sorted({label for labels in y for label in labels}), {}, []
    for x, labels in zip(X, y, strict=True):
        paths = list(itertools.product(names, repeat=len(x)))
        cells = [
            (row, index.setdefault(key, len(index)), value)
            for row, path in enumerate(paths)
            for key, value in features_of(x, path)
        ]
        tables.append((np.array(cells).T, len(paths), paths.index(tuple(labels))))
    phis = [
        (sparse.coo_array((v, (r.astype(int), c.astype(int))), (n, len(index))).toarray(), gold)
        for (r, c, v), n, gold in tables
    ]

    def objective(w):
        value, gradient = c2 * w @ w, 2 * c2 * w
        for (phi, gold), weight in zip(phis, weights, strict=True):
            log_p = phi @ w - logsumexp(phi @ w)
            value -= weight * log_p[gold]
            gradient += weight * (np.exp(log_p) @ phi - phi[gold])
        return value, gradient

    result = optimize.minimize(
        objective, np.zeros(len(index)), jac=True, method="L-BFGS-B", tol=1e-13
    )
    return result.fun, [np.exp(phi[g] @ result.x - logsumexp(phi @ result.x)) for phi, g in phis]


def chain_features(path):
    yield ("start", path[0]), 1
    yield ("end", path[-1]), 1
    yield from ((("step", *pair), 1) for pair in itertools.pairwise(path))


def check_against_enumeration(features_of, X, y, weights, **settings):
    value, probabilities = enumerated_optimum(features_of, X, y, 0.5, weights)
    crf = CRF(
        c2=0.5, all_possible_states=True, all_possible_transitions=True, tolerance=0, **settings
    )
    crf.fit(X, y, sample_weight=weights)
    assert_allclose(crf.objective_, value, rtol=2e-6)
    ranked = crf.predict_nbest(X, n=100)
    found = [
        next(p for labels, p in options if labels == gold)
        for options, gold in zip(ranked, y, strict=True)
    ]
    assert_allclose(found, probabilities, atol=2e-3)


@pytest.mark.parametrize("seed", range(3))
def test_negative_values_embeddings_and_weights_reach_the_true_optimum(seed):
    rng, words, y = random_corpus(seed)
    X = [[{"w": w, "n": rng.normal(-1), "e": rng.normal(size=5)} for w in x] for x in words]

    def features_of(x, path):
        yield from chain_features(path)
        for token, label in zip(x, path, strict=True):
            yield (token["w"], label), 1
            yield ("n", label), token["n"]
            yield from (((i, label), value) for i, value in enumerate(token["e"]))

    check_against_enumeration(features_of, X, y, rng.uniform(0, 3, len(X)))


@pytest.mark.parametrize("seed", range(3))
def test_transitions_that_depend_on_the_input_reach_the_true_optimum(seed):
    rng, X, y = random_corpus(seed)

    def features_of(x, path):
        yield from chain_features(path)
        for t, label in enumerate(path):
            yield (x[t], label), 1
            if t:
                yield ("*", x[t], path[t - 1], label), 1
                yield ("B", x[t - 1], path[t - 1], label), 1

    template = "*a:%x[0,0]\nBb:%x[-1,0]\nB\n"
    check_against_enumeration(features_of, X, y, rng.uniform(0, 3, len(X)), template=template)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"c2": 1.0}, {}),
        ({"c1": 0.3, "c2": 0.1}, {}),
        ({"c1": 1.0, "c2": 0.0}, {}),
        ({"c2": 0.1, "min_count": 3}, {"feature.minfreq": 3}),
        ({"c2": 0.1, "all_possible_states": True}, {"feature.possible_states": True}),
        ({"c2": 0.1, "all_possible_transitions": True}, {"feature.possible_transitions": True}),
    ],
)
def test_the_model_is_crfsuites(ingredients, tmp_path, ours, theirs):
    words, y, test_words, _ = ingredients

    def features(x):
        extra = {} if "min_count" in ours else {"short": False, "length": len(x) / 4}
        return [{"word": w, "affix": {"end": w[-2:], "all": [w[0], "*"]}, **extra} for w in x]

    X, X_test = list(map(features, words)), list(map(features, test_words))
    trainer = pycrfsuite.Trainer(verbose=False)
    for x, labels in zip(X, y, strict=True):
        trainer.append(x, labels)
    trainer.set_params({"c1": ours.get("c1", 0), "c2": ours["c2"], "delta": 1e-9, **theirs})
    trainer.train(str(tmp_path / "model"))
    optimum = trainer.logparser.last_iteration["loss"]

    assert_allclose(CRF(**ours, **AS_CRFSUITE).fit(X, y).objective_, optimum, rtol=1e-4)
    crf = CRF(**ours, **AS_CRFSUITE, tolerance=0).fit(X, y)
    assert crf.n_weights_ == trainer.logparser.featgen_num_features
    if ours["c2"]:  # Otherwise the optimum is not unique.
        tagger = pycrfsuite.Tagger()
        tagger.open(str(tmp_path / "model"))
        for x, labels, rows in zip(
            X_test, crf.predict(X_test), crf.predict_proba(X_test), strict=True
        ):
            assert labels == tagger.tag(x)
            expected = [[tagger.marginal(c, t) for c in crf.classes_] for t in range(len(x))]
            assert_allclose(rows, expected, atol=5e-3)


def test_observed_transition_features_learn_what_states_cannot():
    rng = np.random.default_rng(0)
    X = [["start", *rng.choice(["keep", "flip"], 8).tolist()] for _ in range(60)]
    y = [(np.cumsum(np.array(x) == "flip") % 2).tolist() for x in X]
    assert CRF(template="U:%x[0,0]\nB:%x[0,0]").fit(X, y).predict(X) == y
    assert CRF(template="U:%x[0,0]\nB").fit(X, y).score(X, y) < 0.8


def test_a_template_without_b_has_no_transitions(ingredients):
    X, y, *_ = ingredients
    assert not CRF(template="U:%x[0,0]").fit(X, y).tagger_.weights.transitions.any()


def test_sample_weights_repeat_and_remove_sequences(ingredients):
    X, y, X_test, _ = ingredients
    settings = {"template": "U:%x[0,0]\nB", "tolerance": 0}
    weighted = CRF(**settings).fit(X, y, sample_weight=[2] * 10 + [1] * 60 + [0] * 10)
    repeated = CRF(**settings).fit(X[:10] + X[:70], y[:10] + y[:70])
    assert weighted.n_weights_ == repeated.n_weights_
    assert_allclose(weighted.objective_, repeated.objective_, rtol=1e-5)
    assert weighted.predict(X_test) == repeated.predict(X_test)


def test_features_of_very_different_sizes_converge():
    rng, words, y = random_corpus(0, 200)
    noise = [rng.normal(size=len(x)) for x in words]

    def objective(size):
        X = [
            [{"w": w, "n": size * n} for w, n in zip(*pair, strict=True)]
            for pair in zip(words, noise, strict=True)
        ]
        return CRF().fit(X, y).objective_

    assert_allclose(objective(1e9), objective(1e2), rtol=2e-4)


@pytest.mark.parametrize("size", [1e-5, 1e3])
def test_rescaling_features_and_penalty_together_changes_nothing(size):
    rng = np.random.default_rng(0)
    X = [rng.normal(size=(1, 20)) for _ in range(300)]
    y = [x[:, :3].argmax(axis=1) for x in X]
    expected = CRF(start_end=False).fit(X, y).objective_
    scaled = CRF(c2=size**2, start_end=False).fit([x * size for x in X], y)
    assert_allclose(scaled.objective_, expected, rtol=1e-4)


def test_early_stopping_keeps_the_best_iteration(ingredients):
    X, y, X_dev, y_dev = ingredients
    y_dev = [["B-UNSEEN", *labels[1:]] for labels in y_dev]
    crf = CRF(c2=0.001, patience=3).fit(X, y, X_dev=X_dev, y_dev=y_dev)
    assert crf.n_iter_ < CRF(c2=0.001).fit(X, y).n_iter_
    assert crf.evaluate(X_dev, y_dev).f1 == max(crf.dev_scores_) > 0.5


def test_many_labels_use_several_tiles():
    _, X, y = random_corpus(0, 1500, n_labels=70, longest=6)
    X = [
        [word + label for word, label in zip(*pair, strict=True)] for pair in zip(X, y, strict=True)
    ]
    for template in ("U:%x[0,0]\nB", "*:%x[0,0]"):
        assert CRF(c2=0.01, template=template, max_iterations=15).fit(X, y).score(X, y) > 0.99


@pytest.mark.parametrize(("size", "n_threads"), [(50, 1), (200_001, 3)])
def test_the_optimiser_solves_a_separable_elastic_net(size, n_threads):
    rng = np.random.default_rng(0)
    curvature, centre = rng.uniform(1, 20, size), rng.normal(size=size)

    def loss(x, gradient):
        gradient[:] = curvature * (x - centre)
        return float(curvature @ (x - centre) ** 2 / 2)

    *_, last = minimize(
        loss, rng.uniform(0.5, 2, size), l1=2, l2=0.5, tolerance=0, n_threads=n_threads
    )
    expected = np.sign(centre) * np.maximum(np.abs(curvature * centre) - 2, 0) / (curvature + 1)
    assert_allclose(last.x, expected, atol=0.03)
    assert ((last.x == 0) == (expected == 0)).mean() > 0.999


def test_conll2000_reaches_crfsuites_optimum(public_data):
    from crfkit.formats.blocks import Reading
    from crfkit.formats.corpus import read_corpus
    from crfkit.models.files import evaluate_on

    corpus = public_data / "sequence/conll2000"
    template = public_data / "formats/crfpp/templates/chunking.template"
    crf = CRF(template=template, **AS_CRFSUITE).fit(corpus / "train.txt.gz")
    assert crf.n_weights_ == 456_468  # Both figures are python-crfsuite's, on the same strings.
    assert_allclose(crf.objective_, 12887.22, rtol=1e-4)
    assert evaluate_on(crf.tagger_, Reading(), read_corpus(corpus / "test.txt.gz")).f1 > 0.935


def test_a_template_gives_the_model_of_its_strings(ingredients):
    X, y, *_ = ingredients
    lines = [("U0:", [(0, 0)]), ("U1:", [(-2, 0), (1, 0)])]
    strings = [naive.expand_template(lines, [[word] for word in x]) for x in X]
    by_template = CRF(template="U0:%x[0,0]\nU1:%x[-2,0]/%x[1,0]\nB", tolerance=0).fit(X, y)
    assert_allclose(by_template.objective_, CRF(tolerance=0).fit(strings, y).objective_, rtol=1e-5)


@pytest.mark.parametrize("as_dicts", [False, True])
@pytest.mark.parametrize("mean", [10, 1000])
def test_features_far_from_zero_reach_the_optimum(mean, as_dicts):
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(300, 1, 4))
    y = (noise @ rng.normal(size=(4, 3)) + rng.gumbel(size=(300, 1, 3))).argmax(axis=2)
    X = noise + mean * rng.uniform(0.5, 1.5, 4)
    # One token a sequence and no other weights: logistic regression with no intercept.
    peer = LogisticRegression(fit_intercept=False, solver="newton-cholesky", tol=1e-10)
    peer.fit(X[:, 0], y[:, 0])
    losses = -np.take_along_axis(peer.predict_log_proba(X[:, 0]), y, axis=1)
    tokens = [[dict(zip("abcd", row, strict=True))] for row in X[:, 0]] if as_dicts else list(X)
    crf = CRF(c2=0.5, **AS_CRFSUITE).fit(tokens, y)
    assert crf.objective_ == pytest.approx(losses.sum() + (peer.coef_**2).sum() / 2, 1e-4)
    assert_allclose(np.vstack(crf.predict_proba(tokens)), peer.predict_proba(X[:, 0]), atol=0.01)


@pytest.mark.parametrize("weight", [1e5, 1e9])
def test_a_weight_that_drowns_the_others_is_reported(weight, ingredients, caplog):
    X, y = ingredients[:2]
    CRF().fit(X, y, [weight, *[1] * (len(X) - 1)])
    assert ("may have stalled" in caplog.text) == (weight > 1e7)
