"""Training and development data, checked, as every kind of tagger takes it."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from crfkit._native.jit import Array
from crfkit.errors import InputError
from crfkit.features.sequences import Sequences, as_sequences
from crfkit.models.labels import Labelled, as_labelled
from crfkit.models.schemes import SpanLabels, choose_scheme, repair


class Examples(NamedTuple):
    sequences: Sequences
    gold: Labelled
    """With its spans well formed, and its labels sorted."""
    weights: Array
    scheme: str | None


class DevSetError(InputError):
    """A fault in the development set."""

    def __str__(self) -> str:
        return f"development set: {super().__str__()}"


def _aligned(X: Any, y: Any) -> tuple[Sequences, Labelled]:
    sequences, labelled = as_sequences("X", X), as_labelled("y", y)
    labelled.check_lengths(sequences.offsets)
    if not len(labelled.ids):
        raise InputError("there are no tokens to learn from")
    return sequences, labelled


def _sequence_weights(sample_weight: Any, lengths: Array) -> Array:
    if sample_weight is None:
        return np.ones(len(lengths))
    try:
        weights = np.array(sample_weight, np.float64).reshape(len(lengths))
    except (TypeError, ValueError):
        raise InputError(f"sample_weight must be {len(lengths)} numbers, one a sequence") from None
    for s in np.flatnonzero(~((weights >= 0) & (weights <= 1e9)))[:1].tolist():
        raise InputError(f"its sample weight is {weights[s]}, not a number from 0 to 1e9", s)
    if not weights[lengths > 0].any():
        raise InputError("every sample weight is 0")
    return weights


def training_examples(X: Any, y: Any, sample_weight: Any, scheme: str | None) -> Examples:
    sequences, (offsets, names, ids) = _aligned(X, y)
    weights, spans = _sequence_weights(sample_weight, np.diff(offsets)), SpanLabels(names)
    if scheme := choose_scheme(scheme, spans, ids, offsets):
        names, ids = repair(scheme, spans, ids, offsets)
    ordered = sorted(names, key=lambda label: (isinstance(label, str), label))
    return Examples(sequences, Labelled(offsets, names, ids).renumbered(ordered), weights, scheme)


@contextlib.contextmanager
def dev_examples(X: Any, y: Any, training: Labelled) -> Iterator[tuple[Sequences, Labelled]]:
    """The development set, numbered as in training. An error in the block is one of that set."""
    try:
        sequences, gold = _aligned(X, y)
        yield sequences, gold.renumbered(training.names)
    except InputError as error:
        raise DevSetError(error.reason, error.sequence, error.token) from None
