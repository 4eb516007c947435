"""The jobs for `crfkit.nn.DenseCRF` and `ConvCRF`."""

import functools

import conv_peer
import dense_peer
import image_data
import numpy as np
import torch
from measure import process, race, row, timed
from torch.nn import functional

import crfkit
import crfkit.nn


def _tensors(image, probabilities):
    logits = torch.from_numpy(probabilities).log()[None]
    return logits, torch.from_numpy(image).permute(2, 0, 1)[None].contiguous()


def _photographs(data):
    images, probabilities, _ = image_data.labelled(data, "voc7")
    return [
        pair for pair in zip(images, probabilities, strict=True) if pair[0].shape[:2] == (375, 500)
    ][:2]


def conv_speed(data):
    inputs, layer = _tensors(*_photographs(data)[0]), crfkit.nn.ConvCRF(21)
    sides = [lambda *tensors: conv_peer.unfolded(layer, *tensors), layer]
    with torch.no_grad():
        assert torch.allclose(*(side(*inputs).softmax(1) for side in sides), atol=1e-3)
    crops = [
        torch.cat([x[..., i : i + 128, i : i + 128] for i in range(0, 240, 30)]) for x in inputs
    ]
    for work, tensors, n_threads in (
        ("500 x 375", inputs, 1),
        ("500 x 375", inputs, 2),
        ("8 of 128 x 128", crops, 2),
    ):
        torch.set_num_threads(n_threads)
        calls = zip(*(conv_peer.passes(side, *tensors) for side in sides), strict=True)
        for name, pair in zip(("forward", "with backward"), calls, strict=True):
            peer, own = race(*pair)
            row(
                f"{work}, threads: {n_threads}, {name}",
                f"{peer:,.0f} ms",
                f"{own:.1f} ms",
                f"{peer / own:.1f}x",
            )
    torch.save(inputs, "inputs.pt")
    runs = [process("python", conv_peer.__file__, side) for side in ("peer", "own")]
    for work, (peer, own) in {
        "a process's peak memory": [run.megabytes for run in runs],
        "what the pass adds to it": [run.megabytes - float(run.output) for run in runs],
    }.items():
        row(work, f"{peer:,.0f} MiB", f"{own:,.0f} MiB", f"{own / peer:.2f}")


def dense_layer_speed(data):
    settings = {**dense_peer.SETTINGS, "defaults": {}}
    for index, (image, probabilities) in enumerate(_photographs(data), 1):
        unary, (logits, guide) = dense_peer.energies(probabilities), _tensors(image, probabilities)
        for name, options in settings.items():
            layer = crfkit.nn.DenseCRF(21, **options)
            stated = options or {key: layer.current()[key] for key in dense_peer.COPIED}
            times = race(
                functools.partial(dense_peer.infer, image, unary, **stated, iterations=5),
                *conv_peer.passes(layer, logits, guide),
                conv_peer.passes(layer, logits, guide.float().requires_grad_())[1],
            )
            row(f"image {index}, {name}", *(f"{time:,.0f} ms" for time in times))


def _loss(layer, logits, image, truth):
    return functional.cross_entropy(layer(logits, image), truth, ignore_index=255)


def _examples(scenes):
    return [
        (*_tensors(image, p), torch.from_numpy(mask).long()[None])
        for image, p, mask in zip(*scenes, strict=True)
    ]


def _train(layer, examples, epochs=4):
    optimiser = torch.optim.Adam(layer.parameters(), 0.01)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, epochs * len(examples))
    torch.manual_seed(0)
    for index in torch.cat([torch.randperm(len(examples)) for _ in range(epochs)]):
        optimiser.zero_grad()
        _loss(layer, *examples[index]).backward()
        optimiser.step()
        schedule.step()


def layer_quality(data):
    """Scored as deployed, by `crfkit.DenseCRF`."""
    train, test, voc = (
        image_data.labelled(data, name) for name in ("msrc21/train", "msrc21/test", "voc7")
    )
    for kind in (crfkit.nn.DenseCRF, crfkit.nn.ConvCRF):
        layer = kind(21)
        before = [layer.to_estimator().score(*scenes) for scenes in (voc, test)]
        seconds, _ = timed(functools.partial(_train, layer, _examples(train)))
        after = layer.to_estimator().score(*test)
        with torch.no_grad():
            own = [layer(*inputs)[0].softmax(0).numpy() for *inputs, _ in _examples(test)]
        in_pytorch = crfkit.DenseCRF(iterations=0).score(test[0], own, test[2])
        row(kind.__name__, *(f"{x:.2%}" for x in (*before, in_pytorch, after)), f"{seconds:.0f} s")


def lattice_gradients(data):
    """Against the exact filter, which is a window that covers the whole of a thinned image."""
    examples = _examples(image_data.labelled(data, "msrc21/train"))[::2]
    names = ["w1", "log_sigma_alpha", "log_sigma_beta", "log_sigma_gamma", "log_sigma_delta"]
    for sigma_beta in (3, 13):
        options = {"sigma_alpha": 17, "sigma_beta": sigma_beta, "sigma_gamma": 1, "sigma_delta": 20}
        options |= {"w1": 6, "w3": -2}
        sides = [], []
        for example in examples:
            logits, image, truth = (x[..., ::4, ::4] for x in example)
            inputs = logits.clone().requires_grad_(), image.float().requires_grad_()
            window = [2 * size - 1 for size in truth.shape[1:]]
            layers = (
                crfkit.nn.DenseCRF(21, **options),
                crfkit.nn.ConvCRF(21, window=window, pool=1, **options),
            )
            for side, layer in zip(sides, layers, strict=True):
                leaves = [*map(layer.get_parameter, names), *inputs]
                side.append(torch.autograd.grad(_loss(layer, *inputs, truth), leaves))
        for index, name in enumerate([*names, "logits", "image"]):
            own, exact = (np.hstack([found[index].ravel() for found in side]) for side in sides)
            sizes = np.linalg.norm(own), np.linalg.norm(exact)
            cosine = own @ exact / np.prod(sizes)
            row(
                f"sigma_beta {sigma_beta}: {name}",
                f"{cosine:.2f}",
                f"{sizes[0] / sizes[1]:.2f}",
            )
