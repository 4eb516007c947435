"""Reading text, gzipped or not, and writing files atomically."""

import codecs
import contextlib
import gzip
import io
import os
import re
import secrets
import shutil
import stat
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, BinaryIO

from crfkit.errors import InputError

_READ_BYTES = 1 << 22
GZIP_MAGIC = b"\x1f\x8b"

unfinished_outputs: set[Path] = set()
"""For a signal handler to remove."""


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
    read = gzip.GzipFile(fileobj=stream).read if stream.peek(2)[:2] == GZIP_MAGIC else stream.read1
    while not ended:
        try:
            data = read(_READ_BYTES)
            ended = not data
            text = decoder.decode(data, ended)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"{name}: the gzip file is damaged: {error}") from None
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                before = error.object[: error.start].decode(encoding, "replace")
                line += len(re.findall(r"\r\n?|\n", before))
            raise _wrong_encoding(name, line, encoding) from None
        if "\0" in text:
            raise _wrong_encoding(name, line + text.count("\n", 0, text.index("\0")), encoding)
        # Files joined with `cat` have a mark at the start of each.
        yield (previous + text).replace("\n\ufeff", "\n")[1:]
        previous = text[-1:] or previous
        line += text.count("\n")


def _wrong_encoding(name: str, line: int, encoding: str) -> InputError:
    return InputError(
        f"{name}:{line}: this is not {encoding} text: "
        "save it as UTF-8 or, if it is a corpus, name its --encoding"
    )


def read_text(path: Path, limit: int) -> str:
    """A small UTF-8 file's whole text, of at most `limit` characters."""
    text = ""
    with path.open("rb") as stream:
        for piece in stream_text(stream, str(path), "utf-8"):
            text += piece
            if len(text) > limit:
                raise InputError(f"{path}: over {limit:,} characters is too long")
    return text


def check_writable(path: Path) -> None:
    """Refuse before the work, not after it."""
    if path.is_dir():
        raise InputError(f"{path}: this is a folder, not a file")
    folder = path.resolve().parent
    if not (
        os.access(path, os.W_OK)
        if path.exists()
        else folder.is_dir() and os.access(folder, os.W_OK)
    ):
        raise InputError(f"{path}: cannot write here: is the folder missing or read-only?")


def is_shared(path: Path) -> bool:
    """Whether another process finds the same file by this name, as it would not for /dev/stdin."""
    folder = path.absolute().parent.resolve()
    is_own = folder in (Path("/dev"), Path("/dev/fd")) or folder.is_relative_to("/proc")
    return path.is_file() and not is_own


def check_output(output: Path, *inputs: Path | None) -> None:
    check_writable(output)
    if output.is_file() and any(
        path and path.exists() and output.samefile(path) for path in inputs
    ):
        raise InputError(f"{output}: the output would overwrite an input")


@contextlib.contextmanager
def atomic_path(path: Path, temporary: Path | None = None) -> Iterator[Path]:
    """An empty file to write, which takes the place of `path` only once it is whole."""
    target = path.resolve()
    temporary = temporary or target.with_name(f".crfkit-{secrets.token_hex(6)}.tmp")
    unfinished_outputs.add(temporary)
    try:
        with temporary.open("xb") as stream:
            if target.exists():
                shutil.copymode(target, temporary)
                temporary.chmod(temporary.stat().st_mode | stat.S_IWUSR)
            yield temporary
            os.fsync(stream.fileno())
        temporary.replace(target)
    except OSError as error:
        if error.filename in (None, str(temporary)):
            error.filename = str(path)
        raise
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()
        unfinished_outputs.discard(temporary)


@contextlib.contextmanager
def atomic_output(path: Path) -> Iterator[BinaryIO]:
    """As `atomic_path`, but open. A device or a pipe cannot be replaced, and is written to."""
    is_special = path.exists() and not path.is_file()
    naming = contextlib.nullcontext(path) if is_special else atomic_path(path)
    with naming as name, name.open("wb") as stream:
        yield stream


@contextlib.contextmanager
def packed_output(path: Path) -> Iterator[IO[bytes] | gzip.GzipFile]:
    """As `atomic_output`, and gzipped if the name ends in .gz."""
    with atomic_output(path) as stream:
        if path.suffix == ".gz":
            with gzip.GzipFile("", "wb", 3, stream, mtime=0) as packed:
                yield packed
        else:
            yield stream
