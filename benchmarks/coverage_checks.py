"""Holding one answer against torch on both sides of its edges, at a bounded cost."""

from __future__ import annotations

import copy
import math
from collections import Counter
from dataclasses import dataclass, field

import torch
from torch import nn

from sizesolver.algebra.evaluate import evaluate
from sizesolver.algebra.expr import Dim, is_arbitrary, product
from sizesolver.commands.solve.answer import Answer
from sizesolver.engine.edges import edges, far_member
from sizesolver.frontends.python.real_run import run_model
from sizesolver.frontends.python.subject import Subject
from sizesolver.frontends.python.tracer import Tracer
from sizesolver.ir.context import NeedsLimit, OutOfTime, Untraceable
from sizesolver.ir.records import Step
from sizesolver.ir.tensor import tensors_in
from sizesolver.sets.region import Point, Region
from sizesolver.solver import search

# Work is counted in multiply-adds, not timed, so that every machine picks the same checks.
_WORK_PER_SECOND = 50e9
_PER_ELEMENT = 25  # the work that writing an element of a result is worth
_PER_WEIGHT = 25  # and reading one of a weight
_MOST_CHECKS = 16
_MOST_UNMETERED = 3
PHOTOGRAPH = 480, 640

Shapes = list[tuple[int, ...]]


@dataclass
class Checks:
    """The sizes that were run, by device and by what torch did."""

    cpu_ran: list[Point] = field(default_factory=list)
    cpu_raised: list[Point] = field(default_factory=list)
    meta_ran: list[Point] = field(default_factory=list)
    meta_raised: list[Point] = field(default_factory=list)
    disagreements: list[str] = field(default_factory=list)


def check_edges(subject: Subject, answer: Answer, usual: Point | None, seconds: float) -> Checks:
    """The cheapest sizes run on the CPU, for about `seconds` in all; the rest on the meta device.

    Where the meta device disagrees with the answer, the CPU has the last word.
    """
    checks, work = Checks(), _Work(subject, answer)
    allowance = seconds * _WORK_PER_SECOND
    for point in _points(answer, usual, _MOST_CHECKS if work.is_known else _MOST_UNMETERED):
        claimed = _claimed(answer, point)
        cost = work.at(point)
        if cost <= allowance:
            allowance -= cost
        elif _agree(answer, claimed, _on_meta(subject, point)):
            (checks.meta_raised if claimed is None else checks.meta_ran).append(point)
            continue
        run = run_model(subject, point)
        if run.skipped:
            raise MemoryError(f"at size {point}, a real run {run.skipped}")
        (checks.cpu_ran if run.error is None else checks.cpu_raised).append(point)
        if not _agree(answer, claimed, run.outputs if run.error is None else None):
            found = run.outputs if run.error is None else repr(run.error)[:200]
            checks.disagreements.append(f"at {point} the answer is {claimed}, torch gives {found}")
    return checks


def _points(answer: Answer, usual: Point | None, most: int) -> list[Point]:
    """The least member first, so that it is the likeliest to run on the CPU."""
    runs, domain = answer.runs.region, answer.selection.trace.domain
    points = [*edges(runs), *edges(answer.spilled.region)]
    if len(points) > most:
        points = points[:: math.ceil(len(points) / most) | 1]  # odd, to keep both sides
    points += filter(None, [far_member(runs, None)])
    if most < _MOST_CHECKS and len(answer.names) == 2:
        points += [PHOTOGRAPH, *filter(None, [search.member(domain - runs)])]
    if usual and usual not in runs:  # suspicious
        points.append(usual)
    points = points or [(answer.limit or 224,) * len(answer.names)]
    return [point for point in dict.fromkeys(points) if point in domain]


def _claimed(answer: Answer, point: Point) -> Shapes | None:
    sizes = dict(zip(answer.names, point, strict=True))
    for output in answer.selection.trace.outputs:
        if point in output.region:
            return [tuple(evaluate(dim, sizes) for dim in dims) for dims in output.shapes]
    return None


def _agree(answer: Answer, claimed: Shapes | None, found: Shapes | None) -> bool:
    trace = answer.selection.trace
    dims = [dim for output in trace.outputs for shape in output.shapes for dim in shape]
    shapes_depend_on_data = trace.stand_in is not None or any(map(is_arbitrary, dims))
    return (claimed is None) == (found is None) if shapes_depend_on_data else claimed == found


def _on_meta(subject: Subject, point: Point) -> Shapes | None:
    sizes = dict(zip(subject.names, point, strict=True))
    shared = {id(parameter): parameter for parameter in subject.model.parameters()}
    model: nn.Module = copy.deepcopy(subject.model, shared).to("meta")
    try:
        with torch.device("meta"), torch.no_grad():
            inputs = [torch.empty([sizes.get(d, d) for d in spec.dims]) for spec in subject.specs]
            return [tuple(tensor.shape) for tensor in tensors_in(model(*inputs))]
    except Exception:
        return None


class _Work:
    """An estimate of a run's cost, from the ops that the trace reaches at that size."""

    def __init__(self, subject: Subject, answer: Answer) -> None:
        self._subject = subject
        self._by_region: dict[int, tuple[Region, Counter[Dim]]] = {}
        if answer.exact:
            try:
                steps = Tracer(subject, record=True).trace(Region.box(subject.names, {})).steps
            except (NeedsLimit, OutOfTime, Untraceable):
                steps = []
            for step in steps:
                entry = self._by_region.setdefault(id(step.region), (step.region, Counter()))
                entry[1].update(_work_of(step))
        self.is_known = bool(self._by_region)

    def at(self, point: Point) -> float:
        """Zero where shapes depend on the data, or there is no proof: those need real data."""
        sizes = dict(zip(self._subject.names, point, strict=True))
        return sum(
            count * abs(evaluate(term, sizes))
            for region, terms in self._by_region.values()
            if point in region
            for term, count in terms.items()
        )


def _work_of(step: Step) -> list[Dim]:
    op, result = step.site.op, product(step.outputs[0])
    if op == "linear" or op.startswith("conv"):
        weight = step.inputs[1]
        return [result * (product(weight[1:]) + _PER_ELEMENT), product(weight) * _PER_WEIGHT]
    if op in ("matmul", "__matmul__", "bmm"):
        return [result * step.inputs[0][-1]]
    if op == "scaled_dot_product_attention":
        return [result * step.inputs[1][-2] * 3]
    if op in ("multi_head_attention_forward", "lstm"):
        return [result * step.inputs[0][-1] * 5]
    is_view = op in ("view", "reshape", "permute", "transpose", "__getitem__", "unbind", "dropout")
    return [] if is_view else [result * _PER_ELEMENT]
