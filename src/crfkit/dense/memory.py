"""How much memory inference may take, and an account of what it has taken."""

import contextlib
import os
import threading
from pathlib import Path

from crfkit.errors import TooLargeError

_SURELY_AVAILABLE = 1 << 27  # Work under this size does not ask the system.


def available_memory() -> int:
    """Bytes that the process can still take, within the machine's and its container's limit."""
    import psutil

    available = int(psutil.virtual_memory().available)
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):
            limit = int(Path("/sys/fs/cgroup", name).read_text())
            available = min(available, limit - psutil.Process(os.getpid()).memory_info().rss)
    return available


class Budget:
    """Memory is claimed here before it is allocated. With no limit, it is 80% of what is free."""

    def __init__(self, limit: float | None) -> None:
        self._limit, self._taken, self._lock = limit, 0, threading.Lock()

    def take(self, size: int) -> None:
        with self._lock:
            self._taken += size
            if self._limit is None and self._taken > _SURELY_AVAILABLE:
                self._limit = 0.8 * available_memory()
            if self._limit is not None and self._taken > self._limit:
                raise TooLargeError(
                    f"this needs at least {self._taken / 1e9:.3g} GB of memory, and has "
                    f"{self._limit / 1e9:.3g} GB: use fewer points or classes, or wider bandwidths"
                )

    @property
    def taken(self) -> int:
        return self._taken

    def less(self, size: int) -> "Budget":
        """A separate account of what is left after `size` more."""
        other = Budget(self._limit)
        other.take(self._taken + size)
        return other
