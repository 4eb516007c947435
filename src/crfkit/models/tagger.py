"""A trained chain model. It tags without scikit-learn, which is slow to import."""

import functools
import io
import itertools
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, asdict, dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Self

import numpy as np

from crfkit._native.jit import Array
from crfkit._native.strings import StringTable
from crfkit.chain.batch import Batch, Posterior
from crfkit.chain.scores import Scores, to_matrices
from crfkit.errors import InputError, NoLegalPathError, plural, whole_number
from crfkit.features.functions import START, STOP
from crfkit.features.sequences import Sequences, as_sequences
from crfkit.formats.blocks import Predictions, Reading
from crfkit.formats.container import read_container, write_container
from crfkit.formats.outputs import atomic_output
from crfkit.models.choices import Allowed, as_allowed, dead_end, explaining_dead_ends
from crfkit.models.dicts import as_dicts
from crfkit.models.entities import Entities, Entity
from crfkit.models.labels import Labelled, unflatten
from crfkit.models.metrics import Evaluation, evaluate
from crfkit.models.rules import Transition, bordered
from crfkit.models.schemes import Label, Legal, SpanLabels
from crfkit.models.storage import Contents, History, Task, opened

type Answer[Result] = Callable[[Batch, int], Result]


class Candidate(NamedTuple):
    labels: list[Any]
    probability: float


