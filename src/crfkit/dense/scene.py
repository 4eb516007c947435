"""An image with what is known of its classes, checked, and read by window."""

import copy
import math
from typing import Any, NamedTuple, Self

import numpy as np

from crfkit._native.jit import Array
from crfkit.dense import checks, intensity, layout
from crfkit.dense.evidence import CONFIDENCE, Labels, Scores, both, read_evidence
from crfkit.dense.intensity import Intensity
from crfkit.dense.layers import Layers, Window, corner, middle, slabs
from crfkit.dense.resize import Resizer
from crfkit.errors import InputError

_MOST_COORDINATES = 16


class Patch(NamedTuple):
    """A window of a scene."""

    image: Array
    """(bands, *grid), as stored."""
    missing: Array | None
    values: Array
    """(classes, *grid): probabilities, or logits if the scene's `is_log`."""
    valid: Array
    pinned: Array | None
    """The points whose likeliest class is certain."""
    positions: Array | None
    origin: tuple[int, ...]


class Scene:
    """See `crfkit.refine` for the arguments."""

    def __init__(
        self,
        image: Any,
        probabilities: Any = None,
        *,
        logits: Any = None,
        labels: Any = None,
        unknown: int | None = None,
        confidence: float | None = None,
        classes: Any = None,
        mask: Any = None,
        nodata: float | None = None,
        spacing: Any = None,
        positions: Any = None,
    ) -> None:
        if probabilities is not None and logits is not None:
            raise InputError("give probabilities or logits, not both")
        self.is_log = logits is not None
        name, scores = ("logits", logits) if self.is_log else ("probabilities", probabilities)
        self.has_scores = scores is not None
        if labels is None and any(x is not None for x in (unknown, confidence, classes)):
            raise InputError("unknown, confidence and classes describe labels, and there are none")
        if scores is None and labels is None:
            raise InputError("give probabilities, logits or labels")
        self.positions = None if positions is None else _checked_positions(positions, spacing)
        spacing = None if spacing is None else checks.numbers("spacing", spacing).tolist()
        n_axes = 1 if positions is not None else np.size(spacing) if np.ndim(spacing) else None
        if image is None and self.positions is not None:
            image = np.zeros(len(self.positions), np.uint8)
        if nodata is not None:
            nodata = checks.numbers("nodata", nodata).item() if np.ndim(nodata) == 0 else None
            if nodata is None:
                raise InputError("nodata must be one number")
        images = Layers.of("the image", image, nodata)
        self._source: Scores | Labels
        self._scribbles = None
        if scores is None:
            self._image, layers = layout.match(images, _maps("labels", labels), "labels", n_axes)
            sureness = CONFIDENCE if confidence is None else confidence
            self._source = Labels(layers, unknown, sureness, classes)
        else:
            self._image, layers = layout.match(images, Layers.of(name, scores), name, n_axes)
            self._source = Scores(layers, self.is_log)
        self.shape, self.n_classes = self._image.grid, self._source.n_classes
        self.n_bands = self._image.n_channels
        if self.n_bands > intensity.MAX_BANDS:
            raise InputError(
                f"an image may have {intensity.MAX_BANDS:,} bands, not {self.n_bands:,}"
            )
        if scores is not None and labels is not None:
            self._scribbles = Labels(
                self.on_grid("labels", labels),
                unknown,
                1.0 if confidence is None else confidence,
                self.n_classes if classes is None else classes,
            )
            if self._scribbles.n_classes != self.n_classes:
                raise InputError(
                    f"the {name} have {self.n_classes} classes, so give as many values"
                )
        if self.positions is not None:
            checks.check_same_grid("positions", self.positions.shape[:1], "the image", self.shape)
        self._mask = None if mask is None else self.on_grid("the mask", mask)
        self.spacing = checks.lengths("spacing", 1 if spacing is None else spacing, len(self.shape))

    @property
    def n_points(self) -> int:
        return math.prod(self.shape)

    @property
    def is_coarse(self) -> bool:
        return self._source.layers.grid != self.shape

    @property
    def bytes_per_point(self) -> int:
        """What reading takes at most: the stored values, and their float32 copies."""
        image, scores = self._image.array.dtype.itemsize, self._source.layers.array.dtype.itemsize
        return int(self.n_bands * (image + 10) + self.n_classes * (scores + 5) + 8)

    def on_grid(self, name: str, source: Any) -> Layers:
        """A map with one value for each point."""
        readings = _maps(name, source)
        layers = next((reading for reading in readings if reading.grid == self.shape), readings[0])
        checks.check_same_grid(name, layers.grid, "the image", self.shape)
        return layers

    def read(self, window: Window, n_threads: int) -> Patch:
        image, missing = self._image.read(window)
        valid = None if missing is None else both(None, ~missing.all(axis=0))
        if self._mask:
            flags, unflagged = self._mask.read(window)
            valid = both(valid, (flags[0] != 0) & (True if unflagged is None else ~unflagged[0]))
        values, valid, pinned = read_evidence(
            self._source, self._scribbles, self.shape, window, valid, n_threads
        )
        origin = corner(window)
        if image.dtype.kind == "f":
            _check_finite("band", image, missing, valid, origin)
        positions = None if self.positions is None else self.positions[window]
        if positions is not None:
            _check_finite("coordinate", positions.T, None, valid, origin)
        return Patch(image, missing, values, valid, pinned, positions, origin)

    def windows_read(self, window: Window) -> list[tuple[Layers, Window]]:
        """Each array that `read` takes something of, and what."""
        source, scribbles = self._source.layers, self._scribbles and self._scribbles.layers
        coarse = Resizer(source.grid, self.shape, window).source if self.is_coarse else window
        return [(source, coarse), *((x, window) for x in (self._image, scribbles, self._mask) if x)]

    def on_layers(self, layers: list[Layers]) -> Self:
        """A copy that reads these in place of those of `windows_read`."""
        twin, others = copy.copy(self), iter(layers)
        twin._source, twin._scribbles = copy.copy(self._source), copy.copy(self._scribbles)
        twin._source.layers, twin._image = next(others), next(others)
        if twin._scribbles:
            twin._scribbles.layers = next(others)
        twin._mask = next(others, None)
        return twin

    def intensity(
        self, value_range: Any, n_threads: int, all_of_it: Patch | None = None
    ) -> Intensity:
        """The scale of the whole scene. It is the same however the scene is read."""
        part, missing = self._image.read(middle(self.shape))
        if (
            missing is None
            and not self._mask
            and (known := intensity.at_a_glance(part, value_range))
        ):
            return known
        windows = slabs(self.shape, self.n_bands + self.n_classes)
        patches = [all_of_it] if all_of_it else (self.read(w, n_threads) for w in windows)
        parts = ((patch.image, patch.missing, patch.valid) for patch in patches)
        return intensity.fit(intensity.sample(parts, self.n_points), value_range)


def _maps(name: str, source: Any) -> list[Layers]:
    readings = [layers for layers in Layers.of(name, source) if layers.n_channels == 1]
    if not readings:
        raise InputError(f"{name} must have one channel, not {source.n_channels}")
    return readings


def _checked_positions(positions: Any, spacing: Any) -> Array:
    if spacing is not None:
        raise InputError("give positions or a spacing, not both")
    array = checks.numbers("positions", positions)
    if array.ndim != 2 or not 1 <= array.shape[1] <= _MOST_COORDINATES or not array.size:
        raise InputError(f"positions must be (points, 1 to {_MOST_COORDINATES}), not {array.shape}")
    return array.astype(np.float64, copy=False)


def _check_finite(
    name: str, data: Array, missing: Array | None, valid: Array, origin: tuple[int, ...]
) -> None:
    is_good = np.isfinite(data)
    if is_good.all():
        return
    is_bad = ~is_good & valid & (True if missing is None else ~missing)
    if is_bad.any():
        index, place = checks.first_place(is_bad, origin)
        raise InputError(
            f"{name} {index[0]} is {data[index]} at {place}: it must be finite, masked or nodata"
        )
