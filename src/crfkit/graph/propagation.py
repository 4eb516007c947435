"""Loopy belief propagation, for marginals or the best assignment, and TRW-S."""

import math
from typing import NamedTuple

import numpy as np

from crfkit._native.jit import Array
from crfkit._native.offsets import offsets_of
from crfkit._native.vectors import aligned_empty, padding
from crfkit.errors import TooLargeError
from crfkit.graph import messages as kernels
from crfkit.graph.local import climb
from crfkit.graph.messages import HAS_EARLIER, HAS_LATER, POTTS, State
from crfkit.graph.structure import DeadEnd, Structure

MAX_BYTES = 2**34

_DECODE_EVERY = 10
_ROUNDING = 1e-6  # Of a float32 bound, relative to the scores that it sums.


class Schedule(NamedTuple):
    max_iterations: int = 200
    tolerance: float = 1e-4
    damping: float = 0.2


class Progress(NamedTuple):
    converged: bool
    iterations: int


class Solution(NamedTuple):
    labels: Array
    bound: float
    """On the best score. It is at most the labels' own score if they are proven best."""
    progress: Progress


def _links(structure: Structure) -> Array:
    ports, variables, factors = structure.ports, structure.variables, structure.factors
    firsts = structure.scope_offsets[factors]
    is_pair = np.diff(structure.scope_offsets)[factors] == 2
    own = np.arange(len(ports))
    partners = np.where(is_pair, 2 * firsts + 1 - own, own)
    sides = HAS_EARLIER * (structure.per_factor(np.minimum, variables)[factors] < variables)
    sides += HAS_LATER * (structure.per_factor(np.maximum, variables)[factors] > variables)
    tables = 2 * structure.tables[factors] + (own != firsts)
    columns = own, partners, variables[partners], tables, sides
    return np.stack([column.astype(np.int32)[ports] for column in columns], axis=1)


def _shapes(structure: Structure) -> Array:
    shapes = np.zeros((len(structure.offsets) - 1, 3), np.int64)
    is_pair = (np.diff(structure.scope_offsets) == 2) & ~structure.is_potts
    firsts = structure.scope_offsets[:-1][is_pair]
    for side in (0, 1):
        shapes[structure.tables[is_pair], 1 + side] = structure.sizes[
            structure.variables[firsts + side]
        ]
    shapes[:, 0] = offsets_of(shapes[:, 1] + shapes[:, 2])[:-1]
    shapes[structure.tables[structure.is_potts], 1] = POTTS
    return shapes


def check_room(needed: float) -> None:
    if needed > MAX_BYTES:
        raise TooLargeError(f"this needs {needed / 1e9:.3g} GB, even if it is approximate")


def bytes_needed(structure: Structure) -> int:
    """For the rows, which are all as wide as the largest variable."""
    n_rows = (
        len(structure.ports) + 4 * len(structure.sizes) + _shapes(structure)[:, 1:].clip(0).sum()
    )
    return int(4 * n_rows * padding(int(structure.sizes.max(initial=1))).width)


