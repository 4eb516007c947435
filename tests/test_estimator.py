import collections
import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV

import crfkit
from crfkit import CRF, InputError


@pytest.fixture(scope="module")
def crf(ingredients):
    return CRF(n_jobs=2).fit(*ingredients[:2])


def test_predictions_agree_with_each_other(crf, ingredients):
    *_, X, y = ingredients
    assert crf.score(X, y) > 0.9
    answers = crf.predict(X), crf.predict_nbest(X, n=3), crf.predict_marginals(X)
    for labels, ranked, marginals in zip(*answers, strict=True):
        assert ranked[0].labels == labels
        assert ranked[0].probability >= ranked[1].probability >= ranked[2].probability > 0
        for label, row in zip(labels, marginals, strict=True):
            assert sum(row.values()) == pytest.approx(1, abs=1e-5)
            assert row[label] >= ranked[0].probability - 1e-5


def test_scikit_learn_can_clone_search_and_pickle_it(crf, ingredients):
    X, y, X_test, _ = ingredients
    assert clone(CRF(c1=0.5, template="default")).get_params()["c1"] == 0.5
    search = GridSearchCV(CRF(), {"c2": [1000.0, 0.1]}, cv=2).fit(X, y)
    assert search.best_params_ == {"c2": 0.1}
    assert pickle.loads(pickle.dumps(crf)).predict_nbest(X_test) == crf.predict_nbest(X_test)
    with pytest.raises(NotFittedError):
        clone(crf).predict(X)


