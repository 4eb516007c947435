"""Gaussian filtering in linear time, on permutohedral lattices: splat, blur and slice."""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from crfkit._native.jit import Array
from crfkit._native.threads import map_items
from crfkit._native.vectors import aligned_empty, padding, tight_padding
from crfkit.dense import transfer
from crfkit.dense.embedding import BLOCK, Space
from crfkit.dense.memory import Budget
from crfkit.dense.mesh import Mesh, find_vertices
from crfkit.dense.transfer import Band
from crfkit.errors import TooLargeError

_SPARE_BYTES = 1 << 25  # The most for a second table.


def bytes_per_vertex(n_dims: int, n_classes: int) -> int:
    """A row of the table, a place in each axis's chains, and the hash table's share."""
    return 4 * tight_padding(n_classes).width + 4 * (n_dims + 1) + 40


def mass_correction(n_dims: int) -> float:
    """The gain that gives a full lattice's filter the integral of exp(-|f|² / 2)."""
    return float((math.pi / 3) ** (n_dims / 2) * math.sqrt(n_dims + 1) / 2)


def _runs(lengths: Sequence[int]) -> list[slice]:
    return list(itertools.starmap(slice, itertools.pairwise([0, *itertools.accumulate(lengths)])))


class Lattices:
    """The lattices of several kernels over the same points, stored to be swept together.

    They share a table of values. If it is small, `has_spare` says that there is a second one, to
    splat into while the first is sliced.
    Normalised, each filter is D^-1/2 K D^-1/2, where D holds the row sums of K, unless its space
    has other `powers`.
    """

    def __init__(
        self,
        spaces: Sequence[Space],
        valid: Array,
        n_classes: int,
        normalised: bool,
        n_threads: int,
        budget: Budget,
    ) -> None:
        self._n_points, self._blocks = len(valid), transfer.bands(len(valid), n_threads)
        n_blocks, n_bands = self._blocks[-1].stop, len(self._blocks)
        self._columns = _runs([len(space.scales) + 1 for space in spaces])
        shape = (n_blocks, self._columns[-1].stop if spaces else 0, BLOCK)
        budget.take(8 * math.prod(shape))
        self._corners, self._weights = aligned_empty(shape, np.uint32), aligned_empty(shape)

        def find(band: int) -> list[tuple[Array, Array]]:
            found = []
            for space, columns in zip(spaces, self._columns, strict=True):
                outputs = self._corners, self._weights, columns.start
                cost = bytes_per_vertex(len(space.scales), n_classes)
                found.append(find_vertices(space, valid, self._blocks[band], outputs, budget, cost))
            return found

        self._meshes, counts = [], [np.empty((0, 1), np.float32)]
        for space, *found in zip(spaces, *self._on_bands(find), strict=True):
            self._meshes.append(Mesh([keys for keys, _ in found], len(space.scales), n_threads))
            if normalised:
                counts.append(np.concatenate([sums for _, sums in found])[:, None])
                self._meshes[-1].blur(counts[-1], 1.0, tight_padding(1).tile)
        self._rows = _runs([mesh.n_rows for mesh in self._meshes])
        self._width, self.tile = tight_padding(n_classes)
        table_shape = self._rows[-1].stop if spaces else 0, self._width
        if math.prod(table_shape) >= 2**31:
            raise TooLargeError("the lattice is too large: use fewer points, or wider bandwidths")
        if spaces:
            flat_counts = np.concatenate(counts).ravel()
            self._on_bands(lambda band: self._finish(band, flat_counts))
        self._splat_weights = self._weights
        if any(space.powers != (1, 1) for space in spaces):
            budget.take(self._weights.nbytes)
            self._apply_powers(spaces)
        self._source = self._target = aligned_empty(table_shape)
        self.has_spare = self._source.nbytes <= _SPARE_BYTES
        if self.has_spare:
            budget.take(self._source.nbytes)
            self._target = aligned_empty(table_shape)
        width = padding(n_classes).width
        scratch = aligned_empty((n_bands, 3 * width + 4, BLOCK))
        scratch.fill(0)
        self._scratch = [
            (s[:width].reshape(BLOCK, -1), s[width : 2 * width], s[2 * width :]) for s in scratch
        ]

    def _on_bands[Result](self, work: Callable[[int], Result]) -> list[Result]:
        return map_items(work, range(len(self._blocks)), len(self._blocks))

    def _finish(self, band: int, counts: Array) -> None:
        blocks = slice(self._blocks[band].start, self._blocks[band].stop)
        places = [
            (columns.start, columns.stop, rows.start + mesh.band_starts[band])
            for columns, rows, mesh in zip(self._columns, self._rows, self._meshes, strict=True)
        ]
        entries = self._corners[blocks], self._weights[blocks]
        transfer.finish(*entries, np.array(places), counts, self._width, np.ones(BLOCK, np.float32))

    def _apply_powers(self, spaces: Sequence[Space]) -> None:
        self._splat_weights = np.empty_like(self._weights)
        for space, columns in zip(spaces, self._columns, strict=True):
            weights, (before, after) = self._weights[:, columns], space.powers
            norms = weights.sum(axis=1, keepdims=True)  # Each point's added up to 1.
            norms[norms == 0] = 1
            np.multiply(weights, norms ** (before - 1), out=self._splat_weights[:, columns])
            weights *= norms ** (after - 1)

    def run[Result](self, work: Callable[[Band], Result], clears: bool = True) -> list[Result]:
        """Call `work` for each band on its own thread, with its rows to splat into set to 0."""
        weights = self._weights.ravel(), self._splat_weights.ravel()
        entries = self._corners.ravel(), *weights, (0,) * self._corners.shape[1]
        tables = self._source.ravel(), self._target.ravel(), self._width
        is_large = self._source.size > transfer.CACHED_VALUES

        def run_band(index: int) -> Result:
            for rows, mesh in zip(self._rows, self._meshes, strict=True) if clears else ():
                first, last = mesh.band_starts[index : index + 2]
                self._target[rows][first:last].view(np.uint8).fill(0)
            blocks, scratch = self._blocks[index], self._scratch[index]
            return work(Band(blocks.start, blocks.stop, *entries, *tables, is_large, *scratch))

        return self._on_bands(run_band)

    def splat(self, values: Array) -> None:
        self.run(lambda band: transfer.splat(band, values, self.tile))

    def blur(self, couplings: Sequence[float | Array], transposed: bool = False) -> None:
        """Blur what was splatted, ready to slice. Each lattice's coupling multiplies its rows."""
        self._source, self._target = self._target, self._source
        for mesh, rows, coupling in zip(self._meshes, self._rows, couplings, strict=True):
            mesh.blur(self._source[rows], coupling, self.tile, transposed)

    def filter(self, values: Array, couplings: Sequence[float | Array]) -> Array:
        """The sum over the lattices of coupling @ (filtered `values`), both (classes, points)."""
        self.splat(values)
        return self.blur_and_slice(values, couplings)

    def blur_and_slice(
        self, like: Array, couplings: Sequence[float | Array], transposed: bool = False
    ) -> Array:
        out = np.empty_like(like)
        self.blur(couplings, transposed)
        self.run(lambda band: transfer.slice_into(band, out, self.tile), clears=False)
        return out

    def self_weights(self, index: int) -> Array:
        """The diagonal of one lattice's filter."""
        owners, links = self._meshes[index].neighbours()
        columns, first_row = self._columns[index], self._rows[index].start
        out = np.empty((len(self._corners), BLOCK), np.float32)

        def run(band: int) -> None:
            work = np.zeros((4, 2 * len(links)), np.int64)
            for block in self._blocks[band]:
                rows = owners[self._corners[block, columns] // self._width - first_row]
                transfer.self_weights(rows, self._weights[block, columns], links, work, out[block])

        self._on_bands(run)
        return out.ravel()[: self._n_points]
