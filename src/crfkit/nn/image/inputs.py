"""What every back end of the image layers takes."""

from typing import NamedTuple

from torch import Tensor


class Field(NamedTuple):
    """A batch and the learned values, with shapes checked. All but the mask have gradients."""

    logits: Tensor
    image: Tensor
    weights: Tensor
    """For two or three kernels, as is the next."""
    log_reaches: Tensor
    log_sigma_beta: Tensor
    """One value, or one for each band."""
    log_temperature: Tensor
    bias: Tensor
    compatibility: Tensor
    mask: Tensor | None


class Setup(NamedTuple):
    """What is not learned. Lists have a value for each axis."""

    learns_image: bool
    iterations: int
    floor: float
    spacing: list[float]
    value_range: list[float]
    """Empty, or the low ends and then the high ends, each one value or one for each band."""
    window: list[int]
    """Empty for all pairs."""
    pool: list[int]
    dilation: list[int]
