"""Telling a spreadsheet's export from a column file, and what each of its columns is for."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from crfkit.errors import InputError, plural
from crfkit.formats.attributes import shows_attributes
from crfkit.formats.blocks import SAMPLE_LINES

type Rows = list[list[str]]

_SAMPLE_CHARACTERS = 1 << 17  # The csv module refuses a longer cell.
_TITLE_ROWS = 10

# Header names, as `plain_name` spells them.
_NUMBER = "(?:id|idx|index|no|nr|num|number)"
_WORDS = ("word", "words", "token", "tokens", "form", "char", "character", "text")
_LABEL = re.compile(
    r"(?:gold|true|ner?|bio|iob2?|entity|chunk)?(?:tag|label)s?|ner|bio|iob2?|entity|chunk|class"
)
_ANNOTATION = re.compile(r"[ux]?pos(?:tags?)?|lemma")
_SENTENCE = re.compile(rf"(?:sent|sentence|seq|sequence)s?{_NUMBER}?")
_DOCUMENT = re.compile(rf"(?:doc|document|file|article){_NUMBER}?")
_ID = re.compile(r"(?<!label)(?<!tag)(?:^|[\W_])(?i:id)$|[a-z]I[dD]$")
_POSITION = re.compile(rf"(?:word|token|row)?(?:{_NUMBER}|position|start|end|offset)|unnamed\d+|")

_LONE_QUOTE = re.compile(r'"(?<![^\t\n]")(?!(?:[^"\t\n]|"")*+"(?:[\t\n]|$))[^\t\n]*')
_ESCAPED_CELL = re.compile(r'"(?<![^\t\n]")(?:""|,)"\t')  # A quote or a comma, as Excel has it.
_ALL_QUOTED = re.compile(r'\s*"[^\t\n]+"(?:\t"[^\t\n]+")+\n')
# A space that parts columns, unlike those of "a, b" and "Sentence: 1".
_INNER_SPACE = re.compile(r"(?:^[,;]|[^\s,;])(?<!\w:) +\S")
# What a spreadsheet would run as a formula: not a lone sign, a dash or a signed number.
_FORMULA = r"(?![-+][\d.,]+$|[-+=@]+$)[-+=@]"
_IS_FORMULA, _IS_GUARDED = re.compile(rf"\s*{_FORMULA}").match, re.compile(rf"'\s*{_FORMULA}").match


def as_text(cell: str) -> str:
    """With the apostrophe that keeps a spreadsheet from running it. Reading takes that off."""
    return f"'{cell}" if _IS_FORMULA(cell) else cell


def plain_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold().replace("#", "no"))


@dataclass(frozen=True)
class Sheet:
    """How to read the rows of one file."""

    delimiter: str
    is_quoted: bool = True
    width: int = 1
    header: tuple[str, ...] = ()
    top: int = 0
    """How many lines the header and any titles take."""
    kept: tuple[int, ...] = (0,)
    """The columns that a column file would have, in its order: the word first, the label last."""
    groups: tuple[int, ...] = ()
    """A new value in one of these columns starts a sequence."""
    numbers_sentences: bool = False
    """If not, an empty row ends a sequence."""

    @property
    def _dialect(self) -> dict[str, Any]:
        quoting = csv.QUOTE_MINIMAL if self.is_quoted else csv.QUOTE_NONE
        return {"delimiter": self.delimiter, "quoting": quoting, "skipinitialspace": True}

    @property
    def names(self) -> tuple[str, ...]:
        """Of the kept columns, with one spelling for all those of a word and of a label."""
        names = [plain_name(self.header[column]) for column in self.kept if self.header]
        if names and names[0] in _WORDS:
            names[0] = "word"
        if names and _LABEL.fullmatch(names[-1]) and "label" not in names:
            names[-1] = "label"
        return tuple(names)

    def _repaired(self, text: str) -> str:
        """Between tabs, a file's first bare quote mark may come after the part that was sampled."""
        if self.delimiter != "\t" or not self.is_quoted:
            return text
        return _LONE_QUOTE.sub(lambda cell: '"' + cell[0].replace('"', '""') + '"', text)

    def _is_repeated_header(self, row: list[str]) -> bool:
        """As in joined files. With one column, it could as well be a token."""
        return self.width > 1 and tuple(row[: self.width]) == self.header

    def cells(self, line: str) -> list[str]:
        """A lenient look at one line."""
        line = self._repaired(line[:_SAMPLE_CHARACTERS])
        is_plain = '"' not in line and self.delimiter != " "
        row = line.split(self.delimiter) if is_plain else next(csv.reader([line], **self._dialect))
        return [cell.strip(" ") for cell in row]

    def rows(self, text: str, name: str, first_line: int) -> Iterator[list[str] | None]:
        """Each line's `width` cells, or None for a title or a header."""
        lines = self._repaired(text).split("\n")[:-1]
        n_above = min(max(self.top + 1 - first_line, 0), len(lines))
        yield from [None] * n_above
        reader = csv.reader(lines[n_above:], strict=True, **self._dialect)
        width, count, fault, first = self.width, 0, "", self.header[:1]
        has_guards = re.search(r"'\s*[-+=@]", text)
        try:
            for row in reader:
                if reader.line_num != count + 1:  # A stray quote would swallow rows in silence.
                    break
                if len(row) != width:
                    if any(map(str.strip, row[width if len(row) > width else 0 :])):
                        fault = f"expected {plural(width, 'cell')}, not {len(row)}"
                        break
                    row = (row + [""] * width)[:width]
                is_header = row[0] in first and self._is_repeated_header(row)
                if has_guards:
                    row = [cell[1:] if _IS_GUARDED(cell) else cell for cell in row]
                yield None if is_header else row
                count += 1
        except csv.Error as error:
            if "limit" in str(error) and reader.line_num == count + 1:
                fault = f"a cell goes past the limit of {csv.field_size_limit():,} characters"
        if (index := n_above + count) < len(lines):
            fault = fault or 'a quoted cell must end on its own line, and a quote mark is """"'
            raise InputError(f"{name}:{first_line + index}: {fault}, in {lines[index]!r:.60}")

    def end_of_sequences(self, text: str, checked: int) -> int:
        """The length of the whole sequences in `text`, none of which ends well before `checked`."""
        end, later, later_start = text.rfind("\n") + 1, [""] * len(self.groups), 0
        while end > max(checked - 1000, 0):
            start = text.rfind("\n", 0, end - 1) + 1
            cells = self.cells(text[start : end - 1])
            if self._is_repeated_header(cells):
                break  # It stays with its rows, whose predictions say what to add to it.
            if any(cells):
                marks = [cells[column] if column < len(cells) else "" for column in self.groups]
                if any(new and new != old for old, new in zip(marks, later, strict=True)):
                    return later_start
                later, later_start = marks, start
            elif not self.numbers_sentences:
                return end
            end = start
        return 0


