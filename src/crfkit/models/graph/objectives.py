"""A graph CRF's likelihood and pseudo-likelihood, as functions of its free weights."""

import numpy as np

from crfkit._native.jit import Array
from crfkit._native.threads import map_items
from crfkit.graph.local import pseudo_likelihood
from crfkit.graph.propagation import Schedule
from crfkit.models.graph.engines import Part
from crfkit.models.graph.weights import GraphWeights, Ties

_SCHEDULE = Schedule(max_iterations=50, tolerance=1e-3)


class Likelihood:
    """-log p(labels) for one batch of graphs, summed over the nodes that have none."""

    def __init__(self, part: Part, labels: Array) -> None:
        self.field, self._labels, self.engine = part.field, labels, part.engine(_SCHEDULE)
        self._counts = None if labels.min() < 0 else self.field.counts(labels).astype(np.float64)

    def __call__(self, scores: Array) -> tuple[float, Array]:
        log_z, expected = self.engine.marginals(scores, True)
        if self._counts is not None:
            return log_z - float((scores * self._counts).sum()), expected - self._counts
        given, observed = self.engine.marginals(
            self.field.structure.clamped(scores, self._labels), True
        )
        return log_z - given, expected - observed


class PseudoLikelihood:
    def __init__(self, part: Part, labels: Array, weights: Array) -> None:
        self.field, self._labels, self._weights = part.field, labels, weights

    def __call__(self, scores: Array) -> tuple[float, Array]:
        return pseudo_likelihood(self.field.structure, scores, self._labels, self._weights)


class Total:
    def __init__(
        self, terms: list[Likelihood | PseudoLikelihood], ties: Ties, n_threads: int
    ) -> None:
        self._terms, self._ties, self._n_threads = terms, ties, n_threads

    def __call__(self, free: Array, gradient: Array) -> float:
        weights: GraphWeights = self._ties.weights(free)

        def evaluate(term: Likelihood | PseudoLikelihood) -> tuple[float, Array]:
            loss, of_scores = term(term.field.scores(weights))
            return loss, self._ties.summed(term.field.gradient(of_scores))

        losses, gradients = zip(*map_items(evaluate, self._terms, self._n_threads), strict=True)
        gradient[:] = sum(gradients)
        # No true loss is below 0. Bethe's is when propagation has missed the likeliest labels.
        return (
            np.inf if min(losses) < -1e-3 * len(gradient) ** 0.5 else max(float(sum(losses)), 0.0)
        )
