"""The answers of inference. Each says how it was found."""

import functools
from dataclasses import dataclass, field
from typing import Any

from crfkit._native.jit import Array
from crfkit.graph.structure import padded_rows
from crfkit.graph.variables import Variables


@dataclass(frozen=True, kw_only=True)
class Result:
    method: str
    exact: bool
    """For an assignment, whether it is proven best."""
    converged: bool
    iterations: int


@dataclass(frozen=True)
class Value(Result):
    value: float

    def __float__(self) -> float:
        return self.value


@dataclass(frozen=True)
class Marginals(Result):
    """`marginals[name]` has one variable's."""

    flat: Array
    """All variables' probabilities, end to end."""
    log_partition: float | None
    """None from Gibbs sampling."""
    variables: Variables = field(repr=False)

    def __getitem__(self, name: Any) -> Array:
        index = self.variables.index(name)
        return self.flat[self.variables.offsets[index] : self.variables.offsets[index + 1]]

    @functools.cached_property
    def probabilities(self) -> Array:
        """(variables, most states), padded with 0."""
        return padded_rows(self.flat, self.variables.sizes)


@dataclass(frozen=True)
class FactorMarginals(Result):
    tables: list[Array]
    """For each call that added factors: its one factor's, or all of them along a first axis."""


@dataclass(frozen=True)
class Assignment(Result):
    """`assignment[name]` is one variable's state, by name if it has one."""

    labels: Array
    """Each variable's state, as its number."""
    score: float
    """log p(labels) + log Z."""
    bound: float
    """No assignment scores more. It is inf from a method that gives no bound."""
    variables: Variables = field(repr=False)

    def __getitem__(self, name: Any) -> Any:
        index = self.variables.index(name)
        return self.variables.state_name(index, int(self.labels[index]))

    def as_dict(self) -> dict[Any, Any]:
        return {name: self[name] for name in self.variables.names}


@dataclass(frozen=True)
class Samples(Result):
    labels: Array
    """(n, variables)."""
