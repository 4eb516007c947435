"""Changes of variable that keep the optimum, and take the features' means out of the way to it.

A feature with a large mean moves every token's scores alike, so that its weight trades off against
all other such. L-BFGS then crawls along a narrow valley, and seems to have converged.
"""

from typing import NamedTuple

import numpy as np

from crfkit._native.jit import Array
from crfkit.features.encoded import ranges
from crfkit.models.parameters import Parameters, step_scale
from crfkit.models.tally import Tally

_SMALL_MEAN = 0.01
_OFFSET = 2  # A mean of so many standard deviations.


class Centring(NamedTuple):
    """Among each label's `places`, the solver's u stands for w = u - pulls (means · u)."""

    places: Array
    labels: Array
    means: Array
    pulls: Array
    is_penalised: bool
    """Whether the weights that it changes are."""

    def values(self, weights: Array) -> Array:
        values = weights.copy()
        values[self.places] = self._less(weights[self.places], self.pulls, self.means)
        return values

    def pass_back(self, weights: Array, values: Array, gradient: Array, c2: float) -> float:
        """Turn the gradient in w into that in u. Return what moves the penalty from u to w."""
        c2 *= self.is_penalised
        u, w = (vector[self.places].astype(np.float64) for vector in (weights, values))
        slopes = self._less(gradient[self.places] + 2 * c2 * w, self.means, self.pulls)
        gradient[self.places] = slopes - 2 * c2 * u
        return c2 * float((w * w - u * u).sum())

    def _less(self, vector: Array, along: Array, measured: Array) -> Array:
        return np.asarray(vector - along * np.bincount(self.labels, measured * vector)[self.labels])


def _spread(count: float, sums: Array, squares: Array) -> tuple[Array, Array]:
    means = sums.astype(np.float64) / count
    return means, np.maximum(squares / count - means**2, 1e-6 * means**2)  # Sums are float32.


def centring(
    chosen: Parameters, tally: Tally, c2: float, may_change_penalty: bool
) -> Centring | None:
    """It also gives the features that it centres the steps that then suit them, in `chosen`."""
    support = chosen.weights.states.support
    count, n_intercepts = float(tally.totals.sizes[1]), chosen.n_unpenalised
    frequent = np.flatnonzero(np.abs(tally.states.sums) > _SMALL_MEAN * count)
    packed, own = ranges(support.offsets, frequent)
    attributes = np.repeat(frequent, np.diff(packed))
    dimensions, vector_labels = np.divmod(chosen.vector_cells, len(chosen.weights.start))
    places = np.append(
        chosen.first_vector + np.arange(len(dimensions)), len(chosen.dense_slots) + own
    )
    labels = np.append(vector_labels, support.outputs[own])
    sums = np.append(tally.totals.vector_sums[dimensions], tally.states.sums[attributes])
    squares = np.append(tally.totals.vectors[1, dimensions], tally.states.squares[attributes])
    means, variances = _spread(count, sums, squares)
    is_offset = means**2 > _OFFSET**2 * variances
    is_numeric = is_offset & (squares > 1.5 * count)  # Step sizes already allow for 0s and 1s.
    if not (n_intercepts or (may_change_penalty and is_numeric.any())):
        return None
    variances = np.maximum(variances, np.minimum(means**2, 1))
    chosen.scale[places[is_numeric]] = step_scale(
        np.array(count), count * variances[is_numeric], c2
    )
    if n_intercepts:  # They come first, and take up all means. Two labels may have the second's.
        first, ones = np.arange(n_intercepts), np.ones(n_intercepts)
        labels = np.append(first + len(chosen.weights.start) - n_intercepts, labels)
        pulls = np.append(ones, np.zeros(len(means)))
        return Centring(np.append(first, places), labels, np.append(0 * ones, means), pulls, False)
    # Otherwise shrink the direction of the means, until its curvature is that of the others.
    places, labels, means, variances = (a[is_offset] for a in (places, labels, means, variances))
    lengths = np.bincount(labels, means**2 / variances)[labels]
    pulls = means / variances * (1 - (1 + lengths) ** -0.5) / lengths
    return Centring(places, labels, means, pulls, True)
