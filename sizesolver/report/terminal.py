"""Colour and progress bars. Import this late, since rich's console is slow to import."""

import random
from typing import TextIO

from sizesolver.report.pieces import Phrase, Report
from sizesolver.report.text import as_text, lines
from sizesolver.spelling import printable

_generator = random.getstate()
try:  # rich draws from the caller's generator as it is imported
    from rich.console import Console
    from rich.progress import Progress
    from rich.text import Text
finally:
    random.setstate(_generator)

_COLOURS = {
    "strong": "bold",
    "faint": "dim",
    "label": "cyan",
    "margin": "blue",
    "good": "green",
    "bad": "bold red",
    "unsure": "yellow",
}


def coloured(report: Report, encoding: str = "utf-8") -> Text:
    def styled(part: object) -> Text:
        if isinstance(part, Phrase):
            return Text.assemble(*map(styled, part.parts), style=_COLOURS.get(part.style, ""))
        return Text(_encodable(printable(str(part)), encoding))

    return Text("\n").join(map(styled, lines(report.pieces, report.margin)))


def show(report: Report, stream: TextIO) -> None:
    """Print with colour on a terminal, and as plain text in a pipe or under NO_COLOR."""
    console = Console(file=stream, soft_wrap=True)
    if console.no_color or not console.is_terminal:
        print(_encodable(as_text(report), console.encoding), file=stream, flush=True)
    else:
        console.print(coloured(report, console.encoding))


def _encodable(text: str, encoding: str) -> str:
    return text.encode(encoding, "backslashreplace").decode(encoding)


def progress_bar() -> Progress:
    console = Console(stderr=True)
    hidden = console.is_jupyter or not console.is_terminal  # Jupyter would need ipywidgets
    return Progress(console=console, transient=True, redirect_stdout=False, disable=hidden)
