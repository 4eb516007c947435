"""The gradient of an expectation, which is what marginals and entropy pass back.

With f(y) = sum g[t, y[t]] + sum h[y[t-1], y[t]], the derivative of E[f] with respect to a score is
the covariance of f with the event that y takes that score. Given P[t](i | j) = p(y[t-1] = i |
y[t] = j) and the marginals p:

    forward    F[t, j] = g[t, j] + sum_i P[t](i | j) (F[t-1, i] + h[i, j])
    backward   D[t-1, i] = sum_j P[t](i | j) (D[t, j] + p[t, j] (g[t, j] + h[i, j]))

F is the expected gain up to t, and D is p times the expected gain after t, less p E[f]. A label's
covariance is p F + D. P comes from float64 log space, at K² exponentials a step, for any scores.
"""

import math

from crfkit._native.jit import Array, kernel, step
from crfkit._native.vectors import Tile, at, exp, filled, lanes, load, maximum, store, total

type _Pair = tuple[Array, Array]  # For labels, and for transitions.


@step
def _forward(scores: _Pair, gains: _Pair, first: int, length: int, work: Array, tile: Tile) -> None:
    """Fill log alpha, the same before a token's emission, and F."""
    (emissions, transitions), (g, h) = scores, gains
    log_alpha, arrival, before, masses = work[0], work[1], work[2], work[3]
    n_labels, width = transitions.shape[1:]
    for j in range(width):
        log_alpha[0, j], before[0, j] = emissions[first, j], g[first, j]
    for t in range(1, length):
        matrix = (first + t) * (len(transitions) > 1)
        for column in range(0, width, lanes(tile)):
            peak = filled(-math.inf, work, tile)
            for i in range(n_labels):
                row = load(transitions, (matrix, i, column), tile)
                peak = maximum(peak, row + at(log_alpha, (t - 1, i)))
            mass = gain = filled(0, work, tile)
            for i in range(n_labels):
                row = load(transitions, (matrix, i, column), tile)
                share = exp(row + at(log_alpha, (t - 1, i)) - peak)
                mass += share
                gain += share * (load(h, (matrix, i, column), tile) + at(before, (t - 1, i)))
            mass = maximum(mass, 1)  # It is less only for a label that nothing reaches.
            store(before, (t, column), gain / mass + load(g, (first + t, column), tile))
            store(arrival, (t, column), peak)
            store(masses, (t, column), mass)
        for j in range(n_labels):
            arrival[t, j] += math.log(masses[t, j])
            log_alpha[t, j] = arrival[t, j] + emissions[first + t, j]


@step
def _start_backward(length: int, n_labels: int, weight: float, work: Array) -> None:
    """Clear p and D, and fill their last rows."""
    log_alpha, before = work[0, length - 1], work[2, length - 1]
    for t in range(length):
        for j in range(work.shape[2]):
            work[3, t, j] = work[4, t, j] = 0
    marginals, after = work[3, length - 1], work[4, length - 1]
    peak, mass, expected = -math.inf, 0.0, 0.0
    for j in range(n_labels):
        peak = max(peak, log_alpha[j])
    for j in range(n_labels):
        marginals[j] = math.exp(log_alpha[j] - peak)
        mass += marginals[j]
        expected += marginals[j] * before[j]
    for j in range(n_labels):
        marginals[j] *= weight / mass
        after[j] = -marginals[j] * expected / mass


@kernel
def covariances(
    offsets: Array,
    scores: _Pair,
    gains: _Pair,
    weights: Array,
    work: Array,
    nodes: Array,
    edges: Array,
    tile: Tile,
) -> None:
    """Add weighted covariances to zeroed `nodes` and `edges`. `work` is (5, longest, width)."""
    (_, transitions), (g, h) = scores, gains
    log_alpha, arrival, before, marginals, after = work[0], work[1], work[2], work[3], work[4]
    n_labels, width = transitions.shape[1:]
    for sequence in range(len(offsets) - 1):
        first = offsets[sequence]
        length = offsets[sequence + 1] - first
        if length == 0:
            continue
        _forward(scores, gains, first, length, work, tile)
        _start_backward(length, n_labels, weights[sequence], work)
        for t in range(length - 1, 0, -1):
            matrix = (first + t) * (len(transitions) > 1)
            for i in range(n_labels):
                mass = gain = filled(0, work, tile)
                for column in range(0, width, lanes(tile)):
                    cell, here = (matrix, i, column), (t, column)
                    terms = load(transitions, cell, tile) + at(log_alpha, (t - 1, i))
                    share = exp(terms - load(arrival, here, tile))
                    pair = share * load(marginals, here, tile)
                    later = pair * (load(g, (first + t, column), tile) + load(h, cell, tile))
                    later += share * load(after, here, tile)
                    mass += pair
                    gain += later
                    covariance = later + pair * at(before, (t - 1, i))
                    store(edges, cell, load(edges, cell, tile) + covariance)
                marginals[t - 1, i], after[t - 1, i] = total(mass), total(gain)
        for t in range(length):
            for j in range(n_labels):
                nodes[first + t, j] = marginals[t, j] * before[t, j] + after[t, j]
