"""Forward-backward on rescaled probabilities: the fast path.

With e = exp(emissions) and T = exp(transitions), each less its maximum:

    forward    a[t] = ((a[t-1] @ T) * e[t] + floor) / c[t-1],  where c[t] = sum(a[t])
    backward   v[t] = e[t] * b[t] / c[t-1],  b[t-1] = T @ v[t],  b[last] = 1 / c[last]
    p(y[t] = j) = a[t, j] b[t, j],   p(y[t-1] = i, y[t] = j) = a[t-1, i] T[i, j] v[t, j]

Each step divides by the sum of the step before, which keeps that sum off the critical path.

Rescaling loses a path that underflows, and that path may win later. The floor exceeds anything
that underflow removes, so `a` bounds the truth from above, and the share of Z that stems from the
floor, sum(floor * b[t] / c[t-1]), bounds the error. A sequence where that share is not negligible
is left for `logspace`. Elsewhere a marginal below the bound is noise, and becomes exactly 0.
"""

import math

from crfkit._native.jit import Array, kernel, step
from crfkit._native.products import add_product
from crfkit._native.vectors import (
    Tile,
    Vector,
    at,
    exp,
    filled,
    keep_above,
    lanes,
    largest,
    load,
    maximum,
    running_sums,
    store,
    total,
)

_STRIP = 8  # It divides every width.


@step
def _times_matrix(
    rows: Array, row: int, matrices: Array, matrix: int, column: int, tile: Tile
) -> Vector:
    """One tile of rows[row] @ matrices[matrix]. Several sums hide the latency of each addition."""
    n_labels, n_sums = matrices.shape[1], running_sums(rows, tile)
    sum0 = sum1 = sum2 = sum3 = filled(0, rows, tile)
    i = 0
    while i + n_sums <= n_labels:
        sum0 += at(rows, (row, i)) * load(matrices, (matrix, i, column), tile)
        if n_sums > 1:
            sum1 += at(rows, (row, i + 1)) * load(matrices, (matrix, i + 1, column), tile)
        if n_sums > 2:
            sum2 += at(rows, (row, i + 2)) * load(matrices, (matrix, i + 2, column), tile)
            sum3 += at(rows, (row, i + 3)) * load(matrices, (matrix, i + 3, column), tile)
        i += n_sums
    while i < n_labels:
        sum0 += at(rows, (row, i)) * load(matrices, (matrix, i, column), tile)
        i += 1
    return (sum0 + sum1) + (sum2 + sum3)


@kernel
def exponentiate(scores: Array, out: Array, shifts: Array, tile: Tile) -> None:
    """out = exp(scores - shifts), where shifts is each row's maximum. All -inf gives all 0."""
    width = scores.shape[1]
    for row in range(len(scores)):
        peak = filled(-math.inf, scores, tile)
        for column in range(0, width, lanes(tile)):
            peak = maximum(peak, load(scores, (row, column), tile))
        shifts[row] = largest(peak)
    # A loop of its own, so that one row's series overlaps with the next one's.
    for row in range(len(scores)):
        for column in range(0, width, lanes(tile)):
            store(out, (row, column), exp(load(scores, (row, column), tile) - at(shifts, row)))


@step
def _flip(steps: Array, flipped: Array) -> None:
    """flipped[0] = steps[0].T, padded with 0. Strips of rows keep the reads in the cache."""
    n_labels, width = steps.shape[1:]
    for first in range(0, width, _STRIP):
        for i in range(n_labels):
            for j in range(first, first + _STRIP):
                flipped[0, i, j] = at(steps, (0, j, i)) if j < n_labels else 0


@step
def _forward(
    potentials: Array, steps: Array, first: int, length: int, floor: float, work: Array, tile: Tile
) -> None:
    """Fill a and 1 / c for the sequence that starts at token `first`."""
    alpha, inverse_sums = work[0], work[3]
    varying = len(steps) > 1
    one = inverse_sum = potentials.dtype.type(1)
    for t in range(length):
        mass = filled(0, potentials, tile)
        for column in range(0, potentials.shape[1], lanes(tile)):
            values = load(potentials, (first + t, column), tile)
            if t > 0:
                values *= _times_matrix(alpha, t - 1, steps, (first + t) * varying, column, tile)
            values = (values + floor) * inverse_sum
            store(alpha, (t, column), values)
            mass += values
        inverse_sum = one / total(mass)
        inverse_sums[t, 0] = inverse_sum


