"""The training log as figures. The module has python-crfsuite's name, which pickles refer to."""

import re
from fractions import Fraction
from typing import Any, NamedTuple

_FIGURES = {
    "Loss": ("loss", float),
    "Feature norm": ("feature_norm", float),
    "Error norm": ("error_norm", float),
    "Active features": ("active_features", int),
    "Line search trials": ("linesearch_trials", int),
    "Line search step": ("linesearch_step", float),
    "Seconds required for this iteration": ("time", float),
}
_ITERATION = re.compile(r"\*+ \w+ #(\d+) \*+\n")
_LABEL = re.compile(r" {4}(.*): \((\d+), (\d+), (\d+)\) \((.*)\)\n", re.DOTALL)


class LabelScore(NamedTuple):
    match: int
    model: int
    ref: int
    precision: float | None
    recall: float | None
    f1: float | None


def _read_figure(line: str, iteration: dict[str, Any]) -> None:
    title, _, text = line.partition(": ")
    if label := _LABEL.fullmatch(line):
        shares: Any = [None if "*" in part else float(part) for part in label[5].split(",")]
        counts = map(int, label.group(2, 3, 4))
        iteration["scores"][label[1]] = LabelScore._make([*counts, *shares])
    elif title in _FIGURES:
        key, form = _FIGURES[title]
        iteration[key] = form(text)
    elif title.startswith("Macro-average"):
        averages = map(float, text.strip("()\n").split(","))
        iteration.update(zip(("avg_precision", "avg_recall", "avg_f1"), averages, strict=True))
    elif title.endswith(" accuracy"):
        key, (right, _, total, _) = title.lower().replace(" ", "_"), text.split()
        iteration[key] = Fraction(int(right), int(total))
        iteration[f"{key}_float"] = float(iteration[key])


class TrainLogParser:
    def __init__(self) -> None:
        self.state: str | None = None
        self.featgen_percent = -2
        self.featgen_num_features: int | None = None
        self.featgen_seconds: float | None = None
        self.training_seconds: float | None = None
        self.storing_seconds: float | None = None
        self.iterations: list[dict[str, Any]] = []
        self.last_iteration: dict[str, Any] | None = None
        self.log: list[str] = []
        self.events: list[tuple[str, int, int]] = []
        """Each one's name, and where its messages start and end in `log`."""

    def feed(self, line: str) -> str | None:
        """Take a message, and name the event that it completes, if any."""
        self.log.append(line)
        event = self._read(line)
        if self.state is None or not self.events:
            self.state, event = self.state or "STARTING", "start"
        if event:
            # These two are known only from the first line of what follows them.
            end = len(self.log) - (event in ("prepared", "optimization_end"))
            self.events.append((event, self.events[-1][2] if self.events else 0, end))
        return event

    @property
    def last_log(self) -> str:
        return "".join(self.log[slice(*self.events[-1][1:])])

    def _read(self, line: str) -> str | None:
        title, _, text = line.rstrip("\n").partition(": ")
        if heading := _ITERATION.fullmatch(line):
            self.state, self.last_iteration = "ITERATION", {"num": int(heading[1]), "scores": {}}
            self.iterations.append(self.last_iteration)
            return "prepared" if len(self.iterations) == 1 else None
        if self.state == "ITERATION":
            if line == "\n":
                self.state = "AFTER_ITERATION"
                return "iteration"
            _read_figure(line, self.iterations[-1])
        elif title == "Feature generation":
            self.state = "FEATGEN"
        elif title == "Number of features":
            self.featgen_num_features = int(text)
        elif title == "Total seconds required for training":
            self.training_seconds = float(text)
        elif title == "Storing the model":
            self.state = "STORING"
            return "optimization_end"
        elif self.state == "FEATGEN" and (line == "." or line.isdigit()):
            self.featgen_percent += 2
            return "featgen_progress"
        elif self.state == "FEATGEN" and title == "Seconds required":
            self.state, self.featgen_seconds = "AFTER_FEATGEN", float(text)
            return "featgen_end"
        elif self.state == "STORING" and title == "Seconds required":
            self.storing_seconds = float(text)
        return "end" if self.state == "STORING" and line == "\n" else None
