"""What is known of each point's class, read by window: scores, rough labels, or both."""

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from crfkit._native.jit import Array
from crfkit.dense import checks, unaries
from crfkit.dense.layers import Layers, Window, corner, slabs
from crfkit.dense.resize import Resizer
from crfkit.errors import InputError, whole_number

CONFIDENCE = 0.7
_VOID = 255  # It marks unlabelled pixels in most data sets, and the foreground in binary masks.
_LOWEST_LOGIT = -1e30  # In place of -inf, which cannot be interpolated.


def both(valid: Array | None, also: Any) -> Array:
    return np.asarray(also if valid is None else valid & also)


class Scores:
    """Probabilities or logits. A single channel is the foreground of two classes."""

    def __init__(self, layers: Layers, is_log: bool) -> None:
        self.layers, self.is_log, self.n_classes = layers, is_log, max(2, layers.n_channels)
        unaries.check_class_count(self.n_classes)
        self._certain = 1
        if layers.n_channels == 1 and not is_log and layers.array.dtype.kind != "f":
            self._certain = self._full_scale()

    def _full_scale(self) -> int:
        dtype, top, is_graded = self.layers.array.dtype, 0, False
        full: int = 2 ** (8 * dtype.itemsize) - 1
        for window in slabs(self.layers.grid):
            data, missing = self.layers.read(window)
            levels = data if missing is None else data[~missing]
            top = max(top, int(levels.max(initial=0)))
            is_graded |= bool(((levels > 0) & (levels < top)).any())
        usual_scale = {255: 100, 65535: 10_000}.get(full, math.inf)
        if top and not (dtype.kind == "u" and is_graded and top > usual_scale):
            raise InputError(
                f"the probabilities are one channel of whole numbers up to {top}: if they are "
                "labels or a mask, give them as labels, and otherwise as floats from 0 to 1"
            )
        return full

    def read(self, window: Window, valid: Array | None) -> tuple[Array, Array | None]:
        data, missing = self.layers.read(window)
        values = unaries.as_planes(data, len(data) > 1 and not self.is_log)
        if missing is not None:
            # A file's nodata value, such as 0 or 255, may be a true score of some of the classes.
            if data.dtype.kind == "f":
                nothing = np.float32(-math.inf if self.is_log else 0)
                values = unaries.as_planes(np.where(missing & (values != 0), nothing, values))
            valid = both(valid, ~missing.all(axis=0))
        if len(values) > 1:
            return values, valid
        if self.is_log:
            return np.concatenate([np.zeros_like(values), values]), valid
        foreground = values / np.float32(self._certain)
        is_bad = both(valid, ~((foreground >= 0) & (foreground <= 1.001)))
        if is_bad.any():
            index, place = checks.first_place(is_bad, corner(window))
            raise InputError(
                f"the foreground probability at {place} is {values[index]:g}, not from 0 to 1"
            )
        return np.concatenate([np.maximum(1 - foreground, 0), foreground]), valid


def distinct_values(name: str, layers: Layers) -> list[int]:
    """The values of a map of labels, ascending."""
    found: set[int] = set()
    for window in slabs(layers.grid):
        data, missing = layers.read(window)
        values = np.unique(data if missing is None else data[~missing])
        if (
            data.dtype.kind == "f"
            and (wrong := np.isinf(values) | (values != np.trunc(values))).any()
        ):
            raise InputError(f"{name} must be whole numbers, not {values[wrong][0]}")
        found.update(map(int, values[: checks.MAX_CLASSES + 2]))
        if len(found) > checks.MAX_CLASSES + 1:
            raise InputError(f"{name} have over {checks.MAX_CLASSES:,} different values")
    return sorted(found)


def check_no_void(present: list[int]) -> None:
    if _VOID in present and _VOID - 1 not in present and present != [0, _VOID]:
        raise InputError(
            f"is the label {_VOID} unknown, or a class? Name the unknown value, or the classes"
        )


def class_codes(classes: Any) -> list[int]:
    """The value that stands for each class, given those values or their number."""
    if isinstance(classes, Integral):
        unaries.check_class_count(int(classes))
        return list(range(int(classes)))
    codes = checks.numbers("classes", classes)
    if codes.ndim != 1 or codes.dtype.kind not in "iu" or len(set(codes.tolist())) < len(codes):
        raise InputError(f"the class values must be distinct whole numbers, not {classes!r:.60}")
    unaries.check_class_count(len(codes))
    return list(codes.tolist())


