"""Which (attribute, output) pairs have a weight.

An output is a label for state features, and `previous * K + label` for transition features.
"""

from typing import NamedTuple

import numpy as np

from crfkit._native.jit import Array
from crfkit._native.offsets import offsets_of
from crfkit.errors import InputError

MAX_WEIGHTS = 1_000_000_000


class Support(NamedTuple):
    """Attribute a has weights for `outputs[offsets[a]:offsets[a + 1]]`."""

    offsets: Array
    outputs: Array

    @classmethod
    def empty(cls) -> "Support":
        return cls(np.zeros(1, np.int64), np.empty(0, np.int32))

    def where(self, kept: Array) -> "Support":
        """Only the pairs that are `kept`."""
        return self if kept.all() else Support(offsets_of(kept)[self.offsets], self.outputs[kept])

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


def check_size(n_weights: int) -> None:
    if n_weights > MAX_WEIGHTS:
        raise InputError(
            f"the model needs room for {n_weights:,} weights, and the limit is {MAX_WEIGHTS:,}: "
            "raise the minimum count, hash the features, or keep weights for observed pairs only"
        )
