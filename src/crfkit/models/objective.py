"""A chain CRF's negative log-likelihood and its gradient, on several threads."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from crfkit._native.jit import Array, kernel
from crfkit._native.threads import map_items, run_shares, spans
from crfkit._native.vectors import aligned_empty
from crfkit.features.encoded import Features
from crfkit.features.scorer import Chunk, Scorer, Table


class _Examples(NamedTuple):
    chunk: Chunk
    labels: Array
    weights: Array


@kernel
def _spread(weights: Array, slots: Array, table: Array) -> None:
    for i in range(len(slots)):
        table[slots[i]] = weights[i]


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
    """The loss as a function of the free weights, which sit at `slots` of `table`."""

    def __init__(
        self,
        scorer: Scorer,
        table: Table,
        slots: Array,
        features: Features,
        labels: Array,
        sequence_weights: Array,
        n_threads: int,
    ) -> None:
        def prepare(run: slice) -> _Examples:
            tokens = slice(features.offsets[run.start], features.offsets[run.stop])
            chunk = scorer.chunk(features, run).compact()
            return _Examples(chunk, labels[tokens], sequence_weights[run])

        self._scorer, self.table, self._slots = scorer, table, slots
        self._examples = map_items(prepare, scorer.split(features, n_threads), n_threads)
        self._n_threads = n_threads
        self._spans = spans(len(slots), n_threads)
        self._gradients = aligned_empty((min(n_threads, len(self._examples)), scorer.size))
        self._gradients.fill(0)
        self._gradient_tables = [scorer.view(row) for row in self._gradients]

    def set_weights(self, weights: Array) -> None:
        map_items(
            lambda span: _spread(weights[span], self._slots[span], self.table.flat),
            self._spans,
            self._n_threads,
        )

    def __call__(self, weights: Array, gradient: Array) -> float:
        """Return the loss, and fill `gradient`."""

        def accumulate(thread: int, share: Iterator[_Examples]) -> float:
            total = 0.0
            for chunk, labels, sequence_weights in share:
                batch = self._scorer.scores(chunk, self.table)
                losses, nodes, edges = batch.losses(labels, sequence_weights)
                self._scorer.add_gradient(chunk, nodes, edges, self._gradient_tables[thread])
                total += float((sequence_weights * losses).sum())
            return total

        self.set_weights(weights)
        loss = sum(run_shares(accumulate, self._examples, self._n_threads))
        map_items(
            lambda span: _collect(self._gradients, self._slots[span], gradient[span]),
            self._spans,
            self._n_threads,
        )
        return loss
