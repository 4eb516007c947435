"""The energy of a labelling."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from crfkit._native.jit import Array
from crfkit._native.threads import map_items, thread_count
from crfkit.dense import checks, kernels, unaries
from crfkit.dense.embedding import Space
from crfkit.dense.kernels import Kernel, Term
from crfkit.dense.memory import Budget
from crfkit.dense.pairwise import Pairwise, is_normalised
from crfkit.dense.sweep import Unary
from crfkit.errors import InputError

EXACT_POINTS = 20_000
_PAIRS = 1 << 20


def energy(
    labels: ArrayLike,
    probabilities: ArrayLike | None = None,
    terms: Sequence[Kernel] = (),
    *,
    logits: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    normalization: str = "symmetric",
    floor: float = unaries.FLOOR,
    exact: bool | None = None,
    n_jobs: int | None = None,
) -> float:
    """E(labels) = sum_i -log P(x_i) + sum_{i<j} of the kernels. The rest is as for `mean_field`.

    An `exact` sum takes quadratic time, and is the default up to 20,000 points. Otherwise the
    pairwise part is the lattice's estimate.
    """
    n_threads = thread_count(n_jobs)
    values, is_log, valid = unaries.checked(probabilities, logits, mask, n_threads)
    unary = unaries.tempered(values, is_log, floor, n_threads)
    checked = kernels.terms(terms, valid, len(values))
    return total(labels, unary, valid, checked, is_normalised(normalization), exact, n_threads)


def total(
    labels: ArrayLike,
    unary: Unary,
    valid: Array,
    terms: Sequence[Term],
    normalised: bool,
    exact: bool | None,
    n_threads: int,
    temperature: float = 1.0,
    bias: Array | None = None,
) -> float:
    n_classes, points = len(unary.values), np.flatnonzero(valid)
    array = checks.numbers("labels", labels)
    checks.check_same_grid("the labelling", array.shape, "the probabilities", valid.shape)
    if (is_bad := valid & ~np.isin(array, range(n_classes))).any():
        _, place = checks.first_place(is_bad[None])
        raise InputError(f"the label at {place} is {array[is_bad][0]}, not 0 to {n_classes - 1}")
    chosen = array[valid].astype(np.int64)
    mass, peak = unary.values.sum(0, np.float64, where=valid.ravel()), unary.values.max(0)
    floored = np.maximum(
        unary.values[chosen, points], unary.floor * peak[points].astype(np.float64)
    )
    result = -float(np.log(floored / mass[points]).sum()) / temperature
    result -= 0 if bias is None else float(bias[chosen].sum(dtype=np.float64))
    for space, coupling in terms:
        mu = -coupling if isinstance(coupling, np.ndarray) else coupling * (1 - np.eye(n_classes))
        if len(points) <= EXACT_POINTS if exact is None else exact:
            result += _over_all_pairs(space, points, chosen, mu, normalised, n_threads)
        else:
            result += _by_filtering(space, valid, chosen, mu, normalised, n_threads)
    return result


def _over_all_pairs(
    space: Space, points: Array, labels: Array, mu: Array, normalised: bool, n_threads: int
) -> float:
    from scipy.spatial.distance import cdist

    positions = np.unravel_index(points, space.sizes, order="F") if len(space.sizes) else ()
    features = np.column_stack([*positions, space.values[points]]) * space.scales
    height = max(1, _PAIRS // max(1, len(points)))
    runs = [slice(first, first + height) for first in range(0, len(points), height)]

    def similarities(run: slice) -> Array:
        return np.asarray(np.exp(-0.5 * cdist(features[run], features, "sqeuclidean")))

    norms = np.ones(len(points))
    if normalised and runs:
        norms = np.concatenate(map_items(lambda r: similarities(r).sum(1), runs, n_threads)) ** -0.5

    def penalty(run: slice) -> float:
        return float(
            np.einsum("i,ij,ij,j", norms[run], similarities(run), mu[labels[run]][:, labels], norms)
        )

    own = float((mu[labels, labels] * norms**2).sum())
    return (sum(map_items(penalty, runs, n_threads)) - own) / 2


def _by_filtering(
    space: Space, valid: Array, labels: Array, mu: Array, normalised: bool, n_threads: int
) -> float:
    budget, points = Budget(None), np.flatnonzero(valid)
    budget.take(8 * len(mu) * valid.size)
    pairwise = Pairwise([Term(space, 1.0)], valid, len(mu), normalised, n_threads, budget)
    one_hot = np.zeros((len(mu), valid.size), np.float32)
    one_hot[labels, points] = 1
    heard = pairwise.scores(one_hot)
    if normalised and mu.diagonal().any():
        heard[labels, points] -= pairwise.diagonal()[points]
    return sum(float((heard[k, points] * mu[labels, k]).sum()) for k in range(len(mu))) / 2
