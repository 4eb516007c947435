"""What a linear model is to be, before it has weights: its labels, constraints and features."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from crfkit._native.jit import Array
from crfkit.errors import InputError
from crfkit.features.encoded import Features, ranges
from crfkit.features.encoder import Encoder, resolve_template
from crfkit.features.functions import FeatureFunctions, named_functions
from crfkit.features.sequences import Sequences
from crfkit.models.choices import Allowed
from crfkit.models.examples import Examples, check_legal, training_examples
from crfkit.models.linear_tagger import LinearTagger
from crfkit.models.named_weights import check_transitions
from crfkit.models.rules import Rules
from crfkit.models.schemes import Label, Legal, SpanLabels
from crfkit.models.settings import BY_LIKELIHOOD, LinearKind, Settings
from crfkit.models.weights import ChainWeights, Momentum


class Encoded(NamedTuple):
    """Training data, in which no sequence is empty."""

    features: Features
    labels: Array
    weights: Array
    allowed: Allowed | None

    def take(self, sequences: Array) -> "Encoded":
        tokens = ranges(self.features.offsets, sequences)[1]
        features = self.features.take(sequences)
        allowed = self.allowed and self.allowed.take(tokens)
        return Encoded(features, self.labels[tokens], self.weights[sequences], allowed)

    def part(self, run: slice) -> "Encoded":
        tokens = slice(*self.features.offsets[[run.start, run.stop]])
        allowed = self.allowed and self.allowed.take(tokens)
        return Encoded(self.features.part(run), self.labels[tokens], self.weights[run], allowed)

    @classmethod
    def of(
        cls, features: Features, labels: Array, weights: Array, allowed: Allowed | None
    ) -> "Encoded":
        """Leave out the empty sequences."""
        is_filled = np.diff(features.offsets) > 0
        features = features._replace(offsets=features.offsets[np.append(True, is_filled)])
        return cls(features, labels, weights[is_filled], allowed)


def _new_encoder(settings: Settings, sequences: Sequences, has_functions: bool) -> Encoder:
    if settings.functions_only and (not has_functions or settings.template is not None):
        raise InputError("functions_only needs feature_functions, and no template")
    are_alone = settings.functions_only
    if are_alone is None:
        are_alone = has_functions and settings.template is None and not sequences.has_features()
    encoder = Encoder("none") if are_alone else Encoder.for_training(sequences, settings.template)
    encoder.buckets = settings.buckets and int(settings.buckets)
    return encoder


def _continued_encoder(settings: Settings, earlier: LinearTagger) -> Encoder:
    encoder = earlier.encoder
    if settings.template is not None:
        text = resolve_template(settings.template, encoder.n_columns).text
        if not encoder.template or encoder.template.text != text:
            raise InputError("the model to continue from has its own template: leave this one out")
    if settings.functions_only not in (None, encoder.kind == "none"):
        raise InputError("the model to continue from has other features: leave functions_only out")
    if settings.buckets not in (None, encoder.buckets):
        raise InputError("the model to continue from has its own buckets: leave these out")
    # A warm start is given the old data again, which must not count twice.
    return encoder.copy(with_counts=settings.is_partial)


def _asked_scheme(settings: Settings, old: LinearTagger | None) -> str | None:
    if settings.kind == "maxent":
        return None
    has_chosen = old and (old.scheme or SpanLabels(old.labels).mark_spans)
    is_auto = str(settings.scheme).upper() == "AUTO"
    return old.scheme if old and has_chosen and is_auto else settings.scheme


def asked_labels(settings: Settings, old: LinearTagger | None) -> tuple[str | None, list[Label]]:
    """The scheme to ask for, and the labels that the model has whatever the data."""
    return _asked_scheme(settings, old), [*(old.labels if old else ()), *settings.classes]


def takes_partial(settings: Settings) -> bool:
    return settings.kind == "crf" and settings.algorithm in BY_LIKELIHOOD


def first_encoder(
    settings: Settings, sequences: Sequences, earlier: LinearTagger | None, has_functions: bool
) -> Encoder:
    if earlier:
        return _continued_encoder(settings, earlier)
    return _new_encoder(settings, sequences, has_functions)


@dataclass
class Design:
    kind: LinearKind
    labels: list[Label]
    scheme: str | None
    rules: Rules
    legal: Legal
    encoder: Encoder
    functions: FeatureFunctions
    earlier: LinearTagger | None
    is_partial: bool
    algorithm: str

    @classmethod
    def of(
        cls,
        settings: Settings,
        labels: list[Label],
        scheme: str | None,
        encoder: Encoder,
        functions: FeatureFunctions,
        earlier: LinearTagger | None = None,
    ) -> "Design":
        if earlier and earlier.scheme not in (None, scheme):
            raise InputError(f"the model to continue from has the scheme {earlier.scheme}")
        rules = earlier.rules if earlier else Rules()
        rules = rules.extended(settings.forbidden_transitions, settings.pinned_transitions)
        legal = rules.restrict(SpanLabels(labels).legal(scheme), labels)
        if rules.pinned:
            check_transitions(settings.kind, *map(np.nan_to_num, rules.pins(labels)))
        if settings.kind == "memm" and any(functions.reads_pair.values()):
            raise InputError("a MEMM takes g(y, x, i) only, since it has no step to STOP")
        parts = encoder, functions, earlier, settings.is_partial, settings.algorithm
        return cls(settings.kind, labels, scheme, rules, legal, *parts)

    @classmethod
    def for_examples(
        cls, settings: Settings, X: Any, y: Any, sample_weight: Any, earlier: LinearTagger | None
    ) -> tuple["Design", Examples]:
        asked = *asked_labels(settings, earlier), takes_partial(settings)
        examples = training_examples(X, y, sample_weight, *asked)
        functions = earlier.functions if earlier else FeatureFunctions()
        functions = functions.bind(settings.feature_functions, grow=True)
        if (
            earlier
            and 0 < len(named_functions(settings.feature_functions)) < len(functions)
            and not settings.is_partial
        ):
            raise InputError("a warm start keeps the model's feature functions: give all of them")
        encoder = first_encoder(settings, examples.sequences, earlier, bool(functions))
        design = cls.of(settings, examples.gold.names, examples.scheme, encoder, functions, earlier)
        if examples.allowed or design.rules.forbidden:
            check_legal(examples.gold, examples.allowed, design.legal)
        return design, examples

    @property
    def is_update(self) -> bool:
        return self.earlier is not None and self.is_partial

    @property
    def momentum(self) -> Momentum | None:
        return self.earlier.momentum if self.earlier and self.is_partial else None

    @property
    def has_transitions(self) -> bool:
        """Whether plain label transitions get weights."""
        template = self.encoder.template
        return self.has_boundaries and (not template or bool(template.plain_edges))

    @property
    def has_boundaries(self) -> bool:
        return self.kind != "maxent" and self.encoder.kind != "none"

    def encode(self, sequences: Sequences, grow: bool) -> Features:
        features = self.encoder.encode_all(sequences, grow)
        features = features._replace(edges=None) if self.kind == "maxent" else features
        return self.functions.added_to(features, sequences, self.labels)

    def encode_examples(self, examples: Examples) -> Encoded:
        self.encoder.count(examples.sequences)
        features = self.encode(examples.sequences, grow=True)
        return Encoded.of(features, examples.gold.ids, examples.weights, examples.allowed)

    def adopt(self, weights: ChainWeights | None) -> ChainWeights:
        """Weights of the earlier model, or zeros, in the shape of this one."""
        zeros = ChainWeights.zeros(len(self.labels), self.encoder.n_dimensions, len(self.functions))
        if not (weights and self.earlier):
            return zeros
        number, old = {x: i for i, x in enumerate(self.labels)}, self.earlier.labels
        if missing := [label for label in old if label not in number]:
            raise InputError(f"the model's label {missing[0]!r} is not of {self.scheme}")
        return weights.placed_in(zeros, np.array([number[label] for label in old]))

    def first_weights(self, afresh: bool = False) -> ChainWeights:
        """The earlier model's weights or zeros, and the pinned ones."""
        weights = self.adopt(self.earlier.weights if self.earlier and not afresh else None)
        if self.rules.pinned:
            for target, pins in zip(weights[:3], self.rules.pins(self.labels), strict=True):
                np.copyto(target, pins, where=~np.isnan(pins))
        return weights

    def tagger(self, encoder: Encoder, weights: ChainWeights, n_jobs: int | None) -> LinearTagger:
        parts = self.kind, encoder, weights, self.functions, self.rules, self.algorithm
        tagger = LinearTagger(self.labels, self.scheme, *parts, n_jobs=n_jobs)
        tagger.succeed(self.earlier)
        return tagger
