"""PNG, JPEG and plain TIFF, through Pillow."""

import contextlib
import io
import logging
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps, ImageSequence, UnidentifiedImageError

from crfkit._native.jit import Array
from crfkit.errors import InputError, MissingExtraError
from crfkit.formats.outputs import atomic_output
from crfkit.formats.rasters import geotiff
from crfkit.formats.rasters.raster import Footprint, Layout, Raster, Role, Write, filling, sidecar

_FORMATS = ["PNG", "JPEG", "TIFF", "BMP", "WEBP"]
_JPEG = ("JPEG", "MPO")
_AS_STORED = ("1", "L", "LA", "RGB", "RGBA", "I", "I;16", "I;16B", "F")
_log = logging.getLogger("crfkit")


def is_deep_png(path: Path) -> bool:
    """Whether it has 16 bits in each of several bands, of which Pillow would keep 8."""
    with path.open("rb") as stream:
        header = stream.read(26)
    return header.startswith(b"\x89PNG") and header[24:] in (b"\x10\2", b"\x10\4", b"\x10\6")


def _pixels(picture: Image.Image, role: Role) -> Array:
    """(H, W, bands), with what is wholly transparent masked."""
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


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:  # Pillow warns of large pictures, well before it refuses one.
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_FORMATS) as stored:
            yield stored
    except Image.DecompressionBombError:
        raise InputError(
            f"{path}: a picture may have up to 179 million pixels: save this one as a tiled TIFF"
        ) from None
    except UnidentifiedImageError:
        raise InputError(f"{path}: this is damaged, or is none of {', '.join(_FORMATS)}") from None


def _place(path: Path) -> tuple[dict[str, Any], Footprint] | None:
    if not (other := sidecar(path)):
        return None
    with _opened(path) as stored:
        driver = "JPEG" if stored.format in _JPEG else str(stored.format)
    try:
        return geotiff.place(path, driver)
    except MissingExtraError:
        _log.warning(f"{other} is ignored: to keep the place on the map, pip install 'crfkit[geo]'")
        return None


def read(path: Path, role: Role, pages: list[int]) -> Raster:
    if not (place := _place(path)):
        return _read(path, role, pages, upright=True)
    # A world file describes the pixels as they are stored. Only the image gives outputs a place.
    raster, (geo, footprint) = _read(path, role, pages, upright=False), place
    return replace(raster, footprint=footprint, geo=geo if role == "image" else None)


def _read(path: Path, role: Role, pages: list[int], upright: bool) -> Raster:
    with _opened(path) as stored:
        if len(pages) > 1:
            frames = ImageSequence.Iterator(stored)
            stack = np.stack([_pixels(frames[page], role) for page in pages])
            return Raster(path, stack[..., 0] if stack.shape[-1] == 1 else stack, "unknown")
        if role == "labels" and stored.format in _JPEG:
            raise InputError(f"{path}: JPEG alters values, so it cannot hold labels: use PNG")
        picture: Image.Image = stored
        if upright and stored.getexif().get(ExifTags.Base.Orientation, 1) != 1:
            _log.info(f"{path}: turned upright, as its EXIF tag asks.")
            picture = ImageOps.exif_transpose(stored)
        pixels = _pixels(picture, role)
        if picture.mode == "P" and role == "labels":
            palette = np.array(picture.getpalette(), np.uint8).reshape(-1, 3)
            return Raster(path, pixels, -1, palette=palette)
    if role == "mask":
        is_lit = pixels.max(axis=-1) > (127 if stored.format in _JPEG else 0)
        return Raster(path, is_lit, None)
    if role != "image" and pixels.shape[-1] == 3:
        if (np.asarray(pixels) == np.asarray(pixels)[..., :1]).all():
            pixels = pixels[..., :1]
        elif role == "labels":
            return _by_colour(path, pixels)
        elif stored.format != "TIFF" or stored.mode != "RGB" or picture.getcolors(32):
            raise InputError(f"{path}: a colour picture is no probabilities: does it hold labels?")
    return Raster(path, pixels, -1, is_see_through=True)


def _by_colour(path: Path, pixels: Array) -> Raster:
    """Labels painted in RGB, numbered in the order of their colours. Black is first."""
    shifts = np.array([16, 8, 0], np.int32)
    colours, labels = np.unique((np.asarray(pixels) << shifts).sum(axis=-1), return_inverse=True)
    if len(colours) > 255:
        raise InputError(
            f"{path}: {len(colours):,} colours are too many for labels: are they blurred?"
        )
    array = np.ma.masked_array(labels.reshape(pixels.shape[:2]), np.ma.getmaskarray(pixels)[..., 0])
    palette = (colours[:, None] >> shifts).astype(np.uint8)
    return Raster(path, array, None, palette=palette, is_paletted_here=True, is_see_through=True)


@contextlib.contextmanager
def writer(path: Path, layout: Layout) -> Iterator[Write]:
    is_png = path.suffix.lower() == ".png"
    if layout.n_bands is not None or (is_png and len(layout.grid) != 2):
        raise InputError(f"{path}: this format cannot hold {layout.shape}: write .npy, or .nii.gz")
    if layout.dtype not in (np.uint8, np.uint16):
        raise InputError(f"{path}: this format holds only values from 0 to 65,534: write .npy")
    labels = np.empty(layout.grid, layout.dtype)
    yield filling(labels, layout)
    # The wider type may be there only for a nodata value that no pixel took.
    narrow = labels.astype(np.uint8) if labels.max() < 256 else labels
    first, *rest = map(Image.fromarray, narrow.reshape(-1, *layout.grid[-2:]))
    if layout.like.palette is not None and first.mode == "L":
        first.putpalette(layout.like.palette.tobytes().ljust(768, b"\0"))
    encoded = io.BytesIO()  # Pillow reads a TIFF back as it adds pages.
    first.save(encoded, "PNG" if is_png else "TIFF", save_all=bool(rest), append_images=rest)
    with atomic_output(path) as stream:
        stream.write(encoded.getbuffer())
