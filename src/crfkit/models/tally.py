"""What choosing a linear model's weights needs to know of the data. Tallies of parts add up."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from crfkit._native.jit import Array
from crfkit._native.store import Store
from crfkit._native.strings import Strings, StringTable
from crfkit.features.census import Census, CensusSum, take_census
from crfkit.features.encoded import Features, Occurrences
from crfkit.models.design import Encoded


class Totals(NamedTuple):
    sizes: Array
    """Sequences, tokens, occurrences of attributes, and tokens whose step in is not known."""
    weight: Array
    n_partial: Array
    steps: Array
    """(K, K): how often each transition occurs."""
    vectors: Array
    """(2, dimensions): the tokens where each is not 0, and the sum of its squares."""
    vector_sums: Array
    functions: Array
    """(2, functions): likewise, of the largest value at each token."""


class Tally(NamedTuple):
    """Only sequences that have some weight give rise to pairs and steps."""

    states: Census
    edges: Census | None
    totals: Totals


def _observed_states(data: Encoded, counted: Array) -> tuple[Occurrences, Array]:
    """Tokens and their labels, where a token that has a set of labels comes once for each."""
    states, outputs = data.features.states, np.where(counted, data.labels, np.int32(-1))
    if not data.allowed:
        return states, outputs
    masks, ids = data.allowed
    tokens = np.flatnonzero(counted & (data.labels < 0) & data.allowed.is_informative)
    which, labels = masks[ids[tokens]].nonzero()
    outputs = np.concatenate([outputs, labels.astype(np.int32)])
    return Occurrences.join([states, states.take(tokens[which])]), outputs


def _observed_steps(data: Encoded, counted: Array, n_labels: int) -> Array:
    previous = np.roll(data.labels, 1)
    is_known = counted & (data.labels >= 0) & (previous >= 0)
    steps = np.where(is_known, previous * np.int32(n_labels) + data.labels, np.int32(-1))
    steps[data.features.offsets[:-1]] = -1
    return steps


def _function_sizes(features: Features, n_functions: int, n_labels: int) -> Array:
    sizes, n_tokens = np.zeros((2, n_functions)), len(features.vectors)
    for found, size in (features.state_functions, n_labels), (features.edge_functions, n_labels**2):
        if found and len(found.ids):
            tokens = np.repeat(np.arange(n_tokens), np.diff(found.offsets))
            keys, index = np.unique(found.ids // size * n_tokens + tokens, return_inverse=True)
            largest = np.zeros(len(keys))
            np.maximum.at(largest, index, np.square(found.values, dtype=np.float64))
            sizes[0] += np.bincount(keys // n_tokens, minlength=n_functions)
            sizes[1] += np.bincount(keys // n_tokens, largest, n_functions)
    return sizes


def take_tally(data: Encoded, n_attributes: int, n_labels: int, n_functions: int = 0) -> Tally:
    features, vectors = data.features, data.features.vectors
    counted = np.repeat(data.weights > 0, np.diff(features.offsets))
    steps = _observed_steps(data, counted, n_labels)
    squares = np.einsum("ij,ij->j", vectors, vectors, dtype=np.float64)
    totals = Totals(
        np.array([len(data.weights), len(vectors), len(features.states.ids), (steps < 0).sum()]),
        data.weights.sum(),
        np.array(data.allowed is not None, int),
        np.bincount(steps[steps >= 0], minlength=n_labels**2).reshape(n_labels, -1),
        np.array([np.count_nonzero(vectors, axis=0), squares]),
        vectors.sum(axis=0, dtype=np.float64),
        _function_sizes(features, n_functions, n_labels),
    )
    states = take_census(*_observed_states(data, counted), n_attributes, n_labels)
    edges = features.edges and take_census(features.edges, steps, n_attributes, n_labels**2)
    return Tally(states, edges, totals)


def add_up(
    tallies: Iterable[tuple[Strings, Tally]], table: StringTable, n_labels: int, store: Store
) -> tuple[list[Array], Tally]:
    """Number each tally's attributes in one `table`. Give those numbers, and the sum."""
    states, edges, numbers = CensusSum(n_labels), CensusSum(n_labels**2), []
    totals, has_edges = None, False
    for names, tally in tallies:
        ids = table.add(names)
        numbers.append(store.keep(ids))
        states.add(tally.states, ids)
        if has_edges := tally.edges is not None:
            edges.add(tally.edges, ids)
        totals = Totals._make(map(np.add, totals, tally.totals)) if totals else tally.totals
    assert totals
    table.park(store)
    store.tidy()
    sums = states.total(len(table)), edges.total(len(table)) if has_edges else None
    return numbers, store.keep(Tally(*sums, totals))
