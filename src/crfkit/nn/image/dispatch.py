"""Choosing a back end for an image layer, and joining the kernels to autograd and the compiler."""

import ast
from typing import Any

import torch
from torch import Tensor

from crfkit.errors import InputError
from crfkit.nn.image import cpu, plain
from crfkit.nn.image.inputs import Field, Setup
from crfkit.nn.tracing import OPERATOR_TAGS, is_traced

# The setup is the text of a tuple, since operators treat empty lists as lists of tensors.
_SCHEMA = ", ".join([*(f"Tensor {name}" for name in Field._fields[:-1]), "Tensor? mask, str setup"])


def _unpacked(arguments: tuple[Any, ...]) -> tuple[Field, Setup]:
    return Field._make(arguments[:-1]), Setup._make(ast.literal_eval(arguments[-1]))


def _wanted(ctx: Any, gradients: list[Tensor], first: int) -> list[Tensor | None]:
    return [x if ctx.needs_input_grad[i] else None for i, x in enumerate(gradients, first)]


class _Kernels(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, setup: Setup, *tensors: Tensor | None) -> Tensor:
        result, ctx.remembered = cpu.forward(Field._make(tensors), setup, True)
        ctx.setup = setup
        ctx.save_for_backward(*tensors)
        return result

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise InputError('a second derivative needs ConvCRF with backend="torch"')
        field = Field._make(ctx.saved_tensors)
        remembered, ctx.remembered = ctx.remembered, None  # It serves once.
        remembered = remembered or cpu.forward(field, ctx.setup, True)[1]
        return None, *_wanted(ctx, cpu.backward(field, remembered, upstream), 1), None


@torch.library.custom_op(
    "crfkit::refine", mutates_args=(), tags=OPERATOR_TAGS, schema=f"({_SCHEMA}) -> Tensor"
)
def _refine_operator(*arguments: Any) -> Tensor:
    return cpu.forward(*_unpacked(arguments), False)[0]


@torch.library.custom_op(
    "crfkit::refine_gradients",
    mutates_args=(),
    tags=OPERATOR_TAGS,
    schema=f"(Tensor upstream, {_SCHEMA}) -> Tensor[]",
)
def _gradient_operator(upstream: Tensor, *arguments: Any) -> list[Tensor]:
    """A graph holds only tensors, and so no lattice: this runs the forward pass again."""
    field, setup = _unpacked(arguments)
    return cpu.backward(field, cpu.forward(field, setup, True)[1], upstream)


@_refine_operator.register_fake
def _refined_shape(logits: Tensor, *_: Any) -> Tensor:
    return logits.new_empty(logits.shape)


@_gradient_operator.register_fake
def _gradient_shapes(_: Tensor, *arguments: Any) -> list[Tensor]:
    return [
        x.new_empty(x.shape, dtype=x.dtype if x.is_floating_point() else torch.float32)
        for x in arguments[:-2]
    ]


def _save_operands(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    *field, ctx.setup = inputs
    ctx.save_for_backward(*field)


def _operator_backward(ctx: Any, upstream: Tensor) -> tuple[Any, ...]:
    gradients = _gradient_operator(upstream, *ctx.saved_tensors, ctx.setup)
    return *_wanted(ctx, gradients, 0), None, None


_refine_operator.register_autograd(_operator_backward, setup_context=_save_operands)


def refine(field: Field, setup: Setup, backend: str) -> Tensor:
    logits = field.logits
    suits_kernels = backend == "auto" and logits.is_cpu and logits.dtype == torch.float32
    if setup.window and (is_traced() or not suits_kernels):
        result = plain.refine(field, setup)
        if not (is_traced() or torch.compiler.is_compiling()) and not plain.is_sound(field):
            cpu.forward(
                field, setup._replace(iterations=0), False
            )  # It finds the place, and raises.
        return result
    if is_traced():
        raise InputError("DenseCRF's lattice cannot be exported or transformed, but ConvCRF can")
    if torch.compiler.is_compiling():
        result = _refine_operator(*field, repr(tuple(setup)))
    elif torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in field):
        result = _Kernels.apply(setup, *field)  # type: ignore[no-untyped-call]
    else:
        result = cpu.forward(field, setup, False)[0]
    return result
