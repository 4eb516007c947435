import naive
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import logsumexp

from crfkit import InputError, NoLegalPathError, chain
from crfkit._native.vectors import padding
from crfkit.chain.batch import Batch

QUESTIONS = [
    chain.log_partition,
    chain.marginals,
    chain.edge_marginals,
    chain.viterbi,
    chain.posterior_decode,
    chain.nbest,
    chain.sample,
    chain.entropy,
]


@st.composite
def chains(draw, scales=(0.0, 1.0, 30.0, 300.0, 10_000.0)):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    length, n_labels = draw(st.integers(1, 5)), draw(st.integers(1, 4))
    scale, forbidden = draw(st.sampled_from(scales)), draw(st.sampled_from([0, 0.15, 0.4]))

    def scores(*shape):
        values = rng.uniform(-scale, scale, shape).astype(np.float32).astype(float)
        return np.where(rng.random(shape) < forbidden, -np.inf, values)

    steps = (length - 1,) if draw(st.booleans()) else ()
    return (
        scores(length, n_labels),
        scores(*steps, n_labels, n_labels),
        scores(n_labels),
        scores(n_labels),
    )


@settings(max_examples=500)
@given(chains())
def test_every_answer_matches_enumeration(arrays):
    paths, scores = naive.enumerate_chain(*arrays)
    if scores.max() == -np.inf:
        for question in QUESTIONS:
            with pytest.raises(NoLegalPathError, match="no legal path"):
                question(*arrays)
        return
    log_z = logsumexp(scores)
    p, legal = np.exp(scores - log_z), scores > -np.inf
    one_hot = np.eye(arrays[0].shape[1])[paths]
    nodes = np.einsum("p,ptk->tk", p, one_hot)
    edges = np.einsum("p,pti,ptj->tij", p, one_hot[:, :-1], one_hot[:, 1:])
    score_of = dict(zip(map(tuple, paths), scores, strict=True))

    assert_allclose(chain.log_partition(*arrays), log_z, atol=1e-9)
    assert_allclose(chain.marginals(*arrays), nodes, atol=1e-10)
    assert not chain.marginals(*arrays)[one_hot[legal].sum(axis=0) == 0].any()
    assert_allclose(chain.edge_marginals(*arrays), edges, atol=1e-10)
    assert_allclose(chain.entropy(*arrays), -p[legal] @ (scores[legal] - log_z), atol=1e-8)
    assert_allclose(chain.log_probability(paths[-1], *arrays), scores[-1] - log_z, atol=1e-9)

    best = chain.viterbi(*arrays)
    assert_allclose([best.score, score_of[tuple(best.labels)]], scores.max(), atol=1e-9)
    ranked = chain.nbest(*arrays, n=12)
    expected = np.sort(scores[legal])[::-1][:12]
    assert_allclose([score for _, score in ranked], expected, atol=1e-9)
    assert_allclose([score_of[tuple(labels)] for labels, _ in ranked], expected, atol=1e-9)
    assert len({tuple(labels) for labels, _ in ranked}) == len(ranked)

    decoded = chain.posterior_decode(*arrays)
    assert decoded.score > -np.inf
    gain = nodes[np.arange(len(nodes)), decoded.labels].sum()
    assert_allclose(gain, np.einsum("ptk,tk->p", one_hot[legal], nodes).max(), atol=1e-9)

    samples = chain.sample(*arrays, n=2000, seed=0)
    assert all(score_of[labels] > -np.inf for labels in set(map(tuple, samples)))
    drawn = np.eye(nodes.shape[1])[samples]
    assert_allclose(drawn.mean(axis=0), nodes, atol=0.06)
    assert_allclose(np.einsum("pti,ptj->tij", drawn[:, :-1], drawn[:, 1:]) / 2000, edges, atol=0.06)


def float32_batch(emissions, transitions, offsets):
    n_labels = emissions.shape[1]
    width, tile = padding(n_labels)

    def padded(array):
        widths = [(0, 0)] * (array.ndim - 1) + [(0, width - n_labels)]
        return np.pad(array, widths, constant_values=-np.inf).astype(np.float32)

    return Batch(np.array(offsets), padded(emissions), padded(transitions[None]), tile)


@settings(max_examples=200)
@given(st.integers(0, 2**32), st.sampled_from([1, 10, 30, 100]), st.sampled_from([3, 70]))
def test_float32_is_right_whether_or_not_it_underflows(seed, scale, n_labels):
    rng = np.random.default_rng(seed)
    emissions = rng.normal(0, scale, (30, n_labels)).round(2)
    transitions = rng.normal(0, scale, (n_labels, n_labels)).round(2)
    transitions[(rng.random(transitions.shape) < 0.5) & ~np.eye(n_labels, dtype=bool)] = -np.inf
    batch = float32_batch(emissions, transitions, [0, 12, 12, 30])
    result = batch.posterior("sum", np.array([1.0, 1.0, 2.0]))
    counts = 0
    for sequence, tokens, weight in ((0, slice(0, 12), 1), (2, slice(12, 30), 2)):
        log_z, nodes = naive.forward_backward(emissions[tokens], transitions)
        assert_allclose(result.log_partitions[sequence], log_z, rtol=1e-6, atol=1e-5)
        assert_allclose(result.nodes[tokens, :n_labels], weight * nodes, atol=2e-4)
        counts += weight * chain.edge_marginals(emissions[tokens], transitions).sum(axis=0)
    assert_allclose(result.edges[0, :, :n_labels], counts, atol=1e-3)


