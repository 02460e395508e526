"""The nodes and constants of an ONNX graph. Each part is decoded when it is first used."""

from __future__ import annotations

import ast
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache, cached_property, lru_cache
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import AttributeProto, TensorProto, helper, numpy_helper
from torch import nn

from sizesolver.errors import InputError
from sizesolver.ir.context import NoRule
from sizesolver.ir.records import Site
from sizesolver.spelling import printable

FEW_FLOATS = 8  # more are weights; fewer may be scales
FEW_INTEGERS = 4096
_MOST_INTEGERS = 2**22  # positions and masks; more count as weights
_INDICES = (TensorProto.INT64, TensorProto.INT32, TensorProto.BOOL)
_NO_SCOPE = "_empty_nn_module_stack"
_SCOPES = "pkg.torch.onnx.name_scopes"

DeclaredDims = tuple[int | str, ...]  # "" for an axis of which nothing is said


def as_text(name: str | bytes) -> str:
    """Protobuf gives bytes for a name that is not UTF-8."""
    return name.decode(errors="backslashreplace") if isinstance(name, bytes) else name


def declared_dims(infos: Iterable[onnx.ValueInfoProto]) -> dict[str, DeclaredDims]:
    """By name, for the tensors that have a declared rank."""
    found = ((info.name, _dims_in(info.type.SerializeToString())) for info in infos)
    return {name: dims for name, dims in found if dims is not None}


@lru_cache(maxsize=1024)
def _dims_in(serialised_type: bytes) -> DeclaredDims | None:
    """Most results share their type with others, and reading protobuf's fields is slow."""
    kind = onnx.TypeProto.FromString(serialised_type).tensor_type
    return tuple(map(_declared_size, kind.shape.dim)) if kind.HasField("shape") else None


def _declared_size(dim: onnx.TensorShapeProto.Dimension) -> int | str:
    size = dim.dim_value
    is_fixed = size > 0 or (size == 0 and dim.HasField("dim_value"))
    return size if is_fixed else as_text(dim.dim_param)


@cache
def plain_dtype(code: int) -> torch.dtype:
    """The dtype that stands for an element type in a trace."""
    name = TensorProto.DataType.Name(code)
    if name in ("UNDEFINED", "STRING") or name.startswith("COMPLEX"):
        raise NoRule(f"its elements are of type {name.lower()}")
    if "INT" in name:
        return torch.int64
    return {"BOOL": torch.bool, "DOUBLE": torch.float64}.get(name, torch.float32)


_NUMPY = {torch.int64: np.int64, torch.bool: bool, torch.float64: float, torch.float32: np.float32}


def is_weight(tensor: TensorProto) -> bool:
    """Whether its values are left unread."""
    return math.prod(tensor.dims[:]) > (
        _MOST_INTEGERS if tensor.data_type in _INDICES else FEW_FLOATS
    )


def constant_of(tensor: TensorProto, folder: Path | None) -> np.ndarray | torch.Tensor:
    """An array if it is small, a tensor if it may hold positions, else a weight without data."""
    dims, dtype = tuple(tensor.dims[:]), plain_dtype(tensor.data_type)
    is_at_hand = folder is not None or tensor.data_location != TensorProto.EXTERNAL
    if is_at_hand and not is_weight(tensor):
        if tensor.data_location == TensorProto.EXTERNAL:  # reading writes the data into it
            tensor = TensorProto.FromString(tensor.SerializeToString())
        array = _elements_of(tensor, folder).astype(_NUMPY[dtype])
        if tensor.data_type == TensorProto.UINT64 and (array < 0).any():
            raise NoRule("a constant has no room in int64")
        return array if array.size <= FEW_INTEGERS else torch.from_numpy(array)
    return nn.Parameter(torch.empty(dims, dtype=dtype, device="meta"), requires_grad=False)


def _elements_of(tensor: TensorProto, folder: Path | None) -> np.ndarray:
    """Exporters write thousands of small constants, and the general way takes long to start."""
    if tensor.data_type == TensorProto.INT64 and (content := tensor.raw_data):
        return np.frombuffer(content, "<i8").reshape(tensor.dims[:])
    return numpy_helper.to_array(tensor, str(folder))


