"""Enlarging a coarse map by window, linearly along each axis, with cell centres aligned.

This is PyTorch's bilinear `interpolate` with `align_corners=False`.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from crfkit._native.jit import Array, kernel
from crfkit._native.threads import map_items, shares
from crfkit._native.vectors import at
from crfkit.dense.layers import Window

_FEWEST_VALUES = 1 << 18
_ROWS = 8


@kernel
def _interpolate(source: Array, below: Array, fractions: Array, out: Array) -> None:
    """Along the middle axis of three."""
    last = source.shape[1] - 1
    for outer in range(len(out)):
        for i, fraction in enumerate(fractions):
            low, high, rest = (
                below[i],
                min(below[i] + np.uint64(1), np.uint64(last)),
                np.float32(1) - fraction,
            )
            if out.shape[2] == 1:
                pair = at(source, (outer, low, 0)), at(source, (outer, high, 0))
                out[outer, i, 0] = rest * pair[0] + fraction * pair[1]
                continue
            for j in range(out.shape[2]):
                pair = at(source, (outer, low, j)), at(source, (outer, high, j))
                out[outer, i, j] = rest * pair[0] + fraction * pair[1]


@kernel
def _spread(source: Array, below: Array, fractions: Array, out: Array) -> None:
    """The transpose of `_interpolate`."""
    last = out.shape[1] - 1
    if out.shape[2] == 1:  # Across rows, so that no sum waits for the one before it.
        out[:] = 0
        for first in range(0, len(out), _ROWS):
            for i, fraction in enumerate(fractions):
                low, high = below[i], min(below[i] + np.uint64(1), np.uint64(last))
                for row in range(np.uint64(first), np.uint64(min(first + _ROWS, len(out)))):
                    out[row, low, 0] += (np.float32(1) - fraction) * source[row, i, 0]
                for row in range(
                    np.uint64(first), np.uint64(min(first + _ROWS, len(out)) if fraction else 0)
                ):
                    out[row, high, 0] += fraction * source[row, i, 0]
        return
    for outer in range(len(out)):
        out[outer] = 0
        for i, fraction in enumerate(fractions):
            low, high, rest = (
                below[i],
                min(below[i] + np.uint64(1), np.uint64(last)),
                np.float32(1) - fraction,
            )
            for j in range(out.shape[2]):
                out[outer, low, j] += rest * at(source, (outer, i, j))
            for j in range(out.shape[2] if fraction else 0):
                out[outer, high, j] += fraction * at(source, (outer, i, j))


def _along(
    function: Callable[..., None],
    values: Array,
    axis: int,
    places: Array,
    size: int,
    n_threads: int,
) -> Array:
    fractions, below = np.modf(places)
    taps = below.astype(np.uint64), fractions.astype(np.float32)
    source = values.reshape(math.prod(values.shape[:axis]), values.shape[axis], -1)
    out = np.empty((len(source), size, source.shape[2]), np.float32)
    n_shares = max(1, min(n_threads, len(out), max(out.size, source.size) // _FEWEST_VALUES))
    map_items(
        lambda share: function(source[slice(*share)], *taps, out[slice(*share)]),
        shares(len(out), n_shares),
        n_shares,
    )
    return out.reshape(*values.shape[:axis], -1, *values.shape[axis + 1 :])


def interpolate(values: Array, axis: int, places: Array, n_threads: int) -> Array:
    """The values at these fractional indices of one axis."""
    return _along(_interpolate, values, axis, places, len(places), n_threads)


def spread(values: Array, axis: int, places: Array, size: int, n_threads: int) -> Array:
    """The transpose of `interpolate` from an axis of this size."""
    return _along(_spread, values, axis, places, size, n_threads)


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
            values = interpolate(values, axis, self._centres[axis - 1], n_threads)
        return values

    def nearest(self, values: Array) -> Array:
        return values[np.ix_(*((centres + 0.5).astype(np.int64) for centres in self._centres))]
