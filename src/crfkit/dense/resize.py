"""Enlarging a coarse map by window, linearly along each axis, with cell centres aligned.

This is PyTorch's bilinear `interpolate` with `align_corners=False`.
"""

import math
from collections.abc import Sequence

import numpy as np

from crfkit._native.jit import Array, kernel
from crfkit._native.threads import map_items, shares
from crfkit._native.vectors import at
from crfkit.dense.layers import Window

_FEWEST_VALUES = 1 << 18


@kernel
def _interpolate(source: Array, below: Array, fractions: Array, out: Array) -> None:
    """Along the middle axis of three."""
    last = source.shape[1] - 1
    for outer in range(len(out)):
        for i, fraction in enumerate(fractions):
            low, high, rest = below[i], min(below[i] + 1, last), np.float32(1) - fraction
            if out.shape[2] == 1:
                pair = at(source, (outer, low, 0)), at(source, (outer, high, 0))
                out[outer, i, 0] = rest * pair[0] + fraction * pair[1]
                continue
            for j in range(out.shape[2]):
                pair = at(source, (outer, low, j)), at(source, (outer, high, j))
                out[outer, i, j] = rest * pair[0] + fraction * pair[1]


class Resizer:
    """Takes `source`, a window of the coarse grid, to a window of the fine one."""

    def __init__(self, coarse: Sequence[int], fine: Sequence[int], window: Window) -> None:
        centres = [
            ((np.arange(part.start, part.stop) + 0.5) * m / n - 0.5).clip(0, m - 1)
            for m, n, part in zip(coarse, fine, window, strict=True)
        ]
        self.source = tuple(slice(int(c[0]), math.ceil(c[-1]) + 1) for c in centres)
        self._centres = [c - int(c[0]) for c in centres]

    def linear(self, values: Array, n_threads: int) -> Array:
        """`values` is (channels, *source), in float32 and finite."""
        for axis in range(len(self._centres), 0, -1):  # The last axis is slow, so it goes first.
            values = self._along(axis, values, n_threads)
        return values

    def _along(self, axis: int, values: Array, n_threads: int) -> Array:
        fractions, below = np.modf(self._centres[axis - 1])
        taps = below.astype(np.int64), fractions.astype(np.float32)
        source = values.reshape(math.prod(values.shape[:axis]), values.shape[axis], -1)
        out = np.empty((len(source), len(below), source.shape[2]), np.float32)
        n_shares = max(1, min(n_threads, len(out), out.size // _FEWEST_VALUES))
        map_items(
            lambda share: _interpolate(source[slice(*share)], *taps, out[slice(*share)]),
            shares(len(out), n_shares),
            n_shares,
        )
        return out.reshape(*values.shape[:axis], -1, *values.shape[axis + 1 :])

    def nearest(self, values: Array) -> Array:
        return values[np.ix_(*((centres + 0.5).astype(np.int64) for centres in self._centres))]
