"""Training, tagging and evaluating on corpus files, with errors that name the line."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

from crfkit.errors import InputError
from crfkit.features.sequences import Sequences
from crfkit.formats.blocks import Block, Reading, Selection
from crfkit.models.labels import Labelled, as_labelled
from crfkit.models.metrics import Evaluation
from crfkit.models.settings import Settings
from crfkit.models.tagger import Tagger
from crfkit.models.training import DevSetError, Training, train


@contextlib.contextmanager
def _placing_errors(block: Block, dev: Block | None = None) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        source = dev if dev and isinstance(error, DevSetError) else block
        if error.sequence is None:
            raise
        raise InputError(f"{source.place(error.sequence, error.token)}: {error.reason}") from None


def _as_trained(reading: Reading, n_columns: int, block: Block) -> Reading:
    """How to read this block for a model, which may have come from another format or Python."""
    if reading.format == block.format:
        return reading
    if block.format == "columns":
        n_columns = max(n_columns, 1)
        return Reading(
            "columns", str(n_columns), ",".join(map(str, range(n_columns))), n_columns + 1
        )
    return Reading()


def _gold(block: Block, selection: Selection) -> Labelled:
    assert selection.labels is not None
    try:
        return as_labelled("labels", Sequences(block.offsets, selection.labels))
    except InputError as error:
        place = block.name if error.sequence is None else block.place(error.sequence, error.token)
        raise InputError(f"{place}: {error.reason}") from None


def _spelled_like(gold: Labelled, names: list[Any]) -> Labelled:
    """JSON's label 1 and a column's "1" are the same label."""
    spellings = {str(name): name for name in names}
    return gold._replace(names=[spellings.get(str(name), name) for name in gold.names])


def train_on(settings: Settings, asked: Reading, block: Block, dev: Block | None) -> Training:
    selection = block.select(asked, None, with_labels=True)
    sequences, gold = Sequences(block.offsets, selection.tokens), _gold(block, selection)
    kind, n_columns = sequences.first_token()
    if settings.template is None and kind == "list":
        settings = dataclasses.replace(settings, template="default")
    dev_examples = None
    if dev:
        chosen = dev.select(Reading(), _as_trained(selection.reading, n_columns, dev), True)
        dev_gold = _spelled_like(_gold(dev, chosen), gold.names)
        dev_examples = Sequences(dev.offsets, chosen.tokens), dev_gold
    with _placing_errors(block, dev):
        training = train(settings, sequences, gold, dev=dev_examples)
    training.tagger.reading = selection.reading
    return training


def _select(tagger: Tagger, asked: Reading, block: Block, with_labels: bool) -> Selection:
    trained = _as_trained(tagger.reading, tagger.encoder.n_columns, block)
    return block.select(asked, trained, with_labels)


def evaluate_on(tagger: Tagger, asked: Reading, block: Block) -> Evaluation:
    selection = _select(tagger, asked, block, with_labels=True)
    gold = _spelled_like(_gold(block, selection), tagger.labels)
    with _placing_errors(block):
        return tagger.evaluate(Sequences(block.offsets, selection.tokens), gold)


def tag_block(
    tagger: Tagger, asked: Reading, block: Block, marginals: bool, nbest: int | None
) -> bytes:
    selection = _select(tagger, asked, block, with_labels=False)
    with _placing_errors(block):
        predictions = tagger.annotate(Sequences(block.offsets, selection.tokens), marginals, nbest)
    return block.render(selection.reading, predictions)
