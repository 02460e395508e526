"""`sizesolver design`"""

from typing import Any

import click

import sizesolver
from sizesolver.budget import Budget
from sizesolver.cli.common import megabytes_option, model_command, where_option
from sizesolver.engine.where import parse_where
from sizesolver.ir.call_syntax import parse_call

_COUNT = click.IntRange(min=1)


def _ends(_context: click.Context, _option: click.Parameter, text: str | None) -> Any:
    low, _, high = (text or "").partition("..")
    return tuple(_COUNT(end) if end.strip() else None for end in (low, high))


@click.command()
@model_command
@click.option(
    "--free",
    metavar="PATH",
    multiple=True,
    help='A setting to solve for: fc1.in_features, "*.padding", or depth=1..5 with its range.',
)
@where_option
@click.option(
    "--also",
    metavar="SHAPE",
    multiple=True,
    help="Another size that must work too. Separate the shapes of several inputs with ;",
)
@click.option("--flatten", type=_COUNT, metavar="N", help="The flatten before the head is N wide.")
@click.option("--same-size", is_flag=True, help="The output's spatial sizes equal the input's.")
@click.option("--lossless", is_flag=True, help="No border row or column is dropped.")
@click.option(
    "--receptive-field",
    metavar="N..M",
    callback=_ends,
    help="The span of input that a feature sees: at least N, at most ..M, or N..M.",
)
@click.option("--per-axis", is_flag=True, help="Give each axis its own value, needed or not.")
@click.option(
    "--limit", type=_COUNT, metavar="N", help="Show at most N.  [default: 20; 5 for repairs]"
)
@click.option(
    "--seconds", type=float, default=3 * Budget.seconds, show_default=True, help="Time to search."
)
@megabytes_option
def design(model: str, shapes: tuple[Any, ...], **options: Any) -> tuple[Any, int]:
    """Which layer parameters make MODEL work at this size?

    Unknowns are names in layer text, or settings given with --free. With none, it finds the
    fewest edits that repair MODEL. A name in a shape stands for every size.

    \b
    Examples:
      sizesolver design lenet -i 1,1,28,28
      sizesolver design lenet -i 1,1,64,64 --free fc1.in_features
      sizesolver design "Conv2d(1,1,5,dilation=3,padding=p)" -i 1,1,H,H --same-size
    """
    parse_where(options["where"])  # a typing slip should not wait for torch
    limits = Budget(seconds=options.pop("seconds"), megabytes=options.pop("megabytes"))
    options["budget"] = Budget(seconds=limits.seconds / 3, megabytes=limits.megabytes)
    options["also"] = [parse_call(call.split(";")) for call in options["also"]]
    designs = sizesolver.design(model, *shapes, **options)
    return designs, 0 if designs else 1
