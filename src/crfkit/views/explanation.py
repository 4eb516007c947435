"""Why a token got its label: its best labelling, set against the best in which it has another."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from crfkit import chain
from crfkit.errors import InputError, NoLegalPathError, whole_number
from crfkit.features.functions import START, STOP
from crfkit.features.sequences import as_sequences
from crfkit.formats.words import characters, given_boundaries
from crfkit.models.choices import as_allowed, explaining_dead_ends
from crfkit.models.rules import bordered
from crfkit.models.tagger import Tagger
from crfkit.views.page import Section, Table, View

_CONTEXT = 6
_REST = {"memm": "(normalisers and other tokens)", "bilstm-crf": "(the network and other tokens)"}


class Reason(NamedTuple):
    name: str
    for_label: float
    for_rival: float

    @property
    def difference(self) -> float:
        return self.for_label - self.for_rival


@dataclass(repr=False)
class Explanation(View):
    """What `crfkit.explain` gives. Print it, or `save` it as a web page."""

    label: Any
    probability: float
    rival: Any
    """The other label, or None if the token can have no other."""
    margin: float
    """log p of the best labelling, less that of the best with the rival. The reasons sum to it."""
    reasons: list[Reason]
    """Largest difference first."""


def tagger_of(model: Any) -> Tagger:
    tagger = model._fitted() if hasattr(model, "_fitted") else model
    if not isinstance(tagger := getattr(tagger, "tagger_", tagger), Tagger):
        raise InputError(f"expected a trained model of sequences or items, not {model!r:.60}")
    return tagger


def _terms(tagger: Tagger, x: Any, path: list[int], token: int) -> dict[str, float]:
    weights = bordered(*tagger.chain_weights)
    previous, label, following = [-1, *path, -1][token : token + 3]
    steps = {"(step in)": weights[previous, label], "(step out)": weights[label, following]}
    return tagger.contributions(x, path, token) | {name: float(w) for name, w in steps.items()}


def _context(words: list[str] | None, token: int) -> str:
    if not words:
        return f"Token {token}"
    before, after = words[max(token - _CONTEXT, 0) : token], words[token + 1 :][:_CONTEXT]
    return " ".join(word[:30] for word in [*before, f"[{words[token][:28]}]", *after])


def _rival(tagger: Tagger, scores: chain.Scores, token: int, label: int, rival: Any) -> Any:
    """The best labelling in which the token has the rival, or else any other label."""
    is_open = np.arange(len(tagger.labels)) != label
    if rival is not None:
        if rival not in tagger.labels or rival == tagger.labels[label]:
            raise InputError(f"the rival must be another of the model's labels, not {rival!r:.40}")
        is_open = np.arange(len(tagger.labels)) == tagger.labels.index(rival)
    emissions = scores.emissions.copy()
    emissions[token, ~is_open] = -np.inf
    try:
        return chain.viterbi(emissions, *scores[1:])
    except NoLegalPathError:
        return None


def explain(model: Any, x: Any, token: int = 0, rival: Any = None, top: int = 12) -> Explanation:
    """Why a token of the sequence x gets its label, and not `rival`, by default the runner-up.

    For a `MaxEnt` x is one item, and for a `Segmenter` it is a string. The result has the `top`
    `reasons`, which with the rest sum to its `margin`, and prints as a table.
    """
    tagger, top = tagger_of(model), whole_number("top", top, 0)
    if tagger.task == "segment" and isinstance(x, str):
        x, pieces = characters(x.split())
        return explain_token(tagger, x, token, rival, top, given_boundaries([pieces]))
    return explain_token(tagger, [x] if tagger.task == "classify" else x, token, rival, top)


def explain_token(
    tagger: Tagger, x: Any, token: int, rival: Any, top: int, allowed: Any = None
) -> Explanation:
    sequences = as_sequences("x", [x])
    x = sequences.tokens(0)
    scores, labels = tagger.scores(x), tagger.labels
    if not len(scores.emissions):
        raise InputError("this sequence has no tokens")
    if allowed:
        masks, ids = as_allowed("allowed", allowed, labels, sequences.offsets)
        scores.emissions[~masks[ids]] = -np.inf
    token = whole_number("token", token, 0, len(scores.emissions) - 1)
    with explaining_dead_ends():
        best, marginals = chain.viterbi(*scores), chain.marginals(*scores)[token]
    label = int(best.labels[token])
    context = _context(sequences.words(0), token)
    title = f"{context}: {labels[label]}, with probability {marginals[label]:.1%}"
    if not (other := _rival(tagger, scores, token, label, rival)):
        content = Section(title, f"No legal labelling has {rival or 'another label'} here.", [])
        return Explanation(
            labels[label], float(marginals[label]), None, np.inf, [], content=content
        )

    paths, margin = [best.labels.tolist(), other.labels.tolist()], best.score - other.score
    mine, theirs = (_terms(tagger, x, path, token) for path in paths)
    reasons = [Reason(name, mine[name], theirs[name]) for name in mine]
    rest = margin - sum(reason.difference for reason in reasons)
    reasons.append(Reason(_REST.get(tagger.kind, "(other tokens)"), round(rest, 4) + 0.0, 0))
    reasons = sorted((r for r in reasons if any(r[1:])), key=lambda r: -abs(r.difference))
    shown, hidden = reasons[:top], reasons[top:]
    if hidden:
        shown.append(Reason(f"({len(hidden)} more)", *np.sum([r[1:] for r in hidden], axis=0)))
    largest = max([abs(reason.difference) for reason in shown], default=0) or 1
    rival = labels[paths[1][token]]
    table = Table(
        ["", labels[label], rival, "difference"],
        [[r.name, *(f"{value:+.2f}" for value in (*r[1:], r.difference))] for r in shown],
        [[0, 0, reason.difference / largest] for reason in shown],
    )
    note = (
        f"It leads {rival} ({marginals[paths[1][token]]:.1%}) by {margin:.2f} in log probability."
    )
    if tagger.kind != "maxent":
        steps = ([START, *(labels[i] for i in path), STOP][token : token + 3] for path in paths)
        note += " The steps are {} against {}.".format(*(" → ".join(map(str, s)) for s in steps))
    content = Section(title, note, [table])
    return Explanation(
        labels[label], float(marginals[label]), rival, margin, reasons, content=content
    )
