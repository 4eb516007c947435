"""Where training sequences come from: files, or Python's iterators."""

import itertools
import operator
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from crfkit.errors import InputError, plural
from crfkit.features.sequences import Sequences, as_list, as_sequences, is_sparse
from crfkit.formats.blocks import Block, Reading
from crfkit.formats.columns import ColumnBlock
from crfkit.formats.corpus import STANDARD_INPUT, Expected, display_name, large_blocks
from crfkit.formats.text import is_shared
from crfkit.models import files
from crfkit.models.choices import as_choices
from crfkit.models.examples import checked_weights
from crfkit.models.labels import Labelled
from crfkit.models.samples import Origin, Sample, placing
from crfkit.models.tagger import Tagger
from crfkit.models.words import segmenter

type PathName = str | os.PathLike[str]

_IMMUTABLE = frozenset({str, bytes, int, float, bool, type(None)})
_BATCH_TOKENS = 8192  # As Python objects, which may take kilobytes each.


@dataclass(frozen=True)
class Files:
    """Corpus files, to give `fit` in place of `X` and `y`. They are read a block at a time.

    Parameters
    ----------
    paths
        One or more, which may be gzipped.
    format, encoding
        As `crfkit train` names them. By default each file shows its format, and is UTF-8.
    label_column, columns
        The label and the features, each a number from 0, a column's name or a JSON key.
    partial
        Whether the label _ is any label, and A|B is either.
    """

    paths: PathName | Sequence[PathName]
    format: str | None = None
    encoding: str = "utf-8"
    label_column: str | int | None = None
    columns: Sequence[str | int] | None = None
    partial: bool = False

    @property
    def listed(self) -> list[Path]:
        """The paths, as a list."""
        paths = [self.paths] if isinstance(self.paths, str | os.PathLike) else list(self.paths)
        if not paths:
            raise InputError("there are no files to read")
        return list(map(Path, paths))

    @property
    def asked(self) -> Reading:
        """The choice of label and feature columns."""
        return Reading.asked(self.label_column, self.columns)


class FileReader(NamedTuple):
    """Reads the blocks of all files as the first was read. A worker can be sent one."""

    files: Files
    expected: Expected
    format: str
    reading: Reading
    known: list[Any]
    """Labels whose spelling to follow."""
    with_labels: bool
    width: int | None
    """Of the first file, if it has columns."""

    def sample(self, block: Block) -> Sample:
        if block.format != self.format and not self.expected.as_words:
            raise InputError(
                f"{block.name}: this reads as {block.format}, and the first file as {self.format}"
            )
        block.is_partial = self.files.partial
        selection = block.select(self.files.asked, self.reading, self.with_labels)
        if isinstance(block, ColumnBlock) and block.width != self.width:
            found = plural(block.width, "column")
            raise InputError(
                f"{block.place(0, 0)}: found {found}, and {self.width} in the first file"
            )
        labels = files.labels_in(block, selection, self.known) if self.with_labels else None
        sequences, origin = (
            Sequences(block.offsets, selection.tokens),
            Origin(len(block.offsets) - 1, block.places),
        )
        if block.weights is not None:
            with placing([origin]):
                checked_weights(block.weights, origin.n_sequences)
        return Sample(sequences, labels, block.weights, [origin])

    def blocks(self, paths: Iterable[Path], stripe: int = 0, n_stripes: int = 1) -> Iterator[Block]:
        later = self.expected._replace(
            widest=self.reading.width or self.expected.widest, attributes=self.format == "crfsuite"
        )
        first = self.files.listed[0]
        for path in paths:
            options = (
                self.files.format,
                self.files.encoding,
                self.expected if path == first else later,
            )
            yield from large_blocks(path, *options, stripe, n_stripes)

    def share(self, index: int, count: int) -> tuple[list[Path], int, int]:
        """One of `count` shares: whole files if there are many, or else a stripe of one."""
        paths = self.files.listed
        if len(paths) >= count:
            return paths[index::count], 0, 1
        stripe, own = divmod(index, len(paths))
        return [paths[own]], stripe, len(range(own, count, len(paths)))


class Source:
    """Samples, to be read once, of which the `first` can be looked at."""

    reader: FileReader | None = None
    """If others can read the same for themselves."""
    reading = Reading()
    """What a model is to remember of how its files were read."""

    def __init__(self, samples: Iterable[Sample]) -> None:
        self._samples = (sample for sample in samples if sample.n_tokens)
        if (first := next(self._samples, None)) is None:
            raise InputError("there are no tokens to learn from")
        self.first = first

    def __iter__(self) -> Iterator[Sample]:
        return itertools.chain([self.first], self._samples)

    def whole(self) -> Sample:
        return Sample.join(list(self))


