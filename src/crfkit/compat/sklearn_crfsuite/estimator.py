"""sklearn-crfsuite's estimator."""

import contextlib
import functools
import tempfile
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from crfkit._native.jit import Array
from crfkit.compat.pycrfsuite import Tagger, parameters
from crfkit.compat.pycrfsuite._dumpparser import ParsedDump
from crfkit.compat.pycrfsuite.items import as_sequence
from crfkit.compat.sklearn_crfsuite._fileresource import FileResource
from crfkit.compat.sklearn_crfsuite.metrics import flat_accuracy_score
from crfkit.compat.sklearn_crfsuite.trainer import LinePerIterationTrainer
from crfkit.errors import InputError
from crfkit.models.examples import dev_pair

_ARGUMENTS = {
    **{name: name.replace(".", "_") for own in parameters.DEFAULTS.values() for name in own},
    "feature.minfreq": "min_freq",
    "feature.possible_states": "all_possible_states",
    "feature.possible_transitions": "all_possible_transitions",
    "type": "pa_type",
}
_CACHES = ("_tagger", "_info_cached")


class CRF(BaseEstimator):  # type: ignore[misc]
    """A linear-chain CRF with CRFsuite's parameters, where None is the default.

    `model_filename` is a CRFsuite model to predict with, and where `fit` writes one. Before there
    is a model, the attributes that end in _ are None.
    """

    # Old pickles lack some of these.
    model_filename: Any = None
    keep_tempfiles = False
    training_log_: Any = None
    _tagger: Tagger | None = None
    _info_cached: ParsedDump | None = None

    def __init__(
        self,
        algorithm: str | None = None,
        min_freq: float | None = None,
        all_possible_states: bool | None = None,
        all_possible_transitions: bool | None = None,
        c1: float | None = None,
        c2: float | None = None,
        max_iterations: int | None = None,
        num_memories: int | None = None,
        epsilon: float | None = None,
        period: int | None = None,
        delta: float | None = None,
        linesearch: str | None = None,
        max_linesearch: int | None = None,
        calibration_eta: float | None = None,
        calibration_rate: float | None = None,
        calibration_samples: int | None = None,
        calibration_candidates: int | None = None,
        calibration_max_trials: int | None = None,
        pa_type: int | None = None,
        c: float | None = None,
        error_sensitive: bool | None = None,
        averaging: bool | None = None,
        variance: float | None = None,
        gamma: float | None = None,
        verbose: bool = False,
        model_filename: Any = None,
        keep_tempfiles: bool = False,
        trainer_cls: Any = None,
    ) -> None:
        self.algorithm = algorithm
        self.min_freq = min_freq
        self.all_possible_states = all_possible_states
        self.all_possible_transitions = all_possible_transitions
        self.c1 = c1
        self.c2 = c2
        self.max_iterations = max_iterations
        self.num_memories = num_memories
        self.epsilon = epsilon
        self.period = period
        self.delta = delta
        self.linesearch = linesearch
        self.max_linesearch = max_linesearch
        self.calibration_eta = calibration_eta
        self.calibration_rate = calibration_rate
        self.calibration_samples = calibration_samples
        self.calibration_candidates = calibration_candidates
        self.calibration_max_trials = calibration_max_trials
        self.pa_type = pa_type
        self.c = c
        self.error_sensitive = error_sensitive
        self.averaging = averaging
        self.variance = variance
        self.gamma = gamma
        self.verbose = verbose
        self.model_filename = model_filename
        self.keep_tempfiles = keep_tempfiles
        self.trainer_cls = trainer_cls

    def fit(self, X: Any, y: Any, X_dev: Any = None, y_dev: Any = None) -> Self:
        """Train. `training_log_` then has each iteration's scores on any development set."""
        trainer, dev = self._get_trainer(), dev_pair(X_dev, y_dev)
        for xseq, yseq in zip(X, y, strict=True):
            trainer.append(xseq, yseq)
        for xseq, yseq in zip(*dev, strict=True) if dev else ():
            trainer.append(xseq, yseq, 1)
        resource = FileResource(self._filename(), self.keep_tempfiles)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(resource.name or Path(folder, "model.crfsuite"))
            trainer.train(str(path), holdout=1 if dev else -1)
            resource.data = path.read_bytes()
        self.modelfile, self.training_log_ = resource, trainer.logparser
        self._tagger = self._info_cached = None
        return self

    def predict(self, X: Any) -> Array:
        """The labels of each sequence, in an array of objects."""
        return np.array(self._in_bulk("predict", X), object)

    def predict_single(self, xseq: Any) -> list[str]:
        return self._fitted().tag(xseq)

    def predict_marginals(self, X: Any) -> Array:
        """For each token, a dict from label to probability, in an array of objects."""
        return np.array(self._in_bulk("predict_marginals", X), object)

    def predict_marginals_single(self, xseq: Any) -> Any:
        return self._in_bulk("predict_marginals", [xseq])[0]

    def score(self, X: Any, y: Any) -> Any:
        """The share of tokens that get the right label."""
        return flat_accuracy_score(y, self.predict(X))

    @functools.cached_property
    def modelfile(self) -> FileResource:
        return FileResource(self.model_filename, self.keep_tempfiles)

    @property
    def tagger_(self) -> Tagger | None:
        if self._tagger is None and (data := self.modelfile.read()) is not None:
            tagger = Tagger()
            tagger.open_inmemory(data)
            self._tagger = tagger
        return self._tagger

    @property
    def classes_(self) -> list[str] | None:
        return self.tagger_.labels() if self.tagger_ else None

    @property
    def size_(self) -> int | None:
        """The model's bytes."""
        return None if (data := self.modelfile.read()) is None else len(data)

    @property
    def num_attributes_(self) -> int | None:
        return len(self._info.attributes) if self._info else None

    @property
    def attributes_(self) -> list[str] | None:
        return list(self._info.attributes) if self._info else None

    @property
    def state_features_(self) -> dict[tuple[str, str], float] | None:
        """The weight of each (attribute, label)."""
        return self._info.state_features if self._info else None

    @property
    def transition_features_(self) -> dict[tuple[str, str], float] | None:
        """The weight of each (from, to)."""
        return self._info.transitions if self._info else None

    def set_params(self, **params: Any) -> Self:
        if params.get("model_filename", self.model_filename) != self.model_filename:
            for name in ("modelfile", *_CACHES):
                self.__dict__.pop(name, None)
        super().set_params(**params)
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return self.modelfile.data is not None or Path(self._filename() or "").is_file()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"modelfile": self.modelfile} | dict.fromkeys(_CACHES)

    def _get_trainer(self) -> Any:
        given = {name: getattr(self, argument) for name, argument in _ARGUMENTS.items()}
        params = {name: value for name, value in given.items() if value is not None}
        trainer_cls = self.trainer_cls or LinePerIterationTrainer
        return trainer_cls(algorithm=self.algorithm, params=params, verbose=self.verbose)

    def _filename(self) -> Any:
        return self.model_filename or (None if self.modelfile.auto else self.modelfile.name)

    @property
    def _info(self) -> ParsedDump | None:
        if self._info_cached is None and self.tagger_:
            self._info_cached = self.tagger_.info()
        return self._info_cached

    def _fitted(self) -> Tagger:
        if self.tagger_ is None:
            raise NotFittedError("this CRF is not fitted yet: call fit first")
        return self.tagger_

    def _in_bulk(self, method: str, X: Any) -> Any:
        predict, sequences = getattr(self._fitted().model, method), list(X)
        if sequences:  # Callers go on to ask `tagger_` about the last one.
            sequences[-1] = last = (
                sequences[-1] if hasattr(sequences[-1], "__len__") else [*sequences[-1]]
            )
            with contextlib.suppress(InputError):  # It is raised below, with its place.
                self._fitted().set(last)
        if all(type(xseq) is list for xseq in sequences):
            with contextlib.suppress(InputError):  # python-crfsuite takes a few more forms.
                return predict(sequences)
        return [predict(as_sequence(xseq, index))[0] for index, xseq in enumerate(sequences)]
