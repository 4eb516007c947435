"""A trained CRF on graphs. It needs no scikit-learn."""

import logging
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from crfkit._native.jit import Array
from crfkit._native.threads import map_items, thread_count
from crfkit.errors import InputError, plural
from crfkit.features.encoded import ranges
from crfkit.formats.container import write_container
from crfkit.formats.outputs import atomic_output
from crfkit.graph import FactorGraph
from crfkit.graph.propagation import Schedule
from crfkit.models import storage
from crfkit.models.graph.engines import EACH_LOOPY, INFERENCES, Engine, Part, divide
from crfkit.models.graph.field import Field
from crfkit.models.graph.inputs import (
    CheckedGraph,
    GraphError,
    Shape,
    as_graphs,
    as_node_labels,
    merge,
    node_offsets,
)
from crfkit.models.graph.weights import GraphWeights, array_shapes
from crfkit.models.labels import label_array, unflatten
from crfkit.models.schemes import Label

DECODINGS = ("auto", "best", "marginals")

_log = logging.getLogger("crfkit")


@dataclass(eq=False, repr=False)
class GraphLabeller:
    """A trained `GraphCRF`, as `crfkit.load` returns it. It needs no scikit-learn."""

    labels: list[Label]
    shape: Shape
    weights: GraphWeights
    inference: str
    decoding: str
    """One of DECODINGS, where "auto" is by marginals on the graphs that are not exact."""
    n_jobs: int | None = None

    @property
    def classes_(self) -> Array:
        """The labels, in the order of the probabilities' columns."""
        return label_array(self.labels)

    def predict(self, X: Any, known: Any = None) -> list[Array]:
        """For each graph in the list `X`, an array of its nodes' most probable labels.

        `known` has for each graph the labels to take as given, and None or -1 for other nodes.
        """
        graphs, given = self._inputs(X, known)
        return unflatten(self.classes_[self._decode(graphs, given)], node_offsets(graphs))

    def predict_proba(self, X: Any, known: Any = None) -> list[Array]:
        """For each graph, p(node = label | `known`) as (nodes, labels), as in `classes_`."""
        graphs, given = self._inputs(X, known)
        rows = self._answer(graphs, given, self._marginals, warns=True)
        return unflatten(rows, node_offsets(graphs))

    def score(self, X: Any, y: Any, known: Any = None) -> float:
        """The accuracy on the nodes that have a label in `y` and are not `known`."""
        graphs, given = self._inputs(X, known)
        gold = as_node_labels("y", y, graphs).renumbered(self.labels).ids
        if not (counted := (gold >= 0) & (given < 0)).any():
            raise InputError("no node is left to score")
        return float(np.mean((self._decode(graphs, given) == gold)[counted]))

    def factor_graph(self, x: Any) -> FactorGraph:
        """One graph's distribution, for `crfkit.graph`. States are indices in `classes_`."""
        field = Field(merge(*as_graphs([x], self.shape)), len(self.labels))
        return field.factor_graph(self.weights)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model file, atomically."""
        header = {"model": "graph", "labels": self.labels, "inference": self.inference}
        header["decoding"] = self.decoding
        arrays = [*self.weights[:2], *self.weights.cliques.values()]
        named = dict(zip(_array_names(self.shape), arrays, strict=True))
        with atomic_output(Path(path)) as stream:
            write_container(stream, header | self.shape._asdict(), named)

    @classmethod
    def from_file(
        cls, header: dict[str, Any], arrays: dict[str, Array], n_jobs: int | None
    ) -> Self:
        """The model in a file's header and arrays. `crfkit.load` calls this."""
        labels, shape = storage.label_list(header), Shape(*(header[name] for name in Shape._fields))
        storage.require(
            isinstance(shape.orders, dict) and header["inference"] in INFERENCES, "header"
        )
        storage.require(all(map(storage.is_count, [*shape[:2], *shape.orders.values()])), "sizes")
        storage.require(all(2 <= order <= 64 for order in shape.orders.values()), "cliques")
        storage.require(isinstance(shape.has_intercept, bool), "intercept")
        storage.require(header["decoding"] in DECODINGS, "decoding")
        sizes = zip(_array_names(shape), array_shapes(shape, len(labels)), strict=True)
        nodes, edges, *cliques = (storage.floats(arrays, name, *size) for name, size in sizes)
        weights = GraphWeights(nodes, edges, dict(zip(shape.orders, cliques, strict=True)))
        return cls(labels, shape, weights, header["inference"], header["decoding"], n_jobs)

    def _inputs(self, X: Any, known: Any) -> tuple[list[CheckedGraph], Array]:
        """The graphs, and the id of each node's known label or -1."""
        graphs = as_graphs(X, self.shape)[0]
        if known is None:
            return graphs, np.full(node_offsets(graphs)[-1], -1)
        given = as_node_labels("known", known, graphs).renumbered(self.labels)
        for node in np.flatnonzero(given.ids >= len(self.labels))[:1].tolist():
            reason = f"the model has no label {given.names[given.ids[node]]!r:.40}"
            raise GraphError(reason, token=node).within(given.offsets)
        return graphs, given.ids

    def _marginals(self, engine: Engine, scores: Array) -> Array:
        return engine.marginals(scores, False)[1].reshape(-1, len(self.labels)).clip(max=1)

    def _decode(self, graphs: list[CheckedGraph], given: Array, warns: bool = True) -> Array:
        def decode(engine: Engine, scores: Array) -> Array:
            if self.decoding == "best" or (self.decoding == "auto" and engine.is_exact):
                return engine.best(scores)
            return np.asarray(self._marginals(engine, scores).argmax(axis=1))

        return self._answer(graphs, given, decode, warns).ravel().astype(np.intp)

    def _answer(
        self,
        graphs: list[CheckedGraph],
        given: Array,
        ask: Callable[[Engine, Array], Array],
        warns: bool,
    ) -> Array:
        offsets, n_threads = node_offsets(graphs), thread_count(self.n_jobs)

        def answer(part: Part) -> tuple[Array, Array, bool]:
            nodes, engine = ranges(offsets, part.members)[1], part.engine(Schedule())
            scores = part.field.structure.clamped(part.field.scores(self.weights), given[nodes])
            return nodes, ask(engine, scores), engine.progress.converged

        # An approximate answer must not depend on which graphs came with it.
        parts = divide(graphs, self.shape, len(self.labels), self.inference, n_threads, EACH_LOOPY)
        if not parts:
            return np.empty((0, len(self.labels)))
        nodes, rows, converged = zip(*map_items(answer, parts, n_threads), strict=True)
        if warns and (n_unsettled := converged.count(False)):
            _log.warning(
                f"Approximate inference did not converge on {plural(n_unsettled, 'graph')}."
            )
        return np.concatenate(rows, dtype=np.float64)[np.concatenate(nodes).argsort()]


def _array_names(shape: Shape) -> list[str]:
    return ["nodes", "edges", *(f"cliques_{index}" for index in range(len(shape.orders)))]
