"""CoNLL-U. Comments, multi-word ranges and empty nodes are not tokens, and pass through."""

import logging
import re

import numpy as np

from crfkit._native.jit import Array
from crfkit._native.strings import Strings, StringTable
from crfkit.errors import InputError, plural
from crfkit.formats.blocks import Reading, Selection
from crfkit.formats.fields import Layout, Lines
from crfkit.formats.tables import TableBlock, format_marginals

COLUMNS = ("ID", "FORM", "LEMMA", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL", "DEPS", "MISC")

_MISC = COLUMNS.index("MISC")
_log = logging.getLogger("crfkit")
_OLD_MARGINALS = re.compile(r"\|?Marginals=[^|]*")
_NOT_A_WORD = re.compile(r"#.*|\d+[-.]\d+|\s*")


class ConlluBlock(TableBlock):
    format = "conllu"

    def __init__(self, text: str, name: str, first_line: int) -> None:
        super().__init__(text, name, first_line, Layout(len(COLUMNS), True))

    def _classify(self, lines: Lines) -> tuple[Array, Array]:
        table = StringTable()
        ids = table.add(lines.fields.take((slice(None), 0)))
        first_fields = table.strings.tolist()
        for index, field in enumerate(first_fields):
            if not field.isdecimal() and not _NOT_A_WORD.fullmatch(field):
                line = self._first_line + int(np.argmax(ids == index))
                raise InputError(f"{self.name}:{line}: expected a word's ID, not {field!r:.40}")
        is_word = np.array([field.isdecimal() for field in first_fields], bool)
        is_blank = np.array([not field.strip() for field in first_fields], bool)
        return is_word[ids], is_blank[ids]

    def _index(self, column: str | int) -> int:
        name = str(column).strip().upper()
        if name in COLUMNS:
            return COLUMNS.index(name)
        if len(name) == 1 and name.isdecimal():
            return int(name)
        raise InputError(
            f"{self.name}: CoNLL-U has the columns {', '.join(COLUMNS)}, not {column!r}"
        )

    def select(self, asked: Reading, trained: Reading | None, with_labels: bool) -> Selection:
        trained = trained or Reading()
        label = self._index(asked.label or trained.label or "UPOS")
        # Any column but FORM is an annotation, which new text will not have.
        columns = [self._index(column) for column in asked.columns or trained.columns or ["FORM"]]
        if label in columns:
            raise InputError(
                f"{self.name}: {COLUMNS[label]} is the label, so it cannot be a feature"
            )
        labels = self.cells([label]) if with_labels else None
        if labels and not self.is_partial:
            blanks = (labels.ends - labels.starts == 1) & (labels.data[labels.starts] == ord("_"))
            if blanks.all():
                raise InputError(f"{self.name}: {COLUMNS[label]} is empty: choose a --label-column")
            if blanks.any():
                words = plural(int(blanks.sum()), "word")
                _log.warning(
                    f"{self.name}: {COLUMNS[label]} is _ for {words}, and that counts as a label."
                )
        reading = Reading(self.format, COLUMNS[label], tuple(COLUMNS[c] for c in columns))
        return Selection(self.cells(columns), labels, reading)

    def _edits(
        self, reading: Reading, labels: list[str], ids: Array, marginals: Array | None
    ) -> tuple[Strings, Strings]:
        column = self._index(reading.label or "")
        if marginals is None:
            return self.cells([column]).take(slice(None)), Strings.from_list(labels).take(ids)
        chosen = [labels[label] for label in ids.tolist()]
        notes = chosen if column == _MISC else self.cells([_MISC]).take(slice(None)).tolist()
        rows = zip(notes, format_marginals(labels, marginals, ";"), strict=True)
        inserts = [
            f"{_OLD_MARGINALS.sub('', note)}|Marginals={row}".removeprefix("_|").removeprefix("|")
            for note, row in rows
        ]
        if column != _MISC:
            inserts = [text for pair in zip(chosen, inserts, strict=True) for text in pair]
        return self.cells(sorted({column, _MISC})).take(slice(None)), Strings.from_list(inserts)
