"""The template language of CRF++ and Wapiti, parsed."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from crfkit.errors import InputError
from crfkit.features import transforms

MAX_CHARACTERS = 1 << 20
MAX_OFFSET = 1000

_MACRO = re.compile(
    r"""%(?P<command>[xtmpscf]) \[ \s* (?P<absolute>@?) (?P<row>[-+]?\d{1,9}) \s*,
        \s* (?P<column>\d{1,9}) \s*
        (?: , \s* (?: "(?P<pattern>(?:[^"\\]|\\.)*)" | (?P<size>\d{1,9}) ) \s* )? \]""",
    re.VERBOSE | re.IGNORECASE,
)
_COMMENT = re.compile(r"\s#")
_ARGUMENTS = {
    "x": None,
    "c": None,
    "f": None,
    "t": "pattern",
    "m": "pattern",
    "p": "size",
    "s": "size",
}


class View(NamedTuple):
    """A column, seen through a command such as `%X` or `%m`."""

    column: int
    command: str
    argument: str

    @property
    def transform(self) -> Callable[[list[str]], list[str]]:
        return transforms.for_command(self.command, self.argument)


class Macro(NamedTuple):
    view: View
    row: int
    absolute: bool


class Line(NamedTuple):
    """An attribute's name is literals[0] + macros[0] + literals[1] + ... + literals[-1]."""

    number: int
    literals: tuple[str, ...]
    macros: tuple[Macro, ...]


class Dialect(NamedTuple):
    """Whose rules a template follows. Another tool's lines are taken exactly as they stand."""

    tool: str = "crfkit"
    encoding: str = "utf-8"
    """Of the bytes that Wapiti's patterns match, and that name its attributes."""


@dataclass(frozen=True)
class Template:
    text: str
    origin: str
    state_lines: tuple[Line, ...]
    edge_lines: tuple[Line, ...]
    """The B and * lines that read the input."""
    plain_edges: tuple[str, ...]
    """The B and * lines without macros, which ask for plain label transitions."""
    dialect: Dialect

    @functools.cached_property
    def n_columns(self) -> int:
        """How many columns a token needs."""
        lines = self.state_lines + self.edge_lines
        return 1 + max((macro.view.column for line in lines for macro in line.macros), default=0)

    @functools.cached_property
    def counted_views(self) -> list[View]:
        """The views of %f, which need a lexicon."""
        views = {m.view for line in self.state_lines + self.edge_lines for m in line.macros}
        return sorted(view for view in views if view.command in "fF")

    def check_columns(self, available: int) -> None:
        for line in sorted(self.state_lines + self.edge_lines, key=lambda line: line.number):
            for macro in line.macros:
                if macro.view.column >= available:
                    raise InputError(
                        f"{self.origin}:{line.number}: there is no column {macro.view.column}: "
                        f"a template numbers the feature columns, here from 0 to {available - 1}"
                    )


def _parse_macro(text: str, position: int) -> tuple[Macro, int]:
    match = _MACRO.match(text, position)
    given = match and next((name for name in ("pattern", "size") if match[name] is not None), None)
    if not match or given != _ARGUMENTS.get(match["command"].lower(), ""):
        raise InputError(
            f"cannot read the macro at {text[position:]!r:.40}: "
            'the forms are %x[row,column], %t[row,column,"pattern"] and %m, %p, %s, %c, %f alike'
        )
    if abs(int(match["row"])) > MAX_OFFSET:
        raise InputError(f"a macro can look at most {MAX_OFFSET} rows away")
    view = View(int(match["column"]), match["command"], match[given] if given else "")
    transforms.for_command(view.command, view.argument)  # A bad pattern fails here, with its line.
    return Macro(view, int(match["row"]), bool(match["absolute"])), match.end()


def _parse_line(number: int, text: str, has_comments: bool) -> Line:
    if text[0] not in "UuBb*":
        raise InputError(f"a template line starts with U, B, * or #, not {text!r:.40}")
    literals: list[str] = []
    macros: list[Macro] = []
    position = 0
    while True:
        literal = text[position:].partition("%")[0]
        position += len(literal)
        comment = has_comments and _COMMENT.search(literal)
        if comment or position == len(text):
            literals.append(literal[: comment.start()].rstrip() if comment else literal)
            return Line(number, tuple(literals), tuple(macros))
        macro, position = _parse_macro(text, position)
        literals.append(literal)
        macros.append(macro)


@functools.lru_cache(maxsize=8)  # It takes as long as fitting a few sentences.
def parse_template(text: str, origin: str = "template", dialect: Dialect | None = None) -> Template:
    """Parse a template. `origin` names it in errors."""
    states, edges, plain_edges, sources = [], [], [], text.split("\n")
    dialect = dialect or Dialect()
    if is_own := dialect.tool == "crfkit":
        sources = list(map(str.strip, re.split(r"\r\n|\r|\n", text.removeprefix("\ufeff"))))
    for number, source in enumerate(sources, 1):
        if not source or source.startswith("#"):
            continue
        try:
            line = _parse_line(number, source, is_own)
            if not is_own and any(m.view.command not in "xtmXTM" for m in line.macros):
                raise InputError(f"{dialect.tool} has no such macro")
        except InputError as error:
            raise InputError(f"{origin}:{number}: {error}") from None
        if source[0] in "Uu*":
            states.append(line)
        if source[0] in "Bb*":
            if line.macros:
                edges.append(line)
            else:
                plain_edges.append(line.literals[0])
    if not any(line.macros for line in states + edges):
        raise InputError(f"{origin}: no line reads the input, as U00:%x[0,0] would")
    return Template(text, origin, tuple(states), tuple(edges), tuple(plain_edges), dialect)
