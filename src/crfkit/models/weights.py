"""A chain model's weights as plain arrays, and their way in and out of a scorer's table."""

from typing import NamedTuple

import numpy as np

from crfkit._native.jit import Array
from crfkit.features.encoded import offsets_of
from crfkit.features.scorer import Scorer, Table
from crfkit.features.support import Support
from crfkit.models.schemes import Legal


class SparseWeights(NamedTuple):
    support: Support
    values: Array

    def without_zeros(self) -> "SparseWeights":
        kept = self.values != 0
        if kept.all():
            return self
        offsets = offsets_of(kept.astype(np.int64))[self.support.offsets]
        return SparseWeights(Support(offsets, self.support.outputs[kept]), self.values[kept])

    def for_attributes(self, kept: Array) -> "SparseWeights":
        """Renumber after dropping attributes, which must have no weights."""
        offsets = offsets_of(self.support.sizes[kept])
        return SparseWeights(Support(offsets, self.support.outputs), self.values)


class ChainWeights(NamedTuple):
    """All float32 and finite: a scheme's constraints are not weights."""

    start: Array
    end: Array
    transitions: Array
    """(K, K), indexed (from, to)."""
    vectors: Array
    """(dimensions, K)."""
    states: SparseWeights
    edges: SparseWeights | None

    @classmethod
    def from_table(
        cls, scorer: Scorer, table: Table, states: Support, edges: Support | None
    ) -> "ChainWeights":
        start, end, transitions, vectors = (
            np.nan_to_num(rows[..., : scorer.n_labels], neginf=0)
            for rows in (table.start, table.end, table.transitions, table.vectors)
        )
        state_weights = SparseWeights(states, table.flat[scorer.states.slots]).without_zeros()
        edge_weights = None
        if edges and scorer.edges:
            edge_weights = SparseWeights(edges, table.flat[scorer.edges.slots]).without_zeros()
        return cls(start, end, transitions, vectors, state_weights, edge_weights)

    def to_table(self, legal: Legal) -> tuple[Scorer, Table]:
        n_labels, edges = len(self.start), self.edges.support if self.edges else None
        scorer = Scorer(n_labels, len(self.vectors), self.states.support, edges)
        table = scorer.new_weights(*legal)
        table.start[:n_labels] += self.start
        table.end[:n_labels] += self.end
        table.transitions[:, :n_labels] += self.transitions
        table.vectors[:, :n_labels] = self.vectors
        table.flat[scorer.states.slots] = self.states.values
        if self.edges and scorer.edges:
            table.flat[scorer.edges.slots] = self.edges.values
        return scorer, table
