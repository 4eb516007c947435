"""A loop over time that autograd can afford, and that exports with a dynamic length."""

import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from crfkit.errors import InputError
from crfkit.nn.tracing import is_exporting, is_forward_mode

type Step = Callable[[Tensor, Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]

_KEPT_VALUES = 1 << 22  # Of the steps' (B, K, K) terms, the most that autograd may hold at once.


def check_example(emissions: Tensor) -> None:
    """Broadcasting would quietly fix a dynamic axis whose example has the size 1."""
    if not is_exporting() or torch.jit.is_tracing():
        return
    from torch.fx.experimental.symbolic_shapes import has_static_value

    if any(not has_static_value(size) and size == 1 for size in emissions.shape[:2]):
        raise InputError(
            "to export a dynamic axis, give an example of 2 or more rows and positions"
        )


def scan(step: Step, carry: Tensor, matrices: Tensor, rows: Tensor, flags: Tensor) -> Tensor:
    """Stack the outputs of `carry, output = step(carry, matrix, row, flag)` over the first axis.

    `matrices` may be a single (K, K) that all steps share.
    """
    if is_exporting():
        return _exported(step, carry, matrices, rows, flags)

    def run(carry: Tensor, matrices: Tensor, rows: Tensor, flags: Tensor) -> tuple[Tensor, Tensor]:
        outputs = []
        each = itertools.repeat(matrices) if matrices.ndim == 2 else matrices.unbind()
        for matrix, row, flag in zip(each, rows.unbind(), flags.unbind(), strict=False):
            carry, output = step(carry, matrix, row, flag)
            outputs.append(output)
        return carry, torch.stack(outputs)

    size = max(1, _KEPT_VALUES // max(1, rows.shape[1] * matrices.shape[-1] ** 2))
    if size >= len(rows) or is_forward_mode():
        return run(carry, matrices, rows, flags)[1]
    pieces = []
    each = itertools.repeat(matrices) if matrices.ndim == 2 else matrices.split(size)
    for part in zip(each, rows.split(size), flags.split(size), strict=False):
        carry, outputs = _Recomputed.apply(run, carry, *part)
        pieces.append(outputs)
    return torch.cat(pieces)


class _Recomputed(torch.autograd.Function):
    """A run of steps that keeps only its inputs.

    `torch.utils.checkpoint` does that with hooks, which `torch.func` and custom operators refuse.
    """

    generate_vmap_rule = True

    @staticmethod
    def forward(run: Step, *tensors: Tensor) -> tuple[Tensor, Tensor]:
        return run(*tensors)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.run = inputs[0]
        ctx.save_for_backward(*inputs[1:])

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        *scores, flags = ctx.saved_tensors
        pull_back = torch.func.vjp(lambda *scores: ctx.run(*scores, flags), *scores)[1]
        return None, *pull_back(upstream), None


def _exported(step: Step, carry: Tensor, matrices: Tensor, rows: Tensor, flags: Tensor) -> Tensor:
    """Either exporter would unroll a Python loop, and so fix the length."""
    if matrices.ndim == 2:
        matrices = matrices.expand(rows.shape[0], -1, -1)

    def loop(carry: Tensor, matrices: Tensor, rows: Tensor, flags: Tensor) -> Tensor:
        outputs = []
        for t in range(rows.size(0)):
            carry, output = step(carry, matrices[t], rows[t], flags[t])
            outputs.append(output)
        return torch.stack(outputs)

    def unaliased(carry: Tensor, inputs: tuple[Tensor, Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        carry, output = step(carry, *inputs)
        return carry, output.clone()

    if torch.jit.is_tracing():
        outputs: Tensor = torch.jit.script_if_tracing(loop)(carry, matrices, rows, flags)
    else:
        from torch._higher_order_ops import scan as scan_operator

        if torch.onnx.is_in_onnx_export():  # It cannot convert a scan that has a backward pass.
            carry, matrices, rows = carry.detach(), matrices.detach(), rows.detach()
        outputs = scan_operator(unaliased, carry, (matrices, rows, flags))[1]
    return outputs
