"""The commands that show what models learn: inspect and compare.

Each imports what only it needs, so that `crfkit tag` starts sooner.
"""

import json
import re
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from crfkit.cli.common import (
    Columns,
    Corpus,
    Encoding,
    Format,
    LabelColumn,
    Model,
    Quiet,
    Segment,
    Threads,
    asked_reading,
    corpus_for,
    listed_columns,
    set_quiet,
    text_output,
)
from crfkit.cli.models import template_setting
from crfkit.errors import InputError, counting_from, whole_number
from crfkit.formats.corpus import read_corpus
from crfkit.formats.outputs import check_output
from crfkit.loading import load_for
from crfkit.models import files
from crfkit.models.settings import COMPARED, Settings
from crfkit.models.tagger import Tagger


def inspect(
    model: Model,
    corpus: Annotated[
        Path | None, Argument(help="A labelled corpus, for the confusion matrix and mistakes.")
    ] = None,
    top: Annotated[int, Option(min=0, help="How many features a label, and so on.")] = 10,
    explain: Annotated[
        str | None,
        Option(
            metavar="SEQUENCE:TOKEN",
            help="Show only why this token, counted from 0, got its label.",
        ),
    ] = None,
    html: Annotated[Path | None, Option(help="Write one self-contained web page instead.")] = None,
    label_column: LabelColumn = None,
    columns: Columns = None,
    format: Format = None,
    encoding: Encoding = "utf-8",
    threads: Threads = None,
) -> None:
    """Show what a model learned."""
    from crfkit.views import report
    from crfkit.views.explanation import explain_token
    from crfkit.views.page import View

    if html:
        check_output(html, model, corpus)
    if explain and not corpus:
        raise InputError("--explain needs a corpus")
    loaded, asked = load_for(None, model, threads), asked_reading(label_column, columns)
    view: View
    if not isinstance(loaded, Tagger):
        if corpus:
            raise InputError(f"{model}: only a model of sequences reads a corpus")
        is_dense = hasattr(loaded, "parameters")
        view = report.dense_parameters(loaded) if is_dense else report.graph_weights(loaded, top)
    elif not corpus:
        view = report.inspect(loaded, top=top)
    else:
        block = corpus_for(loaded, corpus, format, encoding)
        if explain:
            if not (place := re.fullmatch(r"\s*(\d{1,9}):(\d{1,9})\s*", explain)):
                raise InputError(
                    f"--explain takes SEQUENCE:TOKEN, such as 0:2, not {explain!r:.40}"
                )
            index = whole_number("sequence", int(place[1]), 0, len(block.offsets) - 2)
            sequences, allowed, _ = files.to_tag(loaded, asked, block)
            with files.placing_errors(block), counting_from(index):
                x, own = sequences.tokens(index), allowed and [allowed[index]]
                view = explain_token(loaded, x, int(place[2]), None, top, own)
        else:
            examples = files.examples_in(loaded, asked, block)
            with files.placing_errors(block):
                view = report.inspect(loaded, *examples, top=top)
    if html:
        with text_output(html) as stream:
            stream.write(view.page().encode())
    else:
        typer.echo(str(view).encode())


def compare(
    corpus: Corpus,
    test: Annotated[
        Path | None, Argument(help="The corpus to score on. [default: the first's last fifth]")
    ] = None,
    models: Annotated[str, Option(help="Which to train.")] = ",".join(COMPARED),
    template: Annotated[
        str | None, Option(help="The features of all but the HMM. [default: the built-in ones]")
    ] = None,
    c1: Annotated[float, Option(help="The L1 penalty.")] = Settings.c1,
    c2: Annotated[float | None, Option(help="The L2 penalty. [default: as in train]")] = None,
    segment: Segment = False,
    as_json: Annotated[bool, Option("--json", help="Write JSON, with shares from 0 to 1.")] = False,
    label_column: LabelColumn = None,
    columns: Columns = None,
    format: Format = None,
    encoding: Encoding = "utf-8",
    threads: Threads = None,
    quiet: Quiet = False,
) -> None:
    """Train a log-linear model, an HMM, a MEMM and a CRF on one corpus, and score each."""
    from crfkit.models.examples import DevSetError
    from crfkit.models.samples import placing
    from crfkit.models.streaming.sources import Files, FileSource
    from crfkit.views import contest

    set_quiet(quiet)
    source = FileSource(
        Files(corpus, format, encoding, label_column, listed_columns(columns)), None, segment
    )
    sequences, gold, weights, origins = source.whole()
    test_block = read_corpus(test, format, encoding, source.expected) if test else None
    held_out = source.dev_examples(test_block) if test_block else ()
    typed: dict[str, Any] = {"c1": c1, "n_jobs": threads} | ({} if c2 is None else {"c2": c2})
    settings = source.defaults | template_setting(template) | typed
    names = [name.strip().lower() for name in models.split(",")]
    with files.placing_errors(test_block, DevSetError), placing(origins):
        found = contest.compare(
            sequences, gold, *held_out, models=names, sample_weight=weights, **settings
        )
    records = [result._asdict() for result in found.results]
    typer.echo((json.dumps(records, indent=2) if as_json else str(found)).encode())
