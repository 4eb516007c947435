"""A pairwise term as users state it, and as the filters need it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from crfkit._native.jit import Array
from crfkit.dense import checks
from crfkit.dense.embedding import Space
from crfkit.errors import InputError

MAX_FEATURES = 64
_APART = 32.0  # Points so many bandwidths apart do not interact.
_WIDEST_GAP = 1024.0  # In bandwidths. A wider one is taken for an outlier's.
_FARTHEST = 2.0**36  # Beyond so many bandwidths, a coordinate's fraction loses precision.


@dataclass(frozen=True, eq=False)
class Kernel:
    """mu(x_i, x_j) weight exp(-|Δp|² / 2 sigma_position² - |Δf|² / 2 sigma_features²).

    p is a point's index on the grid of the probabilities, and f is its entry of `features`, which
    has the grid's shape and optionally a last axis of features. Either part may be left out. A
    bandwidth is one number, or one for each axis or feature.

    `compatibility` is mu, where a positive value penalises. None is Potts: 1 for unlike labels.
    A value c for each class gives unlike labels the mean of their two. A matrix is used as
    (mu + mu.T) / 2, since a pair of points has no order.
    """

    weight: float
    """Of any sign. A positive one makes near points agree."""
    sigma_position: ArrayLike | None = None
    """The bandwidth on the grid's indices, or None to leave position out."""
    features: ArrayLike | None = None
    """Up to 64 for each point, or None."""
    sigma_features: ArrayLike = 1.0
    """The bandwidth on the features."""
    compatibility: ArrayLike | None = None
    """mu, or None for Potts."""


class Term(NamedTuple):
    space: Space
    coupling: float | Array


def penalties(compatibility: Any, n_classes: int) -> Array:
    """mu as a symmetric matrix."""
    mu = checks.numbers("compatibility", 1.0 if compatibility is None else compatibility)
    if mu.shape not in ((), (n_classes,), (n_classes, n_classes)):
        raise InputError(
            f"compatibility has the shape {mu.shape}, but there are {n_classes} classes: "
            f"it must be ({n_classes},) or ({n_classes}, {n_classes})"
        )
    if not np.abs(mu).max() <= checks.MAX_WEIGHT:
        raise InputError(f"compatibility must be within ±{checks.MAX_WEIGHT:g}, and not NaN")
    matrix = np.array(mu if mu.ndim == 2 else mu * (1 - np.eye(n_classes)), np.float64)
    return np.asarray((matrix + matrix.T) / 2)


def coupling(kernel: Kernel, n_classes: int) -> float | Array:
    """What multiplies filtered marginals to give scores. For Potts it is the weight alone.

    That differs from -weight * mu by the same amount for each class, which softmax ignores.
    """
    weight = checks.number(
        "a kernel's weight", kernel.weight, -checks.MAX_WEIGHT, checks.MAX_WEIGHT
    )
    if kernel.compatibility is None:
        return weight
    return (-weight * penalties(kernel.compatibility, n_classes)).astype(np.float32)


def space(kernel: Kernel, valid: Array, origin: Sequence[int]) -> Space:
    """The kernel's features. Grids that count from the same `origin` share their lattice."""
    if kernel.sigma_position is None and kernel.features is None:
        raise InputError("a kernel needs sigma_position, features or both")
    sizes, scales, shifts = [], [], []
    if kernel.sigma_position is not None:
        sigmas = checks.lengths("sigma_position", kernel.sigma_position, valid.ndim)
        sizes, scales = list(valid.shape[::-1]), [min(1 / s, _APART) for s in sigmas[::-1]]
        shifts = [start * scale for start, scale in zip(origin[::-1], scales, strict=True)]
    values = np.empty((valid.size, 0), np.uint8)
    if kernel.features is not None:
        values = _rows(kernel.features, valid.shape)
        sigmas = checks.lengths("sigma_features", kernel.sigma_features, values.shape[1])
        if _largest(values, valid) > _FARTHEST * min(sigmas):
            values, sigmas = _closed_up(values, valid.ravel(), sigmas), [1.0] * len(sigmas)
        scales += [min(1 / sigma, 1e300) for sigma in sigmas]
        shifts += [0.0] * len(sigmas)
    return Space(np.array(sizes, np.int64), values, np.array(scales), np.array(shifts))


def _rows(features: Any, shape: tuple[int, ...]) -> Array:
    array = checks.numbers("features", features)
    if array.ndim == len(shape):
        array = array[..., None]
    checks.check_same_grid("features", array.shape[:-1], "the probabilities", shape)
    if not 1 <= array.shape[-1] <= MAX_FEATURES:
        raise InputError(f"a kernel takes 1 to {MAX_FEATURES} features, not {array.shape[-1]:,}")
    dtype = next((t for t in (np.uint8, np.float32) if np.can_cast(array.dtype, t)), np.float64)
    return np.require(array, dtype, ("C", "A", "W")).reshape(-1, array.shape[-1])


def _largest(values: Array, valid: Array) -> float:
    largest = 255 if values.dtype == np.uint8 else max(float(values.max()), -float(values.min()))
    if math.isfinite(largest):
        return largest
    grid = np.where(valid, values.T.reshape(-1, *valid.shape), 0)
    if not np.isfinite(grid).all():
        index, place = checks.first_place(~np.isfinite(grid))
        raise InputError(f"feature {index[0]} is {grid[index]} at {place}: it must be finite")
    return float(np.abs(grid).max())


def _closed_up(values: Array, valid: Array, sigmas: list[float]) -> Array:
    """The values in bandwidths, with outliers brought nearer.

    The rest stay where they are if they can, since a lattice's error depends on that.
    """
    result = np.zeros(values.shape)
    for row, feature, sigma in zip(result.T, values.T, sigmas, strict=True):
        levels, indices = np.unique(feature[valid].astype(np.float64), return_inverse=True)
        if not len(levels):
            break
        middle = int(np.median(indices))
        with np.errstate(over="ignore"):
            places = np.minimum(np.diff(levels, prepend=levels[0]) / sigma, _WIDEST_GAP).cumsum()
            anchor = levels[middle] / sigma
        row[valid] = (places - places[middle] + (anchor if abs(anchor) < _FARTHEST else 0))[indices]
    return result


def terms(kernels: Any, valid: Array, n_classes: int, origin: Sequence[int] = ()) -> list[Term]:
    """Users' kernels, checked, less those of weight 0. `origin` places the grid in a larger one."""
    result = []
    for kernel in kernels if isinstance(kernels, Iterable) else [kernels]:
        if not isinstance(kernel, Kernel):
            raise InputError(f"a pairwise term must be a crfkit.dense.Kernel, not {kernel!r:.40}")
        term = Term(space(kernel, valid, origin or (0,) * valid.ndim), coupling(kernel, n_classes))
        if kernel.weight != 0:
            result.append(term)
    return result
