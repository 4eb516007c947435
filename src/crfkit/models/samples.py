"""Some of a corpus's sequences with their labels, and where they came from."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from crfkit._native.jit import Array
from crfkit.errors import InputError
from crfkit.features.encoded import join_offsets
from crfkit.features.sequences import Sequences
from crfkit.formats.blocks import Places
from crfkit.models.choices import Choices
from crfkit.models.examples import DevSetError
from crfkit.models.labels import Labelled

type Labels = Labelled | Choices


class Origin(NamedTuple):
    n_sequences: int
    start: Places | int
    """Their lines in a file, or the first one's index among the caller's sequences."""


@contextlib.contextmanager
def placing(origins: list[Origin]) -> Iterator[None]:
    """Make an error about a run of sequences name its place in the corpus."""
    try:
        yield
    except InputError as error:
        if error.sequence is None or isinstance(error, DevSetError):
            raise
        for n_sequences, start in origins:
            if error.sequence < n_sequences and isinstance(start, Places):
                raise InputError(
                    f"{start.of(error.sequence, error.token)}: {error.reason}"
                ) from None
            if error.sequence < n_sequences and isinstance(start, int):
                error.sequence += start
                break
            error.sequence -= n_sequences
        raise


def join_labels(parts: list[Labels]) -> Labels:
    if len(parts) == 1:
        return parts[0]
    offsets = join_offsets([part.offsets for part in parts])
    is_partial = any(isinstance(part, Choices) for part in parts)
    if is_partial:
        parts = [part if isinstance(part, Choices) else Choices.of(part) for part in parts]
    number: dict[Any, int] = {}
    ids = [
        np.array([number.setdefault(x, len(number)) for x in names], np.int32)[own]
        for _, names, own in parts
    ]
    return (Choices if is_partial else Labelled)(offsets, list(number), np.concatenate(ids))


class Sample(NamedTuple):
    sequences: Sequences
    labels: Labels | None
    weights: Array | None
    origins: list[Origin]

    @property
    def n_tokens(self) -> int:
        return int(self.sequences.offsets[-1])

    @property
    def all_weights(self) -> Array:
        return np.ones(len(self.sequences.offsets) - 1) if self.weights is None else self.weights

    @staticmethod
    def join(samples: list["Sample"]) -> "Sample":
        labels = [sample.labels for sample in samples if sample.labels]
        has_weights = any(sample.weights is not None for sample in samples)
        return Sample(
            Sequences.join([sample.sequences for sample in samples]),
            join_labels(labels) if labels else None,
            np.concatenate([sample.all_weights for sample in samples]) if has_weights else None,
            [origin for sample in samples for origin in sample.origins],
        )
