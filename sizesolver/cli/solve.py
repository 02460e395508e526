"""`sizesolver solve`"""

from typing import Any

import click

import sizesolver
from sizesolver.cli.common import budget_options, model_command, where_option
from sizesolver.errors import UndecidedError
from sizesolver.inputs.where import parse_where


@click.command()
@model_command
@click.option(
    "--flatten",
    type=click.IntRange(min=1),
    metavar="N",
    help="The flatten that feeds the head must be N wide; later layers need not fit.",
)
@click.option("--same-size", is_flag=True, help="The output's spatial sizes equal the input's.")
@where_option
@click.option(
    "--verify/--no-verify", default=True, help="Run the real model at the answer's edges."
)
@budget_options
def solve(model: str, shapes: tuple[Any, ...], **options: Any) -> tuple[Any, int]:
    """Which input sizes does MODEL accept?

    MODEL is a built-in example (lenet, unet, ...), net.py, net.py:Net(depth=4),
    torchvision.models:resnet50, or layers such as "Conv2d(1,6,3), MaxPool2d(2)".

    \b
    Examples:
      sizesolver solve lenet --flatten 576
      sizesolver solve unet -i 1,3,H,W --where "W == 2*H"
      sizesolver solve "timm:create_model('convnext_tiny')" --json
    """  # noqa: D301 - click reads the \b
    parse_where(options["where"])  # a typing slip should not wait for torch
    answer = sizesolver.solve(model, *shapes, **options)
    try:
        return answer, 0 if answer else 1
    except UndecidedError as error:
        return answer, error.exit_status
