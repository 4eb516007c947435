"""Telling a model file's format from its first bytes."""

import gzip
import io

from crfkit.errors import InputError
from crfkit.formats import container
from crfkit.formats.text import is_gzipped, unpacking

_START_BYTES = 16
_MOST_GROWTH, _ALWAYS_UNPACKED = 50, 1 << 25


def model_bytes(stream: io.BufferedReader) -> bytes:
    """A model of any tool, gzipped or not. No more of another file is read than its start."""
    if not is_gzipped(stream):
        start = _checked(stream.read(_START_BYTES))
        if not stream.seekable():
            return start + stream.read()
        size = stream.seek(0, io.SEEK_END)  # Joining the two would copy all of it.
        stream.seek(0)
        return stream.read(size)
    packed = stream.read()
    limit = _ALWAYS_UNPACKED + _MOST_GROWTH * len(packed)
    with unpacking(), gzip.GzipFile(fileobj=io.BytesIO(packed)) as unpacked:
        data = bytearray(_checked(unpacked.read(_START_BYTES)))
        while len(data) <= limit and (piece := unpacked.read(1 << 22)):
            data += piece
    if len(data) > limit:
        raise InputError(f"it unpacks to over {_MOST_GROWTH} times its size: gunzip it first")
    return bytes(data)


def _checked(start: bytes) -> bytes:
    if not start:
        raise InputError("the model file is empty")
    if not start.startswith(container.MAGIC):
        from crfkit.formats.foreign import is_foreign

        if not is_foreign(start):
            raise InputError("this is not a crfkit model, nor one of CRFsuite, CRF++ or Wapiti")
    return start
