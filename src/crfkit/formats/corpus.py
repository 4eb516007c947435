"""Opening a corpus of any format, whole or as a stream of blocks."""

import contextlib
import io
import itertools
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, cast

from crfkit.errors import InputError
from crfkit.formats import conllu
from crfkit.formats.attributes import AttributeBlock, shows_attributes
from crfkit.formats.blocks import SAMPLE_LINES, Block
from crfkit.formats.columns import TextColumnBlock, find_layout
from crfkit.formats.fields import Layout
from crfkit.formats.jsonl import JsonBlock
from crfkit.formats.rows import SheetBlock
from crfkit.formats.sheets import Sheet, find_sheet
from crfkit.formats.text import stream_text
from crfkit.formats.words import WordBlock

FORMATS = ("columns", "tsv", "csv", "conllu", "jsonl", "crfsuite")
MAX_SEQUENCE_CHARACTERS = 1 << 26
STANDARD_INPUT = Path("-")

_FEWEST_CHARACTERS = 1 << 20
_SUFFIXES = {".conllu": "conllu", ".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl"}
_JSON_START = re.compile(r'\s*\{\s*"[^"\n]*"\s*:')
# A first word, with a HEAD that is a number or empty.
_CONLLU_START = re.compile(
    r"\s*+(?:#.*+\n\s*+)*+(?:1|1-\d+|0\.1)(?:(?:\t[^\t\n]+){5}\t|(?: +\S+){5} +)(?:\d+|_)"
    r"(?:(?:\t[^\t\n]+){3}|(?: +\S+){3})[ \t]*\n"
)
_THROUGH_LAST_BLANK_LINE = re.compile(r".*\n[ \t]*\n", re.DOTALL)


class Expected(NamedTuple):
    """What a model reads, which helps where a file is too short to show its own form."""

    widest: int | None = None
    """The most columns, with the label."""
    as_words: bool = False
    """Whether it segments words."""
    attributes: bool = False


def display_name(path: Path) -> str:
    return "standard input" if path == STANDARD_INPUT else str(path)


class _Parser:
    """Remembers a file's format, layout and line number from one block to the next."""

    def __init__(
        self, path: Path, format: str | None, expected: Expected, formats: tuple[str, ...] = FORMATS
    ) -> None:
        if format not in (None, *formats):
            raise InputError(f"the format must be one of {', '.join(formats)}, not {format!r}")
        self.name = display_name(path)
        self._suffix = Path(path.name.lower().removesuffix(".gz")).suffix
        self.format = format or _SUFFIXES.get(self._suffix)
        self.line = 1
        self._expected, self._is_guess = expected, False
        self._layout: Layout | None = None
        self._sheet: Sheet | None = None
        self._may_be_sheet = self.format in ("tsv", "csv") or not (
            self.format or expected.attributes
        )

    def look_for_sheet(self, start: str) -> None:
        """Once, and before the text is divided, since a sheet may have no blank lines."""
        if self._may_be_sheet and not (_JSON_START.match(start) or _CONLLU_START.match(start)):
            is_csv, widest = self._suffix == ".csv", self._expected.widest
            self._sheet = find_sheet(start, self.format, is_csv, widest)
        self._may_be_sheet = False

    def end_of_sequences(self, text: str, checked: int) -> int:
        """The length of the whole sequences in `text`, none of which ends before `checked`."""
        if self.format == "jsonl" or (not self.format and _JSON_START.match(text)):
            return text.rfind("\n", checked) + 1
        match = _THROUGH_LAST_BLANK_LINE.match(text, max(0, checked - 1000))
        if self._may_be_sheet:
            if not (match and match[0].strip()) and text.count("\n") < SAMPLE_LINES:
                return 0
            self.look_for_sheet(text[: text.rfind("\n") + 1])
        if self._sheet:
            return self._sheet.end_of_sequences(text, checked)
        return match.end() if match else 0

    def parse(self, text: str) -> Block:
        text += "\n" * (text[-1:] not in ("", "\n"))
        block = self._block(text)
        self.line += block.n_lines
        return block

    def _format_of(self, text: str) -> str:
        if _JSON_START.match(text):
            return "jsonl"
        if _CONLLU_START.match(text):  # As columns, its annotations would leak into the features.
            return "conllu"
        widest, _, attributes = self._expected
        if (attributes or widest is None) and shows_attributes(
            text, None if attributes else self.name
        ):
            return "crfsuite"
        self._is_guess = attributes and "\t" in text
        return "crfsuite" if self._is_guess else "columns"

    def _block(self, text: str) -> Block:
        if self._sheet:
            return SheetBlock(text, self.name, self.line, self._sheet)
        if not self.format and text.strip():
            self.format = self._format_of(text)
        if self.format == "crfsuite":
            return AttributeBlock(text, self.name, self.line, self._is_guess)
        if self.format == "jsonl":
            return JsonBlock(text, self.name, self.line)
        if self.format == "conllu":
            return conllu.ConlluBlock(text, self.name, self.line)
        only_tabs = self.format == "tsv"
        self._layout = self._layout or find_layout(
            text, self.name, only_tabs, self._expected.widest
        )
        return TextColumnBlock(text, self.name, self.line, self._layout or Layout(1, only_tabs))


