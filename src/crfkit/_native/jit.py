"""The one way that crfkit compiles Python: flags, disk cache and a notice for the first run."""

import contextlib
import functools
import hashlib
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile, NullCache
from numba.extending import intrinsic as numba_intrinsic
from numpy.typing import NDArray

type Array = NDArray[Any]

# Full fast-math would assume that there is no -inf, which is how scores forbid a label.
FLOAT_FLAGS = ("contract", "nsz")

_log = logging.getLogger("crfkit")


@functools.cache
def _sources_digest() -> bytes:
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        source = path.read_bytes()
        if b"@kernel" in source or b"@step" in source or b"@intrinsic" in source:
            digest.update(source)
    return digest.digest()


@functools.cache
def _announce_compilation(fate: str) -> None:
    _log.info(f"Compiling for this processor, which takes some seconds. {fate}")


class _NoCache(NullCache):  # type: ignore[misc]
    def load_overload(self, signature: Any, context: Any) -> None:
        _announce_compilation("To keep the result, set NUMBA_CACHE_DIR to a writable folder.")


class _KernelCache(FunctionCache):  # type: ignore[misc]
    """Numba's cache, stale once any kernel source changes, since kernels inline each other."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        # One index a signature: processes that share an index can overwrite each other's code.
        key = repr((signature, context.codegen().magic_tuple())).encode()
        name = f"{self._impl.filename_base}.{hashlib.sha256(key).hexdigest()[:12]}"
        self._cache_file = IndexDataCacheFile(self._cache_path, name, _sources_digest())
        # The base class first imports Numba's whole run-time library, which no kernel links to.
        try:
            compiled = self._load_overload(signature, context)
        except Exception:  # A damaged entry can raise anything, and compiling replaces it.
            compiled = None
            with contextlib.suppress(OSError):
                self.flush()
        if compiled is None:
            _announce_compilation("The result is kept for later runs.")
        return compiled

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(OSError):  # A full disk costs the next run time, nothing else.
            super().save_overload(signature, compiled)


def _compile(function: Callable[..., Any], **options: Any) -> Any:
    # Without Numba's run-time a kernel cannot allocate, and pays for no reference counts.
    return numba.njit(
        function,
        _nrt=False,
        error_model="numpy",
        no_cfunc_wrapper=True,
        **{"fastmath": set(FLOAT_FLAGS), **options},
    )


def kernel[Function: Callable[..., Any]](function: Function, *, nogil: bool = True) -> Function:
    """Compile a function that Python calls. It checks no bounds, so its caller must."""
    compiled = _compile(function, nogil=nogil)
    try:
        compiled._cache = _KernelCache(function)
    except RuntimeError:  # Numba found no writable folder.
        compiled._cache = _NoCache()
    return cast(Function, compiled)


def kernel_with_gil[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a kernel that reads Python objects."""
    return kernel(function, nogil=False)


def step[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a named part of a kernel, to be inlined there. Python cannot call it."""
    return cast(Function, _compile(function, forceinline=True, no_cpython_wrapper=True))


def strict_step[Function: Callable[..., Any]](function: Function) -> Function:
    """A step that rounds after every operation, where others fuse a product with a sum."""
    return cast(
        Function, _compile(function, forceinline=True, no_cpython_wrapper=True, fastmath=False)
    )


def intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    """Define an operation for kernels by the LLVM instructions that it emits."""
    return cast(Callable[..., Any], numba_intrinsic(definition))
