"""sklearn-crfsuite's one helper."""

from collections.abc import Iterable
from typing import Any


def flatten(y: Iterable[Iterable[Any]]) -> list[Any]:
    return [label for labels in y for label in labels]
