"""The log-linear classifier as a scikit-learn estimator."""

from collections.abc import Mapping, Set
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, validate_data

from crfkit._native.jit import Array
from crfkit.errors import InputError
from crfkit.features.sequences import is_sparse
from crfkit.formats.blocks import MAX_VALUE, Reading
from crfkit.models.estimator import Estimator, delegated
from crfkit.models.examples import sequence_weights
from crfkit.models.labels import as_labelled
from crfkit.models.maxent.classifier import Classifier, ItemError
from crfkit.models.maxent.training import large_constants, merge_repeats, train
from crfkit.models.schemes import Label
from crfkit.models.settings import Settings
from crfkit.models.tagger import Tagger

_MATRIX = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}


def _first(items: Any) -> Any:
    is_list = isinstance(items, list | tuple) or getattr(items, "ndim", None) == 1
    return next(iter(items), None) if is_list and not is_sparse(items) else None


def _has_named_features(X: Any) -> bool:
    item = _first(X)
    if isinstance(item, list | tuple):
        item = next(filter(None, (row for row in X if isinstance(row, list | tuple))), [None])
        return isinstance(item[0], str)
    return isinstance(item, Mapping | Set)


class MaxEnt(ClassifierMixin, Estimator):  # type: ignore[misc]
    """The log-linear classifier p(y | x) = exp(w[y] · x + b[y]) / Z(x), for one label an item.

    `X` is a dense or sparse matrix, or a list of feature dicts or of attribute lists. `fit`
    minimises the summed negative log-likelihood + c1 |w|_1 + c2 |w|², so that with c1 = 0 it is
    scikit-learn's `LogisticRegression(alpha=2 * c2)`.

    Parameters
    ----------
    fit_intercept
        Whether there is a b, which has no penalty.
    class_weight
        "balanced", or a dict from classes to the weights of their items.
    c1, c2, min_count, max_iterations, tolerance, n_jobs, verbose
        As for `crfkit.CRF`.

    Attributes
    ----------
    classes_ : the labels, sorted
    n_weights_, n_iter_, objective_, objectives_ : as in `crfkit.CRF`
    """

    def __init__(
        self,
        c1: float = Settings.c1,
        c2: float = Settings.c2,
        *,
        fit_intercept: bool = True,
        class_weight: Any = None,
        min_count: int = Settings.min_count,
        max_iterations: int | None = None,
        tolerance: float = 1e-6,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.c1 = c1
        self.c2 = c2
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.min_count = min_count
        self.max_iterations = max_iterations
        self.tolerance = tolerance
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from items and one label each. `sample_weight` multiplies each item's loss."""
        settings = self._settings(Settings, kind="maxent", all_possible_states=True)
        if isinstance(_first(y), list | tuple) and max(map(np.size, y)) > 1:
            raise InputError(
                "MaxEnt takes one label an item, not sequences: flatten X and y, "
                "or use crfkit.compare or crfkit train --model maxent"
            )
        if is_named := _has_named_features(X):
            for name in ("n_features_in_", "feature_names_in_"):
                self.__dict__.pop(name, None)
            X, y = list(X), validate_data(self, y=y)
            check_consistent_length(range(len(X)), y)
        else:
            X, y = validate_data(self, X, y, **_MATRIX)
        check_classification_targets(y)
        classes, ids = np.unique(y, return_inverse=True)
        try:
            weights = sequence_weights(sample_weight, np.ones(len(y)))
        except InputError as error:
            raise ItemError(error.reason.replace("a sequence", "an item"), error.sequence) from None
        if self.class_weight is not None:
            weights *= self._class_weights(y, ids, weights)
            if not (weights.min() >= 0 and 0 < weights.max() < 1e15):
                raise InputError(
                    f"class_weight must be finite and positive: {self.class_weight!r:.60}"
                )
        shifts: Any = 0
        if not is_named and max(X.max(), -X.min()) <= MAX_VALUE:  # Else name the caller's row.
            if self.fit_intercept and not is_sparse(X):
                shifts = large_constants(X)
            X = (X - shifts if np.any(shifts) else X).astype(np.float32, copy=False)
            if self.min_count <= 1:  # With a minimum count, repeats matter.
                X, ids, weights = merge_repeats(X, ids, weights)
        self._keep(train(settings, X, as_labelled("y", [classes]).names, ids, weights, shifts))
        self.classes_ = classes
        if hasattr(self, "feature_names_in_"):
            self.tagger_.reading = Reading(columns=tuple(self.feature_names_in_))
        return self

    def decision_function(self, X: Any) -> Array:
        """Each class's score, or with two classes the second's log odds."""
        scores = Classifier(self._fitted()).scores(self._checked(X)).astype(np.float64)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> Array:
        """The most probable class of each item."""
        best = Classifier(self._fitted()).scores(self._checked(X)).argmax(axis=1)
        labels: Array = self.classes_[best]
        return labels

    def predict_proba(self, X: Any) -> Array:
        """(items, classes): the probabilities, in the order of `classes_`."""
        return Classifier(self._fitted()).predict_proba(self._checked(X))

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithms of `predict_proba`."""
        return Classifier(self._fitted()).predict_log_proba(self._checked(X))

    top_features = delegated(Tagger.top_features)
    save = delegated(Tagger.save)

    @property
    def coef_(self) -> Array:
        """(classes, columns): the weights for a matrix. Two classes have one row, the second's."""
        encoder, weights = self._fitted().encoder, self._fitted().weights
        if encoder.kind == "attributes":
            raise AttributeError("coef_ is for matrices: with feature dicts, read state_weights_")
        matrix = np.zeros((len(self.classes_), encoder.n_columns))
        matrix[:, : len(weights.vectors)] = weights.vectors.T
        columns = np.array(encoder.attributes.strings.tolist(), int)
        support, values = weights.states
        matrix[support.outputs, columns[support.attributes]] = values
        return matrix[len(matrix) == 2 :]

    @property
    def intercept_(self) -> Array:
        """The intercept for each row of `coef_`."""
        intercept: Array = self._fitted().weights.intercept.astype(np.float64)
        return intercept[1:] if len(intercept) == 2 else intercept - intercept.mean()

    @property
    def state_weights_(self) -> dict[tuple[str, Label], float]:
        """The weight of each (attribute, class)."""
        return dict(self._fitted().state_weights)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.dict = True
        return tags

    def _class_weights(self, y: Array, ids: Array, weights: Array) -> Array:
        if self.class_weight != "balanced":
            return np.asarray(compute_sample_weight(self.class_weight, y))
        totals = np.bincount(ids, weights)
        return np.asarray(totals.sum() / len(totals) / np.where(totals > 0, totals, 1)[ids])

    def _checked(self, X: Any) -> Any:
        is_matrix = hasattr(self, "n_features_in_")
        return validate_data(self, X, reset=False, **_MATRIX) if is_matrix else X
