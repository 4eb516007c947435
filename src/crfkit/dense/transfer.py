"""Kernels that move values between points and lattice vertices, and along the lattice.

Points keep a plane for each class, which vectorises over points. Vertices keep a padded row each,
which vectorises over classes. A block of points is transposed between the two in the cache.
"""

from typing import Any, NamedTuple

import numpy as np

from crfkit._native.jit import Array, kernel, step
from crfkit._native.products import add_product
from crfkit._native.threads import shares
from crfkit._native.vectors import Tile, at, filled, lanes, load, prefetch, store, transpose_square
from crfkit.dense.embedding import BLOCK, LINKED

CACHED_VALUES = 1 << 17
"""The rows of a larger table are worth prefetching."""

_LINE = 16  # Values in a cache line.
_AHEAD = 32
_FEWEST_BLOCKS = 64  # A shorter band is not worth waking a thread for.
_ROW = LINKED - np.uint32(1)


class Band(NamedTuple):
    """One thread's run of blocks, with all that it needs to slice and splat them."""

    first_block: int
    last_block: int
    corners: Array
    """(blocks, columns, BLOCK), flattened: where in a table each corner of each point starts."""
    slice_weights: Array
    splat_weights: Array
    columns: tuple[int, ...]
    """As long as a point has corners. Like a tile, this makes the count a compile-time constant."""
    source: Array
    target: Array
    width: int
    is_large: bool
    """Whether the tables are so far out of cache that rows are worth prefetching."""
    rows: Array
    """Scratch, (BLOCK, width)."""
    planes: Array
    """Scratch, (width, BLOCK)."""
    spare: Array
    """More scratch, (width + 4, BLOCK)."""


