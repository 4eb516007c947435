"""Trainers that learn from wrong labellings: the perceptron, passive-aggressive and AROW.

Each tags a sequence and, if n labels are wrong, adds tau * v * d to the weights. d is the gold
labelling's features less the predicted one's, v is each weight's variance, and m is by how much
the predicted labelling outscores the gold one:

    perceptron           tau = 1                                    v = 1
    passive-aggressive   tau = min(C, (m + sqrt(n)) / sum(v d²))    v = 1
    AROW                 tau = (m + n) / (1 + sum(v d²))            then 1 / v grows by d²

The model is the average of the weights after every sequence. A `Variant` can leave that out, put 1
for sqrt(n), or add a slack to passive-aggressive's divisor.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from crfkit._native.jit import Array, kernel, step
from crfkit._native.products import add_product
from crfkit._native.store import Store
from crfkit._native.vectors import Tile, aligned_empty
from crfkit.chain.paths import add_boundaries, path_scores, viterbi
from crfkit.features.linear import Plan, apply_plan
from crfkit.models.design import Design
from crfkit.models.objective import LocalCorpus
from crfkit.models.pieces import Piece, make_pieces
from crfkit.models.problem import Problem
from crfkit.models.settings import Settings
from crfkit.models.weights import Momentum
from crfkit.optimize import Iterate, Snapshot

_WATCH, _PERCEPTRON, _PASSIVE_AGGRESSIVE, _AROW = range(4)
_SAVED = ("table", "variances", "sums")
_RULES = {"ap": _PERCEPTRON, "pa": _PASSIVE_AGGRESSIVE, "arow": _AROW}


@step
def _apply_part(
    plan: Any, first: int, last: int, table: Array, base: Array, scores: Array, tile: Tile
) -> None:
    """`apply_plan` for some of a plan's tokens. Rows count from the first, and pairs do not."""
    row_offsets, rows, row_values, cells, slots, pair_values, pair_offsets = plan
    low, high = pair_offsets[first], pair_offsets[last]
    for is_pairs in range(2):
        pairs = slice(low, high if is_pairs else low)
        apply_plan(
            row_offsets[first : first + 1 if is_pairs else last + 1],
            rows,
            row_values,
            cells[pairs],
            slots[pairs],
            pair_values[pairs],
            table,
            base,
            scores[0 if is_pairs else first * len(base) :],
            tile,
        )


@step
def _note(slot: Any, value: float, difference: Array, touched: Array, count: int) -> int:
    difference[slot] += value
    touched[count] = slot
    return count + 1


@kernel
def _note_cell(
    plan: Any,
    t: int,
    cell: Any,
    row_size: int,
    sign: int,
    difference: Array,
    touched: Array,
    count: int,
) -> int:
    """Add to `difference` the features that one of a token's scores sums."""
    row_offsets, rows, row_values, cells, slots, pair_values, pair_offsets = plan
    for i in range(row_offsets[t], row_offsets[t + 1]):
        value = sign * (row_values[i] if len(row_values) else 1.0)
        count = _note(rows[i] + cell, value, difference, touched, count)
    for i in range(pair_offsets[t], pair_offsets[t + 1]):
        if cells[i] == t * row_size + cell:
            value = sign * (pair_values[i] if len(pair_values) else 1.0)
            count = _note(np.int64(slots[i]), value, difference, touched, count)
    return count


@kernel
def _note_difference(
    inputs: Any, first: int, last: int, paths: Any, cells: Any, difference: Array, touched: Array
) -> int:
    """Fill d where the gold and predicted paths differ. Return how many slots that touched."""
    states, edges, vectors, has_edges = inputs
    _, _, start, end, transitions, vector_cells, _ = cells
    (gold, predicted), count, width = paths, 0, len(start)
    for t in range(first, last):
        is_wrong = gold[t] != predicted[t]
        step_is_wrong = t > first and (is_wrong or gold[t - 1] != predicted[t - 1])
        for which in range(2 * (is_wrong or step_is_wrong)):
            path, sign = paths[which], 1 - 2 * which
            label = np.int64(path[t])
            if is_wrong:
                count = _note_cell(states, t, label, width, sign, difference, touched, count)
                for i in range(vectors.shape[1]):
                    value = sign * vectors[t, i]
                    count = _note(vector_cells[i, label], value, difference, touched, count)
                if t == first:
                    count = _note(start[label], sign, difference, touched, count)
                if t == last - 1:
                    count = _note(end[label], sign, difference, touched, count)
            if step_is_wrong:
                count = _note(transitions[path[t - 1], label], sign, difference, touched, count)
                if has_edges:
                    cell, size = path[t - 1] * width + label, len(transitions) * width
                    count = _note_cell(edges, t, cell, size, sign, difference, touched, count)
    return count


