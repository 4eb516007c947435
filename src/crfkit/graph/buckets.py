"""The passes over a junction tree that has one clique, or *bucket*, for each variable v.

    upward      message[S] = sum over v of the product of the bucket's inputs, for its separator S
    downward    p(v, S) = that product * p(S) / message[S], summed onto each input's variables

An input is a variable's table, a factor's, or a child's message. Only messages are stored. A clique
is made a *block* at a time: for one state of v and of the *outer* variables of S, all states of the
inner ones. Inputs with no outer variable are multiplied once for all blocks, and those with no
inner variable are one number a block, so that only the few others cost a pass over the clique.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from crfkit._native.jit import Array, kernel, step
from crfkit._native.vectors import at, filled, lanes, load, total
from crfkit.graph.states import best_state, draw_state, exponentiate

PRODUCTS, LOGARITHMS, MAXIMA = range(3)
"""Potentials, which are quick; scores, which never underflow; and scores with max for sum."""
DONE, UNDERFLOW = -1, -2

_DEEPEST = -600.0  # The logarithm of the smallest product that is trusted.
_TILE = (0,) * 2
_SCALAR, _CONTIGUOUS, _SCATTERED = range(3)


class Buckets(NamedTuple):
    """Buckets are numbered in their order of elimination, and so are their variables."""

    sizes: Array
    separator_offsets: Array
    separators: Array
    message_offsets: Array
    input_offsets: Array
    starts: Array
    """Where each input's values start."""
    tables: Array
    """Each input's table, or after all of those its child."""
    axis_offsets: Array
    axes: Array
    strides: Array
    """The variables of each input, and their strides in it."""


class Work(NamedTuple):
    block: int
    """The most entries of a block, unless one variable has more."""
    positions: Array
    digits: Array
    strides: Array
    """For each input of a bucket: its stride for v, and then for each variable of S."""
    outer_inputs: Array
    """Rows of (input, kind, row of `indices`, present offset)."""
    indices: Array
    inner: Array
    sums: Array
    row: Array


@step
def _index_block(sizes: Array, axes: Array, strides: Array, out: Array) -> bool:
    """Each inner state's offset in an input. Return whether they are consecutive."""
    size, out[0], is_contiguous = 1, 0, True
    for axis in range(len(axes) - 1, -1, -1):
        is_contiguous &= strides[axis] == size
        for state in range(1, sizes[axes[axis]]):
            for i in range(size):
                out[state * size + i] = at(out, i) + state * strides[axis]
        size *= sizes[axes[axis]]
    return is_contiguous


@step
def _combine(target: Array, source: Array, indices: Array, kind: int, mode: int) -> None:
    if kind == _CONTIGUOUS and mode == PRODUCTS:
        for i in range(len(target)):
            target[i] *= source[i]
    elif mode == PRODUCTS:
        for i in range(len(target)):
            target[i] *= at(source, indices[i])
    else:
        for i in range(len(target)):
            target[i] += at(source, indices[i])


@step
def _scatter(source: Array, target: Array, indices: Array, kind: int) -> None:
    if kind == _CONTIGUOUS:
        for i in range(len(source)):
            target[i] += source[i]
    else:
        for i in range(len(source)):
            target[np.uint32(indices[i])] += source[i]


@kernel
def _open(buckets: Any, bucket: int, values: Array, mode: int, work: Any) -> tuple[int, int, int]:
    """Multiply the inner inputs. Count the outer axes, a block's entries and the other inputs."""
    axes = buckets.separators[
        buckets.separator_offsets[bucket] : buckets.separator_offsets[bucket + 1]
    ]
    n_outer, block, n_states = len(axes), 1, buckets.sizes[bucket]
    while n_outer and (block == 1 or block * buckets.sizes[axes[n_outer - 1]] <= work.block):
        n_outer -= 1
        block *= buckets.sizes[axes[n_outer]]
    work.positions[bucket] = 0
    for axis in range(len(axes)):
        work.positions[axes[axis]], work.digits[axis] = axis + 1, 0
    for i in range(n_states * block):
        work.inner[i] = mode == PRODUCTS
    first, count, n_rows = buckets.input_offsets[bucket], 0, 0
    for item in range(first, buckets.input_offsets[bucket + 1]):
        strides, has_outer, has_inner = work.strides[item - first], False, False
        for axis in range(len(axes) + 1):
            strides[axis] = 0
        for i in range(buckets.axis_offsets[item], buckets.axis_offsets[item + 1]):
            position = work.positions[buckets.axes[i]]
            strides[position] = buckets.strides[i]
            has_outer = has_outer | (0 < position <= n_outer)
            has_inner = has_inner | (position > n_outer)
        kind, indices = _SCALAR, work.indices[n_rows]
        if has_inner or not has_outer:
            is_contiguous = _index_block(
                buckets.sizes, axes[n_outer:], strides[n_outer + 1 :], indices
            )
            kind = _CONTIGUOUS if is_contiguous else _SCATTERED
        if has_outer:
            entry = work.outer_inputs[count]
            entry[0], entry[1], entry[2], entry[3] = item, kind, n_rows, 0
            count, n_rows = count + 1, n_rows + has_inner
            continue
        for state in range(n_states):
            source = values[buckets.starts[item] + state * strides[0] :]
            _combine(work.inner[state * block : (state + 1) * block], source, indices, kind, mode)
    return n_outer, block, count


