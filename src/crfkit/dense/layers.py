"""An array as channels over a grid, read by window."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

from crfkit._native.jit import Array
from crfkit.dense import checks
from crfkit.errors import InputError

type Window = tuple[slice, ...]

_SLAB_VALUES = 1 << 24


def whole(shape: Sequence[int]) -> Window:
    return tuple(slice(0, size) for size in shape)


def middle(shape: Sequence[int], sides: Sequence[int] = (32, 32, 32)) -> Window:
    starts = [max(0, (size - side) // 2) for size, side in zip(shape, sides, strict=False)]
    return tuple(
        slice(s, min(s + side, size)) for s, side, size in zip(starts, sides, shape, strict=False)
    )


def extent(window: Window) -> tuple[int, ...]:
    return tuple(part.stop - part.start for part in window)


def corner(window: Window) -> tuple[int, ...]:
    return tuple(part.start for part in window)


def slabs(shape: Sequence[int], n_channels: int = 1) -> Iterator[Window]:
    """Windows that cover a grid in C order, each small enough to hold."""
    thickness = max(1, _SLAB_VALUES // (n_channels * math.prod(shape[1:])))
    for first in range(0, shape[0], thickness):
        yield slice(first, min(first + thickness, shape[0])), *whole(shape[1:])


@dataclass(frozen=True, eq=False)
class Layers:
    """`array` may be on disk: it needs only a shape, a NumPy dtype and slicing."""

    array: Any
    channel_axis: Literal[0, -1] | None
    nodata: float | None = None

    @classmethod
    def of(cls, name: str, source: Any, nodata: float | None = None) -> list[Self]:
        """Each way to read a user's array: with no channel axis, or the first or the last."""
        if isinstance(source, cls):
            readings = [
                source if nodata is None else cls(source.array, source.channel_axis, nodata)
            ]
        else:
            if not (isinstance(getattr(source, "dtype", None), np.dtype) and source.shape):
                source = checks.numbers(name, source)
            readings = [cls(source, axis, nodata) for axis in (None, 0, -1)]
        array = readings[0].array
        checks.check_real(name, array.dtype)
        if not array.shape or 0 in array.shape:
            raise InputError(f"{name} must be an array with values, not of the shape {array.shape}")
        return readings

    @property
    def grid(self) -> tuple[int, ...]:
        shape = tuple(self.array.shape)
        if self.channel_axis is None:
            return shape
        return shape[:-1] if self.channel_axis else shape[1:]

    @property
    def n_channels(self) -> int:
        return 1 if self.channel_axis is None else int(self.array.shape[self.channel_axis])

    def index(self, window: Window) -> Window:
        """Of a window's part of the array."""
        return (slice(None), *window) if self.channel_axis == 0 else window

    def read(self, window: Window) -> tuple[Array, Array | None]:
        """(channels, *window), which may be a view of the array, and which values are missing."""
        part = self.array[self.index(window)]
        data, missing = np.asarray(part), None
        if isinstance(part, np.ma.MaskedArray) and np.any(part.mask):
            missing = np.ma.getmaskarray(part)
        if self.nodata is not None:
            with np.errstate(over="ignore"):
                equal = np.isnan(data) if math.isnan(self.nodata) else data == self.nodata
            missing = equal if missing is None else missing | equal
        has_gaps = missing is not None and missing.any()
        return self._channels_first(data), self._channels_first(missing) if has_gaps else None

    def _channels_first(self, part: Any) -> Array:
        if self.channel_axis is None:
            return np.asarray(part[None])
        return np.asarray(part.transpose(-1, *range(part.ndim - 1)) if self.channel_axis else part)
