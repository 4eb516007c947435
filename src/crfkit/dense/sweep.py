"""One mean-field update in one pass over the points: slice, softmax, and the next splat."""

import math
from typing import NamedTuple

import numpy as np

from crfkit._native.jit import Array, kernel, step
from crfkit._native.vectors import (
    Tile,
    Vector,
    at,
    exp,
    filled,
    is_above,
    lanes,
    load,
    maximum,
    prefetch,
    store,
)
from crfkit.dense.embedding import BLOCK
from crfkit.dense.transfer import Band, read_block, slice_block, splat_block, write_block

RUN = (0,) * 4
"""The tile of points that arithmetic on planes takes at a time."""

_TINY = np.float32(1e-37)


class Unary(NamedTuple):
    values: Array
    """P as (classes, points), up to a factor for each point."""
    floor: float
    """No class counts as less probable than this times its point's likeliest."""
    is_log: bool = False
    """Whether the values are log P instead, which a sweep takes with no floor."""


class State(NamedTuple):
    marginals: Array
    labels: Array
    confidences: Array
    """The marginal of each point's label."""


@step
def highest(planes: Array, i: int) -> Vector:
    top = filled(-math.inf, planes, RUN)
    for k in range(len(planes)):
        top = maximum(load(planes, (k, i), RUN), top)
    return top


@step
def read_presence(valid: Array, block: int, present: Array) -> None:
    is_valid = valid[block * BLOCK : (block + 1) * BLOCK]
    for i in range(len(is_valid)):
        present[i] = is_valid[i]
    present[len(is_valid) :] = 0


@step
def read_priors(unary: Unary, valid: Array, block: int, priors: Array, present: Array) -> None:
    """A block's floored P, with the largest 1, and a 1 in `present` for each point that counts.

    What a masked point holds, even NaN, comes out as some finite P.
    """
    read_presence(valid, block, present)
    read_block(unary.values, block, priors)
    for i in range(0, BLOCK, lanes(RUN)):
        if unary.is_log:
            top = highest(priors, i)
            for k in range(len(priors)):
                store(priors, (k, i), exp(load(priors, (k, i), RUN) - top))
        scale = load(present, i, RUN) / maximum(highest(priors, i), _TINY)
        for k in range(len(priors)):
            prior = maximum(load(priors, (k, i), RUN) * scale, np.float32(unary.floor))
            store(priors, (k, i), prior)


@step
def _softmax(scores: Array, priors: Array, lowest: float, present: Array, labels: Array) -> None:
    """scores = priors * exp(scores), normalised. `present` becomes the largest marginal."""
    for i in range(0, BLOCK, lanes(RUN)):
        top = highest(scores, i)
        total = best = label = filled(0, scores, RUN)
        for k in range(len(scores)):
            gap = maximum(load(scores, (k, i), RUN) - top, np.float32(lowest))
            value = load(priors, (k, i), RUN) * exp(gap)
            store(scores, (k, i), value)
            label = maximum(is_above(value, best) * np.float32(k), label)
            total, best = total + value, maximum(value, best)
        scale = load(present, i, RUN) / total
        for k in range(len(scores)):
            store(scores, (k, i), load(scores, (k, i), RUN) * scale)
        store(present, i, best * scale)
        store(labels, i, label)


@step
def _add_block(planes: Array, first: int, count: int, scores: Array) -> None:
    for k in range(len(planes)):
        for i in range(count):
            scores[k, i] += at(planes, (k, first + i))


@kernel
def sweep(
    band: Band,
    unary: Unary,
    valid: Array,
    local_scores: Array,
    state: State,
    slices: bool,
    splats: bool,
    tile: Tile,
) -> tuple[int, float]:
    """marginals ∝ P exp(sliced + `local_scores`), which may be empty or the marginals' own array.

    It returns how many labels changed, and the summed change in their confidence.
    """
    n_classes, n_points = unary.values.shape
    scores, priors = band.planes[:n_classes], band.spare[:n_classes]
    confidences, labels, drift = band.spare[-1], band.spare[-2], band.spare[-3]
    # A class this far behind is negligible, and further on lie subnormal numbers, which are slow.
    lowest, n_changed = -40.0 if unary.is_log else math.log(unary.floor) - 25, 0
    drift[:], priors[:] = 0, 1
    for block in range(band.first_block, band.last_block):
        first = block * BLOCK
        count = min(BLOCK, n_points - first)
        for i in range(first + BLOCK, first + 2 * BLOCK, 16):
            prefetch(state.labels, i)
            prefetch(state.confidences, i)
        if slices:
            slice_block(band, block, state.marginals if splats else unary.values, tile)
        else:
            scores[:] = 0
        _add_block(local_scores, first, count, scores)
        if unary.is_log:
            read_presence(valid, block, confidences)
            _add_block(unary.values, first, count, scores)
        else:
            read_priors(unary, valid, block, priors, confidences)
        _softmax(scores, priors, lowest, confidences, labels)
        write_block(scores, block, state.marginals)
        for i in range(count):
            point = np.uint64(first + i)
            label = np.int32(labels[i] if confidences[i] > 0 else np.float32(-1))
            n_changed += label != state.labels[point]
            drift[i] += abs(confidences[i] - state.confidences[point])
            state.labels[point], state.confidences[point] = label, confidences[i]
        if splats:
            splat_block(band, block, unary.values, tile)
    total = 0.0
    for i in range(BLOCK):
        total += drift[i]
    return n_changed, total
