"""Turning a recorded path, or failing that a real run, into rows."""

from __future__ import annotations

import math
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from torch import nn

from sizesolver.algebra.logic import all_of
from sizesolver.commands.summary.parameters import Parameters, sizes_of
from sizesolver.commands.summary.rows import Ends, Row
from sizesolver.engine.engine import Engine, Path
from sizesolver.engine.layers import Layer, function_layer, layers_of
from sizesolver.errors import UndecidedError
from sizesolver.frontends.loading.onnx.model import OnnxModel
from sizesolver.frontends.python.subject import Subject
from sizesolver.geometry.borders import Borders
from sizesolver.geometry.facts import Facts
from sizesolver.geometry.fields import Field, Fields
from sizesolver.geometry.graph import Graph, StepAxis
from sizesolver.ir.call import InputSpec
from sizesolver.ir.records import Cost, Result, Site, Step, Trace
from sizesolver.sets.pattern import TooIntricate
from sizesolver.sets.region import Region
from sizesolver.spelling import one_line


class Breakdown(NamedTuple):
    site: Site
    message: str


@dataclass
class Measures:
    rows: list[Row]
    params: int
    failure: Breakdown | None = None
    ends: tuple[Ends, ...] = ()  # of the input, on the way to the output
    lossless: Region | None = None  # where `ends` depends on the size
    notes: list[str] = field(default_factory=list)
    cost: Cost | None = None
    optimizer: str | None = None  # whose state that includes


def measure(subject: Subject, path: Path) -> Measures:
    graph = Graph(path.trace.steps, Facts(path.region, time.monotonic() + subject.budget.seconds))
    measures = _measure(subject, path.trace, _Geometry(graph, trusted=not path.trace.stand_in))
    try:
        graph.facts.confirm()
    except UndecidedError as error:
        measures = _measure(subject, path.trace, _Geometry(graph, trusted=False))
        measures.notes.append(f"fields and borders are unknown: {error}")
    return measures


def _measure(subject: Subject, trace: Trace, geometry: _Geometry) -> Measures:
    parameters = Parameters()
    rows = [
        Row(_input_name(step.args[0]), "input", 1, tuple(step.outputs))
        for step in geometry.graph.inputs
    ]
    layers = list(layers_of(subject, trace))
    cut = None if trace.outputs or not trace.cuts else trace.cuts[-1]
    if cut and cut.step and not subject.is_onnx:
        raised = [layer for layer in layers if layer.returned is None]
        if not raised or raised[-1].steps or not raised[-1].is_leaf:
            layers.append(function_layer(cut.step, len(raised) + 1))
    for layer in layers:
        if layer.weights is not None:
            sizes = {key: size for key, size in layer.weights.items() if size}
            kind = layer.node.op if layer.node else "module"
        elif layer.module is not None:
            sizes, kind = parameters.of_module(layer.module), type(layer.module).__name__
        else:
            kind = "function"
            sizes = sizes_of(layer.steps[0].tensors if layer.steps else ())
            if layer.returned and not sizes and not geometry.graph.edges.keys() & layer.steps:
                continue  # a constant, such as a mask
        counts = parameters.tally(sizes, is_leaf=layer.is_leaf)
        if layer.returned is None:
            rows.append(Row(layer.path, kind, layer.depth, (), *counts, failed=True))
        else:
            dims, measured = tuple(layer.returned.shapes), geometry.of(layer, layer.returned)
            node = layer.node.node if layer.node else ""
            rows.append(Row(layer.path, kind, layer.depth, dims, *counts, *measured, node=node))
    if cut and (node := cut.site.node):
        rows.append(Row(node, cut.site.op, 1, (), failed=True, node=node))
    measures = Measures(rows, _total(subject, parameters))
    if cut:
        message = cut.reason.format(*cut.values).replace("'ShapeTensor'", "'Tensor'")
        measures.failure = Breakdown(cut.site, one_line(message))
    elif trace.stand_in:
        measures.notes.append(f"later shapes are those of made-up data: {trace.stand_in}")
    elif trace.outputs and trace.outputs[0].steps and geometry.trusted:
        _measure_border(measures, geometry.graph, trace.outputs[0])
    return measures


