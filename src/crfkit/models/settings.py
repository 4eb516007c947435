"""The settings of training, checked."""

from dataclasses import dataclass
from numbers import Integral, Real

from crfkit.errors import InputError
from crfkit.features.encoder import TemplateSource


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
            value = getattr(self, name)
            if not isinstance(value, Real) or not 0 <= float(value) <= 1e12:
                raise InputError(f"{name} must be a number from 0 to 1e12, not {value!r}")
        for name in ("start_end", "all_possible_states", "all_possible_transitions"):
            if getattr(self, name) not in (True, False):
                raise InputError(f"{name} must be True or False, not {getattr(self, name)!r}")
        for name, least in (("min_count", 0), ("max_iterations", 1), ("patience", 1)):
            value = getattr(self, name)
            if value is None and name == "max_iterations":
                continue
            if not isinstance(value, Integral) or not least <= int(value) < 2**31:
                raise InputError(f"{name} must be a whole number from {least} up, not {value!r}")
