"""Pictures, rasters, volumes and arrays, by the end of their name."""

import contextlib
from collections.abc import Callable
from pathlib import Path

import numpy as np

from crfkit.errors import InputError
from crfkit.formats.rasters import arrays, geotiff, nifti, pictures, tiff
from crfkit.formats.rasters.raster import Layout, Raster, Role, Write, check_fits, decoding

_TIFF, _NIFTI, _ARRAYS = (".tif", ".tiff"), (".nii", ".nii.gz"), (".npy", ".npz")
_PICTURES = (".png", ".jpg", ".jpeg", ".bmp", ".webp")
READABLE = (*_PICTURES, *_TIFF, *_NIFTI, *_ARRAYS)
WRITABLE = (".png", *_TIFF, *_NIFTI, *_ARRAYS)

__all__ = [
    "READABLE",
    "WRITABLE",
    "Layout",
    "Raster",
    "Role",
    "Write",
    "check_aligned",
    "is_picture",
    "open_raster",
    "raster_output",
    "suffix",
]


def suffix(path: Path) -> str:
    return ".nii.gz" if path.name.lower().endswith(".nii.gz") else path.suffix.lower()


def is_picture(path: Path) -> bool:
    return suffix(path) in _PICTURES


def open_raster(
    path: Path, role: Role, resources: contextlib.ExitStack, limit: Callable[[], int]
) -> Raster:
    """`limit` gives the free memory, for the formats that are held whole."""
    path.open("rb").close()  # A missing file gets the system's own message.
    kind = suffix(path)
    if kind not in READABLE:
        raise InputError(f"{path}: the name must end in one of {', '.join(READABLE)}")
    with decoding(path):
        if kind in _NIFTI:
            return nifti.read(path, role, limit)
        if kind in _ARRAYS:
            return arrays.read(path, role, limit)
        found = tiff.directories(path)
        if pictures.is_deep_png(path) if found is None else not tiff.is_plain(path, found):
            return geotiff.read(path, role, found is not None, resources)
        return pictures.read(path, role, tiff.pages(found or []))


def raster_output(
    path: Path, layout: Layout, limit: Callable[[], int]
) -> contextlib.AbstractContextManager[Write]:
    """The file appears only once the block ends without an error."""
    kind = suffix(path)
    if kind not in WRITABLE:
        raise InputError(f"{path}: an output's name must end in one of {', '.join(WRITABLE)}")
    if path.exists() and not path.is_file():
        raise InputError(f"{path}: this is not an ordinary file")
    if kind in _TIFF and len(layout.grid) == 2 and (layout.like.geo is not None or layout.n_bands):
        return geotiff.writer(path, layout)
    if kind != ".npy":
        check_fits(path, (3, *layout.shape), layout.dtype, limit)
    module = nifti if kind in _NIFTI else arrays if kind in _ARRAYS else pictures
    return module.writer(path, layout)  # type: ignore[no-any-return]


def check_aligned(image: Raster, other: Raster) -> None:
    """Two files that both know their place in the world must cover the same."""
    ours, theirs = image.footprint, other.footprint
    if ours is None or theirs is None or ours.corners.shape != theirs.corners.shape:
        return
    if ours.frame and theirs.frame and ours.frame != theirs.frame:
        codes = ours.frame.to_epsg(), theirs.frame.to_epsg()
        if None not in codes and codes[0] != codes[1]:
            raise InputError(
                f"{other.path} is in EPSG:{codes[1]}, and {image.path} in EPSG:{codes[0]}: "
                "reproject one of them"
            )
    gaps = np.abs(ours.corners - theirs.corners).max(axis=1)
    # A coarse grid's last cells may stick out.
    if gaps[0] > 0.6 * theirs.cell or gaps.max() > max(
        0.6 * ours.cell, theirs.cell - 0.4 * ours.cell
    ):
        raise InputError(
            f"{other.path} does not cover the same place as {image.path}: a corner is "
            f"{gaps.max() / ours.cell:.3g} cells off. Resample it to the image's grid"
        )
