"""Users' label sequences as integer arrays, and back."""

import itertools
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from crfkit._native.jit import Array
from crfkit._native.strings import Strings, StringTable
from crfkit.errors import InputError, plural
from crfkit.features.sequences import as_sequences
from crfkit.models.schemes import Label

MAX_LABELS = 5000


class Labelled(NamedTuple):
    offsets: Array
    names: list[Label]
    ids: Array
    """int32, one a token: its label's index in `names`."""

    def renumbered(self, names: Sequence[Label]) -> "Labelled":
        """The same labels, numbered by `names` and then by any that it lacks."""
        number = {name: index for index, name in enumerate(dict.fromkeys([*names, *self.names]))}
        new_ids = np.array([*(number[name] for name in self.names), -1], np.int32)  # -1 stays.
        return Labelled(self.offsets, list(number), new_ids[self.ids])

    def check_lengths(self, offsets: Array) -> None:
        """Insist on one label for each of these tokens."""
        if len(offsets) != len(self.offsets):
            raise InputError(
                f"{plural(len(offsets) - 1, 'sequence')} of tokens "
                f"but {len(self.offsets) - 1} of labels"
            )
        n_tokens, n_labels = np.diff(offsets), np.diff(self.offsets)
        for s in np.flatnonzero(n_tokens != n_labels)[:1].tolist():
            raise InputError(
                f"{plural(n_tokens[s], 'token')} but {plural(n_labels[s], 'label')}", s
            )


def plain_label(label: Any) -> Label | None:
    if isinstance(label, str):
        return str.__str__(label) if label.isascii() or _is_unicode(label) else None
    if isinstance(label, bool | np.bool_):
        return bool(label)
    is_whole = isinstance(label, float | np.floating) and float(label).is_integer()
    return int(label) if isinstance(label, Integral) or is_whole else None


def _is_unicode(text: str) -> bool:
    return text.encode(errors="ignore").decode() == text


def as_labelled(name: str, y: Any) -> Labelled:
    if isinstance(y, Labelled):
        return y
    offsets, content = as_sequences(name, y)
    if isinstance(content, Strings):
        table = StringTable()
        ids = table.add(content.take(slice(None)))
        return _checked(Labelled(offsets, list(table.strings.tolist()), ids))
    labels = list(itertools.chain.from_iterable(content))
    try:
        number = {label: index for index, label in enumerate(dict.fromkeys(labels))}
        names = [plain_label(label) for label in number]
    except TypeError:
        names = [None]
    if None in names:
        token = next(t for t, label in enumerate(labels) if plain_label(label) is None)
        reason = f"a label must be a string or an integer, not {labels[token]!r:.40}"
        raise InputError(reason, token=token).within(offsets)
    ids = np.fromiter(map(number.__getitem__, labels), np.int32, len(labels))
    return _checked(Labelled(offsets, [name for name in names if name is not None], ids))


def _checked(labelled: Labelled) -> Labelled:
    if len(labelled.names) > MAX_LABELS:
        reason = f"this goes past the limit of {MAX_LABELS:,} labels: is it the right column?"
        token = int(np.argmax(labelled.ids == MAX_LABELS))
        raise InputError(reason, token=token).within(labelled.offsets)
    return labelled


def in_order(labels: Iterable[Label]) -> list[Label]:
    """Numbers, and then strings."""
    return sorted(labels, key=lambda label: (isinstance(label, str), label))


def label_array(labels: list[Label]) -> Array:
    """Of NumPy's own type, unless that would turn some labels into another kind."""
    return np.array(labels, object if len(set(map(type, labels))) > 1 else None)


def unflatten(items: Any, offsets: Array) -> list[Any]:
    edges = offsets.tolist()
    return [items[first:last] for first, last in itertools.pairwise(edges)]
