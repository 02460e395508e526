"""`sizesolver run`"""

import builtins
import io
import pkgutil
import runpy
import signal
import sys
from contextlib import redirect_stdout, suppress
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType, TracebackType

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
            _run_as_main(script, is_module)
        except (Exception, KeyboardInterrupt) as error:
            error.__traceback__ = _from_the_script(error.__traceback__)
            sys.excepthook(type(error), error, error.__traceback__)
            _explain(error)
            sys.exit(128 + signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1)


def _run_as_main(script: str, is_module: bool) -> None:
    """The script stays `__main__` for exit hooks and late threads, which `run_path` would undo."""
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main)["__builtins__"] = builtins
    run_module = runpy._run_module_as_main  # type: ignore[attr-defined]  # as Python itself does
    path = str(Path(script).absolute())
    if is_module:
        run_module(script)
    elif pkgutil.get_importer(path) is not None:  # a folder or a zip file
        sys.path[0] = path
        run_module("__main__", alter_argv=False)
    else:
        vars(main).update(__file__=path, __loader__=SourceFileLoader("__main__", path))
        content = Path(path).read_bytes()
        code = pkgutil.read_code(io.BytesIO(content))
        exec(code or compile(content, path, "exec", dont_inherit=True), vars(main))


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
