"""The graphs that a `GraphCRF` takes, checked, and several of them as one."""

import contextlib
import logging
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from crfkit._native.jit import Array
from crfkit._native.offsets import offsets_of
from crfkit._native.strings import StringTable
from crfkit.errors import InputError, TooLargeError, plural
from crfkit.features.matrices import checked_matrix, row_bytes, stack
from crfkit.features.sequences import is_sparse
from crfkit.graph.variables import check_scopes, integer_array
from crfkit.models.labels import Labelled, as_labelled, in_order

_log = logging.getLogger("crfkit")


class Graph(NamedTuple):
    """A graph for `GraphCRF`. A plain tuple of the first two or three fields will do.

    If every edge is there in both directions, with equal features, the graph is undirected: each
    pair is one edge, whose score does not depend on which node comes first.
    """

    nodes: Any
    """Their features as (nodes, features), dense or sparse."""
    edges: Any
    """Pairs of row numbers as (edges, 2), or an adjacency matrix of 0 and 1, dense or sparse. An
    undirected graph's may also be (2, edges), as in PyTorch Geometric."""
    edge_features: Any = None
    """(edges, features), dense or sparse. Without them all edges share one table of weights."""
    cliques: Any = None
    """A dict from a name to (cliques, order) row numbers. Those of one name share one table."""


class CheckedGraph(NamedTuple):
    nodes: Any
    edges: Array
    edge_features: Any
    cliques: dict[str, Array]
    is_undirected: Array
    """For each edge."""


class GraphError(InputError):
    place_names = ("graph", "node")


@contextlib.contextmanager
def naming_graphs(index: int | None = None) -> Iterator[None]:
    try:
        yield
    except TooLargeError as error:
        raise TooLargeError(f"graph {index}: {error}") from None
    except InputError as error:
        raise GraphError(
            error.reason, error.sequence if index is None else index, error.token
        ) from None


class Shape(NamedTuple):
    n_node_features: int
    n_edge_features: int
    """0 if edges have none."""
    orders: dict[str, int]
    """Of each kind of clique."""
    has_intercept: bool = False
    """Whether nodes get a last feature that is always 1."""


def _members(name: str, rows: Any, n_nodes: int, order: int | None) -> Array:
    members = integer_array(f"the {name}s", rows)
    if not members.size:
        return members.reshape(0, order or 0)
    if members.ndim != 2 or members.shape[1] != (order or max(members.shape[1], 2)):
        raise InputError(
            f"the {name}s must have the shape (n, {order or 'order'}), not {members.shape}"
        )
    check_scopes(members, n_nodes, name, "node")
    return members


def _adjacent(matrix: Any, n_nodes: int) -> Array:
    """An adjacency matrix's edges, row by row, less its diagonal."""
    from scipy import sparse

    if matrix.shape != (n_nodes, n_nodes):
        raise InputError(f"an adjacency matrix must be {(n_nodes, n_nodes)}, not {matrix.shape}")
    entries = sparse.coo_array(matrix, copy=True)
    entries.sum_duplicates()
    is_edge = (entries.data != 0) & (entries.row != entries.col)
    if (entries.data[is_edge] != 1).any():
        raise InputError(
            "an adjacency matrix holds 0 and 1: give `matrix != 0`, and weights as edge features"
        )
    return np.asarray(np.column_stack([entries.row, entries.col])[is_edge], np.int64)


def _one_way(edges: Array, features: Any) -> Array | None:
    """Which edges to keep, if each has a reverse with the same features."""
    is_forward = edges[:, 0] < edges[:, 1]
    if not len(edges) or 2 * np.count_nonzero(is_forward) != len(edges):
        return None
    keys = np.sort(edges)
    if features is not None:
        keys = np.column_stack([keys, StringTable().add(row_bytes(features))])
    forward, back = (half[np.lexsort(half.T)] for half in (keys[is_forward], keys[~is_forward]))
    return is_forward if np.array_equal(forward, back) else None


def _edges(given: Any, n_nodes: int) -> Array:
    shape = getattr(given, "shape", ())
    if is_sparse(given) or (tuple(shape) == (n_nodes, n_nodes) and n_nodes != 2):
        return _adjacent(given if is_sparse(given) else checked_matrix(given), n_nodes)
    rows = integer_array("the edges", given)
    if rows.ndim != 2 or len(rows) != 2 or rows.shape[1] == 2:
        return _members("edge", rows, n_nodes, 2)
    edges = _members("edge", rows.T, n_nodes, 2)
    # Only an undirected graph reads the same both ways when it has two edges.
    if len(edges) and _one_way(edges, None) is None:
        raise InputError(
            f"a directed graph's edges must have the shape (n, 2), not {rows.shape}: transpose them"
        )
    return edges


def _edge_features(given: Any, n_edges: int) -> Any:
    if given is None or not (n_edges or is_sparse(given) or np.ndim(given) >= 2):
        return None
    try:
        features = checked_matrix(given)
    except InputError as error:
        edge = "" if error.token is None else f" of edge {error.token}"
        raise InputError(f"the features{edge}: {error.reason}") from None
    if features.shape[0] != n_edges:
        raise InputError(f"{plural(n_edges, 'edge')}, but features for {features.shape[0]:,}")
    return features


