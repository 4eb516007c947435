"""Inference on many sequences at once, in the layout that the kernels read."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from crfkit._native.jit import Array
from crfkit._native.vectors import Tile, aligned_empty
from crfkit.chain import logspace, moments, paths, scaled
from crfkit.errors import NoLegalPathError, whole_number

MAX_NBEST = 10_000

# By item size: the floor and the tolerated error of `scaled.forward_backward`.
_FLOOR_AND_TOLERANCE = {4: (1e-30, 1e-8), 8: (1e-250, 1e-30)}


class Posterior(NamedTuple):
    log_partitions: Array
    """(sequences,): log Z."""
    nodes: Array
    """(tokens, width): p(y[t] = j), times the sequence's weight."""
    edges: Array
    """(tokens, K, width): p(y[t-1] = i, y[t] = j) likewise; or its sum over t, as (1, K, width)."""


@dataclass(slots=True)
class Batch:
    """Sequences laid end to end, with rows padded by -inf to whole tiles. Nothing is validated.

    Sequence s has tokens `offsets[s]` to `offsets[s + 1]`. `emissions` is (tokens, width), with
    start and end scores folded in. `transitions` is (1, K, width), or (tokens, K, width) with the
    step *into* each token; a sequence's first is ignored.
    """

    offsets: Array
    emissions: Array
    transitions: Array
    tile: Tile

    @property
    def n_labels(self) -> int:
        return int(self.transitions.shape[1])

    def part(self, run: slice) -> "Batch":
        """A view of some consecutive sequences."""
        offsets = self.offsets[run.start : run.stop + 1]
        tokens = slice(offsets[0], offsets[-1])
        steps = self.transitions[tokens] if len(self.transitions) > 1 else self.transitions
        return Batch(offsets - offsets[0], self.emissions[tokens], steps, self.tile)

    def sequences(self) -> Iterator["Batch"]:
        """A copy of each sequence, as a batch of one."""
        for index in range(len(self.offsets) - 1):
            one = self.part(slice(index, index + 1))
            yield Batch(one.offsets, one.emissions.copy(), one.transitions.copy(), self.tile)

    def add_boundaries(self, start: Array, end: Array) -> None:
        paths.add_boundaries(self.offsets, self.emissions, start, end)

    def scores(self, labels: Array) -> Array:
        """The unnormalised log probability of each sequence's labels, which are int32."""
        scores = np.empty(len(self.offsets) - 1)
        paths.path_scores(self.offsets, self.emissions, self.transitions, labels, scores)
        return scores

    def viterbi(self) -> Array:
        """The best labels, one a token."""
        return self._viterbi(np.empty_like(self.emissions))

    def nbest(self, n: int) -> Iterator[tuple[Array, Array]]:
        """For each sequence, up to n legal labellings as (n, T), best first, and their scores."""
        whole_number("n", n, 1, MAX_NBEST)
        prefixes = np.empty_like(self.emissions)
        losses, detours = np.empty(n), np.empty((n, 3), np.int64)
        best_scores = self.scores(self._viterbi(prefixes))
        edges = self.offsets.tolist()
        for first, last, best_score in zip(edges, edges[1:], best_scores, strict=False):
            found = np.empty((n, last - first), np.int32)
            count = paths.next_best(prefixes, self.transitions, first, found, losses, detours)
            yield found[:count], best_score - losses[:count]

    def posterior(
        self, edges: Literal["none", "sum", "each"] = "none", weights: Array | None = None
    ) -> Posterior:
        """log Z and marginals. Edges can be summed only if the transitions are shared."""
        return self._posterior(edges, weights)[0]

    def losses(self, labels: Array | None, weights: Array | None) -> tuple[Array, Array, Array]:
        """Each sequence's -log p(labels), or log Z, and the gradients of their weighted sum.

        The gradients are for emissions and transitions, and without weights are meaningless.
        """
        mode = "none" if weights is None else "sum" if len(self.transitions) == 1 else "each"
        losses, nodes, edges = self._posterior(mode, weights)[0]
        if labels is not None:
            losses = np.maximum(losses - self.scores(labels), 0)  # Rounding can go below.
            if weights is not None:
                paths.subtract_paths(self.offsets, labels, weights, nodes, edges)
        return losses, nodes, edges

    def entropy(self) -> float:
        """log Z less the expected score, for a batch of one sequence, whose scores it shifts."""
        # Measure every score from the best path's, so that two huge terms do not have to cancel.
        best, tokens = self.viterbi(), np.arange(len(self.emissions))
        self.emissions -= self.emissions[tokens, best][:, None]
        varying = len(self.transitions) != 1
        taken = self.transitions[tokens[1:] * varying, best[:-1], best[1:]]
        if varying:
            self.transitions[1:] -= taken[:, None, None]
        elif len(taken):
            self.transitions -= taken.mean()
        log_partitions, nodes, edges = self.posterior("each" if varying else "sum")
        expected = sum(
            np.multiply(weights, scores, out=weights, where=weights > 0).sum()
            for weights, scores in ((nodes, self.emissions), (edges, self.transitions))
        )
        return max(0.0, float(log_partitions[0] - expected))

    def covariances(self, gains: Array, step_gains: Array, weights: Array) -> tuple[Array, Array]:
        """The gradients, for emissions and transitions, of the weighted sum of expected gains.

        Gains are finite and shaped as the scores are, and all is float64. A legal path must exist.
        """
        nodes, edges = np.zeros_like(self.emissions), np.zeros_like(self.transitions)
        work = aligned_empty((5, self._longest, self.emissions.shape[1]), np.float64)
        scores, all_gains = (self.emissions, self.transitions), (gains, step_gains)
        moments.covariances(self.offsets, scores, all_gains, weights, work, nodes, edges, self.tile)
        return nodes, edges

    def posterior_decode(self) -> Array:
        """The legal labelling with the most labels right in expectation."""
        gains = np.where(self.emissions > -np.inf, self.posterior().nodes, self.emissions)
        legal = np.where(self.transitions > -np.inf, 0, self.transitions)
        return Batch(self.offsets, gains, legal, self.tile).viterbi()

    def sample(self, uniforms: Array) -> Array:
        """Turn (T, n) uniform numbers into n labellings of a batch of one sequence, as (T, n)."""
        alpha = self._posterior("none", None)[1]
        if alpha is None:
            log_alpha = self._log_forward(0)[0]
        else:
            with np.errstate(divide="ignore"):
                log_alpha = np.log(alpha[:, : self.n_labels], dtype=np.float64)
        samples = np.empty(uniforms.shape, np.int32)
        cumulative = np.empty((self.n_labels, self.n_labels))
        logspace.sample_backward(self.transitions, log_alpha, uniforms, samples, cumulative)
        return samples

    @property
    def _longest(self) -> int:
        return int((self.offsets[1:] - self.offsets[:-1]).max(initial=0))

    def _viterbi(self, prefixes: Array) -> Array:
        labels = np.empty(len(self.emissions), np.int32)
        dead_end = paths.viterbi(
            self.offsets, self.emissions, self.transitions, prefixes, labels, self.tile
        )
        if dead_end >= 0:
            raise self._no_legal_path(dead_end)
        return labels

    def _no_legal_path(self, token: int) -> NoLegalPathError:
        reason = "no legal path: every labelling up to here is forbidden by a score of -inf"
        return NoLegalPathError(reason, token=token).within(self.offsets)

    def exponentiate(self, scores: Array) -> tuple[Array, Array]:
        """exp(scores - shifts), and the shifts: the maximum for each index of the first axis."""
        out, shifts = aligned_empty(scores.shape, scores.dtype), np.empty(len(scores), scores.dtype)
        rows = (len(scores), scores.size // max(1, len(scores)))
        scaled.exponentiate(scores.reshape(rows), out.reshape(rows), shifts, self.tile)
        return out, shifts

    def _posterior(self, mode: str, weights: Array | None) -> tuple[Posterior, Array | None]:
        """Also give the last sequence's forward probabilities, if no sequence needed log space."""
        dtype, n_sequences = self.emissions.dtype, len(self.offsets) - 1
        n_labels, width = self.transitions.shape[1:]
        weights = np.ones(n_sequences) if weights is None else weights
        nodes, node_shifts = self.exponentiate(self.emissions)
        steps, step_shifts = self.exponentiate(self.transitions)
        flipped = aligned_empty((1, n_labels, width), dtype)
        n_edges = {"none": 0, "sum": 1, "each": len(nodes)}[mode]
        edges = np.zeros((n_edges, n_labels, width), dtype)
        work = aligned_empty((4, self._longest, width), dtype)
        log_partitions = np.empty(n_sequences)
        floor, tolerance = _FLOOR_AND_TOLERANCE[dtype.itemsize]
        n_uncertain = scaled.forward_backward(
            self.offsets,
            nodes,
            node_shifts,
            steps,
            step_shifts,
            flipped,
            weights,
            floor,
            tolerance,
            work,
            edges,
            log_partitions,
            self.tile,
        )
        if n_edges == 1:
            edges *= steps
        result = Posterior(log_partitions, nodes, edges)
        if not n_uncertain:
            return result, work[0]
        for sequence in np.flatnonzero(np.isnan(log_partitions)):
            self._redo_in_log_space(int(sequence), float(weights[sequence]), result)
        return result, None

    def _log_forward(self, sequence: int) -> tuple[Array, float]:
        first, last = self.offsets[sequence : sequence + 2].tolist()
        log_alpha, scales = np.empty((last - first, self.n_labels)), np.empty(last - first)
        terms = np.empty(self.n_labels)
        for block in logspace.blocks(*log_alpha.shape):
            dead_end = logspace.forward(
                self.emissions, self.transitions, first, log_alpha, scales, terms, block
            )
            if dead_end >= 0:
                raise self._no_legal_path(first + dead_end)
        return log_alpha, float(scales.sum())

    def _redo_in_log_space(self, sequence: int, weight: float, result: Posterior) -> None:
        first, last = self.offsets[sequence : sequence + 2].tolist()
        log_alpha, result.log_partitions[sequence] = self._log_forward(sequence)
        nodes = np.zeros((last - first, self.emissions.shape[1]))
        terms = np.empty(self.n_labels)
        for block in reversed(logspace.blocks(*log_alpha.shape)):
            logspace.backward(
                self.transitions, first, log_alpha, weight, nodes, result.edges, terms, block
            )
        result.nodes[first:last] = nodes
