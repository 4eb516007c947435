"""Learning a dense CRF's parameters by stochastic gradient ascent on a soft mean IoU.

Each step backpropagates through mean field on two small samples. The class compatibility is left as
given.
"""

import dataclasses
import functools
import itertools
import logging
import math
import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from crfkit._native.jit import Array
from crfkit._native.threads import map_items
from crfkit.dense import checks
from crfkit.dense.intensity import Intensity
from crfkit.errors import InputError, whole_number
from crfkit.models.dense.backpropagation import Refinement
from crfkit.models.dense.examples import Example, Sample, mean_iou
from crfkit.models.dense.parameters import MAX_BIAS, REACHES, TEMPERATURES, WEIGHTS, Parameters

STEPS = 200

_BATCH = 2
_FEWEST_IMAGES = 10  # What fewer teach may not hold for others.
_TRUSTS = (0.2, 0.5, 1.0)
_DEEPEST = 5  # Backpropagating through more iterations costs time and gains nothing.
_BANDWIDTHS = (*REACHES, "sigma_beta")
# The vector of variables: the weights, the log bandwidths, the log temperature, the biases.
_WEIGHTS, _WIDTHS, _TEMPERATURE, _BIASES = slice(0, 3), slice(3, 7), 7, slice(8, None)
_RATES = [0.1] * 3 + [0.02] * 4 + [0.015]
_BIAS_RATE = 0.015
_LIMITS = [100.0] * 3 + [3.0] * 4 + [2.0]
_BIAS_LIMIT = 10.0
_SPARSE = 0.05  # With a smaller share of labelled points, they are likely a classifier's own.

_log = logging.getLogger("crfkit")


class Scores(NamedTuple):
    """Mean IoU on the training images, from 0 to 1."""

    unrefined: float
    before: float
    after: float

    def __str__(self) -> str:
        return (
            f"Mean IoU on the training images: {self.unrefined:.2%} unrefined, "
            f"{self.before:.2%} before fitting, {self.after:.2%} after."
        )


def _moved(start: Parameters, x: Array) -> Parameters:
    """The parameters at a distance `x` from the start."""
    values = start.as_dict()
    for name, change in zip(WEIGHTS, x[_WEIGHTS], strict=True):
        values[name] = np.clip(values[name] + change, -checks.MAX_WEIGHT, checks.MAX_WEIGHT)
    for name, change in zip(_BANDWIDTHS, x[_WIDTHS], strict=True):
        values[name] = np.multiply(values[name], math.exp(change))
    values["temperature"] = np.clip(start.temperature * math.exp(x[_TEMPERATURE]), *TEMPERATURES)
    bias = x[_BIASES] + (0 if start.bias is None else start.bias)
    values["bias"] = bias.clip(-MAX_BIAS, MAX_BIAS)
    return Parameters(**values)


class Task(NamedTuple):
    sample: Sample
    is_log: bool
    scale: Intensity
    overlaps: Array
    """The soft intersection and union of each class in all the other data."""
    share: float
    """How many points each of the sample's stands for."""


def gradient(parameters: Parameters, task: Task) -> tuple[Array, Array]:
    """The slope of the summed soft IoU in each variable, and the sample's part in `overlaps`."""
    (patch, truth, spacing, _), n_classes = task.sample, len(task.sample.patch.values)
    if not task.is_log:
        with np.errstate(divide="ignore", invalid="ignore"):
            patch = patch._replace(values=np.log(patch.values))
    shallow = dataclasses.replace(parameters, iterations=min(parameters.iterations, _DEEPEST))
    refinement = Refinement(shallow, len(WEIGHTS), patch, task.scale, spacing, 1)
    logits = np.empty((n_classes, len(truth)), np.float32)
    refinement.forward(logits, remembers=True)
    is_true, labelled = truth == np.arange(n_classes)[:, None], truth >= 0
    marginals = softmax(logits, axis=0) * labelled
    both = (marginals * is_true).sum(axis=1, dtype=np.float64)
    either = marginals.sum(axis=1, dtype=np.float64) + is_true.sum(axis=1) - both
    own = task.share * np.stack([both, either])
    intersections, unions = (task.overlaps + own + [[0], [1]])[:, :, None]
    slope = task.share * np.where(is_true, 1 / unions, -intersections / unions**2) * labelled
    found = refinement.backward(marginals * (slope - (slope * marginals).sum(0)), logits)
    in_widths = np.append(found.reaches, found.sigma_beta.sum())
    return np.hstack([found.weights, in_widths, found.temperature, found.bias]), own


class _Adam:
    """Ascent from 0. The biases share one step size, so that a rare class's moves less."""

    def __init__(self, occurs: Array, steps: int) -> None:
        self.x, self._momentum, self._power = np.zeros((3, len(_RATES) + len(occurs)))
        self._rates = np.append(_RATES, np.full(len(occurs), _BIAS_RATE))
        self._limits = np.append(_LIMITS, np.full(len(occurs), _BIAS_LIMIT))
        self._occurs, self._steps, self._done = occurs, steps, 0

    def advance(self, slope: Array) -> None:
        # A class that no mask shows keeps its bias: nothing here could speak for it.
        biases = slope[_BIASES]
        biases[:] = np.where(self._occurs, biases - biases[self._occurs].mean(), 0)
        squares = slope**2
        squares[_BIASES] = squares[_BIASES][self._occurs].mean()
        self._momentum += 0.1 * (slope - self._momentum)
        self._power += 0.02 * (squares - self._power)
        pace = min(1, 2 * (1 - self._done / self._steps))
        self._done += 1
        size = np.sqrt(self._power / (1 - 0.98**self._done)) + 1e-12
        direction = self._momentum / (1 - 0.9**self._done) / size
        self.x = (self.x + pace * self._rates * direction).clip(-self._limits, self._limits)


