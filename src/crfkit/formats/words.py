"""Text for word segmentation: a line is a sequence, and a character is a token.

A character's label says that it begins a word, is in its middle, ends it, or is a single one.
"""

import itertools
from typing import Any

import numpy as np
import regex

from crfkit.errors import InputError
from crfkit.formats.blocks import Block, Places, Predictions, Reading, Selection

LABELS = ("B", "E", "M", "S")

_CHARACTER = regex.compile(r"\X")  # An accent or an emoji's modifier stays with its base.
_FIRST, _LAST, _ONLY = frozenset("BS"), frozenset("ES"), "S"


def characters(words: list[str]) -> tuple[list[str], list[str]]:
    """The words' characters, and their labels."""
    spelled = list(map(_CHARACTER.findall, words))
    labels = "".join([f"B{'M' * (n - 2)}E" if n > 1 else "S" for n in map(len, spelled)])
    return list(itertools.chain.from_iterable(spelled)), list(labels)


def given_boundaries(labels: list[list[str]]) -> list[list[Any]] | None:
    """The labels that keep a word from crossing these boundaries, if any line has one."""
    if all(
        len(line) < 2 or (line[0] == "B" and line.index("E") == len(line) - 1) for line in labels
    ):
        return None
    choices = {"B": _FIRST, "M": None, "E": _LAST, "S": _ONLY}
    return [list(map(choices.get, line)) for line in labels]


def words_of(tokens: list[str], labels: list[str]) -> list[str]:
    """A word also ends where the next label starts one, as it does when spans are counted."""
    triples = zip(tokens, labels, [*labels[1:], _ONLY], strict=False)
    spaced = [t + " " if label in _LAST or after in _FIRST else t for t, label, after in triples]
    return "".join(spaced).split()


def check_segmented(tokens: list[list[str]], labels: list[list[str]]) -> None:
    if not any(_FIRST.intersection(line[1:]) for line in labels):
        raise InputError("no line has two words: put spaces between them")
    if len(tokens) > 2 and all(len(line) == 2 and line[1] in "BIMES" for line in tokens if line):
        raise InputError("each line is a character and its label: train on these columns as such")


class WordBlock(Block):
    format = "text"

    def __init__(
        self, lines: list[list[str]], numbers: list[int], name: str, are_spaced: bool
    ) -> None:
        """`are_spaced` says that the file has white space between the words of each line."""
        self.name, self._numbers, self._are_spaced = name, numbers, are_spaced
        pairs = list(map(characters, lines))
        self._tokens, self._labels = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        self.offsets = np.cumsum([0, *map(len, self._tokens)], dtype=np.int64)

    def select(self, asked: Reading, trained: Reading | None, with_labels: bool) -> Selection:
        if asked.columns or asked.label is not None:
            raise InputError(f"{self.name}: text for word segmentation has no columns to choose")
        if not with_labels:
            allowed = given_boundaries(self._labels) if self._are_spaced else None
            return Selection(self._tokens, None, Reading(), allowed)
        try:
            check_segmented(self._tokens, self._labels)
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from None
        return Selection(self._tokens, self._labels, Reading())

    def render(self, reading: Reading, predictions: Predictions) -> bytes:
        if predictions.marginals is not None or predictions.ranked:
            raise InputError("words have no --marginals or --nbest: use --entities for confidences")
        labels, edges = np.array(predictions.names, object)[predictions.ids], self.offsets.tolist()
        lines = (
            " ".join(words_of(tokens, labels[first:last].tolist())) + "\n"
            for tokens, first, last in zip(self._tokens, edges, edges[1:], strict=False)
        )
        return "".join(lines).encode()

    @property
    def places(self) -> Places:
        return Places(self.name, np.array(self._numbers))
