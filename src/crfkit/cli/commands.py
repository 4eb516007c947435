"""The commands and their options."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from crfkit import __version__
from crfkit.chain.batch import MAX_NBEST
from crfkit.cli import conversion, images, inference, inspection, training
from crfkit.cli.common import (
    Columns,
    Corpus,
    Encoding,
    Format,
    LabelColumn,
    Model,
    Scheduler,
    Threads,
    asked_reading,
    connection,
    corpus_for,
    listed_columns,
    text_output,
)
from crfkit.errors import InputError
from crfkit.features.default_template import default_template
from crfkit.formats.columns import MAX_COLUMNS
from crfkit.formats.corpus import STANDARD_INPUT
from crfkit.loading import TAGGING, load_for
from crfkit.models import files
from crfkit.models.tagging import FileTagging, outputs_for

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        typer.echo(f"crfkit {__version__}")
        raise typer.Exit


@app.callback()
def crfkit(
    version: Annotated[
        bool, Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Conditional random fields."""


app.command()(training.train)


@app.command()
def tag(
    model: Model,
    corpora: Annotated[
        list[Path] | None, Argument(help="Files to tag. [default: standard input]")
    ] = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="A file, or for many a folder. [default: standard output]"),
    ] = None,
    marginals: Annotated[
        bool, Option("--marginals", help="Add each label's probability to each token.")
    ] = False,
    nbest: Annotated[
        int | None, Option(min=1, max=MAX_NBEST, help="Give this many labellings of each sequence.")
    ] = None,
    entities: Annotated[
        bool, Option("--entities", help="Write each sequence's spans and confidences, as JSON.")
    ] = False,
    partial: Annotated[
        bool, Option("--partial", help="Keep to the input's labels, where _ is any and A|B either.")
    ] = False,
    label_column: LabelColumn = None,
    columns: Columns = None,
    format: Format = None,
    encoding: Encoding = "utf-8",
    threads: Threads = None,
    scheduler: Scheduler = None,
) -> None:
    """Write the input with a predicted label for each token, or with spaces between its words."""
    paths, reading = corpora or [STANDARD_INPUT], (label_column, listed_columns(columns))
    tagging = FileTagging(format, encoding, *reading, marginals, nbest, entities, partial)
    to_folder = len(paths) > 1 or scheduler is not None or bool(output and output.is_dir())
    if to_folder and (not output or STANDARD_INPUT in (*paths, output)):
        raise InputError(
            "several files, or a --scheduler, need named files and a folder as --output"
        )
    if output and scheduler is not None:
        from crfkit import cluster

        with connection(scheduler) as client:
            cluster.tag_files(model, paths, output, client, **asdict(tagging))
        return
    tagger = load_for(TAGGING, model, threads)
    tagging.check(tagger)
    if output and to_folder:
        for path, target in zip(paths, outputs_for(paths, output, model), strict=True):
            tagging.write_file(tagger, path, target)
        return
    loses_input = entities or tagger.task == "segment"
    with text_output(output, model, paths[0] if loses_input else None) as stream:
        tagging.write(tagger, paths[0], stream)


@app.command("eval")
def evaluate(
    model: Model,
    corpus: Corpus,
    as_json: Annotated[bool, Option("--json", help="Write JSON, with shares from 0 to 1.")] = False,
    label_column: LabelColumn = None,
    columns: Columns = None,
    format: Format = None,
    encoding: Encoding = "utf-8",
    threads: Threads = None,
) -> None:
    """Score a model on a labelled corpus, as conlleval does."""
    tagger, asked = load_for(TAGGING, model, threads), asked_reading(label_column, columns)
    block = corpus_for(tagger, corpus, format, encoding)
    result = files.evaluate_on(tagger, asked, block)
    text = json.dumps(result.as_dict(), indent=2) if as_json else str(result)
    typer.echo(text.encode())


app.command()(inspection.inspect)
app.command()(inspection.compare)
app.command()(conversion.convert)


@app.command("template")
def show_template(
    columns: Annotated[
        int, Option(min=1, max=MAX_COLUMNS, help="How many feature columns the corpus has.")
    ] = 1,
) -> None:
    """Print the built-in template, as a start for your own."""
    typer.echo(default_template(columns), nl=False)


app.command()(inference.infer)
app.command()(images.refine)
app.command()(images.fit)
