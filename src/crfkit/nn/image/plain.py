"""Mean field in tensors, for other devices, float64 and export. It follows `dense.unrolled`."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from crfkit.dense import intensity
from crfkit.errors import InputError
from crfkit.nn.image import all_pairs, cpu, lattice, window
from crfkit.nn.image.inputs import Field, Setup, parse_setup
from crfkit.nn.image.neighbours import Views
from crfkit.nn.tracing import OPERATOR_TAGS, is_traced

_FARTHEST = 1e15  # Its square is finite in float32.


def _exact_float(image: Tensor) -> torch.dtype:
    """One that keeps small differences between levels with a large offset."""
    is_wide = image.element_size() >= 4 and image.dtype != torch.float32 and not image.is_mps
    return torch.float64 if is_wide else torch.float32


@torch.library.custom_op("crfkit::intensity_scale", mutates_args=(), tags=OPERATOR_TAGS)
def _scale_operator(image: Tensor, valid: Tensor, setup: str, is_per_band: bool) -> Tensor:
    """(B, bands, 1 + features): each image's low ends, and its `Intensity.matrix` padded with 0."""
    scales, limits = (
        torch.zeros_like(_scale_shape(image), device="cpu"),
        parse_setup(setup).value_range,
    )
    for out, bands, kept in zip(scales.numpy(), cpu.array(image), cpu.array(valid), strict=True):
        values = intensity.sample([(bands, None, kept[0] & np.isfinite(bands).all(0))], kept.size)
        scale = intensity.fit(values, limits)
        if is_per_band:
            scale.check_keeps_bands()
        matrix = scale.matrix(len(bands))
        out[scale.bands, 0], out[:, 1 : 1 + matrix.shape[1]] = scale.low, matrix
    return scales.to(image.device)


def _scale_shape(image: Tensor, *_: object) -> Tensor:
    n_features = min(image.shape[1], intensity.MOST_RANGED_BANDS)
    return image.new_empty((*image.shape[:2], 1 + n_features), dtype=_exact_float(image))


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


def _features(field: Field, valid: Tensor, setup: str) -> tuple[Tensor, Tensor | None]:
    """The image in bandwidths; and if some may be padding, how many each image has of its own."""
    image, limits = field.image, parse_setup(setup).value_range
    dtype, counts = field.logits.dtype, None
    levels, per_band = (
        image.to(torch.promote_types(dtype, _exact_float(image))),
        (-1, *[1] * (valid.ndim - 2)),
    )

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
        counts = (scales[..., 1:] != 0).any(1).sum(1)
    return features.clamp(-_FARTHEST, _FARTHEST).to(dtype), counts


def _messages(field: Field, setup: Setup, present: Tensor, colours: Tensor, is_fused: bool) -> Any:
    if not setup.window:
        product = lattice.fused_product if is_fused else lattice.plain_product
        return all_pairs.messages(field, setup, present, colours, product)
    if not is_fused:
        return window.messages(field, setup, present, colours, Views)
    from crfkit.nn.image.fused import Fused

    return window.messages(field, setup, present, colours, Fused)


def _one(field: Field, index: int) -> Field:
    logits, image = field.logits[index, None], field.image[index, None]
    return field._replace(
        logits=logits, image=image, mask=None if field.mask is None else field.mask[index, None]
    )


def refine(field: Field, text: str, is_fused: bool) -> Tensor:
    """If it `is_fused`, messages pass through Triton's kernels."""
    setup = parse_setup(text)
    with torch.autocast(field.logits.device.type, enabled=False):
        valid = _valid(field)
        logits, present = torch.where(valid, field.logits, 0), valid.to(field.logits.dtype)
        gaps = (logits - logits.amax(1, keepdim=True)).clamp(min=math.log(setup.floor))
        bias = field.bias.view(-1, *[1] * (logits.ndim - 2))
        scores = unary = (gaps / field.log_temperature.exp() + bias) * present
        colours, counts = _features(field, valid, text)
        if counts is not None and not setup.window:  # Each feature, even of 0s, changes a lattice.
            if len(distinct := set(counts.tolist())) > 1:
                return torch.cat(
                    [refine(_one(field, i), text, is_fused) for i in range(len(valid))]
                )
            colours = colours[:, : max(distinct, default=0)]
        send = _messages(field, setup, present, colours, is_fused)
        for _ in range(setup.iterations):
            scores = unary + send(scores.softmax(1))
        return scores
