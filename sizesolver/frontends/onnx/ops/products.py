"""Matrix products."""

from __future__ import annotations

import torch
from torch import Tensor

from sizesolver.frontends.loading.onnx.graph import Node
from sizesolver.frontends.onnx.ops.elementwise import cast_to
from sizesolver.frontends.onnx.registry import translates
from sizesolver.frontends.onnx.values import Value, call, dims_of, dtype_of, pointwise
from sizesolver.rules.broadcasting import require_stretches
from sizesolver.rules.operands import require_rank


@translates("MatMul")
def matmul(node: Node, left: Value, right: Value) -> Value:
    return call(torch.matmul, left, right)


@translates("Gemm")
def gemm(node: Node, left: Value, right: Value, bias: Value = None) -> Value:
    for operand in (left, right):
        require_rank(dims_of(operand), 2, 2)
    rows = call(Tensor.t, left) if node.get("transA") else left
    if node.get("transB"):
        result = call(torch.nn.functional.linear, rows, right)
    else:
        result = call(torch.matmul, rows, right)
    if bias is None:
        return result if node.get("alpha", 1) == 1 else pointwise(result)
    require_stretches(dims_of(bias), dims_of(result))
    return pointwise(result, bias)


@translates("Einsum")
def einsum(node: Node, *operands: Value) -> Value:
    alike = [cast_to(operand, dtype_of(operands[0])) for operand in operands]
    return call(torch.einsum, node.get("equation").replace(" ", ""), *alike)
