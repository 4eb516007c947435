"""Feature functions as textbooks write them: f(y_prev, y, x, i) and g(y, x, i), in Python."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any

import numpy as np

from crfkit._native.jit import Array
from crfkit._native.offsets import offsets_of
from crfkit.errors import InputError
from crfkit.features.encoded import Features, Occurrences
from crfkit.features.sequences import Sequences
from crfkit.features.tokens import is_moderate

type Function = Callable[..., Any]
type FunctionSource = Mapping[str, Function] | Iterable[Function] | None

START, STOP = "START", "STOP"


def named_functions(source: FunctionSource) -> dict[str, Function]:
    if source is None:
        return {}
    if isinstance(source, Mapping):
        pairs = list(source.items())
    elif isinstance(source, list | tuple):
        pairs = [(getattr(function, "__name__", "<lambda>"), function) for function in source]
    else:
        raise InputError(f"feature_functions must be a list or a dict, not {source!r:.40}")
    named: dict[str, Function] = {}
    for name, function in pairs:
        if not callable(function):
            raise InputError(f"a feature function must be callable, not {function!r:.40}")
        if not isinstance(name, str) or name == "<lambda>" or name in named:
            raise InputError(
                f"each feature function needs a name of its own, which {name!r} is not: "
                "give feature_functions as a dict from names to functions"
            )
        named[name] = function
    return named


def _reads_pair(name: str, function: Function) -> bool:
    """Arguments with defaults do not count, so that a lambda can bind a loop's variable."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:
        parameters = []
    count = sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters)
    if count not in (3, 4):
        raise InputError(f"the feature function {name!r} must take (y_prev, y, x, i) or (y, x, i)")
    return count == 4


@dataclass(frozen=True)
class FeatureFunctions:
    reads_pair: dict[str, bool] = field(default_factory=dict)
    """For each name, in the order of the weights, whether it is an f and not a g."""
    bound: dict[str, Function] = field(default_factory=dict)
    """The functions themselves, which a model file does not hold."""

    def __len__(self) -> int:
        return len(self.reads_pair)

    def bind(self, source: FunctionSource, grow: bool = False) -> "FeatureFunctions":
        """Take these functions by name. New names are added if `grow`, and else ignored."""
        given, reads_pair = self.bound | named_functions(source), dict(self.reads_pair)
        for name, function in given.items():
            if grow or name in reads_pair:
                is_pair = _reads_pair(name, function)
                if reads_pair.setdefault(name, is_pair) != is_pair:
                    form = "(y, x, i)" if is_pair else "(y_prev, y, x, i)"
                    raise InputError(f"the model's feature function {name!r} takes {form}")
        if missing := [name for name in reads_pair if name not in given]:
            raise InputError(
                f"the model needs the feature functions {', '.join(map(repr, missing)):.200}: "
                "open it with crfkit.load(path, feature_functions=...)"
            )
        return FeatureFunctions(reads_pair, {name: given[name] for name in reads_pair})

    def along(self, x: Any, labels: Sequence[Any], i: int) -> dict[str, float]:
        """Each function's value at position i of one labelling, where i may be its length."""
        previous, label = labels[i - 1] if i else START, labels[i] if i < len(labels) else STOP
        return {
            name: float(self._call(name, [[previous], [label]][1 - is_pair :], x, i)[0])
            for name, is_pair in self.reads_pair.items()
            if is_pair or i < len(labels)
        }

    def added_to(self, features: Features, sequences: Sequences, labels: list[Any]) -> Features:
        """Call each function for every label, or pair of labels, at every token."""
        if not self:
            return features
        self.bind(None)
        has_pairs, n = any(self.reads_pair.values()), len(labels)
        if has_pairs and (START in labels or STOP in labels):
            raise InputError(f"with f(y_prev, y, x, i), no label may be named {START} or {STOP}")
        pairs = [[label for label in labels for _ in labels], labels * n]
        states, edges = _Values(), _Values()
        for index, length in enumerate(np.diff(sequences.offsets).tolist()):
            x = sequences.tokens(index)
            try:
                for i in range(length):
                    for number, (name, is_pair) in enumerate(self.reads_pair.items()):
                        if not is_pair:
                            states.add(number, self._call(name, [labels], x, i))
                        elif i:
                            edges.add(number, self._call(name, pairs, x, i))
                        else:
                            states.add(number, self._call(name, [[START] * n, labels], x, i))
                        if is_pair and i == length - 1:
                            states.add(number, self._call(name, [labels, [STOP] * n], x, length))
                    states.end_token()
                    edges.end_token()
            except InputError as error:
                error.sequence = index
                raise
        return features._replace(
            state_functions=states.occurrences(),
            edge_functions=edges.occurrences() if has_pairs else None,
        )

    def _call(self, name: str, labels: list[list[Any]], x: Any, i: int) -> Array:
        def failure(index: int, outcome: str) -> InputError:
            arguments = ", ".join(repr(column[index]) for column in labels)
            return InputError(f"the feature function {name}({arguments}, x, {i}) {outcome}", 0, i)

        function, results = self.bound[name], []
        try:
            for arguments in zip(*labels, repeat(x), repeat(i)):
                results.append(function(*arguments))
        except Exception as error:
            raise failure(len(results), f"raised {type(error).__name__}: {error}") from error
        if not set(map(type, results)) <= {bool}:
            for index, value in enumerate(results):
                if not is_moderate(value):
                    raise failure(index, f"returned {value!r:.40}, not a number within ±1e15")
        return np.array(results, np.float32)


class _Values:
    """The values other than 0, each with the id `function * outputs + output`."""

    def __init__(self) -> None:
        self._ids: list[int] = []
        self._values: list[float] = []
        self._ends = [0]

    def add(self, function: int, values: Array) -> None:
        if len(outputs := values.nonzero()[0]):
            self._ids += (outputs + function * len(values)).tolist()
            self._values += values[outputs].tolist()

    def end_token(self) -> None:
        self._ends.append(len(self._ids))

    def occurrences(self) -> Occurrences:
        ids, values = np.array(self._ids, np.int64), np.array(self._values, np.float32)
        return Occurrences(offsets_of(np.diff(self._ends)), ids, values)
