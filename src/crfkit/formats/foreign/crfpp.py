"""CRF++'s models: a header, labels, template lines, attributes with their first weight, weights."""

import re
import struct

import numpy as np

from crfkit._native.jit import Array, kernel
from crfkit._native.strings import SLACK, Strings, StringTable
from crfkit.errors import InputError
from crfkit.formats.foreign.lines import ModelLines, copied
from crfkit.formats.foreign.model import ForeignModel, block_bounds, expect, from_blocks, in_utf8

# After the version and a type: the cost factor, weights, columns, and the trie's bytes.
_BINARY_HEADER = struct.Struct("<8xdIII")
_TEXT_HEADER = re.compile(
    rb"version: 100\ncost-factor: (\d{1,9}\.?\d*)\nmaxid: (\d{1,10})\nxsize: (\d{1,9})"
)
_FULL, _BROKEN = 1, 2


def _model(
    texts: tuple[list[bytes], list[bytes]],
    n_columns: int,
    attributes: Strings,
    firsts: Array,
    weights: Array,
    encoding: str,
) -> ForeignModel:
    labels, template = ([text.decode(encoding) for text in part] for part in texts)
    expect(template and all(line[0] in "UB" for line in template), "template")
    order = firsts.argsort()
    attributes = in_utf8(attributes.take(order), encoding)
    kinds = attributes.data[attributes.starts]
    bounds = block_bounds(kinds == ord("U"), kinds == ord("B"), len(labels))
    is_tiled = np.array_equal(bounds[::2], np.append(firsts[order], len(weights)))
    expect(is_tiled, "attributes: they do not account for the weights")
    packed = StringTable.of(attributes).strings
    # Names in another encoding would never be found.
    str(packed.data[: packed.ends.max(initial=0)].data, "utf-8")
    places = np.flatnonzero(weights)
    states, edges = from_blocks(bounds, places, weights[places])
    return ForeignModel(
        "crf++", "crf", labels, attributes, states, edges, None, tuple(template), n_columns
    )


def read_text(data: bytes, encoding: str) -> ForeignModel:
    lines = ModelLines(data)
    header = _TEXT_HEADER.fullmatch(b"\n".join(lines.paragraph().take(slice(5)).tobytes()))
    if not header:
        raise InputError("bad header")
    texts = lines.paragraph().tobytes(), lines.paragraph().tobytes()
    firsts, attributes = lines.numbered(lines.paragraph(), " ", "a number and an attribute")
    weights = lines.weights(lines.take(int(header[2]))) * float(header[1])
    expect(not lines.remaining, "number of weights")
    # CRF++ writes 16 places, so a last line that was cut shows.
    expect(lines.ends_line or re.search(rb"\.\d{16}$", data[-20:]), "last line")
    return _model(texts, int(header[3]), copied(attributes), firsts, weights, encoding)


@kernel
def _spell(checks: Array, owners: Array, leaves: Array, names: Array, bounds: Array) -> int:
    """Climb from each leaf to the root, and write its key, from the end of `names` backwards.

    In a double array, the child for byte c of a node with base b is unit b + c + 1, and its check
    is b. Unit b itself marks the end of a key. `owners` maps a base back to its node.
    """
    position = bounds[0] = len(names) - SLACK
    for i in range(len(leaves)):
        node = owners[leaves[i]]
        while node > 0:
            base = checks[node]
            if not 1 < node - base <= 256:
                return _BROKEN
            if position == 0:
                return _FULL
            position -= 1
            names[position] = node - base - 1
            node = owners[base]
        if node < 0:
            return _BROKEN
        bounds[i + 1] = position
    return 0


def _trie_entries(units: Array) -> tuple[Strings, Array]:
    """The keys and values of a double array."""
    bases, checks = units[::2].copy(), units[1::2].copy()
    expect(checks.min() >= 0 and max(checks.max(), bases.max()) < len(bases), "attribute index")
    leaves, inner = np.flatnonzero(bases < 0), np.flatnonzero(bases > 0)
    expect(np.array_equal(checks[leaves], leaves), "attribute index")
    owners = np.full(len(bases), -1, np.int32)
    owners[bases[inner]] = inner
    bounds = np.empty(len(leaves) + 1, np.int64)
    for room in (1, 4, 16):  # Past that, the links run in a circle.
        names = np.zeros(room * units.nbytes + SLACK, np.uint8)
        if (outcome := _spell(checks, owners, leaves, names, bounds)) != _FULL:
            break
    expect(not outcome, "attribute index")
    return Strings(names, bounds[1:], bounds[:-1]), -1 - bases[leaves].astype(np.int64)


def read_binary(data: bytes, encoding: str) -> ForeignModel:
    cost_factor, n_weights, n_columns, trie_size = _BINARY_HEADER.unpack_from(data)
    position, texts = _BINARY_HEADER.size, []
    for _ in ("labels", "template"):
        (size,) = struct.unpack_from("<I", data, position)
        position += 4 + size
        texts.append(list(filter(None, data[position - size : position].split(b"\0"))))
    size = position + trie_size + 4 * n_weights
    expect(size == len(data), f"size: it has {len(data):,} bytes, not {size:,}")
    expect(trie_size and trie_size % 8 == 0 and 0 < cost_factor < 1e9, "header")
    attributes, firsts = _trie_entries(np.frombuffer(data, "<i4", trie_size // 4, position))
    with np.errstate(all="ignore"):  # Whoever takes the weights checks that they are finite.
        weights = np.frombuffer(data, "<f4", n_weights, position + trie_size) * cost_factor
    return _model((texts[0], texts[1]), n_columns, attributes, firsts, weights, encoding)
