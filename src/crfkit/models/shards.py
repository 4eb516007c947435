"""The loss and its gradient over many shards of sequences, on several threads.

A shard has a small table of only the weights that its tokens use. A wave has a shard for each
thread. Each fills its table from the flat vector and finds its gradient. Then each adds one span of
all these to the flat gradient, in a fixed order. So a thread's memory, and what it keeps in its
cache, do not grow with the model, and no sum depends on timing.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from crfkit._native.jit import Array, kernel
from crfkit._native.offsets import offsets_of
from crfkit._native.store import Store
from crfkit._native.threads import map_items, shares
from crfkit._native.vectors import aligned_empty
from crfkit.features.encoded import split_sequences
from crfkit.features.scorer import Table
from crfkit.models.design import Encoded
from crfkit.models.layout import Layout
from crfkit.models.pieces import Piece, add_gradient, make_pieces

_SHORTEST_SPAN = 1 << 16
_THREADS_A_CHUNK = 8  # Python's part of a chunk holds the GIL, so more threads need longer ones.


class Part(NamedTuple):
    data: Encoded
    attributes: Array | None = None
    """The corpus's number for each of its ids, if they differ."""


class _Shard(NamedTuple):
    pieces: list[Piece]
    size: int
    """Of its table."""


class _Wave(NamedTuple):
    shards: list[_Shard]
    places: Array
    """Each shard's weights in turn: a row of places in the flat vector, and one of slots."""
    edges: Array
    """Of the spans, in the flat vector."""
    cuts: Array
    """(edges, shards): the same in `places`."""


@kernel
def _fill(
    fixed: Array, values: Array, places: Array, first: int, last: int, table: Array, gradient: Array
) -> None:
    for i in range(len(table)):
        table[i] = gradient[i] = 0
    for i in range(len(fixed)):
        table[i] = fixed[i]
    for i in range(np.uint64(first), np.uint64(last)):
        table[places[1, i]] = values[places[0, i]]


@kernel
def _add_span(tables: Array, places: Array, firsts: Array, lasts: Array, gradient: Array) -> None:
    for shard in range(len(firsts)):
        table = tables[shard]
        for i in range(np.uint64(firsts[shard]), np.uint64(lasts[shard])):
            gradient[places[0, i]] += table[places[1, i]]


class Shards:
    def __init__(self, layout: Layout, parts: list[Part], store: Store, n_threads: int) -> None:
        """It empties `parts`, so that each is freed once it has been laid out."""
        self._scorer, self._n_threads = layout.scorer(), n_threads
        self._kind, self._fixed, self.size = layout.kind, layout.fixed, layout.size
        self._waves, self._spare = [], list[Any]()
        parts.sort(key=lambda part: len(part.data.labels))
        while parts:
            group = [parts.pop() for _ in range(min(n_threads, len(parts)))]
            self._waves.append(self._wave(layout, self._divided(group), store))
        store.tidy()

    def __call__(self, values: Array, gradient: Array) -> float:
        """Return the loss under the free weights' `values`, and fill `gradient`."""
        scratch = self._spare.pop() if self._spare else self._scratch()
        tables, gradients = scratch

        def run(wave: _Wave, index: int) -> float:
            (pieces, size), (table, own) = wave.shards[index], tables[index]
            first, last = wave.cuts[0, index], wave.cuts[-1, index]
            _fill(self._fixed, values, wave.places, first, last, table.flat[:size], own.flat)
            return sum(
                add_gradient(self._kind, self._scorer, table, piece, own) for piece in pieces
            )

        def add(wave: _Wave, span: int) -> None:
            if wave is self._waves[0]:
                gradient[wave.edges[span] : wave.edges[span + 1]].view(np.uint8).fill(0)
            _add_span(gradients, wave.places, wave.cuts[span], wave.cuts[span + 1], gradient)

        loss = 0.0
        for wave in self._waves:
            loss += sum(
                map_items(functools.partial(run, wave), range(len(wave.shards)), self._n_threads)
            )
            map_items(functools.partial(add, wave), range(len(wave.edges) - 1), self._n_threads)
        self._spare.append(scratch)
        return loss

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_spare": []}

    def _scratch(self) -> tuple[list[tuple[Table, Table]], Array]:
        size = max(shard.size for wave in self._waves for shard in wave.shards)
        weights, gradients = aligned_empty((2, max(len(w.shards) for w in self._waves), size))
        view = self._scorer.view
        return list(zip(map(view, weights), map(view, gradients), strict=True)), gradients

    def _divided(self, parts: list[Part]) -> list[Part]:
        """Too few parts are divided among the threads, but not into less than a chunk each."""
        divided = []
        for (data, attributes), (first, last) in zip(
            parts, shares(self._n_threads, len(parts)), strict=True
        ):
            count = min(last - first, len(self._scorer.split(data.features)))
            runs = split_sequences(data.features.offsets, -(-len(data.labels) // count))
            divided += [Part(data.part(run), attributes) for run in runs]
        return divided

    def _wave(self, layout: Layout, parts: list[Part], store: Store) -> _Wave:
        def prepare(part: Part) -> tuple[_Shard, Array]:
            scorer, features, *places = layout.localised(part.data.features, part.attributes)
            runs = scorer.split(features, stretch=-(-self._n_threads // _THREADS_A_CHUNK))
            pieces = make_pieces(
                self._kind, scorer, part.data._replace(features=features), runs, store
            )
            return _Shard(list(pieces), scorer.size), np.array(places)

        shards, places = zip(*map_items(prepare, parts, self._n_threads), strict=True)
        starts, joined = offsets_of([own.shape[1] for own in places]), np.hstack(places)
        n_spans = max(1, min(self._n_threads, joined.shape[1] // _SHORTEST_SPAN))
        sample = np.sort(joined[0, :: 1 + joined.shape[1] // 4096])
        edges = np.array(
            [0, *sample[np.arange(1, n_spans) * len(sample) // n_spans], self.size], np.uint32
        )
        cuts = np.column_stack([own[0].searchsorted(edges) for own in places]) + starts[:-1]
        return _Wave(list(shards), store.keep(joined), edges, cuts)
