"""`Neighbours` on Triton's kernels. Each of the two gives the other's gradients."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from crfkit.errors import InputError
from crfkit.nn.backends import applied, check_first_derivative, launch, opaque, power_of_two
from crfkit.nn.gpu import window as kernels

_CELLS, _CHANNELS = 128, 8


def _sizes(values: Tensor, window: Sequence[int]) -> tuple[Any, ...]:
    """A `window` has its sides and then its dilations, on three axes each."""
    grid = (1, *values.shape[2:])[-3:]
    if math.prod(grid) >= 2**30:
        raise InputError('backend="triton" takes up to a thousand million cells')
    return (
        values.shape[1],
        math.prod(grid),
        math.prod(window[:3]),
        grid,
        tuple(window[:3]),
        tuple(window[3:]),
    )


def _empty_values(_: Tensor, values: Tensor, *__: Any) -> Tensor:
    return values.new_empty(values.shape)


def _gather(
    table: Tensor, values: Tensor, window: list[int], is_transposed: bool, is_difference: bool
) -> Tensor:
    out, sizes = _empty_values(table, values), _sizes(values, window)
    channels = min(power_of_two(sizes[0]), _CHANNELS)
    grid = len(out) * -(-sizes[1] // _CELLS), -(-sizes[0] // channels)
    modes = {"IS_TRANSPOSED": is_transposed, "IS_DIFFERENCE": is_difference}
    launch(
        kernels.gather,
        grid,
        table.contiguous(),
        values.contiguous(),
        out,
        *sizes,
        **modes,
        CHANNELS=channels,
        CELLS=_CELLS,
    )
    return out


def _empty_table(left: Tensor, _: Tensor, window: list[int], *__: Any) -> Tensor:
    return left.new_empty((len(left), math.prod(window[:3]), *left.shape[2:]))


def _pair(left: Tensor, right: Tensor, window: list[int], is_difference: bool) -> Tensor:
    table, sizes, cells = _empty_table(left, right, window), _sizes(left, window), 4 * _CELLS
    grid = (len(table) * sizes[2] * -(-sizes[1] // cells),)
    launch(
        kernels.pair,
        grid,
        left.contiguous(),
        right.contiguous(),
        table,
        *sizes,
        IS_DIFFERENCE=is_difference,
        CELLS=cells,
    )
    return table


gather, pair = (
    opaque("window_gather", _gather, _empty_values),
    opaque("window_pair", _pair, _empty_table),
)


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, values: Tensor, window: list[int]) -> Tensor:
        ctx.save_for_backward(table, values)
        ctx.window = window
        return gather(table, values, window, False, False)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        check_first_derivative()
        table, values = ctx.saved_tensors
        in_table = pair(upstream, values, ctx.window, False) if ctx.needs_input_grad[0] else None
        return in_table, gather(table, upstream, ctx.window, True, False), None


class _Pairs(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, left: Tensor, right: Tensor, window: list[int], is_difference: bool
    ) -> Tensor:
        ctx.save_for_backward(left, right)
        ctx.options = window, is_difference
        return pair(left, right, window, is_difference)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        """For a difference, both sides are the same values."""
        check_first_derivative()
        (left, right), (window, is_difference) = ctx.saved_tensors, ctx.options
        in_left = gather(upstream, right, window, False, is_difference)
        in_right = gather(upstream, left, window, True, is_difference)
        return *((2 * in_left, 2 * in_right) if is_difference else (in_left, in_right)), None, None


class Fused:
    """Its tables are (B, offsets, *cells)."""

    def __init__(self, sides: Sequence[int], dilations: Sequence[int]) -> None:
        self._window = [*[1, *sides][-3:], *[1, *dilations][-3:]]

    def spread(self, by_offset: Tensor, like: Tensor) -> Tensor:
        return by_offset.view(-1, *[1] * (like.ndim - 2))

    def pairs(self, left: Tensor, right: Tensor) -> Tensor:
        return applied(_Pairs, left, right.view_as(right), self._window, False)

    def gaps(self, features: Tensor) -> Tensor:
        return applied(_Pairs, features, features.view_as(features), self._window, True)

    def totals(self, table: Tensor) -> Tensor:
        return table.sum(1, keepdim=True)

    def apply(self, table: Tensor, values: Tensor) -> Tensor:
        return applied(_Gather, table, values, self._window)
