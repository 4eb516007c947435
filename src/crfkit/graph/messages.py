"""The sweeps of belief propagation and of TRW-S, on float32 logarithms in padded rows.

    belief[v] = scores[v] + the sum of the messages to v
    message from f to v = log sum, or max, over f's other variables u of
                          table + the sum of cavity[u]
    cavity[u] = share[u] belief[u] - the message from f to u

The share is 1, but in TRW-S. A sweep visits the variables in order, and at each renews the messages
from factors that have a variable behind it. A state whose message is -inf is impossible, so its
cavity can be -inf too.

A table of two variables is applied as a matrix of potentials, or of scores for max, and a Potts
factor in O(K). Where those could underflow, or a factor has more variables, its entries are
enumerated in float64.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from crfkit._native.jit import Array, kernel, step
from crfkit._native.vectors import (
    Tile,
    at,
    exp,
    filled,
    lanes,
    largest,
    load,
    log,
    maximum,
    store,
    total,
)
from crfkit.graph.states import best_state, exponentiate
from crfkit.graph.structure import add_slice

ENUMERATED, POTTS = -1, -2
HAS_EARLIER, HAS_LATER = 1, 2
PORT, PARTNER, OTHER, TABLE, SIDES = range(5)

_WIDEST_RANGE = 60.0
_MOST_REPULSIVE = -5.0  # Below it, the Potts shortcut's subtraction loses too many digits.
_LOWEST = np.float32(-1e30)
_RELATIVE_BELOW = np.float32(-1 / 30)  # A change is relative below -30, where float32 is coarse.


class State(NamedTuple):
    links: Array
    """For each variable's ports in turn, the columns above. The last has HAS_EARLIER, HAS_LATER."""
    shares: Array
    unary: Array
    beliefs: Array
    messages: Array
    routes: Array
    """For each table and side: ENUMERATED, POTTS, or its first row in `matrices`."""
    peaks: Array
    """What was taken off each table's scores."""
    potts: Array
    """For each table, the potentials, or for max the scores, of equal and of unequal states."""
    matrices: Array
    rows: Array
    joint: Array


@kernel
def prepare(structure: Any, scores: Array, shapes: Array, state: Any, is_max: bool) -> None:
    """Choose each table's route. `shapes` has (first row, rows, columns), if it is a pair's."""
    for table in range(len(structure.sizes), len(shapes)):
        values = scores[structure.offsets[table] : structure.offsets[table + 1]]
        row, n_rows, n_columns = shapes[table, 0], shapes[table, 1], shapes[table, 2]
        peak, least = -math.inf, math.inf
        for value in values:
            peak, least = max(peak, value), min(least, value)
        state.routes[table, 0] = state.routes[table, 1] = ENUMERATED
        if n_rows == POTTS:
            state.peaks[table] = max(peak, 0.0)
            for side, score in enumerate((min(peak, 0.0), min(-peak, 0.0))):
                state.potts[table, side] = score if is_max else math.exp(score)
            if peak >= 0 if is_max else _MOST_REPULSIVE <= peak <= _WIDEST_RANGE:
                state.routes[table, 0] = state.routes[table, 1] = POTTS
        elif n_rows and peak > -math.inf and (is_max or peak - least <= _WIDEST_RANGE):
            state.peaks[table] = peak
            state.routes[table, 0] = row + n_rows
            state.routes[table, 1] = row
            for i in range(n_rows):
                for j in range(n_columns):
                    value = values[i * n_columns + j] - peak
                    value = value if is_max else math.exp(value)
                    state.matrices[row + i, j] = state.matrices[row + n_rows + j, i] = value


@step
def _cavity(state: Any, variable: int, port: int, row: int, is_max: bool, tile: Tile) -> float:
    """Write it less its largest, which is returned; and unless for max, as potentials."""
    rows, peaks = state.rows, filled(-math.inf, state.rows, tile)
    for column in range(0, rows.shape[1], lanes(tile)):
        values = load(state.beliefs, (variable, column), tile) * at(state.shares, variable)
        values -= maximum(load(state.messages, (port, column), tile), _LOWEST)
        store(rows, (row, column), values)
        peaks = maximum(peaks, values)
    peak = largest(peaks)
    for column in range(0, rows.shape[1], lanes(tile)):
        values = load(rows, (row, column), tile) - peak
        store(rows, (row, column), values if is_max else exp(values))
    return float(peak)


@step
def _row_total(rows: Array, row: int, tile: Tile) -> Any:
    mass = filled(0, rows, tile)
    for column in range(0, rows.shape[1], lanes(tile)):
        mass += load(rows, (row, column), tile)
    return total(mass)