@step
def _next_block(buckets: Any, bucket: int, n_outer: int, n_inputs: int, work: Any) -> None:
    for axis in range(n_outer - 1, -1, -1):
        size = buckets.sizes[buckets.separators[buckets.separator_offsets[bucket] + axis]]
        work.digits[axis] = (work.digits[axis] + 1) % size
        move = 1 if work.digits[axis] else 1 - size
        for i in range(n_inputs):
            item = work.outer_inputs[i, 0] - buckets.input_offsets[bucket]
            work.outer_inputs[i, 3] += move * work.strides[item, axis + 1]
        if work.digits[axis]:
            return


@step
def _place(buckets: Any, bucket: int, i: int, state: int, work: Any) -> int:
    """The block's offset in an outer input."""
    item = work.outer_inputs[i, 0] - buckets.input_offsets[bucket]
    return int(work.outer_inputs[i, 3] + state * work.strides[item, 0])


@kernel
def _fill_block(
    buckets: Any,
    bucket: int,
    state: int,
    n_inputs: int,
    values: Array,
    mode: int,
    work: Any,
    row: Array,
) -> None:
    common, inner = 1.0 * (mode == PRODUCTS), work.inner[state * len(row) :]
    for i in range(n_inputs):
        if work.outer_inputs[i, 1] == _SCALAR:
            value = values[
                buckets.starts[work.outer_inputs[i, 0]] + _place(buckets, bucket, i, state, work)
            ]
            common = common * value if mode == PRODUCTS else common + value
    scale, shift = (common, 0.0) if mode == PRODUCTS else (1.0, common)
    for j in range(len(row)):
        row[j] = inner[j] * scale + shift
    for i in range(n_inputs):
        item = work.outer_inputs[i, 0]
        kind = work.outer_inputs[i, 1]
        index_row = work.outer_inputs[i, 2]
        if kind != _SCALAR:
            source = values[buckets.starts[item] + _place(buckets, bucket, i, state, work) :]
            _combine(row, source, work.indices[index_row], kind, mode)


@step
def _reduce(row: Array, out: Array, mode: int) -> None:
    if mode == PRODUCTS:
        for i in range(len(out)):
            out[i] += row[i]
        return
    for i in range(len(out)):
        high, low = max(out[i], row[i]), min(out[i], row[i])
        is_felt = mode == LOGARITHMS and low - high > -40
        out[i] = high + math.log1p(math.exp(low - high)) if is_felt else high


@step
def _extremes(values: Array, bits: Array) -> tuple[float, float]:
    """The largest and the least positive of some potentials. As integers, the loop vectorises."""
    high, low = np.uint64(0), np.uint64(1 << 63)
    for i in range(len(values)):
        word = values.view(np.uint64)[i] << np.uint64(1)  # Without the sign, which 0 may have.
        high, low = max(high, word), min(low, word - np.uint64(1))
    bits[0], bits[1] = high >> np.uint64(1), (low + np.uint64(1)) >> np.uint64(1)
    return bits.view(np.float64)[0], bits.view(np.float64)[1]


@kernel
def upward(buckets: Any, values: Array, depths: Array, scales: Array, mode: int, work: Any) -> int:
    """Write each message over its largest entry, whose logarithm goes in `scales`.

    `depths` has the logarithm of each table's least positive entry, and gets each message's. They
    bound every product from below. Return DONE, UNDERFLOW, or a bucket that has only zeros.
    """
    first_child = len(depths) - len(scales)
    for bucket in range(len(scales)):
        depth = 0.0
        for item in range(buckets.input_offsets[bucket], buckets.input_offsets[bucket + 1]):
            depth += depths[buckets.tables[item]]
        if mode == PRODUCTS and depth < _DEEPEST:
            return UNDERFLOW
        n_outer, block, n_inputs = _open(buckets, bucket, values, mode, work)
        message = values[buckets.message_offsets[bucket] : buckets.message_offsets[bucket + 1]]
        peak, least = -math.inf, math.inf
        for first in range(0, len(message), block):
            out = message[first : first + block]
            for state in range(buckets.sizes[bucket]):
                row = work.row[:block] if state else out
                _fill_block(buckets, bucket, state, n_inputs, values, mode, work, row)
                if state:
                    _reduce(row, out, mode)
            if mode == PRODUCTS:
                high, low = _extremes(out, work.row[:2].view(np.uint64))
                peak, least = max(peak, high), min(least, low)
            for i in range(block * (mode != PRODUCTS)):
                peak = max(peak, out[i])
            _next_block(buckets, bucket, n_outer, n_inputs, work)
        scales[bucket] = math.log(peak) if mode == PRODUCTS else peak
        if scales[bucket] == -math.inf:
            return bucket
        scale, shift = (1 / peak, 0.0) if mode == PRODUCTS else (1.0, -peak)
        for i in range(len(message)):
            message[i] = message[i] * scale + shift
        depths[first_child + bucket] = math.log(least) - scales[bucket]
    return DONE


