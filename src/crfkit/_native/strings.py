"""Many UTF-8 strings in one buffer, and a hash table that numbers them."""

from typing import Any, NamedTuple, Self

import numpy as np
from llvmlite import ir
from numba import types

from crfkit._native.jit import Array, intrinsic, kernel, step
from crfkit._native.store import Store, grown
from crfkit._native.vectors import at, element_pointer, prefetch

SLACK = 16
"""Spare bytes that end every buffer, since kernels read and write 16 bytes at a time."""

_EMPTY = -1
_MIX = np.uint64(0x9E3779B97F4A7C15)
_WORD = ir.IntType(64)


class Strings(NamedTuple):
    """String i is `data[starts[i]:ends[i]]`. Both indices are contiguous int64."""

    data: Array
    starts: Array
    ends: Array

    @classmethod
    def packed(cls, data: Array, offsets: Array) -> Self:
        return cls(data, offsets[:-1], offsets[1:])

    @classmethod
    def from_list(cls, strings: list[str]) -> Self:
        return cls.from_bytes([string.encode() for string in strings])

    @classmethod
    def from_bytes(cls, encoded: list[bytes]) -> Self:
        offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
        return cls.packed(with_slack(b"".join(encoded)), offsets)

    @classmethod
    def join(cls, parts: list["Strings"]) -> Self:
        shifts = np.cumsum([0, *(len(part.data) for part in parts)])
        starts, ends = (
            [part[i] + shift for part, shift in zip(parts, shifts, strict=False)] for i in (1, 2)
        )
        return cls(*map(np.concatenate, ([part.data for part in parts], starts, ends)))

    def take(self, index: Any) -> "Strings":
        starts, ends = self.starts[index], self.ends[index]
        return Strings(self.data, starts.ravel(), ends.ravel())

    def tobytes(self) -> list[bytes]:
        spans = zip(self.starts.tolist(), self.ends.tolist(), strict=True)
        return [self.data[start:end].tobytes() for start, end in spans]

    def tolist(self) -> list[str]:
        data = self.data.data
        spans = zip(self.starts.tolist(), self.ends.tolist(), strict=True)
        return [str(data[start:end], "utf-8", "replace") for start, end in spans]


def with_slack(data: bytes | Array) -> Array:
    return np.concatenate([np.frombuffer(data, np.uint8), np.zeros(SLACK, np.uint8)])


