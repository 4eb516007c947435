"""Corpora and feature extractors in plain Python, as a user of the peers would write them."""

import gzip
import re
from pathlib import Path


def read(path):
    """Sequences of rows. From CoNLL-U a row is FORM and XPOS."""
    path = Path(path)
    sequences = [[]]
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as lines:
        for line in lines:
            fields = line.rstrip("\n").split("\t") if "\t" in line else line.split()
            if not line.strip():
                sequences.append([])
            elif ".conllu" not in path.suffixes:
                sequences[-1].append(fields)
            elif fields[0].isdigit():
                sequences[-1].append([fields[1], fields[4]])
    return [sequence for sequence in sequences if sequence]


def column(sequences, index):
    return [[row[index] for row in sequence] for sequence in sequences]


def template_lines(path):
    lines = [line for line in Path(path).read_text().splitlines() if line.startswith("U")]
    return [
        (line[:3], [(int(r), int(c)) for r, c in re.findall(r"\[(-?\d+),(\d+)\]", line)])
        for line in lines
    ]


def crfpp_attributes(lines, rows):
    """The strings that CRF++, and so crfkit, makes from a template."""
    width = len(rows[0])
    padded = [["_B-2"] * width, ["_B-1"] * width, *rows, ["_B+1"] * width, ["_B+2"] * width]
    return [
        [f"{name}:" + "/".join([padded[t + r][c] for r, c in macros]) for name, macros in lines]
        for t in range(2, len(rows) + 2)
    ]


def crfsuite_dicts(lines, rows):
    """CRFsuite's own chunking features: none past either end, but a mark on each end."""
    tokens = [
        {
            name: "/".join([rows[t + r][c] for r, c in macros])
            for name, macros in lines
            if all(0 <= t + r < len(rows) for r, _ in macros)
        }
        for t in range(len(rows))
    ]
    tokens[0]["edge"] = "first"
    tokens[-1]["end"] = "last"
    return tokens


def as_lists(X):
    return [[[f"{key}:{value}" for key, value in token.items()] for token in x] for x in X]


def tutorial_dicts(rows):
    """The kinds of feature that sklearn-crfsuite's tutorial uses, less those of the POS column."""

    def describe(word, side):
        return {
            f"{side}lower": word.lower(),
            f"{side}title": word.istitle(),
            f"{side}upper": word.isupper(),
        }

    words = [row[0] for row in rows]
    return [
        {"bias": 1.0, "last3": word[-3:], "last2": word[-2:], "digit": word.isdigit()}
        | describe(word, "")
        | (describe(words[t - 1], "-1:") if t else {"first": True})
        | (describe(words[t + 1], "+1:") if t + 1 < len(words) else {"last": True})
        for t, word in enumerate(words)
    ]
