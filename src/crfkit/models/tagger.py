"""A trained chain model. It tags without scikit-learn, which is slow to import."""

import functools
import io
import itertools
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from crfkit._native.jit import Array
from crfkit._native.threads import map_items, thread_count
from crfkit.chain.batch import Batch
from crfkit.errors import counting_from
from crfkit.features.encoded import split_sequences
from crfkit.features.encoder import Encoder
from crfkit.features.scorer import Scorer, Table
from crfkit.features.sequences import Sequences, as_sequences
from crfkit.formats.blocks import Predictions, Reading
from crfkit.formats.container import read_container
from crfkit.formats.text import atomic_output
from crfkit.models import storage
from crfkit.models.labels import Labelled, unflatten
from crfkit.models.metrics import Evaluation, evaluate
from crfkit.models.schemes import Label, SpanLabels
from crfkit.models.weights import ChainWeights

Result = TypeVar("Result")

_FEW_TOKENS = 1024  # Waking a thread costs more than it saves on these.


class Candidate(NamedTuple):
    labels: list[Any]
    probability: float


@dataclass(eq=False, repr=False)
class Tagger:
    """What `crfkit.load` returns. Many threads may use one at once."""

    labels: list[Label]
    scheme: str | None
    encoder: Encoder
    weights: ChainWeights
    reading: Reading = field(default_factory=Reading)
    """Which columns of a file the command line trained it on."""
    n_jobs: int | None = None

    def predict(self, X: Any) -> list[list[Any]]:
        """The most probable labels of each sequence."""

        def decode(batch: Batch) -> list[list[Any]]:
            return unflatten(self._label_array[batch.viterbi()].tolist(), batch.offsets)

        return self._map_sequences(decode, X)

    def predict_proba(self, X: Any) -> list[Array]:
        """For each sequence, p(y[t] = label) as (tokens, labels), in the order of `labels`."""
        return self._map_sequences(lambda batch: unflatten(_marginals(batch), batch.offsets), X)

    def predict_marginals(self, X: Any) -> list[list[dict[Any, float]]]:
        """The same as `predict_proba`, with a dict from label to probability for each token."""
        return [
            [dict(zip(self.labels, row, strict=True)) for row in rows.tolist()]
            for rows in self.predict_proba(X)
        ]

    def predict_nbest(self, X: Any, n: int = 5) -> list[list[Candidate]]:
        """For each sequence, up to n labellings with their probabilities, best first."""

        def decode(batch: Batch) -> list[list[Candidate]]:
            return [
                list(map(Candidate, self._label_array[paths].tolist(), probabilities.tolist()))
                for paths, probabilities in _ranked(batch, n)
            ]

        return self._map_sequences(decode, X)

    def evaluate(self, X: Any, y: Any) -> Evaluation:
        """Accuracy, and span precision, recall and F1, overall and for each type."""
        sequences = as_sequences("X", X)
        return evaluate(y, Labelled(sequences.offsets, self.labels, self.annotate(sequences).ids))

    def score(self, X: Any, y: Any) -> float:
        """The share of tokens that get the right label."""
        return self.evaluate(X, y).accuracy

    def save(self, path: str | os.PathLike[str]) -> None:
        with atomic_output(Path(path)) as stream:
            storage.write(stream, self._contents)

    def annotate(
        self, sequences: Sequences, marginals: bool = False, nbest: int | None = None
    ) -> Predictions:
        """Several kinds of prediction from one pass, as arrays over all tokens."""

        def answer(batch: Batch) -> tuple[Array, Array | None, list[tuple[Array, Array]]]:
            ranked = [] if nbest is None else _ranked(batch, nbest)
            return batch.viterbi(), _marginals(batch) if marginals else None, ranked

        ids, rows, ranked = zip(*self._map_batches(answer, sequences), strict=True)
        joined = np.concatenate(rows) if marginals else None
        return Predictions(self.labels, np.concatenate(ids), joined, list(itertools.chain(*ranked)))

    @property
    def classes_(self) -> Array:
        return self._label_array

    def __repr__(self) -> str:
        sizes = f"{len(self.labels)} labels, {len(self.encoder.attributes):,} attributes"
        return f"<Tagger: {sizes}, scheme {self.scheme}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as the model file does, so that a pickle holds nothing about this machine."""
        stream = io.BytesIO()
        storage.write(stream, self._contents)
        return _from_bytes, (stream.getvalue(), self.n_jobs)

    @property
    def _contents(self) -> storage.Contents:
        return storage.Contents(self.labels, self.scheme, self.encoder, self.weights, self.reading)

    @functools.cached_property
    def _label_array(self) -> Array:
        return np.array(self.labels, object)

    @functools.cached_property
    def _scoring(self) -> tuple[Scorer, Table]:
        return self.weights.to_table(SpanLabels(self.labels).legal(self.scheme))

    def _map_sequences(self, answer: Callable[[Batch], list[Result]], X: Any) -> list[Result]:
        return list(itertools.chain(*self._map_batches(answer, as_sequences("X", X))))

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


def _marginals(batch: Batch) -> Array:
    return np.minimum(batch.posterior().nodes[:, : batch.n_labels], 1, dtype=np.float64)


def _ranked(batch: Batch, n: int) -> list[tuple[Array, Array]]:
    pairs = zip(batch.nbest(n), batch.posterior().log_partitions, strict=True)
    return [(paths, np.exp(np.minimum(scores - log_z, 0))) for (paths, scores), log_z in pairs]


def _from_bytes(data: bytes, n_jobs: int | None) -> Tagger:
    return Tagger(*storage.read(*read_container(io.BytesIO(data))), n_jobs=n_jobs)
