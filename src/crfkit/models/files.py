"""Training, tagging and evaluating on corpus files, with errors that name the line."""

import contextlib
import json
import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from crfkit._native.strings import Strings
from crfkit.errors import InputError
from crfkit.features.sequences import Sequences
from crfkit.formats.attributes import AttributeBlock
from crfkit.formats.blocks import Block, Reading, Selection
from crfkit.formats.columns import MAX_COLUMNS, ColumnBlock
from crfkit.formats.corpus import Expected
from crfkit.formats.words import LABELS, WordBlock
from crfkit.models.choices import Choices, as_choices, whole_labels
from crfkit.models.labels import Labelled
from crfkit.models.linear_tagger import LinearTagger
from crfkit.models.metrics import Evaluation
from crfkit.models.tagger import Tagger

_log = logging.getLogger("crfkit")


@contextlib.contextmanager
def placing_errors(block: Block | None, kind: type[InputError] = InputError) -> Iterator[None]:
    try:
        yield
    except kind as error:
        if error.sequence is None or not block:
            raise
        raise InputError(f"{block.place(error.sequence, error.token)}: {error.reason}") from None


def _reading_for(format: str, trained: Reading, n_columns: int) -> Reading:
    """How a model reads this format, though it may have come from another one, or from Python."""
    if trained.format == format:
        return trained
    if format == "columns":
        n_columns = min(max(n_columns, 1), MAX_COLUMNS)
        return Reading(format, n_columns, tuple(range(n_columns)), n_columns + 1)
    return Reading()


def _takes_any_width(tagger: Tagger) -> bool:
    return isinstance(tagger, LinearTagger) and tagger.encoder.is_imported


def expected_by(tagger: Tagger) -> Expected:
    widest = _reading_for("columns", tagger.reading, tagger.n_columns).width
    widest = MAX_COLUMNS if _takes_any_width(tagger) else widest
    return Expected(widest, tagger.task == "segment", tagger.attribute_table is not None)


def labels_in(block: Block, selection: Selection, known: list[Any]) -> Labelled | Choices:
    """The block's labels, spelled as the `known` ones are: JSON's 1 is a column's "1".

    If it is partial, _ is any label and A|B a set, unless that is a known label.
    """
    labels, spellings = selection.labels, {str(name): name for name in known}
    with placing_errors(block):
        found = as_choices(
            "labels", Sequences(block.offsets, labels) if isinstance(labels, Strings) else labels
        )
        Labelled(found.offsets, [], found.ids).check_lengths(block.offsets)
    if isinstance(found, Labelled) and not block.is_partial:
        found = found._replace(names=[spellings.get(str(name), name) for name in found.names])
        return found.renumbered(LABELS) if isinstance(block, WordBlock) else found

    def parse(name: Any) -> list[Any]:
        is_set = block.is_partial and str(name) not in spellings and str(name).strip("|") != ""
        parts = filter(None, name.split("|")) if is_set and isinstance(name, str) else [name]
        return [spellings.get(str(part), part) for part in parts]

    def spelled(names: frozenset[Any] | None) -> frozenset[Any] | None:
        if names is None or (block.is_partial and names == {"_"}):
            return None
        return frozenset(part for name in names for part in parse(name))

    choices = found if isinstance(found, Choices) else Choices.of(found)
    return choices._replace(sets=list(map(spelled, choices.sets)))


def _gold(block: Block, selection: Selection, known: list[Any]) -> Labelled:
    """Labels to score a model on."""
    choices = labels_in(block, selection, known)
    with placing_errors(block):
        gold = whole_labels("labels", choices)
    is_new = np.array([name not in known for name in gold.names])[gold.ids]
    if is_new.mean() > 0.5:
        example = gold.names[gold.ids[is_new.argmax()]]
        _log.warning(f"{block.name}: most labels, such as {example!r}, are not the model's.")
    return gold


