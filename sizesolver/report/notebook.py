"""A report as HTML. Text keeps the page's own colours, so that any theme can show it."""

import re
from collections.abc import Sequence
from html import escape

from sizesolver.algebra.expr import Node
from sizesolver.algebra.printing import latex
from sizesolver.report.pieces import Excerpt, Labelled, Phrase, Piece, Report, Table
from sizesolver.spelling import printable

_LONGEST_FORMULA = 400
_ACCENTS = {"good": "#2e9e5b", "bad": "#e0533d", "unsure": "#d9a000"}
_TAGS = {"strong": "strong", "bad": "strong", "code": "code"}


def as_html(report: Report) -> str:
    border = f"border-left:3px solid {_ACCENTS.get(report.tone, '#8888')}"
    return _tag("div", *map(_block, report.pieces), css=f"{border};padding:0.1em 0.9em")


def _block(piece: Piece) -> str:
    match piece:
        case Labelled(label, body) if body:
            word = _tag("div", _inline(label), css="margin:0.3em 0;min-width:4.5em;opacity:0.7")
            return _tag("div", word, " ", _tag("div", *map(_block, body)), css="display:flex")
        case Table(rows=[]):
            return "".join(map(_block, piece.sentences))
        case Table(header=header, rows=rows):
            head = _tag("thead", _row("th", header, piece)) if header else ""
            cells = _tag("tbody", *(_row("td", row, piece) for row in rows))
            css = "margin:0.3em 0;border-collapse:collapse;color:inherit"
            return _tag("table", head, cells, css=css) + _block(piece.caption)
        case Excerpt(lines) if lines:
            css = "margin:0.4em 0;background:none;overflow-x:auto"
            return _tag("pre", "\n".join(map(_inline, lines)), css=css)
        case str() if piece:
            return _tag("div", _inline(piece), css="margin:0.3em 0")
    return ""


def _row(kind: str, cells: Sequence[str], table: Table) -> str:
    css = "padding:0.25em 0.8em;white-space:pre-wrap;text-align:"
    sides = ("right" if index in table.right else "left" for index in range(len(cells)))
    pairs = zip(cells, sides, strict=True)
    return _tag("tr", *(_tag(kind, _inline(cell), css=css + side) for cell, side in pairs))


def _inline(part: object) -> str:
    if isinstance(part, Phrase):
        inner = "".join(map(_inline, part.parts))
        if part.style in ("faint", "label"):
            return _tag("span", inner, css="opacity:0.7")
        return _tag(_TAGS[part.style], inner) if part.style in _TAGS else inner
    text = printable(str(part))
    if isinstance(part, Node) and len(text) <= _LONGEST_FORMULA:
        return f"${escape(latex(part))}$"
    # MathJax pairs delimiters only within one run of text, so a span of their own disarms them.
    return re.sub(r"[$\\]", r"<span>\g<0></span>", escape(text))


def _tag(name: str, *html: str, css: str = "") -> str:
    attribute = f' style="{css}"' if css else ""
    return f"<{name}{attribute}>{''.join(html)}</{name}>"
