"""What the commands share: their arguments, and how a result or an error is shown."""

import json
import sys
import warnings
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import wraps
from typing import Any

import click

from sizesolver.errors import SizeSolverError
from sizesolver.inputs.shapes import parse_shapes
from sizesolver.solving.budget import Budget

JSON_VERSION = 1

Command = Callable[..., Any]

megabytes_option = click.option(
    "--megabytes",
    type=float,
    default=Budget.megabytes,
    show_default=True,
    help="Memory for one real run.",
)
where_option = click.option(
    "--where",
    metavar="EXPR",
    multiple=True,
    help='A condition, such as "H <= 1024" or "layer4.shape[2] >= 7". Repeat for several.',
)


def model_command(answer: Callable[..., tuple[Any, ...]]) -> Command:
    """Add MODEL, -i, --train and --json to a function that returns a result and an exit status.

    The function gets `model`, the parsed `shapes` and `train`. Its result has `to_dict()`.
    Functions that it returns after the status are called once the result has been printed.
    """

    @click.argument("model")
    @click.option(
        "-i",
        "--input",
        "shapes",
        metavar="SHAPE",
        multiple=True,
        help="The shape of one input, such as 1,3,H,W or 1,L:long. Repeat for several inputs.",
    )
    @click.option("--train", is_flag=True, help="Put the model in training mode, not eval.")
    @click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
    @wraps(answer)
    def command(shapes: tuple[str, ...], as_json: bool, **options: Any) -> None:
        from sizesolver.display.terminal import show

        header = {"version": JSON_VERSION, "command": click.get_current_context().command.name}
        printed = False
        try:
            with redirect_stdout(sys.stderr), warnings.catch_warnings(action="ignore"):
                result, status, *afterwards = answer(shapes=parse_shapes(shapes), **options)
            if as_json:
                click.echo(json.dumps(header | result.to_dict()))
            else:
                show(str(result))
            printed = True
            for action in afterwards:
                with redirect_stdout(sys.stderr), warnings.catch_warnings(action="ignore"):
                    action()
        except SizeSolverError as error:
            show(f"error: {error}", err=True)
            if as_json and not printed:
                click.echo(json.dumps(header | {"error": str(error)}))
            status = error.exit_status
        sys.exit(status)

    return command


def budget_options(command: Command) -> Command:
    """Add --seconds, --megabytes and --up-to, which the function gets as one `budget`."""

    @click.option(
        "--seconds",
        type=float,
        default=Budget.seconds,
        show_default=True,
        help="Time for validation, and for checking size by size where there is no proof.",
    )
    @megabytes_option
    @click.option(
        "--up-to",
        type=int,
        metavar="N",
        help="Where there is no proof, check sizes up to N.  [default: 1024; 65536 for a length]",
    )
    @wraps(command)
    def with_budget(seconds: float, megabytes: float, up_to: int | None, **options: Any) -> Any:
        return command(budget=Budget(seconds=seconds, megabytes=megabytes, up_to=up_to), **options)

    return with_budget
