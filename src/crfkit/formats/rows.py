"""The rows of a spreadsheet, as the column file that they stand for."""

import csv
import io
import itertools
import logging
from dataclasses import replace
from typing import Any

import numpy as np

from crfkit._native.jit import Array
from crfkit._native.strings import Strings, StringTable, with_slack
from crfkit.errors import InputError, plural
from crfkit.formats.blocks import Places, Predictions, Reading, Selection
from crfkit.formats.columns import DOCSTART, ColumnBlock, check_width
from crfkit.formats.sheets import Sheet, as_text, plain_name

_LONG_SENTENCE = 500
_log = logging.getLogger("crfkit")


def _packed(rows: list[str], width: int) -> Strings:
    """From rows with a NUL, which no text has, between their cells."""
    text = "\0".join(["", *rows, ""])
    if " \0" in text or "\0 " in text:
        text = "\0".join([cell.strip(" ") for cell in text.split("\0")])
    encoded = text.encode(errors="replace")
    edges = np.flatnonzero(np.frombuffer(encoded, np.uint8) == 0)
    starts, ends = (edges[:-1] + 1).reshape(-1, width), edges[1:].reshape(-1, width)
    return Strings(with_slack(encoded), starts, ends)


class SheetBlock(ColumnBlock):
    def __init__(self, text: str, name: str, first_line: int, sheet: Sheet) -> None:
        check_width(name, sheet.width)
        if not sheet.kept:
            raise InputError(f"{name}:{sheet.top}: no column has tokens: name one of them word")
        self.name, self.width, self.n_lines = name, len(sheet.kept), text.count("\n")
        self._text, self._first_line, self._sheet = text, first_line, sheet
        title = "\0".join([DOCSTART] * sheet.width)  # Both are no token, and end a sequence.
        rows = [title if r is None else "\0".join(r) for r in sheet.rows(text, name, first_line)]
        self._cells = cells = _packed(rows, sheet.width)

        is_filled = cells.ends > cells.starts
        words = cells.take((slice(None), sheet.kept[0]))
        is_break = StringTable.of(Strings.from_list([DOCSTART])).find(words) == 0
        is_token = is_filled[:, sheet.kept].any(axis=1) & ~is_break
        used = np.flatnonzero(is_filled.any(axis=1))
        for column in sheet.groups:
            marks = StringTable().add(cells.take((used, column)))
            is_break[used] |= is_filled[used, column] & (np.diff(marks, prepend=-1) != 0)
        if not sheet.numbers_sentences:
            is_break |= ~is_filled.any(axis=1)
        self._token_rows = np.flatnonzero(is_token)
        firsts = np.flatnonzero(np.diff(is_break.cumsum()[is_token], prepend=-1))
        self.offsets = np.append(firsts, len(self._token_rows))

    @property
    def places(self) -> Places:
        return Places(self.name, self._first_line + self._token_rows, self.offsets)

    def cells(self, columns: list[int]) -> Strings:
        data, starts, ends = self._cells
        index = self._token_rows[:, None], np.array([self._sheet.kept[c] for c in columns], int)
        return Strings(data, *(np.ascontiguousarray(part[index]) for part in (starts, ends)))

    def _names(self, columns: Any) -> str:
        return ", ".join(self._sheet.header[self._sheet.kept[column]] for column in columns)

    def _index(self, column: str | int) -> int:
        """The user names or counts the file's own columns."""
        sheet, names = self._sheet, list(map(plain_name, self._sheet.header))
        if (name := plain_name(str(column))) in names and not name.isdecimal():
            index = names.index(name)
        else:
            named = f"{', '.join(sheet.header):.200}, or " if names else ""
            index = self._numbered(column, sheet.width, named)
        if index not in sheet.kept:
            raise InputError(
                f"{self.name}: column {column!r} numbers the sentences or the rows, so it is "
                "neither a feature nor the label. If it does not, rename or move it"
            )
        return sheet.kept.index(index)

    def _wrong_width(self, expected: str) -> InputError:
        found = plural(self.width, "column")
        if self._sheet.header:
            found += f" ({self._names(range(self.width)):.200})"
        return InputError(f"{self.place(0, 0)}: found {found}: {expected}")

    def _check_first_row(self, labels: Strings) -> None:
        if not self._sheet.header and (doubt := self._odd_first_label(labels, 20)):
            raise InputError(f"{doubt}: start the file with one that names word and label")

    def _as_trained(self, asked: Reading, trained: Reading, with_labels: bool) -> Reading:
        """Where both files have a header, columns go by their names and not by their places."""
        own, names = dict(zip(self._sheet.names, self._sheet.kept, strict=False)), trained.names
        if not names or not own.keys() & set(names) or tuple(own) == names:
            return asked
        features = [names[int(column) % len(names)] for column in trained.columns or ()]
        label = names[int(trained.label or 0) % len(names)]
        present = list(itertools.takewhile(own.__contains__, features))
        # The last features may be left out, if the model's template does without them.
        is_short = not present or bool(own.keys() - set(names))
        lacking = features[len(present) :] if is_short and not asked.columns else []
        lacking += [label] if with_labels and asked.label is None and label not in own else []
        if lacking:
            raise InputError(
                f"{self.name}: training had a column {lacking[0]!r}, and this file has "
                f"{self._names(range(self.width)):.200}: --columns and --label-column choose others"
            )
        return Reading.asked(
            own.get(label) if asked.label is None else asked.label,
            asked.columns or [own[name] for name in present],
        )

    def select(self, asked: Reading, trained: Reading | None, with_labels: bool) -> Selection:
        asked = self._as_trained(asked, trained, with_labels) if trained else asked
        selection = super().select(asked, trained, with_labels)
        if self.offsets[-1]:
            named = replace(selection.reading, names=self._sheet.names or None)
            selection = selection._replace(reading=named)
        if not isinstance(labels := selection.labels, Strings):
            return selection
        empty = np.flatnonzero(labels.ends == labels.starts)
        if len(empty) and not self.is_partial:
            line = self._first_line + self._token_rows[empty[0]]
            raise InputError(
                f"{self.name}:{line}: this row has no label: fill it, or use --partial"
            )
        if len(empty):
            data, starts, ends = Strings.from_list([x or "_" for x in labels.take(...).tolist()])
            selection = selection._replace(labels=Strings(data, starts[:, None], ends[:, None]))
        if trained is None:
            self._report(selection.reading, labels)
        return selection

    def _report(self, reading: Reading, labels: Strings) -> None:
        """Before training, say what was decided."""
        sample, n_sequences = labels.take(slice(100)).tolist(), len(self.offsets) - 1
        are_lists = sum(label.count(" ") > 1 for label in sample) > len(sample) / 2
        if are_lists and n_sequences in (1, self.offsets[-1]):
            raise InputError(
                f"{self.place(0, 0)}: each row seems to hold a sentence's labels: "
                "give each token a row, or use JSON Lines"
            )
        if self._sheet.header:
            features, label = self._names(reading.columns), self._names([reading.label])
            _log.info(f"{self.name}: learning {label} from {features}.")
        elif self._sheet.groups:
            _log.info(f"{self.name}: the first column numbers the sentences.")
        if n_sequences == 1 and self.offsets[-1] > _LONG_SENTENCE:
            _log.warning(
                f"{self.name}: all rows are one sequence. "
                "To divide it, add empty rows or a column named sentence."
            )

    def render(self, reading: Reading, predictions: Predictions) -> bytes:
        sheet, (titles, columns) = self._sheet, _added_columns(predictions, self.offsets)
        added = dict(zip(self._token_rows.tolist(), zip(*columns, strict=True), strict=True))
        output, nothing = io.StringIO(), [""] * len(titles)
        # Quotes stay as they came. Without them, only a tab is safe between cells.
        raw: dict[str, Any] = {"delimiter": "\t", "quoting": csv.QUOTE_NONE, "quotechar": None}
        dialect = {"delimiter": sheet.delimiter} if sheet.is_quoted else raw
        writer = csv.writer(output, lineterminator="\n", **dialect)
        try:
            for index, row in enumerate(sheet.rows(self._text, self.name, self._first_line)):
                if row is not None:
                    writer.writerow(map(as_text, [*row, *added.get(index, nothing)]))
                elif sheet.header and self._first_line + index == sheet.top:
                    writer.writerow(map(as_text, [*sheet.header, *titles]))
        except csv.Error:
            raise InputError(f"{self.name}: a label cannot be written in a column") from None
        return output.getvalue().encode()


def _added_columns(predictions: Predictions, offsets: Array) -> tuple[list[str], list[list[str]]]:
    names, ids, marginals, ranked = predictions
    labels = np.array(list(map(str, names)), object)
    titles, columns = ["predicted"], [labels[ids].tolist()]
    if marginals is not None:
        titles += [f"P({label})" for label in labels]
        columns += [[f"{p:.6f}" for p in column] for column in marginals.T.tolist()]
    for rank in range(max((len(paths) for paths, _ in ranked), default=0)):
        chosen: list[str] = []
        chances: list[str] = []
        for (paths, probabilities), length in zip(ranked, np.diff(offsets).tolist(), strict=True):
            exists = rank < len(paths)
            chosen += labels[paths[rank]].tolist() if exists else [""] * length
            chances += [f"{probabilities[rank]:.6g}" if exists else ""] * length
        titles += [f"rank {rank + 1}", f"probability {rank + 1}"]
        columns += [chosen, chances]
    return titles, columns
