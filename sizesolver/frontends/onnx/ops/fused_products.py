"""onnxruntime's fusions of matrix products with transposes, biases and activations."""

from __future__ import annotations

import torch

from sizesolver.frontends.loading.onnx.graph import Node
from sizesolver.frontends.onnx.ops.operands import given, require_vectors
from sizesolver.frontends.onnx.ops.products import gemm, matmul
from sizesolver.frontends.onnx.registry import translates
from sizesolver.frontends.onnx.values import Value, call, dims_of, pointwise
from sizesolver.rules.operands import require_rank


def _transposed(node: Node, operand: Value, side: str) -> Value:
    """With `transBatch`, the rows are on the first axis."""
    order = list(range(len(dims_of(operand))))
    if node.get(f"transBatch{side}"):
        require_rank(order, 3)
        order.insert(-1, order.pop(0))
    if node.get(f"trans{side}"):
        order[-2:] = reversed(order[-2:])
    return operand if order == sorted(order) else call(torch.permute, operand, order)


@translates("com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul")
def fused_matmul(node: Node, left: Value, right: Value) -> Value:
    if node.get("transBatchA") or node.get("transBatchB"):
        require_rank(dims_of(right), len(dims_of(left)), len(dims_of(left)))
    result = matmul(node, _transposed(node, left, "A"), _transposed(node, right, "B"))
    return result if node.get("alpha", 1) == 1 else pointwise(result)


@translates("com.microsoft.FusedGemm")
def fused_gemm(node: Node, *operands: Value) -> Value:
    return pointwise(gemm(node, *operands))


@translates("com.microsoft.BiasGelu", "com.microsoft.FastGelu")
def biased_activation(node: Node, input: Value, bias: Value = None) -> Value:
    require_rank(dims_of(input), 1)
    require_vectors(dims_of(input), -1, bias)
    return pointwise(*given(input, bias))
