"""How often each attribute occurs, and with which outputs: in some tokens, or summed over many."""

from typing import Any, NamedTuple

import numpy as np

from crfkit._native.jit import Array, kernel
from crfkit._native.offsets import offsets_of
from crfkit._native.store import grown
from crfkit._native.vectors import at, prefetch
from crfkit.features.encoded import Occurrences
from crfkit.features.support import Support, check_size

_AHEAD = 16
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
def _merge(
    ids: Array,
    offsets: Array,
    outputs: Array,
    counts: Array,
    first: int,
    lists: Array,
    pool: Array,
    n_used: int,
    seen: Array,
) -> tuple[int, int]:
    """Add pairs from attribute `first` on, until `pool` may be full. Return where, and `n_used`.

    An attribute's list is (start, size) in `pool`, whose rows are (output, count). It has room up
    to the next power of 2, and moves to the pool's end when that is full.
    """
    last = len(ids) - 1
    for attribute in range(first, len(ids)):
        prefetch(lists, (ids[min(attribute + 2 * _AHEAD, last)], 0))
        prefetch(pool, (at(lists, (ids[min(attribute + _AHEAD, last)], 0)), 0))
        start: Any = np.int64(lists[ids[attribute], 0])
        size: Any = np.int64(lists[ids[attribute], 1])
        if n_used + 4 * (size + offsets[attribute + 1] - offsets[attribute]) > len(pool):
            return attribute, n_used
        for place in range(size):
            seen[pool[start + place, 0], 0], seen[pool[start + place, 0], 1] = attribute + 1, place
        for i in range(offsets[attribute], offsets[attribute + 1]):
            place = seen[outputs[i], 1]
            if seen[outputs[i], 0] != attribute + 1:
                if size & (size - 1) == 0:
                    for row in range(size if start + size < n_used else 0):
                        pool[n_used + row, 0] = pool[start + row, 0]
                        pool[n_used + row, 1] = pool[start + row, 1]
                    start = start if size and start + size == n_used else n_used
                    n_used = start + max(2 * size, 1)
                place, size = size, size + 1
                pool[start + place, 0] = outputs[i]
            pool[start + place, 1] = min(pool[start + place, 1] + counts[i], _MOST)
        lists[ids[attribute], 0], lists[ids[attribute], 1] = start, size
    return len(ids), n_used


@kernel
def _pack(lists: Array, pool: Array, offsets: Array, outputs: Array, counts: Array) -> None:
    for attribute in range(len(lists)):
        for place in range(lists[attribute, 1]):
            row, i = lists[attribute, 0] + place, offsets[attribute] + place
            outputs[i], counts[i] = pool[row, 0], pool[row, 1]


class CensusSum:
    """Its size follows the number of distinct pairs, however many censuses are added."""

    def __init__(self, n_outputs: int) -> None:
        self._lists, self._pool = np.zeros((0, 2), np.uint32), np.zeros((1, 2), np.int32)
        self._moments, self._n_used, self._n_outputs = np.zeros((0, 1), np.float32), 0, n_outputs

    def add(self, census: Census, ids: Array) -> None:
        """`ids` are the numbers, in the sum, of its attributes."""
        n_attributes, done = int(ids.max(initial=-1)) + 1, 0
        self._lists = grown(self._lists, n_attributes)
        seen = np.zeros((self._n_outputs, 2), np.int32)
        pairs = ids, *census.observed, census.pair_counts
        while True:
            done, self._n_used = _merge(*pairs, done, self._lists, self._pool, self._n_used, seen)
            if done == len(ids):
                break
            check_size(self._n_used // 2)
            self._pool = grown(self._pool, len(self._pool) + len(census.pair_counts))
        if census.moments.shape[1] > self._moments.shape[1]:
            self._moments = self._moments.repeat(4, axis=1)
        self._moments = grown(self._moments, n_attributes)
        self._moments[ids] += census.moments

    def total(self, n_attributes: int) -> Census:
        lists = grown(self._lists, n_attributes)[:n_attributes]
        offsets = offsets_of(lists[:, 1])
        outputs, counts = (np.empty(offsets[-1], np.int32) for _ in range(2))
        _pack(lists, self._pool, offsets, outputs, counts)
        moments = grown(self._moments, n_attributes)[:n_attributes]
        return Census(Support(offsets, outputs), counts, moments)