def _filled(row: list[str]) -> int:
    """Its length without the empty cells at its end."""
    return max((index + 1 for index, cell in enumerate(row) if cell), default=0)


def _column(rows: Rows, index: int) -> list[str]:
    return [row[index] if index < len(row) else "" for row in rows]


def _count_groups(values: list[str]) -> int:
    """How many sentences they number, on each row or only on the first; or 0 if they do not."""
    runs = [value for value, _ in itertools.groupby(filter(None, values))]
    is_numbered = all(re.search(r"\d", value) for value in runs) and len(set(runs)) == len(runs)
    return (
        len(runs) if is_numbered and runs[:1] == values[:1] and len(runs) <= len(values) / 2 else 0
    )


def _identifies_groups(rows: Rows, column: int, within: list[int]) -> bool:
    """Whether its values come in runs, none of which recurs within one document."""
    keys = zip(*(_column(rows, index) for index in (*within, column)), strict=True)
    runs = [key for key, _ in itertools.groupby(key for key in keys if key[-1])]
    return 0 < len(runs) == len(set(runs)) <= len(rows) / 2


def _counts_rows(values: list[str]) -> bool:
    numbers = [int(value) for value in values if value.isdecimal() and len(value) < 19]
    return sum(b == a + 1 for a, b in itertools.pairwise(numbers)) > len(values) / 2


