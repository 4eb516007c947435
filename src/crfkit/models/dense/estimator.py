"""The dense CRF as a scikit-learn estimator."""

import dataclasses
import inspect
import sys
from collections.abc import Mapping, Sized
from typing import Any, Self

from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from crfkit._native.threads import thread_count
from crfkit.dense.evidence import class_codes
from crfkit.dense.scene import Scene
from crfkit.errors import InputError
from crfkit.models.dense import training
from crfkit.models.dense.examples import Example, naming
from crfkit.models.dense.parameters import NAMES, REACHES, WEIGHTS, Parameters
from crfkit.models.dense.refiner import Refiner
from crfkit.models.estimator import delegated
from crfkit.models.progress import percent_bar

_PER_IMAGE = ("logits", "labels", "mask", "positions")
_LEARNED = (*WEIGHTS, *REACHES, "sigma_beta", "temperature", "bias")


class DenseCRF(BaseEstimator):  # type: ignore[misc]
    """A fully connected CRF for images, volumes and point clouds. It also works unfitted.

    With positions p and colours I, a labelling x has the energy

        sum_i -log P(x_i) / temperature - bias(x_i)  +  sum_{i<j} mu(x_i, x_j) [
            w1 exp(-|p_i - p_j|² / 2 sigma_alpha² - |I_i - I_j|² / 2 sigma_beta²)
          + w2 exp(-|p_i - p_j|² / 2 sigma_gamma²)
          + w3 exp(-|p_i - p_j|² / 2 sigma_delta²) ]

    Parameters
    ----------
    w1, sigma_alpha, sigma_beta
        The appearance kernel. By default `w1` is 6, and `sigma_alpha` 67 for colour, or else 30.
        `sigma_beta` is in 8-bit levels, 3 by default, and may have a value for each band.
    w2, sigma_gamma
        The smoothness kernel. By default they are 3 and 2, or 10 and 3 for over four bands.
    w3, sigma_delta
        The context kernel. A negative weight keeps large regions from swallowing small ones.
        By default it is -2 for a picture's probabilities, and 0 once `w1` is given.
    temperature, bias
        How far to trust the probabilities, and a score to add for each class.
    compatibility
        mu, where a positive value penalises: None for Potts, a value for each class, or a matrix.
    normalization
        "symmetric", as published parameters assume, or "none" for the formula as written.
    iterations, tolerance
        Stop after so many updates, or once one changes less than this.
    floor
        No class counts as less probable than this times its point's likeliest.
    value_range
        The (low, high) of the image's values that stand for levels 0 and 255. None infers it.
    window, pool, dilation
        A convolutional CRF: messages pass only within `window` cells on each axis, which are
        `dilation` cells apart, and each the mean of `pool` points on each axis. None is all pairs.
        A window makes the default `sigma_beta` 7, and `w1` and `w3` 12 and -6 if wide, or 6 and 0.
    steps, random_state
        How many gradient steps `fit` takes, where 0 learns nothing, and the seed of its samples.
    n_jobs
        Threads. None is all available cores, up to OMP_NUM_THREADS.
    verbose
        Whether `fit` shows its progress and its scores on standard error.

    Attributes
    ----------
    refiner_ : the fitted model, as `crfkit.load` would return it
    parameters_ : its parameters, as a dict of this class's arguments
    miou_unrefined_, miou_before_, miou_after_ : mean IoU on the training images, from 0 to 1, of
        the probabilities alone, with the starting parameters, and with the fitted ones
    """

    def __init__(
        self,
        *,
        w1: float | None = Parameters.w1,
        w2: float | None = Parameters.w2,
        sigma_alpha: float | None = Parameters.sigma_alpha,
        sigma_beta: ArrayLike | None = Parameters.sigma_beta,
        sigma_gamma: float | None = Parameters.sigma_gamma,
        w3: float | None = Parameters.w3,
        sigma_delta: float = Parameters.sigma_delta,
        temperature: float = Parameters.temperature,
        bias: ArrayLike | None = None,
        compatibility: ArrayLike | None = None,
        normalization: str = Parameters.normalization,
        iterations: int = Parameters.iterations,
        tolerance: float = Parameters.tolerance,
        floor: float = Parameters.floor,
        value_range: ArrayLike | None = None,
        window: ArrayLike | None = None,
        pool: ArrayLike = 1,
        dilation: ArrayLike = 1,
        steps: int = training.STEPS,
        random_state: int | None = 0,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.w1 = w1
        self.w2 = w2
        self.sigma_alpha = sigma_alpha
        self.sigma_beta = sigma_beta
        self.sigma_gamma = sigma_gamma
        self.w3 = w3
        self.sigma_delta = sigma_delta
        self.temperature = temperature
        self.bias = bias
        self.compatibility = compatibility
        self.normalization = normalization
        self.iterations = iterations
        self.tolerance = tolerance
        self.floor = floor
        self.value_range = value_range
        self.window = window
        self.pool = pool
        self.dilation = dilation
        self.steps = steps
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, images: Any, probabilities: Any = None, masks: Any = None, **inputs: Any) -> Self:
        """Learn the weights, bandwidths, temperature and biases, starting from the given ones.

        Each argument is a list with an entry for each image, and `masks` holds the true classes.
        So are `logits`, `labels`, `mask` and `positions`, while the other inputs of `crfkit.refine`
        hold for all images. `class_values` names the value of each class in `masks`, and `ignore`
        that of unlabelled points: by default 255, -1 and -100.

        For scikit-learn's searches it also takes `fit(X, masks)`, where each item of X is a tuple
        (image, probabilities), or a dict with `image` and that image's other inputs.
        """
        start, examples = self._stated(), _examples(images, probabilities, masks, **inputs)
        with percent_bar(self.verbose) as show:
            n_threads = thread_count(self.n_jobs)
            trainer = training.Trainer(start, self.steps, self.random_state, n_threads, None, show)
            parameters, scores = trainer.fit(examples)
        self.refiner_, self.parameters_ = Refiner(parameters), parameters.as_dict()
        self.miou_unrefined_, self.miou_before_, self.miou_after_ = scores
        if self.verbose:
            print(scores, file=sys.stderr)
        return self

    def score(
        self, images: Any, probabilities: Any = None, masks: Any = None, **inputs: Any
    ) -> float:
        """Mean IoU over the classes in `masks`. The arguments are those of `fit`."""
        examples = _examples(images, probabilities, masks, **inputs)
        return training.score(self.refiner().parameters, examples, thread_count(self.n_jobs))

    infer = delegated(Refiner.infer)
    predict_proba = delegated(Refiner.predict_proba)
    predict = delegated(Refiner.predict)
    energy = delegated(Refiner.energy)
    save = delegated(Refiner.save)

    def _stated(self) -> Parameters:
        return Parameters(**{name: getattr(self, name) for name in NAMES})

    def refiner(self) -> Refiner:
        """The model as it stands, fitted or not."""
        parameters = self._stated()
        if hasattr(self, "refiner_"):
            parameters = dataclasses.replace(
                parameters, **{n: self.parameters_[n] for n in _LEARNED}
            )
        return Refiner(parameters, self.n_jobs)

    _fitted = refiner


