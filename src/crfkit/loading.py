"""Opening a saved model."""

import os
from importlib import import_module
from typing import Any

from crfkit.errors import InputError
from crfkit.features.functions import FunctionSource
from crfkit.models.linear_tagger import LinearTagger
from crfkit.models.maxent.classifier import Classifier
from crfkit.models.storage import opened
from crfkit.models.words.segmenter import WordSegmenter

TAGGING, REFINING, LABELLING = "tagging sequences", "refining images", "labelling graphs"

# Each kind's use, module and class. It is imported only when met, so that commands start quickly.
_KINDS = {
    "crf": (TAGGING, "crfkit.models.linear_tagger", "LinearTagger"),
    "memm": (TAGGING, "crfkit.models.linear_tagger", "LinearTagger"),
    "maxent": (TAGGING, "crfkit.models.linear_tagger", "LinearTagger"),
    "hmm": (TAGGING, "crfkit.models.hmm.tagger", "MarkovTagger"),
    "bilstm-crf": (TAGGING, "crfkit.nn.bilstm.tagger", "NetworkTagger"),
    "graph": (LABELLING, "crfkit.models.graph.labeller", "GraphLabeller"),
    "dense": (REFINING, "crfkit.models.dense.refiner", "Refiner"),
}
_WRAPPERS = {"classify": Classifier, "segment": WordSegmenter}


def load(
    path: str | os.PathLike[str],
    *,
    feature_functions: FunctionSource = None,
    n_jobs: int | None = None,
    encoding: str = "utf-8",
) -> Any:
    """Open a model file, and check all of it. No code in it is run.

    It gives a `Tagger`, or what predicts as the `MaxEnt`, `Segmenter`, `GraphCRF` or `DenseCRF`.
    A model with feature functions needs each of them again, under its name.

    It also opens the models of CRFsuite, CRF++ and Wapiti. `encoding` is that of the text that
    such a model was trained on.
    """
    model = load_for(None, path, n_jobs, encoding)
    if isinstance(model, LinearTagger):
        try:
            model = model.with_functions(feature_functions)
        except InputError as error:
            raise InputError(f"{os.fspath(path)}: {error}") from None
    wrapper = _WRAPPERS.get(getattr(model, "task", ""))
    return wrapper(model) if wrapper else model


def load_for(
    wanted: str | None, path: str | os.PathLike[str], n_jobs: int | None, encoding: str = "utf-8"
) -> Any:
    """The bare model, for a caller that may have one use for it."""
    with opened(path, encoding) as (header, arrays):
        if (kind := header.get("model")) not in _KINDS:
            raise InputError(f"this crfkit cannot open a model of kind {kind!r:.40}")
        use, module, name = _KINDS[kind]
        if wanted not in (None, use):
            raise InputError(f"this model is for {use}")
        return getattr(import_module(module), name).from_file(header, arrays, n_jobs)
