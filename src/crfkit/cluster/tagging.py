"""Tagging many sequences or files at once."""

import copy
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import dask
import dask.bag

from crfkit.errors import InputError
from crfkit.formats.text import is_shared
from crfkit.loading import TAGGING, load, load_for
from crfkit.models.streaming.sources import Files
from crfkit.models.streaming.workers import Original
from crfkit.models.tagging import FileTagging, outputs_for

_METHODS = (
    "predict",
    "predict_proba",
    "predict_marginals",
    "predict_nbest",
    "predict_entities",
    "segment",
)


def _shared(model: Any) -> Any:
    """One copy for all of a worker's tasks, each of which gets one thread."""
    model = copy.copy(model)
    if hasattr(model, "n_jobs"):
        model.n_jobs = 1
    return dask.delayed(model, traverse=False)


def _predict(sequences: Any, model: Any, method: str, options: dict[str, Any]) -> list[Any]:
    return list(getattr(model, method)(list(sequences), **options))


def _write(tagging: FileTagging, tagger: Any, original: Original, output: Path) -> None:
    original.check()
    tagging.write_file(tagger, original.path, output)


def tag(model: Any, sequences: Any, method: str = "predict", **options: Any) -> Any:
    """A bag with the answer of the model's `method` for each of a bag's sequences.

    `model` is a fitted estimator, a loaded model, or a path. `options` go to the method, as `n`
    does to "predict_nbest". Nothing is computed until the bag is.
    """
    model = load(model) if isinstance(model, str | os.PathLike) else model
    if method not in _METHODS or not hasattr(model, method):
        raise InputError(f"this model has no way to tag that is named {method!r:.40}")
    if not isinstance(sequences, dask.bag.Bag):
        raise InputError(f"sequences must be a Dask bag, not {sequences!r:.40}")
    return sequences.map_partitions(_predict, _shared(model), method, options)


def tag_files(
    model: str | os.PathLike[str],
    paths: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    folder: str | os.PathLike[str],
    client: Any = None,
    **options: Any,
) -> list[Path]:
    """Write what `crfkit tag` would for each file, under its name in `folder`. Give those paths.

    `options` are that command's. The workers must see the same files and folder.
    """
    tagging, inputs = FileTagging(**options), [path.absolute() for path in Files(paths).listed]
    for path in inputs:
        if path.stat() and not is_shared(path):
            raise InputError(f"{path}: workers can read only ordinary files")
    tagger = load_for(TAGGING, model, 1)
    tagging.check(tagger)
    outputs, shared = outputs_for(inputs, Path(folder).absolute(), Path(model)), _shared(tagger)
    write, pairs = dask.delayed(_write, pure=False), zip(inputs, outputs, strict=True)
    dask.compute(
        [write(tagging, shared, Original.of(p), out) for p, out in pairs], scheduler=client
    )
    return outputs
