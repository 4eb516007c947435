"""Labels that mark spans: which scheme they follow, and which label sequences it allows."""

import copy
import functools
import itertools
import logging
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from crfkit._native.jit import Array
from crfkit.errors import InputError

type Label = str | int

# The prefixes of a span's first, middle and last token, and of a span of one token.
SCHEMES = {"BIO": "BIIB", "IOB1": "IIII", "BIOES": "BIES", "BILOU": "BILU", "BMES": "BMES"}
_SYNONYMS = {"IOB2": "BIO", "IOBES": "BIOES", "BIOUL": "BILOU"}
_SPAN_LABEL = re.compile(r"([BIMELSU])([-_].+)?", re.DOTALL)


_log = logging.getLogger("crfkit")


class Legal(NamedTuple):
    start: Array
    end: Array
    steps: Array

    def scores(self, start: Any, end: Any, steps: Any) -> tuple[Array, Array, Array]:
        """These weights, with -inf for what is not legal."""
        return (
            np.where(self.start, start, -np.inf),
            np.where(self.end, end, -np.inf),
            np.where(self.steps, steps, -np.inf),
        )


class SpanLabels:
    """Labels split into a prefix and a type, and read into spans as conlleval reads them."""

    def __init__(self, labels: Sequence[Label]) -> None:
        self.labels = list(labels)
        matches = [_SPAN_LABEL.fullmatch(str(label)) for label in labels]
        self.prefixes = np.array([match[1] if match else "O" for match in matches], str)
        self.suffixes = [(match[2] or "") if match else "" for match in matches]
        self.types = [suffix[1:] for suffix in self.suffixes]
        self.inside = self.prefixes != "O"
        self.foreign = ~self.inside & np.array([label != "O" for label in labels], bool)
        kinds = np.array(self.types, str)
        self.same_type = (kinds[:, None] == kinds) & self.inside[:, None] & self.inside
        # Whether label j goes on with the span that label i is in.
        self.continues = self.same_type & self.has("BIM")[:, None] & self.has("IMEL")

    @property
    def mark_spans(self) -> bool:
        """Whether these look like span labels, not like classes that happen to be such letters."""
        used = set(self.prefixes.tolist())
        if self.foreign.any():  # Beside other labels, it takes a pair such as B-X and I-X.
            return any(self.types[i] for i in np.flatnonzero(self.continues.any(1) & self.has("B")))
        return any(self.types) or ("B" in used and bool(used & set("IEL")))

    def evident_scheme(self) -> str | None:
        """The scheme that the names alone show. Only labelled data can tell IOB1 from BIO."""
        used = set(self.prefixes.tolist()) - {"O"}
        if not self.mark_spans or "B" not in used:
            return None
        fitting = (name for name in ("BIO", "BIOES", "BILOU", "BMES") if used <= _prefixes_of(name))
        scheme = next(fitting, None)
        # A span that can neither be ended nor stand alone means a scheme of some other kind.
        return scheme if scheme and set(SCHEMES[scheme][2:]) - {"I"} <= used else None

    def has(self, prefixes: str) -> Array:
        return np.isin(self.prefixes, list(prefixes))

    def span_edges(self, ids: Array, offsets: Array) -> tuple[Array, Array]:
        """Whether each token is the first of a span, and whether it is the last."""
        joined = np.zeros(len(ids) + 1, bool)
        joined[1:-1] = self.continues[ids[:-1], ids[1:]]
        joined[offsets] = False
        inside = self.inside[ids]
        return inside & ~joined[:-1], inside & ~joined[1:]

    def as_counted(self) -> "SpanLabels":
        """These, or if they mark no spans, each label but O as a span of one, as `conlleval -r`."""
        if self.mark_spans:
            return self
        single = copy.copy(self)
        single.types, single.inside = list(map(str, self.labels)), self.inside | self.foreign
        single.continues = np.zeros_like(self.continues)
        return single

    def legal(self, scheme: str | None) -> Legal:
        anything = np.ones(len(self.labels), bool)
        if scheme is None:
            return Legal(anything, anything, np.ones_like(self.continues))
        if scheme == "IOB1":  # B only separates two spans of one type.
            opens = ~self.has("B")
            return Legal(opens, anything, opens | self.same_type)
        opens = ~self.has("IMEL")
        closes = anything if scheme == "BIO" else ~self.has("BIM")
        return Legal(opens, closes, self.continues | (closes[:, None] & opens))

    def strays(self, scheme: str, ids: Array, offsets: Array) -> tuple[Array, Array]:
        """The tokens whose prefix changes if spans are written properly, and what it becomes."""
        first, last = self.span_edges(ids, offsets)
        prefixes = np.array(list(SCHEMES[scheme]))[np.where(first, 3 * last, 1 + last)]
        if scheme == "IOB1":
            touches = np.zeros(len(ids) + 1, bool)
            touches[1:-1] = self.same_type[ids[:-1], ids[1:]]
            touches[offsets] = False
            prefixes[first & touches[:-1]] = "B"
        tokens = np.flatnonzero(self.inside[ids] & (prefixes != self.prefixes[ids]))
        return tokens, prefixes[tokens]