def _input_name(spec: InputSpec) -> str:
    return spec.keyword or (spec.declared and spec.parameter) or "input"


def _measure_border(measures: Measures, graph: Graph, output: Result) -> None:
    origins = graph.spatial_axes(graph.inputs[0])
    borders = Borders(graph, graph.steps, output.steps)
    measures.ends = tuple(map(borders.dropped, origins))
    if output.region.names and any(ends != (0, 0) for ends in measures.ends):
        with suppress(UndecidedError, TooIntricate):
            condition = all_of(*map(borders.kept, origins))
            measures.lossless = graph.facts.solver.restrict(output.region, condition)


class _Geometry:
    def __init__(self, graph: Graph, trusted: bool) -> None:
        self.graph, self.trusted = graph, trusted
        self.fields = Fields(graph)
        self.spatial = [origin.axis for origin in graph.spatial_axes(graph.inputs[0])]

    def of(self, layer: Layer, returned: Result) -> tuple[tuple[Field, ...], tuple[Ends, ...]]:
        made = returned.steps[:1]
        if not self.trusted or (made and made[0] and self.graph.overwritten(made[0], layer.steps)):
            return (Field(None),) * len(self.spatial), (None,) * len(self.spatial)
        fields = self.fields.of(made[0]) if made else None
        return (fields, self._ends(layer, returned.steps)) if fields else ((), ())

    def _ends(self, layer: Layer, made: list[Step | None]) -> tuple[Ends, ...]:
        reached = (step for step in layer.given.steps if step and self.fields.reaches(step))
        if (source := next(reached, None)) is None:
            return (None,) * len(self.spatial)
        borders = Borders(self.graph, layer.steps, made)
        if source in borders.whole:
            return ((0, 0),) * len(self.spatial)
        axes = self.fields.axes_of(source)
        dims = layer.given.shapes[layer.given.steps.index(source)]
        windows = [[*step.windows] for step in layer.steps if step.windows]
        if None in axes and windows[:1] == [self.spatial] and len(dims) == self.spatial[-1] + 1:
            axes = [*self.spatial]
        if {*axes} == {None} and {*(self.fields.of(source) or ())} == {Field(math.inf)}:
            return ()  # no axis is spatial any more
        origins = [None if axis is None else StepAxis(source, axis, dims) for axis in axes]
        return tuple(origin and borders.dropped(origin) for origin in origins)


def _total(subject: Subject, parameters: Parameters) -> int:
    if isinstance(subject.model, OnnxModel):
        return subject.model.file.parameter_count()
    sizes = dict(parameters.counted)
    for path in subject.module_paths:
        if "." not in path and (module := subject.module_at(path)) is not None:
            sizes |= parameters.of_module(module)
    if not sizes and isinstance(subject.model, nn.Module):  # TorchScript
        sizes = sizes_of(subject.model.parameters())
    return sum(sizes.values())


def measure_by_running(engine: Engine, obstacle: str) -> Measures:
    """For a concrete input that cannot be traced: shapes and parameters alone."""
    subject = engine.subject
    run = engine.run((), watch=set(subject.module_paths))
    if run.skipped:
        raise UndecidedError(f"{obstacle}; and a real run {run.skipped}")
    rows = [Row(_input_name(spec), "input", 1, (spec.at({}),)) for spec in subject.specs]
    parameters, axes = Parameters(), len(subject.specs[0].spatial)
    unknown = (Field(None),) * axes, (None,) * axes
    for path in subject.module_paths:
        module = subject.module_at(path)
        if path and path in run.results and module is not None:
            counts = parameters.tally(parameters.of_module(module), is_leaf=not module._modules)
            depth = 1 + sum(path[:at] in run.results for at, c in enumerate(path) if c == ".")
            dims = tuple(run.results[path])
            rows.append(Row(path, type(module).__name__, depth, dims, *counts, *unknown))
    if run.site is None:
        rows.append(Row("output", "output", 1, tuple(run.outputs), 0, False, *unknown))
    failure = run.site and Breakdown(run.site, one_line(run.error))
    note = f"these shapes come from a real run, since {obstacle}"
    return Measures(rows, _total(subject, parameters), failure, notes=[note])
