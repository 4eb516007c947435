"""What keeps training on graphs sound for features as users have them."""

from typing import Any

import numpy as np

from crfkit._native.jit import Array
from crfkit.features.matrices import stack
from crfkit.features.sequences import is_sparse
from crfkit.models.graph.inputs import CheckedGraph
from crfkit.models.graph.weights import GraphWeights

_LARGE = 4.0  # A column's root mean square.


def column_sizes(matrix: Any) -> Array:
    """(2, columns): how many values are not 0, and the sum of their squares."""
    squares = matrix.multiply(matrix) if is_sparse(matrix) else np.square(matrix, dtype=np.float64)
    return np.array([np.ravel(x.sum(axis=0, dtype=np.float64)) for x in (matrix != 0, squares)])


def _offsets(matrix: Any) -> Array:
    """The means that are over half their column's deviation, less indicators' and constants'."""
    (counts, squares), sums = column_sizes(matrix), np.ravel(matrix.sum(axis=0, dtype=np.float64))
    means = sums / matrix.shape[0]
    variances = squares / matrix.shape[0] - means**2
    is_indicator = (sums == counts) & (squares == counts)
    is_offset = (4 * means**2 > variances) & (variances > 1e-14 * means**2) & ~is_indicator
    return np.where(is_offset, means, 0).astype(np.float32)


def _centred(matrix: Any, means: Array) -> Any:
    if not means.any() or not is_sparse(matrix):
        return matrix - means if means.any() else matrix
    from scipy import sparse

    return matrix - sparse.csr_array(means[None])[np.zeros(matrix.shape[0], np.intp)]


def _shrinkage(matrix: Any) -> Array:
    counts, squares = column_sizes(matrix)
    sizes = np.sqrt(squares / counts.clip(1))
    return np.where(sizes > _LARGE, 1 / sizes.clip(1), 1).astype(np.float32)


def _scaled(matrix: Any, factors: Array | None) -> Any:
    if factors is None or (factors == 1).all():
        return matrix
    return matrix.multiply(factors[None]).tocsr() if is_sparse(matrix) else matrix * factors


class Conditioner:
    """Centres node features, if there is an intercept, and for max-margin shrinks large columns.

    An offset makes the first steps favour one label everywhere, which belief propagation amplifies
    past recovery. Frank-Wolfe's steps, unlike L-BFGS's, cannot be scaled for each feature.
    """

    def __init__(self, graphs: list[CheckedGraph], centres: bool, shrinks: bool) -> None:
        nodes = stack([graph.nodes for graph in graphs])
        self._means = _offsets(nodes) * centres
        self._nodes = self._edges = None
        if shrinks:
            self._nodes = _shrinkage(_centred(nodes, self._means))
        if shrinks and graphs[0].edge_features is not None:
            self._edges = _shrinkage(stack([graph.edge_features for graph in graphs]))

    def apply(self, graph: CheckedGraph) -> CheckedGraph:
        nodes = _centred(graph.nodes, self._means)
        edge_features = _scaled(graph.edge_features, self._edges)
        return graph._replace(nodes=_scaled(nodes, self._nodes), edge_features=edge_features)

    def restore(self, weights: GraphWeights) -> GraphWeights:
        """The weights that give the same scores to the features as they were."""
        nodes, edges, n = weights.nodes.copy(), weights.edges.copy(), len(self._means)
        if self._nodes is not None:
            nodes[:n] *= self._nodes[:, None]
        if self._edges is not None:
            edges *= self._edges[:, None, None]
        nodes[n:] -= self._means.astype(np.float64) @ nodes[:n]
        return GraphWeights(nodes, edges, weights.cliques)
