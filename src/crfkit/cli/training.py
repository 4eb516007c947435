"""The command that trains a tagger."""

import logging
import os
import sys
import time
from pathlib import Path
from typing import Annotated, Any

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
    feature_settings,
    listed_columns,
    set_quiet,
)
from crfkit.cli.models import Kind
from crfkit.errors import InputError, plural
from crfkit.formats.corpus import read_corpus
from crfkit.formats.text import check_output
from crfkit.loading import TAGGING, load_for
from crfkit.models import files
from crfkit.models import search as searching
from crfkit.models.checkpoint import SECONDS, Checkpoint
from crfkit.models.examples import DevSetError
from crfkit.models.labels import MAX_LABELS
from crfkit.models.samples import placing
from crfkit.models.settings import ALGORITHMS, MarkovSettings, NetworkSettings, Settings
from crfkit.models.streaming import training as streaming
from crfkit.models.streaming.sources import Files, FileSource
from crfkit.models.tagger import Tagger
from crfkit.models.training import EPOCHS, Training
from crfkit.views.page import Table

_log = logging.getLogger("crfkit")


def _was_typed(context: Context, name: str) -> bool:
    source = context.get_parameter_source(name)
    return source is not None and source.name == "COMMANDLINE"


def _transition(flag: str, text: str, form: str) -> tuple[tuple[str, ...], list[float]]:
    parts = text.split()
    try:
        if len(parts) == len(form.split()):
            return tuple(parts[:2]), list(map(float, parts[2:]))
    except ValueError:
        pass
    raise InputError(f"{flag} takes '{form}', in quotes, not {text!r:.60}")


def _typed(context: Context, kind: Kind) -> dict[str, Any]:
    """The options of a model that the user typed, as its settings have them."""
    typed: dict[str, Any] = {}
    for option in context.command.params:
        name = str(option.name)
        if any(name in names for names in models.OPTIONS.values()) and _was_typed(context, name):
            models.check_option(kind, context.params["algorithm"], name, option.opts[0])
            typed[name] = context.params[name]
    if "folds" in typed and (not typed.get("search") or context.params["dev"]):
        raise InputError("--folds is an option of a --search with no --dev")
    if not typed.get("search") and any(len(typed.get(name, ())) > 1 for name in ("c1", "c2")):
        raise InputError("several values of --c1 or --c2 are for --search")
    forbidden, pinned = (typed.get(f"{x}_transitions", ()) for x in ("forbidden", "pinned"))
    typed["forbidden_transitions"] = [_transition("--forbid", x, "FROM TO")[0] for x in forbidden]
    pins = (_transition("--pin", text, "FROM TO WEIGHT") for text in pinned)
    typed["pinned_transitions"] = {pair: weight for pair, (weight,) in pins}
    typed.pop("template", None)
    if typed.get("search") and (others := typed.keys() & models.STREAMING):
        raise InputError(
            f"a --search holds its corpus in memory, and takes no --{min(others)}".replace("_", "-")
        )
    if "memory" in typed:
        typed["memory"] *= 1e9
    return typed | {name: typed[name][-1] for name in ("c1", "c2") if name in typed}


def _respelled(typed: dict[str, Any], gold: Any, earlier: Tagger | None) -> dict[str, Any]:
    """With transitions named as the labels are: JSON's 1 is an option's "1"."""
    names = getattr(gold, "labelled", gold).names if gold else []
    spellings = {str(name): name for name in [*names, *(earlier.labels if earlier else ())]}
    if names and all(type(name) is int for name in names):  # Later sequences may have more.
        spellings = {str(number): number for number in range(MAX_LABELS)} | spellings

    def spelled(pair: tuple[str, ...]) -> tuple[Any, ...]:
        return tuple(spellings.get(name, name) for name in pair)

    return typed | {
        "forbidden_transitions": list(map(spelled, typed["forbidden_transitions"])),
        "pinned_transitions": {spelled(p): w for p, w in typed["pinned_transitions"].items()},
    }


def _report(n_sequences: int, n_tokens: int, training: Training, unit: str) -> None:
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
) -> Training:
    grid = c1 or searching.C1_GRID, c2 or searching.C2_GRID
    trials, training = searching.search(settings, *examples, dev, *grid, folds)
    rows = [[f"{t.c1:g}", f"{t.c2:g}", f"{t.f1:.2%}", f"{t.accuracy:.2%}"] for t in trials]
    _log.info(Table(["c1", "c2", "F1", "accuracy"], rows).text())
    _log.info(f"Chose --c1 {trials[0].c1:g} --c2 {trials[0].c2:g}.")
    return training


def _checkpoint(
    output: Path, path: Path | None, seconds: float, resumes: bool
) -> Checkpoint | None:
    """There is none beside a pipe or a device, or in a folder that cannot be written."""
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
    folds: Annotated[
        int, Option(help="crf: the folds of a --search that has no --dev.")
    ] = searching.FOLDS,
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
            f"hmm, 1000]"
        ),
    ] = None,
    tolerance: Annotated[
        float, Option(help="crf: stop within this relative distance of the optimum.")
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
    checkpoint_seconds: Annotated[float, Option(help="crf: how often to save it.")] = SECONDS,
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
    started = time.perf_counter()
    set_quiet(quiet)
    start = warm_start or update
    if sum(map(bool, (warm_start, update, search))) > 1:
        raise InputError("give only one of --warm-start, --update and --search")
    earlier = load_for(TAGGING, start, threads) if start else None
    if earlier:
        if _was_typed(context, "model") and model != earlier.kind:
            raise InputError(f"{start}: this model's kind is {earlier.kind}, not {model}")
        if segment and earlier.task != "segment":
            raise InputError(f"{start}: this model is not a word segmenter")
        model, segment = Kind(earlier.kind), earlier.task == "segment"
    typed = _typed(context, model) | {"is_partial": bool(update), "n_jobs": threads}
    typed["verbose"] = not quiet and sys.stderr.isatty()
    models.settings_for(model, typed)  # A bad one is refused before the corpus is read.
    with_labels = not (unlabelled or (n_states is not None and not (partial or earlier)))
    if unlabelled and partial:
        raise InputError("give only one of --unlabelled and --partial")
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
    defaults = feature_settings(source.first.sequences, template, segment)
    if earlier and template is None:
        defaults.pop("template", None)
    settings = models.settings_for(
        model, defaults | _respelled(typed, source.first.labels, earlier)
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
                    training = models.train(settings, *whole[:3], held_out, earlier)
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
