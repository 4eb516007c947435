"""What the scikit-learn estimators of sequences share."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Concatenate, Self

from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from crfkit.models.rules import Transition
from crfkit.models.tagger import Tagger, trained
from crfkit.models.training import Training


def delegated[**Arguments, Result](
    method: Callable[Concatenate[Any, Arguments], Result],
) -> Callable[Concatenate[Any, Arguments], Result]:
    """A method of the trained model as one of its estimator, with its signature and its docs."""

    @functools.wraps(method)
    def call(self: Any, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        result: Result = getattr(self._fitted(), method.__name__)(*args, **kwargs)
        return result

    return call


def require_fitted(estimator: Any, attribute: str) -> None:
    if not hasattr(estimator, attribute):
        raise NotFittedError(f"this {type(estimator).__name__} is not fitted yet: call fit first")


class Estimator(BaseEstimator):  # type: ignore[misc]
    n_jobs: int | None

    def _keep(self, training: Training) -> Self:
        self.tagger_, self.n_weights_ = training.tagger, training.n_weights
        self.objectives_, self.dev_scores_, self.best_iteration_ = training.history
        self.n_iter_ = len(self.objectives_) - 1
        self.objective_ = self.objectives_[self.best_iteration_]
        return self

    def _fitted(self) -> Any:
        require_fitted(self, "tagger_")
        self.tagger_.n_jobs = self.n_jobs
        return self.tagger_

    def _settings(self, settings: Any, /, **fixed: Any) -> Any:
        names = settings.__dataclass_fields__.keys() & vars(self).keys()
        return settings(**{name: getattr(self, name) for name in names} | fixed)


class TaggerEstimator(Estimator, ABC):
    @abstractmethod
    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, X_dev: Any = None, y_dev: Any = None
    ) -> Self: ...

    predict = delegated(Tagger.predict)
    predict_proba = delegated(Tagger.predict_proba)
    predict_marginals = delegated(Tagger.predict_marginals)
    predict_nbest = delegated(Tagger.predict_nbest)
    predict_entities = delegated(Tagger.predict_entities)
    span_probability = delegated(Tagger.span_probability)
    log_probability = delegated(Tagger.log_probability)
    scores = delegated(Tagger.scores)
    matrices = delegated(Tagger.matrices)
    top_features = delegated(Tagger.top_features)
    evaluate = delegated(Tagger.evaluate)
    score = delegated(Tagger.score)
    save = delegated(Tagger.save)

    @property
    def transition_weights_(self) -> dict[Transition, float]:
        """The weight of each legal (from, to), where START and STOP are the two ends."""
        return dict(self._fitted().transition_weights)

    def _keep(self, training: Training) -> Self:
        return super()._keep(training)._hold(training.tagger)

    def __sklearn_clone__(self) -> Self:
        """A fitted estimator to start from stays fitted."""
        twin: Self = super().__sklearn_clone__()
        if isinstance(start := getattr(self, "warm_start", None), BaseEstimator):
            twin.set_params(warm_start=start)
        return twin

    def _starting_model[Trained: Tagger](
        self, form: type[Trained], kind: str, continues: bool = False
    ) -> Trained | None:
        """What `warm_start` names, or the last fit if that is True or training `continues`."""
        start = self.get_params(deep=False)["warm_start"]
        model = None if start is True else start
        if continues or start is True:
            model = getattr(self, "tagger_", model)
        return trained(model, form, kind) if model else None

    def _hold(self, tagger: Tagger) -> Self:
        self.tagger_, self.classes_, self.scheme_ = tagger, tagger.classes_, tagger.scheme
        return self
