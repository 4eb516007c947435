"""Options and checks that several commands share."""

import os
from pathlib import Path
from typing import Annotated

from typer import Option

from crfkit.errors import InputError

Threads = Annotated[int | None, Option(help="How many threads. [default: all cores]")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Show only warnings and errors.")]


def check_output(output: Path, *inputs: Path | None) -> None:
    """Refuse before the work, not after it."""
    if output.is_dir():
        raise InputError(f"{output}: this is a folder, not a file")
    folder = output.resolve().parent
    if not (
        os.access(output, os.W_OK)
        if output.exists()
        else folder.is_dir() and os.access(folder, os.W_OK)
    ):
        raise InputError(f"{output}: cannot write here: is the folder missing or read-only?")
    if output.is_file() and any(
        path and path.exists() and output.samefile(path) for path in inputs
    ):
        raise InputError(f"{output}: the output would overwrite an input")
