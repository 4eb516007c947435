"""Opening a saved model."""

import os
from typing import Any

from crfkit.errors import InputError
from crfkit.formats.container import read_container


def load(path: str | os.PathLike[str], *, n_jobs: int | None = None) -> Any:
    """Open a model file as a `Tagger` or a `Refiner`, and check all of it. No code in it is run."""
    return load_kind(path, None, n_jobs)


def load_kind(path: str | os.PathLike[str], wanted: str | None, n_jobs: int | None) -> Any:
    """As `load`, for a caller that can use only one kind of model."""
    with open(path, "rb") as stream:
        try:
            header, arrays = read_container(stream)
            kind = header.get("model")
            # Each kind is imported only when met, since a command should start quickly.
            if kind == "crf" and wanted in (None, kind):
                from crfkit.models import storage, tagger

                return tagger.Tagger(*storage.read(header, arrays), n_jobs=n_jobs)
            if kind == "dense" and wanted in (None, kind):
                from crfkit.models.dense.refiner import Refiner

                return Refiner.from_file(header, arrays, n_jobs)
            if kind in ("crf", "dense"):
                use = "tagging sequences" if kind == "crf" else "refining images"
                raise InputError(f"this model is for {use}")
            raise InputError(f"this crfkit cannot open a model of kind {kind!r:.40}")
        except InputError as error:
            raise InputError(f"{os.fspath(path)}: {error}") from None
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{os.fspath(path)}: the model is corrupt: {error!r:.80}") from None
