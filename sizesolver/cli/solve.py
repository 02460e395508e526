"""`sizesolver solve`"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import click

import sizesolver
from sizesolver.cli.common import budget_options, model_command, where_option
from sizesolver.commands.solve.plots.figures import picture_path
from sizesolver.engine.where import parse_where
from sizesolver.errors import InputError, UndecidedError
from sizesolver.report.pieces import (
    Excerpt,
    Report,
)


@click.command()
@model_command
@click.option(
    "--flatten",
    type=click.IntRange(min=1),
    metavar="N",
    help="The flatten that feeds the head must be N wide; later layers need not fit.",
)
@click.option("--same-size", is_flag=True, help="The output's spatial sizes equal the input's.")
@click.option(
    "--lossless", is_flag=True, help="No border row or column is dropped before the output."
)
@where_option
@click.option("--steps", is_flag=True, help="Also show the derivation, forward and backward.")
@click.option(
    "--verify/--no-verify", default=True, help="Run the real model at the answer's edges."
)
@click.option("--predicate", is_flag=True, help="Print the sizes as a Python function instead.")
@click.option("--plot", metavar="FILE", help="Also draw the sizes, into a .png, .svg or .pdf file.")
@click.option(
    "--plot-layer", metavar="PATH", help="Draw this layer's size against the input's instead."
)
@budget_options
def solve(model: str, shapes: tuple[Any, ...], **options: Any) -> tuple[Any, ...]:
    """Which input sizes does MODEL accept?

    MODEL is a built-in example (lenet, unet, ...), net.py, net.py:Net(depth=4),
    torchvision.models:resnet50, or layers such as "Conv2d(1,6,3), MaxPool2d(2)".

    \b
    Examples:
      sizesolver solve lenet --flatten 576
      sizesolver solve unet -i 1,3,H,W --where "W == 2*H"
      sizesolver solve "timm:create_model('convnext_tiny')" --json
    """
    parse_where(options["where"])  # a typing slip should not wait for torch
    predicate, plot, layer = (options.pop(key) for key in ("predicate", "plot", "plot_layer"))
    if plot is not None:
        picture_path(plot)
    elif layer is not None:
        raise InputError("--plot-layer needs --plot FILE")
    steps = options.pop("steps")
    if steps and predicate:
        raise InputError("--steps and --predicate print different things; give one of them")
    answer = sizesolver.solve(model, *shapes, **options)
    try:
        status = 0 if answer else 1
    except UndecidedError as error:
        status = error.exit_status
    afterwards = [] if plot is None else [partial(answer.plot, plot, layer=layer)]
    return _Shown(answer, steps, predicate), status, *afterwards


@dataclass
class _Shown:
    """An answer with its steps after it, or its predicate instead, if that was asked."""

    answer: Any
    steps: bool
    predicate: bool

    def _report(self) -> Report:
        if self.predicate:
            return Report([Excerpt(self.answer.predicate().splitlines())])
        steps = ["", *self.answer.steps._report().pieces] if self.steps else []
        return Report([*self.answer._report().pieces, *steps])

    def to_dict(self) -> dict[str, Any]:
        steps = {"steps": self.answer.steps.to_dict()} if self.steps else {}
        predicate = {"predicate": self.answer.predicate()} if self.predicate else {}
        return self.answer.to_dict() | steps | predicate
