"""Training a linear model, from users' sequences to a `Tagger`."""

import dataclasses
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from crfkit._native.jit import Array
from crfkit.models.checkpoint import Checkpoint
from crfkit.models.design import Design
from crfkit.models.examples import dev_examples
from crfkit.models.linear_tagger import LinearTagger
from crfkit.models.objective import Corpus, Likelihood, LocalCorpus
from crfkit.models.online import mistakes, sgd
from crfkit.models.problem import Problem
from crfkit.models.progress import progress_bar
from crfkit.models.settings import BY_LIKELIHOOD, EPOCHS, Settings
from crfkit.models.stopping import EarlyStopping
from crfkit.models.storage import History
from crfkit.models.tagger import Tagger
from crfkit.models.tally import Totals
from crfkit.optimize import Iterate, Snapshot, Step

_log = logging.getLogger("crfkit")


class Training(NamedTuple):
    tagger: Tagger
    n_weights: int
    history: History

    @classmethod
    def of(
        cls,
        tagger: Tagger,
        n_weights: int,
        objectives: list[float],
        stopping: EarlyStopping[Any] | None,
    ) -> "Training":
        best = stopping.best_iteration if stopping else len(objectives) - 1
        scores = stopping.scores if stopping else []
        tagger.history = History(list(map(float, objectives)), scores, best)
        return cls(tagger, n_weights, tagger.history)


def follow[Weights](
    iterates: Iterable[tuple[Weights, float]],
    stopping: EarlyStopping[Weights] | None,
    limit: int | None,
    verbose: bool,
    unit: str = "iteration",
    resumed: Sequence[float] = (),
    checkpoint: Checkpoint | None = None,
) -> tuple[Weights, list[float]]:
    """Run training to its end, and return the chosen weights and each step's objective."""
    objectives = list(resumed)
    with progress_bar(verbose, limit, unit + " {}") as show:
        for iteration, (weights, objective) in enumerate(iterates, max(len(resumed) - 1, 0)):
            if iteration < len(resumed):
                continue
            objectives.append(objective)
            figures = f"objective {objective:,.2f}"
            if stopping:
                stopping.observe(weights)
                figures += f", dev F1 {stopping.scores[-1]:.2%}"
            show(iteration, figures)
            if iteration == limit or (stopping and stopping.is_exhausted):
                break
            if checkpoint:
                checkpoint.save_if_due(objectives)
    return stopping.best_weights if stopping else weights, objectives


def iterates_of(
    problem: Problem,
    corpus: Corpus,
    settings: Settings,
    limit: int | None,
    watch: Callable[[Step], None] | None = None,
    snapshot: Snapshot | None = None,
) -> Iterator[Iterate]:
    """Each becomes the problem's `weights`."""
    snapshot = snapshot or Snapshot()
    if settings.algorithm == "lbfgs":
        iterates = Likelihood(problem, corpus).minimize(settings, problem.start, watch, snapshot)
    else:
        assert isinstance(corpus, LocalCorpus)
        if settings.algorithm == "l2sgd":
            iterates = sgd.descend(problem, corpus, settings, limit or EPOCHS, snapshot)
        else:
            iterates = mistakes.learn(problem, corpus, settings, snapshot)
    for iterate in iterates:
        problem.weights = iterate.x
        yield iterate


def _check_precision(totals: Totals, objective: float) -> None:
    """A sequence's loss is good to about 1e-6, and its weight multiplies that error."""
    if totals.weight > max(1e6, 100 * totals.sizes[0], 2e4 * objective):
        _log.warning(
            f"Sample weights that sum to {totals.weight:.3g} magnify rounding errors, so training "
            "may have stalled far from the optimum. Use smaller ones."
        )


def solve(
    settings: Settings,
    design: Design,
    corpus: Corpus,
    dev: tuple[Any, Any] | None = None,
    checkpoint: Checkpoint | None = None,
) -> Training:
    problem, stopping = Problem(design, corpus.tally, settings, corpus.store), None
    held_out = None
    if dev:
        with dev_examples(*dev, design.labels) as (sequences, gold):
            held_out = design.encode(sequences, grow=False), gold
            predict = problem.predictor(held_out[0])
        stopping = EarlyStopping[Array](predict, gold, settings.patience)
    limit, is_online = settings.max_iterations, settings.algorithm != "lbfgs"
    if is_online and not limit:
        limit = 1 if settings.is_partial else EPOCHS
    resumed = checkpoint.begin(problem, settings, stopping, held_out) if checkpoint else []
    snapshot = checkpoint.snapshot if checkpoint else Snapshot()
    iterates = iterates_of(problem, corpus, settings, limit, None, snapshot)
    unit = "epoch" if is_online else "iteration"
    chosen, objectives = follow(
        iterates, stopping, limit, settings.verbose, unit, resumed, checkpoint
    )
    if settings.algorithm in BY_LIKELIHOOD:
        _check_precision(corpus.tally.totals, objectives[-1])
    problem.weights = chosen.copy()
    del iterates, chosen, snapshot.take  # Free the optimiser's vectors before the model is made.
    return Training.of(problem.tagger(settings.n_jobs), problem.size, objectives, stopping)


def continuing(settings: Settings, earlier: LinearTagger | None) -> Settings:
    is_by_mistakes = earlier and earlier.algorithm not in BY_LIKELIHOOD
    if earlier and is_by_mistakes and settings.is_partial and settings.algorithm in BY_LIKELIHOOD:
        # Such weights are far smaller than a likelihood would have them, and its steps drown them.
        return dataclasses.replace(settings, algorithm=earlier.algorithm)
    return settings


def train(
    settings: Settings,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    dev: tuple[Any, Any] | None = None,
    earlier: LinearTagger | None = None,
    checkpoint: Checkpoint | None = None,
) -> Training:
    """On data that is all in memory."""
    settings = continuing(settings, earlier)
    design, examples = Design.for_examples(settings, X, y, sample_weight, earlier)
    corpus = LocalCorpus.of(design, design.encode_examples(examples))
    return solve(settings, design, corpus, dev, checkpoint)
