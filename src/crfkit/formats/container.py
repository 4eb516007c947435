"""The envelope of a model file: a JSON header and named arrays, under a checksum.

`docs/model-format.md` gives the layout.
"""

import json
import math
import struct
import zlib
from typing import Any, BinaryIO

import numpy as np

from crfkit._native.jit import Array
from crfkit.errors import InputError

VERSION = 3
MAX_WEIGHT = 1e15  # Times the largest feature value, it leaves room for sums in float32.
MAGIC = b"\x89CRFKIT\n"

_PREFIX = struct.Struct("<8sIIQ")  # Magic, version, the header's length, the file's length.
_CHECKSUM = struct.Struct("<I")
_DTYPES = ("|u1", "<u2", "<u4", "<f4")
_ALIGNMENT = 8


def write_container(stream: BinaryIO, header: dict[str, Any], arrays: dict[str, Array]) -> None:
    listing = [[name, array.dtype.str, array.shape] for name, array in arrays.items()]
    text = json.dumps({**header, "arrays": listing}).encode()
    text += b" " * (-len(text) % _ALIGNMENT)
    pieces: list[Any] = [text]
    for array in arrays.values():
        pieces += [array.ravel().view(np.uint8), bytes(-array.nbytes % _ALIGNMENT)]
    size = _PREFIX.size + sum(map(len, pieces)) + _CHECKSUM.size
    checksum = 0
    for piece in [_PREFIX.pack(MAGIC, VERSION, len(text), size), *pieces]:
        stream.write(piece)
        checksum = zlib.crc32(piece, checksum)
    stream.write(_CHECKSUM.pack(checksum))


def read_container(data: bytes) -> tuple[dict[str, Any], dict[str, Array]]:
    """The header, and read-only arrays. Nothing is allocated that the file does not hold."""
    prefix = data[: _PREFIX.size]
    if not prefix.startswith(MAGIC):
        raise InputError("this is not a crfkit model")
    if len(prefix) < _PREFIX.size:
        raise InputError("the model is truncated")
    _, version, header_size, size = _PREFIX.unpack(prefix)
    if not 1 <= version <= VERSION:
        raise InputError(
            f"the model has format version {version}, and this crfkit reads up to {VERSION}: "
            "it is corrupt, or needs a newer crfkit"
        )
    rest = memoryview(data)[_PREFIX.size :]
    found = len(prefix) + len(rest)
    if found != size or len(rest) < _CHECKSUM.size:
        raise InputError(f"the model is truncated or corrupt: it has {found:,} bytes, not {size:,}")
    body = rest[: -_CHECKSUM.size]
    if _CHECKSUM.unpack(rest[len(body) :])[0] != zlib.crc32(body, zlib.crc32(prefix)):
        raise InputError("the model is corrupt: its checksum does not match")
    try:
        header = json.loads(bytes(body[:header_size]))
        arrays, position = {}, header_size
        for name, dtype, shape in header.pop("arrays"):
            if dtype not in _DTYPES or min(shape) < 0 or position % _ALIGNMENT:
                raise ValueError(name)
            arrays[name] = np.frombuffer(body, dtype, math.prod(shape), position).reshape(shape)
            position += arrays[name].nbytes + -arrays[name].nbytes % _ALIGNMENT
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
        raise InputError("the model is corrupt: its header cannot be read") from None
    return header, arrays
