"""Factor graphs from UAI files."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from crfkit.errors import InputError
from crfkit.formats import uai
from crfkit.graph import FactorGraph


class UaiProblem(NamedTuple):
    """What `read_uai` returns."""

    graph: FactorGraph
    """The model, with its variables numbered from 0."""
    evidence: list[dict[int, int]]
    """One dict for each sample, and one empty one if there is no evidence."""


def read_uai(
    model: str | os.PathLike[str], evidence: str | os.PathLike[str] | None = None
) -> UaiProblem:
    """Read a MARKOV or BAYES model file, and perhaps its evidence file, as (graph, evidence).

    The factors of each shape are added in one call, in the order that the shapes occur.
    """
    sizes, scopes, tables = uai.read_model(Path(model))
    try:
        graph = FactorGraph(sizes)
    except InputError as error:
        raise InputError(f"{os.fspath(model)}: {error}") from None
    shapes: dict[tuple[int, ...], list[int]] = {}
    for index, table in enumerate(tables):
        shapes.setdefault(table.shape, []).append(index)
    for members in shapes.values():
        rows = np.array([scopes[index] for index in members], np.int64)
        graph.add_factors(rows, [tables[index] for index in members])
    return UaiProblem(graph, uai.read_evidence(Path(evidence), sizes) if evidence else [{}])
