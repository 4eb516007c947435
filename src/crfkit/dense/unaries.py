"""Class probabilities or logits, checked and laid out for the sweep."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from crfkit._native.jit import Array, kernel, step
from crfkit._native.threads import map_items, spans
from crfkit._native.vectors import at, exp, lanes, load, log, maximum, store
from crfkit.dense import checks
from crfkit.dense.embedding import BLOCK
from crfkit.dense.planes import on_blocks
from crfkit.dense.sweep import RUN, Unary, highest
from crfkit.dense.transfer import prefetch_block, read_block, write_block
from crfkit.errors import InputError

FLOOR = 1e-5
LOWEST_FLOOR = 1e-25

_HAS_MASS, _IS_BAD = 1, 2
_CHUNK = 2048


@kernel
def _inspect(values: Array, zero: Any, first: int, last: int, flags: Array) -> None:
    for start in range(first, last, _CHUNK):
        chunk = flags[start : min(start + _CHUNK, last)]
        for k in range(len(values)):
            for i in range(len(chunk)):
                value = at(values, (k, start + i))
                is_good = (value >= zero) & (value < np.float32(math.inf))
                chunk[i] |= np.uint8((value > zero) * _HAS_MASS | (not is_good) * _IS_BAD)


def as_planes(array: Array, is_scale_free: bool = False) -> Array:
    """Float32 in C order. A value that is too large becomes infinite, for the checks to find."""
    if is_scale_free and array.dtype.kind == "f" and array.itemsize > 4:  # Such as likelihoods.
        peaks = array.max(axis=0)
        is_extreme = (peaks > 0) & (peaks < math.inf) & ((peaks < 1e-25) | (peaks > 1e25))
        if is_extreme.any():
            array = array / np.where(is_extreme, peaks, 1)
    with np.errstate(over="ignore"):
        return np.require(array, np.float32, ("C", "A", "W"))


def with_mass(
    values: Array, is_log: bool, valid: Array | None, n_threads: int, origin: Sequence[int] = ()
) -> Array:
    """Where `valid` points of (classes, *grid) have any probability. Bad values are an error."""
    flat, zero = values.reshape(len(values), -1), np.float32(-math.inf if is_log else 0)
    flags = np.zeros(flat.shape[1], np.uint8)
    map_items(
        lambda span: _inspect(flat, zero, span.start, span.stop, flags),
        spans(len(flags), n_threads),
        n_threads,
    )
    grid = flags.reshape(values.shape[1:])
    if valid is not None:
        grid *= valid
    if grid.max() >= _IS_BAD:
        is_bad = (grid >= _IS_BAD) & ~((values >= zero) & (values < math.inf))
        index, place = checks.first_place(is_bad, origin)
        advice = "it must be finite, or the point masked"
        if values[index] < 0:
            advice = "probabilities cannot be negative, so if these are logits, give them as such"
        name = "logit" if is_log else "probability"
        raise InputError(
            f"the {name} of class {index[0]} at {place} is {values[index]:g}: {advice}"
        )
    return grid.view(bool)


def check_class_count(n_classes: int) -> None:
    if not 2 <= n_classes <= checks.MAX_CLASSES:
        raise InputError(f"there must be 2 to {checks.MAX_CLASSES:,} classes, not {n_classes:,}")


def checked(
    probabilities: Any, logits: Any, mask: Any, n_threads: int
) -> tuple[Array, bool, Array]:
    """The one of them that is given, whether that is the logits, and the points that take part."""
    if (probabilities is None) == (logits is None):
        raise InputError("give either probabilities or logits")
    is_log = logits is not None
    name = "logits" if is_log else "probabilities"
    array = checks.numbers(name, logits if is_log else probabilities)
    if array.ndim < 2 or not array.size:
        raise InputError(f"{name} must be (classes, *grid) and not empty, not {array.shape}")
    check_class_count(len(array))
    values = as_planes(array, not is_log)
    valid = None if mask is None else checks.grid_mask(mask, array.shape[1:])
    return values, is_log, with_mass(values, is_log, valid, n_threads)


class Tempering(NamedTuple):
    """From logits to scores: max(logit - their maximum, lowest) * sharpness + bias."""

    lowest: float
    sharpness: float
    bias: Array

    @classmethod
    def of(cls, floor: float, temperature: float, bias: Any, n_classes: int) -> "Tempering":
        offsets = np.array(np.zeros(n_classes) if bias is None else bias, np.float32)
        return cls(math.log(floor), 1 / temperature, offsets)


@step
def temper(planes: Array, i: int, rule: Tempering) -> None:
    """Apply the rule to a run of points. What a masked one holds, even NaN, comes out finite."""
    top = highest(planes, i)
    for k in range(len(planes)):
        score = maximum(load(planes, (k, i), RUN) - top, np.float32(rule.lowest))
        store(planes, (k, i), score * np.float32(rule.sharpness) + rule.bias[k])


@kernel
def _temper(
    values: Array,
    is_log: bool,
    rule: Tempering,
    out: Array,
    blocks: tuple[int, int],
    scratch: Array,
) -> None:
    planes = scratch[0, : len(values)]
    for block in range(*blocks):
        prefetch_block(values, block + 1)
        read_block(values, block, planes)
        for i in range(0, BLOCK, lanes(RUN)):
            for k in range(0 if is_log else len(planes)):
                store(planes, (k, i), log(load(planes, (k, i), RUN)))
            temper(planes, i, rule)
            top = highest(planes, i)
            for k in range(len(planes)):
                store(planes, (k, i), exp(load(planes, (k, i), RUN) - top))
        write_block(planes, block, out)


def tempered(
    values: Array,
    is_log: bool,
    floor: float,
    n_threads: int,
    temperature: float = 1.0,
    bias: Any = None,
) -> Unary:
    """Probabilities in proportion to exp(bias) * (the floored P) ^ (1 / temperature)."""
    flat, floor = values.reshape(len(values), -1), checks.number("floor", floor, LOWEST_FLOOR, 1)
    if not is_log and temperature == 1 and bias is None:
        return Unary(flat, floor)
    rule, out = Tempering.of(floor, temperature, bias, len(flat)), np.empty_like(flat)
    on_blocks(flat, n_threads, lambda *share: _temper(flat, is_log, rule, out, *share))
    return Unary(out, max(LOWEST_FLOOR, floor ** (1 / temperature) * math.exp(-np.ptp(rule.bias))))
