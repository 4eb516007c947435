"""Solving a large grid as overlapping tiles, blended where they meet.

Each tile is solved with a margin of context, which is then dropped. It also runs a little into
the next tile on each axis, and fades out there as that one fades in. Only those strips are held.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from crfkit._native.jit import Array
from crfkit.dense.layers import Window, extent

_FADE = 32
_ALIGNMENT = 128  # Files' own blocks are multiples of this, and are best written whole.


class Tiling(NamedTuple):
    steps: Sequence[int]
    margins: Sequence[int]


def within(shape: Sequence[int], margins: Sequence[int], n_points: float) -> Tiling:
    """Tiles of at most `n_points`, margins included. A margin is at most a fifth of its side."""
    steps, fitted = list(shape), list(margins)
    by_size = sorted(range(len(shape)), key=lambda axis: shape[axis])
    for done, axis in enumerate(by_size):
        side = min(shape[axis], max(4, int(n_points ** (1 / (len(shape) - done)))))
        n_points /= side
        if side < shape[axis]:
            fitted[axis] = min(margins[axis], side // 5)
            step = side - 2 * fitted[axis] - min(_FADE, fitted[axis])
            steps[axis] = step - step % _ALIGNMENT if step > 3 * _ALIGNMENT else step
    return Tiling(steps, fitted)


class Span(NamedTuple):
    """A tile on one axis."""

    own: slice
    solved: slice
    weights: Array
    """From the start of `own` to the end of the fade into the next tile."""


def _spans(region: slice, step: int, margin: int) -> list[Span]:
    fade, spans = min(_FADE, margin, step), []
    rising = (np.arange(fade, dtype=np.float32) + 0.5) / max(fade, 1)
    for start in range(region.start, region.stop, step):
        weights = (
            np.concatenate([np.ones(step, np.float32), 1 - rising])
            if start + step < region.stop
            else np.ones(region.stop - start, np.float32)
        )
        if start > region.start:
            weights[:fade] = rising[: len(weights)]
        solved = slice(
            max(region.start, start - margin), min(region.stop, start + step + fade + margin)
        )
        own = slice(start, min(start + step, region.stop))
        spans.append(Span(own, solved, weights[: region.stop - start]))
    return spans


def spans_by_axis(region: Window, tiling: Tiling) -> list[list[Span]]:
    return list(map(_spans, region, *tiling))


def solved_window(spans: list[Span]) -> Window:
    return tuple(span.solved for span in spans)


def faded_pieces(spans: list[Span], values: Array) -> dict[tuple[int, ...], Array]:
    """What a tile's values add to its own window, and to those one step ahead on some axes."""
    for axis, (own, solved, weights) in enumerate(spans, 1):
        values = np.moveaxis(values, axis, -1)[..., own.start - solved.start :][..., : len(weights)]
        fading = np.flatnonzero(weights < 1)
        values[..., fading] *= weights[fading]
        values = np.moveaxis(values, -1, axis)
    pieces, sizes = {}, extent(tuple(span.own for span in spans))
    for ahead in itertools.product((0, 1), repeat=len(spans)):
        piece = values[
            :, *(slice(n, None) if a else slice(n) for a, n in zip(ahead, sizes, strict=True))
        ]
        if piece.size:
            pieces[ahead] = piece.copy()
    return pieces


def sources(index: tuple[int, ...]) -> Iterator[tuple[tuple[int, ...], tuple[int, ...]]]:
    """Each step ahead that leads to this tile, and the tile it leads from. Its own is first."""
    for ahead in itertools.product(*(range(min(i, 1) + 1) for i in index)):
        yield ahead, tuple(i - a for i, a in zip(index, ahead, strict=True))


def blend(pieces: Sequence[Any], in_place: bool = False) -> Array:
    """The sum of a window's own piece and the others, which may be None."""
    total: Array = pieces[0] if in_place else pieces[0].copy()
    for strip in pieces[1:]:
        if strip is not None:
            total[tuple(map(slice, strip.shape))] += strip
    return total


def blended(
    region: Window, tiling: Tiling, solve: Callable[[Window], Array]
) -> Iterator[tuple[Window, Array]]:
    """Windows that cover `region` once, each with its blend of `solve`'s (classes, *window)."""
    axes, waiting = spans_by_axis(region, tiling), {}
    for index in itertools.product(*map(range, map(len, axes))):
        spans = [axis[i] for axis, i in zip(axes, index, strict=True)]
        waiting[index] = faded_pieces(spans, solve(solved_window(spans)))
        pieces = [waiting[source].pop(ahead, None) for ahead, source in sources(index)]
        yield tuple(span.own for span in spans), blend(pieces, in_place=True)
        del pieces
