"""The command that trains a tagger."""

import dataclasses
import enum
import functools
import logging
import sys
import time
from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option

from crfkit.cli.common import (
    Columns,
    Corpus,
    Encoding,
    Format,
    LabelColumn,
    Quiet,
    Threads,
    asked_reading,
    check_output,
)
from crfkit.errors import InputError, plural
from crfkit.features.sequences import Sequences
from crfkit.formats.corpus import read_corpus
from crfkit.models import files, training
from crfkit.models.settings import NetworkSettings, Settings

_log = logging.getLogger("crfkit")


class Kind(enum.StrEnum):
    CRF = "crf"
    BILSTM_CRF = "bilstm-crf"


_SETTINGS: dict[Kind, Any] = {Kind.CRF: Settings, Kind.BILSTM_CRF: NetworkSettings}


def _settings(context: Context, kind: Kind, **shared: Any) -> Any:
    """The settings that the user typed. One that this model would ignore is an error."""
    typed = {}
    for option in context.command.params:
        name, source = str(option.name), context.get_parameter_source(str(option.name))
        owners = [k for k, settings in _SETTINGS.items() if name in settings.__dataclass_fields__]
        if owners and source and source.name == "COMMANDLINE":
            if kind not in owners:
                raise InputError(f"{option.opts[0]} is an option of --model {owners[0]}")
            typed[name] = context.params[name]
    return _SETTINGS[kind](**typed | shared)


def _train(settings: Any, sequences: Sequences, gold: Any, dev: Any) -> training.Training:
    if isinstance(settings, NetworkSettings):
        from crfkit.nn.bilstm.training import train

        return train(settings, sequences, gold, dev=dev)
    if settings.template is None and sequences.first_token()[0] == "list":
        settings = dataclasses.replace(settings, template="default")
    return training.train(settings, sequences, gold, dev=dev)


def train(
    context: Context,
    corpus: Corpus,
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")],
    model: Annotated[
        Kind, Option(help="A linear-chain CRF on features, or on a neural network.")
    ] = Kind.CRF,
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
    c1: Annotated[float, Option(help="crf: the L1 penalty.")] = Settings.c1,
    c2: Annotated[float, Option(help="crf: the L2 penalty.")] = Settings.c2,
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
        int | None, Option(help="crf: stop after so many. [default: until converged]")
    ] = None,
    tolerance: Annotated[
        float, Option(help="crf: stop within this relative distance of the optimum.")
    ] = Settings.tolerance,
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
        int, Option("--seed", help="bilstm-crf: the random seed.")
    ] = NetworkSettings.random_state,
    label_column: LabelColumn = None,
    columns: Columns = None,
    format: Format = None,
    encoding: Encoding = "utf-8",
    threads: Threads = None,
    quiet: Quiet = False,
) -> None:
    """Train a tagger on a labelled corpus."""
    started = time.perf_counter()
    if quiet:
        _log.setLevel(logging.WARNING)
    settings = _settings(context, model, n_jobs=threads, verbose=not quiet and sys.stderr.isatty())
    template_file = None if template in (None, "default") else Path(str(template))
    if template_file:
        settings = dataclasses.replace(settings, template=template_file)
    check_output(output, corpus, dev, template_file, vectors)
    block = read_corpus(corpus, format, encoding)
    dev_block = read_corpus(dev, format, encoding) if dev else None
    tagger, n_weights, objectives, dev_scores, best = files.train_on(
        functools.partial(_train, settings), asked_reading(label_column, columns), block, dev_block
    )
    tagger.save(output)
    _log.info(
        f"{plural(len(block.offsets) - 1, 'sequence')}, {plural(block.offsets[-1], 'token')}, "
        f"{plural(len(tagger.labels), 'label')} (scheme {tagger.scheme or 'none'}), "
        f"{plural(n_weights, 'weight')}."
    )
    unit = "iteration" if model == Kind.CRF else "epoch"
    kept = f" Kept {unit} {best}, with dev F1 {dev_scores[best]:.2%}." if dev_scores else ""
    _log.info(f"{plural(len(objectives) - 1, unit)}, objective {objectives[best]:.2f}.{kept}")
    _log.info(f"Wrote {output} after {time.perf_counter() - started:.1f} s.")
