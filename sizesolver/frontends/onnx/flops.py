"""The arithmetic of a node, as torch's FlopCounterMode counts it: 2 for each product in a sum."""

from __future__ import annotations

import math
from collections.abc import Sequence

from sizesolver.frontends.loading.onnx.graph import Node

Shape = tuple[int, ...]

_WEIGHT_AT = {"Conv": 1, "FusedConv": 1, "ConvInteger": 1, "DeformConv": 1, "QLinearConv": 3}
_PRODUCTS = ("MatMul", "Gemm")


def flops_of(node: Node, given: Sequence[Shape], made: Sequence[Shape]) -> int:
    """`given` and `made` are the shapes of its inputs and outputs."""
    op = node.proto.op_type
    if op in _WEIGHT_AT:
        return 2 * math.prod(made[0]) * math.prod(given[_WEIGHT_AT[op]][1:])
    if op == "ConvTranspose":
        return 2 * math.prod(given[0]) * math.prod(given[1][1:])
    if any(word in op for word in _PRODUCTS):
        summed = given[0][-2:][0 if node.get("transA") else -1]
        return 2 * math.prod(made[0]) * summed
    if op.endswith(("RNN", "GRU", "LSTM")):
        return 2 * math.prod(given[0][:-1]) * (math.prod(given[1]) + math.prod(given[2]))
    if op == "Einsum":
        return _einsum(node.get("equation").replace(" ", ""), given, made[0])
    return _attention(node, given, made) if op.endswith("Attention") else 0


def _einsum(equation: str, given: Sequence[Shape], made: Shape) -> int:
    """Torch multiplies matrices only where two operands share an axis that is summed."""
    terms, _, result = equation.partition("->")
    if len(given) != 2:
        return 0
    first, second = terms.split(",")
    before, _, after = first.partition("...")
    sizes = dict(zip(before, given[0], strict=False))
    sizes |= zip(reversed(after), reversed(given[0]), strict=False)
    summed = [size for label, size in sizes.items() if label in second and label not in result]
    return 2 * math.prod(made) * math.prod(summed) if summed else 0


def _attention(node: Node, given: Sequence[Shape], made: Sequence[Shape]) -> int:
    """The scores and their weighted sum; and the projections, where the op has their weights."""
    query, output = given[0], math.prod(made[0])
    has_weights = node.op in ("com.microsoft.Attention", "com.microsoft.QAttention")
    key = given[1] if given[1:] and given[1] and not has_weights else query
    present = made[1] if made[1:] and len(made[1]) > 3 else ()
    keys = present[-2] if present else key[2 if len(key) == 4 else 1]
    is_packed = key is query
    scores_and_sum = 2 * keys * (output + (output if is_packed else math.prod(query)))
    return scores_and_sum + has_weights * 2 * math.prod(query[:-1]) * math.prod(given[1])
