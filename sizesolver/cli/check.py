"""`sizesolver check`"""

from typing import Any

import click

import sizesolver
from sizesolver.cli.common import budget_options, model_command


@click.command()
@model_command
@click.option(
    "--verify/--no-verify",
    default=True,
    help="Run the real model on this input and on each suggestion.",
)
@click.option(
    "--repair/--no-repair",
    default=True,
    help="Also look for a change to the model that makes it take this input.",
)
@budget_options
def check(model: str, shapes: tuple[Any, ...], **options: Any) -> tuple[Any, int]:
    """Does this size work? If not: where, why, and what to do.

    Give each input's shape in numbers. The exit status is 0 if it works and 1 if not.

    \b
    Examples:
      sizesolver check unet -i 1,3,100,100
      sizesolver check net.py:Net -i 8,3,224,224 --train
      sizesolver check net.py:Net -i 1,H=96,W=96,3 --json
    """
    diagnosis = sizesolver.check(model, *shapes, **options)
    return diagnosis, 0 if diagnosis.ok else 1
