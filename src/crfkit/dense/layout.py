"""Telling from shapes which axes of an image and of its class scores are the grid."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from crfkit.dense import checks
from crfkit.dense.layers import Layers, middle
from crfkit.errors import InputError

_SAME, _RESIZED, _FAR_SMALLER = range(3)
_FEW_BANDS, _MANY_BANDS = 4, 16


class Reading(NamedTuple):
    image: Layers
    scores: Layers


def _has_one_factor(pairs: list[tuple[int, int]]) -> bool:
    """Whether each (coarse, fine) size has the same ratio, give or take a cell."""
    return max(n / (m + 1) for m, n in pairs) < min(n / (m - 0.999) for m, n in pairs)


def _likeness(coarse: Sequence[int], grid: Sequence[int]) -> int | None:
    """How plausibly `coarse` covers the same area as `grid`, from `_SAME` down, or None."""
    if coarse == grid:
        return _SAME
    pairs = list(zip(coarse, grid, strict=False))
    if len(coarse) != len(grid) or any(m > n for m, n in pairs):
        return None
    smaller = [(m, n) for m, n in pairs if m < n]
    if len(smaller) < 2:  # A volume's slices may keep their number.
        return None
    if _has_one_factor(smaller) or len({m for m, _ in smaller}) == 1:
        return _RESIZED
    return _FAR_SMALLER if all(2 * m <= n + 1 for m, n in smaller) else None


def _adds_up(scores: Layers) -> bool:
    """Whether the channels have the same sum at each point, as probabilities do."""
    if scores.n_channels == 1:
        return False
    values = scores.read(middle(scores.grid))[0]
    with np.errstate(all="ignore"):
        sums = values.sum(axis=0, dtype=np.float64)
    is_used = np.isfinite(sums) & (sums > 0)
    values, sums = values[:, is_used], sums[is_used]
    # A foreground that is the same everywhere adds up too, and so may one of a few points.
    is_telling = len(sums) > 8 and (values != values[:, :1]).any()
    return bool(len(sums) and np.allclose(sums, sums[0] if is_telling else 1, 0.02))


def _preference(reading: Reading) -> tuple[bool, bool, int, bool]:
    """Classes first; then an undistorted map, the fewest bands, and bands last."""
    image, scores = reading
    pairs = list(zip(scores.grid, image.grid, strict=False))
    is_distorted = not (pairs and _has_one_factor(pairs))
    return scores.channel_axis == -1, is_distorted, image.n_channels, image.channel_axis == 0


def _choose(found: dict[int, list[Reading]], is_log: bool) -> tuple[Reading, bool]:
    """The likeliest reading, and whether its probabilities are what shows it."""
    best = sorted(found[min(found)], key=_preference)
    rivals = best if _SAME in found else [*best, *found.get(_FAR_SMALLER, ())]
    if len(rivals) > 1 and not is_log:
        for reading in rivals:
            if _adds_up(reading.scores):
                return reading, True
    pictures = (r for r in best if len(r.image.grid) == 2 and r.image.n_channels <= _FEW_BANDS)
    foregrounds = (r for r in best if r.scores.n_channels == 1)
    return next(itertools.chain(pictures, foregrounds, best)), False


def _is_doubtful(reading: Reading, is_log: bool) -> bool:
    """Whether three axes may well be a picture where this reads a volume, or the reverse."""
    image, scores = reading
    if len(image.array.shape) != 3:
        return False
    if len(image.grid) == 3:  # Against bands, with labels in colour or scores in a batch of one.
        thinnest = min(image.grid[0], image.grid[2])
        is_thin = 3 <= thinnest <= (_MANY_BANDS if is_log else _FEW_BANDS)
        return scores.n_channels == 1 and is_thin and 4 * thinnest <= sorted(image.grid)[1]
    # Against a volume whose foreground has a few slices too many or too few.
    has_many = image.n_channels > (_MANY_BANDS if is_log else _FEW_BANDS)
    is_near = abs(image.n_channels - scores.n_channels) <= image.n_channels / 4
    is_alike = has_many and is_near and scores.channel_axis == image.channel_axis
    return is_alike and (is_log or not _adds_up(scores))


def match(images: list[Layers], scores: list[Layers], name: str, n_axes: int | None) -> Reading:
    """The readings of the two that share a grid. `n_axes` is the grid's, if that is known."""
    images = [image for image in images if len(image.grid) in ((n_axes,) if n_axes else (2, 3))]
    if not images:
        raise InputError(
            f"the image must have {n_axes or '2 or 3'} axes for its grid, and may have a last one "
            "for its bands" + ("" if n_axes else ". A point cloud needs positions")
        )
    readings, is_log = list(map(Reading._make, itertools.product(images, scores))), name == "logits"
    found: dict[int, list[Reading]] = {}
    for reading in readings:
        if (likeness := _likeness(reading.scores.grid, reading.image.grid)) is not None:
            found.setdefault(likeness, []).append(reading)
    shapes = (
        f"the {name} {tuple(scores[0].array.shape)}",
        f"the image {tuple(images[0].array.shape)}",
    )
    if not found:
        image, closest = min(readings, key=_distance)
        raise InputError(
            f"{shapes[0]} do not fit {shapes[1]}: read as the grids {closest.grid} and "
            f"{image.grid}, {checks.differences(closest.grid, image.grid)}. "
            "A coarser map must cover the same area"
        )
    reading, is_sure = _choose(found, is_log)
    if not (is_sure or n_axes or len(images) == 1) and _is_doubtful(reading, is_log):
        axes = scores[0].array.shape, images[0].array.shape
        volume = (
            f"As a volume, {checks.differences(*axes)}. " if len(reading.image.grid) == 2 else ""
        )
        raise InputError(
            f"{shapes[1]} with {shapes[0]} could be a picture or a volume. {volume}Check the "
            "shapes, or give a spacing for each axis of the grid"
        )
    return reading


def _distance(reading: Reading) -> tuple[float, ...]:
    image, scores = reading
    ratios = (abs(math.log(m / n)) for m, n in zip(scores.grid, image.grid, strict=False))
    is_odd = image.n_channels > _MANY_BANDS or min(image.grid) <= _FEW_BANDS
    return len(image.grid) != len(scores.grid), is_odd, sum(ratios), *_preference(reading)
