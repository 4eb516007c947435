"""What a model learned: its features, transitions and training, and its mistakes on some data."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from crfkit._native.jit import Array
from crfkit.errors import InputError, plural, whole_number
from crfkit.features.functions import START, STOP
from crfkit.features.sequences import Sequences, as_sequences
from crfkit.models.labels import Labelled, as_labelled
from crfkit.models.linear_tagger import LinearTagger
from crfkit.models.maxent.classifier import as_pieces
from crfkit.models.metrics import Evaluator
from crfkit.models.rules import bordered
from crfkit.models.tagger import Tagger
from crfkit.models.words.segmenter import spell
from crfkit.views.curve import Curve
from crfkit.views.explanation import explain_token, tagger_of
from crfkit.views.page import Cards, Either, Part, Section, Table, View

_MAP_LABELS = 60
_NAMES = {
    "crf": "Linear-chain CRF",
    "memm": "Maximum-entropy Markov model",
    "maxent": "Log-linear model",
    "hmm": "Hidden Markov model",
    "bilstm-crf": "BiLSTM-CRF",
}


@dataclass(repr=False)
class Report(View):
    """What `crfkit.inspect` gives. Print it, or `save` it as a web page."""

    labels: list[Any]
    """The model's, and then those that only the data has."""
    confusion: Array | None
    """Tokens by (gold label, predicted label), if there was data."""


def _weight_table(pairs: list[tuple[str, float]], largest: float) -> Table:
    shades = [[weight / largest] for _, weight in pairs]
    return Table([], [[name, f"{weight:.3f}"] for name, weight in pairs], shades)


def _features(tagger: Tagger, top: int) -> list[Section]:
    sections, found = [], {k: pairs for k, pairs in tagger.top_features(top).items() if pairs}
    if found:
        largest = max(pairs[0][1] for pairs in found.values()) or 1
        cards = Cards([(label, _weight_table(pairs, largest)) for label, pairs in found.items()])
        measure = "likeliest symbols" if tagger.kind == "hmm" else "largest weights"
        sections.append(Section("Features", f"Each label's {measure}.", [cards]))
    if isinstance(tagger, LinearTagger) and tagger.functions:
        pairs = sorted(tagger.function_weights.items(), key=lambda pair: -abs(pair[1]))
        table = _weight_table(pairs, abs(pairs[0][1]) or 1)
        sections.append(Section("Feature functions", "Each one's weight.", [table]))
    return sections


def _largest(strengths: Array) -> tuple[Array, str]:
    """The labels that a map has room for, in their order, and a note if that is not all."""
    chosen = np.sort(np.argsort(-strengths, kind="stable")[:_MAP_LABELS])
    return chosen, f" The map has {_MAP_LABELS} of the labels." * (len(strengths) > _MAP_LABELS)


def _listing(
    header: list[str], sources: Any, targets: Any, values: Array, top: int, style: str
) -> Table:
    """The largest cells of a matrix that are above 0."""
    order = np.argsort(-values, axis=None, kind="stable")[:top]
    cells = zip(*np.unravel_index(order[values.flat[order] > 0], values.shape), strict=True)
    return Table(header, [[sources[i], targets[j], format(values[i, j], style)] for i, j in cells])


