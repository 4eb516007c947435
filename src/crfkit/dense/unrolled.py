"""Mean field with its gradient, by backpropagation through the iterations.

    u = max(logits - their maximum, log floor) / temperature + bias
    z = u,  and then so many times  z = u + messages(softmax(z))

A masked point has z = 0 and sends nothing. Arrays are (classes, points), in float32.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from crfkit._native.jit import Array, kernel, step
from crfkit._native.vectors import exp, filled, is_above, lanes, load, maximum, store
from crfkit.dense.embedding import BLOCK
from crfkit.dense.planes import on_blocks
from crfkit.dense.sweep import RUN, highest, read_presence
from crfkit.dense.transfer import add_block, prefetch_block, read_block, write_block
from crfkit.dense.unaries import Tempering, temper

_NEGLIGIBLE = np.float32(-40)  # A marginal below e to this is 0: its products would be subnormal.


class Messages(Protocol):
    def send(self, marginals: Array, remembers: bool) -> Array:
        """The scores that the points give each other, in a new array."""

    def send_back(self, marginals: Array, slopes: Array) -> Array:
        """For the last `send` not yet undone, take slopes from its scores to its marginals."""


@step
def _softmax(planes: Array, present: Array) -> None:
    for i in range(0, BLOCK, lanes(RUN)):
        top, total = highest(planes, i), filled(0, planes, RUN)
        for k in range(len(planes)):
            gap = maximum(load(planes, (k, i), RUN) - top, _NEGLIGIBLE)
            value = exp(gap) * is_above(gap, _NEGLIGIBLE)
            store(planes, (k, i), value)
            total += value
        _scale(planes, i, load(present, i, RUN) / total)


@step
def _scale(planes: Array, i: int, factors: Array) -> None:
    for k in range(len(planes)):
        store(planes, (k, i), load(planes, (k, i), RUN) * factors)


@kernel
def _update(
    logits: Array,
    valid: Array,
    rule: Tempering,
    messages: Array,
    out: Array,
    is_last: bool,
    blocks: tuple[int, int],
    scratch: Array,
) -> None:
    """out = z if it is the last, and otherwise softmax(z). Making u anew spares storing it."""
    planes, others, present = scratch[0, : len(logits)], scratch[1], scratch[2, 0]
    for block in range(*blocks):
        prefetch_block(logits, block + 1)
        prefetch_block(messages, block + 1)
        read_presence(valid, block, present)
        read_block(logits, block, planes)
        read_block(messages, block, others)
        for i in range(0, BLOCK, lanes(RUN)):
            temper(planes, i, rule)
            for k in range(len(messages)):
                store(planes, (k, i), load(planes, (k, i), RUN) + load(others, (k, i), RUN))
            if is_last:
                _scale(planes, i, load(present, i, RUN))
        if not is_last:
            _softmax(planes, present)
        write_block(planes, block, out)


@kernel
def _through_softmax(
    marginals: Array, slopes: Array, totals: Array, blocks: tuple[int, int], scratch: Array
) -> None:
    """Take `slopes` from the marginals to their scores, in place, and add them to `totals`."""
    planes, shares = scratch[0, : len(slopes)], scratch[1]
    for block in range(*blocks):
        for values in (marginals, slopes, totals):
            prefetch_block(values, block + 1)
        read_block(slopes, block, planes)
        read_block(marginals, block, shares)
        for i in range(0, BLOCK, lanes(RUN)):
            mean = filled(0, planes, RUN)
            for k in range(len(planes)):
                mean += load(planes, (k, i), RUN) * load(shares, (k, i), RUN)
            for k in range(len(planes)):
                store(
                    planes, (k, i), (load(planes, (k, i), RUN) - mean) * load(shares, (k, i), RUN)
                )
        write_block(planes, block, slopes)
        add_block(planes, block, totals)


@kernel
def _through_tempering(
    logits: Array,
    rule: Tempering,
    slopes: Array,
    sums: Array,
    blocks: tuple[int, int],
    scratch: Array,
) -> None:
    """Take `slopes` from u to the logits, in place. `sums` get the bias's and the sharpness's."""
    planes, gaps = scratch[0, : len(logits)], scratch[1, : len(logits)]
    lowest, n_classes = np.float32(rule.lowest), len(logits)
    for block in range(*blocks):
        prefetch_block(logits, block + 1)
        prefetch_block(slopes, block + 1)
        planes[:] = 0  # For what lies past the last point.
        read_block(slopes, block, planes)
        read_block(logits, block, gaps)
        for i in range(0, BLOCK, lanes(RUN)):
            top = highest(gaps, i)
            owed = n_tops = filled(0, planes, RUN)
            for k in range(n_classes):
                slope, gap = (
                    load(planes, (k, i), RUN),
                    maximum(load(gaps, (k, i), RUN) - top, lowest),
                )
                store(sums, (k, 0), load(sums, (k, 0), RUN) + slope)
                store(sums, (n_classes, 0), load(sums, (n_classes, 0), RUN) + slope * gap)
                slope *= is_above(gap, lowest) * np.float32(rule.sharpness)
                is_top = 1 - is_above(0, gap)
                owed, n_tops = owed + slope, n_tops + is_top
                store(planes, (k, i), slope)
                store(gaps, (k, i), is_top)
            owed = owed / maximum(n_tops, 1)
            for k in range(n_classes):
                store(planes, (k, i), load(planes, (k, i), RUN) - owed * load(gaps, (k, i), RUN))
        write_block(planes, block, slopes)


class Unrolled(NamedTuple):
    logits: Array
    valid: Array
    rule: Tempering
    messages: Messages
    n_threads: int

    def forward(self, iterations: int, out: Array, remembers: bool) -> list[Array]:
        """Write z. If it `remembers`, it gives the marginals that `backward` needs."""
        history, scores = [], out[:0]
        for _ in range(iterations):
            marginals = scores if len(scores) else np.empty_like(out)
            self._update(scores, marginals, False)
            scores = self.messages.send(marginals, remembers)
            history += [marginals] * remembers
        self._update(scores, out, True)
        return history

    def backward(self, history: list[Array], upstream: Array, out: Array) -> tuple[float, Array]:
        """From the slopes in z, write the logits', and give the sharpness's and the bias's."""
        np.copyto(out, upstream if self.valid.all() else np.where(self.valid, upstream, 0))
        slopes = out
        while history:
            marginals = history.pop()
            slopes = self.messages.send_back(marginals, slopes)
            self._run(_through_softmax, marginals, slopes, out)

        def finish(blocks: tuple[int, int], scratch: Array) -> Array:
            sums = np.zeros((len(out) + 1, 8 * len(RUN)), np.float32)
            _through_tempering(self.logits, self.rule, out, sums, blocks, scratch)
            return sums

        sums = np.hstack(on_blocks(out, self.n_threads, finish)).sum(1, np.float64)
        return float(sums[-1]), sums[:-1]

    def _update(self, messages: Array, out: Array, is_last: bool) -> None:
        self._run(_update, self.logits, self.valid, self.rule, messages, out, is_last)

    def _run(self, function: Callable[..., None], *arguments: object) -> None:
        on_blocks(self.logits, self.n_threads, lambda *share: function(*arguments, *share))
