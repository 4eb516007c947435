"""The questions that a factor graph answers. `crfkit.graph` describes the arguments."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from crfkit._native.jit import Array
from crfkit._native.threads import thread_count
from crfkit.errors import InputError, NoLegalPathError, check_number, whole_number
from crfkit.graph import cuts, sampling
from crfkit.graph.approximate import Approximation
from crfkit.graph.exact import MEMORY, JunctionTree, Plan
from crfkit.graph.factors import FactorGraph
from crfkit.graph.propagation import (
    Progress,
    Propagation,
    Schedule,
    Solution,
    bytes_needed,
    check_room,
)
from crfkit.graph.results import Assignment, FactorMarginals, Marginals, Samples, Value
from crfkit.graph.structure import DeadEnd, Structure


@dataclass(frozen=True)
class Options:
    method: str = "auto"
    memory: float = MEMORY
    max_iterations: int = Schedule().max_iterations
    tolerance: float = Schedule().tolerance
    damping: float = Schedule().damping
    sweeps: int = 1000
    seed: Any = None
    n_jobs: int | None = None

    def __post_init__(self) -> None:
        check_number("memory", self.memory, "1e15")
        check_number("tolerance", self.tolerance, "1")
        check_number("damping", self.damping, "0.99")
        whole_number("max_iterations", self.max_iterations, 1)
        whole_number("sweeps", self.sweeps, 1)

    @property
    def schedule(self) -> Schedule:
        return Schedule(int(self.max_iterations), float(self.tolerance), float(self.damping))


class _Query:
    """A graph under some evidence, and the method that is to answer for it."""

    def __init__(
        self,
        graph: FactorGraph,
        evidence: Any,
        options: dict[str, Any],
        *methods: str,
        separate: bool = False,
    ) -> None:
        if not isinstance(graph, FactorGraph):
            raise InputError(f"expected a FactorGraph, not {graph!r:.60}")
        self.options = chosen = Options(**options)
        if chosen.method not in (names := ("auto", "exact", *methods)):
            raise InputError(f"method must be one of {', '.join(names)}, not {chosen.method!r:.40}")
        self._graph, self._known = graph, graph.variables.known("evidence", evidence)
        if separate:
            entries = sum(len(f.scopes) * math.prod(graph._shape_of(f)) for f in graph.factors)
            if 16 * entries > chosen.memory:
                check_room(32 * entries)
        self.structure, scores, self.constant = graph.compile(separate)
        self.scores = self.structure.clamped(scores, self._known)
        self.engine = self._engine()
        self.method = methods[0] if chosen.method == "auto" else chosen.method
        if isinstance(self.engine, JunctionTree):
            self.method = "exact"
        with self.naming_dead_ends():
            is_possible = np.bincount(
                np.repeat(np.arange(len(self._known)), self.structure.sizes),
                self.scores[: self.structure.n_states] > -np.inf,
            )
            if not is_possible.all() or self.constant == -np.inf:
                raise DeadEnd("", token=None if is_possible.all() else int(is_possible.argmin()))

    def _engine(self) -> JunctionTree | Approximation:
        method = self.options.method

        def planner(structure: Structure, variables: Array | slice = slice(None)) -> Plan:
            return Plan(structure, self._known[variables], self.options.memory, method == "exact")

        if method in ("auto", "exact") and (plan := planner(self.structure)).fits:
            return JunctionTree(self.structure, plan)
        check_room(bytes_needed(self.structure))
        return Approximation(
            self.structure, self.options.schedule, planner if method == "auto" else None
        )

    @contextlib.contextmanager
    def naming_dead_ends(self) -> Iterator[None]:
        try:
            yield
        except DeadEnd as error:
            has_evidence = (self._known >= 0).any()
            reason = "the evidence is impossible: it" if has_evidence else "every assignment"
            reason += " has a probability of 0"
            if error.token is not None:
                name = self._graph.variables.name(error.token)
                reason += f", as shows at the variable {name!r:.60}"
            raise NoLegalPathError(reason) from None

    def report(self, progress: Progress | None = None) -> dict[str, Any]:
        if progress is None:
            progress = getattr(self.engine, "progress", Progress(True, 0))
        return {"method": self.method, "exact": self.method == "exact", **progress._asdict()}

    def beliefs(self, of_factors: bool) -> tuple[float, Array]:
        with self.naming_dead_ends():
            log_z, values = self.engine.marginals(self.scores, of_factors)
        return log_z + self.constant, values

    def search(self) -> tuple[Solution, str]:
        arguments, method = (self.structure, self.scores), self.options.method
        with self.naming_dead_ends():
            if isinstance(self.engine, JunctionTree):
                labels = self.engine.best(self.scores)
                return Solution(labels, -math.inf, Progress(True, 0)), "exact"
            if method == "cuts":
                if obstacle := cuts.obstacle(*arguments):
                    raise InputError(f"graph cuts do not apply: {obstacle}")
                return cuts.expand(*arguments, None, self.options.max_iterations), method
            if method in ("trws", "bp"):
                engine = Propagation(self.structure, True, is_reweighted=method == "trws")
                return engine.best(self.scores, self.options.schedule), method
            return self.engine.search(self.scores)

    def score(self, labels: Array) -> float:
        if (score := self.structure.score(self.scores, labels)) == -math.inf:
            raise InputError(
                "the approximate search found no assignment with a positive probability: either "
                "there is none, or it takes exact inference with more memory"
            )
        return score

    def gibbs(self, n_samples: int) -> tuple[sampling.Draws, Progress]:
        start, options = None, self.options
        if (self.scores[self.structure.n_states :] == -np.inf).any():
            self.score(start := self.search()[0].labels)
        random, n_threads = np.random.default_rng(options.seed), thread_count(options.n_jobs)
        draws = sampling.draw(
            self.structure, self.scores, start, n_samples, options.sweeps, random, n_threads
        )
        if isinstance(self.engine, Approximation):
            self.engine.redraw(self.scores, draws.samples, random)
        return draws, Progress(draws.converged, options.sweeps)


def log_partition(graph: FactorGraph, evidence: Any = None, **options: Any) -> Value:
    """log Z, which sums the potentials' product over the assignments that fit the evidence.

    `method` may also be "bp", which gives Bethe's estimate.
    """
    query = _Query(graph, evidence, options, "bp")
    with query.naming_dead_ends():
        return Value(query.engine.log_partition(query.scores) + query.constant, **query.report())


def marginals(graph: FactorGraph, evidence: Any = None, **options: Any) -> Marginals:
    """p(variable = state | evidence) for all of them, and log Z.

    `method` may also be "bp" or "gibbs".
    """
    query = _Query(graph, evidence, options, "bp", "gibbs")
    if query.method == "gibbs":
        (_, values, _), progress = query.gibbs(0)
        return Marginals(values.clip(max=1), None, graph.variables, **query.report(progress))
    log_z, values = query.beliefs(of_factors=False)
    return Marginals(values.clip(max=1), log_z, graph.variables, **query.report())


def factor_marginals(graph: FactorGraph, evidence: Any = None, **options: Any) -> FactorMarginals:
    """The joint probabilities of each factor's variables, shaped as its table.

    `method` may also be "bp".
    """
    query = _Query(graph, evidence, options, "bp", separate=True)
    values, structure = query.beliefs(of_factors=True)[1], query.structure
    tables, position = [], structure.n_states
    for factors in graph.factors:
        shape = (len(factors.scopes), *graph._shape_of(factors))
        if len(shape) > 2:
            table = values[position : position + math.prod(shape)]
            position = position + math.prod(shape)
        elif len(shape) == 2:
            table = values[structure.offsets[factors.scopes] + np.arange(shape[1])]
        else:
            table = np.ones(shape)
        tables.append(table.reshape(shape[factors.is_single :]))
    return FactorMarginals(tables, **query.report())


def best(graph: FactorGraph, evidence: Any = None, **options: Any) -> Assignment:
    """The most probable assignment of all variables together, with its score and a bound on any.

    `method` may also be "trws", "cuts" or "bp".
    """
    query = _Query(graph, evidence, options, "trws", "cuts", "bp")
    (labels, bound, progress), method = query.search()
    score = query.score(labels)
    report: dict[str, Any] = query.report(progress) | {"method": method, "exact": score >= bound}
    scores = score + query.constant, max(score, bound) + query.constant
    return Assignment(labels, *scores, graph.variables, **report)


def log_probability(
    graph: FactorGraph, assignment: Any, evidence: Any = None, **options: Any
) -> Value:
    """log p(assignment | evidence). Variables that the assignment leaves out are summed over."""
    whole = log_partition(graph, evidence, **options)
    states, known = (
        graph.variables.known(*pair)
        for pair in (("the assignment", assignment), ("evidence", evidence))
    )
    if ((states != known) & (states >= 0) & (known >= 0)).any():
        return replace(whole, value=-math.inf)
    if (states := np.maximum(states, known)).min(initial=0) >= 0:
        return replace(whole, value=min(graph.score(states) - whole.value, 0.0))
    try:
        part = log_partition(graph, states, **options)
    except NoLegalPathError:
        return replace(whole, value=-math.inf)
    value, exact = min(part.value - whole.value, 0.0), whole.exact and part.exact
    return replace(whole, value=value, exact=exact, converged=whole.converged and part.converged)


def probability(graph: FactorGraph, assignment: Any, evidence: Any = None, **options: Any) -> Value:
    """p(assignment | evidence). Variables that the assignment leaves out are summed over."""
    result = log_probability(graph, assignment, evidence, **options)
    return replace(result, value=math.exp(result.value))


def sample(graph: FactorGraph, evidence: Any = None, *, n: int = 1, **options: Any) -> Samples:
    """`n` assignments drawn from p(assignment | evidence). They are independent if exact.

    `method` may also be "gibbs".
    """
    query, n = _Query(graph, evidence, options, "gibbs"), whole_number("n", n, 0)
    with query.naming_dead_ends():
        if isinstance(query.engine, JunctionTree):
            random = np.random.default_rng(query.options.seed)
            return Samples(query.engine.sample(query.scores, n, random), **query.report())
        draws, progress = query.gibbs(n)
    return Samples(draws.samples, **query.report(progress))
