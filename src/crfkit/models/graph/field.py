"""Some graphs as one random field: weights to its scores, and their gradient back."""

from typing import Any

import numpy as np

from crfkit._native.jit import Array
from crfkit._native.products import add_product
from crfkit._native.strings import StringTable
from crfkit._native.vectors import padding
from crfkit.features.matrices import row_bytes
from crfkit.features.sequences import is_sparse
from crfkit.graph.factors import FactorGraph
from crfkit.graph.structure import Group, Structure
from crfkit.models.graph.inputs import CheckedGraph
from crfkit.models.graph.weights import GraphWeights

_SPARSE_SHARE = 0.15
_FEW_VALUES = 20_000


class _Features:
    """A matrix that is multiplied often, in the form that does so faster."""

    def __init__(self, matrix: Any) -> None:
        is_large = not is_sparse(matrix) and matrix.size > _FEW_VALUES
        if is_large and np.count_nonzero(matrix) < _SPARSE_SHARE * matrix.size:
            from scipy import sparse

            matrix = sparse.csr_array(matrix)
        self.matrix = matrix if is_sparse(matrix) else np.ascontiguousarray(matrix)
        self._transposed = self.matrix.T

    def times(self, right: Array, transposed: bool = False) -> Array:
        left = self._transposed if transposed else self.matrix
        if is_sparse(left):
            return np.asarray(left @ right.astype(np.float32, copy=False))
        width, tile = padding(right.shape[1])
        padded, out = (np.zeros((n, width), np.float32) for n in left.shape[::-1])
        padded[:, : right.shape[1]] = right
        add_product(left, padded, out, len(out), len(padded), tile)
        return out[:, : right.shape[1]]


class Field:
    def __init__(self, graph: CheckedGraph, n_labels: int) -> None:
        nodes, edges, features, self._cliques, is_undirected = graph
        kinds = is_undirected.astype(np.int64)  # Edges of one kind share a table.
        if features is not None:
            kinds += 2 * StringTable().add(row_bytes(features)).astype(np.int64)
        _, firsts, tables = np.unique(kinds, return_index=True, return_inverse=True)
        distinct = np.ones((len(firsts), 1), np.float32) if features is None else features[firsts]
        self._undirected, self._tables = np.flatnonzero(is_undirected[firsts]), tables
        self._nodes, self._edges, self.n_labels = _Features(nodes), _Features(distinct), n_labels
        groups = [Group(rows, np.zeros(len(rows), np.int64)) for rows in self._cliques.values()]
        self.structure = Structure.of(
            np.full(nodes.shape[0], n_labels), [Group(edges, tables), *groups]
        )

    def _symmetrised(self, tables: Array) -> Array:
        """An undirected edge's table is the mean of the two directions'. So is its gradient."""
        if len(self._undirected):
            tables = tables.reshape(-1, self.n_labels, self.n_labels).copy()
            chosen = tables[self._undirected]
            tables[self._undirected] = (chosen + chosen.swapaxes(1, 2)) / 2
        return tables.reshape(-1, self.n_labels**2)

    def _edge_scores(self, weights: GraphWeights) -> Array:
        return self._symmetrised(self._edges.times(weights.edges.reshape(len(weights.edges), -1)))

    def factor_graph(self, weights: GraphWeights) -> FactorGraph:
        sizes, k = self.structure.sizes, self.n_labels
        graph, tables = FactorGraph(sizes), self._edge_scores(weights).reshape(-1, k, k)
        graph.add_factors(np.arange(len(sizes))[:, None], scores=self._nodes.times(weights.nodes))
        edges = self.structure.variables[: 2 * len(self._tables)].reshape(-1, 2)
        graph.add_factors(edges, scores=tables[0] if len(tables) == 1 else tables[self._tables])
        for name, rows in self._cliques.items():
            graph.add_factors(rows, scores=weights.cliques[name])
        return graph

    def scores(self, weights: GraphWeights) -> Array:
        cliques = (weights.cliques[name] for name, rows in self._cliques.items() if len(rows))
        parts = [self._nodes.times(weights.nodes), self._edge_scores(weights), *cliques]
        return np.concatenate([part.ravel() for part in parts], dtype=np.float64)

    def gradient(self, of_scores: Array) -> GraphWeights:
        k, position = self.n_labels, self.structure.n_states
        nodes = self._nodes.times(of_scores[:position].reshape(-1, k), transposed=True)
        tables = self._symmetrised(of_scores[position:][: self._edges.matrix.shape[0] * k * k])
        cliques, position = {}, position + tables.size
        for name, rows in self._cliques.items():
            size = k ** rows.shape[1]
            cliques[name] = of_scores[position : position + size] if len(rows) else np.zeros(size)
            position += size * bool(len(rows))
        return GraphWeights(nodes, self._edges.times(tables, transposed=True), cliques)

    def counts(self, labels: Array) -> Array:
        """How often an assignment takes each score."""
        return np.bincount(self.structure.cells(labels), minlength=self.structure.offsets[-1])
