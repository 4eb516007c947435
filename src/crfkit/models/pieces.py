"""Runs of training sequences, ready for any weights, and their loss and gradient."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from crfkit._native.jit import Array
from crfkit._native.store import Store
from crfkit.chain.local import independent_loss, stepwise_loss
from crfkit.features.scorer import Chunk, Scorer, Table
from crfkit.models.choices import Allowed
from crfkit.models.design import Encoded
from crfkit.models.settings import LinearKind


class Piece(NamedTuple):
    chunk: Chunk
    labels: Array
    weights: Array
    """One a sequence for a CRF, and otherwise one a token."""
    allowed: Allowed | None


def make_pieces(
    kind: LinearKind, scorer: Scorer, data: Encoded, runs: list[slice], store: Store
) -> Iterator[Piece]:
    for run in runs:
        tokens = slice(data.features.offsets[run.start], data.features.offsets[run.stop])
        chunk, labels = scorer.chunk(data.features, run).compact(), data.labels[tokens]
        weights = data.weights[run]
        if kind != "crf":
            weights = np.repeat(weights, np.diff(chunk.offsets))
        if kind == "maxent":  # Boundaries mean nothing to it, and take time.
            chunk = chunk._replace(offsets=chunk.offsets[[0, -1]])
        allowed = data.allowed.take(tokens) if data.allowed and labels.min() < 0 else None
        yield store.keep(Piece(chunk, labels, weights, allowed))


def add_gradient(
    kind: LinearKind, scorer: Scorer, table: Table, piece: Piece, gradient: Table
) -> float:
    """Return a piece's loss under the table's weights, and add to their gradient."""
    chunk, labels, weights, allowed = piece
    batch = scorer.scores(chunk, table)
    if kind != "crf":
        local_loss = stepwise_loss if kind == "memm" else independent_loss
        loss, nodes, edges = local_loss(batch, labels, weights)
    else:
        losses, nodes, edges = batch.losses(None if allowed else labels, weights)
        if allowed:  # -log of the share of Z that the allowed labellings have.
            given = allowed.restrict(batch).losses(None, weights)
            losses = np.maximum(losses - given[0], 0)
            nodes -= given[1]
            edges -= given[2]
        loss = float((weights * losses).sum())
    scorer.add_gradient(chunk, nodes, edges, gradient)
    return loss
