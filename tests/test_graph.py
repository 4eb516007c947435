"""Inference on factor graphs, against enumeration and the published UAI solutions."""

import itertools
from xml.etree import ElementTree

import networkx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from naive_graph import Enumerated
from numpy.testing import assert_allclose

import crfkit
from crfkit import InputError, graph
from crfkit.graph import FactorGraph, NoLegalPathError, TooLargeError

seeds = st.integers(0, 10**6)


def random_table(rng, shape, scale, zeros):
    return np.where(rng.random(shape) < zeros, -np.inf, scale * rng.normal(size=shape))


def random_model(seed, scale=1.0, zeros=0.0, is_tree=False):
    """A graph with mixed sizes and orders, some evidence, and the same by enumeration."""
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 4, rng.integers(1, 9)).tolist()
    order, scopes = rng.permutation(len(sizes)).tolist(), []
    if is_tree:  # Each factor has one variable that was met before, or none.
        met = []
        while order:
            new = [order.pop() for _ in range(min(rng.integers(1, 3), len(order)))]
            scopes.append(
                rng.permutation(new + [rng.choice(met) for _ in met[: rng.random() < 0.9]]).tolist()
            )
            met += new
        scopes += [[v] for v in met]
    else:
        scopes = [
            rng.permutation(order)[: rng.integers(0, 5)].tolist() for _ in range(rng.integers(12))
        ]
    model, factors = FactorGraph(sizes), []
    for scope in scopes:
        shape = [sizes[v] for v in scope]
        if len(shape) == 2 and shape[0] == shape[1] and rng.random() < 0.5:
            weight = scale * rng.normal()
            factors.append((scope, weight * np.eye(shape[0])))
            model.add_potts([scope], weight)
        else:
            factors.append((scope, random_table(rng, shape, scale, zeros * bool(scope))))
            model.add_factor(scope, scores=factors[-1][1])
    evidence = {v: int(rng.integers(size)) for v, size in enumerate(sizes) if rng.random() < 0.15}
    return model, evidence, scopes, Enumerated(sizes, factors, evidence)


def check_marginals(model, evidence, scopes, truth, atol, **options):
    found = graph.marginals(model, evidence, **options)
    assert found.converged
    for value in found.log_partition, float(graph.log_partition(model, evidence, **options)):
        assert value == pytest.approx(truth.log_z, abs=10 * atol)
    for variable in range(len(truth.sizes)):
        assert_allclose(found[variable], truth.marginal([variable]), atol=atol)
    tables = graph.factor_marginals(model, evidence, **options).tables
    for scope, table in zip(scopes, tables, strict=True):
        assert_allclose(table.ravel(), truth.marginal(scope).ravel(), atol=atol)


@settings(max_examples=200)
@given(
    seeds, st.sampled_from([1, 30, 1000]), st.sampled_from([0, 0.2]), st.sampled_from([1, 4, 1536])
)
def test_exact_inference_is_enumeration(seed, scale, zeros, block):
    model, evidence, scopes, truth = random_model(seed, scale, zeros)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("crfkit.graph.exact.BLOCK", block)
        if truth.best == -np.inf:
            for question in graph.marginals, graph.log_partition, graph.best, graph.sample:
                with pytest.raises(NoLegalPathError, match="probability of 0"):
                    question(model, evidence)
            return
        check_marginals(model, evidence, scopes, truth, 1e-9)
        best = graph.best(model, evidence)
    assert best.exact
    assert best.score == best.bound == pytest.approx(truth.best)
    assert graph.log_probability(model, best.labels, evidence).value == pytest.approx(
        truth.best - truth.log_z, abs=1e-9
    )
    assert graph.probability(model, {0: 0}, evidence).value == pytest.approx(
        truth.marginal([0])[0], abs=1e-9
    )


@settings(max_examples=150)
@given(seeds, st.sampled_from([1, 8, 100]), st.sampled_from([0, 0.15]))
def test_message_passing_is_right_on_trees(seed, scale, zeros):
    model, evidence, scopes, truth = random_model(seed, scale, zeros, is_tree=True)
    options = {"method": "bp", "damping": 0, "tolerance": 1e-4 * scale**0.5}
    if truth.best == -np.inf:
        with pytest.raises(NoLegalPathError):
            graph.marginals(model, evidence, **options)
        return
    check_marginals(model, evidence, scopes, truth, 2e-5 * scale, **options)
    for method in "bp", "trws":
        assert graph.best(model, evidence, method=method).score == pytest.approx(
            truth.best, abs=1e-4 * scale
        )


