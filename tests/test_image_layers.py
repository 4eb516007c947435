"""`crfkit.nn.DenseCRF` and `ConvCRF`, against explicit matrices and finite differences."""

import functools
import subprocess
import sys

import naive_image_layer
import numpy as np
import onnxruntime
import pytest
import torch
from conftest import ROOT, make_scene
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import cross_entropy, pad
from torch.testing import assert_close

import crfkit
from crfkit import InputError
from crfkit.nn import ConvCRF, DenseCRF

GENTLE = {"w1": 2, "w2": 1, "w3": -1, "sigma_alpha": 9, "sigma_beta": 10, "sigma_gamma": 1.5}
GENTLE |= {"sigma_delta": 10, "iterations": 3}
KINDS = {
    "dense": DenseCRF,
    "conv": functools.partial(ConvCRF, window=5, pool=2),
    "dense in tensors": functools.partial(DenseCRF, backend="torch"),
    "plain": functools.partial(ConvCRF, window=5, pool=2, backend="torch"),
}


@pytest.fixture(params=KINDS)
def make(request):
    torch.manual_seed(0)
    return KINDS[request.param]


def batch(shape=(24, 32), seeds=(0,)):
    """(logits, images, truths)"""
    images, probabilities, truths = map(
        np.stack, zip(*(make_scene(shape, seed=s) for s in seeds), strict=True)
    )
    return (
        torch.tensor(probabilities).log(),
        torch.tensor(images).movedim(-1, 1),
        torch.tensor(truths),
    )


def is_one_graph(layer):
    return isinstance(layer, ConvCRF) or layer.backend == "auto"


def jittered(layer):
    with torch.no_grad():
        for value in layer.parameters():
            value += 0.2 * torch.randn_like(value)
    return layer


def gradients(loss, layer, *inputs):
    return torch.autograd.grad(loss, [*layer.parameters(), *inputs])


def exactly(layer, logits, image, valid, stencil=None, spacing=1.0):
    values = {name: value.double() for name, value in layer.named_parameters()}
    inputs = logits[0].double(), image[0].double(), valid[0]
    return naive_image_layer.refine(values, *inputs, layer.iterations, stencil, spacing)[None]


@pytest.mark.parametrize("backend", ["auto", "torch"])
@settings(max_examples=40)
@given(st.data())
def test_a_window_gives_the_exact_values_and_gradients(backend, data):
    def per_axis(choices):
        return [data.draw(st.sampled_from(choices)) for _ in range(n_axes)]

    torch.manual_seed(data.draw(st.integers(0, 1000)))
    n_axes, n_classes, n_bands = (
        data.draw(st.sampled_from(x)) for x in ([2, 3], [2, 5, 21], [1, 3, 6])
    )
    shape, spacing = per_axis([1, 4, 7, 9]), per_axis([1.0, 2.5])
    stencil = per_axis([1, 3, 5]), per_axis([1, 2, 3]), per_axis([1, 2])
    options = dict(zip(["window", "pool", "dilation"], stencil, strict=True))
    options |= GENTLE | {"sigma_beta": [60] * n_bands, "value_range": (0, 255), "spacing": spacing}
    layer = jittered(ConvCRF(n_classes, backend=backend, **options))
    valid = torch.rand(1, *shape) < data.draw(st.sampled_from([0.5, 1]))
    valid.view(-1)[0] = True
    logits, image = (
        values.masked_fill(~valid, torch.nan).requires_grad_()
        for values in (torch.randn(1, n_classes, *shape), 255 * torch.rand(1, n_bands, *shape))
    )
    found, expected = (
        layer(logits, image, valid),
        exactly(layer, logits, image, valid, stencil, spacing),
    )
    assert_close(found.double(), expected, rtol=1e-4, atol=1e-4)
    weights = torch.randn(found.shape)
    pair = (gradients((x * weights).sum(), layer, logits, image) for x in (found, expected))
    assert_close(*pair, rtol=1e-3, atol=1e-3)


