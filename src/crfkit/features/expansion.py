"""Running a template over columns, on integers.

Each column is interned, each command transforms each distinct value once, and a line combines
the ids that its macros select. Only a combination that is new to the batch is spelled out as an
attribute name, the same name that CRF++ would give it.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np

from crfkit._native.jit import Array, kernel, step
from crfkit._native.strings import SLACK, Strings, StringTable, append, scramble
from crfkit._native.vectors import at
from crfkit.features.lexicon import BANDS, Lexicon
from crfkit.features.template import Template, View
from crfkit.features.tokens import read_tokens
from crfkit.features.transforms import as_wapiti

_COLUMN, _VIEW, _ROW, _ABSOLUTE, _LITERAL_AFTER = range(5)


class Expanded(NamedTuple):
    names: Strings
    """Attribute names. A few may repeat."""
    choices: Array
    """(lines, tokens): which name each line gives each token."""


@step
def _source(macro: Array, t: int, first: int, last: int) -> int:
    """The token that a macro reads at t, or outside the sequence -1 less its mark's number."""
    row = macro[_ROW]
    source = t + row
    if macro[_ABSOLUTE]:
        source = last + row if row < 0 else first + row - 1
    if source < first:
        return int(1 - 2 * (first - source))
    return int(source if source < last else -2 - 2 * (source - last))


@step
def _select(
    offsets: Array, cells: Array, pieces_of: Array, marks: Array, macro: Array, selected: Array
) -> None:
    """The piece that one macro gives each token. The `marks` are those of _B-1, _B+1, _B-2..."""
    for sequence in range(len(offsets) - 1):
        first, last = offsets[sequence], offsets[sequence + 1]
        for t in range(first, last):
            source = _source(macro, t, first, last)
            selected[t] = at(marks, -1 - source) if source < 0 else at(pieces_of, at(cells, source))


@step
def _append_piece(
    names: Array, position: int, data: Array, starts: Array, ends: Array, piece: int
) -> int:
    """The position advances even if the piece does not fit, for the caller to notice."""
    start, end = at(starts, piece), at(ends, piece)
    if position + end - start + SLACK <= len(names):
        append(names, position, data, start, end)
    return position + int(end - start)


@kernel
def _expand(
    offsets: Array,
    cells: Array,
    pieces_of: Array,
    view_starts: Array,
    marks: Array,
    lines: Array,
    macros: Array,
    data: Array,
    starts: Array,
    ends: Array,
    selected: Array,
    keys: Array,
    memo: Array,
    names: Array,
    name_ends: Array,
    index: Array,
) -> int:
    """Return the number of names, or -1 if `names` is too small.

    A line is (first literal, first macro, number of macros). `memo` maps a combination to its
    name; it keeps the latest of those that collide, which at worst spells a name again.
    """
    count = name_ends[0] = 0
    radix = len(starts)
    for line in range(len(lines)):
        literal, first_macro, n_macros = lines[line, 0], lines[line, 1], lines[line, 2]
        combinations = 1.0
        for t in range(len(keys)):
            keys[t] = 0
        for m in range(n_macros):
            macro = macros[first_macro + m]
            view = pieces_of[view_starts[macro[_VIEW]] :]
            _select(offsets, cells[macro[_COLUMN]], view, marks[macro[_VIEW]], macro, selected[m])
            combinations *= radix
            for t in range(len(keys)):
                keys[t] = keys[t] * radix + selected[m, t]
        line_start = count
        for t in range(index.shape[1]):
            key = at(keys, t)
            slot = np.int64(scramble(np.uint64(key))) & (len(memo) - 1)
            known = at(memo, (slot, 1))
            if at(memo, (slot, 0)) == key and known >= line_start and combinations < 2.0**63:
                index[line, t] = known
                continue
            position = at(name_ends, count)
            position = _append_piece(names, position, data, starts, ends, literal)
            for m in range(n_macros):
                after = at(macros, (first_macro + m, _LITERAL_AFTER))
                position = _append_piece(names, position, data, starts, ends, at(selected, (m, t)))
                position = _append_piece(names, position, data, starts, ends, after)
            if position + SLACK > len(names):
                return -1
            memo[slot, 0], memo[slot, 1] = key, count
            index[line, t] = count
            count += 1
            name_ends[count] = position
    return count


