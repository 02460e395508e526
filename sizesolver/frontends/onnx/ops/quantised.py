"""Quantised ops. They have the sizes of their float ops, but other values."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from onnx import TensorProto
from torch import Tensor

from sizesolver.algebra.expr import Dim
from sizesolver.frontends.loading.onnx.graph import Node
from sizesolver.frontends.onnx.ops.operands import given, in_place, is_single, require_vectors
from sizesolver.frontends.onnx.ops.products import gemm, matmul
from sizesolver.frontends.onnx.ops.reductions import blended
from sizesolver.frontends.onnx.ops.shaping import concatenated
from sizesolver.frontends.onnx.registry import translates
from sizesolver.frontends.onnx.values import Value, dims_of, dtype_of, kernel, pointwise
from sizesolver.ir.context import NoRule
from sizesolver.ir.ops import Growth, Role
from sizesolver.ir.tensor import new_tensor, shape
from sizesolver.rules.api import axis_index, require_same
from sizesolver.rules.arguments import with_size
from sizesolver.rules.links import MIX, follows, ignores, irregular
from sizesolver.rules.operands import require_features, require_rank

_INTEGERS, _FLOATS = torch.int64, torch.float32


@translates(
    "QuantizeLinear",
    "DequantizeLinear",
    "com.microsoft.QuantizeLinear",
    "com.microsoft.DequantizeLinear",
)
def converted(node: Node, input: Value, scale: Value, zero: Value = None) -> Value:
    """There is one scale in all, one for each position of an axis, or one for each block."""
    if not is_single(scale):
        dims = dims_of(input)
        require_rank(dims, 1)
        axis = axis_index(node.get("axis", 1), len(dims))
        if block := node.get("block_size"):
            blocks = with_size(dims, axis, (dims[axis] + block - 1) // block)
            require_same(blocks, dims_of(scale), "the blocks and their scales")
        else:
            require_vectors(dims, axis, scale, zero)
    codes = _INTEGERS if zero is None else dtype_of(zero)
    return in_place(input, scale, zero, dtype=dtype_of(scale) if "Deq" in node.op else codes)


@kernel(growth=Growth.NEVER)
def _own_scale(input: Tensor) -> Tensor:
    """As with batch statistics, this rules out exact tiles but adds to no receptive field."""
    irregular("takes its scale from the whole input")
    return ignores(new_tensor((), _FLOATS), input)


@kernel(growth=Growth.NEVER, elementwise=True)
def _self_scaled(input: Tensor) -> Tensor:
    irregular("takes its scale from the whole input")
    return new_tensor(shape(input), _INTEGERS)


@translates("DynamicQuantizeLinear")
def dynamically_quantised(node: Node, input: Value) -> Value:
    scale = _own_scale(input)
    return _self_scaled(input), scale, pointwise(scale, dtype=_INTEGERS)


# Where the right operand is among the inputs, and the dtype of the result.
_PRODUCTS = {
    "MatMulInteger": (1, _INTEGERS),
    "QLinearMatMul": (3, _INTEGERS),
    "com.microsoft.DynamicQuantizeMatMul": (1, _FLOATS),
    "com.microsoft.MatMulInteger16": (1, _INTEGERS),
    "com.microsoft.MatMulIntegerToFloat": (1, _FLOATS),
}


def _rescaled(product: Value, parameters: Sequence[Value], dtype: torch.dtype) -> Value:
    columns = dims_of(product)[-1:]
    if not all(is_single(each) or dims_of(each) == columns for each in given(*parameters)):
        raise NoRule("its scales are neither single nor one for each column")
    return in_place(product, *parameters, dtype=dtype)


def _inexact(operand: Value) -> Value:
    """Keeps a product of small constants from being computed without its zero points."""
    return (
        operand
        if isinstance(operand, Tensor) and operand.dtype is _INTEGERS
        else in_place(operand, dtype=_INTEGERS)
    )


@translates(*_PRODUCTS)
def quantised_matmul(node: Node, left: Value, *others: Value) -> Value:
    (place, dtype), parameters = _PRODUCTS[node.op], list(others)
    right = parameters.pop(place - 1)
    rows = _self_scaled(left) if "Dynamic" in node.op else left
    return _rescaled(matmul(node, rows, _inexact(right)), parameters, dtype)


@translates("com.microsoft.QGemm")
def quantised_gemm(node: Node, left: Value, *others: Value) -> Value:
    """Without a scale for it, the result is of floats."""
    parameters = [*others, None, None, None]
    bias, right = parameters.pop(5), parameters.pop(2)
    dtype = _FLOATS if parameters[4] is None else _INTEGERS
    return _rescaled(gemm(node, left, _inexact(right), bias), parameters, dtype)


@kernel(role=Role.FEATURES, growth=Growth.PRODUCT)
def _packed_linear(input: Tensor, *weights: Tensor | None, sizes: tuple[int, int]) -> Tensor:
    require_features(shape(input), sizes[0])
    return follows(new_tensor((*shape(input)[:-1], sizes[1]), input.dtype), input, {-1: MIX})


@translates("com.microsoft.MatMulNBits", "com.microsoft.MatMulBnb4")
def packed_matmul(node: Node, *operands: Value) -> Value:
    if not node.get("transB", 1):
        raise NoRule("its weights are not transposed")
    return _packed_linear(*operands, sizes=(node.get("K"), node.get("N")))


@kernel(growth=Growth.GIVEN, picks_from=0)
def _unpacked_rows(table: Tensor, index: Tensor, *scales: Tensor, row: tuple[Dim, ...]) -> Tensor:
    """An index past the end of the table gives zeros."""
    return follows(new_tensor((*shape(index), *row), scales[0].dtype), index)


@translates("com.microsoft.GatherBlockQuantized")
def quantised_gather(node: Node, table: Value, index: Value, *scales: Value) -> Value:
    """A table of bytes packs several numbers into each."""
    stored, dims = node.graph.initializers.get(node.inputs[0]), dims_of(table)
    if stored is None or len(dims) < 2 or node.get("gather_axis", 0) % len(dims):
        raise NoRule("it does not pick rows of stored weights")
    packed = 8 // node.get("bits", 4) if stored.data_type == TensorProto.UINT8 else 1
    return _unpacked_rows(table, index, *given(*scales), row=(*dims[1:-1], dims[-1] * packed))


# Where the operands are among the inputs. The others are scales and zero points.
_POINTWISE = {
    "com.microsoft.QLinearAdd": (0, 3),
    "com.microsoft.QLinearLeakyRelu": (0,),
    "com.microsoft.QLinearMul": (0, 3),
    "com.microsoft.QLinearSigmoid": (0,),
    "com.microsoft.QLinearWhere": (0, 1, 4),
}


@translates(*_POINTWISE)
def quantised_pointwise(node: Node, *inputs: Value) -> Value:
    return pointwise(*(inputs[place] for place in _POINTWISE[node.op]), dtype=_INTEGERS)


@translates("com.microsoft.QLinearConcat")
def quantised_concat(node: Node, *inputs: Value) -> Value:
    return pointwise(concatenated(inputs[2::3], node.get("axis")))


@translates("com.microsoft.QLinearSoftmax")
def quantised_softmax(node: Node, input: Value, *scales: Value) -> Value:
    """It names the opset of the Softmax that it replaces."""
    rank = len(dims_of(input))
    require_rank(dims_of(input), 1)
    axis = axis_index(node.get("axis", -1), rank)
    return blended(input, range(axis, rank) if node.get("opset") < 13 else [axis])
