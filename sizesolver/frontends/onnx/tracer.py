"""Following every path through an ONNX graph."""

from __future__ import annotations

import signal
from functools import partial
from types import FrameType
from typing import Any

import onnx
import torch

import sizesolver.frontends.onnx.ops  # noqa: F401 - it registers the translations
from sizesolver.algebra.logic import eq
from sizesolver.frontends.loading.onnx.graph import constant_of
from sizesolver.frontends.loading.onnx.inputs import Declared, as_array
from sizesolver.frontends.onnx.real_run import known_crashes
from sizesolver.frontends.onnx.recording import RecordingRun
from sizesolver.frontends.onnx.values import Value, array_of, as_tensor, dims_of
from sizesolver.frontends.onnx.walking import GraphRun
from sizesolver.frontends.python import frames
from sizesolver.frontends.python.numbers import Size
from sizesolver.frontends.python.run import Run
from sizesolver.frontends.python.subject import Subject
from sizesolver.frontends.python.tracer import Tracer, result_of
from sizesolver.ir import context
from sizesolver.ir.call import InputSpec
from sizesolver.ir.context import Restart, Untraceable, require
from sizesolver.ir.ops import Concern
from sizesolver.ir.tensor import ShapeTensor
from sizesolver.rules.api import require_axes, require_channels
from sizesolver.signals import signals_held


def _restart_at_ctrl_c(number: int, frame: FrameType | None) -> None:
    """At the next node, where that is safe. A second one does not wait."""
    if number == signal.SIGINT and isinstance(run := context.active.get(), GraphRun):
        if run.is_interrupted:
            raise Restart
        run.is_interrupted = True


class GraphTracer(Tracer):
    def __init__(self, subject: Subject, *, hopeful: bool = False, **options: Any) -> None:
        super().__init__(subject, **options)
        self.hopeful = hopeful
        self.run_class = RecordingRun if self.record or self.watch else GraphRun

    @signals_held(_restart_at_ctrl_c)
    def follow(self, run: Run) -> None:
        assert isinstance(run, GraphRun)
        run.deadline, run.hopeful = self.deadline, self.hopeful
        token = context.active.set(run)
        try:
            outputs = frames.call_model(partial(self._outputs, run), [], {})
            run.raise_signal()
            run.trace.outputs.append(result_of("", run, outputs))
        except Exception as error:
            if not run.is_failure(error):
                raise
            run.died(error)
        finally:
            context.active.reset(token)
            self.finish(run)

    def finish(self, run: Run) -> None:
        super().finish(run)
        found = {cut.lost: cut.site for cut in run.trace.cuts if cut.concern is Concern.CRASH}
        known_crashes(self.subject).update(found)

    def _outputs(self, run: GraphRun) -> list[Any]:
        file = run.file
        if file.types.doubt:
            raise Untraceable(file.types.doubt)

        def make(spec: InputSpec, dtype: torch.dtype) -> Any:
            if dtype is not torch.bool and dtype is not torch.float64:
                dtype = torch.float32 if dtype.is_floating_point else torch.int64
            return self._input(run, spec, dtype)

        feeds = file.feeds(*self.subject.arguments(make))
        given = {
            each.name: _checked(_as_value(feeds[each.name], each), each) for each in file.inputs
        }
        outputs = run.walk(file.graph, given)
        run.node = next(reversed(file.graph.nodes), None)
        return list(as_tensor(outputs))


def _as_value(given: Any, declared: Declared) -> Value:
    if type(given) is ShapeTensor:
        return given
    if type(given) is Size:
        return array_of([given.value], [1] * len(declared.dims or ()))
    tensor = onnx.numpy_helper.from_array(as_array(given, declared))
    return constant_of(tensor, None)


def _checked(value: Value, declared: Declared) -> Value:
    """onnxruntime holds an input to its declared numbers. It does not compare the named axes."""
    dims, name = dims_of(value), declared.name.replace("{", "{{").replace("}", "}}")
    if declared.dims:
        reason = f"the file declares {{}} axes for {name}, got {{}}"
        require_axes(len(dims) == len(declared.dims), reason, len(declared.dims), len(dims))
    for axis, (size, fixed) in enumerate(zip(dims, declared.dims or (), strict=False)):
        if isinstance(fixed, int):
            demand = require_channels if axis == 1 and len(dims) > 3 else require
            reason = f"the file declares a size of {{}} on axis {axis} of {name}, got {{}}"
            demand(eq(size, fixed), reason, fixed, size, axis=axis)
    return value
