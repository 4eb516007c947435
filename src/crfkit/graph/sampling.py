"""Gibbs sampling in a few chains, whose agreement says whether they have mixed."""

from typing import NamedTuple

import numpy as np

from crfkit._native.jit import Array
from crfkit._native.threads import map_items
from crfkit.graph.local import gibbs
from crfkit.graph.structure import Structure

CHAINS = 4

_AGREEMENT = 0.05  # The most that a marginal's standard error among the chains may be.


class Draws(NamedTuple):
    samples: Array
    marginals: Array
    converged: bool


def draw(
    structure: Structure,
    scores: Array,
    start: Array | None,
    n_samples: int,
    sweeps: int,
    random: np.random.Generator,
    n_threads: int,
) -> Draws:
    """Each chain discards a fifth of `sweeps`, and then makes that many, or 10 for each sample.

    One chain starts from all first states, one from all last, and two at random. Where zeros rule
    that out they share a `start`, and then their agreement proves nothing: single changes may
    never reach the other assignments.
    """
    n_each = max(-(-n_samples // CHAINS), 1)
    gap = max(-(-sweeps // n_each), 10 if n_samples else 1)

    generators, n_states = random.spawn(CHAINS), structure.n_states

    def run(chain: int) -> tuple[Array, Array]:
        labels, sums, own = start, np.zeros(n_states), generators[chain]
        if labels is None:
            ramp = np.linspace(0, 1, n_states)
            preferences = 1 + (own.random(n_states) if chain > 1 else 1 - ramp if chain else ramp)
            labels = structure.rows(preferences * (scores[:n_states] > -np.inf)).argmax(axis=1)
        labels, samples = labels.copy(), np.empty((n_each, len(labels)), np.int64)
        gibbs(structure, scores, labels, sweeps // 5, own, sums.copy())
        for sample in samples:
            gibbs(structure, scores, labels, gap, own, sums)
            sample[:] = labels
        return samples, sums / (gap * n_each)

    samples, marginals = zip(*map_items(run, range(CHAINS), n_threads), strict=True)
    error = np.std(marginals, axis=0, ddof=1).max(initial=0) / CHAINS**0.5
    mixed = np.stack(samples, axis=1).reshape(CHAINS * n_each, -1)[:n_samples]
    return Draws(mixed, np.mean(marginals, axis=0), start is None and bool(error < _AGREEMENT))
