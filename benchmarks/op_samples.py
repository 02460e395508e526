"""Run torch's own op samples through the rules, and report where they disagree with the kernels.

    python benchmarks/op_samples.py [--missing] [NAME ...]

Samples come from `op_db`, as they are and with their axes reversed in memory; its error inputs
are included. Needs `expecttest`. Exits with 1 if a rule got a size, a dtype or a bound wrong.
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
from torch.utils._pytree import tree_leaves, tree_map_only

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "rules"))

from concrete import disagreement

from sizesolver.rules.api import NoRule


def reversed_in_memory(tensor: torch.Tensor) -> torch.Tensor:
    order = tuple(reversed(range(tensor.ndim)))
    return tensor.permute(order).contiguous().permute(order)


def calls(op: Any) -> Iterator[tuple[str, tuple[Any, ...], dict[str, Any]]]:
    """Each sample's kind, arguments and keywords."""
    supported = op.supported_dtypes("cpu")
    dtypes = [d for d in (torch.float32, torch.int64, torch.bool) if d in supported]
    samples = [("sample", s) for dtype in dtypes for s in op.sample_inputs("cpu", dtype)]
    if op.error_inputs_func is not None:
        samples += [("error input", error.sample_input) for error in op.error_inputs("cpu")]
    for kind, sample in samples:
        args = (sample.input, *sample.args)
        tensors = [x for x in tree_leaves((args, sample.kwargs)) if isinstance(x, torch.Tensor)]
        if "out" in sample.kwargs or any(t.layout != torch.strided or t.is_meta for t in tensors):
            continue
        yield kind, args, sample.kwargs
        if kind == "sample" and any(tensor.ndim > 1 for tensor in tensors):
            yield kind, tree_map_only(torch.Tensor, reversed_in_memory, args), sample.kwargs


def described(value: Any) -> Any:
    return tree_map_only(torch.Tensor, lambda t: f"{str(t.dtype)[6:]}{list(t.shape)}", value)


@click.command(help=__doc__)
@click.argument("names", nargs=-1)
@click.option("--missing", is_flag=True, help="List the ops for which no sample reached a rule.")
@click.option("--show", default=2, help="Disagreements to print per op and kind.")
def main(names: tuple[str, ...], missing: bool, show: int) -> None:
    from torch.testing._internal.common_methods_invocations import op_db

    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    torch.manual_seed(0)
    totals: Counter[str] = Counter()
    without_rule = []
    for op in op_db:
        if names and op.name not in names:
            continue
        counts: Counter[str] = Counter()
        # `op.op` may be a wrapper that seeds the generator, which the rules cannot follow.
        function = getattr(torch.nn.functional, op.name.removeprefix("nn.functional."), None)
        function = function if op.name.startswith("nn.functional.") and function else op.op
        for kind, args, kwargs in calls(op):
            try:
                fault = disagreement(function, args, kwargs)
            except NoRule:
                counts["left to the real op"] += 1
                continue
            outcome = "agree" if fault is None else f"{kind}s disagree"
            if fault is not None and fault.startswith("strides"):
                outcome = "strides differ"
            counts[outcome] += 1
            if fault is not None and counts[outcome] <= show:
                print(f"{op.name} [{kind}] {described(args)} {described(kwargs)}: {fault}")
        totals += counts
        if set(counts) == {"left to the real op"}:
            without_rule.append(op.name)
    if missing:
        print("no rule:", *sorted(set(without_rule)))
    print(", ".join(f"{count} {outcome}" for outcome, count in totals.most_common()))
    sys.exit(1 if totals["samples disagree"] else 0)


if __name__ == "__main__":
    main()
