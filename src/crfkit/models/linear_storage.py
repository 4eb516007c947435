"""A linear tagger's features and weights as a model file's header and arrays, and back."""

from typing import Any, get_args

from crfkit._native.jit import Array
from crfkit.features.encoded import offsets_of
from crfkit.features.encoder import Encoder, InputKind
from crfkit.features.lexicon import Lexicon
from crfkit.features.support import Support
from crfkit.features.template import parse_template
from crfkit.models.storage import (
    Contents,
    floats,
    integers,
    is_count,
    narrow,
    require,
    string_arrays,
    string_table,
)
from crfkit.models.weights import ChainWeights, SparseWeights


def contents(encoder: Encoder, weights: ChainWeights) -> Contents:
    header = {
        "model": "crf",
        "input": encoder.kind,
        "columns": encoder.n_columns,
        "template": encoder.template.text if encoder.template else None,
        "vectors": list(encoder.vectors.items()),
    }
    arrays = {
        **string_arrays("attribute", encoder.attributes),
        **string_arrays("lexicon", encoder.lexicon.keys),
        "lexicon_counts": narrow(encoder.lexicon.counts.clip(max=2**31 - 1)),
        "start": weights.start,
        "end": weights.end,
        "transitions": weights.transitions,
        "vector_weights": weights.vectors,
    }
    for name, sparse in (("state", weights.states), ("edge", weights.edges)):
        if sparse:
            arrays[f"{name}_counts"] = narrow(sparse.support.sizes)
            arrays[f"{name}_outputs"] = narrow(sparse.support.outputs)
            arrays[f"{name}_weights"] = sparse.values
    return header, arrays


def _sparse(
    arrays: dict[str, Array], name: str, n_attributes: int, n_outputs: int
) -> SparseWeights:
    offsets = offsets_of(integers(arrays, f"{name}_counts", n_attributes, n_outputs + 1))
    outputs = integers(arrays, f"{name}_outputs", int(offsets[-1]), n_outputs)
    return SparseWeights(Support(offsets, outputs), floats(arrays, f"{name}_weights", len(outputs)))


def _encoder(header: dict[str, Any], arrays: dict[str, Array]) -> Encoder:
    kind, n_columns, vectors = header["input"], header["columns"], dict(header["vectors"])
    require(kind in get_args(InputKind) and is_count(n_columns), "input")
    require(
        all(map(is_count, vectors.values())) and (kind == "attributes" or not vectors), "vectors"
    )
    template = None
    if kind == "template":
        require(isinstance(header["template"], str), "template")
        template = parse_template(header["template"], "the model's template")
        template.check_columns(n_columns)
    keys = string_table(arrays, "lexicon")
    lexicon = Lexicon(keys, integers(arrays, "lexicon_counts", len(keys), 2**31))
    require(len(keys) or not (template and template.counted_views), "lexicon")
    return Encoder(kind, n_columns, template, string_table(arrays, "attribute"), vectors, lexicon)


def read(
    header: dict[str, Any], arrays: dict[str, Array], n_labels: int
) -> tuple[Encoder, ChainWeights]:
    encoder = _encoder(header, arrays)
    n_attributes = len(encoder.attributes)
    has_edges = encoder.template and encoder.template.edge_lines
    weights = ChainWeights(
        floats(arrays, "start", n_labels),
        floats(arrays, "end", n_labels),
        floats(arrays, "transitions", n_labels, n_labels),
        floats(arrays, "vector_weights", encoder.n_dimensions, n_labels),
        _sparse(arrays, "state", n_attributes, n_labels),
        _sparse(arrays, "edge", n_attributes, n_labels**2) if has_edges else None,
    )
    return encoder, weights
