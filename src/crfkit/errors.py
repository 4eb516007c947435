"""The errors that bad input raises."""

import bisect
import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral, Real
from typing import Any, Self


class InputError(ValueError):
    """Data, a setting, a template or a file that cannot be used.

    `sequence` and `token` count from 0, and are None where the fault has no such place.
    """

    place_names = ("sequence", "token")

    def __init__(self, reason: str, sequence: int | None = None, token: int | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.sequence = sequence
        self.token = token

    def __str__(self) -> str:
        places = zip(self.place_names, (self.sequence, self.token), strict=True)
        place = ", ".join(f"{name} {index}" for name, index in places if index is not None)
        return f"{place}: {self.reason}" if place else self.reason

    def within(self, offsets: Any) -> Self:
        """Name the sequence, given that `token` counts through sequences laid end to end."""
        if self.token is not None:
            self.sequence = bisect.bisect_right(offsets, self.token) - 1
            self.token -= int(offsets[self.sequence])
        return self


class NoLegalPathError(InputError):
    """Every labelling of a sequence has a score of -inf."""


class TooLargeError(InputError):
    """Inference would need more memory than it may take."""


class MissingExtraError(InputError, ModuleNotFoundError):
    """An optional dependency is not installed."""


def require(module: str, extra: str, user: object) -> Any:
    """Import an optional dependency, or say which extra has it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        message = f"{user}: this needs {module}: pip install 'crfkit[{extra}]'"
        raise MissingExtraError(message) from error


@contextmanager
def counting_from(first_sequence: int) -> Iterator[None]:
    """Make an error about a slice of the caller's sequences name its place in the whole."""
    try:
        yield
    except InputError as error:
        if error.sequence is not None:
            error.sequence += first_sequence
        raise


def whole_number(name: str, value: Any, low: int, high: int = 2**31 - 1) -> int:
    if not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InputError(f"{name} must be a whole number from {low} to {high:,}, not {value!r:.60}")
    return int(value)


def check_number(name: str, value: object, most: str) -> None:
    if not isinstance(value, Real) or not 0 <= float(value) <= float(most):
        raise InputError(f"{name} must be a number from 0 to {most}, not {value!r}")


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
