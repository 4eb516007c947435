"""The sequences that users pass, as one sliceable thing with known lengths."""

from collections.abc import Mapping, Set
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np

from crfkit._native.jit import Array
from crfkit._native.offsets import offsets_of
from crfkit._native.strings import Strings
from crfkit.errors import InputError
from crfkit.features.encoded import join_offsets
from crfkit.formats.blocks import Attributes

TokenKind = Literal["word", "list", "dict", "dense", "sparse"]


class Sequences(NamedTuple):
    offsets: Array
    """Sequence s has the tokens from `offsets[s]` to `offsets[s + 1]`."""
    content: list[Any] | Strings | Attributes
    """Python sequences, or a file's cells with (tokens, columns) indices, or its attributes."""

    def part(self, run: slice) -> "Sequences":
        offsets = self.offsets[run.start : run.stop + 1]
        if isinstance(self.content, Strings):
            data, starts, ends = self.content
            tokens = slice(offsets[0], offsets[-1])
            return Sequences(offsets - offsets[0], Strings(data, starts[tokens], ends[tokens]))
        if isinstance(self.content, Attributes):
            return Sequences(offsets - offsets[0], self.content.part(offsets[0], offsets[-1]))
        return Sequences(offsets - offsets[0], self.content[run])

    @staticmethod
    def join(parts: list["Sequences"]) -> "Sequences":
        """Their tokens must be of one form."""
        if len(parts) == 1:
            return parts[0]
        offsets, contents = (
            join_offsets([part.offsets for part in parts]),
            list[Any](p.content for p in parts),
        )
        if isinstance(contents[0], list):
            return Sequences(offsets, [sequence for content in contents for sequence in content])
        return Sequences(offsets, type(contents[0]).join(contents))

    def tokens(self, index: int) -> Any:
        """One sequence as Python objects."""
        content = self.part(slice(index, index + 1)).content
        if not isinstance(content, Strings):
            return content.dicts() if isinstance(content, Attributes) else content[0]
        cells, width = content.take(slice(None)).tolist(), content.starts.shape[1]
        return [cells[first : first + width] for first in range(0, len(cells), width)]

    def words(self, index: int) -> list[str] | None:
        """One sequence's words or first column, if it has such."""
        if not isinstance(tokens := self.tokens(index), list):
            return None
        words = [t[0] if isinstance(t, list | tuple) and t else t for t in tokens]
        return words if all(isinstance(word, str) for word in words) else None

    def has_features(self) -> bool:
        """Whether the tokens are features as they stand: lists, dicts or rows of numbers."""
        if isinstance(self.content, Strings) or (kind := self.first_token()[0]) == "word":
            return False
        token = None if kind == "sparse" else next(iter(self._first_sequence()))
        return isinstance(token, Mapping | Set) if kind == "dict" else not hasattr(token, "_fields")

    def _first_sequence(self) -> Any:
        return self.tokens(int(np.searchsorted(self.offsets, 0, "right")) - 1)

    def first_token(self) -> tuple[TokenKind, int]:
        """The first token's kind, and its number of columns. There must be a token."""
        if isinstance(self.content, Strings):
            return "list", self.content.starts.shape[1]
        sequence = self._first_sequence()
        if is_sparse(sequence):
            return "sparse", sequence.shape[-1]
        token = next(iter(sequence))
        if is_sparse(token):
            return "sparse", token.shape[-1]
        if isinstance(token, str | bytes):
            return "word", 1
        if isinstance(token, Mapping | Set) or not (
            isinstance(token, list | tuple) or np.ndim(token)
        ):
            return "dict", 0
        is_numeric = len(token) > 0 and all(isinstance(item, Real | np.bool_) for item in token)
        return "dense" if is_numeric else "list", len(token)


def is_sparse(matrix: Any) -> bool:
    return hasattr(matrix, "tocsr")  # Spares importing SciPy.


def as_list(name: str, items: Any) -> list[Any]:
    if is_sparse(items) or isinstance(items, str | bytes | Mapping) or not np.iterable(items):
        raise InputError(f"{name} must be a list of sequences, not {items!r:.40}")
    return list(items)


def _as_sequence(name: str, index: int, sequence: Any) -> Any:
    if is_sparse(sequence) and sequence.ndim == 2:
        return sequence
    if isinstance(sequence, str | bytes | Mapping | Set) or not np.iterable(sequence):
        raise InputError(
            f"{name} must be a list of sequences, each a list, but this is {sequence!r:.40}", index
        )
    # Iterating over a data frame would give its column names.
    return np.asarray(sequence) if hasattr(sequence, "__array__") else list(sequence)


def as_sequences(name: str, items: Any) -> Sequences:
    if isinstance(items, Sequences):
        return items
    content: list[Any] = [
        sequence if type(sequence) is list else _as_sequence(name, index, sequence)
        for index, sequence in enumerate(as_list(name, items))
    ]
    lengths = [item.shape[0] if type(item) is not list else len(item) for item in content]
    return Sequences(offsets_of(lengths), content)
