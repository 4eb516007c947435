"""The Triton kernels, under the contracts of the other back ends.

They run in Triton's interpreter or, with TRITON_INTERPRET=0, on a GPU.
"""

import functools
import os
import subprocess
import sys

import pytest
import test_image_layers as images
import test_layer as chains
import test_layer_in_pytorch as machinery
import torch
from conftest import ROOT
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import cross_entropy
from torch.testing import assert_close
from torch.utils._pytree import tree_map_only

from crfkit import InputError
from crfkit.nn import CRF, ConvCRF, DenseCRF, backends
from crfkit.nn.chain import dispatch as chain_dispatch
from crfkit.nn.image import dispatch as image_dispatch

pytest.importorskip("triton")
IS_ON_GPU = os.environ["TRITON_INTERPRET"] == "0"
EXAMPLES = settings(max_examples=60 if IS_ON_GPU else 10)
on_a_gpu = pytest.mark.skipif(not IS_ON_GPU, reason="it needs a GPU")
KINDS = {
    "window": functools.partial(ConvCRF, window=3, pool=2, iterations=2),
    "lattice": functools.partial(DenseCRF, iterations=2),
}


@pytest.fixture
def backend(monkeypatch):
    """The contracts make their tensors on the CPU, so with a GPU each call goes there and back."""

    def moved(function):
        def call(*arguments):
            if "auto" in [x for x in arguments if isinstance(x, str)]:
                return function(*arguments)
            return function(*tree_map_only(torch.Tensor, torch.Tensor.cuda, arguments)).cpu()

        return call

    if IS_ON_GPU:
        for module, name in (
            (chain_dispatch, "answer"),
            (chain_dispatch, "paths"),
            (image_dispatch, "refine"),
        ):
            monkeypatch.setattr(module, name, moved(getattr(module, name)))
    torch.manual_seed(0)
    yield "triton"
    torch.compiler.reset()


@pytest.fixture(params=KINDS)
def make(request, backend):
    return functools.partial(KINDS[request.param], backend=backend)


@pytest.mark.parametrize(
    "contract",
    [
        chains.test_loss,
        chains.test_partial_labels,
        chains.test_log_partition_marginals_and_entropy,
        chains.test_decode_and_nbest,
    ],
    ids=lambda test: test.__name__,
)
@pytest.mark.parametrize("asked", ["triton", *["torch"] * IS_ON_GPU])
@EXAMPLES
@chains.cases
def test_chain_against_enumeration(backend, asked, contract, seed, dtype, regime, is_varying):
    contract.hypothesis.inner_test(asked, seed, dtype, regime, is_varying)


@pytest.mark.parametrize(
    "shape",
    [(3, 17, 9), (2, 6, 73), (1, 3, 512), (4, 2, 1), *[(64, 512, 37), (8, 400, 73)] * IS_ON_GPU],
)
def test_chain_against_pytorch_crf(backend, shape):
    chains.test_agrees_with_pytorch_crf_and_loads_its_checkpoint(backend, shape)


test_chain_underflow = chains.test_a_path_that_underflows_and_wins_later_is_found
test_chain_tiny_marginal = chains.test_the_log_of_a_tiny_marginal_has_the_right_gradient
test_chain_masks = chains.test_a_mask_of_any_type
test_chain_memory_order = chains.test_any_memory_order
test_chain_shared_transitions = chains.test_transitions_by_position_may_be_shared_by_the_rows
test_chain_empty = chains.test_empty_batches
test_chain_bad_scores = chains.test_bad_scores_are_placed
test_chain_no_allowed_label = chains.test_a_position_with_no_allowed_label_is_placed
test_chain_lowest_float = chains.test_a_position_of_the_lowest_float_changes_no_probability
test_chain_lowest_transition = chains.test_the_lowest_float_as_a_transition_leaves_gradients_finite


@pytest.mark.parametrize("label", [5, -1, 2**32, -(2**62), 2])
def test_chain_refuses_a_label_out_of_range_or_out_of_place(backend, label):
    layer = CRF(label_names=chains.BIO, backend=backend)
    with pytest.raises(InputError, match="row 1, position 1"):
        layer(torch.zeros(2, 3, 5), torch.tensor([[0, 1, 2], [0, label, 0]]))


def test_chain_has_a_second_derivative(backend):
    layer, emissions = chains.randomised(CRF(3)), torch.randn(2, 4, 3, requires_grad=True)
    results = []
    for layer.backend in "auto", backend:
        loss = layer(emissions, torch.ones(2, 4, dtype=int))
        (slope,) = torch.autograd.grad(loss, emissions, create_graph=True)
        results.append(torch.autograd.grad(slope.square().sum(), layer.transitions))
    assert_close(*results)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_chain_in_half_precision(backend, dtype):
    machinery.test_half_precision_is_widened(backend, dtype)


