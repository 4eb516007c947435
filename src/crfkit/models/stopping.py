"""Early stopping on a development set."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from crfkit._native.jit import Array
from crfkit.models.labels import Labelled
from crfkit.models.metrics import Evaluator


class EarlyStopping[Weights]:
    """Keeps the weights with the best F1, which for labels without spans is the accuracy."""

    best_weights: Weights

    def __init__(self, predict: Callable[[], list[Array]], gold: Labelled, patience: int) -> None:
        """`predict` gives the current model's labels for the development set, in pieces."""
        self._predict, self._evaluate, self._patience = predict, Evaluator(gold), patience
        self.scores: list[float] = []
        self.best_iteration = self._waited = 0

    def observe(self, weights: Weights) -> None:
        """Score one more iteration, whose model has these weights."""
        score = self._evaluate(np.concatenate(self._predict())).f1
        best = max(self.scores, default=0.0)
        # A model that finds no span yet has not begun to overfit.
        self._waited = 0 if score > best or best == 0 else self._waited + 1
        if score >= best:
            self.best_iteration, self.best_weights = len(self.scores), copy.deepcopy(weights)
        self.scores.append(score)

    def state(self) -> dict[str, Any]:
        return {
            "stopping": [self.scores, self.best_iteration, self._waited],
            "best": self.best_weights,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.scores, self.best_iteration, self._waited = state["stopping"]
        self.best_weights = state["best"].copy()

    @property
    def is_exhausted(self) -> bool:
        return self._waited >= self._patience