def _transitions(tagger: Tagger, top: int) -> list[Section]:
    weights, is_legal = bordered(*tagger.chain_weights), bordered(*tagger.legal)
    if not weights.any() and is_legal.sum() == is_legal.size - 1:
        return []
    measure = "probability" if tagger.kind == "hmm" else "weight"
    if tagger.kind == "hmm":
        weights = np.exp(weights)
        weights[:, -1] = 0
    weights = np.where(is_legal, weights, 0)
    sources = np.array([*tagger.labels, START], object)
    targets = np.array([*tagger.labels, STOP], object)
    chosen, note = _largest(np.abs(weights).sum(axis=0)[:-1] + np.abs(weights).sum(axis=1)[:-1])
    rows, columns = np.append(-1, chosen), np.append(chosen, -1)
    shown = weights[np.ix_(rows, columns)]
    style = ".2f" if tagger.kind == "hmm" else ".1f"
    cells = [
        [
            sources[i],
            *(
                format(weights[i, j], style) * bool(weights[i, j]) if is_legal[i, j] else "✕"
                for j in columns
            ),
        ]
        for i in rows
    ]
    heat_map = Table(
        ["from \\ to", *targets[columns]],
        cells,
        (shown / (np.abs(shown).max() or 1)).tolist(),
        True,
    )
    listing = _listing(["from", "to", measure], sources, targets, weights, top, ".3f")
    forbidden = plural(int((~is_legal).sum()) - 1, "step")
    return [
        Section(
            "Transitions",
            f"The {measure} of each step. Forbidden (✕): {forbidden}.{note}",
            [Either(listing, heat_map)],
        )
    ]


def _training(tagger: Tagger) -> list[Section]:
    if not tagger.history or len(tagger.history.objectives) < 2:
        return []
    objectives, scores, kept = tagger.history
    curves: list[Part] = [Curve("objective", objectives, kept, ",.1f")]
    curves += [Curve("development F1", scores, kept, ".2%")] if scores else []
    note = f"{plural(len(objectives) - 1, 'iteration')}, of which number {kept} was kept."
    return [Section("Training", note, curves)]


def _confusion(gold: Labelled, predicted: Array, top: int) -> tuple[Section, Array]:
    names, result = np.array(gold.names, object), Evaluator(gold)(predicted)
    pairs = gold.ids * len(names) + predicted
    counts = np.bincount(pairs, minlength=len(names) ** 2).reshape(len(names), -1)
    chosen, note = _largest(totals := counts.sum(axis=0) + counts.sum(axis=1))
    chosen = chosen[totals[chosen] > 0]
    shown = counts[np.ix_(chosen, chosen)]
    shades = np.sqrt(shown / np.maximum(counts.sum(axis=1)[chosen, None], 1))
    shades *= 2 * np.eye(len(chosen)) - 1
    cells = [
        [name, *(n or "" for n in row)]
        for name, row in zip(names[chosen], shown.tolist(), strict=True)
    ]
    matrix = Table(["gold \\ predicted", *names[chosen]], cells, shades.tolist(), True)
    errors = counts - np.diag(counts.diagonal())
    listing = _listing(["gold", "predicted", "tokens"], names, names, errors, top, ",")
    summary = f"Accuracy {result.accuracy:.2%} and F1 {result.f1:.2%}"
    summary += f" on {plural(result.tokens, 'token')}."
    return Section("Confusion", summary + note, [Either(listing, matrix)]), counts


def _mistakes(
    tagger: Tagger, sequences: Sequences, gold: Labelled, predicted: Array, top: int
) -> list[Section]:
    """One token for each of the commonest confusions, explained against its gold label."""
    wrong = np.flatnonzero((gold.ids != predicted) & (gold.ids < len(tagger.labels)))
    pairs = gold.ids[wrong] * len(gold.names) + predicted[wrong]
    _, firsts, counts = np.unique(pairs, return_index=True, return_counts=True)
    parts: list[Part] = []
    for index in wrong[firsts[np.argsort(-counts, kind="stable")[:top]]].tolist():
        sequence = int(gold.offsets.searchsorted(index, "right")) - 1
        token, label = index - int(gold.offsets[sequence]), gold.names[gold.ids[index]]
        x, place = sequences.tokens(sequence), f"{sequence}:{token}"
        if tagger.task == "classify":
            x, token, place = x[token : token + 1], 0, f"item {index}"
        content = explain_token(tagger, x, token, label, top).content
        title = f"{place}  {content.title}; gold is {label}"
        parts.append(Either(None, replace(content, title=title, is_folded=True)))
    return [Section("Mistakes", "Why an example of each common one was made.", parts)] * bool(parts)