@settings(max_examples=150)
@given(seeds, st.sampled_from([1, 100]))
def test_the_bound_holds_on_any_graph(seed, scale):
    model, evidence, _, truth = random_model(seed, scale)
    found = graph.best(model, evidence, memory=0)
    assert found.score == pytest.approx(model.score(found.labels))
    assert found.score - 1e-9 <= truth.best <= found.bound + 1e-4 * scale
    assert all(found.labels[variable] == state for variable, state in evidence.items())


def random_grid(seed, shape, n_states, weight=1.0):
    rng = np.random.default_rng(seed)
    weights = weight * rng.random(len(graph.grid_edges(shape)))
    return FactorGraph.grid(shape, rng.normal(size=(*shape, n_states)), weights), weights


@given(seeds, st.booleans())
def test_a_cut_is_exact_with_two_states(seed, as_tables):
    rng = np.random.default_rng(seed)
    model, edges = random_grid(seed, (9, 10), 2, 2)[0], graph.grid_edges((9, 10), diagonals=True)
    if as_tables:
        tables = rng.normal(size=(len(edges), 2, 2)) / 4
        tables[:, 0, 0] += np.abs(tables).sum(axis=(1, 2))
        model.add_factors(edges, scores=tables)
    evidence = {(0, 0): 1, (4, 5): 0}
    found = graph.best(model, evidence, memory=0)
    assert (found.method, found.exact) == ("cuts", True)
    assert found.score == pytest.approx(graph.best(model, evidence).score)


@settings(max_examples=20)
@given(seeds)
def test_no_expansion_move_improves_on_alpha_expansion(seed):
    model = random_grid(seed, (3, 3), 4, 3)[0]
    found = graph.best(model, method="cuts")
    assert (found.converged, found.exact) == (True, False)
    for state, moved in itertools.product(range(4), itertools.product([0, 1], repeat=9)):
        assert model.score(np.where(moved, state, found.labels)) <= found.score + 1e-9


@pytest.mark.parametrize("n_states", [3, 11, 70])
def test_the_potts_shortcut_and_tables_give_one_answer(n_states):
    model, weights = random_grid(0, (4, 4), n_states)
    unary = model.factors[0].scores.reshape(4, 4, -1)
    spelled = FactorGraph.grid((4, 4), unary, weights[:, None, None] * np.eye(n_states))
    found = [graph.marginals(g, method="bp") for g in (model, spelled)]
    assert_allclose(found[0].probabilities, found[1].probabilities, atol=1e-4)
    assert (found[0].converged, found[0].exact) == (True, False)
    assert found[0].log_partition == pytest.approx(found[1].log_partition, abs=1e-3)
    assert_allclose(*(graph.best(g, method="trws").bound for g in (model, spelled)), atol=1e-3)
    if n_states < 20:
        assert_allclose(found[0].probabilities, graph.marginals(model).probabilities, atol=0.01)


@pytest.mark.parametrize("method", ["exact", "gibbs"])
@pytest.mark.parametrize("seed", range(4))
def test_samples_follow_the_distribution(method, seed):
    model, evidence, scopes, truth = random_model(seed, 0.7)
    found = graph.sample(model, evidence, n=10_000, method=method, seed=0)
    assert found.exact == (method == "exact")
    assert found.converged
    for scope in filter(None, scopes):
        counts = np.zeros_like(expected := truth.marginal(scope))
        np.add.at(counts, tuple(found.labels[:, scope].T), 1e-4)
        assert_allclose(counts, expected, atol=0.02)
    assert_allclose(
        graph.marginals(model, evidence, method=method, seed=0)[0], truth.marginal([0]), atol=0.03
    )


