"""A minimum cut, by Boykov and Kolmogorov's two search trees.

One tree grows from the source and one from the sink, along arcs with capacity left. Where they
meet, flow is pushed. A node whose arc to its parent fills is an *orphan*: it finds another parent
that still leads to its root, or leaves the tree.

Arcs 2f and 2f + 1 leave the first and the second variable of factor f.
"""

from typing import Any, NamedTuple

import numpy as np

from crfkit._native.jit import Array, kernel, step
from crfkit.graph.structure import Structure

_ROOT, _ORPHAN, _FREE = -1, -2, -3
_ACTIVE, _ORPHANS = range(2)


class _Trees(NamedTuple):
    parents: Array
    """Each node's arc to its parent, or one of the marks above."""
    in_sink: Array
    depths: Array
    stamps: Array
    """When each depth was last known to be right."""
    is_active: Array
    queues: Array
    ends: Array
    """How many nodes have left, and have entered, each of the two circular queues."""


@step
def _push(trees: Any, queue: int, node: int) -> None:
    trees.queues[queue, trees.ends[queue, 1] & (trees.queues.shape[1] - 1)] = node
    trees.ends[queue, 1] += 1


@step
def _front(trees: Any, queue: int) -> int:
    return int(trees.queues[queue, trees.ends[queue, 0] & (trees.queues.shape[1] - 1)])


@step
def _activate(trees: Any, node: int) -> None:
    if not trees.is_active[node]:
        trees.is_active[node] = True
        _push(trees, _ACTIVE, node)


@step
def _orphan(trees: Any, node: int) -> None:
    trees.parents[node] = _ORPHAN
    _push(trees, _ORPHANS, node)


@step
def _grow(graph: Any, capacities: Array, trees: Any, node: int) -> int:
    """Take in the free neighbours. Return an arc from the source's tree to the sink's, or -1."""
    side = trees.in_sink[node]
    for link in range(graph.port_offsets[node], graph.port_offsets[node + 1]):
        arc = graph.ports[link]
        other = graph.variables[arc ^ 1]
        if capacities[arc ^ side] <= 0:
            continue
        if trees.parents[other] == _FREE:
            trees.parents[other], trees.in_sink[other] = arc ^ 1, side
            trees.depths[other], trees.stamps[other] = trees.depths[node] + 1, trees.stamps[node]
            _activate(trees, other)
        elif trees.in_sink[other] != side:
            return int(arc ^ side)
    return -1


@step
def _augment(graph: Any, capacities: Array, terminals: Array, trees: Any, bridge: int) -> None:
    flow = capacities[bridge]
    for side in range(2):
        node = graph.variables[bridge ^ side]
        while trees.parents[node] != _ROOT:
            arc = trees.parents[node]
            flow, node = min(flow, capacities[arc ^ 1 ^ side]), graph.variables[arc ^ 1]
        flow = min(flow, abs(terminals[node]))
    capacities[bridge] -= flow
    capacities[bridge ^ 1] += flow
    for side in range(2):
        node = graph.variables[bridge ^ side]
        while trees.parents[node] != _ROOT:
            arc = trees.parents[node]
            capacities[arc ^ 1 ^ side] -= flow
            capacities[arc ^ side] += flow
            if capacities[arc ^ 1 ^ side] <= 0:
                _orphan(trees, node)
            node = graph.variables[arc ^ 1]
        terminals[node] += flow if side else -flow
        if terminals[node] == 0:
            _orphan(trees, node)


@step
def _depth(graph: Any, trees: Any, start: int, time: int) -> int:
    """A node's distance from its root, or -1 if an orphan lies between. Stamp the path."""
    node, depth = start, 0
    while trees.stamps[node] != time and trees.parents[node] != _ROOT:
        if trees.parents[node] == _ORPHAN:
            return -1
        node, depth = graph.variables[trees.parents[node] ^ 1], depth + 1
    if trees.stamps[node] != time:
        trees.stamps[node], trees.depths[node] = time, 0
    depth += trees.depths[node]
    node, left = start, depth
    while trees.stamps[node] != time:
        trees.stamps[node], trees.depths[node] = time, left
        node, left = graph.variables[trees.parents[node] ^ 1], left - 1
    return int(depth)


@step
def _adopt(graph: Any, capacities: Array, trees: Any, node: int, time: int) -> None:
    side, best, least = trees.in_sink[node], _FREE, len(trees.parents)
    links = range(graph.port_offsets[node], graph.port_offsets[node + 1])
    for link in links:
        arc = graph.ports[link]
        other = graph.variables[arc ^ 1]
        is_kin = trees.parents[other] != _FREE and trees.in_sink[other] == side
        if is_kin and capacities[arc ^ 1 ^ side] > 0:
            depth = _depth(graph, trees, other, time)
            if 0 <= depth < least:
                best, least = arc, depth
    trees.parents[node] = best
    if best != _FREE:
        trees.stamps[node], trees.depths[node] = time, least + 1
        return
    for link in links:
        arc = graph.ports[link]
        other = graph.variables[arc ^ 1]
        if trees.parents[other] != _FREE and trees.in_sink[other] == side:
            if capacities[arc ^ 1 ^ side] > 0:
                _activate(trees, other)
            if trees.parents[other] == arc ^ 1:
                _orphan(trees, other)


@kernel
def _saturate(graph: Any, capacities: Array, terminals: Array, trees: Any) -> None:
    for node in range(len(terminals)):
        if terminals[node]:
            trees.parents[node], trees.in_sink[node] = _ROOT, terminals[node] < 0
            _activate(trees, node)
    time = 0
    while trees.ends[_ACTIVE, 0] < trees.ends[_ACTIVE, 1]:
        node = _front(trees, _ACTIVE)
        bridge = -1 if trees.parents[node] == _FREE else _grow(graph, capacities, trees, node)
        if bridge < 0:
            trees.is_active[node] = False
            trees.ends[_ACTIVE, 0] += 1
            continue
        time += 1
        _augment(graph, capacities, terminals, trees, bridge)
        while trees.ends[_ORPHANS, 0] < trees.ends[_ORPHANS, 1]:
            orphan = _front(trees, _ORPHANS)
            trees.ends[_ORPHANS, 0] += 1
            _adopt(graph, capacities, trees, orphan, time)


def sink_side(graph: Structure, capacities: Array, terminals: Array) -> Array:
    """Which nodes a minimum cut must leave with the sink. It uses up both arrays.

    A terminal above 0 is the capacity from the source, and one below 0 that to the sink.
    """
    n = len(terminals)
    in_sink, depths, stamps = np.zeros((3, n), np.int64)
    queues, ends = np.empty((2, 1 << n.bit_length()), np.int64), np.zeros((2, 2), np.int64)
    trees = _Trees(np.full(n, _FREE), in_sink, depths, stamps, np.zeros(n, bool), queues, ends)
    _saturate(graph, capacities, terminals, trees)
    return np.asarray((in_sink == 1) & (trees.parents != _FREE))
