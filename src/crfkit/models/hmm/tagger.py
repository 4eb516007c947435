"""A trained HMM as a `Tagger`. Its chain's scores are log p(x, y), so that Z is p(x)."""

import functools
import itertools
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, get_args

import numpy as np

from crfkit import chain
from crfkit._native.jit import Array
from crfkit._native.threads import map_items, thread_count
from crfkit._native.vectors import aligned_empty, padding
from crfkit.chain.batch import Batch
from crfkit.errors import counting_from, whole_number
from crfkit.features.encoded import split_sequences
from crfkit.features.sequences import Sequences, as_sequences
from crfkit.models import storage
from crfkit.models.hmm.alphabet import Alphabet, normalised
from crfkit.models.hmm.observations import Form, SymbolKind
from crfkit.models.labels import unflatten
from crfkit.models.schemes import Label, Legal
from crfkit.models.tagger import Answer, Tagger, log_partitions

_RUN_CELLS = 131_072  # Scores that stay in the second-level cache.
_FEW_TOKENS = 4096


class Probabilities(NamedTuple):
    start: Array
    transitions: Array
    emissions: list[Array]
    """For each column, (rows of its alphabet, K)."""


class LogTables:
    """The probabilities' logarithms, laid out for the chain's kernels."""

    def __init__(self, probabilities: Probabilities, legal: Legal) -> None:
        start, steps, emissions = probabilities
        self._width, self.tile = padding(len(start))
        start, steps = np.where(legal.start, start, 0), np.where(legal.steps, steps, 0)
        self._start, self._end = self._logs(start), self._logs(legal.end)
        self._steps, self._emissions = self._logs(steps[None]), list(map(self._logs, emissions))

    def _logs(self, probabilities: Array) -> Array:
        logs = aligned_empty((*probabilities.shape[:-1], self._width))
        logs.fill(0)
        logs[..., : probabilities.shape[-1]] = probabilities
        with np.errstate(divide="ignore"):
            return np.log(logs, out=logs)

    def split(self, offsets: Array, multiple: int = 1) -> list[slice]:
        return split_sequences(offsets, max(_RUN_CELLS // self._width, 128), multiple)

    def batch(self, offsets: Array, rows: list[Array], run: slice) -> Batch:
        """The scores of a run of sequences, whose tokens have these rows in each column."""
        first, last = offsets[run.start], offsets[run.stop]
        scores = self._emissions[0].take(rows[0][first:last], axis=0)
        for table, column in zip(self._emissions[1:], rows[1:], strict=True):
            scores += table.take(column[first:last], axis=0)
        batch = Batch(offsets[run.start : run.stop + 1] - first, scores, self._steps, self.tile)
        batch.add_boundaries(self._start, self._end)
        return batch


class Sample(NamedTuple):
    X: list[list[Any]]
    y: list[list[Any]]


@dataclass(eq=False, repr=False)
class MarkovTagger(Tagger):
    form: Form
    alphabets: list[Alphabet]
    probabilities: Probabilities
    is_supervised: bool = False
    """Whether labels taught it what its states mean, which further training is to keep."""

    def log_likelihood(self, X: Any) -> Array:
        """log p(x) for each sequence, given its length."""
        return np.concatenate(self._answers(log_partitions, as_sequences("X", X)))

    def sample(self, length: int, n: int = 1, seed: Any = None) -> Sample:
        """n sequences of known symbols, and their states."""
        length, n = whole_number("length", length, 1), whole_number("n", n, 0)
        random = np.random.default_rng(seed)
        start, end, steps = self.legal.scores(*self.chain_weights)
        nothing = np.zeros((length, len(start)))
        states = chain.sample(nothing, steps, start, end, n=n, seed=random).ravel()
        columns = []
        for alphabet, table in zip(self.alphabets, self.probabilities.emissions, strict=True):
            known, symbols = normalised(table[: len(alphabet.symbols)], 0), np.empty_like(states)
            for state, p in enumerate(known.T.astype(np.float64)):
                places = np.flatnonzero(states == state)
                symbols[places] = random.choice(len(p), len(places), p=p / p.sum())
            columns.append(alphabet.symbols.strings.take(symbols).tolist())
        offsets = np.arange(n + 1) * length
        tokens, labels = self.form.tokens(columns), self.classes_[states].tolist()
        return Sample(unflatten(tokens, offsets), unflatten(labels, offsets))

    def top_features(self, n: int = 10) -> dict[Label, list[tuple[str, float]]]:
        """Each state's likeliest symbols in the first column, with their probabilities."""
        symbols = self.alphabets[0].symbols
        table = self.probabilities.emissions[0][: len(symbols)]
        best = np.argsort(-table, axis=0, kind="stable")[: whole_number("n", n, 0)].T
        return {
            label: list(
                zip(symbols.strings.take(rows).tolist(), table[rows, k].tolist(), strict=True)
            )
            for k, (label, rows) in enumerate(zip(self.labels, best, strict=True))
        }

    def contributions(self, x: Any, path: list[int], token: int) -> dict[str, float]:
        found, columns = {}, self.form.columns(as_sequences("X", [x]), is_training=False)
        for index, (alphabet, column) in enumerate(zip(self.alphabets, columns, strict=True)):
            cell = column.take([token])
            row = alphabet.rows(cell)[0]
            name = f"{self.form.keys[index] if self.form.keys else index}:{cell.tolist()[0]}"
            name += " (unknown)" * int(row >= len(alphabet.symbols))
            found[name] = float(np.log(self.probabilities.emissions[index][row, path[token]]))
        return found

    @classmethod
    def from_file(
        cls, header: dict[str, Any], arrays: dict[str, Array], n_jobs: int | None
    ) -> Self:
        def probabilities(name: str, axis: int, *shape: int) -> Array:
            values = storage.floats(arrays, name, *shape)
            storage.require(
                values.min() >= 0 and np.allclose(values.sum(axis, float), 1, 0, 1e-3), name
            )
            return values

        labels, scheme, shared = storage.labelling(header)
        form = Form(header["input"], header["columns"], tuple(header["keys"]))
        n_states = len(labels)
        storage.require(form.kind in get_args(SymbolKind.__value__), "input")
        storage.require(storage.is_count(form.n_columns) and form.n_columns, "columns")
        storage.require(set(map(type, form.keys)) <= {str}, "keys")
        storage.require(len(form.keys) == form.n_columns * (form.kind == "dicts"), "keys")
        alphabets, emissions = [], []
        for column in range(form.n_columns):
            tables = [storage.string_table(arrays, f"{part}_{column}") for part in Alphabet._fields]
            storage.require(all(tables), "symbols")
            if form.kind == "integers":
                storage.require(all(map(str.isdecimal, tables[0].strings.tolist())), "symbols")
            alphabets.append(Alphabet(*tables))
            emissions.append(
                probabilities(f"emissions_{column}", 0, alphabets[-1].n_rows, n_states)
            )
        start = probabilities("start", 0, n_states)
        steps = probabilities("transitions", 1, n_states, n_states)
        was_counted = bool(shared["history"]) and len(shared["history"].objectives) == 1
        is_supervised = bool(header.get("supervised", was_counted))
        parts = form, alphabets, Probabilities(start, steps, emissions), is_supervised
        return cls(labels, scheme, *parts, **shared, n_jobs=n_jobs)

    @property
    def kind(self) -> str:
        return "hmm"

    @property
    def n_columns(self) -> int:
        return self.form.n_columns

    @property
    def chain_weights(self) -> tuple[Array, Array, Array]:
        start, steps, _ = self.probabilities
        with np.errstate(divide="ignore"):
            return np.log(start), np.zeros_like(start), np.log(steps)

    def _summary(self) -> str:
        return f"{len(self.alphabets[0].symbols):,} symbols"

    def _contents(self) -> storage.Contents:
        (kind, n_columns, keys), (start, steps, emissions) = self.form, self.probabilities
        arrays = {"start": start, "transitions": steps}
        for column, alphabet in enumerate(self.alphabets):
            for part, table in alphabet._asdict().items():
                arrays |= storage.string_arrays(f"{part}_{column}", table)
            arrays[f"emissions_{column}"] = emissions[column]
        header = {"model": self.kind, "input": kind, "columns": n_columns, "keys": keys}
        return header | {"supervised": self.is_supervised}, arrays

    @functools.cached_property
    def _tables(self) -> LogTables:
        return LogTables(self.probabilities, self.legal)

    def rows(self, sequences: Sequences) -> list[Array]:
        if not sequences.offsets[-1]:
            return [np.empty(0, np.int32)] * self.n_columns
        columns = self.form.columns(sequences, is_training=False)
        return list(itertools.starmap(Alphabet.rows, zip(self.alphabets, columns, strict=True)))

    def _map_batches[Result](self, answer: Answer[Result], sequences: Sequences) -> list[Result]:
        offsets, rows, tables = sequences.offsets, self.rows(sequences), self._tables

        def answer_run(run: slice) -> Result:
            with counting_from(run.start):
                return answer(tables.batch(offsets, rows, run), run.start)

        n_threads = thread_count(self.n_jobs) if offsets[-1] > _FEW_TOKENS else 1
        return map_items(answer_run, tables.split(offsets, n_threads), n_threads)