@dataclasses.dataclass
class Trainer:
    start: Parameters
    steps: int
    seed: int | None
    n_threads: int
    memory: float | None = None
    report: Callable[[float], None] = lambda share: None
    """Hears how much of the work is done, from 0 to 1."""

    def fit(self, examples: Sequence[Example]) -> tuple[Parameters, Scores]:
        """The learned parameters, or the start if they do no better on the training images."""
        whole_number("steps", self.steps, 0, 10**6)
        if self.seed is not None:
            whole_number("the random seed", self.seed, 0, 2**63)
        if self.steps and self.start.normalization != "symmetric":
            raise InputError('fitting needs normalization="symmetric"')
        bare = Parameters(w1=0, w2=0, iterations=0, value_range=self.start.value_range)
        unrefined = score(bare, examples, self.n_threads, self.memory)
        if np.count_nonzero(sum(example.counts for example in examples)) < 2:
            raise InputError(
                "the true masks show only one class: if 255 is another, name the class values"
            )
        before = score(self.start, examples, self.n_threads, self.memory)
        if not self.steps:
            return self.start, Scores(unrefined, before, before)
        labelled = [example for example in examples if example.counts.any()]
        share = sum(e.counts.sum() for e in labelled) / sum(e.scene.n_points for e in labelled)
        if share < _SPARSE:
            _log.warning(
                f"Only {share:.1%} of the points are labelled. If they trained the classifier, "
                "fitting may do harm that the scores hide: check the result on other points."
            )
        self._scales = {
            e: e.scene.intensity(self.start.value_range, self.n_threads) for e in labelled
        }
        usual = statistics.mode(scale.is_colour for scale in self._scales.values())
        typical = next(e for e in labelled if self._scales[e].is_colour == usual)
        self._settled = self.start.settled(self._scales[typical], typical.scene.has_scores)
        is_few = 1 < len(labelled) < _FEWEST_IMAGES
        self._n_done, self._n_steps = 0, self.steps * (3 if is_few else 1)
        trust = self._trust(labelled) if is_few else 1
        learned = _moved(self._settled, trust * self._ascend(labelled))
        after = score(learned, examples, self.n_threads, self.memory)
        if after <= before:
            learned, after = self.start, before
        return learned, Scores(unrefined, before, after)

    def _trust(self, examples: Sequence[Example]) -> float:
        """How far to go towards what a few images teach, by two-fold cross-validation."""
        confusions = dict.fromkeys(_TRUSTS, np.zeros((), np.int64))
        for fold in (0, 1):
            x = self._ascend(examples[fold::2])
            for trust, example in itertools.product(_TRUSTS, examples[1 - fold :: 2]):
                counts = example.confusion(
                    _moved(self._settled, trust * x), self.n_threads, self.memory
                )
                confusions[trust] = confusions[trust] + counts
        # So few images are a noisy test, so each step further must pay.
        return max(_TRUSTS, key=lambda trust: mean_iou(confusions[trust]) - 0.01 * trust)

    def _ascend(self, examples: Sequence[Example]) -> Array:
        start, rng = self._settled, np.random.default_rng(self.seed)
        # A window counts points, so its samples cannot be thinned.
        finest = 0 if start.stencil else min(reach for _, reach in start.weights_and_reaches())
        counts = np.array([example.counts for example in examples])
        overlaps = counts[:, None] * np.array([[0.85], [1.15]])  # Until each is sampled.
        adam, rounds = (
            _Adam(counts.sum(axis=0) > 0, self.steps),
            -(-self.steps * _BATCH // len(examples)),
        )
        order = np.concatenate([rng.permutation(len(examples)) for _ in range(rounds)])

        def task(i: int) -> Task:
            sample = examples[i].sample(finest, rng)
            overlaps[i] *= 1 - sample.cover  # The sample's own figures take the place of these.
            share = sample.cover * counts[i].sum() / max(1, np.count_nonzero(sample.truth >= 0))
            return Task(
                sample,
                examples[i].scene.is_log,
                self._scales[examples[i]],
                overlaps.sum(0),
                share,
            )

        for batch in order[: self.steps * _BATCH].reshape(-1, _BATCH):
            at_x = functools.partial(gradient, _moved(start, adam.x))
            slopes, own = zip(*map_items(at_x, list(map(task, batch)), self.n_threads), strict=True)
            np.add.at(overlaps, batch, np.array(own))
            adam.advance(np.sum(slopes, axis=0))
            self._n_done += 1
            self.report(self._n_done / self._n_steps)
        return np.asarray(adam.x)


def score(
    parameters: Parameters, examples: Sequence[Example], n_threads: int, memory: float | None = None
) -> float:
    if not examples:
        raise InputError("there are no images")
    for example in examples:
        if example.scene.n_classes != examples[0].scene.n_classes:
            raise InputError(
                f"{example.name} has {example.scene.n_classes} classes, "
                f"and {examples[0].name} has {examples[0].scene.n_classes}"
            )
    counts = (example.confusion(parameters, n_threads, memory) for example in examples)
    result = mean_iou(functools.reduce(np.add, counts))
    if math.isnan(result):
        raise InputError("the true masks label no point that takes part")
    return result
