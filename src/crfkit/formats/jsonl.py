"""JSON Lines: one object a sequence, with a list of "tokens" and a list of "labels"."""

import json
from typing import Any

import numpy as np

from crfkit.errors import InputError
from crfkit.formats.blocks import Block, Places, Predictions, Reading, Selection


class JsonBlock(Block):
    format = "jsonl"

    def __init__(self, text: str, name: str, first_line: int) -> None:
        self.name, self.n_lines = name, text.count("\n")
        self._records: list[dict[str, Any]] = []
        self._lines = []
        for number, line in enumerate(text.split("\n"), first_line):
            if line.strip():
                self._records.append(_parse(line, f"{name}:{number}"))
                self._lines.append(number)
        self.offsets = np.cumsum([0, *map(len, self._lists("tokens"))], dtype=np.int64)

    def _lists(self, key: str) -> list[Any]:
        for sequence, record in enumerate(self._records):
            if not isinstance(record.get(key), list):
                found = ", ".join(map(json.dumps, record)) or "none"
                raise InputError(
                    f'{self.place(sequence, None)}: expected a list under "{key}"; '
                    f"the keys are {found:.80}"
                )
        return [record[key] for record in self._records]

    @property
    def places(self) -> Places:
        return Places(self.name, np.array(self._lines), counts_tokens=True)

    def select(self, asked: Reading, trained: Reading | None, with_labels: bool) -> Selection:
        if asked.columns:
            raise InputError(f"{self.name}: JSON Lines has no columns to choose")
        key = asked.label or (trained and trained.label) or "labels"
        labels = self._lists(str(key)) if with_labels else None
        return Selection(self._lists("tokens"), labels, Reading(self.format, key))

    def render(self, reading: Reading, predictions: Predictions) -> bytes:
        names, ids, marginals, ranked = predictions
        labels, edges, lines = np.array(names, object), self.offsets.tolist(), []
        for sequence, record in enumerate(self._records):
            tokens = slice(*edges[sequence : sequence + 2])
            added = {"predicted": labels[ids[tokens]].tolist()}
            if marginals is not None:
                rows = marginals[tokens].round(6).tolist()
                added["marginals"] = [dict(zip(names, row, strict=True)) for row in rows]
            if ranked:
                added["nbest"] = [
                    {"labels": labels[path].tolist(), "probability": float(probability)}
                    for path, probability in zip(*ranked[sequence], strict=True)
                ]
            lines.append(json.dumps(record | added, ensure_ascii=False) + "\n")
        return "".join(lines).encode(errors="backslashreplace")  # As JSON writes a lone surrogate.


def _parse(line: str, place: str) -> dict[str, Any]:
    if line.lstrip().startswith("["):
        raise InputError(f"{place}: expected one JSON object a line, not an array: try jq -c '.[]'")
    try:
        record = json.loads(line)
    except (ValueError, RecursionError) as error:
        detail = (
            f"{error.msg} at column {error.colno}"
            if isinstance(error, json.JSONDecodeError)
            else error
        )
        raise InputError(f"{place}: expected one JSON object a line: {detail}") from None
    if not isinstance(record, dict):
        raise InputError(f"{place}: expected one JSON object a line, not {line.strip():.40}")
    return record
