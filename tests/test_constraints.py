"""Named transitions, allowed and partial labels, and the probabilities of spans."""

import itertools

import naive
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize
from scipy.special import logsumexp
from test_training import random_corpus

import crfkit
from crfkit import CRF, HMM, MEMM, START, STOP, InputError, NoLegalPathError

WORDS = "U:%x[0,0]\nB\n"
LABEL_SETS = {
    "BIO": ["O", "B-X", "I-X", "B-Y", "I-Y"],
    "IOB1": ["O", "B-X", "I-X", "I-Y"],
    "BIOES": ["O", "B-X", "I-X", "E-X", "S-X"],
    "none": ["O", "B-X", "I-X", "E-X", "I-Y"],
}


def random_model(scheme, seed, length):
    """A model, its one input, and every labelling's probability."""
    rng, labels = np.random.default_rng(seed), LABEL_SETS[scheme]
    x = [[f"t{t}"] for t in range(length)]
    states = {(token[0], label): rng.normal() for token in x for label in labels}
    crf = CRF(scheme=scheme).set_weights(states=states, labels=labels)
    steps = {pair: rng.normal() for pair in crf.transition_weights_}
    scores = {
        path: sum(states[token[0], label] for token, label in zip(x, path, strict=True))
        + sum(steps.get(pair, -np.inf) for pair in itertools.pairwise([START, *path, STOP]))
        for path in itertools.product(labels, repeat=length)
    }
    log_z = logsumexp(list(scores.values()))
    return crf.set_weights(transitions=steps), x, {y: np.exp(s - log_z) for y, s in scores.items()}


@given(st.sampled_from(sorted(LABEL_SETS)), st.integers(0, 999), st.integers(1, 4))
def test_spans_have_their_enumerated_probability(scheme, seed, length):
    crf, x, probabilities = random_model(scheme, seed, length)
    spans = {path: naive.conlleval_spans(path) for path in probabilities}

    def enumerated(start, end, kind):
        return sum(p for path, p in probabilities.items() if (kind, start, end - 1) in spans[path])

    for start, end in itertools.combinations(range(length + 1), 2):
        found = crf.span_probability(x, start, end, "X")
        assert found == pytest.approx(enumerated(start, end, "X"), abs=1e-5)
    empty, _, entities = crf.predict_entities([[], x[:1], x])
    assert empty == []
    assert {(e.type, e.start, e.end - 1) for e in entities} == spans[tuple(crf.predict([x])[0])]
    for *span, confidence in entities:
        assert confidence == pytest.approx(enumerated(*span), abs=1e-5)


@given(st.integers(0, 999), st.data())
def test_allowed_labels_condition_the_model(seed, data):
    crf, x, probabilities = random_model("BIO", seed, 3)
    label = st.sampled_from(LABEL_SETS["BIO"])
    allowed = [data.draw(st.none() | label | st.sets(label, min_size=1)) for _ in x]
    fitting = {
        path: p
        for path, p in probabilities.items()
        if all(
            a is None or y in ({a} if isinstance(a, str) else a)
            for y, a in zip(path, allowed, strict=True)
        )
    }
    total = sum(fitting.values())
    assert np.exp(crf.log_probability([x], [allowed])[0]) == pytest.approx(total, abs=1e-5)
    assert crf.span_probability(x, 0, 3, allowed) == pytest.approx(total, abs=1e-5)
    if not total:
        with pytest.raises(NoLegalPathError, match="token"):
            crf.predict([x], [allowed])
        return
    best = max(fitting, key=fitting.get)
    assert crf.predict([x], [allowed]) == [list(best)]
    assert crf.predict_nbest([x], 1, [allowed])[0][0][1] == pytest.approx(
        fitting[best] / total, 1e-4
    )
    share = sum(p for path, p in fitting.items() if path[1] == "O") / total
    assert crf.predict_marginals([x], [allowed])[0][1]["O"] == pytest.approx(share, abs=1e-5)


@pytest.mark.parametrize("kind", [CRF, MEMM, HMM])
def test_a_dead_end_deep_in_a_batch_names_its_token(kind, ingredients):
    model, X = kind().fit(*ingredients[:2]), [["2", "cups", "salt"]] * 9000
    allowed = [[None, "B-UNIT" if i % 2 else "O", None] for i in range(len(X))]
    assert [labels[1] for labels in model.predict(X, allowed)] == [a[1] for a in allowed]
    allowed[8765] = [None, "O", "I-FOOD"]
    with pytest.raises(NoLegalPathError, match="sequence 8765, token 2: no legal path"):
        model.predict(X, allowed)
    allowed[8765] = [None, {"O", "Q"}, None]
    with pytest.raises(InputError, match="sequence 8765, token 1: the model has no label 'Q'"):
        model.predict(X, allowed)