class Node:
    """`op` has its domain in front, unless that is ONNX's own. `version` is the domain's opset."""

    def __init__(self, proto: onnx.NodeProto, graph: Graph) -> None:
        self.proto, self.graph = proto, graph
        domain = "" if proto.domain == "ai.onnx" else proto.domain
        self.op = as_text(f"{domain}.{proto.op_type}" if domain else proto.op_type)
        self.version = graph.opsets.get(domain, 0)
        # Protobuf slices a repeated field much faster than it iterates over one.
        self.inputs, self.outputs = proto.input[:], proto.output[:]
        self.attributes = proto.attribute[:]

    @cached_property
    def _settings(self) -> dict[str, Any]:
        return {attribute.name: self._decoded(attribute) for attribute in self.attributes}

    def _decoded(self, attribute: AttributeProto) -> Any:
        if attribute.type == AttributeProto.TENSOR:
            return constant_of(attribute.t, self.graph.folder)
        value = helper.get_attribute_value(attribute)
        if attribute.type == AttributeProto.GRAPH:
            return Graph(value, self.graph.opsets, self.graph.folder)
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def get(self, name: str, default: Any = None) -> Any:
        """An attribute: a number, text, a list, a constant or a `Graph`."""
        return self._settings.get(name, default)

    @cached_property
    def inner_graphs(self) -> list[Graph]:
        return [self.get(each.name) for each in self.attributes if each.type == each.GRAPH]

    @cached_property
    def module(self) -> str:
        """The path of the PyTorch module that it came from, where the exporter has recorded one."""
        for entry in self.proto.metadata_props:
            if entry.key == _SCOPES:
                with suppress(ValueError, SyntaxError, TypeError, LookupError, RecursionError):
                    path = str(ast.literal_eval(entry.value)[-2])
                    return "" if path.startswith(_NO_SCOPE) else path
        # The TorchScript exporter writes layer1.0.conv1 as /layer1/layer1.0/conv1/Conv.
        name = as_text(self.proto.name)
        scopes = name.split("/")[1:-1] if name.startswith("/") else []
        pairs = zip(scopes, [*scopes[1:], ""], strict=False)
        return ".".join(scope for scope, inner in pairs if not inner.startswith(f"{scope}."))

    @cached_property
    def site(self) -> Site:
        name = printable(as_text(self.proto.name or next(filter(None, self.outputs), "")))
        op = printable(as_text(self.proto.op_type))
        return Site(op, printable(self.module) or name, None, name)


class Graph:
    def __init__(
        self, proto: onnx.GraphProto, opsets: Mapping[str, int], folder: Path | None
    ) -> None:
        self.proto, self.opsets, self.folder = proto, opsets, folder
        self.initializers = {tensor.name: tensor for tensor in proto.initializer}
        self.inputs = [info for info in proto.input if info.name not in self.initializers]
        self.outputs = [info.name for info in proto.output]
        self._constants: dict[str, Any] = {}

    @cached_property
    def nodes(self) -> list[Node]:
        """In an order in which they can run. The format asks for one, and onnxruntime does not."""
        nodes = [Node(proto, self) for proto in self.proto.node]
        pending = {name for node in nodes for name in node.outputs if name}
        for node in nodes:
            if not pending.isdisjoint(node.inputs):
                return _sorted(nodes)
            pending.difference_update(node.outputs)
        return nodes

    def constant(self, name: str) -> Any:
        if name not in self._constants:
            self._constants[name] = constant_of(self.initializers[name], self.folder)
        return self._constants[name]

    @cached_property
    def declared(self) -> dict[str, DeclaredDims]:
        """The shapes that the file states for results."""
        return declared_dims([*self.proto.value_info, *self.proto.output])

    @cached_property
    def reads(self) -> Counter[str]:
        """How often nodes read each value."""
        return Counter(name for node in self.all_nodes() for name in node.inputs)

    @cached_property
    def only_measured(self) -> set[str]:
        """The results that reach the outputs through `Shape` nodes alone."""
        needed, measured = set(self.outputs), set[str]()
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs):
                (measured if node.op == "Shape" else needed).update(_needs(node))
            elif not measured.isdisjoint(node.outputs):
                measured.update(_needs(node))
        return measured - needed

    @cached_property
    def makers(self) -> dict[str, Node]:
        return {name: node for node in self.nodes for name in node.outputs if name}

    def sole_maker(self, name: str) -> Node | None:
        """The node that makes a value, if that has just one use. Such a pair may get fused."""
        return self.makers.get(name) if self.reads[name] + (name in self.outputs) == 1 else None

    def all_nodes(self) -> Iterator[Node]:
        """Those of the branches and bodies too."""
        for node in self.nodes:
            yield node
            for inner in node.inner_graphs:
                yield from inner.all_nodes()


def _needs(node: Node) -> Iterator[str]:
    yield from node.inputs
    for inner in node.inner_graphs:
        yield from (name for each in inner.all_nodes() for name in each.inputs)


def _sorted(nodes: list[Node]) -> list[Node]:
    makers = {name: node for node in nodes for name in node.outputs if name}
    before = {node: [makers[name] for name in _needs(node) if name in makers] for node in nodes}
    try:
        return list(TopologicalSorter(before).static_order())
    except CycleError:
        raise InputError("the nodes of the ONNX graph form a circle") from None