@kernel
def spell_each(
    program: Any, offsets: Array, cells: Array, cell_offsets: Array, names: Array, name_ends: Array
) -> int:
    """Name each line's attribute at each token of one sequence. Return how many, or -1 if too many.

    Token t's row is the cells from `offsets[t]` on. Too few combinations repeat to look for them.
    """
    lines, macros, marks, places, data, bounds = program
    fixed, given = (data, bounds, bounds[1:]), (cells, cell_offsets, cell_offsets[1:])
    n_tokens = len(offsets) - 1
    count = position = name_ends[0] = 0
    if n_tokens * len(lines) >= len(name_ends):
        return -1
    for t in range(n_tokens):
        for line in range(len(lines)):
            position = _append_piece(names, position, *fixed, lines[line, 0])
            for m in range(lines[line, 1], lines[line, 1] + lines[line, 2]):
                source, view = _source(macros[m], t, 0, n_tokens), macros[m, _VIEW]
                if source < 0:
                    position = _append_piece(names, position, *fixed, marks[view, -1 - source])
                else:
                    position = _append_piece(
                        names, position, *given, offsets[source] + places[view]
                    )
                position = _append_piece(names, position, *fixed, macros[m, _LITERAL_AFTER])
            count += 1
            name_ends[count] = position
    return count if position + SLACK <= len(names) else -1


