"""The probability that some tokens form exactly one span.

Given x, the labels are a Markov chain, whose steps have the probabilities edges[t, i, j] /
nodes[t-1, i]. So a span's is a short forward pass over its tokens and one neighbour on each side.
"""

import numpy as np

from crfkit._native.jit import Array, kernel
from crfkit.chain.batch import Batch


@kernel
def _follow_spans(
    nodes: Array,
    edges: Array,
    is_edge: Array,
    spans: Array,
    members: Array,
    continues: Array,
    work: Array,
    out: Array,
) -> None:
    """`is_edge[t]` says that a sequence starts at t, or that there is no token t."""
    n_labels, mass, shares = len(continues), work[0], work[1]
    for span in range(len(spans)):
        first, end, kind = spans[span, 0], spans[span, 1], spans[span, 2]
        for j in range(n_labels):
            mass[j] = nodes[first, j] * members[kind, j] if is_edge[first] else 0.0
        for t in range(first + is_edge[first], end + 1 - is_edge[end]):
            if t == first:  # Any label may come before, but few may come here.
                for j in range(n_labels):
                    for i in range(n_labels * members[kind, j]):
                        mass[j] += 0.0 if continues[i, j] else edges[t, i, j]
                continue
            for i in range(n_labels):
                shares[i] = mass[i] / nodes[t - 1, i] if mass[i] and nodes[t - 1, i] else 0.0
                mass[i] = 0.0
            for i in range(n_labels):
                for j in range(n_labels if shares[i] else 0):
                    if continues[i, j] == (t < end) and (t == end or members[kind, j]):
                        mass[j] += shares[i] * edges[t, i, j]
        out[span] = 0.0
        for j in range(n_labels):
            out[span] += mass[j]


def span_probabilities(batch: Batch, spans: Array, members: Array, continues: Array) -> Array:
    """Each span is (first token, one past its last, type), within one sequence.

    `members[type]` marks the labels of a type, and `continues[i, j]` says whether label j goes on
    with the span that label i is in.
    """
    out, is_edge = np.empty(len(spans)), np.zeros(len(batch.emissions) + 1, np.int64)
    is_edge[batch.offsets] = 1
    if len(spans):
        _, nodes, edges = batch.posterior("each")
        work = np.empty((2, batch.n_labels))
        _follow_spans(nodes, edges, is_edge, spans, members, continues, work, out)
    return np.minimum(out, 1)
