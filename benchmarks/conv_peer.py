"""The convolutional CRF by `unfold`. As a script, it runs one side, for its peak memory."""

import functools
import resource
import sys

import torch
from torch.nn import functional

import crfkit.nn


def unfolded(layer, logits, image):
    """A `ConvCRF`'s model as its authors compute it: all kernels in one table, and then in each
    iteration pooling, an unfolded copy of the marginals, a product, a sum and an enlargement."""
    side, pool, (height, width) = layer.window, layer.pool, logits.shape[2:]

    def pooled(values):
        return functional.avg_pool2d(values, pool, ceil_mode=True)

    def neighbours(values):
        columns = functional.unfold(values, side, padding=side // 2)
        return columns.view(*values.shape[:2], side**2, *values.shape[2:])

    colours = pooled(image.float()) / layer.log_sigma_beta.exp()
    steps = pool * (torch.arange(side, device=logits.device) - side // 2)
    squares = (steps[:, None] ** 2 + steps**2).view(-1, 1, 1)
    gaps = (neighbours(colours) - colours[:, :, None]).square().sum(1, keepdim=True)
    inside, table = neighbours(torch.ones_like(colours[:, :1])), 0
    for weight, reach, distances in (
        (layer.w1, layer.log_sigma_alpha, gaps),
        (layer.w2, layer.log_sigma_gamma, 0),
        (layer.w3, layer.log_sigma_delta, 0),
    ):
        kernel = inside * torch.exp(-0.5 * (squares / (2 * reach).exp() + distances))
        norms = kernel.sum(2).rsqrt()
        table = table + weight * norms[:, :, None] * kernel * neighbours(norms)
    scores = unary = logits.log_softmax(1) / layer.log_temperature.exp() + layer.bias[:, None, None]
    for _ in range(layer.iterations):
        heard = (table * neighbours(pooled(scores.softmax(1)))).sum(2)
        heard = functional.conv2d(heard, (1 - layer.compatibility)[..., None, None])
        enlarged = functional.interpolate(heard, scale_factor=pool, mode="bilinear")
        scores = unary + enlarged[..., :height, :width]
    return scores


def passes(model, logits, image):
    """A forward pass without gradients, and one with its backward pass."""
    upstream = 1e-5 * torch.randn_like(logits)

    def both():
        model(logits.detach().requires_grad_(), image).backward(upstream)

    return torch.no_grad()(lambda: model(logits, image)), both


if __name__ == "__main__":
    module, tensors = crfkit.nn.ConvCRF(21), torch.load("inputs.pt", weights_only=True)
    side = module if sys.argv[1] == "own" else functools.partial(unfolded, module)
    passes(side, *(x[..., :64, :64] for x in tensors))[1]()
    measured = passes(side, *tensors)[1]
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
    measured()
