"""The two things that a convolutional CRF does with each cell's window, in plain PyTorch.

A table has a value for each cell and each offset in its window. Neighbours are views, taken a row
of the window at a time, so autograd keeps no copy for each offset.
"""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional


class Neighbours(Protocol):
    def spread(self, by_offset: Tensor, like: Tensor) -> Tensor:
        """A table from a value for each offset, in C order. Its cells broadcast."""

    def pairs(self, left: Tensor, right: Tensor) -> Tensor:
        """The table of left[x] right[x + o], for planes (B, 1, *cells). It is 0 off the grid."""

    def gaps(self, features: Tensor) -> Tensor:
        """The table of squared distances between the cells' features."""

    def totals(self, table: Tensor) -> Tensor:
        """(B, 1, *cells): the sum over each window."""

    def apply(self, table: Tensor, values: Tensor) -> Tensor:
        """The sum over o of table[o, x] values[k, x + o]."""


class Views:
    """Its tables are (the window's rows, B, 1, *cells, a row's cells)."""

    def __init__(self, sides: Sequence[int], dilations: Sequence[int]) -> None:
        self._sides, self._dilations = sides, dilations

    def spread(self, by_offset: Tensor, like: Tensor) -> Tensor:
        return by_offset.view(-1, *[1] * like.ndim, self._sides[-1])

    def pairs(self, left: Tensor, right: Tensor) -> Tensor:
        return left[..., None] * torch.stack(self._rows(right))

    def gaps(self, features: Tensor) -> Tensor:
        rows = self._rows(features)
        return torch.stack(
            [(row - features[..., None]).square().sum(1, keepdim=True) for row in rows]
        )

    def totals(self, table: Tensor) -> Tensor:
        return table.sum((0, -1))

    def apply(self, table: Tensor, values: Tensor) -> Tensor:
        heard = [
            (own * row).sum(-1) for own, row in zip(table.unbind(), self._rows(values), strict=True)
        ]
        return sum(heard[1:], heard[0])

    def _rows(self, values: Tensor) -> list[Tensor]:
        """For each row of the window, (B, channels, *cells, the row's cells)."""
        reaches = [
            side // 2 * step for side, step in zip(self._sides, self._dilations, strict=True)
        ]
        padded = functional.pad(values, [n for reach in reaches[::-1] for n in (reach, reach)])
        rows = [padded.unfold(-1, 2 * reaches[-1] + 1, 1)[..., :: self._dilations[-1]]]
        for axis, (reach, step) in enumerate(zip(reaches[:-1], self._dilations, strict=False), 2):
            starts = range(0, 2 * reach + 1, step)
            rows = [row.narrow(axis, start, values.shape[axis]) for row in rows for start in starts]
        return rows
