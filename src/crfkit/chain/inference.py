"""The questions that a chain answers. `crfkit.chain` describes the arguments."""

import math
from numbers import Integral
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from crfkit._native.jit import Array
from crfkit.chain.scores import as_batch
from crfkit.errors import InputError


class Labelling(NamedTuple):
    """`labels`, an index for each token, and their `score`."""

    labels: Array
    score: float
    """log p(labels) + log Z."""


def log_partition(
    emissions: ArrayLike,
    transitions: ArrayLike,
    start: ArrayLike | None = None,
    end: ArrayLike | None = None,
) -> float:
    """log Z, where Z sums exp(score) over all labellings."""
    return float(as_batch(emissions, transitions, start, end).posterior().log_partitions[0])


def log_probability(
    labels: ArrayLike,
    emissions: ArrayLike,
    transitions: ArrayLike,
    start: ArrayLike | None = None,
    end: ArrayLike | None = None,
) -> float:
    """log p(labels), which is -inf for a forbidden labelling."""
    batch = as_batch(emissions, transitions, start, end)
    path = np.asarray(labels)
    if path.shape != (len(batch.emissions),) or (path.size and path.dtype.kind not in "iu"):
        raise InputError(f"labels must be {len(batch.emissions)} integers, one for each token")
    for token in np.flatnonzero((path < 0) | (path >= batch.n_labels)).tolist():
        reason = f"the label {path[token]} is not between 0 and {batch.n_labels - 1}"
        raise InputError(reason, token=token)
    score = batch.scores(path.astype(np.int32))[0]
    return min(0.0, float(score - batch.posterior().log_partitions[0]))


def probability(
    labels: ArrayLike,
    emissions: ArrayLike,
    transitions: ArrayLike,
    start: ArrayLike | None = None,
    end: ArrayLike | None = None,
) -> float:
    """p(labels), where `labels` has an index for each token."""
    return math.exp(log_probability(labels, emissions, transitions, start, end))


def marginals(
    emissions: ArrayLike,
    transitions: ArrayLike,
    start: ArrayLike | None = None,
    end: ArrayLike | None = None,
) -> Array:
    """(T, K): p(y[t] = j), each label's probability at each token."""
    batch = as_batch(emissions, transitions, start, end)
    return np.ascontiguousarray(batch.posterior().nodes[:, : batch.n_labels])


def edge_marginals(
    emissions: ArrayLike,
    transitions: ArrayLike,
    start: ArrayLike | None = None,
    end: ArrayLike | None = None,
) -> Array:
    """(T-1, K, K): p(y[t] = i, y[t+1] = j)."""
    batch = as_batch(emissions, transitions, start, end)
    return np.ascontiguousarray(batch.posterior("each").edges[1:, :, : batch.n_labels])


def viterbi(
    emissions: ArrayLike,
    transitions: ArrayLike,
    start: ArrayLike | None = None,
    end: ArrayLike | None = None,
) -> Labelling:
    """The most probable labelling."""
    batch = as_batch(emissions, transitions, start, end)
    labels = batch.viterbi()
    return Labelling(labels, float(batch.scores(labels)[0]))


def posterior_decode(
    emissions: ArrayLike,
    transitions: ArrayLike,
    start: ArrayLike | None = None,
    end: ArrayLike | None = None,
) -> Labelling:
    """The legal labelling with the largest sum of marginals.

    That is each token's most probable label, unless those would take a forbidden transition.
    """
    batch = as_batch(emissions, transitions, start, end)
    labels = batch.posterior_decode()
    return Labelling(labels, float(batch.scores(labels)[0]))


def nbest(
    emissions: ArrayLike,
    transitions: ArrayLike,
    start: ArrayLike | None = None,
    end: ArrayLike | None = None,
    *,
    n: int = 5,
) -> list[Labelling]:
    """The n most probable labellings, best first, or all legal ones if there are fewer."""
    paths, scores = next(as_batch(emissions, transitions, start, end).nbest(n))
    return list(map(Labelling, paths, scores.tolist()))


def sample(
    emissions: ArrayLike,
    transitions: ArrayLike,
    start: ArrayLike | None = None,
    end: ArrayLike | None = None,
    *,
    n: int = 1,
    seed: int | np.random.Generator | None = None,
) -> Array:
    """(n, T): independent draws from p(y)."""
    if not isinstance(n, Integral) or n < 0:
        raise InputError(f"n must be a number of samples, not {n!r}")
    batch = as_batch(emissions, transitions, start, end)
    uniforms = np.random.default_rng(seed).random((len(batch.emissions), n))
    return np.ascontiguousarray(batch.sample(uniforms).T)


def entropy(
    emissions: ArrayLike,
    transitions: ArrayLike,
    start: ArrayLike | None = None,
    end: ArrayLike | None = None,
) -> float:
    """-sum p(y) log p(y) over labellings, in nats."""
    return as_batch(emissions, transitions, start, end).entropy()
