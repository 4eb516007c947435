"""Tokens of any kind to `Features`, with the vocabulary that a model keeps."""

import copy
import functools
import itertools
import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np

from crfkit._native.hashing import lookup3
from crfkit._native.jit import Array, kernel
from crfkit._native.strings import SLACK, Strings, StringTable
from crfkit.errors import InputError, counting_from
from crfkit.features import matrices
from crfkit.features.default_template import default_template
from crfkit.features.encoded import ALL_ONES, Features, Occurrences, split_sequences
from crfkit.features.expansion import Expander
from crfkit.features.lexicon import Lexicon
from crfkit.features.sequences import Sequences
from crfkit.features.template import MAX_CHARACTERS, Template, parse_template
from crfkit.features.tokens import TokenStrings, as_table, read_tokens
from crfkit.formats.blocks import Attributes
from crfkit.formats.columns import MAX_COLUMNS
from crfkit.formats.text import read_text

type InputKind = Literal["attributes", "template", "dense", "sparse", "none"]
type TemplateSource = str | os.PathLike[str] | None


@kernel
def _gather(ids: Array, index: Array, out: Array) -> None:
    """out = ids[index.T]"""
    for first in range(0, len(out), 256):
        for line in range(len(index)):
            for t in range(first, min(first + 256, len(out))):
                out[t, line] = ids[np.uint32(index[line, t])]


def resolve_template(source: TemplateSource, n_columns: int) -> Template:
    if source is None or source == "default":
        return parse_template(default_template(n_columns), "the built-in template")
    if isinstance(source, str) and ("%" in source or "\n" in source) and not os.path.isfile(source):
        return parse_template(source.encode(errors="replace").decode())
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f'template must be "default", a path or a template\'s text: {source!r:.40}'
        )
    return parse_template(read_text(Path(source), MAX_CHARACTERS), str(source))


