"""The questions that a factor graph answers. `crfkit.graph` describes the arguments."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from crfkit._native.jit import Array
from crfkit._native.threads import thread_count
from crfkit.errors import InputError, NoLegalPathError, TooLargeError, check_number, whole_number
from crfkit.graph import approximate, cuts, propagation, sampling
from crfkit.graph.exact import JunctionTree, Plan
from crfkit.graph.factors import FactorGraph
from crfkit.graph.propagation import Progress, Propagation, Schedule, check_room
from crfkit.graph.results import Assignment, FactorMarginals, Marginals, Samples, Value
from crfkit.graph.structure import DeadEnd, Structure

_AT_ONCE = Progress(True, 0)


@dataclass(frozen=True)
class Options:
    method: str = "auto"
    memory: float = 2**31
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
        self.tree: JunctionTree | None = None
        plan = self._plan(separate) if chosen.method in ("auto", "exact") else None
        self.method = "exact" if plan else methods[0] if chosen.method == "auto" else chosen.method
        if separate and not plan:
            check_room(32 * graph.table_entries(separate))
        self.structure, scores, self.constant = graph.compile(bool(plan), separate)
        self.scores = self.structure.clamped(scores, self._known)
        if plan:
            self.tree = JunctionTree(self.structure, plan)
        else:
            check_room(propagation.bytes_needed(self.structure))
        with self.naming_dead_ends():
            is_possible = np.bincount(
                np.repeat(np.arange(len(self._known)), self.structure.sizes),
                self.scores[: self.structure.n_states] > -np.inf,
            )
            if not is_possible.all() or self.constant == -np.inf:
                raise DeadEnd("", token=None if is_possible.all() else int(is_possible.argmin()))

    def _plan(self, separate: bool) -> Plan | None:
        memory, tables = self.options.memory, 16 * self._graph.table_entries(separate)
        insists = self.options.method == "exact"
        plan = Plan(self._graph.compile().structure, self._known, max(memory - tables, 0), insists)
        if insists and not plan.fits:
            raise TooLargeError(plan.refusal(memory, tables))
        return plan if plan.fits else None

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

    def report(self, progress: Progress) -> dict[str, Any]:
        return {"method": self.method, "exact": bool(self.tree), **progress._asdict()}

    def beliefs(self, of_factors: bool) -> tuple[float, Array, Progress]:
        with self.naming_dead_ends():
            if self.tree:
                log_z, values = self.tree.marginals(self.scores, of_factors)
                return log_z + self.constant, values, _AT_ONCE
            engine = Propagation(self.structure, is_max=False)
            log_z, values, progress = engine.marginals(
                self.scores, of_factors, self.options.schedule
            )
            return log_z + self.constant, values, progress

    def search(self) -> tuple[propagation.Solution, str]:
        arguments = self.structure, self.scores
        with self.naming_dead_ends():
            if self.tree:
                labels = self.tree.best(self.scores)
                return propagation.Solution(labels, -math.inf, _AT_ONCE), "exact"
            if self.options.method == "cuts":
                if obstacle := cuts.obstacle(*arguments):
                    raise InputError(f"graph cuts do not apply: {obstacle}")
                return cuts.expand(*arguments, None, self.options.max_iterations), "cuts"
            if self.options.method not in ("trws", "bp"):
                return approximate.search(*arguments, self.options.schedule)
            engine = Propagation(self.structure, True, is_reweighted=self.method == "trws")
            return engine.best(self.scores, self.options.schedule), self.method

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
        return draws, Progress(draws.converged, options.sweeps)


def log_partition(graph: FactorGraph, evidence: Any = None, **options: Any) -> Value:
    """log Z, which sums the potentials' product over the assignments that fit the evidence."""
    query = _Query(graph, evidence, options, "bp")
    if query.tree:
        with query.naming_dead_ends():
            return Value(
                query.tree.log_partition(query.scores) + query.constant, **query.report(_AT_ONCE)
            )
    log_z, _, progress = query.beliefs(of_factors=False)
    return Value(log_z, **query.report(progress))


def marginals(graph: FactorGraph, evidence: Any = None, **options: Any) -> Marginals:
    """p(variable = state | evidence), for all of them, and log Z."""
    query = _Query(graph, evidence, options, "bp", "gibbs")
    log_z: float | None
    if query.method == "gibbs":
        (_, values, _), progress = query.gibbs(0)
        log_z = None
    else:
        log_z, values, progress = query.beliefs(of_factors=False)
    return Marginals(values.clip(max=1), log_z, graph.variables, **query.report(progress))


def factor_marginals(graph: FactorGraph, evidence: Any = None, **options: Any) -> FactorMarginals:
    """The joint probabilities of each factor's variables, shaped as its table."""
    query = _Query(graph, evidence, options, "bp", separate=True)
    _, values, progress = query.beliefs(of_factors=True)
    structure: Structure = query.structure
    tables, position = [], structure.n_states
    for factors in graph.factors:
        shape = (len(factors.scopes), *graph.shape_of(factors))
        if len(shape) > 2:
            table = values[position : position + math.prod(shape)]
            position = position + math.prod(shape)
        elif len(shape) == 2:
            table = values[structure.offsets[factors.scopes] + np.arange(shape[1])]
        else:
            table = np.ones(shape)
        tables.append(table.reshape(shape[factors.is_single :]))
    return FactorMarginals(tables, **query.report(progress))


def best(graph: FactorGraph, evidence: Any = None, **options: Any) -> Assignment:
    """The most probable assignment of all variables together."""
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
    """p(assignment | evidence)."""
    result = log_probability(graph, assignment, evidence, **options)
    return replace(result, value=math.exp(result.value))


def sample(graph: FactorGraph, evidence: Any = None, *, n: int = 1, **options: Any) -> Samples:
    """n assignments drawn from p(assignment | evidence). They are independent if exact."""
    query, n = _Query(graph, evidence, options, "gibbs"), whole_number("n", n, 0)
    if not query.tree:
        draws, progress = query.gibbs(n)
        return Samples(draws.samples, **query.report(progress))
    with query.naming_dead_ends():
        labels = query.tree.sample(query.scores, n, np.random.default_rng(query.options.seed))
    return Samples(labels, **query.report(_AT_ONCE))
