"""The parts that every tagger's model file has. Reading checks all that kernels rely on."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from crfkit._native.jit import Array
from crfkit._native.offsets import offsets_of
from crfkit._native.strings import Strings, StringTable, with_slack
from crfkit.errors import InputError
from crfkit.formats.blocks import Reading
from crfkit.formats.container import MAGIC, MAX_WEIGHT, read_container
from crfkit.formats.corpus import FORMATS
from crfkit.formats.model_files import model_bytes
from crfkit.models.labels import MAX_LABELS
from crfkit.models.schemes import SCHEMES, Label

type Contents = tuple[dict[str, Any], dict[str, Array]]

type Task = Literal["tag", "classify", "segment"]


class History(NamedTuple):
    objectives: list[float]
    """The objective at the first weights, and after each iteration."""
    dev_scores: list[float]
    """The same for the development set's F1, if there was one."""
    best_iteration: int
    """The iteration whose weights were kept."""


@contextlib.contextmanager
def opened(path: str | os.PathLike[str], encoding: str = "utf-8") -> Iterator[Contents]:
    """A model file's contents. An error in the block is a fault of the file, and names it."""
    with open(path, "rb") as stream:
        try:
            yield contents_of(model_bytes(stream), encoding)
        except InputError as error:
            raise InputError(f"{os.fspath(path)}: {error}") from None
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{os.fspath(path)}: the model is corrupt: {error!r:.80}") from None


def contents_of(data: bytes, encoding: str = "utf-8") -> Contents:
    """Another tool's model comes as crfkit would have saved it, to be checked in the same way."""
    if data.startswith(MAGIC):
        return read_container(data)
    from crfkit.models.importing import foreign_contents

    return foreign_contents(data, encoding)


def narrow(numbers: Array) -> Array:
    return numbers.astype(np.min_scalar_type(int(numbers.max(initial=0))))


def string_arrays(name: str, table: StringTable) -> dict[str, Array]:
    data, starts, ends = table.strings
    return {f"{name}_lengths": narrow(ends - starts), f"{name}_bytes": data[: ends.max(initial=0)]}


def require(condition: Any, part: str) -> None:
    if not condition:
        raise InputError(f"the model is corrupt: bad {part}")


def is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**62


def floats(arrays: dict[str, Array], name: str, *shape: int) -> Array:
    array = arrays[name]
    require(array.dtype == np.float32 and array.shape == shape, name)
    require(array.min(initial=0) >= -MAX_WEIGHT and array.max(initial=0) <= MAX_WEIGHT, name)
    return array


def integers(arrays: dict[str, Array], name: str, size: int, limit: int) -> Array:
    array = arrays[name]
    require(array.dtype.kind == "u" and array.shape == (size,), name)
    require(int(array.max(initial=0)) < limit, name)
    return array.astype(np.int32)


def string_table(arrays: dict[str, Array], name: str) -> StringTable:
    size, data = arrays[f"{name}_lengths"].size, arrays[f"{name}_bytes"]
    offsets = offsets_of(integers(arrays, f"{name}_lengths", size, 2**31))
    require(data.dtype == np.uint8 and data.shape == (offsets[-1],), f"{name}_bytes")
    table = StringTable.of(Strings.packed(with_slack(data), offsets))
    require(len(table) == size, f"{name} names")
    return table


def _reading(fields: dict[str, Any]) -> Reading:
    columns = fields["columns"] and tuple(fields["columns"])
    names = tuple(fields["names"]) if fields.get("names") else None
    reading = Reading(fields["format"], fields["label"], columns, fields["width"], names)
    require(not names or (len(names) == reading.width and set(map(type, names)) == {str}), "names")
    if reading.format == "columns":
        require(columns and all(map(is_count, [reading.label, reading.width, *columns])), "reading")
    else:
        require(reading.format in (None, *FORMATS) and reading.width is None, "reading")
        require(
            all(isinstance(name, str | None) for name in [reading.label, *(columns or ())]),
            "reading",
        )
    return reading


def _history(fields: dict[str, Any]) -> History:
    history = History(**fields)
    for values in history[:2]:
        require(isinstance(values, list) and set(map(type, values)) <= {float}, "history")
    n_steps, best = len(history.objectives), history.best_iteration
    require(is_count(best) and best < n_steps and len(history[1]) in (0, n_steps), "history")
    return history


def label_list(header: dict[str, Any]) -> list[Label]:
    labels = header["labels"]
    require(isinstance(labels, list) and all(isinstance(x, str | int) for x in labels), "labels")
    require(0 < len(labels) == len(set(labels)) <= 2 * MAX_LABELS, "labels")
    return list(labels)


def labelling(header: dict[str, Any]) -> tuple[list[Label], str | None, dict[str, Any]]:
    """A tagger's labels and scheme, and its other shared fields by name."""
    labels, scheme = label_list(header), header["scheme"]
    require(scheme is None or scheme in SCHEMES, "scheme")
    task, history = header.get("task", "tag"), header.get("history")
    require(task in get_args(Task.__value__), "task")
    require(task != "segment" or set(labels) == set("BMES"), "labels")
    history = None if history is None else _history(history)
    return (
        labels,
        scheme,
        {"reading": _reading(header["reading"]), "task": task, "history": history},
    )
