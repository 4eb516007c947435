"""Refining one scene: whole where it fits in memory, and otherwise by tiles."""

import copy
import functools
import itertools
import logging
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from crfkit._native.jit import Array
from crfkit.dense import checks, energies, kernels, tiles, unaries
from crfkit.dense.cells import TOO_WIDE, Stencil
from crfkit.dense.inference import Convergence, MeanField, Schedule, solve
from crfkit.dense.intensity import Intensity
from crfkit.dense.kernels import Term
from crfkit.dense.layers import Layers, Window, corner, extent, middle, whole
from crfkit.dense.memory import Budget, available_memory
from crfkit.dense.pairwise import Pairwise, is_normalised
from crfkit.dense.scene import Patch, Scene
from crfkit.errors import InputError, TooLargeError, whole_number
from crfkit.models.dense.parameters import WEIGHTS, Parameters

_MARGIN = 3.0  # Bandwidths of context around a tile.
_TILE_BYTES = 2e9  # Larger tiles would save little.
_PROBE_POINTS = 1 << 16
_FEWEST_POINTS = 1 << 12

_log = logging.getLogger("crfkit")


class Part(NamedTuple):
    window: Window
    marginals: Array
    labels: Array


class Job:
    """`tile` and `overlap` are in points, and `memory` in bytes. None chooses each."""

    def __init__(
        self,
        scene: Scene,
        parameters: Parameters,
        n_threads: int,
        tile: Any = None,
        overlap: Any = None,
        memory: float | None = None,
    ) -> None:
        parameters.check_classes(scene.n_classes)
        self.scene, self._parameters, self._n_threads = scene, parameters, n_threads
        self._schedule = Schedule(
            parameters.iterations,
            parameters.tolerance,
            is_normalised(parameters.normalization),
            n_threads,
            parameters.stencil,
        )
        if parameters.stencil and scene.positions is not None:
            raise InputError("a point cloud has no grid for a window")
        if tile is not None and scene.positions is not None:
            raise InputError("a point cloud cannot be tiled")
        self._steps = None if tile is None else self._per_axis("tile", tile, 8)
        self._margins = None if overlap is None else self._per_axis("overlap", overlap, 0)
        self._memory = None if memory is None else checks.number("memory", memory, 1e7, math.inf)
        self._choices: tuple[Intensity, Parameters] | None = None
        self._has_warned = False
        self._reports: list[tuple[int, Convergence]] = []

    def _per_axis(self, name: str, sizes: Any, least: int) -> list[int]:
        listed = list(sizes) if np.ndim(sizes) else [sizes] * len(self.scene.shape)
        if len(listed) != len(self.scene.shape):
            raise InputError(f"{name} must be one number or {len(self.scene.shape)}, not {sizes!r}")
        return [whole_number(name, size, least, 2**31) for size in listed]

    @property
    def convergence(self) -> Convergence:
        """Over what has been solved so far: the mean over tiles, by their points."""
        if len(self._reports) == 1:
            return self._reports[0][1]
        counts, reports = zip(*self._reports, strict=True)
        figures = [itertools.zip_longest(*each, fillvalue=0) for each in zip(*reports, strict=True)]
        return Convergence(
            *([float(np.dot(row, counts) / (sum(counts) or 1)) for row in rows] for rows in figures)
        )

    def parts(self) -> Iterator[Part]:
        """Results for windows that cover the scene once."""
        region = whole(self.scene.shape)
        if self._steps is None:
            result = self._try_whole(region)
            if result:
                yield Part(region, result.marginals, result.labels)
                return
            self._memory = self._memory or min(_TILE_BYTES, 0.4 * available_memory())
        for window, marginals in tiles.blended(region, self.tiling(), self.solve):
            yield Part(window, marginals, _labels(marginals))

    def tiling(self) -> tiles.Tiling:
        if self.scene.positions is not None:
            raise InputError("a point cloud cannot be tiled")
        return tiles.Tiling(self._steps, self._context) if self._steps else self._plan()

    def on_layers(self, layers: list[Layers]) -> Self:
        """A copy for a part of the scene, which keeps what was chosen for the whole."""
        self._settled()
        twin = copy.copy(self)
        twin.scene, twin._reports = self.scene.on_layers(layers), []
        return twin

    def result(self) -> MeanField:
        scene = self.scene
        Budget(None).take(4 * scene.n_points * (scene.n_classes + 1))
        parts = self.parts()
        first = next(parts)
        if first.labels.shape == scene.shape:
            return MeanField(first.marginals, first.labels, self.convergence)
        marginals = np.empty((scene.n_classes, *scene.shape), np.float32)
        labels = np.empty(scene.shape, np.int32)
        for part in itertools.chain([first], parts):
            marginals[:, *part.window], labels[part.window] = part.marginals, part.labels
        return MeanField(marginals, labels, self.convergence)

    def labels(self) -> Array:
        Budget(None).take(4 * self.scene.n_points)
        labels = np.empty(self.scene.shape, np.int32)
        for part in self.parts():
            labels[part.window] = part.labels
        return labels

    def energy(self, labelling: Any, exact: bool | None) -> float:
        scene, n_threads = self.scene, self._n_threads
        if self._parameters.stencil:
            raise InputError("the energy is that of all pairs, so it is not given with a window")
        Budget(self._memory).take(scene.n_points * scene.bytes_per_point)
        patch = scene.read(whole(scene.shape), n_threads)
        terms, own = self._terms(patch), self._parameters
        unary = unaries.tempered(patch.values, scene.is_log, own.floor, n_threads)
        options = self._schedule.normalised, exact, n_threads, own.temperature, own.bias
        return energies.total(labelling, unary, patch.valid, terms, *options)

    @functools.cached_property
    def _context(self) -> list[int]:
        if self._margins is not None:
            return self._margins
        if stencil := self._parameters.stencil:
            axes = stencil.per_axis(len(self.scene.shape))
            return [
                int(_MARGIN * (radius * dilation + 1) * pool) for radius, pool, dilation in axes
            ]
        terms = self._settled()[1].weights_and_reaches()
        reach = max((reach for weight, reach in terms if weight), default=0)
        return [math.ceil(min(_MARGIN * reach / step, 2**31)) for step in self.scene.spacing]

    def _settled(self, all_of_it: Patch | None = None) -> tuple[Intensity, Parameters]:
        """What is chosen once for the scene: its scale, and the parameters that follow from it."""
        if self._choices is None:
            scale = self.scene.intensity(self._parameters.value_range, self._n_threads, all_of_it)
            self._choices = scale, self._parameters.settled(scale, self.scene.has_scores)
        return self._choices

    def _terms(self, patch: Patch) -> list[Term]:
        scene = self.scene
        scale, parameters = self._settled(patch if patch.valid.shape == scene.shape else None)
        stated = [k for k in parameters.kernels(patch, scale, scene.spacing) if k.weight]
        return kernels.terms(stated, patch.valid, scene.n_classes, patch.origin)

    def _try_whole(self, window: Window) -> MeanField | None:
        """None if it does not fit, and could be divided."""
        scene, budget, n_points = self.scene, Budget(self._memory), math.prod(extent(window))
        try:
            budget.take(n_points * scene.bytes_per_point)
            budget.less(n_points * (4 * scene.n_classes + 40))  # Know before reading anything.
            patch = scene.read(window, self._n_threads)
            unary = self._parameters.unary(patch, scene.is_log, self._n_threads)
            terms, valid = self._terms(patch), patch.valid
            del patch
            result = solve(
                unary, valid, terms, replace(self._schedule, origin=corner(window)), budget
            )
        except TooLargeError:
            if scene.positions is not None or n_points <= _FEWEST_POINTS:
                raise
            return None
        if self._schedule.stencil and not scene.has_scores and not self._has_warned:
            n_likeliest = (result.marginals >= result.marginals.max(axis=0) - 1e-6).sum(axis=0)
            self._has_warned = bool((valid & (n_likeliest > 1)).any())
            if self._has_warned:
                _log.warning(
                    "The labels did not reach some points, whose class is then arbitrary: "
                    "use no window, a wider one, or more iterations."
                )
        self._reports.append((int(np.count_nonzero(valid)), result.convergence))
        return result

    def solve(self, window: Window) -> Array:
        """A tile with far more detail than the plan allowed for is itself tiled."""
        if result := self._try_whole(window):
            return result.marginals
        shape = extent(window)
        Budget(None).take(4 * self.scene.n_classes * math.prod(shape))
        marginals = np.empty((self.scene.n_classes, *shape), np.float32)
        tiling = tiles.within(shape, self._context, math.prod(shape) / 2)
        for inner, values in tiles.blended(window, tiling, self.solve):
            starts = np.subtract(corner(inner), corner(window))
            marginals[:, *map(slice, starts, starts + extent(inner))] = values
        return marginals

    def _plan(self) -> tiles.Tiling:
        """A lattice's size depends on the picture, so measure it on a patch from the middle."""
        if stencil := self._parameters.stencil:
            return self._plan_window(stencil)
        scene, budget = self.scene, Budget(None)
        sides = tiles.within(scene.shape, [0] * len(scene.shape), _PROBE_POINTS).steps
        patch = scene.read(middle(scene.shape, sides), self._n_threads)
        Pairwise(self._terms(patch), patch.valid, scene.n_classes, True, self._n_threads, budget)
        per_point = (
            1.1 * budget.taken / patch.valid.size + scene.bytes_per_point + 8 * scene.n_classes + 8
        )
        return tiles.within(scene.shape, self._context, (self._memory or _TILE_BYTES) / per_point)

    def _plan_window(self, stencil: Stencil) -> tiles.Tiling:
        scene, axes = self.scene, stencil.per_axis(len(self.scene.shape))
        n_tables = 1 if self._parameters.compatibility is None else len(WEIGHTS)
        n_weights = n_tables * math.prod((2 * radius + 1) / pool for radius, pool, _ in axes)
        # Half as much again is for the gaps between a tile's rows.
        per_point = 6 * n_weights + scene.bytes_per_point + 20 * scene.n_classes + 48
        tiling = tiles.within(scene.shape, self._context, (self._memory or _TILE_BYTES) / per_point)
        for margin, asked, axis in zip(tiling.margins, self._context, axes, strict=True):
            if margin < min(asked, math.prod(axis)):  # A tile would not hold one window's reach.
                raise TooLargeError(f"{TOO_WIDE}, or allow more memory")
        return tiling


def _labels(marginals: Array) -> Array:
    """argmax by planes, which is faster than NumPy's, and -1 where all are 0."""
    labels, best = np.full(marginals.shape[1:], -1, np.int32), np.zeros_like(marginals[0])
    for k, plane in enumerate(marginals):
        np.maximum(labels, (plane > best) * np.int32(k + 1) - 1, out=labels)
        np.maximum(best, plane, out=best)
    return labels
