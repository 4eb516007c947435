"""Feature functions and weights set by hand, against enumeration."""

import functools
import itertools
import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from test_training import chain_features, enumerated_optimum, random_corpus

import crfkit
from crfkit import CRF, START, STOP, InputError

LABELS = ["N", "V"]
X = ["Time", "flies", "fast"]


def opens_with_noun(y_prev, y, x, i):
    return y_prev == START and y == "N"


def verb_after_noun(y_prev, y, x, i):
    return (y_prev, y) == ("N", "V") and x[i].endswith("s")


def closes_with_verb(y_prev, y, x, i):
    return y == STOP and y_prev == "V" and i == len(x)


def noun_length(y, x, i):
    return len(x[i]) if y == "N" else 0


FUNCTIONS = [opens_with_noun, verb_after_noun, closes_with_verb, noun_length]
WEIGHTS = {
    "opens_with_noun": 1.0,
    "verb_after_noun": 2.0,
    "closes_with_verb": -0.5,
    "noun_length": 0.25,
}
# Worked by hand, in the order NNN, NNV, NVN, NVV, VNN, VNV, VVN, VVV.
SCORES = [4.25, 2.75, 5.0, 3.5, 2.25, 0.75, 1.0, -0.5]
PATHS = [list(path) for path in itertools.product(LABELS, repeat=3)]
Z = sum(map(math.exp, SCORES))


@pytest.fixture
def model():
    return CRF(feature_functions=FUNCTIONS).set_weights(WEIGHTS, labels=LABELS)


def test_the_parametric_form(model):
    assert_allclose(model.log_probability([X] * 8, PATHS), np.array(SCORES) - math.log(Z), 1e-5)
    assert model.predict([X]) == [["N", "V", "N"]]
    assert model.function_weights_ == WEIGHTS


def test_the_vector_form(model):
    assert model.feature_vector(X, ["N", "V", "V"]).tolist() == [1, 1, 1, 4]
    weights = np.array(list(model.function_weights_.values()))
    assert [weights @ model.feature_vector(X, path) for path in PATHS] == SCORES


@pytest.mark.parametrize("length", [1, 2, 3])
def test_the_matrix_form(model, length):
    x = X[:length]
    matrices = model.matrices(x)
    assert len(matrices) == length + 1
    assert_allclose(matrices[-1].ravel(), [1, math.exp(-0.5)])
    paths = itertools.product(LABELS, repeat=length)
    total = sum(math.exp(np.dot([*WEIGHTS.values()], model.feature_vector(x, y))) for y in paths)
    assert_allclose(functools.reduce(np.matmul, matrices).item(), total, 1e-6)
    scores = crfkit.chain.from_matrices(matrices)
    assert_allclose(crfkit.chain.marginals(*scores), model.predict_proba([x])[0], 1e-5)


def same_twice(y_prev, y, x, i):
    return y_prev == y


def short_then_stop(y_prev, y, x, i):
    return (y == STOP) * (y_prev == "L0") * 3 / len(x)


def digit_matches(y, x, i):
    return -abs(int(x[i][1]) - int(y[1]) - 1)


def function_features(x, path):
    for i, (previous, label) in enumerate(itertools.pairwise([START, *path, STOP])):
        yield "same", same_twice(previous, label, x, i)
        yield "stop", short_then_stop(previous, label, x, i)
        if label != STOP:
            yield "digit", digit_matches(label, x, i)


@pytest.mark.parametrize("template", [None, "U:%x[0,0]\nB\n", "U:%x[0,0]\nB:%x[0,0]\nB\n"])
def test_training_reaches_the_optimum_alone_or_beside_a_template(template):
    def features(x, path):
        yield from function_features(x, path)
        if template:
            yield from chain_features(path)
            yield from ((pair, 1) for pair in zip(x, path, strict=True))
        if template and "B:" in template:
            yield from ((step, 1) for step in zip(x[1:], path, path[1:], strict=False))

    _, words, y = random_corpus(0)
    value, probabilities = enumerated_optimum(features, words, y, 1.0, np.ones(len(y)))
    crf = CRF(
        template=template,
        feature_functions=[same_twice, short_then_stop, digit_matches],
        all_possible_states=True,
        all_possible_transitions=True,
        tolerance=0,
    ).fit(words, y)
    assert_allclose(crf.objective_, value, rtol=2e-6)
    assert_allclose(np.exp(crf.log_probability(words, y)), probabilities, atol=2e-3)
    assert template or crf.n_weights_ == 3


def test_the_file_keeps_weights_by_name(model, tmp_path):
    model.save(path := tmp_path / "m.crf")
    for loaded in (
        crfkit.load(path, feature_functions=[same_twice, *reversed(FUNCTIONS)]),
        pickle.loads(pickle.dumps(model)),
    ):
        assert loaded.predict_marginals([X]) == model.predict_marginals([X])
    with pytest.raises(InputError, match=r"m\.crf: .* functions 'noun_length'"):
        crfkit.load(path, feature_functions=FUNCTIONS[:3])
    with pytest.raises(InputError, match="needs the feature functions"):
        crfkit.load(path)
    with pytest.raises(InputError, match=r"'noun_length' takes \(y, x, i\)"):
        crfkit.load(path, feature_functions=dict.fromkeys(WEIGHTS, same_twice))


def test_an_exception_reaches_the_user_with_its_position():
    def fragile(y, x, i):
        return 1 / len(x[i]) * (y == "V")

    words, y = [["a", "b"]] * 3000, [["N", "V"]] * 3000
    crf = CRF(feature_functions=[fragile]).fit(words[:1], y[:1])
    words[2900] = ["a", ""]
    for call in (lambda: crf.predict(words), lambda: crf.fit(words, y)):
        with pytest.raises(InputError, match=r"sequence 2900, token 1: .*fragile\('N'") as caught:
            call()
        assert isinstance(caught.value.__cause__, ZeroDivisionError)


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        ([lambda y, x, i: 1], "name of its own"),
        ([noun_length, noun_length], "name of its own"),
        ({"f": lambda y, x: 1}, "must take"),
        ({"f": lambda y, x, i: None}, "token 0: .* returned None"),
        ({"f": lambda y, x, i: math.nan}, "returned nan"),
        ({"f": lambda y, x, i: 10**400}, "returned 1000"),
        ({"f": 3}, "callable"),
        (noun_length, "list or a dict"),
    ],
)
def test_bad_functions(functions, message):
    with pytest.raises(InputError, match=message):
        CRF(feature_functions=functions).fit([X], [["N", "V", "N"]])


def test_weights_that_are_read_build_the_same_model(ingredients):
    template = "U:%x[0,0]\nUs:%s[0,0,2]\nB\n"
    crf = CRF(template=template).fit(*ingredients[:2])
    built = CRF(template=template).set_weights(
        states=crf.state_weights_, transitions=crf.transition_weights_, labels=crf.classes_
    )
    for ours, theirs in zip(*(m.predict_proba(ingredients[2]) for m in (built, crf)), strict=True):
        assert_allclose(ours, theirs, atol=1e-5)
    before = crf.tagger_
    crf.set_weights(states={("U:zorb", "B-UNIT"): 50})
    assert crf.predict([["zorb"]]) == [["B-UNIT"]] != before.predict([["zorb"]])
    with pytest.raises(InputError, match="forbidden"):
        crf.set_weights(transitions={("O", "I-FOOD"): 1})
