"""Choosing a back end for an image layer, and joining the kernels to autograd and the compiler."""

import itertools
from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor

from crfkit.errors import InputError
from crfkit.models.dense.backpropagation import Refinement
from crfkit.nn.backends import applied, check_first_derivative, uses_triton
from crfkit.nn.image import cpu, plain
from crfkit.nn.image.inputs import Field, parse_setup
from crfkit.nn.tracing import OPERATOR_TAGS, is_traced

_IMAGE = Field._fields.index("image")
_SCHEMA = ", ".join([*(f"Tensor {name}" for name in Field._fields[:-1]), "Tensor? mask, str setup"])


def _forward(
    arguments: Sequence[Any], remembers: bool, learns_image: bool = False
) -> tuple[Tensor, list[Refinement]]:
    """`arguments` are a `Field`'s tensors, and then the setup."""
    return cpu.forward(
        Field._make(arguments[:-1]), parse_setup(arguments[-1]), remembers, learns_image
    )


def _wanted(ctx: Any, gradients: list[Tensor]) -> tuple[Tensor | None, ...]:
    pairs = itertools.zip_longest(ctx.needs_input_grad, gradients)
    return tuple(gradient if is_needed else None for is_needed, gradient in pairs)


def _save_operands(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    *field, ctx.setup = inputs
    ctx.save_for_backward(*field)


class _Kernels(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        result, ctx.remembered = _forward(arguments, True, ctx.needs_input_grad[_IMAGE])
        _save_operands(ctx, arguments, result)
        return result

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        check_first_derivative()
        field = Field._make(ctx.saved_tensors)
        remembered, ctx.remembered = ctx.remembered, None  # It serves once.
        remembered = (
            remembered or _forward([*field, ctx.setup], True, ctx.needs_input_grad[_IMAGE])[1]
        )
        return _wanted(ctx, cpu.backward(field, remembered, upstream))


@torch.library.custom_op(
    "crfkit::refine", mutates_args=(), tags=OPERATOR_TAGS, schema=f"({_SCHEMA}) -> Tensor"
)
def _refine_operator(*arguments: Any) -> Tensor:
    return _forward(arguments, False)[0]


@torch.library.custom_op(
    "crfkit::refine_gradients",
    mutates_args=(),
    tags=OPERATOR_TAGS,
    schema=f"(Tensor upstream, bool learns_image, {_SCHEMA}) -> Tensor[]",
)
def _gradient_operator(upstream: Tensor, learns_image: bool, *arguments: Any) -> list[Tensor]:
    """A graph holds only tensors, and so no lattice: this runs the forward pass again."""
    remembered = _forward(arguments, True, learns_image)[1]
    return cpu.backward(Field._make(arguments[:-1]), remembered, upstream)


@_refine_operator.register_fake
def _refined_shape(logits: Tensor, *_: Any) -> Tensor:
    return logits.new_empty(logits.shape)


@_gradient_operator.register_fake
def _gradient_shapes(_: Tensor, __: bool, *arguments: Any) -> list[Tensor]:
    return [
        x.new_empty(x.shape, dtype=x.dtype if x.is_floating_point() else torch.float32)
        for x in arguments[:-2]
    ]


def _operator_backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
    learns_image = ctx.needs_input_grad[_IMAGE]
    return _wanted(ctx, _gradient_operator(upstream, learns_image, *ctx.saved_tensors, ctx.setup))


_refine_operator.register_autograd(_operator_backward, setup_context=_save_operands)


def _uses_kernels(logits: Tensor, has_window: bool, is_fused: bool) -> bool:
    """Whether the CPU's kernels answer, if the choice is left open."""
    if has_window:
        return logits.is_cpu and logits.dtype == torch.float32
    # A lattice's size depends on the values, so only the CPU's operator compiles whole.
    return not logits.is_cuda or (torch.compiler.is_compiling() and not is_fused)


def refine(field: Field, setup: str, backend: str) -> Tensor:
    has_window, arguments = bool(parse_setup(setup).window), (*field, setup)
    if is_traced():
        if has_window:
            return plain.refine(field, setup, False)
        raise InputError("DenseCRF's lattice cannot be exported or transformed, but ConvCRF can")
    is_fused = uses_triton(backend, "window" if has_window else "lattice", field.logits)
    uses_kernels = backend == "auto" and _uses_kernels(field.logits, has_window, is_fused)
    if torch.compiler.is_compiling():
        if uses_kernels:
            return cast(Tensor, _refine_operator(*arguments))
        in_tensors = plain.refine if has_window else torch.compiler.disable(plain.refine)
        return in_tensors(field, setup, is_fused)
    if not uses_kernels:
        if not plain.is_sound(field):
            _forward(arguments, False)  # It finds the fault's place, and raises.
        return plain.refine(field, setup, is_fused)
    if torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in field):
        return applied(_Kernels, *arguments)
    return _forward(arguments, False)[0]
