"""The settings of training, checked."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from crfkit.errors import InputError, check_number, whole_number
from crfkit.features.encoder import TemplateSource
from crfkit.features.functions import FunctionSource
from crfkit.models.labels import MAX_LABELS

type VectorSource = str | os.PathLike[str] | Mapping[str, Any] | None
type LinearKind = Literal["crf", "memm", "maxent"]

BY_LIKELIHOOD = ("lbfgs", "l2sgd")
ALGORITHMS = (*BY_LIKELIHOOD, "ap", "pa", "arow")
COMPARED = ("maxent", "hmm", "memm", "crf")
EPOCHS = 20
FOLDS = 3
CHECKPOINT_SECONDS = 30.0


def _check_switches(settings: object, *names: str) -> None:
    for name in names:
        if getattr(settings, name) not in (True, False):
            raise InputError(f"{name} must be True or False, not {getattr(settings, name)!r}")


class Variant(NamedTuple):
    """CRFsuite's further choices for the trainers of `online.mistakes`."""

    slack: float = 0.0
    is_error_sensitive: bool = True
    is_averaged: bool = True


@dataclass(frozen=True)
class Settings:
    """Of the models whose scores are linear in their features. See `crfkit.CRF` for each."""

    kind: LinearKind = "crf"
    c1: float = 0.0
    c2: float = 1.0
    template: TemplateSource = None
    scheme: str | None = "auto"
    start_end: bool = True
    all_possible_states: bool = False
    all_possible_transitions: bool = False
    min_count: int = 1
    feature_functions: FunctionSource = None
    functions_only: bool | None = None
    forbidden_transitions: Any = None
    pinned_transitions: Any = None
    fit_intercept: bool = True
    is_partial: bool = False
    """Whether this is one of a series of fits, each penalised for its changes to the one before."""
    classes: Sequence[Any] = ()
    """Labels that the data may lack."""
    algorithm: str = "lbfgs"
    aggressiveness: float = 1.0
    variance: float = 0.01
    variant: Variant = field(default_factory=Variant)
    max_iterations: int | None = None
    tolerance: float = 1e-4
    patience: int = 20
    random_state: int = 0
    buckets: int | None = None
    memory: float = 2.5e8
    n_jobs: int | None = None
    verbose: bool = False

    def __post_init__(self) -> None:
        check_number("memory", self.memory, "inf")
        if self.buckets is not None:
            whole_number("buckets", self.buckets, 1)
        for name in ("c1", "c2", "tolerance", "aggressiveness", "variance"):
            check_number(name, getattr(self, name), "1e12")
        if not (self.aggressiveness and self.variance):
            raise InputError("aggressiveness and variance must be above 0")
        _check_switches(
            self, "start_end", "all_possible_states", "all_possible_transitions", "fit_intercept"
        )
        if self.functions_only is not None:
            _check_switches(self, "functions_only")
        algorithms = {"crf": ALGORITHMS, "memm": BY_LIKELIHOOD, "maxent": ("lbfgs",)}[self.kind]
        if self.algorithm not in algorithms:
            choices = ", ".join(algorithms)
            raise InputError(f"algorithm must be one of {choices}, not {self.algorithm!r:.40}")
        whole_number("min_count", self.min_count, 0)
        whole_number("patience", self.patience, 1)
        whole_number("random_state", self.random_state, 0, 2**63)
        if self.max_iterations is not None:
            whole_number("max_iterations", self.max_iterations, 1)


@dataclass(frozen=True)
class MarkovSettings:
    """See `crfkit.HMM` for the meaning of each."""

    n_states: int | None = None
    smoothing: float = 0.3
    scheme: str | None = "auto"
    max_iterations: int | None = None
    tolerance: float = 1e-6
    patience: int = Settings.patience
    random_state: int = 0
    n_jobs: int | None = None
    verbose: bool = False

    def __post_init__(self) -> None:
        for name in ("smoothing", "tolerance"):
            check_number(name, getattr(self, name), "1e12")
        whole_number("patience", self.patience, 1)
        if self.max_iterations is not None:
            whole_number("max_iterations", self.max_iterations, 1)
        whole_number("random_state", self.random_state, 0, 2**63)
        if self.n_states is not None:
            whole_number("n_states", self.n_states, 1, MAX_LABELS)


@dataclass(frozen=True)
class NetworkSettings:
    """See `crfkit.nn.BiLSTMTagger` for the meaning of each."""

    epochs: int = 20
    vectors: VectorSource = None
    max_vectors: int = 200_000
    hidden_size: int = 200
    num_layers: int = 1
    dropout: float = 0.5
    learning_rate: float = 0.004
    batch_size: int | None = None
    min_count: int = 2
    scheme: str | None = "auto"
    patience: int = Settings.patience
    random_state: int = 0
    n_jobs: int | None = None
    verbose: bool = False

    def __post_init__(self) -> None:
        check_number("learning_rate", self.learning_rate, "1")
        for name in ("epochs", "patience"):
            whole_number(name, getattr(self, name), 1)
        for name in ("max_vectors", "min_count"):
            whole_number(name, getattr(self, name), 0)
        whole_number("random_state", self.random_state, 0, 2**63)
        if self.batch_size is not None:
            whole_number("batch_size", self.batch_size, 1)
