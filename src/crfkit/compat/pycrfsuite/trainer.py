"""python-crfsuite's trainers."""

import operator
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from crfkit.compat.pycrfsuite import parameters
from crfkit.compat.pycrfsuite._logparser import TrainLogParser
from crfkit.compat.pycrfsuite.items import as_sequence, read_labels
from crfkit.compat.pycrfsuite.training import Run
from crfkit.errors import InputError
from crfkit.features.encoded import Features
from crfkit.features.encoder import Encoder
from crfkit.formats.outputs import check_writable
from crfkit.models.design import Encoded
from crfkit.models.labels import as_labelled


class _Instance(NamedTuple):
    features: Features
    labels: list[str]
    group: int


class BaseTrainer:
    """Collects sequences, and trains with "lbfgs", "l2sgd", "ap", "pa" or "arow"."""

    verbose = False

    def __new__(cls, *_: Any, **__: Any) -> Self:
        """A subclass need not call `__init__`."""
        trainer = super().__new__(cls)
        BaseTrainer.clear(trainer)
        BaseTrainer.select(trainer, "lbfgs")
        return trainer

    def __init__(
        self,
        algorithm: str | None = None,
        params: Mapping[str, Any] | None = None,
        verbose: bool = True,
    ) -> None:
        self.verbose = verbose
        if algorithm is not None:
            self.select(algorithm)
        self.set_params(params or {})

    def select(self, algorithm: str, type: str = "crf1d") -> None:
        """Choose the algorithm, with its default parameters."""
        name = parameters.ALIASES.get(algorithm.lower(), algorithm.lower())
        if name not in parameters.DEFAULTS or type != "crf1d":
            raise InputError(
                f"the algorithm must be one of {', '.join(parameters.DEFAULTS)} and the type "
                f"crf1d, not {algorithm!r:.40} and {type!r:.40}"
            )
        self._algorithm, self._values = name, parameters.FEATURES | parameters.DEFAULTS[name]

    def params(self) -> list[str]:
        return list(self._values)

    def get(self, name: str) -> Any:
        if name not in self._values:
            raise InputError(
                f"{self._algorithm} has no parameter {name!r:.40}, only {self.params()}"
            )
        return self._values[name]

    def set(self, name: str, value: Any) -> None:
        self._values[name] = parameters.cast(name, value, self.get(name))

    def get_params(self) -> dict[str, Any]:
        return dict(self._values)

    def set_params(self, params: Mapping[str, Any]) -> None:
        for name, value in params.items():
            self.set(name, value)

    def help(self, name: str) -> str:
        self.get(name)
        return parameters.MEANINGS.get(name, parameters.NO_EFFECT)

    def append(self, xseq: Any, yseq: Any, group: int = 0) -> None:
        """Add a sequence. `train` can hold out those of one `group`."""
        sequence = as_sequence(xseq, len(self._instances))
        labels = read_labels(yseq, sequence.offsets[1], len(self._instances))
        features = self._encoder.encode(sequence, grow=True)
        self._instances.append(_Instance(features, labels, operator.index(group)))

    def clear(self) -> None:
        """Forget all sequences."""
        self._encoder, self._instances = Encoder("attributes"), list[_Instance]()

    def train(self, model: str | bytes | os.PathLike[str], holdout: int = -1) -> None:
        """Train, and write the model to this file unless its name is empty."""
        path = Path(os.fsdecode(model)) if model else None
        if path:
            check_writable(path)
        self._before_train()
        run = Run(self._algorithm, self.get_params(), self.message)
        names = as_labelled("y", [instance.labels for instance in self._instances]).names
        data, held_out = (self._data(names, holdout, is_held_out) for is_held_out in (False, True))
        if data is None:
            raise InputError("there are no tokens to learn from")
        if holdout >= 0:
            run.say(f"Holdout group: {holdout + 1}", "")
        problem = run.prepare(names, self._encoder, data)
        run.optimise(problem, data, held_out)
        run.store(problem, path)

    def message(self, message: str) -> None:
        """Takes each piece of the log."""
        if self.verbose:
            print(message, end="")

    def _before_train(self) -> None:
        """For subclasses."""

    def _data(self, names: list[Any], holdout: int, is_held_out: bool) -> Encoded | None:
        chosen = [
            i for i in self._instances if i.labels and (0 <= holdout == i.group) == is_held_out
        ]
        if not chosen:
            return None
        ids = as_labelled("y", [instance.labels for instance in chosen]).renumbered(names).ids
        features = Features.join([instance.features for instance in chosen])
        return Encoded(features, ids, np.ones(len(chosen)), None)


class Trainer(BaseTrainer):
    """Keeps the log's figures in `logparser` and, if verbose, calls `on_...` as parts of it end."""

    logparser: Any = None

    def _before_train(self) -> None:
        self.logparser = TrainLogParser()

    def message(self, message: str) -> None:
        parser = self.logparser
        if (event := parser.feed(message)) and self.verbose:
            more = {
                "featgen_progress": [parser.featgen_percent],
                "iteration": [parser.last_iteration],
            }
            getattr(self, f"on_{event}")(parser.last_log, *more.get(event, ()))

    def on_start(self, log: str) -> None:
        print(log, end="")

    on_featgen_end = on_prepared = on_prepare_error = on_end = on_start

    def on_featgen_progress(self, log: str, percent: int) -> None:
        print(log, end="")

    def on_iteration(self, log: str, info: dict[str, Any]) -> None:
        print(log, end="")

    def on_optimization_end(self, log: str) -> None:
        print(log, end="")
