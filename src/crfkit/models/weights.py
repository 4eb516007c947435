"""A chain model's weights as plain arrays, and their way in and out of a scorer's table."""

from typing import NamedTuple

import numpy as np

from crfkit._native.jit import Array
from crfkit._native.offsets import offsets_of
from crfkit.features.scorer import Scorer, Table
from crfkit.features.support import Support
from crfkit.models.schemes import Legal


class SparseWeights(NamedTuple):
    support: Support
    values: Array

    @classmethod
    def zeros(cls, support: Support) -> "SparseWeights":
        return cls(support, np.zeros(len(support.outputs), np.float32))

    def without_zeros(self) -> "SparseWeights":
        kept = self.values != 0
        return self if kept.all() else SparseWeights(self.support.where(kept), self.values[kept])

    def at(self, attribute: int, output: int) -> float:
        weights = slice(*self.support.offsets[attribute : attribute + 2])
        return float(self.values[weights][self.support.outputs[weights] == output].sum())

    def replaced(
        self, newer: "SparseWeights", n_outputs: int, grows: bool = True
    ) -> "SparseWeights":
        """The `newer` weight where both have one, and if it `grows` the other newer ones too."""
        support, mine, theirs = self.support.merged(newer.support, n_outputs)
        values = np.empty(len(support.outputs), np.float32)
        values[mine] = self.values
        values[theirs] = newer.values
        return (
            SparseWeights(support, values) if grows else SparseWeights(self.support, values[mine])
        )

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
    intercept: Array
    functions: Array

    @classmethod
    def zeros(cls, n_labels: int, n_dimensions: int, n_functions: int) -> "ChainWeights":
        """With no attributes."""
        start, end, intercept = np.zeros((3, n_labels), np.float32)
        steps, vectors = (np.zeros((n, n_labels), np.float32) for n in (n_labels, n_dimensions))
        states = SparseWeights.zeros(Support.empty())
        functions = np.zeros(n_functions, np.float32)
        return cls(start, end, steps, vectors, states, None, intercept, functions)

    def placed_in(self, zeros: "ChainWeights", labels: Array) -> "ChainWeights":
        """Move into a model that is no smaller, where each label has the given index."""
        zeros.start[labels], zeros.end[labels] = self.start, self.end
        zeros.intercept[labels] = self.intercept
        zeros.transitions[np.ix_(labels, labels)] = self.transitions
        zeros.vectors[: len(self.vectors), labels] = self.vectors
        zeros.functions[: len(self.functions)] = self.functions

        def renumbered(sparse: SparseWeights, new_outputs: Array) -> SparseWeights:
            offsets, outputs = sparse.support
            return SparseWeights(Support(offsets, new_outputs[outputs]), sparse.values)

        edges = self.edges
        if edges:
            edges = renumbered(edges, (labels[:, None] * len(zeros.start) + labels).ravel())
        return zeros._replace(states=renumbered(self.states, labels), edges=edges)

    @classmethod
    def from_table(
        cls, table: Table, n_labels: int, states: SparseWeights, edges: SparseWeights | None = None
    ) -> "ChainWeights":
        start, end, transitions, vectors, intercept = (
            np.nan_to_num(rows[..., :n_labels], neginf=0)
            for rows in (table.start, table.end, table.transitions, table.vectors, table.base)
        )
        return cls(start, end, transitions, vectors, states, edges, intercept, table.functions)

    def without_zeros(self) -> tuple["ChainWeights", Array]:
        """Also without the attributes that then have no weight. Give which ones are kept."""
        states, edges = self.states.without_zeros(), self.edges and self.edges.without_zeros()
        kept = (states.support.sizes + (edges.support.sizes if edges else 0)) > 0
        if not kept.all():
            states, edges = states.for_attributes(kept), edges and edges.for_attributes(kept)
        return self._replace(states=states, edges=edges), kept

    def dense_table(self, legal: Legal) -> tuple[Scorer, Table]:
        """Of the weights that belong to no attribute."""
        return self._replace(states=SparseWeights.zeros(Support.empty()), edges=None).to_table(
            legal
        )

    def to_table(
        self, legal: Legal, counts: tuple[Array | None, Array | None] = (None, None)
    ) -> tuple[Scorer, Table]:
        n_labels, edges = len(self.start), self.edges.support if self.edges else None
        scorer = Scorer(
            n_labels, len(self.vectors), self.states.support, edges, counts, len(self.functions)
        )
        table = scorer.new_weights(*legal)
        table.start[:n_labels] += self.start
        table.end[:n_labels] += self.end
        table.transitions[:, :n_labels] += self.transitions
        table.vectors[:, :n_labels] = self.vectors
        table.base[:n_labels], table.functions[:] = self.intercept, self.functions
        table.flat[scorer.states.slots] = self.states.values
        if self.edges and scorer.edges:
            table.flat[scorer.edges.slots] = self.edges.values
        return scorer, table


class Momentum(NamedTuple):
    """What an averaging trainer needs, besides the average, to go on as if it had not stopped."""

    lead: ChainWeights
    """The latest weights less their average."""
    certainty: ChainWeights
    """How far AROW has raised 1 / variance."""
    n_sequences: int
    step: float
    """The perceptron's."""
