"""The convolutional CRF's messages in tensors. It follows `crfkit.dense.window`."""

import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from crfkit.nn.image.inputs import Field, Setup
from crfkit.nn.image.neighbours import Neighbours


class _Cells:
    def __init__(self, valid: Tensor, setup: Setup) -> None:
        self._setup, self._grid = setup, valid.shape[2:]
        counts = self._pooled(valid)
        self.present = (counts > 0).to(valid.dtype)
        self._shares = self.present / counts.clamp(min=1e-9)
        self._gains = valid / self._enlarged(self.present).clamp(min=1e-9)

    def _pooled(self, values: Tensor) -> Tensor:
        pool = functional.avg_pool2d if values.ndim == 4 else functional.avg_pool3d
        ends = [n for size in self._setup.pool[::-1] for n in (0, size - 1)]
        return pool(functional.pad(values, ends), self._setup.pool)

    def _enlarged(self, values: Tensor) -> Tensor:
        mode, factors = (
            "bilinear" if values.ndim == 4 else "trilinear",
            list(map(float, self._setup.pool)),
        )
        values = functional.interpolate(values, scale_factor=factors, mode=mode)
        for axis, size in enumerate(self._grid, 2):
            values = values.index_select(axis, torch.arange(size, device=values.device))
        return values

    def mean(self, values: Tensor) -> Tensor:
        return self._pooled(values) * self._shares

    def enlarge(self, values: Tensor) -> Tensor:
        return self._enlarged(values) * self._gains


def _squared_distances(setup: Setup) -> list[float]:
    """From the window's centre to each of its cells."""
    axes = zip(setup.window, setup.dilation, setup.pool, setup.spacing, strict=True)
    squares = [
        [((n - side // 2) * dilation * pool * step) ** 2 for n in range(side)]
        for side, dilation, pool, step in axes
    ]
    return [sum(cell) for cell in itertools.product(*squares)]


def _table(
    field: Field, setup: Setup, near: Neighbours, present: Tensor, features: Tensor
) -> Tensor:
    """The sum of the normalised kernels."""
    squares = near.spread(features.new_tensor(_squared_distances(setup)), features)
    are_present, parts = near.pairs(present, present), []
    for index in range(len(field.weights)):
        distances = squares * (-0.5 / (2 * field.log_reaches[index]).exp())
        kernel = (distances if index else distances - 0.5 * near.gaps(features)).exp()
        totals = near.totals(kernel * are_present)
        norms = present * torch.where(present > 0, totals, 1).rsqrt()
        parts.append(kernel * near.pairs(field.weights[index] * norms, norms))
    return sum(parts[1:], parts[0])


def messages(
    field: Field, setup: Setup, present: Tensor, colours: Tensor, kind: Callable[..., Neighbours]
) -> Callable[[Tensor], Tensor]:
    """From marginals (B, K, *grid) to scores."""

    def per_axis(value: Any) -> list[Any]:
        return list(value) if isinstance(value, list) else [value or 1] * (present.ndim - 2)

    setup = Setup(*setup[:3], *[per_axis(value) for value in setup[3:]])
    cells, near, coupling = (
        _Cells(present, setup),
        kind(setup.window, setup.dilation),
        field.coupling,
    )
    table = _table(field, setup, near, cells.present, cells.mean(colours))

    def send(marginals: Tensor) -> Tensor:
        sent = torch.einsum("kl,bl...->bk...", coupling, cells.mean(marginals * present))
        return cells.enlarge(near.apply(table, sent))

    return send