def test_chain_compiles_whole(backend, monkeypatch):
    monkeypatch.undo()
    device = "cuda" if IS_ON_GPU else "cpu"
    model, (features, labels, mask) = (
        machinery.Model(backend).to(device),
        (x.to(device) for x in machinery.example()),
    )

    def answers(labels):
        emissions = model.linear(features)
        return model.crf(emissions, labels, mask), model.crf.decode(emissions, mask)

    compiled = torch.compile(
        answers, fullgraph=True, backend="inductor" if IS_ON_GPU else "aot_eager"
    )
    results = (function(labels) for function in (compiled, answers))
    assert_close(*((machinery.with_gradients(loss, model), path) for loss, path in results))
    if not IS_ON_GPU:  # There, a failed assertion would end the process's use of the device.
        with pytest.raises(RuntimeError, match="a label or the mask is bad"):
            compiled(labels + 1000)


@pytest.mark.parametrize("length", [2, 20])
def test_chain_takes_a_fixed_number_of_launches(backend, length, monkeypatch):
    from crfkit.nn.chain import fused

    names = []

    def counted(kernel, *arguments, **constants):
        names.append(kernel.fn.__name__)
        backends.launch(kernel, *arguments, **constants)

    monkeypatch.setattr(fused, "launch", counted)
    layer, emissions = CRF(3, backend=backend), torch.randn(1, length, 3)
    layer(emissions, layer.decode(emissions)).backward()
    assert names == ["forward", "backtrace", "forward", "backward", "gradients"]


@on_a_gpu
def test_chain_waits_for_the_device_once():
    model, inputs = machinery.Model("triton").cuda(), [x.cuda() for x in machinery.example()]
    model(*inputs).backward()
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with pytest.warns(UserWarning, match="synchronizing") as waits:
            model(*inputs).backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len(waits) == 1


def test_chain_refuses_too_many_labels(backend):
    with pytest.raises(InputError, match="up to 512 labels"):
        CRF(513, backend=backend).decode(torch.zeros(1, 1, 513))


@settings(EXAMPLES, max_examples=20 if IS_ON_GPU else 5)
@given(st.data())
def test_window_against_explicit_matrices(backend, data):
    images.test_a_window_gives_the_exact_values_and_gradients.hypothesis.inner_test(backend, data)


@pytest.mark.parametrize("shape", [(13, 18), (4, 5, 6), *[(200, 300)] * IS_ON_GPU])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("asked", ["triton", "torch"])
def test_against_the_cpu_s_kernels(backend, kind, asked, shape):
    layer = images.jittered(
        KINDS[kind](3, value_range=(0, 255), **images.GENTLE | {"iterations": 2})
    )
    logits, image, truth = images.batch(shape, range(2))
    inputs, valid = (
        (logits.requires_grad_(), image.float().requires_grad_()),
        torch.rand(truth.shape) < 0.9,
    )
    results = []
    for layer.backend in "auto", asked:
        scores = layer(*inputs, valid)
        results.append([scores, *images.gradients(cross_entropy(scores, truth), layer, *inputs)])
    names = ["scores", *dict(layer.named_parameters()), "logits", "image"]
    for name, expected, found in zip(names, *results, strict=True):
        # On a lattice these slopes are estimates, which the CPU makes once for all iterations.
        is_estimate = kind == "lattice" and ("sigma" in name or name == "image")
        assert (found - expected).norm() <= (0.2 if is_estimate else 1e-3) * expected.norm(), name


def test_saturated_logits_on_one_pixel(make):
    images.test_constant_images_and_saturated_logits_give_finite_gradients(make, (1, 1))


test_no_images = images.test_no_images_and_no_iterations
test_bad_tensors = images.test_bad_tensors_are_explained


def test_compiled_image_layers_agree(make, monkeypatch):
    monkeypatch.undo()
    layer, (logits, image, truth) = make(3, iterations=1), images.batch((6, 8))
    device = "cuda" if IS_ON_GPU else "cpu"
    layer, logits, image, truth = (x.to(device) for x in (layer, logits, image, truth))
    compiled = torch.compile(layer, fullgraph=images.is_one_graph(layer), backend="aot_eager")
    losses = (cross_entropy(f(logits, image), truth) for f in (compiled, layer))
    assert_close(*((loss, *images.gradients(loss, layer)) for loss in losses))


def test_auto_picks_only_what_has_passed_on_a_gpu(monkeypatch):
    with torch._subclasses.FakeTensorMode():
        on_gpu = torch.empty(1, device="cuda")
    monkeypatch.setattr(backends, "PASSED_ON_A_GPU", {"window"})
    picks = [backends.uses_triton("auto", name, on_gpu) for name in ("chain", "window")]
    assert picks == [False, True]
    assert not backends.uses_triton("auto", "window", torch.empty(1))


@pytest.mark.skipif(IS_ON_GPU, reason="the other tests compile them for this GPU")
def test_every_kernel_compiles_for_ampere_and_hopper(tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    script = ROOT / "tests" / "compile_kernels.py"
    done = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    kernels = "forward", "backward", "gradients", "backtrace", "gather", "pair", "product"
    assert set(done.stdout.splitlines()) == {f"{k} sm_{n}" for k in kernels for n in (80, 90)}
