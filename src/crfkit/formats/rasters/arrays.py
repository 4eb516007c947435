"""NumPy's .npy and .npz. Nothing in them is unpickled."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from crfkit.errors import InputError
from crfkit.formats.outputs import atomic_output, atomic_path
from crfkit.formats.rasters.raster import Layout, Raster, Role, Write, check_fits, filling

_NAMES = {
    "image": ("image",),
    "scores": ("probabilities", "probs", "softmax", "logits"),
    "labels": ("labels", "mask"),
    "mask": ("mask",),
}


def read(path: Path, role: Role, limit: Callable[[], int]) -> Raster:
    with path.open("rb") as stream:  # NumPy's own message for other files advises unpickling.
        if not stream.read(6).startswith((b"\x93NUMPY", b"PK")):
            raise InputError(f"{path}: this is not a NumPy array file")
    contents = np.load(path, mmap_mode="c", allow_pickle=False)
    if isinstance(contents, np.ndarray):
        return Raster(path, contents, "unknown")
    with contents:
        names = contents.files
        if len(names) != 1:
            names = [name for name in _NAMES[role] if name in names][:1]
        if not names:
            raise InputError(
                f"{path}: of the arrays {contents.files!s:.100}, "
                f"none is named {' or '.join(_NAMES[role])}"
            )
        check_fits(path, (contents.zip.getinfo(f"{names[0]}.npy").file_size,), np.uint8, limit)
        return Raster(path, contents[names[0]], "unknown", is_logits=names[0] == "logits")


@contextlib.contextmanager
def writer(path: Path, layout: Layout) -> Iterator[Write]:
    if path.suffix.lower() == ".npz":
        array = np.empty(layout.shape, layout.dtype)
        yield filling(array, layout)
        with atomic_output(path) as stream:
            name = "labels" if layout.n_bands is None else "probabilities"
            np.savez_compressed(stream, **{name: array})  # type: ignore[arg-type]
        return
    with atomic_path(path) as temporary:
        mapped = np.lib.format.open_memmap(temporary, "w+", layout.dtype, layout.shape)
        if hasattr(os, "posix_fallocate"):  # Through a map, a full disk would kill the process.
            with temporary.open("r+b") as stream:
                os.posix_fallocate(stream.fileno(), 0, temporary.stat().st_size)
        yield filling(mapped, layout)
        mapped.flush()
