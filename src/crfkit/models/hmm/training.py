"""Estimating an HMM: by counting where there are labels, and by Baum-Welch where some lack."""

import logging
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from crfkit._native.jit import Array, kernel
from crfkit._native.strings import StringTable
from crfkit._native.threads import run_shares, thread_count
from crfkit.chain.batch import Batch
from crfkit.errors import InputError, counting_from
from crfkit.features.sequences import as_sequences
from crfkit.models.choices import Allowed, explaining_dead_ends
from crfkit.models.examples import (
    Examples,
    check_legal,
    dev_examples,
    sequence_weights,
    training_examples,
)
from crfkit.models.hmm.alphabet import Anchor, Smoother, anchored, normalised
from crfkit.models.hmm.observations import Form
from crfkit.models.hmm.tagger import LogTables, MarkovTagger, Probabilities
from crfkit.models.labels import Labelled
from crfkit.models.schemes import SpanLabels
from crfkit.models.settings import MarkovSettings
from crfkit.models.stopping import EarlyStopping
from crfkit.models.training import Training, follow

MAX_EMISSIONS = 500_000_000

_STEPS = 1000
_TRIAL_STEPS = 20
_STICKINESSES = (0, 10, 0, 10)  # A state that tends to stay shows up a weak, slow signal.
_FEWEST_HIDDEN = 5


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
        # Smoothing is in tokens, so that it is the same whatever unit the weights have.
        weights = weights / np.average(weights, weights=np.diff(sequences.offsets) * (weights > 0))
        self._settings, self._offsets, self._weights = settings, sequences.offsets, weights
        self._gold, self._n_states = gold.ids, len(gold.names)
        self._token_weights = np.repeat(weights, np.diff(self._offsets))
        self._firsts = self._offsets[:-1][np.diff(self._offsets) > 0]
        self.legal = SpanLabels(gold.names).legal(scheme)
        self.n_threads = thread_count(settings.n_jobs)
        self._anchor = earlier if earlier and earlier.is_supervised else None
        self.form = earlier.form if earlier else Form.of(sequences)
        self.rows, self.smoothers = [], list[Smoother | Anchor]()
        for index, column in enumerate(self.form.columns(sequences, is_training=True)):
            known = earlier.alphabets[index].symbols if earlier else StringTable()
            symbols = StringTable.of(known.strings)
            self.rows.append(symbols.add(column))
            if self._anchor:
                table = self._anchor.probabilities.emissions[index]
                self.smoothers.append(Anchor(symbols, self._anchor.alphabets[index], table))
                continue
            counted = self._token_weights > 0, self._token_weights
            frequencies, totals = (np.bincount(self.rows[-1], w, len(symbols)) for w in counted)
            has_suffixes = bool(settings.smoothing) and self.form.kind == "text" and index == 0
            self.smoothers.append(Smoother(symbols, frequencies, totals, has_suffixes))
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

    def _random(self, random: np.random.Generator, stickiness: float) -> _Counts:
        """Each symbol at its frequency, divided at random among the states.

        Random transitions too would often lead to a poor optimum, where states merely alternate.
        """
        start, steps, emissions = self._no_counts()
        for table, rows in zip(emissions, self.rows, strict=True):
            table += random.dirichlet(np.ones(self._n_states), len(table))
            table *= np.bincount(rows, self._token_weights, len(table))[:, None]
        return _Counts(
            start + 1, steps + 1 + stickiness * len(steps) * np.eye(len(steps)), emissions
        )

    def from_random(self) -> Iterator[tuple[Probabilities, float]]:
        """With no limit on the steps, a few starts get some each, and the likeliest goes on."""
        random = np.random.default_rng(self._settings.random_state)
        if self._settings.max_iterations:
            return self.starting_from(self._random(random, 0))

        def trial(stickiness: float) -> tuple[Probabilities, list[float]]:
            iterates = self.starting_from(self._random(random, stickiness))
            return follow(iterates, None, _TRIAL_STEPS, False)

        model, _ = min(map(trial, _STICKINESSES), key=lambda found: found[1][-1])
        return self.baum_welch(model, self.rows)

    def expected(self, tables: LogTables, rows: list[Array]) -> tuple[_Counts, float]:
        """The expected counts, and the negative log-likelihood. `rows` are those of `tables`."""

        def count(_: int, runs: Iterator[slice]) -> tuple[_Counts, float]:
            counts, loss, n = self._no_counts(), 0.0, self._n_states
            for run in runs:
                tokens, weights = slice(*self._offsets[[run.start, run.stop]]), self._weights[run]
                batch = self._batch(tables, rows, run)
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
        start, steps = counts.start + smoothing, counts.transitions + smoothing
        if self._anchor:
            start = anchored(counts.start, self._anchor.probabilities.start)
            steps = anchored(counts.transitions.T, self._anchor.probabilities.transitions.T).T
        start, steps = (
            normalised(start * self.legal.start, 0),
            normalised(steps * self.legal.steps, 1),
        )
        pairs = zip(self.smoothers, counts.emissions, strict=True)
        return Probabilities(start, steps, [s.emissions(table, smoothing) for s, table in pairs])

    def supervised(self) -> Iterator[tuple[Probabilities, float]]:
        counts = self.observed()
        found = self.estimate(counts, float(self._settings.smoothing))
        tables = zip([*counts[:2], *counts.emissions], [*found[:2], *found.emissions], strict=True)
        yield found, -math.fsum(c[c > 0] @ np.log(p[: len(c)][c > 0]) for c, p in tables)

    def starting_from(self, counts: _Counts) -> Iterator[tuple[Probabilities, float]]:
        # Baum-Welch never raises a probability from 0.
        smoothing = float(self._settings.smoothing) or MarkovSettings.smoothing
        return self.baum_welch(self.estimate(counts, smoothing), self.rows)

    def decode(self, model: Probabilities) -> Array:
        """The training tokens' best labels among those allowed."""
        tables, parts = LogTables(model, self.legal), []
        for run in tables.split(self._offsets):
            parts.append(self._batch(tables, self.rows, run).viterbi())
        return np.concatenate(parts)

    def _batch(self, tables: LogTables, rows: list[Array], run: slice) -> Batch:
        batch, tokens = tables.batch(self._offsets, rows, run), self._offsets[[run.start, run.stop]]
        return self._allowed.take(slice(*tokens)).restrict(batch) if self._allowed else batch

    def baum_welch(
        self, first: Probabilities, rows: list[Array]
    ) -> Iterator[tuple[Probabilities, float]]:
        """Yield each model with its negative log-likelihood, until the gains are small and fall."""
        model, previous, gain = first, math.inf, math.inf
        while True:
            counts, loss = self.expected(LogTables(model, self.legal), rows)
            yield model, loss
            # A small gain that grows is the way off a plateau, such as a random start is near.
            earlier_gain, gain = gain, previous - loss
            least = self._settings.tolerance * loss
            if self._settings.tolerance and max(gain, 0) <= max(earlier_gain, 0) <= least:
                return
            model = self.estimate(counts, float(self._settings.smoothing))
            # An earlier model is of other symbols, so its likelihood does not compare.
            previous, rows = loss if rows is self.rows else math.inf, self.rows


