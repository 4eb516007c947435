"""The convolutional CRF in plain PyTorch, for other devices, float64 and export.

It follows `crfkit.dense.unrolled` and `crfkit.dense.window`. Neighbours are views, taken a row of
the window at a time, so autograd keeps no copy for each offset.
"""

import itertools
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from crfkit.dense import intensity
from crfkit.errors import InputError
from crfkit.nn.image import cpu
from crfkit.nn.image.inputs import Field, Setup, parse_setup
from crfkit.nn.tracing import OPERATOR_TAGS, is_traced

_FARTHEST = 1e15  # Its square is finite in float32.


@torch.library.custom_op("crfkit::intensity_scale", mutates_args=(), tags=OPERATOR_TAGS)
def _scale_operator(image: Tensor, valid: Tensor, setup: str, is_per_band: bool) -> Tensor:
    """(B, bands, 1 + features): each image's low ends, and its `Intensity.matrix` padded with 0."""
    scales, limits = np.zeros(_scale_shape(image).shape, np.float32), parse_setup(setup).value_range
    for out, bands, kept in zip(scales, cpu.array(image), cpu.array(valid), strict=True):
        values = intensity.sample([(bands, None, kept[0] & np.isfinite(bands).all(0))], kept.size)
        scale = intensity.fit(values, limits)
        if is_per_band:
            scale.check_keeps_bands()
        matrix = scale.matrix(len(bands))
        out[scale.bands, 0], out[:, 1 : 1 + matrix.shape[1]] = scale.low, matrix
    return torch.from_numpy(scales).to(image.device)


def _scale_shape(image: Tensor, *_: object) -> Tensor:
    n_features = min(image.shape[1], intensity.MOST_RANGED_BANDS)
    return image.new_empty((*image.shape[:2], 1 + n_features), dtype=torch.float32)


_scale_operator.register_fake(_scale_shape)


def _valid(field: Field) -> Tensor:
    has_mass = field.logits.amax(1, keepdim=True) != -math.inf
    return has_mass if field.mask is None else has_mass & field.mask.bool()[:, None]


def is_sound(field: Field) -> bool:
    """Whether no value that takes part is NaN or infinite, but for logits of -inf."""
    is_good = (field.logits < math.inf).all(1, keepdim=True) & field.image.isfinite().all(
        1, keepdim=True
    )
    return bool(
        (is_good | ~_valid(field)).all()
        & torch.stack([x.sum() for x in field[2:-1]]).isfinite().all()
    )


def _features(field: Field, valid: Tensor, setup: str) -> Tensor:
    """The image in bandwidths."""
    image, limits = field.image, parse_setup(setup).value_range
    levels, per_band = image.to(field.logits.dtype), (-1, *[1] * (valid.ndim - 2))

    def scaled(low: Tensor | float) -> Tensor:
        offsets = torch.where(valid, levels - low, 0).clamp(-_FARTHEST, _FARTHEST)
        return offsets / field.log_sigma_beta.exp().view(per_band)

    if limits and image.shape[1] <= intensity.MOST_RANGED_BANDS:
        low, high = (levels.new_tensor(end).view(per_band) for end in limits)
        features = scaled(low) * (255 / (high - low))
    elif not limits and image.dtype == torch.uint8 and image.shape[1] in (1, 3):
        features = scaled(0)
    elif is_traced():
        raise InputError(
            "export and torch.func cannot infer the intensity scale: give the layer a value_range, "
            f"and up to {intensity.MOST_RANGED_BANDS} bands"
        )
    else:
        is_per_band = field.log_sigma_beta.numel() > 1
        scales = _scale_operator(image.detach(), valid, setup, is_per_band).to(levels.dtype)
        lows = scales[..., 0].view(-1, image.shape[1], *per_band[1:])
        features = torch.einsum("bcf,bc...->bf...", scales[..., 1:], scaled(lows))
    return features.clamp(-_FARTHEST, _FARTHEST)


