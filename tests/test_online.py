"""Online trainers, continued training, and the search over penalties."""

import itertools
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from test_training import random_corpus

import crfkit
from crfkit import CRF, MEMM, START, STOP, InputError

ONLINE = ["l2sgd", "ap", "pa", "arow"]


def textbook_trainer(algorithm, x, gold, names, epochs):
    """The averaged weights after some passes over one sequence, by enumeration."""

    def features(path):
        found = Counter(itertools.pairwise([START, *path, STOP]))
        for token, label in zip(x, path, strict=True):
            found.update({(name, label): value for name, value in token.items()})
        return found

    weights, total, precision = Counter(), Counter(), Counter()

    def score(path):
        return sum(weights[key] * value for key, value in features(path).items())

    # Ties go to the lowest label, from the last token back.
    paths = [path[::-1] for path in itertools.product(names, repeat=len(x))]
    for _ in range(epochs):
        best = max(paths, key=lambda path: round(score(path), 6))
        if wrong := sum(map(str.__ne__, best, gold)):
            d, margin = features(gold), score(best) - score(gold)
            d.subtract(features(best))
            v = {k: 1 / (2 + precision[k]) if algorithm == "arow" else 1 for k in d}
            norm = sum(v[k] * d[k] ** 2 for k in d)
            steps = {
                "pa": min(0.3, (margin + wrong**0.5) / norm),
                "arow": (margin + wrong) / (1 + norm),
            }
            weights.update({k: steps.get(algorithm, 1) * v[k] * d[k] for k in d})
            precision.update({k: d[k] ** 2 for k in d})
        total.update(weights)
    return {key: value / epochs for key, value in total.items()}


@pytest.mark.parametrize("algorithm", ONLINE[1:])
@pytest.mark.parametrize("seed", range(3))
def test_mistake_driven_updates_follow_their_formulas(algorithm, seed):
    rng = np.random.default_rng(seed)
    x = [{"a": rng.normal(), "b": rng.normal(), f"c{t % 2}": 1.0} for t in range(5)]
    gold, options = list("QPRRP"), {"all_possible_states": True, "all_possible_transitions": True}
    options |= {"algorithm": algorithm, "aggressiveness": 0.3, "variance": 0.5, "scheme": None}
    expected = textbook_trainer(algorithm, x, gold, "PQR", 6)
    whole, in_parts = CRF(max_iterations=6, **options).fit([x], [gold]), CRF(**options)
    for _ in range(6):
        in_parts.partial_fit([x], [gold])
    for crf in whole, in_parts:
        found = crf.state_weights_ | crf.transition_weights_
        for key in found.keys() | expected.keys():
            assert found.get(key, 0) == pytest.approx(expected.get(key, 0), abs=1e-4)


@pytest.mark.parametrize("kind", [CRF, MEMM])
@pytest.mark.parametrize("penalties", [{"c2": 1.0}, {"c1": 0.5, "c2": 0.1}])
def test_stochastic_gradients_approach_the_optimum(kind, penalties, ingredients):
    X, y = ingredients[:2]
    online = kind(algorithm="l2sgd", max_iterations=100, **penalties).fit(X, y)
    assert_allclose(online.objective_, kind(**penalties).fit(X, y).objective_, rtol=0.02)


@pytest.mark.parametrize("algorithm", ONLINE)
def test_every_kind_of_feature_is_learned(algorithm):
    rng, words, y = random_corpus(0, 300)
    vectors = [np.eye(3)[[int(label[1]) for label in labels]] * 100 for labels in y]
    vectors = [rows + rng.normal(size=rows.shape) for rows in vectors]
    assert CRF(algorithm=algorithm).fit(vectors, y).score(vectors, y) > 0.98

    # A label repeats the one before, unless the word says to switch.
    words = [["stay", *rng.choice(["stay", "switch"], 5).tolist()] for _ in range(100)]
    y = [np.cumsum([word == "switch" for word in x]) % 2 for x in words]

    def obeys(y_prev, y, x, i):
        return y != STOP and (y != (0 if y_prev == START else y_prev)) == (x[i] == "switch")

    for features in {"template": "U:%x[0,0]\nB:%x[0,0]\n"}, {"feature_functions": [obeys]}:
        assert CRF(algorithm=algorithm, **features).fit(words, y).score(words, y) == 1


@pytest.mark.parametrize("algorithm", ONLINE)
def test_a_seed_gives_one_model_and_dev_data_picks_its_epoch(algorithm, ingredients):
    X, y, X_dev, y_dev = ingredients
    crf = CRF(algorithm=algorithm).fit(X, y, X_dev=X_dev, y_dev=y_dev)
    again = CRF(algorithm=algorithm, n_jobs=1).fit(X, y, X_dev=X_dev, y_dev=y_dev)
    assert crf.state_weights_ == again.state_weights_
    assert crf.evaluate(X_dev, y_dev).f1 == max(crf.dev_scores_) > 0.8


