"""A linear model's table of weights, as a function of the flat vector that a solver changes."""

import dataclasses
from collections.abc import Callable

import numpy as np

from crfkit._native.jit import Array, kernel
from crfkit._native.strings import StringTable
from crfkit._native.threads import map_items, spans, thread_count
from crfkit.features.encoded import Features, Occurrences, ranges
from crfkit.features.scorer import Chunk
from crfkit.features.support import Support
from crfkit.models.design import Design, Encoded
from crfkit.models.linear_tagger import LinearTagger, model_scores
from crfkit.models.parameters import choose_parameters, on_supports, step_scale
from crfkit.models.settings import Settings
from crfkit.models.weights import ChainWeights, Momentum

_SMALL_MEAN = 0.01


@kernel
def _spread(weights: Array, slots: Array, table: Array) -> None:
    for i in range(len(slots)):
        table[slots[i]] = weights[i]


class _Centring:
    """Makes the intercepts, which come first, those of attributes with a mean of 0.

    The optimum is the same, but is reached in half the iterations: an intercept no longer trades
    off against every frequent attribute.
    """

    def __init__(
        self, states: Occurrences, support: Support, n_weights: int, n_labels: int
    ) -> None:
        values = states.values if len(states.values) else None
        means = np.bincount(states.ids, values, len(support.sizes)) / (len(states.offsets) - 1)
        frequent = np.flatnonzero(np.abs(means) > _SMALL_MEAN)
        own = ranges(support.offsets, frequent)[1]
        self._places = own + n_weights - len(support.outputs)  # The attributes' weights come last.
        self._labels, self._n_labels = support.outputs[own], n_labels
        self._means = np.repeat(means[frequent], support.sizes[frequent])

    def shifts(self, weights: Array) -> Array:
        return np.bincount(self._labels, self._means * weights[self._places], self._n_labels)

    def pass_back(self, gradient: Array, n_intercepts: int) -> None:
        """With two labels there may be one intercept, the second's."""
        intercepts = self._labels - (self._n_labels - n_intercepts)
        gradient[self._places] -= self._means * gradient[intercepts]


class Problem:
    """The free weights sit at `slots` of `table`. In an update, they are added to `origin`."""

    def __init__(self, design: Design, data: Encoded, settings: Settings) -> None:
        chosen = choose_parameters(design, data, settings)
        self.design, self._supports = design, (chosen.states, chosen.edges)
        self._frequencies = chosen.frequencies
        self.momentum: Momentum | None = None
        """What the solver leaves for the next partial fit."""
        self.kind, self.n_threads = design.kind, thread_count(settings.n_jobs)
        self.scorer, self.table, self.slots = chosen.scorer, chosen.table, chosen.slots
        self.scale = step_scale(chosen.counts, chosen.squares, float(settings.c2))
        self.n_unpenalised = chosen.n_unpenalised
        first = self.table.flat[self.slots] if design.earlier else None
        self.origin: Array | None = first if design.is_update else None
        self.start: Array | None = None if design.is_update else first
        if self.start is not None:  # As in a fresh fit, what is neither free nor pinned is 0.
            fresh = on_supports(design.first_weights(afresh=True), *self._supports, False)
            self.table.flat[:] = fresh.to_table(design.legal, self._frequencies)[1].flat
            self.table.flat[self.slots] = self.start
        self._centring = None
        if self.n_unpenalised and not design.earlier:
            sizes = len(self.slots), len(design.labels)
            self._centring = _Centring(data.features.states, chosen.states, *sizes)

    def weights_in(self, table: Array) -> Array:
        """The inverse of `set_weights`, for any flat table of this layout."""
        weights: Array = table[self.slots]
        return weights if self.origin is None else weights - self.origin

    def set_weights(self, weights: Array) -> None:
        values = weights if self.origin is None else weights + self.origin
        map_items(
            lambda span: _spread(values[span], self.slots[span], self.table.flat),
            spans(len(self.slots), self.n_threads),
            self.n_threads,
        )
        if self._centring:
            n, shifts = self.n_unpenalised, self._centring.shifts(weights)
            self.table.flat[self.slots[:n]] -= shifts[-n:]

    def pass_back(self, gradient: Array) -> None:
        """Turn the gradient at the free slots into that of `set_weights`' argument."""
        if self._centring:
            self._centring.pass_back(gradient, self.n_unpenalised)

    def predictor(self, features: Features) -> Callable[[], list[Array]]:
        """A function that labels these sequences, in pieces, under the weights of the moment."""
        runs = self.scorer.split(features, self.n_threads)
        chunks = [self.scorer.chunk(features, run).compact() for run in runs]

        def decode(chunk: Chunk) -> Array:
            return model_scores(self.kind, self.scorer, chunk, self.table).viterbi()

        return lambda: map_items(decode, chunks, self.n_threads)

    def table_of(self, weights: ChainWeights) -> Array:
        """The free slots' values, from an array for each of the earlier model's weights."""
        widened = on_supports(self.design.adopt(weights), *self._supports, keeps_others=False)
        values: Array = widened.to_table(self.design.legal, self._frequencies)[1].flat[self.slots]
        return values

    def named(self, values: Array) -> ChainWeights:
        """The inverse of `table_of`, in the shape of the new model."""
        table = self.scorer.view(np.zeros(self.scorer.size, np.float32))
        table.flat[self.slots] = values
        return ChainWeights.from_table(self.scorer, table, *self._supports)

    def tagger(self, n_jobs: int | None) -> LinearTagger:
        encoder = self.design.encoder
        weights = ChainWeights.from_table(self.scorer, self.table, *self._supports)
        if not self.momentum:  # Which refers to every weight, and every attribute.
            weights, kept = weights.without_zeros()
            if not kept.all():
                attributes = StringTable.of(encoder.attributes.strings.take(kept))
                encoder = dataclasses.replace(encoder, attributes=attributes)
        tagger = self.design.tagger(encoder, weights, n_jobs)
        tagger.momentum = self.momentum
        return tagger
