"""The commands and their options. None imports torch until it has read its arguments."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import click

from sizesolver.budget import Budget
from sizesolver.cli.common import (
    amount_option,
    budget_options,
    megabytes_option,
    model_command,
    optimizer_option,
    repeated_option,
    verb,
    where_option,
)
from sizesolver.cli.pick import pick
from sizesolver.cli.program import Program
from sizesolver.cli.run import run
from sizesolver.cli.tile import tile
from sizesolver.commands.solve.plots.figures import picture_path
from sizesolver.engine.where import parse_where
from sizesolver.errors import InputError, UndecidedError
from sizesolver.ir.call_syntax import parse_call
from sizesolver.report.pieces import Excerpt, Report

_COUNT = click.IntRange(min=1)
_count = partial(click.option, type=_COUNT, metavar="N")
_flag = partial(click.option, is_flag=True)
_on_by_default = partial(click.option, default=True)
_verify = partial(_on_by_default, "--verify/--no-verify")
_same_size = _flag("--same-size", help="The output's spatial sizes equal the input's.")
_lossless = _flag("--lossless", help="No border row or column is dropped before the output.")


@click.group(
    cls=Program, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="sizesolver")
def main() -> None:
    """Exactly which input sizes a PyTorch or ONNX model accepts.

    \b
    Examples:
      sizesolver solve lenet --flatten 576
      sizesolver solve torchvision.models:alexnet
      sizesolver solve net.py:Net -i 1,3,H,W --where "H <= 512"
      sizesolver check model.onnx -i 1,3,100,100
      sizesolver run train.py --size 64

    Exit status: 0 yes, 1 no, 2 bad usage or input, 3 could not decide, 130 interrupted.
    """


main.add_command(pick)
main.add_command(run)
main.add_command(tile)


@main.command()
@model_command
@click.option(
    "--against",
    metavar="MODEL",
    help="Compare with another model, such as an export: exit with 1 if the two differ.",
)
@_count(
    "--flatten", help="The flatten that feeds the head must be N wide; later layers need not fit."
)
@_same_size
@_lossless
@where_option
@_flag("--steps", help="Also show the derivation, forward and backward.")
@_verify(help="Run the real model at the answer's edges.")
@_flag("--predicate", help="Print the sizes as a Python function instead.")
@_flag("--smt2", help="Print a script with which any SMT solver can confirm the sizes instead.")
@click.option("--plot", metavar="FILE", help="Also draw the sizes, into a .png, .svg or .pdf file.")
@click.option(
    "--plot-layer", metavar="PATH", help="Draw this layer's size against the input's instead."
)
@budget_options
def solve(model: str, shapes: tuple[Any, ...], **options: Any) -> tuple[Any, ...]:
    """Which input sizes does MODEL accept?

    MODEL is a built-in example (lenet, unet, ...), net.py, net.py:Net(depth=4),
    torchvision.models:resnet50, model.onnx, or layers such as "Conv2d(1,6,3), MaxPool2d(2)".

    \b
    Examples:
      sizesolver solve lenet --flatten 576
      sizesolver solve unet -i 1,3,H,W --where "W == 2*H"
      sizesolver solve "timm:create_model('convnext_tiny')" --json
      sizesolver solve net.py:Net --against net.onnx
    """
    parse_where(options["where"])  # a typing slip should not wait for torch
    predicate, plot, layer = (options.pop(key) for key in ("predicate", "plot", "plot_layer"))
    if plot is not None:
        picture_path(plot)
    elif layer is not None:
        raise InputError("--plot-layer needs --plot FILE")
    steps, smt2 = options.pop("steps"), options.pop("smt2")
    if steps + predicate + smt2 > 1:
        raise InputError("--steps, --predicate and --smt2 print different things; give one of them")
    if options["against"] is not None and (steps or predicate or smt2 or plot is not None):
        raise InputError("--steps, --predicate, --smt2 and --plot are about one model, not two")
    answer = verb("solve")(model, *shapes, **options)
    try:
        status = 0 if answer else 1
    except UndecidedError as error:
        status = error.exit_status
    code = {"predicate": answer.predicate()} if predicate else {}
    code |= {"smt2": answer.to_smt2()} if smt2 else {}
    afterwards = [] if plot is None else [partial(answer.plot, plot, layer=layer)]
    return _Shown(answer, steps, code), status, *afterwards


@dataclass
class _Shown:
    """An answer with its steps after it, or some code instead, if that was asked."""

    answer: Any
    steps: bool
    code: dict[str, str]  # by its field in JSON

    def _report(self) -> Report:
        if self.code:
            return Report([Excerpt(text.splitlines()) for text in self.code.values()])
        steps = ["", *self.answer.steps._report().pieces] if self.steps else []
        return Report([*self.answer._report().pieces, *steps])

    def to_dict(self) -> dict[str, Any]:
        steps = {"steps": self.answer.steps.to_dict()} if self.steps else {}
        return self.answer.to_dict() | steps | self.code


@main.command()
@model_command
@_verify(help="Run the real model on this input and on each suggestion.")
@_on_by_default(
    "--repair/--no-repair",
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
    diagnosis = verb("check")(model, *shapes, **options)
    return diagnosis, 0 if diagnosis.ok else 1


@main.command()
@model_command
@_count("--depth", help="Show N levels of nested layers.  [default: as many as fit in 60 rows]")
@optimizer_option
@_on_by_default("--cost/--no-cost", help="For a shape of numbers, work out memory and FLOPs.")
@budget_options
def summary(model: str, shapes: tuple[Any, ...], **options: Any) -> tuple[Any, int]:
    """What does each layer of MODEL do to the size?

    One row a layer: output shape (a formula, for a named size), parameters, receptive field,
    stride, and the rows and columns that it drops at the border. For a shape of numbers, also its
    share of the peak memory and of the FLOPs.

    \b
    Examples:
      sizesolver summary lenet -i 1,1,32,32
      sizesolver summary torchvision.models:resnet50 -i 1,3,H,W --depth 1
    """
    options["train"] |= options["optimizer"] is not None
    result = verb("summary")(model, *shapes, **options)
    return result, 0 if result.ok else 1


def _ends(_context: click.Context, _option: click.Parameter, text: str | None) -> Any:
    low, _, high = (text or "").partition("..")
    return tuple(_COUNT(end) if end.strip() else None for end in (low, high))


@main.command()
@model_command
@repeated_option(
    "--free",
    metavar="PATH",
    help='A setting to solve for: fc1.in_features, "*.padding", depth=1..5 with its range, or '
    "seq_len=L to build the model for each size L of the input.",
)
@where_option
@repeated_option(
    "--also",
    metavar="SHAPE",
    help="Another size that must work too. Separate the shapes of several inputs with ;",
)
@_count("--flatten", help="The flatten before the head is N wide.")
@_same_size
@_lossless
@click.option(
    "--receptive-field",
    metavar="N..M",
    callback=_ends,
    help="The span of input that a feature sees: at least N, at most ..M, or N..M.",
)
@_flag("--per-axis", help="Give each axis its own value, needed or not.")
@_count("--limit", help="Show at most N.  [default: 20; 5 for repairs and tied sizes]")
@amount_option("--seconds", default=3 * Budget.seconds, help="Time to search.")
@megabytes_option
def design(model: str, shapes: tuple[Any, ...], **options: Any) -> tuple[Any, int]:
    """Which layer parameters make MODEL work at this size?

    Unknowns are names in layer text, or settings given with --free. With none, it finds the
    fewest edits that repair MODEL. A name in a shape stands for every size, unless MODEL is built
    with it. In --where, `params` is the number of parameters.

    \b
    Examples:
      sizesolver design lenet -i 1,1,28,28
      sizesolver design lenet -i 1,1,64,64 --free fc1.in_features
      sizesolver design "Conv2d(1,1,5,dilation=3,padding=p)" -i 1,1,H,H --same-size
      sizesolver design "net.py:Net(seq_len=L)" -i 1,L,8 --where "L <= 512"
    """
    parse_where(options["where"])  # a typing slip should not wait for torch
    limits = Budget(seconds=options.pop("seconds"), megabytes=options.pop("megabytes"))
    options["budget"] = Budget(seconds=limits.seconds / 3, megabytes=limits.megabytes)
    options["also"] = [parse_call(call.split(";")) for call in options["also"]]
    designs = verb("design")(model, *shapes, **options)
    return designs, 0 if designs else 1