def _examples(tagger: Tagger, X: Any, y: Any) -> tuple[Sequences, Labelled]:
    if tagger.task == "segment" and y is None:
        X, y = spell("X", X)
    if X is None or y is None:
        raise InputError("X and y must be given together")
    if tagger.task == "classify" and not isinstance(X, Sequences):
        X, y = as_pieces(X), as_pieces(y)
    sequences, gold = as_sequences("X", X), as_labelled("y", y)
    gold.check_lengths(sequences.offsets)
    return sequences, gold.renumbered(tagger.labels)


def inspect(model: Any, X: Any = None, y: Any = None, *, top: int = 10) -> Report:
    """A model's top features, transitions and training curve, and with data its mistakes.

    `model` is a fitted estimator or a loaded model, and `top` is how many features to list for
    each label. The result prints as text, shows in a notebook, and has `save` for a web page.
    """
    tagger, top = tagger_of(model), whole_number("top", top, 0)
    parts: list[Part] = [*_features(tagger, top), *_transitions(tagger, top), *_training(tagger)]
    labels, counts = tagger.labels, None
    if X is not None or y is not None:
        sequences, gold = _examples(tagger, X, y)
        predicted = tagger.annotate(sequences).ids
        confusion, counts = _confusion(gold, predicted, top)
        mistakes = _mistakes(tagger, sequences, gold, predicted, top)
        labels, parts = gold.names, [*parts, confusion, *(Either(None, part) for part in mistakes)]
    return Report(labels, counts, content=Section(_NAMES[tagger.kind], tagger.summary + ".", parts))


def dense_parameters(refiner: Any) -> View:
    values = refiner.parameters.as_dict().items()
    rows = [[name, np.round(value, 4).tolist()] for name, value in values if value is not None]
    return View(content=Section("Dense CRF", "The parameters that are set.", [Table([], rows)]))


def graph_weights(labeller: Any, top: int) -> View:
    """Each label's strongest node features, and the edges' tables if they are few."""
    weights, labels = labeller.weights, labeller.labels
    largest, tables = float(np.abs(weights.nodes).max(initial=0)) or 1, []
    for label, column in zip(labels, weights.nodes.T, strict=True):
        best = np.argsort(-column, kind="stable")[:top].tolist()
        names = [str(i) if i < labeller.shape.n_node_features else "(intercept)" for i in best]
        pairs = list(zip(names, column[best].tolist(), strict=True))
        tables.append((label, _weight_table(pairs, largest)))
    parts: list[Part] = [
        Section("Node features", "Each label's largest weights, by column.", [Cards(tables)])
    ]
    strengths = np.abs(weights.edges).max(axis=(1, 2))
    for feature in np.argsort(-strengths, kind="stable")[: top * (len(labels) <= _MAP_LABELS)]:
        table = weights.edges[feature]
        cells = [
            [label, *(f"{w:.1f}" for w in row)] for label, row in zip(labels, table, strict=True)
        ]
        heat_map = Table(
            ["from \\ to", *labels], cells, (table / (strengths.max() or 1)).tolist(), True
        )
        title = f"Edge feature {feature}" if labeller.shape.n_edge_features else "Edges"
        parts.append(Section(title, "The weight of each pair of labels.", [heat_map]))
    for name, table in weights.cliques.items():
        order = np.argsort(-table, axis=None, kind="stable")[:top]
        cells = np.column_stack(np.unravel_index(order, table.shape)).tolist()
        pairs = [(" ".join(str(labels[i]) for i in c), float(table[tuple(c)])) for c in cells]
        shown = _weight_table(pairs, float(np.abs(table).max()) or 1)
        parts.append(Section(f"Cliques {name}", "The largest weights.", [shown]))
    return View(content=Section("CRF on graphs", plural(len(labels), "label") + ".", parts))