class Propagation:
    """Laid out once for a structure, and then run afresh on any scores."""

    def __init__(self, structure: Structure, is_max: bool, is_reweighted: bool = False) -> None:
        self._structure, self._is_max, self._shapes = structure, is_max, _shapes(structure)
        largest = int(structure.sizes.max(initial=1))
        (width, self._tile), n, links = padding(largest), len(structure.sizes), _links(structure)
        shares, self._is_reweighted = np.ones(n, np.float32), is_reweighted
        if is_reweighted:  # One chain through a variable for each factor on its busier side.
            owners, sides = structure.variables[structure.ports], links[:, kernels.SIDES]
            counts = [np.bincount(owners, sides & side > 0, n) for side in (HAS_EARLIER, HAS_LATER)]
            shares /= np.maximum(np.maximum(*counts), 1)
        n_tables, n_rows = len(self._shapes), int(self._shapes[:, 1:].clip(0).sum())
        unary, beliefs, messages, matrices, rows = (
            aligned_empty((count, width)) for count in (n, n, len(links), n_rows, 3)
        )
        matrices.fill(-np.inf if is_max else 0)
        self._entries = structure.per_factor(np.multiply, structure.sizes[structure.variables])
        self._state = State(
            links,
            shares,
            unary,
            beliefs,
            messages,
            np.zeros((n_tables, 2), np.int64),
            np.zeros(n_tables),
            np.zeros((n_tables, 2), np.float32),
            matrices,
            rows,
            np.empty(largest),
        )

    def _start(self, scores: Array) -> float:
        """Return what was taken off the variables' scores."""
        structure, state = self._structure, self._state
        if not len(structure.sizes):
            return 0.0
        peaks = np.maximum.reduceat(
            scores[: structure.n_states], structure.offsets[: len(structure.sizes)]
        )
        shifted = scores[: structure.n_states] - np.repeat(
            np.maximum(peaks, -1e300), structure.sizes
        )
        state.unary[:] = structure.rows(shifted, -np.inf, state.unary.shape[1])
        state.messages.fill(0)
        kernels.prepare(structure, scores, self._shapes, state, self._is_max)
        is_enumerated = state.routes[structure.tables, 0] == kernels.ENUMERATED
        if (size := self._entries[is_enumerated].max(initial=0)) > len(state.joint):
            check_room(8 * float(size))
            self._state = state._replace(joint=np.empty(size))
        self._sweep(scores, 0, 0)
        return float(peaks.sum())

    def _sweep(self, scores: Array, behind: int, damping: float) -> tuple[float, float]:
        change, bound, dead_end = kernels.sweep(
            self._structure,
            scores,
            self._state,
            behind,
            np.float32(damping),
            self._is_max,
            self._tile,
        )
        if dead_end >= 0:
            raise DeadEnd("", token=dead_end)
        return change, bound

    def _iterate(self, scores: Array, damping: float) -> tuple[float, float]:
        forward, bound = self._sweep(scores, HAS_EARLIER, damping)
        return max(forward, self._sweep(scores, HAS_LATER, damping)[0]), bound

    def marginals(
        self, scores: Array, of_factors: bool, schedule: Schedule
    ) -> tuple[float, Array, Progress]:
        """The Bethe estimate of log Z, and the beliefs. For factors, none may be Potts."""
        shift, progress = self._start(scores), Progress(False, 0)
        while not progress.converged and progress.iterations < schedule.max_iterations:
            change = self._iterate(scores, schedule.damping)[0]
            progress = Progress(change < schedule.tolerance, progress.iterations + 1)
        out = np.zeros(len(scores) if of_factors else self._structure.n_states)
        return (
            shift + kernels.bethe(self._structure, scores, self._state, out, self._tile),
            out,
            progress,
        )

    def _decode(self, scores: Array) -> tuple[float, Array]:
        labels = np.full(len(self._structure.sizes), -1)
        kernels.decode(
            self._structure, scores, self._state, labels, np.empty(self._state.rows.shape[1])
        )
        climb(self._structure, scores, labels)
        return self._structure.score(scores, labels), labels

    def best(self, scores: Array, schedule: Schedule) -> Solution:
        """The best assignment met. TRW-S stops once its bound is met or stalls."""
        shift, best, bound = self._start(scores), (-math.inf, np.empty(0)), math.inf
        checked, has_bound = math.inf, self._is_reweighted
        # Only what is left once each table's largest score is taken off has been rounded.
        peaks = np.maximum.reduceat(scores, self._structure.offsets[:-1])[self._structure.tables]
        ceiling = float(np.where(self._structure.is_potts, peaks.clip(0), peaks).sum())
        for iteration in range(1, schedule.max_iterations + 1):
            change, raw = self._iterate(scores, 0 if has_bound else schedule.damping)
            is_settled = change < schedule.tolerance
            if iteration % _DECODE_EVERY and iteration < schedule.max_iterations and not is_settled:
                continue
            best = max(self._decode(scores), best, key=lambda found: found[0])
            if has_bound:
                bound, slack = shift + raw, _ROUNDING * (1 + abs(raw - ceiling))
                if bound <= best[0] + slack + 1e-15 * abs(bound):
                    return Solution(best[1], best[0], Progress(True, iteration))
                is_settled |= checked - bound < 10 * schedule.tolerance * min(
                    bound - best[0], 1e4 * slack
                )
                checked = bound
            if is_settled:
                break
        return Solution(best[1], bound, Progress(is_settled, iteration))
