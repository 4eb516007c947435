"""The passes that L-BFGS makes over its vectors, each on one span of them.

`history` holds steps, gradient changes and the slope as rows, in the variables x / scale. Its
width, like the length of every vector here, is a multiple of `MULTIPLE`.
"""

import numpy as np

from crfkit._native.jit import Array, kernel
from crfkit._native.vectors import filled, lanes, load, maximum, store, total

MULTIPLE = 64
SLOPE = 0
"""The row of `history` with the gradient, or with OWL-QN's pseudo-gradient."""

_TILE = (0,) * (MULTIPLE // 8)
_BLOCK = 2048  # Sums are float32 within a block, and float64 across blocks.


@kernel
def record(
    first: int,
    last: int,
    x: Array,
    new_x: Array,
    gradient: Array,
    new_gradient: Array,
    scale: Array,
    l1: np.float32,
    l2: np.float32,
    history: Array,
    row: int,
    products: Array,
) -> None:
    """Store the step in `row`, the gradient's change in `row + 1`, and the new slope.

    Add the dot products of each row with that change and with the slope to `products`.
    """
    zero, two = np.float32(0), np.float32(2)
    steps, changes, slopes = history[row], history[row + 1], history[SLOPE]
    for start in range(first, last, _BLOCK):
        end = min(start + _BLOCK, last)
        for i in range(np.uint64(start), np.uint64(end)):
            moved = new_x[i] - x[i]
            steps[i] = moved / scale[i]
            changes[i] = (new_gradient[i] - gradient[i] + two * l2 * moved) * scale[i]
        for i in range(np.uint64(start), np.uint64(end)):
            smooth = new_gradient[i] + two * l2 * new_x[i]
            pull = min(max(-smooth, -l1), l1)  # At 0, the penalty cancels as much as it can.
            pull = l1 if new_x[i] > zero else pull
            pull = -l1 if new_x[i] < zero else pull
            slopes[i] = (smooth + pull) * scale[i]
        for other in range(len(products)):
            with_change = with_slope = filled(0, history, _TILE)
            for j in range(start, end, lanes(_TILE)):
                values = load(history, (other, j), _TILE)
                with_change += values * load(changes, j, _TILE)
                with_slope += values * load(slopes, j, _TILE)
            products[other, 0] += total(with_change)
            products[other, 1] += total(with_slope)


@kernel
def combine(first: int, last: int, history: Array, coefficients: Array, direction: Array) -> None:
    """direction = coefficients @ history"""
    for start in range(first, last, _BLOCK):
        for row in range(len(coefficients)):
            for j in range(start, min(start + _BLOCK, last), lanes(_TILE)):
                values = load(history, (row, j), _TILE) * coefficients[row]
                store(direction, j, values + load(direction, j, _TILE) if row else values)


@kernel
def try_step(
    first: int,
    last: int,
    x: Array,
    direction: Array,
    length: np.float32,
    slopes: Array,
    scale: Array,
    in_orthant: bool,
    only_downhill: bool,
    new_x: Array,
    sums: Array,
) -> None:
    """Move along the direction. Add |new_x|_1, |new_x|² and the predicted change to `sums`.

    `in_orthant` is OWL-QN's rule: no weight crosses 0, and none leaves it uphill. With
    `only_downhill`, no other weight moves uphill either.
    """
    zero = np.float32(0)
    for start in range(first, last, _BLOCK):
        end = min(start + _BLOCK, last)
        for i in range(np.uint64(start), np.uint64(end)):
            is_downhill = ((direction[i] > zero) != (slopes[i] > zero)) & (slopes[i] != zero)
            is_held = in_orthant & (only_downhill | (x[i] == zero)) & ~is_downhill
            value = x[i] + (zero if is_held else length * direction[i] * scale[i])
            new_x[i] = zero if in_orthant & (value * x[i] < zero) else value
        sizes = squares = predicted = filled(0, x, _TILE)
        for j in range(start, end, lanes(_TILE)):
            values = load(new_x, j, _TILE)
            sizes += maximum(values, 0 - values)
            squares += values * values
            step = (values - load(x, j, _TILE)) / load(scale, j, _TILE)
            predicted += step * load(slopes, j, _TILE)
        sums[0] += total(sizes)
        sums[1] += total(squares)
        sums[2] += total(predicted)
