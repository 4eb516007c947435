"""A state on each of a Dask cluster's workers, which is made again if its worker is lost."""

import asyncio
import collections
import contextlib
import logging
import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from crfkit.errors import InputError

type Step = Callable[[Any], Any]

_ATTEMPTS = 6
_SAMPLES, _SAMPLE_BYTES = 64, 1 << 14
_FIRST_WORKER_SECONDS, _RESTART_SECONDS = 120, 10

_log = logging.getLogger("crfkit")


@dataclass(frozen=True)
class Original:
    """A file as the client sees it: its size, and a checksum of up to 1 MB from all over it."""

    path: Path
    size: int
    checksum: int

    @classmethod
    def of(cls, path: Path) -> Self:
        with path.open("rb") as stream:
            size, checksum = stream.seek(0, os.SEEK_END), 0
            for index in range(_SAMPLES):
                stream.seek(max(size - _SAMPLE_BYTES, 0) * index // (_SAMPLES - 1))
                checksum = zlib.crc32(stream.read(_SAMPLE_BYTES), checksum)
        return cls(path, size, checksum)

    def check(self) -> None:
        if not self.path.is_file() or self.of(self.path) != self:
            raise InputError(f"{self.path}: a worker's copy is missing, or differs from this one")


class _StepError(Exception):
    """Carries an error of crfkit's own code, which trying again would not cure."""


@dataclass
class _Sealed:
    """Dask would look inside a list, a tuple or a function."""

    content: Any


def _apply(step: _Sealed, state: _Sealed | None) -> _Sealed:
    try:
        return _Sealed(step.content(state and state.content))
    except Exception as error:
        raise _StepError(error) from error


def _combine(combine: Callable[[Any, Any], Any], left: _Sealed, right: _Sealed) -> _Sealed:
    return _Sealed(combine(left.content, right.content))


@dataclass
class _Holder:
    worker: str
    steps: list[Step] = field(default_factory=list)
    n_done: int = 0
    state: Any = None
    """The future of what the first `n_done` steps give."""


def wait_for_workers(client: Any) -> dict[str, int]:
    """Each worker's number of threads."""
    try:
        client.wait_for_workers(1, timeout=_FIRST_WORKER_SECONDS)
    except TimeoutError:
        raise InputError("the cluster has no workers: start some with `dask worker`") from None
    return dict(sorted(client.nthreads().items()))


class Workers:
    """Steps must leave their state as it is, since Dask may run one twice."""

    def __init__(self, client: Any) -> None:
        if not hasattr(client, "nthreads"):
            raise InputError(f"client must be a dask.distributed.Client, not {client!r:.40}")
        self._client, threads = client, wait_for_workers(client)
        self.threads, self._holders = list(threads.values()), list(map(_Holder, threads))

    def keep(self, indices: Sequence[int]) -> None:
        self.threads = [self.threads[i] for i in indices]
        self._holders = [self._holders[i] for i in indices]

    def advance(self, steps: Sequence[Step]) -> None:
        """Replace each state by what its step makes of it, once it is asked about."""
        for holder, step in zip(self._holders, steps, strict=True):
            holder.steps.append(step)

    def ask_each(self, question: Step) -> Iterator[Any]:
        """For answers that are too large to hold all at once."""
        return (self.ask(question, None, [holder])[0] for holder in self._holders)

    def ask(
        self,
        question: Step,
        combine: Callable[[Any, Any], Any] | None = None,
        asked: list[_Holder] | None = None,
    ) -> list[Any]:
        """Each state's answer, or the last two of a tree that combines them in a fixed order."""
        holders = asked or self._holders

        def attempt() -> list[Any]:
            self._catch_up()
            sent = self._send(question, holders[0].worker)
            answers = [(self._submit(h.worker, _apply, sent, h.state), h.worker) for h in holders]
            while combine and len(answers) > 2:
                pairs = zip(answers[::2], answers[1::2], strict=False)
                sums = [
                    (self._submit(at, _combine, combine, a, b), at) for (a, at), (b, _) in pairs
                ]
                answers = sums + answers[2 * len(sums) :]
            return [answer.content for answer in self._client.gather([a for a, _ in answers])]

        for remaining in reversed(range(_ATTEMPTS)):
            try:
                return attempt()
            except _StepError as error:
                raise error.args[0] from None
            except (Exception, asyncio.CancelledError) as error:  # A loss shows in many ways.
                cause = error
                if self._client.status != "running":
                    raise OSError(f"the connection to the scheduler is lost: {error}") from error
                if remaining:
                    self._recover()
        raise OSError(f"the cluster keeps failing: {cause}") from cause

    def _send(self, step: Step, worker: str) -> Any:
        return self._client.scatter([_Sealed(step)], workers=[worker], hash=False, timeout=5)[0]

    def _submit(self, worker: str, function: Callable[..., Any], *arguments: Any) -> Any:
        # A strict restriction would wait for ever for a worker that has died.
        place = {"workers": [worker], "allow_other_workers": True}
        return self._client.submit(function, *arguments, pure=False, **place)

    def _catch_up(self) -> None:
        for holder in self._holders:
            for step in holder.steps[holder.n_done :]:
                sent = self._send(step, holder.worker)
                holder.state = self._submit(holder.worker, _apply, sent, holder.state)
                holder.n_done += 1

    def _recover(self) -> None:
        _log.warning("A worker was lost, so its share of the corpus is being read again.")
        with contextlib.suppress(TimeoutError):  # Its nanny may be starting another.
            self._client.wait_for_workers(
                len({h.worker for h in self._holders}), timeout=_RESTART_SECONDS
            )
        alive = wait_for_workers(self._client)
        load = collections.Counter(dict.fromkeys(alive, 0))
        load.update(holder.worker for holder in self._holders if holder.worker in alive)
        for holder in self._holders:
            if holder.worker not in alive:
                holder.worker, holder.state, holder.n_done = (
                    min(load, key=load.__getitem__),
                    None,
                    0,
                )
                load[holder.worker] += 1
            elif holder.state and holder.state.status not in ("pending", "finished"):
                holder.state, holder.n_done = None, 0
