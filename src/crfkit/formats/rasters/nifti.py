"""NIfTI volumes, through nibabel."""

import contextlib
import gzip
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from crfkit.errors import require
from crfkit.formats.outputs import atomic_output
from crfkit.formats.rasters.raster import (
    Footprint,
    Layout,
    Raster,
    Role,
    Write,
    check_fits,
    filling,
)

_MILLIMETRES = {"meter": 1e3, "micron": 1e-3}


def read(path: Path, role: Role, limit: Callable[[], int]) -> Raster:
    volume = require("nibabel", "nifti", path).load(path)
    proxy = volume.dataobj
    is_scaled = (proxy.slope, proxy.inter) != (1, 0)
    if is_scaled or path.suffix.lower() == ".gz":  # Otherwise nibabel maps the file.
        check_fits(path, volume.shape, np.float64 if is_scaled else proxy.dtype, limit)
    array, grid = np.asanyarray(proxy), volume.shape[:3]
    grid = grid[:2] if grid[2:] == (1,) else grid
    if is_scaled and role in ("labels", "mask") and np.abs(array - array.round()).max() < 0.05:
        array = array.round()  # nibabel stores floats in an integer type with a slope.
    if array.dtype.names:  # RGB.
        array = np.stack([array[name] for name in array.dtype.names], axis=-1)
    unit = _MILLIMETRES.get(volume.header.get_xyzt_units()[0], 1)
    spacing = [float(size) * unit or 1.0 for size in volume.header.get_zooms()[: len(grid)]]
    footprint = None
    # Many programs save their predictions with the identity, or with no affine at all.
    has_affine = volume.header["sform_code"] or volume.header["qform_code"]
    if has_affine and not np.array_equal(volume.affine, np.eye(4)):
        ends = np.vstack([np.zeros(3), np.diag([*grid, 1, 1][:3])]) - 0.5
        corners = (ends @ volume.affine[:3, :3].T + volume.affine[:3, 3]) * unit
        footprint = Footprint(None, corners, max(spacing))
    return Raster(path, array.reshape(*grid, -1, order="F"), -1, spacing, footprint, nifti=volume)


@contextlib.contextmanager
def writer(path: Path, layout: Layout) -> Iterator[Write]:
    nibabel, like = require("nibabel", "nifti", path), layout.like.nifti
    array = np.empty(layout.shape, layout.dtype)
    yield filling(array, layout)
    if layout.n_bands is not None:
        array = np.moveaxis(array, 0, -1).reshape(*[*layout.grid, 1][:3], -1)
    elif like is not None:
        array = array.reshape(like.shape[:3])
    if like is None:
        volume = nibabel.Nifti1Image(
            array, np.diag([*(layout.like.spacing or ()), 1, 1, 1, 1][:4]), dtype=array.dtype
        )
    else:
        volume = type(like)(array, like.affine, like.header, dtype=array.dtype)
        volume.header.set_intent("none")
        volume.header["cal_min"] = volume.header["cal_max"] = 0
    data = volume.to_bytes()
    with atomic_output(path) as stream:
        stream.write(gzip.compress(data, 3, mtime=0) if path.suffix.lower() == ".gz" else data)
