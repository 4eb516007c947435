"""The chain layer in plain PyTorch, for other devices, higher derivatives and export.

It works in log space, in float64 where that can be had. A score of -inf becomes a floor that no
legal path comes near, since autograd makes NaN of -inf less -inf. Nothing here raises: a row of
bad input gets NaN, or labels of SKIP.
"""

import math

import torch
from torch import Tensor

from crfkit.chain.packing import SKIP
from crfkit.nn.chain.inputs import Chains
from crfkit.nn.chain.scan import Step, check_example, scan
from crfkit.nn.tracing import is_exporting

# The floor, and the score below which a path must have touched it.
_FLOORS = {torch.float64: (-1e120, -1e110), torch.float32: (-1e30, -1e25)}


def kept_positions(chains: Chains) -> Tensor:
    if chains.mask is not None:
        return chains.mask.bool()
    if chains.labels is not None:
        return chains.labels != SKIP
    return torch.ones_like(chains.emissions[..., 0], dtype=torch.bool)


def widest_float(like: Tensor) -> torch.dtype:
    """Apple's GPUs have no float64, nor have many of the runtimes that take an exported graph."""
    return like.dtype if like.is_mps or is_exporting() else torch.float64


def reduced(losses: Tensor, kept: Tensor, reduction: str) -> Tensor:
    if reduction == "none":
        return losses
    if reduction == "token_mean":
        return losses.sum() / kept.sum().clamp(min=1)
    return losses.sum() / (max(len(losses), 1) if reduction == "mean" else 1)


class _Order:
    """Moves each row's unmasked positions to its front, and back."""

    def __init__(self, kept: Tensor) -> None:
        self.kept = kept
        counts, lengths = kept.long().cumsum(1), kept.long().sum(1, keepdim=True)
        positions = torch.arange(kept.shape[1], device=kept.device).expand_as(kept)
        self._slots = torch.where(kept, counts - 1, lengths + positions - counts)
        self.sources = torch.zeros_like(counts).scatter(1, self._slots, positions)
        self.is_live, self.has_next = positions < lengths, positions + 1 < lengths
        self.is_first, self.is_last = self.is_live & (positions == 0), positions + 1 == lengths

    def restore(self, values: Tensor, fill: int) -> Tensor:
        """(B, T, ...) in the caller's order."""
        return _select(values, self._slots, self.kept, fill)


def _select(values: Tensor, positions: Tensor, is_kept: Tensor, fill: int = 0) -> Tensor:
    """values[row, positions[row]], or `fill`, which also keeps NaN out of the gradient."""
    for _ in range(values.ndim - 2):
        positions, is_kept = positions[..., None], is_kept[..., None]
    return torch.where(is_kept, values.gather(1, positions.expand_as(values)), fill)


def _following(values: Tensor) -> Tensor:
    return torch.cat([values, values[:, :1]], 1)[:, 1:]


def path_scores(chains: Chains, labels: Tensor) -> Tensor:
    """(B, n): the scores of legal paths (B, n, T). A path of SKIP alone has the score 0."""
    dtype, order = widest_float(chains.emissions), _Order(kept_positions(chains))
    labels = _select(labels.transpose(1, 2).clamp(min=0), order.sources, order.is_live)
    rows = torch.arange(labels.shape[0], device=labels.device)[:, None, None]
    cell: tuple[Tensor, ...] = (labels, _following(labels))
    if chains.transitions.ndim > 2:
        cell = (rows, _following(order.sources)[..., None], *cell)
    terms = (
        (order.is_live, chains.emissions[rows, order.sources[..., None], labels]),
        (order.has_next, chains.transitions[cell]),
        (order.is_first, chains.start[labels]),
        (order.is_last, chains.end[labels]),
    )
    kept = [torch.where(is_taken[..., None], term.to(dtype), 0) for is_taken, term in terms]
    return torch.stack(kept).sum((0, 2))


def _sum_step(incoming: Tensor, matrix: Tensor, row: Tensor, _: Tensor) -> tuple[Tensor, Tensor]:
    prefixes = incoming + row
    return torch.logsumexp(prefixes.unsqueeze(2) + matrix, 1), prefixes


def _max_step(incoming: Tensor, matrix: Tensor, row: Tensor, _: Tensor) -> tuple[Tensor, Tensor]:
    prefixes = incoming + row
    return torch.max(prefixes.unsqueeze(2) + matrix, 1)[0], prefixes


def _back_step(
    after: Tensor, matrix: Tensor, row: Tensor, goes_on: Tensor
) -> tuple[Tensor, Tensor]:
    """The best label, given the one after it."""
    cells = after.reshape(-1, 1, 1).expand(-1, row.size(1), 1)
    column = matrix.expand(row.size(0), -1, -1).gather(2, cells).squeeze(2)
    label = torch.where(goes_on.unsqueeze(1), row + column, row).argmax(1)
    return label, label


def _marginal_step(
    after: Tensor, matrix: Tensor, row: Tensor, goes_on: Tensor
) -> tuple[Tensor, Tensor]:
    """p(y[t]), from p(y[t+1]) and p(y[t] | y[t+1])."""
    joint = torch.softmax(row.unsqueeze(2) + matrix, 1) * after.unsqueeze(1)
    marginals = torch.where(goes_on.unsqueeze(1), joint.sum(2), torch.softmax(row, 1))
    return marginals, marginals


def _entropy_step(before: Tensor, matrix: Tensor, row: Tensor, _: Tensor) -> tuple[Tensor, Tensor]:
    """The entropy of the labels before t + 1, for each label there."""
    log_shares = torch.log_softmax(row.unsqueeze(2) + matrix, 1)
    return (log_shares.exp() * (before.unsqueeze(2) - log_shares)).sum(1), before


