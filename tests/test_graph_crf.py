"""Learning on graphs, against enumeration, a quadratic program and the chain CRF."""

import itertools
import pickle

import numpy as np
import pytest
from conftest import ROOT
from numpy.testing import assert_allclose
from scipy import optimize, sparse
from scipy.special import logsumexp
from sklearn.model_selection import cross_val_score

import crfkit
from crfkit import CRF, Graph, GraphCRF, InputError, graph
from crfkit.views.report import graph_weights


def random_graphs(seed, n_graphs=12, n_labels=3, with_features=True, with_cliques=True):
    rng, X, y = np.random.default_rng(seed), [], []
    for n in rng.integers(1, 5, n_graphs):
        labels = rng.integers(n_labels, size=n)
        pairs = [rng.permutation(pair) for pair in itertools.combinations(range(n), 2)]
        edges = np.array([pair for pair in pairs if rng.random() < 0.7], int).reshape(-1, 2)
        features = rng.integers(-1, 2, (len(edges), 2)) if with_features else None
        cliques = {"trio": [rng.permutation(n)[:3]]} if with_cliques and n > 2 else None
        X.append(Graph(rng.normal(size=(n, 2)) + labels[:, None], edges, features, cliques))
        y.append(labels)
    return X, y


def joint_features(X, n_labels, pairwise):
    """For each graph, every labelling and its feature vector."""

    def tied(labels):
        if pairwise == "potts":
            return "same" if len(set(labels)) == 1 else None
        return tuple(sorted(labels) if pairwise == "symmetric" else labels)

    index, found, means = {}, [], np.vstack([graph.nodes for graph in X]).mean(axis=0)
    for nodes, edges, features, cliques in X:
        paths, cells = np.array(list(itertools.product(range(n_labels), repeat=len(nodes)))), []
        for row, path in enumerate(paths):
            terms = [
                (("node", d, k), v)
                for x, k in zip(nodes, path, strict=True)
                for d, v in enumerate([*(x - means), 1])
            ]
            for edge, x in zip(
                edges, np.ones((len(edges), 1)) if features is None else features, strict=True
            ):
                terms += [(("edge", d, tied(path[edge])), v) for d, v in enumerate(x)]
            terms += [(("trio", tied(path[rows])), 1) for rows in (cliques or {}).get("trio", ())]
            cells += [
                (row, index.setdefault(key, len(index)), v)
                for key, v in terms
                if key[-1] is not None
            ]
        found.append((paths, np.array(cells).T))
    return [
        (
            paths,
            sparse.coo_array(
                (v, (r.astype(int), c.astype(int))), (len(paths), len(index))
            ).toarray(),
        )
        for paths, (r, c, v) in found
    ]


@pytest.mark.parametrize("pairwise", ["directed", "symmetric", "potts"])
@pytest.mark.parametrize("objective", ["likelihood", "partial", "pseudo-likelihood"])
@pytest.mark.parametrize("with_features", [False, True])
def test_training_reaches_the_enumerated_optimum(objective, pairwise, with_features):
    X, y = random_graphs(0, with_features=with_features)
    if objective == "partial":
        y = [np.where(np.arange(len(labels)) == 1, -1, labels) for labels in y]
    tables, terms = joint_features(X, 3, pairwise), []
    for (paths, phi), labels in zip(tables, y, strict=True):
        agrees = (paths == labels) | (labels < 0)
        contexts = [np.delete(agrees, i, 1).all(1) for i in range(len(labels))]
        for context in contexts if objective == "pseudo-likelihood" else [slice(None)]:
            terms.append((phi[context], phi[agrees.all(axis=1)]))

    def loss(w):
        value, gradient = 0.5 * w @ w, w.copy()
        for term in terms:
            for sign, phi in zip((1, -1), term, strict=True):
                value += sign * (log_z := logsumexp(phi @ w))
                gradient += sign * np.exp(phi @ w - log_z) @ phi
        return value, gradient

    best = optimize.minimize(loss, np.zeros(tables[0][1].shape[1]), jac=True, method="L-BFGS-B")
    name = objective.replace("partial", "likelihood")
    model = GraphCRF(c2=0.5, objective=name, pairwise=pairwise, tolerance=0).fit(X, y)
    assert model.exact_
    assert_allclose(model.objective_, best.fun, rtol=1e-5)
    for (paths, phi), labels, rows in zip(
        tables, model.predict(X), model.predict_proba(X), strict=True
    ):
        p = np.exp(phi @ best.x - logsumexp(phi @ best.x))
        assert p[(paths == labels).all(axis=1)] > p.max() - 1e-2
        assert_allclose(rows, np.einsum("p,pnk->nk", p, np.eye(3)[paths]), atol=5e-3)


