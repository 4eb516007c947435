"""L-BFGS, and OWL-QN where there is an L1 penalty, in float32 on several threads.

The inverse Hessian is applied in its compact form, which needs only dot products between stored
vectors. So an iteration reads the history twice, where the two-loop recursion would make 4m
dependent passes, and each pass divides among threads.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from crfkit._native.jit import Array
from crfkit._native.threads import map_items, spans
from crfkit._native.vectors import aligned_empty
from crfkit.optimize import sweeps

_SUFFICIENT_DECREASE = 1e-4
_MAX_TRIALS = 20
_WINDOW = 10


class Iterate(NamedTuple):
    x: Array
    """The weights. Later iterations overwrite them."""
    value: float
    """The objective, penalties included."""


class Step(NamedTuple):
    n_trials: int
    length: float
    slope_norm: float
    """Of the objective's gradient, where the step ends."""


class Snapshot:
    """A solver's state as arrays and plain values: where it is to resume, and where it now stands.

    One that resumes first yields the iterate that it was saved at.
    """

    saved: dict[str, Any] | None = None
    take: Callable[[], dict[str, Any]]

    def exchange(self, take: Callable[[], dict[str, Any]]) -> dict[str, Any] | None:
        saved, self.saved, self.take = self.saved, None, take
        return saved


def norm(x: Array) -> float:
    return math.sqrt(np.einsum("i,i", x, x))  # BLAS would leave its threads spinning.


def penalty(x: Array, l1: float, l2: float) -> float:
    size = float(np.abs(x).sum(dtype=np.float64)) if l1 else 0.0
    return l1 * size + l2 * float(np.square(x).sum(dtype=np.float64))


class _Curvature:
    """The dot products of the stored steps S and gradient changes Y, and what follows from them."""

    def __init__(self, memory: int) -> None:
        self.n_rows = 1
        self._memory = memory
        # Rows of the history, oldest first. Each change is in the row after its step.
        self._steps: list[int] = []
        self._with_change = np.zeros((2 * memory + 1, 2 * memory + 1))
        self._with_slope = np.zeros(1)
        self._below = np.tri(memory, k=-1, dtype=bool)

    def free_row(self) -> int:
        if len(self._steps) == self._memory:
            return self._steps.pop(0)
        row = next(row for row in range(1, 2 * self._memory, 2) if row not in self._steps)
        self.n_rows = max(self.n_rows, row + 2)
        return row

    def update(self, row: int, products: Array) -> None:
        with_change, self._with_slope = products.T
        self._with_change[: self.n_rows, row + 1] = with_change
        self._with_change[row + 1, : self.n_rows] = with_change
        if with_change[row] > 0 and with_change[row + 1] > 0:
            self._steps.append(row)

    def state(self) -> list[Any]:
        return [self.n_rows, self._steps, self._with_change.tolist(), self._with_slope.tolist()]

    def restore(self, state: list[Any]) -> None:
        self.n_rows, self._steps = state[:2]
        self._with_change, self._with_slope = map(np.array, state[2:])

    def forget(self) -> bool:
        """Drop the history, and say whether there was any."""
        had_any, self._steps = bool(self._steps), []
        return had_any

    @property
    def slope_norm(self) -> float:
        return math.sqrt(self._with_slope[sweeps.SLOPE])

    def descent(self) -> Array:
        """The search direction, as a coefficient for each row of the history."""
        coefficients = np.zeros(self.n_rows, np.float32)
        if not self._steps:
            coefficients[sweeps.SLOPE] = -1 / self.slope_norm
            return coefficients
        s = np.array(self._steps)
        y = s + 1
        with_y = self._with_change.take(y, axis=1)
        sy, yy = with_y.take(s, axis=0), with_y.take(y, axis=0)
        sy[self._below[: len(s), : len(s)]] = 0
        gamma = sy[-1, -1] / yy[-1, -1]
        inverse = np.linalg.inv(sy)
        along_y = inverse @ self._with_slope[s]
        along_s = sy.diagonal() * along_y + gamma * (yy @ along_y - self._with_slope[y])
        coefficients[sweeps.SLOPE] = -gamma
        coefficients[s] = -(inverse.T @ along_s)
        coefficients[y] = gamma * along_y
        return coefficients