@step
def _pair_message(
    state: Any, link: int, route: int, n_terms: int, is_max: bool, tile: Tile
) -> float:
    """Write a message in row 1, less the constant that is returned."""
    rows, table = state.rows, at(state.links, (link, TABLE)) >> 1
    other, partner = at(state.links, (link, OTHER)), at(state.links, (link, PARTNER))
    constant: float = _cavity(state, other, partner, 0, is_max, tile) + at(state.peaks, table)
    if route == POTTS:
        equal, unequal = at(state.potts, (table, 0)), at(state.potts, (table, 1))
        mass = equal if is_max else _row_total(rows, 0, tile)
        for column in range(0, rows.shape[1], lanes(tile)):
            own = load(rows, (0, column), tile)
            values = maximum(own, unequal) if is_max else log(own * equal + (mass - own) * unequal)
            store(rows, (1, column), values)
        return constant
    for column in range(0, rows.shape[1], lanes(tile)):
        even = odd = filled(-math.inf if is_max else 0, rows, tile)
        if is_max:
            for i in range(n_terms):
                terms = load(state.matrices, (route + i, column), tile) + at(rows, (0, i))
                even, odd = odd, maximum(even, terms)
        else:
            for i in range(n_terms):
                terms = load(state.matrices, (route + i, column), tile) * at(rows, (0, i))
                even, odd = odd, even + terms
        store(rows, (1, column), maximum(even, odd) if is_max else log(even + odd))
    return constant


@kernel
def _enumerate(
    structure: Any, scores: Array, state: Any, factor: int, skipped: int, labels: Array
) -> int:
    """Fill `joint` with the table plus all cavities but one port's, or plus the `labels` not -1."""
    first, last = structure.scope_offsets[factor], structure.scope_offsets[factor + 1]
    size = structure.strides[first] * structure.sizes[structure.variables[first]]
    joint = state.joint
    table = scores[structure.offsets[structure.tables[factor]] :]
    for i in range(size):
        if structure.is_potts[factor]:
            joint[i] = table[0] if i % (structure.strides[first] + 1) == 0 else 0.0
        else:
            joint[i] = table[i]
    for port in range(first, last):
        variable, stride = structure.variables[port], structure.strides[port]
        for label in range(structure.sizes[variable] * (port != skipped)):
            cavity = np.float64(state.beliefs[variable, label]) * state.shares[variable]
            cavity -= max(state.messages[port, label], _LOWEST)
            if len(labels) and labels[variable] >= 0:
                cavity = 0.0 if label == labels[variable] else -math.inf
            for start in range(label * stride, size, stride * structure.sizes[variable]):
                for i in range(start, start + stride):
                    joint[np.uint64(i)] += cavity
    return int(size)


@kernel
def _enumerated_message(
    structure: Any, scores: Array, state: Any, port: int, labels: Array, is_max: bool
) -> float:
    """As `_pair_message`."""
    size = _enumerate(structure, scores, state, structure.factors[port], port, labels)
    stride, n_states = structure.strides[port], structure.sizes[structure.variables[port]]
    constant = max(state.joint[best_state(state.joint, size)], -1e300)
    for label in range(state.rows.shape[1]):
        peak, mass = -math.inf, 1.0
        for start in range(label * stride, size * (label < n_states), stride * n_states):
            for i in range(start, start + stride):
                value = at(state.joint, i)
                if not is_max and value > -math.inf:
                    ratio = math.exp(-abs(value - peak))
                    mass = mass * ratio + 1 if value > peak else mass + ratio
                peak = max(peak, value)
        state.rows[1, label] = peak - constant + math.log(mass)
    return float(constant)


@step
def _message(
    structure: Any, scores: Array, state: Any, link: int, is_max: bool, tile: Tile
) -> float:
    sided = at(state.links, (link, TABLE))
    route = at(state.routes, (sided >> 1, sided & 1))
    if route == ENUMERATED:
        port = at(state.links, (link, PORT))
        return _enumerated_message(structure, scores, state, port, structure.sizes[:0], is_max)
    n_terms = at(structure.sizes, at(state.links, (link, OTHER)))
    return _pair_message(state, link, route, n_terms, is_max, tile)