@dataclass
class Encoder:
    kind: InputKind
    n_columns: int = 0
    """The columns of a training token, for a template or a matrix."""
    template: Template | None = None
    attributes: StringTable = field(default_factory=StringTable)
    vectors: dict[str, int] = field(default_factory=dict)
    """The name and length of each array that feature dicts hold."""
    lexicon: Lexicon = field(default_factory=Lexicon)
    attributes_on_steps: bool = False
    """Whether a token's attributes are also those of the step into it, as Wapiti's can be."""
    buckets: int | None = None
    """How many the attributes are hashed into."""

    @classmethod
    def for_training(cls, sequences: Sequences, template: TemplateSource) -> "Encoder":
        """An empty encoder for tokens like the first one."""
        kind, n_columns = sequences.first_token()
        if template is None and kind in ("list", "dict"):
            return cls("attributes")
        if template is None and kind in ("dense", "sparse"):
            return cls(kind, n_columns)
        if kind not in ("word", "list") or n_columns == 0:
            raise InputError("a template reads words or rows of strings, and these are neither")
        parsed = resolve_template(template, n_columns)
        parsed.check_columns(n_columns)
        return cls("template", n_columns, parsed)

    def copy(self, with_counts: bool) -> "Encoder":
        """An encoder that can grow while this one is in use."""
        keys, counts = self.lexicon.keys, self.lexicon.counts
        return replace(
            self,
            attributes=copy.deepcopy(self.attributes) or StringTable(),
            vectors=dict(self.vectors),
            lexicon=Lexicon(StringTable.of(keys.strings), counts.astype(np.int64))
            if with_counts
            else Lexicon(),
        )

    def count(self, sequences: Sequences) -> None:
        """Add training tokens to the lexicon, before they are encoded."""
        if self.template and self.template.counted_views:
            cells = self._cells(self.as_cells(sequences), grow=True)
            for view in self.template.counted_views:
                self.lexicon.count(view, cells)

    def as_cells(self, sequences: Sequences) -> Sequences:
        """A template's training tokens, checked, and in arrays."""
        try:
            data, starts, ends = self._cells(sequences, grow=True)
        except InputError as error:
            raise error.within(sequences.offsets) from None
        size, columns = ends.max(initial=0) + SLACK, slice(self.n_columns)
        return Sequences(
            sequences.offsets, Strings(data[:size], starts[:, columns], ends[:, columns])
        )

    @property
    def n_dimensions(self) -> int:
        return self.n_columns if self.kind == "dense" else sum(self.vectors.values())

    @property
    def is_imported(self) -> bool:
        """Another tool's model does not know how many columns its template left unread."""
        return bool(self.template and self.template.dialect.tool != "crfkit")

    @property
    def most_columns(self) -> int:
        """Of a token for a template, without its label."""
        return MAX_COLUMNS if self.is_imported else self.n_columns

    @property
    def batch_tokens(self) -> int:
        """Tokens to encode at once. A template gains from repeats; the rest, from the cache."""
        return 32_768 if self.template else 2048

    def encode_all(self, sequences: Sequences, grow: bool) -> Features:
        parts = []
        for run in split_sequences(sequences.offsets, self.batch_tokens):
            with counting_from(run.start):
                parts.append(self.encode(sequences.part(run), grow))
        return Features.join(parts)

    def encode(self, sequences: Sequences, grow: bool = False) -> Features:
        """Encode one batch. Unless `grow`, nothing changes, so threads may share the encoder."""
        try:
            return self._encode(sequences, grow)
        except InputError as error:
            raise error.within(sequences.offsets) from None

    def _encode(self, sequences: Sequences, grow: bool) -> Features:
        offsets, n_tokens = sequences.offsets, int(sequences.offsets[-1])
        ids_of = functools.partial(self._ids, grow=grow)
        vectors = np.empty((n_tokens, 0), np.float32)
        if not n_tokens:
            return Features(
                offsets, Occurrences.none(0), None, np.empty((0, self.n_dimensions), np.float32)
            )
        if self.kind == "none":
            return Features(offsets, Occurrences.none(n_tokens), None, vectors)
        if self.template:
            names, index = self.expander.expand(offsets, self._cells(sequences, grow), grow)
            ids, n_states = ids_of(names), len(self.template.state_lines)
            edges = _by_token(ids, index[n_states:]) if self.template.edge_lines else None
            return Features(offsets, _by_token(ids, index[:n_states]), edges, vectors)
        if isinstance(sequences.content, Strings):
            raise InputError(
                "this model was not trained with a template, so it cannot read columns", token=0
            )
        if isinstance(sequences.content, Attributes) and self.kind != "attributes":
            raise InputError("this model reads matrices, not attributes", token=0)
        if self.kind == "dense":
            vectors = matrices.dense_rows(sequences, self.n_columns)
            return Features(offsets, Occurrences.none(n_tokens), None, vectors)
        if self.kind == "sparse":
            token_offsets, names, values = matrices.sparse_rows(sequences, self.n_columns)
        elif isinstance(sequences.content, Attributes):
            token_offsets, names, values = sequences.content
            vectors = np.zeros((n_tokens, self.n_dimensions), np.float32)
        else:
            read = read_tokens(
                list(itertools.chain.from_iterable(sequences.content)), as_rows=False
            )
            token_offsets, names, values = read.offsets, read.strings, read.values
            if read.vectors or self.vectors:
                vectors = self._vectors(read, grow)
        if grow:  # Training keeps these, and most values are 1.
            values = ALL_ONES if (values == 1).all() else values.copy()
        states = Occurrences(token_offsets, ids_of(names), values)
        return Features(offsets, states, states if self.attributes_on_steps else None, vectors)

    def _ids(self, names: Strings, grow: bool) -> Array:
        if self.buckets:  # A bucket is an attribute, named by its number.
            names = matrices.spell_numbers(lookup3(names) % self.buckets)
        return self.attributes.add(names) if grow else self.attributes.find(names)

    @functools.cached_property
    def expander(self) -> Expander:
        assert self.template
        return Expander(self.template, self.lexicon)

    def _cells(self, sequences: Sequences, grow: bool) -> Strings:
        assert self.template
        is_exact = grow and not self.is_imported
        return as_table(sequences, self.most_columns, None if is_exact else self.template.n_columns)

    def _vectors(self, read: TokenStrings, grow: bool) -> Array:
        names, arrays = read.vectors[::2], read.vectors[1::2]
        members: dict[str, list[int]] = {}
        for position, name in enumerate(names):
            members.setdefault(name, []).append(position)
        for name, positions in members.items():
            if grow:
                self.vectors.setdefault(name, max(1, arrays[positions[0]].size))
            elif name not in self.vectors:
                reason = f"the model has no embedding {name!r}, only {list(self.vectors)}"
                raise InputError(reason, token=int(read.vector_tokens[positions[0]]))
        matrix = np.zeros((len(read.offsets) - 1, self.n_dimensions), np.float32)
        first = 0
        for name, size in self.vectors.items():
            if name in members:
                tokens = read.vector_tokens[members[name]]
                try:
                    rows = matrices.stack_rows([arrays[i] for i in members[name]], size)
                except InputError as error:
                    reason = f"in the feature {name!r}, {error.reason}"
                    raise InputError(reason, token=int(tokens[error.token])) from None
                matrix[tokens, first : first + size] = rows
            first += size
        return matrix


def _by_token(ids: Array, index: Array) -> Occurrences:
    n_lines, n_tokens = index.shape
    out = np.empty((n_tokens, n_lines), np.int32)
    _gather(ids, index, out)
    return Occurrences(np.arange(n_tokens + 1, dtype=np.int64) * n_lines, out.ravel(), ALL_ONES)
