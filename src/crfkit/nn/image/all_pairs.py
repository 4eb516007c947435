"""The dense CRF's messages in tensors, on any device. It follows `crfkit.dense.messages`."""

from collections.abc import Callable

import torch
from torch import Tensor

from crfkit.dense.grid import REACH
from crfkit.dense.messages import WIDEST_ON_GRID
from crfkit.nn.image.inputs import Field, Setup
from crfkit.nn.image.lattice import Lattice, Product

Filter = Callable[[Tensor], Tensor]


def _on_grid(positions: list[Tensor], grid: torch.Size, dtype: torch.dtype) -> Filter:
    """A narrow kernel as a banded matrix for each axis. Matrix products keep full precision."""
    matrices = []
    for own in positions:
        gaps, step = own[:, None] - own, own[min(1, len(own) - 1)].detach()
        is_near = gaps.abs() < REACH + step * (1 - 1e-6)
        matrices.append(((-0.5 * gaps.square()).exp() * is_near).to(dtype))

    def smoothed(values: Tensor) -> Tensor:
        result = values.contiguous()
        for axis, matrix in enumerate(matrices):
            result = matrix @ result.view(len(values) * grid[:axis].numel(), grid[axis], -1)
        return result.view(values.shape)

    return smoothed


def _on_lattice(
    positions: list[Tensor], colours: Tensor | None, present: Tensor, product: Product
) -> Filter:
    planes = torch.meshgrid(*positions, indexing="ij")[::-1]
    features = torch.stack(planes, -1).flatten(0, -2).expand(len(present), -1, -1)
    if colours is not None:
        features = torch.cat([features, colours.flatten(2).mT.to(features.dtype)], -1)
    lattice = Lattice(features, present[..., 0], product)
    return lambda values: lattice(features, values)


def messages(
    field: Field, setup: Setup, present: Tensor, colours: Tensor, product: Product
) -> Filter:
    """From marginals (B, K, *grid) to the sum of the normalised kernels' scores."""
    grid, present = present.shape[2:], present.flatten(1)[..., None]
    spacing = setup.spacing if isinstance(setup.spacing, list) else [setup.spacing or 1] * len(grid)
    reaches, filters = field.log_reaches.to(torch.float64).exp(), []
    are_narrow = [reach <= WIDEST_ON_GRID * min(spacing) for reach in reaches.tolist()]
    narrow = are_narrow.index(True, 1) if any(are_narrow[1:]) else None
    for index, reach in enumerate(reaches):
        axes = (torch.arange(size, device=reach.device, dtype=reach.dtype) for size in grid)
        positions = [axis * (step / reach) for axis, step in zip(axes, spacing, strict=True)]
        if index == narrow:
            own = _on_grid(positions, grid, present.dtype)
        else:
            own = _on_lattice(positions, None if index else colours, present, product)
        norms = present * torch.where(present > 0, own(present), 1).rsqrt()
        filters.append((own, norms, field.weights[index] * norms))
    coupling = field.coupling

    def send(marginals: Tensor) -> Tensor:
        sent = marginals.flatten(2).mT @ coupling
        heard: list[Tensor] = [gains * own(norms * sent) for own, norms, gains in filters]
        return sum(heard[1:], heard[0]).mT.reshape(marginals.shape)

    return send
