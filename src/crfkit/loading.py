"""Opening a saved model."""

import os
from importlib import import_module
from typing import Any

from crfkit.errors import InputError
from crfkit.formats.container import read_container

TAGGING, REFINING = "tagging sequences", "refining images"

# Each kind's use, module and class. It is imported only when met, so that commands start quickly.
_KINDS = {
    "crf": (TAGGING, "crfkit.models.linear_tagger", "LinearTagger"),
    "bilstm-crf": (TAGGING, "crfkit.nn.bilstm.tagger", "NetworkTagger"),
    "dense": (REFINING, "crfkit.models.dense.refiner", "Refiner"),
}


def load(path: str | os.PathLike[str], *, n_jobs: int | None = None) -> Any:
    """Open a model file as a `Tagger` or a `Refiner`, and check all of it. No code in it is run."""
    return load_for(None, path, n_jobs)


def load_for(wanted: str | None, path: str | os.PathLike[str], n_jobs: int | None) -> Any:
    """As `load`, for a caller that has one use for the model."""
    with open(path, "rb") as stream:
        try:
            header, arrays = read_container(stream)
            if (kind := header.get("model")) not in _KINDS:
                raise InputError(f"this crfkit cannot open a model of kind {kind!r:.40}")
            use, module, name = _KINDS[kind]
            if wanted not in (None, use):
                raise InputError(f"this model is for {use}")
            return getattr(import_module(module), name).from_file(header, arrays, n_jobs)
        except InputError as error:
            raise InputError(f"{os.fspath(path)}: {error}") from None
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{os.fspath(path)}: the model is corrupt: {error!r:.80}") from None