class FileSource(Source):
    def __init__(
        self,
        given: Files,
        earlier: Tagger | None = None,
        as_words: bool = False,
        with_labels: bool = True,
    ) -> None:
        paths = given.listed
        for path in paths:
            if path != STANDARD_INPUT:
                path.stat()  # So that a wrong name does not wait for hours of reading.
        expected = files.expected_by(earlier) if earlier else Expected(as_words=as_words)
        for index, path in enumerate(paths):  # noqa: B007
            blocks = large_blocks(path, given.format, given.encoding, expected)
            if block := next(blocks, None):
                break
        else:
            raise InputError(f"{display_name(paths[0])}: the file has no tokens")
        block.is_partial = given.partial
        self.reading = files.training_selection(given.asked, block, earlier, with_labels).reading
        given, known = replace(given, paths=paths[index:]), earlier.labels if earlier else []
        width = block.width if isinstance(block, ColumnBlock) else None
        self._reader = reader = FileReader(
            given, expected, block.format, self.reading, known, with_labels, width
        )
        super().__init__(
            map(reader.sample, itertools.chain([block], blocks, reader.blocks(paths[index + 1 :])))
        )
        if all(map(is_shared, paths)):
            self.reader = reader._replace(
                files=replace(given, paths=[p.absolute() for p in given.listed])
            )
        if (
            earlier
            and earlier.reading.format
            and (block.format != earlier.reading.format or not with_labels)
        ):
            self.reading = earlier.reading

    @property
    def defaults(self) -> dict[str, Any]:
        """The settings that follow from the files: columns are for a template, not attributes."""
        if self._reader.expected.as_words:
            return dict(segmenter.DEFAULTS)
        return {"template": "default"} if self.first.sequences.first_token()[0] == "list" else {}

    @property
    def expected(self) -> Expected:
        """Of a development set."""
        return self._reader.expected._replace(attributes=self._reader.format == "crfsuite")

    def dev_examples(self, dev: Block) -> tuple[Sequences, Labelled]:
        (given, _, format, reading, known, *_), (sequences, labels, *_) = self._reader, self.first
        if labels:
            known = [*known, *(labels if isinstance(labels, Labelled) else labels.labelled).names]
        asked = given.asked if dev.format == format else Reading()
        return files.dev_examples_in(dev, asked, reading, sequences.first_token()[1], known)


def _each(name: str, items: Any) -> Iterator[Any]:
    if hasattr(items, "to_delayed"):  # A Dask bag, which would otherwise be computed whole.
        return itertools.chain.from_iterable(part.compute() for part in items.to_delayed())
    return items if isinstance(items, Iterator) else iter(as_list(name, items))


def _triples(X: Any, y: Any, sample_weight: Any) -> Iterator[tuple[Any, Any, Any]]:
    missing = object()
    columns = {"tokens": _each("X", X)}
    if y is not None:
        columns["labels"] = _each("y", y)
    if sample_weight is not None:
        columns["sample_weight"] = _each("sample_weight", sample_weight)
    for index, row in enumerate(itertools.zip_longest(*columns.values(), fillvalue=missing)):
        for name, item in zip(columns, row, strict=True):
            if item is missing:
                raise InputError(f"the {name} end here, before the rest", index)
        pair = row[0] if y is None else row[:2]
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            wanted = "pairs (tokens, labels), or be a list of paths"
            raise InputError(f"without y, X must have {wanted}, not {pair!r:.40}", index)
        yield pair[0], pair[1], 1 if sample_weight is None else row[-1]


def _length(tokens: Any) -> int:
    return int(tokens.shape[0] if is_sparse(tokens) else operator.length_hint(tokens, 1))


def _snapshot(item: Any) -> Any:
    """A generator may go on to change or exhaust what it has yielded. `deepcopy` is too slow."""
    if isinstance(item, dict):
        is_flat = _IMMUTABLE.issuperset(map(type, item.values()))
        return dict(item) if is_flat else {key: _snapshot(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        kind = list if isinstance(item, list) else tuple
        return kind(item if _IMMUTABLE.issuperset(map(type, item)) else map(_snapshot, item))
    if isinstance(item, Iterator):
        return list(map(_snapshot, item))
    return item.copy() if hasattr(item, "copy") else item


def python_samples(X: Any, y: Any, sample_weight: Any) -> Iterator[Sample]:
    """Without `y`, `X` has pairs of tokens and labels."""
    triples, first = _triples(X, y, sample_weight), 0
    while True:
        batch, n_tokens = [], 0
        for tokens, labels, weight in triples:
            tokens, labels = _snapshot(tokens), _snapshot(labels)
            batch.append((tokens, labels, weight))
            n_tokens += _length(tokens)
            if n_tokens >= _BATCH_TOKENS:
                break
        if not batch:
            return
        origins, (tokens, labels, weights) = [Origin(len(batch), first)], zip(*batch, strict=True)
        with placing(origins):
            sample = Sample(
                as_sequences("X", tokens),
                as_choices("y", labels),
                checked_weights(weights, len(batch)),
                origins,
            )
        yield sample
        first += len(batch)
