"""The commands and their options."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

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
    Threads,
    asked_reading,
    corpus_for,
    text_output,
)
from crfkit.cli.report import format_evaluation
from crfkit.errors import InputError
from crfkit.features.default_template import default_template
from crfkit.formats.columns import MAX_COLUMNS
from crfkit.formats.corpus import STANDARD_INPUT, stream_corpus
from crfkit.loading import TAGGING, load_for
from crfkit.models import files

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
    corpus: Corpus = STANDARD_INPUT,
    output: Annotated[
        Path | None, Option("--output", "-o", help="[default: standard output]")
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
) -> None:
    """Write the input with a predicted label for each token, or with spaces between its words."""
    tagger, asked = load_for(TAGGING, model, threads), asked_reading(label_column, columns)
    as_words = tagger.task == "segment"
    if entities and (marginals or nbest):
        raise InputError("--entities goes with neither --marginals nor --nbest")
    if partial and as_words:
        raise InputError("a segmenter takes no --partial: a space in its input always ends a word")
    with text_output(output, model, corpus if entities or as_words else None) as stream:
        for block in stream_corpus(corpus, format, encoding, files.expected_by(tagger)):
            block.is_partial = partial
            if entities:
                stream.write(files.list_entities(tagger, asked, block))
            else:
                stream.write(files.tag_block(tagger, asked, block, marginals, nbest))
            stream.flush()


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
    text = json.dumps(result.as_dict(), indent=2) if as_json else format_evaluation(result)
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
