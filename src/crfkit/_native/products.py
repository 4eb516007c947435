"""The matrix product, on padded rows.

BLAS would bring a second pool of threads, whose size would change the rounding.
"""

from crfkit._native.jit import Array, kernel
from crfkit._native.vectors import Tile, at, filled, lanes, load, running_sums, store

_BLOCK = 128  # Rows of `right` that stay in the first-level cache.


@kernel
def add_product(
    left: Array, right: Array, out: Array, n_rows: int, n_terms: int, tile: Tile
) -> None:
    """out[:n_rows] += left[:n_rows, :n_terms] @ right[:n_terms]. `left` may be a transpose."""
    last, n_sums = n_rows - 1, running_sums(out, tile)
    for first in range(0, n_terms, _BLOCK):
        for column in range(0, out.shape[1], lanes(tile)):
            # Several rows share each load. Past the end the last row repeats, to the same result.
            for row in range(0, n_rows, n_sums):
                row1, row2, row3 = min(row + 1, last), min(row + 2, last), min(row + 3, last)
                sum0 = sum1 = sum2 = sum3 = filled(0, out, tile)
                for term in range(first, min(first + _BLOCK, n_terms)):
                    values = load(right, (term, column), tile)
                    sum0 += at(left, (row, term)) * values
                    sum1 += at(left, (row1, term)) * values
                    sum2 += at(left, (row2, term)) * values
                    sum3 += at(left, (row3, term)) * values
                sum0 += load(out, (row, column), tile)
                sum1 += load(out, (row1, column), tile)
                sum2 += load(out, (row2, column), tile)
                sum3 += load(out, (row3, column), tile)
                if n_sums > 2:  # The compiler drops the sums that are not stored.
                    store(out, (row3, column), sum3)
                    store(out, (row2, column), sum2)
                if n_sums > 1:
                    store(out, (row1, column), sum1)
                store(out, (row, column), sum0)