@pytest.mark.parametrize("n_jobs", [1, 3])
def test_training_is_reproducible_bit_for_bit(ingredients, tmp_path, n_jobs):
    X, y = (part * 60 for part in ingredients[:2])
    for name in "ab":
        CRF(c1=0.1, n_jobs=n_jobs, max_iterations=15).fit(X, y).save(tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_thread_counts_agree_on_the_optimum(ingredients):
    X, y = (part * 60 for part in ingredients[:2])
    objectives = [CRF(c2=10, n_jobs=n).fit(X, y).objective_ for n in (1, 3)]
    assert_allclose(*objectives, rtol=1e-4)


def test_many_threads_share_one_model(crf, ingredients):
    X = ingredients[0] * 20
    expected = [crf.predict([x])[0] for x in X[:80]] * 20
    with ThreadPoolExecutor(8) as pool:
        assert all(found == expected for found in pool.map(crf.predict, [X] * 24))


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_child_can_tag(crf, ingredients):
    X = ingredients[0] * 20
    expected = crf.predict(X)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(crf.predict(X) != expected), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_tagging_does_not_import_scikit_learn(crf, tmp_path):
    crf.save(tmp_path / "model")
    script = (
        "import crfkit, sys; crfkit.load(sys.argv[1]).predict([['salt']]);"
        "sys.exit('sklearn' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "model"]).returncode == 0


def test_the_progress_bar_shows_the_objective(ingredients, capsys):
    crf = CRF(verbose=True).fit(*ingredients[:2])
    assert f"objective {crf.objective_:,.2f}" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("token", "template"),
    [
        (str, None),
        (str, "*:%x[0,0]"),
        (lambda w: [w], None),
        (lambda w: {"w": w, "e": np.array([len(w), 1.0])}, None),
        (lambda w: np.array([len(w), ord(w[0]) / 50]), None),
        (lambda w: sparse.csr_array(np.array([[len(w), 0, ord(w[0]) / 50]])), None),
    ],
)
def test_empty_sequences_are_not_errors(token, template, tmp_path):
    X = [[], [token("a"), token("bbb")], [], [token("a")], []]
    y = [[], [7, 3], [], [7], []]
    CRF(c2=0.01, template=template).fit(X, y).save(tmp_path / "model")
    model = crfkit.load(tmp_path / "model")
    assert model.predict(X) == y
    assert model.score(X, y) == 1
    assert model.predict([]) == []
    assert model.predict([[]]) == model.predict_marginals([[]]) == [[]]
    assert model.predict_nbest([[]]) == [[([], 1.0)]]


def test_one_label_and_no_features():
    assert CRF().fit([["a", "b"]], [["X", "X"]]).predict([["c"]]) == [["X"]]
    assert CRF().fit([[{}, {}]], [["X", "Y"]]).predict([[{}, {"new": 1}]]) == [["X", "Y"]]


def test_every_spelling_of_the_same_features_gives_the_same_model(ingredients):
    words, y, *_ = ingredients
    spellings = [
        lambda w: [f"w:{w}", f"s:x:{w[-1]}"],
        lambda w: (f"w:{w}", np.str_(f"s:x:{w[-1]}")),
        lambda w: {"w": w, "s": {"x": w[-1]}},
        lambda w: {f"w:{w}": True, "s": [f"x:{w[-1]}"]},
        lambda w: {f"w:{w}": np.float32(1), b"s": {"x": {w[-1]}}},
        lambda w: collections.OrderedDict(w=w.encode(), s={f"x:{w[-1]}": np.True_}),
    ]
    corpora = [[list(map(spelling, x)) for x in words] for spelling in spellings]
    expected = CRF().fit(corpora[0], y)
    for X in corpora[1:]:
        assert CRF().fit(iter(X), y).objective_ == expected.objective_
        assert_array_equal(expected.predict_proba(X)[0], expected.predict_proba(corpora[0])[0])


def test_dense_and_sparse_matrices_give_the_same_model():
    rng = np.random.default_rng(0)
    X = [rng.normal(size=(n, 12)) * (rng.random((n, 12)) < 0.5) for n in rng.integers(1, 9, 50)]
    y = [x[:, :3].argmax(axis=1) for x in X]
    forms = (
        X,
        [x.tolist() for x in X],
        [sparse.csr_matrix(x) for x in X],
        [sparse.coo_array(x) for x in X],
    )
    models = [CRF(all_possible_states=True, tolerance=0).fit(form, y) for form in forms]
    expected = np.concatenate(models[0].predict_proba(X))
    for model in models:
        for form in forms:
            assert_allclose(np.concatenate(model.predict_proba(form)), expected, atol=3e-3)


def test_a_vector_that_appears_late_or_seldom():
    X = [[{"w": "a"}]] * 3000 + [[{"e": [1.0, 0.0]}, {"e": [0.0, 1.0]}], [{"e": [0.0, 1.0]}]]
    crf = CRF(c2=0.01).fit(X, [["A"]] * 3000 + [["B", "C"], ["C"]])
    assert crf.predict([[{"e": np.array([0, 9])}], [{"w": "a"}]]) == [
        ["C"],
        ["A"],
    ]
    with pytest.raises(InputError, match="token 1: the model has no embedding 'f'"):
        crf.predict([[{}, {"f": np.ones(2)}]])


def test_flags_may_be_integers(ingredients):
    for flag in (0, 1):
        found, expected = (CRF(start_end=x).fit(*ingredients[:2]) for x in (flag, bool(flag)))
        assert found.objective_ == expected.objective_


def test_a_worker_can_tag_after_the_main_thread_has_ended(crf, tmp_path):
    crf.save(tmp_path / "model")
    script = """
import crfkit, sys, threading
model = crfkit.load(sys.argv[1], n_jobs=2)
def work():
    threading.main_thread().join()
    print(len(model.predict([["salt"]] * 5000)))
threading.Thread(target=work).start()
"""
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path / "model"]) == b"5000\n"


GOOD = [{"a": 1}]


