"""The adapters for python-crfsuite and sklearn-crfsuite, beside the originals."""

import copy
import gc
import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import joblib
import numpy as np
import peers
import pycrfsuite as original
import pytest
import sklearn_crfsuite as original_sklearn
import sklearn_crfsuite.metrics
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from crfkit import InputError
from crfkit.compat import pycrfsuite
from crfkit.compat.sklearn_crfsuite import CRF, metrics, scorers

BOTH = original, pycrfsuite
ALGORITHMS = ["lbfgs", "l2sgd", "ap", "pa", "arow"]
KEYS = st.sampled_from(["a", "b", "é", "a:b", "x y"])
VALUES = st.recursive(
    KEYS | st.booleans() | st.sampled_from([0.5, 2, 0]) | st.lists(KEYS) | st.sets(KEYS),
    lambda inner: st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=3,
)
ITEMS = st.dictionaries(KEYS, VALUES, max_size=3) | st.lists(KEYS, max_size=3) | KEYS
PAIRS = st.lists(
    st.tuples(ITEMS, st.sampled_from(["I-X", "O", "B-X", "É"])), min_size=1, max_size=5
)


@pytest.fixture(scope="module")
def data(ingredients):
    X, y, X_test, y_test = ingredients
    return list(map(peers.word_dicts, X)), y, list(map(peers.word_dicts, X_test)), y_test


@settings(max_examples=60)
@given(st.lists(PAIRS, min_size=1, max_size=6), st.sampled_from(BOTH), st.sampled_from(ALGORITHMS))
def test_either_tagger_gives_the_same_on_either_model(tmp_path, corpus, trainer, algorithm):
    X, y = ([[pair[side] for pair in pairs] for pairs in corpus] for side in (0, 1))
    peers.train_crfsuite(tmp_path / "m", X, y, algorithm, trainer, max_iterations=5)
    theirs, ours = (peers.open_tagger(tmp_path / "m", module) for module in BOTH)
    assert ours.labels() == theirs.labels() == list(dict.fromkeys(np.concatenate(y)))
    for x, labels in zip(X, y, strict=True):
        best, found = theirs.tag(x), ours.tag(x)  # Rounding may break a tie another way.
        assert theirs.probability(found) == pytest.approx(theirs.probability(best), 1e-4)
        assert ours.probability(labels) == pytest.approx(theirs.probability(labels), abs=1e-4)
        assert np.allclose(peers.marginals_of(ours, x), peers.marginals_of(theirs, x), atol=1e-4)


def test_items_are_named_alike():
    x = [
        {"a": {"b": 2, "c": ["d"]}, b"e": b"f", "g": False, "h": Decimal(2)},
        "ab",
        ("k",),
        {"z"},
        {},
    ]
    x += [{"n": np.float32(2), "m": np.array(3)}, {"p": 1}.keys()]
    ours = pycrfsuite.ItemSequence(iter(x))
    assert ours.items() == original.ItemSequence(x).items()
    assert (len(ours), repr(ours)) == (7, "<ItemSequence of size 7>")


@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"c1": 0.2, "c2": 0.1, "feature.possible_transitions": True},
        {"feature.possible_states": "1", "c2": "0.5"},
        {"feature.minfreq": 3, "feature.possible_transitions": 1},
    ],
)
def test_training_reaches_the_same_model(data, tmp_path, parameters):
    X = [[{k: v for k, v in token.items() if k != "n"} for token in x] for x in data[0]]
    logs, found = [], []
    for module in BOTH:
        trainer = peers.train_crfsuite(tmp_path / "m", X, data[1], module=module, **parameters)
        logs.append(trainer.logparser)
        found.append(peers.marginals_of(peers.open_tagger(tmp_path / "m"), data[2][0]))
    assert logs[0].featgen_num_features == logs[1].featgen_num_features
    assert logs[1].last_iteration["loss"] == pytest.approx(logs[0].last_iteration["loss"], 2e-4)
    assert np.allclose(*found, atol=0.02)


@pytest.mark.parametrize(
    ("algorithm", "parameters"),
    [
        ("pa", {"type": 0}),
        ("pa", {"type": 1, "c": 0.05}),
        ("pa", {"type": 2, "c": 0.1, "error_sensitive": False}),
        ("arow", {"variance": 2, "gamma": 5}),
    ],
)
def test_online_updates_are_the_same(tmp_path, algorithm, parameters):
    X, y = [[{"a": 1, "b": 2}, {"b": 1}, {"c": 1, "a": 0.5}, {"d": 1}]], [["A", "B", "C", "A"]]
    weights, own = [], parameters | ({"averaging": False} if algorithm == "pa" else {})
    for module in BOTH:
        peers.train_crfsuite(tmp_path / "m", X, y, algorithm, module, max_iterations=3, **own)
        info = peers.open_tagger(tmp_path / "m").info()
        weights.append(info.state_features | info.transitions)
    assert weights[1] == pytest.approx(weights[0], abs=1e-5)


