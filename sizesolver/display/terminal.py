"""Colour for the command line. It is laid over a result's plain text, which it never changes."""

import click
from rich.console import Console
from rich.text import Text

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


def show(plain: str, *, err: bool = False) -> None:
    """Print with colour on a terminal, and as it is in a pipe or under NO_COLOR."""
    console = Console(stderr=err, soft_wrap=True)
    if console.no_color or not console.is_terminal:
        click.echo(plain, err=err)
        return
    text = Text(plain)
    for pattern, style in _STYLES:
        text.highlight_regex(f"(?m){pattern}", style)
    console.print(text)
