"""Gaussian kernels cut off at a window, as in Teichmann and Cipolla's convolutional CRF.

All kernels are summed into one symmetric table of (blocks of cells, offsets, BLOCK) weights. A
block's part of it stays in the cache while each class reads its shifted neighbours in place.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from crfkit._native.jit import Array, kernel, step
from crfkit._native.threads import map_items, shares
from crfkit._native.vectors import (
    Vector,
    aligned_empty,
    at,
    exp,
    filled,
    keep_above,
    lanes,
    load,
    maximum,
    store,
    total,
)
from crfkit.dense.cells import Cells
from crfkit.dense.embedding import BLOCK, Space

_RUN = (0,) * 8
_NEGLIGIBLE = np.float32(1e-12)  # Smaller weights lead to subnormal numbers, which are slow.
_FEWEST_WEIGHTS = 1 << 17


class Gaussian(NamedTuple):
    features: Array
    """(features, cells), in bandwidths."""
    heights: Array
    """The kernel at each offset, between like features."""
    shifts: Array
    margin: int


@step
def _affinity(gaussian: Gaussian, offset: int, i: int) -> Vector:
    features, j = gaussian.features, i + at(gaussian.shifts, offset)
    result = filled(at(gaussian.heights, offset), features, _RUN)
    if len(features):
        distance = filled(0, features, _RUN)
        for f in range(len(features)):
            gap = load(features, (f, j), _RUN) - load(features, (f, i), _RUN)
            distance += gap * gap
        result = keep_above(result * exp(maximum(distance * np.float32(-0.5), -50)), _NEGLIGIBLE)
    return result


@kernel
def _row_sums(
    gaussian: Gaussian, table: Array, right: Array, out: Array, cells: tuple[int, int]
) -> None:
    """out[i] = sum over j of k(i, j) right[j], times the `table` unless it is empty."""
    for cell in range(cells[0], cells[1], lanes(_RUN)):
        i, sums = gaussian.margin + cell, filled(0, out, _RUN)
        for offset, shift in enumerate(gaussian.shifts):
            term = _affinity(gaussian, offset, i) * load(right, i + shift, _RUN)
            if len(table):
                term *= load(table, (cell // BLOCK, offset, cell % BLOCK), _RUN)
            sums += term
        store(out, i, sums)


@kernel
def _add_weights(
    gaussian: Gaussian, gain: float, norms: Array, table: Array, cells: tuple[int, int]
) -> None:
    for cell in range(cells[0], cells[1], lanes(_RUN)):
        i = gaussian.margin + cell
        own = load(norms, i, _RUN) * gain
        for offset, shift in enumerate(gaussian.shifts):
            place = cell // BLOCK, offset, cell % BLOCK
            weight = own * _affinity(gaussian, offset, i) * load(norms, i + shift, _RUN)
            store(table, place, load(table, place, _RUN) + weight)


@kernel
def _filter(
    table: Array, shifts: Array, margin: int, values: Array, out: Array, cells: tuple[int, int]
) -> None:
    for cell in range(cells[0], cells[1], lanes(_RUN)):
        weights, i = table[cell // BLOCK], margin + cell
        for k in range(len(values)):
            sums = filled(0, out, _RUN)
            for offset in range(len(shifts)):
                heard = load(values, (k, i + at(shifts, offset)), _RUN)
                sums += load(weights, (offset, cell % BLOCK), _RUN) * heard
            store(out, (k, i), sums)


@kernel
def _add_products(
    table: Array, shifts: Array, margin: int, values: Array, slopes: Array, cells: tuple[int, int]
) -> None:
    """table[i, j] += slopes[i] . values[j], the slope in the weight with which i hears j."""
    for cell in range(cells[0], cells[1], lanes(_RUN)):
        i = margin + cell
        for offset, shift in enumerate(shifts):
            place = cell // BLOCK, offset, cell % BLOCK
            sums = load(table, place, _RUN)
            for k in range(len(values)):
                sums += load(slopes, (k, i), _RUN) * load(values, (k, i + shift), _RUN)
            store(table, place, sums)


@kernel
def _add_forces(
    gaussian: Gaussian,
    table: Array,
    norms: Array,
    in_sums: Array,
    present: Array,
    by_offset: Array,
    forces: Array,
    cells: tuple[int, int],
) -> None:
    """From the slope in log k(i, j): its sum for each offset, and the slope in each feature."""
    features = gaussian.features
    for cell in range(cells[0], cells[1], lanes(_RUN)):
        i = gaussian.margin + cell
        for offset, shift in enumerate(gaussian.shifts):
            j, place = i + shift, (cell // BLOCK, offset, cell % BLOCK)
            slope = load(table, place, _RUN) * load(norms, i, _RUN) * load(norms, j, _RUN)
            slope += load(in_sums, i, _RUN) + load(in_sums, j, _RUN)
            slope *= (
                _affinity(gaussian, offset, i) * load(present, i, _RUN) * load(present, j, _RUN)
            )
            by_offset[offset] += total(slope)
            for f in range(len(features)):
                gap = load(features, (f, j), _RUN) - load(features, (f, i), _RUN)
                store(forces, (f, i), load(forces, (f, i), _RUN) + slope * gap)


class WindowFilter:
    """The sum of kernels, each times a gain, on (classes, cells). Unnormalised, it skips j = i."""

    def __init__(
        self,
        cells: Cells,
        valid: Array,
        spaces: Sequence[Space],
        gains: Sequence[float],
        normalised: bool,
        n_threads: int,
    ) -> None:
        self._cells, self._n_threads, self._gains = cells, n_threads, gains
        self._table = self._new_table()
        self._in_weights: Array | None = None
        self._kernels: list[tuple[Gaussian, Array, Array]] = []
        for space, gain in zip(spaces, gains, strict=True):
            n_axes = len(space.sizes)
            squares = (cells.distances[:, :n_axes] * space.scales[:n_axes][::-1]) ** 2
            features = np.empty((0, len(cells.present)), np.float32)
            if space.values.size:
                features = cells.mean(space.centred(valid, n_axes))
            heights = np.exp(-squares.sum(1) / 2).astype(np.float32)
            heights[heights < _NEGLIGIBLE] = 0
            heights[len(heights) // 2] = normalised
            gaussian = Gaussian(features, heights, cells.shifts, cells.margin)
            norms = cells.present
            if normalised:
                norms = norms / np.sqrt(
                    np.maximum(self._row_sums(gaussian, self._table[:0], norms), 1)
                )
            self._run(_add_weights, gaussian, gain, norms, self._table)
            self._kernels.append((gaussian, norms, squares))

    def apply(self, values: Array) -> Array:
        """The filter is its own transpose."""
        out = np.zeros(values.shape, np.float32)
        self._run(_filter, self._table, self._cells.shifts, self._cells.margin, values, out)
        return out

    def note_slopes(self, values: Array, slopes: Array) -> None:
        """Count in a use of the filter on `values`, whose result has these slopes."""
        if self._in_weights is None:
            self._in_weights = self._new_table()
        for pair in ((values, slopes), (slopes, values)):  # A pair's two weights are one.
            self._run(
                _add_products, self._in_weights, self._cells.shifts, self._cells.margin, *pair
            )

    def slopes(self, index: int) -> tuple[float, Array, Array, Array]:
        """One normalised kernel's slopes: in its gain, and in the log of its bandwidth on each axis
        and in each feature; and in its scaled features, as (features, cells)."""
        (gaussian, norms, squares), gain = self._kernels[index], self._gains[index]
        table = self._new_table() if self._in_weights is None else self._in_weights
        pulls = norms * self._row_sums(gaussian, table, norms)
        forces, in_sums = np.zeros_like(gaussian.features), -pulls * norms**2 / 2

        def run(cells: tuple[int, int]) -> Array:
            by_offset = np.zeros(len(squares))
            _add_forces(
                gaussian, table, norms, in_sums, self._cells.present, by_offset, forces, cells
            )
            return by_offset

        in_reach = np.einsum("so,oa->a", self._run(run), squares) / 2
        in_widths = -np.einsum("fi,fi->f", gaussian.features, forces, dtype=np.float64)
        return (
            float(pulls.sum(dtype=np.float64)) / 2,
            gain * in_reach,
            gain * in_widths,
            gain * forces,
        )

    def _new_table(self) -> Array:
        table = aligned_empty((self._cells.n_blocks, self._cells.n_offsets, BLOCK))
        table.fill(0)
        return table

    def _row_sums(self, gaussian: Gaussian, table: Array, right: Array) -> Array:
        sums = np.zeros_like(right)
        self._run(_row_sums, gaussian, table, right, sums)
        return sums

    def _run[Result](self, function: Callable[..., Result], *arguments: object) -> list[Result]:
        """Call it on each thread, with that thread's range of cells as the last argument."""
        n_blocks = len(self._table)
        n_shares = max(1, min(self._n_threads, n_blocks, self._table.size // _FEWEST_WEIGHTS))
        ranges = [(first * BLOCK, last * BLOCK) for first, last in shares(n_blocks, n_shares)]
        return map_items(lambda cells: function(*arguments, cells), ranges, n_shares)
