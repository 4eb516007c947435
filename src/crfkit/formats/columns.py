"""Column files, as the CoNLL shared tasks and CRF++ have them."""

import itertools
import re
from collections import Counter

import numpy as np

from crfkit._native.jit import Array
from crfkit._native.strings import Strings
from crfkit.errors import InputError, plural
from crfkit.formats.blocks import Reading, Selection
from crfkit.formats.fields import Layout, Lines, split_lines
from crfkit.formats.tables import TableBlock, with_marginals

MAX_COLUMNS = 1000

_DOCSTART = "-DOCSTART-"
_SAMPLE_LINES = 500
_TOKEN_LINE = re.compile(rf"^(?!{_DOCSTART})[^\S\n]*\S.*\n", re.MULTILINE | re.ASCII)


def find_layout(text: str, name: str, only_tabs: bool, widest: int | None) -> Layout | None:
    """The layout that the first lines agree on, so that an error blames the odd one out.

    `widest` is the most columns that a model expects, which helps when there are few lines.
    """
    matches = itertools.islice(_TOKEN_LINE.finditer(text), _SAMPLE_LINES)
    sample = "".join(match[0] for match in matches)
    if not sample:
        return None

    def vote(on_tabs: bool) -> tuple[int, float]:
        counts = split_lines(sample, Layout(1, on_tabs)).counts.tolist()
        width, votes = Counter(counts).most_common(1)[0]
        return width, votes / len(counts)

    (spaced, space_share), (tabbed, tab_share) = vote(False), vote(True)
    spaces_agree, tabs_agree = space_share >= 0.9, tab_share > 2 / 3
    # Both can agree, as in "word TAG<tab>label". Then spaces separate too, unless that is too wide.
    spaces_fit = spaces_agree and tabbed < spaced <= (widest or spaced)
    tabs_fit = tabbed > 1 and (tabs_agree or not spaces_agree)
    layout = (
        Layout(tabbed, True)
        if only_tabs or (tabs_fit and not spaces_fit)
        else Layout(spaced, False)
    )
    if layout.width > MAX_COLUMNS:
        raise InputError(f"{name}: its lines have over {MAX_COLUMNS:,} columns, which is the limit")
    return layout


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

    def _index(self, column: str | int) -> int:
        is_number = re.fullmatch(r"\s*-?\d{1,9}\s*", str(column))
        if not is_number or not -self.width <= int(column) < self.width:
            raise InputError(
                f"{self.name}: there is no column {column!r}: "
                f"this file's are numbered from 0 to {self.width - 1}"
            )
        return int(column) % self.width

    def _wrong_width(self, expected: str) -> InputError:
        return InputError(f"{self.place(0, 0)}: found {plural(self.width, 'column')}: {expected}")

    def _label_column(self, asked: Reading, trained: Reading | None, needed: bool) -> int | None:
        if asked.label is not None:
            return self._index(asked.label)
        if trained is None:
            return self.width - 1
        if self.width == trained.width and trained.label is not None:
            return self._index(trained.label)
        if needed:
            raise self._wrong_width(
                f"training had {trained.width}, with the label; --label-column names another"
            )
        return None

    def _feature_columns(
        self, asked: Reading, trained: Reading | None, label: int | None
    ) -> list[int]:
        if asked.columns:
            return [self._index(column) for column in asked.columns]
        others = [column for column in range(self.width) if column != label]
        if trained is None:
            if not others:
                raise self._wrong_width(
                    "expected a token and its label, with a tab or spaces between"
                )
            return others
        if label is None and self.width > (trained.width or 0):
            raise self._wrong_width(
                f"expected one token a line, with at most {trained.width}; --columns chooses others"
            )
        # Count past the label, wherever it is now. The template checks that it gets enough.
        place = self.width if trained.label is None else int(trained.label)
        ranks = [int(c) - (int(c) > place) for c in trained.columns or ()]
        present = list(itertools.takewhile(lambda rank: rank < len(others), ranks))
        if not present:
            raise self._wrong_width(f"the model reads column {ranks[0]}, counting from 0")
        return [others[rank] for rank in present]

    def select(self, asked: Reading, trained: Reading | None, with_labels: bool) -> Selection:
        if not len(self.token_lines):  # Then nothing says how many columns there are.
            return Selection(self.cells([]), None, asked)
        label = self._label_column(asked, trained, with_labels)
        columns = self._feature_columns(asked, trained, label)
        if with_labels and label in columns:
            raise InputError(f"{self.name}: column {label} is the label, so it cannot be a feature")
        labels = self.cells([label]) if with_labels and label is not None else None
        reading = Reading(self.format, label, tuple(columns), self.width)
        return Selection(self.cells(columns), labels, reading)

    def _edits(
        self, reading: Reading, labels: list[str], ids: Array, marginals: Array | None
    ) -> tuple[Strings, Strings]:
        labels, ids = with_marginals(labels, ids, marginals)
        lines, ends, ids = self._with_docstarts(ids, outside=len(labels))
        labels = [*labels, "O"]
        inserts = ["\t" + label for label in labels]
        if self.width > 1 and marginals is None and not any(" " in label for label in labels):
            # A line that has only spaces between its columns gets a space.
            ids = np.where(self.lines.has_tab[lines], ids, ids + len(labels))
            inserts += [" " + label for label in labels]
        trailing_space = Strings(self.lines.fields.data, ends, self.lines.offsets[lines + 1] - 1)
        return trailing_space, Strings.from_list(inserts).take(ids)

    def _with_docstarts(self, ids: Array, outside: int) -> tuple[Array, Array, Array]:
        """The lines to label, where their text ends, and their labels.

        -DOCSTART- gets one too, so that all lines keep equal numbers of columns.
        """
        lines, marks = self.token_lines, self._docstarts
        ends = self.lines.fields.ends[:, -1][lines]
        if not len(marks):
            return lines, ends, ids
        at = np.searchsorted(lines, marks)
        lengths = [len(self.lines.text(line).rstrip().encode()) for line in marks]
        ends = np.insert(ends, at, self.lines.offsets[marks] + lengths)
        return np.insert(lines, at, marks), ends, np.insert(ids, at, outside)