def test_max_margin_solves_its_quadratic_program():
    X, y = random_graphs(1, 6, n_labels=2, with_cliques=False)
    tables, costs, rows, bounds = joint_features(X, 2, "directed"), np.array([1.0, 3.0]), [], []
    for i, ((paths, phi), labels) in enumerate(zip(tables, y, strict=True)):
        gold = phi[(paths == labels).all(axis=1)]
        rows.append(np.hstack([gold - phi, np.eye(len(X))[[i] * len(paths)]]))
        bounds.append((paths != labels) @ costs[labels])
    n = tables[0][1].shape[1]
    best = optimize.minimize(
        lambda v: v[:n] @ v[:n] + v[n:].sum(),
        np.zeros(n + len(X)),
        constraints=optimize.LinearConstraint(np.vstack(rows), np.concatenate(bounds)),
    )
    model = GraphCRF(objective="margin", class_weight=costs, max_iterations=500).fit(X, y)
    assert_allclose(model.objective_, best.fun, rtol=1e-2)


@pytest.mark.parametrize("inference", ["auto", "approximate"])
@pytest.mark.parametrize("is_reversed", [False, True])
def test_on_a_chain_it_is_the_chain_crf(inference, is_reversed):
    rng = np.random.default_rng(0)
    y = [np.cumsum(rng.random(n) < 0.3) % 3 for n in rng.integers(1, 9, 60)]
    rows = [rng.normal(size=(len(labels), 4)) + labels[:, None] for labels in y]
    # Edges in another order are no chain to look at, and so go through the junction tree.
    X = [(x, graph.grid_edges(len(x))[:: -1 if is_reversed else 1]) for x in rows]
    crf = CRF(start_end=False, all_possible_transitions=True, tolerance=0).fit(rows, y)
    model = GraphCRF(fit_intercept=False, inference=inference, decoding="best", tolerance=0).fit(
        X, y
    )
    assert_allclose(model.objective_, crf.objective_, rtol=1e-4)
    assert_allclose(
        *(np.concatenate(p) for p in (model.predict_proba(X), crf.predict_proba(rows))), atol=1e-2
    )
    assert np.mean(np.concatenate(model.predict(X)) == np.concatenate(crf.predict(rows))) > 0.99


@pytest.mark.parametrize("objective", ["likelihood", "pseudo-likelihood", "margin"])
def test_edges_clean_up_noisy_grids(objective):
    rng, edges = np.random.default_rng(0), graph.grid_edges((20, 20))
    cells = np.indices((20, 20)).reshape(2, -1)
    y = [(rng.normal(size=2) @ (cells - 10) > 0).astype(int) for _ in range(12)]
    X = [(labels[:, None] - 0.5 + rng.normal(0, 0.7, (400, 1)), edges) for labels in y]
    model = GraphCRF(objective=objective, pairwise="potts").fit(X[:8], y[:8])
    assert model.exact_ == (objective == "pseudo-likelihood")
    assert model.score(X[8:], y[8:]) > 0.93  # Each node alone gets 0.76.
    assert (model.predict(X[8:])[0] == model.predict(X[8:9])[0]).all()


