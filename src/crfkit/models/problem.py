"""A linear model's weights, as a function of the flat vector that a solver changes."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from crfkit._native.jit import Array
from crfkit._native.store import Store
from crfkit._native.strings import StringTable
from crfkit._native.threads import map_items, thread_count
from crfkit.features.encoded import Features
from crfkit.features.scorer import Chunk, Scorer, Table
from crfkit.features.support import Support
from crfkit.models.centring import centring
from crfkit.models.design import Design
from crfkit.models.layout import Layout
from crfkit.models.linear_tagger import LinearTagger, model_scores
from crfkit.models.parameters import choose_parameters, on_supports
from crfkit.models.settings import Settings
from crfkit.models.tally import Tally
from crfkit.models.weights import ChainWeights, Momentum, SparseWeights


class WholeTable(NamedTuple):
    """All weights in one table, for the trainers that change a few at a time."""

    scorer: Scorer
    table: Table
    slots: Array
    """Of the free weights."""


class Problem:
    """In an update, the solver's weights are added to `origin`."""

    def __init__(self, design: Design, tally: Tally, settings: Settings, store: Store) -> None:
        chosen = choose_parameters(design, tally, settings)
        self.design, self.tally, self.n_threads = design, tally, thread_count(settings.n_jobs)
        self.centring = None
        if settings.algorithm == "lbfgs" and not design.earlier:
            self.centring = centring(chosen, tally, float(settings.c2), not settings.c1)
        self.scale, self.n_unpenalised = store.keep(chosen.scale), chosen.n_unpenalised
        self.size = len(self.scale)
        self.momentum: Momentum | None = None
        """What the solver leaves for the next partial fit."""
        weights = chosen.weights
        sparse = [part for part in (weights.states, weights.edges) if part]
        self._supports = [store.keep(part.support) for part in sparse]
        # In a warm start, as in a fresh fit, what is neither free nor pinned is 0.
        fixed = weights if design.is_update else design.first_weights(afresh=True)
        self._whole = self.layout = Layout.of(design, fixed, chosen.dense_slots, self._supports)
        self._free: Array | slice = slice(None)
        self._first = self._vector(weights) if design.earlier else None
        if chosen.learned:
            masks = [
                own[s.attributes] for s, own in zip(self._supports, chosen.learned, strict=True)
            ]
            self._free = np.concatenate([np.ones(len(chosen.dense_slots), bool), *masks])
            supports = list(map(Support.where, self._supports, masks))
            self.layout = Layout.of(design, fixed, chosen.dense_slots, supports)
        first = None if self._first is None else self._first[self._free]
        self.origin: Array | None = first if design.is_update else None
        self.start: Array | None = None if design.is_update else first
        self.weights = np.zeros(self.size, np.float32) if self.start is None else self.start
        """The solver's latest, which `predictor` and `tagger` use."""

    def values(self, weights: Array) -> Array:
        """The model's own free weights, from the solver's."""
        if self.centring:
            return self.centring.values(weights)
        return weights if self.origin is None else weights + self.origin

    @functools.cached_property
    def whole_table(self) -> WholeTable:
        states, edges, _ = self.tally
        counts = states.counts, edges.counts if edges else None
        scorer, table = self._model_weights().to_table(self.design.legal, counts)
        slots = [placement.slots for placement in (scorer.states, scorer.edges) if placement]
        return WholeTable(
            scorer, table, np.concatenate([self._whole.dense_slots, *slots])[self._free]
        )

    def weights_in(self, table: Array) -> Array:
        """The solver's weights, from a flat table like the whole one."""
        weights: Array = table[self.whole_table.slots]
        return weights if self.origin is None else weights - self.origin

    def predictor(self, features: Features) -> Callable[[], list[Array]]:
        """A function that labels these sequences, in pieces, under the weights of the moment."""
        scorer, features, index, slots = self._whole.localised(features, None)
        runs, flat = scorer.split(features, self.n_threads), np.zeros(scorer.size, np.float32)
        chunks, table = [scorer.chunk(features, run).compact() for run in runs], scorer.view(flat)
        flat[: scorer.n_dense] = self._whole.fixed

        def decode(chunk: Chunk) -> Array:
            return model_scores(self.design.kind, scorer, chunk, table).viterbi()

        def predict() -> list[Array]:
            flat[slots] = self._all_values()[index]
            return map_items(decode, chunks, self.n_threads)

        return predict

    def free_part(self, weights: ChainWeights) -> Array:
        """The flat vector, from an array for each of the earlier model's weights."""
        states, edges, *_ = *self._supports, None
        widened = on_supports(self.design.adopt(weights), states, edges, keeps_others=False)
        return self._vector(widened)[self._free]

    def named(self, values: Array) -> ChainWeights:
        """The inverse of `free_part`, in the shape of the new model."""
        vector = np.zeros(self._whole.size, np.float32)
        vector[self._free] = values
        return self._named(vector, np.zeros_like(self._whole.fixed))

    def tagger(self, n_jobs: int | None) -> LinearTagger:
        encoder, weights = self.design.encoder, self._model_weights()
        attributes = encoder.attributes
        if not self.momentum:  # Which refers to every weight, and every attribute.
            weights, kept = weights.without_zeros()
            if not kept.all():
                attributes = StringTable.of(attributes.strings.take(kept))
        tagger = self.design.tagger(
            dataclasses.replace(encoder, attributes=attributes), weights, n_jobs
        )
        tagger.momentum = self.momentum
        return tagger

    def _vector(self, weights: ChainWeights) -> Array:
        dense = weights.dense_table(self.design.legal)[1].flat[self._whole.dense_slots]
        return np.concatenate([dense, *(s.values for s in (weights.states, weights.edges) if s)])

    def _all_values(self) -> Array:
        if self._first is None or isinstance(self._free, slice):
            return self.values(self.weights)
        vector = self._first.copy()
        vector[self._free] = self.values(self.weights)
        return vector

    def _model_weights(self) -> ChainWeights:
        return self._named(self._all_values().copy(), self._whole.fixed.copy())

    def _named(self, vector: Array, dense: Array) -> ChainWeights:
        layout = self._whole
        sizes = [len(layout.dense_slots), *(len(support.outputs) for support in self._supports)]
        dense[layout.dense_slots], *values = np.split(vector, np.cumsum(sizes)[:-1])
        sparse = map(SparseWeights, self._supports, values)
        return ChainWeights.from_table(layout.scorer().view(dense), layout.n_labels, *sparse)
