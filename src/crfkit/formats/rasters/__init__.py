"""Pictures, rasters, volumes and arrays, by the end of their name."""

import contextlib
import importlib.util
from collections.abc import Callable
from pathlib import Path

import numpy as np

from crfkit.errors import InputError
from crfkit.formats.rasters import arrays, geotiff, nifti, pictures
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
    "open_raster",
    "raster_output",
    "suffix",
]


def suffix(path: Path) -> str:
    return ".nii.gz" if path.name.lower().endswith(".nii.gz") else path.suffix.lower()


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
            return nifti.read(path, limit)
        if kind in _ARRAYS:
            return arrays.read(path, role, limit)
        if pictures.needs_gdal(path) or (kind in _TIFF and role == "scores" and _has_rasterio()):
            return geotiff.read(path, role, resources)
        return pictures.read(path, role)


def _has_rasterio() -> bool:
    return importlib.util.find_spec("rasterio") is not None


def raster_output(
    path: Path, layout: Layout, limit: Callable[[], int]
) -> contextlib.AbstractContextManager[Write]:
    """The file appears only once the block ends without an error."""
    kind = suffix(path)
    if kind not in WRITABLE:
        raise InputError(f"{path}: an output's name must end in one of {', '.join(WRITABLE)}")
    if path.exists() and not path.is_file():
        raise InputError(f"{path}: this is not an ordinary file")
    if kind in _TIFF and (layout.like.geo is not None or layout.n_bands or _has_rasterio()):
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
    slack = 0.6 * ours.cell if np.isclose(ours.cell, theirs.cell, 0.01, 0) else theirs.cell
    if (gap := np.abs(ours.corners - theirs.corners).max()) > slack:
        raise InputError(
            f"{other.path} does not cover the same place as {image.path}: a corner is "
            f"{gap / ours.cell:.3g} cells off. Resample it to the image's grid"
        )
