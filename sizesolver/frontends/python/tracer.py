"""Following every path through a model, for a region of sizes."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import fields, replace
from functools import partial
from typing import Any

import torch
from torch import nn

from sizesolver.algebra.bounds import LONGEST_AXIS
from sizesolver.frontends.python import frames
from sizesolver.frontends.python.fillings import given_tensor, inputs_of
from sizesolver.frontends.python.forks import Fork, Scope
from sizesolver.frontends.python.fused import as_if_fused
from sizesolver.frontends.python.guesses import Guesses, some_size_runs_and_fails
from sizesolver.frontends.python.isolation import Isolation, collector_paused
from sizesolver.frontends.python.lessons import Lessons
from sizesolver.frontends.python.merging import JoiningCall
from sizesolver.frontends.python.mode import ShapeMode
from sizesolver.frontends.python.numbers import Real, Size, for_model
from sizesolver.frontends.python.run import Run
from sizesolver.ir import context
from sizesolver.ir.call import Formula, InputSpec, size_names
from sizesolver.ir.context import (
    MODEL_ERRORS,
    NeedsLimit,
    NeedsRewrite,
    Restart,
    Untraceable,
    require,
)
from sizesolver.ir.records import Call, Result, Site, Step, Trace
from sizesolver.ir.structures import parts_of
from sizesolver.ir.tensor import new_tensor, shape, tensors_in
from sizesolver.sets.region import Point, Region
from sizesolver.solver import search
from sizesolver.solver.solver import Solver

_FEW_VALUES = 16
_STOCK_LAYERS = {kind for kind in vars(nn).values() if isinstance(kind, type)} - {nn.Sequential}
_GUESSES_DIFFER = "the outcomes of a guess differ"

Explorer = Callable[["Tracer", Trace], Trace]


class Tracer(Lessons):
    """Traces one model, and remembers what that taught it."""

    reached: Region | None = None  # the sizes in play when the latest path ended
    deadline = 0.0
    run_class: type[Run] = Run

    def trace(
        self,
        domain: Region,
        *,
        limited: bool = False,
        deadline: float | None = None,
        solver: Solver | None = None,
        explore: Explorer | None = None,
    ) -> Trace:
        """Raises NeedsLimit (unless `limited`, for finite names), Untraceable or OverBudget.

        `explore` chooses the paths to `follow`, in place of all of them.
        """
        self.limited = limited
        self.deadline = deadline or time.monotonic() + 3 * self.subject.budget.seconds
        solver = solver or Solver()
        while True:
            try:
                return (explore or every_path)(self, Trace(domain, solver))
            except Restart:
                continue
            except Untraceable as signal:
                if not self.give_up_short_cut(frames.origin_of(signal)[0]):
                    raise

    def follow(self, run: Run) -> None:
        """One pass through `forward`."""

        def intercept(module: nn.Module, path: str, /, *args: Any, **kwargs: Any) -> Any:
            if kwargs or path in self.watch or type(module) not in _STOCK_LAYERS:
                return isolation.unwatched(call_module, module, path, args, kwargs)
            return isolation.unwatched(mode.repeats.of_layer, module, path, args, call_module)

        def call_module(module: nn.Module, path: str, args: Any, kwargs: dict[str, Any]) -> Any:
            if self.record:
                given = result_of(path, run, [*args, *kwargs.values()])
                call = Call(path, len(run.scopes) - 1, given, len(run.trace.steps))
                run.trace.calls.append(call)
            isolation.check()
            isolation.has_python_backward |= bool(module._backward_hooks)
            value = JoiningCall(run, module, path, args, kwargs).result()
            value = as_if_fused(module, args, kwargs, value)
            if self.record or path in self.watch:
                run.trace.results.append(result_of(path, run, value))
            if self.record:
                call.end, call.returned = len(run.trace.steps), run.trace.results[-1]
            return value

        def call_function(function: Any, /, *args: Any, **kwargs: Any) -> Any:
            call = JoiningCall(run, function, run.scopes[-1].path, args, kwargs)
            return isolation.unwatched(call.result)

        mode = ShapeMode(run)
        with Isolation(self.subject, intercept, self.deadline) as isolation:
            run.isolation, run.call_joining = isolation, call_function
            run.unwatched = isolation.unwatched
            token = context.active.set(run)
            try:
                inputs = inputs_of(self.subject, partial(self._input, run))
                value = isolation.call(mode, inputs)
                run.raise_signal()
                run.need_loops_closed()
                run.trace.outputs.append(result_of("", run, value))
            except MODEL_ERRORS as error:
                run.died(error)
            except Untraceable:
                run.need_loops_closed()  # its shapes may not have settled yet
                raise
            finally:
                context.active.reset(token)
                self.finish(run)
        if not self.keeps_ties and run.ties.may_have_mattered(isolation.called):
            self.keeps_ties = True
            raise Restart
        if isolation.draws.missed:
            raise Untraceable("the model draws random numbers in a way that is not followed")

    def finish(self, run: Run) -> None:
        self.reached = run.region
        run.trace.reshapes.append(run.reshapes)
        run.trace.tensors.append((run.region, run.tensors))

    def _input(self, run: Run, spec: InputSpec, dtype: torch.dtype) -> Any:
        if spec.is_number:
            return for_model(spec.symbolic[0])
        if (
            self._reads_values(spec, dtype)
            and (given := given_tensor(spec, spec.at({}))) is not None
        ):
            return given
        for dim in spec.dims:
            if isinstance(dim, Formula):
                run.func = "input"
                require(dim.value >= 1, "an input's axis must be at least 1, got {}", dim.value)
        tensor = new_tensor(spec.symbolic, dtype)
        run.tensors.add(tensor.dims)
        if self.record:
            tensor.step = Step(Site("input", "", None), None, (spec,), {}, run.region, [], [])
            tensor.step.outputs.append(tensor.dims)
            run.trace.steps.append(tensor.step)
        return tensor

    def _reads_values(self, spec: InputSpec, dtype: torch.dtype) -> bool:
        """Of a tensor that the user gave: ids and counts may decide shapes, unlike an image."""
        is_followed = self.record and not self.subject.names and spec is self.subject.specs[0]
        if spec.data is None or size_names([spec]) or is_followed:
            return False
        return not dtype.is_floating_point or math.prod(spec.at({})) <= _FEW_VALUES


def every_path(tracer: Tracer, trace: Trace) -> Trace:
    root = Scope("", [Fork(trace.domain)])
    tracer.guesses = Guesses()
    while root.forks:
        _follow_next(tracer, trace, root)
        passes = len(trace.tensors)  # a look now and then spares many that would be in vain
        if passes.bit_count() == 1 and tracer.guesses.differ_so_far(trace):
            raise Untraceable(_GUESSES_DIFFER)
    if not tracer.guesses.agree(trace):
        raise Untraceable(_GUESSES_DIFFER)
    if tracer.logarithm and _has_an_edge_past_logarithms(trace):
        raise NeedsLimit(f"the valid sizes keep changing with a logarithm, at {tracer.logarithm}")
    for place, cut in enumerate(trace.cuts):
        if cut.drawn and search.pruned(cut.lost & trace.runs):  # another draw gets through
            trace.cuts[place] = replace(cut, certain=False)
    for cut in trace.cuts:
        if not cut.certain:  # a path may have gone on from there, through a handler
            left = [o._replace(region=o.region - cut.lost) for o in trace.outputs]
            trace.outputs = [output for output in left if search.pruned(output.region)]
    if tracer.data_test is not None and some_size_runs_and_fails(trace):
        if not tracer.data_tests_disagree:
            tracer.data_tests_disagree = True
            raise Restart
        raise Untraceable(f"a tensor's values decide which sizes work, at {tracer.data_test}")
    return trace


@collector_paused()  # until the pass is garbage; else it would count towards a full collection
def _follow_next(tracer: Tracer, trace: Trace, root: Scope) -> None:
    """Earlier paths did not run the code that this one needs instrumented, so they stand."""
    while True:
        saved = [*_contents(trace), *_contents(root)]
        run = tracer.run_class(tracer, trace, root, root.forks.pop())
        try:
            return tracer.follow(run)
        except NeedsRewrite:
            if trace.chance or type(run.signal) is Restart:  # a chance is a place in the bytecode
                raise Restart from None
        for record, name, held in saved:
            setattr(record, name, held)


def _contents(record: Trace | Scope) -> Iterator[tuple[Trace | Scope, str, Any]]:
    for field in fields(record):
        held = getattr(record, field.name)
        yield record, field.name, copy(held) if isinstance(held, list | dict) else held


def _has_an_edge_past_logarithms(trace: Trace) -> bool:
    """Such an edge would only come of taking a logarithm to grow no further."""
    regions = [*(cut.lost for cut in trace.cuts), *(output.region for output in trace.outputs)]
    return any(low > 2 * LONGEST_AXIS for region in regions for low, _ in region.hull.values())


def path_of(point: Point) -> Explorer:
    """Follows the path of one size, with all the sizes that share it."""

    def explore(tracer: Tracer, trace: Trace) -> Trace:
        root = Scope("", [Fork(trace.domain)])
        while True:
            run = tracer.run_class(tracer, trace, root, root.forks.pop())
            run.towards = point
            tracer.follow(run)
            trace.forked |= bool(root.forks)
            root.forks = [fork for fork in root.forks if point in fork.region]
            if not root.forks or any(point in output.region for output in trace.outputs):
                return trace
            trace = Trace(trace.domain, trace.solver, forked=True)

    return explore


def result_of(path: str, run: Run, value: Any) -> Result:
    tensors = [t for t in tensors_in(value) if not getattr(t, "is_python_number", False)]
    steps = [getattr(tensor, "step", None) for tensor in tensors]
    result = Result(path, run.region, [shape(tensor) for tensor in tensors], steps)
    if not run.recording or path:
        return result
    return result._replace(tensors=tensors, numbers=_sizes_in(value))


def _sizes_in(value: Any) -> list[Any]:
    if type(value) in (Size, Real):
        return [value.value]
    parts = None if isinstance(value, torch.Tensor) else parts_of(value)
    return [number for part in (parts or {}).values() for number in _sizes_in(part)]
