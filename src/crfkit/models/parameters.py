"""Which weights a chain CRF is free to learn from some data, and the step size that suits each."""

from typing import NamedTuple

import numpy as np

from crfkit._native.jit import Array
from crfkit.features.encoded import Features
from crfkit.features.scorer import Scorer
from crfkit.features.support import Census, Support, take_census
from crfkit.models.schemes import Legal
from crfkit.models.settings import Settings


class Parameters(NamedTuple):
    scorer: Scorer
    states: Support
    edges: Support | None
    slots: Array
    """Where each free weight sits in the scorer's table."""
    scale: Array


def _step_scale(counts: Array, squares: Array, c2: float) -> Array:
    """Smaller steps for frequent features, and steps in inverse proportion to a feature's values.

    Undoing frequency in full is slower: features are so correlated that it mostly stretches
    directions along which only the penalty changes. The penalty's own curvature, here counted in
    occurrences, does not depend on the values, and it caps the step for tiny ones.
    """
    penalty = 20 * c2 + 1e-30
    variance = (counts + 20.0) ** -0.3 * (counts + penalty) / (squares + penalty)
    cap = 20**-0.3 / min(max(c2, 1e-20), 1)
    return np.sqrt(np.minimum(variance, cap), dtype=np.float32)


def choose_parameters(
    features: Features,
    labels: Array,
    counted: Array,
    n_attributes: int,
    legal: Legal,
    has_transitions: bool,
    settings: Settings,
) -> Parameters:
    """Only the tokens that are `counted` give rise to weights. No sequence is empty."""
    n_labels, n_dimensions = len(legal.start), features.vectors.shape[1]
    outputs = np.where(counted, labels, np.int32(-1))
    steps = np.where(counted, np.roll(labels, 1) * np.int32(n_labels) + labels, np.int32(-1))
    steps[features.offsets[:-1]] = -1

    options = n_attributes, int(settings.min_count), settings.all_possible_states
    states = take_census(features.states, outputs, *options, np.ones(n_labels, bool))
    edges = take_census(features.edges, steps, *options, legal.steps) if features.edges else None
    edge_support, edge_counts = (edges.support, edges.attribute_counts) if edges else (None, None)
    counts = states.attribute_counts, edge_counts
    scorer = Scorer(n_labels, n_dimensions, states.support, edge_support, counts)

    step_counts = np.bincount(steps[steps >= 0], minlength=n_labels**2).reshape(n_labels, -1)
    least = 0 if settings.all_possible_transitions else max(settings.min_count, 1)
    is_free = legal.steps & (step_counts >= least) & has_transitions
    leaving = np.broadcast_to(step_counts.sum(axis=1, keepdims=True), step_counts.shape)
    n_sequences = np.array(len(features.offsets) - 1)
    squares = np.einsum("ij,ij->j", features.vectors, features.vectors, dtype=np.float64)
    nonzero = np.count_nonzero(features.vectors, axis=0)

    def scale_of(counts: Array, squares: Array | None = None) -> Array:
        return _step_scale(counts, counts if squares is None else squares, float(settings.c2))

    def census_scale(census: Census) -> Array:
        scale = scale_of(census.attribute_counts, census.attribute_squares)
        return np.repeat(scale, census.support.sizes)

    cells = scorer.dense_slots()
    groups = [
        (cells.transitions[:, :n_labels][is_free], scale_of(leaving)[is_free]),
        (cells.vectors[:, :n_labels].ravel(), np.repeat(scale_of(nonzero, squares), n_labels)),
        (scorer.states.slots, census_scale(states)),
    ]
    if settings.start_end:
        groups.append((cells.start[:n_labels][legal.start], scale_of(n_sequences)))
        groups.append((cells.end[:n_labels][legal.end], scale_of(n_sequences)))
    if edges and scorer.edges:
        groups.append((scorer.edges.slots, census_scale(edges)))
    slots = np.concatenate([slots for slots, _ in groups])
    scale = np.concatenate([np.broadcast_to(scale, slots.shape) for slots, scale in groups])
    return Parameters(scorer, states.support, edge_support, slots, scale)
