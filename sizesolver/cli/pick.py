"""The `pick` command."""

from typing import Any

import click

from sizesolver.cli.common import (
    budget_options,
    model_command,
    optimizer_option,
    verb,
    where_option,
)
from sizesolver.commands.pick.wishes import read_area, read_aspect, read_near
from sizesolver.engine.quantities import read_bytes
from sizesolver.engine.where import parse_where

_READERS = {
    "near": read_near,
    "memory": read_bytes,
    "area": read_area,
    "aspect": read_aspect,
    "where": parse_where,
}


@click.command()
@model_command
@click.option("--near", metavar="SIZE", help="The sizes nearest to this: 720x1280 or H=720.")
@click.option("--memory", metavar="BYTES", help="The largest sizes that fit in this: 16GB, 24GiB.")
@click.option("--area", metavar="PIXELS", help="One size for each aspect ratio: 1MP or 1024x1024.")
@click.option("--aspect", metavar="RATIO", help="Width over height: 0.5..2, 16:9 or 1:1,4:3.")
@where_option
@click.option(
    "--limit",
    type=click.IntRange(min=1),
    metavar="N",
    help="List at most N.  [default: 5; 9 with --area]",
)
@optimizer_option
@click.option("--verify", is_flag=True, help="Also run the real model at the valid sizes' edges.")
@budget_options
def pick(model: str, shapes: tuple[Any, ...], **options: Any) -> tuple[Any, int]:
    """Which size should I give MODEL?

    Lists valid sizes with their peak memory and FLOPs. With --memory, a batch that is a name is
    made as large as fits.

    \b
    Examples:
      sizesolver pick unet -i 1,3,H,W --near 720x1280
      sizesolver pick net.py -i 2,1,D,H,H --memory 16GB --optimizer adam
      sizesolver pick unet -i N,3,H,W --area 1MP --aspect 0.5..2 --memory 8GB
    """
    for name, read in _READERS.items():  # a typing slip should not wait for torch
        if options[name] is not None:
            read(options[name])
    options["train"] |= options["optimizer"] is not None
    picks = verb("pick")(model, *shapes, **options)
    return picks, 0 if picks else 1 if picks.exact else 3
