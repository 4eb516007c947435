"""Training and development data, checked, as every kind of tagger takes it."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from crfkit._native.jit import Array
from crfkit._native.offsets import offsets_of
from crfkit.chain.scores import as_batch
from crfkit.errors import InputError, counting_from
from crfkit.features.encoded import ranges, split_sequences
from crfkit.features.sequences import Sequences, as_sequences
from crfkit.models.choices import Allowed, Choices, as_choices, explaining_dead_ends, whole_labels
from crfkit.models.labels import Labelled, as_labelled, in_order
from crfkit.models.schemes import Label, Legal, SpanLabels, choose_scheme, infer_scheme, repair


class Examples(NamedTuple):
    sequences: Sequences
    gold: Labelled
    """With its spans well formed, and its labels sorted."""
    weights: Array
    scheme: str | None
    allowed: Allowed | None
    """If labels are partial. Such a token's id in `gold` is -1."""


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


def sequence_weights(sample_weight: Any, lengths: Array) -> Array:
    if sample_weight is None:
        return np.ones(len(lengths))
    try:
        weights = np.array(sample_weight, np.float64).reshape(len(lengths))
    except (TypeError, ValueError):
        raise InputError(f"sample_weight must be {len(lengths)} numbers, one a sequence") from None
    for s in np.flatnonzero(~((weights >= 0) & (weights <= 1e9)))[:1].tolist():
        raise InputError(f"its sample weight is {weights[s]}, not a number from 0 to 1e9", s)
    if not weights[lengths > 0].any():
        raise InputError("every sample weight is zero")
    return weights


def _well_formed(gold: Labelled, asked: str | None) -> tuple[Labelled, str | None]:
    """Choose the scheme, and repair the spans of the sequences that are labelled throughout."""
    offsets, names, ids = gold
    spans, is_whole = SpanLabels(names), np.diff(offsets_of(ids < 0)[offsets]) == 0
    whole_offsets, whole = ranges(offsets, np.flatnonzero(is_whole))
    if str(asked).upper() == "AUTO" and not is_whole.all():
        # Partial labels do not show where spans start, so only whole sequences can show IOB1.
        asked = spans.evident_scheme()
        if asked in ("BIO", None) and spans.inside[ids[whole]].any():
            asked = "IOB1" if infer_scheme(spans, ids[whole], whole_offsets) == "IOB1" else asked
    if not (scheme := choose_scheme(asked, spans, ids[whole], whole_offsets)):
        return gold, None
    repaired, ids = repair(scheme, spans, ids[whole], whole_offsets), ids.copy()
    names, ids[whole] = repaired
    return Labelled(offsets, names, ids), scheme


def training_examples(
    X: Any,
    y: Any,
    sample_weight: Any,
    scheme: str | None,
    known: Sequence[Label] = (),
    takes_partial: bool = False,
) -> Examples:
    """The model is to have the `known` labels too."""
    sequences, choices = (
        as_sequences("X", X),
        (as_choices if takes_partial else whole_labels)("y", y),
    )
    gold = aligned(sequences, choices if isinstance(choices, Labelled) else choices.labelled)[1]
    is_partial = gold.ids < 0
    weights = sequence_weights(sample_weight, np.diff(gold.offsets))
    if not (gold := gold.renumbered(known)).names:
        raise InputError("no token has a label")
    gold, scheme = _well_formed(gold, scheme)
    gold = gold.renumbered(in_order(gold.names))
    allowed = None
    if isinstance(choices, Choices) and is_partial.any():
        sets = [*(frozenset([name]) for name in gold.names), *choices.sets]
        ids = np.where(is_partial, len(gold.names) + choices.ids, gold.ids)
        allowed = Choices(gold.offsets, sets, ids).allowed(gold.names)
    return Examples(sequences, gold, weights, scheme, allowed)


def check_legal(examples: Examples, legal: Legal) -> None:
    """Insist that each sequence's labels leave it some labelling."""
    (offsets, names, ids), allowed = examples.gold, examples.allowed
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
