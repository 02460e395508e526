"""The peak memory and the FLOPs of a graph at one size, from a trace."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import torch

from sizesolver.algebra.evaluate import evaluate
from sizesolver.algebra.expr import is_arbitrary
from sizesolver.errors import UndecidedError
from sizesolver.frontends.loading.onnx.graph import Node
from sizesolver.frontends.loading.onnx.weights import Place, width_of
from sizesolver.frontends.onnx.flops import Shape, flops_of
from sizesolver.frontends.onnx.recording import RecordingRun, Visit
from sizesolver.frontends.onnx.tracer import GraphTracer
from sizesolver.frontends.onnx.values import Value, dims_of, dtype_of
from sizesolver.frontends.python.run import Run
from sizesolver.frontends.python.subject import Subject
from sizesolver.ir.context import NeedsLimit, OverBudget, Untraceable
from sizesolver.ir.records import Charge, Cost
from sizesolver.ir.tensor import ShapeTensor
from sizesolver.sets.pattern import TooIntricate
from sizesolver.sets.region import Region

_VIEWS = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Dropout")
# The width of the integers that these make, whatever their inputs are.
_WIDTHS = {"MatMulInteger": 4, "ConvInteger": 4, "DynamicQuantizeLinear": 1, "Shape": 8}
_WIDTHS |= {"ArgMax": 8, "ArgMin": 8, "NonZero": 8}


@dataclass(eq=False)
class _Buffer:
    """The memory of one result. It is live from the visit `first` to the visit `last`."""

    width: float
    bytes: int = 0
    first: int = 0
    last: int = 0


class _Meter(GraphTracer):
    def __init__(self, subject: Subject, point: Sequence[int]) -> None:
        super().__init__(subject, generalises=True)
        self.run_class, self.sizes = RecordingRun, dict(zip(subject.names, point, strict=True))
        self.costs: list[Cost] = []

    def finish(self, run: Run) -> None:
        super().finish(run)
        assert isinstance(run, RecordingRun)
        if len(run.trace.outputs) > len(self.costs):
            self.costs.append(_Ledger(run, self.sizes).cost())


def metered_file(subject: Subject, point: Sequence[int]) -> Cost:
    """Where the data chooses a branch, that of the dearest."""
    meter = _Meter(subject, point)
    try:
        trace = meter.trace(Region.at(subject.names, point), limited=True)
    except (NeedsLimit, OverBudget, TooIntricate, Untraceable) as signal:
        raise UndecidedError(str(signal)) from None
    if not meter.costs:
        raise UndecidedError(f"this size fails at {trace.cuts[-1].site}")
    dearest = max(meter.costs, key=lambda cost: cost.memory)
    return dearest._replace(flops=max(cost.flops for cost in meter.costs))


class _Ledger:
    """A result lives from its node to the last that reads it, in the order of the file."""

    def __init__(self, run: RecordingRun, sizes: Mapping[str, int]) -> None:
        self.run, self.sizes = run, sizes
        self.caveat: str | None = None
        self.by_name = {name: _Buffer(each.width) for (_, name), each in run.stored.items()}
        self.inputs: list[Charge] = []
        for each in run.file.inputs:
            self.by_name[each.name] = _Buffer(each.dtype.itemsize)
            size = self._count(run.inputs[each.name]) * each.dtype.itemsize
            self.inputs.append(Charge("", "input", memory=size))
        self.results: list[_Buffer] = []
        for index, visit in enumerate(run.visits):
            self._enter(index, visit)
        for buffer in self._named(run.file.graph.outputs):
            buffer.last = len(run.visits)

    def _named(self, names: Sequence[str]) -> list[_Buffer]:
        return [self.by_name.get(name) or _Buffer(0) for name in names]

    def _enter(self, index: int, visit: Visit) -> None:
        node, sources = visit.node, self._named(visit.node.inputs)
        shared = sources[:1] if node.op in _VIEWS else []
        if node.op == "If":  # the visit before it is the last in the branch taken
            shared = self._named(self.run.visits[index - 1].node.graph.outputs)
        for buffer in [*sources, *shared]:
            buffer.last = index
        for place, (name, value) in enumerate(zip(node.outputs, visit.made, strict=False)):
            if place < len(shared):
                self.by_name[name] = shared[place]
            elif name and (node.graph, name) not in self.run.stored:
                width = _width(node, value, visit.given, sources)
                size = 0 if type(value) is np.ndarray else math.ceil(self._count(value) * width)
                self.by_name[name] = buffer = _Buffer(width, size, index, index)
                self.results.append(buffer)

    def _shape(self, value: Value) -> Shape:
        dims = dims_of(value) if _is_tensor(value) else ()
        if any(map(is_arbitrary, dims)):
            self.caveat = "a count that the data decides is taken at its highest"
        return tuple(evaluate(dim, self.sizes) for dim in dims)

    def _count(self, value: Value) -> int:
        if type(value) is list:
            return sum(map(self._count, value))
        return 0 if value is None else math.prod(self._shape(value))

    def cost(self) -> Cost:
        visits, stored = self.run.visits, self.run.stored
        changes = [0] * (len(visits) + 2)
        for buffer in self.results:
            changes[buffer.first] += buffer.bytes
            changes[buffer.last + 1] -= buffer.bytes
        live = list(accumulate(changes))
        peak, charges, charged = live.index(max(live)), [], set[Place]()
        for node, given, made, weights in visits:
            flops = flops_of(node, [*map(self._shape, given)], [*map(self._shape, made)])
            own = sum(stored[place].bytes for place in weights - charged)
            charges.append(Charge(node.site.node, None, memory=own, flops=flops))
            charged |= weights
        for buffer in self.results:
            charges[buffer.first].memory += buffer.bytes * (buffer.first <= peak <= buffer.last)
        parts = {
            "weights": sum(each.bytes for each in stored.values()),
            "input": sum(charge.memory for charge in self.inputs),
            "activations": live[peak],
            "gradients": 0,
            "optimizer": 0,
        }
        total = sum(charge.flops for charge in charges)
        return Cost(sum(parts.values()), total, parts, [*self.inputs, *charges], self.caveat)


def _is_tensor(value: Value) -> bool:
    return isinstance(value, np.ndarray | torch.Tensor | ShapeTensor)


def _width(node: Node, made: Value, given: Sequence[Value], sources: Sequence[_Buffer]) -> float:
    """A trace has no widths. A result is as wide as the first input of its kind."""
    if code := node.get("to") or node.get("output_dtype") or node.get("dtype"):
        return width_of(code)
    if node.op == "ConstantOfShape" and node.proto.attribute:
        return width_of(node.proto.attribute[0].t.data_type)
    if not _is_tensor(made):
        return next((source.width for source in sources), 4)
    dtype, op = dtype_of(made), node.proto.op_type
    if dtype is torch.int64 and op in _WIDTHS:
        return _WIDTHS[op]
    pairs = list(zip(given, sources, strict=True))[op == "CastLike" :]
    alike = (s.width for value, s in pairs if _is_tensor(value) and dtype_of(value) is dtype)
    return next(alike, 0) or (1 if op == "QuantizeLinear" else dtype.itemsize)