class _Cells:
    def __init__(self, valid: Tensor, setup: Setup) -> None:
        def per_axis(value: Any) -> list[Any]:
            return list(value) if isinstance(value, list) else [value or 1] * (valid.ndim - 2)

        setup = Setup(*setup[:3], *[per_axis(value) for value in setup[3:]])
        self._setup, self._grid = setup, valid.shape[2:]
        self._reaches = [
            side // 2 * step for side, step in zip(setup.window, setup.dilation, strict=True)
        ]
        self._ranges = [
            range(-n, n + 1, step) for n, step in zip(self._reaches, setup.dilation, strict=True)
        ]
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

    def squared_distances(self) -> list[list[float]]:
        """For each row of the window, from its centre to each cell of that row."""
        steps = [
            pool * size for pool, size in zip(self._setup.pool, self._setup.spacing, strict=True)
        ]
        return [
            [
                sum((n * step) ** 2 for n, step in zip((*row, x), steps, strict=True))
                for x in self._ranges[-1]
            ]
            for row in itertools.product(*self._ranges[:-1])
        ]

    def neighbours(self, values: Tensor) -> list[Tensor]:
        """For each row of the window, (B, channels, *cells, the row's cells)."""
        padded = functional.pad(
            values, [n for reach in self._reaches[::-1] for n in (reach, reach)]
        )
        rows = [padded.unfold(-1, 2 * self._reaches[-1] + 1, 1)[..., :: self._setup.dilation[-1]]]
        for axis, (reach, offsets) in enumerate(
            zip(self._reaches, self._ranges[:-1], strict=False), 2
        ):
            rows = [
                row.narrow(axis, reach + n, values.shape[axis]) for row in rows for n in offsets
            ]
        return rows


def _table(field: Field, cells: _Cells, features: Tensor) -> Tensor:
    """(the window's rows, B, 1, *cells, a row's cells): the sum of the normalised kernels."""
    squares = features.new_tensor(cells.squared_distances())
    squares = squares.view(len(squares), *[1] * features.ndim, -1)
    present = torch.stack(cells.neighbours(cells.present))
    gaps = [
        (row - features[..., None]).square().sum(1, keepdim=True)
        for row in cells.neighbours(features)
    ]
    parts = []
    for index in range(len(field.weights)):
        distances = squares / (2 * field.log_reaches[index]).exp()
        kernel = (-0.5 * (distances if index else distances + torch.stack(gaps))).exp() * present
        norms = cells.present * torch.where(cells.present > 0, kernel.sum((0, -1)), 1).rsqrt()
        own = field.weights[index] * norms[..., None]
        parts.append(own * kernel * torch.stack(cells.neighbours(norms)))
    return sum(parts[1:], parts[0])


def refine(field: Field, text: str) -> Tensor:
    setup = parse_setup(text)
    with torch.autocast(field.logits.device.type, enabled=False):
        valid = _valid(field)
        logits, present = torch.where(valid, field.logits, 0), valid.to(field.logits.dtype)
        gaps = (logits - logits.amax(1, keepdim=True)).clamp(min=math.log(setup.floor))
        bias = field.bias.view(-1, *[1] * (logits.ndim - 2))
        scores = unary = (gaps / field.log_temperature.exp() + bias) * present
        cells = _Cells(present, setup)
        table = _table(field, cells, cells.mean(_features(field, valid, text))).unbind()
        coupling = 1 - (field.compatibility + field.compatibility.T) / 2
        for _ in range(setup.iterations):
            sent = torch.einsum(
                "kl,bl...->bk...", coupling, cells.mean(scores.softmax(1) * present)
            )
            heard = [
                (weights * row).sum(-1)
                for weights, row in zip(table, cells.neighbours(sent), strict=True)
            ]
            scores = unary + cells.enlarge(sum(heard[1:], heard[0]))
        return scores
