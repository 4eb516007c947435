"""The tagger whose scores are weighted sums of features: a CRF, a MEMM or a log-linear model."""

import functools
import itertools
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from crfkit._native.jit import Array
from crfkit._native.strings import StringTable
from crfkit._native.threads import map_items, thread_count
from crfkit.chain.batch import Batch
from crfkit.chain.local import normalise
from crfkit.errors import InputError, counting_from, plural, whole_number
from crfkit.features.encoded import split_sequences
from crfkit.features.encoder import Encoder
from crfkit.features.functions import FeatureFunctions, FunctionSource
from crfkit.features.scorer import Chunk, Scorer, Table
from crfkit.features.sequences import Sequences, as_sequences
from crfkit.features.single import SingleTagger
from crfkit.models import linear_storage, named_weights, storage
from crfkit.models.choices import as_allowed
from crfkit.models.rules import Rules
from crfkit.models.schemes import Label, Legal, SpanLabels
from crfkit.models.settings import ALGORITHMS, LinearKind
from crfkit.models.tagger import Answer, Tagger
from crfkit.models.weights import ChainWeights, Momentum

_FEW_TOKENS = 1024  # Waking a thread costs more than it saves on these.


def model_scores(kind: LinearKind, scorer: Scorer, chunk: Chunk, table: Table) -> Batch:
    batch = scorer.scores(chunk, table)
    if kind == "memm":
        normalise(batch)
    return batch


