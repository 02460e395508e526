"""Pieces of HTML. A plain `str` is always escaped; only `Html` goes through as it is.

Text keeps the page's own colours, and accents are translucent, so any theme can show it.
"""

from __future__ import annotations

import html
import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from sizesolver.report.latex import latex
from sizesolver.spelling import printable

GOOD, BAD, UNSURE, NEUTRAL = "#2e9e5b", "#e0533d", "#d9a000", "#8888"

_LONGEST_FORMULA = 400


class Html(str):
    __slots__ = ()


def escaped(text: object) -> Html:
    if isinstance(text, Html):
        return text
    # MathJax pairs delimiters only within one run of text, so a span of their own disarms them.
    return Html(re.sub(r"[$\\]", r"<span>\g<0></span>", html.escape(printable(str(text)))))


def joined(parts: Iterable[object], between: str = "") -> Html:
    return Html(escaped(between).join(map(escaped, parts)))


def tag(name: str, *parts: object, style: str = "") -> Html:
    attribute = f' style="{style}"' if style else ""
    return Html(f"<{name}{attribute}>{joined(parts)}</{name}>")


def code(text: object) -> Html:
    return tag("code", text)


def faint(*parts: object) -> Html:
    return tag("span", *parts, style="opacity:0.7")


def preformatted(lines: Iterable[str]) -> Html:
    text = joined(lines, Html("\n"))
    return tag("pre", text, style="margin:0.4em 0;background:none;overflow-x:auto")


def math(formula: str) -> Html:
    source = latex(formula) if len(formula) <= _LONGEST_FORMULA else None
    return escaped(formula) if source is None else Html(f"${html.escape(printable(source))}$")


def with_marks(text: str, marks: Mapping[str, Html]) -> Html:
    """`text`, with each key of `marks` in it shown as its value."""
    keys = sorted(filter(None, marks), key=len, reverse=True)
    pieces = re.split(f"({'|'.join(map(re.escape, keys))})", text) if keys else [text]
    return joined(marks.get(piece, piece) for piece in pieces)


def line(*parts: object) -> Html:
    return tag("div", *parts, style="margin:0.3em 0")


def labelled(label: str, *parts: object) -> Html:
    return line(faint(label), " ", *parts)


def table(
    header: Sequence[object], rows: Iterable[Sequence[object]], right: Collection[int] = ()
) -> Html:
    """`right` holds the columns of numbers."""

    def row(kind: str, cells: Sequence[object]) -> Html:
        sides = ("right" if index in right else "left" for index in range(len(cells)))
        styles = (f"text-align:{side};padding:0.25em 0.8em" for side in sides)
        return tag("tr", *(tag(kind, c, style=s) for c, s in zip(cells, styles, strict=True)))

    head = tag("thead", row("th", header)) if header else ""
    body = tag("tbody", *(row("td", cells) for cells in rows))
    return tag("table", head, body, style="margin:0.5em 0;border-collapse:collapse;color:inherit")


def card(accent: str, *parts: object) -> str:
    return str(tag("div", *parts, style=f"border-left:3px solid {accent};padding:0.1em 0.9em"))
