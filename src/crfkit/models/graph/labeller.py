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
from crfkit.formats.text import atomic_output
from crfkit.graph import FactorGraph
from crfkit.graph.propagation import Schedule
from crfkit.models import storage
from crfkit.models.graph.engines import EACH_LOOPY, INFERENCES, Engine, Part, divide
from crfkit.models.graph.inputs import (
    Graph,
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
    """What `crfkit.load` returns for a `GraphCRF`. `known` has some labels, and else None or -1."""

    labels: list[Label]
    shape: Shape
    weights: GraphWeights
    inference: str
    decoding: str
    """One of DECODINGS, where "auto" is by marginals on the graphs that are not exact."""
    n_jobs: int | None = None

    @property
    def classes_(self) -> Array:
        return label_array(self.labels)

    def predict(self, X: Any, known: Any = None) -> list[Array]:
        """Each graph's most probable labels, as an array."""
        ids, offsets = self.predict_ids(X, known, warns=True)
        return unflatten(self.classes_[ids], offsets)

    def predict_ids(self, X: Any, known: Any, warns: bool) -> tuple[Array, Array]:
        def decode(engine: Engine, scores: Array) -> Array:
            if self.decoding == "best" or (self.decoding == "auto" and engine.is_exact):
                return engine.best(scores)[:, None]
            rows = engine.marginals(scores, False)[1].reshape(-1, len(self.labels))
            return np.asarray(rows.argmax(axis=1, keepdims=True))

        ids, offsets = self._answer(X, known, decode, warns)
        return ids[:, 0].astype(np.intp), offsets

    def predict_proba(self, X: Any, known: Any = None) -> list[Array]:
        """For each graph, p(node = label) as (nodes, labels), in the order of `classes_`."""

        def marginals(engine: Engine, scores: Array) -> Array:
            return engine.marginals(scores, False)[1].reshape(-1, len(self.labels)).clip(max=1)

        return unflatten(*self._answer(X, known, marginals))

    def score(self, X: Any, y: Any, known: Any = None) -> float:
        """The accuracy on the nodes that have a label in `y` and are not `known`."""
        graphs = as_graphs(X, self.shape)[0]
        gold, given = as_node_labels("y", y, graphs), self._known(known, graphs)
        if not (counted := (gold.ids >= 0) & (given < 0)).any():
            raise InputError("no node is left to score")
        predicted = np.concatenate(self.predict(graphs, known))[counted]
        return float(np.mean(predicted == np.array(gold.names, object)[gold.ids[counted]]))

    def factor_graph(self, x: Any) -> FactorGraph:
        """One graph's distribution, for `crfkit.graph`. States are indices in `classes_`."""
        nodes, edges, features, cliques = merge(*as_graphs([x], self.shape))
        k = len(self.labels)
        tables = self.weights.edges[0]
        if features is not None:
            tables = (features @ self.weights.edges.reshape(-1, k * k)).reshape(-1, k, k)
        graph = FactorGraph(np.full(nodes.shape[0], k))
        graph.add_factors(np.arange(nodes.shape[0])[:, None], scores=nodes @ self.weights.nodes)
        graph.add_factors(edges, scores=tables)
        for name, rows in cliques.items():
            graph.add_factors(rows, scores=self.weights.cliques[name])
        return graph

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

    def _known(self, known: Any, graphs: list[Graph]) -> Array:
        if known is None:
            return np.full(node_offsets(graphs)[-1], -1)
        given = as_node_labels("known", known, graphs).renumbered(self.labels)
        for node in np.flatnonzero(given.ids >= len(self.labels))[:1].tolist():
            reason = f"the model has no label {given.names[given.ids[node]]!r:.40}"
            raise GraphError(reason, token=node).within(given.offsets)
        return given.ids

    def _answer(
        self, X: Any, known: Any, ask: Callable[[Engine, Array], Array], warns: bool = True
    ) -> tuple[Array, Array]:
        graphs, n_threads = as_graphs(X, self.shape)[0], thread_count(self.n_jobs)
        offsets, given = node_offsets(graphs), self._known(known, graphs)

        def answer(part: Part) -> tuple[Array, Array, bool]:
            nodes, engine = ranges(offsets, part.members)[1], part.engine(Schedule())
            scores = part.field.structure.clamped(part.field.scores(self.weights), given[nodes])
            return nodes, ask(engine, scores), engine.converged

        # An approximate answer must not depend on which graphs came with it.
        parts = divide(graphs, self.shape, len(self.labels), self.inference, n_threads, EACH_LOOPY)
        if not parts:
            return np.empty((0, len(self.labels))), offsets
        nodes, rows, converged = zip(*map_items(answer, parts, n_threads), strict=True)
        if warns and (n_unsettled := converged.count(False)):
            _log.warning(
                f"Approximate inference did not converge on {plural(n_unsettled, 'graph')}."
            )
        return np.concatenate(rows, dtype=np.float64)[np.concatenate(nodes).argsort()], offsets


def _array_names(shape: Shape) -> list[str]:
    return ["nodes", "edges", *(f"cliques_{index}" for index in range(len(shape.orders)))]