def test_sparse_features_files_and_known_labels(tmp_path):
    X, y = random_graphs(2)
    y = [[f"L{label}" for label in labels] for labels in y]
    model = GraphCRF().fit([*X, (np.empty((0, 2)), [])], [*y, []])
    thin = [
        g._replace(
            nodes=sparse.csr_array(g.nodes), edge_features=sparse.coo_matrix(g.edge_features)
        )
        for g in X
    ]
    assert_allclose(GraphCRF().fit(thin, y).objective_, model.objective_, rtol=1e-4)
    model.save(tmp_path / "m")
    known = [[labels[0], *[None] * (len(labels) - 1)] for labels in y]
    for other in crfkit.load(tmp_path / "m"), pickle.loads(pickle.dumps(model)):
        for x, labels, rows in zip(thin, y, other.predict_proba(X, known), strict=True):
            expected = graph.marginals(model.factor_graph(x), {0: int(labels[0][1])})
            assert_allclose(rows, expected.probabilities, atol=1e-5)
    assert model.predict([]) == []
    assert cross_val_score(GraphCRF(), X * 3, y * 3, cv=3).min() > 0.5


@pytest.mark.parametrize("pairwise", ["directed", "potts"])
@pytest.mark.parametrize("inference", ["auto", "approximate"])
def test_an_undirected_graph_is_the_same_in_any_form(pairwise, inference):
    X, y = random_graphs(3, with_features=False, with_cliques=False)
    once = GraphCRF(c2=1e-2, pairwise=pairwise.replace("directed", "symmetric"))
    once.set_params(inference=inference, tolerance=0).fit(X, y)

    def adjacency(edges, n):
        return sparse.coo_array((np.ones(len(edges)), edges.T), (n, n)) + sparse.eye_array(n)

    both = [(g.nodes, np.vstack([g.edges[::-1], g.edges[:, ::-1]])) for g in X]
    model = GraphCRF(c2=1e-2, pairwise=pairwise, inference=inference, tolerance=0).fit(both, y)
    expected = np.concatenate(model.predict_proba(both))
    assert_allclose(expected, np.concatenate(once.predict_proba(X)), atol=0.03)
    for form in (
        lambda edges, _: edges.T,
        adjacency,
        lambda edges, n: adjacency(edges, n).toarray() if n != 2 else edges,
    ):
        same = [(nodes, form(edges, len(nodes))) for nodes, edges in both]
        assert_allclose(np.concatenate(model.predict_proba(same)), expected, atol=1e-3)


def test_two_directions_are_one_edge_only_if_all_are_alike():
    X, y = random_graphs(0, with_cliques=False)
    model, nodes = GraphCRF().fit(X, y), np.ones((3, 2))
    first, second = model.weights_.edges

    def tables(edges, features):
        factors = model.factor_graph((nodes, edges, features)).factors[1]
        return np.broadcast_to(factors.scores, (len(factors.scopes), 3, 3))

    assert_allclose(tables([[1, 0], [0, 1]], [[1, 0], [1, 0]]), [(first + first.T) / 2])
    assert_allclose(tables([[1, 0], [0, 1]], [[1, 0], [0, 1]]), [first, second])
    assert_allclose(tables([[1, 0], [0, 1], [1, 2]], [[1, 0]] * 3), [first] * 3)


def test_what_a_training_fold_lacks_is_no_error(caplog):
    X, y = random_graphs(0)
    bare = [g._replace(cliques=None) for g in X]
    weights = dict.fromkeys(range(4), 2)
    model = GraphCRF(objective="pseudo-likelihood", class_weight=weights).fit(bare, y)
    assert_allclose(*(np.concatenate(model.predict_proba(graphs)) for graphs in (X, bare)))
    assert "no cliques 'trio'" in caplog.text
    assert GraphCRF().fit(X, y).score(X, [labels + 3 for labels in y]) == 0


def test_a_small_part_is_exact_beside_a_large_one():
    X, y = random_graphs(0, with_features=False, with_cliques=False)
    model, small = GraphCRF(c2=0.01).fit(X, y), np.argwhere(np.triu(np.ones((4, 4)), 1))
    nodes, edges = np.ones((404, 2)), np.vstack([small, 4 + graph.grid_edges((20, 20))])
    alone, beside = model.predict_proba([(nodes[:4], small), (nodes, edges)])
    assert_allclose(beside[:4], alone, atol=1e-6)


