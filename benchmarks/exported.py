"""Export the models in exported_models.jsonl, solve each program, and print the share proved.

Each is solved as exported and after `run_decompositions()`, both saved and loaded again. Each
answer is held against calls of `program.module()`, for acceptance and for the outputs' shapes.
"""

import json
import random
import tempfile
import time
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import torch
from torch import nn
from torch.export import Dim, ExportedProgram

from sizesolver import Answer, SizeSolverError, load, solve
from sizesolver.algebra.evaluate import evaluate
from sizesolver.ir.shape_text import parse_shape
from sizesolver.ir.tensor import tensors_in

Case = dict[str, Any]

MODELS = Path(__file__).with_name("exported_models.jsonl")
_FORMS = ("exported", "decomposed")
_REACH = 36  # sizes from 1 up, and from the example up, along each axis
_RANDOM_SIZES = 20


class TensorsOnly(nn.Module):
    """A library's own class of outputs cannot be saved."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: torch.Tensor) -> list[torch.Tensor]:
        return tensors_in(self.model(x))


def input_at(case: Case, point: Any) -> torch.Tensor:
    spec = parse_shape(case["input"])
    names = [dim for dim in spec.dims if isinstance(dim, str)]
    sizes = spec.at(dict(zip(names, point, strict=True)))
    return torch.full(sizes, 2) if spec.dtype else torch.rand(sizes)


def programs(case: Case, stem: Path) -> Iterator[ExportedProgram]:
    files = [stem.with_suffix(f".{form}.pt2") for form in _FORMS]
    if not files[-1].exists():
        dims = parse_shape(case["input"]).dims
        dynamic = {axis: Dim.AUTO for axis, dim in enumerate(dims) if isinstance(dim, str)}
        model, example = TensorsOnly(load(case["model"])).eval(), input_at(case, case["example"])
        program = torch.export.export(model, (example,), dynamic_shapes=(dynamic,))
        torch.export.save(program, files[0])
        torch.export.save(program.run_decompositions(), files[1])
    yield from map(torch.export.load, files)


def sweep(example: list[int]) -> set[tuple[int, ...]]:
    draws = random.Random(0)
    points = {tuple(draws.randint(1, 2 * n) for n in example) for _ in range(_RANDOM_SIZES)}
    for axis, usual in enumerate(example):
        sizes = [*range(1, _REACH), *range(usual - 1, usual + _REACH), 64, 65, 4 * usual]
        points |= {(*example[:axis], size, *example[axis + 1 :]) for size in sizes}
    return points


def disagreements(case: Case, program: ExportedProgram, answer: Answer) -> tuple[int, list[Any]]:
    """How many sizes were compared, and those at which torch does something else."""
    module, wrong = program.module(), []
    points = [point for point in sweep(case["example"]) if point in answer.runs.decided]
    for point in points:
        try:
            with torch.no_grad():
                real = [[tuple(t.shape) for t in module(input_at(case, point))]]
        except Exception:
            real = []
        sizes = dict(zip(answer.names, point, strict=True))
        outputs = [each for each in answer.selection.trace.outputs if point in each.region][:1]
        claimed = [[tuple(evaluate(n, sizes) for n in d) for d in o.shapes] for o in outputs]
        wrong += [point] * (claimed != real)
    return len(points), wrong


@click.command(help=__doc__)
@click.option("--keep", type=Path, help="A folder to keep the programs in, for the next run.")
@click.option("--only", multiple=True, type=int, help="The line of a model, from 0.")
def main(keep: Path | None, only: tuple[int, ...]) -> None:
    warnings.simplefilter("ignore")
    counts: Counter[tuple[str, str]] = Counter()
    cases = list(enumerate(map(json.loads, MODELS.read_text().splitlines())))
    with tempfile.TemporaryDirectory() as scratch:
        for index, case in [cases[index] for index in only] or cases:
            print(index, case["model"][:60], flush=True)
            try:
                exported = list(programs(case, (keep or Path(scratch)) / str(index)))
            except Exception as error:
                print(f"  torch does not export it: {str(error)[:100]!r}")
                continue
            for form, program in zip(_FORMS, exported, strict=True):
                start = time.monotonic()
                try:
                    answer = solve(program, case["input"], verify=False)
                except SizeSolverError as error:
                    counts[form, "undecided"] += 1
                    print(f"  {form}: undecided: {error}")
                    continue
                seconds = time.monotonic() - start
                compared, wrong = disagreements(case, program, answer)
                verdict = "wrong" if wrong else "proved" if answer.exact else "checked"
                counts.update({(form, verdict): 1, (form, "sizes compared"): compared})
                shown = wrong[:5] or answer.obstacle or str(answer.sizes)
                print(f"  {form}: {verdict} in {seconds:.1f} s: {str(shown)[:160]}", flush=True)
    for (form, what), count in sorted(counts.items()):
        print(f"{form}: {count} {what}")


if __name__ == "__main__":
    main()
