"""Alpha-expansion: in turn for each state, a minimum cut finds the best variables to give it."""

import itertools
import math
from typing import Any

import numpy as np

from crfkit._native.jit import Array, kernel, step
from crfkit.graph.flow import sink_side
from crfkit.graph.propagation import Progress, Solution
from crfkit.graph.structure import Structure


@kernel
def _is_metric(table: Array, size: int) -> bool:
    """Whether score(c, c) + score(a, b) >= score(a, c) + score(c, b), and all are finite."""
    for a in range(size):
        for b in range(size):
            if table[a * size + b] == -math.inf:
                return False
            for c in range(size):
                joined = table[c * size + c] + table[a * size + b]
                apart = table[a * size + c] + table[c * size + b]
                if joined < apart - 1e-12 * (1 + abs(apart)):
                    return False
    return True


@kernel
def _are_metric(offsets: Array, scores: Array, size: int) -> bool:
    for table in range(len(offsets) - 1):
        values = scores[offsets[table] : offsets[table + 1]]
        is_potts = len(values) == 1
        if not (values[0] >= 0 or size == 1 if is_potts else _is_metric(values, size)):
            return False
    return True


def obstacle(structure: Structure, scores: Array) -> str | None:
    """Why cuts do not apply, if they do not."""
    if not structure.is_pairwise:
        return "a factor has more than two variables"
    if len(sizes := np.unique(structure.sizes)) > 1:
        return "the variables differ in their numbers of states"
    if not _are_metric(
        structure.offsets[len(structure.sizes) :], scores, int(sizes.max(initial=1))
    ):
        return "a factor has a zero, or does not favour equal states as a metric would"
    return None


@step
def _pair_score(structure: Any, scores: Array, factor: int, first: int, second: int) -> float:
    start = structure.offsets[structure.tables[factor]]
    if structure.is_potts[factor]:
        return float(scores[start] * (first == second))
    return float(scores[start + first * structure.strides[2 * factor] + second])


@kernel
def _expansion_network(
    structure: Any, scores: Array, labels: Array, state: int, capacities: Array, terminals: Array
) -> None:
    """A cut costs what the score loses when the variables on the sink's side take the state."""
    for variable in range(len(labels)):
        own = scores[structure.offsets[variable] :]
        terminals[variable] = own[labels[variable]] - own[state]
    for factor in range(len(structure.tables)):
        u, v = structure.variables[2 * factor], structure.variables[2 * factor + 1]
        neither = _pair_score(structure, scores, factor, labels[u], labels[v])
        first = _pair_score(structure, scores, factor, state, labels[v])
        second = _pair_score(structure, scores, factor, labels[u], state)
        half = (
            max(neither + _pair_score(structure, scores, factor, state, state) - first - second, 0)
            / 2
        )
        capacities[2 * factor] = capacities[2 * factor + 1] = half
        terminals[u] += neither - first - half
        terminals[v] += neither - second - half


def expand(structure: Structure, scores: Array, start: Array | None, max_rounds: int) -> Solution:
    """With two states, one cut from all zeros is exact. Each variable has a possible state."""
    size, unary = int(structure.sizes.max(initial=1)), structure.rows(scores)
    capacities, terminals = np.empty(len(structure.ports)), np.empty(len(unary))

    def move(labels: Array, state: int) -> tuple[Array, float]:
        _expansion_network(structure, scores, labels, state, capacities, terminals)
        labels = np.where(sink_side(structure, capacities, terminals), state, labels)
        return labels, structure.score(scores, labels)

    if size <= 2:
        return Solution(*move((unary > -np.inf).argmax(axis=1), size - 1), Progress(True, 1))
    labels = unary.argmax(axis=1) if start is None else start
    score, idle = structure.score(scores, labels), 0
    for turn in itertools.count():
        if idle == size or turn == size * max_rounds:
            break
        moved, moved_score = move(labels, turn % size)
        labels, score, idle = (
            (moved, moved_score, 1) if moved_score > score else (labels, score, idle + 1)
        )
    return Solution(labels, math.inf, Progress(idle == size, -(-turn // size)))
