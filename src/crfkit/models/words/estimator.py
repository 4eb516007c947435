"""The word segmenter as a scikit-learn estimator."""

from typing import Any, Self

from sklearn.base import BaseEstimator, clone

from crfkit.errors import InputError
from crfkit.models.crf import CRF
from crfkit.models.estimator import TaggerEstimator, delegated, require_fitted
from crfkit.models.words.segmenter import DEFAULTS, TEMPLATE, WordSegmenter, segmented


class Segmenter(BaseEstimator):  # type: ignore[misc]
    """Divides text with no spaces, such as Chinese, into words.

    `model` is the estimator that labels each character B, M, E or S. By default it is a `CRF` on
    two characters either side, which any `CRF` or `MEMM` without a template gets too.
    """

    def __init__(self, model: TaggerEstimator | None = None) -> None:
        self.model = model

    def fit(self, X: Any, y: None = None, X_dev: Any = None) -> Self:
        """Learn from lines, each a string with spaces between its words or a list of words.

        `X` may also be the path of such text or of CoNLL-U, or `crfkit.Files`. With `X_dev`, in any
        of these forms, keep the weights that score best there.
        """
        if y is not None:
            raise InputError("a Segmenter takes no y: give the segmented lines as X")
        if not isinstance(self.model, TaggerEstimator | None):
            raise InputError(f"model must be an estimator of sequences, not {self.model!r:.40}")
        model = CRF(**DEFAULTS) if self.model is None else clone(self.model)
        if isinstance(model, CRF) and model.template is None and model.warm_start in (True, False):
            model.template = TEMPLATE
        dev = () if X_dev is None else segmented("X_dev", X_dev)
        self.model_ = model.set_params(scheme="BMES").fit(*segmented("X", X), None, *dev)
        self.tagger_ = self.model_.tagger_
        self.tagger_.task = "segment"
        return self

    segment = delegated(WordSegmenter.segment)
    predict = delegated(WordSegmenter.predict)
    evaluate = delegated(WordSegmenter.evaluate)
    score = delegated(WordSegmenter.score)
    save = delegated(WordSegmenter.save)

    def _fitted(self) -> WordSegmenter:
        require_fitted(self, "tagger_")
        return WordSegmenter(self.tagger_)
