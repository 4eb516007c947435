"""Training, tagging and evaluating on corpus files, with errors that name the line."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from crfkit._native.strings import Strings
from crfkit.errors import InputError
from crfkit.features.sequences import Sequences
from crfkit.formats.blocks import Block, Reading, Selection
from crfkit.models.examples import DevSetError
from crfkit.models.labels import Labelled, as_labelled
from crfkit.models.metrics import Evaluation
from crfkit.models.tagger import Tagger
from crfkit.models.training import Training

_log = logging.getLogger("crfkit")


@contextlib.contextmanager
def _placing_errors(block: Block, dev: Block | None = None) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        source = dev if dev and isinstance(error, DevSetError) else block
        if error.sequence is None:
            raise
        raise InputError(f"{source.place(error.sequence, error.token)}: {error.reason}") from None


def _reading_for(format: str, trained: Reading, n_columns: int) -> Reading:
    """How a model reads this format, though it may have come from another one, or from Python."""
    if trained.format == format:
        return trained
    if format == "columns":
        n_columns = max(n_columns, 1)
        return Reading(format, n_columns, tuple(range(n_columns)), n_columns + 1)
    return Reading()


def widest(tagger: Tagger) -> int | None:
    """How many columns a column file for this model has, with the label."""
    return _reading_for("columns", tagger.reading, tagger.n_columns).width


def _gold(block: Block, selection: Selection, known: list[Any] | None = None) -> Labelled:
    """The block's labels, spelled as the `known` ones are: JSON's 1 is a column's "1"."""
    labels = selection.labels
    with _placing_errors(block):
        gold = as_labelled(
            "labels", Sequences(block.offsets, labels) if isinstance(labels, Strings) else labels
        )
        gold.check_lengths(block.offsets)
    if known is None:
        return gold
    spellings = {str(name): name for name in known}
    is_new = np.array([str(name) not in spellings for name in gold.names])[gold.ids]
    if is_new.mean() > 0.5:
        example = gold.names[gold.ids[is_new.argmax()]]
        _log.warning(f"{block.name}: most labels, such as {example!r}, are not the model's.")
    return gold._replace(names=[spellings.get(str(name), name) for name in gold.names])


def train_on(
    train: Callable[..., Training], asked: Reading, block: Block, dev: Block | None
) -> Training:
    """`train` takes the sequences, their labels, and `dev`, as such a pair or None."""
    selection = block.select(asked, None, with_labels=True)
    sequences, gold = Sequences(block.offsets, selection.tokens), _gold(block, selection)
    dev_examples = None
    if dev:
        trained = _reading_for(dev.format, selection.reading, sequences.first_token()[1])
        chosen = dev.select(asked if dev.format == block.format else Reading(), trained, True)
        dev_gold = _gold(dev, chosen, gold.names)
        dev_examples = Sequences(dev.offsets, chosen.tokens), dev_gold
    with _placing_errors(block, dev):
        training = train(sequences, gold, dev=dev_examples)
    training.tagger.reading = selection.reading
    return training


def _select(tagger: Tagger, asked: Reading, block: Block, with_labels: bool) -> Selection:
    trained = _reading_for(block.format, tagger.reading, tagger.n_columns)
    return block.select(asked, trained, with_labels)


def evaluate_on(tagger: Tagger, asked: Reading, block: Block) -> Evaluation:
    selection = _select(tagger, asked, block, with_labels=True)
    gold = _gold(block, selection, tagger.labels)
    with _placing_errors(block):
        return tagger.evaluate(Sequences(block.offsets, selection.tokens), gold)


def tag_block(
    tagger: Tagger, asked: Reading, block: Block, marginals: bool, nbest: int | None
) -> bytes:
    selection = _select(tagger, asked, block, with_labels=False)
    with _placing_errors(block):
        predictions = tagger.annotate(Sequences(block.offsets, selection.tokens), marginals, nbest)
    return block.render(selection.reading, predictions)