class _WordParser(_Parser):
    """Lines of text, or the words of CoNLL-U, for word segmentation."""

    def __init__(self, path: Path, format: str | None) -> None:
        super().__init__(path, format, Expected(), ("text", "conllu"))
        self._may_be_sheet = False

    def end_of_sequences(self, text: str, checked: int) -> int:
        if self.format == "conllu" or (not self.format and _CONLLU_START.match(text)):
            return super().end_of_sequences(text, checked)
        return text.rfind("\n", checked) + 1

    def _block(self, text: str) -> Block:
        if self.format == "jsonl" or (not self.format and _JSON_START.match(text)):
            raise InputError(f"{self.name}: word segmentation reads text or CoNLL-U, not JSON")
        if not self.format and text.strip():
            self.format = "conllu" if _CONLLU_START.match(text) else "text"
        if self.format == "conllu":
            table = conllu.ConlluBlock(text, self.name, self.line)
            forms, edges = table.cells([1]).take(slice(None)).tolist(), table.offsets.tolist()
            lines = [" ".join(forms[first:last]) for first, last in itertools.pairwise(edges)]
            numbers = (self.line + table.token_lines[edges[:-1]]).tolist()
        else:
            lines = text.split("\n")[:-1]
            numbers = list(range(self.line, self.line + len(lines)))
        block = WordBlock(list(map(str.split, lines)), numbers, self.name, self.format != "conllu")
        block.n_lines = text.count("\n")
        return block


def _texts(path: Path, parser: _Parser, encoding: str) -> Iterator[str]:
    """The file's text, in pieces that end where a sequence does."""
    standard_input = path == STANDARD_INPUT
    if standard_input and sys.stdin is None:
        raise InputError("standard input is closed")
    with contextlib.nullcontext(sys.stdin.buffer) if standard_input else path.open("rb") as stream:
        pending = ""
        for piece in stream_text(cast(io.BufferedReader, stream), parser.name, encoding):
            pending += piece
            if end := parser.end_of_sequences(pending, len(pending) - len(piece)):
                yield pending[:end]
                pending = pending[end:]
            elif len(pending) > MAX_SEQUENCE_CHARACTERS:
                raise InputError(
                    f"{parser.name}: a sequence goes past the limit of {MAX_SEQUENCE_CHARACTERS:,} "
                    "characters: are the blank lines between sequences missing?"
                )
        if pending:
            parser.look_for_sheet(pending + "\n")
            yield pending


def _parser(path: Path, format: str | None, expected: Expected | None) -> _Parser:
    expected = expected or Expected()
    return _WordParser(path, format) if expected.as_words else _Parser(path, format, expected)


def stream_corpus(
    path: Path, format: str | None = None, encoding: str = "utf-8", expected: Expected | None = None
) -> Iterator[Block]:
    """Blocks of whole sequences, each as soon as it has arrived."""
    parser = _parser(path, format, expected)
    return map(parser.parse, _texts(path, parser, encoding))


def large_blocks(
    path: Path,
    format: str | None,
    encoding: str,
    expected: Expected,
    stripe: int = 0,
    n_stripes: int = 1,
) -> Iterator[Block]:
    """Blocks of some megabytes that have tokens. A stripe has one in every `n_stripes`."""
    parser, is_settled = _parser(path, format, expected), False
    for index, text in enumerate(_joined(_texts(path, parser, encoding))):
        if is_settled and index % n_stripes != stripe:
            parser.line += text.count("\n")
            continue
        block = parser.parse(text)  # The first tokens settle the format and layout for all stripes.
        is_settled |= bool(block.offsets[-1])
        if block.offsets[-1] and index % n_stripes == stripe:
            yield block


def _joined(texts: Iterator[str]) -> Iterator[str]:
    """No piece is small, unless the whole is. What is checked of a block then holds of a file."""
    ready, pending, size = "", [], 0
    for text in texts:
        pending.append(text)
        if (size := size + len(text)) >= _FEWEST_CHARACTERS:
            if ready:
                yield ready
            ready, pending, size = "".join(pending), [], 0
    yield "".join([ready, *pending])


def read_corpus(
    path: Path, format: str | None = None, encoding: str = "utf-8", expected: Expected | None = None
) -> Block:
    """A whole file, which must have tokens."""
    parser = _parser(path, format, expected)
    block = parser.parse("".join(_texts(path, parser, encoding)))
    if not block.offsets[-1]:
        raise InputError(f"{parser.name}: the file has no tokens")
    return block
