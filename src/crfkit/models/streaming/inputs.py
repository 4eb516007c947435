"""What `fit` takes: lists, which are encoded whole unless they are large, or a source."""

import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from crfkit.errors import InputError
from crfkit.features.sequences import as_sequences
from crfkit.models import training
from crfkit.models.checkpoint import Checkpoint
from crfkit.models.labels import Labelled
from crfkit.models.linear_tagger import LinearTagger
from crfkit.models.samples import placing
from crfkit.models.settings import Settings
from crfkit.models.streaming import training as streaming
from crfkit.models.streaming.sources import Files, FileSource, Source, python_samples

_MOST_TOKENS = 1_000_000


def _as_files(X: Any) -> Files | None:
    listed = X if isinstance(X, list | tuple) and X else [X]
    if all(isinstance(item, str | os.PathLike) for item in listed):
        return Files(listed)
    return X if isinstance(X, Files) else None


def train_on(
    settings: Settings,
    X: Any,
    y: Any,
    sample_weight: Any,
    dev: tuple[Any, Any] | None,
    earlier: LinearTagger | None,
    checkpoint: Checkpoint | None,
    client: Any,
) -> training.Training:
    has_functions = bool(settings.feature_functions or (earlier and earlier.functions))
    if has_functions and client is not None:
        raise InputError("feature functions are not sent to a cluster: train without a client")
    is_lazy = any(isinstance(items, Iterator) or hasattr(items, "to_delayed") for items in (X, y))
    if y is not None and (has_functions or not (is_lazy or client is not None)):
        sequences = as_sequences("X", X)
        if has_functions or isinstance(y, Labelled) or sequences.offsets[-1] <= _MOST_TOKENS:
            return training.train(settings, sequences, y, sample_weight, dev, earlier, checkpoint)
        X = sequences.content
    source: Source
    if y is None and (files := _as_files(X)):
        if sample_weight is not None:
            raise InputError("files take no sample_weight, but CRFsuite's format has @weight lines")
        source = FileSource(files, earlier, as_words=bool(earlier and earlier.task == "segment"))
        if settings.template is None and not earlier:
            settings = replace(settings, **source.defaults)
    else:
        source = Source(python_samples(X, y, sample_weight))
    if has_functions:  # They are called for every label, so all labels must be known first.
        sequences, labels, weights, origins = source.whole()
        with placing(origins):
            done = training.train(settings, sequences, labels, weights, dev, earlier, checkpoint)
    else:
        done = streaming.train(settings, source, dev, earlier, checkpoint, client)[0]
    if source.reading.format:
        done.tagger.reading = source.reading
    return done
