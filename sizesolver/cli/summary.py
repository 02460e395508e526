"""`sizesolver summary`"""

from typing import Any

import click

import sizesolver
from sizesolver.cli.common import model_command


@click.command()
@model_command
@click.option(
    "--depth",
    type=click.IntRange(min=1),
    metavar="N",
    help="Show N levels of nested layers.  [default: as many as fit in 60 rows]",
)
def summary(model: str, shapes: tuple[Any, ...], **options: Any) -> tuple[Any, int]:
    """What does each layer of MODEL do to the size?

    One row a layer: output shape (a formula, for a named size), parameters, receptive field,
    stride, and the rows and columns that it drops at the border.

    \b
    Examples:
      sizesolver summary lenet -i 1,1,32,32
      sizesolver summary torchvision.models:resnet50 -i 1,3,H,W --depth 1
    """
    result = sizesolver.summary(model, *shapes, **options)
    return result, 0 if result.ok else 1
