"""Saving where training stands, so that it can go on as if it had not stopped."""

import contextlib
import dataclasses
import functools
import logging
import mmap
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from crfkit._native.jit import Array
from crfkit._version import __version__
from crfkit.errors import InputError, check_number
from crfkit.formats.container import read_container, write_container
from crfkit.formats.outputs import atomic_path, check_writable
from crfkit.models.problem import Problem
from crfkit.models.settings import CHECKPOINT_SECONDS, Settings
from crfkit.models.stopping import EarlyStopping
from crfkit.optimize import Snapshot

_PATIENCE = 10  # Training runs so many times as long as a save took, before the next.
_FREE_SETTINGS = {"n_jobs", "verbose", "memory", "template", "feature_functions", "classes"}
_FREE_SETTINGS |= {"forbidden_transitions", "pinned_transitions"}  # The layout has these.

_log = logging.getLogger("crfkit")


def _arrays_in(tree: Any) -> Iterator[Array]:
    if isinstance(tree, np.ndarray):
        yield tree
    elif isinstance(tree, tuple | list):
        for branch in tree:
            yield from _arrays_in(branch)


def _fingerprint(problem: Problem, settings: Settings, dev: Any) -> int:
    names = {field.name for field in dataclasses.fields(settings)} - _FREE_SETTINGS
    stated = {name: getattr(settings, name) for name in sorted(names)}
    layout, (data, _, ends) = problem.layout, problem.design.encoder.attributes.strings
    digest = zlib.crc32(repr((__version__, stated, problem.design.labels)).encode())
    for array in (
        data[: ends.max(initial=0)],
        *(layout.fixed, layout.states.support.outputs, problem.scale, *problem.tally.totals),
        *(problem.tally.states.pair_counts, problem.origin, problem.start),
        *_arrays_in(dev),
    ):
        digest = digest if array is None else zlib.crc32(np.ascontiguousarray(array).data, digest)
    return digest


class Checkpoint:
    """A file to write every so many `seconds`, and if `resumes` to go on from."""

    def __init__(
        self, path: Path, seconds: float = CHECKPOINT_SECONDS, resumes: bool = False
    ) -> None:
        check_number("checkpoint_seconds", seconds, "1e9")
        check_writable(path)
        if path.exists() and not path.is_file():
            raise InputError(f"{path}: a checkpoint must be an ordinary file")
        self._path, self._seconds, self.snapshot = path, seconds, Snapshot()
        # A fixed name, so that what a kill leaves behind is cleared by the next run.
        self._unfinished = path.resolve().with_name(f".{path.name}.tmp")
        self._saved = self._read() if path.exists() else None  # Another file is not to be replaced.
        if self._saved and not resumes:
            _log.warning(f"Starting afresh, though {path} could be resumed. It will be replaced.")
            self._saved = None
        elif resumes and not self._saved:
            _log.info(f"There is no {path} to resume, so training starts afresh.")

    def begin(
        self, problem: Problem, settings: Settings, stopping: EarlyStopping[Array] | None, dev: Any
    ) -> list[float]:
        """Restore what was saved, and give the objectives so far. `dev` is encoded."""
        self._fingerprint = functools.cache(lambda: _fingerprint(problem, settings, dev))
        self._stopping, self._due = stopping, time.monotonic() + self._seconds
        saved, self._saved = self._saved, None
        if not saved:
            return []
        if saved["fingerprint"] != self._fingerprint():
            raise InputError(
                f"{self._path}: this is the checkpoint of another run. To resume takes the same "
                "data in the same order, settings, number of workers and version of crfkit"
            )
        self.snapshot.saved = saved
        if stopping:
            stopping.restore(saved)
        _log.info(f"Resuming after iteration {len(saved['objectives']) - 1}.")
        return list(saved["objectives"])

    def save_if_due(self, objectives: list[float]) -> None:
        if (started := time.monotonic()) < self._due:
            return
        state: dict[str, Any] = self.snapshot.take() | {
            "objectives": objectives,
            "fingerprint": self._fingerprint(),
        }
        if self._stopping:
            state |= self._stopping.state()
        arrays = {
            name: state.pop(name) for name in list(state) if isinstance(state[name], np.ndarray)
        }
        self._unfinished.unlink(missing_ok=True)
        with atomic_path(self._path, self._unfinished) as name, name.open("wb") as stream:
            write_container(stream, state | {"model": "checkpoint"}, arrays)
        took = time.monotonic() - started
        self._due = started + took + (self._seconds and max(self._seconds, _PATIENCE * took))

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)
        self._unfinished.unlink(missing_ok=True)

    def _read(self) -> dict[str, Any]:
        with self._path.open("rb") as stream, contextlib.suppress(ValueError):
            data: Any = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
            header, arrays = read_container(data)
            if header.get("model") == "checkpoint":
                return header | arrays
        raise InputError(
            f"{self._path}: this is damaged, or is not a checkpoint: name another file"
        )
