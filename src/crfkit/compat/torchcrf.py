"""pytorch-crf's interface: the log-likelihood, time first by default, and lists from `decode`."""

from crfkit._native.offsets import offsets_of
from crfkit.chain.packing import SKIP
from crfkit.errors import InputError, whole_number
from crfkit.models.labels import MAX_LABELS, unflatten
from crfkit.nn.chain import dispatch, plain
from crfkit.nn.chain.inputs import Chains, check_reduction, checked_chains, with_labels
from crfkit.nn.module import Layer

# isort: split
# After crfkit.nn, which names the extra if PyTorch is missing.
from torch import Tensor, empty, jit, nn

__version__ = "0.7.2"


class CRF(Layer):
    """Emissions are (T, B, K), and tags and masks (T, B), unless `batch_first`.

    It has no attributes but pytorch-crf's, so that a module that was pickled whole opens as this.
    """

    def __init__(self, num_tags: int, batch_first: bool = False) -> None:
        super().__init__()
        self.num_tags = whole_number("num_tags", num_tags, 1, 2 * MAX_LABELS)
        self.batch_first = batch_first
        self.start_transitions = nn.Parameter(empty(num_tags))
        self.end_transitions = nn.Parameter(empty(num_tags))
        self.transitions = nn.Parameter(empty(num_tags, num_tags))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for parameter in (self.start_transitions, self.end_transitions, self.transitions):
            nn.init.uniform_(parameter, -0.1, 0.1)

    def extra_repr(self) -> str:
        return f"num_tags={self.num_tags}"

    def forward(
        self, emissions: Tensor, tags: Tensor, mask: Tensor | None = None, reduction: str = "sum"
    ) -> Tensor:
        """The log-likelihood of `tags`, reduced by "none", "sum", "mean" or "token_mean"."""
        check_reduction(reduction)
        chains = self._chains(emissions, tags, mask, self.batch_first)
        if not self._overrides("_validate", "_compute_score", "_compute_normalizer"):
            return -dispatch.answer(reduction, chains, "auto", ())
        self._validate(emissions, tags=tags, mask=mask)
        emissions, kept = chains.emissions.transpose(0, 1), plain.kept_positions(chains)
        scores = self._compute_score(emissions, tags.T if self.batch_first else tags, kept.T)
        return plain.reduced(scores - self._compute_normalizer(emissions, kept.T), kept, reduction)

    def decode(self, emissions: Tensor, mask: Tensor | None = None) -> list[list[int]]:
        """For each sequence, the most probable tags of its unmasked positions."""
        chains = self._chains(emissions, None, mask, self.batch_first)
        if not self._overrides("_validate", "_viterbi_decode"):
            return _best_tags(chains)
        self._validate(emissions, mask=mask)
        return self._viterbi_decode(
            chains.emissions.transpose(0, 1), plain.kept_positions(chains).T
        )

    def _overrides(self, *names: str) -> bool:
        return any(n in vars(self) or getattr(type(self), n) is not getattr(CRF, n) for n in names)

    # Subclasses often call or replace the next four. All but the first take time first.

    def _validate(
        self, emissions: Tensor, tags: Tensor | None = None, mask: Tensor | None = None
    ) -> None:
        self._chains(emissions, tags, mask, self.batch_first)

    def _compute_normalizer(self, emissions: Tensor, mask: Tensor) -> Tensor:
        chains = self._chains(emissions, None, mask, False)
        return dispatch.answer("log_partition", chains, "auto", ()).to(chains.emissions.dtype)

    def _compute_score(self, emissions: Tensor, tags: Tensor, mask: Tensor) -> Tensor:
        chains = self._chains(emissions, tags, mask, False)
        scores = plain.path_scores(chains, tags.T[:, None].long())
        return scores[:, 0].to(chains.emissions.dtype)

    def _viterbi_decode(self, emissions: Tensor, mask: Tensor) -> list[list[int]]:
        return _best_tags(self._chains(emissions, None, mask, False))

    def _chains(
        self, emissions: Tensor, tags: Tensor | None, mask: Tensor | None, batch_first: bool
    ) -> Chains:
        if not batch_first:
            shapes = [
                tuple(getattr(x, "shape", ())) for x in (emissions, tags, mask) if x is not None
            ]
            expected = [(*shapes[0][:2], self.num_tags), *[shapes[0][:2]] * (len(shapes) - 1)]
            if not jit.is_tracing() and shapes != expected:
                raise InputError(
                    f"expected emissions (positions, rows, {self.num_tags}), and tags and a mask "
                    f"(positions, rows), not {' and '.join(map(str, shapes))}"
                )
            emissions = emissions.transpose(0, 1)
            tags, mask = (None if x is None else x.T for x in (tags, mask))
        chains = checked_chains(self, self.num_tags, None, emissions, mask)
        return chains if tags is None else with_labels(chains, tags)


def _best_tags(chains: Chains) -> list[list[int]]:
    labels = dispatch.paths(chains, "auto").numpy(force=True)
    is_kept = labels != SKIP
    if is_kept.all():
        return list(labels.tolist())
    return unflatten(labels[is_kept].tolist(), offsets_of(is_kept.sum(axis=1)))
