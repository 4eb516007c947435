"""The command that trains a tagger. It imports the trainers late, so that others start sooner."""

import logging
import os
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Context, Option

from crfkit.cli import models
from crfkit.cli.common import (
    Columns,
    Corpora,
    Encoding,
    Format,
    LabelColumn,
    Quiet,
    Scheduler,
    Segment,
    Threads,
    connection,
    listed_columns,
    set_quiet,
)
from crfkit.cli.models import Kind
from crfkit.errors import InputError, plural
from crfkit.formats.corpus import read_corpus
from crfkit.formats.outputs import check_output
from crfkit.loading import TAGGING, load_for
from crfkit.models import files
from crfkit.models.settings import (
    ALGORITHMS,
    CHECKPOINT_SECONDS,
    EPOCHS,
    FOLDS,
    MarkovSettings,
    NetworkSettings,
    Settings,
)

if TYPE_CHECKING:
    from crfkit.models.checkpoint import Checkpoint
    from crfkit.models.training import Training

_log = logging.getLogger("crfkit")


def _report(n_sequences: int, n_tokens: int, training: "Training", unit: str) -> None:
    tagger, n_weights, (objectives, dev_scores, best) = training
    _log.info(
        f"{plural(n_sequences, 'sequence')}, {plural(n_tokens, 'token')}, "
        f"{plural(len(tagger.labels), 'label')} (scheme {tagger.scheme or 'none'}), "
        f"{plural(n_weights, 'weight')}."
    )
    kept = f" Kept {unit} {best}, with dev F1 {dev_scores[best]:.2%}." if dev_scores else ""
    _log.info(f"{plural(len(objectives) - 1, unit)}, objective {objectives[best]:.2f}.{kept}")


def _search(
    settings: Settings, examples: tuple[Any, Any, Any], dev: Any, c1: Any, c2: Any, folds: int
) -> "Training":
    from crfkit.models import search as searching
    from crfkit.views.page import Table

    grid = c1 or searching.C1_GRID, c2 or searching.C2_GRID
    trials, training = searching.search(settings, *examples, dev, *grid, folds)
    rows = [[f"{t.c1:g}", f"{t.c2:g}", f"{t.f1:.2%}", f"{t.accuracy:.2%}"] for t in trials]
    _log.info(Table(["c1", "c2", "F1", "accuracy"], rows).text())
    _log.info(f"Chose --c1 {trials[0].c1:g} --c2 {trials[0].c2:g}.")
    return training


def _train_in_memory(
    settings: Any, examples: tuple[Any, Any, Any], dev: Any, earlier: Any
) -> "Training":
    if isinstance(settings, NetworkSettings):
        from crfkit.nn.bilstm import training as network

        return network.train(settings, *examples, dev)
    from crfkit.models.hmm import training as markov

    return markov.train(settings, *examples, dev, earlier)


def _checkpoint(
    output: Path, path: Path | None, seconds: float, resumes: bool
) -> "Checkpoint | None":
    """There is none beside a pipe or a device, or in a folder that cannot be written."""
    from crfkit.models.checkpoint import Checkpoint

    is_special = output.exists() and not output.is_file()
    if path is None and not resumes and (is_special or not os.access(output.parent, os.W_OK)):
        return None
    if path and path.resolve() == output.resolve():
        raise InputError("the checkpoint must be another file than the model")
    return Checkpoint(path or output.with_name(f"{output.name}.checkpoint"), seconds, resumes)


