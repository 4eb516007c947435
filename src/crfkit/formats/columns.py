"""Column files, as the CoNLL shared tasks and CRF++ have them."""

import itertools
import re
from collections import Counter

import numpy as np

from crfkit._native.jit import Array
from crfkit._native.strings import Strings
from crfkit.errors import InputError
from crfkit.formats.blocks import Reading, Selection
from crfkit.formats.fields import Lines
from crfkit.formats.tables import TableBlock, format_marginals

MAX_COLUMNS = 1000

_DOCSTART = "-DOCSTART-"
_LINE = re.compile(r"[^\n]+")
_FIELD = re.compile(r"[^ \t\v\f]+")


def count_columns(text: str, name: str) -> int | None:
    """How many columns the first lines agree on, so that an error blames the odd one out."""
    lines = (match[0] for match in _LINE.finditer(text))
    tokens = (line for line in lines if _FIELD.search(line) and not line.startswith(_DOCSTART))
    sample = list(itertools.islice(tokens, 500))
    if not sample:
        return None
    width, votes = Counter(len(_FIELD.findall(line[:100_000])) for line in sample).most_common(1)[0]
    tabbed = [sum(map(bool, line.rstrip(" \t").split("\t"))) for line in sample]
    if votes < 0.9 * len(sample) and min(tabbed) > 1:  # Tabs separate, and tokens hold spaces.
        width = Counter(tabbed).most_common(1)[0][0]
    if width > MAX_COLUMNS:
        raise InputError(f"{name}: its lines have over {MAX_COLUMNS:,} columns, which is the limit")
    return width


class ColumnBlock(TableBlock):
    format = "columns"

    def _classify(self, lines: Lines) -> tuple[Array, Array]:
        data, starts, ends = lines.fields
        found = np.flatnonzero(ends[:, 0] - starts[:, 0] == len(_DOCSTART))
        spelled = data[starts[found, :1] + np.arange(len(_DOCSTART))]
        self._docstarts = found[(spelled == list(_DOCSTART.encode())).all(axis=1)]
        is_break = lines.counts == 0
        is_break[self._docstarts] = True
        return ~is_break, is_break

    def _index(self, column: str) -> int:
        if (
            not re.fullmatch(r"\s*-?\d{1,9}\s*", column)
            or not -self.width <= int(column) < self.width
        ):
            raise InputError(
                f"{self.name}: there is no column {column!r}: "
                f"this file's are numbered from 0 to {self.width - 1}"
            )
        return int(column) % self.width

    def _as_trained(self, trained: Reading, with_labels: bool) -> tuple[int, list[int]]:
        """The label's column and the features', in a file that may lack the former."""
        label, *columns = map(int, f"{trained.label},{trained.columns}".split(","))
        if with_labels and self.width != trained.width:
            raise InputError(
                f"{self.place(0, 0)}: expected {trained.width} columns, counting the label, "
                f"not {self.width}: if that is right, name the label with --label-column"
            )
        if self.width < (trained.width or 0):
            return -1, [column - (column > label) for column in columns]
        return label, columns

    def select(self, asked: Reading, trained: Reading | None, with_labels: bool) -> Selection:
        if not len(self.token_lines):  # Then nothing says how many columns there are.
            return Selection(self.cells([]), None, asked)
        label = self._index(asked.label or "-1") if asked.label or with_labels else -1
        if asked.columns:
            columns = [self._index(column) for column in asked.columns.split(",")]
        elif trained and (
            not asked.label or (str(label), self.width) == (trained.label, trained.width)
        ):
            label, columns = self._as_trained(trained, with_labels)
        else:
            columns = [column for column in range(self.width) if column != label]
        if label in columns:
            raise InputError(f"{self.name}: column {label} is the label, so it cannot be a feature")
        columns = list(itertools.takewhile(range(self.width).__contains__, columns))
        if not columns:
            raise InputError(
                f"{self.place(0, 0)}: expected a token and its label, separated by a tab or spaces"
            )
        labels = self.cells([label]) if with_labels else None
        reading = Reading(self.format, str(label), ",".join(map(str, columns)), self.width)
        return Selection(self.cells(columns), labels, reading)

    def _edits(
        self, reading: Reading, labels: list[str], ids: Array, marginals: Array | None
    ) -> tuple[Strings, Strings]:
        data, lines = self.lines.fields.data, self.token_lines
        if marginals is not None:
            rows = zip(ids.tolist(), format_marginals(labels, marginals, "/", "\t"), strict=True)
            labels, ids = [f"{labels[label]}\t{row}" for label, row in rows], np.arange(len(ids))
        ends = self.lines.fields.ends[:, -1][lines]
        if len(self._docstarts):  # They get the label O, so that all lines keep equal columns.
            at = np.searchsorted(lines, self._docstarts)
            lengths = [len(self.lines.text(line).rstrip().encode()) for line in self._docstarts]
            ends = np.insert(ends, at, self.lines.offsets[self._docstarts] + lengths)
            lines, ids = np.insert(lines, at, self._docstarts), np.insert(ids, at, len(labels))
        inserts = ["\t" + label for label in [*labels, "O"]]
        if self.width > 1 and marginals is None and not any(" " in label for label in labels):
            ids = np.where(self.lines.has_tab[lines], ids, ids + len(inserts))
            inserts += [" " + label for label in [*labels, "O"]]
        cuts = Strings(data, ends, self.lines.offsets[lines + 1] - 1)
        return cuts, Strings.from_list(inserts).take(ids)