def _checked(graph: Any) -> CheckedGraph:
    if not isinstance(graph, tuple | list) or not 2 <= len(graph) <= len(Graph._fields):
        raise InputError(
            "a graph is (node features, edges), with edge features and cliques optional"
        )
    nodes, edges, features, cliques = Graph(*graph)
    nodes = checked_matrix(nodes)
    edges = _edges(edges, nodes.shape[0])
    features = _edge_features(features, len(edges))
    if (kept := _one_way(edges, features)) is not None:
        edges, features = edges[kept], None if features is None else features[kept]
    if not isinstance(cliques, Mapping | None) or not all(
        isinstance(name, str) for name in cliques or ()
    ):
        raise InputError("cliques must be a dict from names to rows of nodes")
    cliques = {
        name: _members(f"{name} clique", rows, nodes.shape[0], None)
        for name, rows in (cliques or {}).items()
    }
    cliques = {name: rows for name, rows in cliques.items() if len(rows)}
    return CheckedGraph(nodes, edges, features, cliques, np.full(len(edges), kept is not None))


def _shape_of(graphs: list[CheckedGraph]) -> Shape:
    if not any(graph.nodes.shape[0] for graph in graphs):
        raise InputError("there are no nodes to learn from")
    features = next((g for g in graphs if len(g.edges)), graphs[0]).edge_features
    orders = {
        name: rows.shape[1] for graph in reversed(graphs) for name, rows in graph.cliques.items()
    }
    return Shape(
        graphs[0].nodes.shape[1],
        0 if features is None else features.shape[1],
        dict(sorted(orders.items())),
    )


def _conformed(graph: CheckedGraph, shape: Shape) -> CheckedGraph:
    features = graph.edge_features
    if not len(graph.edges):
        features = np.empty((0, shape.n_edge_features), np.float32)
    found = graph.nodes.shape[1], 0 if features is None else features.shape[1]
    for kind, count, expected in zip(("node", "edge"), found, shape[:2], strict=True):
        if count != expected:
            raise InputError(f"expected {plural(expected, kind + ' feature')}, not {count:,}")
    cliques = {}
    for name, order in shape.orders.items():
        rows = cliques[name] = graph.cliques.get(name, np.empty((0, order), np.int64))
        if rows.shape[1] != order:
            raise InputError(f"the cliques {name!r} have {order} nodes, not {rows.shape[1]}")
    return graph._replace(
        edge_features=features if shape.n_edge_features else None, cliques=cliques
    )


def as_graphs(X: Any, shape: Shape | None) -> tuple[list[CheckedGraph], Shape]:
    """Graphs of a model's shape, or else of the first ones'."""
    is_one = isinstance(X, tuple) and X and getattr(X[0], "ndim", 0) == 2
    if is_one or isinstance(X, Graph | str | Mapping) or not np.iterable(X):
        raise InputError("X must be a list of graphs, even if there is only one")
    graphs = []
    for index, graph in enumerate(X):
        with naming_graphs(index):
            graphs.append(_checked(graph))
    shape = shape or _shape_of(graphs)
    for name in sorted({name for graph in graphs for name in graph.cliques} - shape.orders.keys()):
        _log.warning(f"The model was trained on no cliques {name!r}, so they count for nothing.")
    for index, graph in enumerate(graphs):
        with naming_graphs(index):
            graphs[index] = _conformed(graph, shape)
    return graphs, shape


def node_offsets(graphs: list[CheckedGraph]) -> Array:
    return offsets_of([graph.nodes.shape[0] for graph in graphs])


def _with_ones(matrix: Any) -> Any:
    ones = np.ones((matrix.shape[0], 1), np.float32)
    if not is_sparse(matrix):
        return np.hstack([matrix, ones])
    from scipy import sparse

    return sparse.hstack([matrix, sparse.csr_array(ones)], "csr")


def merge(graphs: list[CheckedGraph], shape: Shape) -> CheckedGraph:
    """One graph of them all, with the intercept's feature."""
    firsts = node_offsets(graphs)[:-1]

    def renumbered(parts: list[Array]) -> Array:
        shifts = np.repeat(firsts, list(map(len, parts)))
        return np.asarray(np.concatenate(parts) + shifts[:, None])

    nodes, edges, features, cliques, is_undirected = map(list, zip(*graphs, strict=True))
    joined = {name: renumbered([own[name] for own in cliques]) for name in cliques[0]}
    return CheckedGraph(
        _with_ones(stack(nodes)) if shape.has_intercept else stack(nodes),
        renumbered(edges),
        None if features[0] is None else stack(features),
        joined,
        np.concatenate(is_undirected),
    )


def _is_missing(label: Any) -> bool:
    """None, or what a data frame makes of it."""
    return (
        label is None
        or (isinstance(label, float) and label != label)
        or type(label).__name__ == "NAType"
    )


def as_node_labels(name: str, y: Any, graphs: list[CheckedGraph]) -> Labelled:
    """A label of None or -1 gets the id -1."""
    rows = list(y) if np.iterable(y) and not isinstance(y, str | Mapping) else None
    if rows is None or len(rows) != len(graphs):
        raise InputError(
            f"{name} must be a list of each graph's labels, for {plural(len(graphs), 'graph')}"
        )
    for index, (labels, graph) in enumerate(zip(rows, graphs, strict=True)):
        is_list = isinstance(labels, list | tuple | range) or getattr(labels, "ndim", 0) == 1
        if not is_list or len(labels) != graph.nodes.shape[0]:
            expected = plural(graph.nodes.shape[0], "label")
            raise GraphError(f"expected {expected} in a list, one a node", index)
        labels = labels.tolist() if hasattr(labels, "tolist") else labels
        rows[index] = [-1 if _is_missing(label) else label for label in labels]
    with naming_graphs():
        offsets, names, ids = as_labelled(name, rows)
    ordered = in_order({*names} - {-1})
    ids = Labelled(offsets, names, ids).renumbered([-1, *ordered]).ids.astype(np.int64) - 1
    return Labelled(offsets, ordered, ids)
