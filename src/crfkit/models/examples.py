"""Training and development data, checked, as every kind of tagger takes it."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from crfkit._native.jit import Array
from crfkit._native.offsets import offsets_of
from crfkit._native.store import Store
from crfkit.chain.scores import as_batch
from crfkit.errors import InputError, counting_from
from crfkit.features.encoded import ranges, split_sequences
from crfkit.features.sequences import Sequences, as_sequences
from crfkit.models.choices import Allowed, Choices, as_choices, explaining_dead_ends, whole_labels
from crfkit.models.labels import MAX_LABELS, Labelled, as_labelled, in_order
from crfkit.models.schemes import (
    Label,
    Legal,
    SpanLabels,
    infer_scheme,
    named_scheme,
    repair,
    warn_of_strays,
)


class Examples(NamedTuple):
    sequences: Sequences
    gold: Labelled
    """With its spans well formed, and its labels sorted."""
    weights: Array
    scheme: str | None
    allowed: Allowed | None
    """If labels are partial. Such a token's id in `gold` is -1."""


class Settled(NamedTuple):
    """As in `Examples`."""

    gold: Labelled
    allowed: Allowed | None


class DevSetError(InputError):
    """A fault in the development set."""

    def __str__(self) -> str:
        return f"development set: {super().__str__()}"


def aligned(X: Any, y: Any) -> tuple[Sequences, Labelled]:
    sequences, labelled = as_sequences("X", X), as_labelled("y", y)
    labelled.check_lengths(sequences.offsets)
    if not len(labelled.ids):
        raise InputError("there are no tokens to learn from")
    return sequences, labelled


def checked_weights(sample_weight: Any, count: int) -> Array:
    try:
        weights = np.array(sample_weight, np.float64).reshape(count)
    except (TypeError, ValueError):
        raise InputError(f"sample_weight must be {count} numbers, one a sequence") from None
    for s in np.flatnonzero(~((weights >= 0) & (weights <= 1e9)))[:1].tolist():
        raise InputError(f"its sample weight is {weights[s]}, not a number from 0 to 1e9", s)
    return weights


def sequence_weights(sample_weight: Any, lengths: Array) -> Array:
    if sample_weight is None:
        return np.ones(len(lengths))
    weights = checked_weights(sample_weight, len(lengths))
    if not weights[lengths > 0].any():
        raise InputError("every sample weight is zero")
    return weights


def _labelled(labels: Labelled | Choices) -> Labelled:
    return labels if isinstance(labels, Labelled) else labels.labelled


def checked_labels(sequences: Sequences, y: Any, takes_partial: bool) -> Labelled | Choices:
    labels = (as_choices if takes_partial else whole_labels)("y", y)
    aligned(sequences, _labelled(labels))
    return labels


def _whole_sequences(gold: Labelled) -> tuple[Array | slice, Array]:
    """The tokens and offsets of those that are labelled throughout."""
    if gold.ids.min() >= 0:
        return slice(None), gold.offsets
    is_whole = np.diff(offsets_of(gold.ids < 0)[gold.offsets]) == 0
    return ranges(gold.offsets, np.flatnonzero(is_whole))[::-1]


def _choose_scheme(asked: str | None, spans: SpanLabels, parts: list[Labelled]) -> str | None:
    if str(asked).upper() != "AUTO":
        return named_scheme(asked, spans)
    found = zip(parts, map(_whole_sequences, parts), strict=True)
    wholes = [(part.ids[tokens], offsets) for part, (tokens, offsets) in found]
    if all(part.ids.min() >= 0 for part in parts):
        return infer_scheme(spans, wholes)
    # Partial labels do not show where spans start, so only whole sequences can show IOB1.
    evident, has_spans = spans.evident_scheme(), any(spans.inside[ids].any() for ids, _ in wholes)
    if evident in ("BIO", None) and has_spans and infer_scheme(spans, wholes) == "IOB1":
        evident = "IOB1"
    return named_scheme(evident, spans)


