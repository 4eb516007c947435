"""PyTorch modules. They need the extra `torch`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from crfkit.errors import require

require("torch", "torch", __name__)

from crfkit.nn.bilstm.network import BiLSTMCRF  # noqa: E402
from crfkit.nn.chain.layer import CRF, Labellings  # noqa: E402
from crfkit.nn.chain.masks import first_piece_mask  # noqa: E402
from crfkit.nn.image.layer import ConvCRF, DenseCRF  # noqa: E402

if TYPE_CHECKING:
    from crfkit.nn.bilstm.estimator import BiLSTMTagger

__all__ = [
    "CRF",
    "BiLSTMCRF",
    "BiLSTMTagger",
    "ConvCRF",
    "DenseCRF",
    "Labellings",
    "first_piece_mask",
]


def __getattr__(name: str) -> Any:
    if name == "BiLSTMTagger":  # Only it needs scikit-learn, which is slow to import.
        return import_module("crfkit.nn.bilstm.estimator").BiLSTMTagger
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
