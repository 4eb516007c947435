"""What is done to a share of a corpus, by one process: reading it in parts, and encoding those.

A part numbers its own attributes, so parts are encoded at the same time. Only their tallies meet.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from crfkit._native.jit import Array
from crfkit._native.store import Store
from crfkit._native.strings import Strings, StringTable
from crfkit._native.threads import map_items
from crfkit.errors import InputError
from crfkit.features.encoded import Features
from crfkit.features.encoder import Encoder
from crfkit.features.lexicon import Lexicon
from crfkit.features.sequences import Sequences
from crfkit.models.design import Encoded
from crfkit.models.examples import Settled, check_legal, checked_labels
from crfkit.models.objective import LocalCorpus
from crfkit.models.samples import Labels, Origin, Sample, join_labels, placing
from crfkit.models.schemes import Legal
from crfkit.models.shards import Part
from crfkit.models.tally import Tally, add_up, take_tally

PART_TOKENS = 200_000
_PART_VALUES = 1 << 23  # A part of tokens with many features ends sooner.


class Named(NamedTuple):
    """Features whose ids and vectors are their own."""

    features: Features
    names: Strings
    vectors: dict[str, int]


class RawPart(NamedTuple):
    tokens: Sequences | Named
    """A template's cells wait for the whole lexicon, and other tokens are encoded at once."""
    labels: Labels
    weights: Array
    origins: list[Origin]


class Survey(NamedTuple):
    """What must be known of all shares before any is encoded."""

    labels: list[Labels]
    lexicon: Lexicon
    vectors: dict[str, int]


class Raw(NamedTuple):
    parts: list[RawPart]
    lexicon: Lexicon
    store: Store

    def survey(self) -> Survey:
        vectors: dict[str, int] = {}
        for part in self.parts:
            vectors = vectors | (part.tokens.vectors if isinstance(part.tokens, Named) else {})
        return Survey([part.labels for part in self.parts], self.lexicon, vectors)


class Plan(NamedTuple):
    """What all shares agree on, with the labels of one."""

    encoder: Encoder
    labels: list[Settled]
    legal: Legal
    has_forbidden: bool
    has_steps: bool


def blank(encoder: Encoder) -> Encoder:
    return replace(encoder, attributes=StringTable(), vectors={})


def _named(encoder: Encoder, features: Features) -> Named:
    return Named(features, encoder.attributes.strings, encoder.vectors)


def read(samples: Iterable[Sample], model: Encoder, takes_partial: bool, store: Store) -> Raw:
    counter, parts, remaining = (
        replace(blank(model), lexicon=Lexicon()),
        list[RawPart](),
        iter(samples),
    )
    while True:
        encoder, cells, features, rests, size = blank(model), [], [], [], 0.0
        for sample in remaining:
            with placing(sample.origins):
                labels = checked_labels(sample.sequences, sample.labels, takes_partial)
                if model.template:
                    cells.append(counter.as_cells(sample.sequences))
                    counter.count(cells[-1])
                else:
                    features.append(encoder.encode_all(sample.sequences, grow=True))
            rests.append((labels, sample.all_weights, sample.origins))
            n_values = len(features[-1].states.ids) + features[-1].vectors.size if features else 0
            if (size := size + max(sample.n_tokens / PART_TOKENS, n_values / _PART_VALUES)) >= 1:
                break
        if not rests:
            return Raw(parts, counter.lexicon, store)
        tokens = Sequences.join(cells) if cells else _named(encoder, Features.join(features))
        all_labels, weights, origins = map(list, zip(*rests, strict=True))
        joined = (
            join_labels(all_labels),
            np.concatenate(weights),
            [o for own in origins for o in own],
        )
        parts.append(store.keep(RawPart(tokens, *joined)))


def _aligned(named: Named, encoder: Encoder) -> Features:
    """With the vectors in the columns that the model has them in."""
    features = named.features
    if encoder.kind != "attributes" or list(named.vectors.items()) == list(encoder.vectors.items()):
        return features
    vectors = np.zeros((len(features.vectors), encoder.n_dimensions), np.float32)
    starts, first = (
        dict(zip(encoder.vectors, np.cumsum([0, *encoder.vectors.values()]), strict=False)),
        0,
    )
    for name, size in named.vectors.items():
        if size != encoder.vectors[name]:
            raise InputError(
                f"the feature {name!r} has {size} numbers, and elsewhere {encoder.vectors[name]}"
            )
        vectors[:, starts[name] :][:, :size] = features.vectors[:, first : first + size]
        first += size
    return features._replace(vectors=vectors)


def encode(raw: Raw, plan: Plan, table: StringTable, n_threads: int) -> LocalCorpus:
    """Number the attributes in `table`. It empties `raw.parts`, to free each as it goes."""
    n_labels, store, encoded = len(plan.legal.start), raw.store, list[Encoded]()

    def encode_part(job: tuple[RawPart, Settled]) -> tuple[Encoded, Strings, Tally]:
        (tokens, _, weights, origins), (gold, allowed) = job
        with placing(origins):
            if allowed or plan.has_forbidden:
                check_legal(gold, allowed, plan.legal)
            if isinstance(tokens, Sequences):
                encoder = blank(plan.encoder)
                tokens = _named(encoder, encoder.encode_all(tokens, grow=True))
        features = _aligned(tokens, plan.encoder)
        features = features if plan.has_steps else features._replace(edges=None)
        data = Encoded.of(features, gold.ids, weights, allowed)
        return store.keep(data), tokens.names, take_tally(data, len(tokens.names.starts), n_labels)

    def tallies() -> Iterator[tuple[Strings, Tally]]:
        while raw.parts:
            jobs = list(zip(raw.parts[:n_threads], plan.labels[len(encoded) :], strict=False))
            del raw.parts[:n_threads]
            for data, names, tally in map_items(encode_part, jobs, n_threads):
                encoded.append(data)
                yield names, tally

    store.tidy()
    numbers, tally = add_up(tallies(), table, n_labels, store)
    return LocalCorpus(list(map(Part, encoded, numbers)), tally, store)
