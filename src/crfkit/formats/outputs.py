"""Writing files, so that each appears only once it is whole."""

import contextlib
import gzip
import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import IO, BinaryIO

from crfkit.errors import InputError

unfinished_outputs: set[Path] = set()
"""For a signal handler to remove."""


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