def _prefixes_of(scheme: str) -> set[str]:
    return {"B", "O", *SCHEMES[scheme]}


def infer_scheme(spans: SpanLabels, parts: Sequence[tuple[Array, Array]]) -> str | None:
    """The scheme that the fewest labels break, unless they are too many to be mistakes.

    A part is some sequences' label ids, and their offsets.
    """
    if not spans.mark_spans:
        return None
    counts = np.zeros(3, np.int64)
    for ids, offsets in parts:
        first, last = spans.span_edges(ids, offsets)
        counts += list(map(np.count_nonzero, (first, first & spans.has("I")[ids], first & ~last)))
    n_spans, n_unmarked, n_long = counts.tolist()
    plain = "IOB1" if 2 * n_unmarked > n_spans else "BIO"
    is_unmistakable = any(spans.types) and not spans.foreign.any()
    if set(spans.prefixes) <= set("BIO") and is_unmistakable and "O" in spans.labels:
        return plain

    @functools.cache
    def count_strays(scheme: str) -> int:
        return sum(len(spans.strays(scheme, *part)[0]) for part in parts)

    scheme = min((plain, "BIOES", "BILOU", "BMES"), key=count_strays)
    strays_per_span = 0 if not n_long else 0.5 if is_unmistakable else 0.05
    if count_strays(scheme) <= strays_per_span * n_spans:
        return scheme
    _log.warning("The labels look like spans but follow no scheme, so none is enforced.")
    return None


def named_scheme(name: str | None, spans: SpanLabels) -> str | None:
    """A scheme's usual name, once the labels are found to fit it."""
    key = str(name).upper()
    if key == "NONE":
        return None
    scheme = _SYNONYMS.get(key, key)
    if scheme not in SCHEMES:
        raise InputError(f"scheme must be auto, none or one of {', '.join(SCHEMES)}, not {name!r}")
    for label, prefix in zip(spans.labels, spans.prefixes, strict=True):
        if prefix not in _prefixes_of(scheme):
            raise InputError(f"the label {label!r} does not belong to the scheme {scheme}")
    if not spans.inside.any():
        raise InputError(f"no label marks a span in the scheme {scheme}")
    return scheme


def warn_of_strays(scheme: str, count: int) -> None:
    _log.warning(
        f"Stray labels that break the {scheme} scheme: {count:,}. They are read as "
        'conlleval reads them; the scheme "none" would keep them as they are.'
    )


def repair(
    scheme: str, spans: SpanLabels, ids: Array, offsets: Array
) -> tuple[list[Label], Array, int]:
    """Rewrite ill-formed spans. Return the scheme's labels, the new ids, and how many changed."""
    strays, prefixes = spans.strays(scheme, ids, offsets)
    belongs = spans.has("".join(_prefixes_of(scheme)))
    number = {label: i for i, label in enumerate(itertools.compress(spans.labels, belongs))}
    repaired = (np.cumsum(belongs, dtype=np.int32) - 1)[ids]
    for token, prefix in zip(strays.tolist(), prefixes.tolist(), strict=True):
        label = prefix + spans.suffixes[ids[token]]
        repaired[token] = number.setdefault(label, len(number))
    legal = SpanLabels(list(number)).legal(scheme)
    if not (legal.start & legal.end).any():  # Then a sequence of one token would have no label.
        for suffix in dict.fromkeys(spans.suffixes):
            number.setdefault(SCHEMES[scheme][3] + suffix, len(number))
    return list(number), repaired, len(strays)