def test_a_path_that_underflows_in_both_directions_still_wins():
    emissions = np.zeros((302, 2))
    emissions[:, 1] = [-1000, *[10] * 300, -1000]
    stay = np.array([[0, -np.inf], [-np.inf, 0]])
    assert_allclose(chain.log_partition(emissions, stay), 1000)
    assert_allclose(chain.marginals(emissions, stay)[:, 1], 1)
    assert_allclose(float32_batch(emissions, stay, [0, 302]).posterior().log_partitions, 1000)


@pytest.mark.parametrize(
    ("length", "n_labels", "scale"),
    [(100_000, 3, 1), (100_000, 3, 10_000), (8, 1000, 1), (8, 1000, 10_000), (50, 1, 5)],
)
def test_long_and_wide_chains(length, n_labels, scale):
    rng = np.random.default_rng(0)
    emissions = rng.uniform(-scale, scale, (length, n_labels))
    transitions = rng.uniform(-scale, scale, (n_labels, n_labels))
    log_z, nodes = naive.forward_backward(emissions, transitions)
    assert_allclose(chain.log_partition(emissions, transitions), log_z, rtol=1e-12)
    assert_allclose(chain.marginals(emissions, transitions), nodes, atol=1e-8)
    best = naive.best_score(emissions, transitions)
    assert_allclose(chain.viterbi(emissions, transitions).score, best, rtol=1e-12)
    assert_allclose(chain.nbest(emissions, transitions, n=3)[0].score, best, rtol=1e-12)


def test_entropy_of_a_long_uniform_chain_with_huge_scores():
    entropy = chain.entropy(np.full((100_000, 3), 1e4), np.full((3, 3), -1e4))
    assert_allclose(entropy, 100_000 * np.log(3), rtol=1e-12)


def test_entropy_with_huge_transitions_on_a_long_chain():
    transitions = np.array([[-1e4, 1e4], [-3e3, -1e4]])  # Only two alternating paths matter.
    assert_allclose(chain.entropy(np.zeros((100_001, 2)), transitions), np.log(2), atol=1e-4)


def test_an_empty_chain_has_one_empty_labelling():
    arrays = np.zeros((0, 3)), np.zeros((3, 3))
    assert chain.log_partition(*arrays) == chain.entropy(*arrays) == 0
    assert chain.probability([], *arrays) == 1
    assert chain.marginals(*arrays).shape == (0, 3)
    assert chain.edge_marginals(*arrays).shape == (0, 3, 3)
    assert chain.sample(*arrays, n=2).shape == (2, 0)
    assert [len(labels) for labels, _ in chain.nbest(*arrays)] == [0]


def test_the_matrix_form_multiplies_out():
    matrices = np.random.default_rng(1).random((4, 3, 3))
    scores = chain.from_matrices(matrices, start=1, stop=2)
    z = np.linalg.multi_dot(list(matrices))[1, 2]
    assert_allclose(chain.log_partition(*scores), np.log(z))
    path = matrices[0, 1, 0] * matrices[1, 0, 2] * matrices[2, 2, 1] * matrices[3, 1, 2]
    assert_allclose(chain.probability([0, 2, 1], *scores), path / z)
    narrow = [np.log(m) for m in (matrices[0, 1:2], *matrices[1:3], matrices[3, :, 2:])]
    assert_allclose(chain.log_partition(*chain.from_matrices(narrow, log=True)), np.log(z))


def test_a_dead_end_names_its_token():
    emissions = np.zeros((5, 2))
    emissions[3] = -np.inf
    for question in QUESTIONS:
        with pytest.raises(NoLegalPathError, match="token 3"):
            question(emissions, np.zeros((2, 2)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: chain.viterbi([[0, np.nan]], np.eye(2)), r"emissions\[0, 1\] is nan"),
        (lambda: chain.viterbi([[0, 0]], [[0, 0], [np.inf, 0]]), r"transitions\[1, 0\] is inf"),
        (lambda: chain.viterbi(np.eye(2), np.zeros((2, 2, 2))), r"\(2, 2\) or \(1, 2, 2\)"),
        (lambda: chain.viterbi(np.eye(2), np.eye(2), [0]), "start must have the shape"),
        (lambda: chain.viterbi([0, 1], np.eye(2)), "emissions must have the shape"),
        (lambda: chain.probability([0, 2], np.eye(2), np.eye(2)), "token 1: the label 2"),
        (lambda: chain.probability([0], np.eye(2), np.eye(2)), "2 integers"),
        (lambda: chain.nbest(np.eye(2), np.eye(2), n=0), "n must be"),
        (lambda: chain.from_matrices([-np.eye(2)] * 2), "log=True"),
    ],
)
def test_bad_arrays_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
