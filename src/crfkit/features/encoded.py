"""Sequences as integer arrays: what encoding produces and scoring consumes."""

from typing import NamedTuple

import numpy as np

from crfkit._native.jit import Array
from crfkit._native.offsets import offsets_of

ALL_ONES = np.empty(0, np.float32)


def join_offsets(parts: list[Array]) -> Array:
    return offsets_of(np.concatenate([np.diff(part) for part in parts]))


def ranges(offsets: Array, chosen: Array) -> tuple[Array, Array]:
    """The offsets of the chosen groups once they are laid end to end, and their members."""
    lengths = offsets[chosen + 1] - offsets[chosen]
    packed = offsets_of(lengths)
    return packed, np.repeat(offsets[chosen] - packed[:-1], lengths) + np.arange(packed[-1])


def split_sequences(offsets: Array, n_tokens: int, multiple: int = 1) -> list[slice]:
    """Runs of whole sequences with about equal numbers of tokens, of `n_tokens` or fewer.

    Several runs come in a `multiple`, so that threads get equal shares.
    """
    n_sequences, total = len(offsets) - 1, int(offsets[-1])
    if total <= n_tokens:
        return [slice(0, n_sequences)]
    n_runs = -(-total // (n_tokens * multiple)) * multiple
    cuts = np.searchsorted(offsets, np.arange(1, n_runs) * total // n_runs).tolist()
    edges = sorted({0, *cuts, n_sequences})
    return list(map(slice, edges, edges[1:]))


class Occurrences(NamedTuple):
    """Token t has the attributes `ids[offsets[t]:offsets[t + 1]]`, where -1 is an unknown one."""

    offsets: Array
    ids: Array
    values: Array
    """float32, one an id; or ALL_ONES."""

    @staticmethod
    def none(n_tokens: int) -> "Occurrences":
        return Occurrences(np.zeros(n_tokens + 1, np.int64), np.empty(0, np.int32), ALL_ONES)

    def take(self, tokens: Array) -> "Occurrences":
        offsets, index = ranges(self.offsets, tokens)
        values = self.values[index] if len(self.values) else ALL_ONES
        return Occurrences(offsets, self.ids[index], values)

    @staticmethod
    def join(parts: list["Occurrences"]) -> "Occurrences":
        values = ALL_ONES
        if any(len(part.values) for part in parts):
            values = np.concatenate(
                [p.values if len(p.values) else np.ones(len(p.ids), np.float32) for p in parts]
            )
        ids = np.concatenate([part.ids for part in parts])
        return Occurrences(join_offsets([part.offsets for part in parts]), ids, values)


class Features(NamedTuple):
    offsets: Array
    """Sequence s has the tokens from `offsets[s]` to `offsets[s + 1]`."""
    states: Occurrences
    edges: Occurrences | None
    """The attributes of the step into each token, if transitions depend on the input."""
    vectors: Array
    """(tokens, dimensions), float32: all dense features side by side."""
    state_functions: Occurrences | None = None
    """The values of feature functions, with the ids `function * K + label`."""
    edge_functions: Occurrences | None = None
    """Likewise, with the ids `(function * K + previous) * K + label`."""

    def take(self, sequences: Array) -> "Features":
        offsets, tokens = ranges(self.offsets, sequences)
        edges, *functions = (part and part.take(tokens) for part in (self.edges, *self[4:]))
        return Features(offsets, self.states.take(tokens), edges, self.vectors[tokens], *functions)

    def part(self, run: slice) -> "Features":
        """A view, whose occurrences keep all their ids."""
        offsets = self.offsets[run.start : run.stop + 1]
        first, last = offsets[[0, -1]]
        states, edges, *functions = (
            part and part._replace(offsets=part.offsets[first : last + 1])
            for part in (self.states, self.edges, *self[4:])
        )
        assert states
        return Features(offsets - first, states, edges, self.vectors[first:last], *functions)

    @staticmethod
    def join(parts: list["Features"]) -> "Features":
        offsets = join_offsets([part.offsets for part in parts])
        # A vector first seen in a later part is 0 in the earlier ones.
        vectors = np.zeros((offsets[-1], parts[-1].vectors.shape[1]), np.float32)
        first = 0
        for part in parts:
            n_tokens, dimensions = part.vectors.shape
            vectors[first : first + n_tokens, :dimensions] = part.vectors
            first += n_tokens
        edges = [part.edges for part in parts if part.edges]
        states = Occurrences.join([part.states for part in parts])
        return Features(offsets, states, Occurrences.join(edges) if edges else None, vectors)
