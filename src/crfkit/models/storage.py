"""A chain model as a model file's header and arrays. Reading checks all that kernels rely on."""

import dataclasses
from typing import Any, BinaryIO, NamedTuple, get_args

import numpy as np

from crfkit._native.jit import Array
from crfkit._native.strings import Strings, StringTable, with_slack
from crfkit.errors import InputError
from crfkit.features.encoded import offsets_of
from crfkit.features.encoder import Encoder, InputKind
from crfkit.features.lexicon import Lexicon
from crfkit.features.support import Support
from crfkit.features.template import parse_template
from crfkit.formats.blocks import Reading
from crfkit.formats.container import write_container
from crfkit.formats.corpus import FORMATS
from crfkit.models.labels import MAX_LABELS
from crfkit.models.schemes import SCHEMES, Label
from crfkit.models.weights import ChainWeights, SparseWeights

_MAX_WEIGHT = 1e15  # Times the largest feature value, it leaves room for sums in float32.


class Contents(NamedTuple):
    labels: list[Label]
    scheme: str | None
    encoder: Encoder
    weights: ChainWeights
    reading: Reading


def _narrow(numbers: Array) -> Array:
    return numbers.astype(np.min_scalar_type(int(numbers.max(initial=0))))


def _string_arrays(name: str, table: StringTable) -> dict[str, Array]:
    data, starts, ends = table.strings
    return {f"{name}_lengths": _narrow(ends - starts), f"{name}_bytes": data[: ends.max(initial=0)]}


def write(stream: BinaryIO, contents: Contents) -> None:
    labels, scheme, encoder, weights, reading = contents
    header = {
        "model": "crf",
        "labels": labels,
        "scheme": scheme,
        "input": encoder.kind,
        "columns": encoder.n_columns,
        "template": encoder.template.text if encoder.template else None,
        "vectors": list(encoder.vectors.items()),
        "reading": dataclasses.asdict(reading),
    }
    arrays = {
        **_string_arrays("attribute", encoder.attributes),
        **_string_arrays("lexicon", encoder.lexicon.keys),
        "lexicon_counts": _narrow(encoder.lexicon.counts.clip(max=2**31 - 1)),
        "start": weights.start,
        "end": weights.end,
        "transitions": weights.transitions,
        "vector_weights": weights.vectors,
    }
    for name, sparse in (("state", weights.states), ("edge", weights.edges)):
        if sparse:
            arrays[f"{name}_counts"] = _narrow(sparse.support.sizes)
            arrays[f"{name}_outputs"] = _narrow(sparse.support.outputs)
            arrays[f"{name}_weights"] = sparse.values
    write_container(stream, header, arrays)


def _require(condition: Any, part: str) -> None:
    if not condition:
        raise InputError(f"the model is corrupt: bad {part}")


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**62


def _floats(arrays: dict[str, Array], name: str, *shape: int) -> Array:
    array = arrays[name]
    _require(array.dtype == np.float32 and array.shape == shape, name)
    _require(array.min(initial=0) >= -_MAX_WEIGHT and array.max(initial=0) <= _MAX_WEIGHT, name)
    return array


def _integers(arrays: dict[str, Array], name: str, size: int, limit: int) -> Array:
    array = arrays[name]
    _require(array.dtype.kind == "u" and array.shape == (size,), name)
    _require(int(array.max(initial=0)) < limit, name)
    return array.astype(np.int32)


def _sparse(
    arrays: dict[str, Array], name: str, n_attributes: int, n_outputs: int
) -> SparseWeights:
    offsets = offsets_of(_integers(arrays, f"{name}_counts", n_attributes, n_outputs + 1))
    outputs = _integers(arrays, f"{name}_outputs", int(offsets[-1]), n_outputs)
    return SparseWeights(
        Support(offsets, outputs), _floats(arrays, f"{name}_weights", len(outputs))
    )


def _string_table(arrays: dict[str, Array], name: str) -> StringTable:
    size, data = arrays[f"{name}_lengths"].size, arrays[f"{name}_bytes"]
    offsets = offsets_of(_integers(arrays, f"{name}_lengths", size, 2**31))
    _require(data.dtype == np.uint8 and data.shape == (offsets[-1],), f"{name}_bytes")
    table = StringTable.of(Strings.packed(with_slack(data), offsets))
    _require(len(table) == size, f"{name} names")
    return table


def _encoder(header: dict[str, Any], arrays: dict[str, Array]) -> Encoder:
    kind, n_columns, vectors = header["input"], header["columns"], dict(header["vectors"])
    _require(kind in get_args(InputKind) and _is_count(n_columns), "input")
    _require(
        all(map(_is_count, vectors.values())) and (kind == "attributes" or not vectors), "vectors"
    )
    template = None
    if kind == "template":
        _require(isinstance(header["template"], str), "template")
        template = parse_template(header["template"], "the model's template")
        template.check_columns(n_columns)
    keys = _string_table(arrays, "lexicon")
    lexicon = Lexicon(keys, _integers(arrays, "lexicon_counts", len(keys), 2**31))
    _require(len(keys) or not (template and template.counted_views), "lexicon")
    return Encoder(kind, n_columns, template, _string_table(arrays, "attribute"), vectors, lexicon)


def _reading(fields: dict[str, Any]) -> Reading:
    columns = fields["columns"] and tuple(fields["columns"])
    reading = Reading(fields["format"], fields["label"], columns, fields["width"])
    if reading.format == "columns":
        _require(
            columns and all(map(_is_count, [reading.label, reading.width, *columns])), "reading"
        )
    else:
        _require(reading.format in (None, *FORMATS) and reading.width is None, "reading")
        _require(
            all(isinstance(name, str | None) for name in [reading.label, *(columns or ())]),
            "reading",
        )
    return reading


def read(header: dict[str, Any], arrays: dict[str, Array]) -> Contents:
    labels, scheme = header["labels"], header["scheme"]
    _require(isinstance(labels, list) and all(isinstance(x, str | int) for x in labels), "labels")
    n_labels = len(labels)
    _require(0 < n_labels == len(set(labels)) <= 2 * MAX_LABELS, "labels")
    _require(scheme is None or scheme in SCHEMES, "scheme")
    encoder = _encoder(header, arrays)
    n_attributes = len(encoder.attributes)
    has_edges = encoder.template and encoder.template.edge_lines
    weights = ChainWeights(
        _floats(arrays, "start", n_labels),
        _floats(arrays, "end", n_labels),
        _floats(arrays, "transitions", n_labels, n_labels),
        _floats(arrays, "vector_weights", encoder.n_dimensions, n_labels),
        _sparse(arrays, "state", n_attributes, n_labels),
        _sparse(arrays, "edge", n_attributes, n_labels**2) if has_edges else None,
    )
    return Contents(labels, scheme, encoder, weights, _reading(header["reading"]))
