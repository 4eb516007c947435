"""The factor graph that users build."""

import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from crfkit._native.jit import Array
from crfkit.errors import InputError, whole_number
from crfkit.graph.drawing import draw
from crfkit.graph.structure import Group, Structure
from crfkit.graph.variables import MAX_VARIABLES, Variables

MAX_SCORE = 1e15


class Factors(NamedTuple):
    """What one call added."""

    scopes: Array
    scores: Array
    """(1, ...) if they share a table, and otherwise (factors, ...). For Potts, one number each."""
    is_potts: bool = False
    is_single: bool = False


class Compiled(NamedTuple):
    structure: Structure
    scores: Array
    constant: float
    """The scores of factors with no variable."""


def _scores(potentials: Any, scores: Any) -> Array:
    if (potentials is None) == (scores is None):
        raise InputError("give either potentials, or their logarithms as scores")
    name = "scores" if potentials is None else "potentials"
    try:
        values = np.array(scores if potentials is None else potentials, np.float64)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{name} must be an array of numbers") from None
    is_valid = values <= MAX_SCORE if potentials is None else (values >= 0) & (values < np.inf)
    if not is_valid.all():
        place = np.argwhere(~is_valid)[0].tolist()
        rule = (
            "at most 1e15"
            if potentials is None
            else "finite and not negative; logarithms go in scores="
        )
        raise InputError(f"{name}{place} is {values[tuple(place)]}: {name} are {rule}")
    with np.errstate(divide="ignore"):
        return np.asarray(
            np.where(values < -MAX_SCORE, -np.inf, values) if potentials is None else np.log(values)
        )


def _grid_shape(shape: Any) -> tuple[int, ...]:
    sides = tuple(
        whole_number("a grid's side", n, 1) for n in (shape if np.iterable(shape) else [shape])
    )
    if not sides or math.prod(sides) > MAX_VARIABLES:
        raise InputError(f"a grid has one axis or more, and up to {MAX_VARIABLES:,} cells")
    return sides


def grid_edges(shape: Any, diagonals: bool = False) -> Array:
    """A grid's pairs of neighbouring cells as (edges, 2), with the cells numbered in C order.

    Those along the last axis come first. `diagonals` joins corners too.
    """
    sides = _grid_shape(shape)
    cells, parts = np.arange(math.prod(sides)).reshape(sides), []
    steps = [s for s in itertools.product((-1, 0, 1), repeat=len(sides)) if s > (0,) * len(sides)]
    source, target = {-1: slice(1, None), 0: slice(None), 1: slice(-1)}, {-1: 1, 0: 0, 1: -1}
    for step in sorted(steps, key=np.count_nonzero)[: None if diagonals else len(sides)]:
        ends = cells[tuple(source[s] for s in step)], cells[tuple(source[target[s]] for s in step)]
        parts.append(np.column_stack([end.ravel() for end in ends]))
    return np.concatenate(parts)