def train(
    context: Context,
    corpora: Corpora,
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")],
    model: Annotated[
        Kind, Option(help="A CRF, a simpler relative of it, or a CRF on a neural network.")
    ] = Kind.CRF,
    segment: Segment = False,
    dev: Annotated[
        Path | None, Option(help="Keep the weights with the best F1 on this corpus.")
    ] = None,
    patience: Annotated[
        int, Option(help="With --dev, the iterations or epochs to wait for a better F1.")
    ] = Settings.patience,
    scheme: Annotated[str, Option(help="auto, none, BIO, IOB1, BIOES, BILOU or BMES.")] = "auto",
    min_count: Annotated[
        int | None,
        Option(
            help=f"Leave out rarer features or words. "
            f"[default: {Settings.min_count}; for bilstm-crf, {NetworkSettings.min_count}]"
        ),
    ] = None,
    template: Annotated[
        str | None, Option(help="crf: a CRF++ or Wapiti template file. [default: the built-in one]")
    ] = None,
    c1: Annotated[list[float] | None, Option(help="crf: the L1 penalty. [default: 0]")] = None,
    c2: Annotated[
        list[float] | None, Option(help="crf: the L2 penalty. [default: 1; to segment, 0.03]")
    ] = None,
    search: Annotated[
        bool,
        Option("--search", help="crf: try each --c1 and --c2 given, or a grid, and keep the best."),
    ] = False,
    folds: Annotated[int, Option(help="crf: the folds of a --search that has no --dev.")] = FOLDS,
    algorithm: Annotated[str, Option(help=f"crf: {', '.join(ALGORITHMS)}.")] = Settings.algorithm,
    aggressiveness: Annotated[
        float, Option(help="crf: the largest step of pa.")
    ] = Settings.aggressiveness,
    variance: Annotated[float, Option(help="crf: arow's first variance.")] = Settings.variance,
    forbidden_transitions: Annotated[
        list[str] | None,
        Option(
            "--forbid",
            metavar="'FROM TO'",
            help="crf: forbid a transition. START and STOP are the ends.",
        ),
    ] = None,
    pinned_transitions: Annotated[
        list[str] | None,
        Option("--pin", metavar="'FROM TO WEIGHT'", help="crf: fix a transition's weight."),
    ] = None,
    partial: Annotated[
        bool, Option("--partial", help="crf, hmm: the label _ is any label, and A|B is either.")
    ] = False,
    warm_start: Annotated[
        Path | None, Option(help="crf, hmm: start from this model, to train on all the data.")
    ] = None,
    update: Annotated[
        Path | None, Option(help="crf: teach this model new data, and keep what it knows.")
    ] = None,
    start_end: Annotated[
        bool, Option(help="crf: weights for a sequence's first and last label.")
    ] = Settings.start_end,
    all_possible_states: Annotated[
        bool, Option(help="crf: weights for (attribute, label) pairs that the corpus lacks.")
    ] = Settings.all_possible_states,
    all_possible_transitions: Annotated[
        bool, Option(help="crf: weights for transitions that the corpus lacks.")
    ] = Settings.all_possible_transitions,
    max_iterations: Annotated[
        int | None,
        Option(
            help=f"crf, hmm: stop after so many. [default: until converged; "
            f"online, {EPOCHS} epochs; "
            "hmm, 1000, or 1 from a labelled model]"
        ),
    ] = None,
    tolerance: Annotated[
        float,
        Option(help="crf: stop within this share of the optimum. hmm: at gains under it, 1e-6."),
    ] = Settings.tolerance,
    smoothing: Annotated[
        float, Option(help="hmm: the count that is added to what was seen.")
    ] = MarkovSettings.smoothing,
    n_states: Annotated[
        int | None, Option("--states", help="hmm: learn so many states from unlabelled tokens.")
    ] = None,
    unlabelled: Annotated[
        bool, Option("--unlabelled", help="hmm: with --warm-start, read no labels.")
    ] = False,
    epochs: Annotated[
        int, Option(help="bilstm-crf: passes over the corpus.")
    ] = NetworkSettings.epochs,
    vectors: Annotated[
        Path | None, Option(help="bilstm-crf: word vectors, as GloVe, word2vec or fastText text.")
    ] = None,
    max_vectors: Annotated[
        int, Option(help="bilstm-crf: vectors to keep for words that the corpus lacks.")
    ] = NetworkSettings.max_vectors,
    hidden_size: Annotated[
        int, Option(help="bilstm-crf: the LSTM's units in each direction.")
    ] = NetworkSettings.hidden_size,
    num_layers: Annotated[
        int, Option(help="bilstm-crf: the LSTM's layers.")
    ] = NetworkSettings.num_layers,
    dropout: Annotated[
        float, Option(help="bilstm-crf: the dropout around each layer.")
    ] = NetworkSettings.dropout,
    learning_rate: Annotated[
        float, Option(help="bilstm-crf: Adam's rate, at its peak.")
    ] = NetworkSettings.learning_rate,
    batch_size: Annotated[
        int | None,
        Option(help="bilstm-crf: sequences a step. [default: 32, or fewer for a small corpus]"),
    ] = None,
    random_state: Annotated[
        int, Option("--seed", help="The random seed.")
    ] = NetworkSettings.random_state,
    buckets: Annotated[
        int | None, Option(help="crf: hash the attributes into so many, to bound the model's size.")
    ] = None,
    memory: Annotated[
        float, Option(min=0, help="crf: the GB of the corpus to hold. The rest goes to TMPDIR.")
    ] = Settings.memory / 1e9,
    checkpoint: Annotated[
        Path | None, Option(help="crf: where to save progress. [default: OUTPUT.checkpoint]")
    ] = None,
    checkpoint_seconds: Annotated[
        float, Option(help="crf: how often to save it.")
    ] = CHECKPOINT_SECONDS,
    resume: Annotated[
        bool, Option("--resume", help="crf: go on from the checkpoint of this same command.")
    ] = False,
    scheduler: Scheduler = None,
    label_column: LabelColumn = None,
    columns: Columns = None,
    format: Format = None,
    encoding: Encoding = "utf-8",
    threads: Threads = None,
    quiet: Quiet = False,
) -> None:
    """Train a tagger on a corpus. Most options of crf are those of memm and maxent too."""
    from crfkit.models.examples import DevSetError
    from crfkit.models.samples import placing
    from crfkit.models.streaming import training as streaming
    from crfkit.models.streaming.sources import Files, FileSource

    started = time.perf_counter()
    set_quiet(quiet)
    start = warm_start or update
    if sum(map(bool, (warm_start, update, search))) > 1:
        raise InputError("give only one of --warm-start, --update and --search")
    earlier = load_for(TAGGING, start, threads) if start else None
    if earlier:
        if models.was_typed(context, "model") and model != earlier.kind:
            raise InputError(f"{start}: this model's kind is {earlier.kind}, not {model}")
        if segment and earlier.task != "segment":
            raise InputError(f"{start}: this model is not a word segmenter")
        model, segment = Kind(earlier.kind), earlier.task == "segment"
    typed = models.typed_settings(context, model) | {"is_partial": bool(update), "n_jobs": threads}
    typed["verbose"] = not quiet and sys.stderr.isatty()
    models.settings_for(model, typed)  # A bad one is refused before the corpus is read.
    with_labels = not (unlabelled or (n_states is not None and not (partial or earlier)))
    if unlabelled and partial:
        raise InputError("give only one of --unlabelled and --partial")
    if model == Kind.HMM:
        models.check_markov(context, with_labels)
    if segment and (partial or not with_labels or scheme != "auto"):
        raise InputError("--segment takes its labels, and their scheme, from the spaces")
    for written in filter(None, (output, checkpoint)):
        check_output(written, *corpora, dev, Path(template) if template else None, vectors)
    is_streamed = models.OPTIONS[model] >= models.STREAMING and not search
    saver = _checkpoint(output, checkpoint, checkpoint_seconds, resume) if is_streamed else None
    given = Files(corpora, format, encoding, label_column, listed_columns(columns), partial)
    source = FileSource(given, earlier, segment, with_labels)
    dev_block = read_corpus(dev, format, encoding, source.expected) if dev else None
    held_out = source.dev_examples(dev_block) if dev_block else None
    defaults = source.defaults
    if earlier:
        defaults.pop("template", None)
    defaults |= models.template_setting(template)
    settings = models.settings_for(
        model, defaults | models.respelled(typed, source.first.labels, earlier)
    )

    with files.placing_errors(dev_block, DevSetError):
        if is_streamed:
            with connection(scheduler) as client:
                training, sizes = streaming.train(
                    settings, source, held_out, earlier, saver, client
                )
        else:
            whole = source.whole()
            sizes = len(whole.sequences.offsets) - 1, whole.n_tokens
            with placing(whole.origins):
                if search:
                    training = _search(settings, whole[:3], held_out, c1, c2, folds)
                else:
                    training = _train_in_memory(settings, whole[:3], held_out, earlier)
    training.tagger.reading = source.reading
    if segment:
        training.tagger.task = "segment"
    training.tagger.save(output)
    if saver:
        saver.remove()
    is_online = (
        model == Kind.BILSTM_CRF or getattr(training.tagger, "algorithm", "lbfgs") != "lbfgs"
    )
    _report(*sizes, training, "epoch" if is_online else "iteration")
    _log.info(f"Wrote {output} after {time.perf_counter() - started:.1f} s.")
