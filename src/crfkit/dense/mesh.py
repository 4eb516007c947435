"""One lattice's vertices: found by each band of points, then joined and linked for the blur.

Each thread numbers the vertices of its own band, so that neither building nor splatting needs a
lock. A vertex that several bands touch has a row in each. The first of them is its owner, which
collects the copies before the blur and is copied to them after it.
"""

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from crfkit._native.jit import Array
from crfkit._native.threads import map_items, shares
from crfkit._native.vectors import Tile
from crfkit.dense import embedding, transfer
from crfkit.dense.embedding import BLOCK, LINKED, Space, Vertices
from crfkit.dense.memory import Budget

_FEWEST_VALUES = 1 << 19  # A smaller share of a blur is not worth waking a thread for.
_FEWEST_VERTICES = 1 << 12  # Nor is a smaller share of the linking.


def find_vertices(
    space: Space,
    valid: Array,
    blocks: range,
    outputs: tuple[Array, Array, int],
    budget: Budget,
    cost: int,
) -> tuple[Array, Array]:
    """Fill in (corners, weights, from this column on), and return the keys and the counts.

    Each vertex's `cost` in bytes is taken from the budget as the work goes on.
    """
    n_dims = len(space.scales)
    matrix = embedding.lattice_map(n_dims)
    mapping = matrix * space.scales, matrix @ space.shifts, embedding.key_steps(n_dims)
    scratch = np.zeros((3, n_dims + 1, BLOCK)), np.empty((n_dims + 1, BLOCK), np.uint64)
    keys, counts = np.array([embedding.NO_KEY]), np.zeros(1, np.float32)
    block, n_rows = blocks.start, 1
    while block < blocks.stop:
        # Expect vertices at the rate so far. Small grids have many for each point.
        expected = min(1 << 14, len(blocks) * BLOCK * (n_dims + 1) // 2)
        if block > blocks.start:
            expected = 5 * n_rows * (blocks.stop - block) // (4 * (block - blocks.start))
        size = n_rows + min(max(expected, n_rows // 2), 16 * n_rows + (1 << 14))
        size += (n_dims + 1) * BLOCK
        vertices = Vertices(
            embedding.empty_slots(size), np.empty(size, np.uint64), np.zeros(size, np.float32)
        )
        vertices.keys[:n_rows], vertices.counts[:n_rows] = keys, counts
        if n_rows > 1:
            embedding.index_keys(keys, 1, n_rows, vertices.slots, np.empty(n_rows, np.uint32))
        block, n_rows = embedding.locate(
            space, mapping, valid, block, blocks.stop, vertices, n_rows, *outputs, *scratch
        )
        budget.take(cost * (n_rows - len(keys)))
        keys, counts = vertices.keys[:n_rows], vertices.counts[:n_rows]
    if space.is_faithful and blocks.start == 0 and len(valid) % 4:
        # The original takes four points at a time, and fills up with points at the origin.
        origin = np.append(np.uint64(0), embedding.key_steps(n_dims)[:-1]).cumsum()
        keys = np.append(keys, [key for key in origin if key not in keys] or keys[:0])
        counts = np.pad(counts, (0, len(keys) - len(counts)))
    return keys, counts


def _pieces(chains: Array, span: Array, count: int) -> list[Array]:
    """Cut an axis's span between chains, into so many pieces."""
    axis, _, length = span
    cuts = [length * i // count for i in range(1, count)]
    cuts = [cut and cut + 1 + int(np.argmax(chains[axis, cut:length] < LINKED)) for cut in cuts]
    return [np.array([[axis, *ends]]) for ends in itertools.pairwise([0, *cuts, length])]


class Mesh:
    """Each band's first row is no vertex, and row 0 stands for a missing one."""

    def __init__(self, band_keys: Sequence[Array], n_dims: int, n_threads: int) -> None:
        keys = np.concatenate(band_keys)
        self.band_starts = list(itertools.accumulate(map(len, band_keys), initial=0))
        self.n_rows, self._n_threads = len(keys), n_threads
        slots, owners = embedding.empty_slots(len(keys)), np.zeros(len(keys), np.uint32)
        for first, last in itertools.pairwise(self.band_starts):
            embedding.index_keys(keys, first + 1, last, slots, owners)
        rows = np.arange(len(keys), dtype=np.uint32)
        is_owner = owners == rows
        vertices, self._copies = rows[is_owner][1:], rows[~is_owner]
        self._owners, steps = owners[self._copies], embedding.key_steps(n_dims)
        self._chains = np.empty((n_dims + 1, len(vertices)), np.uint32)
        self._spans = np.empty((n_dims + 1, 3), np.int64)

        def list_chains(axes: tuple[int, int]) -> None:
            scratch = np.empty(512, np.uint64), np.empty((2, len(keys)), np.uint32)
            outputs = self._chains, self._spans
            embedding.list_chains(keys, slots, vertices, steps, axes, *scratch, *outputs)

        n_shares = max(1, min(n_threads, len(keys) // _FEWEST_VERTICES))
        map_items(list_chains, shares(n_dims + 1, n_shares), n_shares)
        self._cut: dict[int, list[list[Array]]] = {}

    def blur(
        self, table: Array, coupling: float | Array, tile: Tile, transposed: bool = False
    ) -> None:
        """Blur along each axis in turn, and multiply the rows by `coupling`, in place."""
        n_shares = min(self._n_threads, self.n_rows * (8 + table.shape[1]) // _FEWEST_VALUES)
        gain = 1.0 if isinstance(coupling, np.ndarray) else coupling
        if len(self._copies):
            transfer.move_rows(table, self._copies, self._owners, True, tile)
        blur = functools.partial(transfer.blur, table, gain, tile, self._chains)
        if n_shares <= 1:
            blur(self._spans[::-1].copy() if transposed else self._spans)
        else:
            if n_shares not in self._cut:
                self._cut[n_shares] = [_pieces(self._chains, s, n_shares) for s in self._spans]
            for pieces in self._cut[n_shares][:: -1 if transposed else 1]:
                map_items(blur, pieces, n_shares)
        if isinstance(coupling, np.ndarray):
            matrix = np.zeros((len(coupling), table.shape[1]), np.float32)
            matrix[:, : len(coupling)] = coupling.T
            map_items(
                lambda rows: transfer.mix_rows(rows, matrix, np.empty_like(rows[:BLOCK]), tile),
                np.array_split(table, max(n_shares, 1)),
                n_shares,
            )
        if len(self._copies):
            transfer.move_rows(table, self._owners, self._copies, False, tile)

    def neighbours(self) -> tuple[Array, Array]:
        """Each row's owner, and the next vertices as (axes, forward or back, rows)."""
        owners = np.arange(self.n_rows, dtype=np.uint32)
        owners[self._copies] = self._owners
        links = np.zeros((len(self._chains), 2, self.n_rows), np.uint32)
        for (ahead, behind), (axis, _, length) in zip(links, self._spans, strict=True):
            chains = self._chains[axis, :length]
            rows, linked = chains & ~LINKED, np.flatnonzero(chains & LINKED)
            ahead[rows[linked]], behind[rows[linked + 1]] = rows[linked + 1], rows[linked]
        return owners, links