class _Sweep:
    """The forward pass, on rows whose unmasked positions come first."""

    def __init__(self, chains: Chains, is_maximum: bool = False) -> None:
        check_example(chains.emissions)
        self.order = order = _Order(kept_positions(chains))
        dtype = widest_float(chains.emissions)
        floor, self._least = _FLOORS[dtype]
        emissions = _select(chains.emissions, order.sources, order.is_live).to(dtype)
        steps, start, end = (scores.to(dtype) for scores in chains.scores[1:])
        if steps.ndim > 2:
            steps = _select(steps, _following(order.sources), order.has_next)
        if chains.penalties is not None:
            penalties = chains.penalties.to(steps)
            steps, start, end = steps + penalties[:-2], start + penalties[-2], end + penalties[-1]
        # Each token's maximum is set aside, which spares float32 most of its rounding.
        peaks = emissions.detach().max(2)[0]
        self.shifts = torch.where(peaks == -math.inf, 0, peaks)
        emissions = emissions - self.shifts[..., None]
        emissions = emissions + torch.where(order.is_first[..., None], start, 0)
        emissions = emissions + torch.where(order.is_last[..., None], end, 0)
        self.emissions, self.steps = emissions.clamp(min=floor), steps.clamp(min=floor)
        step, nothing = _max_step if is_maximum else _sum_step, torch.zeros_like(emissions[:, 0])
        self.prefixes = self.scan(step, nothing, self.emissions)
        self.last = self.at_end(self.prefixes)
        self.is_valid = self.last.sum(1).isfinite() & (self.last.max(1)[0] > self._least)
        if chains.mask is not None and chains.mask.dtype.is_signed:
            self.is_valid = self.is_valid & (chains.mask >= 0).all(1)

    def scan(self, step: Step, carry: Tensor, rows: Tensor, is_backward: bool = False) -> Tensor:
        def by_time(values: Tensor) -> Tensor:
            return (values.flip(1) if is_backward else values).transpose(0, 1).contiguous()

        matrices = by_time(self.steps) if self.steps.ndim > 2 else self.steps
        outputs = scan(step, carry, matrices, by_time(rows), by_time(self.order.has_next))
        return (outputs.flip(0) if is_backward else outputs).transpose(0, 1)

    def at_end(self, values: Tensor) -> Tensor:
        return torch.where(self.order.is_last[..., None], values, 0).sum(1)

    def per_row(self, values: Tensor) -> Tensor:
        """0 for an empty row, and NaN for a bad one, in its gradient too."""
        factors = torch.where(self.is_valid, self.order.is_live[:, 0].to(values.dtype), math.nan)
        return values * factors

    def losses(self, gold: Tensor) -> Tensor:
        order, n_labels = self.order, self.emissions.shape[2]
        gold = _select(gold, order.sources, order.is_live)
        labels = gold.clamp(0, n_labels - 1)
        pairs = labels * n_labels + _following(labels)
        if self.steps.ndim > 2:
            steps = self.steps.flatten(2).gather(2, pairs[..., None])[..., 0]
        else:
            steps = self.steps.flatten()[pairs]
        nodes = self.emissions.gather(2, labels[..., None])[..., 0]
        score = (torch.where(order.is_live, nodes, 0) + torch.where(order.has_next, steps, 0)).sum(
            1
        )
        self.is_valid = self.is_valid & (labels == gold).all(1) & (score > self._least)
        return self.per_row(self.last.logsumexp(1) - score)


def answer(question: str, chains: Chains) -> tuple[Tensor, Tensor]:
    """The answer, and whether each row's input was valid."""
    sweep, dtype = _Sweep(chains), chains.emissions.dtype
    nothing = torch.zeros_like(sweep.last)
    if question == "log_partition":
        result = sweep.per_row(sweep.last.logsumexp(1) + sweep.shifts.sum(1))
    elif question == "marginals":
        marginals = sweep.scan(_marginal_step, nothing, sweep.prefixes, is_backward=True)
        factors = sweep.per_row(torch.ones_like(nothing[:, 0]))[:, None, None]
        result = sweep.order.restore(marginals * factors, 0).to(dtype)
    elif question == "entropy":
        before = sweep.at_end(sweep.scan(_entropy_step, nothing, sweep.prefixes))
        log_shares = sweep.last.log_softmax(1)
        result = sweep.per_row((log_shares.exp() * (before - log_shares)).sum(1)).to(dtype)
    else:
        assert chains.labels is not None
        result = reduced(sweep.losses(chains.labels), sweep.order.kept, question).to(dtype)
    return result, sweep.is_valid


def gradients(question: str, chains: Chains, upstream: Tensor) -> list[Tensor]:
    def of_scores(*scores: Tensor) -> Tensor:
        return answer(question, Chains._make([*scores, *chains[4:]]))[0]

    return list(torch.func.vjp(of_scores, *chains.scores)[1](upstream)[:4])


def is_needed_for(upstream: Tensor) -> bool:
    """Whether a higher derivative is to come, or this is many backward passes at once."""
    return torch.is_grad_enabled() or torch._C._functorch.is_legacy_batchedtensor(upstream)


def viterbi(chains: Chains) -> tuple[Tensor, Tensor]:
    """The best labels, and whether each row's input was valid."""
    sweep = _Sweep(
        Chains._make([*(x.detach() for x in chains.scores), *chains[4:]]), is_maximum=True
    )
    nothing = torch.zeros_like(sweep.order.sources[:, 0])
    labels = sweep.scan(_back_step, nothing, sweep.prefixes, is_backward=True)
    labels = torch.where(sweep.is_valid[:, None], labels, SKIP)
    return sweep.order.restore(labels, SKIP), sweep.is_valid
