"""Options and checks that several commands share."""

import contextlib
import gzip
import logging
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Annotated, Any

from typer import Argument, Option

from crfkit.errors import InputError, require
from crfkit.formats.blocks import Block, Reading
from crfkit.formats.corpus import read_corpus
from crfkit.formats.outputs import check_output, packed_output
from crfkit.models import files
from crfkit.models.tagger import Tagger

_CORPUS = "Columns, CSV, CoNLL-U, JSON Lines or CRFsuite's format; - is standard input."

Threads = Annotated[int | None, Option(help="How many threads. [default: all cores]")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Show only warnings and errors.")]
Corpus = Annotated[Path, Argument(help=_CORPUS)]
Corpora = Annotated[list[Path], Argument(help=_CORPUS)]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="A Dask scheduler, whose workers read the files.")
]
Model = Annotated[Path, Argument(help="A model file, which may be another tool's.")]
Segment = Annotated[
    bool,
    Option("--segment", help="Learn to divide text into words, from spaced lines or CoNLL-U."),
]
Format = Annotated[
    str | None,
    Option(
        help="columns, tsv, csv, conllu, jsonl or crfsuite; to segment, text or conllu. "
        "[default: as the file shows]"
    ),
]
Encoding = Annotated[str, Option(help="The input's encoding. Output is always UTF-8.")]
LabelColumn = Annotated[
    str | None,
    Option(
        help="A column's number from 0, its name in a header or CoNLL-U, or a JSON key. "
        '[default: as in training, or else the last column, UPOS or "labels"]'
    ),
]
Columns = Annotated[
    str | None,
    Option(
        help="The feature columns, by number or name, such as 0,2 or FORM,UPOS. "
        "[default: as in training, or else all but the label; for CoNLL-U, FORM]"
    ),
]


def set_quiet(quiet: bool) -> None:
    if quiet:
        logging.getLogger("crfkit").setLevel(logging.WARNING)


def listed_columns(columns: str | None) -> list[str] | None:
    return columns.split(",") if columns else None


def asked_reading(label_column: str | None, columns: str | None) -> Reading:
    return Reading.asked(label_column, listed_columns(columns))


@contextlib.contextmanager
def connection(scheduler: str | None) -> Iterator[Any]:
    """A Dask client, if there is a scheduler."""
    if scheduler is None:
        yield None
        return
    distributed = require("distributed", "dask", "--scheduler")
    try:
        client = distributed.Client(scheduler, timeout=10)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {scheduler}: {error}") from None
    with client:
        yield client


def corpus_for(tagger: Tagger, path: Path, format: str | None, encoding: str) -> Block:
    return read_corpus(path, format, encoding, files.expected_by(tagger))


def _is_standard_output(path: Path) -> bool:
    """Replacing the file behind /dev/stdout would lose what the shell is appending to."""
    return bool(sys.stdout) and path.exists() and os.path.samestat(path.stat(), os.fstat(1))


@contextlib.contextmanager
def text_output(path: Path | None, *inputs: Path | None) -> Iterator[IO[bytes] | gzip.GzipFile]:
    if path is None or str(path) == "-" or _is_standard_output(path):
        if sys.stdout is None:
            raise InputError("standard output is closed: name a file with --output")
        yield sys.stdout.buffer
        return
    check_output(path, *inputs)
    with packed_output(path) as stream:
        yield stream
