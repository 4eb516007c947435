"""Reading and setting a linear model's weights by the names of their features."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from crfkit._native.jit import Array
from crfkit._native.offsets import offsets_of
from crfkit.errors import InputError
from crfkit.features.encoded import Features, Occurrences
from crfkit.features.encoder import Encoder
from crfkit.features.functions import FeatureFunctions
from crfkit.features.support import Support
from crfkit.features.tokens import read_tokens
from crfkit.formats.blocks import Attributes
from crfkit.models.rules import bordered, checked_weight, transition_matrix, unbordered
from crfkit.models.schemes import Label, Legal
from crfkit.models.weights import ChainWeights, SparseWeights


def dimension_names(encoder: Encoder) -> list[str]:
    if encoder.kind == "dense":
        return list(map(str, range(encoder.n_columns)))
    return [f"{name}[{i}]" for name, size in encoder.vectors.items() for i in range(size)]


def states(
    encoder: Encoder, weights: ChainWeights, labels: list[Label]
) -> dict[tuple[str, Label], float]:
    names, (support, values) = encoder.attributes.strings.tolist(), weights.states
    entries = zip(
        support.attributes.tolist(), support.outputs.tolist(), values.tolist(), strict=True
    )
    found = {(names[attribute], labels[label]): value for attribute, label, value in entries}
    for name, row in zip(dimension_names(encoder), weights.vectors.tolist(), strict=True):
        found |= {(name, label): value for label, value in zip(labels, row, strict=True)}
    return found


def attributes(encoder: Encoder, features: Features) -> list[dict[str, float]]:
    offsets, ids, values = features.states
    is_known, dimensions = ids >= 0, dimension_names(encoder)
    values = values if len(values) else np.ones(len(ids))
    names = encoder.attributes.strings.take(ids[is_known])
    tokens = Attributes(offsets_of(is_known)[offsets], names, values[is_known]).dicts()
    rows = (dict(zip(dimensions, row, strict=True)) for row in features.vectors.tolist())
    return [token | row for token, row in zip(tokens, rows, strict=True)]


def strongest(encoder: Encoder, weights: ChainWeights, n: int) -> list[list[tuple[str, float]]]:
    """For each label, its n largest positive weights."""
    (support, values), dimensions = weights.states, dimension_names(encoder)
    positive = np.flatnonzero(values > 0)
    positive = positive[np.argsort(support.outputs[positive].astype(np.uint16), kind="stable")]
    edges = support.outputs[positive].searchsorted(np.arange(len(weights.start) + 1))
    tops = []
    for label, dense in enumerate(weights.vectors.T):
        mine = positive[edges[label] : edges[label + 1]]
        best = mine[np.argsort(-values[mine], kind="stable")[:n]]
        names = encoder.attributes.strings.take(support.offsets.searchsorted(best, "right") - 1)
        pairs = [*zip(names.tolist(), values[best].tolist(), strict=True)]
        pairs += [pair for pair in zip(dimensions, dense.tolist(), strict=True) if pair[1] > 0]
        tops.append(sorted(pairs, key=lambda pair: -pair[1])[:n])
    return tops


def contributions(
    encoder: Encoder, weights: ChainWeights, features: Features, path: list[int], token: int
) -> dict[str, float]:
    """Weight times value, for the token's attributes and those of the steps into and out of it."""
    found: dict[str, float] = {}

    def add(sparse: SparseWeights, tokens: Occurrences, t: int, output: int, note: str) -> None:
        _, ids, values = tokens.take(np.array([t]))
        values = (values if len(values) else np.ones(len(ids)))[ids >= 0]
        names = encoder.attributes.strings.take(ids[ids >= 0]).tolist()
        for name, attribute, value in zip(names, ids[ids >= 0], values.tolist(), strict=True):
            found[name + note] = found.get(name + note, 0) + value * sparse.at(attribute, output)

    label = path[token]
    add(weights.states, features.states, token, label, "")
    for t, note in ((token, " (step in)"), (token + 1, " (step out)")):
        if weights.edges and features.edges and 0 < t < len(path):
            add(weights.edges, features.edges, t, path[t - 1] * len(weights.start) + path[t], note)
    products = features.vectors[token] * weights.vectors[:, label]
    found |= zip(dimension_names(encoder), products.tolist(), strict=True)
    return found | {"(intercept)": float(weights.intercept[label])}


def _items(name: str, given: Any) -> list[tuple[Any, float]]:
    if not isinstance(given, Mapping):
        raise InputError(f"{name} must be a dict of weights, not {given!r:.40}")
    return [(key, checked_weight(key, weight)) for key, weight in given.items()]


def set_functions(weights: ChainWeights, functions: FeatureFunctions, given: Any) -> ChainWeights:
    values, names = weights.functions.copy(), list(functions.reads_pair)
    for name, weight in _items("functions", given):
        if name not in names:
            raise InputError(f"the model has no feature function named {name!r:.60}")
        values[names.index(name)] = weight
    return weights._replace(functions=values)


def set_transitions(
    kind: str, weights: ChainWeights, labels: list[Label], legal: Legal, given: Any
) -> ChainWeights:
    new = transition_matrix(given, labels)
    is_set = ~np.isnan(new)
    if (is_set & ~bordered(*legal)).any():
        raise InputError("a forbidden transition cannot have a weight")
    check_transitions(kind, *unbordered(np.nan_to_num(new)))
    old = bordered(weights.start, weights.end, weights.transitions)
    start, end, transitions = unbordered(np.where(is_set, new, old))
    return weights._replace(start=start, end=end, transitions=transitions)


def check_transitions(kind: str, start: Array, end: Array, steps: Array) -> None:
    if kind == "maxent" and (start.any() or end.any() or steps.any()):
        raise InputError("a log-linear model has no transitions")
    if kind == "memm" and end.any():
        raise InputError("a MEMM has no weights for the step to STOP")


def set_states(
    encoder: Encoder, weights: ChainWeights, labels: list[Label], given: Any
) -> tuple[Encoder, ChainWeights]:
    number = {label: index for index, label in enumerate(labels)}
    dimensions = {name: index for index, name in enumerate(dimension_names(encoder))}
    vectors, sparse = weights.vectors.copy(), []
    for key, weight in _items("states", given):
        is_pair = isinstance(key, tuple) and len(key) == 2 and isinstance(key[0], str)
        if not is_pair or key[1] not in number:
            raise InputError(f"expected (attribute, label) with a label of the model: {key!r:.60}")
        if key[0] in dimensions:
            vectors[dimensions[key[0]], number[key[1]]] = weight
        elif encoder.kind in ("dense", "none"):
            raise InputError(f"this model does not read the attribute {key[0]!r:.60}")
        else:
            sparse.append((key[0], number[key[1]], weight))
    encoder = encoder.copy(with_counts=True)
    ids = encoder.attributes.add(read_tokens([entry[0] for entry in sparse], as_rows=True).strings)
    numbers = np.array([entry[1:] for entry in sparse]).reshape(-1, 2)[ids.argsort(kind="stable")]
    offsets = offsets_of(np.bincount(ids, minlength=len(encoder.attributes)))
    newer = SparseWeights(Support(offsets, numbers[:, 0].astype(np.int32)), numbers[:, 1])
    edges = weights.edges
    if edges:  # New attributes have no weights on steps.
        padded = np.pad(
            edges.support.offsets, (0, len(offsets) - len(edges.support.offsets)), "edge"
        )
        edges = SparseWeights(Support(padded, edges.support.outputs), edges.values)
    merged = weights.states.replaced(newer, len(labels))
    return encoder, weights._replace(vectors=vectors, states=merged, edges=edges)