def test_a_feature_whose_values_sum_below_zero_is_kept(tmp_path):
    X, y = [[{"f": -1.0}], [{"f": -3.0}], [{"g": 1}]], [["A"], ["A"], ["B"]]
    peers.train_crfsuite(tmp_path / "m", X, y, module=pycrfsuite)
    assert peers.open_tagger(tmp_path / "m").info().state_features["f", "A"] < 0


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_parameters_logs_and_events(data, algorithm, capsys, tmp_path):
    def train(module):
        class Recording(module.Trainer):
            def on_iteration(self, log, info):
                calls.append(info["num"])

        trainer, calls = Recording(algorithm), []
        defaults = trainer.get_params()
        trainer.set("max_iterations", 3)
        for group in (0, 1):
            for x, labels in zip(*data[2 * group : 2 * group + 2], strict=True):
                trainer.append(module.ItemSequence(x), labels, group)
        trainer.train(str(tmp_path / "m"), holdout=1)
        assert all(map(trainer.help, trainer.params()))
        return defaults, calls, [event[0] for event in trainer.logparser.events], trainer.logparser

    theirs, ours = map(train, BOTH)
    assert ours[:3] == theirs[:3]
    assert list(map(type, ours[0].values())) == list(map(type, theirs[0].values()))
    assert vars(ours[3]).keys() == vars(theirs[3]).keys()
    last = ours[3].last_iteration
    assert last.keys() >= theirs[3].last_iteration.keys()
    assert sum(score.match for score in last["scores"].values()) == round(
        last["item_accuracy"] * sum(map(len, data[3]))
    )
    assert last["item_accuracy"] > 0.6
    assert capsys.readouterr().out.count("Storing the model") == 2


def test_info_and_dump_are_the_same(data, tmp_path):
    peers.train_crfsuite(tmp_path / "m", *data[:2], c1=0.1)
    theirs, ours = (peers.open_tagger(tmp_path / "m", module) for module in BOTH)
    assert vars(ours.info()) == vars(theirs.info())
    theirs.dump(str(tmp_path / "theirs"))
    ours.dump(tmp_path / "ours")
    assert (tmp_path / "ours").read_bytes() == (tmp_path / "theirs").read_bytes()


def test_a_tagger_pickles_and_is_shared_by_threads(data, tmp_path):
    peers.train_crfsuite(tmp_path / "m", *data[:2])
    expected = list(map(peers.open_tagger(tmp_path / "m").tag, data[2])) * 20
    with pycrfsuite.Tagger().open_inmemory((tmp_path / "m").read_bytes()) as tagger:
        twin = pickle.loads(pickle.dumps(tagger))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(twin.tag, data[2] * 20)) == expected
    assert twin.tag([]) == twin.tag() == []
    with pytest.raises(ValueError, match="no model"):
        tagger.labels()


def test_errors_have_the_originals_types(data, tmp_path):
    peers.train_crfsuite(tmp_path / "m", *data[:2])
    (tmp_path / "text").write_text("no model")
    for module in BOTH:
        tagger, trainer = peers.open_tagger(tmp_path / "m", module), module.Trainer()
        tagger.set(data[0][0])
        for error, call, *arguments in (
            (OSError, module.Tagger().open, str(tmp_path / "missing")),
            (ValueError, module.Tagger().open, str(tmp_path / "text")),
            (ValueError, module.Tagger().tag, [{}]),
            (RuntimeError, module.Tagger().info),
            (RuntimeError, tagger.marginal, "?", 0),
            (ValueError, tagger.marginal, "O", 99),
            (ValueError, tagger.probability, []),
            (ValueError, trainer.set, "variance", 1),
            (ValueError, trainer.select, "newton"),
            (ValueError, trainer.append, [{}], []),
            (TypeError, trainer.append, [{}], [1]),
        ):
            with pytest.raises(error):
                call(*arguments)


def test_faults_that_the_original_lets_pass(tmp_path):
    trainer = pycrfsuite.Trainer(verbose=False)
    with pytest.raises(InputError, match="no tokens"):
        trainer.train("")
    trainer.append([{"a": 1}], ["A"])
    for value in np.nan, None, np.ones(3):
        with pytest.raises(InputError, match="sequence 1, token 1: the feature 'f'"):
            trainer.append([{}, {"f": value}], ["A", "A"])
    with pytest.raises(InputError, match="must be a number"):
        trainer.set("c1", "0,1")
    with pytest.raises(InputError, match="cannot write"):
        trainer.train(tmp_path / "missing" / "m")