def test_failure_to_converge_is_reported():
    frozen = FactorGraph.grid((6, 6), [0.0, 0.0], 8.0)
    assert not any(graph.marginals(frozen, method="gibbs", seed=s).converged for s in range(3))
    assert not graph.marginals(
        random_grid(0, (6, 6), 3)[0], method="bp", max_iterations=2
    ).converged


def test_past_the_limit_exact_is_refused_and_auto_approximates():
    model = random_grid(0, (12, 12), 3)[0]
    with pytest.raises(TooLargeError, match=r"needs about 0\.\d+ GB.* width of about 12"):
        graph.marginals(model, method="exact", memory=1e6)
    assert graph.marginals(model, memory=1e6).method == "bp"
    with pytest.raises(TooLargeError, match="at least"):
        graph.log_partition(FactorGraph.grid((300, 300), [0, 0], 1), method="exact")


@settings(max_examples=40)
@given(seeds)
def test_parts_that_can_be_exact_are_so_beside_one_that_cannot(seed):
    """Every other variable is in a small frustrated part, with tables shared across the parts."""
    rng = np.random.default_rng(seed)
    unary, table = rng.normal(size=(144, 3)), rng.normal(size=(3, 3)) / 4
    small = np.array(list(itertools.combinations(range(4), 2)))
    large, weights = graph.grid_edges((12, 12)), 3 * rng.normal(size=len(small))

    def build(n, stride, *parts):
        model, edges = FactorGraph([3] * n), [stride * part + i for i, part in enumerate(parts)]
        for i, own in enumerate(parts):
            count = own.max() + 1
            model.add_factors(stride * np.arange(count)[:, None] + i, scores=unary[:count])
            if own is small:
                model.add_potts(edges[i], weights)
        return model.add_factors(np.vstack(edges), scores=table)

    both, one, other = build(288, 2, small, large), build(4, 1, small), build(144, 1, large)
    options, evidence = {"memory": 1e6}, {0: 1}
    found, exact = graph.marginals(both, evidence, **options), graph.marginals(one, evidence)
    rest = graph.marginals(other, **options)
    assert (found.method, found.exact, found.converged) == ("bp", False, True)
    assert_allclose(found.probabilities[:8:2], exact.probabilities, atol=1e-9)
    assert_allclose(found.probabilities[1::2], rest.probabilities, atol=1e-5)
    assert_allclose(found.log_partition, exact.log_partition + rest.log_partition + 140 * np.log(3))
    assert_allclose(
        graph.factor_marginals(both, evidence, **options).tables[-1][:6],
        graph.factor_marginals(one, evidence).tables[-1],
        atol=1e-9,
    )
    best, *apart = (graph.best(model, **options) for model in (both, one, other))
    assert best.exact == apart[1].exact
    for name in "score", "bound":
        assert getattr(best, name) == pytest.approx(sum(getattr(x, name) for x in apart))
    drawn = graph.sample(both, evidence, n=40, sweeps=1, seed=0, **options).labels[:, :8:2]
    assert_allclose(np.eye(3)[drawn].mean(axis=0), exact.probabilities, atol=0.35)
    both.add_factor([4, 6], np.zeros((3, 3)))
    with pytest.raises(NoLegalPathError, match=r"variable [46]"):
        graph.marginals(both, **options)


def test_a_long_chain_agrees_with_the_chain_engine():
    rng = np.random.default_rng(0)
    emissions, steps = 40 * rng.normal(size=(20_000, 4)), rng.normal(size=(4, 4))
    found = graph.marginals(FactorGraph.grid(20_000, emissions, steps))
    assert found.exact
    assert_allclose(found.log_partition, crfkit.chain.log_partition(emissions, steps), rtol=1e-12)
    assert_allclose(found.probabilities, crfkit.chain.marginals(emissions, steps), atol=1e-9)


def test_a_variable_with_thousands_of_neighbours_does_not_underflow():
    model = FactorGraph([2] * 5001).add_factors([(0, v) for v in range(1, 5001)], [[9, 1], [1, 9]])
    evidence = {v: int(v > 2501) for v in range(1, 5001)}
    for method in "exact", "bp":
        assert_allclose(
            graph.marginals(model, evidence, method=method)[0], [81 / 82, 1 / 82], atol=2e-3
        )


