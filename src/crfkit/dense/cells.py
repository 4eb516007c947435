"""Where a convolutional CRF passes messages: a grid of pooled cells, and a window on it."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from crfkit._native.jit import Array
from crfkit.dense import checks
from crfkit.dense.embedding import BLOCK
from crfkit.dense.memory import Budget
from crfkit.dense.resize import interpolate, spread
from crfkit.errors import InputError, TooLargeError, whole_number

MAX_SIDE = 255
TOO_WIDE = "this window needs more memory than there is: use a smaller one, or a larger pool"


class Stencil(NamedTuple):
    """Each is one whole number, or a list with one for each axis."""

    window: Any
    pool: Any
    dilation: Any

    @classmethod
    def checked(cls, window: Any, pool: Any, dilation: Any) -> "Stencil | None":
        """None is no window, and so all pairs."""
        plain = []
        for name, value in zip(
            cls._fields, (1 if window is None else window, pool, dilation), strict=True
        ):
            given = checks.numbers(name, value)
            listed = given.tolist() if given.ndim and given.size else [given.tolist()]
            if given.dtype == bool:
                raise InputError(f"{name} must be a whole number, not {value!r:.40}")
            sizes = [whole_number(name, size, 1, MAX_SIDE) for size in listed]
            plain.append(sizes if given.ndim else sizes[0])
        if not np.all(np.remainder(plain[0], 2)):
            raise InputError(f"window must be odd, so that it has a centre, not {window!r}")
        if window is None and np.hstack(plain).max() > 1:
            raise InputError("pool and dilation describe a window, so give its size too")
        return None if window is None else cls(*plain)

    def per_axis(self, n_axes: int) -> list[tuple[int, int, int]]:
        """(radius, pool, dilation) for each axis."""
        for name, value in self._asdict().items():
            if isinstance(value, list) and len(value) != n_axes:
                raise InputError(f"{name} must be one number or {n_axes}, not {value}")
        sides, pools, dilations = (x if isinstance(x, list) else [x] * n_axes for x in self)
        return [(side // 2, *rest) for side, *rest in zip(sides, pools, dilations, strict=True)]


class Cells:
    """Cells are laid out flat, with gaps and margins of 0 as wide as the window reaches.

    So a cell's neighbour in any direction, in any number of axes, is one fixed `shifts` away.
    """

    def __init__(
        self,
        valid: Array,
        stencil: Stencil,
        origin: Sequence[int],
        n_threads: int,
        budget: Budget,
        n_tables: int,
    ) -> None:
        """Cells count from the grid that has this one at `origin`, so that tiles share them.

        The memory for so many tables of weights is taken from the budget.
        """
        self._grid, self._n_threads = valid.shape, n_threads
        self._shape, self._padded, self._owners, self._centres, ranges = [], [], {}, {}, []
        axes = stencil.per_axis(valid.ndim)
        for axis, (radius, pool, dilation) in enumerate(axes):
            places = np.arange(valid.shape[axis]) + (origin[axis] % pool if origin else 0)
            size = int(places[-1]) // pool + 1
            reach = min(radius, (size - 1) // dilation) * dilation
            self._shape.append(size)
            self._padded.append(size + reach * (axis > 0))
            ranges.append(range(-reach, reach + 1, dilation))
            if pool > 1:
                self._owners[axis] = np.floor(places / pool)
                self._centres[axis] = ((places + 0.5) / pool - 0.5).clip(0, size - 1)
        self.n_offsets = math.prod(map(len, ranges))
        self.n_blocks = -(-math.prod(self._padded) // BLOCK)
        try:
            budget.take(4 * n_tables * self.n_offsets * self.n_blocks * BLOCK)
        except TooLargeError:
            raise TooLargeError(TOO_WIDE) from None
        offsets = np.array(list(itertools.product(*ranges)))
        self.distances = offsets * [pool for _, pool, _ in axes]
        """(offsets, axes), in points. The middle one is 0."""
        self.shifts = offsets @ [math.prod(self._padded[a + 1 :]) for a in range(valid.ndim)]
        self.margin = -(int(self.shifts[0]) // BLOCK) * BLOCK

        counts = self._gathered(valid.reshape(1, -1).astype(np.float32), self._owners)[0]
        self.present = (counts > 0).astype(np.float32)
        self._shares = self.present / np.maximum(counts, 1)
        self._gains = None
        if self._owners and not valid.all():  # An empty cell must not dilute its neighbours.
            cover = self._scattered(self.present[None], self._centres)
            self._gains = np.divide(1, cover, np.zeros_like(cover), where=valid.ravel())

    def mean(self, values: Array) -> Array:
        """Each cell's mean, from (channels, points) that are 0 where masked."""
        sums = self._gathered(values, self._owners)
        sums *= self._shares
        return sums

    def mean_back(self, slopes: Array) -> Array:
        return self._scattered(slopes * self._shares, self._owners)

    def enlarge(self, values: Array) -> Array:
        """From cells to (channels, points), linearly along each axis."""
        result = self._scattered(values, self._centres)
        return result if self._gains is None else np.multiply(result, self._gains, out=result)

    def enlarge_back(self, slopes: Array) -> Array:
        return self._gathered(
            slopes if self._gains is None else slopes * self._gains, self._centres
        )

    def _inside(self, flat: Array) -> Array:
        padded = flat[:, self.margin :][:, : math.prod(self._padded)].reshape(-1, *self._padded)
        return padded[:, *map(slice, self._shape)]

    def _gathered(self, values: Array, places: dict[int, Array]) -> Array:
        values = values.reshape(len(values), *self._grid)
        for axis, own in places.items():
            values = spread(values, axis + 1, own, self._shape[axis], self._n_threads)
        flat = np.zeros((len(values), 2 * self.margin + self.n_blocks * BLOCK), np.float32)
        self._inside(flat)[...] = values
        return flat

    def _scattered(self, flat: Array, places: dict[int, Array]) -> Array:
        values = self._inside(flat).copy()
        for axis, own in reversed(places.items()):
            values = interpolate(values, axis + 1, own, self._n_threads)
        return values.reshape(len(flat), -1)
