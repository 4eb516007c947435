"""Training the log-linear classifier on items, as sequences of one token."""

from typing import Any

import numpy as np

from crfkit._native.jit import Array
from crfkit._native.strings import StringTable, hashes
from crfkit.features.matrices import row_bytes
from crfkit.models.design import Design
from crfkit.models.labels import Labelled
from crfkit.models.linear_tagger import LinearTagger
from crfkit.models.maxent.classifier import LARGE_INTERCEPT, as_pieces, naming_items
from crfkit.models.objective import LocalCorpus
from crfkit.models.schemes import Label
from crfkit.models.settings import Settings
from crfkit.models.training import Training, solve
from crfkit.models.weights import ChainWeights

_OFFSET = 100


def merge_repeats(matrix: Any, labels: Array, weights: Array) -> tuple[Any, Array, Array]:
    """Equal examples as one, in an order that does not depend on the given one.

    Float32 sums depend on their order. So this is what makes a weight of 2 exactly a repeated row,
    and a shuffled table exactly the same model.
    """
    rows = row_bytes(matrix)
    kept = np.flatnonzero(weights)
    keys = StringTable().add(rows.take(kept)).astype(np.int64) << 32 | labels[kept]
    _, first, group = np.unique(keys, return_index=True, return_inverse=True)
    order = np.lexsort([labels[kept[first]], hashes(rows.take(kept[first]))])
    chosen = kept[first[order]]
    return matrix[chosen], labels[chosen], np.bincount(group, weights[kept])[order]


def large_constants(matrix: Array) -> Array:
    """For each column, what to subtract if float32 would lose its differences, as of timestamps."""
    low, high = matrix.min(axis=0).astype(np.float64), matrix.max(axis=0)
    return np.where(np.abs(low) > _OFFSET * (high - low), low, 0)


def _take_up(weights: ChainWeights, means: Array) -> None:
    """Make the intercepts those of columns that have these means again."""
    for label, vector in enumerate(weights.vectors.T):
        # A huge intercept rounds badly, so choose among weights that differ in their last bits.
        nearby = vector[None].copy()
        if abs(means @ vector) > LARGE_INTERCEPT:
            nearby, largest = nearby.repeat(1024, axis=0), np.abs(means * vector).argmax()
            nearby[:, largest] += np.arange(-512, 512) * np.spacing(vector[largest])
        exact = weights.intercept[label] - np.einsum("ij,j->i", nearby, means)
        best = np.abs(exact.astype(np.float32) - exact).argmin()
        vector[:], weights.intercept[label] = nearby[best], exact[best]


def train(
    settings: Settings, X: Any, names: list[Label], ids: Array, weights: Array, shifts: Any
) -> Training:
    """`names` are in order, and `shifts` were subtracted from the columns."""
    pieces = as_pieces(X)
    with naming_items():
        gold = Labelled(pieces.offsets, names, ids.astype(np.int32))
        design, examples = Design.for_examples(settings, pieces, gold, None, None)
        data = design.encode_examples(examples)
    vectors, means = data.features.vectors, np.zeros(design.encoder.n_dimensions, np.float32)
    if settings.fit_intercept and len(means):
        # The free intercept absorbs the means, and without them L-BFGS converges far sooner.
        means[:] = np.einsum("i,ij->j", weights / weights.sum(), vectors)
        vectors -= means
    features = data.features._replace(offsets=np.arange(len(ids) + 1, dtype=np.int64))
    data = data._replace(features=features, weights=weights)
    training = solve(settings, design, LocalCorpus.of(design, data))
    tagger = training.tagger
    assert isinstance(tagger, LinearTagger)
    if len(means):
        _take_up(tagger.weights, means.astype(np.float64) + shifts)
    tagger.task = "classify"
    return training
