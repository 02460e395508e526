"""Parsing a model without the large weights inside its file. Protobuf itself cannot skip any."""

from __future__ import annotations

from collections.abc import Iterator
from mmap import mmap
from typing import NamedTuple

import onnx
from google.protobuf.message import DecodeError

from sizesolver.frontends.loading.onnx.graph import is_weight

_LARGE = 2**16  # bytes
_GRAPH = onnx.ModelProto.GRAPH_FIELD_NUMBER
_INITIALIZER = onnx.GraphProto.INITIALIZER_FIELD_NUMBER
_VARINT, _DELIMITED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}  # wire types


class _Field(NamedTuple):
    number: int
    start: int
    body: int
    end: int


def skimmed(content: mmap) -> onnx.ModelProto:
    """Raises DecodeError."""
    model = onnx.ModelProto()
    for graph in _merge_rest(model, content, _Field(0, 0, 0, len(content)), _GRAPH):
        for field in _merge_rest(model.graph, content, graph, _INITIALIZER):
            tensor = model.graph.initializer.add()
            data = _merge_rest(tensor, content, field, None)
            for part in () if is_weight(tensor) else data:
                tensor.MergeFromString(content[part.start : part.end])
    return model


def _merge_rest(
    message: onnx.ModelProto | onnx.GraphProto | onnx.TensorProto,
    content: mmap,
    within: _Field,
    number: int | None,
) -> list[_Field]:
    """Merge all but the large fields with that number, or with any, and return those."""
    large = [
        field
        for field in _fields(content, within.body, within.end)
        if field.end - field.body > _LARGE and number in (field.number, None)
    ]
    starts = [within.body, *(field.end for field in large)]
    for start, end in zip(starts, [*(field.start for field in large), within.end], strict=True):
        message.MergeFromString(content[start:end])
    return large


def _fields(content: mmap, start: int, stop: int) -> Iterator[_Field]:
    while start < stop:
        tag, body = _varint(content, start)
        if tag & 7 in _FIXED_BYTES:
            end = body + _FIXED_BYTES[tag & 7]
        elif tag & 7 == _VARINT:
            end = _varint(content, body)[1]
        else:
            length, body = _varint(content, body)
            end = body + length
        if end > stop or not tag or tag & 7 not in (_VARINT, _DELIMITED, *_FIXED_BYTES):
            raise DecodeError
        yield _Field(tag >> 3, start, body, end)
        start = end


def _varint(content: mmap, at: int) -> tuple[int, int]:
    value = 0
    for place, byte in enumerate(content[at : at + 10]):
        value |= (byte & 127) << 7 * place
        if byte < 128:
            return value, at + place + 1
    raise DecodeError
