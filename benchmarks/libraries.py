"""Solve the models in library_models.jsonl, and print the share that is proved, by library.

Each answer is held against real runs on both sides of its edges. The libraries go in a folder
of their own, so that none of them replaces torch, torchvision or timm:

\b
  pip install --no-deps --target libraries -r benchmarks/library_requirements.txt
  PYTHONPATH=libraries python benchmarks/libraries.py
"""

import json
import math
import sys
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import click
import torch
from coverage_checks import check_edges
from torch import nn

from sizesolver import SizeSolverError, solve
from sizesolver.frontends.python.subject import Subject

Case = dict[str, Any]

MODELS = Path(__file__).with_name("library_models.jsonl")
_VERDICTS = ("proved", "checked", "undecided", "wrong")


class Wrap(nn.Module):
    """For a case whose model takes something other than its inputs as they are."""

    def __init__(self, model: nn.Module, call: Callable[..., Any]) -> None:
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.call(self.model, *inputs)


def build(case: Case) -> nn.Module:
    torch.manual_seed(0)
    names: dict[str, Any] = {"__name__": "case", "torch": torch, "nn": nn, "Wrap": Wrap}
    exec(case["code"], names)
    return names["m"].eval()


def judge(case: Case) -> tuple[str, str]:
    """The verdict, and the answer or what stood in its way."""
    model, inputs = build(case), case["inputs"]
    try:
        answer = solve(model, *inputs, verify=False)
    except SizeSolverError as error:
        return "undecided", str(error)
    checks = check_edges(Subject(model, inputs), answer, tuple(case["example"]), math.inf)
    if checks.disagreements:
        return "wrong", checks.disagreements[0]
    return ("proved", str(answer.sizes)) if answer.exact else ("checked", str(answer.obstacle))


def print_row(library: str, release: str, counts: Counter[str]) -> None:
    cells = [library, release, counts.total(), *(counts[verdict] for verdict in _VERDICTS)]
    click.echo(f"| {' | '.join(map(str, cells))} | {counts['proved'] / counts.total():.0%} |")


@click.command(help=__doc__)
@click.option("--only", default="", metavar="TEXT", help="Part of a name, such as 'ncps/'.")
def main(only: str) -> None:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    cases = [json.loads(line) for line in MODELS.read_text().splitlines()]
    by_library: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for case in [case for case in cases if only in case["name"]]:
        verdict, remark = judge(case)
        by_library[case["name"].partition("/")[0]][verdict] += 1
        click.echo(f"{case['name']}: {verdict}: {remark}", err=True)
    if not by_library:
        raise click.UsageError(f"no model's name contains {only!r}")
    headings = ["library", "version", "models", *_VERDICTS, "share proved"]
    click.echo(f"| {' | '.join(map(str.capitalize, headings))} |\n{'|---' * len(headings)}|")
    for library, counts in by_library.items():
        print_row(library, version(library), counts)
    totals = sum(by_library.values(), Counter[str]())
    print_row("All", "", totals)
    sys.exit(bool(totals["wrong"]))


if __name__ == "__main__":
    main()
