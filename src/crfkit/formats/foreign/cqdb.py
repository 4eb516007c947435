"""CQDB, the table in which CRFsuite's models number their strings.

After a header come 256 (offset, size) pairs, the records (id, size, text and a NUL), 256 half-empty
hash tables of (hash, record's offset), and each id's record's offset. All are 32-bit numbers.
"""

import struct

import numpy as np

from crfkit._native.hashing import lookup3
from crfkit._native.jit import Array, kernel
from crfkit._native.offsets import offsets_of
from crfkit._native.strings import SLACK, Strings, append
from crfkit.formats.foreign.model import expect

_HEADER = struct.Struct("<4s5I")
_BYTE_ORDER = 0x62445371
_N_TABLES = 256
_FIRST_RECORD = _HEADER.size + 8 * _N_TABLES


def words(data: Array) -> Array:
    """The 32-bit number that starts at each byte."""
    return np.ndarray((max(len(data) - 3, 0),), "<u4", data, strides=(1,))


def read(data: Array, start: int, count: int) -> Strings:
    """The strings in order of id, checked against their hashes. `data` ends with slack."""
    name, size, _, byte_order, n_ids, by_id = _HEADER.unpack_from(data.data, start)
    expect((name, byte_order, n_ids) == (b"CQDB", _BYTE_ORDER, count), "table of names")
    expect(_FIRST_RECORD + 29 * count <= size <= len(data) - SLACK - start, "table of names")
    at = words(data[start : start + size])
    records = at[by_id + 4 * np.arange(count)].astype(np.int64)
    ends = records + 7 + at[records + 4]
    is_chained = np.array_equal(records, np.append(_FIRST_RECORD, ends + 1)[:-1])
    expect(is_chained and (ends >= records + 8).all() and (ends < size).all(), "table of names")
    expect(np.array_equal(at[records], np.arange(count)), "table of names")
    strings = Strings(data, start + records + 8, start + ends)

    first_bucket = int(ends[-1]) + 1 if count else 0
    hashes, offsets = at[first_bucket + 4 * np.arange(4 * count)].reshape(-1, 2).T
    is_used = offsets > 0
    stored = np.sort(offsets[is_used].astype(np.int64) << 32 | hashes[is_used])
    expect(np.array_equal(stored, records << 32 | lookup3(strings)), "name: its hash differs")
    return strings


@kernel
def _fill(
    strings: Strings, hashes: Array, records: Array, tables: Array, out: Array, buckets: Array
) -> None:
    for i in range(len(hashes)):
        end = append(out, records[i] + 8, strings.data, strings.starts[i], strings.ends[i])
        out[end] = 0
        table = hashes[i] % _N_TABLES
        first, size = tables[table], tables[table + 1] - tables[table]
        slot = (hashes[i] >> 8) % size
        while buckets[first + slot, 1]:
            slot = (slot + 1) % size
        buckets[first + slot, 0], buckets[first + slot, 1] = hashes[i], records[i]


def write(strings: Strings) -> bytes:
    hashes, sizes = lookup3(strings), strings.ends - strings.starts + 1
    bounds = _FIRST_RECORD + offsets_of(8 + sizes)
    records, end = bounds[:-1], int(bounds[-1])
    table_sizes = 2 * np.bincount(hashes % _N_TABLES, minlength=_N_TABLES)
    tables = offsets_of(table_sizes)
    out, buckets = np.zeros(end + SLACK, np.uint8), np.zeros((tables[-1], 2), "<u4")
    _fill(strings, hashes, records, tables, out, buckets)
    words(out)[records], words(out)[records + 4] = np.arange(len(records)), sizes
    by_id = end + buckets.nbytes
    size = by_id + 4 * len(records)
    header = _HEADER.pack(b"CQDB", size, 0, _BYTE_ORDER, len(records), by_id * bool(len(records)))
    places = np.column_stack([(end + 8 * tables[:-1]) * (table_sizes > 0), table_sizes])
    parts = places.astype("<u4"), out[_FIRST_RECORD:end], buckets, records.astype("<u4")
    return header + b"".join(part.tobytes() for part in parts)
