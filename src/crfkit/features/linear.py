"""The sparse linear map from attributes to scores, and its transpose.

Weights sit in one float32 *table*. An attribute that is frequent or has many weights gets a
padded *row* there, which one vector addition applies. Any other keeps its few weights as *pairs*.
A `Plan` resolves the attributes of some tokens to two flat lists, one of each kind, so that the
loops that training repeats neither look anything up nor branch on an attribute's kind.
"""

from typing import NamedTuple

import numpy as np

from crfkit._native.jit import Array, kernel
from crfkit._native.vectors import Tile, at, lanes, load, prefetch, store
from crfkit.features.encoded import ALL_ONES, Occurrences
from crfkit.features.support import Support, check_size

_IS_ROW = -1
_ROW_WORTH = 4  # A row pays once its pairs would be applied this many times for each of its cells.


class Plan(NamedTuple):
    row_offsets: Array
    """Token t adds the rows that start at `rows[row_offsets[t]:row_offsets[t + 1]]`."""
    rows: Array
    row_values: Array
    cells: Array
    """Pair i adds `table[slots[i]]` to `scores.flat[cells[i]]`."""
    slots: Array
    pair_values: Array

    @staticmethod
    def empty(n_tokens: int) -> "Plan":
        nothing = np.empty(0, np.uint32)
        return Plan(np.zeros(n_tokens + 1, np.int64), nothing, ALL_ONES, nothing, nothing, ALL_ONES)

    def with_pairs(self, cells: Array, slots: Array, values: Array) -> "Plan":
        """Add pairs to a plan that is not compact, and keep all in the order of their tokens."""
        cells = np.concatenate([self.cells, cells.astype(np.uint32)])
        order = np.argsort(cells, kind="stable")
        return self._replace(
            cells=cells[order],
            slots=np.concatenate([self.slots, slots.astype(np.uint32)])[order],
            pair_values=np.concatenate([self.pair_values, values])[order],
        )

    def compact(self) -> "Plan":
        """A copy to keep, without spare room or values that are all 1."""
        offsets, rows, row_values, cells, slots, pair_values = self
        row_values, pair_values = (
            ALL_ONES if (values == 1).all() else values.copy()
            for values in (row_values, pair_values)
        )
        return Plan(offsets, rows.copy(), row_values, cells.copy(), slots.copy(), pair_values)


@kernel
def _place(
    offsets: Array, outputs: Array, cell_of: Array, homes: Array, slots: Array, cells: Array
) -> None:
    """Give each weight its slot in the table, and each pair the cell that it adds to."""
    n_pairs = 0
    for attribute in range(len(homes)):
        for i in range(offsets[attribute], offsets[attribute + 1]):
            cell = at(cell_of, outputs[i])
            if homes[attribute, 1] == _IS_ROW:
                slots[i] = homes[attribute, 0] + cell
            else:
                slots[i] = homes[attribute, 0] + i - offsets[attribute]
                cells[n_pairs] = cell
                n_pairs += 1


@kernel
def make_plan(
    offsets: Array,
    ids: Array,
    values: Array,
    homes: Array,
    pair_cells: Array,
    first_pair: int,
    row_size: int,
    row_offsets: Array,
    rows: Array,
    row_values: Array,
    cells: Array,
    slots: Array,
    pair_values: Array,
) -> tuple[int, int]:
    n_rows = n_pairs = row_offsets[0] = 0
    last = len(ids) - 1
    for t in range(len(offsets) - 1):
        for i in range(offsets[t], offsets[t + 1]):
            # An attribute's home, and then its cells, are seldom in the cache.
            prefetch(homes, (at(ids, min(i + 64, last)), 0))
            prefetch(pair_cells, at(homes, (max(at(ids, min(i + 32, last)), 0), 0)) - first_pair)
            attribute = at(ids, i)
            value = at(values, i) if len(values) else np.float32(1)
            if attribute < 0 or value == 0:
                continue
            home, size = at(homes, (attribute, 0)), at(homes, (attribute, 1))
            rows[n_rows], row_values[n_rows] = home, value
            n_rows += size == _IS_ROW
            for slot in range(home, home + size):
                cells[n_pairs] = t * row_size + at(pair_cells, slot - first_pair)
                slots[n_pairs], pair_values[n_pairs] = slot, value
                n_pairs += 1
        row_offsets[t + 1] = n_rows
    return n_rows, n_pairs


