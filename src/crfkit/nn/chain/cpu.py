"""The chain layer on `crfkit.chain`'s kernels. Tensors of other devices are copied both ways."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from crfkit._native.jit import Array
from crfkit.chain.packing import Padded, kept_positions
from crfkit.chain.padded import Inference
from crfkit.nn.chain.inputs import REDUCTIONS, Chains

WITH_GRADIENTS = (*REDUCTIONS, "log_partition")
"""The questions whose answer gives its gradients at little further cost."""


def _array(tensor: Tensor) -> Array:
    return np.ascontiguousarray(tensor.numpy(force=True))


def _inference(chains: Chains, names: Sequence[str] = ()) -> Inference:
    padded = Padded._make([None if tensor is None else _array(tensor) for tensor in chains])
    return Inference(padded, torch.get_num_threads(), names)


def _tensors(arrays: list[Array], chains: Chains) -> list[Tensor]:
    tensors, like = list(map(torch.from_numpy, arrays)), chains.emissions
    return tensors if like.is_cpu else [tensor.to(like.device) for tensor in tensors]


def answer(
    question: str, chains: Chains, names: Sequence[str], with_gradients: bool
) -> list[Tensor]:
    """The answer and, if asked and it is one `WITH_GRADIENTS`, the gradients of its sum."""
    inference = _inference(chains, names)
    emissions, _, _, _, _, mask, labels = inference.padded
    if question == "marginals":
        return _tensors([inference.marginals()], chains)
    if question == "entropy":
        return _tensors([inference.entropies().astype(emissions.dtype)], chains)
    count = len(emissions) if question == "mean" else 1
    if question == "token_mean":
        count = int(np.count_nonzero(kept_positions(None, labels, ()) if mask is None else mask))
    weight = 1 / max(count, 1)
    losses, *gradients = inference.losses(
        np.full(len(emissions), weight) if with_gradients else None
    )
    if question != "log_partition":
        losses = np.array(losses if question == "none" else losses.sum() * weight, emissions.dtype)
    return _tensors([losses, *gradients], chains)


def common_weight(question: str, upstream: Tensor) -> float | None:
    """The multiple of `answer`'s gradients that `upstream` asks for, if it is one."""
    if question not in WITH_GRADIENTS:
        return None
    weights = set(upstream.tolist()) if upstream.ndim else {upstream.item()}
    return weights.pop() if len(weights) == 1 else None


def gradients(question: str, chains: Chains, upstream: Tensor) -> list[Tensor]:
    """The gradients of sum(upstream * answer), for an answer that is not reduced."""
    inference, weights = _inference(chains), _array(upstream)
    if question == "marginals":
        return _tensors(inference.marginal_gradients(weights), chains)
    if question == "entropy":
        return _tensors(inference.entropy_gradients(weights.astype(np.float64)), chains)
    return _tensors(inference.losses(weights.astype(np.float64))[1:], chains)


def paths(chains: Chains, n: int | None, uniforms: Tensor | None) -> Tensor:
    """A sample for each of the `uniforms`, or else the `n` best labellings, or else the best."""
    inference = _inference(chains)
    if uniforms is not None:
        return _tensors([inference.sample(_array(uniforms).astype(np.float64))], chains)[0]
    return _tensors([inference.viterbi() if n is None else inference.nbest(n)], chains)[0]