def test_the_oracle_and_the_plain_path_match_finite_differences():
    torch.manual_seed(0)
    layer = jittered(ConvCRF(3, window=9, pool=1, value_range=(0, 255), **GENTLE)).double()
    names, valid = [name for name, _ in layer.named_parameters()], torch.ones(4, 5, dtype=bool)
    inputs = torch.randn(1, 3, 4, 5), 30 * torch.rand(1, 2, 4, 5), *layer.parameters()
    inputs = [x.detach().double().requires_grad_() for x in inputs]

    def plain(logits, image, *values):
        return torch.func.functional_call(
            layer, dict(zip(names, values, strict=True)), (logits, image)
        )

    def all_pairs(logits, image, *values):
        return naive_image_layer.refine(
            dict(zip(names, values, strict=True)), logits[0], image[0], valid, 3
        )

    assert_close(plain(*inputs)[0], all_pairs(*inputs))
    assert torch.autograd.gradcheck(all_pairs, inputs, fast_mode=True)
    assert torch.autograd.gradcheck(plain, inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(plain, inputs, fast_mode=True)


@pytest.mark.parametrize("shape", [(24, 32), (8, 10, 11)])
@pytest.mark.parametrize("backend", ["auto", "torch"])
def test_the_lattice_s_gradients_are_close_to_those_of_all_pairs(shape, backend):
    layer, pairs = DenseCRF(3, value_range=(0, 255), backend=backend, **GENTLE), []
    for seed in range(4):
        logits, image, truth = batch(shape, [seed])
        logits, image = logits.requires_grad_(), image.float().requires_grad_()
        valid = torch.rand(truth.shape, generator=torch.manual_seed(seed)) < 0.9
        results = layer(logits, image, valid), exactly(layer, logits, image, valid)
        pairs.append([gradients(cross_entropy(x, truth), layer, logits, image) for x in results])
    names = [name for name, _ in layer.named_parameters()]
    for index, name in enumerate([*names, "logits", "image"]):
        found, expected = (torch.stack([pair[side][index] for pair in pairs]) for side in (0, 1))
        limit = 0.4 if "sigma" in name or name == "image" else 0.15
        assert (found - expected).norm() < limit * expected.norm(), name


@pytest.mark.parametrize("n_classes", [3, 8, 70])
def test_the_lattice_s_other_gradients_are_exactly_its_own(n_classes):
    torch.manual_seed(0)
    layer, (_, image, truth) = jittered(DenseCRF(n_classes, **GENTLE)), batch()
    logits = torch.randn(1, n_classes, *truth.shape[1:], requires_grad=True)
    cross_entropy(layer(logits, image), truth).backward()
    named = {**dict(layer.named_parameters()), "logits": logits}
    for name in (
        "w1",
        "w2",
        "w3",
        "log_sigma_gamma",
        "log_temperature",
        "bias",
        "compatibility",
        "logits",
    ):
        value, losses = named[name], []
        direction = value.grad / value.grad.abs().max()
        with torch.no_grad():
            for step in (0.01, -0.02, 0.01):
                value += step * direction
                losses.append(cross_entropy(layer(logits, image).double(), truth))
        expected = float(losses[0] - losses[1]) / 0.02
        assert float((value.grad * direction).sum()) == pytest.approx(
            expected, rel=0.01, abs=2e-6
        ), name


@pytest.mark.parametrize("kind", [DenseCRF, ConvCRF])
def test_untrained_it_improves_a_segmentation_and_training_improves_it_more(kind):
    layer, (logits, images, truths) = kind(3), batch((64, 96), range(4))
    before = layer(logits, images)
    assert (before.argmax(1) != truths).sum() < 0.85 * (logits.argmax(1) != truths).sum()
    optimiser = torch.optim.Adam(layer.parameters(), 0.05)
    for _ in range(15):
        optimiser.zero_grad()
        cross_entropy(layer(logits, images), truths).backward()
        optimiser.step()
    assert cross_entropy(layer(logits, images), truths) < 0.8 * cross_entropy(before, truths)


def test_a_guide_network_learns_which_channel_shows_the_edges(make):
    logits, images, truths = batch((32, 40), range(2))
    channels = torch.cat([images[:, :1] / 64, torch.randn(2, 2, 32, 40)], 1)
    layer, mixture = make(3, value_range=(0, 255), **GENTLE | {"sigma_beta": 1}), torch.ones(3)
    optimiser = torch.optim.Adam([mixture.requires_grad_()], 0.05)
    for _ in range(30):
        optimiser.zero_grad()
        cross_entropy(layer(logits, channels * mixture[:, None, None]), truths).backward()
        optimiser.step()
    assert mixture[0] > 2 * mixture[1:].abs().max()


def test_every_encoding_of_a_picture_gives_one_result(make):
    layer, (logits, images, _) = make(3), batch()
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    for image in (images.float(), images / 255, (images / 255 - mean) / deviation):
        # The lattice lies differently across a picture whose darkest level counts as 0.
        limit = 0.5 if type(layer) is DenseCRF and image.min() < 0 else 1e-3
        assert (layer(logits, image) - layer(logits, images)).abs().mean() < limit


@pytest.mark.parametrize("shape", [(23, 30), (5, 9, 11)])
def test_an_image_is_refined_as_it_would_be_alone_and_unpadded(make, shape):
    layer, (logits, images, truths) = jittered(make(3, **GENTLE)), batch(shape, range(3))
    margins = (0, 3, 0, 2)
    mask = pad(torch.ones_like(truths), margins)
    mask[2] = 0
    padded = [pad(x.float(), margins, value=torch.nan).requires_grad_() for x in (logits, images)]
    together = layer(*padded, mask[:, None])
    alone = torch.cat([layer(logits[i : i + 1], images[i : i + 1]) for i in range(2)])
    assert_close(together[:2, ..., :-2, :-3], alone, rtol=1e-4, atol=1e-4)
    found = gradients(together.square().sum(), layer, *padded)
    assert_close(found[:-2], gradients(alone.square().sum(), layer), rtol=5e-3, atol=0.05)
    for values in (together, *found[-2:]):
        assert not values.movedim(1, -1)[mask == 0].any()


def test_threads_share_one_large_image(make):
    layer, (logits, image, truth), results = make(3, **GENTLE), batch((190, 200)), []
    before = torch.get_num_threads()
    for n_threads in (1, 3):
        torch.set_num_threads(n_threads)
        results.append(gradients(cross_entropy(layer(logits, image), truth), layer))
    torch.set_num_threads(before)
    assert_close(*results, rtol=0.01, atol=1e-5)


@pytest.mark.parametrize("shape", [(1, 1), (9, 12)])
def test_constant_images_and_saturated_logits_give_finite_gradients(make, shape):
    layer, image = make(3), torch.full((2, 3, *shape), 0.5, requires_grad=True)
    logits = torch.tensor([1e4, -1e4, -torch.inf])[
        torch.randint(3, (2, 3, *shape))
    ].requires_grad_()
    loss = cross_entropy(layer(logits, image), torch.randint(3, (2, *shape)))
    assert all(x.isfinite().all() for x in (loss, *gradients(loss, layer, logits, image)))


def test_bandwidths_stay_positive_whatever_a_step_does(make):
    layer, (logits, images, truths) = make(3), batch()
    for value in (-1e3, 1e3):
        for name, parameter in layer.named_parameters():
            if name.startswith("log_"):
                parameter.data.fill_(value)
        assert all(0 < x < np.inf for name, x in layer.current().items() if "sigma" in name)
        loss = cross_entropy(layer(logits, images), truths)
        assert all(x.isfinite().all() for x in gradients(loss, layer))


def test_one_label_is_a_foreground(make):
    logits, images, _ = batch()
    pair = make(2)(logits[:, :2], images)
    assert_close(
        make(1)(logits[:, 1:2] - logits[:, :1], images), pair.diff(dim=1), rtol=0, atol=1e-4
    )


def test_no_images_and_no_iterations(make):
    logits, images, _ = batch()
    assert make(3)(logits[:0], images[:0]).shape == (0, 3, 24, 32)
    layer = make(3, iterations=0)
    result = layer(logits, images)
    assert_close(result.softmax(1), logits.softmax(1))
    result.sum().backward()
    assert layer.bias.grad.tolist() == [24 * 32] * 3


def test_backward_twice(make):
    layer, (logits, images, truths) = make(3), batch()
    loss = cross_entropy(layer(logits.requires_grad_(), images), truths)
    first, second = (torch.autograd.grad(loss, [logits, layer.w1], retain_graph=True) for _ in "12")
    assert_close(first, second, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast(make, dtype):
    layer, (logits, images, truths) = make(3), batch()
    half = logits.to(dtype).requires_grad_()
    with torch.autocast("cpu", dtype):
        result = layer(half, images.to(dtype))
    assert_close(result, layer(half.float(), images))
    cross_entropy(result, truths).backward()
    assert half.grad.dtype == dtype


def test_compiles_whole_for_any_size(make):
    layer = make(3, **GENTLE | {"iterations": 1})
    compiled = torch.compile(
        layer,
        fullgraph=is_one_graph(layer),
        backend="inductor" if make is DenseCRF else "aot_eager",
    )
    for shape in ((12, 16), (14, 10)):
        logits, images, truths = batch(shape, range(2))
        inputs = logits.requires_grad_(), images.float().requires_grad_()
        losses = (cross_entropy(f(*inputs, truths > 0), truths) for f in (compiled, layer))
        assert_close(*((loss, *gradients(loss, layer, *inputs)) for loss in losses))
    torch.compiler.reset()


@pytest.mark.filterwarnings("ignore")
def test_a_convolutional_crf_exports_to_onnx(tmp_path):
    layer = jittered(ConvCRF(3, window=3, pool=2, iterations=2, value_range=(0, 1))).eval()
    logits, images, _ = batch(seeds=range(2))
    axes = {0: "images", 2: "height", 3: "width"}
    torch.onnx.export(
        layer, (logits, images / 255), tmp_path / "m.onnx", dynamic_shapes=(axes, axes)
    )
    logits, images, _ = batch((15, 21), range(3))
    inputs = {"logits": logits.numpy(), "image": (images / 255).numpy()}
    (found,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, inputs)
    assert_close(torch.tensor(found), layer(logits, images / 255), rtol=1e-3, atol=1e-3)
    with pytest.raises(InputError, match="value_range"):
        torch.export.export(ConvCRF(3), (logits, images / 255))
    with pytest.raises(InputError, match="ConvCRF can"):
        torch.export.export(DenseCRF(3), (logits, images))


@pytest.mark.parametrize("is_trained", [False, True])
def test_parameters_move_to_and_from_the_estimator(make, is_trained, tmp_path):
    layer, (logits, images, _) = make(3, **GENTLE | {"sigma_beta": [9, 10, 11]}), batch()
    layer = jittered(layer) if is_trained else layer
    layer.log_sigma_gamma.data.clamp_(max=0.6)  # Past 2, the estimator would use a lattice for it.
    expected = layer(logits, images).detach()
    layer.save(tmp_path / "m.crf")
    for model in (layer.to_estimator(), crfkit.load(tmp_path / "m.crf")):
        found = model.predict_proba(images[0].movedim(0, -1).numpy(), logits=logits[0].numpy())
        assert_close(torch.tensor(found), expected[0].softmax(0), rtol=0, atol=1e-4)
        assert_close(
            type(layer).from_estimator(model)(logits, images), expected, rtol=1e-4, atol=1e-4
        )
    assert (layer.current()["compatibility"] is None) != is_trained


def test_a_fitted_estimator_starts_a_module(scene):
    image, probabilities, truth = scene
    fitted = crfkit.DenseCRF(steps=5, w1=1, sigma_gamma=1).fit([image], [probabilities], [truth])
    result = DenseCRF.from_estimator(fitted, 3)(*batch((48, 64))[:2])[0].softmax(0)
    assert np.allclose(result.detach(), fitted.predict_proba(image, probabilities), atol=1e-4)


def test_bad_tensors_are_explained(make):
    layer, (logits, images, truths) = make(3), batch(seeds=range(2))
    spoiled = [x.float().clone() for x in (logits, images)]
    for values in spoiled:
        values[1, 2, 5, 7] = torch.nan
    for inputs, message in [
        ((spoiled[0], images), r"image 1: the logit of class 2 at \(5, 7\) is nan"),
        ((logits, spoiled[1]), r"image 1: band 2 is nan at \(5, 7\)"),
        ((logits[:, :2], images), r"shape \(images, 3, height, width\)"),
        ((logits, images.movedim(1, -1)), r"image has the shape \(2, 24, 32, 3\)"),
        ((logits, images[:1]), "may differ only in their channels"),
        ((logits, images, truths[:, 1:]), r"mask must have the shape \(2, 24, 32\)"),
        ((logits, images.numpy()), "image must be a tensor"),
    ]:
        with pytest.raises(InputError, match=message):
            layer(*inputs)
    layer.w1.data.fill_(torch.nan)
    with pytest.raises(InputError, match="w1 must be a number"):
        layer(logits, images)


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        (ConvCRF, {"window": 4}, "window must be odd"),
        (ConvCRF, {"window": True}, "window must be a whole number"),
        (ConvCRF, {"pool": 0}, "pool must be a whole number"),
        (ConvCRF, {"window": [3, 3, 3]}, "window must be one number or 2"),
        (ConvCRF, {"sigma_beta": [1, 2]}, "sigma_beta is for 2 bands"),
        (DenseCRF, {"window": 3}, "DenseCRF has none"),
        (DenseCRF, {"sigma_alpha": 0}, "sigma_alpha must be above 0"),
        (DenseCRF, {"bias": [1, 2]}, "bias is for 2 classes"),
        (DenseCRF, {"theta": 1}, "theta is no parameter"),
    ],
)
def test_bad_settings_are_explained(kind, options, message):
    with pytest.raises(InputError, match=message):
        kind(3, **options)(*batch()[:2])