@dataclass(eq=False, repr=False)
class Tagger(ABC):
    """A trained tagger, as `crfkit.load` returns it. Many threads may use one at once.

    `X` is a list of sequences, whose tokens have the form that training's had, and `x` is one
    sequence. `labels` and `scheme` are what it predicts, and `n_jobs` is its number of threads.
    """

    labels: list[Label]
    scheme: str | None
    _: KW_ONLY
    reading: Reading = field(default_factory=Reading)
    """Which columns of a file the command line trained it on."""
    task: Task = "tag"
    history: History | None = None
    n_jobs: int | None = None

    def predict(self, X: Any, allowed: Any = None) -> list[list[Any]]:
        """The most probable labels of each sequence.

        `allowed` has, for each token, its label, a set of labels, or None for any.
        """

        def decode(batch: Batch) -> list[list[Any]]:
            return unflatten(self._label_array[batch.viterbi()].tolist(), batch.offsets)

        return self._map_sequences(decode, X, allowed)

    def predict_proba(self, X: Any, allowed: Any = None) -> list[Array]:
        """For each sequence, p(y[t] = label) as (tokens, labels), in the order of `classes_`."""
        return self._map_sequences(
            lambda b: unflatten(_marginals(b, b.posterior()), b.offsets), X, allowed
        )

    def predict_marginals(self, X: Any, allowed: Any = None) -> list[list[dict[Any, float]]]:
        """The same as `predict_proba`, with a dict from label to probability for each token."""

        def spell_out(batch: Batch) -> list[list[dict[Any, float]]]:
            return unflatten(
                as_dicts(self.labels, _marginals(batch, batch.posterior())), batch.offsets
            )

        return self._map_sequences(spell_out, X, allowed)

    def predict_nbest(self, X: Any, n: int = 5, allowed: Any = None) -> list[list[Candidate]]:
        """For each sequence, up to n labellings with their probabilities, best first."""

        def decode(batch: Batch) -> list[list[Candidate]]:
            return [
                list(map(Candidate, self._label_array[paths].tolist(), probabilities.tolist()))
                for paths, probabilities in _ranked(batch, batch.posterior(), n)
            ]

        return self._map_sequences(decode, X, allowed)

    def predict_entities(self, X: Any, allowed: Any = None) -> list[list[Entity]]:
        """The spans of each sequence's most probable labels, as (start, end, type, confidence)."""
        return self._map_sequences(self._entities.find, X, allowed)

    def span_probability(self, x: Any, start: int, end: int, label: Any) -> float:
        """The probability that x[start:end] is exactly one entity of a type, or has these labels.

        `label` is a type, or a list with a label, a set of labels or None for each of the tokens.
        """
        sequences = as_sequences("X", [x])
        length = int(sequences.offsets[-1])
        start = whole_number("start", start, 0, length - 1)
        end = whole_number("end", end, start + 1, length)
        if not isinstance(label, list | tuple | np.ndarray):
            measure = functools.partial(self._entities.probability, start, end, label)
            return self._answers(measure, sequences)[0]
        if len(label) != end - start:
            raise InputError(f"the span has {plural(end - start, 'token')}, not {len(label)}")
        labels = [*[None] * start, *label, *[None] * (length - end)]
        return math.exp(self.log_probability(sequences, [labels])[0])

    def log_probability(self, X: Any, y: Any) -> Array:
        """log p(y | x) for each sequence. With partial labels, of all labellings that fit them."""
        sequences = as_sequences("X", X)
        allowed = as_allowed("y", y, self.labels, sequences.offsets)

        def measure(batch: Batch, given: Batch) -> Array:
            log_z = batch.posterior().log_partitions
            return np.asarray(log_partitions(given) - log_z).clip(max=0)

        with explaining_dead_ends():
            return np.concatenate(self._map_restricted(measure, sequences, allowed))

    def scores(self, x: Any) -> Scores:
        """One sequence's scores, for `crfkit.chain`. The first emissions hold the start scores."""
        sequences, n_labels = as_sequences("X", [x]), len(self.labels)
        batch = self.batch_of(sequences)
        emissions = batch.emissions[:, :n_labels].astype(np.float64)
        steps = batch.transitions[..., :n_labels].astype(np.float64)
        end = self._stop_scores(sequences) if len(emissions) else np.zeros(n_labels)
        emissions[-1:] -= end
        return Scores(emissions, steps[1:] if len(steps) > 1 else steps[0], np.zeros(n_labels), end)

    def batch_of(self, sequence: Sequences) -> Batch:
        """The scores of one sequence."""
        return self._answers(lambda batch: batch, sequence)[0]

    def emissions(self, sequences: Sequences) -> Array:
        """(tokens, labels): each token's own scores."""
        n_labels = len(self.labels)
        return np.concatenate(self._answers(lambda batch: batch.emissions[:, :n_labels], sequences))

    def matrices(self, x: Any) -> list[Array]:
        """The n + 1 matrices of potentials whose product is Z(x), for `chain.from_matrices`."""
        return to_matrices(*self.scores(x))

    @property
    def transition_weights(self) -> dict[Transition, float]:
        """The weight of each legal (from, to), where START and STOP are the two ends."""
        weights, is_legal = bordered(*self.chain_weights), bordered(*self.legal)
        is_legal &= weights > -np.inf
        sources, targets = [*self.labels, START], [*self.labels, STOP]
        # A label that is itself named START or STOP comes last, and keeps its name.
        cells = np.argwhere(is_legal).tolist()
        cells.sort(key=lambda cell: len(self.labels) not in cell)
        return {(sources[i], targets[j]): float(weights[i, j]) for i, j in cells}

    def top_features(self, n: int = 10) -> dict[Label, list[tuple[str, float]]]:
        """For each label, the n features that speak most for it, with their weights."""
        return {}

    def contributions(self, x: Any, path: list[int], token: int) -> dict[str, float]:
        """What each feature adds to a labelling's score at a token, and on the steps beside it."""
        return {}

    def evaluate(self, X: Any, y: Any) -> Evaluation:
        """Accuracy, and spans' precision, recall and F1, overall and by type."""
        sequences = as_sequences("X", X)
        return evaluate(y, Labelled(sequences.offsets, self.labels, self.annotate(sequences).ids))

    def score(self, X: Any, y: Any) -> float:
        """The share of tokens that get the right label."""
        return self.evaluate(X, y).accuracy

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model file, atomically."""
        with atomic_output(Path(path)) as stream:
            self._write(stream)

    def annotate(
        self,
        sequences: Sequences,
        marginals: bool = False,
        nbest: int | None = None,
        allowed: Any = None,
    ) -> Predictions:
        """Several kinds of prediction from one pass, as arrays over all tokens."""

        def answer(batch: Batch) -> tuple[Array, Array | None, list[tuple[Array, Array]]]:
            if not (marginals or nbest is not None):
                return batch.viterbi(), None, []
            posterior = batch.posterior()
            ranked = [] if nbest is None else _ranked(batch, posterior, nbest)
            best = np.concatenate([paths[0] for paths, _ in ranked]) if ranked else batch.viterbi()
            return best, _marginals(batch, posterior) if marginals else None, ranked

        ids, rows, ranked = zip(*self._answers(answer, sequences, allowed), strict=True)
        joined = np.concatenate(rows) if marginals else None
        return Predictions(self.labels, np.concatenate(ids), joined, list(itertools.chain(*ranked)))

    @property
    def attribute_table(self) -> StringTable | None:
        """The attributes that it knows, if its tokens are lists or dicts of them."""
        return None

    @property
    def classes_(self) -> Array:
        """The labels, in the order of `predict_proba`'s columns."""
        return self._label_array

    def __repr__(self) -> str:
        return f"<Tagger: {self.kind}, {self.summary}>"

    @property
    def summary(self) -> str:
        scheme = self.scheme or "none"
        return f"{plural(len(self.labels), 'label')}, {self._summary()}, scheme {scheme}"

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as the model file does, so that a pickle holds nothing about this machine."""
        return _from_bytes, (type(self), self.to_bytes(), self.n_jobs)

    def succeed(self, earlier: "Tagger | None") -> None:
        """Take over the use, and the reading of files, of the model that training continued."""
        if earlier:
            self.reading = earlier.reading
            if earlier.task != "segment" or self.labels == earlier.labels:
                self.task = earlier.task

    def to_bytes(self) -> bytes:
        stream = io.BytesIO()
        self._write(stream)
        return stream.getvalue()

    def _write(self, stream: BinaryIO) -> None:
        header, arrays = self._contents()
        shared: dict[str, Any] = {
            "labels": self.labels,
            "scheme": self.scheme,
            "reading": asdict(self.reading),
        }
        shared |= {"task": self.task, "history": self.history and self.history._asdict()}
        write_container(stream, header | shared, arrays)

    @functools.cached_property
    def _label_array(self) -> Array:
        return np.array(self.labels, object)

    @functools.cached_property
    def legal(self) -> Legal:
        return SpanLabels(self.labels).legal(self.scheme)

    @functools.cached_property
    def _entities(self) -> Entities:
        return Entities(self.labels)

    def _stop_scores(self, sequences: Sequences) -> Array:
        """The finite scores of the step to STOP, for one sequence."""
        return self.chain_weights[1].astype(np.float64)

    def _map_sequences[Result](
        self, answer: Callable[[Batch], list[Result]], X: Any, allowed: Any
    ) -> list[Result]:
        return list(itertools.chain(*self._answers(answer, as_sequences("X", X), allowed)))

    def _answers[Result](
        self, answer: Callable[[Batch], Result], sequences: Sequences, allowed: Any = None
    ) -> list[Result]:
        try:
            if allowed is None:
                return self._map_batches(lambda batch, _: answer(batch), sequences)
            allowed = as_allowed("allowed", allowed, self.labels, sequences.offsets)
            return self._map_restricted(lambda _, given: answer(given), sequences, allowed)
        except NoLegalPathError as error:
            raise dead_end(error) from None

    def _map_restricted[Result](
        self, answer: Callable[[Batch, Batch], Result], sequences: Sequences, allowed: Allowed
    ) -> list[Result]:
        """`answer` takes each batch, and the same with only the allowed labels."""

        def restricted(batch: Batch, first: int) -> Result:
            tokens = slice(*(sequences.offsets[first] + batch.offsets[[0, -1]]))
            return answer(batch, allowed.take(tokens).restrict(batch))

        return self._map_batches(restricted, sequences)

    @classmethod
    @abstractmethod
    def from_file(
        cls, header: dict[str, Any], arrays: dict[str, Array], n_jobs: int | None
    ) -> Self: ...

    @property
    @abstractmethod
    def n_columns(self) -> int:
        """How many columns a training token had."""

    @property
    @abstractmethod
    def kind(self) -> str:
        """The model's name in files and commands, such as "crf" or "hmm"."""

    @property
    @abstractmethod
    def chain_weights(self) -> tuple[Array, Array, Array]:
        """The start, end and transition weights."""

    @abstractmethod
    def _summary(self) -> str: ...

    @abstractmethod
    def _contents(self) -> Contents:
        """What the model file has besides the labels, the scheme and the reading."""

    @abstractmethod
    def _map_batches[Result](self, answer: Answer[Result], sequences: Sequences) -> list[Result]:
        """Score the sequences in consecutive runs. `answer` takes each, and its first's index."""


