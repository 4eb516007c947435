"""A narrow Gaussian on grid positions, as a separable convolution.

A lattice for such a kernel has about a vertex for each pixel, which is slow and large.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np

from crfkit._native.jit import Array, kernel, step
from crfkit._native.products import add_product
from crfkit._native.threads import map_items, shares
from crfkit._native.vectors import at, filled, lanes, load, store
from crfkit.dense.embedding import BLOCK
from crfkit.dense.transfer import read_block, write_block

WIDEST = {1: 2.0, 2: 2.0, 3: 4.0}
"""For each number of axes, the largest bandwidth in cells at which this beats the lattice."""

_REACH = 3  # Bandwidths.
_RUN = (0,) * 8
_SLACK = 64  # A buffer has this much before its values, and twice as much to overrun after them.
_FEWEST_VALUES = 1 << 17


@step
def _convolve(
    source: Array, start: int, stride: int, taps: Array, first: int, last: int, out: Array, n: int
) -> None:
    """out[x] = sum of taps[t] * source[start + t * stride + x]. It writes a little past `n`."""
    for x in range(0, n, lanes(_RUN)):
        total = filled(0, out, _RUN)
        for t in range(first, last):
            total += at(taps, t) * load(source, start + t * stride + x, _RUN)
        store(out, x, total)


@step
def _convolve_slices(
    source: Array, index: int, n_slices: int, size: int, taps: Array, out: Array
) -> None:
    radius = len(taps) // 2
    first, last = max(0, radius - index), min(len(taps), radius + n_slices - index)
    _convolve(source, (index - radius) * size, size, taps, first, last, out, size)


@kernel
def _smooth(
    planes: Array,
    norms: Array,
    taps: tuple[Array, ...],
    gain: float,
    own: float,
    buffers: tuple[Array, ...],
) -> None:
    """Each plane becomes gain * norms * (taps - own) applied to (norms * plane), in three axes."""
    (depth, height, width), (volume, sheet, line, result) = norms.shape, buffers
    flat_norms, radius = norms.reshape(-1), len(taps[2]) // 2
    factor, centre = np.float32(gain), np.float32(own)
    for k in range(len(planes)):
        plane, flat_plane = planes[k], planes[k].reshape(-1)
        for i in range(len(flat_plane)):
            volume[i] = flat_plane[i] * flat_norms[i]
        for z in range(depth):
            rows = volume[z * height * width :]
            smoothed = rows
            if len(taps[0]) > 1:
                _convolve_slices(volume, z, depth, height * width, taps[0], sheet)
                smoothed = sheet
            for y in range(height):
                _convolve_slices(smoothed, y, height, width, taps[1], line[_SLACK:])
                store(line, _SLACK + width, filled(0, line, _RUN))
                _convolve(line, _SLACK - radius, 1, taps[2], 0, len(taps[2]), result, width)
                for x in range(width):
                    others = result[x] - centre * at(rows, y * width + x)
                    plane[z, y, x] = factor * norms[z, y, x] * others


@functools.lru_cache(maxsize=64)
def _taps(bandwidth: float, size: int) -> Array:
    radius = min(math.ceil(_REACH * bandwidth), size - 1)
    distances = np.arange(-radius, radius + 1) / bandwidth
    taps = np.exp(-(distances**2) / 2, dtype=np.float32)
    return taps[taps > 1e-12]  # Smaller ones lead to subnormal numbers, which are slow.


class GridFilter:
    """exp(-|p_i - p_j|² / 2 sigma²) on up to three axes. Unnormalised, it leaves out j = i."""

    def __init__(
        self, valid: Array, bandwidths: Sequence[float], is_normalised: bool, n_threads: int
    ) -> None:
        missing = 3 - valid.ndim
        self._shape, self._n_threads = (1,) * missing + valid.shape, n_threads
        self._taps = tuple(map(_taps, [1.0] * missing + list(bandwidths), self._shape))
        self.norms, self._own = valid.reshape(self._shape).astype(np.float32), 1.0
        self._buffers: dict[int, tuple[Array, ...]] = {}
        if is_normalised:
            self._own, totals = 0.0, self.norms.copy()
            self.apply(totals.reshape(1, -1), 1.0)
            self.norms /= np.sqrt(np.maximum(totals, 1, out=totals), out=totals)

    def apply(self, values: Array, gain: float) -> None:
        """Filter (classes, points) in place."""
        depth, height, width = self._shape
        planes = values.reshape(-1, *self._shape)

        def run(share: tuple[int, int]) -> None:
            if share[0] not in self._buffers:
                sizes = self.norms.size, height * width * (depth > 1), width, width
                self._buffers[share[0]] = tuple(np.zeros(n + 3 * _SLACK, np.float32) for n in sizes)
            filter_ = self.norms, self._taps, gain, self._own, self._buffers[share[0]]
            _smooth(planes[slice(*share)], *filter_)

        n_shares = max(1, min(self._n_threads, len(planes), values.size // _FEWEST_VALUES))
        map_items(run, shares(len(planes), n_shares), n_shares)


@kernel
def _mix(matrix: Array, values: Array, first: int, last: int, planes: Array, mixed: Array) -> None:
    for block in range(first, last):
        read_block(values, block, planes)
        mixed[:] = 0
        add_product(matrix, planes, mixed, len(matrix), len(matrix), _RUN)
        write_block(mixed, block, values)


def mix(matrix: Array, values: Array, first_block: int, last_block: int) -> None:
    """values = matrix @ values, in place, on some blocks of points."""
    planes, mixed = np.zeros((2, len(matrix), BLOCK), np.float32)
    _mix(matrix, values, first_block, last_block, planes, mixed)
