"""Inference on any factor graph.

Each function takes a `FactorGraph` and optionally `evidence`: a dict from variables to states, or
an array of states with -1 for the unknown ones. Its result says whether it is `exact`, whether it
`converged`, and its `method`. `NoLegalPathError` says that the evidence is impossible.

Options
-------
method
    "auto" is "exact" if that fits in `memory`, and otherwise on the connected parts where it does.
    The others are "bp" (loopy belief propagation) and "gibbs", and for `best`, "trws" and "cuts".
memory
    The bytes that exact inference may take for its tables: 2 GiB.
max_iterations, tolerance, damping
    Belief propagation stops after 200 iterations, or once no message's logarithm changes by 1e-4.
    A message keeps 0.2 of its old value.
sweeps, seed, n_jobs
    The length of each of Gibbs sampling's four chains, 1,000; the random seed; and their threads.
"""

from crfkit.errors import NoLegalPathError, TooLargeError
from crfkit.graph.factors import FactorGraph, grid_edges
from crfkit.graph.inference import (
    best,
    factor_marginals,
    log_partition,
    log_probability,
    marginals,
    probability,
    sample,
)
from crfkit.graph.results import Assignment, FactorMarginals, Marginals, Samples, Value

__all__ = [
    "Assignment",
    "FactorGraph",
    "FactorMarginals",
    "Marginals",
    "NoLegalPathError",
    "Samples",
    "TooLargeError",
    "Value",
    "best",
    "factor_marginals",
    "grid_edges",
    "log_partition",
    "log_probability",
    "marginals",
    "probability",
    "sample",
]
