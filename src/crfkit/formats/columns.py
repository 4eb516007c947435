"""Column files, as the CoNLL shared tasks and CRF++ have them."""

import itertools
import logging
import re
from abc import abstractmethod
from collections import Counter

import numpy as np

from crfkit._native.jit import Array
from crfkit._native.strings import Strings, StringTable
from crfkit.errors import InputError, plural
from crfkit.formats.blocks import SAMPLE_LINES, Block, Reading, Selection
from crfkit.formats.fields import Layout, Lines, split_lines
from crfkit.formats.tables import TableBlock, with_marginals

MAX_COLUMNS = 1000
DOCSTART = "-DOCSTART-"

_LABEL_SAMPLE = 20_000
_SPAN_LABEL = re.compile(r"[BIESLUM][-_]|[BIESMO_]?$|.*\|")
_log = logging.getLogger("crfkit")
_TOKEN_LINE = re.compile(rf"^(?!{DOCSTART})[^\S\n]*\S.*\n", re.MULTILINE | re.ASCII)


def check_width(name: str, width: int) -> None:
    if width > MAX_COLUMNS:
        raise InputError(f"{name}: its lines have over {MAX_COLUMNS:,} columns, which is the limit")


def find_layout(text: str, name: str, only_tabs: bool, widest: int | None) -> Layout | None:
    """The layout that the first lines agree on, so that an error blames the odd one out.

    `widest` is the most columns that a model expects, which helps when there are few lines.
    """
    matches = itertools.islice(_TOKEN_LINE.finditer(text), SAMPLE_LINES)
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
    check_width(name, layout.width)
    return layout


class ColumnBlock(Block):
    """Tokens with equal numbers of columns, of which one may be the label."""

    format = "columns"
    width: int

    @abstractmethod
    def cells(self, columns: list[int]) -> Strings: ...

    def _index(self, column: str | int) -> int:
        """Of a column that the user asked for."""
        return self._numbered(column, self.width)

    def _numbered(self, column: str | int, width: int, named: str = "") -> int:
        is_number = re.fullmatch(r"\s*-?\d{1,9}\s*", str(column))
        if not is_number or not -width <= int(column) < width:
            raise InputError(
                f"{self.name}: there is no column {column!r}: "
                f"this file's are {named}numbered from 0 to {width - 1}"
            )
        return int(column) % width

    def _wrong_width(self, expected: str) -> InputError:
        return InputError(f"{self.place(0, 0)}: found {plural(self.width, 'column')}: {expected}")

    def _label_column(self, asked: Reading, trained: Reading | None, needed: bool) -> int | None:
        if asked.label is not None:
            return self._index(asked.label)
        if trained is None:
            return self.width - 1
        if self.width == trained.width and trained.label is not None:
            return self._numbered(trained.label, self.width)
        if needed:
            hint = "for commas, give --format csv" if self.width == 1 else None
            raise self._wrong_width(
                f"training had {trained.width}, with the label; "
                + (hint or "--label-column names another")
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
                    "expected a token and its label, with a tab, spaces or a comma between"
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
        if not self.offsets[-1]:  # Then nothing says how many columns there are.
            return Selection(self.cells([]), None, asked)
        label = self._label_column(asked, trained, with_labels)
        columns = self._feature_columns(asked, trained, label)
        if with_labels and label in columns:
            raise InputError(f"{self.name}: column {label} is the label, so it cannot be a feature")
        labels = self.cells([label]) if with_labels and label is not None else None
        if labels and trained is None:
            self._check_first_row(labels)
        reading = Reading(self.format, label, tuple(columns), self.width)
        return Selection(self.cells(columns), labels, reading)

    def _odd_first_label(self, labels: Strings, fewest: int) -> str | None:
        """What to say if the first of at least `fewest` labels looks like a column's name."""
        ids = StringTable().add(labels.take((slice(_LABEL_SAMPLE), 0)))
        (first,) = labels.take(([0], 0)).tolist()
        is_alone = len(ids) >= fewest and ids.max() < len(ids) / 3 and ids[1:].all()
        if is_alone and not _SPAN_LABEL.match(first):
            return f"{self.place(0, 0)}: no other line has the label {first!r:.40}, as in a header"
        return None

    def _check_first_row(self, labels: Strings) -> None:
        if doubt := self._odd_first_label(labels, 200):
            _log.warning(f"{doubt}. If it is one, remove it, or name its columns word and label.")


class TextColumnBlock(TableBlock, ColumnBlock):
    def _classify(self, lines: Lines) -> tuple[Array, Array]:
        data, starts, ends = lines.fields
        found = np.flatnonzero(ends[:, 0] - starts[:, 0] == len(DOCSTART))
        spelled = data[starts[found, :1] + np.arange(len(DOCSTART))]
        self._docstarts = found[(spelled == list(DOCSTART.encode())).all(axis=1)]
        is_break = lines.counts == 0
        is_break[self._docstarts] = True
        return ~is_break, is_break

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
