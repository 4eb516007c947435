"""What every back end of the chain layer takes."""

from typing import NamedTuple

from torch import Tensor

REDUCTIONS = ("token_mean", "mean", "sum", "none")


class Chains(NamedTuple):
    """`chain.packing.Padded` as tensors, with their shapes checked but not their values."""

    emissions: Tensor
    transitions: Tensor
    start: Tensor
    end: Tensor
    penalties: Tensor | None
    mask: Tensor | None
    labels: Tensor | None

    @property
    def scores(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The tensors that have gradients."""
        return self.emissions, self.transitions, self.start, self.end
