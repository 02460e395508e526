"""The tensors that a file stores."""

from __future__ import annotations

import math
from typing import NamedTuple

from onnx import TensorProto, helper

from sizesolver.frontends.loading.onnx.graph import Graph

_INDICES = (TensorProto.INT64, TensorProto.INT32, TensorProto.BOOL, TensorProto.STRING)
_TAKE_SETTINGS = ("Resize", "Upsample", "Clip", "Pad")  # their floats are no weights

Place = tuple[Graph, str]  # two branches may use one name


class Stored(NamedTuple):
    parameters: int  # 0 for shapes, indices and single numbers
    bytes: int
    width: float  # of one element, in bytes


def width_of(code: int) -> float:
    name = TensorProto.DataType.Name(code)
    if packed := next((bits for bits in (2, 4) if f"INT{bits}" in name or f"T{bits}E" in name), 0):
        return packed / 8
    return helper.tensor_dtype_to_np_dtype(code).itemsize if code else 0


def stored_in(graph: Graph) -> dict[Place, Stored]:
    """Its initializers and `Constant` nodes, with those of its branches."""
    nodes = list(graph.all_nodes())
    tensors = {
        (inner, name): tensor
        for inner in {graph, *(node.graph for node in nodes)}
        for name, tensor in inner.initializers.items()
    }
    for node in (node for node in nodes if node.op == "Constant" and node.outputs):
        for attribute in (each for each in node.proto.attribute if each.t.data_type):
            tensors[node.graph, node.outputs[0]] = attribute.t
    settings = {name for node in nodes if node.op in _TAKE_SETTINGS for name in node.inputs[1:]}
    return {place: _stored(tensor, place[1] in settings) for place, tensor in tensors.items()}


def _stored(tensor: TensorProto, is_setting: bool) -> Stored:
    count, width = math.prod(tensor.dims), width_of(tensor.data_type)
    is_weight = bool(tensor.dims) and not is_setting and tensor.data_type not in _INDICES
    return Stored(count * is_weight, math.ceil(count * width), width)
