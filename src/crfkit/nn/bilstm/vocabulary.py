"""Words and rows of strings to the ids that the network reads."""

import collections
import logging
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from crfkit._native.jit import Array
from crfkit._native.strings import Strings, StringTable
from crfkit.errors import InputError
from crfkit.features.sequences import Sequences
from crfkit.features.tokens import as_table
from crfkit.formats.word_vectors import checked_vector, read_vectors
from crfkit.models.settings import NetworkSettings
from crfkit.nn.bilstm.network import PADDING, UNKNOWN

N_RESERVED = UNKNOWN + 1
MAX_SPELLING = 24
"""Of a longer word, the network reads half as many characters from each end."""

_DIGIT = re.compile(r"\d")
_log = logging.getLogger("crfkit")


def _key(word: str) -> str:
    """Case and digits are left to the characters, so that more words share an embedding."""
    return _DIGIT.sub("0", word.lower())


def _spelling(word: str) -> str:
    half = MAX_SPELLING // 2
    return word if len(word) <= MAX_SPELLING else word[:half] + word[-half:]


def _distinct(cells: Strings, column: int) -> tuple[list[str], Array]:
    """A column's values, and each token's index among them."""
    table = StringTable()
    ids = table.add(cells.take((slice(None), column)))
    return table.strings.tolist(), ids


def _table(strings: Iterable[str]) -> StringTable:
    return StringTable.of(Strings.from_list(list(strings)))


def _ids(table: StringTable, strings: Strings) -> Array:
    return table.find(strings) + N_RESERVED  # The -1 of a missing string becomes UNKNOWN.


class Encoded(NamedTuple):
    """Sequences laid end to end."""

    offsets: Array
    forms: Array
    """Each token's index among the distinct words, for which the next two have a row."""
    words: Array
    characters: Array
    columns: Array
    """(tokens, further columns)."""

    def batches(self, order: Array, size: int, n_tokens: int) -> list[Array]:
        """These sequences by length, in runs of up to `size` that pad to `n_tokens` or fewer."""
        lengths = np.diff(self.offsets)[order]
        ranks = np.argsort(lengths, kind="stable")[np.count_nonzero(lengths == 0) :]
        cuts = [0]
        for index, length in enumerate(lengths[ranks].tolist()):
            count = index - cuts[-1]
            if count and (count == size or (count + 1) * length > n_tokens):
                cuts.append(index)
        return np.split(order[ranks], cuts[1:]) if len(ranks) else []

    def padded(self, batch: Array) -> tuple[Array, Tensor, dict[str, Tensor | None]]:
        """The token at each of a batch's positions or -1, its words, and its other inputs."""
        first, last = self.offsets[batch, None], self.offsets[batch + 1, None]
        tokens = first + np.arange((last - first).max())
        tokens[tokens >= last] = -1
        forms = self.forms[tokens]
        words, characters = np.where(tokens < 0, PADDING, self.words[forms]), self.characters[forms]
        characters = characters[..., : np.count_nonzero(characters.any((0, 1)))]
        columns = torch.from_numpy(self.columns[tokens]) if self.columns.size else None
        others = {"characters": torch.from_numpy(characters), "columns": columns}
        return tokens, torch.from_numpy(words), others


