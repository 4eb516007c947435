"""Mean field as Krähenbühl and Koltun's code has it, step by step if asked.

Every kernel is on a lattice, each point hears itself, no probability has a floor that matters, and
each kernel has its own normalisation.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np

from crfkit._native.jit import Array
from crfkit._native.threads import thread_count
from crfkit.dense import unaries
from crfkit.dense.inference import Schedule, solve
from crfkit.dense.kernels import Term
from crfkit.dense.lattice import Lattices
from crfkit.dense.memory import Budget
from crfkit.dense.sweep import State, Unary, sweep

_WIDEST_GAP = -math.log(unaries.LOWEST_FLOOR)
_POOLING_ERROR, _SETTLED = 1e-5, 2
_NEGLIGIBLE = 14  # A class so far behind has under a millionth of the probability.


class Field:
    """`logits` are checked, as (classes, points). Filters are built when first needed, and kept."""

    def __init__(self, logits: Array, terms: Sequence[Term]) -> None:
        self._logits, self._terms, self._n_threads = logits, terms, thread_count(None)
        self._valid = np.ones(logits.shape[1], bool)
        self._couplings = [term.coupling for term in terms]

    def infer(self, iterations: int) -> Array:
        # Pooling works on probabilities, whose floor no message may be able to undo. Its bound
        # is for marginals that have nearly settled, and for messages divided by what is heard.
        gap = _NEGLIGIBLE + 2 * sum(float(np.max(np.abs(c))) for c in self._couplings)
        is_bounded = gap < _WIDEST_GAP and all(term.space.powers[1] for term in self._terms)
        error = _POOLING_ERROR if is_bounded and iterations >= _SETTLED else 0
        schedule = Schedule(iterations, 0, True, self._n_threads, pooling_error=error)
        unary = Unary(self._logits, math.exp(-min(gap, _WIDEST_GAP)), is_log=True)
        return solve(unary, self._valid, self._terms, schedule, Budget(None)).marginals

    def start(self) -> Array:
        return self._update(np.empty_like(self._logits), slices=False)

    def step(self, marginals: Array) -> None:
        """Update contiguous float32 marginals in place."""
        if self._terms:
            self._lattices.splat(marginals)
            self._lattices.blur(self._couplings)
        self._update(marginals, bool(self._terms))

    def divergence(self, marginals: Array) -> float:
        """sum q (log q + unary energy + pairwise energy), in which each pair counts twice."""
        energies = np.log(np.maximum(marginals, 1e-20))
        energies -= np.nan_to_num(self._logits, neginf=-1e3)
        if self._terms:
            energies -= self._lattices.filter(marginals, self._couplings)
        energies *= marginals
        return float(energies.sum(dtype=np.float64))

    @functools.cached_property
    def _lattices(self) -> Lattices:
        spaces = [term.space for term in self._terms]
        return Lattices(spaces, self._valid, len(self._logits), True, self._n_threads, Budget(None))

    def _update(self, out: Array, slices: bool) -> Array:
        unary, lattices, n_points = Unary(self._logits, 1.0, True), self._lattices, len(self._valid)
        state = State(out, np.zeros(n_points, np.int32), np.zeros(n_points, np.float32))
        arguments = unary, self._valid, out[:0], state, slices, False, lattices.tile
        lattices.run(lambda band: sweep(band, *arguments), clears=False)
        return out
