"""The rule that puts an image's values in the units of `sigma_beta`: 8-bit levels.

`docs/segmentation.md` states the rule. It is fitted once for a whole scene, and then applied to
any part of it.
"""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from crfkit._native.jit import Array
from crfkit.dense import checks
from crfkit.errors import InputError

MAX_BANDS = 4096
_MOST_COLOURS = 4
MOST_RANGED_BANDS = 8
_SPECTRAL_SPREAD = 25.0
_SAMPLE_POINTS = 1 << 14
_FEWEST_LEVELS = 16
_OUTLYING = 1000.0  # Levels from the median.
_FARTHEST = 1e30


class Intensity(NamedTuple):
    """features = ((bands - low) * gain) @ projection, with `typical` for a missing level."""

    bands: Array
    low: Array
    gain: Array
    typical: Array
    is_colour: bool
    """Whether it has bands that differ, and so is not grey."""
    is_8_bit: bool
    projection: Array | None = None

    def check_keeps_bands(self) -> None:
        if self.projection is not None:
            raise InputError("so many bands are reduced to a few, so sigma_beta must be one number")

    def matrix(self, n_bands: int) -> Array:
        """(bands, features): how the features change with the bands."""
        gains = np.eye(n_bands)[:, self.bands] * self.gain
        return np.asarray(gains if self.projection is None else gains @ self.projection)

    def features(self, data: Array, missing: Array | None) -> Array:
        """(*grid, features) from (bands, *grid). Where a point is masked, they may be anything."""
        if len(self.bands) < len(data):
            data, missing = data[self.bands], None if missing is None else missing[self.bands]
        is_byte = self.is_8_bit and self.projection is None
        is_plain = is_byte and missing is None and not self.low.any() and (self.gain == 1).all()
        if is_plain and data.dtype == np.uint8:
            return data.transpose(*range(1, data.ndim), 0)
        per_band = (slice(None), *(None,) * (data.ndim - 1))
        precision = np.result_type(data.dtype, np.float32)
        with np.errstate(all="ignore"):
            levels = np.subtract(data, self.low.astype(precision)[per_band], order="C")
            levels *= self.gain.astype(precision)[per_band]
            if missing is not None:
                if is_byte:  # In a picture, a band that equals the nodata value is still a colour.
                    missing = missing & ~((levels > -0.5) & (levels < 255.5))
                np.copyto(levels, self.typical[per_band], where=missing)
            if self.is_8_bit:  # So that each encoding of a picture gives the very same result.
                np.rint(levels, out=levels)
            levels.clip(-_FARTHEST, _FARTHEST, out=levels)
            if self.projection is not None:
                levels = np.einsum("b...,bf->f...", levels, self.projection.astype(precision))
            features = np.empty(
                (*levels.shape[1:], len(levels)), np.uint8 if is_byte else np.float32
            )
            for band, plane in enumerate(levels):
                features[..., band] = np.fmin(np.fmax(plane, 0), 255) if is_byte else plane
        return features


COLOUR = Intensity(np.arange(3), np.zeros(3), np.ones(3), np.zeros(3), True, True)
"""That of an 8-bit RGB picture."""


def checked_range(value_range: Any) -> Array:
    limits = checks.numbers("value_range", value_range).astype(np.float64)
    if limits.ndim not in (1, 2) or len(limits) != 2:
        raise InputError("value_range must be (low, high), each a number or one for each band")
    if not (
        np.abs(limits).max(initial=0) < _FARTHEST and (limits[1] - limits[0] > 1 / _FARTHEST).all()
    ):
        raise InputError(f"value_range must be finite and go from low to high: {value_range!r:.60}")
    return limits


def at_a_glance(part: Array, value_range: Any) -> Intensity | None:
    """The scale of grey or RGB bytes, if a `part` (bands, *grid) of them is enough to tell it."""
    n_bands = len(part)
    is_colour = n_bands == 3 and bool((part[0] != part[2]).any())
    if part.dtype != np.uint8 or value_range is not None or not (is_colour or n_bands == 1):
        return None
    zeros = np.zeros(n_bands)
    return Intensity(np.arange(n_bands), zeros, zeros + 1, zeros, is_colour, True)


def sample(parts: Iterable[tuple[Array, Array | None, Array]], n_points: int) -> Array:
    """(bands, values): evenly spaced points, and last each band's least and greatest value.

    `parts` are (data, missing, valid) for runs of the scene in C order. NaN stands for missing.
    """
    stride, first, chosen, extremes = n_points // _SAMPLE_POINTS, 0, [], []
    while math.gcd(stride, n_points) != 1:  # Otherwise it would keep to a few columns.
        stride += 1
    stride = max(stride, 1)
    for data, missing, valid in parts:
        flat = np.ascontiguousarray(data).reshape(len(data), -1)
        if missing is not None or not valid.all():
            usable = valid.ravel() & (True if missing is None else ~missing.reshape(flat.shape))
            flat = np.where(usable, flat, np.float32(np.nan))
        chosen.append(flat[:, -first % stride :: stride].astype(np.float64))
        extremes += [np.fmin.reduce(flat, axis=1), np.fmax.reduce(flat, axis=1)]
        first += valid.size
    ends = np.array([np.fmin.reduce(extremes), np.fmax.reduce(extremes)], np.float64)
    return np.hstack([*chosen, ends.T])


