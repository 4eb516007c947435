"""Training a chain CRF, from users' sequences to a `Tagger`."""

import dataclasses
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from crfkit._native.jit import Array
from crfkit._native.strings import StringTable
from crfkit._native.threads import map_items, thread_count
from crfkit.features.encoder import Encoder
from crfkit.models.examples import dev_examples, training_examples
from crfkit.models.linear_tagger import LinearTagger
from crfkit.models.objective import Likelihood
from crfkit.models.parameters import choose_parameters
from crfkit.models.progress import progress_bar
from crfkit.models.schemes import SpanLabels
from crfkit.models.settings import Settings
from crfkit.models.stopping import EarlyStopping, Weights
from crfkit.models.tagger import Tagger
from crfkit.models.weights import ChainWeights
from crfkit.optimize import minimize


class Training(NamedTuple):
    tagger: Tagger
    n_weights: int
    objectives: list[float]
    """The objective at zero weights, and after each iteration."""
    dev_scores: list[float]
    """The same for the development set's F1, if there was one."""
    best_iteration: int
    """The iteration whose weights the tagger has."""

    @classmethod
    def of(
        cls,
        tagger: Tagger,
        n_weights: int,
        objectives: list[float],
        stopping: EarlyStopping[Any] | None,
    ) -> "Training":
        if stopping:
            return cls(tagger, n_weights, objectives, stopping.scores, stopping.best_iteration)
        return cls(tagger, n_weights, objectives, [], len(objectives) - 1)


def _without_unused(encoder: Encoder, weights: ChainWeights) -> tuple[Encoder, ChainWeights]:
    """Drop the attributes that have no weight."""
    used = weights.states.support.sizes > 0
    if weights.edges:
        used |= weights.edges.support.sizes > 0
    if used.all():
        return encoder, weights
    attributes = StringTable.of(encoder.attributes.strings.take(used))
    edges = weights.edges.for_attributes(used) if weights.edges else None
    weights = weights._replace(states=weights.states.for_attributes(used), edges=edges)
    return dataclasses.replace(encoder, attributes=attributes), weights


def follow(
    iterates: Iterable[tuple[Weights, float]],
    stopping: EarlyStopping[Weights] | None,
    limit: int | None,
    verbose: bool,
    unit: str = "iteration",
) -> tuple[Weights, list[float]]:
    """Run training to its end, and return the chosen weights and each step's objective."""
    objectives = []
    with progress_bar(verbose, limit, unit + " {}") as show:
        for iteration, (weights, objective) in enumerate(iterates):
            objectives.append(objective)
            figures = f"objective {objective:,.2f}"
            if stopping:
                stopping.observe(weights)
                figures += f", dev F1 {stopping.scores[-1]:.2%}"
            show(iteration, figures)
            if iteration == limit or (stopping and stopping.is_exhausted):
                break
    return stopping.best_weights if stopping else weights, objectives


def train(
    settings: Settings,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    dev: tuple[Any, Any] | None = None,
) -> Training:
    n_threads = thread_count(settings.n_jobs)
    sequences, labelled, sequence_weights, scheme = training_examples(
        X, y, sample_weight, settings.scheme
    )
    lengths = np.diff(sequences.offsets)
    legal = SpanLabels(labelled.names).legal(scheme)

    encoder = Encoder.for_training(sequences, settings.template)
    features = encoder.encode_all(sequences, grow=True)
    features = features._replace(offsets=features.offsets[np.append(True, lengths > 0)])
    has_transitions = not encoder.template or encoder.template.has_transitions
    counted = np.repeat(sequence_weights > 0, lengths)
    scorer, states, edges, slots, scale = choose_parameters(
        features, labelled.ids, counted, len(encoder.attributes), legal, has_transitions, settings
    )
    table = scorer.new_weights(*legal)
    stopping: EarlyStopping[Array] | None = None
    if dev:
        with dev_examples(*dev, labelled) as (dev_sequences, gold):
            dev_features = encoder.encode_all(dev_sequences, grow=False)
        runs = scorer.split(dev_features, n_threads)
        chunks = [scorer.chunk(dev_features, run).compact() for run in runs]

        def predict() -> list[Array]:
            return map_items(lambda chunk: scorer.scores(chunk, table).viterbi(), chunks, n_threads)

        stopping = EarlyStopping(predict, gold, settings.patience)

    likelihood = Likelihood(
        scorer, table, slots, features, labelled.ids, sequence_weights[lengths > 0], n_threads
    )
    # With more weights than data, reading a long history costs more than the iterations it saves.
    memory = 3 if len(slots) > max(len(features.states.ids), 1_000_000) else 8
    del features  # The likelihood keeps its own form of them.
    iterates = minimize(
        likelihood,
        scale,
        l1=float(settings.c1),
        l2=float(settings.c2),
        tolerance=settings.tolerance,
        n_threads=n_threads,
        memory=memory,
    )
    chosen, objectives = follow(iterates, stopping, settings.max_iterations, settings.verbose)
    likelihood.set_weights(chosen)
    del (
        iterates,
        likelihood,
        chosen,
    )  # Free the optimiser's history before the weights are copied out.

    encoder, weights = _without_unused(
        encoder, ChainWeights.from_table(scorer, table, states, edges)
    )
    tagger = LinearTagger(labelled.names, scheme, encoder, weights, n_jobs=settings.n_jobs)
    return Training.of(tagger, len(slots), objectives, stopping)
