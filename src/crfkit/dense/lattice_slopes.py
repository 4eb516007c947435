"""Normalised lattice filters with their gradient, in their gains, bandwidths and features.

The slopes in the values and the gains are exact. The others are not those of the lattice itself,
which ripples as points cross its cells, so much that the slope in a colour's bandwidth is noise.
They are the Gaussian's own, with the lattice standing in for k(i, j). If e(i, j) is the slope in
log k(i, j), then the slope

    in a log bandwidth is the sum over i and j of  e(i, j) (f_i - f_j)²
    in f_i is the sum over j of  (e(i, j) + e(j, i)) (f_j - f_i)

Multiplied out, these are filters of values times features. So that they run once and not in each
iteration, all uses count as one, of the mean values and the summed slopes.
"""

from collections.abc import Sequence

import numpy as np

from crfkit._native.jit import Array, kernel
from crfkit._native.threads import map_items, shares
from crfkit._native.vectors import Tile, aligned_empty, filled, lanes, load, store
from crfkit.dense import transfer
from crfkit.dense.embedding import BLOCK, Space
from crfkit.dense.lattice import Lattices
from crfkit.dense.memory import Budget
from crfkit.dense.sweep import RUN
from crfkit.dense.transfer import Band

_LEAST_GAIN = 1e-9  # In place of 0, so that the slope in a gain can be divided out.
FARTHEST = 1024  # Bandwidths from the median. Beyond that, rounding would swamp a distance.


@kernel
def _slice_dots(band: Band, partners: Array, out: Array, tile: Tile) -> None:
    """out[i] = the sliced values of point i . partners[:, i]"""
    for block in range(band.first_block, band.last_block):
        transfer.slice_block(band, block, partners, tile)
        transfer.read_block(partners, block, band.spare)
        for i in range(0, BLOCK, lanes(RUN)):
            total = filled(0, out, RUN)
            for k in range(len(partners)):
                total += load(band.planes, (k, i), RUN) * load(band.spare, (k, i), RUN)
            store(out, block * BLOCK + i, total)


class LearningLattices(Lattices):
    """The sum of normalised filters, each times a gain."""

    def __init__(
        self,
        spaces: Sequence[Space],
        gains: Sequence[float],
        valid: Array,
        n_classes: int,
        n_threads: int,
    ) -> None:
        # The normalisation is a filter of 1s, which rides along as one more class.
        super().__init__(spaces, valid.ravel(), n_classes + 1, True, n_threads, Budget(None))
        self._spaces, self._valid = spaces, valid
        self._gains = [gain if abs(gain) > _LEAST_GAIN else _LEAST_GAIN for gain in gains]
        self._values, self._slopes = np.zeros((2, n_classes + 1, valid.size), np.float32)
        self._heard: list[Array] = []
        self._n_uses, self.in_gains = 0, np.zeros(len(spaces))

    def send(self, values: Array, remembers: bool) -> Array:
        if not remembers:
            return self.filter(values, self._gains)
        self._note(values, self._values)
        result = self.blur_and_slice(values, self._gains)
        self._heard.append(self._source)
        self._n_uses += 1
        return result

    def send_back(self, slopes: Array) -> Array:
        """The slopes in the values of the last `send` not yet undone."""
        self._note(slopes, self._slopes)
        products = np.einsum("uk,uk->u", self._target, self._heard.pop())
        self.in_gains += np.divide(
            [products[rows].sum(dtype=np.float64) for rows in self._rows], self._gains
        )
        return self.blur_and_slice(slopes, self._gains, transposed=True)

    def in_space(self, index: int, learns_values: bool) -> tuple[Array, Array | None]:
        """Once all is sent back, the slopes in a space's log bandwidths and scaled values."""
        corners, weights = (
            np.ascontiguousarray(x[:, self._columns[index]]) for x in (self._corners, self._weights)
        )
        space, norms = self._spaces[index], weights.sum(1).ravel()[: self._n_points]
        values, slopes = self._values, self._slopes
        padded = np.zeros((len(weights), 1, BLOCK), np.float32)

        def pulls(transposed: bool, factors: Array | None = None) -> Array:
            """For each point, the sum of its e, as hearer or as heard, times the other's factor."""
            scaled, out = weights, np.empty(padded.size, np.float32)
            if factors is not None:
                padded.ravel()[: len(factors)] = factors
                scaled = weights * padded
            sent, partners = (slopes, values) if transposed else (values, slopes)

            def own(band: Band, weights: Array) -> Band:
                columns, flat = (0,) * corners.shape[1], weights.ravel()
                return band._replace(
                    corners=corners.ravel(), slice_weights=flat, splat_weights=flat, columns=columns
                )

            self.run(lambda band: transfer.splat(own(band, scaled), sent, self.tile))
            self._source, self._target = self._target, self._source
            self._meshes[index].blur(self._source[self._rows[index]], 1.0, self.tile, transposed)
            self.run(lambda band: _slice_dots(own(band, weights), partners, out, self.tile), False)
            return out[: self._n_points]

        values[-1], slopes[-1] = np.divide(1, norms, np.zeros_like(norms), where=norms > 0), 0
        heard = pulls(False)
        in_norms = heard + pulls(True)
        slopes[-1] = -norms * in_norms / 2  # Weights go with the -1/2 power of the row sums.
        totals = heard - in_norms / 2 + pulls(True)
        in_bandwidths, in_values = [], []
        for axis, feature in enumerate(space.centred(self._valid).clip(-FARTHEST, FARTHEST)):
            others = pulls(False, feature)
            in_bandwidths.append((feature * (feature * totals - 2 * others)).sum(dtype=np.float64))
            if learns_values and axis >= len(space.sizes):
                in_values.append(others + pulls(True, feature) - feature * totals)
        factor = self._gains[index] / max(self._n_uses, 1)
        forces = np.array(in_values) * factor if learns_values else None
        return np.multiply(in_bandwidths, factor), forces

    def _note(self, values: Array, sums: Array) -> None:
        """Add to the sums, and splat into a new table, since the last one may be remembered."""
        parts = [slice(*share) for share in shares(len(values), len(self._blocks))]
        map_items(lambda part: np.add(sums[part], values[part], out=sums[part]), parts, len(parts))
        self._target = aligned_empty(self._source.shape)
        self.splat(values)
