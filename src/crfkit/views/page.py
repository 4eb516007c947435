"""Tables that show alike in a terminal, in a notebook and on a page of their own.

Every string that comes from a user passes through `printable`, and in HTML through `escape`.
"""

import html
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from crfkit.formats.outputs import atomic_output

_LONGEST = 80
_STYLE = """
.crfkit{font:14px/1.45 system-ui,sans-serif;color:#1c2430;background:#fff;padding:1em 1.5em}
.crfkit h1{font-size:1.4em;margin:0}.crfkit h2{font-size:1.15em;margin:1.6em 0 .3em}
.crfkit h3{font-size:1em;margin:0 0 .2em}.crfkit p{margin:.2em 0 .6em;color:#556}
.crfkit table{border-collapse:collapse;font-variant-numeric:tabular-nums;margin:0;color:inherit}
.crfkit tr{background:none!important}
.crfkit td,.crfkit th{padding:1px 8px;text-align:right;white-space:pre;unicode-bidi:isolate}
.crfkit td:first-child,.crfkit th:first-child{text-align:left}
.crfkit .wide{overflow-x:auto}.crfkit .cards{display:flex;flex-wrap:wrap;gap:1em 2em}
.crfkit .map td,.crfkit .map th{padding:1px 4px;font-size:11px;border:1px solid #eef0f3}
.crfkit .map thead th+th{writing-mode:vertical-rl;text-align:right}
.crfkit summary{cursor:pointer}.crfkit details>div{margin:.4em 0 1em 1.2em}
.crfkit svg{max-width:100%;font-size:12px}
"""
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def printable(value: Any, longest: int = _LONGEST) -> str:
    """With control characters spelled out, so that none reaches a terminal."""
    text = str(value)
    text = text if len(text) <= longest else text[: longest - 1] + "…"
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def escape(value: Any, longest: int = _LONGEST) -> str:
    return html.escape(printable(value, longest))


class Part(Protocol):
    def text(self) -> str: ...

    def html(self) -> str: ...


@dataclass
class Table:
    header: Sequence[Any]
    rows: Sequence[Sequence[Any]]
    shades: Sequence[Sequence[float]] = ()
    """From -1 to 1, for each cell after a row's first: red for below 0, and blue for above."""
    is_map: bool = False

    def text(self) -> str:
        from rich.cells import cell_len

        lines = [list(map(printable, row)) for row in (self.header, *self.rows) if row]
        widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]

        def aligned(row: list[str]) -> str:
            gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
            return "  ".join([row[0] + gaps[0], *map(str.__add__, gaps[1:], row[1:])]).rstrip()

        return "\n".join(map(aligned, lines))

    def html(self) -> str:
        def cell(row: int, column: int, value: Any) -> str:
            shade = self.shades[row][column - 1] if len(self.shades) and column else 0
            colour = f"rgba({'37,110,220' if shade > 0 else '225,80,50'},{0.6 * abs(shade):.2f})"
            style = f' style="background:{colour}"' if shade else ""
            tag = "th" if self.is_map and not column else "td"
            return f"<{tag}{style}>{escape(value)}</{tag}>"

        head = "".join(f"<th>{escape(name)}</th>" for name in self.header)
        body = "".join(
            f"<tr>{''.join(cell(i, j, value) for j, value in enumerate(row))}</tr>"
            for i, row in enumerate(self.rows)
        )
        kind = ' class="map"' if self.is_map else ""
        return f'<div class="wide"><table{kind}><thead><tr>{head}</tr></thead>{body}</table></div>'


@dataclass
class Cards:
    """Small titled tables, side by side."""

    tables: list[tuple[Any, Table]]

    def text(self) -> str:
        return "\n\n".join(f"{printable(name)}\n{table.text()}" for name, table in self.tables)

    def html(self) -> str:
        cards = (f"<div><h3>{escape(name)}</h3>{table.html()}</div>" for name, table in self.tables)
        return f'<div class="cards">{"".join(cards)}</div>'


@dataclass
class Either:
    """A picture for a page, and what stands for it in a terminal."""

    in_text: Part | None
    in_html: Part

    def text(self) -> str:
        return self.in_text.text() if self.in_text else ""

    def html(self) -> str:
        return self.in_html.html()


@dataclass
class Section:
    title: str
    note: str
    parts: list[Part]
    is_folded: bool = False

    def text(self) -> str:
        lines = [printable(self.title, 400), printable(self.note, 1000)]
        return "\n\n".join(
            filter(None, ["\n".join(filter(None, lines)), *(p.text() for p in self.parts)])
        )

    def html(self, heading: str = "h2") -> str:
        title, note = escape(self.title, 400), f"<p>{escape(self.note, 1000)}</p>"
        body = note + "".join(part.html() for part in self.parts)
        if self.is_folded:
            return f"<details><summary>{title}</summary><div>{body}</div></details>"
        return f"<{heading}>{title}</{heading}>{body}"


@dataclass(repr=False)
class View:
    """Print it, leave it last in a notebook's cell, or `save` it as a web page."""

    content: Section = field(kw_only=True)

    def __repr__(self) -> str:
        return self.content.text()

    def _repr_html_(self) -> str:
        return f'<style>{_STYLE}</style><div class="crfkit">{self.content.html("h1")}</div>'

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it as one web page."""
        with atomic_output(Path(path)) as stream:
            stream.write(self.page().encode())

    def page(self) -> str:
        """One self-contained page, which has no script and fetches nothing."""
        return (
            '<!doctype html><html lang="en"><meta charset="utf-8">'
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
            '<meta name="viewport" content="width=device-width,initial-scale=1">'
            f"<title>{escape(self.content.title)}</title>{self._repr_html_()}</html>\n"
        )