def _is_header(rows: Rows, index: int, delimiter: str) -> bool:
    """By its names. In a column file, a token "word" could have the label "POS"."""
    row = rows[index]
    names = [plain_name(cell) for cell in row]
    subjects = [name in _WORDS or bool(_SENTENCE.fullmatch(name)) for name in names]
    if not any(subjects):
        return False
    patterns = _LABEL, _ANNOTATION, _DOCUMENT, _POSITION
    others = [bool(name) and any(p.fullmatch(name) for p in patterns) for name in names]
    known = [column for column in range(len(row)) if subjects[column] or others[column]]
    below = [other for other in rows[index + 1 :] if other != row]
    roles = {"word" if names[c] in _WORDS else names[c] for c in known}
    if len(roles) < 2 or any(
        row[c] in _column(below, c) for c in known if names[c] not in _WORDS and others[c]
    ):
        return False
    if delimiter == " ":
        return index == 0 and len(known) == _filled(row)
    n_cells = sum(map(bool, row))
    return delimiter != "\t" or all(sum(map(bool, title)) < n_cells for title in rows[:index])


def _find_header(rows: Rows, delimiter: str) -> int | None:
    candidates = range(min(len(rows), _TITLE_ROWS))
    for index in candidates:
        if _is_header(rows, index, delimiter):
            return index
    # In any language, it is the whole row of words that stands above the sentences' numbers.
    width = Counter(map(_filled, rows)).most_common(1)[0][0]
    for index in candidates if width > 1 and delimiter != " " else ():
        row, below = rows[index], rows[index + 1 :]
        first = int(not row[0])  # pandas and R leave their row numbers unnamed.
        if _filled(row) == width and all(row[first:width]):
            is_named = not re.search(r"\d", row[first]) and width > first + 1
            return index if is_named and _count_groups(_column(below, first)) else None
    return None


def _with_header(
    sheet: Sheet, header: list[str], top: int, rows: Rows, widest: int | None
) -> Sheet:
    header = header[: _filled(header)]
    rows = [row for row in rows if row[: len(header)] != header]
    names = [plain_name(cell) for cell in header]
    word = next((names.index(name) for name in _WORDS if name in names), None)
    kept: list[int] = []
    sentences, documents = [], []
    for column, name in enumerate(names):
        values, is_position = _column(rows, column), bool(_POSITION.fullmatch(name))
        is_leading = not kept and column not in (word, len(names) - 1)
        could_number = is_position or (is_leading and not _LABEL.fullmatch(name))
        if _DOCUMENT.fullmatch(name):
            documents.append(column)
        elif (
            _SENTENCE.fullmatch(name)
            or (could_number and _count_groups(values))
            or (_ID.search(header[column]) and _identifies_groups(rows, column, documents))
        ):
            sentences.append(column)
        elif not (is_position or (could_number and _counts_rows(values))):
            kept.append(column)
    # Where the model's label is missing, a column named like one is a feature, and stays in place.
    labels = [c for c in kept if _LABEL.fullmatch(names[c]) and len(kept) >= (widest or 0)]
    kept.sort(key=lambda column: (column != word, column in labels[-1:]))
    return replace(
        sheet,
        width=len(header),
        header=tuple(header),
        top=top,
        kept=tuple(kept),
        groups=(*sentences, *documents),
        numbers_sentences=any(_SENTENCE.fullmatch(names[column]) for column in sentences),
    )


