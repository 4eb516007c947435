"""sklearn-crfsuite's interface. Its modules have the same names, which pickles refer to."""

from crfkit.compat.sklearn_crfsuite import metrics, scorers
from crfkit.compat.sklearn_crfsuite.estimator import CRF

__all__ = ["CRF", "metrics", "scorers"]
