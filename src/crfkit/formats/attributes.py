"""CRFsuite's data format: a token a line, with its label and then `name` or `name:value` fields.

Tabs separate the fields, and in a name `\\:` is a colon and `\\\\` a backslash. A line `@weight:2`
weighs its sequence.
"""

import itertools
import re
from collections import Counter

import numpy as np

from crfkit._native.jit import Array, kernel
from crfkit._native.numbers import parse_numbers
from crfkit._native.strings import Strings, StringTable
from crfkit._native.vectors import at
from crfkit.errors import InputError
from crfkit.formats.blocks import MAX_VALUE, Attributes, Reading, Selection
from crfkit.formats.fields import Layout, Lines
from crfkit.formats.tables import TableBlock, with_marginals

_TAB, _SPACE, _COLON, _BACKSLASH, _EQUALS = b"\t :\\="
_WEIGHT = b"@weight:"
_SAMPLE_LINES = 500
_TOKEN_LINE = re.compile(r"^(?!@weight:).*\S", re.MULTILINE)
_NAMED = re.compile(r".[=:]|^__.*__$")


def shows_attributes(text: str, name: str | None) -> bool:
    """Whether the first lines have a label and then named fields, or any number of fields.

    In a column file all lines have as many fields, and the first is the word, which varies most.
    Given the file's `name`, it raises where the file could be either.
    """
    matches = itertools.islice(_TOKEN_LINE.finditer(text), _SAMPLE_LINES)
    rows = [match[0].split("\t", 1000) for match in matches]
    if not rows or sum(len(row) > 1 for row in rows) < 0.75 * len(rows):
        return False
    named = [bool(_NAMED.search(field)) for row in rows for field in row[1:]]
    if text.lstrip().startswith(_WEIGHT.decode()) or (all(named) and len(named) > len(rows)):
        return True
    commonest = Counter(map(len, rows)).most_common(1)[0][1]
    n_labels, *others = (len(set(column)) for column in itertools.zip_longest(*rows))
    if n_labels >= max(others) or sum(named) < 0.6 * len(named):
        return n_labels < max(others) and commonest < len(rows) * 2 / 3 - 2
    ends_in_labels = others[-1] > 1 and not all(_NAMED.search(row[-1]) for row in rows)
    if name and commonest == len(rows) and ends_in_labels:
        raise InputError(
            f"{name}: is the label first or last? Give --format crfsuite or --format columns"
        )
    return True


@kernel
def _parse(
    lines: Strings, names: Array, labels: Array, offsets: Array, fields: Array, valued: Array
) -> int:
    """Unescape into `names`, each text at its own place. Return how many fields have a value.

    `labels` and `fields` get a row of starts and one of ends, and `valued` also the field's index.
    """
    data, count, n_valued = lines.data, 0, 0
    for t in range(len(lines.starts)):
        position, end = lines.starts[t], lines.ends[t]
        while at(data, end - 1) == _SPACE and at(data, end - 2) != _EQUALS:  # "char= " is a name.
            end -= 1
        offsets[t], is_label = count, True
        while position < end or is_label:
            first = last = position
            while position < end:
                byte = at(data, position)
                if byte == _TAB or (byte == _COLON and not is_label):
                    break
                if byte == _BACKSLASH and at(data, position + 1) in (_COLON, _BACKSLASH):
                    position += 1
                names[np.uint64(last)] = at(data, position)
                position, last = position + 1, last + 1
            colon = position
            while position < end and at(data, position) != _TAB:
                position += 1
            if is_label:
                labels[0, t], labels[1, t], is_label = first, last, False
            elif position > first:
                fields[0, count], fields[1, count] = first, last
                if position > colon + 1:
                    valued[0, n_valued], valued[1, n_valued] = colon + 1, position
                    valued[2, n_valued] = count
                    n_valued += 1
                count += 1
            position += 1
    offsets[-1] = count
    return n_valued


