"""Colour for the command line. It is laid over a result's plain text, and changes no word."""

import sys
from typing import TextIO

from rich.console import Console
from rich.text import Text

from sizesolver.spelling import printable

_STYLES = (
    (r"\A(?!def )[^\n]+?(?=   \(|$)", "bold"),
    (r"(?<=   )\(.*mode\)$", "dim"),
    (r"^(?:because|and|conflict|note|why|rule|searched|needs|forward|backward)\b:?", "cyan"),
    (r"^-+$", "dim"),
    (r"(?<=   )at \S.*$", "dim"),
    (r"^ *(?:-->|\d* \|)", "blue"),
    (r"(?<= )\^+(?= |$)", "bold red"),
    (r"^(?:error:|no size.*? works|No (?:repair|solution))", "bold red"),
    (r"^(?:ok:|help:|checked:|proved for all)", "green"),
    (r"^(?:warning:|not proved:|checked for)", "yellow"),
)


def show(plain: str, stream: TextIO | None = None, *, colour: bool = True) -> None:
    """Print with colour on a terminal, and as it is in a pipe or under NO_COLOR."""
    stream = stream or sys.stdout
    console = Console(file=stream, soft_wrap=True)
    plain = "\n".join(map(printable, plain.split("\n")))
    plain = plain.encode(console.encoding, "backslashreplace").decode(console.encoding)
    if not colour or console.no_color or not console.is_terminal:
        print(plain, file=stream, flush=True)
        return
    text = Text(plain)
    for pattern, style in _STYLES:
        text.highlight_regex(f"(?m){pattern}", style)
    console.print(text)
