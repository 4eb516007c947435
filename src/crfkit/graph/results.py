"""The answers of inference. Each says how it was found."""

import functools
from dataclasses import dataclass, field
from typing import Any

from crfkit._native.jit import Array
from crfkit.graph.structure import padded_rows
from crfkit.graph.variables import Variables


@dataclass(frozen=True, kw_only=True)
class Result:
    """How an answer was found."""

    method: str
    """The name of the method that answered, or of each that had a part."""
    exact: bool
    """Whether nothing was approximated. For an assignment, whether it is proven best."""
    converged: bool
    """Whether an approximate method settled. An exact one always does."""
    iterations: int
    """How many iterations or sweeps it took, or 0 if none."""


@dataclass(frozen=True)
class Value(Result):
    """A number, which `float` also gives, with how it was found."""

    value: float
    """log Z, a probability or its logarithm."""

    def __float__(self) -> float:
        return self.value


@dataclass(frozen=True)
class Marginals(Result):
    """The probability of each variable's states. `marginals[name]` has one variable's."""

    flat: Array
    """All variables' probabilities, end to end."""
    log_partition: float | None
    """log Z, or None from Gibbs sampling."""
    variables: Variables = field(repr=False)

    def __getitem__(self, name: Any) -> Array:
        index = self.variables.index(name)
        return self.flat[self.variables.offsets[index] : self.variables.offsets[index + 1]]

    @functools.cached_property
    def probabilities(self) -> Array:
        """All of them as (variables, most states), padded with 0."""
        return padded_rows(self.flat, self.variables.sizes)


@dataclass(frozen=True)
class FactorMarginals(Result):
    """The joint probabilities of each factor's variables."""

    tables: list[Array]
    """For each call that added factors: its one factor's, or all of them along a first axis."""


@dataclass(frozen=True)
class Assignment(Result):
    """A state for every variable. `assignment[name]` is one's, by name if it has one."""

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
        """Each variable's state, by their names."""
        return {name: self[name] for name in self.variables.names}


@dataclass(frozen=True)
class Samples(Result):
    """Assignments drawn at random."""

    labels: Array
    """The states' numbers, as (n, variables)."""
