"""Many numbers from their spellings, without making a Python string of any."""

import math

import numpy as np

from crfkit._native.jit import Array, kernel, step
from crfkit._native.strings import Strings
from crfkit._native.threads import map_items, spans, thread_count
from crfkit._native.vectors import at

_PLUS, _MINUS, _POINT, _ZERO, _A, _E, _P, _X = b"+-.0aepx"
_LOWER = 32  # The bit that makes a letter lower-case.
_MOST_DIGITS = 250  # More could overflow.


@step
def _digits(data: Array, position: int, end: int, base: int, value: float) -> tuple[int, float]:
    """Append the digits from `position` on to `value`."""
    while position < end:
        digit = np.uint8(at(data, position) - _ZERO)
        if digit > 9:
            digit = np.uint8((at(data, position) | _LOWER) - _A + 10)
            if digit < 10 or digit >= base:
                break
        value = value * base + digit
        position += 1
    return position, value


@step
def _sign(data: Array, position: int) -> tuple[int, float]:
    is_negative = at(data, position) == _MINUS
    return position + (is_negative | (at(data, position) == _PLUS)), 1.0 - 2 * is_negative


@kernel
def _parse(data: Array, starts: Array, ends: Array, values: Array) -> None:
    for i in range(len(values)):
        end = ends[i]
        first, sign = _sign(data, starts[i])
        is_hex = first < end and at(data, first) == _ZERO and at(data, first + 1) | _LOWER == _X
        first, base = first + 2 * is_hex, 16 if is_hex else 10
        position, value = _digits(data, first, end, base, 0.0)
        n_digits, n_places, exponent = position - first, 0, 0.0
        if position < end and at(data, position) == _POINT:
            first = position + 1
            position, value = _digits(data, first, end, base, value)
            n_places = position - first
        is_valid = 0 < n_digits + n_places <= _MOST_DIGITS
        if position < end and at(data, position) | _LOWER == (_P if is_hex else _E):
            first, direction = _sign(data, position + 1)
            position, exponent = _digits(data, first, end, 10, 0.0)
            exponent = min(exponent, 9999.0) * direction
            is_valid &= position > first
        power = int(exponent) - n_places * (4 if is_hex else 1)
        scale = (2.0 if is_hex else 10.0) ** abs(power)
        value = value / scale if power < 0 else value * scale
        values[i] = sign * value if is_valid and position == end else math.nan


def parse_numbers(strings: Strings) -> Array:
    """Decimal or C's hexadecimal notation, to about 15 digits. Anything else gives NaN.

    It reads one byte past each string.
    """
    data, starts, ends = strings
    values, n_threads = np.empty(len(starts)), thread_count(None)
    map_items(
        lambda span: _parse(data, starts[span], ends[span], values[span]),
        spans(len(values), n_threads),
        n_threads,
    )
    return values