@pytest.mark.parametrize("algorithm", ["lbfgs", *ONLINE])
def test_a_partial_fit_adds_features_and_labels_and_keeps_the_rest(
    algorithm, ingredients, tmp_path
):
    X, y, X_test, y_test = ingredients
    old = CRF().fit(X, y)
    old.save(tmp_path / "old")
    new_X = [
        [amount, "cups", "rice", "by", brand] for amount in "123456" for brand in ("Acme", "Zenith")
    ]
    new_y = [["B-AMOUNT", "B-UNIT", "B-FOOD", "O", "B-BRAND"]] * len(new_X)
    crf = CRF(algorithm=algorithm, warm_start=tmp_path / "old", max_iterations=20)
    crf.partial_fit(new_X, new_y)
    assert crf.predict(new_X) == new_y
    assert crf.scheme_ == "BIO"
    assert crf.score(X_test, y_test) > old.score(X_test, y_test) - 0.08
    assert (
        crf.state_weights_["U:word=garlic", "B-FOOD"]
        == old.state_weights_["U:word=garlic", "B-FOOD"]
    )


@pytest.mark.parametrize("template", [None, "*:%x[0,0]\nB\n"])
def test_a_warm_start_reaches_the_cold_optimum(template):
    _, X, y = random_corpus(0, 300)
    few = [i for i, labels in enumerate(y[:100]) if "L0" not in labels]
    template = template or "U:%x[0,0]\nB\n"
    earlier = CRF(template=template).fit([X[i] for i in few], [y[i] for i in few])
    before = earlier.predict_marginals(X)
    cold, warm = CRF(template=template).fit(X, y), CRF(warm_start=earlier).fit(X, y)
    assert_allclose(warm.objective_, cold.objective_, rtol=2e-4)
    assert earlier.predict_marginals(X) == before
    again = cold.set_params(warm_start=True).fit(X, y)
    assert_allclose(again.objectives_[0], warm.objective_, rtol=2e-4)


def test_a_warm_start_refuses_another_kind_or_template(ingredients, tmp_path):
    MEMM().fit(*ingredients[:2]).save(tmp_path / "m")
    with pytest.raises(InputError, match="kind is memm, not crf"):
        CRF(warm_start=tmp_path / "m").fit(*ingredients[:2])
    with pytest.raises(InputError, match="its own template"):
        MEMM(template="U:%x[0,0]", warm_start=crfkit.load(tmp_path / "m")).fit(*ingredients[:2])


def test_a_search_scores_as_separate_fits_do(ingredients):
    X, y, X_dev, y_dev = ingredients
    crf = CRF().search(X, y, [0, 5], [0.1, 30], X_dev=X_dev, y_dev=y_dev)
    assert len(crf.search_results_) == 4
    for c1, c2, f1, _, objective in crf.search_results_:
        alone = CRF(c1, c2).fit(X, y)
        assert f1 == pytest.approx(alone.evaluate(X_dev, y_dev).f1, abs=0.03)
        assert objective == pytest.approx(alone.objective_, rel=1e-2)
    assert (crf.c1, crf.c2) == (0, 0.1)
    assert crf.state_weights_ == CRF(0, 0.1).fit(X, y).state_weights_


def test_cross_validation_holds_data_out():
    rng = np.random.default_rng(0)
    X = [[f"w{s}.{t}" for t in range(3)] for s in range(200)]
    y = rng.integers(2, size=(200, 3))
    crf = CRF(template="U:%x[0,0]").search(X, y, [0], [0.01, 0.1], folds=4)
    assert crf.score(X, y) == 1
    assert crf.search_results_[0].accuracy < 0.6
    for grid, message in (([], [1]), "a value"), ((0.1, [1]), "list"), (([-1], [1]), "c1 must"):
        with pytest.raises(InputError, match=message):
            CRF().search(X, y, *grid)


@pytest.mark.parametrize("algorithm", ["pa", "arow"])
def test_a_default_update_keeps_to_a_mistake_driven_models_scale(algorithm, ingredients, tmp_path):
    X, y, *test = ingredients
    old = CRF(algorithm=algorithm).fit(X[1:], y[1:])
    old.save(tmp_path / "m")
    new = CRF(warm_start=tmp_path / "m").partial_fit(X[:1], y[:1])
    assert new.score(*test) > old.score(*test) - 0.02


def test_a_warm_start_has_the_weights_that_its_settings_ask_for(ingredients):
    options, old = {"min_count": 3, "start_end": False}, CRF().fit(*ingredients[:2])
    warm = clone(CRF(warm_start=old, **options)).fit(*ingredients[:2])
    cold = CRF(**options).fit(*ingredients[:2])
    assert warm.state_weights_.keys() == cold.state_weights_.keys()
    assert warm.transition_weights_ == pytest.approx(cold.transition_weights_, abs=0.02)
    assert warm.partial_fit(*ingredients[2:]).transition_weights_[START, "B-AMOUNT"] == 0
    with pytest.raises(InputError, match="has the scheme BIO"):
        CRF(warm_start=old, scheme="BIOES").partial_fit(*ingredients[2:])


def test_a_first_batch_need_not_have_every_label():
    crf = CRF(forbidden_transitions=[("A", "C")]).partial_fit([["a"]], [["A"]], classes=["A", "C"])
    assert ("A", "C") not in crf.transition_weights_
