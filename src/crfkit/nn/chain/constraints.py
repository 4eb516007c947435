"""The transitions that a layer forbids, from label names and from matrices."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from crfkit.errors import InputError
from crfkit.models.schemes import SpanLabels, named_scheme


def names_in_order(label_names: Any) -> list[Any]:
    """A list, from one or from a mapping of index to name such as Hugging Face's `id2label`."""
    if isinstance(label_names, Mapping):
        by_index = {str(index): name for index, name in label_names.items()}
        label_names = [by_index.get(str(index)) for index in range(len(by_index))]
    is_ordered = np.iterable(label_names) and not isinstance(label_names, str | set | frozenset)
    names = list(label_names) if is_ordered else [None]
    if None in names or len(set(names)) < len(names):
        raise InputError("label_names must list distinct names in order, or map each index to one")
    return names


def scheme_of(names: list[Any] | None, scheme: str | None) -> str | None:
    """The scheme that is asked for, or with "auto" the one that the names' prefixes show."""
    if names is None:
        if str(scheme).upper() not in ("AUTO", "NONE"):
            raise InputError("a scheme needs label_names, to know what each label is")
        return None
    spans = SpanLabels(names)
    return spans.evident_scheme() if str(scheme).upper() == "AUTO" else named_scheme(scheme, spans)


def penalties(
    n_labels: int, names: list[Any] | None, scheme: str | None, forbidden: dict[str, Any]
) -> Tensor | None:
    """(K + 2, K) of 0 or -inf for transitions, start and end, which `forbidden` has in order."""
    is_forbidden = np.zeros((n_labels + 2, n_labels), bool)
    if names and scheme:
        legal = SpanLabels(names).legal(scheme)
        is_forbidden |= ~np.vstack([legal.steps, legal.start, legal.end])
    parts = is_forbidden[:-2], is_forbidden[-2], is_forbidden[-1]
    for part, (name, given) in zip(parts, forbidden.items(), strict=True):
        if given is not None:
            flags = given.numpy(force=True) if isinstance(given, Tensor) else np.asarray(given)
            if flags.shape != part.shape or flags.dtype != bool:
                raise InputError(
                    f"{name} must be booleans of the shape {part.shape}, "
                    f"not {flags.dtype} of the shape {flags.shape}"
                )
            part |= flags
    if not is_forbidden.any():
        return None
    return torch.from_numpy(np.where(is_forbidden, np.float32(-np.inf), np.float32(0)))
