"""What every back end of the image layers takes."""

import ast
from typing import Any, NamedTuple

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

    @property
    def coupling(self) -> Tensor:
        """The 1 adds the same to each class, and makes Potts the identity."""
        return 1 - (self.compatibility + self.compatibility.T) / 2


class Setup(NamedTuple):
    """What is not learned, checked, as plain numbers and lists.

    It travels as the text of a tuple, which operators take and the compiler holds constant.
    """

    iterations: int
    floor: float
    value_range: Any
    window: Any
    pool: Any
    dilation: Any
    spacing: Any


def _literal(text: str) -> Any:
    return ast.literal_eval(text)


# This is `torch.compiler.assume_constant_result`, less the second that it takes to import Dynamo.
_literal._dynamo_marked_constant = True  # type: ignore[attr-defined]


def parse_setup(text: str) -> Setup:
    return Setup(*_literal(text))