def _is_bundle(item: Any) -> bool:
    return isinstance(item, Mapping) or (isinstance(item, tuple) and len(item) == 2)


def _examples(
    images: Any,
    probabilities: Any,
    masks: Any,
    class_values: Any = None,
    ignore: int | None = None,
    **inputs: Any,
) -> list[Example]:
    lists = {"images": images, "probabilities": probabilities, "masks": masks}
    is_bundled = isinstance(images, list | tuple) and all(map(_is_bundle, images))
    if is_bundled and (masks is None or probabilities is None):
        masks = probabilities if masks is None else masks
        lists = {"items": images, "masks": masks}
    lists |= {name: inputs.pop(name) for name in _PER_IMAGE if name in inputs}
    if masks is None:
        raise InputError("give masks, the true classes of each image")
    lists = {name: values for name, values in lists.items() if values is not None}
    for name, values in lists.items():
        if not isinstance(values, Sized):
            raise InputError(f"{name} must be a list, with an entry for each image")
    if len({len(values) for values in lists.values()}) > 1:
        found = ", ".join(f"{len(values)} {name}" for name, values in lists.items())
        raise InputError(f"each list needs an entry for each image, but there are {found}")
    examples = []
    for index, entries in enumerate(zip(*lists.values(), strict=True)):
        own, name = dict(zip(lists, entries, strict=True)), f"image {index}"
        with naming(name):
            bundle = own.pop("items", {"image": own.pop("images", None)})
            if isinstance(bundle, tuple):
                bundle = {"image": bundle[0], "probabilities": bundle[1]}
            truth = own.pop("masks")
            given = {"image": None, **inputs, **own, **bundle}
            if unknown := given.keys() - inspect.signature(Scene).parameters.keys():
                raise InputError(f"{min(map(repr, unknown))} is no input of crfkit.refine")
            named = given.get("classes") if class_values is None else class_values
            codes = None if named is None else class_codes(named)
            examples.append(Example(name, Scene(**given), truth, codes, ignore))
    return examples
