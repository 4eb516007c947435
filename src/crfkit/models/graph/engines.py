"""The method of inference for each graph, and graphs gathered into batches that share one."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from crfkit._native.jit import Array
from crfkit._native.vectors import aligned_empty, padding
from crfkit.chain.batch import Batch
from crfkit.features.encoded import split_sequences
from crfkit.graph.approximate import Approximation
from crfkit.graph.exact import MEMORY, JunctionTree, Plan, table_bytes
from crfkit.graph.propagation import Progress, Schedule
from crfkit.graph.structure import Group, Structure
from crfkit.models.graph.field import Field
from crfkit.models.graph.inputs import CheckedGraph, Shape, merge, naming_graphs, node_offsets

INFERENCES = ("auto", "exact", "approximate")

_ENTRIES_A_NODE = 5000  # Training repeats inference hundreds of times, so exact has to be quick.
_FEW_ENTRIES = 100_000
_BATCH_NODES = 20_000
_CHAIN, _TREE, _ALONE, _LOOPY = range(4)
EACH_LOOPY, EACH = (_LOOPY,), (_CHAIN, _TREE, _LOOPY)


class Engine(ABC):
    """Inference on one field under any scores. Each method takes `Field.scores`."""

    is_exact, progress = True, Progress(True, 0)

    @abstractmethod
    def marginals(self, scores: Array, of_factors: bool) -> tuple[float, Array]: ...

    @abstractmethod
    def best(self, scores: Array) -> Array: ...


class _Chains(Engine):
    def __init__(self, offsets: Array, n_labels: int) -> None:
        self._offsets, self._n_labels = offsets, n_labels

    def _batch(self, scores: Array) -> Batch:
        k, n = self._n_labels, int(self._offsets[-1])
        width, tile = padding(k)
        rows = aligned_empty((n + k, width))
        rows[:, k:], rows[n:, :k] = -np.inf, 0
        rows[: len(scores) // k, :k] = scores.reshape(-1, k)  # With no edge, there is no table.
        return Batch(self._offsets, rows[:n], rows[None, n:], tile)

    def marginals(self, scores: Array, of_factors: bool) -> tuple[float, Array]:
        log_partitions, nodes, edges = self._batch(scores).posterior(
            "sum" if of_factors else "none"
        )
        flat = np.concatenate([nodes, *edges])[:, : self._n_labels].ravel()
        return float(log_partitions.sum()), flat[: len(scores)]

    def best(self, scores: Array) -> Array:
        return self._batch(scores).viterbi().astype(np.int64)


class _Exact(JunctionTree, Engine):
    pass


class _Loopy(Approximation, Engine):
    is_exact = False


class Part(NamedTuple):
    members: Array
    """Which graphs it has."""
    field: Field
    kind: int
    offsets: Array
    inference: str

    @property
    def is_exact(self) -> bool:
        return self.kind != _LOOPY

    def engine(self, schedule: Schedule) -> Engine:
        structure = self.field.structure
        if self.kind == _CHAIN:
            return _Chains(self.offsets, self.field.n_labels)
        if self.kind == _LOOPY:
            return _Loopy(structure, schedule, _quick_plan if self.inference == "auto" else None)
        return _Exact(structure, Plan(structure, -1, MEMORY, insists=True))


def _quick_entries(structure: Structure) -> float:
    in_factors = structure.per_factor(np.multiply, structure.sizes[structure.variables]).sum()
    return max(_ENTRIES_A_NODE * len(structure.sizes), _FEW_ENTRIES, 2 * float(in_factors))


def _quick_plan(structure: Structure, _: Array | None = None) -> Plan:
    quick = _quick_entries(structure)
    plan = Plan(structure, -1, min(8 * quick + table_bytes(structure), MEMORY))
    plan.fits = plan.fits and plan.elimination.entries <= quick
    return plan


def _kind(graph: CheckedGraph, n_labels: int, inference: str) -> int:
    n, scopes = graph.nodes.shape[0], [graph.edges, *graph.cliques.values()]
    is_plain = graph.edge_features is None and not graph.is_undirected.any()
    path = np.arange(n - 1)[:, None] + np.arange(2)
    if is_plain and sum(map(len, scopes)) == n - 1 and np.array_equal(graph.edges, path):
        return _CHAIN
    groups = [Group(rows, np.zeros(len(rows), np.int64)) for rows in scopes]
    structure = Structure.of(np.full(n, n_labels), groups)
    if inference == "exact":
        entries = Plan(structure, -1, MEMORY, insists=True).elimination.entries
        return _TREE if entries <= _quick_entries(structure) else _ALONE
    return _TREE if _quick_plan(structure).fits else _LOOPY


def divide(
    graphs: list[CheckedGraph],
    shape: Shape,
    n_labels: int,
    inference: str,
    n_threads: int,
    alone: Any = (),
) -> list[Part]:
    """Batches of the graphs that have nodes. Those of the kinds that are `alone` get one each."""
    kinds, seen = np.full(len(graphs), _LOOPY), dict[Any, int]()
    sizes = np.diff(node_offsets(graphs))
    for index, graph in enumerate(graphs if inference != "approximate" else ()):
        scopes = graph.edges, graph.is_undirected, *graph.cliques.values()
        key = sizes[index], *(rows.tobytes() for rows in scopes)
        if key not in seen and sizes[index]:
            with naming_graphs(index):
                seen[key] = _kind(graph, n_labels, inference)
        kinds[index] = seen.get(key, _LOOPY)
    parts = []
    for kind in np.unique(kinds[sizes > 0]).tolist():
        members = np.flatnonzero((kinds == kind) & (sizes > 0))
        offsets = node_offsets([graphs[index] for index in members])
        size = min(max(offsets[-1] // n_threads + 1, 1000), _BATCH_NODES)
        runs = split_sequences(offsets, size, n_threads)
        if kind in (_ALONE, *alone):
            runs = [slice(i, i + 1) for i in range(len(members))]
        for run in runs:
            chosen = [graphs[index] for index in members[run]]
            field = Field(merge(chosen, shape), n_labels)
            parts.append(Part(members[run], field, kind, node_offsets(chosen), inference))
    return parts