def bands(n_points: int, n_threads: int) -> list[range]:
    """The blocks of points, divided among threads."""
    n_blocks = -(-n_points // BLOCK)
    n_bands = max(1, min(n_threads, n_blocks // _FEWEST_BLOCKS))
    return [range(first, last) for first, last in shares(n_blocks, n_bands)]


@step
def transpose(source: Array, target: Array) -> None:
    for row in range(0, source.shape[0], 8):
        for column in range(0, source.shape[1], 8):
            transpose_square(source, row, column, target)


@step
def prefetch_block(values: Array, block: int) -> None:
    for k in range(len(values)):
        for i in range(0, BLOCK, _LINE):
            prefetch(values, (k, block * BLOCK + i))


@step
def read_block(values: Array, block: int, planes: Array) -> None:
    first = block * BLOCK
    for k in range(len(values)):
        for i in range(min(BLOCK, values.shape[1] - first)):
            planes[k, i] = at(values, (k, first + i))


@step
def write_block(planes: Array, block: int, values: Array) -> None:
    first = block * BLOCK
    for k in range(len(values)):
        for i in range(min(BLOCK, values.shape[1] - first)):
            values[k, np.uint64(first + i)] = planes[k, i]


@step
def add_block(planes: Array, block: int, values: Array) -> None:
    first = block * BLOCK
    for k in range(len(values)):
        for i in range(min(BLOCK, values.shape[1] - first)):
            values[k, np.uint64(first + i)] += planes[k, i]


@step
def _prefetch_row(table: Array, start: Any, tile: Tile) -> None:
    for line in range(0, lanes(tile), _LINE):
        prefetch(table, start + line)


@step
def _prefetch_run(band: Band, weights: Array, block: int, run: int, upcoming: Array) -> None:
    """Ask for a run of the next block's points. Its planes are too many to be foreseen."""
    for column in range(len(band.columns)):
        entry = ((block + 2) * len(band.columns) + column) * BLOCK + run
        prefetch(band.corners, entry)
        prefetch(weights, entry)
    for k in range(len(upcoming)):
        prefetch(upcoming, (k, (block + 1) * BLOCK + run))


@step
def _prefetch_corners(band: Band, table: Array, block: int, i: int, tile: Tile) -> None:
    """Ask for the rows of the next block's point i. The blur may have left them on another core."""
    if band.is_large:
        first = min(block + 1, band.last_block - 1) * len(band.columns) * BLOCK + i
        for column in range(len(band.columns)):
            _prefetch_row(table, at(band.corners, first + column * BLOCK), tile)


@step
def slice_block(band: Band, block: int, upcoming: Array, tile: Tile) -> None:
    """planes[:, i] = the sum over point i's corners of weight * source[corner]."""
    first = block * BLOCK * len(band.columns)
    for run in range(0, BLOCK, _LINE):
        _prefetch_run(band, band.slice_weights, block, run, upcoming)
        for lane in range(0, band.width, lanes(tile)):
            table = band.source[lane:]
            for i in range(run, run + _LINE):
                _prefetch_corners(band, table, block, i, tile)
                total = filled(0, table, tile)
                for column in range(len(band.columns)):
                    entry = first + column * BLOCK + i
                    start, weight = at(band.corners, entry), at(band.slice_weights, entry)
                    total += weight * load(table, start, tile)
                store(band.rows, (i, lane), total)
    transpose(band.rows, band.planes)


@step
def splat_block(band: Band, block: int, upcoming: Array, tile: Tile) -> None:
    """target[corner] += weight * planes[:, i], for each corner of each point i."""
    first = block * BLOCK * len(band.columns)
    transpose(band.planes, band.rows)
    for run in range(0, BLOCK, _LINE):
        _prefetch_run(band, band.splat_weights, block, run, upcoming)
        for lane in range(0, band.width, lanes(tile)):
            table = band.target[lane:]
            for i in range(run, run + _LINE):
                _prefetch_corners(band, table, block, i, tile)
                values = load(band.rows, (i, lane), tile)
                for column in range(len(band.columns)):
                    entry = first + column * BLOCK + i
                    start, weight = at(band.corners, entry), at(band.splat_weights, entry)
                    store(table, start, load(table, start, tile) + weight * values)


@kernel
def splat(band: Band, values: Array, tile: Tile) -> None:
    for block in range(band.first_block, band.last_block):
        read_block(values, block, band.planes)
        splat_block(band, block, values, tile)


@kernel
def slice_into(band: Band, values: Array, tile: Tile) -> None:
    for block in range(band.first_block, band.last_block):
        slice_block(band, block, values, tile)
        write_block(band.planes, block, values)


@kernel
def blur(table: Array, gain: float, tile: Tile, chains: Array, spans: Array) -> None:
    """Blur each (axis, start, stop) of the chains in turn. Axis 0 also applies the gain."""
    for span in range(len(spans)):
        axis, start, stop = spans[span, 0], spans[span, 1], spans[span, 2]
        if start < stop:
            _blur_chains(table, 1.0 if axis else gain, chains[axis, start:stop], tile)


@step
def _blur_chains(table: Array, gain: float, chains: Array, tile: Tile) -> None:
    """Convolve each chain with gain * [1/2, 1, 1/2], in place."""
    flat, width, last = table.reshape(-1), table.shape[1], len(chains) - 1
    is_large, factor = table.size > CACHED_VALUES, np.float32(gain)
    for lane in range(0, width, lanes(tile)):
        entry = chains[0]
        place = (entry & _ROW) * width + lane
        behind, here = filled(0, flat, tile), load(flat, place, tile)
        for i in range(1, len(chains)):
            if is_large:
                _prefetch_row(flat, (at(chains, min(i + _AHEAD, last)) & _ROW) * width + lane, tile)
            half = np.float32(entry >> np.uint32(31)) * np.float32(0.5)  # 0 at a chain's end.
            entry = at(chains, i)
            next_place = (entry & _ROW) * width + lane
            ahead = load(flat, next_place, tile)
            store(flat, place, factor * (behind + here + half * ahead))
            behind, here, place = half * here, ahead, next_place
        store(flat, place, factor * (behind + here))


@kernel
def mix_rows(table: Array, matrix: Array, product: Array, tile: Tile) -> None:
    """table = table @ matrix, in place."""
    for first in range(0, len(table), len(product)):
        rows = table[first : first + len(product)]
        product[:] = 0
        add_product(rows, matrix, product, len(rows), len(matrix), tile)
        for row in range(len(rows)):
            for lane in range(0, table.shape[1], lanes(tile)):
                store(rows, (row, lane), load(product, (row, lane), tile))


@kernel
def move_rows(table: Array, sources: Array, targets: Array, is_added: bool, tile: Tile) -> None:
    for i in range(len(sources)):
        for lane in range(0, table.shape[1], lanes(tile)):
            values = load(table, (sources[i], lane), tile)
            if is_added:
                values += load(table, (targets[i], lane), tile)
            store(table, (targets[i], lane), values)


@kernel
def finish(
    corners: Array, weights: Array, columns: Array, counts: Array, width: int, totals: Array
) -> None:
    """Turn a band's corners into places in the tables, and divide its weights by sqrt(K 1).

    A row of `columns` has a lattice's first and last column, and its first row for this band.
    `counts` is the blurred splat of 1s, or empty to leave the weights alone.
    """
    for block in range(len(corners)):
        for lattice in range(len(columns)):
            first, last, base = columns[lattice, 0], columns[lattice, 1], columns[lattice, 2]
            if len(counts):
                totals[:], its_counts = 1e-20, counts[base:]
                for column in range(first, last):
                    rows, shares = corners[block, column], weights[block, column]
                    for i in range(BLOCK):
                        totals[i] += shares[i] * its_counts[rows[i]]
                for i in range(BLOCK):
                    totals[i] = np.float32(1) / np.sqrt(totals[i])
            for column in range(first, last):
                rows, shares = corners[block, column], weights[block, column]
                for i in range(BLOCK):
                    rows[i] = (rows[i] + np.uint32(base)) * np.uint32(width)
                    shares[i] *= totals[i]


@kernel
def self_weights(corners: Array, weights: Array, links: Array, scratch: Array, out: Array) -> None:
    """What the filter returns to each point of its own value. `corners` is (d + 1, points).

    A simplex's corners form a cycle, with an edge along each axis. The blur takes a value round it
    in either direction, axis by axis, halving it at each step and losing it at a missing vertex.
    """
    n_corners = len(links)
    order, cycle, walks = scratch[0], scratch[1], scratch[2:]
    halves = 0.5**n_corners
    for i in range(len(out)):
        corner = 0
        for place in range(n_corners - 1, -1, -1):
            order[corner], cycle[place], cycle[place + n_corners] = place, corner, corner
            before = links[corner, 1, corners[corner, i]]
            for other in range(n_corners):
                corner = other if corners[other, i] == before else corner
        total = 0.0
        for start in range(n_corners):
            # Walk n goes n steps forward, or the other steps back. The last goes all the way round.
            for n in range(n_corners + 1):
                walks[0, n] = walks[1, n] = corners[start, i]
            for axis in range(n_corners):
                rank = order[axis] - order[start] - 1
                rank += n_corners * (rank < 0)
                for n in range(n_corners + 1):
                    is_back = np.uint64(n <= rank)
                    walks[is_back, n] = at(links, (axis, is_back, walks[is_back, n]))
            forward, back = 1.0, halves
            heard = halves * (walks[0, n_corners] != 0) * weights[start, i]
            for n in range(n_corners):
                share = forward * (walks[0, n] != 0) + back * (walks[1, n] != 0)
                heard += share * at(weights, (cycle[order[start] + n], i))
                forward, back = forward / 2, back * 2
            total += heard * weights[start, i]
        out[i] = total
