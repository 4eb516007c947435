"""Scenes with their true labels: scoring a model on them, and drawing samples to learn from."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from crfkit._native.jit import Array
from crfkit.dense import tiles
from crfkit.dense.evidence import class_indices, distinct_values
from crfkit.dense.layers import Window, extent, slabs
from crfkit.dense.scene import Patch, Scene
from crfkit.errors import InputError
from crfkit.models.dense.job import Job
from crfkit.models.dense.parameters import Parameters

IGNORED = (255, -1, -100)
"""Values of a true mask that mean "unlabelled", unless they are classes."""

_ANCHORS = 1024
_FEWEST_POINTS, _MOST_POINTS, _MOST_VALUES = 1 << 12, 1 << 14, 1 << 20
_WIDEST_STRIDE = 3


@contextlib.contextmanager
def naming(name: str) -> Iterator[None]:
    """Say which of several scenes an error is about."""
    try:
        yield
    except InputError as error:
        if not error.reason.startswith(name):
            error.reason = f"{name}: {error.reason}"
            error.args = (error.reason,)
        raise


class Sample(NamedTuple):
    patch: Patch
    truth: Array
    spacing: list[float]
    cover: float
    """The share of its scene that it spans."""


class Example:
    def __init__(
        self, name: str, scene: Scene, truth: Any, codes: Sequence[int] | None, ignore: int | None
    ) -> None:
        self.name, self.scene, self._truth = name, scene, scene.on_grid("the true mask", truth)
        self._codes, self._ignore = list(codes or range(scene.n_classes)), ignore
        if len(self._codes) != scene.n_classes:
            raise InputError(f"there are {scene.n_classes} classes and {len(self._codes)} values")
        known = {*self._codes, *(IGNORED if ignore is None else [ignore])}
        if strays := set(distinct_values("true labels", self._truth)) - known:
            raise InputError(
                f"the true mask has the value {min(strays)}, which is none of the "
                f"{scene.n_classes} classes: name the class values, or the value to ignore"
            )
        self.counts, anchors, first = np.zeros(scene.n_classes, np.int64), [], 0
        for window in slabs(scene.shape, 8):
            labels = self.truth(window).ravel()
            labelled = np.flatnonzero(labels >= 0)
            self.counts += np.bincount(labels[labelled], minlength=scene.n_classes)
            anchors.append(first + labelled[:: len(labelled) // _ANCHORS + 1])
            first += len(labels)
        self._anchors = np.concatenate(anchors)

    def truth(self, window: Window) -> Array:
        """Each point's class, or -1."""
        return class_indices(*self._truth.read(window), self._codes, self._ignore)

    def confusion(self, parameters: Parameters, n_threads: int, memory: float | None) -> Array:
        """Counts of (true class, predicted class), where there are both."""
        size, counts = self.scene.n_classes, np.zeros(self.scene.n_classes**2, np.int64)
        with naming(self.name):
            for window, _, labels in Job(self.scene, parameters, n_threads, memory=memory).parts():
                truth = self.truth(window)
                pairs = (truth * size + labels)[(truth >= 0) & (labels >= 0)]
                counts += np.bincount(pairs, minlength=size**2)
        return counts.reshape(size, size)

    def sample(self, finest: float, rng: np.random.Generator) -> Sample:
        """Points around a labelled one, thinned as far as a kernel of bandwidth `finest` allows."""
        scene = self.scene
        most = max(_FEWEST_POINTS, min(_MOST_POINTS, _MOST_VALUES // scene.n_classes))
        anchor = np.unravel_index(rng.choice(self._anchors), scene.shape)
        thinning = (scene.n_points / _FEWEST_POINTS) ** (1 / len(scene.shape))
        strides = [
            int(np.clip(min(round(1.5 * finest / step), thinning), 1, _WIDEST_STRIDE))
            for step in scene.spacing
        ]
        thinned = [-(-size // stride) for size, stride in zip(scene.shape, strides, strict=True)]
        sides = tiles.within(thinned, [0] * len(thinned), most).steps
        window, kept = [], []
        for centre, side, stride, size in zip(anchor, sides, strides, scene.shape, strict=True):
            length = size if scene.positions is not None else min(size, side * stride)
            start = int(np.clip(centre - rng.integers(length), 0, size - length))
            window.append(slice(start, start + length))
            kept.append(slice((centre - start) % stride, None, stride))
        chosen: tuple[Any, ...] = tuple(kept)
        if scene.positions is not None:  # A cloud's order means nothing, so go by distance.
            distances = np.square(scene.positions - scene.positions[anchor]).sum(axis=1)
            chosen = (np.argpartition(distances, min(most, len(distances)) - 1)[:most],)
        image, missing, values, valid, _, positions, _ = scene.read(tuple(window), 1)
        patch = Patch(
            image[:, *chosen],
            None if missing is None else missing[:, *chosen],
            np.ascontiguousarray(values[:, *chosen]),
            np.ascontiguousarray(valid[chosen]),
            None,
            None if positions is None else positions[chosen],
            (0,) * len(window),
        )
        truth = np.where(patch.valid, self.truth(tuple(window))[chosen], -1).ravel()
        spanned = len(truth) if scene.positions is not None else math.prod(extent(tuple(window)))
        spacing = np.multiply(scene.spacing, strides).tolist()
        return Sample(patch, truth, spacing, spanned / scene.n_points)


def mean_iou(confusion: Array) -> float:
    """Intersection over union, averaged over the classes that truly occur."""
    both, true = confusion.diagonal(), confusion.sum(axis=1)
    unions = true + confusion.sum(axis=0) - both
    return float((both[true > 0] / unions[true > 0]).mean()) if true.any() else math.nan
