"""Normalised kernels and a coupling of classes, as the `Messages` of unrolled mean field."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from crfkit._native.jit import Array
from crfkit.dense.cells import Cells, Stencil
from crfkit.dense.embedding import Space
from crfkit.dense.grid import GridFilter
from crfkit.dense.lattice_slopes import LearningLattices
from crfkit.dense.memory import Budget
from crfkit.dense.planes import mix, unmix
from crfkit.dense.window import WindowFilter

WIDEST_ON_GRID = 8.0  # Up to here, an exact slope in the bandwidth is worth a slower filter.
_NUDGE = 0.002  # The change in a convolution's log bandwidth that measures its slope.


class KernelSlopes(NamedTuple):
    weight: float
    reach: float
    """In the log of a factor on all bandwidths in position."""
    widths: Array
    """In the log of each feature's bandwidth."""
    features: Array | None
    """(features, points), in units of the bandwidths. Only the first kernel's, and if asked for."""


class Model(NamedTuple):
    spaces: Sequence[Space]
    weights: Sequence[float]
    coupling: Array
    valid: Array
    n_threads: int
    learns_features: bool


class LatticeMessages:
    """Between all pairs, on lattices. One narrow kernel on position may be a convolution."""

    def __init__(self, model: Model) -> None:
        spaces, weights, self._coupling, valid, self._n_threads, self._learns_features = model
        self._spaces, gains = list(spaces), list(weights)
        is_narrow = [not s.values.size and min(s.scales) * WIDEST_ON_GRID >= 1 for s in spaces]
        self._on_grid = is_narrow.index(True) if any(is_narrow) else None
        if self._on_grid is not None:
            self._grid_gain = gains.pop(self._on_grid)
            bandwidths = (1 / self._spaces.pop(self._on_grid).scales[::-1]).tolist()
            self._grid, self._wider = (
                GridFilter(valid, bandwidths, True, self._n_threads, math.exp(nudge))
                for nudge in (0, _NUDGE)
            )
        shape = len(self._coupling), valid.size
        self._lattices = LearningLattices(self._spaces, gains, valid, shape[0], self._n_threads)
        self._mixed = np.empty(shape, np.float32)
        self.in_coupling, self._grid_products = np.zeros(self._coupling.shape), np.zeros(2)

    def send(self, marginals: Array, remembers: bool) -> Array:
        mixed = mix(self._coupling, marginals, self._mixed, self._n_threads)
        scores = self._lattices.send(mixed, remembers)
        if self._on_grid is not None:
            self._grid.apply(mixed, scores, self._grid_gain, adds=True)
        return scores

    def send_back(self, marginals: Array, slopes: Array) -> Array:
        mixed = mix(self._coupling, marginals, self._mixed, self._n_threads)
        result = self._lattices.send_back(slopes)
        if self._on_grid is not None:
            self._grid_products += (
                self._grid.apply(slopes, result, self._grid_gain, adds=True, partners=mixed),
                self._wider.apply(slopes, None, partners=mixed),
            )
        self.in_coupling += unmix(self._coupling, marginals, result, self._n_threads)
        return result

    def slopes(self) -> list[KernelSlopes]:
        """For each kernel, once all is sent back."""
        result, lattices = [], self._lattices
        for index, space in enumerate(self._spaces):
            in_bandwidths, features = lattices.in_space(index, self._learns_features and not index)
            reaches, widths = np.split(in_bandwidths, [len(space.sizes)])
            result.append(KernelSlopes(lattices.in_gains[index], reaches.sum(), widths, features))
        if self._on_grid is not None:
            plain, wider = self._grid_products
            in_reach = self._grid_gain * (wider - plain) / _NUDGE
            result.insert(self._on_grid, KernelSlopes(plain, in_reach, np.empty(0), None))
        return result


class WindowMessages:
    """Between the cells of a window. Pooling comes first, so that coupling classes is cheap."""

    def __init__(self, model: Model, stencil: Stencil) -> None:
        spaces, weights, self._coupling, valid, self._n_threads, _ = self._model = model
        self._cells = Cells(valid, stencil, (), self._n_threads, Budget(None), n_tables=2)
        self._filter = WindowFilter(self._cells, valid, spaces, weights, True, self._n_threads)
        self._pooled: list[Array] = []
        self.in_coupling = np.zeros(self._coupling.shape)

    def send(self, marginals: Array, remembers: bool) -> Array:
        pooled = self._cells.mean(marginals)
        self._pooled += [pooled] * remembers
        return self._cells.enlarge(self._filter.apply(self._mix(pooled)))

    def send_back(self, marginals: Array, slopes: Array) -> Array:
        pooled, in_cells = self._pooled.pop(), self._cells.enlarge_back(slopes)
        self._filter.note_slopes(self._mix(pooled), in_cells)
        result = self._filter.apply(in_cells)
        self.in_coupling += unmix(self._coupling, pooled, result, self._n_threads)
        return self._cells.mean_back(result)

    def slopes(self) -> list[KernelSlopes]:
        result = []
        for index in range(len(self._model.spaces)):
            weight, reaches, widths, forces = self._filter.slopes(index)
            features = None
            if self._model.learns_features and index == 0:
                features = self._cells.mean_back(forces) * self._model.valid.ravel()
            result.append(KernelSlopes(weight, reaches.sum(), widths, features))
        return result

    def _mix(self, pooled: Array) -> Array:
        return mix(self._coupling, pooled, np.empty_like(pooled), self._n_threads)