class AttributeBlock(TableBlock):
    format = "crfsuite"
    is_ragged = True

    def __init__(self, text: str, name: str, first_line: int, is_guess: bool) -> None:
        """It `is_guess` if only the model's kind suggests this format."""
        super().__init__(text, name, first_line, Layout(1, False))
        self._is_guess, lines = is_guess, self._texts(self.token_lines)
        room = int(np.count_nonzero(lines.data == _TAB))
        names, offsets = np.zeros_like(lines.data), np.empty(len(lines.starts) + 1, np.int64)
        labels, fields = np.empty((2, len(lines.starts)), np.int64), np.empty((2, room), np.int64)
        valued = np.empty((3, room), np.int64)
        n_valued = _parse(lines, names, labels, offsets, fields, valued)
        starts, ends, indices = valued[:, :n_valued]
        values = np.ones(offsets[-1], np.float32)
        owners = self.token_lines[offsets.searchsorted(indices, "right") - 1]
        values[indices] = self._numbers(Strings(lines.data, starts, ends), owners)
        self._labels = Strings(names, *labels)
        self._attributes = Attributes(offsets, Strings(names, *fields[:, : offsets[-1]]), values)
        if len(self._weight_lines):
            data, starts, ends = self.lines.fields.take(self._weight_lines)
            given = self._numbers(Strings(data, starts + len(_WEIGHT), ends), self._weight_lines)
            firsts, lasts = self._weight_lines.searchsorted(self._paragraphs.T)
            self.weights = np.where(firsts < lasts, given[lasts - 1], 1)

    def _texts(self, lines: Array) -> Strings:
        offsets = self.lines.offsets
        return Strings(self.lines.fields.data, offsets[lines], offsets[lines + 1] - 1)

    def _numbers(self, spellings: Strings, lines: Array) -> Array:
        numbers = parse_numbers(spellings)
        for i in np.flatnonzero(~(np.abs(numbers) <= MAX_VALUE))[:1]:
            raise InputError(
                f"{self.name}:{self._first_line + lines[i]}: expected a number within ±1e15 after "
                f"the colon, not {spellings.take([i]).tolist()[0]!r:.40}: "
                "in CRFsuite's format, a colon in a name is written \\:"
            )
        return numbers

    def _classify(self, lines: Lines) -> tuple[Array, Array]:
        data, starts = lines.fields.data, lines.offsets[:-1]
        found = np.flatnonzero(data[starts] == _WEIGHT[0])
        spelled = data[starts[found, None] + np.arange(len(_WEIGHT))]
        self._weight_lines = found[(spelled == list(_WEIGHT)).all(axis=1)]
        is_token = lines.counts > 0
        is_token[self._weight_lines] = False
        return is_token, lines.counts == 0

    def check_guess(self, known: StringTable) -> None:
        if self._is_guess and (known.find(self._attributes.names) < 0).all():
            raise InputError(
                f"{self.name}: this model reads attributes, not columns, and knows none of these. "
                "If the file is in CRFsuite's format, give --format crfsuite"
            )

    def select(self, asked: Reading, trained: Reading | None, with_labels: bool) -> Selection:
        if asked.columns or asked.label is not None:
            raise InputError(f"{self.name}: CRFsuite's format has no columns to choose")
        if not with_labels:
            return Selection(self._attributes, None, Reading(self.format))
        data, starts, ends = self._labels
        for line in self.token_lines[starts == ends][:1]:
            raise InputError(f"{self.name}:{self._first_line + line}: this line has no label")
        labels = Strings(data, starts[:, None], ends[:, None])
        return Selection(self._attributes, labels, Reading(self.format))

    def _edits(
        self, reading: Reading, labels: list[str], ids: Array, marginals: Array | None
    ) -> tuple[Strings, Strings]:
        labels, ids = with_marginals(labels, ids, marginals)
        data, _, ends = self._texts(self.token_lines)
        inserts = Strings.from_list(["\t" + label for label in labels]).take(ids)
        return Strings(data, ends, ends), inserts
