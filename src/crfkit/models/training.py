"""Training a linear model, from users' sequences to a `Tagger`."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from crfkit._native.jit import Array
from crfkit.models.design import Design, Encoded
from crfkit.models.examples import dev_examples
from crfkit.models.linear_tagger import LinearTagger
from crfkit.models.objective import Likelihood
from crfkit.models.online import mistakes, sgd
from crfkit.models.problem import Problem
from crfkit.models.progress import progress_bar
from crfkit.models.settings import BY_LIKELIHOOD, Settings
from crfkit.models.stopping import EarlyStopping, Weights
from crfkit.models.storage import History
from crfkit.models.tagger import Tagger
from crfkit.optimize import Iterate, Step

EPOCHS = 20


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


def follow(
    iterates: Iterable[tuple[Weights, float]],
    stopping: EarlyStopping[Weights] | None,
    limit: int | None,
    verbose: bool,
    unit: str = "iteration",
) -> tuple[Weights, list[float]]:
    """Run training to its end, and return the chosen weights and each step's objective."""
    objectives = []
    with progress_bar(verbose, limit, unit + " {}") as show:
        for iteration, (weights, objective) in enumerate(iterates):
            objectives.append(objective)
            figures = f"objective {objective:,.2f}"
            if stopping:
                stopping.observe(weights)
                figures += f", dev F1 {stopping.scores[-1]:.2%}"
            show(iteration, figures)
            if iteration == limit or (stopping and stopping.is_exhausted):
                break
    return stopping.best_weights if stopping else weights, objectives


def iterates_of(
    problem: Problem,
    data: Encoded,
    settings: Settings,
    limit: int | None,
    watch: Callable[[Step], None] | None = None,
) -> Iterator[Iterate]:
    if settings.algorithm == "lbfgs":
        return Likelihood(problem, data).minimize(settings, problem.start, watch)
    if settings.algorithm == "l2sgd":
        return sgd.descend(problem, data, settings, limit or EPOCHS)
    return mistakes.learn(problem, data, settings)


def solve(
    settings: Settings, design: Design, data: Encoded, dev: tuple[Any, Any] | None = None
) -> Training:
    problem, stopping = Problem(design, data, settings), None
    if dev:
        with dev_examples(*dev, design.labels) as (sequences, gold):
            predict = problem.predictor(design.encode(sequences, grow=False))
        stopping = EarlyStopping[Array](predict, gold, settings.patience)
    limit, is_online = settings.max_iterations, settings.algorithm != "lbfgs"
    if is_online and not limit:
        limit = 1 if settings.is_partial else EPOCHS
    iterates = iterates_of(problem, data, settings, limit)
    del data  # The solver keeps its own form of it.
    unit = "epoch" if is_online else "iteration"
    chosen, objectives = follow(iterates, stopping, limit, settings.verbose, unit)
    problem.set_weights(chosen)
    del iterates, chosen  # Free the optimiser's history before the weights are copied out.
    return Training.of(problem.tagger(settings.n_jobs), len(problem.slots), objectives, stopping)


def train(
    settings: Settings,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    dev: tuple[Any, Any] | None = None,
    earlier: LinearTagger | None = None,
) -> Training:
    is_by_mistakes = earlier and earlier.algorithm not in BY_LIKELIHOOD
    if earlier and is_by_mistakes and settings.is_partial and settings.algorithm in BY_LIKELIHOOD:
        # Such weights are far smaller than a likelihood would have them, and its steps drown them.
        settings = dataclasses.replace(settings, algorithm=earlier.algorithm)
    design, examples = Design.for_examples(settings, X, y, sample_weight, earlier)
    return solve(settings, design, design.encode_examples(examples), dev)