@kernel
def _update(
    rule: int,
    limits: tuple[float, float, float],
    margin: float,
    n_wrong: int,
    weight: float,
    clock: int,
    touched: Array,
    changes: Array,
    state: Any,
) -> None:
    table, variances, difference, sums = state
    norm = 0.0
    for i in range(len(touched)):  # A slot that comes again finds 0.
        changes[i], difference[touched[i]] = difference[touched[i]], 0
        norm += variances[touched[i]] * changes[i] ** 2
    tau = weight
    if rule == _PASSIVE_AGGRESSIVE:
        aggressiveness, slack, power = limits
        tau = min(aggressiveness * weight, (margin + n_wrong**power) / (norm + slack + 1e-300))
    elif rule == _AROW:
        tau = (margin + n_wrong) / (1 / weight + norm)
    for i in range(len(touched)):
        slot = touched[i]
        change = tau * variances[slot] * changes[i]
        table[slot] += change
        sums[slot] += clock * change
        if rule == _AROW:
            variances[slot] /= 1 + weight * variances[slot] * changes[i] ** 2


@kernel
def _learn(
    rule: int,
    limits: tuple[float, float, float],
    clock: int,
    order: Array,
    offsets: Array,
    gold: Array,
    weights: Array,
    inputs: Any,
    table: Any,
    cells: Any,
    state: Any,
    work: Any,
    tile: Tile,
) -> float:
    """Go through some sequences in `order`, and return the weighted number of wrong labels."""
    states, edges, vectors, has_edges = inputs
    flat, base, start, end, shared, vector_weights = table
    emissions, flat_emissions, steps, flat_steps, prefixes, predicted, touched, changes = work
    total = 0.0
    for rank in range(len(order)):
        bounds, weight = offsets[order[rank] : order[rank] + 2], weights[order[rank]]
        first, last = bounds[0], bounds[1]
        _apply_part(states, first, last, flat, base, flat_emissions, tile)
        if vectors.shape[1]:
            rows, n_rows = slice(first, last), last - first
            add_product(
                vectors[rows], vector_weights, emissions[rows], n_rows, vectors.shape[1], tile
            )
        if has_edges:
            _apply_part(edges, first, last, flat, shared, flat_steps, tile)
        add_boundaries(bounds, emissions, start, end)
        viterbi(bounds, emissions, steps, prefixes, predicted, tile)
        n_wrong = 0
        for t in range(first, last):
            n_wrong += gold[t] != predicted[t]
        total += weight * n_wrong
        if n_wrong and weight and rule != _WATCH:
            path_scores(bounds, emissions, steps, gold, changes)
            path_scores(bounds, emissions, steps, predicted, changes[1:])
            margin = max(changes[1] - changes[0], 0.0)
            count = _note_difference(
                inputs, first, last, (gold, predicted), cells, state[2], touched
            )
            _update(
                rule,
                limits,
                margin,
                n_wrong,
                weight,
                clock + rank,
                touched[:count],
                changes,
                state,
            )
    return total


