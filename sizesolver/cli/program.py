"""How the program ends: status 1 means "no", so no accident may end with it."""

import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

import click

from sizesolver.cli.streams import discard, write_error, write_json
from sizesolver.errors import InputError

INTERRUPTED = 130
WHOLE_PROCESS = object()  # the context's `obj`, unless Python code called the command line


class Program(click.Group):
    def main(self, args: Sequence[str] | None = None, *more: Any, **options: Any) -> NoReturn:  # type: ignore[override]
        if args is None and sys.stdout is not None and sys.stdout is sys.__stdout__:
            options["obj"] = WHOLE_PROCESS
        options["standalone_mode"] = False
        try:
            status: Any = super().main(args, *more, **options)
        except (click.Abort, KeyboardInterrupt):
            status = INTERRUPTED
        except click.ClickException as error:
            status = error.exit_code
            self._refuse(error, sys.argv[1:] if args is None else args)
        except OSError as error:  # from --help or --version, on a full disk
            status = InputError.exit_status
            discard(sys.stdout)
            write_error(error)
        sys.exit(status)

    def _refuse(self, error: click.ClickException, words: Sequence[str]) -> None:
        try:
            error.show()
        except OSError:
            discard(sys.stderr)
        if "--json" in words:
            command = next((word for word in words if word in self.commands), None)
            with suppress(InputError):
                write_json(command, {"error": error.format_message()}, sys.stdout)


@contextmanager
def interruptible() -> Iterator[None]:
    """After Ctrl-C the block ends in KeyboardInterrupt, even if code in it catches everything."""
    usual = signal.default_int_handler
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or signal.getsignal(signal.SIGINT) is not usual:
        yield
        return
    interrupted = False

    def remember(*_: object) -> None:
        nonlocal interrupted
        interrupted = True
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, remember)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
        if interrupted:
            raise KeyboardInterrupt
