"""A recorded path as nested layers: module calls, and the function calls between them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from torch import nn

from sizesolver.frontends.python.subject import Subject
from sizesolver.ir.records import Call, Result, Step, Trace


class Layer(NamedTuple):
    path: str
    depth: int
    module: nn.Module | None  # None for a function
    steps: Sequence[Step]
    given: Result
    returned: Result | None  # None if it raised
    is_leaf: bool = True


def layers_of(subject: Subject, trace: Trace) -> Iterator[Layer]:
    """In order of entry. The call of the model itself is left out."""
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


def function_layer(step: Step, depth: int) -> Layer:
    module = step.site.module
    path = f"{module}.{step.site.op.strip('_')}()".removeprefix(".")
    given = Result(module, step.region, step.inputs, step.producers)
    returned = Result(module, step.region, step.outputs, [step] * len(step.outputs))
    return Layer(path, depth, None, [step], given, returned if step.outputs else None)


def _end(call: Call, total: int) -> int:
    return total if call.end is None else call.end
