"""What the readers of all corpus formats take and give."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from crfkit._native.jit import Array
from crfkit._native.strings import Strings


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


class Selection(NamedTuple):
    tokens: list[Any] | Strings
    """Python sequences, or cells with (tokens, columns) indices."""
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


class Block(ABC):
    """Whole sequences from a file."""

    format: ClassVar[str]
    name: str
    n_lines: int
    is_partial = False
    """Whether its labels may be sets or be missing."""
    offsets: Array
    """Sequence s has the tokens from `offsets[s]` to `offsets[s + 1]`."""

    @abstractmethod
    def select(self, asked: Reading, trained: Reading | None, with_labels: bool) -> Selection:
        """Pick features and labels as the user `asked`, or else as a model was `trained`."""

    @abstractmethod
    def render(self, reading: Reading, predictions: Predictions) -> bytes:
        """The block's own text with the predictions in it, as UTF-8."""

    @abstractmethod
    def place(self, sequence: int, token: int | None) -> str:
        """The file and line of a token."""
