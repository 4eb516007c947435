"""Forward-backward in float64 log space: K² exponentials a step, and right for any scores."""

import math

from crfkit._native.jit import Array, kernel, step

_BLOCK_TERMS = 1 << 23
_NEGLIGIBLE = -40.0  # Below this, a term does not change a float64 sum whose largest term is 1.


def blocks(length: int, n_labels: int) -> list[tuple[int, int]]:
    """Ranges of tokens that each take a fraction of a second, so that Ctrl-C gets its turn."""
    size = max(1, _BLOCK_TERMS // n_labels**2)
    return [(first, min(first + size, length)) for first in range(0, length, size)]


@step
def _log_sum_exp(terms: Array) -> float:
    peak = -math.inf
    for term in terms:
        peak = max(peak, term)
    if peak == -math.inf:
        return peak
    mass = 0.0
    for term in terms:
        if term - peak > _NEGLIGIBLE:
            mass += math.exp(term - peak)
    return peak + math.log(mass)


@kernel
def forward(
    emissions: Array,
    transitions: Array,
    first: int,
    log_alpha: Array,
    scales: Array,
    terms: Array,
    block: tuple[int, int],
) -> int:
    """Fill log p(y[t] | scores up to t) and each step's log normaliser, which sum to log Z.

    Only the tokens of `block` are filled. Return the first that no legal path reaches, or -1.
    """
    n_labels = log_alpha.shape[1]
    varying = len(transitions) > 1
    for t in range(block[0], block[1]):
        for j in range(n_labels):
            log_alpha[t, j] = emissions[first + t, j]
            if t > 0:
                for i in range(n_labels):
                    terms[i] = log_alpha[t - 1, i] + transitions[(first + t) * varying, i, j]
                log_alpha[t, j] += _log_sum_exp(terms)
        scales[t] = _log_sum_exp(log_alpha[t])
        if scales[t] == -math.inf:
            return t
        for j in range(n_labels):
            log_alpha[t, j] -= scales[t]
    return -1


@kernel
def backward(
    transitions: Array,
    first: int,
    log_alpha: Array,
    weight: float,
    nodes: Array,
    edges: Array,
    terms: Array,
    block: tuple[int, int],
) -> None:
    """Add weighted marginals to zeroed `nodes` and to `edges`, which is as in `scaled`.

    It steps back by p(y[t-1] = i | y[t] = j), proportional to alpha[t-1, i] T[i, j]. `nodes` is
    float64 and holds this sequence alone. Blocks come last to first.
    """
    length, n_labels = log_alpha.shape
    for j in range(n_labels):
        nodes[length - 1, j] = weight * math.exp(log_alpha[length - 1, j])
    for t in range(block[1] - 1, max(block[0], 1) - 1, -1):
        matrix = (first + t) * (len(transitions) > 1)
        for j in range(n_labels):
            if nodes[t, j] == 0:
                continue
            for i in range(n_labels):
                terms[i] = log_alpha[t - 1, i] + transitions[matrix, i, j]
            normaliser = _log_sum_exp(terms)
            for i in range(n_labels):
                pair = nodes[t, j] * math.exp(terms[i] - normaliser)
                nodes[t - 1, i] += pair
                if len(edges):
                    edges[(first + t) * (len(edges) > 1), i, j] += pair


@kernel
def sample_backward(
    transitions: Array, log_alpha: Array, uniforms: Array, samples: Array, cumulative: Array
) -> None:
    """Draw labellings from last token to first, by the same conditionals as `backward`.

    `samples` and `uniforms` are (T, n). Row j of `cumulative` is made when a sample first needs it.
    """
    length, n_labels = log_alpha.shape
    for t in range(length - 1, -1, -1):
        matrix = (t + 1) * (len(transitions) > 1)
        for j in range(n_labels):
            cumulative[j, n_labels - 1] = 0.0
        for sample in range(samples.shape[1]):
            j = samples[t + 1, sample] if t + 1 < length else 0
            row = cumulative[j]
            if row[n_labels - 1] == 0:
                peak = -math.inf
                for i in range(n_labels):
                    row[i] = log_alpha[t, i] + (transitions[matrix, i, j] if t + 1 < length else 0)
                    peak = max(peak, row[i])
                mass = 0.0
                for i in range(n_labels):
                    mass += math.exp(row[i] - peak)
                    row[i] = mass
            threshold = (1 - uniforms[t, sample]) * row[n_labels - 1]  # Above 0: skips zeros.
            label = 0
            for i in range(n_labels):
                label += row[i] < threshold
            samples[t, sample] = label
