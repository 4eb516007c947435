"""Lines of fields, found and rewritten without making a Python string of any."""

from typing import NamedTuple

import numpy as np

from crfkit._native.jit import Array, kernel, step
from crfkit._native.strings import SLACK, Strings, append, with_slack
from crfkit._native.vectors import at

_TAB, _NEWLINE, _SPACE = ord("\t"), ord("\n"), ord(" ")


class Layout(NamedTuple):
    width: int
    """How many fields a token's line should have."""
    on_tabs: bool
    """Whether tabs separate fields, which may then hold spaces."""


class Lines(NamedTuple):
    offsets: Array
    """Line i, with its line end, is `fields.data[offsets[i]:offsets[i + 1]]`."""
    counts: Array
    """How many fields each line has."""
    has_tab: Array
    fields: Strings
    """With (lines, width) indices. Those past a line's count mean nothing."""

    def text(self, line: int) -> str:
        return str(self.fields.data[self.offsets[line] : self.offsets[line + 1]].data, "utf-8")


@step
def _is_space(byte: int) -> bool:
    return (byte == _SPACE) | ((byte >= _TAB) & (byte <= 13))


@step
def _split_on_tabs(data: Array, start: int, end: int, starts: Array, ends: Array) -> int:
    """Fields may hold spaces, or be spaces. Those at the edges of other text are dropped."""
    while end > start and _is_space(data[end - 1]):
        end -= 1
    count = 0
    while start < end:
        stop = start
        while stop < end and data[stop] != _TAB:
            stop += 1
        first, last = start, stop
        while first < last and data[first] == _SPACE:
            first += 1
        while first < last and data[last - 1] == _SPACE:
            last -= 1
        if first == last:
            first = start
        if first < last:
            if count < len(starts):
                starts[count], ends[count] = first, last
            count += 1
        start = stop + 1
    return count


@kernel
def _split(
    data: Array,
    on_tabs: bool,
    offsets: Array,
    counts: Array,
    has_tab: Array,
    starts: Array,
    ends: Array,
) -> None:
    """Split each line on white space or, if `on_tabs` and it has any, on its tabs alone."""
    width = starts.shape[1]
    position = offsets[0] = 0
    for line in range(len(counts)):
        count, tabbed = 0, False
        starts[line, 0] = ends[line, 0] = position
        while at(data, position) != _NEWLINE:
            if _is_space(at(data, position)):
                tabbed |= at(data, position) == _TAB
                position += 1
                continue
            first = position
            while not _is_space(at(data, position)):
                position += 1
            if count < width:
                starts[line, count], ends[line, count] = first, position
            count += 1
        if on_tabs and (tabbed or width == 1) and count > 0:
            count = _split_on_tabs(data, offsets[line], position, starts[line], ends[line])
        position += 1
        offsets[line + 1], counts[line], has_tab[line] = position, count, tabbed


def split_lines(text: str, layout: Layout) -> Lines:
    """`text` ends with a line end."""
    width, on_tabs = layout
    data = with_slack(text.encode(errors="replace"))
    n_lines = int(np.count_nonzero(data == _NEWLINE))
    starts, ends = np.empty((2, n_lines, width), np.int64)
    offsets, counts = np.empty(n_lines + 1, np.int64), np.empty(n_lines, np.int64)
    has_tab = np.empty(n_lines, bool)
    _split(data, on_tabs, offsets, counts, has_tab, starts, ends)
    return Lines(offsets, counts, has_tab, Strings(data, starts, ends))


@kernel
def _splice(
    data: Array,
    cut_starts: Array,
    cut_ends: Array,
    inserts: Array,
    starts: Array,
    ends: Array,
    out: Array,
) -> None:
    position = copied = 0
    for i in range(len(cut_starts)):
        position = append(out, position, data, copied, cut_starts[i])
        position = append(out, position, inserts, starts[i], ends[i])
        copied = cut_ends[i]
    append(out, position, data, copied, len(data) - SLACK)


def splice(cuts: Strings, inserts: Strings) -> Array:
    """The bytes of `cuts.data`, with each cut, in ascending order, replaced by its insert."""
    growth = inserts.ends.sum() - inserts.starts.sum() - cuts.ends.sum() + cuts.starts.sum()
    out = np.empty(len(cuts.data) + growth, np.uint8)
    _splice(*cuts, *inserts, out)
    return out[:-SLACK]
