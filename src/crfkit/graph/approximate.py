"""Inference where a junction tree of the whole graph is too large."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from crfkit._native.jit import Array
from crfkit._native.offsets import offsets_of
from crfkit.graph import cuts
from crfkit.graph.exact import JunctionTree, Plan
from crfkit.graph.ordering import connected_parts
from crfkit.graph.propagation import Progress, Propagation, Schedule, Solution
from crfkit.graph.structure import DeadEnd, Structure

type Planner = Callable[[Structure, Array], Plan]
"""Plans exact inference on some of a graph, given the numbers of its variables in the whole."""


class _Piece(NamedTuple):
    """Some connected parts of a graph, and where their variables and scores are in the whole."""

    structure: Structure
    variables: Array
    cells: Array

    @classmethod
    def of(cls, whole: Structure, is_kept: Array) -> "_Piece":
        variables, has_port = np.flatnonzero(is_kept), is_kept[whole.variables]
        has_factor = has_port[whole.scope_offsets[:-1]]
        used, tables = np.unique(whole.tables[has_factor], return_inverse=True)
        used = np.concatenate([variables, used])
        lengths = np.diff(whole.offsets)[used]
        structure = Structure.linked(
            whole.sizes[variables],
            lengths,
            tables + len(variables),
            whole.is_potts[has_factor],
            np.diff(whole.scope_offsets)[has_factor],
            (is_kept.cumsum() - 1)[whole.variables[has_port]],
            whole.strides[has_port],
        )
        shifts = np.repeat(whole.offsets[used] - offsets_of(lengths)[:-1], lengths)
        return cls(structure, variables, shifts + np.arange(len(shifts)))

    @contextlib.contextmanager
    def taking(self, scores: Array) -> Iterator[Array]:
        """Its own scores. A dead end comes to name its variable in the whole."""
        try:
            yield scores[self.cells]
        except DeadEnd as error:
            raise DeadEnd("", token=int(self.variables[error.token])) from None


class _Split(NamedTuple):
    exact: _Piece
    tree: JunctionTree
    rest: _Piece


def _split(structure: Structure, planner: Planner) -> _Split | None:
    """Set apart the connected parts with the fewest loops, if they have some and can be exact."""
    parts = connected_parts(structure)
    of_ports, sizes = parts[structure.variables], np.bincount(parts)
    loops = np.bincount(np.delete(of_ports, structure.scope_offsets[:-1]), minlength=len(sizes))
    loops -= sizes - 1
    most = loops.max(initial=0)
    while most := loops[2 * loops <= most].max(initial=0):
        is_easy = (loops <= most)[parts]
        exact = _Piece.of(structure, is_easy)
        if (plan := planner(exact.structure, exact.variables)).fits:
            tree = JunctionTree(exact.structure, plan)
            return _Split(exact, tree, _Piece.of(structure, ~is_easy))
    return None


def _search(structure: Structure, scores: Array, schedule: Schedule) -> tuple[Solution, str]:
    """A cut if that is exact. Otherwise TRW-S, and then cuts if they apply and may yet gain."""
    can_cut = not cuts.obstacle(structure, scores)
    if can_cut and structure.sizes.max(initial=0) <= 2:
        return cuts.expand(structure, scores, None, schedule.max_iterations), "cuts"
    found = Propagation(structure, True, is_reweighted=True).best(scores, schedule)
    score = structure.score(scores, found.labels)
    if score == -math.inf:  # Among many zeros, this can do better.
        other = Propagation(structure, True).best(scores, schedule)
        return found._replace(labels=other.labels), "trws, bp"
    if not can_cut or score >= found.bound:
        return found, "trws"
    moved = cuts.expand(structure, scores, found.labels, schedule.max_iterations)
    return found._replace(labels=moved.labels), "trws, cuts"


class Approximation:
    """Answers as a `JunctionTree` does. With a `planner`, it is exact on the parts that can be."""

    def __init__(self, structure: Structure, schedule: Schedule, planner: Planner | None) -> None:
        self._split, self._schedule = _split(structure, planner) if planner else None, schedule
        self._structure = self._split.rest.structure if self._split else structure
        self._n_states = structure.n_states
        self._propagation: Propagation | None = None
        self.progress = Progress(True, 0)  # Of the last answer.

    def marginals(self, scores: Array, of_factors: bool) -> tuple[float, Array]:
        if not self._split:
            return self._beliefs(scores, of_factors)
        (exact, tree, rest), log_z = self._split, 0.0
        out = np.zeros(len(scores) if of_factors else self._n_states)
        for piece, answer in (exact, tree.marginals), (rest, self._beliefs):
            with piece.taking(scores) as own:
                term, values = answer(own, of_factors)
            out[piece.cells[: len(values)]] += values  # The pieces may share a table.
            log_z += term
        return log_z, out

    def log_partition(self, scores: Array) -> float:
        return self.marginals(scores, False)[0]

    def best(self, scores: Array) -> Array:
        return self.search(scores)[0].labels

    def search(self, scores: Array) -> tuple[Solution, str]:
        """The best assignment found, and the methods that it took."""
        if not self._split:
            found, method = _search(self._structure, scores, self._schedule)
        else:
            exact, tree, rest = self._split
            labels = np.empty(len(exact.variables) + len(rest.variables), np.int64)
            with exact.taking(scores) as own:
                labels[exact.variables] = tree.best(own)
                score = exact.structure.score(own, labels[exact.variables])
            with rest.taking(scores) as own:
                found, method = _search(rest.structure, own, self._schedule)
                is_proven = rest.structure.score(own, found.labels) >= found.bound
            labels[rest.variables] = found.labels
            found = Solution(
                labels, -math.inf if is_proven else found.bound + score, found.progress
            )
        self.progress = found.progress
        return found, method

    def redraw(self, scores: Array, samples: Array, random: np.random.Generator) -> None:
        """Replace approximate samples with exact ones, on the parts that allow it."""
        if self._split:
            exact, tree, _ = self._split
            with exact.taking(scores) as own:
                samples[:, exact.variables] = tree.sample(own, len(samples), random)

    def _beliefs(self, scores: Array, of_factors: bool) -> tuple[float, Array]:
        self._propagation = self._propagation or Propagation(self._structure, is_max=False)
        log_z, values, self.progress = self._propagation.marginals(
            scores, of_factors, self._schedule
        )
        return log_z, values
