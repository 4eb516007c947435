"""Another tool's model as the contents of a crfkit file, with no scheme and no constraints."""

from dataclasses import asdict

import numpy as np

from crfkit._native.jit import Array
from crfkit._native.offsets import offsets_of
from crfkit._native.strings import Strings, StringTable
from crfkit.errors import InputError
from crfkit.features.template import MAX_CHARACTERS, Dialect, Template, parse_template
from crfkit.formats.blocks import Reading
from crfkit.formats.foreign import read_foreign
from crfkit.formats.foreign.model import ForeignModel
from crfkit.formats.text import check_encoding
from crfkit.models.labels import MAX_LABELS
from crfkit.models.storage import Contents, narrow, require, string_arrays


def _transitions(model: ForeignModel, table: StringTable, template: Template | None) -> Array:
    n_labels = len(model.labels)
    cells = np.zeros(n_labels**2, np.float32)
    if model.transitions:
        counts, labels, values = model.transitions
        np.add.at(cells, np.repeat(np.arange(n_labels) * n_labels, counts) + labels, values)
    if template and model.edges:  # Such a line is an attribute that every step has.
        names = [name.encode(template.dialect.encoding) for name in template.plain_edges]
        ids, offsets = table.find(Strings.from_bytes(names)), offsets_of(model.edges.counts)
        for attribute, count in zip(*np.unique(ids[ids >= 0], return_counts=True), strict=True):
            own = slice(*offsets[attribute : attribute + 2])
            cells[model.edges.outputs[own]] += count * model.edges.values[own]
    return cells.reshape(n_labels, n_labels)


def foreign_contents(data: bytes, encoding: str) -> Contents:
    check_encoding(encoding)
    model, template = read_foreign(data, encoding), None
    n_labels, table = len(model.labels), StringTable.of(model.attributes)
    if not 0 < n_labels <= MAX_LABELS:
        raise InputError(f"the model has {n_labels:,} labels, not 1 to {MAX_LABELS:,}")
    require(len(table) == len(model.states.counts), "attributes")
    if model.template:
        text = "\n".join(model.template)
        require(len(text) <= MAX_CHARACTERS, "template")
        dialect = Dialect(model.tool, encoding if model.tool == "wapiti" else "utf-8")
        template = parse_template(text, "the model's template", dialect)
    n_columns = model.n_columns if template else 0
    header = {
        "model": model.kind,
        "labels": model.labels,
        "scheme": None,
        "reading": asdict(Reading()),
        "input": "template" if template else "attributes",
        "columns": n_columns,
        "template": template and template.text,
        "dialect": template and template.dialect,
        "vectors": [],
    }
    zeros = np.zeros(n_labels, np.float32)
    arrays = {
        **string_arrays("attribute", table),
        **string_arrays("lexicon", StringTable()),
        **dict.fromkeys(("start", "end", "intercept"), zeros),
        "lexicon_counts": np.zeros(0, np.uint8),
        "vector_weights": np.zeros((0, n_labels), np.float32),
    }
    has_edges = model.edges and (template or len(model.edges.values))
    with np.errstate(all="ignore"):  # The reader of these contents refuses what is not finite.
        arrays["transitions"] = _transitions(model, table, template)
        for name, weights in ("state", model.states), ("edge", has_edges and model.edges):
            if weights:
                arrays[f"{name}_counts"] = narrow(weights.counts)
                arrays[f"{name}_outputs"] = narrow(weights.outputs)
                arrays[f"{name}_weights"] = weights.values.astype(np.float32)
    return header, arrays
