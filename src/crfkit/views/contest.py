"""The log-linear model, the HMM, the MEMM and the CRF, trained and scored on the same data."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from crfkit.errors import InputError, counting_from, plural
from crfkit.features.encoder import TemplateSource
from crfkit.features.sequences import Sequences, as_sequences
from crfkit.models import training
from crfkit.models.choices import whole_labels
from crfkit.models.examples import aligned, dev_examples, dev_pair, sequence_weights
from crfkit.models.hmm import training as markov
from crfkit.models.labels import Labelled
from crfkit.models.settings import COMPARED, MarkovSettings, Settings
from crfkit.views.page import Section, Table, View

_log = logging.getLogger("crfkit")


class Result(NamedTuple):
    """One model's row in a comparison."""

    model: str
    accuracy: float
    f1: float
    train_seconds: float
    tag_seconds: float
    bytes: int
    """Of the model file."""


@dataclass(repr=False)
class Comparison(View):
    """What `crfkit.compare` gives. Print it, `save` it as a web page, or read its `results`."""

    results: list[Result]


def _result(
    kind: Any, settings: Settings, examples: Any, test: Any, test_errors: Callable[[], Any]
) -> Result:
    def train(iterations: int | None) -> training.Training:
        if kind == "hmm":
            return markov.train(
                MarkovSettings(scheme=settings.scheme, n_jobs=settings.n_jobs), *examples
            )
        own: dict[str, Any] = {"kind": kind, "max_iterations": iterations}
        if kind != "crf":
            own["algorithm"] = "lbfgs"
        if kind == "maxent":
            own |= {"forbidden_transitions": None, "pinned_transitions": None}
        return training.train(replace(settings, **own), *examples)

    rehearsal = train(1).tagger  # First calls compile or load kernels, which is not to be timed.
    with test_errors():
        rehearsal.annotate(test[0])
    started = time.perf_counter()
    tagger = train(settings.max_iterations).tagger
    trained = time.perf_counter()
    scores = tagger.evaluate(*test)
    seconds = trained - started, time.perf_counter() - trained
    return Result(kind, scores.accuracy, scores.f1, *seconds, len(tagger.to_bytes()))


def _slice(sequences: Sequences, gold: Labelled, run: slice) -> tuple[Sequences, Labelled]:
    part, tokens = sequences.part(run), slice(*sequences.offsets[[run.start, run.stop]])
    used, ids = np.unique(gold.ids[tokens], return_inverse=True)
    return part, Labelled(part.offsets, [gold.names[i] for i in used], ids.astype(np.int32))


def compare(
    X: Any,
    y: Any,
    X_test: Any = None,
    y_test: Any = None,
    *,
    models: Sequence[str] = COMPARED,
    sample_weight: Any = None,
    template: TemplateSource = None,
    **settings: Any,
) -> Comparison:
    """Train each model, and tabulate its accuracy, F1, time and size.

    Without a test set, the last fifth of the sequences is held out. `sample_weight` weighs
    each sequence in training, and `settings` are `crfkit.CRF`'s.
    """
    if isinstance(models, str) or not models or not set(models) <= set(COMPARED):
        raise InputError(f"models must be a list of {', '.join(COMPARED)}, not {models!r:.60}")
    if unknown := settings.keys() - Settings.__dataclass_fields__.keys():
        raise InputError(f"{min(unknown)} is not a setting that can be compared")
    y = whole_labels("y", y)
    chosen, examples = Settings(template=template, **settings), aligned(as_sequences("X", X), y)
    n_sequences = len(examples[0].offsets) - 1
    weights = sequence_weights(sample_weight, np.diff(examples[0].offsets))
    if given := dev_pair(X_test, y_test):
        with dev_examples(*given, []) as test:
            note = f"Scored on {plural(len(test[1].ids), 'token')}."
    else:
        if not (first := n_sequences * 4 // 5):
            raise InputError("one sequence cannot be divided: give a test set")
        examples, test = (
            _slice(*examples, run) for run in (slice(0, first), slice(first, n_sequences))
        )
        weights = weights[:first]
        note = f"Scored on the last {plural(n_sequences - first, 'sequence')}, which were held out."

    def test_errors() -> Any:
        return dev_examples(*given, []) if given else counting_from(first)

    results = []
    for kind in dict.fromkeys(models):
        _log.info(f"Training {kind}.")
        try:
            results.append(_result(kind, chosen, (*examples, weights), test, test_errors))
        except InputError as error:
            if kind != "hmm" or len(models) == 1:
                raise
            note += f" The HMM cannot read these tokens: {error.reason}."
    rows = [
        [
            name,
            f"{accuracy:.2%}",
            f"{f1:.2%}",
            f"{train:.2f} s",
            f"{tag:.3f} s",
            f"{size / 1e6:.2f} MB",
        ]
        for name, accuracy, f1, train, tag, size in results
    ]
    table = Table(["model", "accuracy", "F1", "training", "scoring", "size"], rows)
    return Comparison(results, content=Section("Models compared", note, [table]))
