"""PNG, JPEG and plain TIFF, through Pillow."""

import contextlib
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, ImageSequence

from crfkit._native.jit import Array
from crfkit.errors import InputError
from crfkit.formats.rasters.raster import Layout, Raster, Role, Write, filling
from crfkit.formats.text import atomic_output

_FORMATS = ["PNG", "JPEG", "TIFF", "BMP", "WEBP"]
_AS_STORED = ("1", "L", "LA", "RGB", "RGBA", "I", "I;16", "I;16B", "F")
_GEO_TAGS = {33550, 33922, 34264, 34735, 42113}


def _open(path: Path) -> ImageFile.ImageFile:
    with warnings.catch_warnings(action="ignore"):  # Pillow still refuses 179 million pixels.
        return Image.open(path, formats=_FORMATS)


def needs_gdal(path: Path) -> bool:
    """Whether Pillow would drop something: a place on the map, bands, or half of each value."""
    try:
        with _open(path) as picture:
            is_deep = picture.mode in ("RGB", "RGBA") and any(
                ";16" in str(t[3]) for t in picture.tile
            )
            tags = getattr(picture, "tag_v2", {})
            return (
                is_deep or bool(_GEO_TAGS & set(tags)) or tags.get(277, 1) > len(picture.getbands())
            )
    except (OSError, Image.DecompressionBombError):
        return path.suffix.lower() in (".tif", ".tiff")


def _pixels(picture: Image.Image, role: Role) -> Array:
    """(H, W, bands), with what is wholly transparent in an image masked."""
    if role == "image" and "transparency" in picture.info and picture.mode in ("P", "RGB", "L"):
        picture = picture.convert("LA" if picture.mode == "L" else "RGBA")
    elif picture.mode not in _AS_STORED and not (picture.mode == "P" and role == "labels"):
        picture = picture.convert("RGB")
    pixels = np.array(picture).reshape(picture.height, picture.width, -1)
    if picture.mode not in ("LA", "RGBA"):
        return pixels
    colours, is_clear = pixels[..., :-1], pixels[..., -1:] == 0
    if role == "scores" or not is_clear.any():
        return colours
    return np.ma.masked_array(colours, np.broadcast_to(is_clear, colours.shape))


def read(path: Path, role: Role) -> Raster:
    with _open(path) as stored, warnings.catch_warnings(action="ignore"):
        if stored.format == "TIFF" and getattr(stored, "n_frames", 1) > 1:
            pages = np.stack([_pixels(page, role) for page in ImageSequence.Iterator(stored)])
            return Raster(path, pages[..., 0] if pages.shape[-1] == 1 else pages, "unknown")
        if role == "labels" and stored.format in ("JPEG", "MPO"):
            raise InputError(f"{path}: JPEG alters values, so it cannot hold labels: use PNG")
        is_turned = stored.getexif().get(ExifTags.Base.Orientation, 1) != 1
        picture = ImageOps.exif_transpose(stored) if is_turned else stored
        pixels = _pixels(picture, role)
        if picture.mode == "P" and role == "labels":
            palette = np.array(picture.getpalette(), np.uint8).reshape(-1, 3)
            return Raster(path, pixels, -1, palette=palette, is_turned=is_turned)
    if role != "image" and pixels.shape[-1] == 3:
        if (np.asarray(pixels) == np.asarray(pixels)[..., :1]).all():
            return Raster(path, pixels[..., :1], -1)
        if role == "labels":
            return by_colour(path, pixels)
        if stored.format != "TIFF":
            raise InputError(f"{path}: a colour picture is no probabilities: does it hold labels?")
    return Raster(path, pixels, -1, is_turned=is_turned)


def by_colour(path: Path, pixels: Array) -> Raster:
    """Labels painted in RGB, numbered in the order of their colours. Black is first."""
    shifts = np.array([16, 8, 0], np.int32)
    colours, labels = np.unique((np.asarray(pixels) << shifts).sum(axis=-1), return_inverse=True)
    if len(colours) > 255:
        raise InputError(
            f"{path}: {len(colours):,} colours are too many for labels: are they blurred?"
        )
    array = np.ma.masked_array(labels.reshape(pixels.shape[:2]), np.ma.getmaskarray(pixels)[..., 0])
    palette = (colours[:, None] >> shifts).astype(np.uint8)
    return Raster(path, array, None, palette=palette, is_paletted_here=True)


@contextlib.contextmanager
def writer(path: Path, layout: Layout) -> Iterator[Write]:
    is_png = path.suffix.lower() == ".png"
    if len(layout.grid) != 2 or layout.n_bands is not None:
        raise InputError(f"{path}: this format holds only 2-D labels: write .npy, or .nii.gz")
    if layout.dtype not in (np.uint8, np.uint16):
        raise InputError(f"{path}: this format holds only values from 0 to 65,534: write .npy")
    labels = np.empty(layout.grid, layout.dtype)
    yield filling(labels, layout)
    # The wider type may be there only for a nodata value that no pixel took.
    picture = Image.fromarray(labels.astype(np.uint8) if labels.max() < 256 else labels)
    if layout.like.palette is not None and picture.mode == "L":
        picture.putpalette(layout.like.palette.tobytes().ljust(768, b"\0"))
    with atomic_output(path) as stream:
        picture.save(stream, "PNG" if is_png else "TIFF")
