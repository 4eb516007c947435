"""Which (attribute, output) pairs have a weight.

An output is a label for state features, and `previous * K + label` for transition features.
"""

from typing import NamedTuple

import numpy as np

from crfkit._native.jit import Array, kernel
from crfkit._native.offsets import offsets_of
from crfkit.errors import InputError
from crfkit.features.encoded import Occurrences

MAX_WEIGHTS = 1_000_000_000


class Support(NamedTuple):
    """Attribute a has weights for `outputs[offsets[a]:offsets[a + 1]]`."""

    offsets: Array
    outputs: Array

    @property
    def sizes(self) -> Array:
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def attributes(self) -> Array:
        """The attribute of each weight."""
        return np.repeat(np.arange(len(self.offsets) - 1), self.sizes)

    def merged(self, other: "Support", n_outputs: int) -> tuple["Support", Array, Array]:
        """The pairs of both, and the place there of each pair of this one, and of the other."""
        keys = np.concatenate([s.attributes * n_outputs + s.outputs for s in (self, other)])
        order = np.argsort(keys, kind="stable")  # Both halves are nearly in order already.
        is_new = np.diff(keys[order], prepend=-1) != 0
        places = np.empty_like(order)
        places[order] = np.cumsum(is_new) - 1
        attributes, outputs = np.divmod(keys[order[is_new]], n_outputs)
        sizes = np.bincount(attributes, minlength=max(len(self.offsets), len(other.offsets)) - 1)
        support = Support(offsets_of(sizes), outputs.astype(np.int32))
        return support, places[: len(self.outputs)], places[len(self.outputs) :]


class Census(NamedTuple):
    support: Support
    attribute_counts: Array
    """How many tokens have each attribute, with a value other than 0."""
    attribute_squares: Array
    """The sum of each attribute's squared values."""


def check_size(n_weights: int) -> None:
    if n_weights > MAX_WEIGHTS:
        raise InputError(
            f"the model needs room for {n_weights:,} weights, and the limit is {MAX_WEIGHTS:,}: "
            "raise the minimum count, or keep weights for observed pairs only"
        )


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
def _keep_frequent(
    ends: Array, grouped: Array, min_count: int, counts: Array, offsets: Array
) -> None:
    """Reduce each group, in place, to the distinct outputs that occur often enough."""
    kept = offsets[0] = 0
    for attribute in range(len(ends) - 1):
        first = last = kept
        for i in range(ends[attribute], ends[attribute + 1]):
            output = grouped[i]
            if counts[output] == 0:
                grouped[last] = output
                last += 1
            counts[output] += 1
        for i in range(first, last):
            output = grouped[i]
            if counts[output] >= min_count:
                grouped[kept] = output
                kept += 1
            counts[output] = 0
        offsets[attribute + 1] = kept


def take_census(
    occurrences: Occurrences,
    outputs: Array,
    n_attributes: int,
    min_count: int,
    all_pairs: bool,
    possible: Array,
) -> Census:
    """Pair attributes with the outputs observed beside them, or with all `possible` ones.

    `min_count` applies to an observed pair, as in CRFsuite, or else to the attribute, as in CRF++.
    """
    ends = np.zeros(n_attributes + 1, np.int64)
    grouped = np.empty(len(occurrences.ids), np.int32)
    _sort_outputs(occurrences.offsets, occurrences.ids, outputs, ends, grouped)
    attribute_counts = np.diff(ends)
    if all_pairs:
        frequent = attribute_counts >= max(min_count, 1)
        choices = np.flatnonzero(possible).astype(np.int32)
        check_size(int(frequent.sum()) * len(choices))
        support = Support(offsets_of(frequent * len(choices)), np.tile(choices, frequent.sum()))
    else:
        offsets = np.empty_like(ends)
        _keep_frequent(ends, grouped, min_count, np.zeros(possible.size, np.int64), offsets)
        support = Support(offsets, grouped[: offsets[-1]].copy())
    if not len(occurrences.values):
        return Census(support, attribute_counts, attribute_counts)
    nonzero = occurrences.values != 0
    ids, values = occurrences.ids[nonzero].astype(np.intp), occurrences.values[nonzero]
    counts = np.bincount(ids, minlength=n_attributes)
    return Census(support, counts, np.bincount(ids, np.square(values), n_attributes))
