"""Max-margin training, by the block-coordinate Frank-Wolfe method of Lacoste-Julien et al. (2013).

It minimises c2 |w|² + the sum over graphs of max over y of loss(y) + score(y) - score(gold). The
weights are a sum of one vector for each graph, and a step moves that vector towards the graph's
worst labelling by the best length. The model is an average that favours later steps.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from crfkit._native.jit import Array
from crfkit.errors import TooLargeError
from crfkit.graph.propagation import Schedule
from crfkit.models.graph.engines import Part
from crfkit.models.graph.weights import Ties
from crfkit.optimize import Iterate

MAX_VALUES = 1_000_000_000

_SCHEDULE = Schedule(max_iterations=10)


def maximise_margin(
    parts: list[Part],
    labels: list[Array],
    costs: Array,
    ties: Ties,
    c2: float,
    tolerance: float,
    seed: int,
) -> Iterator[Iterate]:
    """Each part is one graph. `costs` has the loss of getting a node of each label wrong.

    Yield 0, then each epoch's weights with the objective as it met it, until the duality gap is
    under `tolerance` of that.
    """
    if len(parts) * ties.size > MAX_VALUES:
        raise TooLargeError(f"max-margin training is for up to {MAX_VALUES:,} graphs times weights")
    random, engines = np.random.default_rng(seed), [part.engine(_SCHEDULE) for part in parts]
    shares, losses = np.zeros((len(parts), ties.size), np.float32), np.zeros(len(parts))
    weights, average, clock = np.zeros(ties.size), np.zeros(ties.size), itertools.count()
    yield Iterate(average, sum(costs[gold].sum() for gold in labels))
    while True:
        hinge = gap = 0.0
        for index in random.permutation(len(parts)).tolist():
            field, gold = parts[index].field, labels[index]
            scores = field.scores(ties.weights(weights))
            scores[: field.structure.n_states] += (
                costs[gold, None] * (gold[:, None] != np.arange(len(costs)))
            ).ravel()
            worst = engines[index].best(scores)
            difference = field.counts(gold) - field.counts(worst)
            violation = -float((scores * difference).sum())
            if violation > 0:
                corner = ties.summed(field.gradient(difference)) / (2 * c2)
                loss = costs[gold[gold != worst]].sum()
            else:  # An approximate search can do worse than the gold labels.
                corner, loss = np.zeros(ties.size), 0.0
            direction = np.subtract(corner, shares[index], dtype=np.float64)
            gain = loss - losses[index] - 2 * c2 * np.einsum("i,i", direction, weights)
            length = min(
                max(gain, 0) / (2 * c2 * np.einsum("i,i", direction, direction) + 1e-300), 1
            )
            direction *= length
            shares[index] += direction
            weights += direction
            losses[index] += length * (loss - losses[index])
            average += 2 / (next(clock) + 2) * (weights - average)
            hinge, gap = hinge + max(violation, 0), gap + max(gain, 0)
        objective = hinge + c2 * float(np.square(weights).sum())
        yield Iterate(average, objective)
        if gap <= tolerance * objective:
            average[:] = weights
            return
