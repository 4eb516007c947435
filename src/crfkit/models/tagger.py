"""A trained chain model. It tags without scikit-learn, which is slow to import."""

import functools
import io
import itertools
import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, asdict, dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Self, TypeVar

import numpy as np

from crfkit._native.jit import Array
from crfkit.chain.batch import Batch
from crfkit.features.sequences import Sequences, as_sequences
from crfkit.formats.blocks import Predictions, Reading
from crfkit.formats.container import read_container, write_container
from crfkit.formats.text import atomic_output
from crfkit.models.labels import Labelled, unflatten
from crfkit.models.metrics import Evaluation, evaluate
from crfkit.models.schemes import Label, Legal, SpanLabels
from crfkit.models.storage import Contents

Result = TypeVar("Result")


class Candidate(NamedTuple):
    labels: list[Any]
    probability: float


@dataclass(eq=False, repr=False)
class Tagger(ABC):
    """What `crfkit.load` returns. Many threads may use one at once."""

    labels: list[Label]
    scheme: str | None
    _: KW_ONLY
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
            self._write(stream)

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
        return f"<Tagger: {len(self.labels)} labels, {self._summary()}, scheme {self.scheme}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as the model file does, so that a pickle holds nothing about this machine."""
        stream = io.BytesIO()
        self._write(stream)
        return _from_bytes, (type(self), stream.getvalue(), self.n_jobs)

    def _write(self, stream: BinaryIO) -> None:
        header, arrays = self._contents()
        shared = {"labels": self.labels, "scheme": self.scheme, "reading": asdict(self.reading)}
        write_container(stream, header | shared, arrays)

    @functools.cached_property
    def _label_array(self) -> Array:
        return np.array(self.labels, object)

    @functools.cached_property
    def _legal(self) -> Legal:
        return SpanLabels(self.labels).legal(self.scheme)

    def _map_sequences(self, answer: Callable[[Batch], list[Result]], X: Any) -> list[Result]:
        return list(itertools.chain(*self._map_batches(answer, as_sequences("X", X))))

    @classmethod
    @abstractmethod
    def from_file(
        cls, header: dict[str, Any], arrays: dict[str, Array], n_jobs: int | None
    ) -> Self: ...

    @property
    @abstractmethod
    def n_columns(self) -> int:
        """The columns of a training token."""

    @abstractmethod
    def _summary(self) -> str: ...

    @abstractmethod
    def _contents(self) -> Contents:
        """What the model file has besides the labels, the scheme and the reading."""

    @abstractmethod
    def _map_batches(self, answer: Callable[[Batch], Result], sequences: Sequences) -> list[Result]:
        """Score the sequences in one or more consecutive runs, and answer for each run."""


def _marginals(batch: Batch) -> Array:
    return np.minimum(batch.posterior().nodes[:, : batch.n_labels], 1, dtype=np.float64)


def _ranked(batch: Batch, n: int) -> list[tuple[Array, Array]]:
    pairs = zip(batch.nbest(n), batch.posterior().log_partitions, strict=True)
    return [(paths, np.exp(np.minimum(scores - log_z, 0))) for (paths, scores), log_z in pairs]


def _from_bytes(kind: type[Tagger], data: bytes, n_jobs: int | None) -> Tagger:
    return kind.from_file(*read_container(io.BytesIO(data)), n_jobs)
