"""Another tool's model as plain data, and what the readers share."""

import codecs
from typing import Any, NamedTuple

import numpy as np

from crfkit._native.jit import Array
from crfkit._native.offsets import offsets_of
from crfkit._native.strings import Strings
from crfkit.errors import InputError


class UnsupportedModelError(InputError):
    """The model is whole, but uses something that crfkit lacks."""


class Weights(NamedTuple):
    counts: Array
    """How many weights each source has."""
    outputs: Array
    values: Array


class ForeignModel(NamedTuple):
    tool: str
    kind: str
    labels: list[str]
    attributes: Strings
    states: Weights
    """From attributes to labels."""
    edges: Weights | None = None
    """From attributes to `previous * K + label`."""
    transitions: Weights | None = None
    """From labels to labels."""
    template: tuple[str, ...] = ()
    n_columns: int = 0


def expect(condition: Any, part: str) -> None:
    if not condition:
        raise InputError(f"bad {part}")


def in_utf8(strings: Strings, encoding: str) -> Strings:
    if codecs.lookup(encoding).name == "utf-8":
        return strings
    return Strings.from_list([name.decode(encoding) for name in strings.tobytes()])


def block_bounds(has_states: Array, has_edges: Array, n_labels: int) -> Array:
    """CRF++ and Wapiti give each attribute in turn K state weights, K² edge weights, or both."""
    return offsets_of(np.column_stack([has_states * n_labels, has_edges * n_labels**2]).ravel())


def from_blocks(bounds: Array, places: Array, values: Array) -> tuple[Weights, Weights]:
    """The state and edge weights, given the ascending `places` of those that are not 0."""
    firsts = places.searchsorted(bounds)
    expect(firsts[0] == 0 and firsts[-1] == len(places), "numbers of weights")
    counts = np.diff(firsts)
    outputs = places - np.repeat(bounds[:-1], counts)
    is_edge = np.repeat(np.arange(len(counts)) % 2 == 1, counts)
    states = Weights(counts[::2], outputs[~is_edge], values[~is_edge])
    return states, Weights(counts[1::2], outputs[is_edge], values[is_edge])