def test_the_example_gains_from_each_crf(tmp_path):
    command = [sys.executable, ROOT / "examples/joint_training.py", tmp_path / "joint.png"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    alone, dense, conv = (float(line.split()[-1].rstrip("%")) for line in lines[:3])
    assert min(dense, conv) > alone + 2
    assert (tmp_path / "joint.png").exists()


def test_compiles_with_dynamic_numbers_and_follows_a_change_of_setting(make):
    layer, (logits, images, _) = make(3, iterations=1, spacing=1.5, value_range=(0, 255)), batch()
    compiled = torch.compile(layer, fullgraph=is_one_graph(layer), dynamic=True, backend="eager")
    for layer.iterations, layer.spacing in ((1, 1.5), (2, [1, 3])):
        assert_close(compiled(logits, images), layer(logits, images))
    assert layer.current()["iterations"] == 2
    with pytest.raises(InputError, match="iterations must be"):
        layer.iterations = -1
    torch.compiler.reset()


def test_faint_guide_features_are_not_rounded(make):
    layer = make(3, value_range=(0, 255), sigma_beta=0.01)
    logits, features, results = torch.randn(1, 3, 16, 16), 0.09 * torch.rand(1, 3, 16, 16), []
    for features[0, 0, 0, 0] in (1, 1.2):
        results.append(layer(logits, features))
    assert_close(*results, rtol=0, atol=0.01)


def test_a_dull_picture_keeps_its_scale_in_half_precision():
    layer, (logits, images, _) = ConvCRF(3, window=5, pool=1), batch()
    dull = torch.randint(60, 145, images.shape, generator=torch.manual_seed(0)).byte()
    assert_close(
        layer(logits, ((dull / 255 - 0.9) / 0.225).half()), layer(logits, dull), rtol=0, atol=1e-3
    )


def test_an_outlier_or_an_offset_in_the_image_does_no_harm(make):
    layer, (logits, images, truths) = make(3), batch()
    assert_close(layer(logits, images + 1e6), layer(logits, images + 300.0), rtol=0, atol=1e-3)
    spoiled = images.float()
    spoiled[0, :, 0, 0] = -3.4e38
    assert all(
        x.isfinite().all() for x in gradients(cross_entropy(layer(logits, spoiled), truths), layer)
    )


@pytest.mark.parametrize("n_bands", [3, 5, 20])
def test_a_lattice_in_tensors_has_the_features_of_the_cpu_s(n_bands):
    torch.manual_seed(0)
    logits, images = torch.randn(2, 3, 9, 11), 100 + 40 * torch.rand(2, n_bands, 9, 11)
    images[1, 2:] = 7
    results = (DenseCRF(3, backend=b, **GENTLE)(logits, images) for b in ("auto", "torch"))
    assert_close(*results, rtol=0, atol=1e-3)


@pytest.mark.parametrize("dtype", [torch.float64, torch.int32])
def test_a_wide_type_keeps_its_small_differences(make, dtype):
    layer, (logits, images, _) = make(3), batch()
    results = (layer(logits, images.to(dtype) + offset) for offset in (1000, 1_700_000_000))
    assert_close(*results, rtol=0, atol=1e-3)


def test_an_outlier_s_distance_does_not_reach_a_bandwidth_s_gradient():
    layer, slopes = DenseCRF(3, backend="torch", value_range=(0, 255), **GENTLE), []
    logits, images, truths = batch()
    for level in -1e6, -3e38:
        spoiled = images.float()
        spoiled[..., 0, :3] = level
        loss = cross_entropy(layer(logits, spoiled), truths)
        slopes.append(torch.autograd.grad(loss, layer.log_sigma_beta))
    assert_close(*slopes, rtol=0.05, atol=0)


def test_starting_values_come_back_exactly_and_shapes_need_no_values(make):
    assert make(3).current()["sigma_gamma"] == 2
    logits, images, _ = (x.to("meta") for x in batch())
    assert make(3).to("meta")(logits, images).shape == logits.shape
