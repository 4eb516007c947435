"""python-crfsuite's Tagger."""

import contextlib
import functools
import math
import os
import sys
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from crfkit._native.jit import Array
from crfkit.chain.batch import Batch, Posterior
from crfkit.compat.pycrfsuite._dumpparser import ParsedDump
from crfkit.compat.pycrfsuite.items import as_sequence, read_labels
from crfkit.compat.pycrfsuite.output import write_file
from crfkit.errors import InputError
from crfkit.features.single import SingleTagger
from crfkit.formats.foreign import crfsuite
from crfkit.formats.model_files import model_bytes
from crfkit.models.importing import foreign_contents
from crfkit.models.linear_tagger import LinearTagger


class UnknownLabelError(InputError, RuntimeError):
    """python-crfsuite raises a RuntimeError for this."""


class ClosedError(InputError, RuntimeError):
    """python-crfsuite raises either, by method."""


class _Model(NamedTuple):
    data: bytes
    tagger: LinearTagger
    single: SingleTagger
    numbers: dict[Any, int]


class _Current:
    """The scores of the sequence that was set last, and its best labels."""

    def __init__(self, tagger: LinearTagger, emissions: Array, path: Array) -> None:
        self.tagger, self._emissions, self.path, self.length = tagger, emissions, path, len(path)

    @functools.cached_property
    def batch(self) -> Batch:
        (scorer, table), offsets = self.tagger.scoring, np.array([0, self.length], np.int64)
        return Batch(offsets, self._emissions, table.transitions[None], scorer.tile)

    @functools.cached_property
    def posterior(self) -> Posterior:
        return self.batch.posterior()


class Tagger:
    """It can be pickled, and threads may share it for `tag(xseq)`."""

    _model: _Model | None = None
    _current: _Current | None = None

    def open(self, name: str | bytes | os.PathLike[str]) -> contextlib.closing[Self]:
        """Open a CRFsuite model. The result closes it at the end of a `with` block."""
        try:
            with open(name, "rb") as stream:
                return self.open_inmemory(model_bytes(stream))
        except InputError as error:
            raise InputError(f"{os.fsdecode(name)}: {error}") from None

    def open_inmemory(self, value: bytes) -> contextlib.closing[Self]:
        data = bytes(value)
        if not data.startswith(crfsuite.MAGIC):
            raise InputError("this is not a CRFsuite model: `crfkit convert` can write one")
        tagger = LinearTagger.from_file(*foreign_contents(data, "utf-8"), None)
        numbers = {label: number for number, label in enumerate(tagger.labels)}
        single = SingleTagger(tagger.encoder, *tagger.scoring)
        self._model, self._current = _Model(data, tagger, single, numbers), None
        return contextlib.closing(self)

    def close(self) -> None:
        self._model = self._current = None

    @property
    def model(self) -> LinearTagger:
        """The model as `crfkit.load` gives it, which also has n-best lists and tags in bulk."""
        return self._opened().tagger

    def labels(self) -> list[str]:
        return list(self._opened().numbers)

    def set(self, xseq: Any) -> None:
        """Make this the sequence that `tag`, `probability` and `marginal` are about."""
        self._set(xseq)

    def tag(self, xseq: Any = None) -> list[Any]:
        """The most probable labels of `xseq`, which is also set; or of the sequence set before."""
        current = self._sequence() if xseq is None else self._set(xseq)
        labels = current.tagger.labels
        return [labels[number] for number in current.path.tolist()]

    def probability(self, yseq: Any) -> float:
        current = self._sequence()
        path = np.array(list(map(self._number, read_labels(yseq, current.length))), np.int32)
        return math.exp(min(0, current.batch.scores(path)[0] - current.posterior.log_partitions[0]))

    def marginal(self, y: str | bytes, pos: int) -> float:
        current = self._sequence()
        if not 0 <= pos < current.length:
            raise InputError(f"there is no position {pos} in a sequence of {current.length} items")
        return min(1.0, current.posterior.nodes.item(pos, self._number(y)))

    def info(self) -> ParsedDump:
        """The labels, attributes and weights."""
        return ParsedDump.of(self._opened().data)

    def dump(self, filename: str | os.PathLike[str] | None = None) -> None:
        """Write `info` as text, to a file or to standard output."""
        text = self.info().text()
        if filename is None:
            sys.stdout.write(text)
        else:
            write_file(Path(os.fsdecode(filename)), text.encode())

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_model": self._model and self._model.data, "_current": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if state["_model"]:
            self.open_inmemory(state["_model"])

    def _opened(self) -> _Model:
        if self._model is None:
            raise ClosedError("the tagger has no model: open one first")
        return self._model

    def _set(self, xseq: Any) -> _Current:
        _, tagger, single, _ = self._opened()
        if not (found := single.tag(xseq)):
            batch = tagger.batch_of(as_sequence(xseq))
            found = batch.emissions, batch.viterbi()
        self._current = current = _Current(tagger, *found)
        return current

    def _sequence(self) -> _Current:
        return self._current or self._set([])

    def _number(self, label: str | bytes) -> int:
        try:
            return self._opened().numbers[label.decode() if isinstance(label, bytes) else label]
        except KeyError:
            raise UnknownLabelError(f"the model has no label {label!r:.60}") from None
