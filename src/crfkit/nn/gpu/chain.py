"""The chain's kernels. A row of the batch is one program, which keeps its labels in registers.

With a the log weights of the prefixes up to the last unmasked position, position t stores

    before[t] = a        incoming[t, j] = log sum_i exp(a[i] + transitions[i, j])

and then a = incoming[t] + emissions[t]. So exp(before[t, i] + transitions[i, j] - incoming[t, j])
is p(previous label i | label j), which is all that the way back needs. Sums of scores are float64,
so that a path can fall far behind and still win, and exponentials have the scores' own type.

`previous[t]` is the gold label before t, or 0 without labels; or FIRST or MASKED. Transitions come
in blocks of BLOCK rows, since 512 x 512 do not fit in registers. WIDTH is K, rounded up.
"""

import triton
import triton.language as tl

FIRST, MASKED, SKIP = tl.constexpr(-1), tl.constexpr(-2), tl.constexpr(-100)
INF = tl.constexpr(float("inf"))


@triton.jit
def _block_of(values, block, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    """One block of a vector, without a trip through memory."""
    if WIDTH == BLOCK:
        part = values
    else:
        is_own = tl.arange(0, WIDTH // BLOCK)[:, None] == block
        part = tl.sum(tl.where(is_own, tl.reshape(values, (WIDTH // BLOCK, BLOCK)), 0.0), 0)
    return part


@triton.jit
def _finite(values):
    return tl.where(values == -INF, 0.0, values)


@triton.jit
def _below(indices, n_labels, is_live):
    """A mask for loading. The interpreter cannot make one from a scalar condition with `&`."""
    return indices < tl.where(is_live, n_labels, 0)


@triton.jit
def _steps(matrix, sources, targets, n_labels, is_live):
    inside = (sources[:, None] < n_labels) & _below(targets, n_labels, is_live)[None, :]
    return tl.load(matrix + sources[:, None] * n_labels + targets[None, :], inside, -INF)


@triton.jit
def _shares(before, incoming, steps):
    """p(previous label | label)"""
    return tl.exp((before[:, None] + steps - _finite(incoming)[None, :]).to(steps.dtype))


@triton.jit
def forward(
    emissions,
    transitions,
    start,
    end,
    mask,
    labels,
    before,
    incoming,
    previous,
    last,
    summary,
    length,
    n_labels,
    IS_VARYING: tl.constexpr,
    IS_MAXIMUM: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """`last` gets p(last label) or, if IS_MAXIMUM, the best score that ends in each label.

    `summary` gets the row's loss or log Z, its number of positions, and whether it is at fault.
    """
    row, own = tl.program_id(0).to(tl.int64), tl.arange(0, WIDTH)
    is_label = own < n_labels
    dtype: tl.constexpr = emissions.dtype.element_ty
    starts, ends = tl.load(start + own, is_label, -INF), tl.load(end + own, is_label, -INF)
    is_sound = (starts < INF) & (ends < INF)
    steps_are_sound = tl.full((BLOCK, WIDTH), 1, tl.int1)
    prefixes, gold = tl.zeros((WIDTH,), tl.float64), tl.zeros((WIDTH,), tl.float64)
    shifts, gold_steps = tl.zeros((), tl.float64), tl.zeros((), tl.float64)
    count, earlier = tl.zeros((), tl.int32), tl.full((), FIRST, tl.int32)
    n_faults = tl.zeros((), tl.int32)
    for t in range(length):
        place, is_kept, label = row * length + t, count >= 0, tl.zeros((), tl.int32)
        if labels is not None:
            given = tl.load(labels + place)
            is_kept = given != SKIP
        if mask is not None:
            flag = tl.load(mask + place)
            is_kept = flag != 0
            n_faults += tl.where(flag >= 0, 0, 1)
        if labels is not None:
            is_known = (given >= 0) & (given < n_labels)
            n_faults += tl.where(is_known, 0, tl.where(is_kept, 1, 0))
            label = tl.where(is_known, given, 0).to(tl.int32)
        is_step = is_kept & (earlier >= 0)
        matrix = transitions
        if IS_VARYING:
            matrix = transitions + place * n_labels * n_labels

        peaks, sums = tl.full((WIDTH,), -INF, tl.float64), tl.zeros((WIDTH,), dtype)
        for block in range(WIDTH // BLOCK):
            steps = _steps(matrix, block * BLOCK + tl.arange(0, BLOCK), own, n_labels, is_step)
            steps_are_sound &= steps < INF
            scores = _block_of(prefixes, block, WIDTH, BLOCK)[:, None] + steps
            higher = tl.maximum(peaks, tl.max(scores, 0))
            if not IS_MAXIMUM:
                terms = tl.exp((scores - _finite(higher)[None, :]).to(dtype))
                sums = sums * tl.exp((peaks - _finite(higher)).to(dtype)) + tl.sum(terms, 0)
            peaks = higher
        if not IS_MAXIMUM:
            peaks += tl.log(sums)
        arriving = tl.where(is_step, peaks, starts.to(tl.float64))
        cells = place * n_labels + own
        tl.store(before + cells, prefixes, is_label)
        tl.store(incoming + cells, arriving, is_label)
        tl.store(previous + place, tl.where(is_kept, earlier, MASKED))

        nodes = tl.load(emissions + cells, _below(own, n_labels, is_kept), -INF).to(tl.float64)
        is_sound &= nodes < INF
        shift = _finite(tl.max(nodes, 0))  # Set aside, or a huge one would absorb all other scores.
        nodes -= shift
        shifts += shift
        prefixes = tl.where(is_kept, arriving + nodes, prefixes)
        if labels is not None:
            is_gold = own == tl.where(is_kept, label, -1)
            gold += tl.where(is_gold, nodes + tl.where(is_step, 0.0, starts), 0.0)
            gold_steps += tl.load(matrix + earlier * n_labels + label, is_step, 0.0)
        earlier = tl.where(is_kept, label, earlier)
        count += tl.where(is_kept, 1, 0)

    prefixes += ends
    value = tl.max(prefixes, 0)
    if not IS_MAXIMUM:
        value += tl.log(tl.sum(tl.exp(prefixes - _finite(value)), 0))
        prefixes = tl.exp(prefixes - _finite(value))
    tl.store(last + row * n_labels + own, prefixes, is_label)
    if labels is not None:
        value -= tl.sum(gold + tl.where(own == earlier, ends, 0.0), 0) + gold_steps
    else:
        value += shifts
    are_sound = tl.min(is_sound.to(tl.int32), 0) * tl.min(
        tl.min(steps_are_sound.to(tl.int32), 0), 0
    )
    is_at_fault = (are_sound == 0) | (n_faults > 0) | ((count > 0) & ((tl.abs(value) < INF) == 0))
    if labels is not None:
        value = tl.maximum(value, 0.0)  # Rounding can go below.
    tl.store(summary + 3 * row, tl.where(count > 0, value, 0.0))
    tl.store(summary + 3 * row + 1, count.to(tl.float64))
    tl.store(summary + 3 * row + 2, is_at_fault.to(tl.float64))


@triton.jit
def backward(
    transitions,
    before,
    incoming,
    previous,
    last,
    marginals,
    length,
    n_labels,
    IS_VARYING: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Each position's marginals, from those of the unmasked one after it."""
    row, own = tl.program_id(0).to(tl.int64), tl.arange(0, WIDTH)
    is_label = own < n_labels
    dtype: tl.constexpr = marginals.dtype.element_ty
    current = tl.load(last + row * n_labels + own, is_label, 0.0).to(dtype)
    for done in range(length):
        place = row * length + (length - 1 - done)
        earlier, first = tl.load(previous + place), place * n_labels
        tl.store(marginals + first + own, tl.where(earlier == MASKED, 0.0, current), is_label)
        matrix = transitions
        if IS_VARYING:
            matrix = transitions + first * n_labels
        arriving = tl.load(incoming + first + own, is_label, 0.0)
        blocks = tl.zeros((WIDTH // BLOCK, BLOCK), dtype)
        for block in range(WIDTH // BLOCK):
            sources = block * BLOCK + tl.arange(0, BLOCK)
            steps = _steps(matrix, sources, own, n_labels, earlier >= 0)
            prefixes = tl.load(before + first + sources, sources < n_labels, -INF)
            part = tl.sum(_shares(prefixes, arriving, steps) * current[None, :], 1)
            blocks = tl.where(tl.arange(0, WIDTH // BLOCK)[:, None] == block, part[None, :], blocks)
        sums = tl.reshape(blocks, (WIDTH,))
        current = tl.where(earlier >= 0, sums / tl.sum(sums, 0), current)


@triton.jit
def gradients(
    transitions,
    labels,
    before,
    incoming,
    previous,
    marginals,
    weights,
    in_emissions,
    in_transitions,
    in_ends,
    length,
    n_labels,
    IS_VARYING: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Expected less gold counts, times the row's weight, for one block of labels.

    Shared transitions, and `in_ends` (rows, 2, K), get each row's own sum.
    """
    row, own = tl.program_id(0).to(tl.int64), tl.arange(0, WIDTH)
    sources = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    dtype: tl.constexpr = marginals.dtype.element_ty
    is_label, is_source = own < n_labels, sources < n_labels
    pairs, is_pair = (
        sources[:, None] * n_labels + own[None, :],
        is_source[:, None] & is_label[None, :],
    )
    weight, total = tl.load(weights + row).to(dtype), tl.zeros((BLOCK, WIDTH), dtype)
    in_start, in_end = tl.zeros((BLOCK,), dtype), tl.zeros((BLOCK,), dtype)
    for t in range(length):
        place = row * length + t
        earlier, first, label = (
            tl.load(previous + place),
            place * n_labels,
            tl.full((), -1, tl.int64),
        )
        if labels is not None:
            label = tl.load(labels + place)
        nodes = tl.load(marginals + first + sources, is_source, 0.0) - (sources == label).to(dtype)
        nodes = tl.where(earlier == MASKED, 0.0, nodes * weight)
        tl.store(in_emissions + first + sources, nodes, is_source)
        in_start = tl.where(earlier == FIRST, nodes, in_start)
        in_end = tl.where(earlier == MASKED, in_end, nodes)

        matrix = transitions
        if IS_VARYING:
            matrix = transitions + first * n_labels
        steps = _steps(matrix, sources, own, n_labels, earlier >= 0)
        prefixes = tl.load(before + first + sources, is_source, -INF)
        shares = _shares(prefixes, tl.load(incoming + first + own, is_label, 0.0), steps)
        edges = shares * tl.load(marginals + first + own, is_label, 0.0)[None, :]
        edges -= ((sources == earlier)[:, None] & (own == label)[None, :]).to(dtype)
        if IS_VARYING:
            tl.store(in_transitions + first * n_labels + pairs, edges * weight, is_pair)
        else:
            total += edges
    if not IS_VARYING:
        tl.store(in_transitions + row * n_labels * n_labels + pairs, total * weight, is_pair)
    tl.store(in_ends + 2 * row * n_labels + sources, in_start, is_source)
    tl.store(in_ends + (2 * row + 1) * n_labels + sources, in_end, is_source)


@triton.jit
def backtrace(
    transitions,
    before,
    previous,
    last,
    path,
    length,
    n_labels,
    IS_VARYING: tl.constexpr,
    WIDTH: tl.constexpr,
):
    """Finding the one back pointer that is needed costs K, and recording them all K²."""
    row, own = tl.program_id(0).to(tl.int64), tl.arange(0, WIDTH)
    is_label = own < n_labels
    label = _best(tl.load(last + row * n_labels + own, is_label, -INF), n_labels)
    for done in range(length):
        place = row * length + (length - 1 - done)
        earlier, first = tl.load(previous + place), place * n_labels
        tl.store(path + place, tl.where(earlier == MASKED, SKIP, label).to(tl.int64))
        matrix = transitions
        if IS_VARYING:
            matrix = transitions + first * n_labels
        column = tl.load(matrix + own * n_labels + label, _below(own, n_labels, earlier >= 0), -INF)
        best = _best(tl.load(before + first + own, is_label, -INF) + column, n_labels)
        label = tl.where(earlier >= 0, best, label)


@triton.jit
def _best(scores, n_labels):
    """A label, even among NaNs."""
    return tl.minimum(tl.maximum(tl.argmax(scores, 0), 0), n_labels - 1).to(tl.int32)
