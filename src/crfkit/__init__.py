"""Fast conditional random fields."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from crfkit.errors import InputError, NoLegalPathError

if TYPE_CHECKING:
    from crfkit import chain
    from crfkit.loading import load
    from crfkit.models.crf import CRF
    from crfkit.models.metrics import evaluate
    from crfkit.models.tagger import Tagger

__version__ = "0.1.0"
__all__ = ["CRF", "InputError", "NoLegalPathError", "Tagger", "chain", "evaluate", "load"]

# Imported on first use: scikit-learn alone takes longer to load than `crfkit tag` takes to run.
_HOMES = {
    "CRF": "crfkit.models.crf",
    "Tagger": "crfkit.models.tagger",
    "evaluate": "crfkit.models.metrics",
    "load": "crfkit.loading",
}


def __getattr__(name: str) -> Any:
    if name == "chain":
        return import_module("crfkit.chain")
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'crfkit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
