"""Choosing a back end for a question, and joining it to autograd and to the compiler.

A question is "marginals", "entropy", "log_partition", or the name of a reduction for the loss.
A registered operator costs more than a small batch does, so only compiled code uses one. There it
hides the loop over time, which the compiler would unroll anew for each length.
"""

from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from crfkit.errors import InputError
from crfkit.nn.backends import applied, uses_triton
from crfkit.nn.chain import cpu, plain
from crfkit.nn.chain.inputs import MAX_FUSED_LABELS, REDUCTIONS, Chains
from crfkit.nn.tracing import OPERATOR_TAGS, is_exporting, is_traced

_NO_GRADIENTS = (None,) * (len(Chains._fields) - 4)
_CHAINS = (
    "Tensor emissions, Tensor transitions, Tensor start, Tensor end, "
    "Tensor? penalties, Tensor? mask, Tensor? labels"
)
_MISLEADING = "a score is too far below 0 to tell from -inf"


def _uses_kernels(backend: str, chains: Chains) -> bool:
    emissions = chains.emissions
    return (backend == "auto" and emissions.is_cpu) or emissions.numel() == 0


def _is_fused(backend: str, chains: Chains) -> bool:
    emissions = chains.emissions
    fits = backend == "triton" or emissions.shape[2] <= MAX_FUSED_LABELS
    return uses_triton(backend, "chain", emissions) and fits and emissions.numel() > 0


def _explain(question: str, chains: Chains, names: Sequence[str]) -> NoReturn:
    cpu.answer(question, chains, names, False)  # It finds the fault's place, and raises.
    raise InputError(_MISLEADING)


def _checked_answer(question: str, chains: Chains, names: Sequence[str]) -> Tensor:
    result, is_valid = plain.answer(question, chains)
    if not is_valid.all():
        _explain(question, chains, names)
    return result


def _paths(chains: Chains, backend: str, n: int | None, uniforms: Tensor | None) -> Tensor:
    if n is not None or _uses_kernels(backend, chains):
        return cpu.paths(chains, n, uniforms)
    labels, is_valid = plain.viterbi(chains)
    if not is_valid.all():
        return cpu.paths(chains, None, None)
    return labels


class _Kernels(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, request: tuple[str, Chains, Sequence[str]], *_: Tensor) -> Tensor:
        result, *ctx.of_sum = cpu.answer(*request, True)
        ctx.question = request[0]
        ctx.save_for_backward(*request[1])
        return result

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        if plain.is_needed_for(upstream):
            chains = Chains._make(ctx.saved_tensors)
            if chains.emissions.numel():
                return None, *plain.gradients(ctx.question, chains, upstream)
        if (weight := cpu.common_weight(ctx.question, upstream)) is None:
            return None, *cpu.gradients(ctx.question, Chains._make(ctx.saved_tensors), upstream)
        of_sum, ctx.of_sum = ctx.of_sum, None  # Given away uncopied, so a second call starts anew.
        of_sum = of_sum or cpu.answer(ctx.question, Chains._make(ctx.saved_tensors), (), True)[1:]
        return None, *(of_sum if weight == 1 else [part.mul_(weight) for part in of_sum])


@torch.library.custom_op(
    "crfkit::chain_answer",
    mutates_args=(),
    tags=OPERATOR_TAGS,
    schema=f"(str question, str backend, str names, bool with_gradients, {_CHAINS}) -> Tensor[]",
)
def _answer_operator(
    question: str, backend: str, names: str, with_gradients: bool, *tensors: Tensor | None
) -> list[Tensor]:
    chains = Chains._make(tensors)
    if _uses_kernels(backend, chains):
        return cpu.answer(question, chains, names.splitlines(), with_gradients)
    return [_checked_answer(question, chains, names.splitlines()).contiguous()]


@_answer_operator.register_fake
def _answer_shapes(
    question: str, backend: str, names: str, with_gradients: bool, *tensors: Tensor | None
) -> list[Tensor]:
    chains = Chains._make(tensors)
    like = chains.emissions
    n_axes = 3 if question == "marginals" else int(question not in REDUCTIONS or question == "none")
    dtype = plain.widest_float(like) if question == "log_partition" else like.dtype
    results = [like.new_empty(like.shape[:n_axes], dtype=dtype)]
    if with_gradients and question in cpu.WITH_GRADIENTS and _uses_kernels(backend, chains):
        results += [scores.new_empty(scores.shape) for scores in chains.scores]
    return results


