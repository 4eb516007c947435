"""Tokens as an HMM sees them: one symbol in each of some columns."""

import itertools
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from crfkit._native.strings import Strings
from crfkit.errors import InputError, plural
from crfkit.features.matrices import spell_numbers
from crfkit.features.sequences import Sequences
from crfkit.features.tokens import as_table
from crfkit.formats.blocks import Attributes
from crfkit.formats.columns import MAX_COLUMNS
from crfkit.models.labels import plain_label

type SymbolKind = Literal["text", "integers", "dicts"]

_CATEGORIES = "an HMM observes categories: words, whole numbers, or rows or dicts of them"


class Form(NamedTuple):
    kind: SymbolKind
    n_columns: int
    keys: tuple[str, ...] = ()
    """The key of each column, for dicts."""

    @classmethod
    def of(cls, sequences: Sequences) -> "Form":
        if isinstance(sequences.content, Attributes):
            raise InputError(f"{_CATEGORIES}, and not CRFsuite's attributes")
        kind, n_columns = sequences.first_token()
        if kind in ("word", "list") and n_columns:
            form = cls("text", n_columns)
        elif kind == "dense" or (kind == "dict" and not sequences.has_features()):
            form = cls("integers", max(n_columns, 1))
        else:
            dicts = (token for token in _tokens(sequences) if isinstance(token, Mapping))
            keys = tuple(dict.fromkeys(itertools.chain.from_iterable(dicts)))
            form = cls("dicts", len(keys), keys)
        if not 0 < form.n_columns <= MAX_COLUMNS or not all(isinstance(k, str) for k in form.keys):
            raise InputError(f"{_CATEGORIES}, with 1 to {MAX_COLUMNS:,} columns or string keys")
        return form

    def columns(self, sequences: Sequences, is_training: bool) -> list[Strings]:
        """There must be a token."""
        try:
            if self.kind != "text" and isinstance(sequences.content, list):
                read = self._integers if self.kind == "integers" else self._dicts
                return read(sequences)
            table = as_table(sequences, self.n_columns, None if is_training else self.n_columns)
        except InputError as error:
            raise error.within(sequences.offsets) from None
        return [table.take((slice(None), column)) for column in range(self.n_columns)]

    def tokens(self, columns: list[list[str]]) -> list[Any]:
        """The inverse of `columns`, where a dict's values stay strings."""
        if self.kind == "dicts":
            rows = zip(*columns, strict=True)
            return [{k: v for k, v in zip(self.keys, row, strict=True) if v} for row in rows]
        values: list[Any] = columns if self.kind == "text" else [list(map(int, c)) for c in columns]
        return list(values[0] if len(values) == 1 else map(list, zip(*values, strict=True)))

    def _integers(self, sequences: Sequences) -> list[Strings]:
        try:
            parts = [part for part in sequences.content if len(part)]
            table = np.concatenate(parts).reshape(sequences.offsets[-1], self.n_columns)
            is_plain = (
                table.dtype.kind in "biu" and 0 <= int(table.min()) <= int(table.max()) < 2**63
            )
        except (TypeError, ValueError):
            is_plain = False
        if not is_plain:
            table = np.array(list(itertools.starmap(self._row, enumerate(_tokens(sequences)))))
        return [spell_numbers(column.astype(np.int64)) for column in table.T]

    def _row(self, index: int, token: Any) -> list[int]:
        numbers = list(map(plain_label, token if np.iterable(token) else [token]))
        row = [int(n) for n in numbers if isinstance(n, int) and 0 <= n < 2**63]
        if not len(row) == len(numbers) == self.n_columns:
            expected = plural(self.n_columns, "whole number")
            raise InputError(f"expected {expected} from 0, not {token!r:.40}", token=index)
        return row

    def _dicts(self, sequences: Sequences) -> list[Strings]:
        rows = []
        for index, token in enumerate(_tokens(sequences)):
            values = [token.get(k, "") for k in self.keys] if isinstance(token, Mapping) else [None]
            row = [value if type(value) is str else plain_label(value) for value in values]
            if None in row:
                raise InputError(f"{_CATEGORIES}, not {token!r:.60}", token=index)
            rows.append(
                [value if isinstance(value, str) else str(int(value or 0)) for value in row]
            )
        table = as_table(Sequences(sequences.offsets[[0, -1]], [rows]), self.n_columns, None)
        return [table.take((slice(None), column)) for column in range(self.n_columns)]


def _tokens(sequences: Sequences) -> list[Any]:
    return list(itertools.chain.from_iterable(sequences.content))
