"""The chain layer on Triton's kernels: one launch forward, and two or one on the way back."""

from typing import Any

import torch
from torch import Tensor

from crfkit.errors import InputError
from crfkit.nn.backends import launch, opaque, power_of_two
from crfkit.nn.chain import plain
from crfkit.nn.chain.inputs import MAX_FUSED_LABELS, Chains
from crfkit.nn.gpu import chain as kernels

_TILE = 4096  # Cells of the transitions that a program holds at once.
_FAULT = "crfkit.nn.CRF: a score is NaN or inf, a label or the mask is bad, or no path is legal"


def _constants(transitions: Tensor, has_blocks: bool = True) -> dict[str, Any]:
    width = max(power_of_two(transitions.shape[-1]), 2)
    block = min(width, _TILE // width)
    constants = {"IS_VARYING": transitions.ndim > 2, "WIDTH": width}
    if not has_blocks:
        return constants | {"num_warps": 1}
    return constants | {"BLOCK": block, "num_warps": max(1, block * width // 512)}


def _empty_sweep(emissions: Tensor, *_: Any) -> list[Tensor]:
    """`summary`, `before`, `incoming`, `previous` and `last`, as `gpu.chain` has them."""
    n_rows, length, n_labels = emissions.shape
    summary, before, incoming, last = (
        emissions.new_empty(shape, dtype=torch.float64)
        for shape in ((n_rows, 3), emissions.shape, emissions.shape, (n_rows, n_labels))
    )
    return [
        summary,
        before,
        incoming,
        emissions.new_empty((n_rows, length), dtype=torch.int32),
        last,
    ]


def _forward(
    emissions: Tensor,
    transitions: Tensor,
    start: Tensor,
    end: Tensor,
    mask: Tensor | None,
    labels: Tensor | None,
    is_maximum: bool,
) -> list[Tensor]:
    summary, *stored = sweep = _empty_sweep(emissions)
    if mask is not None:  # Triton reads bytes more surely than booleans.
        mask = mask.view(torch.uint8) if mask.dtype == torch.bool else mask
    inputs = _packed(emissions, transitions, start, end, mask, labels)
    n_rows, *sizes = emissions.shape
    constants = _constants(transitions) | {"IS_MAXIMUM": is_maximum}
    launch(kernels.forward, (n_rows,), *inputs, *stored, summary, *sizes, **constants)
    return sweep


def _packed(*tensors: Tensor | None) -> list[Tensor | None]:
    return [None if tensor is None else tensor.contiguous() for tensor in tensors]


def _empty_marginals(transitions: Tensor, sweep: list[Tensor]) -> Tensor:
    return transitions.new_empty(sweep[1].shape)


def _marginals(transitions: Tensor, sweep: list[Tensor]) -> Tensor:
    out = _empty_marginals(transitions, sweep)
    arguments = transitions.contiguous(), *sweep[1:], out, *out.shape[1:]
    launch(kernels.backward, (len(out),), *arguments, **_constants(transitions))
    return out


def _empty_gradients(transitions: Tensor, sweep: list[Tensor], *_: Any) -> list[Tensor]:
    shape = sweep[1].shape
    n_rows, n_labels = shape[0], shape[2]
    pairs = transitions.shape if transitions.ndim > 2 else (n_rows, n_labels, n_labels)
    return [transitions.new_empty(size) for size in (shape, pairs, (n_rows, 2, n_labels))]


def _gradients(
    transitions: Tensor, sweep: list[Tensor], labels: Tensor | None, weights: Tensor
) -> list[Tensor]:
    out, constants = _empty_gradients(transitions, sweep), _constants(transitions)
    n_rows, length, n_labels = out[0].shape
    steps, gold, upstream = _packed(transitions, labels, weights)
    inputs = steps, gold, *sweep[1:4], _marginals(transitions, sweep), upstream
    grid = n_rows, -(-n_labels // constants["BLOCK"])
    launch(kernels.gradients, grid, *inputs, *out, length, n_labels, **constants)
    return out


def _empty_path(_: Tensor, sweep: list[Tensor]) -> Tensor:
    return torch.empty_like(sweep[3], dtype=torch.int64)


def _backtrace(transitions: Tensor, sweep: list[Tensor]) -> Tensor:
    (_, before, _, previous, last), path = sweep, _empty_path(transitions, sweep)
    arguments = transitions.contiguous(), before, previous, last, path, *before.shape[1:]
    launch(kernels.backtrace, (len(path),), *arguments, **_constants(transitions, False))
    return path


forward = opaque("chain_forward", _forward, _empty_sweep)
marginals = opaque("chain_marginals", _marginals, _empty_marginals)
gradients = opaque("chain_counts", _gradients, _empty_gradients)
backtrace = opaque("chain_backtrace", _backtrace, _empty_path)


def _swept(chains: Chains, is_maximum: bool = False) -> tuple[Tensor, list[Tensor]]:
    """The transitions with their constraints, and the forward pass."""
    emissions, steps, start, end = (scores.detach() for scores in chains.scores)
    if emissions.shape[2] > MAX_FUSED_LABELS:
        raise InputError(
            f'backend="triton" takes up to {MAX_FUSED_LABELS} labels, not {emissions.shape[2]:,}'
        )
    if (penalties := chains.penalties) is not None:
        steps, start, end = steps + penalties[:-2], start + penalties[-2], end + penalties[-1]
    return steps, forward(emissions, steps, start, end, chains.mask, chains.labels, is_maximum)


def is_at_fault(summary: Tensor) -> bool:
    """The one wait for the device. Compiled code does not wait, and the device asserts instead."""
    flags = summary[:, 2].any()
    if torch.compiler.is_compiling():
        torch._assert_async(~flags, _FAULT)
        return False
    return bool(flags)


class _Values(torch.autograd.Function):
    """Each row's loss or, without labels, log Z."""

    @staticmethod
    def forward(ctx: Any, *tensors: Any) -> tuple[Tensor, Tensor]:
        steps, sweep = _swept(Chains._make(tensors))
        ctx.save_for_backward(*tensors, steps, *sweep)
        ctx.mark_non_differentiable(sweep[0])
        return sweep[0][:, 0].clone(), sweep[0]

    @staticmethod
    def backward(ctx: Any, upstream: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        chains, (steps, *sweep) = Chains._make(ctx.saved_tensors[:7]), ctx.saved_tensors[7:]
        if not torch.compiler.is_compiling() and plain.is_needed_for(upstream):
            question = "log_partition" if chains.labels is None else "none"
            weights = upstream if chains.labels is None else upstream.to(chains.emissions.dtype)
            return *plain.gradients(question, chains, weights), None, None, None
        nodes, edges, ends = gradients(steps, sweep, chains.labels, upstream)
        start, end = ends.sum(0).unbind()
        return nodes, edges if steps.ndim > 2 else edges.sum(0), start, end, None, None, None


class _Marginals(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *tensors: Any) -> tuple[Tensor, Tensor]:
        steps, sweep = _swept(Chains._make(tensors))
        ctx.save_for_backward(*tensors)
        ctx.mark_non_differentiable(sweep[0])
        return marginals(steps, sweep), sweep[0]

    @staticmethod
    def backward(ctx: Any, upstream: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        return (
            *plain.gradients("marginals", Chains._make(ctx.saved_tensors), upstream),
            None,
            None,
            None,
        )


def answer(question: str, chains: Chains) -> tuple[Tensor, Tensor]:
    """As `dispatch.answer`, but for the entropy; and the summary for `is_at_fault`."""
    function: Any = _Marginals if question == "marginals" else _Values
    values, summary = function.apply(*chains)
    if question not in ("marginals", "log_partition"):
        values = plain.reduced(values, summary[:, 1], question).to(chains.emissions.dtype)
    return values, summary


def viterbi(chains: Chains) -> tuple[Tensor, Tensor]:
    steps, sweep = _swept(chains, is_maximum=True)
    return backtrace(steps, sweep), sweep[0]
