"""A recorded path as nested layers: module calls, and the function calls between them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from torch import nn

from sizesolver.frontends.python.subject import Subject
from sizesolver.ir.records import Call, Result, Site, Step, Trace


class Layer(NamedTuple):
    path: str
    depth: int
    module: nn.Module | None  # None for a function
    steps: Sequence[Step]
    given: Result
    returned: Result | None  # None if it raised
    is_leaf: bool = True
    node: Site | None = None
    weights: Mapping[int, int] | None = None  # in a graph: the size of each, by its id


def layers_of(subject: Subject, trace: Trace) -> Iterator[Layer]:
    """In order of entry. The call of the model itself is left out."""
    if subject.is_onnx:
        yield from _nested_nodes(trace, trace.calls, 1)
        return
    calls = [call for call in trace.calls if call.module or call.depth]
    outer = int(len(calls) < len(trace.calls))
    total, position = len(trace.steps), 0
    enclosing: list[tuple[Call, bool]] = []  # with whether its own functions are shown

    def functions(end: int) -> Iterator[Layer]:
        nonlocal position
        if not enclosing or enclosing[-1][1]:
            for step in trace.steps[position:end]:
                if step.func is not None:
                    yield function_layer(step, len(enclosing) + 1)
        position = max(position, end)

    def leave(depth: int) -> Iterator[Layer]:
        while len(enclosing) > depth:
            yield from functions(_end(enclosing[-1][0], total))
            enclosing.pop()

    for index, call in enumerate(calls):
        yield from leave(call.depth - outer)
        yield from functions(call.start)
        module, steps = subject.module_at(call.module), trace.steps[call.start : call.end]
        nests = any(later.depth > call.depth for later in calls[index + 1 : index + 2])
        opens = nests or (len(steps) > 1 and not type(module).__module__.startswith("torch.nn."))
        depth = len(enclosing) + 1
        yield Layer(call.module, depth, module, steps, call.given, call.returned, not opens)
        enclosing.append((call, opens))
    yield from leave(0)
    yield from functions(total)


def _nested_nodes(trace: Trace, calls: Sequence[Call], depth: int) -> Iterator[Layer]:
    """Nodes that follow each other in one module are its layers; a lone one is that module."""

    def layer(path: str, group: Sequence[Call], node: Site | None) -> Layer:
        first, last = group[0], group[-1]
        steps = trace.steps[first.start : last.end]
        weights = {key: size for call in group for key, size in call.weights.items()}
        return Layer(
            path, depth, None, steps, first.given, last.returned, bool(node), node, weights
        )

    def module(call: Call) -> str | None:
        return next(iter(call.node.modules[depth - 1 :] if call.node else ()), None)

    for path, members in groupby(calls, module):
        group = list(members)
        if path is None:
            yield from (layer(call.node.node, [call], call.node) for call in group if call.node)
        elif len(group) == 1 and group[0].module == path:
            yield layer(path, group, group[0].node)
        else:
            yield layer(path, group, None)
            yield from _nested_nodes(trace, group, depth + 1)


def function_layer(step: Step, depth: int) -> Layer:
    module = step.site.module
    path = f"{module}.{step.site.op.strip('_')}()".removeprefix(".")
    given = Result(module, step.region, step.inputs, step.producers)
    returned = Result(module, step.region, step.outputs, [step] * len(step.outputs))
    return Layer(path, depth, None, [step], given, returned if step.outputs else None)


def _end(call: Call, total: int) -> int:
    return total if call.end is None else call.end