@step
def _backward(
    potentials: Array,
    steps: Array,
    flipped: Array,
    first: int,
    length: int,
    work: Array,
    tile: Tile,
) -> float:
    """Fill b and v, and return the sum of b[t] / c[t-1]."""
    beta, arriving, inverse_sums = work[1], work[2], work[3]
    n_labels, width = steps.shape[1:]
    exposure = filled(0, potentials, tile)
    for column in range(0, width, lanes(tile)):
        store(beta, (length - 1, column), exposure + at(inverse_sums, (length - 1, 0)))
    for t in range(length - 1, 0, -1):
        for column in range(0, width, lanes(tile)):
            values = load(beta, (t, column), tile) * at(inverse_sums, (t - 1, 0))
            exposure += values
            store(arriving, (t, column), values * load(potentials, (first + t, column), tile))
        if len(steps) == 1:
            for column in range(0, width, lanes(tile)):
                store(beta, (t - 1, column), _times_matrix(arriving, t, flipped, 0, column, tile))
            continue
        for column in range(0, width, lanes(tile)):
            store(beta, (t - 1, column), filled(0, beta, tile))
        for i in range(n_labels):  # Transposing a matrix for one use would cost more than this.
            values = filled(0, beta, tile)
            for column in range(0, width, lanes(tile)):
                row = load(steps, (first + t, i, column), tile)
                values += row * load(arriving, (t, column), tile)
            beta[t - 1, i] = total(values)
    for column in range(0, width, lanes(tile)):
        exposure += load(beta, (0, column), tile)
    return float(total(exposure))


@step
def _node_marginals(
    nodes: Array, first: int, length: int, weight: float, noise: float, work: Array, tile: Tile
) -> None:
    """Write weight * a * b, and weigh v alike. Dividing by the sum undoes rounding drift."""
    alpha, beta, arriving = work[0], work[1], work[2]
    for t in range(length):
        mass = filled(0, nodes, tile)
        for column in range(0, nodes.shape[1], lanes(tile)):
            mass += load(alpha, (t, column), tile) * load(beta, (t, column), tile)
        scale = weight / total(mass)
        for column in range(0, nodes.shape[1], lanes(tile)):
            values = load(alpha, (t, column), tile) * load(beta, (t, column), tile)
            store(nodes, (first + t, column), keep_above(values, noise) * scale)
            store(arriving, (t, column), load(arriving, (t, column), tile) * scale)


@step
def _edge_marginals(
    edges: Array, steps: Array, first: int, length: int, noise: float, work: Array, tile: Tile
) -> None:
    """`noise` has the sign of the weight in v, which may be negative."""
    alpha, arriving = work[0], work[2]
    varying, sign = len(steps) > 1, -1 if noise < 0 else 1
    for t in range(1, length):
        for i in range(steps.shape[1]):
            for column in range(0, steps.shape[2], lanes(tile)):
                values = load(steps, ((first + t) * varying, i, column), tile)
                values *= load(arriving, (t, column), tile) * at(alpha, (t - 1, i))
                store(edges, (first + t, i, column), keep_above(values * sign, abs(noise)) * sign)


@kernel
def forward_backward(
    offsets: Array,
    nodes: Array,
    node_shifts: Array,
    steps: Array,
    step_shifts: Array,
    flipped: Array,
    weights: Array,
    floor: float,
    tolerance: float,
    work: Array,
    edges: Array,
    log_partitions: Array,
    tile: Tile,
) -> int:
    """Replace e in `nodes` by weighted marginals, and write log Z. Count those left as NaN.

    `steps` is T, once or once a token, and `flipped` has room for one T. With a matrix a
    token, `edges` gets weighted marginals. With one matrix it gets their sum, still to be
    multiplied by T. With none it is skipped. `work` has the shape (4, longest sequence, width).
    """
    varying = len(steps) > 1
    if len(steps) == 1:
        _flip(steps, flipped)
    n_uncertain = 0
    for sequence in range(len(offsets) - 1):
        first = offsets[sequence]
        length = offsets[sequence + 1] - first
        log_partitions[sequence] = 0.0
        if length == 0:
            continue
        _forward(nodes, steps, first, length, floor, work, tile)
        error = floor * _backward(nodes, steps, flipped, first, length, work, tile)
        if not error < tolerance:
            log_partitions[sequence] = math.nan
            n_uncertain += 1
            continue

        log_partition, product = 0.0, 1.0
        for t in range(length):
            log_partition += node_shifts[first + t]
            if t > 0:
                log_partition += step_shifts[(first + t) * varying]
            product *= work[3, t, 0]
            if not 1e-40 < product < 1e40 or t == length - 1:
                log_partition -= math.log(product)
                product = 1.0
        log_partitions[sequence] = log_partition

        weight = weights[sequence]
        _node_marginals(nodes, first, length, weight, 2 * error, work, tile)
        if len(edges) == 1:
            add_product(work[0].T, work[2, 1:], edges[0], steps.shape[1], length - 1, tile)
        elif len(edges) > 1:
            _edge_marginals(edges, steps, first, length, 2 * error * weight, work, tile)
    return n_uncertain
