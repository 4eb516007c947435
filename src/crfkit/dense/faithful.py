"""Mean field as Krähenbühl and Koltun's code has it, step by step if asked.

Every kernel is on a lattice, each point hears itself, no probability has a floor that matters, and
each kernel has its own normalisation.
"""

import enum
import functools
import math
from collections.abc import Sequence

import numpy as np

from crfkit._native.jit import Array
from crfkit._native.threads import thread_count
from crfkit.dense import unaries
from crfkit.dense.inference import MAX_ITERATIONS, Schedule, solve
from crfkit.dense.kernels import Term
from crfkit.dense.lattice import Lattices
from crfkit.dense.memory import Budget
from crfkit.dense.sweep import State, Unary, sweep
from crfkit.errors import whole_number

_WIDEST_GAP = -math.log(unaries.LOWEST_FLOOR)
_POOLING_ERROR, _SETTLED = 1e-5, 2
_NEGLIGIBLE = 14  # A class so far behind has under a millionth of the probability.


class Normalization(enum.IntEnum):
    """Of a kernel K whose rows sum to D: K, K / D by columns, by rows, or half of each."""

    NO_NORMALIZATION = 0
    NORMALIZE_BEFORE = 1
    NORMALIZE_AFTER = 2
    NORMALIZE_SYMMETRIC = 3


class _Lopsided:
    """The filter of a kernel that is not normalised symmetrically."""

    def __init__(self, term: Term, how: Normalization, n_classes: int, valid: Array) -> None:
        n_threads, self._coupling, self._how = thread_count(None), term.coupling, how
        self._lattices = Lattices([term.space], valid, n_classes, False, n_threads, Budget(None))
        if how == Normalization.NO_NORMALIZATION:
            self._coupling = self._coupling / (1 + 2.0 ** -len(term.space.scales))
        else:
            ones = np.ones((n_classes, len(valid)), np.float32)
            self._shares = 1 / self._lattices.filter(ones, [1.0])[0]

    def scores(self, marginals: Array) -> Array:
        if self._how == Normalization.NORMALIZE_BEFORE:
            marginals = marginals * self._shares
        scores = self._lattices.filter(marginals, [self._coupling])
        if self._how == Normalization.NORMALIZE_AFTER:
            scores *= self._shares
        return scores


class Field:
    """`logits` are checked, as (classes, points). Filters are built when first needed, and kept."""

    def __init__(self, logits: Array, terms: Sequence[tuple[Term, Normalization]]) -> None:
        self._logits, self._n_threads = logits, thread_count(None)
        self._valid = np.ones(logits.shape[1], bool)
        self._symmetric = [term for term, how in terms if how == Normalization.NORMALIZE_SYMMETRIC]
        self._others = [pair for pair in terms if pair[1] != Normalization.NORMALIZE_SYMMETRIC]
        self._couplings = [term.coupling for term in self._symmetric]

    def infer(self, iterations: int) -> Array:
        if not self._others:
            return self._solve(iterations)
        marginals = self.start()
        for _ in range(whole_number("iterations", iterations, 0, MAX_ITERATIONS)):
            self.step(marginals)
        return marginals

    def start(self) -> Array:
        return self._update(np.empty_like(self._logits), self._logits[:0], slices=False)

    def step(self, marginals: Array) -> None:
        """Update contiguous float32 marginals in place."""
        if self._symmetric:
            self._lattices.splat(marginals)
            self._lattices.blur(self._couplings)
        scores = [lopsided.scores(marginals) for lopsided in self._lopsided] or [marginals[:0]]
        self._update(marginals, sum(scores[1:], scores[0]), bool(self._symmetric))

    def divergence(self, marginals: Array) -> float:
        """sum q (log q + unary energy + pairwise energy), in which each pair counts twice."""
        energies = np.log(np.maximum(marginals, 1e-20))
        energies -= np.nan_to_num(self._logits, neginf=-1e3)
        if self._symmetric:
            energies -= self._lattices.filter(marginals, self._couplings)
        for lopsided in self._lopsided:
            energies -= lopsided.scores(marginals)
        energies *= marginals
        return float(energies.sum(dtype=np.float64))

    def _solve(self, iterations: int) -> Array:
        # Pooling works on probabilities, whose floor no message may be able to undo. Its bound
        # is for marginals that have nearly settled.
        gap = _NEGLIGIBLE + 2 * sum(float(np.max(np.abs(c))) for c in self._couplings)
        error = _POOLING_ERROR if gap < _WIDEST_GAP and iterations >= _SETTLED else 0
        schedule = Schedule(iterations, 0, True, self._n_threads, pooling_error=error)
        unary = Unary(self._logits, math.exp(-min(gap, _WIDEST_GAP)), is_log=True)
        return solve(unary, self._valid, self._symmetric, schedule, Budget(None)).marginals

    @functools.cached_property
    def _lattices(self) -> Lattices:
        spaces = [term.space for term in self._symmetric]
        return Lattices(spaces, self._valid, len(self._logits), True, self._n_threads, Budget(None))

    @functools.cached_property
    def _lopsided(self) -> list[_Lopsided]:
        return [_Lopsided(*pair, len(self._logits), self._valid) for pair in self._others]

    def _update(self, out: Array, scores: Array, slices: bool) -> Array:
        unary, lattices, n_points = Unary(self._logits, 1.0, True), self._lattices, len(self._valid)
        state = State(out, np.zeros(n_points, np.int32), np.zeros(n_points, np.float32))
        arguments = unary, self._valid, scores, state, slices, False, lattices.tile
        lattices.run(lambda band: sweep(band, *arguments), clears=False)
        return out