class Expander:
    """A template compiled to index arrays. Its state lines come first, then its edge lines."""

    def __init__(self, template: Template, lexicon: Lexicon) -> None:
        self._lexicon, self._dialect = lexicon, template.dialect
        lines = template.state_lines + template.edge_lines
        macros = [macro for line in lines for macro in line.macros]
        # Views whose results are Python strings come last, to be interned in one call.
        views = sorted({macro.view for macro in macros}, key=lambda v: (v.command not in "xfF", v))
        self._views = views
        self._columns = sorted({view.column for view in views})

        reach = 1 + max(abs(macro.row) for macro in macros)
        marks = [self._boundary_marks(view, reach) for view in views]
        literals = {text: self._encode(text) for line in lines for text in line.literals}
        fixed = dict.fromkeys(itertools.chain(*marks, literals.values()))
        number = {text: index for index, text in enumerate(fixed)}
        piece = {text: number[encoded] for text, encoded in literals.items()}
        self._fixed = Strings.from_bytes(list(fixed))
        self._marks = np.array([[number[mark] for mark in row] for row in marks], np.int32)

        firsts = np.cumsum([0, *(len(line.macros) for line in lines)])
        self._lines = np.array(
            [
                (piece[line.literals[0]], first, len(line.macros))
                for line, first in zip(lines, firsts, strict=False)
            ],
            np.int64,
        )
        self._macros = np.array(
            [
                (self._columns.index(view.column), views.index(view), row, absolute, piece[after])
                for line in lines
                for (view, row, absolute), after in zip(line.macros, line.literals[1:], strict=True)
            ],
            np.int64,
        )
        self._most_macros = max(len(line.macros) for line in lines)
        self.derived = [view for view in views if view.command != "x"]
        """The views that are not columns as they stand."""

    def program(self) -> tuple[Array, ...]:
        """What `spell_each` takes, for rows of the `derived` views and then a token's columns."""
        derived, (data, starts, ends) = self.derived, self._fixed
        places = [
            derived.index(v) if v in derived else len(derived) + v.column for v in self._views
        ]
        arrays = self._lines, self._macros, self._marks, np.array(places, np.int64)
        return *arrays, data, np.append(starts, ends[-1])

    def rows(self, tokens: list[tuple[str, ...]]) -> list[tuple[str, ...]]:
        """Those rows, for tokens to predict on."""
        columns, bands, views = list(map(list, zip(*tokens, strict=True))), BANDS.tolist(), []
        for view in self.derived:
            if view.command in "fF":
                found = self._lexicon.bands(view, columns[view.column], is_training=False)
                views.append([bands[band] for band in found.tolist()])
            else:
                views.append(view.transform(columns[view.column]))
        return list(zip(*views, *columns, strict=True))

    def expand(self, offsets: Array, table: Strings, is_training: bool) -> Expanded:
        """`table` has (tokens, columns) indices, and `offsets` divides it into sequences."""
        n_tokens = len(table.starts)
        cells = np.empty((len(self._columns), n_tokens), np.int32)
        distinct = {}
        for row, column in zip(cells, self._columns, strict=True):
            values = StringTable(n_tokens // 4)
            row[:] = values.add(table.take((slice(None), column)))
            distinct[column] = values.strings
        sizes = [len(distinct[view.column].starts) for view in self._views]
        pieces = StringTable(len(self._fixed.starts) + sum(sizes) // 2)
        pieces.add(self._fixed)
        pieces_of = self._intern_views(distinct, pieces, is_training)

        index = np.empty((len(self._lines), n_tokens), np.int32)
        selected = np.empty((self._most_macros, n_tokens), np.int32)
        name_ends = np.empty(index.size + 1, np.int64)
        capacity = 16 * index.size + 1024
        while True:
            names = np.empty(capacity, np.uint8)
            memo = np.full((1 << min(n_tokens.bit_length(), 15), 2), -1, np.int64)
            count = _expand(
                offsets,
                cells,
                pieces_of,
                np.cumsum([0, *sizes]),
                self._marks,
                self._lines,
                self._macros,
                *pieces.strings,
                selected,
                np.empty(n_tokens, np.int64),
                memo,
                names,
                name_ends,
                index,
            )
            if count >= 0:
                return Expanded(Strings.packed(names, name_ends[: count + 1]), index)
            capacity *= 4

    def _encode(self, text: str) -> bytes:
        return text.encode(self._dialect.encoding, "replace")

    def _as_wapiti(self, view: View, values: list[bytes]) -> list[bytes]:
        return list(map(as_wapiti(view.command, self._encode(view.argument)), values))

    def _boundary_marks(self, view: View, reach: int) -> list[bytes]:
        places = list(itertools.product(range(1, reach + 1), "-+"))
        if self._dialect.tool != "wapiti":
            return [f"_B{sign}{distance}".encode() for distance, sign in places]
        marks = [f"_x{sign}{distance if distance < 5 else '#'}" for distance, sign in places]
        return self._as_wapiti(view, list(map(self._encode, marks)))

    def _intern_views(
        self, distinct: dict[int, Strings], pieces: StringTable, is_training: bool
    ) -> Array:
        """For each view in turn, the piece that each of its column's values becomes."""
        if self._dialect.tool == "wapiti":
            raw = {c: list(map(self._encode, values.tolist())) for c, values in distinct.items()}
            results = [self._as_wapiti(view, raw[view.column]) for view in self._views]
            return pieces.add(Strings.from_bytes(list(itertools.chain(*results))))
        ids, texts, transformed = [], {}, []
        for view in self._views:
            if view.command == "x":
                ids.append(pieces.add(distinct[view.column]))
                continue
            if view.column not in texts:
                texts[view.column] = distinct[view.column].tolist()
            if view.command in "fF":
                bands = self._lexicon.bands(view, texts[view.column], is_training)
                ids.append(pieces.add(BANDS)[bands])
            else:
                transformed += view.transform(texts[view.column])
        if transformed:
            ids.append(pieces.add(read_tokens(transformed, as_rows=True).strings))
        return np.concatenate(ids)
