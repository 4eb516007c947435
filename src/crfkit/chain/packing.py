"""A network's padded batch of scores, checked and packed end to end for the kernels, and back."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from crfkit._native.jit import Array, kernel, step
from crfkit._native.vectors import (
    Tile,
    Vector,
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
from crfkit.chain.paths import add_boundary_gradients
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


@step
def _copy_row(source: Array, first: int, size: int, out: Array, row: int, tile: Tile) -> Vector:
    """out[row] = source[first:][:size], padded with -inf. Give 0s if each is moderate or -inf."""
    outside, excess = filled(-math.inf, out, tile), filled(0, out, tile)
    for column in range(0, out.shape[1], lanes(tile)):
        values = load_first(source, first + column, size - column, outside)
        store(out, (row, column), values)
        above = maximum(_MODERATE, values) - _MODERATE  # In this order, it keeps NaN.
        excess += above + keep_above(0 - keep_above(values, outside), _MODERATE)
    return excess


@kernel
def _gather(
    scores: tuple[Array, ...], places: Array, matrix_rows: Array, out: Array, tile: Tile
) -> bool:
    """Stack the chosen rows of four flat arrays of scores. Return whether all are moderate."""
    emissions, transitions, start, end = scores
    size, excess = len(start), filled(0, out, tile)
    for row in range(len(places)):
        excess += _copy_row(emissions, places[row] * size, size, out, row, tile)
    for row in range(len(matrix_rows)):
        excess += _copy_row(
            transitions, matrix_rows[row] * size, size, out, len(places) + row, tile
        )
    excess += _copy_row(start, 0, size, out, len(out) - 2, tile)
    excess += _copy_row(end, 0, size, out, len(out) - 1, tile)
    return bool(total(excess) == 0)


@kernel
def _gather_labels(labels: Array, places: Array, n_labels: int, out: Array) -> int:
    """out = labels[places]. Return the first token whose label is out of range, or -1."""
    for token in range(len(places)):
        label = labels[places[token]]
        if not 0 <= label < n_labels:
            return token
        out[token] = label
    return -1


@kernel
def _scatter(source: Array, rows: Array, out: Array, tile: Tile) -> None:
    """out[rows] = source, less its padding."""
    for token in range(len(rows)):
        for column in range(0, source.shape[1], lanes(tile)):
            values = load(source, (token, column), tile)
            store_first(out, (rows[token], column), out.shape[1] - column, values)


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
        self.shifts: Array | float = 0.0
        """What each row's scores have been lowered by."""
        is_moderate = self._pack(np.dtype(np.float64) if is_precise else padded.emissions.dtype)
        if not is_moderate:
            if self.batch.emissions.dtype != np.float64:
                self._pack(np.dtype(np.float64))
            self._check_scores()
            self._tame()
        if padded.penalties is not None:
            self.batch.transitions[..., : self._n_labels] += padded.penalties[:-2]
            self._boundaries[:, : self._n_labels] += padded.penalties[-2:]
        self.batch.add_boundaries(self._boundaries[0], self._boundaries[1])

    def _pack(self, dtype: np.dtype) -> bool:
        padded, (width, tile) = self.padded, padding(self._n_labels, dtype.itemsize)
        n_tokens = len(self.places)
        rows = aligned_empty((n_tokens + len(self._matrix_rows) + 2, width), dtype)
        scores = tuple([array.astype(dtype, copy=False).ravel() for array in padded[:4]])
        is_moderate = _gather(scores, self.places, self._matrix_rows, rows, tile)
        emissions, steps, self._boundaries = rows[:n_tokens], rows[n_tokens:-2], rows[-2:]
        steps = steps.reshape(-1, self._n_labels, width)
        if padded.transitions.ndim > 2:  # No step leads into a first token, so NaN may stand there.
            steps[self.offsets[self.offsets < len(steps)], :, : self._n_labels] = 0
        self.batch = Batch(self.offsets, emissions, steps, tile)
        return is_moderate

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

    def _tame(self) -> None:
        """Set each token's maximum aside, or one of `finfo.min` would absorb all other scores."""
        emissions = self.batch.emissions
        peaks = np.nan_to_num(emissions.max(axis=1), neginf=0)
        emissions -= peaks[:, None]
        self.shifts = np.bincount(self.places // self._length, peaks, len(self.offsets) - 1)
        for scores in (emissions, self.batch.transitions, self._boundaries):
            scores[scores < -MAX_SCORE] = -np.inf  # Products of these would overflow.

    def _error(self, reason: str, token: int) -> InputError:
        return InputError(reason, *divmod(int(self.places[token]), self._length))

    def no_legal_path(self, row: int, token: int) -> NoLegalPathError:
        reason = (
            "no legal path: the constraints, the allowed labels or scores of -inf "
            "forbid every labelling up to here"
        )
        position = int(self.places[self.offsets[row] + token]) % self._length
        return NoLegalPathError(reason, row, position)

    def gold(self) -> Array | None:
        """The labels of the tokens."""
        if self.padded.labels is None:
            return None
        given, labels = self.padded.labels.ravel(), np.empty(len(self.places), np.int32)
        if (token := _gather_labels(given, self.places, self._n_labels, labels)) >= 0:
            label = given[self.places[token]]
            reason = f"the label {label} is not between 0 and {self._n_labels - 1}"
            raise self._error(_SKIP_UNDER_MASK if label == SKIP else reason, token)
        return labels

    def explain_forbidden(self, labels: Array, row: int, names: Sequence[str]) -> None:
        """Raise at the first fault in a row's gold path. The error uses `names`, if any."""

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
        width, tile = padding(self._n_labels, out.itemsize)
        if packed.dtype != out.dtype:
            wide, packed = packed, np.empty((*packed.shape[:-1], width), out.dtype)
            packed[..., : self._n_labels] = wide[..., : self._n_labels]
        rows = self.places if rows is None else rows
        _scatter(packed.reshape(-1, width), rows, out.reshape(-1, self._n_labels), tile)

    def gradients(self, nodes: Array, edges: Array) -> list[Array]:
        """A batch's gradients as those of the emissions, transitions, start and end."""
        emissions, transitions, start, end = [np.zeros(x.shape, x.dtype) for x in self.padded[:4]]
        self.unpack(nodes, emissions)
        self.unpack(edges, transitions, self._matrix_rows)
        add_boundary_gradients(self.offsets, nodes, start, end)
        return [emissions, transitions, start, end]


_SKIP_UNDER_MASK = (
    f"the label is {SKIP} but the mask keeps this position, so decoding would run over positions "
    "that training skips. With word pieces, use crfkit.nn.first_piece_mask as the mask of both, "
    "not the attention mask"
)
