"""The settings of training, checked."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, TypeAlias

from crfkit.errors import InputError, whole_number
from crfkit.features.encoder import TemplateSource

VectorSource: TypeAlias = str | os.PathLike[str] | Mapping[str, Any] | None


def check_number(name: str, value: object, most: str) -> None:
    if not isinstance(value, Real) or not 0 <= float(value) <= float(most):
        raise InputError(f"{name} must be a number from 0 to {most}, not {value!r}")


@dataclass(frozen=True)
class Settings:
    """See `crfkit.CRF` for the meaning of each."""

    c1: float = 0.0
    c2: float = 1.0
    template: TemplateSource = None
    scheme: str | None = "auto"
    start_end: bool = True
    all_possible_states: bool = False
    all_possible_transitions: bool = False
    min_count: int = 1
    max_iterations: int | None = None
    tolerance: float = 1e-4
    patience: int = 20
    n_jobs: int | None = None
    verbose: bool = False

    def __post_init__(self) -> None:
        for name in ("c1", "c2", "tolerance"):
            check_number(name, getattr(self, name), "1e12")
        for name in ("start_end", "all_possible_states", "all_possible_transitions"):
            if getattr(self, name) not in (True, False):
                raise InputError(f"{name} must be True or False, not {getattr(self, name)!r}")
        whole_number("min_count", self.min_count, 0)
        whole_number("patience", self.patience, 1)
        if self.max_iterations is not None:
            whole_number("max_iterations", self.max_iterations, 1)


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