def _are_whole(levels: Array, tolerance: float) -> bool:
    return not (np.abs(levels - np.rint(levels)) > tolerance).any()


def _picture_gain(values: Array) -> float | None:
    """255 or 1, if the values follow one of the two conventions for pictures."""
    known = values[~np.isnan(values)]
    low, high = known.min(), known.max()
    for gain in (255.0, 1.0):
        if low >= 0 and high * gain <= 255.1:
            levels = known * gain
            # The tolerance is relative, since faint floats are all nearly 0. It allows for float16.
            if (np.abs(levels - np.rint(levels)) <= 1e-3 * levels).all():
                return gain
            fits_each_band = (values[:, -1] * gain > 1).all()
            return gain if fits_each_band and np.mean(np.unique(levels) > 127) > 0.01 else None
    return None


def _band_scale(values: Array) -> tuple[float, float]:
    """A band's low end and gain: to its own 8-bit levels if it has them, or else to 0-255."""
    levels = np.unique(values[~np.isnan(values)])
    low, high = levels[0], levels[-1]
    if low == high:
        return low, 1.0
    if _FEWEST_LEVELS <= len(levels) <= 256:
        gaps = np.diff(levels)
        # In float16, the least gap is well short of the step.
        step = gaps[gaps < 1.5 * gaps.min()].mean()
        gain = min(np.rint(gaps / step).sum(), 256) / (high - low)
        if (high - low) * gain < 255.5 and _are_whole((levels - low) * gain, 0.15):
            return low, gain
    # Over distinct values, so that neither a wide background nor a few hot pixels set the scale.
    trimmed = -(-len(levels) // 100) if len(levels) >= _FEWEST_LEVELS else 0
    first, last = levels[trimmed], levels[-1 - trimmed]
    low, high = max(low, first - (last - first) / 2), min(high, last + (last - first) / 2)
    return low, 255 / (high - low)


def _principal_axes(levels: Array, count: int) -> tuple[Array, Array]:
    """The directions of most variance, as columns, and the variance along each."""
    centred = levels - levels.mean(axis=1, keepdims=True)
    variances, axes = np.linalg.eigh(centred @ centred.T / centred.shape[1])
    variances, axes = variances[::-1][:count], axes[:, ::-1][:, :count]
    return axes * np.sign(axes[np.abs(axes).argmax(axis=0), range(count)]), variances


def fit(values: Array, value_range: Any) -> Intensity:
    """The scale for a scene, from its `sample`."""
    n_bands, is_empty = len(values), np.isnan(values[:, -1])
    values = np.where(is_empty[:, None], 0, values)
    # A band that never varies, such as an opaque alpha, would only slow the lattice.
    varies = values[:, -1] > values[:, -2]
    bands = np.flatnonzero(varies) if n_bands not in (1, 3) and varies.any() else np.arange(n_bands)
    values = values[bands]
    if value_range is not None:
        limits = checked_range(value_range)
        if limits.shape[1:] not in ((), (n_bands,)):
            raise InputError(f"value_range is for {limits.shape[1]} bands, not {n_bands}")
        low, high = np.broadcast_to(limits.T, (n_bands, 2))[bands].T
        gain = 255 / (high - low)
    elif common := _picture_gain(values):
        low, gain = np.zeros(len(bands)), np.full(len(bands), common)
    else:
        low, gain = np.array([_band_scale(band) for band in values]).T
    levels = (values - low[:, None]) * gain[:, None]
    # A stated range may be that of features in which a twentieth of a level counts.
    is_8_bit = (
        _are_whole(levels, 0.15 if value_range is None else 1e-4)
        and levels[:, -2].min() > -0.5
        and 0.5 < levels[:, -1].max() < 255.5
    )
    if (levels[:, -1] - levels[:, -2]).max() > _OUTLYING:  # It would sway the mean and the axes.
        middle = np.nanmedian(levels, axis=1, keepdims=True)
        levels = levels.clip(middle - _OUTLYING, middle + _OUTLYING)
    typical = np.nanmean(levels, axis=1)
    # The extremes are no part of the even sample, and nor are masked points.
    even = levels[:, :-2][:, ~np.isnan(levels[:, :-2]).all(axis=0)]
    levels = (
        np.where(np.isnan(even), typical[:, None], even) if even.shape[1] > 1 else levels[:, -2:]
    )
    projection = None
    if value_range is not None and len(bands) > MOST_RANGED_BANDS:
        projection, _ = _principal_axes(levels, MOST_RANGED_BANDS)
    elif value_range is None and len(bands) > _MOST_COLOURS:
        projection, variances = _principal_axes(levels, 3)
        projection *= _SPECTRAL_SPREAD / (math.sqrt(variances.sum()) or 1)
    is_colour = bool(np.ptp(levels, axis=0).max() > 0.5)
    return Intensity(bands, low, gain, typical, is_colour, is_8_bit, projection)
