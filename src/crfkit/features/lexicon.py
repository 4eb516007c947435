"""How often values occurred in training, for a template's %f.

A model that has only seen known words learns little about unknown ones, though most names are.
So in training a token does not count itself, and a word seen once looks as a new one will later.
"""

from dataclasses import dataclass, field

import numpy as np

from crfkit._native.jit import Array
from crfkit._native.strings import Strings, StringTable
from crfkit.features.template import View
from crfkit.features.tokens import read_tokens

BANDS = Strings.from_list(["0", "1-2", "3-9", "10+"])

_BAND_STARTS = np.array([1, 3, 10])


def _keys(view: View, values: list[str]) -> Strings:
    prefix = f"{view.command}{view.column}:"
    return read_tokens([prefix + value for value in view.transform(values)], as_rows=True).strings


@dataclass
class Lexicon:
    keys: StringTable = field(default_factory=StringTable)
    counts: Array = field(default_factory=lambda: np.zeros(0, np.int64))

    def count(self, view: View, table: Strings) -> None:
        """Add the values of the view's column."""
        distinct = StringTable()
        counts = np.bincount(distinct.add(table.take((slice(None), view.column))))
        self.add(_keys(view, distinct.strings.tolist()), counts)

    def add(self, keys: Strings, counts: Array) -> None:
        ids = self.keys.add(keys)
        self.counts = np.pad(self.counts, (0, len(self.keys) - len(self.counts)))
        np.add.at(self.counts, ids, counts)

    def bands(self, view: View, values: list[str], is_training: bool) -> Array:
        """For each value, its index in BANDS."""
        ids = self.keys.find(_keys(view, values))
        counts = np.where(ids >= 0, self.counts[ids], 0)
        return _BAND_STARTS.searchsorted(counts - is_training, "right")
