"""Reading text, gzipped or not."""

import codecs
import contextlib
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

from crfkit.errors import InputError

_READ_BYTES = 1 << 22
_WORKBOOK = "this is a workbook or an archive, not text: save the sheet as CSV UTF-8, or unpack it"
_UTF_16 = "this is UTF-16 text: save it as UTF-8 or, if it is a corpus, give --encoding utf-16"
_CAUSES = {
    b"PK": _WORKBOOK,
    b"\xd0\xcf": _WORKBOOK,
    codecs.BOM_UTF16_LE: _UTF_16,
    codecs.BOM_UTF16_BE: _UTF_16,
}


def is_gzipped(stream: io.BufferedReader) -> bool:
    return stream.peek(2)[:2] == b"\x1f\x8b"


@contextlib.contextmanager
def unpacking(prefix: str = "") -> Iterator[None]:
    try:
        yield
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{prefix}the gzip file is damaged: {error}") from None


def check_encoding(encoding: str) -> None:
    try:
        "".encode(encoding)  # This also refuses codecs such as base64.
    except (LookupError, TypeError, ValueError):
        raise InputError(f"{encoding!r} is not a known text encoding") from None


def _decoder(encoding: str) -> io.IncrementalNewlineDecoder:
    check_encoding(encoding)
    return io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate=True)


def stream_text(stream: io.BufferedReader, name: str, encoding: str) -> Iterator[str]:
    """The text as it arrives, with no byte order mark, and "\\n" for every kind of line end."""
    decoder, line, previous, ended = _decoder(encoding), 1, "\n", False
    read = gzip.GzipFile(fileobj=stream).read if is_gzipped(stream) else stream.read1
    start = stream.peek(2)[:2]
    while not ended:
        with unpacking(f"{name}: "):
            data = read(_READ_BYTES)
        ended = not data
        try:
            text = decoder.decode(data, ended)
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                before = error.object[: error.start].decode(encoding, "replace")
                line += len(re.findall(r"\r\n?|\n", before))
            raise _not_text(name, line, encoding, start) from None
        if "\0" in text:
            raise _not_text(name, line + text.count("\n", 0, text.index("\0")), encoding, start)
        # Files joined with `cat` have a mark at the start of each.
        yield (previous + text).replace("\n\ufeff", "\n")[1:]
        previous = text[-1:] or previous
        line += text.count("\n")


def _not_text(name: str, line: int, encoding: str, start: bytes) -> InputError:
    if line == 1 and start in _CAUSES:
        return InputError(f"{name}: {_CAUSES[start]}")
    return InputError(
        f"{name}:{line}: this is not {encoding} text: "
        "save it as UTF-8 or, if it is a corpus, name its --encoding, such as cp1252"
    )


def read_text(path: Path, limit: int) -> str:
    """A small UTF-8 file's whole text, of at most `limit` characters."""
    text = ""
    with path.open("rb") as stream:
        for piece in stream_text(stream, str(path), "utf-8"):
            text += piece
            if len(text) > limit:
                raise InputError(f"{path}: the file goes past the limit of {limit:,} characters")
    return text


def is_shared(path: Path) -> bool:
    """Whether another process finds the same file by this name, as it would not for /dev/stdin."""
    folder = path.absolute().parent.resolve()
    is_own = folder in (Path("/dev"), Path("/dev/fd")) or folder.is_relative_to("/proc")
    return path.is_file() and not is_own
