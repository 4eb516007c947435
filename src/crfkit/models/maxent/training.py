"""Training the log-linear classifier on items, as sequences of one token."""

from typing import Any

import numpy as np

from crfkit._native.jit import Array
from crfkit._native.strings import StringTable, hashes
from crfkit.features.matrices import row_bytes
from crfkit.models.design import Design
from crfkit.models.labels import Labelled
from crfkit.models.linear_tagger import LinearTagger
from crfkit.models.maxent.classifier import as_pieces, naming_items
from crfkit.models.objective import LocalCorpus
from crfkit.models.schemes import Label
from crfkit.models.settings import Settings
from crfkit.models.training import Training, solve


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


def train(settings: Settings, X: Any, names: list[Label], ids: Array, weights: Array) -> Training:
    """`names` are in order."""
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
    tagger.weights.intercept[:] -= means.astype(np.float64) @ tagger.weights.vectors
    tagger.task = "classify"
    return training
