"""pydensecrf's helpers, which make unary energies and kernels' features."""

import warnings
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from crfkit._native.jit import Array
from crfkit.errors import InputError


def unary_from_labels(
    labels: ArrayLike, n_labels: int, gt_prob: float, zero_unsure: bool = True
) -> Array:
    """Energies (n_labels, points) that give each point's label the probability `gt_prob`.

    With `zero_unsure`, 0 stands for no label, and the labels count from 1.
    """
    if not 0 < gt_prob < 1:
        raise InputError(f"gt_prob must be between 0 and 1, not {gt_prob}")
    ids = np.ravel(labels)
    columns = np.full((n_labels, n_labels), (1 - gt_prob) / max(n_labels - 1, 1))
    np.fill_diagonal(columns, gt_prob)
    if zero_unsure:
        columns = np.insert(columns, 0, 1 / n_labels, axis=1)
    if ids.dtype.kind not in "biu" or not 0 <= ids.min() <= ids.max() < columns.shape[1]:
        raise InputError(
            f"labels must be integers from 0 to {columns.shape[1] - 1}, "
            f"not {ids.dtype} from {ids.min()} to {ids.max()}"
        )
    return np.asarray(-np.log(columns), np.float32).take(ids, axis=1)


def unary_from_softmax(
    sm: ArrayLike, scale: float | None = None, clip: float | None = 1e-5
) -> Array:
    """Energies (classes, points) from probabilities (classes, *grid), raised to at least `clip`.

    With a `scale`, the probabilities get that weight in a mixture with uniform ones.
    """
    values = np.asarray(sm)
    values = values.reshape(len(values), -1).astype(np.result_type(values, np.float32), copy=False)
    if scale is not None:
        if not 0 < scale <= 1:
            raise InputError(f"scale must be above 0 and at most 1, not {scale}")
        values = values * scale + (1 - scale) / len(values)
    values = values.copy() if clip is None else np.ascontiguousarray(values.clip(clip, 1))
    with np.errstate(divide="ignore"):
        return np.asarray(np.negative(np.log(values, out=values), out=values), np.float32)


def create_pairwise_gaussian(sdims: Sequence[float], shape: Sequence[int]) -> Array:
    """Features (axes, points): each point's position, in units of `sdims`."""
    if len(sdims) != len(shape):
        raise InputError(
            f"sdims must have {len(shape)} numbers, one for each axis, not {len(sdims)}"
        )
    positions = np.indices(shape, np.float32).reshape(len(shape), -1)
    positions /= np.array(sdims, np.float32)[:, None]
    return positions


def create_pairwise_bilateral(
    sdims: Sequence[float], schan: ArrayLike, img: ArrayLike, chdim: int = -1
) -> Array:
    """The same, and then the channels in units of `schan`. A `chdim` of -1 means that none is."""
    image = np.asarray(img)
    planes = image[None] if chdim == -1 else np.moveaxis(image, chdim, 0)
    widths = np.array(schan, np.float32).reshape(-1, 1)
    if len(widths) not in (1, len(planes)):
        raise InputError(f"schan must have {len(planes)} numbers, one a channel, not {len(widths)}")
    channels = planes.astype(np.float32, order="C").reshape(len(planes), -1) / widths
    return np.concatenate([create_pairwise_gaussian(sdims, planes.shape[1:]), channels])


def compute_unary(labels: ArrayLike, M: int, GT_PROB: float = 0.5) -> Array:
    """The older form of `unary_from_labels`."""
    warnings.warn("unary_from_labels replaces compute_unary", DeprecationWarning, 2)
    return unary_from_labels(labels, M, GT_PROB)


def softmax_to_unary(sm: ArrayLike, GT_PROB: float = 1) -> Array:
    """The older form of `unary_from_softmax`."""
    warnings.warn("unary_from_softmax replaces softmax_to_unary", DeprecationWarning, 2)
    return unary_from_softmax(sm, GT_PROB, clip=None)


def _create_pairwise_gaussian_2d(sx: float, sy: float, shape: Sequence[int]) -> Array:
    return create_pairwise_gaussian((sx, sy), shape)


def _create_pairwise_bilateral_2d(
    sx: float, sy: float, sr: float, sg: float, sb: float, img: ArrayLike
) -> Array:
    return create_pairwise_bilateral((sx, sy), (sr, sg, sb), img, 2)
