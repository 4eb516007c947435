"""A linear model as CRFsuite's, which has state and transition weights and nothing else."""

from typing import NamedTuple

import numpy as np

from crfkit._native.jit import Array
from crfkit._native.offsets import offsets_of
from crfkit._native.strings import Strings, StringTable
from crfkit.errors import InputError
from crfkit.features.encoder import Encoder
from crfkit.features.support import Support
from crfkit.formats.foreign import crfsuite
from crfkit.formats.foreign.model import Weights
from crfkit.models.linear_tagger import LinearTagger
from crfkit.models.named_weights import dimension_names
from crfkit.models.tagger import Tagger
from crfkit.models.weights import SparseWeights

_FORBIDDEN = -1e6


class Exported(NamedTuple):
    data: bytes
    markers: dict[str, str]
    """The attributes that took the weights of the "first" and the "last" label, where needed."""


def _sparse(matrix: Array) -> Weights:
    return Weights(np.count_nonzero(matrix, axis=1), matrix.nonzero()[1], matrix[matrix != 0])


def as_crfsuite(labels: list[str], names: Strings, states: SparseWeights, steps: Array) -> bytes:
    weights = Weights(states.support.sizes, states.support.outputs, states.values)
    return crfsuite.write(labels, names, weights, _sparse(steps))


def _marker(encoder: Encoder, row: int, usual: tuple[str, ...]) -> str | None:
    """An attribute that only the first token has if `row` is -1, or only the last if it is 1."""
    if not encoder.template:
        return next(
            (n for n in usual if encoder.attributes.find(Strings.from_list([n])) >= 0), None
        )
    for _, literals, macros in encoder.template.state_lines:
        if [(m.view.command, m.row, m.absolute) for m in macros] in (
            [("x", row, False)],
            [("X", row, False)],
        ):
            mark = "_x" if encoder.template.dialect.tool == "wapiti" else "_B"
            name = f"{mark}{row:+}".join(literals)
            if encoder.attributes.find(Strings.from_list([name])) >= 0:
                return name
    return None


def _expressible(model: object) -> LinearTagger:
    if not isinstance(model, LinearTagger) or model.kind == "memm":
        kind = (
            f"this model, of the kind {model.kind}" if isinstance(model, Tagger) else "this model"
        )
        raise InputError(f"CRFsuite has linear-chain CRFs alone, and cannot express {kind}")
    if model.functions:
        raise InputError("CRFsuite cannot express feature functions")
    encoder = model.encoder
    if encoder.buckets:
        raise InputError("CRFsuite cannot express hashed features")
    plain = encoder.template.plain_edges if encoder.template else ()
    if model.weights.edges and (model.weights.edges.values != 0).any():
        names = encoder.attributes.strings.take(model.weights.edges.support.sizes > 0).tolist()
        if set(names) - set(plain):
            raise InputError("CRFsuite cannot express transitions that depend on the input")
    labels, (data, _, ends) = list(map(str, model.labels)), encoder.attributes.strings
    if len(set(labels)) < len(labels):
        raise InputError("CRFsuite's labels are text, and two of these have the same spelling")
    if "\0" in "".join(labels) or not data[: ends.max(initial=0)].all():
        raise InputError("CRFsuite cannot express a name that holds the character NUL")
    return model


def export_crfsuite(model: object, first: str | None, last: str | None) -> Exported:
    """`first` and `last` name attributes that those tokens of every sequence have, and no other."""
    tagger = _expressible(model)
    encoder, weights, n_labels = tagger.encoder, tagger.weights, len(tagger.labels)
    own = weights.start + weights.intercept, weights.end, weights.transitions + weights.intercept
    start, end, steps = (
        np.where(ok, w, _FORBIDDEN) for ok, w in zip(tagger.legal, own, strict=True)
    )
    rows, markers = list(zip(dimension_names(encoder), weights.vectors, strict=True)), {}
    for which, row, name in (
        ("first", start, first or _marker(encoder, -1, ("__BOS__", "BOS"))),
        ("last", end, last or _marker(encoder, 1, ("__EOS__", "EOS"))),
    ):
        if row.any():
            if not name:
                raise InputError(
                    f"CRFsuite has no weights for a sequence's {which} label. Name with --{which} "
                    f"an attribute that you give each {which} token and no other, or train with "
                    "--no-start-end --scheme none"
                )
            markers[which] = name
            rows.append((name, row))

    table, states = StringTable.of(encoder.attributes.strings), weights.states
    if rows:
        ids = table.add(Strings.from_list([name for name, _ in rows]))
        distinct, index = np.unique(ids, return_inverse=True)
        sums = np.zeros((len(distinct), n_labels), np.float32)
        np.add.at(sums, index, [row for _, row in rows])
        sizes = np.bincount(distinct, minlength=len(table)) * n_labels
        added = Support(offsets_of(sizes), np.tile(np.arange(n_labels), len(distinct)))
        support, mine, theirs = states.support.merged(added, n_labels)
        states = SparseWeights.zeros(support)
        states.values[mine] = weights.states.values
        states.values[theirs] += sums.ravel()
    labels = list(map(str, tagger.labels))
    return Exported(as_crfsuite(labels, table.strings, states.without_zeros(), steps), markers)
