"""Which code answers a layer: the CPU's kernels, plain PyTorch, or Triton's kernels."""

import warnings
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from crfkit.errors import InputError, require

BACKENDS = ("auto", "torch", "triton")

PASSED_ON_A_GPU: set[str] = set()
"""Of "chain", "window" and "lattice", those that `benchmarks/gpu.py` has seen pass on hardware."""

_HAS_TRITON = find_spec("triton") is not None


def checked_backend(backend: str) -> str:
    if backend not in BACKENDS:
        raise InputError(f"backend must be auto, torch or triton, not {backend!r}")
    if backend == "triton":
        require("triton", "triton", 'backend="triton"')
    return backend


def uses_triton(backend: str, kernel: str, like: Tensor) -> bool:
    if backend == "auto":
        return kernel in PASSED_ON_A_GPU and like.is_cuda and _HAS_TRITON
    return backend == "triton"


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **constants: Any) -> None:
    """Run a Triton kernel on the device of its first argument."""
    device = arguments[0].device
    if device.type == "cuda":
        with torch.cuda.device(device):
            kernel[grid](*arguments, **constants)
    elif import_module("triton").knobs.runtime.interpret:
        # The interpreter is NumPy, which would warn of lanes that compute with -inf.
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            kernel[grid](*arguments, **constants)
    else:
        raise InputError(f'backend="triton" needs tensors on a CUDA device, not on {device}')


def power_of_two(size: int) -> int:
    return 1 << max(size - 1, 0).bit_length()


def opaque[**Arguments, Result](
    name: str, function: Callable[Arguments, Result], shapes: Callable[..., Result]
) -> Callable[Arguments, Result]:
    """A function of tensors that the compiler sees as one operator. Eager code skips that cost."""
    operator = torch.library.custom_op(f"crfkit::{name}", function, mutates_args=())
    operator.register_fake(shapes)

    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        chosen: Any = operator if torch.compiler.is_compiling() else function
        result: Result = chosen(*arguments, **options)
        return result

    return call


def applied(function: Any, *arguments: Any) -> Tensor:
    """`apply` of an autograd function, which has no type of its own."""
    result: Tensor = function.apply(*arguments)
    return result


def check_first_derivative() -> None:
    if not torch.compiler.is_compiling() and torch.is_grad_enabled():
        raise InputError('a second derivative needs ConvCRF with backend="torch"')