@torch.library.custom_op(
    "crfkit::chain_gradients",
    mutates_args=(),
    tags=OPERATOR_TAGS,
    schema=f"(str question, str backend, Tensor upstream, Tensor[] of_sum, {_CHAINS}) -> Tensor[]",
)
def _gradient_operator(
    question: str, backend: str, upstream: Tensor, of_sum: list[Tensor], *tensors: Tensor | None
) -> list[Tensor]:
    chains = Chains._make(tensors)
    if of_sum and (weight := cpu.common_weight(question, upstream)) is not None:
        return [part * weight for part in of_sum]
    if _uses_kernels(backend, chains):
        return cpu.gradients(question, chains, upstream)
    return [gradient.contiguous() for gradient in plain.gradients(question, chains, upstream)]


@_gradient_operator.register_fake
def _gradient_shapes(*arguments: Any) -> list[Tensor]:
    return [scores.new_empty(scores.shape) for scores in Chains._make(arguments[4:]).scores]


def _save_operands(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    ctx.request = inputs[:2]
    ctx.mark_non_differentiable(*output[1:])
    ctx.save_for_backward(*inputs[4:], *output[1:])


def _operator_backward(ctx: Any, upstream: list[Tensor]) -> tuple[Tensor | None, ...]:
    saved = ctx.saved_tensors
    gradients = _gradient_operator(*ctx.request, upstream[0], list(saved[7:]), *saved[:7])
    return None, None, None, None, *gradients, *_NO_GRADIENTS


_answer_operator.register_autograd(_operator_backward, setup_context=_save_operands)


@torch.library.custom_op(
    "crfkit::chain_paths",
    mutates_args=(),
    tags=OPERATOR_TAGS,
    schema=f"(str backend, SymInt? n, Tensor? uniforms, {_CHAINS}) -> Tensor",
)
def _paths_operator(
    backend: str, n: int | None, uniforms: Tensor | None, *tensors: Tensor | None
) -> Tensor:
    return _paths(Chains._make(tensors), backend, n, uniforms).contiguous()


@_paths_operator.register_fake
def _paths_shape(backend: str, n: int | None, uniforms: Any, emissions: Tensor, *_: Any) -> Tensor:
    n_rows, length = emissions.shape[:2]
    shape = (n_rows, length) if n is None else (n_rows, n, length)
    return emissions.new_empty(shape, dtype=torch.int64)


def answer(question: str, chains: Chains, backend: str, names: Sequence[str]) -> Tensor:
    """A differentiable answer. log Z has the widest type of float, and the rest the scores'."""
    if is_traced():
        return plain.answer(question, chains)[0]
    needs_gradients = torch.is_grad_enabled() and any(x.requires_grad for x in chains.scores)
    # The gradient of marginals is plain PyTorch's, whose loop over time the compiler must not see.
    is_hidden = question == "marginals" and needs_gradients and torch.compiler.is_compiling()
    if _is_fused(backend, chains) and question != "entropy" and not is_hidden:
        from crfkit.nn.chain import fused

        result, summary = fused.answer(question, chains)
        if fused.is_at_fault(summary):
            _explain(question, chains, names)
    elif torch.compiler.is_compiling():
        request = question, backend, "\n".join(names), needs_gradients
        result = _answer_operator(*request, *chains)[0]
    elif not _uses_kernels(backend, chains):
        result = _checked_answer(question, chains, names)
    elif needs_gradients:
        result = applied(_Kernels, (question, chains, names), *chains.scores)
    else:
        result = cpu.answer(question, chains, names, False)[0]
    return result


def paths(
    chains: Chains, backend: str, n: int | None = None, uniforms: Tensor | None = None
) -> Tensor:
    """As `cpu.paths`. Only the best labelling has a plain path."""
    if n is None and is_traced():
        return plain.viterbi(chains)[0]
    if is_exporting() or torch._C._are_functorch_transforms_active():
        raise InputError("n-best lists and samples cannot be exported, nor made under torch.func")
    if n is None and _is_fused(backend, chains):
        from crfkit.nn.chain import fused

        path, summary = fused.viterbi(chains)
        return cpu.paths(chains, None, None) if fused.is_at_fault(summary) else path
    if torch.compiler.is_compiling():
        detached = [None if tensor is None else tensor.detach() for tensor in chains]
        labels: Tensor = _paths_operator(backend, n, uniforms, *detached)
        return labels
    return _paths(chains, backend, n, uniforms)
