"""A training run that logs as CRFsuite does."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from crfkit._native.jit import Array
from crfkit._native.offsets import offsets_of
from crfkit._native.store import Store
from crfkit.compat.pycrfsuite import parameters
from crfkit.compat.pycrfsuite.output import write_file
from crfkit.features.encoded import Occurrences
from crfkit.features.encoder import Encoder
from crfkit.features.functions import FeatureFunctions
from crfkit.models.design import Design, Encoded
from crfkit.models.exporting import as_crfsuite
from crfkit.models.metrics import Counts
from crfkit.models.objective import LocalCorpus
from crfkit.models.problem import Problem
from crfkit.models.shards import Part
from crfkit.models.tally import take_tally
from crfkit.models.training import iterates_of
from crfkit.optimize import Step, norm

_FORMS: dict[type, str] = {str: "s", float: "f"}
_TITLES = {
    "lbfgs": "L-BFGS optimization",
    "l2sgd": "Stochastic Gradient Descent (SGD)",
    "ap": "Averaged perceptron",
    "pa": "Passive Aggressive",
    "arow": "Adaptive Regularization of Weights (AROW)",
}


def _without_zeros(data: Encoded) -> Encoded:
    """So that a feature that is False does not count towards a minimum frequency."""
    offsets, ids, values = data.features.states
    if not len(values):
        return data
    kept = values != 0
    states = Occurrences(offsets_of(kept)[offsets], ids[kept], values[kept])
    return data._replace(features=data.features._replace(states=states))


def _listing(values: dict[str, Any]) -> Iterator[str]:
    for name, value in values.items():
        yield f"{name}: {value:{_FORMS.get(type(value), 'd')}}"


def _performance(labels: list[str], data: Encoded, predicted: Array) -> Iterator[str]:
    gold, is_right = data.labels, predicted == data.labels
    counts = (np.bincount(ids, minlength=len(labels)) for ids in (gold, predicted, gold[is_right]))
    sums = np.zeros(3)
    yield "Performance by label (#match, #model, #ref) (precision, recall, F1):"
    for label, own in zip(labels, map(Counts, *counts), strict=True):
        shares = own.precision, own.recall, own.f1
        sums += shares
        texts = [f"{share:.4f}" if own.gold else "******" for share in shares]
        yield f"    {label}: ({own.correct}, {own.predicted}, {own.gold}) ({', '.join(texts)})"
    yield "Macro-average precision, recall, F1: ({:f}, {:f}, {:f})".format(*sums / len(labels))
    is_whole = np.logical_and.reduceat(is_right, data.features.offsets[:-1])
    for unit, marks in ("Item", is_right), ("Instance", is_whole):
        yield f"{unit} accuracy: {marks.sum()} / {len(marks)} ({marks.mean():.4f})"


class Run:
    def __init__(self, algorithm: str, values: dict[str, Any], send: Callable[[str], None]) -> None:
        self._values, self._send = values, send
        self._settings = parameters.settings_for(algorithm, values)
        self._clock = time.perf_counter()

    def say(self, *lines: str) -> None:
        for line in lines:
            self._send(line + "\n")

    def prepare(self, labels: list[Any], encoder: Encoder, data: Encoded) -> Problem:
        self.say("Feature generation", "type: CRF1d")
        self.say(*_listing({name: self._values[name] for name in parameters.FEATURES}))
        design = Design.of(self._settings, labels, None, encoder, FeatureFunctions())
        counted = _without_zeros(data) if self._values["feature.minfreq"] > 0 else data
        tally = take_tally(counted, len(encoder.attributes), len(labels))
        problem = Problem(design, tally, self._settings, Store())
        for percent in range(0, 101, 2):
            self._send("." if percent % 10 else str(percent // 10))
        self.say("", f"Number of features: {problem.size}", self._lap(), "")
        return problem

    def optimise(self, problem: Problem, data: Encoded, held_out: Encoded | None) -> None:
        settings, started = self._settings, time.perf_counter()
        algorithm, limit, epsilon = (
            settings.algorithm,
            settings.max_iterations,
            self._values.get("epsilon", 0),
        )
        own = {name: self._values[name] for name in parameters.DEFAULTS[algorithm]}
        self.say(_TITLES[algorithm], *_listing(own), "")
        predict, steps = held_out and problem.predictor(held_out.features), list[Step]()
        iterates = iterates_of(
            problem,
            LocalCorpus([Part(data)], problem.tally, Store()),
            settings,
            limit,
            steps.append,
        )
        _, number = next(iterates), 0
        for number, (weights, loss) in enumerate(iterates, 1):
            size = norm(problem.values(weights))
            unit = "Epoch" if algorithm == "l2sgd" else "Iteration"
            self.say(f"***** {unit} #{number} *****", f"Loss: {loss:f}", f"Feature norm: {size:f}")
            if steps:
                n_trials, length, slope = steps[-1]
                self.say(
                    f"Error norm: {slope:f}",
                    f"Active features: {np.count_nonzero(weights != 0)}",
                    f"Line search trials: {n_trials}",
                    f"Line search step: {length:f}",
                )
                is_done = slope <= epsilon * max(1, size)
            else:
                is_done = loss < epsilon * len(data.labels if algorithm == "ap" else data.weights)
                is_done |= algorithm == "arow" and loss == 0
            self.say(self._lap(" for this iteration"))
            if predict and held_out:
                labels = list(map(str, problem.design.labels))
                self.say(*_performance(labels, held_out, np.concatenate(predict())))
            self.say("")
            if is_done or number == limit:
                break
        reason = "maximum number of iterations" if number == limit else "stopping criteria"
        self.say(f"{'L-BFGS' if steps else 'Training'} terminated with the {reason}")
        self.say(f"Total seconds required for training: {time.perf_counter() - started:.3f}", "")

    def store(self, problem: Problem, path: Path | None) -> None:
        self.say("Storing the model")
        tagger = problem.tagger(None)
        labels, names = list(map(str, tagger.labels)), tagger.encoder.attributes
        states, steps = tagger.weights.states, tagger.weights.transitions
        if path:
            write_file(path, as_crfsuite(labels, names.strings, states, steps))
        n_active = len(states.values) + np.count_nonzero(steps)
        self.say(
            f"Number of active features: {n_active} ({problem.size})",
            f"Number of active attributes: {len(names)} ({len(problem.design.encoder.attributes)})",
            f"Number of active labels: {len(labels)} ({len(labels)})",
            self._lap(),
            "",
        )

    def _lap(self, what: str = "") -> str:
        before, self._clock = self._clock, time.perf_counter()
        return f"Seconds required{what}: {self._clock - before:.3f}"
