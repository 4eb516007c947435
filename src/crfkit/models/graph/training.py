"""Training a CRF on graphs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from crfkit._native.jit import Array
from crfkit._native.threads import thread_count
from crfkit.errors import InputError, check_number, whole_number
from crfkit.features.encoded import ranges
from crfkit.models.graph.conditioning import Conditioner, column_sizes
from crfkit.models.graph.engines import EACH, INFERENCES, divide
from crfkit.models.graph.inputs import CheckedGraph, GraphError, as_graphs, as_node_labels, merge
from crfkit.models.graph.labeller import DECODINGS, GraphLabeller
from crfkit.models.graph.margin import maximise_margin
from crfkit.models.graph.objectives import Likelihood, PseudoLikelihood, Total
from crfkit.models.graph.weights import TYINGS, GraphWeights, Ties
from crfkit.models.labels import Labelled
from crfkit.models.parameters import step_scale
from crfkit.models.training import follow
from crfkit.optimize import Iterate, minimize

OBJECTIVES = ("likelihood", "pseudo-likelihood", "margin")
EPOCHS = 50

_COUPLINGS = (0.7, 0.5, 0.3, 0.15, 0.0)
_CLEAR_GAIN = 0.03
_CHECKED_NODES = 10_000


@dataclass(frozen=True)
class GraphSettings:
    """See `crfkit.GraphCRF` for the meaning of each."""

    c1: float = 0.0
    c2: float = 1.0
    objective: str = "likelihood"
    pairwise: str = "directed"
    fit_intercept: bool = True
    inference: str = "auto"
    decoding: str = "auto"
    class_weight: Any = None
    max_iterations: int | None = None
    tolerance: float = 1e-4
    random_state: int = 0
    n_jobs: int | None = None
    verbose: bool = False

    def __post_init__(self) -> None:
        for name in ("c1", "c2", "tolerance"):
            check_number(name, getattr(self, name), "1e12")
        for name, choices in (
            ("objective", OBJECTIVES),
            ("pairwise", TYINGS),
            ("inference", INFERENCES),
            ("decoding", DECODINGS),
            ("fit_intercept", (True, False)),
        ):
            if getattr(self, name) not in choices:
                listed = ", ".join(map(str, choices))
                raise InputError(f"{name} must be one of {listed}, not {getattr(self, name)!r:.40}")
        if self.objective == "margin" and (self.c1 or self.c2 < 1e-12):
            raise InputError("max-margin training needs c1 = 0 and c2 > 0")
        if self.objective == "likelihood" and self.class_weight is not None:
            raise InputError("class_weight is for the objectives margin and pseudo-likelihood")
        whole_number("random_state", self.random_state, 0, 2**63)
        if self.max_iterations is not None:
            whole_number("max_iterations", self.max_iterations, 1)

    @property
    def chosen_decoding(self) -> str:
        """Bethe's likelihood fits the beliefs, so it is they that should predict."""
        return "best" if self.decoding == "auto" and self.objective == "margin" else self.decoding


class GraphTraining(NamedTuple):
    labeller: GraphLabeller
    n_weights: int
    objectives: list[float]
    is_exact: bool
    coupling: float


def _class_weights(given: Any, gold: Labelled) -> Array:
    if isinstance(given, str) and given == "balanced":
        counts = np.bincount(gold.ids[gold.ids >= 0])
        return np.asarray(counts.mean() / counts)
    if isinstance(given, list | tuple | np.ndarray) and len(given) == len(gold.names):
        given = dict(zip(gold.names, given, strict=True))
    # A label that these graphs lack is a slip only if another has been left without a weight.
    named, present = set(given) if isinstance(given, Mapping) else set(), set(gold.names)
    if not isinstance(given, Mapping | None) or not (named <= present or named >= present):
        raise InputError(
            'class_weight must be "balanced", a weight for each label, or a dict from labels'
        )
    for label, weight in (given or {}).items():
        check_number(f"the weight of {label!r}", weight, "1e9")
    return np.array([(given or {}).get(label, 1) for label in gold.names], np.float64)


def _step_scale(graph: CheckedGraph, ties: Ties, c2: float) -> Array:
    edges = (
        np.full((2, 1), len(graph.edges))
        if graph.edge_features is None
        else column_sizes(graph.edge_features)
    )
    nodes, ones = column_sizes(graph.nodes), ties.weights(np.ones(ties.size))
    columns = []
    for kind in range(2):
        cliques = {name: ones.cliques[name] * len(rows) for name, rows in graph.cliques.items()}
        values = GraphWeights(
            ones.nodes * nodes[kind, :, None], ones.edges * edges[kind, :, None, None], cliques
        )
        columns.append(ties.summed(values) / ties.summed(ones))
    return step_scale(columns[0], columns[1], c2)


