"""Methods on one variable given all others: Gibbs sampling, hill climbing, pseudo-likelihood."""

from typing import Any

import numpy as np

from crfkit._native.jit import Array, kernel, step
from crfkit.graph.states import best_state, draw_state, exponentiate
from crfkit.graph.structure import Structure, add_slice, slice_start

_MOST_CLIMBS = 20


@step
def _conditional(structure: Any, scores: Array, labels: Array, variable: int, row: Array) -> int:
    """The scores of a variable's states, and their number."""
    for state in range(structure.sizes[variable]):
        row[state] = scores[structure.offsets[variable] + state]
    for link in range(structure.port_offsets[variable], structure.port_offsets[variable + 1]):
        add_slice(structure, scores, labels, structure.ports[link], row)
    return int(structure.sizes[variable])


@step
def _unsettle_neighbours(structure: Any, variable: int, is_settled: Array) -> None:
    for link in range(structure.port_offsets[variable], structure.port_offsets[variable + 1]):
        factor = structure.factors[structure.ports[link]]
        for port in range(structure.scope_offsets[factor], structure.scope_offsets[factor + 1]):
            is_settled[structure.variables[port]] = False


@kernel
def _climb(structure: Any, scores: Array, labels: Array, row: Array, is_settled: Array) -> None:
    for _ in range(_MOST_CLIMBS):
        has_moved = False
        for variable in range(len(labels)):
            if is_settled[variable]:
                continue
            best = best_state(row, _conditional(structure, scores, labels, variable, row))
            if row[best] > row[labels[variable]]:
                labels[variable], has_moved = best, True
                _unsettle_neighbours(structure, variable, is_settled)
            is_settled[variable] = True
        if not has_moved:
            return


def _row(structure: Structure) -> Array:
    return np.empty(structure.sizes.max(initial=1))


def climb(structure: Structure, scores: Array, labels: Array) -> None:
    """Change one label at a time while that raises the score."""
    _climb(structure, scores, labels, _row(structure), np.zeros(len(labels), bool))


@kernel
def _gibbs(
    structure: Any, scores: Array, labels: Array, uniforms: Array, sums: Array, row: Array
) -> None:
    for sweep in range(len(uniforms)):
        for variable in range(len(labels)):
            size = _conditional(structure, scores, labels, variable, row)
            exponentiate(row, size)
            labels[variable] = draw_state(row, size, uniforms[sweep, variable])
            for state in range(size):
                sums[structure.offsets[variable] + state] += row[state]


def gibbs(
    structure: Structure,
    scores: Array,
    labels: Array,
    n_sweeps: int,
    random: np.random.Generator,
    sums: Array,
) -> None:
    """Redraw each label in turn, and add its conditional probabilities to `sums`."""
    at_once = max(1, (1 << 18) // max(len(labels), 1))
    for done in range(0, n_sweeps, at_once):
        uniforms = random.random((min(at_once, n_sweeps - done), len(labels)))
        _gibbs(structure, scores, labels, uniforms, sums, _row(structure))


@kernel
def _pseudo_likelihood(
    structure: Any, scores: Array, labels: Array, weights: Array, gradient: Array, row: Array
) -> float:
    loss = 0.0
    for variable in range(len(labels)):
        if labels[variable] < 0:
            continue
        size, weight = _conditional(structure, scores, labels, variable, row), weights[variable]
        gold = row[labels[variable]]
        loss += weight * max(exponentiate(row, size) - gold, 0.0)
        row[labels[variable]] -= 1
        for state in range(size):
            gradient[structure.offsets[variable] + state] += weight * row[state]
        for link in range(structure.port_offsets[variable], structure.port_offsets[variable + 1]):
            port = structure.ports[link]
            start = slice_start(structure, labels, port)
            if start >= 0:
                for state in range(size):
                    gradient[start + state * structure.strides[port]] += weight * row[state]
    return loss


def pseudo_likelihood(
    structure: Structure, scores: Array, labels: Array, weights: Array
) -> tuple[float, Array]:
    """The weighted sum of -log p(label | the others), and its gradient. No factor is Potts.

    A variable whose label is -1 is left out, with its factors.
    """
    gradient = np.zeros_like(scores)
    return _pseudo_likelihood(
        structure, scores, labels, weights, gradient, _row(structure)
    ), gradient
