"""A factor graph's variables, by name or by number, and their states."""

import contextlib
from collections.abc import Hashable, Mapping
from numbers import Integral
from typing import Any

import numpy as np

from crfkit._native.jit import Array
from crfkit._native.offsets import offsets_of
from crfkit.errors import InputError, whole_number

MAX_VARIABLES = 100_000_000
MAX_STATES = 500_000_000
"""Of all variables together."""


def integer_array(name: str, values: Any) -> Array:
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(f"{name} must be an array whose rows are of one length") from None
    is_whole = (
        array.dtype.kind == "f" and ((np.abs(array) < 2**53) & (array == array.round())).all()
    )
    if array.size and array.dtype.kind not in "iu" and not is_whole:
        raise InputError(f"{name} must be whole numbers, not {values!r:.40}")
    return array.astype(np.int64)


class Variables:
    """Either all have names, or they are numbered from 0, and on a grid also by their position."""

    def __init__(self, states: Any) -> None:
        self.numbers: dict[Hashable, int] | None = None
        self.shape: tuple[int, ...] | None = None
        self._states: dict[int, list[Any]] = {}
        if isinstance(states, Mapping):
            self.numbers = {name: index for index, name in enumerate(states)}
            states = [self._size(index, *item) for index, item in enumerate(states.items())]
        self.sizes = integer_array("the numbers of states", states)
        if self.sizes.ndim != 1:
            raise InputError(
                "variables are a dict from names to states, or a list of their numbers"
            )
        for index in np.flatnonzero(self.sizes < 1)[:1].tolist():
            raise InputError(f"the variable {self.name(index)!r} must have a state or more")
        if len(self.sizes) > MAX_VARIABLES or self.sizes.sum(dtype=float) > MAX_STATES:
            raise InputError(
                f"the limits are {MAX_VARIABLES:,} variables and {MAX_STATES:,} states"
            )
        self.offsets = offsets_of(self.sizes)

    def _size(self, index: int, name: Any, states: Any) -> int:
        if not np.iterable(states):
            return whole_number(f"the number of states of {name!r}", states, 1)
        is_list = isinstance(states, list | tuple | range | np.ndarray)
        self._states[index] = listed = (
            states.tolist() if isinstance(states, np.ndarray) else list(states)
        )
        if (
            not is_list
            or not all(isinstance(s, Hashable) for s in listed)
            or len(set(listed)) < len(listed)
        ):
            raise InputError(
                f"the states of {name!r} must be a number, or a list of distinct names"
            )
        return len(listed)

    @property
    def names(self) -> list[Any]:
        return list(range(len(self.sizes)) if self.numbers is None else self.numbers)

    def name(self, index: int) -> Any:
        return index if self.numbers is None else self.names[index]

    def index(self, name: Any) -> int:
        if self.numbers is not None:
            if isinstance(name, Hashable) and name in self.numbers:
                return self.numbers[name]
        elif isinstance(name, Integral) and 0 <= int(name) < len(self.sizes):
            return int(name)
        elif self.shape and isinstance(name, tuple):
            with contextlib.suppress(TypeError, ValueError):
                return int(np.ravel_multi_index(name, self.shape))
        raise InputError(f"the graph has no variable {name!r:.60}")

    def scopes(self, scopes: Any) -> Array:
        """Rows of distinct variables, as numbers."""
        if self.numbers is not None:
            if not np.iterable(scopes) or not all(
                isinstance(s, list | tuple | np.ndarray) for s in scopes
            ):
                raise InputError("scopes must be a list of lists of variables")
            scopes = [list(map(self.index, scope)) for scope in scopes]
        rows = integer_array("scopes", scopes)
        if rows.ndim != 2:
            raise InputError(f"scopes must have the shape (factors, variables), not {rows.shape}")
        check_scopes(rows, len(self.sizes), "factor", "variable")
        return rows

    def state_name(self, index: int, state: int) -> Any:
        return self._states[index][state] if index in self._states else state

    def known(self, what: str, given: Any) -> Array:
        """A state for each variable, or -1, from a dict or from such an array."""
        if given is not None and not isinstance(given, Mapping):
            states = integer_array(what, given)
            if states.shape not in (self.sizes.shape, self.shape):
                raise InputError(
                    f"{what} must be a dict, or {len(self.sizes):,} states with -1 for unknown"
                )
            for index in np.flatnonzero(((states := states.ravel()) < -1) | (states >= self.sizes))[
                :1
            ].tolist():
                raise InputError(f"the variable {self.name(index)!r} has no state {states[index]}")
            return states
        states = np.full(len(self.sizes), -1)
        for name, state in (given or {}).items():
            index = self.index(name)
            if index in self._states and state in self._states[index]:
                states[index] = self._states[index].index(state)
            elif (
                index not in self._states
                and isinstance(state, Integral)
                and 0 <= int(state) < self.sizes[index]
            ):
                states[index] = state
            else:
                raise InputError(f"the variable {name!r:.60} has no state {state!r:.60}")
        return states


def check_scopes(rows: Array, limit: int, row: str, member: str) -> None:
    if rows.min(initial=0) < 0 or rows.max(initial=-1) >= limit:
        index, column = np.argwhere((rows < 0) | (rows >= limit))[0].tolist()
        reason = f"the {member} {rows[index, column]} is not between 0 and {limit - 1}"
        raise InputError(f"{row} {index}: {reason}")
    ordered = rows if rows.shape[1] <= 2 else np.sort(rows)
    for index in np.flatnonzero((ordered[:, 1:] == ordered[:, :-1]).any(axis=1))[:1].tolist():
        raise InputError(f"{row} {index}: it has the same {member} twice")