def _examples(
    settings: MarkovSettings, X: Any, y: Any, sample_weight: Any, earlier: MarkovTagger | None
) -> Examples:
    if y is not None and earlier:
        raise InputError(
            "an HMM is counted afresh from labels: give it all the data, and no warm start"
        )
    if y is not None:
        examples = training_examples(X, y, sample_weight, settings.scheme, takes_partial=True)
    else:
        sequences = as_sequences("X", X)
        if not (offsets := sequences.offsets)[-1]:
            raise InputError("there are no tokens to learn from")
        if not (earlier or settings.n_states):
            raise InputError("without labels, an HMM needs n_states")
        if str(settings.scheme).upper() not in ("AUTO", str(earlier and earlier.scheme).upper()):
            logging.getLogger("crfkit").warning("Without labels, an HMM has no use for a scheme.")
        names = earlier.labels if earlier else list(range(settings.n_states or 0))
        gold = Labelled(offsets, list(names), np.full(offsets[-1], -1, np.int32))
        weights = sequence_weights(sample_weight, np.diff(offsets))
        examples = Examples(sequences, gold, weights, earlier.scheme if earlier else None, None)
    if settings.n_states not in (None, n_labels := len(examples.gold.names)):
        raise InputError(f"n_states is {settings.n_states}, but there are {n_labels} labels")
    return examples


def _helpful_steps(settings: MarkovSettings, examples: Examples) -> int:
    """The number of steps after which a fifth of the labels, once hidden, is best predicted.

    Run to the end, Baum-Welch bends the states to fit the unlabelled text, away from the labels.
    """
    gold, allowed = examples.gold, examples.allowed
    known = np.flatnonzero(gold.ids >= 0)
    hidden = np.random.default_rng(settings.random_state).permutation(known)[: len(known) // 5]
    if not allowed or len(hidden) < _FEWEST_HIDDEN:
        return _STEPS
    ids, masks = gold.ids.copy(), np.vstack([allowed.masks, np.ones(len(gold.names), bool)])
    fewer = Allowed(masks, allowed.ids.copy())
    ids[hidden], fewer.ids[hidden] = -1, len(allowed.masks)
    learner = _Learner(
        settings, examples._replace(gold=gold._replace(ids=ids), allowed=fewer), None
    )
    most, best = -1, 0
    for step, (model, _) in enumerate(learner.starting_from(learner.observed())):
        if (right := int((learner.decode(model)[hidden] == gold.ids[hidden]).sum())) >= most:
            most, best = right, step
        if step == _STEPS or step - best >= settings.patience:
            break
    return best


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
        check_legal(examples.gold, examples.allowed, learner.legal)
    limit = settings.max_iterations or _STEPS
    if examples.allowed and not (dev or settings.max_iterations):
        limit = _helpful_steps(settings, examples)
    if earlier and earlier.is_supervised and not (dev or settings.max_iterations):
        limit = 1  # It learns the new words. More steps fit the text at the labels' cost.
    if earlier:
        iterates = learner.baum_welch(earlier.probabilities, earlier.rows(examples.sequences))
    elif y is None:
        iterates = learner.from_random()
    elif examples.allowed:
        iterates = learner.starting_from(learner.observed())
    else:
        iterates = learner.supervised()
    alphabets = [smoother.alphabet for smoother in learner.smoothers]
    latest: list[MarkovTagger] = []

    def taggers() -> Iterator[tuple[MarkovTagger, float]]:
        for model, loss in iterates:
            own = earlier.alphabets if earlier and model is earlier.probabilities else alphabets
            parts = learner.form, own, model, earlier.is_supervised if earlier else y is not None
            latest[:] = [MarkovTagger(names, examples.scheme, *parts, n_jobs=settings.n_jobs)]
            yield latest[0], loss

    stopping: EarlyStopping[MarkovTagger] | None = None
    if dev:
        with dev_examples(*dev, names) as (sequences, gold):
            learner.form.columns(sequences, is_training=False)
        stopping = EarlyStopping(
            lambda: [latest[0].annotate(sequences).ids], gold, settings.patience
        )
    tagger, objectives = follow(taggers(), stopping, limit, settings.verbose)
    tagger.succeed(earlier)
    return Training.of(tagger, learner.n_weights, objectives, stopping)
