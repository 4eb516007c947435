"""Steps of kernels on the scores of one variable's states."""

import math

from crfkit._native.jit import Array, step


@step
def best_state(scores: Array, size: int) -> int:
    best = 0
    for state in range(1, size):
        best = state if scores[state] > scores[best] else best
    return best


@step
def exponentiate(scores: Array, size: int) -> float:
    """Turn scores into probabilities, and return log Z. If that is -inf, they are uniform."""
    peak, mass = scores[best_state(scores, size)], 0.0
    for state in range(size):
        scores[state] = math.exp(scores[state] - peak) if peak > -math.inf else 1.0
        mass += scores[state]
    for state in range(size):
        scores[state] /= mass
    return float(peak + math.log(mass))


@step
def draw_state(weights: Array, size: int, uniform: float) -> int:
    """A state in proportion to its weight, and never one whose weight is 0."""
    mass = 0.0
    for state in range(size):
        mass += weights[state]
    chosen, left = 0, uniform * mass
    for state in range(size):
        if weights[state] > 0 and left >= 0:
            chosen, left = state, left - weights[state]
    return chosen
