"""A thread pool that survives a fork, for kernels that release the GIL.

Numba's own `prange` kills forked children or aborts under concurrent callers, by threading layer.
"""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from numbers import Integral

from crfkit.errors import InputError

MAX_THREADS = 256
_SHORTEST_SPAN, _LONGEST_SPAN = 1 << 16, 1 << 22


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(MAX_THREADS, "crfkit")  # It starts a thread only when none is idle.


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def thread_count(n_jobs: int | None) -> int:
    """Threads to use. None is every available core, up to OMP_NUM_THREADS; -2 is all but one."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    available = min(cores or 1, MAX_THREADS)
    if n_jobs is None:
        limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
        return min(available, int(limit) or available) if limit.isdecimal() else available
    if not isinstance(n_jobs, Integral) or n_jobs == 0 or n_jobs > MAX_THREADS:
        raise InputError(
            f"n_jobs must be a number of threads from 1 to {MAX_THREADS}, or -1, not {n_jobs!r}"
        )
    return n_jobs if n_jobs > 0 else max(1, available + 1 + n_jobs)


def run_shares[Item, Result](
    work: Callable[[int, Iterator[Item]], Result], items: Sequence[Item], n_threads: int
) -> list[Result]:
    """Call `work(thread, share)` for one run of consecutive items a thread.

    The shares are fixed, so sums over them are reproducible. An error or Ctrl-C ends the later
    shares at their next item, and the error of the earliest share is the one raised.
    """
    n_threads = min(n_threads, len(items))
    if n_threads <= 1:
        return [work(0, iter(items))]
    abandoned = threading.Event()

    def run(thread: int) -> Result:
        def share() -> Iterator[Item]:
            for index in range(*shares(len(items), n_threads)[thread]):
                if abandoned.is_set():
                    return
                yield items[index]

        return work(thread, share())

    futures = []
    with contextlib.suppress(RuntimeError):  # Once the main thread has ended, the pool is closed.
        for thread in range(1, n_threads):
            futures.append(_pool().submit(run, thread))
    try:
        results = [run(0), *(future.result() for future in futures)]
        return [*results, *map(run, range(len(results), n_threads))]
    except Exception:
        abandoned.set()
        wait(futures)
        raise
    finally:
        abandoned.set()


def map_items[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], n_threads: int
) -> list[Result]:
    """`[function(item) for item in items]`, on several threads."""
    if n_threads <= 1:
        return list(map(function, items))
    results = run_shares(lambda _, share: [function(item) for item in share], items, n_threads)
    return [result for share in results for result in share]


def shares(size: int, count: int) -> list[tuple[int, int]]:
    """Divide a range into `count` nearly equal runs, each as (first, last)."""
    return [(size * i // count, size * (i + 1) // count) for i in range(count)]


def spans(size: int, n_threads: int) -> list[slice]:
    """Divide a vector among threads, in pieces worth waking one for and short enough to stop."""
    n_spans = max(1, min(n_threads, size // _SHORTEST_SPAN))
    n_spans *= max(1, -(-size // (n_spans * _LONGEST_SPAN)))
    edges = [size * i // n_spans // 64 * 64 for i in range(n_spans)]
    return list(map(slice, edges, [*edges[1:], size]))