class FactorGraph:
    """p(assignment) = the product of its factors' potentials / Z. A score is a potential's log.

    `variables` is a dict from names to a number of states or a list of their names; or a list of
    the numbers of states, for variables that are numbered from 0.
    """

    def __init__(self, variables: Any) -> None:
        self.variables = Variables(variables)
        self.factors: list[Factors] = []
        self._compiled: Compiled | None = None

    @classmethod
    def grid(
        cls, shape: Any, unary_scores: Any, pairwise_scores: Any, diagonals: bool = False
    ) -> Self:
        """A variable for each cell, with `unary_scores` as (*shape, K) or (K,).

        `pairwise_scores` is for the `grid_edges`: as in `add_potts`, or else as in `add_factors`.
        """
        sides, unary = _grid_shape(shape), _scores(None, unary_scores)
        if not unary.ndim or unary.shape[:-1] not in (sides, ()):
            raise InputError(f"unary_scores must have the shape {(*sides, 'K')}, not {unary.shape}")
        n, edges = math.prod(sides), grid_edges(sides, diagonals)
        graph = cls(np.full(n, unary.shape[-1]))
        graph.variables.shape = sides
        graph.add_factors(
            np.arange(n)[:, None], scores=unary.reshape(n, -1) if unary.ndim > 1 else unary
        )
        if np.ndim(pairwise_scores := _scores(None, pairwise_scores)) < 2:
            return graph.add_potts(edges, pairwise_scores)
        return graph.add_factors(edges, scores=pairwise_scores)

    @classmethod
    def from_networkx(
        cls, network: Any, states: Any, potentials: Callable[..., Any] | Mapping[Any, Any]
    ) -> Self:
        """A Markov random field, with a factor for each maximal clique of an undirected graph.

        `states` is as for one variable, or a dict for each node. `potentials` is a dict from each
        clique's tuple of nodes to its table, or a function from such a tuple, in the nodes' order.
        """
        import networkx

        if not isinstance(network, networkx.Graph) or network.is_directed():
            raise InputError("expected an undirected NetworkX graph")
        each = states if isinstance(states, Mapping) else dict.fromkeys(network, states)
        graph = cls({node: each.get(node) for node in network})
        index = graph.variables.index
        cliques = sorted(sorted(map(index, clique)) for clique in networkx.find_cliques(network))
        names = graph.variables.names
        scopes = [tuple(names[i] for i in clique) for clique in cliques]
        if callable(potentials):
            potentials = {scope: potentials(scope) for scope in scopes}
        if not isinstance(potentials, Mapping) or not all(
            isinstance(key, tuple) for key in potentials
        ):
            raise InputError(
                "potentials must be a function, or a dict whose keys are tuples of nodes"
            )
        given, wanted = set(map(frozenset, potentials)), set(map(frozenset, scopes))
        for scope in [*scopes, *potentials]:
            if frozenset(scope) not in given & wanted:
                fault = (
                    "is not a maximal clique" if frozenset(scope) in given else "has no potential"
                )
                raise InputError(f"{scope!r:.100} {fault}")
        for scope, table in potentials.items():
            graph.add_factor(scope, table)
        return graph

    def add_factor(self, variables: Any, potentials: Any = None, *, scores: Any = None) -> Self:
        """Add one factor, whose table has an axis for each of a list of variables.

        Give its `potentials`, which may be 0, or their logarithms as `scores`, which may be -inf.
        The table is copied. Like the other `add_` methods, this returns the graph.
        """
        if not isinstance(variables, list | tuple | np.ndarray):
            raise InputError(f"a factor's variables must be a list, not {variables!r:.60}")
        scope = list(map(self.variables.index, variables))
        try:
            table, shape = _scores(potentials, scores), tuple(self.variables.sizes[scope].tolist())
            if len(set(scope)) < len(scope):
                raise InputError("it has the same variable twice")
            if table.shape != shape:
                raise InputError(f"its table must have the shape {shape}, not {table.shape}")
        except InputError as error:
            raise InputError(f"the factor on {list(variables)!r:.100}: {error}") from None
        return self._add(Factors(np.array([scope], np.int64), table[None], is_single=True))

    def add_factors(self, scopes: Any, potentials: Any = None, *, scores: Any = None) -> Self:
        """Add a factor for each row of `scopes`, with one table or, on a first axis, one each."""
        rows, tables = self.variables.scopes(scopes), _scores(potentials, scores)
        shape = self._common_shape(rows) or tables.shape[tables.ndim - rows.shape[1] :]
        if tables.shape not in (shape, (len(rows), *shape)):
            raise InputError(
                f"the tables must have the shape {shape} or {(len(rows), *shape)}, "
                f"not {tables.shape}"
            )
        return self._add(Factors(rows, tables[None] if tables.shape == shape else tables))

    def add_potts(self, edges: Any, scores: Any) -> Self:
        """Add a score for each pair in `edges` if its states are equal: one, or one each."""
        rows, weights = self.variables.scopes(edges), _scores(None, scores)
        if rows.shape[1] != 2 or len(set(self._common_shape(rows))) > 1:
            raise InputError("a Potts factor joins two variables with equal numbers of states")
        if weights.shape not in ((), (len(rows),)):
            raise InputError(f"expected one score or {len(rows):,}, not the shape {weights.shape}")
        return self._add(Factors(rows, weights.reshape(-1), is_potts=True))

    def score(self, assignment: Any) -> float:
        """The sum of the scores of a state for every variable: log p(assignment) + log Z."""
        labels = self.variables.known("the assignment", assignment)
        for index in np.flatnonzero(labels < 0)[:1].tolist():
            raise InputError(f"the assignment has no state for {self.variables.name(index)!r}")
        structure, scores, constant = self.compile()
        return structure.score(scores, labels) + constant

    def draw(self) -> str:
        """The text of an SVG picture, which a notebook shows by itself."""
        return draw(self.variables, [factors.scopes for factors in self.factors])

    def _repr_svg_(self) -> str | None:
        try:
            return self.draw()
        except InputError:
            return None

    def __repr__(self) -> str:
        n_factors = sum(len(factors.scopes) for factors in self.factors)
        return f"<FactorGraph: {len(self.variables.sizes):,} variables, {n_factors:,} factors>"

    def _shape_of(self, factors: Factors) -> tuple[int, ...]:
        if not len(factors.scopes):
            return (0, 0) if factors.is_potts else factors.scores.shape[1:]
        return tuple(self.variables.sizes[factors.scopes[0]].tolist())

    def compile(self, separate: bool = False) -> Compiled:
        """The flat arrays that inference reads, which are made on first use and then kept.

        With `separate`, each factor has a full table of its own.
        """
        if not separate and self._compiled:
            return self._compiled
        sizes, constant, groups, tables = self.variables.sizes, 0.0, [], []
        firsts, unary = self.variables.offsets, np.zeros(sizes.sum())
        for factors in self.factors:
            scopes, scores, is_potts, _ = factors
            if not len(scopes):
                continue
            if is_potts and separate:
                is_equal = np.eye(self._shape_of(factors)[0], dtype=bool)
                scores, is_potts = np.where(is_equal, scores[:, None, None], 0), False
            if separate or scopes.shape[1] < 2:
                scores = np.broadcast_to(scores, (len(scopes), *scores.shape[1:]))
            if scopes.shape[1] == 0:
                constant += float(scores.sum())
            elif scopes.shape[1] == 1:
                np.add.at(
                    unary, (firsts[scopes] + np.arange(scores.shape[1])).ravel(), scores.ravel()
                )
            else:
                groups.append(Group(scopes, np.arange(len(scopes)) % len(scores), is_potts))
                tables.append(scores.ravel())
        compiled = Compiled(Structure.of(sizes, groups), np.concatenate([unary, *tables]), constant)
        self._compiled = self._compiled if separate else compiled
        return compiled

    def _common_shape(self, rows: Array) -> tuple[int, ...]:
        sizes = self.variables.sizes[rows]
        for index in np.flatnonzero((sizes != sizes[:1]).any(axis=1))[:1].tolist():
            raise InputError(
                f"factor {index}: its table's shape is not factor 0's, so add it apart"
            )
        return tuple(sizes[:1].ravel().tolist())

    def _add(self, factors: Factors) -> Self:
        self.factors.append(factors)
        self._compiled = None
        return self