def _loosen(labeller: GraphLabeller, graphs: list[CheckedGraph], gold: Labelled) -> float:
    """Weaken the edges and cliques if that clearly predicts the training labels better.

    Both approximate objectives can learn couplings so strong that a dense graph gets one label
    throughout, which neither of them sees. Return the factor.
    """
    learned, counted = labeller.weights, gold.ids >= 0
    last = int(gold.offsets.searchsorted(max(_CHECKED_NODES, int(counted.argmax()) + 1)))
    graphs, counted = graphs[:last], counted[: gold.offsets[min(last, len(graphs))]]

    def accuracy(factor: float) -> float:
        cliques = {name: factor * table for name, table in learned.cliques.items()}
        labeller.weights = GraphWeights(learned.nodes, factor * learned.edges, cliques)
        ids = labeller._decode(graphs, np.full(len(counted), -1), warns=False)
        return float(np.mean(ids[counted] == gold.ids[: len(ids)][counted]))

    own = accuracy(1)
    if own > 1 - _CLEAR_GAIN:
        return 1.0
    best, factor = max((accuracy(factor), factor) for factor in _COUPLINGS)
    # A small gain may be chance.
    if best > own + max(_CLEAR_GAIN, 2 / np.sqrt(counted.sum())):
        accuracy(factor)
        return factor
    labeller.weights = learned
    return 1.0


def train(settings: GraphSettings, X: Any, y: Any) -> GraphTraining:
    graphs, shape = as_graphs(X, None)
    shape = shape._replace(has_intercept=bool(settings.fit_intercept))
    gold, n_threads = as_node_labels("y", y, graphs), thread_count(settings.n_jobs)
    if not gold.names:
        raise InputError("no node has a label")
    if len(gold.names) == 1 and gold.ids.min() < 0:
        raise InputError("there is one label beside -1, which means no label: renumber the classes")
    n_labels, costs = len(gold.names), _class_weights(settings.class_weight, gold)
    ties = Ties(shape, n_labels, settings.pairwise)
    objective = settings.objective
    c2 = float(settings.c2)
    if objective == "margin" and gold.ids.min() < 0:
        reason = "max-margin training needs a label for every node"
        raise GraphError(reason, token=int(gold.ids.argmin())).within(gold.offsets)
    inference = "approximate" if objective == "pseudo-likelihood" else settings.inference
    conditioner = Conditioner(graphs, shape.has_intercept, shrinks=objective == "margin")
    given, graphs = graphs, list(map(conditioner.apply, graphs))
    parts = divide(
        graphs, shape, n_labels, inference, n_threads, EACH if objective == "margin" else ()
    )
    labels = [gold.ids[ranges(gold.offsets, part.members)[1]] for part in parts]
    limit = settings.max_iterations
    iterates: Iterator[Iterate]
    if objective == "margin":
        limit = limit or EPOCHS
        iterates = maximise_margin(
            parts, labels, costs, ties, c2, settings.tolerance, settings.random_state
        )
    else:
        terms = [
            Likelihood(part, own)
            if objective == "likelihood"
            else PseudoLikelihood(part, own, costs[own])
            for part, own in zip(parts, labels, strict=True)
        ]
        iterates = minimize(
            Total(terms, ties, n_threads),
            _step_scale(merge(graphs, shape), ties, c2),
            l1=float(settings.c1),
            l2=c2,
            tolerance=settings.tolerance,
            n_threads=n_threads,
        )
    unit = "epoch" if objective == "margin" else "iteration"
    free, objectives = follow(iterates, None, limit, settings.verbose, unit)
    labeller = GraphLabeller(
        gold.names,
        shape,
        conditioner.restore(ties.weights(free)),
        settings.inference,
        settings.chosen_decoding,
        settings.n_jobs,
    )
    is_exact = objective == "pseudo-likelihood" or all(part.is_exact for part in parts)
    coupling = 1.0
    if objective == "pseudo-likelihood" or (objective == "likelihood" and not is_exact):
        coupling = _loosen(labeller, given, gold)
    return GraphTraining(labeller, ties.size, list(map(float, objectives)), is_exact, coupling)
