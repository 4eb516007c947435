"""A trained log-linear classifier. It needs no scikit-learn."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from crfkit._native.jit import Array
from crfkit.errors import InputError
from crfkit.features.sequences import Sequences, as_sequences, is_sparse
from crfkit.models.labels import label_array
from crfkit.models.tagger import Tagger

LARGE_INTERCEPT = 100
"""Past it, scores are small differences of large terms, which float32 rounds."""

_PIECE = 1024


class ItemError(InputError):
    place_names = ("item", "token")


def as_pieces(X: Any) -> Sequences:
    """Items as the tokens of sequences, which is how features are read."""
    if isinstance(X, str | bytes | Mapping) or not hasattr(X, "__len__"):
        raise InputError(f"X must be a matrix, or a list of feature dicts, not {X!r:.40}")
    items = X.tocsr() if is_sparse(X) else np.asarray(X) if hasattr(X, "__array__") else list(X)
    firsts = range(0, len(items) if isinstance(items, list) else items.shape[0], _PIECE)
    return as_sequences("X", [items[first : first + _PIECE] for first in firsts])


@contextlib.contextmanager
def naming_items() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if error.sequence is None:
            raise
        raise ItemError(error.reason, error.sequence * _PIECE + (error.token or 0)) from None


class Classifier:
    """What `crfkit.load` returns for a `MaxEnt`. An item is a row of a matrix or a feature dict."""

    def __init__(self, tagger: Tagger) -> None:
        self.tagger_ = tagger
        self.classes_ = label_array(tagger.labels)

    def scores(self, X: Any) -> Array:
        """(items, classes): each class's weights times the item's features."""
        names = self.tagger_.reading.columns
        if names and tuple(getattr(X, "columns", names)) != names:
            raise InputError(f"the columns must be those of training, in order: {names!r:.200}")
        with naming_items():
            scores = self.tagger_.emissions(as_pieces(X))
        model: Any = self.tagger_
        weights, is_dense = model.weights, model.encoder.kind == "dense" and not is_sparse(X)
        if is_dense and len(scores) and np.abs(weights.intercept).max() > LARGE_INTERCEPT:
            return np.asarray(np.asarray(X, np.float64) @ weights.vectors + weights.intercept)
        return scores

    def predict(self, X: Any) -> Array:
        """The most probable class of each item."""
        labels: Array = self.classes_[self.scores(X).argmax(axis=1)]
        return labels

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithms of `predict_proba`."""
        scores = self.scores(X).astype(np.float64)
        scores -= scores.max(axis=1, keepdims=True)
        scores -= np.log(np.exp(scores).sum(axis=1, keepdims=True))
        return scores

    def predict_proba(self, X: Any) -> Array:
        """(items, classes), in the order of `classes_`."""
        return np.exp(self.predict_log_proba(X))

    def score(self, X: Any, y: Any) -> float:
        """The share of items that get the right label."""
        predicted, gold = self.predict(X), np.asarray(y, object)
        if gold.shape != predicted.shape:
            raise InputError(f"y must be {len(predicted):,} labels, one an item")
        return float(np.mean(predicted == gold))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model file, atomically."""
        self.tagger_.save(path)
