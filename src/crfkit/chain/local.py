"""Chains that are normalised at each step, as a MEMM's are.

    p(y[t] = j | y[t-1] = i) = exp(emissions[t, j] + transitions[i, j]) / Z[t, i]

Z[t, i] depends on one label only, the one before. So its logarithm can be taken off that label's
emission, and the result is an ordinary chain with Z = 1, which keeps its shared transitions.
"""

import math

import numpy as np

from crfkit._native.jit import Array, kernel, step
from crfkit._native.products import add_product
from crfkit._native.vectors import Tile, aligned_empty, at, filled, lanes, load, store, total
from crfkit.chain.batch import Batch

_RELIABLE = 1e-25  # A smaller sum of rescaled float32 terms may have lost some to underflow.


@kernel
def _add_gold_steps(
    offsets: Array, scores: Array, transitions: Array, labels: Array, tile: Tile
) -> None:
    varying = len(transitions) > 1
    for sequence in range(len(offsets) - 1):
        for t in range(offsets[sequence] + 1, offsets[sequence + 1]):
            for column in range(0, scores.shape[1], lanes(tile)):
                row = load(transitions, (t * varying, at(labels, t - 1), column), tile)
                store(scores, (t, column), load(scores, (t, column), tile) + row)


@kernel
def _add_step_residuals(
    offsets: Array, nodes: Array, labels: Array, edges: Array, tile: Tile
) -> None:
    varying = len(edges) > 1
    for sequence in range(len(offsets) - 1):
        for t in range(offsets[sequence] + 1, offsets[sequence + 1]):
            for column in range(0, nodes.shape[1], lanes(tile)):
                place = (t * varying, at(labels, t - 1), column)
                store(edges, place, load(edges, place, tile) + load(nodes, (t, column), tile))


@kernel
def _residuals(
    scores: Array, shifts: Array, labels: Array, weights: Array, nodes: Array, tile: Tile
) -> float:
    """Turn exp(scores - shifts) in `nodes` into the gradient, and return the weighted loss."""
    loss = 0.0
    for t in range(len(nodes)):
        mass = filled(0, nodes, tile)
        for column in range(0, nodes.shape[1], lanes(tile)):
            mass += load(nodes, (t, column), tile)
        normaliser, label = total(mass), at(labels, t)
        loss += weights[t] * (math.log(normaliser) + (shifts[t] - at(scores, (t, label))))
        for column in range(0, nodes.shape[1], lanes(tile)):
            store(nodes, (t, column), load(nodes, (t, column), tile) * (weights[t] / normaliser))
    for t in range(len(nodes)):
        nodes[t, labels[t]] -= weights[t]
    return loss


def independent_loss(batch: Batch, labels: Array, weights: Array) -> tuple[float, Array, Array]:
    """The sum over tokens of -weight * log softmax(emissions)[label], and its gradients."""
    nodes, shifts = batch.exponentiate(batch.emissions)
    loss = _residuals(batch.emissions, shifts, labels, weights, nodes, batch.tile)
    return loss, nodes, batch.transitions[:0]


def stepwise_loss(batch: Batch, labels: Array, weights: Array) -> tuple[float, Array, Array]:
    """The same for -log p(y[t] | y[t-1]). It overwrites the emissions."""
    _add_gold_steps(batch.offsets, batch.emissions, batch.transitions, labels, batch.tile)
    loss, nodes, _ = independent_loss(batch, labels, weights)
    edges = np.zeros_like(batch.transitions)
    _add_step_residuals(batch.offsets, nodes, labels, edges, batch.tile)
    return loss, nodes, edges


@step
def _exact_log_normaliser(emissions: Array, transitions: Array, t: int, previous: int) -> float:
    """log Z[t, previous], where -1 is the start. It is +inf if no label can follow."""
    matrix, peak, mass = t * (len(transitions) > 1), -math.inf, 0.0
    for j in range(transitions.shape[1]):
        score = emissions[t, j] + (transitions[matrix, previous, j] if previous >= 0 else 0.0)
        if score > peak:
            peak, mass = score, mass * math.exp(peak - score) + 1
        elif score > -math.inf:
            mass += math.exp(score - peak)
    return peak + math.log(mass) if mass else math.inf


@kernel
def _subtract_normalisers(
    offsets: Array, emissions: Array, transitions: Array, sums: Array, log_normalisers: Array
) -> None:
    for sequence in range(len(offsets) - 1):
        first, last = offsets[sequence], offsets[sequence + 1]
        for t in range(first, last):
            at_start = _exact_log_normaliser(emissions, transitions, t, -1) if t == first else 0.0
            for i in range(transitions.shape[1]):
                ahead = 0.0
                if t + 1 < last:
                    ahead = at(log_normalisers, (t + 1, i))
                    if not at(sums, (t + 1, i)) > _RELIABLE:
                        ahead = _exact_log_normaliser(emissions, transitions, t + 1, i)
                emissions[t, i] -= at_start + ahead


def normalise(batch: Batch) -> None:
    """Change the emissions so that a labelling's score is the sum of its log p(y[t] | y[t-1])."""
    (n_tokens, width), n_labels = batch.emissions.shape, batch.n_labels
    if not n_tokens:
        return
    nodes, node_shifts = batch.exponentiate(batch.emissions)
    steps, step_shifts = batch.exponentiate(batch.transitions.reshape(-1, width))
    if len(batch.transitions) == 1:
        flipped, sums = (aligned_empty((n, width), nodes.dtype) for n in (n_labels, n_tokens))
        flipped[:], sums[:] = 0, 0
        flipped[:, :n_labels] = steps[:, :n_labels].T
        add_product(nodes, flipped, sums, n_tokens, n_labels, batch.tile)
        sums = np.ascontiguousarray(sums[:, :n_labels])
    else:
        sums = np.einsum("tij,tj->ti", steps.reshape(batch.transitions.shape), nodes)
    logs = np.log(np.maximum(sums, _RELIABLE))
    logs += node_shifts[:, None] + step_shifts.reshape(-1, n_labels)
    _subtract_normalisers(batch.offsets, batch.emissions, batch.transitions, sums, logs)
