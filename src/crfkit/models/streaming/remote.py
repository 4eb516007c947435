"""A corpus whose shares are read, encoded and kept on the workers of a Dask cluster."""

from functools import partial
from typing import Any

import numpy as np

from crfkit._native.jit import Array
from crfkit._native.store import Store
from crfkit._native.strings import Strings, StringTable
from crfkit.features.encoder import Encoder
from crfkit.features.lexicon import Lexicon
from crfkit.models.layout import Layout
from crfkit.models.objective import LocalCorpus, Loss
from crfkit.models.shards import Shards
from crfkit.models.streaming import stages
from crfkit.models.streaming.sources import FileReader, Source
from crfkit.models.streaming.workers import Original, Workers
from crfkit.models.tally import Tally, add_up

# The steps that a worker takes. The last argument of each is its state.


def _read(
    reader: FileReader, share: Any, originals: list[Original], options: Any, _: None
) -> stages.Raw:
    for original in originals:
        original.check()
    return stages.read(map(reader.sample, reader.blocks(*share)), *options)


def _receive(raw: stages.Raw, _: None) -> stages.Raw:
    return raw._replace(parts=raw.store.keep(raw.parts))


def _encode(plan: stages.Plan, n_threads: int, raw: stages.Raw) -> tuple[Strings, LocalCorpus]:
    table = StringTable()
    corpus = stages.encode(raw._replace(parts=list(raw.parts)), plan, table, n_threads)
    return table.strings, corpus


def _tally(state: tuple[Strings, LocalCorpus]) -> tuple[Strings, Tally]:
    return state[0], state[1].tally


def _lay_out(layout: Layout, n_threads: int, state: tuple[Strings, LocalCorpus]) -> Shards:
    return Shards(layout, list(state[1].parts), state[1].store, n_threads)


def _evaluate(values: Array, shards: Shards) -> tuple[float, Array]:
    gradient = np.empty(shards.size, np.float32)
    return shards(np.require(values, requirements=("A", "W")), gradient), gradient


def _add(left: tuple[float, Array], right: tuple[float, Array]) -> tuple[float, Array]:
    return left[0] + right[0], left[1] + right[1]


class RemoteShares:
    """Once encoded, it is the corpus too."""

    tally: Tally

    def __init__(self, client: Any, store: Store) -> None:
        self._workers, self.store = Workers(client), store

    def read(self, source: Source, model: Encoder, takes_partial: bool) -> list[stages.Survey]:
        count, options = len(self._workers.threads), (model, takes_partial, self.store)
        if reader := source.reader:
            stripes = [reader.share(index, count) for index in range(count)]
            self._workers.advance(
                [partial(_read, reader, s, list(map(Original.of, s[0])), options) for s in stripes]
            )
        else:  # Only this process can read it. It keeps the parts, for a worker that is lost.
            parts, lexicon, _ = stages.read(source, *options)
            lexicons = [lexicon, *(Lexicon() for _ in range(1, count))]
            shares = [stages.Raw(parts[i::count], lexicons[i], self.store) for i in range(count)]
            self._workers.advance([partial(_receive, raw) for raw in shares])
        surveys = self._workers.ask(stages.Raw.survey)
        self._workers.keep([index for index, survey in enumerate(surveys) if survey.labels])
        return [survey for survey in surveys if survey.labels]

    def encode(self, plans: list[stages.Plan], table: StringTable) -> "RemoteShares":
        threads = self._workers.threads
        self._workers.advance(
            [partial(_encode, *each) for each in zip(plans, threads, strict=True)]
        )
        n_labels = len(plans[0].legal.start)
        self._numbers, self.tally = add_up(
            self._workers.ask_each(_tally), table, n_labels, self.store
        )
        return self

    def loss(self, layout: Layout, n_threads: int) -> Loss:
        layouts = (self.store.keep(layout.restricted(numbers)) for numbers in self._numbers)
        threads = self._workers.threads
        self._workers.advance(
            [partial(_lay_out, *each) for each in zip(layouts, threads, strict=True)]
        )

        def evaluate(values: Array, gradient: Array) -> float:
            losses, gradients = zip(
                *self._workers.ask(partial(_evaluate, values), _add), strict=True
            )
            np.add(gradients[0], gradients[1] if gradients[1:] else 0, out=gradient)
            return float(sum(losses))

        return evaluate
