"""scikit-learn's metrics over the tokens of label sequences."""

from typing import Any

from sklearn import metrics

from crfkit.compat.sklearn_crfsuite.utils import flatten


def flat_accuracy_score(y_true: Any, y_pred: Any) -> Any:
    return metrics.accuracy_score(flatten(y_true), flatten(y_pred))


def flat_precision_score(y_true: Any, y_pred: Any, **kwargs: Any) -> Any:
    return metrics.precision_score(flatten(y_true), flatten(y_pred), **kwargs)


def flat_recall_score(y_true: Any, y_pred: Any, **kwargs: Any) -> Any:
    return metrics.recall_score(flatten(y_true), flatten(y_pred), **kwargs)


def flat_f1_score(y_true: Any, y_pred: Any, **kwargs: Any) -> Any:
    return metrics.f1_score(flatten(y_true), flatten(y_pred), **kwargs)


def flat_fbeta_score(y_true: Any, y_pred: Any, beta: float, **kwargs: Any) -> Any:
    return metrics.fbeta_score(flatten(y_true), flatten(y_pred), beta=beta, **kwargs)


def flat_classification_report(y_true: Any, y_pred: Any, labels: Any = None, **kwargs: Any) -> Any:
    return metrics.classification_report(flatten(y_true), flatten(y_pred), labels=labels, **kwargs)


def sequence_accuracy_score(y_true: Any, y_pred: Any) -> float:
    """The share of sequences in which every label is right."""
    matches = [list(gold) == list(found) for gold, found in zip(y_true, y_pred, strict=True)]
    return sum(matches) / max(len(matches), 1)
