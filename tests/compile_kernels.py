"""Compile, with no GPU, each launch that the layers make. Arguments are specialised as on one."""

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import create_function_from_signature

from crfkit.nn import CRF, ConvCRF, DenseCRF
from crfkit.nn.chain import fused as chain
from crfkit.nn.image import fused as window
from crfkit.nn.image import lattice


def compile_instead(kernel, grid, *arguments, **constants):
    for capability in 80, 90:
        target = GPUTarget("cuda", capability, 32)
        backend = make_backend(target)
        bind = create_function_from_signature(kernel.signature, kernel.params, backend)
        packed = kernel._pack_args(backend, constants, *bind(*arguments, **constants))
        options, *specialised = packed
        source = ASTSource(kernel, *specialised)
        assert triton.compile(source, target, options.__dict__).asm["cubin"]
        print(kernel.__name__, f"sm_{capability}")


if __name__ == "__main__":
    chain.launch = window.launch = lattice.launch = compile_instead
    chain.is_at_fault = lambda summary: False  # No kernel has filled it in.
    for shape, dtype, is_varying in (
        ((2, 16, 9), torch.float32, False),
        ((2, 3, 512), torch.float32, False),
        ((1, 1, 1), torch.float32, False),  # Triton makes a constant of any 1.
        ((2, 5, 37), torch.float64, True),
    ):
        layer, emissions = (
            CRF(shape[2], backend="triton").to(dtype),
            torch.zeros(shape, dtype=dtype),
        )
        labels = torch.zeros(shape[:2], dtype=int)
        extra = torch.zeros(shape[1] - 1, shape[2], shape[2], dtype=dtype) if is_varying else None
        layer(emissions, labels, labels == 0, transitions=extra).backward()
        layer.decode(emissions, transitions=extra)
        if is_varying:
            layer.log_partition(emissions, labels + 1).sum().backward()
    for kind in ConvCRF, DenseCRF:
        layer = kind(21, backend="triton", iterations=1)
        layer(torch.zeros(1, 21, 12, 20), 255 * torch.rand(1, 3, 12, 20)).sum().backward()