def test_networkx_cliques_become_named_factors():
    network = networkx.Graph([("a", "b"), ("b", "c"), ("c", "a"), ("c", "<d>")])
    tables = {("c", "b", "a"): np.arange(1, 9).reshape(2, 2, 2), ("c", "<d>"): [[1, 0], [1, 3]]}
    model = FactorGraph.from_networkx(network, ["no", "yes"], tables)
    assert float(graph.log_partition(model)) == pytest.approx(np.log(10 + 26 * 4))
    assert graph.best(model, {"c": "no"}).as_dict() == {
        "a": "yes",
        "b": "yes",
        "c": "no",
        "<d>": "no",
    }
    flat = FactorGraph.from_networkx(network, 3, lambda clique: np.ones((3,) * len(clique)))
    assert float(graph.probability(flat, {"a": 0, "b": 1})) == pytest.approx(1 / 9)
    drawn = ElementTree.fromstring(model.draw())
    assert [shape.text for shape in drawn if shape.text] == ["a", "b", "c", "<d>"]
    with pytest.raises(InputError, match=r"\('a', 'b', 'c'\) has no potential"):
        FactorGraph.from_networkx(network, 2, {("c", "<d>"): np.ones((2, 2))})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda g: g.add_factor([0, 1], [[1, 2], [3, 4]]), r"shape \(2, 3\), not \(2, 2\)"),
        (lambda g: g.add_factor([0, 5], [1, 1]), "no variable 5"),
        (lambda g: g.add_factor([0], [1, -1]), r"potentials\[1\] is -1"),
        (lambda g: g.add_factor([0], scores=[np.nan, 1]), "is nan"),
        (lambda g: g.add_factor([0, 0], np.ones((2, 2))), "twice"),
        (lambda g: g.add_factors([[0, 1], [0, -1]], np.ones((2, 3))), "factor 1: the variable -1"),
        (lambda g: g.add_factors([[0], [1]], [1, 1]), "factor 1: its table's shape"),
        (lambda g: g.add_potts([[0, 1]], 1), "equal numbers"),
        (lambda g: graph.marginals(g, {0: 2}), "0 has no state 2"),
        (lambda g: graph.marginals(g, method="cuts"), "method must be"),
        (lambda g: graph.best(g, method="cuts"), "do not apply"),
        (lambda g: graph.best(g.add_factor([0], [1, 0]), {0: 1}), "evidence is impossible.* 0"),
        (lambda g: FactorGraph([2, 0]), "variable 1 must have a state"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call(FactorGraph([2, 3]))


def test_a_graph_with_no_variable_has_one_assignment():
    for options in {}, {"method": "bp"}:
        assert graph.marginals(FactorGraph([]), **options).log_partition == 0
        assert graph.best(FactorGraph([]), **options).labels.tolist() == []
    assert graph.sample(FactorGraph([]), method="gibbs").labels.shape == (1, 0)


def test_a_faint_message_that_is_still_moving_has_not_converged():
    model = FactorGraph([2, 2]).add_factor([0], [1, 0]).add_factor([1], [1e-20, 1])
    model.add_factor([0, 1], [[1, 1e-21], [1e-21, 1]])
    assert_allclose(graph.marginals(model, method="bp")[1], [10 / 11, 1 / 11], atol=1e-3)


@pytest.mark.parametrize("seed", range(10))
def test_huge_scores_do_not_loosen_the_proof_of_the_best(seed):
    rng = np.random.default_rng(seed)
    model = FactorGraph.grid(
        (6, 6), rng.normal(size=(6, 6, 3)), 1e6 + 2 * rng.normal(size=(60, 3, 3))
    )
    model.add_factor([0], scores=[1e9, 0, 0])
    assert graph.best(model, memory=1).bound > graph.best(model).score - 1e-3


def test_large_domains_take_no_more_memory_than_they_need():
    assert graph.marginals(FactorGraph([10**6] + [2] * 50_000))[1].tolist() == [0.5, 0.5]
    wide = FactorGraph([200_000] * 3).add_potts([[0, 1], [1, 2]], 1.0)
    assert_allclose(graph.marginals(wide)[1], 5e-6, rtol=1e-3)
    with pytest.raises(TooLargeError):
        graph.factor_marginals(wide)
