"""A linear model's negative log-likelihood and its gradient, on several threads."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from crfkit._native.jit import Array, kernel
from crfkit._native.threads import map_items, run_shares, spans
from crfkit._native.vectors import aligned_empty
from crfkit.chain.local import independent_loss, stepwise_loss
from crfkit.features.scorer import Chunk, Table
from crfkit.models.choices import Allowed
from crfkit.models.design import Encoded
from crfkit.models.problem import Problem
from crfkit.models.settings import Settings
from crfkit.optimize import Iterate, Step, minimize


class Piece(NamedTuple):
    """A run of training sequences, ready for any weights."""

    chunk: Chunk
    labels: Array
    weights: Array
    """One a sequence for a CRF, and otherwise one a token."""
    allowed: Allowed | None


def make_pieces(problem: Problem, data: Encoded, runs: list[slice], n_threads: int) -> list[Piece]:
    def prepare(run: slice) -> Piece:
        tokens = slice(data.features.offsets[run.start], data.features.offsets[run.stop])
        chunk, labels = problem.scorer.chunk(data.features, run).compact(), data.labels[tokens]
        weights = data.weights[run]
        if problem.kind != "crf":
            weights = np.repeat(weights, np.diff(chunk.offsets))
        if problem.kind == "maxent":  # Boundaries mean nothing to it, and take time.
            chunk = chunk._replace(offsets=chunk.offsets[[0, -1]])
        allowed = data.allowed.take(tokens) if data.allowed and labels.min() < 0 else None
        return Piece(chunk, labels, weights, allowed)

    return map_items(prepare, runs, n_threads)


def add_gradient(problem: Problem, piece: Piece, gradient: Table) -> float:
    """Return a piece's loss under the problem's present weights, and add to their gradient."""
    chunk, labels, weights, allowed = piece
    batch = problem.scorer.scores(chunk, problem.table)
    if problem.kind != "crf":
        local_loss = stepwise_loss if problem.kind == "memm" else independent_loss
        loss, nodes, edges = local_loss(batch, labels, weights)
    else:
        losses, nodes, edges = batch.losses(None if allowed else labels, weights)
        if allowed:  # -log of the share of Z that the allowed labellings have.
            given = allowed.restrict(batch).losses(None, weights)
            losses = np.maximum(losses - given[0], 0)
            nodes -= given[1]
            edges -= given[2]
        loss = float((weights * losses).sum())
    problem.scorer.add_gradient(chunk, nodes, edges, gradient)
    return loss


@kernel
def _collect(tables: Array, slots: Array, gradient: Array) -> None:
    """Sum the threads' tables in a fixed order, and clear them for the next evaluation."""
    for first in range(0, len(slots), 4096):
        block, sums = slots[first : first + 4096], gradient[first : first + 4096]
        for thread in range(len(tables)):
            table = tables[thread]
            for i in range(len(block)):
                sums[i] = table[block[i]] + (sums[i] if thread else np.float32(0))
                table[block[i]] = 0


class Likelihood:
    """The loss as a function of a problem's free weights."""

    def __init__(self, problem: Problem, data: Encoded) -> None:
        self._problem, scorer, n_threads = problem, problem.scorer, problem.n_threads
        self._pieces = make_pieces(problem, data, scorer.split(data.features, n_threads), n_threads)
        self._gradients = aligned_empty((min(n_threads, len(self._pieces)), scorer.size))
        self._gradients.fill(0)
        self._gradient_tables = [scorer.view(row) for row in self._gradients]
        # With more weights than data, a long history costs more than the iterations it saves.
        is_large = len(problem.slots) > max(len(data.features.states.ids), 1_000_000)
        self._memory = 3 if is_large else 8

    def __call__(self, weights: Array, gradient: Array) -> float:
        """Return the loss, and fill `gradient`."""
        problem, slots, n_threads = self._problem, self._problem.slots, self._problem.n_threads

        def accumulate(thread: int, share: Iterator[Piece]) -> float:
            return sum(add_gradient(problem, p, self._gradient_tables[thread]) for p in share)

        problem.set_weights(weights)
        loss = sum(run_shares(accumulate, self._pieces, n_threads))
        map_items(
            lambda span: _collect(self._gradients, slots[span], gradient[span]),
            spans(len(slots), n_threads),
            n_threads,
        )
        problem.pass_back(gradient)
        return loss

    def minimize(
        self, settings: Settings, start: Array | None, watch: Callable[[Step], None] | None = None
    ) -> Iterator[Iterate]:
        return minimize(
            self,
            self._problem.scale,
            l1=float(settings.c1),
            l2=float(settings.c2),
            tolerance=settings.tolerance,
            n_threads=self._problem.n_threads,
            memory=self._memory,
            start=start,
            n_unpenalised=self._problem.n_unpenalised,
            watch=watch,
        )
