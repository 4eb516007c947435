"""Partial labels: for each token one label, a set of them, or None for any."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence, Set
from typing import Any, NamedTuple

import numpy as np

from crfkit._native.jit import Array
from crfkit.chain.batch import Batch
from crfkit.errors import InputError, NoLegalPathError
from crfkit.features.sequences import as_sequences
from crfkit.models.labels import MAX_LABELS, Labelled, as_labelled, plain_label
from crfkit.models.schemes import Label


@contextlib.contextmanager
def explaining_dead_ends() -> Iterator[None]:
    try:
        yield
    except NoLegalPathError as error:
        raise dead_end(error) from None


def dead_end(error: NoLegalPathError) -> NoLegalPathError:
    """The chain's error, in a model's terms."""
    reason = (
        "no legal path: every labelling up to here goes against the given labels, the scheme, "
        "a forbidden transition or a probability of 0"
    )
    return NoLegalPathError(reason, error.sequence, error.token)


class Allowed(NamedTuple):
    masks: Array
    """(distinct choices, K), bool."""
    ids: Array
    """For each token, its row of `masks`."""

    @property
    def is_informative(self) -> Array:
        """Whether each token has some label ruled out."""
        return np.asarray(~self.masks.all(axis=1))[self.ids]

    def take(self, tokens: slice | Array) -> "Allowed":
        return Allowed(self.masks, self.ids[tokens])

    def restrict(self, batch: Batch) -> Batch:
        """A batch of these tokens in which no other label has any probability."""
        emissions = batch.emissions.copy()
        np.copyto(emissions[:, : batch.n_labels], -np.inf, where=~self.masks[self.ids])
        return Batch(batch.offsets, emissions, batch.transitions, batch.tile)


class Choices(NamedTuple):
    offsets: Array
    sets: list[frozenset[Label] | None]
    ids: Array
    """int32, one a token: its choice's index in `sets`."""

    @classmethod
    def of(cls, labelled: Labelled) -> "Choices":
        return cls(labelled.offsets, [frozenset([name]) for name in labelled.names], labelled.ids)

    @property
    def labelled(self) -> Labelled:
        """Every label that is named, with the id -1 for a token that may have several."""
        named = [label for labels in self.sets for label in sorted(labels or (), key=repr)]
        number = {label: index for index, label in enumerate(dict.fromkeys(named))}
        if len(number) > MAX_LABELS:
            raise InputError(f"there are over {MAX_LABELS:,} labels, which is the limit")
        only = [number[min(labels)] if labels and len(labels) == 1 else -1 for labels in self.sets]
        return Labelled(self.offsets, list(number), np.array(only, np.int32)[self.ids])

    def allowed(self, names: Sequence[Label]) -> Allowed:
        number = {name: index for index, name in enumerate(names)}
        masks = np.zeros((len(self.sets), len(names)), bool)
        for index, labels in enumerate(self.sets):
            for label in sorted((labels or set()) - number.keys(), key=repr):
                for token in np.flatnonzero(self.ids == index)[:1].tolist():
                    reason = f"the model has no label {label!r:.40}"
                    raise InputError(reason, token=token).within(self.offsets)
            masks[index, [number[label] for label in labels or names if label in number]] = True
        return Allowed(masks, self.ids)


def _plain_choice(choice: Any) -> frozenset[Label] | None:
    if choice is None:
        return None
    labels = list(map(plain_label, choice if isinstance(choice, Set | list) else [choice]))
    if not labels:
        raise InputError("this token's set of labels is empty")
    if None in labels:
        raise InputError(
            f"a label must be a string or an integer, a set of them or None, not {choice!r:.40}"
        )
    return frozenset(label for label in labels if label is not None)


def as_choices(name: str, y: Any) -> Labelled | Choices:
    """Labels as `as_labelled` gives them, unless some are partial."""
    if isinstance(y, Labelled | Choices):
        return y
    offsets, content = sequences = as_sequences(name, y)
    items = list(itertools.chain.from_iterable(content)) if isinstance(content, list) else []
    if not any(
        kind is type(None) or issubclass(kind, Set | list) for kind in set(map(type, items))
    ):
        return as_labelled(name, sequences)
    number: dict[frozenset[Label] | None, int] = {}
    ids: list[int] = []
    known: dict[str | None, int] = {}  # Spares most tokens the check.
    try:
        for item in items:
            is_simple = item is None or type(item) is str
            if not is_simple or (index := known.get(item)) is None:
                index = number.setdefault(_plain_choice(item), len(number))
                if is_simple:
                    known[item] = index
            ids.append(index)
    except InputError as error:
        raise InputError(error.reason, token=len(ids)).within(offsets) from None
    return Choices(offsets, list(number), np.array(ids, np.int32))


def as_allowed(name: str, y: Any, names: Sequence[Label], offsets: Array) -> Allowed:
    """The labels, among `names`, that `y` leaves to each of some tokens."""
    choices = as_choices(name, y)
    Labelled(choices.offsets, [], choices.ids).check_lengths(offsets)
    return (choices if isinstance(choices, Choices) else Choices.of(choices)).allowed(names)


def whole_labels(name: str, y: Any) -> Labelled:
    """Labels for a use that cannot take partial ones."""
    choices = as_choices(name, y)
    gold = choices if isinstance(choices, Labelled) else choices.labelled
    for token in np.flatnonzero(gold.ids < 0)[:1].tolist():
        reason = "this needs one label a token: partial ones are for an HMM, or a CRF's likelihood"
        raise InputError(reason, token=token).within(gold.offsets)
    return gold
