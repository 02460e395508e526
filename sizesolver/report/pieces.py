"""What a report is made of. Its text is raw: only the renderers escape it."""

from collections.abc import Collection, Iterable, Sequence
from typing import Literal, NamedTuple, Self

from sizesolver.algebra.printing import formula

Style = Literal["plain", "strong", "faint", "label", "code", "margin", "good", "bad", "unsure"]


class Phrase(str):
    """Plain text that remembers its parts: words, formulas as expressions, and other phrases."""

    parts: tuple[object, ...]
    style: Style

    def __new__(cls, *parts: object, style: Style = "plain") -> Self:
        phrase = super().__new__(cls, "".join(map(formula, parts)))
        phrase.parts, phrase.style = parts, style
        return phrase


class Table(NamedTuple):
    """As text it is its `sentences`, if it has any, and else its rows in columns."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    right: Collection[int] = ()  # the columns of numbers
    gaps: Sequence[str] = ()  # text before each column; a table with gaps needs no header as text
    sentences: Sequence[str] = ()
    caption: str = ""  # what the sentences say and the rows do not


class Labelled(NamedTuple):
    """Lines or a table beside a word in the margin, such as `note`."""

    label: str
    body: Sequence[str | Table]


class Excerpt(NamedTuple):
    """Source code, and the lines that point into it."""

    lines: Sequence[str]


Piece = str | Table | Labelled | Excerpt


class Report(NamedTuple):
    pieces: Sequence[Piece]
    tone: Style = "plain"  # good, bad or unsure, where there is a verdict
    margin: int = 9  # the columns that labels take


def joined(between: str, parts: Iterable[object]) -> Phrase:
    return Phrase(*[each for part in parts for each in (between, part)][1:])


def headline(claim: str, context: str = "", style: Style = "strong") -> Phrase:
    return Phrase(Phrase(claim, style=style), context and Phrase(f"   ({context})", style="faint"))
