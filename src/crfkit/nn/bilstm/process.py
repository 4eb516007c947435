"""PyTorch's process-wide state, for code that uses it on behalf of someone who may not."""

import contextlib
import os
import threading
from collections.abc import Iterator

import torch

from crfkit._native.threads import thread_count

_FIRST_PROCESS = os.getpid()
_generator_locks: dict[int, threading.RLock] = {}  # One a process, since a fork may copy it held.


@contextlib.contextmanager
def torch_work(n_jobs: int | None) -> Iterator[None]:
    """Use so many threads, where None is PyTorch's setting, and fail for memory as Python does."""
    before = torch.get_num_threads()
    count = before if n_jobs is None else thread_count(n_jobs)
    if os.getpid() != _FIRST_PROCESS:  # OpenMP would wait for threads that the fork left behind.
        count = 1
    if count != before:
        torch.set_num_threads(count)
    try:
        yield
    except RuntimeError as error:
        if "can't allocate memory" in str(error):
            raise MemoryError(str(error)) from None
        raise
    finally:
        if count != before:
            torch.set_num_threads(before)


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Borrow the global generator, which is all that PyTorch's own layers draw from."""
    with _generator_locks.setdefault(os.getpid(), threading.RLock()), torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        yield
