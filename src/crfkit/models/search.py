"""Choosing c1 and c2. Features are extracted once, and each fit starts from the one before."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from crfkit._native.threads import run_shares, thread_count
from crfkit.errors import InputError, whole_number
from crfkit.features.encoded import Features
from crfkit.models.design import Design, Encoded
from crfkit.models.examples import dev_examples
from crfkit.models.labels import Labelled
from crfkit.models.metrics import Evaluation, Evaluator
from crfkit.models.objective import Likelihood, LocalCorpus
from crfkit.models.problem import Problem
from crfkit.models.progress import progress_bar
from crfkit.models.settings import Settings
from crfkit.models.training import Training, follow, solve

C1_GRID = (0.0, 0.03, 0.1, 0.3)
C2_GRID = (0.01, 0.03, 0.1, 0.3, 1.0)

_TOLERANCE = 2e-2  # F1 settles long before the objective does.


class Trial(NamedTuple):
    c1: float
    c2: float
    f1: float
    """The mean over the folds, as is the accuracy."""
    accuracy: float
    objective: float


class Search(NamedTuple):
    trials: list[Trial]
    """Best first."""
    training: Training


class _Fold:
    """One division of the data, and the weights last fitted to it."""

    def __init__(
        self, design: Design, settings: Settings, data: Encoded, held_out: Features, gold: Labelled
    ) -> None:
        corpus = LocalCorpus.of(design, data)
        self._problem = problem = Problem(design, corpus.tally, settings, corpus.store)
        self._likelihood, self._predict = Likelihood(problem, corpus), problem.predictor(held_out)
        self._evaluate, self._weights = Evaluator(gold), problem.start

    def fit(self, settings: Settings) -> tuple[Evaluation, float]:
        iterates = self._likelihood.minimize(settings, self._weights)
        self._weights, objectives = follow(iterates, None, settings.max_iterations, False)
        self._problem.weights = self._weights
        return self._evaluate(np.concatenate(self._predict())), objectives[-1]


def _path(settings: Settings, c1: Iterable[float], c2: Iterable[float]) -> list[Settings]:
    """Every pair, from the strongest penalties down, each beside the one before."""
    if not (np.iterable(c1) and np.iterable(c2)):
        raise InputError("c1 and c2 must each be a list of the values to try")
    tolerance = max(settings.tolerance, _TOLERANCE)
    points = [
        dataclasses.replace(settings, c1=l1, c2=l2, tolerance=tolerance)
        for l1, l2 in itertools.product(c1, c2)
    ]
    if not points:
        raise InputError("c1 and c2 must each have a value to try")
    points = list({(point.c1, point.c2): point for point in points}.values())
    # A change of c1 moves the weights less than one of c2, so it is the one that is made often.
    rows = sorted({point.c2 for point in points}, reverse=True)
    return sorted(points, key=lambda p: (-p.c2, p.c1 if rows.index(p.c2) % 2 else -p.c1))


def _divisions(
    design: Design, data: Encoded, folds: int, seed: int
) -> list[Callable[[], tuple[Encoded, Features, Labelled]]]:
    """Only sequences that count and are labelled throughout are held out."""
    is_whole = np.minimum.reduceat(data.labels, data.features.offsets[:-1]) >= 0
    candidates = np.flatnonzero(is_whole & (data.weights > 0))
    if len(candidates) < whole_number("folds", folds, 2):
        raise InputError(f"{folds} folds need as many fully labelled sequences")
    fold_of = np.full(len(data.weights), -1)
    fold_of[candidates] = np.random.default_rng(seed).permutation(len(candidates)) % folds

    def division(fold: int) -> tuple[Encoded, Features, Labelled]:
        features, labels, _, _ = data.take(np.flatnonzero(fold_of == fold))
        gold = Labelled(features.offsets, design.labels, labels)
        return data.take(np.flatnonzero(fold_of != fold)), features, gold

    return [functools.partial(division, fold) for fold in range(folds)]


def search(
    settings: Settings,
    X: Any,
    y: Any,
    sample_weight: Any,
    dev: tuple[Any, Any] | None,
    c1: Iterable[float],
    c2: Iterable[float],
    folds: int,
) -> Search:
    if settings.algorithm != "lbfgs":
        raise InputError("a search over c1 and c2 needs the algorithm lbfgs")
    path, n_threads = _path(settings, c1, c2), thread_count(settings.n_jobs)
    design, examples = Design.for_examples(settings, X, y, sample_weight, None)
    data = design.encode_examples(examples)
    if dev:
        with dev_examples(*dev, design.labels) as (sequences, gold):
            held_out = design.encode(sequences, grow=False)
        divisions = [lambda: (data, held_out, gold)]
    else:
        divisions = _divisions(design, data, folds, settings.random_state)

    # Threads that each take a stretch of the path never wait for one another.
    fits = list(itertools.product(range(len(divisions)), path))
    n_stretches = min(n_threads, len(divisions))
    own = dataclasses.replace(settings, c1=max(p.c1 for p in path), n_jobs=n_threads // n_stretches)
    done = itertools.count(1)
    with progress_bar(settings.verbose, len(fits), "fit {}") as show:

        def walk(_: int, share: Iterable[tuple[int, Settings]]) -> list[tuple[float, ...]]:
            results: list[tuple[float, ...]] = []
            for index, stretch in itertools.groupby(share, lambda fit: fit[0]):
                fold = _Fold(design, own, *divisions[index]())
                for _, point in stretch:
                    evaluation, objective = fold.fit(point)
                    results.append((evaluation.f1, evaluation.accuracy, objective))
                    show(next(done), f"c1 {point.c1:g}, c2 {point.c2:g}, F1 {evaluation.f1:.2%}")
            return results

        results = list(itertools.chain(*run_shares(walk, fits, n_stretches)))
    means = np.reshape(results, (len(divisions), len(path), -1)).mean(axis=0).tolist()
    trials = [Trial(p.c1, p.c2, *row) for p, row in zip(path, means, strict=True)]
    trials.sort(key=lambda trial: (-trial.f1, -trial.accuracy, -trial.c1, -trial.c2))
    best = dataclasses.replace(settings, c1=trials[0].c1, c2=trials[0].c2)
    return Search(trials, solve(best, design, LocalCorpus.of(design, data)))
