"""A network's padded batch of scores, checked and packed end to end for the kernels, and back."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from crfkit._native.jit import Array, kernel
from crfkit._native.vectors import (
    Tile,
    aligned_empty,
    filled,
    keep_above,
    lanes,
    load,
    load_first,
    maximum,
    padding,
    store,
    store_first,
    total,
)
from crfkit.chain.batch import Batch
from crfkit.chain.scores import MAX_SCORE
from crfkit.errors import InputError, NoLegalPathError

SKIP = -100
"""The label of a position that is not in its sequence."""

_MODERATE = 128  # In float32, a sum with a larger score is off by more than 1e-5.


class Padded(NamedTuple):
    """B rows of T positions with K labels. Scores are contiguous and of one type of float."""

    emissions: Array
    transitions: Array
    """(K, K), or (B, T, K, K) with the step into each position from the last unmasked one."""
    start: Array
    end: Array
    penalties: Array | None
    """(K + 2, K) of 0 or -inf, to add to the transitions, the start and the end."""
    mask: Array | None
    labels: Array | None

    def rows(self, rows: slice) -> "Padded":
        emissions, transitions, start, end, penalties, mask, labels = self
        mask, labels = (None if array is None else array[rows] for array in (mask, labels))
        transitions = transitions[rows] if transitions.ndim > 2 else transitions
        return Padded(emissions[rows], transitions, start, end, penalties, mask, labels)


@kernel
def _gather(source: Array, rows: Array, out: Array, tile: Tile) -> bool:
    """out = source[rows], padded with -inf. Return whether every score is moderate or -inf."""
    n_labels = source.shape[1]
    outside, excess = filled(-math.inf, out, tile), filled(0, out, tile)
    for token in range(len(rows)):
        for column in range(0, out.shape[1], lanes(tile)):
            values = load_first(source, (rows[token], column), n_labels - column, outside)
            store(out, (token, column), values)
            above = maximum(_MODERATE, values) - _MODERATE  # In this order, it keeps NaN.
            excess += above + keep_above(0 - keep_above(values, outside), _MODERATE)
    return bool(total(excess) == 0)


@kernel
def _scatter(source: Array, rows: Array, out: Array, tile: Tile) -> None:
    """out[rows] = source, less its padding."""
    for token in range(len(rows)):
        for column in range(0, source.shape[1], lanes(tile)):
            values = load(source, (token, column), tile)
            store_first(out, (rows[token], column), out.shape[1] - column, values)


@kernel
def _add_boundary_gradients(offsets: Array, nodes: Array, start: Array, end: Array) -> None:
    for sequence in range(len(offsets) - 1):
        first, last = offsets[sequence], offsets[sequence + 1] - 1
        if last >= first:
            for label in range(len(start)):
                start[label] += nodes[first, label]
                end[label] += nodes[last, label]


def kept_positions(mask: Array | None, labels: Array | None, shape: tuple[int, ...]) -> Array:
    if mask is None:
        return np.ones(shape[:2], bool) if labels is None else labels != SKIP
    if mask.dtype != bool and not mask.min(initial=0) >= 0:
        row, position = np.argwhere(~(mask >= 0))[0].tolist()
        reason = f"the mask is {mask[row, position]}: it must be 1 to keep a position, 0 to skip it"
        raise InputError(reason, row, position)
    return mask.astype(bool, copy=False)


class Packed:
    """The unmasked positions as a `Batch`, which is float64 wherever float32 would not do."""

    def __init__(self, padded: Padded, is_precise: bool = False) -> None:
        self.padded = padded
        n_rows, self._length, self._n_labels = padded.emissions.shape
        kept = kept_positions(padded.mask, padded.labels, padded.emissions.shape)
        self.places = kept.ravel().nonzero()[0]
        """Each token's index among all positions of all rows."""
        self.offsets = self.places.searchsorted(np.arange(n_rows + 1) * self._length)
        self._matrix_rows = np.arange(self._n_labels)
        if padded.transitions.ndim > 2:
            self._matrix_rows = (self.places[:, None] * self._n_labels + self._matrix_rows).ravel()
        is_moderate = self._pack(np.dtype(np.float64) if is_precise else padded.emissions.dtype)
        if not is_moderate:
            if self.batch.emissions.dtype != np.float64:
                self._pack(np.dtype(np.float64))
            self._check_scores()
        start, end = self._boundaries[:, : self._n_labels]
        if padded.penalties is not None:
            self.batch.transitions[..., : self._n_labels] += padded.penalties[:-2]
            start += padded.penalties[-2]
            end += padded.penalties[-1]
        self.batch.add_boundaries(start, end)

    def gathered(self, source: Array, rows: Array, dtype: np.dtype) -> tuple[Array, bool]:
        width, tile = padding(self._n_labels, dtype.itemsize)
        out = aligned_empty((len(rows), width), dtype)
        source = source.astype(dtype, copy=False).reshape(-1, self._n_labels)
        return out, _gather(source, rows, out, tile)

    def _pack(self, dtype: np.dtype) -> bool:
        padded, (width, tile) = self.padded, padding(self._n_labels, dtype.itemsize)
        emissions, is_moderate = self.gathered(padded.emissions, self.places, dtype)
        steps, steps_are_moderate = self.gathered(padded.transitions, self._matrix_rows, dtype)
        ends = np.concatenate([padded.start, padded.end])
        self._boundaries, ends_are_moderate = self.gathered(ends, np.arange(2), dtype)
        steps = steps.reshape(-1, self._n_labels, width)
        if padded.transitions.ndim > 2:  # No step leads into a first token, so NaN may stand there.
            steps[self.offsets[self.offsets < len(steps)], :, : self._n_labels] = 0
        self.batch = Batch(self.offsets, emissions, steps, tile)
        return is_moderate and steps_are_moderate and ends_are_moderate

    def _check_scores(self) -> None:
        is_varying = self.padded.transitions.ndim > 2
        for name, scores, has_place in (
            ("an emission", self.batch.emissions, True),
            ("a start or end transition", self._boundaries, False),
            ("a transition", self.batch.transitions, is_varying),
        ):
            if not scores.max(initial=0) <= MAX_SCORE:
                cell = tuple(np.argwhere(~(scores <= MAX_SCORE))[0].tolist())
                reason = f"{name} is {scores[cell]}: it must be a number up to {MAX_SCORE}, or -inf"
                raise self._error(reason, cell[0]) if has_place else InputError(reason)

    def _error(self, reason: str, token: int) -> InputError:
        return InputError(reason, *divmod(int(self.places[token]), self._length))

    def no_legal_path(self, row: int, token: int) -> NoLegalPathError:
        reason = (
            "no legal path: the constraints, the allowed labels or scores of -inf "
            "forbid every labelling up to here"
        )
        position = int(self.places[self.offsets[row] + token]) % self._length
        return NoLegalPathError(reason, row, position)

    def gold(self, names: Sequence[str]) -> Array | None:
        """The labels of the tokens, which must be a legal path. Errors use `names`, if any."""
        if self.padded.labels is None:
            return None
        labels = self.padded.labels.take(self.places)
        is_outside = labels.view(np.uint64) >= self._n_labels
        if is_outside.any():
            token = int(is_outside.argmax())
            reason = f"the label {labels[token]} is not between 0 and {self._n_labels - 1}"
            raise self._error(_SKIP_UNDER_MASK if labels[token] == SKIP else reason, token)
        labels = labels.astype(np.int32)
        scores = self.batch.scores(labels)
        if scores.min(initial=0) == -np.inf:
            self._explain_forbidden(labels, int(scores.argmin()), names)
        return labels

    def _explain_forbidden(self, labels: Array, row: int, names: Sequence[str]) -> None:
        def name(token: int) -> str:
            return names[labels[token]] if names else str(labels[token])

        (first, last), steps = self.offsets[row : row + 2].tolist(), self.batch.transitions
        for token in range(first, last):
            label = labels[token]
            start, end = self._boundaries[:, label]
            if token == first and start == -np.inf:
                fault = "cannot start a sequence"
            elif token > first and steps[token % len(steps), labels[token - 1], label] == -np.inf:
                fault = f"cannot follow {name(token - 1)}"
            elif token == last - 1 and end == -np.inf:
                fault = "cannot end a sequence"
            elif self.batch.emissions[token, label] == -np.inf:
                fault = "has an emission of -inf"
            else:
                continue
            raise self._error(f"the gold path is forbidden: the label {name(token)} {fault}", token)

    def unpack(self, packed: Array, out: Array, rows: Array | None = None) -> None:
        """Write the tokens' rows, or these `rows`, to their places in `out`."""
        tile = padding(self._n_labels, out.itemsize).tile
        width = padding(self._n_labels, out.itemsize).width
        if packed.dtype != out.dtype:
            wide, packed = packed, np.empty((*packed.shape[:-1], width), out.dtype)
            packed[..., : self._n_labels] = wide[..., : self._n_labels]
        rows = self.places if rows is None else rows
        _scatter(packed.reshape(-1, width), rows, out.reshape(-1, self._n_labels), tile)

    def gradients(self, nodes: Array, edges: Array) -> list[Array]:
        """A batch's gradients as those of the emissions, transitions, start and end."""
        emissions, transitions, start, end = (np.zeros(x.shape, x.dtype) for x in self.padded[:4])
        self.unpack(nodes, emissions)
        self.unpack(edges, transitions, self._matrix_rows)
        _add_boundary_gradients(self.offsets, nodes, start, end)
        return [emissions, transitions, start, end]


_SKIP_UNDER_MASK = (
    f"the label is {SKIP} but the mask keeps this position, so decoding would run over positions "
    "that training skips. With word pieces, use crfkit.nn.first_piece_mask as the mask of both, "
    "not the attention mask"
)
