"""Spans of predicted labels, each with its probability."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from crfkit._native.jit import Array
from crfkit.chain.batch import Batch
from crfkit.chain.spans import span_probabilities
from crfkit.errors import InputError
from crfkit.features.encoded import split_sequences
from crfkit.models.labels import unflatten
from crfkit.models.schemes import Label, SpanLabels

_RUN_CELLS = 1 << 18  # Marginals of steps that stay in the cache.


class Entity(NamedTuple):
    """A span of predicted labels."""

    start: int
    end: int
    """One past its last token, as in a slice."""
    type: str
    confidence: float
    """The probability that exactly these tokens are an entity of this type."""


class Entities:
    """Finds the spans that `evaluate` counts."""

    def __init__(self, labels: Sequence[Label]) -> None:
        self._spans = spans = SpanLabels(labels).as_counted()
        self._types, self._type_of = np.unique(np.array(spans.types, object), return_inverse=True)
        self._members = (self._type_of == np.arange(len(self._types))[:, None]) & spans.inside

    def find(self, batch: Batch) -> list[list[Entity]]:
        ids = batch.viterbi()
        [first], [last] = (edge.nonzero() for edge in self._spans.span_edges(ids, batch.offsets))
        spans = np.array([first, last + 1, self._type_of[ids[first]]]).T.copy()
        offsets, confidences = first.searchsorted(batch.offsets), np.empty(len(spans))
        n_tokens = 1 + _RUN_CELLS // (batch.n_labels * batch.emissions.shape[1])
        for run in split_sequences(batch.offsets, n_tokens):
            own, shift = slice(offsets[run.start], offsets[run.stop]), batch.offsets[run.start]
            confidences[own] = self._probabilities(batch.part(run), spans[own] - (shift, shift, 0))
        places = spans[:, :2] - batch.offsets[:-1].repeat(offsets[1:] - offsets[:-1])[:, None]
        columns = *places.T.tolist(), self._types[spans[:, 2]].tolist(), confidences.tolist()
        rows = zip(*columns, strict=True)  # `Entity` itself would run Python code for each.
        return unflatten(list(map(tuple.__new__, itertools.repeat(Entity), rows)), offsets)

    def probability(self, start: int, end: int, kind: Any, batch: Batch) -> float:
        is_kind = (self._types == str(kind)) & self._members.any(axis=1)
        if not is_kind.any():
            types = self._types[self._members.any(axis=1)].tolist()
            raise InputError(f"{kind!r:.40} is not among the types of span, {types!r:.200}")
        span = np.array([[start, end, is_kind.argmax()]])
        return float(self._probabilities(batch, span)[0])

    def _probabilities(self, batch: Batch, spans: Array) -> Array:
        return span_probabilities(batch, spans, self._members, self._spans.continues)
