"""The tagger whose scores are weighted sums of features."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from crfkit._native.jit import Array
from crfkit._native.threads import map_items, thread_count
from crfkit.chain.batch import Batch
from crfkit.errors import counting_from
from crfkit.features.encoded import split_sequences
from crfkit.features.encoder import Encoder
from crfkit.features.scorer import Scorer, Table
from crfkit.features.sequences import Sequences
from crfkit.models import linear_storage, storage
from crfkit.models.tagger import Result, Tagger
from crfkit.models.weights import ChainWeights

_FEW_TOKENS = 1024  # Waking a thread costs more than it saves on these.


@dataclass(eq=False, repr=False)
class LinearTagger(Tagger):
    encoder: Encoder
    weights: ChainWeights

    @classmethod
    def from_file(
        cls, header: dict[str, Any], arrays: dict[str, Array], n_jobs: int | None
    ) -> Self:
        labels, scheme, reading = storage.labelling(header)
        encoder, weights = linear_storage.read(header, arrays, len(labels))
        return cls(labels, scheme, encoder, weights, reading=reading, n_jobs=n_jobs)

    @property
    def n_columns(self) -> int:
        return self.encoder.n_columns

    def _summary(self) -> str:
        return f"{len(self.encoder.attributes):,} attributes"

    def _contents(self) -> storage.Contents:
        return linear_storage.contents(self.encoder, self.weights)

    @functools.cached_property
    def _scoring(self) -> tuple[Scorer, Table]:
        return self.weights.to_table(self._legal)

    def _map_batches(self, answer: Callable[[Batch], Result], sequences: Sequences) -> list[Result]:
        scorer, table = self._scoring

        def answer_all(part: Sequences) -> list[Result]:
            features = self.encoder.encode(part)
            chunks = (scorer.chunk(features, run) for run in scorer.split(features))
            return [answer(scorer.scores(chunk, table)) for chunk in chunks]

        def answer_run(run: slice) -> list[Result]:
            with counting_from(run.start):
                return answer_all(sequences.part(run))

        n_tokens = int(sequences.offsets[-1])
        if n_tokens <= _FEW_TOKENS:
            return answer_all(sequences)
        n_threads = thread_count(self.n_jobs)
        size = min(self.encoder.batch_tokens, max(_FEW_TOKENS, n_tokens // n_threads + 1))
        runs = split_sequences(sequences.offsets, size, n_threads)
        return list(itertools.chain(*map_items(answer_run, runs, n_threads)))
