"""A linear tagger's features and weights as a model file's header and arrays, and back."""

from typing import Any, get_args

from crfkit._native.jit import Array
from crfkit._native.offsets import offsets_of
from crfkit.features.encoder import Encoder, InputKind
from crfkit.features.functions import FeatureFunctions
from crfkit.features.lexicon import Lexicon
from crfkit.features.support import Support
from crfkit.features.template import MAX_CHARACTERS, Dialect, parse_template
from crfkit.formats.text import check_encoding
from crfkit.models.rules import Rules
from crfkit.models.settings import LinearKind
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


def _label_arrays(kind: str, n_labels: int) -> dict[str, tuple[int, ...]]:
    """The shape of each array of weights that depend on labels alone."""
    if kind == "maxent":
        return {"intercept": (n_labels,)}
    return {"start": (n_labels,), "end": (n_labels,), "transitions": (n_labels, n_labels)}


def contents(
    kind: LinearKind,
    encoder: Encoder,
    weights: ChainWeights,
    functions: FeatureFunctions,
    rules: Rules,
) -> Contents:
    header = {
        "model": kind,
        "input": encoder.kind,
        "columns": encoder.n_columns,
        "template": encoder.template.text if encoder.template else None,
        "dialect": encoder.template.dialect if encoder.template else None,
        "buckets": encoder.buckets,
        "vectors": list(encoder.vectors.items()),
        "functions": list(functions.reads_pair.items()),
        "forbidden": rules.forbidden,
        "pinned": rules.pinned,
    }
    arrays = {
        **string_arrays("attribute", encoder.attributes),
        **string_arrays("lexicon", encoder.lexicon.keys),
        "lexicon_counts": narrow(encoder.lexicon.counts.clip(max=2**31 - 1)),
        "vector_weights": weights.vectors,
        "function_weights": weights.functions,
    }
    arrays |= {name: getattr(weights, name) for name in _label_arrays(kind, 0)}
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
    require(kind in get_args(InputKind.__value__) and is_count(n_columns), "input")
    require(
        all(map(is_count, vectors.values())) and (kind == "attributes" or not vectors), "vectors"
    )
    template = None
    if kind == "template":
        require(isinstance(header["template"], str), "template")
        require(len(header["template"]) <= MAX_CHARACTERS, "template")
        dialect = Dialect(*header.get("dialect") or ())
        require(dialect.tool in ("crfkit", "crf++", "wapiti"), "dialect")
        check_encoding(dialect.encoding)
        template = parse_template(header["template"], "the model's template", dialect)
        template.check_columns(n_columns)
    keys = string_table(arrays, "lexicon")
    lexicon = Lexicon(keys, integers(arrays, "lexicon_counts", len(keys), 2**31))
    require(len(keys) or not (template and template.counted_views), "lexicon")
    buckets = header.get("buckets")
    require(buckets is None or (is_count(buckets) and buckets), "buckets")
    attributes, on_steps = string_table(arrays, "attribute"), "edge_counts" in arrays
    return Encoder(
        kind, n_columns, template, attributes, vectors, lexicon, on_steps and not template, buckets
    )


def read(
    header: dict[str, Any], arrays: dict[str, Array], n_labels: int
) -> tuple[Encoder, ChainWeights, FeatureFunctions, Rules]:
    """Format version 1 has no functions and no rules."""
    encoder, kind = _encoder(header, arrays), header["model"]
    functions = FeatureFunctions(dict(header.get("functions", ())))
    kinds = {(type(name), type(is_pair)) for name, is_pair in functions.reads_pair.items()}
    require(kinds <= {(str, bool)}, "functions")
    pinned = {tuple(pair): weight for pair, weight in header.get("pinned", ())}
    rules = Rules().extended(header.get("forbidden"), pinned)
    n_attributes = len(encoder.attributes)
    has_edges = encoder.template.edge_lines if encoder.template else encoder.attributes_on_steps
    shapes = _label_arrays(kind, n_labels)
    by_label: dict[str, Any] = {name: floats(arrays, name, *shapes[name]) for name in shapes}
    if functions:
        by_label["functions"] = floats(arrays, "function_weights", len(functions))
    weights = ChainWeights.zeros(n_labels, 0, 0)._replace(
        vectors=floats(arrays, "vector_weights", encoder.n_dimensions, n_labels),
        states=_sparse(arrays, "state", n_attributes, n_labels),
        edges=_sparse(arrays, "edge", n_attributes, n_labels**2)
        if has_edges and kind != "maxent"
        else None,
        **by_label,
    )
    return encoder, weights, functions, rules
