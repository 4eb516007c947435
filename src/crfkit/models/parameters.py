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


def _step_scale(counts: Array, squares: Array) -> Array:
    """Smaller steps for frequent features, and in proportion for those with values above 1.

    Undoing frequency in full is slower: features are so correlated that it mostly stretches
    directions along which only the penalty changes.
    """
    frequency = (np.minimum(counts, squares).astype(np.float32) + 20) ** -0.15
    mean_square = (squares / np.maximum(counts, 1)).astype(np.float32)
    scale: Array = frequency / np.sqrt(np.maximum(mean_square, 1))
    return scale


def _census_scale(census: Census) -> Array:
    scale = _step_scale(census.attribute_counts, census.attribute_squares)
    return np.repeat(scale, census.support.sizes)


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
    edge_support, edge_counts = edges[:2] if edges else (None, None)
    counts = states.attribute_counts, edge_counts
    scorer = Scorer(n_labels, n_dimensions, states.support, edge_support, counts)

    step_counts = np.bincount(steps[steps >= 0], minlength=n_labels**2).reshape(n_labels, -1)
    least = 0 if settings.all_possible_transitions else max(settings.min_count, 1)
    is_free = legal.steps & (step_counts >= least) & has_transitions
    leaving = np.broadcast_to(step_counts.sum(axis=1, keepdims=True), step_counts.shape)
    n_sequences = np.array(len(features.offsets) - 1)
    squares = np.einsum("ij,ij->j", features.vectors, features.vectors, dtype=np.float64)
    nonzero = np.count_nonzero(features.vectors, axis=0)

    cells = scorer.dense_slots()
    groups = [
        (cells.start[:n_labels][legal.start & settings.start_end], _step_scale(*[n_sequences] * 2)),
        (cells.end[:n_labels][legal.end & settings.start_end], _step_scale(*[n_sequences] * 2)),
        (cells.transitions[:, :n_labels][is_free], _step_scale(leaving, leaving)[is_free]),
        (cells.vectors[:, :n_labels].ravel(), np.repeat(_step_scale(nonzero, squares), n_labels)),
        (scorer.states.slots, _census_scale(states)),
    ]
    if edges and scorer.edges:
        groups.append((scorer.edges.slots, _census_scale(edges)))
    slots = np.concatenate([slots for slots, _ in groups])
    scale = np.concatenate([np.broadcast_to(scale, slots.shape) for slots, scale in groups])
    return Parameters(scorer, states.support, edge_support, slots, scale)
