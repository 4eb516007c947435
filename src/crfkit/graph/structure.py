"""A factor graph as flat index arrays, which every method of inference reads.

Scores are logarithms of potentials, in one float64 array: first a table for each variable, then
the factors' tables, which factors may share. Marginals and gradients are laid out alike.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from crfkit._native.jit import Array, step
from crfkit._native.offsets import offsets_of
from crfkit.errors import NoLegalPathError


class DeadEnd(NoLegalPathError):
    """No assignment has a positive probability. `token` is a variable where that showed."""


def padded_rows(
    values: Array, sizes: Array, padding: float = 0.0, width: int | None = None
) -> Array:
    width = width or int(sizes.max(initial=1))
    rows = np.full((len(sizes), width), padding, np.float64)
    rows[np.arange(width) < sizes[:, None]] = values
    return rows


class Group(NamedTuple):
    """Factors of one shape."""

    scopes: Array
    """(factors, order): their variables."""
    tables: Array
    """Each one's table, counted from 0 within the group."""
    is_potts: bool = False
    """Whether a table is one score, for two variables that are equal."""


class Structure(NamedTuple):
    """A *port* is one variable's place in one factor."""

    sizes: Array
    offsets: Array
    """Table t has the scores from `offsets[t]` to `offsets[t + 1]`."""
    tables: Array
    is_potts: Array
    scope_offsets: Array
    """Factor f has the ports from `scope_offsets[f]` to `scope_offsets[f + 1]`."""
    variables: Array
    factors: Array
    strides: Array
    """These three are for each port. A table's last variable changes fastest."""
    port_offsets: Array
    ports: Array
    """Variable v has `ports[port_offsets[v]:port_offsets[v + 1]]`."""

    @classmethod
    def of(cls, sizes: Array, groups: Sequence[Group]) -> "Structure":
        """Each factor has two variables or more."""
        sizes, n_tables = sizes.astype(np.int64), len(sizes)
        lengths, columns = [sizes], [[np.empty(0, np.int64)] for _ in range(5)]
        for scopes, tables, is_potts in (group for group in groups if len(group.scopes)):
            cumulative = np.cumprod([1, *sizes[scopes[0, ::-1]]])
            lengths.append(np.full(tables.max() + 1, 1 if is_potts else cumulative[-1]))
            kinds, orders = (np.full(len(scopes), x) for x in (is_potts, scopes.shape[1]))
            parts = (
                tables + n_tables,
                kinds,
                orders,
                scopes,
                np.tile(cumulative[-2::-1], len(scopes)),
            )
            for column, part in zip(columns, parts, strict=True):
                column.append(part.ravel())
            n_tables += len(lengths[-1])
        return cls.linked(sizes, np.concatenate(lengths), *map(np.concatenate, columns))

    @classmethod
    def linked(
        cls,
        sizes: Array,
        lengths: Array,
        tables: Array,
        is_potts: Array,
        orders: Array,
        variables: Array,
        strides: Array,
    ) -> "Structure":
        """From the tables' `lengths`, the factors' `orders`, and the fields that need no others."""
        return cls(
            sizes,
            offsets_of(lengths),
            tables,
            is_potts.astype(bool),
            offsets_of(orders),
            variables,
            np.repeat(np.arange(len(orders)), orders),
            strides,
            offsets_of(np.bincount(variables, minlength=len(sizes))),
            np.argsort(variables, kind="stable"),
        )

    @property
    def n_states(self) -> int:
        """Of all variables together: where the factors' scores start."""
        return int(self.offsets[len(self.sizes)])

    @property
    def is_pairwise(self) -> bool:
        return len(self.variables) == 2 * len(self.tables)

    @property
    def potts_sizes(self) -> Array:
        """For each table, its variables' number of states if it is Potts, and otherwise 0."""
        sizes = np.zeros(len(self.offsets) - 1, np.int64)
        sizes[self.tables[self.is_potts]] = self.strides[self.scope_offsets[:-1][self.is_potts]]
        return sizes

    def per_factor(self, operation: np.ufunc, values: Array) -> Array:
        """Reduce a value for each port to one for each factor."""
        if self.is_pairwise:
            return np.asarray(operation(values[::2], values[1::2]))
        return operation.reduceat(values, self.scope_offsets[:-1])

    def cells(self, labels: Array) -> Array:
        """The scores that an assignment sums."""
        states = labels[self.variables]
        cells = self.per_factor(np.add, states * self.strides)
        firsts, is_counted = self.scope_offsets[:-1], slice(None)
        if self.is_potts.any():
            cells[self.is_potts] = 0
            is_counted = ~self.is_potts | (states[firsts] == states[firsts + 1])
        factors = (self.offsets[self.tables] + cells)[is_counted]
        return np.concatenate([self.offsets[: len(labels)] + labels, factors])

    def score(self, scores: Array, labels: Array) -> float:
        return float(scores[self.cells(labels)].sum())

    def rows(self, values: Array, padding: float = 0.0, width: int | None = None) -> Array:
        """The variables' part of flat values as a matrix, with a row for each."""
        return padded_rows(values[: self.n_states], self.sizes, padding, width)

    def clamped(self, scores: Array, known: Array) -> Array:
        """Scores under which each variable with a `known` state, not -1, can have no other."""
        if not (known >= 0).any():
            return scores
        states = np.arange(self.n_states) - np.repeat(self.offsets[: len(known)], self.sizes)
        wanted, scores = np.repeat(known, self.sizes), scores.copy()
        scores[: self.n_states][(wanted >= 0) & (wanted != states)] = -np.inf
        return scores


@step
def slice_start(structure: Any, labels: Array, port: int) -> int:
    """Where a port's scores start, given its factor's other labels; or -1 if one is missing."""
    factor = structure.factors[port]
    start: int = structure.offsets[structure.tables[factor]]
    for other in range(structure.scope_offsets[factor], structure.scope_offsets[factor + 1]):
        if other != port:
            if labels[structure.variables[other]] < 0:
                return -1
            start += structure.strides[other] * labels[structure.variables[other]]
    return start


@step
def partner(structure: Any, port: int) -> int:
    """The other port of a factor of two variables."""
    other: int = 2 * structure.scope_offsets[structure.factors[port]] + 1 - port
    return other


@step
def add_slice(structure: Any, scores: Array, labels: Array, port: int, out: Array) -> None:
    """Add a factor's score for each state of one of its variables, given the others' labels."""
    factor = structure.factors[port]
    if structure.is_potts[factor]:
        label = labels[structure.variables[partner(structure, port)]]
        out[label] += scores[structure.offsets[structure.tables[factor]]]
        return
    start = slice_start(structure, labels, port)
    if start >= 0:
        for state in range(structure.sizes[structure.variables[port]]):
            out[state] += scores[start + state * structure.strides[port]]
