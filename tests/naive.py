"""Oracles that share no code with the library: enumeration and textbook recurrences."""

import itertools

import numpy as np
from scipy.special import logsumexp


def enumerate_chain(emissions, transitions, start, end):
    """Every labelling as (K^T, T), and its score."""
    length, n_labels = emissions.shape
    steps = np.broadcast_to(transitions, (length - 1, n_labels, n_labels))
    paths = np.array(list(itertools.product(range(n_labels), repeat=length)))
    scores = start[paths[:, 0]] + end[paths[:, -1]]
    for t in range(length):
        scores = scores + emissions[t, paths[:, t]]
        if t:
            scores = scores + steps[t - 1, paths[:, t - 1], paths[:, t]]
    return paths, scores


def forward_backward(emissions, transitions):
    """log Z and marginals, in log space."""
    alpha, beta = emissions.copy(), np.zeros_like(emissions)
    log_z = 0.0
    for t in range(len(emissions)):
        if t:
            alpha[t] += np.logaddexp.reduce(alpha[t - 1][:, None] + transitions, axis=0)
        log_z += alpha[t].max()
        alpha[t] -= alpha[t].max()
    for t in range(len(emissions) - 2, -1, -1):
        beta[t] = np.logaddexp.reduce(transitions + emissions[t + 1] + beta[t + 1], axis=1)
        beta[t] -= beta[t].max()
    joint = alpha + beta
    return log_z + logsumexp(alpha[-1]), np.exp(joint - logsumexp(joint, axis=1, keepdims=True))


def best_score(emissions, transitions):
    best = emissions[0]
    for row in emissions[1:]:
        best = (best[:, None] + transitions).max(axis=0) + row
    return best.max()


def conlleval_spans(labels):
    """The (type, first, last) of each chunk, by conlleval's rules for its start and end."""
    spans, first = set(), None
    previous, previous_type = "O", ""
    for t, label in enumerate([*labels, "O"]):
        tag, _, kind = label.partition("-")
        tag = {"L": "E", "U": "S", "M": "I"}.get(tag, tag)
        ends = previous in "ES" or tag in "BSO" or kind != previous_type
        if first is not None and ends:
            spans.add((previous_type, first, t - 1))
            first = None
        if tag != "O" and first is None:
            first = t
        previous, previous_type = tag, kind
    return spans


def expand_template(lines, rows):
    """CRF++'s attribute strings, for lines given as (prefix, [(row, column), ...])."""

    def cell(t, column):
        if t < 0:
            return f"_B{t}"
        return rows[t][column] if t < len(rows) else f"_B+{t - len(rows) + 1}"

    return [
        [
            prefix + "/".join(cell(t + row, column) for row, column in macros)
            for prefix, macros in lines
        ]
        for t in range(len(rows))
    ]
