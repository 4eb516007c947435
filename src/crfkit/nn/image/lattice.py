"""The permutohedral lattice in tensors, on any device. It is the lattice of `crfkit.dense`.

Sorting the corners' keys numbers the vertices, and also groups the points by vertex. So splatting
is a gather, like blurring and slicing, and no two threads add to one cell.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from crfkit.dense import embedding
from crfkit.dense.lattice_slopes import FARTHEST
from crfkit.nn.backends import applied, check_first_derivative, launch, power_of_two

_RUN = 64  # A vertex can have most of the points, which are summed in runs and then by vertex.


class Sparse(NamedTuple):
    """Row r has the `weights` from `starts[r]` to `starts[r + 1]`, in the columns `sources`."""

    starts: Tensor
    sources: Tensor
    weights: Tensor


type Product = Callable[[Sparse, Tensor], Tensor]


def plain_product(matrix: Sparse, values: Tensor) -> Tensor:
    starts, sources, weights = matrix
    options: dict[str, Any] = {"per_sample_weights": weights, "include_last_offset": True}
    return functional.embedding_bag(sources, values, starts, mode="sum", **options)


def fused_product(matrix: Sparse, values: Tensor) -> Tensor:
    from crfkit.nn.gpu import lattice as kernels

    n_rows, n_channels = len(matrix.starts) - 1, values.shape[1]
    out, channels = values.new_empty((n_rows, n_channels)), min(power_of_two(n_channels), 32)
    terms = min(power_of_two(len(matrix.sources) // n_rows), 16)
    rows = min(4096 // (terms * channels), 256)
    grid = -(-n_rows // rows), -(-n_channels // channels)
    shape = {"ROWS": rows, "TERMS": terms, "CHANNELS": channels}
    launch(kernels.product, grid, values.contiguous(), *matrix, out, n_rows, n_channels, **shape)
    return out


def _even(sources: Tensor, weights: Tensor) -> Sparse:
    """From (rows, terms)."""
    starts = torch.arange(0, sources.numel() + 1, sources.shape[1], device=sources.device)
    return Sparse(starts, sources.reshape(-1), weights.reshape(-1))


def _corners(features: Tensor, steps: Tensor) -> tuple[Tensor, Tensor]:
    """The keys and weights of each point's simplex. See `crfkit.dense.embedding`."""
    matrix = torch.from_numpy(embedding.lattice_map(features.shape[-1])).to(features)
    places = (features @ matrix.T).clamp(-(2.0**52), 2.0**52)
    wholes = places.floor()
    fractions, axes = (places - wholes).sort(stable=True, dim=-1, descending=True)
    first = (wholes.long() * steps[:-1]).sum(-1, keepdim=True)
    bounds = functional.pad(functional.pad(fractions, (1, 0), value=1), (0, 1))
    return torch.cat([first, steps[axes]], -1).cumsum(-1), -bounds.diff()


class Lattice:
    """Over `features` (images, points, d) in bandwidths, with a 1 or 0 in `present` for each."""

    def __init__(self, features: Tensor, present: Tensor, product: Product) -> None:
        self._product, (n_images, _, n_dims), device = product, features.shape, features.device
        steps = torch.from_numpy(embedding.key_steps(n_dims).view(np.int64)).to(device)
        keys, weights = _corners(features.detach(), steps)
        apart = torch.arange(1, n_images + 1, device=device) * int(embedding.NO_KEY.view(np.int64))
        keys = torch.where(present[..., None] > 0, keys + apart[:, None, None], 0).view(-1)
        weights = (weights.to(present.dtype) * present[..., None]).view(-1, n_dims + 1)

        keys, order = keys.sort(stable=True)
        vertices, owners = keys.unique_consecutive(return_inverse=True)
        self._slice = _even(
            torch.empty_like(owners).scatter_(0, order, owners).view_as(weights), weights
        )
        is_start = functional.pad(keys.diff() != 0, (1, 1), value=True)
        is_start[::_RUN] = True
        runs = is_start.nonzero()[:, 0]
        rows = torch.arange(len(vertices) + 1, device=device)
        each_run = torch.arange(len(runs) - 1, device=device)
        self._splats = (
            Sparse(runs, order // (n_dims + 1), weights.view(-1)[order]),
            Sparse(
                torch.searchsorted(owners[runs[:-1]], rows),
                each_run,
                torch.ones_like(each_run, dtype=weights.dtype),
            ),
        )

        wanted = vertices[:, None] + steps[:, None, None] * (torch.arange(3, device=device) - 1)
        found = torch.searchsorted(vertices, wanted).clamp(max=len(vertices) - 1)
        taps = (vertices[found] == wanted) * weights.new_tensor([0.5, 1, 0.5])
        self._blurs = list(map(_even, found, taps))

    def filtered(self, values: Tensor, is_transposed: bool = False) -> Tensor:
        """Of (images, points, channels), with no gradient."""
        flat = values.reshape(-1, values.shape[-1])
        for matrix in (*self._splats, *self._blurs[:: -1 if is_transposed else 1], self._slice):
            flat = self._product(matrix, flat)
        return flat.view(values.shape)

    def __call__(self, features: Tensor, values: Tensor) -> Tensor:
        """`features` are those that it was built on."""
        return applied(_Filter, self, features, values)


class _Filter(torch.autograd.Function):
    """The slope in the features is the Gaussian's own, as in `crfkit.dense.lattice_slopes`."""

    @staticmethod
    def forward(ctx: Any, lattice: Lattice, features: Tensor, values: Tensor) -> Tensor:
        ctx.lattice, heard = lattice, lattice.filtered(values)
        ctx.save_for_backward(features, values, heard)
        return heard

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        check_first_derivative()
        (features, values, heard), filtered = ctx.saved_tensors, ctx.lattice.filtered
        in_values = filtered(upstream, True)
        if not ctx.needs_input_grad[1]:
            return None, None, in_values
        totals = (upstream * heard + values * in_values).sum(-1)
        # `median` has no deterministic form on CUDA.
        middle = features.sort(1).values[:, features.shape[1] // 2, None]
        centred = (features - middle).clamp(-FARTHEST, FARTHEST)
        pulls = [
            (upstream * filtered(values * own[..., None])).sum(-1)
            + (values * filtered(upstream * own[..., None], True)).sum(-1)
            - own * totals
            for own in centred.to(values.dtype).unbind(-1)
        ]
        # An outlier's slope is rounding, which its distance would multiply in a bandwidth's.
        in_features = torch.stack(pulls, -1) * (centred.abs() < FARTHEST)
        return None, in_features.to(features.dtype), in_values
