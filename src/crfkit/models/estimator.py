"""What the scikit-learn estimators of sequences share."""

import os
from abc import ABC, abstractmethod
from typing import Any, Self

from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from crfkit._native.jit import Array
from crfkit.errors import InputError
from crfkit.models.metrics import Evaluation
from crfkit.models.tagger import Candidate, Tagger
from crfkit.models.training import Training


class TaggerEstimator(BaseEstimator, ABC):  # type: ignore[misc]
    n_jobs: int | None

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, X_dev: Any = None, y_dev: Any = None
    ) -> Self:
        """Learn the weights. With `X_dev` and `y_dev`, keep those that score best there."""
        if (X_dev is None) != (y_dev is None):
            raise InputError("X_dev and y_dev must be given together")
        result = self._train(X, y, sample_weight, None if X_dev is None else (X_dev, y_dev))
        self.tagger_, self.n_weights_ = result.tagger, result.n_weights
        self.objectives_, self.dev_scores_ = result.objectives, result.dev_scores
        self.classes_, self.scheme_ = self.tagger_.classes_, self.tagger_.scheme
        self.n_iter_, self.best_iteration_ = len(self.objectives_) - 1, result.best_iteration
        self.objective_ = self.objectives_[self.best_iteration_]
        return self

    def predict(self, X: Any) -> list[list[Any]]:
        """The most probable labels of each sequence."""
        return self._fitted().predict(X)

    def predict_proba(self, X: Any) -> list[Array]:
        """For each sequence, p(y[t] = label) as (tokens, labels), in the order of `classes_`."""
        return self._fitted().predict_proba(X)

    def predict_marginals(self, X: Any) -> list[list[dict[Any, float]]]:
        """The same as `predict_proba`, with a dict from label to probability for each token."""
        return self._fitted().predict_marginals(X)

    def predict_nbest(self, X: Any, n: int = 5) -> list[list[Candidate]]:
        """For each sequence, up to n labellings with their probabilities, best first."""
        return self._fitted().predict_nbest(X, n)

    def evaluate(self, X: Any, y: Any) -> Evaluation:
        """Accuracy, and span precision, recall and F1, overall and for each type."""
        return self._fitted().evaluate(X, y)

    def score(self, X: Any, y: Any) -> float:
        """The share of tokens that get the right label."""
        return self._fitted().score(X, y)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model file, atomically."""
        self._fitted().save(path)

    def _fitted(self) -> Tagger:
        if not hasattr(self, "tagger_"):
            raise NotFittedError(f"this {type(self).__name__} is not fitted yet: call fit first")
        self.tagger_.n_jobs = self.n_jobs
        return self.tagger_

    @abstractmethod
    def _train(
        self, X: Any, y: Any, sample_weight: Any, dev: tuple[Any, Any] | None
    ) -> Training: ...

    def _settings(self, kind: Any) -> Any:
        return kind(**{name: getattr(self, name) for name in kind.__dataclass_fields__})