def settle_labels(
    parts: list[Labelled | Choices], scheme: str | None, known: Sequence[Label], store: Store
) -> tuple[str | None, list[Settled]]:
    """Choose the scheme, repair the spans, and number all parts' labels alike, with the `known`."""
    names = list(
        dict.fromkeys([*known, *(name for part in parts for name in _labelled(part).names)])
    )
    if not names:
        raise InputError("no token has a label")
    if len(names) > 2 * MAX_LABELS or (len(names) > MAX_LABELS and len(parts) > 1):
        raise InputError(f"there are over {MAX_LABELS:,} labels: is it the right column?")
    golds, spans = (
        [store.keep(_labelled(part).renumbered(names)) for part in parts],
        SpanLabels(names),
    )
    n_strays = 0
    if scheme := _choose_scheme(scheme, spans, golds):
        for index, gold in enumerate(golds):
            (tokens, offsets), ids = _whole_sequences(gold), gold.ids.copy()
            own_names, ids[tokens], count = repair(scheme, spans, ids[tokens], offsets)
            golds[index], n_strays = (
                store.keep(Labelled(gold.offsets, own_names, ids)),
                n_strays + count,
            )
        if n_strays:
            warn_of_strays(scheme, n_strays)
    names, settled = in_order({name for gold in golds for name in gold.names}), []
    for part in parts:
        gold, allowed = golds.pop(0).renumbered(names), None
        if isinstance(part, Choices) and (is_partial := gold.ids < 0).any():
            sets = [*(frozenset([name]) for name in names), *part.sets]
            ids = np.where(is_partial, len(names) + part.ids, gold.ids)
            allowed = Choices(gold.offsets, sets, ids).allowed(names)
        settled.append(store.keep(Settled(gold, allowed)))
    return scheme, settled


def training_examples(
    X: Any,
    y: Any,
    sample_weight: Any,
    scheme: str | None,
    known: Sequence[Label] = (),
    takes_partial: bool = False,
) -> Examples:
    """The model is to have the `known` labels too."""
    sequences = as_sequences("X", X)
    labels = checked_labels(sequences, y, takes_partial)
    weights = sequence_weights(sample_weight, np.diff(labels.offsets))
    scheme, ((gold, allowed),) = settle_labels([labels], scheme, known, Store())
    return Examples(sequences, gold, weights, scheme, allowed)


def check_legal(gold: Labelled, allowed: Allowed | None, legal: Legal) -> None:
    """Insist that each sequence's labels leave it some labelling."""
    offsets, names, ids = gold
    allowed = allowed or Allowed(np.eye(len(names), dtype=bool), ids)
    start, end, steps = legal.scores(0, 0, 0)
    for run in split_sequences(offsets, 1 + 1_000_000 // len(names)):
        first, last = offsets[run.start], offsets[run.stop]
        batch = as_batch(np.zeros((last - first, len(names))), steps, None, None)
        batch.offsets = offsets[run.start : run.stop + 1] - first
        batch.add_boundaries(start, end)
        with counting_from(run.start), explaining_dead_ends():
            allowed.take(slice(first, last)).restrict(batch).viterbi()


def dev_pair(X_dev: Any, y_dev: Any) -> tuple[Any, Any] | None:
    if (X_dev is None) != (y_dev is None):
        raise InputError("held-out tokens and their labels must be given together")
    return None if X_dev is None else (X_dev, y_dev)


@contextlib.contextmanager
def dev_examples(X: Any, y: Any, names: list[Label]) -> Iterator[tuple[Sequences, Labelled]]:
    """The development set, numbered as in training. An error in the block is one of that set."""
    try:
        sequences, gold = aligned(X, y)
        yield sequences, gold.renumbered(names)
    except InputError as error:
        raise DevSetError(error.reason, error.sequence, error.token) from None