@dataclass
class Vocabulary:
    words: StringTable
    """Keys of the words with a learned embedding, and then of those with only a vector."""
    characters: StringTable
    columns: list[StringTable]

    @classmethod
    def for_training(
        cls, sequences: Sequences, settings: NetworkSettings
    ) -> tuple[Self, int, Array | None]:
        """Also give how many word ids have a learned embedding, and the vectors by word id."""
        kind, n_columns = sequences.first_token()
        try:
            if kind not in ("word", "list") or not n_columns:
                raise InputError("a BiLSTM-CRF reads words or rows of strings", token=0)
            cells = as_table(sequences, n_columns, None)
        except InputError as error:
            raise error.within(sequences.offsets) from None

        def counted(column: int) -> Iterable[tuple[str, int]]:
            values, ids = _distinct(cells, column)
            return zip(values, np.bincount(ids).tolist(), strict=True)

        def frequent(counts: Iterable[tuple[str, int]]) -> list[str]:
            return [value for value, count in counts if count >= settings.min_count]

        keys, characters = collections.Counter[str](), collections.Counter[str]()
        for word, count in counted(0):
            keys[_key(word)] += count
            for character in _spelling(word):
                characters[character] += count
        words = frequent(keys.items())
        n_learned, vectors = len(words) + N_RESERVED, None
        if settings.vectors is not None:
            found = _pretrained(settings, keys)
            words = list(dict.fromkeys([*words, *found]))
            vectors = _vector_table(words, found)
        columns = [_table(frequent(counted(column))) for column in range(1, n_columns)]
        return cls(_table(words), _table(frequent(characters.items())), columns), n_learned, vectors

    def encode(self, sequences: Sequences) -> Encoded:
        n_columns = 1 + len(self.columns)
        if not sequences.offsets[-1]:
            return Encoded(sequences.offsets, *[np.empty(0, np.int32)] * 4)
        try:
            cells = as_table(sequences, n_columns, n_columns)
        except InputError as error:
            raise error.within(sequences.offsets) from None
        words, forms = _distinct(cells, 0)
        spellings = list(map(_spelling, words))
        characters = np.full((len(words), MAX_SPELLING), PADDING, np.int32)
        is_character = np.arange(MAX_SPELLING) < np.array(list(map(len, spellings)))[:, None]
        characters[is_character] = _ids(self.characters, Strings.from_list([*"".join(spellings)]))
        columns = np.empty((len(forms), len(self.columns)), np.int32)
        for index, table in enumerate(self.columns):
            columns[:, index] = _ids(table, cells.take((slice(None), index + 1)))
        word_ids = _ids(self.words, Strings.from_list(list(map(_key, words))))
        return Encoded(sequences.offsets, forms, word_ids, characters, columns)


def _pretrained(settings: NetworkSettings, counts: Mapping[str, int]) -> dict[str, Array]:
    """The vectors of the corpus's words and of the first others. Of a key's, the first is taken."""
    source, n_others = settings.vectors, 0
    found: dict[str, Array] = {}

    def is_wanted(word: str) -> bool:
        key = _key(word)
        return key not in found and (key in counts or n_others < settings.max_vectors)

    pairs: Iterable[tuple[str, Array]]
    if isinstance(source, str | os.PathLike):
        name, pairs = os.fspath(source), read_vectors(Path(source), is_wanted)
    elif isinstance(source, Mapping) and all(isinstance(word, str) for word in source):
        name, pairs = "vectors", ((w, checked_vector(w, source[w])) for w in source if is_wanted(w))
    else:
        raise InputError(f"vectors must be a path, or a dict from word to vector: {source!r:.40}")
    for word, vector in pairs:
        if len(vector) != len(next(iter(found.values()), vector)):
            raise InputError(f"{name}: that of {word!r} differs in length from the first")
        if is_wanted(word):
            found[_key(word)] = vector
            n_others += _key(word) not in counts
    n_covered = sum(count for key, count in counts.items() if key in found)
    if not n_covered:
        raise InputError(f"{name}: no word of the training data has a vector here")
    _log.info(f"{n_covered / sum(counts.values()):.1%} of the tokens have a pretrained vector.")
    return found


def _vector_table(words: list[str], found: dict[str, Array]) -> Array:
    """Scaled alike whatever tool made them, with zeros for a word that has none."""
    table = np.zeros((N_RESERVED + len(words), len(next(iter(found.values())))), np.float32)
    for row, word in enumerate(words, N_RESERVED):
        table[row] = found.get(word, 0)
    mean_square = np.einsum("ij,ij", table, table, dtype=np.float64) / len(found) / table.shape[1]
    table *= 0.5 / (np.sqrt(mean_square) or 1)
    return table
