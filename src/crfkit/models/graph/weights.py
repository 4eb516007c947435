"""A graph CRF's weights, and the flat vector of free ones that they are tied to."""

import math
from typing import NamedTuple

import numpy as np

from crfkit._native.jit import Array
from crfkit._native.offsets import offsets_of
from crfkit.errors import InputError
from crfkit.features.support import MAX_WEIGHTS
from crfkit.models.graph.inputs import Shape

TYINGS = ("directed", "symmetric", "potts")


class GraphWeights(NamedTuple):
    nodes: Array
    """(node features, K), and then a row for the intercept if there is one."""
    edges: Array
    """(edge features or 1, K, K), indexed by the labels of an edge's first and second node."""
    cliques: dict[str, Array]


def array_shapes(shape: Shape, n_labels: int) -> list[tuple[int, ...]]:
    edges = max(shape.n_edge_features, 1), n_labels, n_labels
    return [
        (shape.n_node_features + shape.has_intercept, n_labels),
        edges,
        *((n_labels,) * n for n in shape.orders.values()),
    ]


def _table_ties(tying: str, n_labels: int, order: int) -> Array:
    """For each cell of a table, its free weight, or -1 for a weight of 0."""
    if tying == "directed":
        return np.arange(n_labels**order)
    states = np.sort(np.indices((n_labels,) * order, np.int16).reshape(order, -1), axis=0)
    if tying == "potts":
        return np.where(states[0] == states[-1], 0, -1)
    return np.unique(np.ravel_multi_index(tuple(states), (n_labels,) * order), return_inverse=True)[
        1
    ]


class Ties:
    def __init__(self, shape: Shape, n_labels: int, tying: str) -> None:
        self._names, self._shapes = list(shape.orders), array_shapes(shape, n_labels)
        if sum(sizes := [math.prod(s) for s in self._shapes]) > MAX_WEIGHTS:
            raise InputError(f"the tables, tied or not, would have over {MAX_WEIGHTS:,} entries")
        self._offsets, self.size, parts = offsets_of(sizes), sizes[0], [np.arange(sizes[0])]
        for copies, order in [(self._shapes[1][0], 2), *((1, n) for n in shape.orders.values())]:
            ties = _table_ties(tying, n_labels, order)
            firsts = self.size + (ties.max() + 1) * np.arange(copies)[:, None]
            parts.append(np.where(ties < 0, -1, firsts + ties).ravel())
            self.size += copies * int(ties.max() + 1)
        self._index = None if tying == "directed" else np.concatenate(parts) % (self.size + 1)

    def weights(self, free: Array) -> GraphWeights:
        flat = free.astype(np.float32)
        flat = flat if self._index is None else np.append(flat, np.float32(0))[self._index]
        nodes, edges, *cliques = map(np.reshape, np.split(flat, self._offsets[1:-1]), self._shapes)
        return GraphWeights(nodes, edges, dict(zip(self._names, cliques, strict=True)))

    def summed(self, values: GraphWeights) -> Array:
        """For each free weight, the sum over those that are tied to it."""
        flat = np.concatenate([part.ravel() for part in (*values[:2], *values.cliques.values())])
        return flat if self._index is None else np.bincount(self._index, flat, self.size + 1)[:-1]