@intrinsic
def _word(_: Any, data: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(element_pointer(context, builder, signature, args, _WORD), align=1)

    return types.uint64(data, index), emit


@intrinsic
def _copy_block(_: Any, target: Any, position: Any, source: Any, start: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        block = ir.VectorType(ir.IntType(8), SLACK)
        pointer = element_pointer(context, builder, types.void(source, start), args[2:], block)
        value = builder.load(pointer, align=1)
        builder.store(value, element_pointer(context, builder, signature, args, block), align=1)

    return types.void(target, position, source, start), emit


@step
def append(target: Array, position: int, source: Array, start: int, end: int) -> int:
    """Copy source[start:end] to target[position:], and return the position after it."""
    _copy_block(target, position, source, start)  # Most strings need no more, and no branch.
    for done in range(SLACK, end - start, SLACK):
        _copy_block(target, position + done, source, start + done)
    return position + end - start


@step
def _bytes_before(data: Array, start: int, end: int) -> Any:
    """Up to 8 bytes from `start`, and none from `end` on, as a little-endian number."""
    return _word(data, start) << np.uint64(8 * max(8 - (end - start), 0))


@step
def scramble(value: Any) -> Any:
    mixed = value * _MIX
    return mixed ^ (mixed >> np.uint64(32))


@step
def _same(data: Array, start: int, end: int, known: Array, offsets: Array, index: int) -> bool:
    other, other_end = at(offsets, index), at(offsets, index + 1)
    if other_end - other != end - start:
        return False
    difference = np.uint64(0)
    for done in range(0, end - start, 8):
        mine = _bytes_before(data, start + done, end)
        difference |= mine ^ _bytes_before(known, other + done, other_end)
    return not difference


@kernel
def hash_strings(data: Array, starts: Array, ends: Array, hashes: Array) -> None:
    for i in range(len(starts)):
        state = scramble(np.uint64(ends[i] - starts[i]))
        for position in range(starts[i], ends[i], 8):
            state = scramble(state ^ _bytes_before(data, position, ends[i]))
        hashes[i] = scramble(state) >> np.uint64(33)


def hashes(strings: Strings) -> Array:
    codes = np.empty(len(strings.starts), np.int32)
    hash_strings(*strings, codes)
    return codes


@kernel
def look_up(
    data: Array,
    starts: Array,
    ends: Array,
    ids: Array,
    first: int,
    slots: Array,
    known: Array,
    offsets: Array,
    size: int,
    grow: bool,
) -> tuple[int, int]:
    """Replace the hashes in `ids` by ids, from `first` on. Return where it stopped, and the size.

    It stops early when a new string does not fit. A slot holds (hash, id), and probing is linear.
    """
    mask, last = len(slots) - 1, len(ids) - 1
    for i in range(first, len(ids)):
        # A hit reads a slot, then an offset, then the bytes: fetch each some strings ahead.
        prefetch(slots, (at(ids, min(i + 48, last)) & mask, 0))
        prefetch(offsets, at(slots, (at(ids, min(i + 32, last)) & mask, 1)))
        prefetch(known, at(offsets, max(at(slots, (at(ids, min(i + 16, last)) & mask, 1)), 0)))
        start, end, code = at(starts, i), at(ends, i), at(ids, i)
        slot = code & mask
        found = at(slots, (slot, 1))
        while found != _EMPTY:
            if at(slots, (slot, 0)) == code and _same(data, start, end, known, offsets, found):
                break
            slot = (slot + 1) & mask
            found = at(slots, (slot, 1))
        if found == _EMPTY and grow:
            if size + 1 == len(offsets) or offsets[size] + end - start + SLACK > len(known):
                return i, size
            offsets[size + 1] = append(known, offsets[size], data, start, end)
            slots[slot, 0], slots[slot, 1] = code, size
            found = size
            size += 1
        ids[i] = found
    return len(ids), size


@kernel
def _rehash(old: Array, slots: Array) -> None:
    mask = len(slots) - 1
    for i in range(len(old)):
        if old[i, 1] != _EMPTY:
            slot = old[i, 0] & mask
            while slots[slot, 1] != _EMPTY:
                slot = (slot + 1) & mask
            slots[slot, 0], slots[slot, 1] = old[i, 0], old[i, 1]


class StringTable:
    """Numbers distinct strings from 0, in order of arrival. Many threads may `find` at once."""

    def __init__(self, capacity: int = 256, n_bytes: int = 4096) -> None:
        n_slots = 2 << max(capacity, 1).bit_length()
        self._slots = np.full((n_slots, 2), _EMPTY, np.int32)
        self._offsets = np.zeros(n_slots // 2 + 1, np.int64)
        self._data = np.zeros(n_bytes + SLACK, np.uint8)
        self._size = 0

    @classmethod
    def of(cls, strings: Strings) -> Self:
        table = cls(len(strings.starts), int((strings.ends - strings.starts).sum()))
        table.add(strings)
        return table

    def __len__(self) -> int:
        return self._size

    @property
    def strings(self) -> Strings:
        """The strings in order of id, packed from the buffer's start."""
        return Strings.packed(self._data, self._offsets[: self._size + 1])

    @property
    def arrays(self) -> tuple[Array, Array, Array]:
        """What `look_up` takes of the table."""
        return self._slots, self._data, self._offsets

    def park(self, store: Store) -> None:
        """Leave it to a store, once no more is to be added."""
        offsets = self._offsets[: self._size + 1]
        arrays: list[Array] = store.keep([self._slots, self._data[: offsets[-1] + SLACK], offsets])
        self._slots, self._data, self._offsets = arrays

    def add(self, strings: Strings) -> Array:
        """The id of each string, as int32, with new ids for new strings."""
        return self._ids(strings, grow=True)

    def find(self, strings: Strings) -> Array:
        """The id of each string, as int32, or -1."""
        return self._ids(strings, grow=False)

    def _ids(self, strings: Strings, grow: bool) -> Array:
        ids, done = hashes(strings), 0
        while True:
            done, self._size = look_up(*strings, ids, done, *self.arrays, self._size, grow)
            if done == len(ids):
                return ids
            self._make_room()

    def _make_room(self) -> None:
        if self._size + 1 == len(self._offsets):
            old, self._slots = self._slots, np.full((2 * len(self._slots), 2), _EMPTY, np.int32)
            _rehash(old, self._slots)
            del old
            self._offsets = grown(self._offsets, 2 * self._size + 1)[: 2 * self._size + 1]
        else:
            self._data = grown(self._data, len(self._data) + 1)
