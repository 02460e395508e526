"""Scaled dot-product attention."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from sizesolver.algebra.expr import Dim
from sizesolver.algebra.logic import all_of, divides, eq
from sizesolver.ir.context import NoRule, branch, require
from sizesolver.ir.ops import Growth
from sizesolver.ir.tensor import UNKNOWN_LAYOUT, layout, new_tensor, shape
from sizesolver.rules import releases
from sizesolver.rules.api import require_channels, require_same, rules_with
from sizesolver.rules.arguments import is_empty
from sizesolver.rules.broadcasting import broadcast, require_stretches
from sizesolver.rules.layouts import Decide, Layouts, laid_out
from sizesolver.rules.links import CAUSAL, SHUFFLE, draws, follows, recording
from sizesolver.rules.operands import float_dtype, require_rank
from sizesolver.rules.strides import order_and_strides, preserved

rule = rules_with(growth=Growth.NEVER)


@rule("F.scaled_dot_product_attention")
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: Any = None,
    enable_gqa: bool = False,
) -> Tensor:
    queries, keys, values = shape(query), shape(key), shape(value)
    for dims in (queries, keys, values):
        require_rank(dims, 3 if enable_gqa else 2)
    dtype = float_dtype(query, key, value)
    if is_causal and attn_mask is not None:
        raise NoRule  # one kernel takes both, and the other refuses
    if branch(is_empty((queries[-2], *values))):  # torch returns zeros, and checks nothing
        if not releases.attention_skips_empty():
            raise NoRule
        return new_tensor((*queries[:-1], values[-1]), dtype)
    if enable_gqa:
        keys, values = _share_heads(keys, queries[-3]), _share_heads(values, queries[-3])
    reason = "the queries have {} features, but the keys have {}"
    require_channels(
        eq(queries[-1], keys[-1]), reason, queries[-1], keys[-1], axis=len(queries) - 1
    )
    # The fused kernel does not compare these two, and reads whatever lies there.
    may_fuse = len(queries) == len(keys) == len(values) in (3, 4) and dropout_p == 0
    reason = "there are {} keys, but {} values"
    require(eq(keys[-2], values[-2]), reason, keys[-2], values[-2], certain=not may_fuse)
    batch = broadcast(queries[:-2], keys[:-2])
    if attn_mask is not None:
        if attn_mask.dtype not in (torch.bool, torch.float32, dtype) or len(shape(attn_mask)) < 2:
            raise NoRule
        require_stretches(shape(attn_mask), (*batch, queries[-2], keys[-2]))
    output = (*broadcast(batch, values[:-2]), queries[-2], values[-1])
    result = new_tensor(output, dtype)
    if dropout_p != 0:
        draws()
    if recording():
        attends(result, query, key, value, is_causal=is_causal, shares_heads=enable_gqa)
        if attn_mask is not None:
            axes = range(len(output) - len(shape(attn_mask)), len(output) - 1)
            follows(result, attn_mask, to=[*axes, None], stretches=True)
    if not may_fuse:
        return result
    is_usual = len(output) == 4 and output == queries and keys == values and keys[:2] == output[:2]
    fuses = is_usual and attn_mask is None and torch.backends.cuda.flash_sdp_enabled()

    def derive(decide: Decide, query: Tensor, *others: Tensor) -> Layouts:
        """The fused kernel lays its result out like the queries. It needs features in a row."""
        if len(queries) != 4 or not decide(all_of(*map(eq, output, queries))):
            return [None if len(queries) == 4 or layout(query) is None else UNKNOWN_LAYOUT]
        in_rows = fuses and all(_has_rows(decide, tensor) for tensor in (query, *others))
        return [*preserved(decide, query), *[None] * (not in_rows)]

    return laid_out(result, derive, query, key, value) if layout(query) else result


def attends(
    result: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    is_causal: bool,
    shares_heads: bool,
) -> None:
    rows = len(shape(result)) - 2
    seen = rows if is_causal else None
    ends = ((rows, None), (seen, None), (seen, rows + 1))
    for place, (tensor, last) in enumerate(zip((query, key, value), ends, strict=True)):
        moves = {-2: CAUSAL} if is_causal and place else {}
        to = [*range(rows + 2 - len(shape(tensor)), rows), *last]
        if shares_heads and shape(tensor)[-3] != shape(result)[-3]:
            moves[-3] = SHUFFLE
        follows(result, tensor, moves, to=to, stretches=True)
    follows(result, query, to=[*range(rows + 2 - len(shape(query)), rows + 1), None], exact=False)


def _has_rows(decide: Decide, tensor: Tensor) -> bool:
    if layout(tensor) is UNKNOWN_LAYOUT:
        return False
    return decide(all_of(shape(tensor)[-1] > 1, eq(order_and_strides(tensor)[1][-1], 1)))


@rule("torch._nested_tensor_from_mask_left_aligned")
def mask_is_left_aligned(t: Tensor, mask: Tensor) -> bool:
    """`nn.TransformerEncoder` asks this to pick a kernel. Both give the same sizes."""
    require_rank(shape(t), 3, 3)
    require_same(shape(t)[:2], shape(mask), "the sequences and their padding mask")
    return False


def _share_heads(dims: Sequence[Dim], heads: Dim) -> tuple[Dim, ...]:
    require(dims[-3] >= 1, "needs at least one head, got {}", dims[-3])
    require(divides(dims[-3], heads), "{} query heads cannot share {} heads", heads, dims[-3])
    return (*dims[:-3], heads, *dims[-2:])
