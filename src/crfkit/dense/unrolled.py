"""Mean field with its gradient, by backpropagation through the iterations."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from crfkit._native.jit import Array
from crfkit.dense.pairwise import Pairwise


class Gradient(NamedTuple):
    scores: Array
    weights: Array
    variants: Array
    """For each variant, how much the loss would change were it to take its filter's place."""


class Unrolled:
    """q = softmax(scores + sum of weight * filter(q)), from q = softmax(scores), so many times."""

    def __init__(
        self,
        scores: Array,
        valid: Array,
        filters: Sequence[Pairwise],
        weights: Sequence[float],
        iterations: int,
    ) -> None:
        self._filters, self._weights = filters, np.array(weights, np.float32)
        self._history = [softmax(scores, axis=0) * valid]
        for _ in range(iterations):
            total = scores.copy()
            for weight, pairwise in zip(self._weights, filters, strict=True):
                total += weight * pairwise.scores(self._history[-1])
            self._history.append(softmax(total, axis=0) * valid)

    @property
    def marginals(self) -> Array:
        return np.asarray(self._history[-1])

    def backward(self, slope: Array, variants: Sequence[tuple[int, Pairwise]] = ()) -> Gradient:
        """From the loss's gradient in the marginals. A variant is another filter for an index."""
        result = Gradient(
            np.zeros_like(slope), np.zeros(len(self._filters)), np.zeros(len(variants))
        )
        for step, marginals in reversed(list(enumerate(self._history))):
            in_scores = marginals * (slope - np.einsum("ki,ki->i", slope, marginals))
            result.scores[:] += in_scores
            if not step:
                break
            before = self._history[step - 1]
            returned = [pairwise.scores(in_scores, transposed=True) for pairwise in self._filters]
            gains = [_inner(values, before) for values in returned]
            result.weights[:] += gains
            for i, (index, variant) in enumerate(variants):
                gain = _inner(variant.scores(in_scores, transposed=True), before)
                result.variants[i] += self._weights[index] * (gain - gains[index])
            slope = np.zeros_like(slope)
            for weight, values in zip(self._weights, returned, strict=True):
                slope += weight * values
        return result


def _inner(left: Array, right: Array) -> float:
    return float(np.einsum("ki,ki->i", left, right).sum(dtype=np.float64))
