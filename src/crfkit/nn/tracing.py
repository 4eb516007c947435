"""Whether compiled kernels can take part: by how PyTorch runs code."""

import torch

OPERATOR_TAGS = (torch.Tag.cudagraph_unsafe,)  # Reading values waits for the device.


def is_exporting() -> bool:
    # To PyTorch 2.11's compiler `is_exporting()` is always true. Later ones have no such flag.
    flag = getattr(torch.compiler, "_is_exporting_flag", None)
    return bool((torch.compiler.is_exporting() if flag is None else flag) or torch.jit.is_tracing())


def is_forward_mode() -> bool:
    return bool(torch.autograd.forward_ad._current_level >= 0)


def is_traced() -> bool:
    """Whether tensors may have no values to hand to a kernel, or to check."""
    return is_exporting() or is_forward_mode() or torch._C._are_functorch_transforms_active()
