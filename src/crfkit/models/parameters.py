"""Which weights a linear model is free to learn from some data, and the step that suits each."""

from typing import NamedTuple

import numpy as np

from crfkit._native.jit import Array
from crfkit.features.encoded import Features, Occurrences
from crfkit.features.scorer import Scorer, Table
from crfkit.features.support import Support, take_census
from crfkit.models.design import Design, Encoded
from crfkit.models.settings import BY_LIKELIHOOD, Settings
from crfkit.models.weights import ChainWeights, SparseWeights


class Parameters(NamedTuple):
    scorer: Scorer
    table: Table
    states: Support
    edges: Support | None
    frequencies: tuple[Array, Array | None]
    """Of the state and edge attributes, which decide the table's layout."""
    slots: Array
    """Where each free weight sits in the table."""
    counts: Array
    """How many tokens have each one's feature."""
    squares: Array
    """The sum of its squared values."""
    n_unpenalised: int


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


def _observed_states(data: Encoded, counted: Array) -> tuple[Occurrences, Array]:
    """Tokens and their labels, where a token that has a set of labels comes once for each."""
    states, outputs = data.features.states, np.where(counted, data.labels, np.int32(-1))
    if not data.allowed:
        return states, outputs
    masks, ids = data.allowed
    tokens = np.flatnonzero(counted & (data.labels < 0) & data.allowed.is_informative)
    which, labels = masks[ids[tokens]].nonzero()
    outputs = np.concatenate([outputs, labels.astype(np.int32)])
    return Occurrences.join([states, states.take(tokens[which])]), outputs


def _observed_steps(data: Encoded, counted: Array, n_labels: int) -> Array:
    previous = np.roll(data.labels, 1)
    is_known = counted & (data.labels >= 0) & (previous >= 0)
    steps = np.where(is_known, previous * np.int32(n_labels) + data.labels, np.int32(-1))
    steps[data.features.offsets[:-1]] = -1
    return steps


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


def _function_sizes(features: Features, n_functions: int, n_labels: int) -> tuple[Array, Array]:
    """The tokens where each function is not 0, and the sum of its largest square at each."""
    counts, squares, n_tokens = np.zeros(n_functions), np.zeros(n_functions), len(features.vectors)
    for found, size in (features.state_functions, n_labels), (features.edge_functions, n_labels**2):
        if found and len(found.ids):
            tokens = np.repeat(np.arange(n_tokens), np.diff(found.offsets))
            keys, index = np.unique(found.ids // size * n_tokens + tokens, return_inverse=True)
            largest = np.zeros(len(keys))
            np.maximum.at(largest, index, np.square(found.values, dtype=np.float64))
            counts += np.bincount(keys // n_tokens, minlength=n_functions)
            squares += np.bincount(keys // n_tokens, largest, n_functions)
    return counts, squares


def _label_groups(
    design: Design,
    data: Encoded,
    settings: Settings,
    weights: ChainWeights,
    steps: Array,
    cells: Table,
) -> list[tuple[Array, Array]]:
    """The slots and counts of the free transition, start and end weights."""
    if not design.has_boundaries:
        return []
    n_labels, legal = len(design.labels), design.legal
    start_pins, end_pins, step_pins = design.rules.pins(design.labels)
    step_counts = np.bincount(steps[steps >= 0], minlength=n_labels**2).reshape(n_labels, -1)
    # Partial labels hide which transitions occur.
    least = 0 if settings.all_possible_transitions or data.allowed else max(settings.min_count, 1)
    is_free = (step_counts >= least) & design.has_transitions
    is_free |= (weights.transitions != 0) & design.is_update
    is_free &= legal.steps & np.isnan(step_pins)
    leaving = np.broadcast_to(step_counts.sum(axis=1, keepdims=True), step_counts.shape)
    if data.allowed:
        leaving = leaving + np.count_nonzero(steps < 0) // n_labels
    groups = [(cells.transitions[:, :n_labels][is_free], leaving[is_free])]
    n_sequences = np.array(len(data.weights))
    has_ends = settings.start_end
    if design.is_update and not (weights.start.any() or weights.end.any()):
        has_ends &= design.algorithm not in BY_LIKELIHOOD  # Only the mistake-driven leave them 0.
    if has_ends:
        groups.append((cells.start[:n_labels][legal.start & np.isnan(start_pins)], n_sequences))
    if has_ends and design.kind == "crf":
        groups.append((cells.end[:n_labels][legal.end & np.isnan(end_pins)], n_sequences))
    return groups


def choose_parameters(design: Design, data: Encoded, settings: Settings) -> Parameters:
    """Only sequences that have some weight give rise to weights."""
    features, n_labels = data.features, len(design.labels)
    counted = np.repeat(data.weights > 0, np.diff(features.offsets))
    steps = _observed_steps(data, counted, n_labels)
    is_scored = np.ones(n_labels, bool)
    if design.kind == "maxent" and n_labels == 2:  # Logistic regression has one vector of weights.
        is_scored[0] = not settings.all_possible_states

    options = len(design.encoder.attributes), int(settings.min_count), settings.all_possible_states
    tokens, labels = _observed_states(data, counted)
    states, edges = take_census(tokens, labels, *options, is_scored), None
    if features.edges:
        edges = take_census(features.edges, steps, *options, design.legal.steps)
    supports = states.support, edges.support if edges else None
    weights = on_supports(design.first_weights(), *supports, keeps_others=design.is_update)
    frequencies = states.attribute_counts, edges.attribute_counts if edges else None
    scorer, table = weights.to_table(design.legal, frequencies)

    cells, vectors = scorer.dense_slots(), features.vectors
    has_intercept = design.kind == "maxent" and settings.fit_intercept
    intercepts = cells.base[:n_labels][is_scored & has_intercept]
    squares = np.einsum("ij,ij->j", vectors, vectors, dtype=np.float64)
    nonzero = np.count_nonzero(vectors, axis=0)
    groups: list[tuple[Array, ...]] = [
        (intercepts, np.array(len(vectors))),
        *_label_groups(design, data, settings, weights, steps, cells),
        (cells.vectors[:, :n_labels][:, is_scored], nonzero[:, None], squares[:, None]),
        (cells.functions, *_function_sizes(features, len(design.functions), n_labels)),
    ]
    for census, placement, sparse in (
        (states, scorer.states, weights.states),
        (edges, scorer.edges, weights.edges),
    ):
        if census and placement and sparse:
            sizes = sparse.support.sizes
            group = [np.repeat(values.astype(np.float32), sizes) for values in census[1:]]
            # An update cannot change the weights of attributes that its data lacks.
            kept = group[0] > 0 if design.is_update and not design.momentum else slice(None)
            groups.append((placement.slots[kept], group[0][kept], group[1][kept]))

    def column(index: int, dtype: type) -> Array:
        parts = [np.broadcast_to(group[index], group[0].shape).ravel() for group in groups]
        return np.concatenate(parts, dtype=dtype, casting="unsafe")

    columns = column(0, np.uint32), column(1, np.float32), column(-1, np.float32)
    supports = weights.states.support, weights.edges.support if weights.edges else None
    return Parameters(scorer, table, *supports, frequencies, *columns, len(intercepts))
