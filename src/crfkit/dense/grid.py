"""A narrow Gaussian on grid positions, as a separable convolution.

A lattice for such a kernel has about a vertex for each pixel, which is slow and large.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np

from crfkit._native.jit import Array, kernel, step
from crfkit._native.threads import map_items, shares
from crfkit._native.vectors import at, filled, lanes, load, store

WIDEST = {1: 2.0, 2: 2.0, 3: 4.0}
"""For each number of axes, the largest bandwidth in cells at which this beats the lattice."""

REACH = 3  # Bandwidths.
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
    out: Array,
    adds: bool,
    partners: Array,
    norms: Array,
    taps: tuple[Array, ...],
    gain: float,
    own: float,
    buffers: tuple[Array, ...],
) -> float:
    """Filter each plane by norms * (taps - own) * norms, in three axes. See `GridFilter.apply`."""
    (depth, height, width), (volume, sheet, line, result, products) = norms.shape, buffers
    flat_norms, radius = norms.reshape(-1), len(taps[2]) // 2
    factor, centre, inner = np.float32(gain), np.float32(own), 0.0
    for k in range(len(planes)):
        flat_plane, products[:] = planes[k].reshape(-1), 0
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
                    result[x] = norms[z, y, x] * (result[x] - centre * at(rows, y * width + x))
                for x in range(width if len(partners) else 0):
                    products[x] += result[x] * partners[k, z, y, x]
                for x in range(width if len(out) else 0):
                    out[k, z, y, x] = factor * result[x] + (
                        out[k, z, y, x] if adds else np.float32(0)
                    )
        for x in range(width):
            inner += products[x]
    return inner


@functools.lru_cache(maxsize=64)
def _taps(bandwidth: float, size: int, stretch: float) -> Array:
    radius = min(math.ceil(REACH * bandwidth), size - 1)
    distances = np.arange(-radius, radius + 1) / (bandwidth * stretch)
    taps = np.exp(-(distances**2) / 2, dtype=np.float32)
    return taps[taps > 1e-12]  # Smaller ones lead to subnormal numbers, which are slow.


class GridFilter:
    """exp(-|p_i - p_j|² / 2 sigma²) on up to three axes. Unnormalised, it leaves out j = i."""

    def __init__(
        self,
        valid: Array,
        bandwidths: Sequence[float],
        is_normalised: bool,
        n_threads: int,
        stretch: float = 1.0,
    ) -> None:
        """`stretch` widens the bandwidths a little, and leaves the cut-off where it is."""
        missing = 3 - valid.ndim
        self._shape, self._n_threads = (1,) * missing + valid.shape, n_threads
        self._taps = tuple(
            map(_taps, [1.0] * missing + list(bandwidths), self._shape, [stretch] * 3)
        )
        self.norms, self._own = valid.reshape(self._shape).astype(np.float32), 1.0
        self._buffers: dict[int, tuple[Array, ...]] = {}
        if is_normalised:
            self._own, totals = 0.0, self.norms.copy()
            self.apply(totals.reshape(1, -1), totals.reshape(1, -1))
            self.norms /= np.sqrt(np.maximum(totals, 1, out=totals), out=totals)

    def apply(
        self,
        values: Array,
        out: Array | None,
        gain: float = 1.0,
        adds: bool = False,
        partners: Array | None = None,
    ) -> float:
        """Filter (classes, points), and write or add the result times `gain` to `out`, if any.

        `out` may be `values`. It returns the result's inner product with `partners`, if any.
        """
        depth, height, width = self._shape
        planes, targets, others = (
            (values[:0] if array is None else array).reshape(-1, *self._shape)
            for array in (values, out, partners)
        )

        def run(share: tuple[int, int]) -> float:
            if share[0] not in self._buffers:
                sizes = self.norms.size, height * width * (depth > 1), width, width, width
                self._buffers[share[0]] = tuple(np.zeros(n + 3 * _SLACK, np.float32) for n in sizes)
            filter_, own = (
                (self.norms, self._taps, gain, self._own, self._buffers[share[0]]),
                slice(*share),
            )
            return _smooth(planes[own], targets[own], adds, others[own], *filter_)

        n_shares = max(1, min(self._n_threads, len(planes), values.size // _FEWEST_VALUES))
        return sum(map_items(run, shares(len(planes), n_shares), n_shares))
