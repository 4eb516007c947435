"""The search for a best assignment where a junction tree is too large."""

import math

from crfkit._native.jit import Array
from crfkit.graph import cuts
from crfkit.graph.propagation import Propagation, Schedule, Solution
from crfkit.graph.structure import Structure


def search(structure: Structure, scores: Array, schedule: Schedule) -> tuple[Solution, str]:
    """A cut if that is exact. Otherwise TRW-S, and then cuts if they apply and may yet gain."""
    can_cut = not cuts.obstacle(structure, scores)
    if can_cut and structure.sizes.max(initial=0) <= 2:
        return cuts.expand(structure, scores, None, schedule.max_iterations), "cuts"
    found = Propagation(structure, True, is_reweighted=True).best(scores, schedule)
    score = structure.score(scores, found.labels)
    if score == -math.inf:  # Among many zeros, this can do better.
        other = Propagation(structure, True).best(scores, schedule)
        return found._replace(labels=other.labels), "trws, bp"
    if not can_cut or score >= found.bound:
        return found, "trws"
    moved = cuts.expand(structure, scores, found.labels, schedule.max_iterations)
    return found._replace(labels=moved.labels), "trws, cuts"
