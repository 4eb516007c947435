"""Writing a file that the caller may hold open."""

from pathlib import Path

from crfkit.formats.outputs import atomic_output


def write_file(path: Path, data: bytes) -> None:
    """An empty file has nothing to lose, and may be a temporary one that is read by its handle."""
    is_empty = path.is_file() and not path.stat().st_size
    with path.open("wb") if is_empty else atomic_output(path) as stream:
        stream.write(data)
