"""What column files and CoNLL-U share: a token a line, and blank lines between sequences."""

from abc import abstractmethod

import numpy as np

from crfkit._native.jit import Array
from crfkit._native.strings import Strings
from crfkit.errors import InputError, plural
from crfkit.formats.blocks import Block, Places, Predictions, Reading
from crfkit.formats.fields import Layout, Lines, splice, split_lines


class TableBlock(Block):
    is_ragged = False
    """Whether tokens may have any number of fields."""

    def __init__(self, text: str, name: str, first_line: int, layout: Layout) -> None:
        width = layout.width
        self.name, self.width, self._first_line = name, width, first_line
        self.lines = lines = split_lines(text, layout)
        self.n_lines = len(lines.counts)
        is_token, is_break = self._classify(lines)
        for line in np.flatnonzero(
            is_token & (lines.counts != width) & (not self.is_ragged)
        ).tolist():
            if not lines.text(line).isspace():  # Such as a lone no-break space.
                hint = "" if layout.on_tabs else " (if tokens hold spaces, use --format tsv)"
                raise InputError(
                    f"{name}:{first_line + line}: expected {plural(width, 'column')}, not "
                    f"{lines.counts[line]}, in {lines.text(line).strip()!r:.60}{hint}"
                )
            is_token[line], is_break[line] = False, True
        self.token_lines = np.flatnonzero(is_token)
        # A paragraph is the lines between two breaks, and a sequence is one that has tokens.
        breaks = np.flatnonzero(np.concatenate([[True], is_break, [True]])) - 1
        tokens_before = np.searchsorted(self.token_lines, breaks)
        filled = np.flatnonzero(np.diff(tokens_before))
        self.offsets = np.append(tokens_before[filled], len(self.token_lines))
        self._paragraphs = np.column_stack([breaks[filled] + 1, breaks[filled + 1]])

    @abstractmethod
    def _classify(self, lines: Lines) -> tuple[Array, Array]:
        """Which lines are tokens, and which end a sequence."""

    @abstractmethod
    def _edits(
        self, reading: Reading, labels: list[str], ids: Array, marginals: Array | None
    ) -> tuple[Strings, Strings]:
        """The spans of the text to replace, in order, and what replaces each."""

    def cells(self, columns: list[int]) -> Strings:
        data, starts, ends = self.lines.fields
        index = (self.token_lines * self.width)[:, None] + np.array(columns, np.int64)
        return Strings(data, starts.take(index), ends.take(index))

    @property
    def places(self) -> Places:
        return Places(self.name, self._first_line + self.token_lines, self.offsets)

    def render(self, reading: Reading, predictions: Predictions) -> bytes:
        names, ids, marginals, ranked = predictions
        labels = [str(name) for name in names]
        for label in labels:
            if not label or set(label) & set("\t\n\r"):
                raise InputError(f"the label {label!r} cannot be written in a column")
        if not ranked:
            return splice(*self._edits(reading, labels, ids, marginals)).tobytes()

        # Render the whole block once a rank, then deal out its paragraphs.
        versions = []
        for rank in range(max(len(paths) for paths, _ in ranked)):
            ids = np.concatenate([paths[min(rank, len(paths) - 1)] for paths, _ in ranked])
            text = splice(*self._edits(reading, labels, ids, marginals))
            line_starts = np.append(0, np.flatnonzero(text == ord("\n")) + 1)
            versions.append((text.data, line_starts[self._paragraphs].tolist()))
        best, spans = versions[0]
        pieces: list[bytes | memoryview] = []
        copied = 0
        for sequence, (_, probabilities) in enumerate(ranked):
            pieces.append(best[copied : spans[sequence][0]])
            for rank, probability in enumerate(probabilities.tolist()):
                version, version_spans = versions[rank]
                header = f"# rank={rank + 1} probability={probability:.6g}\n".encode()
                pieces += [b"\n" * (rank > 0), header, version[slice(*version_spans[sequence])]]
            copied = spans[sequence][1]
        return b"".join([*pieces, best[copied:]])


def format_marginals(labels: list[str], marginals: Array, joiner: str) -> list[str]:
    pattern = joiner.join(label.replace("%", "%%") + "/%.6f" for label in labels)
    return [pattern % tuple(row) for row in marginals.tolist()]


def with_marginals(
    labels: list[str], ids: Array, marginals: Array | None
) -> tuple[list[str], Array]:
    """Texts, and each token's: its label, and then a column for each of any marginals."""
    if marginals is None:
        return labels, ids
    rows = zip(ids.tolist(), format_marginals(labels, marginals, "\t"), strict=True)
    return [f"{labels[label]}\t{row}" for label, row in rows], np.arange(len(ids))
