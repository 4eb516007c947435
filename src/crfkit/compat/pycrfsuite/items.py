"""Sequences of features and of labels, as python-crfsuite takes them."""

from collections.abc import Iterable, Mapping, Set
from typing import Any

import numpy as np

from crfkit._native.strings import SLACK, Strings
from crfkit.errors import InputError
from crfkit.features.sequences import Sequences
from crfkit.features.tokens import MAX_DEPTH, read_tokens
from crfkit.formats.blocks import Attributes


def _plain_value(name: Any, value: Any, depth: int) -> Any:
    if isinstance(value, Mapping) and depth < MAX_DEPTH:
        return {key: _plain_value(key, inner, depth + 1) for key, inner in value.items()}
    if isinstance(value, str | bytes | Mapping | Set):
        return value
    if isinstance(value, list | tuple) and all(isinstance(item, str | bytes) for item in value):
        return value
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        raise InputError(
            f"the feature {name!r} is {value!r:.40}: use a string, a number, a dict, or a list "
            "of strings. crfkit.CRF also takes arrays"
        ) from None


def _plain_items(items: list[Any]) -> list[Any]:
    """Any iterable is a list of attributes, so a bare string is a list of its characters."""
    plain: list[Any] = []
    try:
        for item in items:
            if isinstance(item, Mapping):
                plain.append(_plain_value(None, item, 0))
            else:
                plain.append(
                    list(item) if np.iterable(item) and not isinstance(item, Set) else item
                )
    except InputError as error:
        error.token = len(plain)
        raise
    return plain


def read_items(xseq: Any) -> Attributes:
    if isinstance(xseq, ItemSequence):
        return xseq._attributes
    items = xseq if type(xseq) is list else list(xseq)
    try:
        read = read_tokens(items, as_rows=False)
    except InputError:
        read = None
    if read is None or read.vectors:
        read = read_tokens(_plain_items(items), as_rows=False)
    return Attributes(read.offsets, read.strings, read.values)


def as_sequence(xseq: Any, index: int | None = None) -> Sequences:
    try:
        attributes = read_items(xseq)
    except InputError as error:
        error.sequence = index
        raise
    return Sequences(np.array([0, len(attributes.offsets) - 1], np.int64), attributes)


def read_labels(yseq: Iterable[Any], length: int, index: int | None = None) -> list[str]:
    labels = [label.decode() if isinstance(label, bytes) else label for label in yseq]
    for label in labels:
        if not isinstance(label, str):
            raise TypeError(f"a label must be a string, not {label!r:.40}")
    if len(labels) != length:
        raise InputError(f"there are {length} items but {len(labels)} labels", index)
    return labels


class ItemSequence:
    """A sequence's features, read once for any number of uses."""

    def __init__(self, pyseq: Any) -> None:
        offsets, (data, starts, ends), values = read_items(pyseq)
        # The buffers were made with room to spare.
        names = Strings(data[: ends.max(initial=0) + SLACK].copy(), starts.copy(), ends.copy())
        self._attributes: Attributes = Attributes(offsets, names, values.copy())

    def items(self) -> list[dict[str, float]]:
        """For each item, its attributes and their values."""
        values = self._attributes.values.astype(str).astype(float)  # So that 0.1 stays 0.1.
        return self._attributes._replace(values=values).dicts()

    def __len__(self) -> int:
        return len(self._attributes.offsets) - 1

    def __repr__(self) -> str:
        return f"<ItemSequence of size {len(self)}>"
