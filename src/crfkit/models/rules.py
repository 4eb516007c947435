"""Transitions that the user forbids or pins by name, where START and STOP name the two ends."""

from collections.abc import Mapping, Sequence, Set
from typing import Any, NamedTuple

import numpy as np

from crfkit._native.jit import Array
from crfkit.errors import InputError
from crfkit.features.functions import START, STOP
from crfkit.features.tokens import is_moderate
from crfkit.models.labels import plain_label
from crfkit.models.schemes import Label, Legal

type Transition = tuple[Label, Label]


def checked_weight(what: Any, weight: Any) -> float:
    if not is_moderate(weight):
        raise InputError(f"the weight of {what!r:.60} is {weight!r:.40}, not a number within ±1e15")
    return float(weight)


def _transition(pair: Any) -> Transition:
    labels = list(map(plain_label, pair)) if isinstance(pair, tuple | list) else []
    if len(labels) != 2 or labels[0] is None or labels[1] is None:
        raise InputError(f"a transition is a pair of labels (from, to), not {pair!r:.40}")
    return labels[0], labels[1]


def _cell(number: dict[Label, int], pair: Transition) -> tuple[int, int]:
    """A transition's place in a bordered matrix."""
    for label, border in zip(pair, (START, STOP), strict=True):
        if label == border and label in number:
            raise InputError(f"{pair} is ambiguous: {border} is a label too, so rename that label")
        if label != border and label not in number:
            raise InputError(f"the transition {pair} names {label!r}, which is not a label")
    if pair == (START, STOP):
        raise InputError(f"there is no transition from {START} to {STOP}")
    return number.get(pair[0], len(number)), number.get(pair[1], len(number))


def bordered(start: Array, end: Array, steps: Array) -> Array:
    """One (K + 1, K + 1) matrix, whose last row leaves START and whose last column enters STOP."""
    matrix = np.zeros((len(start) + 1,) * 2, steps.dtype)
    matrix[:-1, :-1], matrix[-1, :-1], matrix[:-1, -1] = steps, start, end
    return matrix


def unbordered(matrix: Array) -> tuple[Array, Array, Array]:
    return matrix[-1, :-1].copy(), matrix[:-1, -1].copy(), matrix[:-1, :-1].copy()


def transition_matrix(weights: Any, labels: Sequence[Label]) -> Array:
    """Weights by name as a bordered matrix, with NaN for the transitions that have none."""
    number = {label: index for index, label in enumerate(labels)}
    matrix = np.full((len(labels) + 1,) * 2, np.nan, np.float32)
    for pair, weight in _weights(weights).items():
        matrix[_cell(number, pair)] = weight
    return matrix


def _weights(weights: Any) -> dict[Transition, float]:
    if not isinstance(weights, Mapping | None):
        raise InputError(f"expected a dict from (from, to) to a weight, not {weights!r:.40}")
    return {_transition(pair): checked_weight(pair, w) for pair, w in (weights or {}).items()}


class Rules(NamedTuple):
    forbidden: tuple[Transition, ...] = ()
    pinned: tuple[tuple[Transition, float], ...] = ()

    def extended(self, forbidden: Any, pinned: Any) -> "Rules":
        if not isinstance(forbidden, list | tuple | Set | None):
            raise InputError(
                f"forbidden_transitions must be a list of pairs, not {forbidden!r:.40}"
            )
        pairs = sorted({*self.forbidden, *map(_transition, forbidden or ())}, key=repr)
        return Rules(tuple(pairs), tuple((dict(self.pinned) | _weights(pinned)).items()))

    def restrict(self, legal: Legal, labels: Sequence[Label]) -> Legal:
        if not any(self):
            return legal
        is_unnamed = np.isnan(transition_matrix(dict.fromkeys(self.forbidden, 0), labels))
        matrix, number = bordered(*legal) & is_unnamed, {x: i for i, x in enumerate(labels)}
        for pair, _ in self.pinned:
            if not matrix[_cell(number, pair)]:
                raise InputError(f"the transition {pair} is forbidden, so it cannot be pinned")
        return Legal(*unbordered(matrix))

    def check_pins(self, weights: Any) -> None:
        given = _weights(weights)
        for pair, weight in self.pinned:
            if np.float32(given.get(pair, weight)) != np.float32(weight):
                raise InputError(f"the transition {pair} is pinned at {weight}")

    def pins(self, labels: Sequence[Label]) -> tuple[Array, Array, Array]:
        """The pinned start, end and transition weights, and NaN for the others."""
        return unbordered(transition_matrix(dict(self.pinned), labels))