@kernel
def apply_plan(
    row_offsets: Array,
    rows: Array,
    row_values: Array,
    cells: Array,
    slots: Array,
    pair_values: Array,
    table: Array,
    base: Array,
    scores: Array,
    tile: Tile,
) -> None:
    """Fill flat `scores` with `base` plus the weighted attributes, for each token."""
    for t in range(len(row_offsets) - 1):
        for column in range(0, len(base), lanes(tile)):
            score = load(base, column, tile)
            for i in range(row_offsets[t], row_offsets[t + 1]):
                weights = load(table, at(rows, i) + column, tile)
                score += weights * at(row_values, i) if len(row_values) else weights
            store(scores, t * len(base) + column, score)
    for i in range(len(cells)):
        weight = table[slots[i]]
        scores[cells[i]] += weight * pair_values[i] if len(pair_values) else weight


@kernel
def apply_transpose(
    row_offsets: Array,
    rows: Array,
    row_values: Array,
    cells: Array,
    slots: Array,
    pair_values: Array,
    residuals: Array,
    row_size: int,
    gradient: Array,
    tile: Tile,
) -> None:
    """Add the weights' gradient to a table, given the flat gradient of the scores."""
    for t in range(len(row_offsets) - 1):
        for column in range(0, row_size, lanes(tile)):
            residual = load(residuals, t * row_size + column, tile)
            for i in range(row_offsets[t], row_offsets[t + 1]):
                place = at(rows, i) + column
                change = residual * at(row_values, i) if len(row_values) else residual
                store(gradient, place, load(gradient, place, tile) + change)
    for i in range(len(cells)):
        change = residuals[cells[i]]
        gradient[slots[i]] += change * pair_values[i] if len(pair_values) else change


class Placement:
    """Where the weights of a `Support` sit in the table, from `start` to `end`."""

    def __init__(
        self, support: Support, shape: tuple[int, int], width: int, start: int, counts: Array | None
    ) -> None:
        """Outputs form a matrix of `shape`, whose rows are padded to `width`.

        `counts` says how often each attribute occurs, where that is known.
        """
        self.row_size = shape[0] * width
        sizes = support.sizes
        if counts is None:
            is_row = sizes * 8 >= max(self.row_size, 16)
            order = np.flatnonzero(is_row)
        else:
            # Applying a row costs about as much as one pair for each line of the matrix.
            is_frequent = (sizes * counts >= _ROW_WORTH * self.row_size) & (sizes >= shape[0])
            is_row = is_frequent | (sizes * 3 >= self.row_size)
            order = np.flatnonzero(is_row)
            order = order[np.argsort(-counts[order], kind="stable")]  # Hot rows share pages.
        pair_sizes = np.where(is_row, 0, sizes)
        self._first_pair = start + len(order) * self.row_size
        self.most_pairs = int(pair_sizes.max(initial=0))
        self.end = self._first_pair + int(pair_sizes.sum())
        check_size(self.end)

        # For each attribute: its first slot, and its number of pairs or _IS_ROW.
        self._homes = np.zeros((len(sizes) + 1, 2), np.int32)[:-1]  # Row 0 can always be read.
        self._homes[:, 0] = self._first_pair + np.cumsum(pair_sizes) - pair_sizes
        self._homes[order, 0] = start + self.row_size * np.arange(len(order))
        self._homes[:, 1] = np.where(is_row, _IS_ROW, sizes)
        self._pair_cells = np.empty(self.end - self._first_pair, np.uint32)
        self.slots = np.empty(len(support.outputs), np.uint32)
        cell_of = np.arange(self.row_size, dtype=np.int32).reshape(-1, width)[:, : shape[1]].ravel()
        _place(*support, cell_of, self._homes, self.slots, self._pair_cells)

    @property
    def arrays(self) -> tuple[Array, Array, int]:
        """What `make_plan` takes of the placement."""
        return self._homes, self._pair_cells, self._first_pair

    def plan(self, occurrences: Occurrences, first: int, last: int) -> Plan:
        """The plan for the tokens from `first` to `last`."""
        offsets = occurrences.offsets[first : last + 1]
        room = int(offsets[-1] - offsets[0]) + 1
        pair_room = room * self.most_pairs
        row_offsets = np.empty(len(offsets), np.int64)
        rows, row_values = np.empty(room, np.uint32), np.empty(room, np.float32)
        cells, slots = np.empty(pair_room, np.uint32), np.empty(pair_room, np.uint32)
        pair_values = np.empty(pair_room, np.float32)
        n_rows, n_pairs = make_plan(
            offsets,
            occurrences.ids,
            occurrences.values,
            *self.arrays,
            self.row_size,
            row_offsets,
            rows,
            row_values,
            cells,
            slots,
            pair_values,
        )
        return Plan(
            row_offsets,
            rows[:n_rows],
            row_values[:n_rows],
            cells[:n_pairs],
            slots[:n_pairs],
            pair_values[:n_pairs],
        )
