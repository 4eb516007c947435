"""Python tokens (words, rows, attribute lists, feature dicts) to strings in one buffer.

Names follow python-crfsuite: {"a": "b"} is "a:b" with the value 1, {"a": 2} is "a" with the value
2, and {"a": {"b": 2}} and {"a": ["b"]} put "a:" before the inner names.
"""

import itertools
from collections.abc import Mapping, Set
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from crfkit._native import objects
from crfkit._native.jit import Array, kernel_with_gil, step
from crfkit._native.strings import SLACK, Strings
from crfkit.errors import InputError, plural
from crfkit.features.sequences import Sequences
from crfkit.formats.blocks import MAX_VALUE, Attributes

MAX_DEPTH = 16

_NUMBER_TYPES = (float, int, np.float64, np.float32, np.int64, np.bool_, np.int32, np.float16)
KNOWN_OBJECTS = np.array([*map(id, (list, tuple, np.ndarray, True, False, *_NUMBER_TYPES))])
_LIST, _TUPLE, _ARRAY, _TRUE, _FALSE, _FIRST_NUMBER = range(6)
_FULL, _UNUSUAL = -1, -2
_COLON = ord(":")


class TokenStrings(NamedTuple):
    offsets: Array
    """Token t has the strings from `offsets[t]` to `offsets[t + 1]`."""
    strings: Strings
    values: Array
    vectors: list[Any]
    """Alternating names and arrays, for the dict values that are arrays."""
    vector_tokens: Array


@step
def _append_text(text: int, data: Array, position: int, scratch: Array) -> int:
    source = objects.utf8(text, scratch.ctypes.data)
    if source == 0:
        objects.clear_error()
        return _UNUSUAL
    if position + scratch[0] + 1 + SLACK > len(data):
        return _FULL
    objects.copy_bytes(data.ctypes.data + position, source, scratch[0])
    return int(position + scratch[0])


@step
def _next_item(frame: Array, known: Array) -> bool:
    """Advance a frame (container, position, key, value). A list's items are keys of True."""
    container, kind = frame[0], objects.type_of(frame[0])
    if objects.is_dict(container):
        address, size = np.intp(frame.ctypes.data), frame.itemsize
        return bool(
            objects.dict_next(container, address + size, address + 2 * size, address + 3 * size)
        )
    if kind == known[_LIST] and frame[1] < objects.list_size(container):
        frame[2] = objects.list_item(container, frame[1])
    elif kind == known[_TUPLE] and frame[1] < objects.tuple_size(container):
        frame[2] = objects.tuple_item(container, frame[1])
    elif objects.is_text(container) and frame[1] == 0:
        frame[2] = container
    else:
        return False
    frame[1] += 1
    frame[3] = known[_TRUE]
    return True


@step
def _is_number(kind: int, known: Array) -> bool:
    found = False
    for i in range(_FIRST_NUMBER, len(known)):
        found |= kind == known[i]
    return found


@kernel_with_gil
def walk(
    tokens: int,
    as_rows: bool,
    known: Array,
    frames: Array,
    offsets: Array,
    data: Array,
    ends: Array,
    values: Array,
    vectors: int,
    vector_tokens: Array,
) -> int:
    """Return the number of strings, _FULL, or _UNUSUAL at a type that it does not know."""
    count = n_vectors = ends[0] = offsets[0] = 0
    scratch = frames[MAX_DEPTH]
    for t in range(len(offsets) - 1):
        token = objects.list_item(tokens, t)
        kind = objects.type_of(token)
        is_list = kind == known[_LIST] or kind == known[_TUPLE]
        if not (is_list or (objects.is_text(token) if as_rows else objects.is_dict(token))):
            return _UNUSUAL
        depth = 0
        frames[0, 0], frames[0, 1] = token, 0
        while depth >= 0:
            if not _next_item(frames[depth], known):
                depth -= 1
                continue
            key, value = frames[depth, 2], frames[depth, 3]
            kind = objects.type_of(value)
            if not objects.is_text(key):
                return _UNUSUAL
            if count == len(values) or n_vectors == len(vector_tokens):
                return _FULL
            number, n_parts = 1.0, depth + 1
            if value == known[_TRUE] or value == known[_FALSE]:
                number = 1.0 if value == known[_TRUE] else 0.0
            elif objects.is_text(value):
                n_parts += 1
            elif _is_number(kind, known):
                number = objects.float_value(value)
                if number == -1 and objects.last_error():
                    objects.clear_error()
                    return _UNUSUAL
            elif kind == known[_ARRAY] and depth == 0:
                objects.list_append(vectors, key)
                objects.list_append(vectors, value)
                vector_tokens[n_vectors] = t
                n_vectors += 1
                continue
            elif depth + 1 < MAX_DEPTH and (objects.is_dict(value) or kind == known[_LIST]):
                depth += 1
                frames[depth, 0], frames[depth, 1] = value, 0
                continue
            else:
                return _UNUSUAL
            if not abs(number) <= MAX_VALUE:
                return _UNUSUAL
            position = ends[count]
            for part in range(n_parts):
                text = frames[part, 2] if part <= depth else value
                position = _append_text(text, data, position, scratch)
                if position < 0:
                    return int(position)
                data[position] = _COLON
                position += 1
            values[count] = number
            count += 1
            ends[count] = position - 1
        offsets[t + 1] = count
    return count


