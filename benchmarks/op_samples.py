"""Hold every rule against all of torch's own op samples, of which the tests take a few.

    python benchmarks/op_samples.py [--symbolic] [--missing] [NAME ...]

Samples come from `op_db`, as they are and with their axes reversed in memory; its error inputs
are included. Needs the `test` extra. Exits with 1 if a rule crashes or differs from torch, unless
`tests/rules/gaps.py` lists that.
"""

from __future__ import annotations

import sys
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import torch

TESTS = Path(__file__).parents[1] / "tests"
sys.path[:0] = [str(TESTS), str(TESTS / "rules")]

import samples  # noqa: E402


def reversed_in_memory(tensor: torch.Tensor) -> torch.Tensor:
    order = tuple(reversed(range(tensor.ndim)))
    return tensor.permute(order).contiguous().permute(order)


def comparisons(op: Any, *, symbolic: bool) -> Iterator[tuple[Any, samples.Call]]:
    for call in samples.sample_calls(op, None):
        yield samples.agrees_at_its_sizes, call
    for dtype in samples.DTYPES:
        for call in samples.sample_calls(op, dtype):
            yield samples.agrees_at_its_sizes, call
            if any(tensor.ndim > 1 for tensor in call.tensors()):
                yield samples.agrees_at_its_sizes, call.with_tensors(reversed_in_memory)
            if symbolic:
                yield samples.agrees_at_symbolic_sizes, call


@click.command(help=__doc__)
@click.argument("names", nargs=-1)
@click.option("--symbolic", is_flag=True, help="Also trace each sample with a named size.")
@click.option("--missing", is_flag=True, help="List the ops in op_db that have no rule.")
@click.option("--show", default=2, help="Disagreements to print per op.")
def main(names: tuple[str, ...], symbolic: bool, missing: bool, show: int) -> None:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    totals: Counter[str] = Counter()
    for op in samples.OPS:
        if names and {samples.spelling(op), samples.base_name(op)}.isdisjoint(names):
            continue
        counts: Counter[str] = Counter()
        for check, call in comparisons(op, symbolic=symbolic):
            try:
                agrees = samples.verdict(check, op, call)
            except AssertionError as fault:
                counts["disagree"] += 1
                if counts["disagree"] <= show:
                    print(*reversed(fault.__notes__), fault, sep=": ")
            else:
                counts["agree" if agrees else "not compared, or a known gap"] += 1
        totals += counts
    if missing:
        print("no rule:", *samples.names_without_a_rule())
    print(", ".join(f"{count} {outcome}" for outcome, count in totals.most_common()))
    sys.exit(1 if totals["disagree"] else 0)


if __name__ == "__main__":
    main()
