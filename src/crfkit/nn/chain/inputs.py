"""What every back end of the chain layer takes, and the checks of its shapes."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from crfkit.errors import InputError

MAX_FUSED_LABELS = 512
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


def checked_chains(
    layer: Any,
    n_labels: int,
    penalties: Tensor | None,
    emissions: Tensor,
    mask: Tensor | None,
    varying: Tensor | None = None,
) -> Chains:
    """Check shapes, and bring the scores to float32 or, if any has it, float64."""
    if not isinstance(emissions, Tensor) or not emissions.is_floating_point():
        raise InputError(f"emissions must be a tensor of floats, not {_kind(emissions)}")
    if emissions.ndim != 3 or (not torch.jit.is_tracing() and emissions.shape[2] != n_labels):
        raise InputError(
            f"emissions must have the shape (rows, positions, {n_labels}), "
            f"not {tuple(emissions.shape)}"
        )
    n_rows, length, _ = emissions.shape
    if mask is not None:
        check_tensor("mask", mask, emissions, (n_rows, length))
        mask = mask.float() if mask.dtype == torch.bfloat16 else mask  # NumPy lacks that type.
    steps, start, end = layer.transitions, layer.start_transitions, layer.end_transitions
    check_tensor("the layer's transitions", steps, emissions, (n_labels, n_labels))
    check_tensor("the layer's start_transitions", start, emissions, (n_labels,))
    check_tensor("the layer's end_transitions", end, emissions, (n_labels,))
    scores: list[Tensor] = [emissions, steps, start, end]
    dtypes = [x.dtype for x in [*scores, varying] if isinstance(x, Tensor)]
    dtype = torch.float64 if torch.float64 in dtypes else torch.float32
    if dtypes.count(dtype) < len(dtypes):
        scores = [x.to(dtype) for x in scores]
    if varying is not None:
        shape = (max(length - 1, 0), n_labels, n_labels)
        is_shared = getattr(varying, "ndim", 0) < 4
        check_tensor("transitions", varying, emissions, shape if is_shared else (n_rows, *shape))
        into = nn.functional.pad(varying.to(dtype), (0, 0, 0, 0, 1, 0))[..., :length, :, :]
        scores[1] = (scores[1] + into).expand(n_rows, -1, -1, -1)
    return Chains._make([*scores, penalties, mask, None])


def with_labels(chains: Chains, labels: Tensor) -> Chains:
    check_tensor("labels", labels, chains.emissions, chains.emissions.shape[:2])
    if labels.is_floating_point():
        raise InputError(f"labels must be integers, not {labels.dtype}")
    return Chains(*chains[:-1], labels.long())


def check_reduction(reduction: str) -> None:
    if reduction not in REDUCTIONS:
        raise InputError(f"reduction must be one of {', '.join(REDUCTIONS)}, not {reduction!r}")


def _kind(value: Any) -> str:
    return str(value.dtype) if isinstance(value, Tensor) else type(value).__name__


def check_tensor(name: str, tensor: Any, emissions: Tensor, shape: tuple[int, ...]) -> None:
    if not isinstance(tensor, Tensor):
        raise InputError(f"{name} must be a tensor, not {_kind(tensor)}")
    if tensor.device != emissions.device:
        raise InputError(f"{name} and emissions are on {tensor.device} and {emissions.device}")
    if not torch.jit.is_tracing() and tensor.shape != shape:
        raise InputError(
            f"{name} must have the shape {tuple(shape)}, not {tuple(tensor.shape)}, "
            f"for emissions with {emissions.shape[0]} rows of {emissions.shape[1]} positions"
        )
