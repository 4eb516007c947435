"""CRFsuite's models: features, two tables of names, and each label's and attribute's features."""

import struct
from typing import NamedTuple

import numpy as np

from crfkit._native.jit import Array
from crfkit._native.offsets import offsets_of
from crfkit._native.strings import Strings, with_slack
from crfkit.errors import InputError
from crfkit.formats.foreign import cqdb
from crfkit.formats.foreign.model import ForeignModel, Weights, expect, in_utf8

MAGIC = b"lCRF"

_HEADER, _CHUNK = struct.Struct("<4sI4s9I"), struct.Struct("<4sII")
_FEATURE = np.dtype([("type", "<u4"), ("source", "<u4"), ("label", "<u4"), ("weight", "<f8")])
_STATE, _TRANSITION = range(2)


class Header(NamedTuple):
    magic: bytes
    size: int
    type: bytes
    version: int
    num_features: int
    """CRFsuite leaves it 0."""
    num_labels: int
    num_attrs: int
    off_features: int
    off_labels: int
    off_attrs: int
    off_labelrefs: int
    off_attrrefs: int


def read_header(data: bytes) -> Header:
    return Header._make(_HEADER.unpack_from(data))


def _weights(data: Array, start: int, n_sources: int, features: Array, kind: int) -> Weights:
    """Through the lists that start here, which must agree with the features themselves."""
    at = cqdb.words(data)
    lists = at[start + _CHUNK.size + 4 * np.arange(n_sources)].astype(np.int64)
    counts = at[lists].astype(np.int64)
    expect(counts.sum() == np.count_nonzero(features["type"] == kind), "lists of features")
    firsts = np.repeat(lists + 4 - 4 * offsets_of(counts)[:-1], counts)
    ids = at[firsts + 4 * np.arange(len(firsts))]
    own, sources = features[ids], np.repeat(np.arange(n_sources), counts)
    expect(np.bincount(ids).max(initial=0) <= 1, "lists of features")
    expect((own["type"] == kind).all() and (own["source"] == sources).all(), "features")
    return Weights(counts, own["label"], own["weight"])


def read(data: bytes, encoding: str) -> ForeignModel:
    header, buffer = read_header(data), with_slack(data)
    expect(header.size == len(data), f"size: it has {len(data):,} bytes, not {header.size:,}")
    expect((header.type, header.version) == (b"FOMC", 100), "type or version")
    name, size, count = _CHUNK.unpack_from(data, header.off_features)
    is_whole = size == _CHUNK.size + count * _FEATURE.itemsize <= len(data) - header.off_features
    expect(name == b"FEAT" and is_whole, "features")
    features = np.frombuffer(data, _FEATURE, count, header.off_features + _CHUNK.size)
    expect(
        (features["type"] <= 1).all() and (features["label"] < header.num_labels).all(), "features"
    )
    labels = cqdb.read(buffer, header.off_labels, header.num_labels)
    return ForeignModel(
        "crfsuite",
        "crf",
        [label.decode(encoding) for label in labels.tobytes()],
        in_utf8(cqdb.read(buffer, header.off_attrs, header.num_attrs), encoding),
        _weights(buffer, header.off_attrrefs, header.num_attrs, features, _STATE),
        transitions=_weights(
            buffer, header.off_labelrefs, header.num_labels, features, _TRANSITION
        ),
    )


def _features(weights: Weights, kind: int) -> bytes:
    features = np.empty(len(weights.values), _FEATURE)
    features["source"] = np.repeat(np.arange(len(weights.counts)), weights.counts)
    features["type"], features["label"], features["weight"] = kind, weights.outputs, weights.values
    return features.tobytes()


def _lists(name: bytes, start: int, counts: Array, first_id: int, n_spare: int) -> bytes:
    """The offset of each source's list, and then the lists: a count and as many feature ids."""
    ids = offsets_of(counts)
    lists = np.insert(first_id + np.arange(ids[-1]), ids[:-1], counts)
    n_offsets = len(counts) + n_spare
    offsets = start + _CHUNK.size + 4 * (n_offsets + ids[:-1] + np.arange(len(counts)))
    body = np.concatenate([offsets, np.zeros(n_spare, int), lists]).astype("<u4")
    return _CHUNK.pack(name, _CHUNK.size + body.nbytes, n_offsets) + body.tobytes()


def write(labels: list[str], attributes: Strings, states: Weights, transitions: Weights) -> bytes:
    n_states, n_attributes = len(states.values), len(states.counts)
    n_features, n_bytes = n_states + len(transitions.values), attributes.ends - attributes.starts
    if 24 * n_features + 37 * n_attributes + int(n_bytes.sum()) > 2**31 - 2**20:
        raise InputError("this model is too large for CRFsuite's format, which holds 2 GiB")
    body = _features(states, _STATE) + _features(transitions, _TRANSITION)
    parts = [_CHUNK.pack(b"FEAT", _CHUNK.size + len(body), n_features) + body]
    parts += [cqdb.write(Strings.from_list(labels)), cqdb.write(attributes)]

    def end() -> int:
        return _HEADER.size + sum(map(len, parts))

    parts[-1] += bytes(-end() % 4)
    parts.append(_lists(b"LFRF", end(), transitions.counts, n_states, 2))
    parts.append(_lists(b"AFRF", end(), states.counts, 0, 0))
    starts = _HEADER.size + offsets_of(list(map(len, parts)))[:-1]
    header = _HEADER.pack(MAGIC, end(), b"FOMC", 100, 0, len(labels), n_attributes, *starts)
    return b"".join([header, *parts])
