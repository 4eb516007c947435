"""Training a chain CRF, from users' sequences to a `Tagger`."""

import dataclasses
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from crfkit._native.jit import Array
from crfkit._native.strings import StringTable
from crfkit._native.threads import thread_count
from crfkit.errors import InputError
from crfkit.features.encoder import Encoder
from crfkit.features.sequences import Sequences, as_sequences
from crfkit.models.labels import Labelled, as_labelled
from crfkit.models.objective import Likelihood
from crfkit.models.parameters import choose_parameters
from crfkit.models.progress import progress_bar
from crfkit.models.schemes import SpanLabels, choose_scheme, repair
from crfkit.models.settings import Settings
from crfkit.models.stopping import EarlyStopping
from crfkit.models.tagger import Tagger
from crfkit.models.weights import ChainWeights
from crfkit.optimize import Iterate, minimize


class Training(NamedTuple):
    tagger: Tagger
    n_weights: int
    objectives: list[float]
    """The objective at zero weights, and after each iteration."""
    dev_scores: list[float]
    """The same for the development set's F1, if there was one."""
    best_iteration: int
    """The iteration whose weights the tagger has."""


class DevSetError(InputError):
    """A fault in the development set."""

    def __str__(self) -> str:
        return f"development set: {super().__str__()}"


def _examples(X: Any, y: Any) -> tuple[Sequences, Labelled]:
    sequences, labelled = as_sequences("X", X), as_labelled("y", y)
    labelled.check_lengths(sequences.offsets)
    if not len(labelled.ids):
        raise InputError("there are no tokens to learn from")
    return sequences, labelled


def _sequence_weights(sample_weight: Any, lengths: Array) -> Array:
    if sample_weight is None:
        return np.ones(len(lengths))
    try:
        weights = np.array(sample_weight, np.float64).reshape(len(lengths))
    except (TypeError, ValueError):
        raise InputError(f"sample_weight must be {len(lengths)} numbers, one a sequence") from None
    for s in np.flatnonzero(~((weights >= 0) & (weights <= 1e9)))[:1].tolist():
        raise InputError(f"its sample weight is {weights[s]}, not a number from 0 to 1e9", s)
    if not weights[lengths > 0].any():
        raise InputError("every sample weight is 0")
    return weights


def _apply_scheme(labelled: Labelled, name: str | None) -> tuple[Labelled, str | None]:
    """Make the spans well formed, and sort the labels."""
    offsets, names, ids = labelled
    spans = SpanLabels(names)
    scheme = choose_scheme(name, spans, ids, offsets)
    if scheme:
        names, ids = repair(scheme, spans, ids, offsets)
    ordered = sorted(names, key=lambda label: (isinstance(label, str), label))
    return Labelled(offsets, names, ids).renumbered(ordered), scheme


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


def _descend(
    iterates: Iterable[Iterate],
    likelihood: Likelihood,
    stopping: EarlyStopping | None,
    settings: Settings,
) -> list[float]:
    """Run the optimiser, leave the chosen weights in the table, and return the objectives."""
    objectives = []
    with progress_bar(settings.verbose, settings.max_iterations) as show:
        for iteration, (weights, objective) in enumerate(iterates):
            objectives.append(objective)
            figures = f"objective {objective:,.2f}"
            if stopping:
                stopping.observe(weights, likelihood.table)
                figures += f", dev F1 {stopping.scores[-1]:.2%}"
            show(iteration, figures)
            if iteration == settings.max_iterations or (stopping and stopping.is_exhausted):
                break
    likelihood.set_weights(stopping.best_weights if stopping else weights)
    return objectives


def train(
    settings: Settings,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    dev: tuple[Any, Any] | None = None,
) -> Training:
    n_threads = thread_count(settings.n_jobs)
    sequences, labelled = _examples(X, y)
    lengths = np.diff(sequences.offsets)
    sequence_weights = _sequence_weights(sample_weight, lengths)
    labelled, scheme = _apply_scheme(labelled, settings.scheme)
    legal = SpanLabels(labelled.names).legal(scheme)

    encoder = Encoder.for_training(sequences, settings.template)
    features = encoder.encode_all(sequences, grow=True)
    features = features._replace(offsets=features.offsets[np.append(True, lengths > 0)])
    has_transitions = not encoder.template or encoder.template.has_transitions
    counted = np.repeat(sequence_weights > 0, lengths)
    scorer, states, edges, slots, scale = choose_parameters(
        features, labelled.ids, counted, len(encoder.attributes), legal, has_transitions, settings
    )
    stopping = None
    if dev:
        try:
            dev_sequences, gold = _examples(*dev)
            dev_features = encoder.encode_all(dev_sequences, grow=False)
        except InputError as error:
            raise DevSetError(error.reason, error.sequence, error.token) from None
        gold = gold.renumbered(labelled.names)
        stopping = EarlyStopping(scorer, dev_features, gold, settings.patience, n_threads)

    table = scorer.new_weights(*legal)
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
    objectives = _descend(iterates, likelihood, stopping, settings)
    del iterates, likelihood  # Free the optimiser's history before the weights are copied out.

    encoder, weights = _without_unused(
        encoder, ChainWeights.from_table(scorer, table, states, edges)
    )
    tagger = Tagger(labelled.names, scheme, encoder, weights, n_jobs=settings.n_jobs)
    if stopping:
        return Training(tagger, len(slots), objectives, stopping.scores, stopping.best_iteration)
    return Training(tagger, len(slots), objectives, [], len(objectives) - 1)
