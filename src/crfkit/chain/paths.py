"""Kernels on single labellings: their scores, the best one, and the next best ones."""

import math

import numpy as np

from crfkit._native.jit import Array, kernel, step
from crfkit._native.vectors import Tile, at, filled, lanes, largest, load, maximum, store


@kernel
def add_boundaries(offsets: Array, emissions: Array, start: Array, end: Array) -> None:
    """Fold start and end scores into each sequence's first and last emissions."""
    for sequence in range(len(offsets) - 1):
        first, last = offsets[sequence], offsets[sequence + 1] - 1
        if last >= first:
            for label in range(len(start)):
                emissions[first, label] += start[label]
                emissions[last, label] += end[label]


@kernel
def add_boundary_gradients(offsets: Array, nodes: Array, start: Array, end: Array) -> None:
    """Pass the gradient of the emissions back through `add_boundaries`."""
    for sequence in range(len(offsets) - 1):
        first, last = offsets[sequence], offsets[sequence + 1] - 1
        if last >= first:
            for label in range(len(start)):
                start[label] += at(nodes, (first, label))
                end[label] += at(nodes, (last, label))


@kernel
def path_scores(
    offsets: Array, emissions: Array, transitions: Array, labels: Array, scores: Array
) -> None:
    varying = len(transitions) > 1
    for sequence in range(len(offsets) - 1):
        score = 0.0
        for t in range(offsets[sequence], offsets[sequence + 1]):
            score += at(emissions, (t, labels[t]))
            if t > offsets[sequence]:
                score += at(transitions, (t * varying, labels[t - 1], labels[t]))
        scores[sequence] = score


@step
def _best_before(prefixes: Array, transitions: Array, t: int, following: int) -> int:
    """The best label at t given the next one, or given none if `following` is -1."""
    matrix = (t + 1) * (len(transitions) > 1)
    best, best_score = 0, prefixes.dtype.type(-math.inf)
    for i in range(transitions.shape[1]):
        score = at(prefixes, (t, i))
        if following >= 0:
            score += at(transitions, (matrix, i, following))
        if score > best_score:
            best, best_score = i, score
    return best


@kernel
def viterbi(
    offsets: Array, emissions: Array, transitions: Array, prefixes: Array, labels: Array, tile: Tile
) -> int:
    """Write each sequence's best labelling. Return the first token with no legal path, or -1.

    prefixes[t, j] = max_i (prefixes[t-1, i] + transitions[i, j]) + emissions[t, j], less the
    maximum of the row before, so that long sequences keep their precision. There are no back
    pointers: finding the one that is needed again costs K, and recording them all K².
    """
    n_labels, width = transitions.shape[1:]
    varying = len(transitions) > 1
    for sequence in range(len(offsets) - 1):
        first, last = offsets[sequence], offsets[sequence + 1]
        shift = emissions.dtype.type(0)
        for t in range(first, last):
            matrix = t * varying
            peak = filled(-math.inf, emissions, tile)
            for column in range(0, width, lanes(tile)):
                values = load(emissions, (t, column), tile)
                if t > first:
                    even = odd = filled(-math.inf, emissions, tile)
                    for i in range(0, n_labels, 2):
                        k = min(i + 1, n_labels - 1)
                        row = load(transitions, (matrix, i, column), tile)
                        even = maximum(even, row + at(prefixes, (t - 1, i)))
                        row = load(transitions, (matrix, k, column), tile)
                        odd = maximum(odd, row + at(prefixes, (t - 1, k)))
                    values += maximum(even, odd) - shift
                store(prefixes, (t, column), values)
                peak = maximum(peak, values)
            shift = largest(peak)
            if not shift > -math.inf:
                return t
        following = -1
        for t in range(last - 1, first - 1, -1):
            following = _best_before(prefixes, transitions, t, following)
            labels[t] = following
    return -1


@kernel
def next_best(
    prefixes: Array, transitions: Array, first: int, paths: Array, losses: Array, detours: Array
) -> int:
    """Fill `paths` (n, T) in order of score from Viterbi's prefixes. Return how many are legal.

    Read from the end, every path follows a better one, leaves it at some token, and takes the
    best prefix from there on. So each path found offers a detour (path, token, label) for each
    token before the one where it left its own parent, at a loss that the prefixes give exactly.
    `detours` and `losses` keep the n best in order, and the first is the best path itself.
    """
    n, length = len(paths), paths.shape[1]
    n_labels = transitions.shape[1]
    known = 1
    losses[0] = 0.0
    for rank in range(n):
        if rank == known:
            return rank
        turn, following = length, -1
        if rank > 0:
            parent, turn, following = detours[rank, 0], detours[rank, 1], detours[rank, 2]
            for t in range(turn + 1, length):
                paths[rank, t] = paths[parent, t]
            paths[rank, turn] = following
        for t in range(turn - 1, -1, -1):
            best = _best_before(prefixes, transitions, first + t, following)
            paths[rank, t] = best
            matrix = (first + t + 1) * (len(transitions) > 1)
            for label in range(n_labels):
                loss = np.float64(prefixes[first + t, best]) - prefixes[first + t, label]
                if following >= 0:
                    loss += transitions[matrix, best, following]
                    loss -= transitions[matrix, label, following]
                loss = losses[rank] + max(loss, 0.0)
                if label == best or not loss < (losses[n - 1] if known == n else math.inf):
                    continue
                known = min(known + 1, n)
                place = known - 1
                while losses[place - 1] > loss:
                    losses[place] = losses[place - 1]
                    for field in range(3):
                        detours[place, field] = detours[place - 1, field]
                    place -= 1
                losses[place] = loss
                detours[place, 0], detours[place, 1], detours[place, 2] = rank, t, label
            following = best
    return n


@kernel
def subtract_paths(
    offsets: Array, labels: Array, weights: Array, nodes: Array, edges: Array
) -> None:
    """Turn weighted marginals into the gradient of -log p(labels) with respect to the scores."""
    varying = len(edges) > 1
    for sequence in range(len(offsets) - 1):
        for t in range(offsets[sequence], offsets[sequence + 1]):
            nodes[t, labels[t]] -= weights[sequence]
            if t > offsets[sequence]:
                edges[t * varying, labels[t - 1], labels[t]] -= weights[sequence]
