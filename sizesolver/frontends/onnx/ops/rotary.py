"""Rotary position embeddings, whose tables limit the length of a sequence."""

from __future__ import annotations

from torch import Tensor

from sizesolver.algebra.logic import all_of, divides, eq
from sizesolver.frontends.loading.onnx.graph import Node
from sizesolver.frontends.onnx.ops.operands import is_single, require_between
from sizesolver.frontends.onnx.registry import translates
from sizesolver.frontends.onnx.values import Value, dims_of, kernel
from sizesolver.ir.context import NoRule, holds, require
from sizesolver.ir.ops import Growth
from sizesolver.ir.tensor import new_tensor, shape
from sizesolver.rules import spans
from sizesolver.rules.api import require_same
from sizesolver.rules.links import SHUFFLE, follows, irregular
from sizesolver.rules.operands import require_rank


@kernel(growth=Growth.NEVER)
def _rotated(
    input: Tensor, cosines: Tensor, sines: Tensor, positions: Tensor | None, *, is_offset: bool
) -> Tensor:
    dims, table = shape(input), shape(cosines)
    batch, tokens, rows = dims[0], dims[-2], table[0]
    if positions is None:
        require_same(table[:-1], (batch, tokens), "the angles and the tokens")
    else:
        require_rank(table, 2, 2)
        reason = "{} tokens are more than the {} rotary positions"
        require(tokens <= rows, reason, tokens, rows, axis=len(dims) - 2)
        if is_offset:
            require_between(positions, 0, rows - tokens, "the first position")
        else:
            require_same(shape(positions), (batch, tokens), "the positions and the tokens")
            spans.require_in_range(positions, rows, wraps=False)
    irregular("turns each position by an angle of its own")
    return follows(new_tensor(dims, input.dtype), input, {-1: SHUFFLE})


@translates("RotaryEmbedding", "com.microsoft.RotaryEmbedding")
def rotary_embedding(node: Node, input: Value, *others: Value) -> Value:
    """onnxruntime's own takes the positions first, and one number may stand for the first."""
    is_standard = node.op == "RotaryEmbedding"
    cosines, sines, positions = (*others, None)[:3] if is_standard else (*others[1:], others[0])
    dims, table = dims_of(input), dims_of(cosines)
    require_rank(dims, 3, 4)
    require_rank(table, 2, 3)
    require_same(table, dims_of(sines), "the cosines and the sines")
    turned, number, part = 2 * table[-1], node.get("num_heads"), node.get("rotary_embedding_dim")
    head = dims[3] if len(dims) == 4 else dims[2] // number if number else turned
    fits = all_of(eq(turned, part or head), turned <= head, turned >= 1)
    if node.get("is_packed_batching") or not holds(fits) or not holds(divides(head, dims[-1])):
        raise NoRule("its heads may not match its tables")
    if len(dims) == 3 and number and not holds(divides(number, dims[2])):
        raise NoRule("its features may not split into heads")
    is_offset = not is_standard and is_single(positions)
    return _rotated(input, cosines, sines, positions, is_offset=is_offset)