def test_the_estimator_has_the_originals_attributes(data, tmp_path):
    X, y, X_test, y_test = data
    theirs = original_sklearn.CRF(c1=0.1, model_filename=str(tmp_path / "m")).fit(X, y)
    ours = CRF(**theirs.get_params())
    features = "state_features", "transition_features"
    for name in ("classes", "size", "num_attributes", "attributes", *features):
        assert getattr(ours, f"{name}_") == getattr(theirs, f"{name}_")
        assert getattr(CRF(), f"{name}_") is None
    for part in X_test, X_test[:1], [], [pycrfsuite.ItemSequence(X_test[0]).items(), ["ab"], []]:
        assert ours.predict(part).tolist() == theirs.predict(part).tolist()
    assert ours.score(X_test, y_test) == theirs.score(X_test, y_test)
    expected = theirs.predict_marginals_single(X[0])[1]
    assert ours.predict_marginals(X)[0][1] == pytest.approx(expected, abs=1e-5)
    with pytest.raises(NotFittedError):
        CRF().predict(X)


def test_the_estimator_in_scikit_learn(data, ingredients, capsys):
    X, y, X_test, y_test = data
    grid = {"c2": np.array([0.1, 100])}
    search = GridSearchCV(CRF(), grid, cv=2, scoring=scorers.sequence_accuracy).fit(X, y)
    assert search.best_params_ == {"c2": 0.1}
    features = FunctionTransformer(lambda words: map(peers.word_dicts, words))
    pipeline = make_pipeline(features, clone(search.best_estimator_)).fit(*ingredients[:2])
    assert pipeline.score(*ingredients[2:]) == search.best_estimator_.score(X_test, y_test) > 0.8
    crf = CRF("ap", max_iterations=2, verbose=True).fit(X, y, X_test, y_test)
    assert crf.training_log_.last_iteration["avg_f1"] > 0.5
    assert "Iter 2 " in capsys.readouterr().out


def test_the_estimators_file_is_made_when_asked_for_and_removed(data):
    crf = CRF().fit(*data[:2])
    twin, path = copy.deepcopy(crf), Path(crf.modelfile.name)
    assert peers.open_tagger(path).tag(data[2][0]) == twin.predict_single(data[2][0])
    del crf
    gc.collect()
    assert not path.exists()
    assert twin.score(*data[2:]) > 0.8


def test_idioms_of_the_originals_users(data, tmp_path):
    class Bare(pycrfsuite.Trainer):
        def __init__(self):
            pass

    trainer, crf = Bare(), CRF()
    trainer.append([{"a": 0.1}, {"b": 1}], "AB")
    with (tmp_path / "m").open("w+b") as file:
        trainer.train(file.name)
        assert file.read(4) == b"lCRF"
    crf.modelfile.name = tmp_path / "m"
    assert crf.predict([[{}], [{"a": 1}, {"b": 1}]])[1] == crf.tagger_.tag() == ["A", "B"]
    assert pycrfsuite.ItemSequence([{"a": 0.1}]).items() == [{"a": 0.1}]


def test_metrics():
    gold, found = [["A", "B"], ["A", "A"]], [["A", "B"], ["B", "A"]]
    for name in "precision", "recall", "f1":
        ours, theirs = (
            getattr(m, f"flat_{name}_score") for m in (metrics, sklearn_crfsuite.metrics)
        )
        assert ours(gold, found, average="macro") == theirs(gold, found, average="macro")
    assert metrics.flat_fbeta_score(gold, found, 1, average="micro") == 0.75
    assert "0.667" in metrics.flat_classification_report(gold, found, ["A"], digits=3)
    assert metrics.sequence_accuracy_score(gold, found) == 0.5


THIRD_PARTIES = """
import json, sys
if sys.argv[1] == "crfkit":
    import crfkit.compat
    crfkit.compat.install()
import joblib, nltk, probablepeople, usaddress
from pycrfsuite import _logparser

nltk.data.path.append(".")
tagger = nltk.tag.CRFTagger()
tagger.train(json.load(open("sentences")), "nltk.crfsuite")
crf, X = joblib.load("pickled")
addresses = ["123 Main St. Suite 100 Chicago, IL 60601", "PO Box 7, Nome AK", "Elm Ave & 5th St"]
print(json.dumps([
    [type(x).__module__ for x in (usaddress.TAGGER, tagger._tagger, crf, crf.training_log_)],
    [usaddress.tag(address) for address in addresses],
    [probablepeople.parse(name) for name in ("Dr. Ada Q. Example Jr.", "Acme Holdings, LLC")],
    tagger.tag("2 cups plain flour".split()),
    crf.predict(X).tolist(), crf.c1, crf.training_log_.last_iteration["scores"],
    "torch" in sys.modules,
]))
"""


def test_third_party_code_runs_unedited(data, ingredients, tmp_path):
    crf = original_sklearn.CRF(c1=0.1).fit(*data)
    joblib.dump((crf, data[2]), tmp_path / "pickled")
    sentences = [list(zip(*pair, strict=True)) for pair in zip(*ingredients[:2], strict=True)]
    (tmp_path / "sentences").write_text(json.dumps(sentences))
    theirs, ours = (
        json.loads(
            subprocess.check_output([sys.executable, "-c", THIRD_PARTIES, side], cwd=tmp_path)
        )
        for side in ("original", "crfkit")
    )
    assert all(module.startswith("crfkit.compat.") for module in ours[0])
    assert ours[1:] == theirs[1:]
