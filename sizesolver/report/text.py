"""A report laid out in lines, for plain text and for the terminal."""

from collections.abc import Iterable, Iterator, Sequence

from rich.cells import cell_len

from sizesolver.report.pieces import Excerpt, Labelled, Phrase, Piece, Report, Table
from sizesolver.spelling import printable


def as_text(report: Report) -> str:
    return "\n".join(map(printable, lines(report.pieces, report.margin)))


def lines(pieces: Iterable[Piece], margin: int = 0) -> Iterator[str]:
    for piece in pieces:
        match piece:
            case Labelled(label, body):
                for index, line in enumerate(lines(body)):
                    word = "" if index else label
                    yield Phrase(Phrase(word, style="label"), " " * (margin - len(word)), line)
            case Table():
                yield from piece.sentences or (_columns(piece) if piece.rows else [])
            case Excerpt():
                yield from piece.lines
            case _:
                yield piece


def _columns(table: Table) -> list[str]:
    rows = table.rows if table.gaps else [table.header, *table.rows]
    gaps = table.gaps or ["", *["  "] * len(table.header)]
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]

    def aligned(row: Sequence[str]) -> str:
        parts = []
        for index, cell in enumerate(row):
            space = " " * (widths[index] - _width(cell))
            parts += [gaps[index], *((space, cell) if index in table.right else (cell, space))]
        while parts and not parts[-1].strip():
            parts.pop()
        return Phrase(*parts)

    found = list(map(aligned, rows))
    if not table.gaps:
        found.insert(1, Phrase("-" * (sum(widths) + 2 * len(widths) - 2), style="faint"))
    return found


def _width(cell: str) -> int:
    return cell_len(printable(cell))
