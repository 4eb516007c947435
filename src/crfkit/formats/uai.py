"""The files of the UAI inference competitions: models, evidence and results."""

import functools
import itertools
import math
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from crfkit._native.jit import Array
from crfkit.errors import InputError, plural
from crfkit.formats.text import read_text

MAX_CHARACTERS = 1 << 28
MAX_ORDER = 60

_WORD = re.compile(r"\S+")
_COMMENT = re.compile(r"#.*")


class Model(NamedTuple):
    sizes: list[int]
    scopes: list[list[int]]
    tables: list[Array]
    """Potentials, with an axis for each variable of the scope."""


class _Words:
    """A file's words in turn. No count is trusted further than the words that are left."""

    def __init__(self, path: Path) -> None:
        self._path, self.text = path, _COMMENT.sub("", read_text(path, MAX_CHARACTERS))
        self.words, self.position = self.text.split(), 0

    def error(self, reason: str, back: int = 1) -> InputError:
        index = max(self.position - back, 0)
        word = next(itertools.islice(_WORD.finditer(self.text), index, None), None)
        line = 1 + self.text.count("\n", 0, word.start() if word else 0)
        return InputError(f"{self._path}:{line}: {reason}")

    @property
    def left(self) -> int:
        return len(self.words) - self.position

    def take(self, count: int, what: str) -> list[str]:
        if count > self.left:
            raise self.error(
                f"the file ends early: {what} takes {plural(count, 'value')}, and has {self.left:,}"
            )
        self.position += count
        return self.words[self.position - count : self.position]

    def integers(self, count: int, what: str, low: int = 0, high: int = 2**31 - 1) -> list[int]:
        words = self.take(count, what)
        for index, word in enumerate(words):
            if not (word.isdecimal() and len(word) < 20 and low <= int(word) <= high):
                raise self.error(
                    f"{what} must be from {low} to {high:,}, not {word!r:.40}", count - index
                )
        return list(map(int, words))

    def integer(self, what: str, high: int = 2**31 - 1) -> int:
        return self.integers(1, what, 0, high)[0]

    @functools.cached_property
    def _numbers(self) -> tuple[int, Array, int]:
        """All that is left, converted at once: its position, and that of the first bad value."""
        words = self.words[self.position :]
        try:
            values = np.fromiter(map(float, words), float)
        except ValueError:
            values = np.fromiter(map(_number, words), float)
        is_good = np.append((values >= 0) & (values < np.inf), False)
        return self.position, values, self.position + int(is_good.argmin())

    def potentials(self, count: int, what: str) -> Array:
        origin, values, bad = self._numbers
        self.take(count, what)
        if bad < self.position:
            reason = f"{what} has {self.words[bad]!r:.40}: a potential is a finite number"
            raise self.error(f"{reason}, not negative", self.position - bad)
        return values[self.position - count - origin : self.position - origin]

    def finish(self, what: str) -> None:
        if self.left:
            raise self.error(
                f"{what}, but the file goes on with {self.words[self.position]!r:.40}", 0
            )


def _number(word: str) -> float:
    try:
        return float(word)
    except ValueError:
        return math.nan


def read_model(path: Path) -> Model:
    """A MARKOV or a BAYES model, which are both products of their tables."""
    words = _Words(path)
    if (kind := words.take(1, "a UAI model")[0]).upper() not in ("MARKOV", "BAYES"):
        raise words.error(f"a UAI model starts with MARKOV or BAYES, not {kind!r:.40}")
    sizes = words.integers(words.integer("the number of variables"), "the list of domain sizes", 1)
    if (n_factors := words.integer("the number of factors")) > words.left:
        raise words.error(f"the file ends early: it is too short for {plural(n_factors, 'factor')}")
    scopes, tables = [], []
    for index in range(n_factors):
        order = words.integer(f"the number of variables of factor {index}", MAX_ORDER)
        scopes.append(words.integers(order, f"a variable of factor {index}", 0, len(sizes) - 1))
        if len(set(scopes[-1])) < order:
            raise words.error(f"factor {index} has the same variable twice")
    for index, scope in enumerate(scopes):
        shape, what = [sizes[variable] for variable in scope], f"the table of factor {index}"
        if (count := words.integer(f"the size of {what}", 2**63)) != math.prod(shape):
            raise words.error(f"{what} must have {math.prod(shape):,} entries, not {count:,}")
        tables.append(words.potentials(count, what).reshape(shape))
    words.finish("the last table has ended")
    return Model(sizes, scopes, tables)


def _has_samples(words: _Words) -> bool:
    """Whether it starts with a number of samples, as until 2010, and not with one sample."""
    count = int(words.words[0]) if re.fullmatch(r"\d{1,19}", words.words[0]) else 0
    if count == 1:  # One observation is three words, and one sample an even number.
        return len(words.words) % 2 == 0
    # Several samples could be a damaged single one, so each must be a line, of an odd length.
    first, *others = [len(line.split()) for line in words.text.split("\n") if line.strip()]
    return first == 1 and len(others) == count > 0 and all(length % 2 for length in others)


def read_evidence(path: Path, sizes: list[int]) -> list[dict[int, int]]:
    """Each sample's observed states. An empty file observes nothing."""
    words = _Words(path)
    if not words.left:
        return [{}]
    samples: list[dict[int, int]] = []
    for _ in range(words.integer("the number of samples") if _has_samples(words) else 1):
        observed: dict[int, int] = {}
        samples.append(observed)
        for _ in range(words.integer("the number of observed variables")):
            variable = words.integer("an observed variable", len(sizes) - 1)
            state = words.integer(f"the state of variable {variable}", sizes[variable] - 1)
            if observed.setdefault(variable, state) != state:
                raise words.error(f"variable {variable} is observed in two states")
    words.finish("the evidence has ended")
    return samples


def marginals_line(sizes: list[int], probabilities: Array) -> str:
    texts = (f"{p:.8g}" for p in probabilities.tolist())
    parts = [" ".join([str(size), *itertools.islice(texts, size)]) for size in sizes]
    return " ".join([str(len(sizes)), *parts])


def partition_line(log_partition: float) -> str:
    return f"{log_partition / math.log(10) + 0.0:.10g}"


def assignment_line(labels: Array) -> str:
    return " ".join(map(str, [len(labels), *labels.tolist()]))


def result_text(task: str, lines: list[str]) -> str:
    """Several samples' results follow their number, as in the format of 2010."""
    return "\n".join([task, *[str(len(lines))] * (len(lines) > 1), *lines, ""])
