"""The `tile` command."""

from functools import partial
from typing import Any

import click

from sizesolver.cli.common import budget_options, model_command, repeated_option, verb
from sizesolver.commands.solve.plots.figures import picture_path


@click.command()
@model_command
@click.option("--size", metavar="N", help="The largest tile: 512, or per axis as in 64x256x256.")
@click.option("--memory", metavar="BYTES", help="The peak that one tile may reach, such as 2GB.")
@repeated_option("--where", metavar="EXPR", help='A condition on the padded size: "H % 32 == 0".')
@click.option("--verify/--no-verify", default=True, help="Compare with the whole on a small input.")
@click.option("--plot", metavar="FILE", help="Also draw the tiles, into a .png, .svg or .pdf file.")
@budget_options
def tile(model: str, shapes: tuple[Any, ...], plot: str | None, **options: Any) -> tuple[Any, ...]:
    """Which tiles give exactly what MODEL gives on a large input?

    It derives the halo, the alignment and the tile size with the least repeated work. The exit
    status is 0 for an exact plan, and 1 if a layer prevents one.

    \b
    Examples:
      sizesolver tile unet -i 1,3,8000,6000 --size 512
      sizesolver tile net.py:Net -i 1,1,600,900,900 --memory 8GB
    """
    if plot is not None:
        picture_path(plot)
    plan = verb("tile")(model, *shapes, **options)
    afterwards = [partial(plan.plot, plot)] * (plot is not None and plan.tiling is not None)
    return plan, 0 if plan.exact else 1, *afterwards
