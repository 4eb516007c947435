"""The linear-chain CRF as a scikit-learn estimator."""

import os
from typing import Any, Self

from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from crfkit._native.jit import Array
from crfkit.errors import InputError
from crfkit.features.encoder import TemplateSource
from crfkit.models.metrics import Evaluation
from crfkit.models.settings import Settings
from crfkit.models.tagger import Candidate, Tagger
from crfkit.models.training import train


class CRF(BaseEstimator):  # type: ignore[misc]
    """A linear-chain conditional random field.

    `fit` minimises the summed negative log-likelihood + c1 |w|_1 + c2 |w|², as CRFsuite does.
    `X` is a list of sequences, each a list of tokens or a matrix with a row a token. A token is a
    word, a row of columns for a template, a list of attribute strings, or a feature dict.

    Parameters
    ----------
    c1, c2
        The L1 and L2 penalties. With c1 > 0 the optimiser is OWL-QN, and otherwise L-BFGS.
    template
        A path, a template's text, or "default" for the built-in one. Without it, plain words get
        the built-in one, and a list of strings means attributes.
    scheme
        "auto", "none", or one of "BIO", "IOB1", "BIOES", "BILOU" and "BMES". Ill-formed spans
        have no probability, in training or prediction.
    start_end
        Whether there are weights for a sequence's first and last label.
    all_possible_states, all_possible_transitions
        Whether (attribute, label) pairs, or transitions, that the data lacks get weights too.
    min_count
        Leave out features that occur fewer times than this.
    max_iterations, tolerance
        Stop after so many iterations, or once the objective is estimated to be within this
        relative distance of its minimum.
    patience
        With a development set, stop after so many iterations that do not raise its F1.
    n_jobs
        Threads. None is all available cores, up to OMP_NUM_THREADS.
    verbose
        Whether to show a progress bar on standard error.

    Attributes
    ----------
    tagger_ : the trained model, as `crfkit.load` would return it
    classes_, scheme_ : the labels, and the scheme that they follow
    n_weights_, n_iter_, objective_ : the size of the problem, and where training ended
    objectives_, dev_scores_ : the objective and the development F1, from iteration 0 on
    best_iteration_ : the iteration whose weights were kept
    """

    def __init__(
        self,
        c1: float = Settings.c1,
        c2: float = Settings.c2,
        template: TemplateSource = Settings.template,
        *,
        scheme: str | None = Settings.scheme,
        start_end: bool = Settings.start_end,
        all_possible_states: bool = Settings.all_possible_states,
        all_possible_transitions: bool = Settings.all_possible_transitions,
        min_count: int = Settings.min_count,
        max_iterations: int | None = Settings.max_iterations,
        tolerance: float = Settings.tolerance,
        patience: int = Settings.patience,
        n_jobs: int | None = Settings.n_jobs,
        verbose: bool = Settings.verbose,
    ) -> None:
        self.c1 = c1
        self.c2 = c2
        self.template = template
        self.scheme = scheme
        self.start_end = start_end
        self.all_possible_states = all_possible_states
        self.all_possible_transitions = all_possible_transitions
        self.min_count = min_count
        self.max_iterations = max_iterations
        self.tolerance = tolerance
        self.patience = patience
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, X_dev: Any = None, y_dev: Any = None
    ) -> Self:
        """Learn the weights. With `X_dev` and `y_dev`, keep those that score best there."""
        if (X_dev is None) != (y_dev is None):
            raise InputError("X_dev and y_dev must be given together")
        settings = Settings(**{name: getattr(self, name) for name in Settings.__dataclass_fields__})
        result = train(settings, X, y, sample_weight, None if X_dev is None else (X_dev, y_dev))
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
            raise NotFittedError("this CRF is not fitted yet: call fit first")
        self.tagger_.n_jobs = self.n_jobs
        return self.tagger_
