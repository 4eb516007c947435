"""Telling from shapes which axes of an image and of its class scores are the grid."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from crfkit.dense import checks
from crfkit.dense.layers import Layers, middle
from crfkit.errors import InputError

_SAME, _SCALED, _SQUARE, _FAR_SMALLER = range(4)
_FEW_CHANNELS, _MANY_CHANNELS = 4, 16


def _likeness(coarse: Sequence[int], grid: Sequence[int]) -> int | None:
    """How plausibly `coarse` covers the same area as `grid`, from `_SAME` down, or None."""
    if coarse == grid:
        return _SAME
    pairs = list(zip(coarse, grid, strict=False))
    if len(coarse) != len(grid) or len(grid) == 1 or any(m > n for m, n in pairs):
        return None
    smaller = [(m, n) for m, n in pairs if m < n]
    if len(smaller) < 2:  # A volume's slices may keep their number.
        return None
    if max(n / (m + 1) for m, n in smaller) < min(n / max(m - 1, 1e-9) for m, n in smaller):
        return _SCALED
    if len({m for m, _ in smaller}) == 1:
        return _SQUARE
    return _FAR_SMALLER if all(2 * m <= n + 1 for m, n in smaller) else None


def _adds_up(scores: Layers) -> bool:
    """Whether the channels have the same sum at each point, as probabilities do."""
    with np.errstate(all="ignore"):
        sums = scores.read(middle(scores.grid))[0].sum(axis=0, dtype=np.float64)
    sums = sums[np.isfinite(sums) & (sums > 0)]
    return bool(len(sums) and any(np.allclose(sums, total, 0.02) for total in (1, 100, 255)))


def _preference(reading: tuple[Layers, Layers]) -> tuple[bool, bool, bool]:
    image, scores = reading
    return scores.channel_axis == -1, image.channel_axis == 0, scores.channel_axis is None


def _is_plausible(image: Layers, scores: Layers, is_log: bool) -> bool:
    """A volume with a wrong first or last size must not pass for a picture with many bands."""
    if scores.channel_axis != image.channel_axis or image.n_channels <= _MANY_CHANNELS:
        return True
    return not is_log and _adds_up(scores)


def _choose(readings: list[tuple[Layers, Layers]], is_log: bool) -> tuple[Layers, Layers]:
    if len(readings) == 1:
        return readings[0]
    readings.sort(key=_preference)
    with_classes = [pair for pair in readings if pair[1].n_channels > 1]
    for image, scores in () if is_log else with_classes:
        if _adds_up(scores):
            return image, scores
    # What is left is mostly a volume's foreground, against a picture with a class for each band.
    for image, scores in readings:
        if len(image.grid) == 2 and image.n_channels <= _FEW_CHANNELS:
            return image, scores
    for image, scores in with_classes if is_log else ():
        if image.n_channels <= min(_MANY_CHANNELS, min(image.grid) // 4) and len(image.grid) == 2:
            raise InputError(
                f"the image {image.array.shape} and the logits {scores.array.shape} could be a "
                "picture with its classes or a volume with its foreground: give a spacing for each "
                "axis of the grid"
            )
    return next((pair for pair in readings if pair[1].n_channels == 1), readings[0])


def match(
    images: list[Layers], scores: list[Layers], name: str, n_axes: int | None
) -> tuple[Layers, Layers]:
    """The readings of the two that share a grid. `n_axes` is the grid's, if that is known."""
    images = [image for image in images if len(image.grid) in ((n_axes,) if n_axes else (2, 3))]
    if not images:
        raise InputError(
            f"the image must have {n_axes or '2 or 3'} axes for its grid, and may have a last one "
            "for its bands" + ("" if n_axes else ". A point cloud needs positions")
        )
    found: dict[int, list[tuple[Layers, Layers]]] = {}
    for image, score in itertools.product(images, scores):
        likeness = _likeness(score.grid, image.grid)
        is_guess = len(images) > 1 and len(scores) > 1
        if likeness is not None and not (
            is_guess and not _is_plausible(image, score, name == "logits")
        ):
            found.setdefault(likeness, []).append((image, score))
    if found:
        return _choose(found[min(found)], name == "logits")
    raise InputError(_mismatch(images, scores, name))


def _mismatch(images: list[Layers], scores: list[Layers], name: str) -> str:
    def distance(reading: tuple[Layers, Layers]) -> tuple[float, ...]:
        image, score = reading
        ratios = (abs(math.log(m / n)) for m, n in zip(score.grid, image.grid, strict=False))
        is_odd = image.n_channels > _MANY_CHANNELS or min(image.grid) <= _FEW_CHANNELS
        return len(image.grid) != len(score.grid), is_odd, sum(ratios), *_preference(reading)

    image, score = min(itertools.product(images, scores), key=distance)
    return (
        f"the {name} {tuple(score.array.shape)} do not fit the image {tuple(image.array.shape)}: "
        f"read as the grids {score.grid} and {image.grid}, "
        f"{checks.differences(score.grid, image.grid)}. A coarser map must cover the same area"
    )
