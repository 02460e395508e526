"""Pieces of error messages about what the user typed."""

import difflib
from collections.abc import Iterable


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """The end of a message that offers the closest choice, or nothing if none is close."""
    by_lower_case = {choice.lower(): choice for choice in sorted(choices)}
    close = difflib.get_close_matches(word[:100].lower(), by_lower_case, n=1, cutoff=0.7)
    return f"; did you mean {printable(by_lower_case[close[0]])}?" if close else ""


def one_line(text: object, width: int = 200) -> str:
    """Text without line breaks or control characters, cut to the width."""
    line = printable(" ".join(str(text).split()))
    return line if len(line) <= width else line[: width - 3] + "..."


def printable(text: str) -> str:
    """Text in which no line break or control character can act."""
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def quoted(text: object) -> str:
    """A short quotation of the user's text."""
    return repr(one_line(text, 60))
