"""A published hash, for files. That of `strings` is faster, but free to change."""

import numpy as np

from crfkit._native.jit import Array, kernel, step
from crfkit._native.strings import Strings

_MASK = 0xFFFFFFFF
_MIX_TURNS, _FINAL_TURNS = (4, 6, 8, 16, 19, 4), (14, 11, 25, 16, 4, 14, 24)


@step
def _turn(value: int, bits: int) -> int:
    return (value << bits | (value & _MASK) >> 32 - bits) & _MASK


@step
def _word(data: Array, start: int, end: int) -> int:
    value = 0
    for place in range(start, min(start + 4, end)):
        value |= np.int64(data[place]) << 8 * (place - start)  # type: ignore[assignment]
    return value


@kernel
def _hash(data: Array, starts: Array, ends: Array, hashes: Array) -> None:
    for i in range(len(hashes)):
        end = ends[i]
        a = b = c = 0xDEADBEEF + end - starts[i] + 1
        for start in range(starts[i], end + 1, 12):
            a += _word(data, start, end)
            b += _word(data, start + 4, end)
            c += _word(data, start + 8, end)
            if start + 12 <= end:
                for bits in _MIX_TURNS:
                    a, b, c = b, (c + b) & _MASK, ((a - c) ^ _turn(c, bits)) & _MASK
        for bits in _FINAL_TURNS:
            a, b, c = b, ((c ^ b) - _turn(b, bits)) & _MASK, a
        hashes[i] = b


def lookup3(strings: Strings) -> Array:
    """Bob Jenkins's `hashlittle` of each string and a NUL, with the seed 0, as int64."""
    hashes = np.empty(len(strings.starts), np.int64)
    _hash(*strings, hashes)
    return hashes
