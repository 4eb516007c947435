"""A trained word segmenter. It needs no scikit-learn."""

import os
from typing import Any

from crfkit.errors import InputError
from crfkit.features.sequences import as_list
from crfkit.formats.words import LABELS, characters, check_segmented, given_boundaries, words_of
from crfkit.models.labels import as_labelled
from crfkit.models.metrics import Evaluation
from crfkit.models.tagger import Tagger

TEMPLATE = """\
U:bias
U:c[-2]=%x[-2,0]
U:c[-1]=%x[-1,0]
U:c[0]=%x[0,0]
U:c[1]=%x[1,0]
U:c[2]=%x[2,0]
U:c[-2,-1]=%x[-2,0]/%x[-1,0]
U:c[-1,0]=%x[-1,0]/%x[0,0]
U:c[0,1]=%x[0,0]/%x[1,0]
U:c[1,2]=%x[1,0]/%x[2,0]
U:c[-1,1]=%x[-1,0]/%x[1,0]
U:shape[0]=%c[0,0]
U:shape[-1,0]=%c[-1,0]/%c[0,0]
U:shape[0,1]=%c[0,0]/%c[1,0]
U:shape[-1,0,1]=%c[-1,0]/%c[0,0]/%c[1,0]
U:shape[-1],c[0]=%c[-1,0]/%x[0,0]
U:c[0],shape[1]=%x[0,0]/%c[1,0]
B
"""
# Chosen on development data, where a weight for every pair gains half a point.
DEFAULTS: dict[str, Any] = {
    "c2": 0.03,
    "all_possible_states": True,
    "template": TEMPLATE,
    "scheme": "BMES",
}


def spell(name: str, lines: Any) -> tuple[list[list[str]], list[list[str]]]:
    """The characters and labels of lines, each a string with spaces or a list of words."""
    tokens, labels = [], []
    for index, line in enumerate(as_list(name, lines)):
        try:
            text = line if isinstance(line, str) else " ".join(line)
        except TypeError:
            reason = f"expected a string or a list of words, not {line!r:.40}"
            raise InputError(reason, index) from None
        spelled = characters(text.split())
        tokens.append(spelled[0])
        labels.append(spelled[1])
    return tokens, labels


def segmented(name: str, X: Any) -> tuple[Any, Any]:
    """The characters and labels of segmented lines, or of files of them."""
    from crfkit.models.streaming.sources import Files, FileSource

    if isinstance(X, str | os.PathLike | Files):
        return FileSource(X if isinstance(X, Files) else Files(X), as_words=True).whole()[:2]
    tokens, labels = spell(name, X)
    check_segmented(tokens, labels)
    return tokens, as_labelled(name, labels).renumbered(LABELS)


class WordSegmenter:
    """What `crfkit.load` returns for a `Segmenter`."""

    def __init__(self, tagger: Tagger) -> None:
        self.tagger_ = tagger

    def segment(self, text: str) -> list[str]:
        """The text's words. White space always ends a word, and is left out."""
        if not isinstance(text, str):
            raise InputError(f"expected a string, not {text!r:.40}: `predict` takes a list")
        return [word for words in self.predict(text.splitlines()) for word in words]

    def predict(self, X: Any) -> list[list[str]]:
        """A list of words for each of a list of strings. White space always ends a word."""
        tokens, pieces = spell("X", X)
        allowed = given_boundaries(pieces)
        return list(map(words_of, tokens, self.tagger_.predict(tokens, allowed)))

    def evaluate(self, X: Any) -> Evaluation:
        """Precision, recall and F1 over the words of segmented lines, or of a file of them."""
        return self.tagger_.evaluate(*segmented("X", X))

    def score(self, X: Any, y: None = None) -> float:
        """F1 over the words of segmented lines."""
        return self.evaluate(X).f1

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model file, atomically."""
        self.tagger_.save(path)
