"""Wapiti's models: patterns, labels and attributes as netstrings, then the weights that are not 0.

Attributes keep their bytes, since a pattern can cut a character in two.
"""

import re

import numpy as np

from crfkit._native.strings import Strings
from crfkit.formats.foreign.lines import ModelLines, copied
from crfkit.formats.foreign.model import (
    ForeignModel,
    UnsupportedModelError,
    block_bounds,
    expect,
    from_blocks,
    in_utf8,
)

_KINDS = ("maxent", "memm", "crf")


def _heading(lines: ModelLines, pattern: bytes, what: str) -> list[int]:
    match = re.fullmatch(pattern.replace(b"N", rb"(\d{1,18})"), lines.take(1).tobytes()[0])
    lines.expect(bool(match), what)
    return list(map(int, match.groups(b"0") if match else ()))


def _netstrings(lines: ModelLines, count: int) -> Strings:
    what = "of the form LENGTH:TEXT,"
    lengths, (data, starts, ends) = lines.numbered(lines.take(count), ":", what)
    lines.expect((starts + lengths + 1 == ends) & (data[ends - 1] == ord(",")), what)
    return copied(Strings(data, starts, ends - 1))


def _list(lines: ModelLines) -> Strings:
    return _netstrings(lines, *_heading(lines, b"#qrk#N", "the start of a list"))


def _check_encoding(attributes: Strings, patterns: list[bytes], encoding: str) -> None:
    """Only %m gives a name that is not whole characters."""
    data, starts, ends = attributes
    try:
        str(data[starts[0] : ends[-1]].data, encoding)
    except UnicodeError:
        cutters = tuple(line.partition(b"%")[0] for line in patterns if b"%m" in line.lower())
        b"\n".join(n for n in attributes.tobytes() if not n.startswith(cutters)).decode(encoding)


def read(data: bytes, encoding: str) -> ForeignModel:
    lines = ModelLines(data)
    kind, n_weights = _heading(lines, b"#mdl#(?:([012])#)?N", "a model's header")
    n_patterns, last_column, is_maxent = _heading(lines, b"#rdr#N/N(?:/([01]))?", "#rdr#")
    patterns = _netstrings(lines, n_patterns).tobytes()
    labels, attributes = [label.decode(encoding) for label in _list(lines).tobytes()], _list(lines)
    places, spellings = lines.numbered(lines.take(n_weights), "=", "a number and a weight")
    lines.expect(np.diff(places, prepend=-1) > 0, "in ascending order")
    values = lines.weights(spellings)
    expect(not lines.remaining, "number of weights")
    # Wapiti ends each weight with an exponent, so a last line that was cut shows.
    expect(lines.ends_line or re.search(rb"([pe][-+]\d+|,)$", data[-9:]), "last line")
    _check_encoding(attributes, patterns, encoding)

    kinds = attributes.data[attributes.starts]
    is_state, is_edge = (np.isin(kinds, list(marks)) for marks in (b"u*", b"b*"))
    expect((is_state | is_edge).all(), "attributes")
    states, edges = from_blocks(block_bounds(is_state, is_edge, len(labels)), places, values)
    if is_maxent:  # With --me, Wapiti puts a u before each name.
        if patterns:
            raise UnsupportedModelError(
                "a Wapiti model that has both patterns and --me cannot be opened"
            )
        attributes = attributes._replace(starts=attributes.starts + 1)
    if kind == 0 and len(edges.values):  # Old versions do not record the kind.
        kind = 2
    return ForeignModel(
        "wapiti",
        "maxent" if is_maxent else _KINDS[kind],
        labels,
        attributes if patterns else in_utf8(attributes, encoding),
        states,
        edges,
        template=tuple(pattern.decode(encoding) for pattern in patterns),
        n_columns=last_column + 1,
    )
