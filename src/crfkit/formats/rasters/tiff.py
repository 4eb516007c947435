"""What a TIFF's directories say: which are pages, and whether Pillow can read them faithfully."""

import re
import warnings
from pathlib import Path
from typing import Any

from PIL import TiffImagePlugin

from crfkit.errors import InputError
from crfkit.formats.rasters.raster import sidecar

_KIND, _WIDTH, _HEIGHT, _BITS, _PHOTOMETRIC = 254, 256, 257, 258, 262
_DESCRIPTION, _SAMPLES, _SAMPLE_FORMAT = 270, 277, 339
_NEEDED = (_KIND, _WIDTH, _HEIGHT, _BITS, _PHOTOMETRIC, _DESCRIPTION, _SAMPLES, _SAMPLE_FORMAT)
_GEO_TAGS = {33550, 33922, 34264, 34735, 42112, 42113, 50844}
_REDUCED, _MASK = 1, 4
_GREY, _RGB, _PALETTE, _CMYK, _YCBCR = 1, 2, 3, 5, 6
_PLAIN_BYTES = {(_GREY, 1), (_RGB, 3), (_PALETTE, 1), (_CMYK, 4), (_YCBCR, 3)}
_PLAIN_WORDS = {(16, 1), (32, 2), (32, 3)}  # (bits, format): uint16, int32 and float32.
_MOST_PIXELS = 1 << 26


def directories(path: Path) -> list[Any] | None:
    """None if it is no TIFF. GDAL would take the first pages of a truncated file for the whole."""
    with path.open("rb") as stream, warnings.catch_warnings(action="error"):
        header = stream.read(16)
        if header[:4] not in (b"II*\0", b"MM\0*", b"II+\0"):
            return [] if header[:4] == b"MM\0+" else None
        found: dict[int, Any] = {}
        header = header if header[2:3] == b"+" else header[:8]
        offset = TiffImagePlugin.ImageFileDirectory_v2(header).next
        while offset and offset not in found:
            directory = found[offset] = TiffImagePlugin.ImageFileDirectory_v2(header)
            stream.seek(offset)
            try:
                directory.load(stream)
            except UserWarning:
                raise InputError(f"{path}: the file is truncated or damaged") from None
            with warnings.catch_warnings(action="ignore"):
                for tag in _NEEDED:  # Pillow reads a tag on first use, so use each while it can.
                    directory.get(tag)
            offset = directory.next
    description = "".join(str(tags.get(_DESCRIPTION)) for tags in list(found.values())[:1])
    if len(re.findall(r"\n(channels|slices|frames)=", description)) > 1:
        raise InputError(f"{path}: the pages of an ImageJ hyperstack mix axes: save it as .npy")
    return list(found.values())


def pages(found: list[Any]) -> list[int]:
    """The directories that are neither overviews nor masks."""
    return [i for i, tags in enumerate(found) if not tags.get(_KIND, 0) & (_REDUCED | _MASK)]


def is_plain(path: Path, found: list[Any]) -> bool:
    """Pillow drops places, masks and bands, and misreads signed bytes and many wider layouts."""
    if sidecar(path) or not found or any(tags.get(_KIND, 0) & _MASK for tags in found):
        return False
    tags = found[0]
    if _GEO_TAGS & set(tags) or tags.get(_WIDTH, 0) * tags.get(_HEIGHT, 0) > _MOST_PIXELS:
        return False
    layout = tags.get(_PHOTOMETRIC), tags.get(_SAMPLES, 1)
    number = tags.get(_BITS, (1,))[0], tags.get(_SAMPLE_FORMAT, (1,))[0]
    if number[0] <= 8:
        return number[1] == 1 and layout in _PLAIN_BYTES
    return layout == (_GREY, 1) and number in _PLAIN_WORDS and tags.prefix == b"II"