def _select(tagger: Tagger, asked: Reading, block: Block, with_labels: bool) -> Selection:
    trained = _reading_for(block.format, tagger.reading, tagger.n_columns)
    if isinstance(block, AttributeBlock) and (known := tagger.attribute_table):
        block.check_guess(known)
    if isinstance(block, ColumnBlock) and block.offsets[-1]:
        if tagger.attribute_table is not None:
            raise InputError(
                f"{block.place(0, 0)}: this model was not trained with a template, so it reads "
                "attributes, not columns: give it CRFsuite's format or JSON Lines"
            )
        if _takes_any_width(tagger) and block.width > tagger.n_columns:
            trained = replace(trained, label=block.width - 1, width=block.width)
    return block.select(asked, trained, with_labels)


def _unlabelled(asked: Reading, block: Block) -> Selection:
    """The first column, unless others are asked for. Labels would be in a last one."""
    if not isinstance(block, ColumnBlock):
        return block.select(asked, Reading(), with_labels=False)
    width = block.width
    selection = block.select(asked, Reading(block.format, width, (0,), width + 1), False)
    if (reading := selection.reading).label is None:
        label = width if width - 1 in (reading.columns or ()) else width - 1
        reading = Reading(block.format, label, reading.columns, label + 1)
    return selection._replace(reading=reading)


def training_selection(
    asked: Reading, block: Block, earlier: Tagger | None, with_labels: bool
) -> Selection:
    if earlier:
        return _select(earlier, asked, block, with_labels)
    return block.select(asked, None, True) if with_labels else _unlabelled(asked, block)


def dev_examples_in(
    block: Block, asked: Reading, trained: Reading, n_columns: int, known: list[Any]
) -> tuple[Sequences, Labelled]:
    chosen = block.select(asked, _reading_for(block.format, trained, n_columns), True)
    return Sequences(block.offsets, chosen.tokens), _gold(block, chosen, known)


def examples_in(tagger: Tagger, asked: Reading, block: Block) -> tuple[Sequences, Labelled]:
    selection = _select(tagger, asked, block, with_labels=True)
    return Sequences(block.offsets, selection.tokens), _gold(block, selection, tagger.labels)


def evaluate_on(tagger: Tagger, asked: Reading, block: Block) -> Evaluation:
    examples = examples_in(tagger, asked, block)
    with placing_errors(block):
        return tagger.evaluate(*examples)


def to_tag(tagger: Tagger, asked: Reading, block: Block) -> tuple[Sequences, Any, Reading]:
    """The tokens, the labels that they are allowed, and how they were read."""
    has_labels = block.is_partial and bool(block.offsets[-1])
    selection = _select(tagger, asked, block, has_labels)
    allowed = labels_in(block, selection, tagger.labels) if has_labels else selection.allowed
    return Sequences(block.offsets, selection.tokens), allowed, selection.reading


def tag_block(
    tagger: Tagger, asked: Reading, block: Block, marginals: bool, nbest: int | None
) -> bytes:
    sequences, allowed, reading = to_tag(tagger, asked, block)
    with placing_errors(block):
        predictions = tagger.annotate(sequences, marginals, nbest, allowed)
    return block.render(reading, predictions)


def list_entities(tagger: Tagger, asked: Reading, block: Block) -> bytes:
    """A line of JSON for each sequence."""
    sequences, allowed, _ = to_tag(tagger, asked, block)
    with placing_errors(block):
        found = tagger.predict_entities(sequences, allowed)
    lines, joiner = [], "" if tagger.task == "segment" else " "
    for index, entities in enumerate(found):
        words = sequences.words(index) if entities else None
        records = [
            entity._replace(confidence=round(entity.confidence, 6))._asdict()
            | ({"text": joiner.join(words[entity.start : entity.end])} if words else {})
            for entity in entities
        ]
        lines.append(json.dumps({"entities": records}, ensure_ascii=False) + "\n")
    return "".join(lines).encode(errors="backslashreplace")