@kernel
def sweep(
    structure: Any,
    scores: Array,
    state: Any,
    behind: int,
    damping: np.float32,
    is_max: bool,
    tile: Tile,
) -> tuple[float, float, int]:
    """Go forward if `behind` is HAS_EARLIER, back if HAS_LATER, and with 0 only sum the beliefs.

    Return the largest change of a message; TRW-S's bound, after a forward sweep with no damping;
    and a variable that has no possible state, or -1.
    """
    n, width = state.beliefs.shape
    change, bound = filled(0, state.rows, tile), 0.0
    for turn in range(n):
        variable, kept = n - 1 - turn if behind == HAS_LATER else turn, 1.0
        links = range(
            at(structure.port_offsets, variable), at(structure.port_offsets, variable + 1)
        )
        for link in links:
            sides, port = at(state.links, (link, SIDES)), at(state.links, (link, PORT))
            kept -= at(state.shares, variable) * (sides >= HAS_LATER)
            if not sides & behind:
                continue
            constant = _message(structure, scores, state, link, is_max, tile)
            bound += constant if sides == HAS_EARLIER else 0.0
            for column in range(0, width, lanes(tile)):
                new = load(state.rows, (1, column), tile)
                old = load(state.messages, (port, column), tile)
                size = maximum(maximum(new, _LOWEST) * _RELATIVE_BELOW, 1)
                difference = (maximum(new, _LOWEST) - maximum(old, _LOWEST)) / size
                change = maximum(change, maximum(difference, 0 - difference))
                new = new * (np.float32(1) - damping) + maximum(old, _LOWEST) * damping
                store(state.messages, (port, column), new)
        peaks = filled(-math.inf, state.rows, tile)
        for column in range(0, width, lanes(tile)):
            belief = load(state.unary, (variable, column), tile)
            for link in links:
                belief += load(state.messages, (at(state.links, (link, PORT)), column), tile)
            store(state.beliefs, (variable, column), belief)
            peaks = maximum(peaks, belief)
        if not largest(peaks) > -math.inf:
            return 0.0, 0.0, variable
        bound += kept * largest(peaks)
    return float(largest(change)), bound, -1


@kernel
def bethe(structure: Any, scores: Array, state: Any, out: Array, tile: Tile) -> float:
    """Add the beliefs to `out`, and the factors' if it has room. Return the estimate of log Z.

    That is the sum of each factor's log Z, and of each variable's times 1 less its factors.
    """
    rows, joint, estimate = state.rows, state.joint, 0.0
    has_factors = len(out) > structure.offsets[len(structure.sizes)]
    for variable in range(len(structure.sizes)):
        first, last = structure.port_offsets[variable], structure.port_offsets[variable + 1]
        n_states = structure.sizes[variable]
        for label in range(n_states):
            joint[label] = state.beliefs[variable, label]
        estimate += (1 + first - last) * exponentiate(joint, n_states)
        for label in range(n_states):
            out[structure.offsets[variable] + label] += joint[label]
        for link in range(first, last):
            port, table = state.links[link, PORT], state.links[link, TABLE] >> 1
            factor, route = structure.factors[port], state.routes[table, 1]
            if port != structure.scope_offsets[factor]:
                continue
            target = out[structure.offsets[table] :]
            if route == ENUMERATED:
                size = _enumerate(structure, scores, state, factor, -1, structure.sizes[:0])
                estimate += exponentiate(joint, size)
                for i in range(size * has_factors):
                    target[i] += joint[i]
                continue
            estimate += _message(structure, scores, state, link, False, tile)
            estimate += _cavity(state, variable, port, 2, False, tile)
            mass = 0.0
            for label in range(n_states):
                mass += rows[2, label] * math.exp(rows[1, label])
            estimate += math.log(mass)
            n_columns = structure.strides[port]
            for i in range(n_states * has_factors):
                line, share = target[i * n_columns :], rows[2, i] / mass
                for j in range(n_columns):
                    line[j] += share * at(state.matrices, (route + i, j)) * at(rows, (0, j))
    return estimate


@kernel
def decode(structure: Any, scores: Array, state: Any, labels: Array, row: Array) -> None:
    """Give each variable in turn its best state, given the earlier ones and the later messages."""
    for variable in range(len(labels)):
        n_states = structure.sizes[variable]
        for label in range(n_states):
            row[label] = state.unary[variable, label]
        for link in range(structure.port_offsets[variable], structure.port_offsets[variable + 1]):
            port, sides = state.links[link, PORT], state.links[link, SIDES]
            if sides == HAS_EARLIER:
                add_slice(structure, scores, labels, port, row)
                continue
            if sides != HAS_LATER:
                _enumerated_message(structure, scores, state, port, labels, True)
            for label in range(n_states):
                row[label] += (
                    state.messages[port, label] if sides == HAS_LATER else state.rows[1, label]
                )
        labels[variable] = best_state(row, n_states)
        if row[labels[variable]] == -math.inf:  # Earlier choices went wrong: keep to the evidence.
            labels[variable] = best_state(state.beliefs[variable], n_states)
