"""The Triton kernels' tests and benchmarks on a GPU. It needs no network and no data.

python benchmarks/gpu.py [REPORT]
"""

import contextlib
import functools
import os
import subprocess
import sys
import time
from pathlib import Path

import conv_peer
import torch
import torchcrf
import triton
from measure import race, row
from sklearn.datasets import load_sample_image
from torch.nn import functional

import crfkit.nn

ROOT = Path(__file__).parents[1]
TEST_SECONDS = 330
BACKENDS = ("torch", "triton")


def start_tests(kernel):
    """In a process of its own, so that the three compile side by side and a fault spoils one."""
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        "tests/test_triton.py",
        "-k",
        kernel,
    ]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "cwd": ROOT}
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    return subprocess.Popen(["timeout", str(TEST_SECONDS), *command], env=environment, **options)


def measured(work, calls):
    """The peer's, plain PyTorch's and Triton's time, peak of memory, and first call."""

    def awaited(call):
        call()
        torch.cuda.synchronize()

    firsts, peaks, calls = [], [], [functools.partial(awaited, call) for call in calls]
    for call in calls:
        started, held = time.perf_counter(), torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        call()
        firsts.append(time.perf_counter() - started)
        peaks.append((torch.cuda.max_memory_allocated() - held) / 2**20)
    cells = [f"{ms:.3g} ms, {peak:,.0f} MiB" for ms, peak in zip(race(*calls), peaks, strict=True)]
    row(work, *[""] * (3 - len(cells)), *cells, f"{firsts[-1]:.1f} s")


def chain(shape):
    peer = torchcrf.CRF(shape[2], batch_first=True).cuda()
    layers = [crfkit.nn.CRF(shape[2], backend=backend).cuda() for backend in BACKENDS]
    for layer in layers:
        layer.load_state_dict(peer.state_dict())
    emissions = torch.randn(shape, device="cuda", requires_grad=True)
    labels = torch.randint(shape[2], shape[:2], device="cuda")
    lengths = torch.randint(shape[1] // 2, shape[1] + 1, (shape[0], 1))
    mask, models = (torch.arange(shape[1]) < lengths).cuda(), [peer, *layers]

    def step(model):
        model(emissions, labels, mask, "sum").backward()

    measured(f"loss and backward, {shape}", [functools.partial(step, m) for m in models])
    with torch.no_grad():
        measured(f"decode, {shape}", [functools.partial(m.decode, emissions, mask) for m in models])


def image(kind):
    picture = torch.tensor(load_sample_image("china.jpg")[:375, :500]).permute(2, 0, 1)[None]
    logits = functional.interpolate(3 * torch.randn(1, 21, 12, 16), (375, 500), mode="bilinear")
    models = [kind(21, backend=backend).cuda() for backend in BACKENDS]
    if kind is crfkit.nn.ConvCRF:
        models.insert(0, functools.partial(conv_peer.unfolded, models[0]))
    passes = [
        conv_peer.passes(model, logits.cuda(), picture.contiguous().cuda()) for model in models
    ]
    for name, calls in zip(("forward", "with backward"), zip(*passes, strict=True), strict=True):
        measured(f"{kind.__name__}, 500 x 375, 21 classes, {name}", calls)


def report():
    """Print it, and say whether all tests passed."""
    versions = f"PyTorch {torch.__version__}, Triton {triton.__version__}"
    print(f"# {torch.cuda.get_device_name()}, {versions}")
    selections = {
        "chain": "not (window or lattice)",
        "window": "window",
        "lattice": "lattice",
    }
    jobs = {kernel: start_tests(selection) for kernel, selection in selections.items()}
    for kernel, job in jobs.items():
        output = job.communicate()[0]
        print(
            f"\n## {kernel}: {'FAILED' if job.returncode else 'passed'}\n\n```\n{output}```",
            flush=True,
        )
    print("\n## Times, with the wait for the device\n")
    row("work", "peer", "plain PyTorch", "Triton", "Triton's first call")
    row(*["---"] * 5)
    torch.manual_seed(0)
    for shape in (32, 128, 9), (64, 512, 37):
        chain(shape)
    for kind in crfkit.nn.ConvCRF, crfkit.nn.DenseCRF:
        image(kind)
    return not any(job.returncode for job in jobs.values())


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("PyTorch sees no CUDA device.")
    path = Path(sys.argv[1] if sys.argv[1:] else "build/gpu-report.md")
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file, contextlib.redirect_stdout(file):
        has_passed = report()
    print(path.read_text())
    sys.exit(not has_passed)
