"""The chain layer's answers by enumeration, in float64 PyTorch, so autograd gives gradients."""

import itertools

import torch


def enumerate_row(emissions, transitions, start, end, kept, varying=None):
    """Each labelling of the kept positions with a finite score, as (N, length), and the scores."""
    positions = [t for t, is_kept in enumerate(kept.tolist()) if is_kept]
    labellings = itertools.product(range(len(start)), repeat=len(positions))
    paths = torch.tensor(list(labellings), dtype=torch.int64)
    scores = torch.zeros(len(paths), dtype=torch.float64)
    for i, t in enumerate(positions):
        scores = scores + emissions[t, paths[:, i]].double()
        if i:
            matrix = transitions.double() + (0 if varying is None else varying[t - 1].double())
            scores = scores + matrix[paths[:, i - 1], paths[:, i]]
    if positions:
        scores = scores + start[paths[:, 0]] + end[paths[:, -1]]
    is_legal = scores > -torch.inf
    return paths[is_legal], scores[is_legal]


def marginals(paths, scores, kept, n_labels):
    chosen = torch.nn.functional.one_hot(paths, n_labels).double()
    rows = torch.zeros(len(kept), n_labels, dtype=torch.float64)
    return rows.index_put((kept,), torch.einsum("n,ntk->tk", scores.softmax(0), chosen))


def entropy(scores):
    return -(scores.softmax(0) * scores.log_softmax(0)).sum()
