"""Scenes from files, and their results to files."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import ImageColor

from crfkit._native.jit import Array
from crfkit.dense.evidence import check_no_void, class_codes, distinct_values
from crfkit.dense.layers import Layers
from crfkit.dense.memory import available_memory
from crfkit.dense.scene import Scene
from crfkit.errors import InputError, plural
from crfkit.formats import rasters
from crfkit.formats.rasters import Layout, Raster, geotiff
from crfkit.models.dense.examples import naming
from crfkit.models.dense.job import Part


@dataclass(frozen=True)
class Reading:
    """What the files do not say about themselves. See `crfkit refine --help`."""

    is_logits: bool = False
    is_labels: bool = False
    unknown: str | None = None
    confidence: float | None = None
    class_values: list[int] | None = None
    nodata: float | None = None
    spacing: float | list[float] | None = None


class Sources(NamedTuple):
    """The files of one scene, or the folders of many."""

    image: Path
    scores: Path
    scribbles: Path | None = None
    mask: Path | None = None
    truth: Path | None = None


class Opened(NamedTuple):
    scene: Scene
    codes: list[int]
    like: Raster
    """Where the results take their place in the world and their palette from."""
    truth: Any


def stem(path: Path) -> str:
    return path.name[: -len(rasters.suffix(path))]


def _by_stem(folder: Path) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        if rasters.suffix(path) in rasters.READABLE and path.is_file() and path.name[0] != ".":
            if stem(path) in found:
                raise InputError(f"{found[stem(path)]} and {path} differ only in their ending")
            found[stem(path)] = path
    return found


def paired(sources: Sources) -> list[Sources]:
    """The files themselves or, for folders, each image with the files of the same name."""
    for path in filter(None, sources):
        path.stat()
        if path.is_dir() != sources.image.is_dir():
            raise InputError(f"of {sources.image} and {path}, one is a folder and one is not")
    if not sources.image.is_dir():
        return [sources]
    listings: list[Any] = [folder and _by_stem(folder) for folder in sources]
    images = _by_stem(sources.image)
    if not images:
        raise InputError(f"{sources.image}: there are no images here")
    for folder, listing in zip(sources, listings, strict=True):
        if listing is not None and (lone := sorted(images.keys() - listing.keys())):
            raise InputError(
                f"{folder}: there is no file named {lone[0]}.* to go with {images[lone[0]]} "
                f"({plural(len(lone), 'image')} in all)"
            )
    return [Sources(*(listing and listing[name] for listing in listings)) for name in images]


def _layers(raster: Raster | None) -> Any:
    if raster is None or raster.band_axis == "unknown":
        return raster and raster.array
    return Layers(raster.array, raster.band_axis)


def _unknown_value(text: str | None, labels: Raster) -> int | None:
    """A number is a grey level where the file has only colours."""
    if text is None:
        return None
    try:
        is_number = text.removeprefix("-").isdecimal()
        colour = (int(text),) * 3 if is_number else ImageColor.getrgb(text)[:3]
    except ValueError:
        raise InputError(f"--unknown must be a whole number or a colour, not {text!r}") from None
    if labels.palette is None or (is_number and not labels.is_paletted_here):
        return colour[0] if len(set(colour)) == 1 else None
    matches = np.flatnonzero((labels.palette == colour).all(axis=1))
    used = distinct_values("labels", _layers(labels))
    return next((int(value) for value in matches if value in used), None)


def _label_inputs(labels: Raster, reading: Reading) -> dict[str, Any]:
    unknown, codes = _unknown_value(reading.unknown, labels), reading.class_values
    if labels.is_see_through and np.ma.is_masked(labels.array):
        unknown = -1 if unknown is None else unknown
        labels = dataclasses.replace(labels, array=labels.array.astype(np.int64).filled(unknown))
    if reading.is_labels and not codes:
        found = distinct_values("labels", Layers.of("labels", _layers(labels))[0])
        present = [value for value in found if value != unknown]
        check_no_void(present)
        codes = present if len(present) > 1 else None
    return {"labels": _layers(labels), "unknown": unknown, "classes": codes}


def _model_for_outputs(image: Raster, scores: Raster, scene: Scene) -> Raster:
    like = image
    if not (image.footprint or image.nifti):
        if scores.geo and not (image.geo or {}).get("gcps"):
            geo = geotiff.enlarged(scores.geo, scores.array.shape[1:], scene.shape)
            like = dataclasses.replace(image, geo=geo)
        elif scores.nifti and not scene.is_coarse:
            like = scores
    return dataclasses.replace(like, palette=scores.palette, spacing=scene.spacing)


def open_scene(sources: Sources, reading: Reading, resources: contextlib.ExitStack) -> Opened:
    """The files stay open as long as `resources`."""
    roles: list[Any] = [
        "image",
        "labels" if reading.is_labels else "scores",
        "labels",
        "mask",
        "labels",
    ]
    opened: list[Any] = [
        path and rasters.open_raster(path, role, resources, available_memory)
        for path, role in zip(sources, roles, strict=True)
    ]
    image, scores, scribbles, mask, truth = opened
    for other in filter(None, opened[1:]):
        rasters.check_aligned(image, other)
        if other.is_paletted_here and (other is not scores or reading.class_values or truth):
            raise InputError(f"{other.path}: colours do not say which class is which: use numbers")
    with naming(f"{sources.image} with {sources.scores}"):
        inputs = {"mask": _layers(mask), "nodata": reading.nodata, "confidence": reading.confidence}
        if labels := scores if reading.is_labels else scribbles:
            inputs |= _label_inputs(labels, reading)
        if not reading.is_labels:
            is_log = reading.is_logits or scores.is_logits
            inputs["logits" if is_log else "probabilities"] = _layers(scores)
        spacing = reading.spacing or image.spacing
        if (
            not spacing
            and scores.spacing
            and scores.array.shape[:-1] == image.array.shape[: len(scores.spacing)]
        ):
            spacing = scores.spacing
        scene = Scene(_layers(image), spacing=spacing, **inputs)
        codes = class_codes(inputs.get("classes") or reading.class_values or scene.n_classes)
        if len(codes) != scene.n_classes:
            raise InputError(f"there are {scene.n_classes} classes, and {len(codes)} class values")
    return Opened(scene, codes, _model_for_outputs(image, scores, scene), _layers(truth))


def label_type(codes: Sequence[int]) -> tuple[np.dtype[Any], int]:
    """A nodata value outside the range of these labels, after the narrowest type for all."""
    for dtype in (np.uint8, np.uint16, np.int16, np.int32):
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        if low <= min(codes) and max(codes) < high:
            return np.dtype(dtype), high
        if low < min(codes) and max(codes) <= high:
            return np.dtype(dtype), low
    raise InputError("class values must fit in 32 bits")


@contextlib.contextmanager
def outputs(
    opened: Opened, labels: Path, marginals: Path | None
) -> Iterator[Callable[[Part], None]]:
    """Give a function that writes each part. The files appear once all is well."""
    scene, (dtype, nodata) = opened.scene, label_type(opened.codes)
    values: Array = np.array([*opened.codes, nodata], dtype)
    with contextlib.ExitStack() as stack:

        def writer(path: Path, layout: Layout) -> rasters.Write:
            return stack.enter_context(rasters.raster_output(path, layout, available_memory))

        write_labels = writer(labels, Layout(scene.shape, None, dtype, nodata, opened.like))
        layout = Layout(scene.shape, scene.n_classes, np.dtype(np.float32), None, opened.like)
        write_marginals = marginals and writer(marginals, layout)

        def write(part: Part) -> None:
            write_labels(part.window, values.take(part.labels)[None])
            if write_marginals:
                write_marginals(part.window, part.marginals)

        yield write
