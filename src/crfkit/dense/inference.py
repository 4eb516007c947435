"""Mean-field inference in a fully connected CRF."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from crfkit._native.jit import Array
from crfkit._native.threads import thread_count
from crfkit._native.vectors import aligned_empty
from crfkit.dense import checks, kernels, pooling, unaries
from crfkit.dense.cells import Cells, Stencil
from crfkit.dense.kernels import Kernel, Term
from crfkit.dense.memory import Budget
from crfkit.dense.pairwise import Pairwise, is_normalised
from crfkit.dense.sweep import State, Unary, sweep
from crfkit.errors import whole_number

MAX_ITERATIONS = 10_000
SETTLED = 1e-3


@dataclass(frozen=True)
class Schedule:
    iterations: int
    tolerance: float
    normalised: bool
    n_threads: int
    stencil: Stencil | None = None
    origin: Sequence[int] = ()
    """Where the grid is in a larger one."""
    pooling_error: float = pooling.MAX_ERROR

    def __post_init__(self) -> None:
        whole_number("iterations", self.iterations, 0, MAX_ITERATIONS)
        checks.number("tolerance", self.tolerance, 0, 1)


class Convergence(NamedTuple):
    """What each iteration changed, over the points that are not masked."""

    changed: list[float]
    """The share of points whose label changed."""
    drift: list[float]
    """The mean change in a point's largest marginal."""

    @property
    def iterations(self) -> int:
        """How many iterations ran."""
        return len(self.changed)

    @property
    def converged(self) -> bool:
        """Whether both figures were under 0.001 in the last iteration."""
        return bool(self.changed) and max(self.changed[-1], self.drift[-1]) < SETTLED


class MeanField(NamedTuple):
    """The result of mean-field inference."""

    marginals: Array
    """q(x_i = k) as (classes, *grid). A masked point has 0 for every class."""
    labels: Array
    """Each point's likeliest class, or -1 where it is masked."""
    convergence: Convergence
    """What each iteration changed."""


def mean_field(
    probabilities: ArrayLike | None = None,
    terms: Sequence[Kernel] = (),
    *,
    logits: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    iterations: int = 5,
    tolerance: float = 0.0,
    normalization: str = "symmetric",
    floor: float = unaries.FLOOR,
    window: ArrayLike | None = None,
    pool: ArrayLike = 1,
    dilation: ArrayLike = 1,
    n_jobs: int | None = None,
) -> MeanField:
    """Approximate the marginals, given `probabilities` or `logits` as (classes, *grid).

    `terms` is a list of `Kernel`. `normalization` is "symmetric", or "none" for the formula as
    written.

    Only points where `mask` is true take part. All points are updated at once, `iterations` times
    or until both figures of `Convergence` are under `tolerance`. No class counts as less probable
    than `floor` times its point's likeliest.

    With a `window`, messages pass only within so many cells on each axis, `dilation` cells apart.
    A cell is the mean of `pool` points on each axis.
    """
    n_threads = thread_count(n_jobs)
    values, is_log, valid = unaries.checked(probabilities, logits, mask, n_threads)
    unary = unaries.tempered(values, is_log, floor, n_threads)
    stencil = Stencil.checked(window, pool, dilation)
    schedule = Schedule(iterations, tolerance, is_normalised(normalization), n_threads, stencil)
    return solve(unary, valid, kernels.terms(terms, valid, len(values)), schedule, Budget(None))


def solve(
    unary: Unary, valid: Array, terms: Sequence[Term], schedule: Schedule, budget: Budget
) -> MeanField:
    """Mean field on checked inputs."""
    n_classes, n_threads = len(unary.values), schedule.n_threads
    budget.take(4 * valid.size * (n_classes + 2))
    weights = [abs(term.coupling) for term in terms if isinstance(term.coupling, float)]
    if schedule.pooling_error and schedule.normalised and len(weights) == len(terms):
        pooled = pooling.pool(unary, valid.ravel(), sum(weights), schedule.pooling_error, n_threads)
        if pooled:
            state, report = _iterate(pooled.unary, valid, terms, schedule, budget.less(pooled.size))
            if pooled.was_harmless(state, sum(weights), schedule.pooling_error):
                return _result(pooled.expand(state, n_threads), report, valid)
            del state, pooled
    return _result(*_iterate(unary, valid, terms, schedule, budget), valid)


def _result(state: State, report: Convergence, valid: Array) -> MeanField:
    marginals = state.marginals.reshape(-1, *valid.shape)
    return MeanField(marginals, state.labels.reshape(valid.shape), report)


def _iterate(
    unary: Unary, valid: Array, terms: Sequence[Term], schedule: Schedule, budget: Budget
) -> tuple[State, Convergence]:
    n_classes, n_points = unary.values.shape
    stencil, n_threads = schedule.stencil, schedule.n_threads
    n_matrices = sum(isinstance(term.coupling, np.ndarray) for term in terms)
    n_tables = n_matrices + (n_matrices < len(terms))
    cells = stencil and Cells(valid, stencil, schedule.origin, n_threads, budget, n_tables)
    pairwise = Pairwise(terms, valid, n_classes, schedule.normalised, n_threads, budget, cells)
    lattices, n_valid = pairwise.lattices, int(np.count_nonzero(valid)) or 1
    marginals = aligned_empty((n_classes, n_points))
    state = State(marginals, np.zeros(n_points, np.int32), np.zeros(n_points, np.float32))
    # Writing the marginals out is a good part of a sweep, and the lattices do not need it.
    always_writes = schedule.tolerance > 0 or pairwise.reads_marginals
    passing = state if always_writes else state._replace(marginals=marginals[:0])

    def update(local_scores: Array, slices: bool, splats: bool) -> tuple[float, float]:
        fuses = splats and lattices.has_spare
        arguments = unary, valid.ravel(), local_scores, passing if fuses else state, slices, fuses
        sums = lattices.run(lambda band: sweep(band, *arguments, lattices.tile), clears=fuses)
        if splats and not fuses:
            lattices.splat(marginals)
        changed, drift = map(sum, zip(*sums, strict=True))
        return changed / n_valid, drift / n_valid

    has_lattices, report = bool(pairwise.couplings), Convergence([], [])
    update(marginals[:0], False, has_lattices and schedule.iterations > 0)
    for remaining in reversed(range(schedule.iterations)):
        lattices.blur(pairwise.couplings)
        local_scores = pairwise.local_scores(marginals)
        changed, drift = update(local_scores, has_lattices, has_lattices and remaining > 0)
        report.changed.append(changed)
        report.drift.append(drift)
        if max(changed, drift) < schedule.tolerance:
            break
    return state, report
