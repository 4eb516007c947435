"""Products of arrays that have a plane of points for each class, on several threads."""

from collections.abc import Callable

import numpy as np

from crfkit._native.jit import Array, kernel
from crfkit._native.products import add_product
from crfkit._native.threads import map_items
from crfkit._native.vectors import Tile, aligned_empty, padding
from crfkit.dense.embedding import BLOCK
from crfkit.dense.transfer import bands, prefetch_block, read_block, transpose, write_block

_RUN = (0,) * 8


def on_blocks[Result](
    values: Array, n_threads: int, work: Callable[[tuple[int, int], Array], Result]
) -> list[Result]:
    """Call `work((first block, last block), scratch)` on each thread, with three blocks of 0."""

    def run(blocks: range) -> Result:
        scratch = aligned_empty((3, padding(len(values)).width, BLOCK))
        scratch.fill(0)
        return work((blocks.start, blocks.stop), scratch)

    return map_items(run, bands(values.shape[1], n_threads), n_threads)


@kernel
def _mix(matrix: Array, values: Array, out: Array, blocks: tuple[int, int], scratch: Array) -> None:
    planes, mixed = scratch[0], scratch[1]
    for block in range(*blocks):
        prefetch_block(values, block + 1)
        read_block(values, block, planes)
        mixed[:] = 0
        add_product(matrix, planes, mixed, len(matrix), len(matrix), _RUN)
        write_block(mixed, block, out)


def mix(matrix: Array, values: Array, out: Array, n_threads: int) -> Array:
    """out = matrix @ values, which may be in place."""
    on_blocks(values, n_threads, lambda *share: _mix(matrix, values, out, *share))
    return out


@kernel
def _unmix(
    matrix: Array,
    values: Array,
    slopes: Array,
    product: Array,
    tile: Tile,
    blocks: tuple[int, int],
    scratch: Array,
) -> None:
    planes, mixed, rows = scratch[0], scratch[1], scratch[2].reshape(BLOCK, -1)
    for block in range(*blocks):
        prefetch_block(values, block + 1)
        prefetch_block(slopes, block + 1)
        read_block(values, block, planes)
        transpose(planes, rows)
        read_block(slopes, block, planes)
        count = min(BLOCK, values.shape[1] - block * BLOCK)
        add_product(planes, rows, product, len(matrix), count, tile)
        mixed[:] = 0
        add_product(matrix, planes, mixed, len(matrix), len(matrix), _RUN)
        write_block(mixed, block, slopes)


def unmix(matrix: Array, values: Array, slopes: Array, n_threads: int) -> Array:
    """Take `slopes` from the result of `mix` to its values, in place, and give the matrix's."""
    flipped, (width, tile) = np.ascontiguousarray(matrix.T), padding(len(matrix))

    def run(blocks: tuple[int, int], scratch: Array) -> Array:
        product = np.zeros((len(matrix), width), np.float32)
        _unmix(flipped, values, slopes, product, tile, blocks, scratch)
        return product[:, : len(matrix)]

    return np.asarray(np.sum(on_blocks(values, n_threads, run), 0, np.float64))
