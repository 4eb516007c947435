"""Fast conditional random fields."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from crfkit._version import __version__ as __version__
from crfkit.errors import InputError, NoLegalPathError

if TYPE_CHECKING:
    from crfkit import chain, cluster, compat, dense, graph
    from crfkit import nn as nn
    from crfkit.features.functions import START, STOP
    from crfkit.loading import load
    from crfkit.models.crf import CRF, MEMM
    from crfkit.models.dense.estimator import DenseCRF
    from crfkit.models.dense.refiner import Refiner, refine
    from crfkit.models.graph.estimator import GraphCRF
    from crfkit.models.graph.files import read_uai
    from crfkit.models.graph.inputs import Graph
    from crfkit.models.hmm.estimator import HMM
    from crfkit.models.maxent.estimator import MaxEnt
    from crfkit.models.metrics import evaluate
    from crfkit.models.streaming.sources import Files
    from crfkit.models.tagger import Tagger
    from crfkit.models.words.estimator import Segmenter
    from crfkit.views.contest import compare
    from crfkit.views.explanation import explain
    from crfkit.views.report import inspect

__all__ = [
    "CRF",
    "HMM",
    "MEMM",
    "START",
    "STOP",
    "DenseCRF",
    "Files",
    "Graph",
    "GraphCRF",
    "InputError",
    "MaxEnt",
    "NoLegalPathError",
    "Refiner",
    "Segmenter",
    "Tagger",
    "chain",
    "cluster",
    "compare",
    "compat",
    "dense",
    "evaluate",
    "explain",
    "graph",
    "inspect",
    "load",
    "read_uai",
    "refine",
]

# Imported on first use: scikit-learn alone takes longer to load than `crfkit tag` takes to run.
_HOMES = {
    "CRF": "crfkit.models.crf",
    "Files": "crfkit.models.streaming.sources",
    "Graph": "crfkit.models.graph.inputs",
    "GraphCRF": "crfkit.models.graph.estimator",
    "read_uai": "crfkit.models.graph.files",
    "HMM": "crfkit.models.hmm.estimator",
    "MEMM": "crfkit.models.crf",
    "MaxEnt": "crfkit.models.maxent.estimator",
    "START": "crfkit.features.functions",
    "STOP": "crfkit.features.functions",
    "Segmenter": "crfkit.models.words.estimator",
    "compare": "crfkit.views.contest",
    "explain": "crfkit.views.explanation",
    "inspect": "crfkit.views.report",
    "DenseCRF": "crfkit.models.dense.estimator",
    "Refiner": "crfkit.models.dense.refiner",
    "Tagger": "crfkit.models.tagger",
    "evaluate": "crfkit.models.metrics",
    "load": "crfkit.loading",
    "refine": "crfkit.models.dense.refiner",
}


def __getattr__(name: str) -> Any:
    if name in ("chain", "cluster", "compat", "dense", "graph", "nn"):
        return import_module(f"crfkit.{name}")
    if name in _HOMES:
        return globals().setdefault(name, getattr(import_module(_HOMES[name]), name))
    raise AttributeError(f"module 'crfkit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]  # Not `nn`: listing it would make tools import PyTorch.
