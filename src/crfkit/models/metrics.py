"""Accuracy, and precision, recall and F1 over spans as conlleval counts them."""

from typing import Any, NamedTuple

import numpy as np

from crfkit._native.jit import Array
from crfkit.models.labels import Labelled, as_labelled
from crfkit.models.schemes import SpanLabels


class Counts(NamedTuple):
    """Numbers of spans: in the gold labels, in the predicted ones, and in both."""

    gold: int
    predicted: int
    correct: int

    @property
    def precision(self) -> float:
        """The share of predicted spans that are right."""
        return self.correct / max(self.predicted, 1)

    @property
    def recall(self) -> float:
        """The share of gold spans that are found."""
        return self.correct / max(self.gold, 1)

    @property
    def f1(self) -> float:
        """The harmonic mean of precision and recall."""
        return 2 * self.correct / max(self.gold + self.predicted, 1)

    def as_dict(self) -> dict[str, Any]:
        """The shares and the counts, by name."""
        return {"precision": self.precision, "recall": self.recall, "f1": self.f1, **self._asdict()}


class Evaluation(NamedTuple):
    """Accuracy over `tokens`, and spans' counts, `overall` and `per_type`. It prints as a table."""

    tokens: int
    accuracy: float
    overall: Counts
    per_type: dict[str, Counts]

    @property
    def precision(self) -> float:
        """The precision over spans of all types, from 0 to 1."""
        return self.overall.precision

    @property
    def recall(self) -> float:
        """The recall over spans of all types, from 0 to 1."""
        return self.overall.recall

    @property
    def f1(self) -> float:
        """The F1 over spans of all types, from 0 to 1."""
        return self.overall.f1

    def as_dict(self) -> dict[str, Any]:
        """What `crfkit eval --json` writes."""
        per_type = {name: counts.as_dict() for name, counts in self.per_type.items()}
        totals = {"accuracy": self.accuracy, **self.overall.as_dict(), "tokens": self.tokens}
        return {**totals, "per_type": per_type}

    def __str__(self) -> str:
        # Spans with no type, such as words, need no row beside the overall one.
        typed = self.per_type.items() if any(self.per_type) else ()
        rows = [(f"{n if n.isprintable() else repr(n):.80}", counts) for n, counts in typed]
        rows.append(("overall", self.overall))
        width = max(len(name) for name, _ in rows)
        lines = [f"{'':{width}}  precision   recall       F1     gold  predicted"]
        for name, counts in rows:
            shares = f"{counts.precision:10.2%}{counts.recall:9.2%}{counts.f1:9.2%}"
            lines.append(f"{name:{width}} {shares}{counts.gold:9,}{counts.predicted:11,}")
        return "\n".join([*lines, "", f"accuracy {self.accuracy:.2%} on {self.tokens:,} tokens"])


class Evaluator:
    """Scores any number of predictions against one set of gold labels."""

    def __init__(self, gold: Labelled) -> None:
        self._gold, self._labels = gold, SpanLabels(gold.names).as_counted()
        types = np.array(self._labels.types, object)
        self._types, self._type_of = np.unique(types, return_inverse=True)
        self._gold_ends = self._span_ends(gold.ids)

    def _span_ends(self, ids: Array) -> Array:
        """For each token that starts a span, the token that ends it; -1 for the others."""
        first, last = self._labels.span_edges(ids, self._gold.offsets)
        ends = np.full(len(ids), -1)
        ends[first] = np.flatnonzero(last)
        return ends

    def __call__(self, ids: Array) -> Evaluation:
        """`ids` number the predicted labels as the gold ones are numbered."""
        ends = self._span_ends(ids)
        gold_types, types = self._type_of[self._gold.ids], self._type_of[ids]
        correct = (ends >= 0) & (ends == self._gold_ends) & (types == gold_types)
        spans = gold_types[self._gold_ends >= 0], types[ends >= 0], types[correct]
        table = np.array([np.bincount(found, minlength=len(self._types)) for found in spans])
        rows = zip(self._types.tolist(), table.T.tolist(), strict=True)
        return Evaluation(
            len(ids),
            int((ids == self._gold.ids).sum()) / max(len(ids), 1),
            Counts(*table.sum(axis=1).tolist()),
            {name: Counts(*row) for name, row in rows if any(row)},
        )


def evaluate(y_true: Any, y_pred: Any) -> Evaluation:
    """Score predicted label sequences against the true ones, as conlleval does.

    If the labels mark no spans, each token that is not labelled O counts as a span of its own.
    """
    predicted = as_labelled("y_pred", y_pred)
    gold = as_labelled("y_true", y_true).renumbered(predicted.names)
    gold.check_lengths(predicted.offsets)
    return Evaluator(gold)(predicted.ids)