@pytest.mark.parametrize(
    ("X", "y", "settings", "message"),
    [
        ([["a"], ["b"]], [["X"]], {}, "2 sequences of tokens but 1"),
        ([["a"], ["b"]], [["X"], ["X", "Y"]], {}, "sequence 1: 1 token but 2 labels"),
        (["a", "b"], ["X", "Y"], {}, "sequence 0: X must be a list of sequences"),
        ([[]], [[]], {}, "no tokens"),
        ([["a"], ["b", "c"]], [["X"], ["X", 0.5]], {}, "sequence 1, token 1: a label"),
        ([["a"]], [[float("nan")]], {}, "sequence 0, token 0: a label"),
        (
            [GOOD] * 3000 + [[{"a": np.nan}]],
            [["X"]] * 3001,
            {},
            "sequence 3000, token 0: .*'a' is nan",
        ),
        ([[{}, {"a": 10**400}]], [["X", "Y"]], {}, "token 1: the feature 'a'"),
        ([[{}, {"a": None}]], [["X", "Y"]], {}, "token 1: the feature 'a' is None"),
        ([[{}, {3: 1}]], [["X", "Y"]], {}, "token 1: expected a string"),
        ([[{}, "word"]], [["X", "Y"]], {}, "token 1: expected a feature dict"),
        ([["a", "\ud800"]], [["X", "Y"]], {}, "token 1: .* not valid Unicode"),
        ([["a"], ["b", np.nan]], [["X"], ["X", "Y"]], {}, "sequence 1, token 1: this model reads"),
        ([[{"e": np.ones(2)}, {"e": np.ones(3)}]], [["X", "Y"]], {}, "token 1: .*'e'.* 2 numbers"),
        ([[{}, {"e": np.array([1, np.inf])}]], [["X", "Y"]], {}, "token 1: .*'e', column 1 is inf"),
        (
            [np.ones((1, 2)), np.array([[0, np.nan]])],
            [[0], [1]],
            {},
            "sequence 1, token 0: column 1",
        ),
        ([np.ones((1, 2)), np.ones((1, 3))], [[0], [1]], {}, "sequence 1, token 0: .* 2 numbers"),
        ([sparse.csr_array([[1, 0], [0, np.nan]])], [[0, 1]], {}, "token 1: column 1 is nan"),
        (
            [[["a", "b"], ["c"]]],
            [["X", "Y"]],
            {"template": "default"},
            "token 1: expected 2 columns",
        ),
        ([["a"]], [["X"]], {"template": "\nU:%x[0,1]"}, "template:2: there is no column 1"),
        ([GOOD], [["X"]], {"template": "default"}, "a template reads"),
        ([GOOD], [["X"]], {"c2": -1}, "c2 must be"),
        ([GOOD], [["X"]], {"c1": np.nan}, "c1 must be"),
        ([GOOD], [["X"]], {"start_end": "no"}, "start_end must be"),
        ([[{"a": {"e": np.ones(3)}}]], [["X"]], {}, "'e' must not be nested"),
        (sparse.eye_array(2, format="csr"), [[0], [1]], {}, "X must be a list of sequences"),
        ([GOOD], [["X"]], {"n_jobs": 0}, "n_jobs must be"),
        ([GOOD], [["X"]], {"scheme": "XYZ"}, "scheme must be"),
    ],
)
def test_bad_training_input_names_its_place(X, y, settings, message):
    with pytest.raises(InputError, match=message):
        CRF(**settings).fit(X, y)


def test_bad_weights_dev_sets_and_tokens_name_their_place(crf):
    with pytest.raises(InputError, match="sequence 1: its sample weight is -1"):
        CRF().fit([GOOD, GOOD], [["X"], ["Y"]], sample_weight=[1, -1])
    with pytest.raises(InputError, match="development set: sequence 0, token 0"):
        CRF().fit([GOOD], [["X"]], X_dev=[["word"]], y_dev=[["X"]])
    with pytest.raises(InputError, match="sequence 5000, token 1"):
        crf.predict([["salt"]] * 5000 + [["salt", {"a": 1}]] + [["salt"]] * 10)
    with pytest.raises(InputError, match="sequence 0: X must be a list of sequences"):
        crf.predict(["2", "eggs"])


def test_a_dict_that_holds_itself_is_refused():
    token = {}
    token["self"] = token
    with pytest.raises(InputError, match="nested"):
        CRF().fit([[token]], [["X"]])
