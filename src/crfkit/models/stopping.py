"""Early stopping on a development set."""

import numpy as np

from crfkit._native.jit import Array
from crfkit._native.threads import map_items
from crfkit.features.encoded import Features
from crfkit.features.scorer import Scorer, Table
from crfkit.models.labels import Labelled
from crfkit.models.metrics import Evaluator


class EarlyStopping:
    """Keeps the weights with the best F1, which for labels without spans is the accuracy."""

    def __init__(
        self, scorer: Scorer, features: Features, gold: Labelled, patience: int, n_threads: int
    ) -> None:
        self._scorer, self._patience, self._n_threads = scorer, patience, n_threads
        runs = scorer.split(features, n_threads)
        self._chunks = [scorer.chunk(features, run).compact() for run in runs]
        self._evaluate = Evaluator(gold)
        self.scores: list[float] = []
        self.best_iteration = 0
        self.best_weights = np.empty(0, np.float32)
        self._waited = 0

    def observe(self, weights: Array, table: Table) -> None:
        """Score one more iteration, whose `weights` are in `table`."""
        labels = map_items(
            lambda chunk: self._scorer.scores(chunk, table).viterbi(), self._chunks, self._n_threads
        )
        score, best = self._evaluate(np.concatenate(labels)).f1, max(self.scores, default=0.0)
        # A model that finds no span yet has not begun to overfit.
        self._waited = 0 if score > best or best == 0 else self._waited + 1
        if score >= best:
            self.best_iteration, self.best_weights = len(self.scores), weights.copy()
        self.scores.append(score)

    @property
    def is_exhausted(self) -> bool:
        return self._waited >= self._patience
