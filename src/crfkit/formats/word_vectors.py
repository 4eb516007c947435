"""Pretrained word vectors as text: a word and its numbers a line, perhaps after a header."""

import itertools
import logging
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from crfkit._native.jit import Array
from crfkit.errors import InputError, plural
from crfkit.formats.blocks import MAX_VALUE
from crfkit.formats.text import stream_text

MAX_DIMENSIONS = 16_384

_MAX_LINE = 64 * MAX_DIMENSIONS
_HEADER = re.compile(r" *([0-9]{1,18}) +([0-9]{1,9})")  # The number of words, and of dimensions.
_NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")

_log = logging.getLogger("crfkit")


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """Each line that is not blank. Only spaces and tabs separate: other white space is in words."""
    number, pending = 0, ""
    with path.open("rb") as stream:
        for piece in itertools.chain(stream_text(stream, str(path), "utf-8"), ["\n"]):
            *lines, pending = (pending + piece.replace("\t", " ")).split("\n")
            for line in lines:
                number += 1
                if line := line.rstrip(" "):
                    yield number, line
            if len(pending) > _MAX_LINE:
                raise InputError(f"{path}:{number + 1}: this is too long for a word and its vector")


def _parse(line: str, size: int | None) -> tuple[str, Array]:
    fields = list(filter(None, line.split(" ")))
    size = len(fields) - 1 if size is None else size
    if not 1 <= size <= MAX_DIMENSIONS:
        raise InputError(f"expected a word and 1 to {MAX_DIMENSIONS:,} numbers, between spaces")
    if line[0] == " " and len(fields) == size:  # Vectors of characters have one for the space.
        fields.insert(0, " ")
    n_parts = len(fields) - size  # A few of GloVe's words have spaces.
    if n_parts < 1 or (n_parts > 1 and _NUMBER.fullmatch(fields[n_parts - 1])):
        raise InputError(f"expected a word and {plural(size, 'number')}, not {len(fields) - 1}")
    word = " ".join(fields[:n_parts])
    return word, checked_vector(word, fields[n_parts:])


def checked_vector(word: str, values: object) -> Array:
    try:
        vector = np.array(values, np.float64)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"the vector of {word!r:.40} must be numbers: {error!s:.120}") from None
    if vector.ndim != 1 or not len(vector) or not np.abs(vector).max() <= MAX_VALUE:
        raise InputError(f"the vector of {word!r:.40} must be a row within ±1e15, and not NaN")
    return vector.astype(np.float32)


def read_vectors(path: Path, is_wanted: Callable[[str], bool]) -> Iterator[tuple[str, Array]]:
    """The file's words and vectors in order. Parsing is slow, so it skips the words not wanted."""
    if ".bin" in path.suffixes:
        raise InputError(f"{path}: vectors must be in the text format, not the binary one")
    size, n_missing = None, 0
    for number, line in _lines(path):
        n_missing -= 1
        if size is None and (header := _HEADER.fullmatch(line)):
            n_missing, size = map(int, header.groups())
        elif size is None or line[0] == " " or is_wanted(line.partition(" ")[0]):
            try:
                word, vector = _parse(line, size)
            except InputError as error:
                raise InputError(f"{path}:{number}: {error}") from None
            size = len(vector)
            yield word, vector
    if n_missing > 0:
        _log.warning(
            f"{path}: the file ends {plural(n_missing, 'word')} short of its first line's count."
        )
