"""The commands and their options."""

import contextlib
import gzip
import json
import logging
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Annotated

import typer
from typer import Argument, Option

from crfkit import __version__
from crfkit.chain.batch import MAX_NBEST
from crfkit.cli import images
from crfkit.cli.common import Quiet, Threads, check_output
from crfkit.cli.report import format_evaluation
from crfkit.errors import plural
from crfkit.features.default_template import default_template
from crfkit.formats.blocks import Reading
from crfkit.formats.columns import MAX_COLUMNS
from crfkit.formats.corpus import STANDARD_INPUT, read_corpus, stream_corpus
from crfkit.formats.text import atomic_output
from crfkit.loading import load_kind
from crfkit.models import files
from crfkit.models.settings import Settings

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_log = logging.getLogger("crfkit")

Model = Annotated[Path, Argument(help="A model file.")]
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


def _asked(label_column: str | None, columns: str | None) -> Reading:
    return Reading(label=label_column, columns=tuple(columns.split(",")) if columns else None)


@contextlib.contextmanager
def _text_output(path: Path | None, model: Path) -> Iterator[IO[bytes] | gzip.GzipFile]:
    # Replacing the file behind /dev/stdout would lose what the shell is appending to.
    if (
        path is None
        or str(path) == "-"
        or (path.exists() and os.path.samestat(path.stat(), os.fstat(1)))
    ):
        yield sys.stdout.buffer
        return
    check_output(path, model)
    with atomic_output(path) as stream:
        if path.suffix == ".gz":
            with gzip.GzipFile("", "wb", 3, stream, mtime=0) as packed:
                yield packed
        else:
            yield stream


@app.command()
def train(
    corpus: Corpus,
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")],
    template: Annotated[
        str | None, Option(help="A CRF++ or Wapiti template file. [default: the built-in one]")
    ] = None,
    c1: Annotated[float, Option(help="The L1 penalty.")] = Settings.c1,
    c2: Annotated[float, Option(help="The L2 penalty.")] = Settings.c2,
    dev: Annotated[Path | None, Option(help="Stop early, by the F1 on this corpus.")] = None,
    patience: Annotated[
        int, Option(help="With --dev, the iterations to wait for a better F1.")
    ] = Settings.patience,
    scheme: Annotated[str, Option(help="auto, none, BIO, IOB1, BIOES, BILOU or BMES.")] = "auto",
    start_end: Annotated[
        bool, Option(help="Weights for a sequence's first and last label.")
    ] = Settings.start_end,
    all_possible_states: Annotated[
        bool, Option(help="Weights for (attribute, label) pairs that the corpus lacks.")
    ] = Settings.all_possible_states,
    all_possible_transitions: Annotated[
        bool, Option(help="Weights for transitions that the corpus lacks.")
    ] = Settings.all_possible_transitions,
    min_count: Annotated[int, Option(help="Leave out rarer features.")] = Settings.min_count,
    max_iterations: Annotated[int | None, Option(help="[default: until converged]")] = None,
    tolerance: Annotated[
        float, Option(help="Stop within this relative distance of the optimum.")
    ] = Settings.tolerance,
    label_column: LabelColumn = None,
    columns: Columns = None,
    format: Format = None,
    encoding: Encoding = "utf-8",
    threads: Threads = None,
    quiet: Quiet = False,
) -> None:
    """Train a linear-chain CRF on a labelled corpus."""
    started = time.perf_counter()
    if quiet:
        _log.setLevel(logging.WARNING)
    template_file = None if template in (None, "default") else Path(str(template))
    settings = Settings(
        c1=c1,
        c2=c2,
        template=template_file or template,
        scheme=scheme,
        start_end=start_end,
        all_possible_states=all_possible_states,
        all_possible_transitions=all_possible_transitions,
        min_count=min_count,
        max_iterations=max_iterations,
        tolerance=tolerance,
        patience=patience,
        n_jobs=threads,
        verbose=not quiet and sys.stderr.isatty(),
    )
    check_output(output, corpus, dev, template_file)
    block = read_corpus(corpus, format, encoding)
    dev_block = read_corpus(dev, format, encoding) if dev else None
    asked = _asked(label_column, columns)
    tagger, n_weights, objectives, dev_scores, best = files.train_on(
        settings, asked, block, dev_block
    )
    tagger.save(output)
    _log.info(
        f"{plural(len(block.offsets) - 1, 'sequence')}, {plural(block.offsets[-1], 'token')}, "
        f"{plural(len(tagger.labels), 'label')} (scheme {tagger.scheme or 'none'}), "
        f"{plural(n_weights, 'weight')}."
    )
    kept = f" Kept iteration {best}, with dev F1 {dev_scores[best]:.2%}." if dev_scores else ""
    _log.info(
        f"{plural(len(objectives) - 1, 'iteration')}, objective {objectives[best]:.2f}.{kept}"
    )
    _log.info(f"Wrote {output} after {time.perf_counter() - started:.1f} s.")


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
    label_column: LabelColumn = None,
    columns: Columns = None,
    format: Format = None,
    encoding: Encoding = "utf-8",
    threads: Threads = None,
) -> None:
    """Write the input with a predicted label for each token."""
    tagger, asked = load_kind(model, "crf", threads), _asked(label_column, columns)
    with _text_output(output, model) as stream:
        for block in stream_corpus(corpus, format, encoding, files.widest(tagger)):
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
    tagger, asked = load_kind(model, "crf", threads), _asked(label_column, columns)
    block = read_corpus(corpus, format, encoding, files.widest(tagger))
    result = files.evaluate_on(tagger, asked, block)
    text = json.dumps(result.as_dict(), indent=2) if as_json else format_evaluation(result)
    typer.echo(text.encode())


@app.command("template")
def show_template(
    columns: Annotated[
        int, Option(min=1, max=MAX_COLUMNS, help="How many feature columns the corpus has.")
    ] = 1,
) -> None:
    """Print the built-in template, as a start for your own."""
    typer.echo(default_template(columns), nl=False)


app.command()(images.refine)
app.command()(images.fit)
