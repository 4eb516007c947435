"""Stochastic gradient descent on the objective that L-BFGS minimises.

A step takes a few sequences and moves only their features' weights, each at the rate that
L-BFGS's scaling gives it. The penalties touch every weight, so they are applied in a few larger
proximal steps an epoch.
"""

import math
from collections.abc import Iterator

import numpy as np

from crfkit._native.jit import Array, kernel
from crfkit._native.vectors import Tile, aligned_empty, at, filled, lanes, load, store
from crfkit.features.encoded import split_sequences
from crfkit.models.objective import LocalCorpus
from crfkit.models.pieces import Piece, add_gradient, make_pieces
from crfkit.models.problem import Problem
from crfkit.models.settings import Settings
from crfkit.optimize import Iterate, Snapshot, penalty

_STEP_TOKENS = 256  # With fewer, calling the kernels takes longer than running them.
_FEWEST_STEPS = 64
_PENALTY_STEPS = 8
_TRIAL_STEPS = 48
_MOST_TRIALS = 30


@kernel
def _move(
    rows: Array,
    slots: Array,
    row_size: int,
    rate: np.float32,
    rates: Array,
    gradient: Array,
    table: Array,
    tile: Tile,
) -> None:
    """Step the weights of these rows and slots against their gradient, and clear it."""
    for i in range(len(rows)):
        for place in range(at(rows, i), at(rows, i) + row_size, lanes(tile)):
            change = load(gradient, place, tile) * load(rates, place, tile) * rate
            store(table, place, load(table, place, tile) - change)
            store(gradient, place, filled(0, gradient, tile))
    for slot in slots:
        table[slot] -= gradient[slot] * rates[slot] * rate
        gradient[slot] = 0


@kernel
def _shrink(l1: np.float32, l2: np.float32, rates: Array, origin: Array, table: Array) -> None:
    """The proximal step of l1 |w| + l2 w² / 2. Where the rate is 0, the origin is too."""
    for i in range(len(table)):
        change = table[i] - origin[i]
        change -= min(max(change, -l1 * rates[i]), l1 * rates[i])
        table[i] = origin[i] + change / (np.float32(1) + l2 * rates[i])


class _Descent:
    def __init__(self, problem: Problem, corpus: LocalCorpus, random: np.random.Generator) -> None:
        self._kind, (scorer, self.table, slots) = problem.design.kind, problem.whole_table
        (n_sequences, n_tokens, *_), weight, *_ = corpus.tally.totals
        size = min(_STEP_TOKENS, max(n_tokens // _FEWEST_STEPS, 1))
        self._scorer, self.pieces = scorer, list[Piece]()
        for data in corpus.shuffled(random):
            runs = split_sequences(data.features.offsets, size)
            self.pieces += make_pieces(self._kind, scorer, data, runs, corpus.store)
        tables = aligned_empty((3, scorer.size))
        tables.fill(0)
        self._rates, self._origin, self._gradient = tables[0], tables[1], scorer.view(tables[2])
        self._rates[slots] = problem.scale**2 / (weight / n_sequences)
        if problem.origin is not None:
            self._origin[slots] = problem.origin
        dense = np.arange(scorer.n_dense, dtype=np.uint32)
        n_in_rows = scorer.n_dense // scorer.width * scorer.width
        self._dense = dense[: n_in_rows : scorer.width].copy(), dense[n_in_rows:], scorer.width

    def step(self, piece: Piece, rate: float) -> float:
        scorer, (_, states, edges, _) = self._scorer, piece.chunk
        loss = add_gradient(self._kind, scorer, self.table, piece, self._gradient)
        tables, width = (self._rates, self._gradient.flat, self.table.flat), scorer.width
        touched = [self._dense, (states.rows, states.slots, width)]
        if edges:
            touched.append((edges.rows, edges.slots, width * scorer.n_labels))
        for rows, slots, row_size in touched:
            _move(rows, slots, row_size, np.float32(rate), *tables, scorer.tile)
        return loss

    def penalise(self, settings: Settings, share: float) -> None:
        """`share` is the sum of the rates since the last call, over the steps of an epoch."""
        l1, l2 = np.float32(share * settings.c1), np.float32(2 * share * settings.c2)
        _shrink(l1, l2, self._rates, self._origin, self.table.flat)

    def best_rate(self) -> float:
        """The power of 2 that meets the least loss on the first steps."""
        table = self.table.flat
        first = table.copy()

        def trial(rate: float) -> float:
            loss = math.fsum(self.step(piece, rate) for piece in self.pieces[:_TRIAL_STEPS])
            table[:] = first
            return loss

        rate, loss = 0.25, trial(0.25)
        for factor in (0.5, 2):
            for _ in range(_MOST_TRIALS):
                if not (other := trial(rate * factor)) < loss * 0.999:
                    break
                rate, loss = rate * factor, other
        return rate


def descend(
    problem: Problem, corpus: LocalCorpus, settings: Settings, epochs: int, snapshot: Snapshot
) -> Iterator[Iterate]:
    """Yield the first weights, then each epoch's. The rate falls in a straight line to 0.

    The objective is the loss as the epoch met it, plus the penalties at its end.
    """
    random = np.random.default_rng(settings.random_state)
    descent = _Descent(problem, corpus, random)
    peak, n_steps, table = descent.best_rate(), len(descent.pieces), descent.table.flat
    epoch, first = 0, 0
    if saved := snapshot.exchange(
        lambda: {"table": table, "epoch": epoch, "random": random.bit_generator.state}
    ):
        table[:], random.bit_generator.state = saved["table"], saved["random"]
        epoch, first = saved["epoch"], saved["epoch"] + 1
        yield Iterate(problem.weights_in(table), saved["objectives"][-1])
    for epoch in range(first, epochs + 1):
        rates = peak * (1 - (epoch - 1 + np.arange(n_steps) / n_steps) / epochs) * (epoch > 0)
        steps, loss = np.column_stack([random.permutation(n_steps), rates]), 0.0
        for part in np.array_split(steps, min(_PENALTY_STEPS, n_steps)):
            loss += sum(descent.step(descent.pieces[int(i)], rate) for i, rate in part.tolist())
            descent.penalise(settings, part[:, 1].sum() / n_steps)
        weights = problem.weights_in(table)
        yield Iterate(weights, loss + penalty(weights, settings.c1, settings.c2))