def trained[Trained: "Tagger"](model: Any, form: type[Trained], kind: str) -> Trained:
    """The tagger for a warm start: from a path, or itself, or from what holds it."""
    if isinstance(model, str | os.PathLike):
        with opened(model) as (header, arrays):
            if header.get("model") != kind:
                raise InputError(f"this model's kind is {header.get('model')!s:.40}, not {kind}")
            return form.from_file(header, arrays, None)
    tagger = getattr(model, "tagger_", model)
    if not isinstance(tagger, form) or tagger.kind != kind:
        raise InputError(f"a warm start needs a trained {kind} or its path, not {model!r:.60}")
    return tagger


def _marginals(batch: Batch, posterior: Posterior) -> Array:
    return np.minimum(posterior.nodes[:, : batch.n_labels], 1, dtype=np.float64)


def log_partitions(batch: Batch) -> Array:
    """-inf where there is no legal path."""
    try:
        return batch.posterior().log_partitions
    except NoLegalPathError:
        if len(batch.offsets) == 2:
            return np.array([-np.inf])
        return np.concatenate([log_partitions(single) for single in batch.sequences()])


def _ranked(batch: Batch, posterior: Posterior, n: int) -> list[tuple[Array, Array]]:
    pairs = zip(batch.nbest(n), posterior.log_partitions, strict=True)
    return [(paths, np.exp(np.minimum(scores - log_z, 0))) for (paths, scores), log_z in pairs]


def _from_bytes(kind: type[Tagger], data: bytes, n_jobs: int | None) -> Tagger:
    return kind.from_file(*read_container(data), n_jobs)