def class_indices(
    labels: Array, missing: Array | None, codes: Sequence[int], unknown: int | None
) -> Array:
    """Each label's place in `codes`, or -1. The first two are what `Layers.read` gives."""
    order = np.argsort(codes)
    places = order[np.searchsorted(codes, labels, sorter=order).clip(max=len(codes) - 1)]
    is_known = np.take(codes, places) == labels
    if unknown is not None:
        is_known &= labels != unknown
    if missing is not None:
        is_known &= ~missing
    return np.asarray(np.where(is_known, places, -1)[0])


class Labels:
    """A labelled point gives its class `confidence`. An unknown one favours no class."""

    is_log = False

    def __init__(self, layers: Layers, unknown: Any, confidence: Any, classes: Any) -> None:
        if unknown is not None:
            whole_number("unknown", unknown, -(2**63), 2**63 - 1)
        self.layers, self._unknown = layers, unknown
        present = [value for value in distinct_values("labels", layers) if value != unknown]
        if classes is None:
            if len(present) < 2:
                raise InputError(f"the labels show under two classes ({present}): name the classes")
            check_no_void(present)
            numbered = present if present == [0, _VOID] else max(2, present[-1] + 1)
            self.codes, possible = class_codes(numbered), present
        else:
            self.codes = possible = class_codes(classes)
        if strays := set(present) - set(self.codes):
            raise InputError(
                f"the label {min(strays)} is none of the {len(self.codes)} classes: "
                "if it marks unlabelled points, give it as the unknown value"
            )
        self.n_classes = len(self.codes)
        confidence = checks.number("confidence", confidence, 0, 1)
        if confidence <= 1 / len(possible):
            raise InputError(f"confidence must be over 1/{len(possible)}, not {confidence}")
        is_possible = np.isin(self.codes, possible).astype(np.float32)
        self._doubt = is_possible * np.float32((1 - confidence) / (len(possible) - 1))
        self._uniform, self.confidence = is_possible / len(possible), confidence

    def indices(self, window: Window, valid: Array | None) -> tuple[Array, Array | None]:
        data, missing = self.layers.read(window)
        if missing is not None:
            valid = both(valid, ~missing[0] | (data[0] == self._unknown))
        return class_indices(data, missing, self.codes, self._unknown), valid

    def probabilities(self, indices: Array) -> Array:
        shape = (-1, *(1,) * indices.ndim)
        values = np.where(indices < 0, self._uniform.reshape(shape), self._doubt.reshape(shape))
        known = np.flatnonzero(indices >= 0)
        values = unaries.as_planes(values)
        values.reshape(len(values), -1)[indices.ravel()[known], known] = self.confidence
        return values

    def read(self, window: Window, valid: Array | None) -> tuple[Array, Array | None]:
        indices, valid = self.indices(window, valid)
        return self.probabilities(indices), valid


def _enlarged(
    source: Scores | Labels, resizer: Resizer, valid: Array | None, n_threads: int
) -> tuple[Array, Array]:
    coarse, known = source.read(resizer.source, None)
    if valid is not None:  # A cell may hold NaN if all its points are masked.
        is_nan = np.isnan(coarse.min(axis=0))
        if is_nan.any() and not (resizer.nearest(is_nan) & valid).any():
            known = both(known, ~is_nan)
    known = unaries.with_mass(coarse, source.is_log, known, n_threads, corner(resizer.source))
    # A missing cell adds the same to every class, and so does not vote.
    coarse = np.where(known, np.maximum(coarse, _LOWEST_LOGIT), 0)
    if not source.is_log:
        coarse /= np.where(known, coarse.sum(axis=0), 1)
    values = resizer.linear(coarse, n_threads)
    return values, both(
        valid, np.ones(values.shape[1:], bool) if known.all() else resizer.nearest(known)
    )


def read_evidence(
    source: Scores | Labels,
    scribbles: Labels | None,
    shape: tuple[int, ...],
    window: Window,
    valid: Array | None,
    n_threads: int,
) -> tuple[Array, Array, Array | None]:
    """Checked values as (classes, *window), the points that take part, and any that are certain."""
    is_log, pinned = source.is_log, None
    if source.layers.grid == shape:
        values, valid = source.read(window, valid)
        valid = unaries.with_mass(values, is_log, valid, n_threads, corner(window))
    else:
        values, valid = _enlarged(
            source, Resizer(source.layers.grid, shape, window), valid, n_threads
        )
    if scribbles:
        indices, _ = scribbles.indices(window, None)
        marked = indices >= 0
        values, replacements = values.copy(), scribbles.probabilities(indices[marked])
        with np.errstate(divide="ignore"):
            values[:, marked] = np.log(replacements) if is_log else replacements
        pinned = marked if scribbles.confidence == 1 else None
    return values, np.ascontiguousarray(valid), pinned
