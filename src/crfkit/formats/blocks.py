"""What the readers of all corpus formats take and give."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from crfkit._native.jit import Array
from crfkit._native.offsets import offsets_of
from crfkit._native.strings import Strings

MAX_VALUE = 1e15
"""Of a feature. Its square still fits in float32."""
SAMPLE_LINES = 500
"""How many of a file's first lines decide its format."""


@dataclass(frozen=True)
class Reading:
    """Which parts of a file are features and labels. None leaves a choice to the format."""

    format: str | None = None
    label: str | int | None = None
    """A column's number or name, or a JSON key."""
    columns: tuple[str | int, ...] | None = None
    """The feature columns."""
    width: int | None = None
    """How many columns the file has."""
    names: tuple[str, ...] | None = None
    """Those columns' names, if it has a header."""

    @classmethod
    def asked(cls, label: str | int | None, columns: Sequence[str | int] | None) -> "Reading":
        return cls(label=label, columns=tuple(columns) if columns else None)


class Attributes(NamedTuple):
    """Token t has the names and float32 values from `offsets[t]` to `offsets[t + 1]`."""

    offsets: Array
    names: Strings
    values: Array

    def part(self, first: int, last: int) -> "Attributes":
        offsets = self.offsets[first : last + 1]
        own = slice(offsets[0], offsets[-1])
        return Attributes(offsets - offsets[0], self.names.take(own), self.values[own])

    @staticmethod
    def join(parts: list["Attributes"]) -> "Attributes":
        offsets = offsets_of(np.concatenate([np.diff(part.offsets) for part in parts]))
        names = Strings.join([part.names for part in parts])
        return Attributes(offsets, names, np.concatenate([part.values for part in parts]))

    def dicts(self) -> list[dict[str, float]]:
        pairs = list(zip(self.names.tolist(), self.values.tolist(), strict=True))
        tokens: list[dict[str, float]] = []
        for first, last in itertools.pairwise(self.offsets.tolist()):
            tokens.append({})
            for name, value in pairs[first:last]:
                tokens[-1][name] = tokens[-1].get(name, 0) + value
        return tokens


class Selection(NamedTuple):
    tokens: list[Any] | Strings | Attributes
    """Python sequences, cells with (tokens, columns) indices, or attributes."""
    labels: list[Any] | Strings | None
    reading: Reading
    """The choices that were made, for a model to remember."""
    allowed: list[Any] | None = None
    """For tagging: each token's label, a set of labels, or None."""


class Predictions(NamedTuple):
    names: list[Any]
    ids: Array
    """For each token, its label's index in `names`."""
    marginals: Array | None
    """(tokens, labels)."""
    ranked: list[tuple[Array, Array]]
    """For each sequence, its n best labellings as (n, T) and their probabilities; or nothing."""


class Places(NamedTuple):
    """Enough of a block to name the line of a token."""

    name: str
    lines: Array
    """Of each token if there are `offsets`, and otherwise of each sequence."""
    offsets: Array | None = None
    counts_tokens: bool = False

    def of(self, sequence: int, token: int | None) -> str:
        index = sequence if self.offsets is None else self.offsets[sequence] + (token or 0)
        within = f": token {token}" if self.counts_tokens and token is not None else ""
        return f"{self.name}:{self.lines[index]}{within}"


class Block(ABC):
    """Whole sequences from a file."""

    format: ClassVar[str]
    name: str
    n_lines: int
    is_partial = False
    """Whether its labels may be sets or be missing."""
    weights: Array | None = None
    """Each sequence's weight in training, if the file gives any."""
    offsets: Array
    """Sequence s has the tokens from `offsets[s]` to `offsets[s + 1]`."""

    @abstractmethod
    def select(self, asked: Reading, trained: Reading | None, with_labels: bool) -> Selection:
        """Pick features and labels as the user `asked`, or else as a model was `trained`."""

    @abstractmethod
    def render(self, reading: Reading, predictions: Predictions) -> bytes:
        """The block's own text with the predictions in it, as UTF-8."""

    @property
    @abstractmethod
    def places(self) -> Places: ...

    def place(self, sequence: int, token: int | None) -> str:
        """The file and line of a token."""
        return self.places.of(sequence, token)
