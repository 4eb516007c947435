"""The image layers on `crfkit.dense`'s kernels. Tensors of other devices are copied both ways."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from crfkit._native.jit import Array
from crfkit._native.threads import map_items
from crfkit.dense.layers import Layers, whole
from crfkit.dense.scene import Scene
from crfkit.models.dense.backpropagation import Refinement
from crfkit.models.dense.examples import naming
from crfkit.models.dense.parameters import REACHES, WEIGHTS, Parameters
from crfkit.nn.image.inputs import Field, Setup


def array(tensor: Tensor) -> Array:
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)


def _parameters(field: Field, setup: Setup) -> Parameters:
    weights, *logs, bias, compatibility = map(array, field[2:-1])
    reaches, widths, temperature = (np.exp(x, dtype=np.float64).tolist() for x in logs)
    kernels: dict[str, Any] = dict(zip(WEIGHTS, [*weights.tolist(), 0.0], strict=False))
    return Parameters(
        **kernels | dict(zip(REACHES, reaches, strict=False)),
        sigma_beta=widths[0] if len(widths) == 1 else widths,
        temperature=temperature,
        bias=bias,
        compatibility=compatibility,
        iterations=setup.iterations,
        floor=setup.floor,
        value_range=setup.value_range,
        window=setup.window,
        pool=setup.pool,
        dilation=setup.dilation,
    )


def _each_image[Result](n_images: int, work: Callable[[int, int], Result]) -> list[Result]:
    """Call `work(image, threads)`. Whole images are the better shares, if they divide evenly."""
    n_threads = torch.get_num_threads()
    by_image = n_images % n_threads == 0 or n_images > 4 * n_threads

    def run(index: int) -> Result:
        with naming(f"image {index}"):
            return work(index, 1 if by_image else n_threads)

    return map_items(run, range(n_images), n_threads if by_image else 1)


def forward(
    field: Field, setup: Setup, remembers: bool, learns_image: bool = False
) -> tuple[Tensor, list[Refinement]]:
    """The refined logits, and if it `remembers`, what `backward` needs."""
    parameters, logits, images = (
        _parameters(field, setup),
        array(field.logits),
        array(field.image),
    )
    masks = [None] * len(logits) if field.mask is None else array(field.mask)
    out = np.empty(logits.shape, np.float32)

    def refine(index: int, n_threads: int) -> list[Refinement]:
        image, scores = Layers(images[index], 0), Layers(logits[index], 0)
        scene = Scene(image, logits=scores, mask=masks[index], spacing=setup.spacing)
        patch = scene.read(whole(scene.shape), n_threads)
        scale = scene.intensity(parameters.value_range, n_threads, patch)
        one = Refinement(
            parameters,
            len(field.weights),
            patch,
            scale,
            scene.spacing,
            n_threads,
            learns_image,
        )
        one.forward(out[index].reshape(scene.n_classes, -1), remembers)
        return [one] * remembers

    remembered = [one for kept in _each_image(len(out), refine) for one in kept]
    return torch.from_numpy(out).to(field.logits), remembered


def backward(field: Field, remembered: list[Refinement], upstream: Tensor) -> list[Tensor]:
    """The gradients of sum(upstream * refined logits). It uses up what was `remembered`."""
    slopes, n_classes = array(upstream), upstream.shape[1]
    in_logits, in_images = (np.zeros(x.shape, np.float32) for x in field[:2])

    def undo(index: int, _: int) -> tuple[Any, ...]:
        planes = (x[index].reshape(n_classes, -1) for x in (slopes, in_logits))
        *in_parameters, in_image = remembered[index].backward(*planes)
        if in_image is not None:
            in_images[index] = in_image.reshape(in_images.shape[1:])
        return tuple(in_parameters)

    sums = [np.asarray(np.sum(x, 0)) for x in zip(*_each_image(len(slopes), undo), strict=True)]
    return [
        torch.from_numpy(gradient).to(like.device, like.dtype if like.is_floating_point() else None)
        for gradient, like in zip([in_logits, in_images, *sums], field[:-1], strict=True)
    ]
