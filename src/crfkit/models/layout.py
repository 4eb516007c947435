"""Where each weight is in the flat vector, and a small table of those that some tokens use."""

from typing import NamedTuple

import numpy as np

from crfkit._native.jit import Array, kernel
from crfkit.features.encoded import Features, Occurrences, ranges
from crfkit.features.scorer import Scorer
from crfkit.features.support import Support
from crfkit.models.design import Design
from crfkit.models.settings import LinearKind
from crfkit.models.weights import ChainWeights


class Placed(NamedTuple):
    """Attribute a's weights follow one another in the flat vector, from `start + firsts[a]` on."""

    support: Support
    firsts: Array
    start: int

    def restricted(self, attributes: Array) -> "Placed":
        """For these attributes, numbered in their order."""
        offsets, own = ranges(self.support.offsets, attributes)
        return Placed(
            Support(offsets, self.support.outputs[own]), self.firsts[attributes], self.start
        )

    def places(self) -> Array:
        offsets = self.support.offsets
        shifts = (self.firsts - offsets[:-1] + self.start).repeat(self.support.sizes)
        return np.asarray(shifts + np.arange(offsets[-1]), np.uint32)


@kernel
def _number_used(ids: Array, numbers: Array, used: Array, counts: Array, out: Array) -> int:
    """Renumber the ids in order of arrival, and count each. `numbers` counts from 1."""
    n_used = 0
    for i in range(len(ids)):
        out[i] = -1
        if ids[i] >= 0:
            attribute = np.uint32(ids[i])
            if numbers[attribute] == 0:
                used[n_used] = attribute
                n_used += 1
                numbers[attribute] = n_used
            out[i] = numbers[attribute] - 1
            counts[np.uint32(out[i])] += 1
    return n_used


def _localised(
    placed: Placed, occurrences: Occurrences, attributes: Array | None
) -> tuple[Placed, Occurrences, Array]:
    offsets, ids, values = occurrences
    own = slice(offsets[0], offsets[-1])
    size, local = len(placed.firsts if attributes is None else attributes), np.empty_like(ids[own])
    numbers, used, counts = (np.zeros(size, np.int32) for _ in range(3))
    n_used = _number_used(ids[own], numbers, used, counts, local)
    used = used[:n_used] if attributes is None else attributes[used[:n_used]]
    return (
        placed.restricted(used),
        Occurrences(offsets - offsets[0], local, values[own]),
        counts[:n_used],
    )


class Localised(NamedTuple):
    scorer: Scorer
    features: Features
    places: Array
    """The places in the flat vector of the weights that they use, ascending."""
    slots: Array
    """Their places in the scorer's table."""


class Layout(NamedTuple):
    kind: LinearKind
    n_labels: int
    n_dimensions: int
    n_functions: int
    size: int
    fixed: Array
    """The cells of a table that belong to no attribute, but for the free ones."""
    dense_slots: Array
    """Of the free ones, which start the flat vector."""
    states: Placed
    edges: Placed | None

    @classmethod
    def of(
        cls, design: Design, fixed: ChainWeights, dense_slots: Array, supports: list[Support]
    ) -> "Layout":
        scorer, table = fixed.dense_table(design.legal)
        placed, size = [], len(dense_slots)
        for support in supports:
            placed.append(Placed(support, support.offsets[:-1], size))
            size += len(support.outputs)
        sizes = len(design.labels), len(fixed.vectors), len(fixed.functions), size
        edges = placed[1] if len(placed) > 1 else None
        return cls(design.kind, *sizes, table.flat[: scorer.n_dense], dense_slots, placed[0], edges)

    def scorer(self) -> Scorer:
        """It has no attributes, and can score the chunks of any other."""
        return Scorer(
            self.n_labels, self.n_dimensions, Support.empty(), None, n_functions=self.n_functions
        )

    def restricted(self, attributes: Array) -> "Layout":
        edges = self.edges and self.edges.restricted(attributes)
        return self._replace(states=self.states.restricted(attributes), edges=edges)

    def localised(self, features: Features, attributes: Array | None) -> Localised:
        """`attributes` gives the layout's number for each id of the features, if they differ."""
        states, own_states, state_counts = _localised(self.states, features.states, attributes)
        edges, own_edges, edge_counts = None, None, None
        if self.edges and features.edges:
            edges, own_edges, edge_counts = _localised(self.edges, features.edges, attributes)
        supports, counts = (
            (states.support, edges.support if edges else None),
            (state_counts, edge_counts),
        )
        scorer = Scorer(self.n_labels, self.n_dimensions, *supports, counts, self.n_functions)
        dense = np.arange(len(self.dense_slots), dtype=np.uint32)
        index = np.concatenate([dense, *(placed.places() for placed in (states, edges) if placed)])
        slots = np.concatenate(
            [self.dense_slots, *(p.slots for p in (scorer.states, scorer.edges) if p)]
        )
        pairs = np.sort(index.astype(np.uint64) << np.uint64(32) | slots)
        index, slots = (pairs >> np.uint64(32)).astype(np.uint32), pairs.astype(np.uint32)
        return Localised(
            scorer, features._replace(states=own_states, edges=own_edges), index, slots
        )
