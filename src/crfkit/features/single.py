"""One short sequence, from Python objects to its best labels, in one kernel.

The usual way takes seven kernels and twenty arrays, which for an address is most of the time.
"""

from typing import Any

import numpy as np

from crfkit._native import objects
from crfkit._native.jit import Array, kernel_with_gil
from crfkit._native.strings import hash_strings, look_up
from crfkit._native.vectors import Tile
from crfkit.chain.paths import add_boundaries, viterbi
from crfkit.features.encoder import Encoder
from crfkit.features.expansion import spell_each
from crfkit.features.linear import apply_plan, make_plan
from crfkit.features.scorer import Scorer, Table
from crfkit.features.tokens import KNOWN_OBJECTS, MAX_DEPTH, walk

_MOST_TOKENS, _MOST_ATTRIBUTES = 128, 8192
_MOST_REMEMBERED = 250_000  # Characters, which with their views take about 15 MB.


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
    program: Any,
    least_cells: int,
    most_cells: int,
) -> bool:
    """`rows` are the table's base, start and end. From `frames` to `prefixes` all is scratch.

    With a template's `program`, each token is a row of so many cells.
    """
    n_tokens, width = emissions.shape
    offsets, row_offsets, ends = longs[0, : n_tokens + 1], longs[1, : n_tokens + 1], longs[2]
    text, own_values, as_rows = data[0], values[0, : len(ids)], least_cells > 0
    count = walk(tokens, as_rows, known, frames, offsets, text, ends, own_values, vectors, longs[1])
    if count < 0 or objects.list_size(vectors):
        return False
    if program is not None:
        for t in range(n_tokens):
            if not least_cells <= offsets[t + 1] - offsets[t] == offsets[1] <= most_cells:
                return False
        count = spell_each(program, offsets, text, ends, data[1], longs[3])
        if count < 0:
            return False
        text, ends, own_values = data[1], longs[3], values[0, :0]
        for t in range(n_tokens + 1):
            offsets[t] = t * len(program[0])
    strings, found = (text, ends[:count], ends[1 : count + 1]), ids[:count]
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
    """Threads may share it, since its kernel holds the GIL."""

    @staticmethod
    def suits(encoder: Encoder, scorer: Scorer) -> bool:
        """Whether all scores come from plain attributes, or from a template that spells text."""
        template = encoder.template
        is_text = template.dialect.tool != "wapiti" if template else encoder.kind == "attributes"
        return is_text and not (
            scorer.edges or encoder.buckets or (template and template.edge_lines)
        )

    def __init__(self, encoder: Encoder, scorer: Scorer, table: Table) -> None:
        self._width, room = scorer.width, _MOST_ATTRIBUTES * max(scorer.states.most_pairs, 1) + 1
        self._encoder, self._n_derived, self._n_remembered = encoder, 0, 0
        self._remembered: dict[Any, tuple[str, ...]] = {}
        program: tuple[Any, int, int] = None, 0, 0
        if encoder.template:
            self._n_derived = n = len(encoder.expander.derived)
            widths = n + encoder.template.n_columns, n + encoder.most_columns + 1
            program = encoder.expander.program(), *widths
        self._arguments: tuple[Any, ...] = (
            KNOWN_OBJECTS,
            *encoder.attributes.arrays,
            *scorer.states.arrays,
            table.flat,
            np.vstack([table.base, table.start, table.end]),
            table.transitions[None],
            np.empty((MAX_DEPTH + 1, 4), np.intp),
            np.empty((2, 32 * _MOST_ATTRIBUTES), np.uint8),
            np.empty((4, _MOST_ATTRIBUTES + 1), np.int64),
            np.empty(_MOST_ATTRIBUTES, np.int32),
            np.empty((3, room), np.uint32),
            np.empty((3, room), np.float32),
            np.empty((_MOST_TOKENS, scorer.width), np.float32),
            scorer.tile,
            *program,
        )

    def tag(self, tokens: Any) -> tuple[Array, Array] | None:
        """The padded emissions and the labels, or None for tokens that need the usual way."""
        if type(tokens) is not list or len(tokens) > _MOST_TOKENS:
            return None
        vectors: list[Any] = []
        # No other thread can shorten the copy.
        tokens = self._with_views(tokens) if self._n_derived else tokens.copy()
        if tokens is None:
            return None
        result = np.empty((len(tokens), self._width), np.float32), np.empty(len(tokens), np.int32)
        return result if _tag(id(tokens), id(vectors), *result, *self._arguments) else None

    def _with_views(self, tokens: list[Any]) -> list[Any] | None:
        """The template's rows. Most words have been met before, so theirs are remembered."""
        keys = [(t,) if type(t) is str else tuple(t) if type(t) is list else t for t in tokens]
        try:
            rows = list(map(self._remembered.get, keys))
            if None not in rows:
                return rows
            new = [key for key, row in zip(keys, rows, strict=True) if row is None]
            if set(map(type, new)) != {tuple}:
                return None
            size = sum(len("".join(key)) + 8 for key in new)
            found = dict(zip(new, self._encoder.expander.rows(new), strict=True))
        except (TypeError, ValueError, IndexError):  # The usual way converts or explains these.
            return None
        if self._n_remembered + size > _MOST_REMEMBERED:
            self._remembered, self._n_remembered = {}, 0
        self._remembered |= found
        self._n_remembered += size
        return [row or found[key] for key, row in zip(keys, rows, strict=True)]