@dataclass(eq=False, repr=False)
class LinearTagger(Tagger):
    linear_kind: LinearKind
    encoder: Encoder
    weights: ChainWeights
    functions: FeatureFunctions = field(default_factory=FeatureFunctions)
    rules: Rules = field(default_factory=Rules)
    algorithm: str = "lbfgs"
    """What trained it, which decides the scale of its weights."""
    momentum: Momentum | None = None
    """Kept from one partial fit to the next, and not saved."""

    @classmethod
    def from_file(
        cls, header: dict[str, Any], arrays: dict[str, Array], n_jobs: int | None
    ) -> Self:
        labels, scheme, shared = storage.labelling(header)
        parts = linear_storage.read(header, arrays, len(labels))
        algorithm = header.get("algorithm", "lbfgs")
        storage.require(algorithm in ALGORITHMS, "algorithm")
        tagger = cls(labels, scheme, header["model"], *parts, algorithm, **shared, n_jobs=n_jobs)
        storage.require(tagger.legal, "rules")  # Working it out checks them.
        return tagger

    def predict(self, X: Any, allowed: Any = None) -> list[list[Any]]:
        # The kernel for one sequence has decoded it too.
        is_one = allowed is None and type(X) is list and len(X) == 1
        if is_one and self._single and (found := self._single.tag(X[0])):
            return [self._label_array[found[1]].tolist()]
        return super().predict(X, allowed)

    def with_functions(self, functions: FunctionSource) -> Self:
        return replace(self, functions=self.functions.bind(functions))

    def with_weights(
        self, functions: Any = None, states: Any = None, transitions: Any = None
    ) -> Self:
        """A copy with some weights set, each kind from a dict like the one that reads it."""
        encoder, weights = self.encoder, self.weights
        if functions is not None:
            weights = named_weights.set_functions(weights, self.functions, functions)
        if states is not None:
            encoder, weights = named_weights.set_states(encoder, weights, self.labels, states)
        if transitions is not None:
            self.rules.check_pins(transitions)
            weights = named_weights.set_transitions(
                self.linear_kind, weights, self.labels, self.legal, transitions
            )
        return replace(self, encoder=encoder, weights=weights, history=None, momentum=None)

    @property
    def kind(self) -> str:
        return self.linear_kind

    @property
    def n_columns(self) -> int:
        return self.encoder.n_columns

    @property
    def attribute_table(self) -> StringTable | None:
        return self.encoder.attributes if self.encoder.kind == "attributes" else None

    @property
    def chain_weights(self) -> tuple[Array, Array, Array]:
        return self.weights.start, self.weights.end, self.weights.transitions

    @functools.cached_property
    def legal(self) -> Legal:
        return self.rules.restrict(SpanLabels(self.labels).legal(self.scheme), self.labels)

    @property
    def function_weights(self) -> dict[str, float]:
        """The weight of each feature function, by name."""
        return dict(zip(self.functions.reads_pair, self.weights.functions.tolist(), strict=True))

    @property
    def state_weights(self) -> dict[tuple[str, Label], float]:
        """The weight of each (attribute, label) that has one."""
        return named_weights.states(self.encoder, self.weights, self.labels)

    def attributes(self, x: Any) -> list[dict[str, float]]:
        """For each token of a sequence, those of its attributes that the model knows."""
        return named_weights.attributes(self.encoder, self.encoder.encode(as_sequences("X", [x])))

    def feature_vector(self, x: Any, y: Any) -> Array:
        """F(y, x): each feature function summed over a labelling, in the order of its weights."""
        sequences, functions = as_sequences("X", [x]), self.functions.bind(None)
        masks, ids = as_allowed("y", [y], self.labels, sequences.offsets)
        if not len(ids) or masks.sum(axis=1).max() > 1:
            raise InputError("y must have one label for each of one or more tokens")
        labels = self.classes_[masks.argmax(axis=1)[ids]].tolist()
        rows = [functions.along(sequences.content[0], labels, i) for i in range(len(ids) + 1)]
        return np.array([sum(row.get(name, 0) for row in rows) for name in functions.reads_pair])

    def top_features(self, n: int = 10) -> dict[Label, list[tuple[str, float]]]:
        top = named_weights.strongest(self.encoder, self.weights, whole_number("n", n, 0))
        if self.kind == "maxent" and len(top) == 2 and not top[0]:  # They share one vector.
            states = self.weights.states._replace(values=-self.weights.states.values)
            opposite = self.weights._replace(states=states, vectors=-self.weights.vectors)
            top[0] = named_weights.strongest(self.encoder, opposite, n)[1]
        return dict(zip(self.labels, top, strict=True))

    def contributions(self, x: Any, path: list[int], token: int) -> dict[str, float]:
        sequences, labels = as_sequences("X", [x]), [self.labels[label] for label in path]
        features = self.encoder.encode(sequences)
        found = named_weights.contributions(self.encoder, self.weights, features, path, token)
        here, ahead = (
            self.functions.along(sequences.content[0], labels, token + i) for i in (0, 1)
        )
        for name, weight in self.function_weights.items():
            step_out = ahead[name] if self.functions.reads_pair[name] else 0
            found[f"{name}()"] = weight * (here[name] + step_out)
        return found

    def __reduce__(self) -> tuple[Any, ...]:
        return (*super().__reduce__(), {"functions": self.functions, "momentum": self.momentum})

    def _summary(self) -> str:
        functions = f", {plural(len(self.functions), 'feature function')}" if self.functions else ""
        return f"{len(self.encoder.attributes):,} attributes{functions}"

    def _contents(self) -> storage.Contents:
        header, arrays = linear_storage.contents(
            self.linear_kind, self.encoder, self.weights, self.functions, self.rules
        )
        return header | {"algorithm": self.algorithm}, arrays

    def _stop_scores(self, sequences: Sequences) -> Array:
        scores, length = super()._stop_scores(sequences), int(sequences.offsets[-1])
        for index, label in enumerate(self.labels if self.functions else ()):
            values = self.functions.along(sequences.content[0], [label] * length, length)
            scores[index] += sum(self.function_weights[name] * values[name] for name in values)
        return scores

    @functools.cached_property
    def scoring(self) -> tuple[Scorer, Table]:
        return self.weights.to_table(self.legal)

    @functools.cached_property
    def _single(self) -> SingleTagger | None:
        scorer, table = self.scoring
        is_plain = self.kind != "memm" and not self.functions
        is_suited = is_plain and SingleTagger.suits(self.encoder, scorer)
        return SingleTagger(self.encoder, scorer, table) if is_suited else None

    def _map_batches[Result](self, answer: Answer[Result], sequences: Sequences) -> list[Result]:
        (scorer, table), (offsets, content) = self.scoring, sequences
        is_one = type(content) is list and len(content) == 1
        if is_one and self._single and (found := self._single.tag(content[0])):
            return [answer(Batch(offsets, found[0], table.transitions[None], scorer.tile), 0)]

        def answer_all(part: Sequences, first: int) -> list[Result]:
            features = self.functions.added_to(self.encoder.encode(part), part, self.labels)
            results = []
            for run in scorer.split(features):
                batch = model_scores(self.linear_kind, scorer, scorer.chunk(features, run), table)
                with counting_from(run.start):
                    results.append(answer(batch, first + run.start))
            return results

        def answer_run(run: slice) -> list[Result]:
            with counting_from(run.start):
                return answer_all(sequences.part(run), run.start)

        n_tokens = int(offsets[-1])
        if n_tokens <= _FEW_TOKENS:
            return answer_all(sequences, 0)
        # Feature functions hold the GIL, and need not be safe to call from two threads.
        n_threads = 1 if self.functions else thread_count(self.n_jobs)
        size = min(self.encoder.batch_tokens, max(_FEW_TOKENS, n_tokens // n_threads + 1))
        runs = split_sequences(offsets, size, n_threads)
        return list(itertools.chain(*map_items(answer_run, runs, n_threads)))
