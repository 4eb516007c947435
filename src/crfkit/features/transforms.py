"""What a template's commands do to a column's values. Each runs once a distinct value."""

import functools
import itertools
import re
import unicodedata
from collections.abc import Callable

import regex

from crfkit.errors import InputError

type Transform = Callable[[list[str]], list[str]]

# Wapiti's classes, widened from ASCII to all scripts.
_CLASSES = {
    "a": r"\p{L}",
    "d": r"\p{Nd}",
    "l": r"\p{Ll}",
    "p": r"\p{P}\p{S}",
    "s": r"\s",
    "u": r"\p{Lu}",
    "w": r"\p{L}\p{Nd}",
}
_ASCII_CLASSES = {
    "a": "A-Za-z",
    "d": "0-9",
    "l": "a-z",
    "p": r"!-/:-@\[-`{-~",
    "s": r"\t-\r ",
    "u": "A-Z",
    "w": "A-Za-z0-9",
}
_ATOM = re.compile(r"(\\.|[^*?\\])([*?]?)", re.DOTALL)


def _translate(pattern: str, classes: dict[str, str]) -> str:
    """Translate Wapiti's dialect, where only . * ? ^ $ and \\ are special and * is lazy."""
    position = int(pattern.startswith("^"))
    translated = r"\A" * position
    while position < len(pattern):
        if pattern[position:] == "$":
            translated += r"\Z"
            break
        match = _ATOM.match(pattern, position)
        if not match:
            raise InputError(f"in the pattern {pattern!r}, {pattern[position]} repeats nothing")
        atom, repeat = match.groups()
        if len(atom) == 2 and atom[1].lower() in classes:
            translated += f"[{'^' * atom[1].isupper()}{classes[atom[1].lower()]}]"
        else:
            translated += "." if atom == "." else regex.escape(atom[-1])
        translated += "*?" if repeat == "*" else repeat
        position = match.end()
    return translated


class _CharacterClasses(dict[int, str]):
    """A table for `str.translate`, filled as characters turn up."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        category = unicodedata.category(character)
        if category[0] == "N" or character.isnumeric():
            kind = "0" if category[0] == "N" else "n"
        elif category[0] == "L":
            kind = {"Lu": "A", "Lt": "A", "Ll": "a"}.get(category, "h")
        else:
            kind = {"M": "", "S": character if code < 128 else "s"}.get(category[0], character)
        self[code] = kind
        return kind


_CHARACTER_CLASSES = _CharacterClasses()


def _shapes(values: list[str]) -> list[str]:
    """Each run of one class of character as one symbol: "McCoy's" is "AaAa'a"."""
    classes = [value.translate(_CHARACTER_CLASSES) for value in values]
    shapes = {runs: "".join([kind for kind, _ in itertools.groupby(runs)]) for runs in set(classes)}
    return [shapes[runs] for runs in classes]


@functools.lru_cache(maxsize=1024)
def for_command(command: str, argument: str) -> Transform:
    """The transform of a macro. A capital command gives its result in lower case."""
    if command.isupper():
        inner = for_command(command.lower(), argument)
        return lambda values: [value.lower() for value in inner(values)]
    if command in "xf":  # %f then looks the value up in the lexicon.
        return lambda values: values
    if command == "c":
        return _shapes
    if command in "ps":
        size = int(argument)
        if size == 0:
            raise InputError("a prefix or suffix needs at least one character")
        part = slice(size) if command == "p" else slice(-size, None)
        return lambda values: [value[part] for value in values]
    search = regex.compile(_translate(argument, _CLASSES), regex.DOTALL).search
    if command == "t":
        return lambda values: ["true" if match else "false" for match in map(search, values)]
    return lambda values: [match[0] if match else "" for match in map(search, values)]


@functools.lru_cache(maxsize=1024)
def as_wapiti(command: str, argument: bytes) -> Callable[[bytes], bytes]:
    """The transform of %x, %t or %m as Wapiti itself has it: on bytes, with ASCII's classes."""
    if command.isupper():
        inner = as_wapiti(command.lower(), argument)
        return lambda value: inner(value).lower()
    if command == "x":
        return lambda value: value
    pattern = _translate(argument.decode("latin-1"), _ASCII_CLASSES).encode("latin-1")
    search = re.compile(pattern, re.DOTALL).search
    if command == "t":
        return lambda value: b"true" if search(value) else b"false"
    return lambda value: match[0] if (match := search(value)) else b""
