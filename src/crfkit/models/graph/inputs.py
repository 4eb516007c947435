"""The graphs that a `GraphCRF` takes, checked, and several of them as one."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from crfkit._native.jit import Array
from crfkit._native.offsets import offsets_of
from crfkit.errors import InputError, TooLargeError, plural
from crfkit.features.matrices import checked_matrix, stack
from crfkit.features.sequences import is_sparse
from crfkit.graph.variables import check_scopes, integer_array
from crfkit.models.labels import Labelled, as_labelled, in_order


class Graph(NamedTuple):
    """A plain tuple of the first two or three fields will do, as in PyStruct."""

    nodes: Any
    """(nodes, features), dense or sparse."""
    edges: Any
    """(edges, 2): pairs of row numbers."""
    edge_features: Any = None
    """(edges, features), dense or sparse. Without them all edges share one table of weights."""
    cliques: Any = None
    """A dict from a name to (cliques, order) row numbers. Those of one name share one table."""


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


def _checked(graph: Any) -> Graph:
    if not isinstance(graph, tuple | list) or not 2 <= len(graph) <= len(Graph._fields):
        raise InputError(
            "a graph is (node features, edges), with edge features and cliques optional"
        )
    nodes, edges, features, cliques = Graph(*graph)
    nodes = checked_matrix(nodes)
    edges = _members("edge", edges, nodes.shape[0], 2)
    if (
        features is not None
        and not len(edges)
        and not is_sparse(features)
        and np.ndim(features) < 2
    ):
        features = None
    if features is not None:
        try:
            features = checked_matrix(features)
        except InputError as error:
            edge = "" if error.token is None else f" of edge {error.token}"
            raise InputError(f"the features{edge}: {error.reason}") from None
        if features.shape[0] != len(edges):
            raise InputError(
                f"{plural(len(edges), 'edge')}, but features for {features.shape[0]:,}"
            )
    if not isinstance(cliques, Mapping | None) or not all(
        isinstance(name, str) for name in cliques or ()
    ):
        raise InputError("cliques must be a dict from names to rows of nodes")
    cliques = {
        name: _members(f"{name} clique", rows, nodes.shape[0], None)
        for name, rows in (cliques or {}).items()
    }
    return Graph(
        nodes, edges, features, {name: rows for name, rows in cliques.items() if len(rows)}
    )


def _shape_of(graphs: list[Graph]) -> Shape:
    if not any(graph.nodes.shape[0] for graph in graphs):
        raise InputError("there are no nodes to learn from")
    features = next((graph.edge_features for graph in graphs if len(graph.edges)), None)
    orders = {
        name: rows.shape[1] for graph in reversed(graphs) for name, rows in graph.cliques.items()
    }
    return Shape(
        graphs[0].nodes.shape[1],
        0 if features is None else features.shape[1],
        dict(sorted(orders.items())),
    )


def _conformed(graph: Graph, shape: Shape) -> Graph:
    nodes, edges, features, cliques = graph
    if not len(edges):
        features = (
            np.empty((0, shape.n_edge_features), np.float32) if shape.n_edge_features else None
        )
    found = nodes.shape[1], 0 if features is None else features.shape[1]
    for kind, count, expected in zip(("node", "edge"), found, shape[:2], strict=True):
        if count != expected:
            raise InputError(f"expected {plural(expected, kind + ' feature')}, not {count:,}")
    for name, rows in cliques.items():
        if shape.orders.get(name) != rows.shape[1]:
            raise InputError(f"the model has no cliques {name!r} of {rows.shape[1]} nodes")
    filled = {
        name: cliques.get(name, np.empty((0, order), np.int64))
        for name, order in shape.orders.items()
    }
    return Graph(nodes, edges, features if shape.n_edge_features else None, filled)


def as_graphs(X: Any, shape: Shape | None) -> tuple[list[Graph], Shape]:
    """Graphs of a model's shape, or else of the first ones'."""
    if isinstance(X, Graph | str | Mapping) or not np.iterable(X):
        raise InputError("X must be a list of graphs, even if there is only one")
    graphs = []
    for index, graph in enumerate(X):
        with naming_graphs(index):
            graphs.append(_checked(graph))
    shape = shape or _shape_of(graphs)
    for index, graph in enumerate(graphs):
        with naming_graphs(index):
            graphs[index] = _conformed(graph, shape)
    return graphs, shape


def node_offsets(graphs: list[Graph]) -> Array:
    return offsets_of([graph.nodes.shape[0] for graph in graphs])


def _with_ones(matrix: Any) -> Any:
    ones = np.ones((matrix.shape[0], 1), np.float32)
    if not is_sparse(matrix):
        return np.hstack([matrix, ones])
    from scipy import sparse

    return sparse.hstack([matrix, sparse.csr_array(ones)], "csr")


def merge(graphs: list[Graph], shape: Shape) -> Graph:
    """One graph of them all, with the intercept's feature."""
    firsts = node_offsets(graphs)[:-1]

    def renumbered(parts: list[Array]) -> Array:
        shifts = np.repeat(firsts, list(map(len, parts)))
        return np.asarray(np.concatenate(parts) + shifts[:, None])

    nodes, edges, features, cliques = map(list, zip(*graphs, strict=True))
    joined = {name: renumbered([own[name] for own in cliques]) for name in cliques[0]}
    return Graph(
        _with_ones(stack(nodes)) if shape.has_intercept else stack(nodes),
        renumbered(edges),
        None if features[0] is None else stack(features),
        joined,
    )


def _is_missing(label: Any) -> bool:
    """None, or what a data frame makes of it."""
    return (
        label is None
        or (isinstance(label, float) and label != label)
        or type(label).__name__ == "NAType"
    )


def as_node_labels(name: str, y: Any, graphs: list[Graph]) -> Labelled:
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