def _without_header(sheet: Sheet, rows: Rows, is_numbered: bool) -> Sheet:
    width = Counter(map(_filled, rows)).most_common(1)[0][0]
    groups = (0,) if is_numbered and width > 1 else ()
    kept = tuple(range(len(groups), width))
    return replace(sheet, width=width, kept=kept, groups=groups, numbers_sentences=bool(groups))


def _between_tabs(sheet: Sheet, rows: Rows, text: str, n_lines: int, is_told: bool) -> Sheet | None:
    """With no header it is a column file, unless it numbers or quotes as those do not."""
    is_numbered = len(rows) == n_lines and _count_groups(_column(rows, 0)) > 1
    has_quotes = sheet.is_quoted and (_ALL_QUOTED.match(text) or _ESCAPED_CELL.search(text))
    if is_told or ((is_numbered or has_quotes) and not shows_attributes(text, None)):
        return _without_header(sheet, rows, is_numbered)
    return None


def _words_alone(lines: list[str], text: str) -> Sheet:
    top, first = next((i, line) for i, line in enumerate(lines, 1) if line.strip())
    sheet = Sheet(",", is_quoted=not _LONE_QUOTE.search(text))
    if len(sheet.cells(first)) < max(len(sheet.cells(line)) for line in lines):
        sheet = Sheet("\t", is_quoted=False)  # Its commas are bare tokens, and no empty rows.
    header = sheet.cells(first)
    return _with_header(sheet, header, top, [], None) if plain_name(header[0]) in _WORDS else sheet


def find_sheet(text: str, format: str | None, is_csv: bool, widest: int | None) -> Sheet | None:
    """The sheet that a file's start shows, or None for a column file.

    `is_csv` is what its name says, and `widest` the most columns that a model expects.
    """
    lines = text[:_SAMPLE_CHARACTERS].split("\n")[:-1][:SAMPLE_LINES]
    sample = "\n".join(lines)
    tables: dict[str, tuple[Sheet, Rows]] = {}
    for delimiter in "\t" if format == "tsv" else "\t,; ":
        if delimiter not in sample:
            continue
        # Between tabs, most programs write a quote mark as it is.
        is_quoted = delimiter in ",;" or (delimiter == "\t" and not _LONE_QUOTE.search(text))
        sheet = Sheet(delimiter, is_quoted, top=int(sample.startswith(f"sep={delimiter}")))
        numbered = enumerate(map(sheet.cells, lines[sheet.top :]), sheet.top + 1)
        if found := {number: row for number, row in numbered if any(row)}:
            rows = list(found.values())
            if (index := _find_header(rows, delimiter)) is not None:
                return _with_header(sheet, rows[index], [*found][index], rows[index + 1 :], widest)
            tables[delimiter] = sheet, rows

    if "\t" in tables:
        return _between_tabs(*tables["\t"], text, sample.strip().count("\n") + 1, format == "csv")
    if format == "tsv" or not (filled := [line for line in lines if line.strip()]):
        return None
    is_told = is_csv or format == "csv"
    is_spaced = sum(bool(_INNER_SPACE.search(line)) for line in filled) > 0.9 * len(filled)
    divided = {d: sum(_filled(row) > 1 for row in tables[d][1]) for d in ",;" if d in tables}
    if max(divided.values(), default=0) <= len(filled) / 2:
        return _words_alone(lines, text) if format == "csv" or (is_csv and not is_spaced) else None
    sheet, rows = tables[max(divided, key=divided.__getitem__)]
    is_numbered = bool(_count_groups(_column(rows, 0)))
    # To a model, lines such as "1,000" could be words alone. Training needs two columns.
    is_clear = not is_spaced and (widest is None or (is_numbered and len(rows) > 5))
    return _without_header(sheet, rows, is_numbered) if is_told or is_clear else None
