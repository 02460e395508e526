"""What the commands share: their arguments, and how a result or an error is shown."""

import gc
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from functools import partial, wraps
from typing import Any

import click

import sizesolver
from sizesolver.budget import Budget
from sizesolver.cli.program import WHOLE_PROCESS, interruptible
from sizesolver.cli.streams import claim_stdout, write, write_error, write_json
from sizesolver.errors import SizeSolverError
from sizesolver.ir.call_syntax import parse_assignment, parse_call
from sizesolver.report.pieces import Report

Command = Callable[..., Any]

_OBJECTS_BETWEEN_COLLECTIONS = 100_000

amount_option = partial(click.option, type=float, show_default=True)
repeated_option = partial(click.option, multiple=True)
megabytes_option = amount_option(
    "--megabytes", default=Budget.megabytes, help="Memory for one real run."
)
where_option = repeated_option(
    "--where",
    metavar="EXPR",
    help='A condition, such as "H <= 1024" or "layer4.shape[2] >= 7". Repeat for several.',
)
optimizer_option = click.option(
    "--optimizer",
    metavar="NAME",
    help="Count the state of adam, adamw or momentum in the memory. Implies --train.",
)


def model_command(answer: Callable[..., tuple[Any, ...]]) -> Command:
    """Add MODEL, -i, --arg, --train and --json to a function that gives a result and a status.

    The function gets `model`, the parsed `shapes` and `train`. Its result has `to_dict()`
    and `_report()`. Functions that it returns after the status are called once that is printed.
    """

    @click.argument("model")
    @repeated_option(
        "-i",
        "--input",
        "shapes",
        metavar="SHAPE",
        help="The shape of one input, such as 1,3,H,W or batch[ids]:1,L:long. Repeat for several.",
    )
    @repeated_option(
        "--arg",
        "assignments",
        metavar="NAME=VALUE",
        help="Another argument: return_dict=False, or num_frames=T to solve for an int.",
    )
    @click.option("--train", is_flag=True, help="Put the model in training mode, not eval.")
    @click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
    @wraps(answer)
    def command(
        shapes: tuple[str, ...], assignments: tuple[str, ...], as_json: bool, **options: Any
    ) -> None:
        context = click.get_current_context()
        name = context.command.name
        stdout = claim_stdout() if context.obj is WHOLE_PROCESS else sys.stdout
        printed = False
        try:
            with _working():
                kwargs = dict(parse_assignment(text, shapes) for text in assignments)
                if shapes:
                    options["shapes"] = parse_call(shapes, kwargs)
                else:  # a file may give them
                    options |= {"shapes": (), "kwargs": kwargs}
                result, status, *afterwards = answer(**options)
                shown = result.to_dict() if as_json else result._report()
            printed = True
            if as_json:
                write_json(name, shown, stdout)
            else:
                write(shown, stdout)
            with _working():
                for action in afterwards:
                    action()
        except SizeSolverError as error:
            write_error(error)
            for note in getattr(error, "__notes__", ()):
                with suppress(SizeSolverError):
                    write(Report(note.splitlines()), sys.stderr)
            if as_json and not printed:
                with suppress(SizeSolverError):
                    write_json(name, {"error": str(error)}, stdout)
            status = error.exit_status
        sys.exit(status)

    return command


def verb(name: str) -> Command:
    """A function of the library, whose first use imports torch.

    Torch's objects live as long as the process. The collector would walk them several times, up
    to the exit, and take longer over that than most questions do.
    """
    if click.get_current_context().obj is not WHOLE_PROCESS:
        return getattr(sizesolver, name)  # type: ignore[no-any-return]
    gc.set_threshold(0)
    function: Command = getattr(sizesolver, name)
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    return function


@contextmanager
def _working() -> Iterator[None]:
    """Around all that may run the model's code."""
    with interruptible(), redirect_stdout(sys.stderr), warnings.catch_warnings(action="ignore"):
        yield


def budget_options(command: Command) -> Command:
    """Add --seconds, --megabytes and --up-to, which the function gets as one `budget`."""

    @amount_option(
        "--seconds",
        default=Budget.seconds,
        help="Time for validation, and for checking size by size where there is no proof.",
    )
    @megabytes_option
    @click.option(
        "--up-to",
        type=int,
        metavar="N",
        help="Where there is no proof, check sizes up to N, not just the ordinary and the quick.",
    )
    @wraps(command)
    def with_budget(seconds: float, megabytes: float, up_to: int | None, **options: Any) -> Any:
        return command(budget=Budget(seconds=seconds, megabytes=megabytes, up_to=up_to), **options)

    return with_budget