class _Search:
    def __init__(
        self,
        loss: Callable[[Array, Array], float],
        scale: Array,
        l1: float,
        l2: float,
        memory: int,
        n_threads: int,
        start: Array | None,
        n_unpenalised: int,
    ) -> None:
        self._loss, self._l1, self._l2, self._n_threads = loss, l1, l2, n_threads
        # Padding in front makes the penalised variables start where a sweep can.
        front = -n_unpenalised % sweeps.MULTIPLE
        self._used, self._first_penalised = slice(front, front + len(scale)), front + n_unpenalised
        width = -(-self._used.stop // sweeps.MULTIPLE) * sweeps.MULTIPLE
        self._spans = spans(width, n_threads)
        vectors = aligned_empty((6, width))
        vectors.fill(0)
        self._x, self._new_x, self._gradient, self._new_gradient = vectors[:4]
        self._direction, self._scale = vectors[4:]
        self._scale.fill(1)
        self._scale[self._used] = scale
        self._history = aligned_empty((2 * memory + 1, width))
        self._curvature = _Curvature(memory)
        self._value, self._n_trials, self._length = 0.0, 0, 0.0
        if start is not None:
            self._x[self._used] = self._new_x[self._used] = start
            self._value = penalty(start[n_unpenalised:], l1, l2)
        self._value += self._evaluate()
        self.only_downhill = True
        self._accept()

    @property
    def iterate(self) -> Iterate:
        return Iterate(self._x[self._used], self._value)

    @property
    def last_step(self) -> Step:
        return Step(self._n_trials, self._length, norm(self._history[sweeps.SLOPE] / self._scale))

    def state(self) -> dict[str, Any]:
        """But for the gradient, which a search that starts at "x" finds again."""
        plain = [self._value, self.only_downhill, self._curvature.state()]
        return {
            "x": self.iterate.x,
            "history": self._history[: self._curvature.n_rows],
            "search": plain,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._value, self.only_downhill, curvature = state["search"]
        self._curvature.restore(curvature)
        self._history[: self._curvature.n_rows] = state["history"]

    def advance(self) -> bool:
        """Take one step, unless rounding leaves none that lowers the objective."""
        if self._curvature.slope_norm < 1e-30:
            return False
        return self._line_search() or (self._curvature.forget() and self._line_search())

    def _evaluate(self) -> float:
        return self._loss(self._new_x[self._used], self._new_gradient[self._used])

    def _sum_over_spans(self, sweep: Callable[[int, int, bool, Array], None], *shape: int) -> Array:
        def run(span: slice) -> Array:
            sums = np.zeros(shape)
            middle = min(max(span.start, self._first_penalised), span.stop)
            if middle > span.start:
                sweep(span.start, middle, False, sums)
            sweep(middle, span.stop, True, sums)
            return sums

        return sum(map_items(run, self._spans, self._n_threads), np.zeros(shape))

    def _accept(self) -> None:
        row = self._curvature.free_row()
        arguments = (self._x, self._new_x, self._gradient, self._new_gradient, self._scale)

        def sweep(first: int, last: int, is_penalised: bool, products: Array) -> None:
            penalties = np.float32(self._l1 * is_penalised), np.float32(self._l2 * is_penalised)
            sweeps.record(first, last, *arguments, *penalties, self._history, row, products)

        self._curvature.update(row, self._sum_over_spans(sweep, self._curvature.n_rows, 2))
        self._x, self._new_x = self._new_x, self._x
        self._gradient, self._new_gradient = self._new_gradient, self._gradient

    def _line_search(self) -> bool:
        coefficients, length = self._curvature.descent(), 1.0

        def sweep(first: int, last: int, is_penalised: bool, sums: Array) -> None:
            if length == 1:
                sweeps.combine(first, last, self._history, coefficients, self._direction)
            sweeps.try_step(
                first,
                last,
                self._x,
                self._direction,
                np.float32(length),
                self._history[sweeps.SLOPE],
                self._scale,
                is_penalised and self._l1 > 0,
                self.only_downhill,
                self._new_x,
                sums,
            )
            if not is_penalised:
                sums[:2] = 0

        for trial in range(_MAX_TRIALS):
            size, square, predicted = self._sum_over_spans(sweep, 3).tolist()
            if not math.isfinite(square + predicted):
                length *= 0.1
                continue
            if not predicted < -1e-12 * self._value:
                return False
            # Where the loss is nearly linear, L-BFGS overshoots by orders of magnitude. A good step
            # gains half of what its slope predicts, and none can gain more than the objective.
            if -predicted > 2.2 * self._value:
                length *= 2 * self._value / -predicted
                continue
            value = self._evaluate() + self._l1 * size + self._l2 * square
            if value <= self._value + _SUFFICIENT_DECREASE * predicted:
                self._value, self._n_trials, self._length = value, trial + 1, length
                self._accept()
                return True
            # The minimum of the parabola through both ends and the slope at the start.
            length *= min(0.5, max(0.1, predicted / (2 * (self._value + predicted - value))))
        return False


def _has_converged(values: list[float], tolerance: float, is_penalised: bool) -> bool:
    """Whether the distance to the optimum, extrapolated from the last two windows, is in bounds."""
    if len(values) <= _WINDOW:
        return False
    recent = values[-1 - _WINDOW] - values[-1]
    earlier = values[max(0, len(values) - 1 - 2 * _WINDOW)] - values[-1 - _WINDOW]
    rate = min(recent / earlier, 0.9) if earlier > 0 else 0.9
    remaining = recent * max(0.5, rate / (1 - rate))
    # With no penalty the objective may tend to 0, which has no relative error.
    size = values[-1] if is_penalised else max(values[-1], 1e-4 * values[0])
    return 3 * remaining < tolerance * size  # The factor is a margin for the estimate.


def minimize(
    loss: Callable[[Array, Array], float],
    scale: Array,
    *,
    l1: float,
    l2: float,
    tolerance: float,
    n_threads: int,
    memory: int = 8,
    start: Array | None = None,
    n_unpenalised: int = 0,
    watch: Callable[[Step], None] | None = None,
    snapshot: Snapshot | None = None,
) -> Iterator[Iterate]:
    """Minimise `loss(x) + l1 |x|_1 + l2 |x|²`, yielding the `start` or 0, then each iterate.

    `loss(x, gradient)` is not negative, and fills in its gradient. `scale` is the size
    of step that suits each variable, relative to the others. Iteration ends once the objective is
    estimated to be within a relative `tolerance` of its minimum. `memory` is how many steps
    are remembered. The penalties leave out the first `n_unpenalised` variables. `watch` hears of
    the step to each iterate.
    """
    values: list[float] = []
    saved = (snapshot or Snapshot()).exchange(lambda: search.state() | {"values": values})
    start = saved["x"] if saved else start
    search: _Search = _Search(loss, scale, l1, l2, memory, n_threads, start, n_unpenalised)
    if saved:
        search.restore(saved)
        values += saved["values"]
    del saved, start
    while True:
        if watch:
            watch(search.last_step)
        yield search.iterate
        values.append(search.iterate.value)
        # OWL-QN lets no weight move uphill, which finds the zeros fast but then spoils each step.
        if len(values) > 5 and values[-6] < 1.01 * values[-1]:
            search.only_downhill = False
        if _has_converged(values, tolerance, bool(l1 or l2)) or not search.advance():
            return
