"""One pass through an ONNX graph."""

from __future__ import annotations

import time
from collections import ChainMap
from collections.abc import Callable, Mapping
from typing import Any, cast

import numpy as np
from onnx import TensorProto
from torch.nn import Parameter

from sizesolver.algebra.logic import Truth
from sizesolver.frontends.loading.onnx.element_types import Type, tensor_of
from sizesolver.frontends.loading.onnx.graph import Graph, Node, declared_dims
from sizesolver.frontends.loading.onnx.model import OnnxFile
from sizesolver.frontends.onnx.declarations import Declarations
from sizesolver.frontends.onnx.registry import TRANSLATIONS, translates
from sizesolver.frontends.onnx.values import Value, dims_of, truth_of
from sizesolver.frontends.onnx.widths import Widths
from sizesolver.frontends.python.mode import ShapeMode, why_no_rule
from sizesolver.frontends.python.run import Run
from sizesolver.ir.context import OutOfTime, Restart, Untraceable, current
from sizesolver.ir.ops import NO_OP, Concern, Op
from sizesolver.ir.records import Site
from sizesolver.ir.tensor import ShapeTensor, origin, shape_only

_RESHAPES = ("Reshape", "Squeeze", "Unsqueeze")
_PICKS = ("Gather", "GatherElements", "GatherND")
_INDEX_TYPES = tensor_of(TensorProto.INT64), tensor_of(TensorProto.INT32)


class GraphRules(ShapeMode):
    """Torch's kernels cannot speak for onnxruntime's, and ONNX has no memory layouts."""

    def apply(self, func: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        result = self.by_rule(func, args, kwargs)
        for made in result if type(result) in (tuple, list) else [result]:
            if type(made) is ShapeTensor:
                made.memory = made.exact_layout = None
        return result

    def _without_answer(self, op: Op, error: Exception, *_: Any) -> Any:
        raise error


class GraphRun(Run):
    node: Node | None = None
    deadline = 0.0
    is_interrupted = False
    hopeful = False  # it goes past a requirement that onnxruntime may not enforce

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.rules, self.real_factories = GraphRules(self), None
        self.scope: ChainMap[str, Value] = ChainMap()
        self._graphs: list[Graph] = []
        self._declarations = Declarations()
        self.file: OnnxFile = self.lessons.subject.model.file  # type: ignore[attr-defined]
        self._widths = Widths(())
        self._weighed: set[str] = set()  # the values that weights or tables have a part in
        self._droppable: Node | None = None  # it refuses sizes, and only its shape is used

    def site(self, op: str | None = None) -> Site:
        return self.node.site if self.node else Site("input", "", None)

    def _spot(self) -> tuple[Any, ...]:
        return self.site(), id(self.node)

    def require(
        self,
        condition: Truth,
        reason: str,
        values: Any,
        axis: int | None,
        certain: bool,
        concern: Concern,
    ) -> None:
        if certain or not self.hopeful:
            super().require(condition, reason, values, axis, certain, concern)

    def need_loops_closed(self) -> None:
        """No turn of a loop stands for others here."""

    def wants_values(self) -> None:
        """Nothing is computed for real here."""

    def wants_integers(self, index: Any) -> None:
        """The file gives the dtypes."""

    def walk(self, graph: Graph, given: Mapping[str, Value]) -> list[Value]:
        """The graph's outputs. It sees the values of the graphs around it."""
        outer, self.scope = (self.scope, self.node), self.scope.new_child(dict(given))
        values = self.scope.maps[0]
        if not self._graphs:
            self._widths = Widths(map(dims_of, given.values()))
        self._graphs.append(graph)
        for node in graph.nodes:
            if time.monotonic() > self.deadline:
                raise OutOfTime
            if self.is_interrupted:
                raise Restart
            self.node, region = node, self.region
            made = self._mind_weights(node, self._evaluated(node, values))
            values.update(zip(node.outputs, made, strict=False))
            self._mind_optimiser(node, made, has_cut=self.region is not region)
            self.passed(node, made)
        outputs = list(map(self.value_of, graph.outputs))
        if len(self._graphs) == 1:
            self._declarations.hold_inputs(declared_dims(graph.inputs), given)
            self._declarations.hold_numbers()
            self._declarations.hold_names(graph, dict(values))
        self._graphs.pop()
        self.scope, self.node = outer
        if self.node and not self._weighed.isdisjoint(graph.outputs):
            self._weighed.update(self.node.outputs)
        return outputs

    def _mind_weights(self, node: Node, made: tuple[Value, ...]) -> tuple[Value, ...]:
        """Mere data is taken to be in range as an index. What weights decide is no such data."""
        if not made or (self._weighed.isdisjoint(node.inputs) and not self._stores(node, made[0])):
            return made
        made = tuple(map(_as_weighed, made, self.file.types.made[node]))
        pairs = zip(node.outputs, made, strict=False)
        self._weighed.update(
            name for name, value in pairs if name and type(value) is not np.ndarray
        )
        return made

    def _stores(self, node: Node, value: Value) -> bool:
        """Whether its result is a weight, or is what the data picks from a table."""
        if node.op in _PICKS and type(value) is ShapeTensor and value.from_data:
            return type(self.value_of(node.inputs[0])) is not ShapeTensor
        return type(value) is Parameter

    def _mind_optimiser(self, node: Node, made: tuple[Value, ...], *, has_cut: bool) -> None:
        """End the proof where onnxruntime may not run the graph as it is written."""
        graph, is_branch = node.graph, len(self._graphs) > 1
        for name, value in zip(node.outputs, made, strict=False):
            if name in graph.declared and (is_branch or _is_trusted(node, name)):
                self._declarations.note(graph.declared[name], value, node)
        if node.op == "Shape" and _is_fixed(graph.declared.get(node.inputs[0], ("",))):
            self._declarations.hold_numbers()  # it is folded, so later conditions may not arise
        if has_cut and not graph.only_measured.isdisjoint(node.outputs):
            self._droppable = node
        if self._droppable and node.op == "Shape":
            name, site = node.inputs[0], self._droppable.site
            if name in graph.only_measured and _is_fixed(dims_of(self.value_of(name))):
                raise Untraceable(f"onnxruntime may drop a node that only gives a shape, at {site}")

    def passed(self, node: Node, made: tuple[Value, ...]) -> None:
        """After each node."""

    def value_of(self, name: str) -> Value:
        if not name:
            return None
        for values, graph in zip(self.scope.maps, reversed(self._graphs), strict=False):
            if name in values:
                return values[name]
            if name in graph.initializers:
                if type(stored := graph.constant(name)) is not Parameter:
                    return stored
                self._weighed.add(name)
                return _as_weighed(stored, tensor_of(graph.initializers[name].data_type))
        raise Untraceable(f"nothing that is followed makes {name}, at {self.site()}")

    def _evaluated(self, node: Node, values: Mapping[str, Value]) -> tuple[Value, ...]:
        if (translation := TRANSLATIONS.get(node.op)) is None:
            raise Untraceable(f"{node.op} has no rule, at {node.site}")
        try:
            inputs = [
                values[name] if name in values else self.value_of(name) for name in node.inputs
            ]
            made, kinds = translation(node, *inputs), self.file.types.made[node]
            return self._widths.held(node, kinds, inputs, made if type(made) is tuple else (made,))
        except Exception as error:
            if self.is_failure(error):
                raise
            raise Untraceable(f"{node.op} {why_no_rule(NO_OP, error)}, at {node.site}") from error


def _as_weighed(value: Value, kind: Type) -> Value:
    """Integers that weights decide may lie anywhere."""
    if kind in _INDEX_TYPES and type(value) is ShapeTensor:
        value.origin = origin(value)._replace(grows=True)
    return shape_only(value) if kind in _INDEX_TYPES and type(value) is Parameter else value


def _is_trusted(node: Node, name: str) -> bool:
    """A final output's declared shape is only used to make one reshape of several."""
    graph = node.graph
    if name not in graph.outputs or graph.reads[name]:
        return True
    before = graph.sole_maker(node.inputs[0]) if node.op in _RESHAPES else None
    return before is not None and before.op in _RESHAPES


def _is_fixed(dims: tuple[Any, ...]) -> bool:
    return all(isinstance(size, int) for size in dims)


running = cast(Callable[[], GraphRun], current)


@translates("If")
def branch(node: Node, condition: Value) -> tuple[Value, ...]:
    return tuple(
        running().walk(node.get("then_branch" if truth_of(condition) else "else_branch"), {})
    )
