"""Reading an ONNX file without its external weights, and refusing one that cannot be used."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cache
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from onnx import AttributeProto, TensorProto

from sizesolver.errors import InputError
from sizesolver.frontends.loading.onnx.graph import Graph
from sizesolver.frontends.loading.onnx.skimming import skimmed
from sizesolver.limits import MAX_ONNX_BYTES, MAX_ONNX_NESTING, MAX_ONNX_NODES
from sizesolver.spelling import one_line, quoted

_WORTH_SKIMMING = 2**23
_LFS_POINTER = b"version https://git-lfs"


def read_file(path: Path) -> onnx.ModelProto:
    name = one_line(path.name)
    try:
        if (size := path.stat().st_size) > MAX_ONNX_BYTES:
            raise InputError(f"{name} is over 2 GB, which no ONNX file can be")
        if size > _WORTH_SKIMMING:
            with path.open("rb") as stream, mmap(stream.fileno(), 0, access=ACCESS_READ) as mapped:
                return skimmed(mapped)
        if (content := path.read_bytes()).startswith(_LFS_POINTER):
            raise InputError(f"{name} is a Git LFS pointer; fetch the file it stands for")
        return onnx.ModelProto.FromString(content)
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}") from None
    except DecodeError:
        raise InputError(f"{name} is cut short, nested too deeply, or no ONNX model") from None


def graph_of(model: onnx.ModelProto, path: Path | None, name: str) -> tuple[Graph, int]:
    """With its local functions written out, and with the bytes of its external data."""
    if not model.graph.output or not model.opset_import:
        raise InputError(f"{name} is cut short or no ONNX model: it has no graph with an opset")
    tensors: list[TensorProto] = []
    _refuse_size(model, name, tensors)
    external = _external_bytes(tensors, path, name)
    if model.functions:
        from onnx.inliner import inline_local_functions

        try:
            model = inline_local_functions(model)
        except (RuntimeError, onnx.checker.ValidationError) as error:
            raise InputError(f"{name} has a broken function: {one_line(error)}") from None
    imports = [*model.opset_import]
    opsets = {"" if each.domain == "ai.onnx" else each.domain: each.version for each in imports}
    return Graph(model.graph, opsets, path and path.parent), external


def _refuse_size(model: onnx.ModelProto, name: str, tensors: list[TensorProto]) -> None:
    """Count the nodes as they will be once functions are written out, and collect `tensors`."""
    functions = {(each.domain, each.name, each.overload): each for each in model.functions}

    @cache
    def in_function(key: tuple[str, str, str], depth: int) -> int:
        return count(functions[key].node, depth)

    def count(nodes: Iterable[onnx.NodeProto], depth: int) -> int:
        if depth > MAX_ONNX_NESTING:
            raise InputError(f"{name} nests graphs or functions over {MAX_ONNX_NESTING} deep")
        total = 0
        for node in nodes:
            total += 1
            if functions and (key := (node.domain, node.op_type, node.overload)) in functions:
                total += in_function(key, depth + 1)
            for attribute in node.attribute[:]:
                if attribute.type not in _PLAIN_ATTRIBUTES:
                    if attribute.type == attribute.TENSOR and _is_blank(attribute):
                        raise InputError(f"{name} is broken: an attribute lacks its tensor")
                    tensors.extend(_tensors_in(attribute))
                    graphs = (
                        [attribute.g] if attribute.type == attribute.GRAPH else attribute.graphs
                    )
                    total += sum(in_graph(graph, depth + 1) for graph in graphs)
            if total > MAX_ONNX_NODES:
                raise InputError(f"{name} has over {MAX_ONNX_NODES:,} nodes, the limit")
        return total

    def in_graph(graph: onnx.GraphProto, depth: int) -> int:
        tensors.extend(graph.initializer)
        tensors.extend(_parts_of(graph.sparse_initializer))
        return count(graph.node, depth)

    in_graph(model.graph, 0)
    for function in model.functions:
        tensors.extend(t for default in function.attribute_proto for t in _tensors_in(default))


_PLAIN_ATTRIBUTES = {
    getattr(AttributeProto, kind) for kind in ("INT", "INTS", "FLOAT", "FLOATS", "STRING")
}


def _is_blank(attribute: AttributeProto) -> bool:
    return not attribute.t.data_type and not attribute.ref_attr_name


def _tensors_in(attribute: AttributeProto) -> Iterable[TensorProto]:
    if attribute.type == AttributeProto.TENSOR:
        return [attribute.t]
    return [*attribute.tensors, *_parts_of([attribute.sparse_tensor, *attribute.sparse_tensors])]


def _parts_of(sparse: Iterable[Any]) -> Iterator[TensorProto]:
    return (part for tensor in sparse for part in (tensor.values, tensor.indices))


def _external_bytes(tensors: Iterable[TensorProto], path: Path | None, name: str) -> int:
    """A hub's cache links each file to a blob, so the folder of the model's own blob counts too."""
    external = [tensor for tensor in tensors if tensor.data_location == TensorProto.EXTERNAL]
    entries = (entry for tensor in external for entry in tensor.external_data)
    locations = {entry.value for entry in entries if entry.key == "location"}
    if path is None:
        return 0
    total, folders = 0, (path.parent.resolve(), path.resolve().parent)
    for location in locations:
        file = None if "\0" in location else (path.parent / location).resolve()
        if file is None or not any(map(file.is_relative_to, folders)):
            raise InputError(f"{name} keeps weights outside its folder, at {quoted(location)}")
        total += file.stat().st_size if file.is_file() else 0
    return total
