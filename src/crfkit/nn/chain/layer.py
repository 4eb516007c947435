"""The linear-chain CRF as a PyTorch module."""

import math
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from crfkit.chain.batch import MAX_NBEST
from crfkit.chain.packing import SKIP
from crfkit.errors import InputError, whole_number
from crfkit.models.labels import MAX_LABELS
from crfkit.nn.backends import checked_backend
from crfkit.nn.chain import constraints, dispatch, plain
from crfkit.nn.chain.inputs import (
    Chains,
    check_reduction,
    check_tensor,
    checked_chains,
    with_labels,
)
from crfkit.nn.module import Layer

_ABSORBING = 1e6  # A token whose scores are all so large would round the others out of log Z.


class Labellings(NamedTuple):
    labels: Tensor
    """A label for each position, and -100 where it is masked."""
    scores: Tensor
    """log p(labels) + log Z, for each labelling. It is differentiable."""


class CRF(Layer):
    """A linear-chain CRF on a network's scores.

    Methods take `emissions` (B, T, K), and optionally a `mask` (B, T) that is true or 1 at the
    positions of each row's sequence, which need not be adjacent. Their `transitions` add to the
    layer's own. They are (B, T-1, K, K) or (T-1, K, K), with the step into position t at t - 1.

    Parameters
    ----------
    num_labels
        K. It may be left out if there are `label_names`.
    label_names
        Each label's name, as a list or as a mapping from its index.
    scheme
        "auto", "none", or one of "BIO", "IOB1", "BIOES", "BILOU" and "BMES", whose ill-formed spans
        then have no probability. "auto" takes the scheme that the names' prefixes show, if any.
    forbidden, forbidden_start, forbidden_end
        Booleans, true for what has no probability besides: (K, K) as (from, to), (K,) and (K,).
    backend
        "auto" runs compiled kernels on the CPU, and plain PyTorch elsewhere. "torch" is the latter,
        and "triton" the fused kernels for CUDA.
    """

    def __init__(
        self,
        num_labels: int | None = None,
        *,
        label_names: Sequence[Any] | Mapping[int, Any] | None = None,
        scheme: str | None = "auto",
        forbidden: Any = None,
        forbidden_start: Any = None,
        forbidden_end: Any = None,
        backend: str = "auto",
    ) -> None:
        super().__init__()
        names = None if label_names is None else constraints.names_in_order(label_names)
        count: Any = len(names) if names is not None and num_labels is None else num_labels
        if not isinstance(count, Integral) or not 1 <= int(count) <= 2 * MAX_LABELS:
            raise InputError(
                f"num_labels must be a whole number from 1 to {2 * MAX_LABELS:,}, "
                f"not {count!r:.40}. Names go in label_names"
            )
        if names is not None and len(names) != count:
            raise InputError(f"there are {len(names)} label_names for {count} labels")
        self.num_labels, self.label_names, self.backend = (
            int(count),
            names,
            checked_backend(backend),
        )
        self.scheme = constraints.scheme_of(names, scheme)
        given = {
            "forbidden": forbidden,
            "forbidden_start": forbidden_start,
            "forbidden_end": forbidden_end,
        }
        # Not a buffer: loaders that build a model on the meta device leave unsaved buffers unset.
        self._penalties = constraints.penalties(self.num_labels, names, self.scheme, given)
        self._quoted_names = tuple(repr(str(name)) for name in names or ())
        self.start_transitions = nn.Parameter(torch.zeros(self.num_labels))
        self.end_transitions = nn.Parameter(torch.zeros(self.num_labels))
        self.transitions = nn.Parameter(torch.zeros(self.num_labels, self.num_labels))

    def reset_parameters(self) -> None:
        """Set the transitions, and the start and end scores, to 0."""
        for parameter in self.start_transitions, self.end_transitions, self.transitions:
            nn.init.zeros_(parameter)

    def extra_repr(self) -> str:
        return f"num_labels={self.num_labels}, scheme={self.scheme}"

    def forward(
        self,
        emissions: Tensor,
        labels: Tensor,
        mask: Tensor | None = None,
        reduction: str = "token_mean",
        *,
        transitions: Tensor | None = None,
    ) -> Tensor:
        """The negative log-likelihood of `labels`.

        They are integers (B, T), where without a mask -100 skips a position; or booleans (B, T, K),
        true for each label that a position may have. The reduction "token_mean" divides the sum by
        the number of unmasked positions, "mean" by B and "sum" by 1, and "none" gives (B,).
        """
        check_reduction(reduction)
        chains = self._chains(emissions, mask, transitions)
        if isinstance(labels, Tensor) and labels.ndim == 3:
            return self._partial_loss(chains, labels, reduction)
        return self._answer(reduction, with_labels(chains, labels))

    def decode(
        self, emissions: Tensor, mask: Tensor | None = None, *, transitions: Tensor | None = None
    ) -> Tensor:
        """(B, T): the most probable labels, and -100 where masked."""
        return dispatch.paths(self._chains(emissions, mask, transitions), self.backend)

    def viterbi(
        self, emissions: Tensor, mask: Tensor | None = None, *, transitions: Tensor | None = None
    ) -> Labellings:
        """The labels of `decode`, and their scores (B,)."""
        chains = self._chains(emissions, mask, transitions)
        labels = dispatch.paths(chains, self.backend)
        scores = plain.path_scores(chains, labels[:, None])[:, 0]
        return Labellings(labels, scores.to(chains.emissions.dtype))

    def nbest(
        self,
        emissions: Tensor,
        mask: Tensor | None = None,
        *,
        n: int = 5,
        transitions: Tensor | None = None,
    ) -> Labellings:
        """The n best labellings (B, n, T), and their scores (B, n).

        Past a row's last legal one, the labels are all -100 and the score is -inf.
        """
        whole_number("n", n, 1, MAX_NBEST)
        chains = self._chains(emissions, mask, transitions)
        labels = dispatch.paths(chains, self.backend, n)
        exists = (labels != SKIP).any(2) | (torch.arange(n, device=labels.device) == 0)
        scores = torch.where(exists, plain.path_scores(chains, labels), -math.inf)
        return Labellings(labels, scores.to(chains.emissions.dtype))

    def sample(
        self,
        emissions: Tensor,
        mask: Tensor | None = None,
        *,
        n: int = 1,
        generator: torch.Generator | None = None,
        transitions: Tensor | None = None,
    ) -> Tensor:
        """(B, n, T): independent draws from p(y), with -100 where masked."""
        if not isinstance(n, Integral) or n < 0:
            raise InputError(f"n must be a number of samples, not {n!r}")
        chains = self._chains(emissions, mask, transitions)
        shape, device = (*emissions.shape[:2], n), generator.device if generator else "cpu"
        source: dict[str, Any] = {"generator": generator} if generator else {}  # For the compiler.
        uniforms = torch.rand(shape, device=device, dtype=torch.float32, **source)
        return dispatch.paths(chains, self.backend, n, uniforms)

    def marginals(
        self, emissions: Tensor, mask: Tensor | None = None, *, transitions: Tensor | None = None
    ) -> Tensor:
        """(B, T, K): p(y[t] = j), and 0 where masked."""
        marginals = self._answer("marginals", self._chains(emissions, mask, transitions))
        if not marginals.requires_grad:
            return marginals
        return marginals.masked_fill(marginals == 0, 0)  # It stops the NaN from a log of these.

    def log_partition(
        self, emissions: Tensor, mask: Tensor | None = None, *, transitions: Tensor | None = None
    ) -> Tensor:
        """(B,): log Z."""
        chains = self._chains(emissions, mask, transitions)
        return self._answer("log_partition", chains).to(chains.emissions.dtype)

    def entropy(
        self, emissions: Tensor, mask: Tensor | None = None, *, transitions: Tensor | None = None
    ) -> Tensor:
        """(B,): -sum p(y) log p(y) over labellings, in nats."""
        return self._answer("entropy", self._chains(emissions, mask, transitions))

    def _answer(self, question: str, chains: Chains) -> Tensor:
        return dispatch.answer(question, chains, self.backend, self._quoted_names)

    def _partial_loss(self, chains: Chains, allowed: Tensor, reduction: str) -> Tensor:
        """log Z, less the same over the allowed labellings alone."""
        emissions = chains.emissions
        if allowed.dtype != torch.bool:
            raise InputError(f"labels with three axes must be booleans, not {allowed.dtype}")
        check_tensor("allowed labels", allowed, emissions, emissions.shape)
        peaks = emissions.detach().amax(2, keepdim=True).nan_to_num(0, 0, 0)
        emissions = emissions - peaks * (peaks.abs() > _ABSORBING)
        chains = Chains(emissions, *chains[1:])
        restricted = Chains(emissions.masked_fill(~allowed, -math.inf), *chains[1:])
        losses = self._answer("log_partition", chains) - self._answer("log_partition", restricted)
        kept = plain.kept_positions(chains)
        return plain.reduced(losses.clamp(min=0), kept, reduction).to(emissions.dtype)

    def _chains(self, emissions: Tensor, mask: Tensor | None, varying: Tensor | None) -> Chains:
        return checked_chains(self, self.num_labels, self._penalties, emissions, mask, varying)

    def _apply(self, fn: Any, recurse: bool = True) -> Any:
        """The constraints follow the parameters, since a copy in each call would wait for a GPU."""
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        if self._penalties is not None and not self.transitions.is_meta:
            self._penalties = self._penalties.to(self.transitions.device)
        return self