@step
def _sum(padded: Array, size: int) -> float:
    for i in range(size, size + lanes(_TILE)):
        padded[i] = 0
    mass = filled(0, padded, _TILE)
    for i in range(0, size, lanes(_TILE)):
        mass += load(padded, i, _TILE)
    return float(total(mass))


@step
def _divide(marginal: Array, message: Array, scale: float, mode: int) -> None:
    """Replace a child's message by p(S) / message, and clear p(S)."""
    if mode == PRODUCTS:
        inverse = math.exp(-scale)
        for i in range(len(message)):
            message[i] = marginal[i] * inverse / max(message[i], 1e-300)
            marginal[i] = 0
        return
    for i in range(len(message)):
        message[i] = math.log(marginal[i]) - message[i] - scale if marginal[i] else -math.inf
        marginal[i] = 0


@kernel
def downward(
    buckets: Any,
    values: Array,
    first_child: int,
    scales: Array,
    mode: int,
    work: Any,
    targets: Array,
    out: Array,
) -> None:
    """Add each input's marginal to `out` from its target on, unless that is -1."""
    for bucket in range(len(scales) - 1, -1, -1):
        n_outer, block, n_inputs = _open(buckets, bucket, values, mode, work)
        ratios = values[buckets.message_offsets[bucket] : buckets.message_offsets[bucket + 1]]
        axes = buckets.separators[
            buckets.separator_offsets[bucket] : buckets.separator_offsets[bucket + 1]
        ]
        if not len(axes):
            ratios[0] = math.exp(-scales[bucket]) if mode == PRODUCTS else -scales[bucket]
        n_states, row = buckets.sizes[bucket], work.row[:block]
        for i in range(n_states * block):
            work.sums[i] = 0
        for first in range(0, len(ratios), block):
            for state in range(n_states):
                _fill_block(buckets, bucket, state, n_inputs, values, mode, work, row)
                sums, ratio = work.sums[state * block :], ratios[first:]
                if mode == PRODUCTS:
                    _combine(row, ratio, work.indices[0], _CONTIGUOUS, mode)
                for i in range(block * (mode != PRODUCTS)):
                    row[i] = math.exp(row[i] + ratio[i])
                _scatter(row, sums, work.indices[0], _CONTIGUOUS)
                mass = -1.0
                for i in range(n_inputs):
                    target, kind = targets[work.outer_inputs[i, 0]], work.outer_inputs[i, 1]
                    place = target + _place(buckets, bucket, i, state, work)
                    if target >= 0 and kind == _SCALAR:
                        mass = _sum(work.row, block) if mass < 0 else mass
                        out[place] += mass
                    elif target >= 0:
                        _scatter(row, out[place:], work.indices[work.outer_inputs[i, 2]], kind)
            _next_block(buckets, bucket, n_outer, n_inputs, work)

        first, passed, indices = buckets.input_offsets[bucket], 0, work.indices[0]
        for item in range(first, buckets.input_offsets[bucket + 1]):
            strides, target = work.strides[item - first], targets[item]
            if passed < n_inputs and work.outer_inputs[passed, 0] == item:
                passed += 1
            elif target >= 0:
                is_contiguous = _index_block(
                    buckets.sizes, axes[n_outer:], strides[n_outer + 1 :], indices
                )
                for state in range(n_states):
                    sums = work.sums[state * block : (state + 1) * block]
                    kind = _CONTIGUOUS if is_contiguous else _SCATTERED
                    _scatter(sums, out[target + state * strides[0] :], indices, kind)
            child = buckets.tables[item] - first_child
            if child >= 0:
                message = values[
                    buckets.message_offsets[child] : buckets.message_offsets[child + 1]
                ]
                _divide(out[target:], message, scales[child], mode)


@kernel
def trace_back(
    buckets: Any, values: Array, mode: int, uniforms: Array, labels: Array, row: Array
) -> None:
    """From the last bucket back, draw each variable given its separator, or take its best."""
    for sample in range(len(labels)):
        for bucket in range(labels.shape[1] - 1, -1, -1):
            n_states = buckets.sizes[bucket]
            for state in range(n_states):
                row[state] = mode == PRODUCTS
            for item in range(buckets.input_offsets[bucket], buckets.input_offsets[bucket + 1]):
                place, stride = buckets.starts[item], 0
                for i in range(buckets.axis_offsets[item], buckets.axis_offsets[item + 1]):
                    if buckets.axes[i] == bucket:
                        stride = buckets.strides[i]
                    else:
                        place += buckets.strides[i] * labels[sample, buckets.axes[i]]
                for state in range(n_states):
                    value = values[place + state * stride]
                    row[state] = row[state] * value if mode == PRODUCTS else row[state] + value
            if mode == MAXIMA:
                labels[sample, bucket] = best_state(row, n_states)
                continue
            if mode == LOGARITHMS:
                exponentiate(row, n_states)
            labels[sample, bucket] = draw_state(row, n_states, uniforms[sample, bucket])
