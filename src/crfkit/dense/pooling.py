"""Treating the classes that are unlikely everywhere as one.

A network knows many classes, and a picture shows few. Under Potts terms the rest gain almost
nothing from messages, so mean field can run on their sum and share it out again at the end.
The sum hears at least what each member would. So if its marginal is at most r under a total
weight w, the members' marginals are too high by about w r² at most. That is checked afterwards.
"""

from typing import NamedTuple

import numpy as np

from crfkit._native.jit import Array, kernel, step
from crfkit._native.threads import map_items
from crfkit._native.vectors import aligned_empty, tight_padding
from crfkit.dense.embedding import BLOCK
from crfkit.dense.sweep import State, Unary, read_priors
from crfkit.dense.transfer import bands, prefetch_block, read_block, write_block

MAX_ERROR = 1e-3

_LARGEST_POOL = 0.3  # Of each point's likeliest class. A member may have half of that.
_SAMPLED_BLOCKS = 256


@kernel
def _find_peaks(unary: Unary, valid: Array, stride: int, planes: Array, peaks: Array) -> None:
    priors = planes[: len(peaks)]
    for block in range(0, -(-len(valid) // BLOCK), stride):
        read_priors(unary, valid, block, priors, planes[-1])
        for k in range(len(peaks)):
            for i in range(BLOCK):
                peaks[k, i] = max(peaks[k, i], priors[k, i])


@step
def _sum_groups(priors: Array, groups: Array, sums: Array) -> None:
    sums[:] = 0
    for k, group in enumerate(groups):
        row = sums[group]
        for i in range(BLOCK):
            row[i] += priors[k, i]


@kernel
def _regroup(
    unary: Unary,
    valid: Array,
    groups: Array,
    first_block: int,
    last_block: int,
    planes: Array,
    pooled: Array,
    marginals: Array,
) -> None:
    """Fill `pooled` with each group's P or, given `marginals` to fill, share `pooled` out."""
    priors, sums = planes[: len(groups)], planes[len(groups) : len(groups) + len(pooled)]
    shares = planes[-len(pooled) :]
    for block in range(first_block, last_block):
        prefetch_block(unary.values, block + 1)
        read_priors(unary, valid, block, priors, shares[0])
        _sum_groups(priors, groups, sums)
        if not len(marginals):
            write_block(sums, block, pooled)
            continue
        read_block(pooled, block, shares)
        for group in range(len(pooled)):
            for i in range(BLOCK):
                shares[group, i] /= sums[group, i]
        for k, group in enumerate(groups):
            row = shares[group]
            for i in range(BLOCK):
                priors[k, i] *= row[i]
        write_block(priors, block, marginals)


class Pooled(NamedTuple):
    whole: Unary
    valid: Array
    groups: Array
    """Each class's row in `unary`. The pool is the last."""
    unary: Unary

    @property
    def size(self) -> int:
        return 2 * self.unary.values.nbytes

    def was_harmless(self, state: State, weight: float, error: float) -> bool:
        peak = float(state.marginals[-1].max())
        return peak < 0.1 and weight * peak**2 <= error

    def expand(self, state: State, n_threads: int) -> State:
        marginals = aligned_empty(self.whole.values.shape)
        self.regroup(state.marginals, marginals, n_threads)
        kept = np.flatnonzero(self.groups < len(state.marginals) - 1)
        labels = np.append(kept, [0, -1]).astype(np.int32).take(state.labels)
        return State(marginals, labels, state.confidences)

    def regroup(self, pooled: Array, marginals: Array, n_threads: int) -> None:
        def run(blocks: range) -> None:
            planes = aligned_empty((len(self.groups) + 2 * len(pooled), BLOCK))
            planes.fill(1)
            inputs = self.whole, self.valid, self.groups
            _regroup(*inputs, blocks.start, blocks.stop, planes, pooled, marginals)

        map_items(run, bands(len(self.valid), n_threads), n_threads)


def pool(unary: Unary, valid: Array, weight: float, error: float, n_threads: int) -> Pooled | None:
    """The same problem with fewer classes, unless too few are unlikely to save any work."""
    n_classes = len(unary.values)
    if n_classes <= 4:
        return None
    limit = min(_LARGEST_POOL, 0.03 + 0.04 * weight)  # Heavy terms shrink the pool's marginal.
    limit *= (error / MAX_ERROR) ** 0.25
    planes = np.zeros((2 * n_classes + 1, BLOCK), np.float32)
    stride = len(valid) // (BLOCK * _SAMPLED_BLOCKS) | 1
    _find_peaks(unary, valid, stride, planes[n_classes:], planes[:n_classes])
    peaks = planes[:n_classes].max(axis=1)
    # Lanes that padding would waste may as well hold classes.
    width = max(4, tight_padding(int(np.count_nonzero(peaks > limit / 2)) + 1).width)
    while width <= 0.8 * n_classes:
        groups = np.full(n_classes, width - 1)
        groups[np.sort(np.argsort(-peaks)[: width - 1])] = np.arange(width - 1)
        pooled = Pooled(
            unary, valid, groups, Unary(aligned_empty((width, len(valid))), unary.floor)
        )
        pooled.regroup(pooled.unary.values, unary.values[:0], n_threads)
        if pooled.unary.values[-1].max() <= limit:
            return pooled
        width *= 2
    return None
