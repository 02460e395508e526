"""Keeping stdout for the result, and writing to streams that may fail."""

import json
import os
import sys
from contextlib import suppress
from typing import Any, TextIO

from sizesolver.errors import InputError
from sizesolver.report.pieces import Phrase, Report

JSON_VERSION = 1


def claim_stdout() -> TextIO:
    """The only way to stdout from now on: child processes, C code and exit hooks reach stderr."""
    sys.stdout.flush()
    stream = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding)
    if sys.__stderr__ is None:
        discard(sys.stdout)
    else:
        os.dup2(2, 1)
    return stream


def discard(stream: TextIO) -> None:
    """Send all that follows nowhere, or Python's last flush of a failed stream fails again."""
    with suppress(OSError, ValueError), open(os.devnull, "w") as nowhere:  # noqa: PTH123
        os.dup2(nowhere.fileno(), stream.fileno())


def write(report: Report, stream: TextIO | None) -> None:
    """Print a result. It is no error if the reader has left, as `head` does."""
    from sizesolver.report.terminal import show

    if stream is None:
        return
    try:
        show(report, stream)
    except OSError as error:
        discard(stream)
        if not isinstance(error, BrokenPipeError):
            raise InputError(f"cannot write the result: {error.strerror}") from None


def write_json(command: str | None, fields: dict[str, Any], stream: TextIO | None) -> None:
    write(Report([json.dumps({"version": JSON_VERSION, "command": command} | fields)]), stream)


def write_error(message: object) -> None:
    with suppress(InputError):  # there is nowhere left to say so
        write(Report([Phrase(Phrase("error:", style="bad"), f" {message}")]), sys.stderr)
