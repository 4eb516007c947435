"""Fast conditional random fields."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from crfkit.errors import InputError, NoLegalPathError

if TYPE_CHECKING:
    from crfkit import chain, dense
    from crfkit import nn as nn
    from crfkit.loading import load
    from crfkit.models.crf import CRF
    from crfkit.models.dense.estimator import DenseCRF
    from crfkit.models.dense.refiner import Refiner, refine
    from crfkit.models.metrics import evaluate
    from crfkit.models.tagger import Tagger

__version__ = "0.3.0"
__all__ = [
    "CRF",
    "DenseCRF",
    "InputError",
    "NoLegalPathError",
    "Refiner",
    "Tagger",
    "chain",
    "dense",
    "evaluate",
    "load",
    "refine",
]

# Imported on first use: scikit-learn alone takes longer to load than `crfkit tag` takes to run.
_HOMES = {
    "CRF": "crfkit.models.crf",
    "DenseCRF": "crfkit.models.dense.estimator",
    "Refiner": "crfkit.models.dense.refiner",
    "Tagger": "crfkit.models.tagger",
    "evaluate": "crfkit.models.metrics",
    "load": "crfkit.loading",
    "refine": "crfkit.models.dense.refiner",
}


def __getattr__(name: str) -> Any:
    if name in ("chain", "dense", "nn"):
        return import_module(f"crfkit.{name}")
    if name in _HOMES:
        return globals().setdefault(name, getattr(import_module(_HOMES[name]), name))
    raise AttributeError(f"module 'crfkit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]  # Not `nn`: listing it would make tools import PyTorch.
