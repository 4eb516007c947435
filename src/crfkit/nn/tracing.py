"""Whether compiled kernels can take part: by the user's choice, and by how PyTorch runs code."""

import torch

from crfkit.errors import InputError

OPERATOR_TAGS = (torch.Tag.cudagraph_unsafe,)  # Reading values waits for the device.


def checked_backend(backend: str) -> str:
    if backend not in ("auto", "torch"):
        raise InputError(f"backend must be auto or torch, not {backend!r}")
    return backend


def is_exporting() -> bool:
    return bool(torch.compiler.is_exporting() or torch.jit.is_tracing())


def is_forward_mode() -> bool:
    return bool(torch.autograd.forward_ad._current_level >= 0)


def is_traced() -> bool:
    """Whether tensors may have no values to hand to a kernel, or to check."""
    return is_exporting() or is_forward_mode() or torch._C._are_functorch_transforms_active()
