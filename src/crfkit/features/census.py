"""How often each attribute occurs, and with which outputs: in some tokens, or summed over many."""

from typing import NamedTuple

import numpy as np

from crfkit._native.jit import Array, kernel
from crfkit._native.offsets import offsets_of
from crfkit._native.store import grown
from crfkit.features.encoded import Occurrences
from crfkit.features.support import Support, check_size

_NEXT, _OUTPUT, _COUNT = range(3)
_MOST = 2**31 - 1


class Census(NamedTuple):
    observed: Support
    pair_counts: Array
    moments: Array
    """(attributes, 4): occurrences, those other than 0, and the sums of the values and of their
    squares. Where all values are 1, one column stands for the four."""

    @property
    def counts(self) -> Array:
        return self.moments[:, 1 % self.moments.shape[1]]

    @property
    def sums(self) -> Array:
        return self.moments[:, 2 % self.moments.shape[1]]

    @property
    def squares(self) -> Array:
        return self.moments[:, -1]

    def support(self, min_count: int, all_pairs: bool, possible: Array) -> Support:
        """Pair attributes with the outputs observed beside them, or with all `possible` ones.

        `min_count` applies to an observed pair, as in CRFsuite, or to the attribute, as in CRF++.
        """
        if not all_pairs:
            return self.observed.where(self.pair_counts >= min_count)
        frequent = self.moments[:, 0] >= max(min_count, 1)
        choices = np.flatnonzero(possible).astype(np.int32)
        check_size(int(frequent.sum()) * len(choices))
        return Support(offsets_of(frequent * len(choices)), np.tile(choices, frequent.sum()))


@kernel
def _sort_outputs(offsets: Array, ids: Array, outputs: Array, ends: Array, grouped: Array) -> None:
    """Group the outputs by attribute with a counting sort. An output of -1 skips its token."""
    for t in range(len(outputs)):
        if outputs[t] >= 0:
            for i in range(offsets[t], offsets[t + 1]):
                ends[np.uint32(ids[i]) + 1] += 1
    position = 0
    for attribute in range(1, len(ends)):
        position, ends[attribute] = position + ends[attribute], position
    for t in range(len(outputs)):
        if outputs[t] >= 0:
            for i in range(offsets[t], offsets[t + 1]):
                group = np.uint32(ids[i]) + 1
                grouped[ends[group]] = outputs[t]
                ends[group] += 1


@kernel
def _count_distinct(
    ends: Array, grouped: Array, seen: Array, offsets: Array, counts: Array
) -> None:
    """Reduce each group, in place, to its distinct outputs."""
    last = offsets[0] = 0
    for attribute in range(len(ends) - 1):
        for i in range(ends[attribute], ends[attribute + 1]):
            output = grouped[i]
            if seen[output] == 0:
                grouped[last] = output
                last += 1
            seen[output] += 1
        for i in range(offsets[attribute], last):
            counts[i], seen[grouped[i]] = min(seen[grouped[i]], _MOST), 0
        offsets[attribute + 1] = last


@kernel
def _add_values(ids: Array, values: Array, moments: Array) -> None:
    for i in range(len(ids)):
        moments[ids[i], 1] += values[i] != 0
        moments[ids[i], 2] += values[i]
        moments[ids[i], 3] += values[i] * values[i]


def take_census(
    occurrences: Occurrences, outputs: Array, n_attributes: int, n_outputs: int
) -> Census:
    ends, offsets = np.zeros((2, n_attributes + 1), np.int64)
    grouped, counts = (np.empty(len(occurrences.ids), np.int32) for _ in range(2))
    _sort_outputs(occurrences.offsets, occurrences.ids, outputs, ends, grouped)
    _count_distinct(ends, grouped, np.zeros(n_outputs, np.int64), offsets, counts)
    moments = np.diff(ends)[:, None]
    if len(occurrences.values):
        moments = np.pad(moments.astype(np.float64), [(0, 0), (0, 3)])
        _add_values(occurrences.ids, occurrences.values, moments)
    observed = Support(offsets.copy(), grouped[: offsets[-1]].copy())
    return Census(observed, counts[: offsets[-1]].copy(), moments.astype(np.float32))


@kernel
def _link(
    ids: Array,
    offsets: Array,
    outputs: Array,
    counts: Array,
    heads: Array,
    nodes: Array,
    n_nodes: int,
    seen: Array,
) -> int:
    """Add pairs to each attribute's linked list, which ends at node 0. Return `n_nodes`."""
    for attribute in range(len(ids)):
        node = heads[ids[attribute]]
        while node:
            seen[nodes[node, _OUTPUT], 0], seen[nodes[node, _OUTPUT], 1] = attribute + 1, node
            node = nodes[node, _NEXT]
        for i in range(offsets[attribute], offsets[attribute + 1]):
            node = seen[outputs[i], 1]
            if seen[outputs[i], 0] != attribute + 1:
                node, n_nodes = n_nodes, n_nodes + 1
                nodes[node, _NEXT], nodes[node, _OUTPUT] = heads[ids[attribute]], outputs[i]
                heads[ids[attribute]] = node
            nodes[node, _COUNT] = min(nodes[node, _COUNT] + counts[i], _MOST)
    return n_nodes


@kernel
def _unlink(heads: Array, nodes: Array, offsets: Array, outputs: Array, counts: Array) -> None:
    """Lists run from the latest pair, so filling backwards restores the order of arrival."""
    position = offsets[-1] = len(outputs)
    for attribute in range(len(heads) - 1, -1, -1):
        node = heads[attribute]
        while node:
            position -= 1
            outputs[position], counts[position] = nodes[node, _OUTPUT], nodes[node, _COUNT]
            node = nodes[node, _NEXT]
        offsets[attribute] = position


class CensusSum:
    """Its size is that of the distinct pairs, however many censuses are added."""

    def __init__(self, n_outputs: int) -> None:
        self._heads, self._nodes = np.zeros(0, np.int32), np.zeros((1, 3), np.int32)
        self._moments, self._n_nodes, self._n_outputs = np.zeros((0, 1), np.float32), 1, n_outputs

    def add(self, census: Census, ids: Array) -> None:
        """`ids` are the numbers, in the sum, of its attributes."""
        n_attributes, n_pairs = int(ids.max(initial=-1)) + 1, len(census.pair_counts)
        check_size(self._n_nodes)
        self._heads = grown(self._heads, n_attributes)
        self._nodes = grown(self._nodes, self._n_nodes + n_pairs)
        seen, pairs = (
            np.zeros((self._n_outputs, 2), np.int32),
            (*census.observed, census.pair_counts),
        )
        self._n_nodes = _link(ids, *pairs, self._heads, self._nodes, self._n_nodes, seen)
        if census.moments.shape[1] > self._moments.shape[1]:
            self._moments = self._moments.repeat(4, axis=1)
        self._moments = grown(self._moments, n_attributes)
        self._moments[ids] += census.moments

    def total(self, n_attributes: int) -> Census:
        offsets = np.empty(n_attributes + 1, np.int64)
        outputs, counts = (np.empty(self._n_nodes - 1, np.int32) for _ in range(2))
        _unlink(
            grown(self._heads, n_attributes)[:n_attributes], self._nodes, offsets, outputs, counts
        )
        moments = grown(self._moments, n_attributes)[:n_attributes]
        return Census(Support(offsets, outputs), counts, moments)
