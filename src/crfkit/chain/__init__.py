"""Inference on one linear chain, from score arrays.

A labelling y of T tokens with K labels has p(y) = exp(score(y)) / Z, where

    score(y) = start[y[0]] + sum emissions[t, y[t]] + sum transitions[y[t-1], y[t]] + end[y[-1]]

Each function takes `emissions` (T, K), `transitions` (K, K) or (T-1, K, K) indexed (from, to),
and optionally `start` and `end` (K,). A score of -inf forbids a label or a transition, and
`NoLegalPathError` says that it forbids every labelling. All work is in float64.
"""

from crfkit.chain.inference import (
    Labelling,
    edge_marginals,
    entropy,
    log_partition,
    log_probability,
    marginals,
    nbest,
    posterior_decode,
    probability,
    sample,
    viterbi,
)
from crfkit.chain.scores import Scores, from_matrices
from crfkit.errors import NoLegalPathError

__all__ = [
    "Labelling",
    "NoLegalPathError",
    "Scores",
    "edge_marginals",
    "entropy",
    "from_matrices",
    "log_partition",
    "log_probability",
    "marginals",
    "nbest",
    "posterior_decode",
    "probability",
    "sample",
    "viterbi",
]
