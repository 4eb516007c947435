"""A before-and-after picture of a refined segmentation."""

import colorsys
import math
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from crfkit._native.jit import Array
from crfkit.dense.scene import Scene
from crfkit.errors import InputError
from crfkit.formats.outputs import atomic_output
from crfkit.models.dense.job import Part

_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}
_LONGEST_SIDE = {2: 1024, 3: 256}
_SHORTEST_SIDE, _GAP, _CAPTION = 256, 8, 28


class Comparison:
    """Keeps a thinned copy of each part. Of a volume it shows the slice that changed most."""

    def __init__(self, scene: Scene, path: Path) -> None:
        if path.suffix.lower() not in _FORMATS:
            raise InputError(f"{path}: a picture's name must end in .png or .jpg")
        self._scene, self._path = scene, path
        self._stride = math.ceil(max(scene.shape) / _LONGEST_SIDE[len(scene.shape)])
        grid = [math.ceil(size / self._stride) for size in scene.shape]
        self._colours = np.zeros((3 if scene.n_bands >= 3 else 1, *grid), np.float32)
        self._before, self._after = np.zeros((2, *grid), np.int16)

    def add(self, part: Part) -> None:
        patch, step = self._scene.read(part.window, 1), self._stride
        kept = tuple(slice(-side.start % step, None, step) for side in part.window)
        place = tuple(slice(-(-side.start // step), -(-side.stop // step)) for side in part.window)
        with np.errstate(over="ignore"):
            self._colours[:, *place] = patch.image[: len(self._colours), *kept]
        self._before[place] = np.where(patch.valid[kept], patch.values[:, *kept].argmax(0), -1)
        self._after[place] = part.labels[kept]

    def save(self) -> None:
        colours, before, after = self._colours, self._before, self._after
        if after.ndim == 3:
            axis = int(np.argmin(after.shape))
            changes = np.moveaxis(before != after, axis, 0).sum(axis=(1, 2))
            index = int(changes.argmax())
            plane: Any = (..., index, *(slice(None),) * (2 - axis))
            colours, before, after = colours[plane], before[plane], after[plane]
        shown = _stretched(colours, after >= 0)
        hues = (0.6 + 0.382 * np.arange(self._scene.n_classes)) % 1
        tints = np.array([*(colorsys.hsv_to_rgb(hue, 0.85, 255) for hue in hues), (0, 0, 0)])
        grey = shown.mean(axis=-1, keepdims=True)
        panels = {
            "image": shown,
            "before": (grey + tints[before]) / 2,
            "after": (grey + tints[after]) / 2,
        }
        zoom = max(1, _SHORTEST_SIDE // max(after.shape))
        height, width = (size * zoom for size in after.shape)
        sheet = Image.new("RGB", (3 * width + 2 * _GAP, height + _CAPTION), "white")
        for i, (caption, panel) in enumerate(panels.items()):
            left = i * (width + _GAP)
            sheet.paste(
                Image.fromarray(panel.astype(np.uint8).repeat(zoom, 0).repeat(zoom, 1)),
                (left, _CAPTION),
            )
            ImageDraw.Draw(sheet).text((left + 4, 2), caption, "black", ImageFont.load_default(20))
        with atomic_output(self._path) as stream:
            sheet.save(stream, _FORMATS[self._path.suffix.lower()])


def _stretched(colours: Array, valid: Array) -> Array:
    """(H, W, 3) from 0 to 255."""
    usable = valid & np.isfinite(colours)
    low, high = np.percentile(colours[usable], [0.5, 99.5]) if usable.any() else (0, 1)
    levels = (np.where(usable, colours, low).clip(low, high) - low) * (255 / (high - low or 1))
    return np.broadcast_to(np.moveaxis(levels, 0, -1), (*valid.shape, 3))
