"""The element type of each result, and whether onnxruntime has a kernel for each node.

onnxruntime itself tells, from a model of that one node. Nodes that differ only in names share the
answer: a kernel may refuse any value of an attribute.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import onnx
from onnx import AttributeProto, TensorProto, helper

from sizesolver.errors import InputError
from sizesolver.frontends.loading.onnx.graph import Graph, Node, as_text
from sizesolver.frontends.loading.onnx.runtime import result_types
from sizesolver.spelling import quoted

Type = str  # as onnxruntime writes it, such as "seq(tensor(float))"

_UNKNOWN, _LEFT_OUT = "?", ""
_BRANCHES = ["else_branch", "then_branch"]
_LITERALS = {
    **dict.fromkeys([AttributeProto.INT, AttributeProto.INTS], TensorProto.INT64),
    **dict.fromkeys([AttributeProto.FLOAT, AttributeProto.FLOATS], TensorProto.FLOAT),
    **dict.fromkeys([AttributeProto.STRING, AttributeProto.STRINGS], TensorProto.STRING),
}
_WRITTEN = re.compile(r"(seq\()?tensor\((\w+)\)\)?")

_answers: dict[tuple[Any, ...], list[Type]] = {}


@cache
def tensor_of(code: int) -> Type:
    is_named = code and code in TensorProto.DataType.values()
    return f"tensor({TensorProto.DataType.Name(code).lower()})" if is_named else _UNKNOWN


@cache
def code_of(kind: Type) -> int:
    """Of the elements of a tensor, or of a sequence of tensors; 0 for anything else."""
    found = _WRITTEN.fullmatch(kind)
    return dict(TensorProto.DataType.items()).get(found[2].upper(), 0) if found else 0


class _Misfit(Exception):
    pass


class ElementTypes:
    """Of a whole model, with the branches that no size takes.

    Attributes:
        made: The types of each node's results.
        doubt: Why onnxruntime may refuse to load the model. Then `made` is not complete.
    """

    def __init__(self, graph: Graph, ir_version: int) -> None:
        self.made: dict[Node, list[Type]] = {}
        self.doubt: str | None = None
        self._versions = ir_version, frozenset(graph.opsets.items())
        try:
            self._of_graph(graph, {_LEFT_OUT: _LEFT_OUT})
        except _Misfit as misfit:
            self.doubt = str(misfit)

    def _of_graph(self, graph: Graph, outer: dict[str, Type]) -> list[Type]:
        """The types of its outputs."""
        proto = graph.proto
        own = _declared(proto.input)
        own |= {name: tensor_of(each.data_type) for name, each in graph.initializers.items()}
        own |= {e.values.name: tensor_of(e.values.data_type) for e in proto.sparse_initializer}
        types = outer | own
        for node in graph.nodes:
            self.made[node] = made = self._of_node(node, types)
            for name, kind in zip(node.outputs, made, strict=False):
                if name and name in types:
                    raise _Misfit(f"{quoted(name)} is made twice, at {node.site}")
                if name:
                    types[name] = own[name] = kind
        # A stored tensor keeps its own type, whatever a converter has noted for it.
        noted = [each for each in proto.value_info if each.name not in graph.initializers]
        for name, stated in _declared([*proto.input, *noted, *proto.output]).items():
            if (kind := types.get(name, stated)) != stated and _UNKNOWN not in (kind, stated):
                raise _Misfit(f"{quoted(name)} is a {kind}, but is declared as a {stated}")
        if borrowed := (outer.keys() - own.keys()).intersection(graph.outputs):
            raise _Misfit(f"an inner graph returns {quoted(min(borrowed))} without making it")
        return _looked_up(graph.outputs, types)

    def _of_node(self, node: Node, types: dict[str, Type]) -> list[Type]:
        attributes = node.attributes
        if node.op == "Constant" and len(attributes) == 1:
            (value,) = attributes
            code = value.t.data_type or _LITERALS.get(value.type)
            return [tensor_of(code or value.sparse_tensor.values.data_type)]
        given = _looked_up(node.inputs, types)
        if node.inner_graphs:
            return self._of_control(node, given, types)
        if _UNKNOWN in given:
            return [_UNKNOWN] * len(node.outputs)
        settings = tuple(each.SerializeToString() for each in attributes)
        question = (self._versions, node.op, *given, settings, *map(bool, node.outputs))
        if question not in _answers:
            _answers[question] = self._asked(node, given)
        return _answers[question]

    def _of_control(self, node: Node, given: list[Type], types: dict[str, Type]) -> list[Type]:
        sides = [self._of_graph(inner, types) for inner in node.inner_graphs]
        if node.op != "If" or _UNKNOWN in (*given, *(kind for side in sides for kind in side)):
            return [_UNKNOWN] * len(node.outputs)
        is_alike = sides == [sides[0]] * 2 and len(sides[0]) == len(node.outputs)
        names = sorted(as_text(each.name) for each in node.attributes)
        if not is_alike or names != _BRANCHES or given != [tensor_of(TensorProto.BOOL)]:
            raise _Misfit(f"If needs a bool, and two branches of the same types, at {node.site}")
        return sides[0]

    def _asked(self, node: Node, given: list[Type]) -> list[Type]:
        alone = onnx.NodeProto.FromString(node.proto.SerializeToString())
        alone.input[:], alone.output[:] = map(as_text, node.inputs), map(as_text, node.outputs)
        inputs = dict(zip(alone.input, given, strict=True))
        graph = helper.make_graph(
            [alone],
            "node",
            [_as_input(name, kind) for name, kind in inputs.items() if name],
            [onnx.ValueInfoProto(name=name) for name in alone.output if name],
        )
        opsets = [helper.make_opsetid(as_text(d), n) for d, n in node.graph.opsets.items()]
        model = helper.make_model(graph, ir_version=self._versions[0], opset_imports=opsets)
        try:
            found = result_types(model.SerializeToString(), f"the node at {node.site}")
        except InputError as refusal:
            raise _Misfit(refusal) from None
        kinds = (found.get(name, _UNKNOWN) for name in alone.output)
        return [kind if code_of(kind) else _UNKNOWN for kind in kinds]


def _looked_up(names: Sequence[str], types: dict[str, Type]) -> list[Type]:
    try:
        return [types[name] for name in names]
    except KeyError as missing:
        raise _Misfit(f"nothing makes {quoted(missing.args[0])}") from None


def _declared(infos: Iterable[onnx.ValueInfoProto]) -> dict[str, Type]:
    found = {}
    for info in infos:
        found[info.name] = kind = tensor_of(info.type.tensor_type.elem_type)
        if kind is _UNKNOWN and info.type.HasField("tensor_type"):
            raise _Misfit(f"{quoted(info.name)} is declared without a type for its elements")
    return found


def _as_input(name: str, kind: Type) -> onnx.ValueInfoProto:
    is_sequence = kind.startswith("seq")
    make = helper.make_tensor_sequence_value_info if is_sequence else helper.make_tensor_value_info
    return make(name, code_of(kind), None)
