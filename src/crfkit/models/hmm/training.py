"""Estimating an HMM: by counting where there are labels, and by Baum-Welch where some lack."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from crfkit._native.jit import Array, kernel
from crfkit._native.strings import StringTable
from crfkit._native.threads import run_shares, thread_count
from crfkit.errors import InputError, counting_from
from crfkit.features.sequences import as_sequences
from crfkit.models.choices import Allowed, as_allowed, explaining_dead_ends
from crfkit.models.examples import (
    Examples,
    check_legal,
    dev_examples,
    sequence_weights,
    training_examples,
)
from crfkit.models.hmm.alphabet import Smoother, normalised
from crfkit.models.hmm.observations import Form
from crfkit.models.hmm.tagger import LogTables, MarkovTagger, Probabilities
from crfkit.models.labels import Labelled
from crfkit.models.schemes import SpanLabels
from crfkit.models.settings import MarkovSettings
from crfkit.models.stopping import EarlyStopping
from crfkit.models.training import Training, follow

MAX_EMISSIONS = 500_000_000


class _Counts(NamedTuple):
    start: Array
    transitions: Array
    emissions: list[Array]


@kernel
def _add_rows(rows: Array, nodes: Array, counts: Array) -> None:
    for t in range(len(rows)):
        target, source = counts[rows[t]], nodes[t]
        for state in range(len(target)):
            target[state] += source[state]


class _Learner:
    def __init__(
        self, settings: MarkovSettings, examples: Examples, earlier: MarkovTagger | None
    ) -> None:
        sequences, gold, weights, scheme, self._allowed = examples
        self._settings, self._offsets, self._weights = settings, sequences.offsets, weights
        self._gold, self._n_states = gold.ids, len(gold.names)
        self._token_weights = np.repeat(weights, np.diff(self._offsets))
        self._firsts = self._offsets[:-1][np.diff(self._offsets) > 0]
        self.legal = SpanLabels(gold.names).legal(scheme)
        self.n_threads = thread_count(settings.n_jobs)
        self.form = earlier.form if earlier else Form.of(sequences)
        self.rows, self.smoothers = [], []
        for index, column in enumerate(self.form.columns(sequences, is_training=True)):
            known = earlier.alphabets[index].symbols if earlier else StringTable()
            symbols = StringTable.of(known.strings)
            self.rows.append(symbols.add(column))
            frequencies = np.bincount(self.rows[-1], self._token_weights, len(symbols))
            has_suffixes = bool(settings.smoothing) and self.form.kind == "text" and index == 0
            self.smoothers.append(Smoother(symbols, frequencies, has_suffixes))
        self.n_weights = self._n_states * (
            1 + self._n_states + sum(smoother.alphabet.n_rows for smoother in self.smoothers)
        )
        if self.n_weights > MAX_EMISSIONS:
            raise InputError(
                f"the HMM needs {self.n_weights:,} probabilities, "
                f"and the limit is {MAX_EMISSIONS:,}"
            )

    def _no_counts(self) -> _Counts:
        n = self._n_states
        emissions = [np.zeros((len(s.alphabet.symbols), n)) for s in self.smoothers]
        return _Counts(np.zeros(n), np.zeros((n, n)), emissions)

    def observed(self) -> _Counts:
        """The counts of what is labelled. A set of labels shares its token, and None has no say."""
        counts, gold, weights = self._no_counts(), self._gold, self._token_weights
        known, steps = np.flatnonzero(gold >= 0), (gold >= 0) & (np.roll(gold, 1) >= 0)
        steps[self._firsts], firsts = False, self._firsts[gold[self._firsts] >= 0]
        np.add.at(counts.start, gold[firsts], weights[firsts])
        np.add.at(counts.transitions, (np.roll(gold, 1)[steps], gold[steps]), weights[steps])
        states, shares = gold[known], weights[known]
        if self._allowed:
            masks, ids = self._allowed
            known = np.flatnonzero(self._allowed.is_informative | (gold >= 0))
            which, states = masks[ids[known]].nonzero()
            known = known[which]
            shares = weights[known] / masks.sum(axis=1)[ids[known]]
        for table, rows in zip(counts.emissions, self.rows, strict=True):
            np.add.at(table.ravel(), rows[known].astype(np.intp) * self._n_states + states, shares)
        return counts

    def random(self) -> _Counts:
        """Each symbol at its frequency, divided at random among the states.

        Random transitions too would often lead to a poor optimum, where states merely alternate.
        """
        random, (start, steps, emissions) = (
            np.random.default_rng(self._settings.random_state),
            self._no_counts(),
        )
        for table, rows in zip(emissions, self.rows, strict=True):
            table += random.dirichlet(np.ones(self._n_states), len(table))
            table *= np.bincount(rows, self._token_weights, len(table))[:, None]
        return _Counts(start + 1, steps + 1, emissions)

    def expected(self, tables: LogTables, rows: list[Array]) -> tuple[_Counts, float]:
        """The expected counts, and the negative log-likelihood. `rows` are those of `tables`."""

        def count(_: int, runs: Iterator[slice]) -> tuple[_Counts, float]:
            counts, loss, n = self._no_counts(), 0.0, self._n_states
            for run in runs:
                tokens, weights = slice(*self._offsets[[run.start, run.stop]]), self._weights[run]
                batch = tables.batch(self._offsets, rows, run)
                batch = self._allowed.take(tokens).restrict(batch) if self._allowed else batch
                with counting_from(run.start), explaining_dead_ends():
                    log_partitions, nodes, edges = batch.posterior("sum", weights)
                loss -= float((weights * log_partitions).sum())
                counts.start[:] += nodes[np.unique(batch.offsets)[:-1], :n].sum(0, np.float64)
                counts.transitions[:] += edges[0, :, :n]
                for table, column in zip(counts.emissions, self.rows, strict=True):
                    _add_rows(column[tokens], nodes, table)
            return counts, loss

        runs = tables.split(self._offsets, self.n_threads)
        (total, *others), losses = zip(*run_shares(count, runs, self.n_threads), strict=True)
        for other in others:
            for mine, theirs in zip(*([*c[:2], *c.emissions] for c in (total, other)), strict=True):
                mine += theirs
        return total, sum(losses)

    def estimate(self, counts: _Counts, smoothing: float) -> Probabilities:
        start = normalised((counts.start + smoothing) * self.legal.start, 0)
        steps = normalised((counts.transitions + smoothing) * self.legal.steps, 1)
        pairs = zip(self.smoothers, counts.emissions, strict=True)
        return Probabilities(start, steps, [s.emissions(table, smoothing) for s, table in pairs])

    def supervised(self) -> Iterator[tuple[Probabilities, float]]:
        counts = self.observed()
        found = self.estimate(counts, float(self._settings.smoothing))
        tables = zip([*counts[:2], *counts.emissions], [*found[:2], *found.emissions], strict=True)
        yield found, -math.fsum(c[c > 0] @ np.log(p[: len(c)][c > 0]) for c, p in tables)

    def baum_welch(
        self, first: Probabilities, rows: list[Array]
    ) -> Iterator[tuple[Probabilities, float]]:
        """Yield each model with its negative log-likelihood, until a step gains too little."""
        model, previous, settings = first, math.inf, self._settings
        for iteration in itertools.count():
            counts, loss = self.expected(LogTables(model, self.legal), rows)
            yield model, loss
            # The first model may be of other symbols, and then its likelihood does not compare.
            if iteration > 1 and settings.tolerance and previous - loss < settings.tolerance * loss:
                return
            model, previous, rows = (
                self.estimate(counts, float(settings.smoothing)),
                loss,
                self.rows,
            )


def _examples(
    settings: MarkovSettings, X: Any, y: Any, sample_weight: Any, earlier: MarkovTagger | None
) -> Examples:
    if y is not None and not earlier:
        examples = training_examples(X, y, sample_weight, settings.scheme, takes_partial=True)
    else:
        sequences = as_sequences("X", X)
        if not (offsets := sequences.offsets)[-1]:
            raise InputError("there are no tokens to learn from")
        if not (earlier or settings.n_states):
            raise InputError("without labels, an HMM needs n_states")
        names = earlier.labels if earlier else list(range(settings.n_states or 0))
        gold = Labelled(offsets, list(names), np.full(offsets[-1], -1, np.int32))
        allowed: Allowed | None = None if y is None else as_allowed("y", y, names, offsets)
        weights = sequence_weights(sample_weight, np.diff(offsets))
        examples = Examples(sequences, gold, weights, earlier.scheme if earlier else None, allowed)
    if settings.n_states not in (None, n_labels := len(examples.gold.names)):
        raise InputError(f"n_states is {settings.n_states}, but there are {n_labels} labels")
    return examples


def train(
    settings: MarkovSettings,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    dev: tuple[Any, Any] | None = None,
    earlier: MarkovTagger | None = None,
) -> Training:
    examples = _examples(settings, X, y, sample_weight, earlier)
    learner, names = _Learner(settings, examples, earlier), examples.gold.names
    if examples.allowed:
        check_legal(examples, learner.legal)
    if earlier:
        iterates = learner.baum_welch(earlier.probabilities, earlier.rows(examples.sequences))
    elif y is None or examples.allowed:
        counts = learner.random() if y is None else learner.observed()
        # Baum-Welch never raises a probability from 0.
        smoothing = float(settings.smoothing) or MarkovSettings.smoothing
        iterates = learner.baum_welch(learner.estimate(counts, smoothing), learner.rows)
    else:
        iterates = learner.supervised()
    alphabets = [smoother.alphabet for smoother in learner.smoothers]
    latest: list[MarkovTagger] = []

    def taggers() -> Iterator[tuple[MarkovTagger, float]]:
        for model, loss in iterates:
            own = earlier.alphabets if earlier and model is earlier.probabilities else alphabets
            parts = learner.form, own, model
            latest[:] = [MarkovTagger(names, examples.scheme, *parts, n_jobs=settings.n_jobs)]
            yield latest[0], loss

    stopping: EarlyStopping[MarkovTagger] | None = None
    if dev:
        with dev_examples(*dev, names) as (sequences, gold):
            learner.form.columns(sequences, is_training=False)
        stopping = EarlyStopping(
            lambda: [latest[0].annotate(sequences).ids], gold, settings.patience
        )
    tagger, objectives = follow(taggers(), stopping, settings.max_iterations, settings.verbose)
    if earlier:
        tagger.task, tagger.reading = earlier.task, earlier.reading
    return Training.of(tagger, learner.n_weights, objectives, stopping)
