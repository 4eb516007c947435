"""A linear model's negative log-likelihood, over a corpus that is here or on a cluster."""

from collections.abc import Callable, Iterator
from typing import Protocol, Self

import numpy as np

from crfkit._native.jit import Array
from crfkit._native.store import Store
from crfkit.models.design import Design, Encoded
from crfkit.models.layout import Layout
from crfkit.models.problem import Problem
from crfkit.models.settings import Settings
from crfkit.models.shards import Part, Shards
from crfkit.models.tally import Tally, take_tally
from crfkit.optimize import Iterate, Snapshot, Step, minimize

type Loss = Callable[[Array, Array], float]

_HISTORY_VALUES = 100_000_000


class Corpus(Protocol):
    tally: Tally
    store: Store

    def loss(self, layout: Layout, n_threads: int) -> Loss:
        """A function of the free weights' values, which also fills in their gradient."""


class LocalCorpus:
    """Encoded data, which is given up to the first solver that asks for it."""

    def __init__(self, parts: list[Part], tally: Tally, store: Store) -> None:
        self.parts, self.tally, self.store = parts, tally, store

    @classmethod
    def of(cls, design: Design, data: Encoded) -> Self:
        sizes = len(design.encoder.attributes), len(design.labels), len(design.functions)
        return cls([Part(data)], take_tally(data, *sizes), Store())

    def loss(self, layout: Layout, n_threads: int) -> Loss:
        return Shards(layout, self.parts, self.store, n_threads)

    def shuffled(self, random: np.random.Generator) -> Iterator[Encoded]:
        """Each part with the corpus's own ids, and its sequences in a random order."""
        while self.parts:
            data, attributes = self.parts.pop()
            data = data.take(random.permutation(len(data.weights)))
            if attributes is not None:
                for occurrences in filter(None, (data.features.states, data.features.edges)):
                    occurrences.ids[:] = attributes[occurrences.ids]
            yield data


class Likelihood:
    """The loss as a function of a solver's weights."""

    _c2 = 0.0

    def __init__(self, problem: Problem, corpus: Corpus) -> None:
        self._problem, self._loss = problem, corpus.loss(problem.layout, problem.n_threads)
        # With more weights than data, a long history costs more than the iterations it saves.
        is_large = problem.size > max(corpus.tally.totals.sizes[2], 1_000_000)
        self._memory = 3 if is_large else min(8, max(3, _HISTORY_VALUES // max(problem.size, 1)))

    def __call__(self, weights: Array, gradient: Array) -> float:
        """Return the loss, and fill `gradient`."""
        values, centring = self._problem.values(weights), self._problem.centring
        loss = self._loss(values, gradient)
        return loss + centring.pass_back(weights, values, gradient, self._c2) if centring else loss

    def minimize(
        self,
        settings: Settings,
        start: Array | None,
        watch: Callable[[Step], None] | None = None,
        snapshot: Snapshot | None = None,
    ) -> Iterator[Iterate]:
        self._c2 = float(settings.c2)
        return minimize(
            self,
            self._problem.scale,
            l1=float(settings.c1),
            l2=self._c2,
            tolerance=settings.tolerance,
            n_threads=self._problem.n_threads,
            memory=self._memory,
            start=start,
            n_unpenalised=self._problem.n_unpenalised,
            watch=watch,
            snapshot=snapshot,
        )