NODES = np.ones((3, 2))


@pytest.mark.parametrize(
    ("second", "labels", "message"),
    [
        ((NODES, [[0, 3]]), [0, 1, 0], "graph 1: edge 0: the node 3 is not between 0 and 2"),
        ((NODES, [[0, 1], [2, 2]]), [0, 1, 0], "edge 1: it has the same node twice"),
        ((NODES, [[0, 1, 2], [1, 2, 0]]), [0, 1, 0], r"shape \(n, 2\)"),
        ((NODES, sparse.eye_array(3, k=1) * 2), [0, 1, 0], "holds 0 and 1"),
        ((NODES, sparse.eye_array(4)), [0, 1, 0], r"must be \(3, 3\)"),
        ((NODES, [[0.5, 1]]), [0, 1, 0], "whole numbers"),
        ((NODES[:, :1], []), [0, 1, 0], "graph 1: expected 2 node features, not 1"),
        ((NODES, [[0, 1]], [[1], [1]]), [0, 1, 0], "1 edge, but features for 2"),
        ((NODES, [[0, 1]], [[1]]), [0, 1, 0], "expected 0 edge features"),
        ((NODES * [[1], [np.nan], [1]], []), [0, 1, 0], "graph 1, node 1: column 0 is nan"),
        ((NODES, []), [0, 1], "graph 1: expected 3 labels"),
        ((NODES, []), [0, 1, 0.5], "graph 1, node 2: a label must be"),
        (NODES, [0, 1, 0], "a graph is"),
    ],
)
def test_bad_input_names_its_place(second, labels, message):
    with pytest.raises(InputError, match=message):
        GraphCRF().fit([(NODES, [[0, 1]]), second], [[0, 1, 0], labels])


@pytest.mark.parametrize("objective", ["likelihood", "margin"])
def test_features_with_offsets_and_large_units_are_learned(objective):
    rng, edges = np.random.default_rng(1), graph.grid_edges((20, 20))
    y = [
        (rng.normal(size=(3, 2)) @ (np.indices((20, 20)).reshape(2, -1) - 10)).argmax(0)
        for _ in range(8)
    ]
    nodes = [128 + 40 * (np.eye(3)[labels] + rng.normal(0, 0.7, (400, 3))) for labels in y]
    X = [
        (x, edges, np.c_[np.ones(len(edges)), np.abs(np.diff(x[edges], axis=1)).sum((1, 2))])
        for x in nodes
    ]
    assert GraphCRF(objective=objective).fit(X[:5], y[:5]).score(X[5:], y[5:]) > 0.93


@pytest.mark.parametrize("objective", ["likelihood", "pseudo-likelihood"])
def test_a_dense_graph_is_not_given_one_label_throughout(objective):
    rng, X, y = np.random.default_rng(0), [], []
    for _ in range(8):
        y.append(labels := rng.integers(3, size=150))
        chance = np.where(labels[:, None] == labels, 0.4, 0.1)
        edges = np.argwhere(np.triu(rng.random(chance.shape) < chance, 1))
        X.append((np.eye(3)[labels] + rng.normal(size=(150, 3)), edges))
    model = GraphCRF(objective=objective).fit(X[:4], y[:4])
    assert model.score(X[4:], y[4:]) > 0.55  # One label gets a third, and no edges 0.64.


def test_labels_that_would_be_misread_are_refused():
    for labels, message in (
        ([1, -1, 1], "one label beside -1"),
        (dict(enumerate("aba")), "in a list"),
    ):
        with pytest.raises(InputError, match=message):
            GraphCRF().fit([(NODES, [[0.0, 1.0]])], [labels])
    assert GraphCRF().fit([(NODES, [])], [["a", np.nan, "b"]]).classes_.tolist() == ["a", "b"]


def test_a_saved_model_is_inspected():
    page = str(graph_weights(crfkit.load(ROOT / "tests/models/v2-graph.crf"), 3))
    assert all(heading in page for heading in ("Node features", "Edge feature 0", "Cliques trio"))