@pytest.mark.parametrize("options", [{}, *({"algorithm": a} for a in ("l2sgd", "ap", "arow"))])
def test_forbidden_and_pinned_transitions_hold_and_are_saved(options, tmp_path):
    _, X, y = random_corpus(1, 200)
    forbidden = [("L0", "L2"), (START, "L1")]
    is_legal = [not {*itertools.pairwise([START, *labels])} & {*forbidden} for labels in y]
    crf = CRF(
        forbidden_transitions=forbidden,
        pinned_transitions={("L1", "L1"): 2.5, ("L2", STOP): -1},
        **options,
    )
    with pytest.raises(NoLegalPathError, match=f"sequence {is_legal.index(False)}, token"):
        crf.fit(X, y)
    legal = [list(itertools.compress(part, is_legal)) for part in (X, y)]
    crf.fit(*legal).save(tmp_path / "m")
    for model in crfkit.load(tmp_path / "m"), CRF(warm_start=tmp_path / "m").fit(*legal).tagger_:
        assert np.isfinite(model.log_probability(X, y)).tolist() == is_legal
        assert model.transition_weights["L1", "L1"] == 2.5
        assert model.transition_weights["L2", STOP] == -1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"forbidden_transitions": [("A", "Q")]}, "'Q', which is not a label"),
        ({"forbidden_transitions": ("A", "B")}, "pair of labels"),
        ({"forbidden_transitions": [(STOP, "A")]}, "not a label"),
        ({"pinned_transitions": {("A", "B"): np.inf}}, "not a number"),
        ({"pinned_transitions": {("B", "B"): 1}, "forbidden_transitions": [("B", "B")]}, "pinned"),
    ],
)
def test_bad_transitions(options, message):
    with pytest.raises(InputError, match=message):
        CRF(**options).fit([["a", "b"]], [["A", "B"]])


def test_partial_labels_reach_the_optimum_of_their_likelihood():
    rng, X, y = random_corpus(2, 30, longest=3)
    names, words = ["L0", "L1", "L2"], sorted({word for x in X for word in x})
    y = [[[label, label, None, {label, "L1"}][rng.integers(4)] for label in row] for row in y]

    def objective(w):
        table = w[:-15].reshape(-1, 3)
        steps = w[-15:-6].reshape(3, 3)
        start, end = w[-6:].reshape(2, 3)
        value = w @ w
        for x, labels in zip(X, y, strict=True):
            paths, scores = naive.enumerate_chain(
                table[[words.index(t) for t in x]], steps, start, end
            )
            masks = np.array([[a is None or name in a for name in names] for a in labels])
            value += logsumexp(scores) - logsumexp(scores[masks[range(len(x)), paths].all(axis=1)])
        return value

    best = optimize.minimize(objective, np.zeros(3 * len(words) + 15), method="L-BFGS-B").fun
    options = {"template": WORDS, "all_possible_states": True}
    assert_allclose(CRF(tolerance=0, **options).fit(X, y).objective_, best, rtol=1e-5)
    online = CRF(algorithm="l2sgd", max_iterations=100, **options).fit(X, y)
    assert_allclose(online.objective_, best, rtol=1e-2)


def test_half_the_labels_teach_most_of_the_task(ingredients):
    X, y, *test = ingredients
    rng = np.random.default_rng(0)
    partial = [[label if rng.random() < 0.5 else None for label in labels] for labels in y]
    crf = CRF().fit(X, partial)
    assert crf.scheme_ == "BIO"
    assert crf.score(*test) > CRF().fit(X, y).score(*test) - 0.08
    for model in MEMM(), CRF(algorithm="ap"):
        with pytest.raises(InputError, match=r"token \d+: this needs one label a token"):
            model.fit(X, partial)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([None, None], "no token has a label"),
        (["A", set()], "token 1: .* empty"),
        ([None, 1.5], "token 1: a label must be"),
        (["O", {"I-X"}, None, "B-X"], "token 1: no legal path"),
    ],
)
def test_bad_partial_labels(labels, message):
    with pytest.raises(InputError, match=message):
        CRF().fit([["w"] * len(labels)], [labels])
