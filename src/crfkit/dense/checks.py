"""Checks of users' numbers and arrays, with errors that name the place."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from crfkit._native.jit import Array
from crfkit.errors import InputError

MAX_CLASSES = 4096
MAX_WEIGHT = 1e6
_PLAIN = (float, int)  # These skip NumPy, whose overhead would show on a small image.


def numbers(name: str, values: Any) -> Array:
    if isinstance(values, np.ma.MaskedArray) and np.any(values.mask):
        raise InputError(f"{name} cannot be a masked array here: give a mask")
    try:
        array = np.asarray(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} must be an array of numbers: {error}") from None
    check_real(name, array.dtype)
    return array


def check_real(name: str, dtype: Any) -> None:
    if dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, not {dtype}")


def number(name: str, value: Any, low: float, high: float) -> float:
    if type(value) in _PLAIN and low <= value <= high and abs(value) < 1e300:
        return float(value)
    array = numbers(name, value)
    if array.ndim or not low <= float(array) <= high:
        raise InputError(f"{name} must be a number from {low:g} to {high:g}, not {value!r:.60}")
    return float(array)


def lengths(name: str, values: Any, count: int) -> list[float]:
    """One positive number, or `count` of them, as a list of `count`."""
    listed = values if type(values) is list else [values] * count
    if len(listed) == count and all(type(x) in _PLAIN and 0 < x < 1e300 for x in listed):
        return list(map(float, listed))
    array = numbers(name, values)
    if array.shape not in ((), (count,)):
        allowed = "one number" if count == 1 else f"one number or {count}"
        raise InputError(f"{name} must be {allowed}, not {values!r:.60}")
    result = list(map(float, array.ravel().tolist()))
    if not all(0 < value < math.inf for value in result):
        raise InputError(f"{name} must be above 0 and finite, not {values!r:.60}")
    return result if array.ndim else result * count


def first_place(is_bad: Array, origin: Sequence[int] = ()) -> tuple[tuple[int, ...], str]:
    """The index of the first True in (channels, *grid), and its grid position in words."""
    index = tuple(map(int, np.unravel_index(is_bad.argmax(), is_bad.shape)))
    position = np.add(index[1:], origin or 0).tolist()
    return index, f"({', '.join(map(str, position))})"


def grid_mask(mask: Any, shape: tuple[int, ...]) -> Array:
    array = numbers("mask", mask)
    check_same_grid("mask", array.shape, "the data", shape)
    return np.ascontiguousarray(array != 0)


def check_same_grid(name: str, shape: Sequence[int], other: str, expected: Sequence[int]) -> None:
    if tuple(shape) != tuple(expected):
        raise InputError(
            f"{name} has the shape {tuple(shape)}, and {other} the grid {tuple(expected)}: "
            + differences(shape, expected)
        )


def differences(shape: Sequence[int], expected: Sequence[int]) -> str:
    if len(shape) != len(expected):
        return f"that is {len(shape)} axes, not {len(expected)}"
    names = {1: ["length"], 2: ["height", "width"]}.get(len(shape), ["size"] * len(shape))
    return ", and ".join(
        f"the {name} (axis {axis}) is {found}, not {wanted}"
        for axis, (name, found, wanted) in enumerate(zip(names, shape, expected, strict=True))
        if found != wanted
    )
