"""Options and checks that several commands share."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from crfkit.errors import InputError
from crfkit.formats.blocks import Reading

Threads = Annotated[int | None, Option(help="How many threads. [default: all cores]")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Show only warnings and errors.")]
Corpus = Annotated[
    Path, Argument(help="Columns, CoNLL-U or JSON Lines, gzipped or not; - is standard input.")
]
Format = Annotated[
    str | None, Option(help="columns, tsv, conllu or jsonl. [default: as the file shows]")
]
Encoding = Annotated[str, Option(help="The input's encoding. Output is always UTF-8.")]
LabelColumn = Annotated[
    str | None,
    Option(
        help="A column's number from 0, a CoNLL-U name or a JSON key. "
        '[default: as in training, or else the last column, UPOS or "labels"]'
    ),
]
Columns = Annotated[
    str | None,
    Option(
        help="The feature columns, such as 0,2 or FORM,UPOS. "
        "[default: as in training, or else all but the label; for CoNLL-U, FORM]"
    ),
]


def asked_reading(label_column: str | None, columns: str | None) -> Reading:
    return Reading(label=label_column, columns=tuple(columns.split(",")) if columns else None)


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
