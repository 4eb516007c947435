"""One short sequence of attributes, from Python objects to its best labels, in one kernel.

The usual way takes seven kernels and twenty arrays, which for an address is most of the time.
"""

from typing import Any

import numpy as np

from crfkit._native import objects
from crfkit._native.jit import Array, kernel_with_gil
from crfkit._native.strings import StringTable, hash_strings, look_up
from crfkit._native.vectors import Tile
from crfkit.chain.paths import add_boundaries, viterbi
from crfkit.features.linear import apply_plan, make_plan
from crfkit.features.scorer import Scorer, Table
from crfkit.features.tokens import KNOWN_OBJECTS, MAX_DEPTH, walk

_MOST_TOKENS, _MOST_ATTRIBUTES = 64, 2048


@kernel_with_gil
def _tag(
    tokens: int,
    vectors: int,
    emissions: Array,
    labels: Array,
    known: Array,
    slots: Array,
    names: Array,
    name_offsets: Array,
    homes: Array,
    pair_cells: Array,
    first_pair: int,
    weights: Array,
    rows: Array,
    transitions: Array,
    frames: Array,
    data: Array,
    longs: Array,
    ids: Array,
    places: Array,
    values: Array,
    prefixes: Array,
    tile: Tile,
) -> bool:
    """`rows` are the table's base, start and end. The arrays after `transitions` are scratch."""
    n_tokens, width = emissions.shape
    offsets, row_offsets, ends = longs[0, : n_tokens + 1], longs[1, : n_tokens + 1], longs[2]
    own_values = values[0, : len(ids)]
    count = walk(tokens, False, known, frames, offsets, data, ends, own_values, vectors, longs[1])
    if count < 0 or objects.list_size(vectors):
        return False
    strings, found = (data, ends[:count], ends[1 : count + 1]), ids[:count]
    hash_strings(*strings, found)
    look_up(*strings, found, 0, slots, names, name_offsets, 0, False)
    plan = row_offsets, places[0], values[1], places[1], places[2], values[2]
    n_pairs = make_plan(offsets, found, own_values, homes, pair_cells, first_pair, width, *plan)[1]
    plan = row_offsets, places[0], values[1], places[1, :n_pairs], places[2], values[2]
    apply_plan(*plan, weights, rows[0], emissions.reshape(-1), tile)
    bounds = longs[0, :2]
    bounds[0], bounds[1] = 0, n_tokens
    add_boundaries(bounds, emissions, rows[1], rows[2])
    return viterbi(bounds, emissions, transitions, prefixes, labels, tile) < 0


class SingleTagger:
    """For a CRF of attributes alone. Threads may share it, since its kernel holds the GIL."""

    def __init__(self, attributes: StringTable, scorer: Scorer, table: Table) -> None:
        self._width, room = scorer.width, _MOST_ATTRIBUTES * max(scorer.states.most_pairs, 1) + 1
        self._arguments: tuple[Any, ...] = (
            KNOWN_OBJECTS,
            *attributes.arrays,
            *scorer.states.arrays,
            table.flat,
            np.vstack([table.base, table.start, table.end]),
            table.transitions[None],
            np.empty((MAX_DEPTH + 1, 4), np.intp),
            np.empty(32 * _MOST_ATTRIBUTES, np.uint8),
            np.empty((3, _MOST_ATTRIBUTES + 1), np.int64),
            np.empty(_MOST_ATTRIBUTES, np.int32),
            np.empty((3, room), np.uint32),
            np.empty((3, room), np.float32),
            np.empty((_MOST_TOKENS, scorer.width), np.float32),
            scorer.tile,
        )

    def tag(self, tokens: Any) -> tuple[Array, Array] | None:
        """The padded emissions and the labels, or None for tokens that need the usual way."""
        if type(tokens) is not list or len(tokens) > _MOST_TOKENS:
            return None
        vectors: list[Any] = []
        tokens = tokens.copy()  # No other thread can shorten the copy.
        result = np.empty((len(tokens), self._width), np.float32), np.empty(len(tokens), np.int32)
        return result if _tag(id(tokens), id(vectors), *result, *self._arguments) else None
