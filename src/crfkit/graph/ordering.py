"""The search for an order of elimination that keeps a junction tree's tables small."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from crfkit._native.jit import Array, kernel, step
from crfkit._native.strings import scramble
from crfkit.graph.structure import Structure

MAX_WIDTH = 100  # Wider cliques are not even counted.

_DONE, _TOO_COSTLY, _NO_ROOM = range(3)
_PROBE = 4000
_MOST_WORK = 3e8  # Look-ups of edges, of a few nanoseconds each.
_TRIAL_WORK = 20_000


class Elimination(NamedTuple):
    order: Array
    offsets: Array
    separators: Array
    """`order[i]` has the neighbours `separators[offsets[i]:offsets[i + 1]]` when it goes."""
    entries: float
    """In all cliques together."""
    stored: float
    """In all separators together."""
    width: int
    is_whole: bool
    """Whether it reached every variable. If not, the figures are for those that it did."""


class _Edges(NamedTuple):
    """A growing graph: a linked list of neighbours for each variable, and a hash set of pairs."""

    heads: Array
    links: Array
    """Rows of (neighbour, next row). Row 0 holds the number in use."""
    degrees: Array
    keys: Array
    is_gone: Array


@step
def _slot(edges: Any, a: int, b: int) -> tuple[int, int]:
    key, mask = min(a, b) * len(edges.heads) + max(a, b), len(edges.keys) - 1
    slot = np.int64(scramble(np.uint64(key))) & mask
    while edges.keys[slot] != key and edges.keys[slot]:
        slot = (slot + 1) & mask
    return int(slot), key


@step
def _are_joined(edges: Any, a: int, b: int) -> bool:
    return bool(edges.keys[_slot(edges, a, b)[0]])


@step
def _join(edges: Any, a: int, b: int) -> None:
    slot, key = _slot(edges, a, b)
    edges.keys[slot] = key
    for source, target in ((a, b), (b, a)):
        row = edges.links[0, 0] = edges.links[0, 0] + 1
        edges.links[row, 0], edges.links[row, 1] = target, edges.heads[source]
        edges.heads[source] = row
        edges.degrees[source] += 1


@step
def _neighbours(edges: Any, variable: int, out: Array) -> int:
    """List them, and unlink those that are gone."""
    count, previous, row = 0, 0, edges.heads[variable]
    while row:
        if not edges.is_gone[edges.links[row, 0]]:
            out[count], count, previous = edges.links[row, 0], count + 1, row
        elif previous:
            edges.links[previous, 1] = edges.links[row, 1]
        else:
            edges.heads[variable] = edges.links[row, 1]
        row = edges.links[row, 1]
    return count


@step
def _rank(costs: Array, winners: Array, variable: int, cost: float) -> None:
    """Set a cost in a tournament tree, whose root `winners[1]` is the cheapest variable."""
    costs[variable], node = cost, (len(costs) + variable) // 2
    while node:
        left, right = winners[2 * node], winners[2 * node + 1]
        winners[node], node = left if costs[left] <= costs[right] else right, node // 2


@kernel
def _fill_cost(edges: Any, variable: int, weights: Array, biases: Array, near: Array) -> float:
    """The weight of the edges that eliminating it would add. Ties go to fewer neighbours."""
    if edges.degrees[variable] > MAX_WIDTH:
        return 1e200
    count, fill = _neighbours(edges, variable, near), 0.0
    for i in range(count):
        for j in range(i):
            if not _are_joined(edges, near[i], near[j]):
                fill += weights[near[i]] * weights[near[j]]
    return float((fill + 1e-3 * count + 1e-3) * biases[variable])


@kernel
def _eliminate(
    pairs: Array,
    sizes: Array,
    weights: Array,
    biases: Array,
    limit: float,
    edges: Any,
    costs: Array,
    winners: Array,
    near: Array,
    order: Array,
    offsets: Array,
    separators: Array,
) -> tuple[int, float, float, int, float]:
    """Follow `order` or, if there are `weights`, fill it greedily by the least weighted fill."""
    for i in range(len(pairs)):
        _join(edges, pairs[i, 0], pairs[i, 1])
    is_greedy, work, entries, stored, width = len(weights) > 0, 10.0 * len(pairs), 0.0, 0.0, 0
    for variable in range(len(sizes) * is_greedy):
        _rank(costs, winners, variable, _fill_cost(edges, variable, weights, biases, near))
    for rank in range(len(sizes)):
        variable = order[rank] = winners[1] if is_greedy else order[rank]
        count = edges.degrees[variable]
        if count > MAX_WIDTH or entries > limit:
            return _TOO_COSTLY, entries, stored, max(width, count), work
        if edges.links[0, 0] + count * count >= len(edges.links):
            return _NO_ROOM, entries, stored, width, work
        offsets[rank + 1] = offsets[rank] + count
        clique, size = separators[offsets[rank] : offsets[rank + 1]], 1.0
        _neighbours(edges, variable, clique)
        edges.is_gone[variable] = True
        for i in range(count):
            edges.degrees[clique[i]] -= 1
            size = min(size * sizes[clique[i]], 1e200)
        entries, stored, width = entries + size * sizes[variable], stored + size, max(width, count)
        for i in range(count):
            for j in range(i):
                a, b = clique[i], clique[j]
                if _are_joined(edges, a, b):
                    continue
                if edges.degrees[a] > edges.degrees[b]:
                    a, b = clique[j], clique[i]
                for k in range(_neighbours(edges, a, near) if is_greedy else 0):
                    common = near[k]
                    if _are_joined(edges, common, b):  # It now needs one edge fewer.
                        saved = weights[a] * weights[b] * biases[common]
                        _rank(costs, winners, common, costs[common] - saved)
                _join(edges, a, b)
                work += 4 * edges.degrees[a]
        work += 20 + count * count
        if is_greedy:
            _rank(costs, winners, variable, math.inf)
            for i in range(count):
                _rank(
                    costs, winners, clique[i], _fill_cost(edges, clique[i], weights, biases, near)
                )
                work += min(edges.degrees[clique[i]], MAX_WIDTH) ** 2 / 2
    return _DONE, entries, stored, width, work


class _Search:
    def __init__(self, sizes: Array, pairs: Array) -> None:
        self._sizes, self._pairs, self._room = sizes, pairs, 4 * len(pairs) + 1024
        self.work = 0.0

    def attempt(self, order: Array, weights: Array, biases: Array, limit: float) -> Elimination:
        n = len(self._sizes)
        while True:
            edges = _Edges(
                np.zeros(n, np.int64),
                np.zeros((self._room, 2), np.int64),
                np.zeros(n, np.int64),
                np.zeros(1 << self._room.bit_length(), np.int64),
                np.zeros(n, bool),
            )
            tree = np.full(n, np.inf), np.tile(np.arange(n), 2), np.empty(n, np.int64)
            found = (
                order.astype(np.int64),
                np.zeros(n + 1, np.int64),
                np.empty(self._room, np.int64),
            )
            status, entries, stored, width, work = _eliminate(
                self._pairs, self._sizes, weights, biases, limit, edges, *tree, *found
            )
            self.work += work + _TRIAL_WORK
            if status != _NO_ROOM:
                return Elimination(*found, entries, stored, width, status == _DONE)
            self._room *= 3

    def strategies(self) -> Iterator[tuple[Array, Array, Array]]:
        """Least fill; the two sweeps that suit a grid; and then least fill with random biases."""
        n, random = len(self._sizes), np.random.default_rng(0)
        given, ones = np.arange(n), np.ones(n)
        yield given, self._sizes.astype(float), ones
        yield _graphs().reverse_cuthill_mckee(_adjacency(self._pairs, n), True), ones[:0], ones
        yield given, ones[:0], ones
        for trial in itertools.count():
            weights = self._sizes.astype(float) if trial % 2 else ones
            yield given, weights, 1 + random.random(n) * (1e-4, 0.3, 1)[trial % 3]


def _graphs() -> Any:
    from scipy.sparse import csgraph

    return csgraph


def _adjacency(pairs: Array, n: int) -> Any:
    from scipy import sparse

    both = np.concatenate([pairs, pairs[:, ::-1]]).astype(np.int32)
    return sparse.csr_array((np.ones(len(both)), tuple(both.T)), (n, n))


def _pairs(structure: Structure, is_free: Array) -> Array:
    """Free variables that share a factor, with repeats."""
    variables, factors = (
        x[is_free[structure.variables]] for x in (structure.variables, structure.factors)
    )
    parts = [np.empty((0, 2), np.int64)]
    for gap in range(1, int(np.bincount(factors).max(initial=0))):
        firsts = np.flatnonzero(factors[gap:] == factors[:-gap])
        parts.append(np.column_stack([variables[firsts], variables[firsts + gap]]))
    return np.concatenate(parts)


def _best(sizes: Array, pairs: Array, most_stored: float, ceiling: float) -> Elimination:
    keys = np.unique(pairs.min(axis=1) * len(sizes) + pairs.max(axis=1))
    search = _Search(sizes, np.column_stack(np.divmod(keys, len(sizes))))
    strategies, most_work = search.strategies(), min(_MOST_WORK, 2 * most_stored)
    best = search.attempt(*next(strategies), ceiling)
    for trial in itertools.count():
        is_hopeless = not best.is_whole or best.stored > 1e4 * most_stored
        # Searching is worth a fraction of the time that the inference will take.
        is_enough = best.is_whole and best.stored <= most_stored and 3 * search.work > best.entries
        if is_enough or (trial >= 2 and (is_hopeless or search.work > most_work)):
            break
        limit = best.entries if best.is_whole else ceiling
        other = search.attempt(*next(strategies), limit)
        if other.is_whole and (not best.is_whole or other.entries < best.entries):
            best = other
    return best


def connected_parts(structure: Structure) -> Array:
    """The number of each variable's part."""
    firsts = structure.variables[structure.scope_offsets[structure.factors]]
    pairs = np.column_stack([firsts, structure.variables])[firsts != structure.variables]
    return np.asarray(_graphs().connected_components(_adjacency(pairs, len(structure.sizes)))[1])


def find_order(
    structure: Structure, sizes: Array, most_stored: float, ceiling: float
) -> Elimination:
    """The best order found. `sizes` has 1 for an observed variable, which joins nothing.

    An order is given up once its cliques have more entries than the `ceiling`.
    """
    pairs = _pairs(structure, sizes > 1)
    if len(pairs) > 10 * _PROBE:  # If one neighbourhood is far too wide, the rest need no look.
        reached = _graphs().breadth_first_order(
            _adjacency(pairs, len(sizes)), pairs[len(pairs) // 4, 0], return_predecessors=False
        )[:_PROBE]
        number = np.full(len(sizes), -1)
        number[reached] = np.arange(len(reached))
        inner = number[pairs]
        part = _best(sizes[reached], inner[(inner >= 0).all(axis=1)], most_stored, ceiling)
        if not part.is_whole or part.stored > 2 * most_stored:
            return part._replace(is_whole=False)
    return _best(sizes, pairs, most_stored, ceiling)
