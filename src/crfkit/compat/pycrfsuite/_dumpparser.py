"""A model's contents by name. The module has python-crfsuite's name, which pickles refer to."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from crfkit.formats.foreign import crfsuite
from crfkit.formats.foreign.model import Weights


def _by_name(
    weights: Weights, sources: list[str], labels: list[str]
) -> dict[tuple[str, str], float]:
    pairs = (
        np.repeat(np.array(sources, object), weights.counts),
        np.array(labels, object)[weights.outputs],
    )
    return dict(zip(zip(*pairs, strict=True), weights.values.round(6).tolist(), strict=True))


@dataclass(repr=False)
class ParsedDump:
    """Weights have six places. Ids and the header's values are text, as in `crfsuite dump`."""

    header: dict[str, str] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    attributes: dict[str, str] = field(default_factory=dict)
    transitions: dict[tuple[str, str], float] = field(default_factory=dict)
    state_features: dict[tuple[str, str], float] = field(default_factory=dict)

    @classmethod
    def of(cls, data: bytes) -> Self:
        model, header = crfsuite.read(data, "utf-8"), {}
        for key, value in crfsuite.read_header(data)._asdict().items():
            text = value.decode() if isinstance(value, bytes) else str(value)
            header[key] = f"0x{value:X}" if key.startswith("off_") else text
        labels = model.labels
        names = [name.decode(errors="backslashreplace") for name in model.attributes.tobytes()]
        assert model.transitions
        return cls(
            header,
            {label: str(number) for number, label in enumerate(labels)},
            {name: str(number) for number, name in enumerate(names)},
            _by_name(model.transitions, labels, labels),
            _by_name(model.states, names, labels),
        )

    def text(self) -> str:
        def features(kind: int, weights: dict[tuple[str, str], float]) -> list[str]:
            return [f"({kind}) {source} --> {to}: {w:f}" for (source, to), w in weights.items()]

        sections = {
            "FILEHEADER": [f"{key}: {value}" for key, value in self.header.items()],
            "LABELS": [f"{number:>5}: {name}" for name, number in self.labels.items()],
            "ATTRIBUTES": [f"{number:>5}: {name}" for name, number in self.attributes.items()],
            "TRANSITIONS": features(1, self.transitions),
            "STATE_FEATURES": features(0, self.state_features),
        }
        return "".join(
            f"{title} = {{\n" + "".join(f"  {line}\n" for line in lines) + "}\n\n"
            for title, lines in sections.items()
        )
