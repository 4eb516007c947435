"""A chain model's weights in one table: features to chain scores, and back to a gradient."""

from typing import NamedTuple

import numpy as np

from crfkit._native.jit import Array, kernel
from crfkit._native.products import add_product
from crfkit._native.vectors import aligned_empty, padding
from crfkit.chain.batch import Batch
from crfkit.chain.paths import add_boundary_gradients
from crfkit.errors import InputError
from crfkit.features.encoded import Features, Occurrences, split_sequences
from crfkit.features.linear import Placement, Plan, apply_plan, apply_transpose
from crfkit.features.support import Support, check_size

_CHUNK_CELLS = 98_304  # Scores of one chunk, which should stay in the second-level cache.
_ALIGNMENT = 16
_BASE, _START, _END, _TRANSITIONS = range(4)


class Chunk(NamedTuple):
    """A run of sequences, ready to be scored under any weights."""

    offsets: Array
    states: Plan
    edges: Plan | None
    vectors: Array

    def compact(self) -> "Chunk":
        edges = self.edges.compact() if self.edges else None
        return Chunk(self.offsets, self.states.compact(), edges, self.vectors)


class Table(NamedTuple):
    """Weights or their gradient. All but `flat` are views of it, in rows padded to the width."""

    flat: Array
    base: Array
    """What every token's scores start from: an intercept or 0, and -inf in the padding."""
    start: Array
    end: Array
    transitions: Array
    vectors: Array
    functions: Array


class Scorer:
    def __init__(
        self,
        n_labels: int,
        n_dimensions: int,
        states: Support,
        edges: Support | None,
        counts: tuple[Array | None, Array | None] = (None, None),
        n_functions: int = 0,
    ) -> None:
        """`counts` are those of each state and edge attribute in the data, where known."""
        self.n_labels = n_labels
        self.width, self.tile = padding(n_labels)
        self._first_function = (_TRANSITIONS + n_labels + n_dimensions) * self.width
        self.n_dense = self._first_function + n_functions
        """How many slots come before those of the attributes."""
        start = _aligned(self.n_dense)
        self.states = Placement(states, (1, n_labels), self.width, start, counts[0])
        self.size = _aligned(self.states.end)
        self.edges = None
        if edges:
            self.edges = Placement(edges, (n_labels, n_labels), self.width, self.size, counts[1])
            self.size = _aligned(self.edges.end)
        check_size(self.size)

    def view(self, flat: Array) -> Table:
        rows = flat[: self._first_function].reshape(-1, self.width)
        transitions, vectors = np.split(rows[_TRANSITIONS:], [self.n_labels])
        functions = flat[self._first_function : self.n_dense]
        return Table(flat, rows[_BASE], rows[_START], rows[_END], transitions, vectors, functions)

    def dense_slots(self) -> Table:
        """The slot in the table of each cell that belongs to no attribute."""
        return self.view(np.arange(self.n_dense, dtype=np.uint32))

    def new_weights(self, legal_start: Array, legal_end: Array, legal_steps: Array) -> Table:
        """A table of zeros, with -inf for the padding and for what is not legal."""
        table = self.view(aligned_empty((self.size,)))
        table.flat.fill(0)
        table.base[self.n_labels :] = table.transitions[:, self.n_labels :] = -np.inf
        table.start[: self.n_labels][~legal_start] = -np.inf
        table.end[: self.n_labels][~legal_end] = -np.inf
        table.transitions[:, : self.n_labels][~legal_steps] = -np.inf
        return table

    def split(self, features: Features, multiple: int = 1, stretch: int = 1) -> list[slice]:
        """Runs of sequences of a good size for `chunk`, or `stretch` times that."""
        row_size = self._row_size(features)
        # Wide rows overflow the cache anyway, and then fewer calls matter more, up to a point.
        n_tokens = max(_CHUNK_CELLS // row_size, min(128, 40 * _CHUNK_CELLS // row_size), 1)
        return split_sequences(features.offsets, n_tokens * stretch, multiple)

    def chunk(self, features: Features, run: slice) -> Chunk:
        offsets = features.offsets[run.start : run.stop + 1]
        first, last = int(offsets[0]), int(offsets[-1])
        if last - first > (limit := (2**32 - 1) // self._row_size(features)):
            raise InputError(f"a sequence is too long: the limit is {limit:,} tokens")
        states = self.states.plan(features.states, first, last)
        edges = (
            self.edges.plan(features.edges, first, last) if self.edges and features.edges else None
        )
        if features.state_functions:
            states = self._with_functions(states, features.state_functions, first, 1)
        if features.edge_functions:
            edges = edges or Plan.empty(last - first)
            edges = self._with_functions(edges, features.edge_functions, first, self.n_labels)
        return Chunk(
            offsets - first if first else offsets, states, edges, features.vectors[first:last]
        )

    def _row_size(self, features: Features) -> int:
        return self.width * (self.n_labels if features.edges or features.edge_functions else 1)

    def _with_functions(self, plan: Plan, values: Occurrences, first: int, n_lines: int) -> Plan:
        """A token's scores are `n_lines` rows. A function's one weight serves all their cells."""
        tokens = np.arange(len(plan.row_offsets) - 1)
        values = values.take(first + tokens)
        lines, labels = np.divmod(values.ids, self.n_labels)
        functions, lines = np.divmod(lines, n_lines)
        cells = (np.repeat(tokens, np.diff(values.offsets)) * n_lines + lines) * self.width + labels
        return plan.with_pairs(cells, self._first_function + functions, values.values)

    def scores(self, chunk: Chunk, weights: Table) -> Batch:
        n_tokens, n_dimensions = chunk.vectors.shape
        emissions = aligned_empty((n_tokens, self.width))
        apply_plan(*chunk.states, weights.flat, weights.base, emissions.ravel(), self.tile)
        if n_dimensions:
            add_product(
                chunk.vectors, weights.vectors, emissions, n_tokens, n_dimensions, self.tile
            )
        transitions = weights.transitions[None]
        if chunk.edges and n_tokens:
            transitions = aligned_empty((n_tokens, self.n_labels, self.width))
            shared = weights.transitions.ravel()
            apply_plan(*chunk.edges, weights.flat, shared, transitions.ravel(), self.tile)
        batch = Batch(chunk.offsets, emissions, transitions, self.tile)
        batch.add_boundaries(weights.start, weights.end)
        return batch

    def add_gradient(self, chunk: Chunk, nodes: Array, edges: Array, gradient: Table) -> None:
        """Pass the gradient of a batch's emissions and transitions back.

        With no `edges` at all the tokens are independent, and an intercept takes their place.
        """
        n_tokens, n_dimensions = chunk.vectors.shape
        apply_transpose(*chunk.states, nodes.ravel(), self.width, gradient.flat, self.tile)
        if n_dimensions:
            add_product(chunk.vectors.T, nodes, gradient.vectors, n_dimensions, n_tokens, self.tile)
        if not len(edges):
            _add_matrices(nodes.reshape(n_tokens, 1, -1), gradient.base.reshape(1, -1))
            return
        if chunk.edges:
            apply_transpose(*chunk.edges, edges.ravel(), edges[0].size, gradient.flat, self.tile)
        add_boundary_gradients(chunk.offsets, nodes, gradient.start, gradient.end)
        _add_matrices(edges, gradient.transitions)


@kernel
def _add_matrices(edges: Array, transitions: Array) -> None:
    for t in range(len(edges)):
        for i in range(len(transitions)):
            for j in range(transitions.shape[1]):
                transitions[i, j] += edges[t, i, j]


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT
