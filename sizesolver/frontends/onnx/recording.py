"""A pass through a graph that notes what each node was given, and what it made."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from sizesolver.frontends.loading.onnx.graph import Graph, Node
from sizesolver.frontends.loading.onnx.weights import Place, stored_in
from sizesolver.frontends.onnx.values import Value, as_tensor
from sizesolver.frontends.onnx.walking import GraphRun
from sizesolver.frontends.python.tracer import result_of
from sizesolver.ir.records import Call
from sizesolver.ir.tensor import ShapeTensor, tensors_in


class Visit(NamedTuple):
    node: Node
    given: list[Value]
    made: tuple[Value, ...]
    weights: set[Place]  # for a node that handles data: those that it reads, however prepared


class RecordingRun(GraphRun):
    """A node handles data if an input's elements reach it. Shapes and weights are no data."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.stored = stored_in(self.file.graph)
        self.visits: list[Visit] = []
        self.inputs: dict[str, Value] = {}
        self._data: set[int] = set()  # ids of tensors, which `visits` and `inputs` keep alive
        self._weights: dict[str, set[Place]] = {}  # behind the values that are no data
        self._steps = 0

    def walk(self, graph: Graph, given: Any) -> list[Value]:
        if graph is self.file.graph:
            self.inputs, self._steps = dict(given), len(self.trace.steps)
            self._note_data(given.values())
        return super().walk(graph, given)

    def passed(self, node: Node, made: tuple[Value, ...]) -> None:
        start, self._steps = self._steps, len(self.trace.steps)
        given = list(map(self.value_of, node.inputs))
        weights = {place for name in node.inputs for place in self._weights_behind(name)}
        data = [tensor for tensor in tensors_in(given) if id(tensor) in self._data]
        handles_data = bool(data) and node.op != "If" and self._note_data(made)
        if not handles_data and not all(map(_is_index_array, made)):
            self._weights |= dict.fromkeys(node.outputs, weights)
        self.visits.append(Visit(node, given, made, weights if handles_data else set()))
        named = {name: [value] for name, value in zip(node.outputs, made, strict=False)}
        named |= {name: [*made] for name in [node.site.node, *node.site.modules * handles_data]}
        for name in named.keys() & self.lessons.watch:
            self.trace.results.append(result_of(name, self, as_tensor(named[name])))
        if self.recording and handles_data:
            site = node.site
            received, returned = (result_of(site.node, self, each) for each in (data, made))
            counts = {id(self.stored[p]): self.stored[p].parameters for p in weights}
            call = Call(site.module, 0, received, start, self._steps, returned, site, counts)
            self.trace.calls.append(call)

    def _place_of(self, name: str) -> Place | None:
        """Where the file stores the tensor that has this name here."""
        return next((p for g in reversed(self._graphs) if (p := (g, name)) in self.stored), None)

    def _weights_behind(self, name: str) -> Iterable[Place]:
        place = self._place_of(name)
        return [place] if place else self._weights.get(name, ())

    def _note_data(self, values: Iterable[Value]) -> bool:
        found = [t for t in tensors_in(list(values)) if type(t) is ShapeTensor and t.from_data]
        self._data.update(map(id, found))
        return bool(found)


def _is_index_array(value: Value) -> bool:
    return type(value) is np.ndarray and value.dtype.kind != "f"
