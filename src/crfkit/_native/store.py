"""Keeping arrays in memory up to a budget, and past it in temporary files that are mapped."""

import contextlib
import ctypes
import math
import mmap
import platform
import tempfile
import threading
import weakref
from typing import IO, Any

import numpy as np

from crfkit._native.jit import Array

_FEWEST_BYTES = 1 << 10  # A smaller array is mostly its Python object.
_SMALLEST_FILE, _LARGEST_FILE = 1 << 24, 1 << 30
_ALIGNMENT = 64


def grown(array: Array, length: int) -> Array:
    """With at least so many rows. The new ones are 0, and take no memory until they are written."""
    if length <= len(array):
        return array
    larger = np.zeros((max(length, 2 * len(array)), *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger


class Store:
    """Its files have no names, so they vanish with their last array, or with the process.

    They are written and not assigned to, since a full disk would then kill the process.
    """

    def __init__(self, budget: float = math.inf) -> None:
        self.budget, self._held = budget, 0
        self._lock = threading.RLock()  # A collection can release an array at any moment.
        self._file: IO[bytes] | None = None
        self._mapping, self._used = np.empty(0, np.uint8), 0

    def keep[Tree](self, tree: Tree) -> Tree:
        """The same arrays, or lists and named tuples of them. They are only to be read."""
        if self.budget == math.inf:
            return tree
        node: Any = tree
        if isinstance(node, np.ndarray):
            node = self._keep_array(node)
        elif isinstance(node, list):
            node = list(map(self.keep, node))
        elif hasattr(node, "_make"):
            node = node._make(map(self.keep, node))
        result: Tree = node
        return result

    def tidy(self) -> None:
        """Once data is past the budget, return to the system what glibc holds of freed arrays."""
        if self._file and platform.libc_ver()[0] == "glibc":
            ctypes.CDLL(None).malloc_trim(0)

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.budget,)

    def _keep_array(self, array: Array) -> Array:
        if array.nbytes >= _FEWEST_BYTES:
            with self._lock:
                if self._held + array.nbytes > self.budget:
                    return self._spill(np.ascontiguousarray(array))
                self._held += array.nbytes
        kept = array.view() if array.base is None else array.copy()  # Not a view of a larger one.
        if array.nbytes >= _FEWEST_BYTES:
            weakref.finalize(kept.base if array.base is None else kept, self._release, array.nbytes)
        return kept

    def _release(self, size: int) -> None:
        with self._lock:
            self._held -= size

    def _spill(self, array: Array) -> Array:
        try:
            if not self._file or self._used + array.nbytes > len(self._mapping):
                size = min(max(2 * len(self._mapping), _SMALLEST_FILE), _LARGEST_FILE)
                self._open(max(size, array.nbytes))
            assert self._file
            self._file.seek(self._used)
            self._file.write(array.reshape(-1).view(np.uint8).data)
            self._file.flush()
        except OSError as error:
            reason = f"{error.strerror}, for temporary data. TMPDIR chooses the folder"
            raise OSError(error.errno, reason, tempfile.gettempdir()) from None
        start, self._used = self._used, self._used + array.nbytes + -array.nbytes % _ALIGNMENT
        return np.ndarray(array.shape, array.dtype, self._mapping, start)

    def _open(self, size: int) -> None:
        self.close()
        self._file = tempfile.TemporaryFile(prefix="crfkit")  # noqa: SIM115
        self._file.truncate(size)
        self._mapping = np.frombuffer(mmap.mmap(self._file.fileno(), size), np.uint8)
        self._used = 0

    def close(self) -> None:
        """The arrays stay valid."""
        file, self._file = self._file, None
        if file:
            with contextlib.suppress(OSError):  # It would repeat the error of a failed write.
                file.close()

    __del__ = close