def _by_token(plan: Plan, row_size: int, store: Store) -> tuple[Array, ...]:
    """The plan, and where each token's pairs start."""
    return *plan, store.keep(
        (plan.cells // row_size).searchsorted(np.arange(len(plan.row_offsets)))
    )


def _perceptron_step(design: Design) -> float:
    """1, but no more than an earlier model's usual weight, which larger steps would drown."""
    if design.momentum or not design.earlier:
        return design.momentum.step if design.momentum else 1.0
    old = design.earlier.weights
    sizes = np.abs(np.concatenate([old.states.values, old.vectors.ravel(), old.functions]))
    return min(1.0, float(np.median(sizes[sizes > 0]))) if sizes.any() else 1.0


class _Learner:
    def __init__(self, problem: Problem, corpus: LocalCorpus, settings: Settings) -> None:
        self._problem, (slack, is_sensitive, self._is_averaged) = problem, settings.variant
        self._limits = float(settings.aggressiveness), float(slack), 0.5 * is_sensitive
        self._random, self._pieces = np.random.default_rng(settings.random_state), list[Piece]()
        self._scorer, self._table, self._slots = scorer, _, slots = problem.whole_table
        # Shuffled once here, then the pieces and each one's sequences are shuffled in every epoch.
        for data in corpus.shuffled(self._random):
            self._pieces += make_pieces(
                "crf", scorer, data, scorer.split(data.features), corpus.store
            )
        self._inputs = [self._inputs_of(piece, corpus.store) for piece in self._pieces]
        variances, difference = np.zeros((2, scorer.size), np.float32)
        self._step = _perceptron_step(problem.design)
        first = {"ap": self._step, "pa": 1, "arow": settings.variance}
        variances[slots] = first[settings.algorithm]
        self._sums = np.zeros(scorer.size)
        """Each change times the sequences before it, which is what the average lacks."""
        self._state = self._table.flat, variances, difference, self._sums
        self._clock, self._first_variance = 0, variances[slots]
        if momentum := problem.design.momentum:
            lead, self._clock = problem.free_part(momentum.lead), momentum.n_sequences
            self._table.flat[slots] += lead
            self._sums[slots] = lead * float(self._clock)
            variances[slots] /= 1 + self._first_variance * problem.free_part(momentum.certainty)

    def state(self) -> dict[str, Any]:
        plain = {"clock": self._clock, "random": self._random.bit_generator.state}
        return plain | dict(zip(_SAVED, self._arrays(), strict=True))

    def restore(self, state: dict[str, Any]) -> None:
        self._clock, self._random.bit_generator.state = state["clock"], state["random"]
        for name, array in zip(_SAVED, self._arrays(), strict=True):
            array[:] = state[name]

    def _arrays(self) -> tuple[Array, ...]:
        return (
            self._table.flat,
            self._state[1],
            self._sums.view(np.uint32),
        )  # Files hold no float64.

    def momentum(self) -> Momentum:
        problem = self._problem
        certainty = 1 / self._state[1][self._slots] - 1 / self._first_variance
        return Momentum(
            problem.named(self._lead()), problem.named(certainty), self._clock, self._step
        )

    def _lead(self) -> Array:
        return np.asarray(self._sums[self._slots] / max(self._clock, 1), np.float32)

    def epoch(self, rule: int) -> float:
        flat, base, start, end, transitions, vectors, _ = self._table
        table = flat, base, start, end, transitions.ravel(), vectors
        scorer, total = self._scorer, 0.0
        cells, work = tuple(scorer.dense_slots()), self._work()
        for index in self._random.permutation(len(self._pieces)).tolist():
            chunk, labels, weights, _ = self._pieces[index]
            total += _learn(
                rule,
                self._limits,
                self._clock,
                self._random.permutation(len(weights)),
                chunk.offsets,
                labels,
                weights,
                self._inputs[index],
                table,
                cells,
                self._state,
                work,
                scorer.tile,
            )
            self._clock += len(weights) * (rule != _WATCH)
        return total

    def average(self) -> Array:
        latest = self._problem.weights_in(self._table.flat)
        return latest - self._lead() if self._is_averaged else latest

    def _inputs_of(self, piece: Piece, store: Store) -> tuple[Any, ...]:
        (_, states, edges, vectors), scorer = piece.chunk, self._scorer
        steps = _by_token(edges or Plan.empty(0), scorer.width * scorer.n_labels, store)
        return _by_token(states, scorer.width, store), steps, vectors, edges is not None

    def _work(self) -> tuple[Array, ...]:
        """Room for the largest piece."""
        scorer, chunks = self._scorer, [piece.chunk for piece in self._pieces]
        n_tokens = max(2, *(len(chunk.vectors) for chunk in chunks))
        emissions, prefixes = aligned_empty((2, n_tokens, scorer.width))
        steps = self._table.transitions[None]
        if chunks[0].edges:
            steps = aligned_empty((n_tokens, scorer.n_labels, scorer.width))
        room = 2 * max(
            sum(len(plan.rows) + len(plan.cells) for plan in (states, edges) if plan)
            + vectors.size
            + 3 * len(vectors)
            for _, states, edges, vectors in chunks
        )
        scores = emissions, emissions.ravel(), steps, steps.ravel(), prefixes
        return *scores, np.empty(n_tokens, np.int32), np.empty(room, np.uint32), np.empty(room)


def learn(
    problem: Problem, corpus: LocalCorpus, settings: Settings, snapshot: Snapshot
) -> Iterator[Iterate]:
    """Yield the first weights, then each epoch's.

    The objective is the number of wrong labels that the epoch met.
    """
    learner = _Learner(problem, corpus, settings)
    if saved := snapshot.exchange(learner.state):
        learner.restore(saved)
    n_wrong = saved["objectives"][-1] if saved else learner.epoch(_WATCH)
    yield Iterate(learner.average(), n_wrong)
    while True:
        n_wrong = learner.epoch(_RULES[settings.algorithm])
        if problem.design.is_partial:
            problem.momentum = learner.momentum()
        yield Iterate(learner.average(), n_wrong)
