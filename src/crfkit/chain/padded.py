"""Inference on a network's padded batch, on several threads. Results are padded alike."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from crfkit._native.jit import Array
from crfkit._native.threads import map_items, shares
from crfkit.chain.batch import Batch
from crfkit.chain.packing import SKIP, Packed, Padded
from crfkit.errors import InputError, NoLegalPathError, counting_from

_SHARE_COST = 8_000_000  # Pairs of labels that are worth waking a thread for.
_TOKEN_COST = 1000  # What a token costs besides, in the same unit.


class Inference(NamedTuple):
    padded: Padded
    n_threads: int
    names: Sequence[str] = ()
    """How errors should write each label."""

    def losses(self, weights: Array | None) -> list[Array]:
        """Each row's -log p(labels), or log Z without labels. With weights, then its gradients."""

        def answer(packed: Packed, rows: slice) -> list[Array]:
            gold, own_weights = packed.gold(), None if weights is None else weights[rows]
            losses, nodes, edges = packed.batch.losses(gold, own_weights)
            if gold is None:
                losses += packed.shifts
            elif len(losses) and losses[row := int(losses.argmax())] == np.inf:
                packed.explain_forbidden(gold, row, self.names)
            return [losses] if weights is None else [losses, *packed.gradients(nodes, edges)]

        return _joined(self._map(answer), n_answers=1)

    def marginals(self) -> Array:
        out = np.zeros(self.padded.emissions.shape, self.padded.emissions.dtype)
        self._map(lambda packed, rows: packed.unpack(packed.batch.posterior().nodes, out[rows]))
        return np.minimum(out, 1, out=out)

    def marginal_gradients(self, upstream: Array) -> list[Array]:
        """The gradients of sum(upstream * marginals)."""

        def answer(packed: Packed, rows: slice) -> list[Array]:
            batch = packed.batch
            gains, n_labels = np.zeros_like(batch.emissions), batch.n_labels
            gains[:, :n_labels] = upstream[rows].reshape(-1, n_labels)[packed.places]
            gains[batch.emissions == -np.inf] = 0
            no_gains, ones = np.zeros_like(batch.transitions), np.ones(rows.stop - rows.start)
            return packed.gradients(*batch.covariances(gains, no_gains, ones))

        return _joined(self._map(answer, is_precise=True))

    def entropies(self) -> Array:
        parts = self._map(lambda packed, _: _each(packed, lambda one, _: one.entropy()), True)
        return np.concatenate(parts)

    def entropy_gradients(self, weights: Array) -> list[Array]:
        """The gradients of the weighted sum of entropies: those of log Z less the mean score."""

        def answer(packed: Packed, rows: slice) -> list[Array]:
            batch = packed.batch
            gains, step_gains = (
                np.where(scores > -np.inf, scores, 0)
                for scores in (batch.emissions, batch.transitions)
            )
            return packed.gradients(*batch.covariances(gains, step_gains, -weights[rows]))

        return _joined(self._map(answer, is_precise=True))

    def viterbi(self) -> Array:
        """(B, T), with SKIP where masked."""
        out = np.full(self.padded.emissions.shape[:2], SKIP, np.int64)

        def answer(packed: Packed, rows: slice) -> None:
            out[rows].ravel()[packed.places] = packed.batch.viterbi()

        self._map(answer)
        return out

    def nbest(self, n: int) -> Array:
        """(B, n, T), best first. Past a row's last legal labelling, all is SKIP."""
        return self._paths(n, lambda packed, _: [paths for paths, _ in packed.batch.nbest(n)])

    def sample(self, uniforms: Array) -> Array:
        """Turn (B, T, n) uniform numbers into (B, n, T) labels."""

        def draw(packed: Packed, rows: slice) -> list[Array]:
            own = uniforms[rows][np.unravel_index(packed.places, uniforms[rows].shape[:2])]
            return _each(packed, lambda one, tokens: one.sample(own[tokens]).T)

        return self._paths(uniforms.shape[2], draw)

    def _paths(self, n: int, find: Callable[[Packed, slice], list[Array]]) -> Array:
        n_rows, length = self.padded.emissions.shape[:2]
        out = np.full((n_rows, n, length), SKIP, np.int64)

        def answer(packed: Packed, rows: slice) -> None:
            for row, paths in enumerate(find(packed, rows)):
                positions = packed.places[slice(*packed.offsets[row : row + 2])] - row * length
                out[rows.start + row][: len(paths), positions] = paths

        self._map(answer)
        return out

    def _map[Result](
        self, answer: Callable[[Packed, slice], Result], is_precise: bool = False
    ) -> list[Result]:
        n_rows, length, n_labels = self.padded.emissions.shape
        cost = n_rows * length * (n_labels**2 + _TOKEN_COST) * (10 if is_precise else 1)
        n_shares = max(1, min(self.n_threads, n_rows, cost // _SHARE_COST))

        def answer_share(share: tuple[int, int]) -> Result:
            rows = slice(*share)
            try:
                packed = Packed(self.padded.rows(rows) if n_shares > 1 else self.padded, is_precise)
                try:
                    return answer(packed, rows)
                except NoLegalPathError as error:
                    raise packed.no_legal_path(error.sequence or 0, error.token or 0) from None
            except InputError as error:
                error.place_names = "row", "position"
                with counting_from(rows.start):
                    raise

        return map_items(answer_share, shares(n_rows, n_shares), n_shares)


def _joined(shares: list[list[Array]], n_answers: int = 0) -> list[Array]:
    """Answers and then gradients from their shares, which are rows or, for weights, terms."""
    if len(shares) == 1:
        return shares[0]
    return [
        np.concatenate(parts) if index < n_answers or parts[0].ndim > 2 else np.sum(parts, 0)
        for index, parts in enumerate(zip(*shares, strict=True))
    ]


def _each[Result](packed: Packed, answer: Callable[[Batch, slice], Result]) -> list[Result]:
    """Answer for each sequence alone, given it and its tokens."""
    results = []
    for row, sequence in enumerate(packed.batch.sequences()):
        with counting_from(row):
            results.append(answer(sequence, slice(*packed.offsets[row : row + 2])))
    return results
