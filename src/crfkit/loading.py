"""Opening a saved model."""

import os

from crfkit.models import storage
from crfkit.models.tagger import Tagger


def load(path: str | os.PathLike[str], *, n_jobs: int | None = None) -> Tagger:
    """Open a model file, and check all of it. No code in it is run."""
    with open(path, "rb") as stream:
        return Tagger(*storage.read(stream, os.fspath(path)), n_jobs=n_jobs)
