"""Users' score arrays, checked and laid out for the kernels."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from crfkit._native.jit import Array
from crfkit._native.vectors import aligned_empty, padding
from crfkit.chain.batch import Batch
from crfkit.errors import InputError

MAX_SCORE = 1e100  # Sums of such scores cannot overflow.


class Scores(NamedTuple):
    """The arguments of every function in `crfkit.chain`, as in `viterbi(*scores)`."""

    emissions: Array
    transitions: Array
    start: Array
    end: Array


def _numbers(name: str, values: ArrayLike) -> Array:
    try:
        array = np.asarray(values, np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} must be an array of numbers: {error}") from None
    if not array.max(initial=0) <= MAX_SCORE:
        place = np.argwhere(~(array <= MAX_SCORE))[0].tolist()
        raise InputError(
            f"{name}{place} is {array[tuple(place)]}: it must be at most {MAX_SCORE}, and not NaN"
        )
    return array


def _shaped(name: str, values: ArrayLike, *shapes: tuple[int, ...]) -> Array:
    array = _numbers(name, values)
    if array.shape not in shapes:
        expected = " or ".join(map(str, shapes))
        raise InputError(f"{name} must have the shape {expected}, not {array.shape}")
    return array


def as_batch(
    emissions: ArrayLike, transitions: ArrayLike, start: ArrayLike | None, end: ArrayLike | None
) -> Batch:
    nodes = _numbers("emissions", emissions)
    if nodes.ndim != 2 or nodes.shape[1] == 0:
        raise InputError(f"emissions must have the shape (tokens, labels), not {nodes.shape}")
    length, n_labels = nodes.shape
    square = (n_labels, n_labels)
    steps = _shaped("transitions", transitions, square, (max(length - 1, 0), *square))

    width, tile = padding(n_labels, nodes.itemsize)
    batch = Batch(
        np.array([0, length], np.int64),
        aligned_empty((length, width), np.float64),
        aligned_empty((1 if steps.ndim == 2 else len(steps) + 1, n_labels, width), np.float64),
        tile,
    )
    batch.emissions[:, :n_labels] = nodes
    batch.transitions[0] = 0
    batch.transitions[int(steps.ndim == 3) :, :, :n_labels] = steps
    batch.emissions[:, n_labels:] = batch.transitions[:, :, n_labels:] = -np.inf
    if start is not None:
        batch.emissions[:1, :n_labels] += _shaped("start", start, (n_labels,))
    if end is not None:
        batch.emissions[-1:, :n_labels] += _shaped("end", end, (n_labels,))
    return batch


def from_matrices(
    matrices: Sequence[ArrayLike] | Array, start: int = 0, stop: int = 0, *, log: bool = False
) -> Scores:
    """Convert the textbook form p(y) = M_1[START, y_1] M_2[y_1, y_2] ... M_n+1[y_n, STOP] / Z.

    `matrices` are the n + 1 matrices of non-negative potentials, or their logarithms with
    `log=True`. START is row `start` of the first, and STOP is column `stop` of the last, so that
    Z is entry (start, stop) of their product. Labels keep their indices in the matrices.
    """
    matrices = matrices if isinstance(matrices, np.ndarray) else list(matrices)
    n = len(matrices) - 1
    first, last = (_numbers(f"matrices[{i}]", matrices[i] if n > 0 else 0) for i in (0, n))
    if first.ndim != 2 or last.ndim != 2:
        raise InputError("a chain of n tokens needs n + 1 two-dimensional matrices, with n >= 1")
    n_labels = first.shape[1]
    _shaped(f"matrices[{n}]", last, (n_labels, last.shape[1]))
    square = n_labels, n_labels
    inner: Any = matrices[1:n] if n > 1 else np.empty((0, *square))
    try:
        steps = _shaped("matrices", inner, (n - 1, *square))
    except InputError:
        for i in range(1, n):  # One at a time is slow, but names the place.
            _shaped(f"matrices[{i}]", matrices[i], square)
        raise
    for name, index, size in (("start", start, len(first)), ("stop", stop, last.shape[1])):
        if not isinstance(index, int | np.integer) or not -size <= index < size:
            raise InputError(f"{name} must be an index below {size}, not {index}")
    if not log:
        if min(part.min(initial=0) for part in (first, steps, last)) < 0:
            i = next(i for i, matrix in enumerate(matrices) if np.asarray(matrix).min() < 0)
            raise InputError(f"matrices[{i}] has a negative entry: for scores, pass log=True")
        with np.errstate(divide="ignore"):
            first, steps, last = map(np.log, (first, steps, last))
    return Scores(np.zeros((n, n_labels)), steps, first[start], last[:, stop])


def to_matrices(emissions: Array, transitions: Array, start: Array, end: Array) -> list[Array]:
    """The inverse of `from_matrices`. The first matrix has one row, and the last one column."""
    if not len(emissions):
        raise InputError("an empty sequence has no matrices")
    steps = transitions + emissions[1:, None]
    return [np.exp(start + emissions[:1]), *np.exp(steps, out=steps), np.exp(end)[:, None]]
