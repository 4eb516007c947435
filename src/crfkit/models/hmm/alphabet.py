"""One column's symbols, and the suffix model that gives unknown ones a probability.

An unknown word is observed as its *class*: its shape and its longest suffix that rare training
words share. Classes have emission probabilities beside the known words, so each state's sum to 1.
"""

from typing import NamedTuple

import numpy as np

from crfkit._native.jit import Array
from crfkit._native.strings import Strings, StringTable
from crfkit.features.tokens import read_tokens
from crfkit.features.transforms import for_command

_RARE = 10  # Words up to this frequency behave as unknown ones do.
_FEWEST_WORDS = 2  # Of a class.
_LONGEST_SUFFIX = 5
_PARENT_WEIGHT = 5.0  # In words: how far a class leans on the wider one.
_ANCHOR_WEIGHT = 5  # How many times what labels taught outweighs unlabelled text.
_ROOT = Strings.from_list([""])


def _class_names(symbols: Strings) -> list[Strings]:
    """Each word's classes below the root, a level at a time from the widest."""
    words = symbols.tolist()
    shapes, lower = for_command("c", "")(words), [word.lower() for word in words]
    levels = [["0 " + shape[:1] for shape in shapes], ["1 " + shape for shape in shapes]]
    for size in range(1, _LONGEST_SUFFIX + 1):
        pairs = zip(shapes, lower, strict=True)
        levels.append([f"{size + 1} {shape} {word[-size:]}" for shape, word in pairs])
    return [read_tokens(names, as_rows=True).strings for names in levels]


def _lineages(classes: StringTable, names: list[Strings], n_words: int) -> Array:
    """(levels, words): each word's classes from the root down, and -1 below its narrowest."""
    return np.array([np.zeros(n_words, np.int32), *map(classes.find, names)])


class Alphabet(NamedTuple):
    symbols: StringTable
    classes: StringTable
    """In order of depth, so that a word's narrowest class has the highest number."""

    @classmethod
    def of(cls, symbols: Strings) -> "Alphabet":
        """With one class for all unknown symbols."""
        return cls(StringTable.of(symbols), StringTable.of(_ROOT))

    @property
    def n_rows(self) -> int:
        return len(self.symbols) + len(self.classes)

    def rows(self, cells: Strings) -> Array:
        """Each token's row of the emission table: its symbol's, or after those its class's."""
        rows = self.symbols.find(cells)
        unknown = np.flatnonzero(rows < 0)
        rows[unknown] = len(self.symbols)
        if len(unknown) and len(self.classes) > 1:
            distinct = StringTable()
            ids = distinct.add(cells.take(unknown))
            lineages = _lineages(self.classes, _class_names(distinct.strings), len(distinct))
            rows[unknown] += lineages.max(axis=0)[ids]
        return rows


class Smoother:
    """Turns a column's counts of (symbol, state) into emission probabilities."""

    def __init__(
        self, symbols: StringTable, frequencies: Array, totals: Array, has_suffixes: bool
    ) -> None:
        """`totals` are the frequencies with each token at its weight."""
        from scipy import sparse

        self.alphabet = Alphabet(symbols, classes := StringTable.of(_ROOT))
        rare = np.flatnonzero((frequencies > 0) & (frequencies <= _RARE))
        names = _class_names(symbols.strings) if has_suffixes else []
        self._levels = []
        for level in names:
            seen, first = StringTable(), len(classes)
            sizes = np.bincount(seen.add(level.take(rare)))
            classes.add(seen.strings.take(sizes >= _FEWEST_WORDS))
            self._levels.append(slice(first, len(classes)))
        lineages = _lineages(classes, names, len(symbols))
        self._class_of, self._parents = lineages.max(axis=0), np.zeros(len(classes), np.int32)
        is_present = lineages[1:] >= 0
        self._parents[lineages[1:][is_present]] = lineages[:-1][is_present]
        depths, which = (lineages[:, rare] >= 0).nonzero()
        members = lineages[depths, rare[which]], rare[which]
        # Each rare word counts once, whatever its frequency.
        shape = len(classes), len(symbols)
        self._members = sparse.csr_array((1 / totals[members[1]], members), shape)
        # Unknown words are as frequent as words seen once, and fall into classes as rare ones do.
        sizes = np.bincount(self._class_of[rare], minlength=len(classes)) + 1
        self._unknown_counts = (np.count_nonzero(frequencies == 1) + 1) * sizes / sizes.sum()

    def emissions(self, counts: Array, smoothing: float) -> Array:
        """(rows, states), where each state's column sums to 1."""
        table = np.zeros((self.alphabet.n_rows, counts.shape[1]), np.float32)
        table[: len(counts)] = counts
        if smoothing:
            shares, overall = self._members @ counts, counts.sum(axis=0) + 1
            for level in [slice(0, 1), *self._levels]:
                wider = shares[self._parents[level]] if level.start else overall / overall.sum()
                shares[level] += _PARENT_WEIGHT * wider
                shares[level] /= shares[level].sum(axis=1, keepdims=True)
            table[: len(counts)] += (smoothing * shares).astype(np.float32)[self._class_of]
            table[len(counts) :] = shares * self._unknown_counts[:, None]
        return normalised(table, axis=0)


def anchored(counts: Array, earlier: Array) -> Array:
    """Counts, with more that follow an earlier distribution over the first axis."""
    # However short the text, the labelled corpus had a few tokens for each outcome.
    shares = (counts.sum(axis=0) + 1) / (counts.sum() + counts[0].size)
    size = _ANCHOR_WEIGHT * max(counts.sum(), 2 * len(counts))
    return np.asarray(counts + size * shares * earlier)


class Anchor:
    """Stands in for a `Smoother`, so that a model keeps the words and classes that labels gave."""

    def __init__(self, symbols: StringTable, earlier: Alphabet, table: Array) -> None:
        self.alphabet, n_old = Alphabet(symbols, earlier.classes), len(earlier.symbols)
        self._new = slice(n_old, len(symbols))
        self._class_rows = earlier.rows(symbols.strings.take(self._new)) + len(symbols) - n_old
        self._table = np.insert(table, [n_old] * len(self._class_rows), 0, axis=0)

    def emissions(self, counts: Array, smoothing: float) -> Array:
        table = anchored(np.pad(counts, [(0, len(self.alphabet.classes)), (0, 0)]), self._table)
        table[self._new] += smoothing * normalised(table[self._class_rows], axis=1)
        return normalised(table, axis=0)


def normalised(counts: Array, axis: int) -> Array:
    """In float32. What was never counted at all becomes uniform."""
    sums = counts.sum(axis, np.float64, keepdims=True)
    if not sums.all():
        return normalised(counts + (sums == 0), axis)
    return np.ascontiguousarray(np.divide(counts, sums.astype(counts.dtype)), np.float32)