def is_moderate(value: Any) -> bool:
    """Whether this is a number that a feature or a weight may be."""
    number: Any = value.item() if isinstance(value, np.generic) else value
    return isinstance(value, Real | np.bool_) and bool(-MAX_VALUE <= number <= MAX_VALUE)


def _plain_text(text: Any) -> str:
    if type(text) is str and text.isascii():
        return text
    if not isinstance(text, str | bytes):
        raise InputError(f"expected a string, not {text!r:.40}")
    try:
        return str(text if isinstance(text, bytes) else text.encode(), "utf-8")
    except UnicodeError:
        raise InputError(f"{text!r:.40} is not valid Unicode") from None


def _plain_value(name: Any, value: Any, depth: int) -> Any:
    """The same value in the types that `walk` reads, or an error that explains why not."""
    if type(value) in (bool, float) and abs(value) <= MAX_VALUE:  # Spares most values the rest.
        return value
    if isinstance(value, str | bytes):
        return _plain_text(value)
    if isinstance(value, Real | np.bool_):
        if not is_moderate(value):
            raise InputError(f"the feature {name!r} is {value!s:.40}, not a number within ±1e15")
        return float(value)
    if depth == MAX_DEPTH:
        raise InputError(f"the feature {name!r} is nested more than {MAX_DEPTH} deep")
    if isinstance(value, Mapping):
        return {_plain_text(key): _plain_value(key, item, depth + 1) for key, item in value.items()}
    if isinstance(value, Set):
        return sorted(map(_plain_text, value))  # A set's own order changes from run to run.
    is_array = hasattr(value, "__array__")
    if is_array and depth == 1:
        return np.asarray(value)
    if isinstance(value, list | tuple) or (is_array and np.ndim(value) == 1):
        if depth and isinstance(next(iter(value), None), Real):
            if depth > 1:
                raise InputError(f"the embedding {name!r} must not be nested in another dict")
            return np.asarray(value, object)
        return [_plain_text(item) for item in value]
    raise InputError(f"the feature {name!r} is {value!r:.40}: use a string, number or array")


def _plain_token(token: Any, as_rows: bool) -> Any:
    if type(token) is dict and not as_rows:
        return _plain_value(None, token, 0)
    is_word = isinstance(token, str | bytes)
    is_row = isinstance(token, list | tuple) or np.ndim(token) == 1
    if as_rows and not (is_word or is_row):
        raise InputError(f"this model reads words or rows of strings, not {token!r:.40}")
    if not as_rows and not (is_row or isinstance(token, Mapping | Set)):
        raise InputError(f"expected a feature dict or a list of attributes, not {token!r:.40}")
    return _plain_value(None, token, 0)


def read_tokens(tokens: list[Any], as_rows: bool) -> TokenStrings:
    """Read words and rows if `as_rows`, or else attribute lists and dicts."""
    capacity = (4 if as_rows else 32) * len(tokens) + 64
    is_plain = False
    frames = np.empty((MAX_DEPTH + 1, 4), np.intp)
    offsets = np.empty(len(tokens) + 1, np.int64)
    while True:
        data, ends = np.empty(32 * capacity, np.uint8), np.empty(capacity + 1, np.int64)
        values, vector_tokens = np.empty(capacity, np.float32), np.empty(capacity, np.int64)
        vectors: list[Any] = []
        count = walk(
            id(tokens),
            as_rows,
            KNOWN_OBJECTS,
            frames,
            offsets,
            data,
            ends,
            values,
            id(vectors),
            vector_tokens,
        )
        if count >= 0:
            strings = Strings.packed(data, ends[: count + 1])
            vector_tokens = vector_tokens[: len(vectors) // 2]
            return TokenStrings(offsets, strings, values[:count], vectors, vector_tokens)
        if count == _FULL:
            capacity *= 4
        elif is_plain:
            raise InputError("these tokens have a form that cannot be read")
        else:
            tokens, is_plain = _plain_tokens(tokens, as_rows), True


def _plain_tokens(tokens: list[Any], as_rows: bool) -> list[Any]:
    plain: list[Any] = []
    try:
        for token in tokens:
            plain.append(_plain_token(token, as_rows))
    except InputError as error:
        error.token = len(plain)
        raise
    return plain


def as_table(sequences: Sequences, n_columns: int, needed: int | None) -> Strings:
    """One or more tokens as (tokens, columns) cells, for a model that is trained on `n_columns`.

    To predict, a row may stop after the `needed` columns, or add its label.
    """
    if isinstance(sequences.content, Strings):
        width = sequences.content.starts.shape[1]
        if needed is not None and width < needed:
            raise InputError(f"the model reads {needed} columns, not {width}", token=0)
        return sequences.content
    if isinstance(sequences.content, Attributes):
        raise InputError("this model reads words or columns, not attributes", token=0)
    read = read_tokens(list(itertools.chain.from_iterable(sequences.content)), as_rows=True)
    widths = read.offsets[1:] - read.offsets[:-1]
    expected = n_columns if needed is None else min(max(needed, int(widths[0])), n_columns + 1)
    if (widths != expected).any():
        token = int(np.argmax(widths != expected))
        raise InputError(f"expected {plural(expected, 'column')}, not {widths[token]}", token=token)
    data, starts, ends = read.strings
    return Strings(data, starts.reshape(-1, expected), ends.reshape(-1, expected))
