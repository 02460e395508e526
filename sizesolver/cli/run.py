"""`sizesolver run`"""

import runpy
import signal
import sys
from contextlib import redirect_stdout, suppress
from pathlib import Path
from types import TracebackType

import click

from sizesolver.cli.streams import write
from sizesolver.errors import InputError
from sizesolver.report.pieces import Report


@click.command(context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})
@click.option("-m", "is_module", is_flag=True, help="SCRIPT is a module, as in python -m.")
@click.argument("script")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def run(is_module: bool, script: str, arguments: tuple[str, ...]) -> None:
    """Run a script as Python would, and explain a size error that it dies of.

    The report follows the traceback, on stderr. The exit status and stdout are the script's.

    \b
    Examples:
      sizesolver run train.py --size 64
      sizesolver run -m package.train
    """
    from sizesolver.commands.explain.recording import RECORDER

    if not is_module and not Path(script).exists():
        raise click.UsageError(f"no such file: {script}")
    sys.argv = [script, *arguments]
    sys.path[:1] = [str(Path.cwd() if is_module else Path(script).resolve().parent)]
    with RECORDER.recording():
        try:
            if is_module:
                runpy.run_module(script, run_name="__main__", alter_sys=True)
            else:
                runpy.run_path(script, run_name="__main__")
        except (Exception, KeyboardInterrupt) as error:
            error.__traceback__ = _from_the_script(error.__traceback__)
            sys.excepthook(type(error), error, error.__traceback__)
            _explain(error)
            sys.exit(128 + signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1)


def _from_the_script(entry: TracebackType | None) -> TracebackType | None:
    while entry and entry.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
        entry = entry.tb_next
    return entry


def _explain(error: BaseException) -> None:
    from sizesolver.commands.explain.explain import diagnosis_of

    with redirect_stdout(sys.stderr):  # the model may print as it is checked
        diagnosis = diagnosis_of(error)
    if diagnosis is not None:
        with suppress(InputError):
            write(Report(["", "sizesolver:"]), sys.stderr)
            write(diagnosis._report(), sys.stderr)
