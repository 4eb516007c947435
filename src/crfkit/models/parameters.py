"""Which weights a linear model is free to learn from some data, and the step that suits each."""

from typing import NamedTuple

import numpy as np

from crfkit._native.jit import Array
from crfkit.features.scorer import Table
from crfkit.features.support import Support, check_size
from crfkit.models.design import Design
from crfkit.models.settings import BY_LIKELIHOOD, Settings
from crfkit.models.tally import Tally, Totals
from crfkit.models.weights import ChainWeights, SparseWeights


class Parameters(NamedTuple):
    """The flat vector has the free weights of no attribute, and then the states' and edges'."""

    weights: ChainWeights
    """The first ones, with a place for each free one."""
    dense_slots: Array
    """Where those of no attribute sit in a table."""
    learned: list[Array] | None
    """For the states and any edges, whether each attribute's weights are free. None if all are."""
    scale: Array
    n_unpenalised: int
    first_vector: int
    """Where the weights of dense features start."""
    vector_cells: Array
    """For each of those, dimension * K + label."""


def step_scale(counts: Array, squares: Array, c2: float) -> Array:
    """Smaller steps for frequent features, and steps in inverse proportion to a feature's values.

    Undoing frequency in full is slower: features are so correlated that it mostly stretches
    directions along which only the penalty changes. The penalty's own curvature, here counted in
    occurrences, does not depend on the values, and it caps the step for tiny ones.
    """
    penalty = 20 * c2 + 1e-30
    variance = (counts + 20.0) ** -0.3 * (counts + penalty) / (squares + penalty)
    cap = 20**-0.3 / min(max(c2, 1e-20), 1)
    return np.sqrt(np.minimum(variance, cap), dtype=np.float32)


def on_supports(
    weights: ChainWeights, states: Support, edges: Support | None, keeps_others: bool
) -> ChainWeights:
    """A weight for each of these pairs, which is 0 if there was none."""

    def widened(sparse: SparseWeights | None, support: Support, n_outputs: int) -> SparseWeights:
        zeros = SparseWeights.zeros(support)
        if not sparse or not len(sparse.values):
            return zeros
        return zeros.replaced(sparse, n_outputs, keeps_others)

    n_labels = len(weights.start)
    return weights._replace(
        states=widened(weights.states, states, n_labels),
        edges=widened(weights.edges, edges, n_labels**2) if edges else None,
    )


def _label_groups(
    design: Design, totals: Totals, settings: Settings, weights: ChainWeights, cells: Table
) -> list[tuple[Array, Array]]:
    """The slots and counts of the free transition, start and end weights."""
    if not design.has_boundaries:
        return []
    n_labels, legal, (n_sequences, *_, n_unknown) = len(design.labels), design.legal, totals.sizes
    start_pins, end_pins, step_pins = design.rules.pins(design.labels)
    # Partial labels hide which transitions occur.
    is_hidden = bool(totals.n_partial)
    least = 0 if settings.all_possible_transitions or is_hidden else max(settings.min_count, 1)
    is_free = (totals.steps >= least) & design.has_transitions
    is_free |= (weights.transitions != 0) & design.is_update
    is_free &= legal.steps & np.isnan(step_pins)
    leaving = np.broadcast_to(totals.steps.sum(axis=1, keepdims=True), totals.steps.shape)
    leaving = leaving + is_hidden * n_unknown // n_labels
    groups = [(cells.transitions[:, :n_labels][is_free], leaving[is_free])]
    has_ends = settings.start_end
    if design.is_update and not (weights.start.any() or weights.end.any()):
        has_ends &= design.algorithm not in BY_LIKELIHOOD  # Only the mistake-driven leave them 0.
    if has_ends:
        groups.append((cells.start[:n_labels][legal.start & np.isnan(start_pins)], n_sequences))
    if has_ends and design.kind == "crf":
        groups.append((cells.end[:n_labels][legal.end & np.isnan(end_pins)], n_sequences))
    return groups


def choose_parameters(design: Design, tally: Tally, settings: Settings) -> Parameters:
    n_labels, totals, c2 = len(design.labels), tally.totals, float(settings.c2)
    is_scored = np.ones(n_labels, bool)
    if design.kind == "maxent" and n_labels == 2:  # Logistic regression has one vector of weights.
        is_scored[0] = not settings.all_possible_states
    options = int(settings.min_count), settings.all_possible_states
    states = tally.states.support(*options, is_scored)
    edges = tally.edges.support(*options, design.legal.steps) if tally.edges else None
    weights = on_supports(design.first_weights(), states, edges, keeps_others=design.is_update)

    cells = weights.dense_table(design.legal)[0].dense_slots()
    has_intercept = design.kind == "maxent" and settings.fit_intercept
    intercepts = cells.base[:n_labels][is_scored & has_intercept]
    groups: list[tuple[Array, ...]] = [
        (intercepts, totals.sizes[1]),
        *_label_groups(design, totals, settings, weights, cells),
        (cells.vectors[:, :n_labels][:, is_scored], *totals.vectors[:, :, None]),
        (cells.functions, *totals.functions),
    ]

    def column(index: int, dtype: type) -> Array:
        parts = [np.broadcast_to(group[index], group[0].shape).ravel() for group in groups]
        return np.concatenate(parts, dtype=dtype, casting="unsafe")

    scales, learned = [step_scale(column(1, np.float32), column(-1, np.float32), c2)], []
    is_limited = design.is_update and not design.momentum
    for census, sparse in (tally.states, weights.states), (tally.edges, weights.edges):
        if census and sparse:
            sizes = sparse.support.sizes
            if is_limited:  # An update cannot change the weights of attributes that its data lacks.
                learned.append(census.counts > 0)
                sizes *= learned[-1]
            scales.append(np.repeat(step_scale(census.counts, census.squares, c2), sizes))
    check_size(sum(map(len, scales)))
    slots = column(0, np.uint32)
    vector_cells = np.flatnonzero(np.tile(is_scored, len(cells.vectors)))
    vectors = len(slots) - len(cells.functions) - len(vector_cells), vector_cells
    scale = np.concatenate(scales)
    return Parameters(weights, slots, learned or None, scale, len(intercepts), *vectors)
