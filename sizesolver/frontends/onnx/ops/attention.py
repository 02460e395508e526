"""Attention: ONNX's own, and onnxruntime's fusions. Unlike in torch, batches do not broadcast."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from sizesolver.algebra.expr import Dim
from sizesolver.algebra.logic import all_of, any_of, divides, eq
from sizesolver.frontends.loading.onnx.graph import Node
from sizesolver.frontends.onnx.ops.operands import (
    given,
    opaque,
    require_between,
    require_no_crash,
    require_vectors,
)
from sizesolver.frontends.onnx.registry import translates
from sizesolver.frontends.onnx.values import Value, dims_of, kernel, sizes_in
from sizesolver.frontends.onnx.walking import running
from sizesolver.ir.context import NoRule, choose, holds, larger, require, smaller
from sizesolver.ir.ops import Growth
from sizesolver.ir.tensor import new_tensor, shape
from sizesolver.rules.api import require_same
from sizesolver.rules.attention import attends
from sizesolver.rules.broadcasting import require_stretches
from sizesolver.rules.links import CAUSAL, SHUFFLE, follows
from sizesolver.rules.operands import (
    require_features,
    require_filled,
    require_groups,
    require_rank,
)

_NEWEST_KERNEL = 24


class Heads(NamedTuple):
    """The shape of queries, keys or values, with each head on its own."""

    batch: Dim
    number: Dim
    length: Dim
    width: Dim


def _heads(operand: Value, number: Dim) -> Heads:
    dims = dims_of(operand)
    require_rank(dims, 3, 4)
    if len(dims) == 4:
        require(eq(dims[1], number or dims[1]), "expects {} heads, got {}", number, dims[1], axis=1)
        return Heads(*dims)
    require_groups(dims[2], number, axis=2)
    return Heads(dims[0], number, dims[1], dims[2] // number)


def _require_matching(queries: Heads, keys: Heads, values: Heads) -> None:
    require_same(queries[:1], keys[:1], "the batches of queries and keys")
    require_features(keys, queries.width)
    require_same(keys[:3], values[:3], "the keys and the values")
    reason = "{} query heads cannot share {} heads"
    require(keys.number >= 1, reason, queries.number, keys.number)
    require(divides(keys.number, queries.number), reason, queries.number, keys.number)


def _past_length(keys: Heads, values: Heads, past_key: Value, past_value: Value) -> Dim:
    require((past_key is None) == (past_value is None), "needs past keys and values, or neither")
    if past_key is None:
        return 0
    require_rank(dims_of(past_key), 4, 4)
    length = dims_of(past_key)[2]
    for past, new in ((past_key, keys), (past_value, values)):
        require_same(dims_of(past), new._replace(length=length), "the cache and what is added")
    return length


def _require_bias(bias: Value, scores: Sequence[Dim], lowest_rank: int = 4) -> None:
    """Only its batch and its heads broadcast."""
    if bias is not None:
        require_rank(dims := dims_of(bias), lowest_rank, 4)
        require_same(dims[-2:], scores[2:], "the mask and the attention scores")
        require_stretches(dims[:-2], scores[:2])


def _require_padding_mask(mask: Value, scores: Sequence[Dim], *, is_lenient: bool) -> None:
    """It holds lengths, or a flag for each key, or one for each query and key."""
    if mask is None:
        return
    dims, (batch, _, queries, keys) = dims_of(mask), scores
    require_rank(dims, 1, 3)
    if len(dims) == 1:
        counts = batch, 3 * batch + 2, *[2 * batch] * is_lenient
        fits = any_of(*(eq(dims[0], count) for count in counts))
        require(fits, "there are {} lengths for a batch of {}", dims[0], batch)
    elif len(dims) == 2:
        is_idle = is_lenient and all_of(eq(dims[1], 1), any_of(eq(dims[0], 1), eq(dims[0], batch)))
        fits = any_of(is_idle, all_of(eq(dims[0], batch), eq(dims[1], keys)))
        require(fits, "a mask of {} by {} meets a batch of {} with {} keys", *dims, batch, keys)
    else:
        require_same(dims, (batch, queries, keys), "the mask and the attention scores")


@kernel(growth=Growth.NEVER)
def _attended(*operands: Tensor, width: Dim, is_causal: bool, is_plain: bool = True) -> Tensor:
    """Of queries, keys, values and the rest. Unless `is_plain`, the keys seen are not known."""
    query, key, value = operands[:3]
    dims = (*shape(query)[:-1], width)
    result = new_tensor(dims, query.dtype if query.is_floating_point() else operands[3].dtype)
    if not is_plain or len(shape(key)) != len(dims):
        return result
    if len(dims) == 4:
        attends(result, query, key, value, is_causal=is_causal, shares_heads=True)
        return result
    follows(result, query, {2: SHUFFLE})
    moves, to = ({1: CAUSAL}, (0, 1, 2)) if is_causal else ({}, (0, None, 2))
    for seen in (key, value):
        follows(result, seen, {**moves, 2: SHUFFLE}, to=to)
    return follows(result, query, to=(0, 1, None), exact=False)


def _outputs(
    node: Node, operands: Sequence[Value], heads: Sequence[Heads], total: Dim, is_causal: bool
) -> tuple[Value, ...]:
    """The result, the keys and the values for the cache, and the scores."""
    queries, keys, values = heads
    width = values.width * (1 if len(dims_of(operands[0])) == 4 else queries.number)
    sides = (node.get(f"{side}_window_size", -1) for side in ("left", "right", "local"))
    is_plain = max(sides) < 0 and (not is_causal or queries.length == keys.length == total)
    present = given(*operands)
    others = (*keys[:2], total, keys.width), (*keys[:2], total, values.width), (*queries[:3], total)
    return _attended(*present, width=width, is_causal=is_causal, is_plain=is_plain), *(
        opaque(*present, dims=each) if name else None
        for each, name in zip(others, node.outputs[1:], strict=False)
    )


@kernel(growth=Growth.NEVER)
def _lengths(lengths: Tensor, low: Dim, high: Dim) -> Tensor:
    require_between(lengths, low, high, "a length")
    return new_tensor(shape(lengths), lengths.dtype)


@translates("Attention")
def attention(node: Node, *inputs: Value) -> Value:
    """Without a kernel for the opset, it runs as a function, which broadcasts and pads more."""
    if node.version <= _NEWEST_KERNEL:
        return _by_kernel(node, inputs)
    run = running()
    before, unlike = run.region, NoRule("its operands may have to broadcast")
    try:
        outputs = _by_kernel(node, inputs)
    except Exception as error:
        raise unlike if run.is_failure(error) else error from None
    if run.region is not before:
        raise unlike
    return outputs


def _by_kernel(node: Node, inputs: Sequence[Value]) -> Value:
    query, key, value, mask, past_key, past_value, lengths = (*inputs, *[None] * 4)[:7]
    queries, shared = _heads(query, node.get("q_num_heads", 0)), node.get("kv_num_heads", 0)
    keys, values = _heads(key, shared), _heads(value, shared)
    for operand in (query, key, value):
        require_rank(dims_of(operand), len(dims_of(query)), len(dims_of(query)))
        require_filled(dims_of(operand), 0)
    _require_matching(queries, keys, values)
    if past_key is not None and (lengths is not None or not all((*node.outputs, "", "")[1:3])):
        raise NoRule("its cache has a rare form")
    total = _past_length(keys, values, past_key, past_value) + keys.length
    _require_bias(mask, (*queries[:3], total), lowest_rank=2)
    if lengths is not None:
        require_same(dims_of(lengths), queries[:1], "the lengths and the batch")
        _lengths(lengths, 0, total)
    return _outputs(node, inputs, (queries, keys, values), total, bool(node.get("is_causal")))


@translates("com.microsoft.MultiHeadAttention")
def multi_head_attention(node: Node, *inputs: Value) -> Value:
    query, key, value, bias, mask, added, past_key, past_value = (*inputs, *[None] * 7)[:8]
    if key is None or value is None or given(*inputs[8:]):
        raise NoRule("its inputs are packed, or its cache has a fixed length")
    require_rank(dims_of(query), 3, 3)
    queries, keys, values = (_heads(each, node.get("num_heads")) for each in (query, key, value))
    _require_matching(queries, keys, values)
    if 4 in (len(dims_of(key)), len(dims_of(value))):
        require_same(dims_of(key), dims_of(value), "the keys and the values")
    if past_key is not None and (len(dims_of(key)) == 4 or keys.width != values.width):
        raise NoRule("its cache has a rare form")
    if bias is not None:
        require_features(dims_of(bias), queries.number * (2 * keys.width + values.width))
    total = _past_length(keys, values, past_key, past_value) + keys.length
    _require_padding_mask(mask, (*queries[:3], total), is_lenient=False)
    _require_bias(added, (*queries[:3], total))
    return _outputs(node, inputs, (queries, keys, values), total, bool(node.get("unidirectional")))


@translates("com.microsoft.Attention", "com.microsoft.QAttention")
def self_attention(node: Node, input: Value, weight: Value, *others: Value) -> Value:
    """It projects its input too. Its cache holds the keys and the values in one tensor."""
    rest, is_quantised = (*others, *[None] * 7), "QAttention" in node.op
    mask, past, bias = (rest[3], rest[6], None) if is_quantised else rest[1:4]
    if node.get("past_present_share_buffer") or node.get("do_rotary"):
        raise NoRule("its cache has a fixed length, or it rotates the keys")
    dims, (features, columns), number = dims_of(input), dims_of(weight), node.get("num_heads")
    require_rank(dims, 3, 3)
    require_features(dims, features)
    require_no_crash(dims, [0] if is_quantised else [])
    width = node.get("qkv_hidden_sizes", [columns // 3])[-1]
    cache, total = (2, dims[0], number, dims[1], width // number), dims[1]
    if past is not None:
        require(any(node.outputs[1:]), "a cache that is given must be returned")
        require_rank(stored := dims_of(past), 5, 5)
        require_same(stored, (*cache[:3], stored[3], cache[4]), "the cache and what is added")
        total += stored[3]
    _require_padding_mask(mask, (dims[0], number, dims[1], total), is_lenient=True)
    _require_bias(bias, (dims[0], number, dims[1], total))
    is_causal, present = bool(node.get("unidirectional")), given(*others, weight)
    output = _attended(
        *[input] * 3,
        *present,
        width=width,
        is_causal=is_causal,
        is_plain=past is None or not is_causal,
    )
    if not any(node.outputs[1:]):
        return output
    return output, opaque(output, dims=(*cache[:3], total, cache[4]))


@translates("com.microsoft.GroupQueryAttention")
def group_query_attention(node: Node, *inputs: Value) -> Value:
    """The cache either grows by the new tokens, or has room for all from the start."""
    query, key, value, past_key, past_value, lasts, length = inputs[:7]
    cosines, _, positions, bias, sinks = (*inputs, *[None] * 5)[7:12]
    if (
        given(positions, *inputs[12:])
        or node.get("sliding_window_cache")
        or node.get("kv_cache_bit_width")
    ):
        raise NoRule("it has a rare form")
    number, shared = node.get("num_heads"), node.get("kv_num_heads")
    require_rank(dims_of(query), 3, 3)
    if key is None:
        keys = values = _heads(query, number + 2 * shared)._replace(number=shared)
        queries = keys._replace(number=number)
    else:
        queries, keys, values = _heads(query, number), _heads(key, shared), _heads(value, shared)
    batch, _, tokens, width = queries
    step = 8 if cosines is None else 16
    if not holds(all_of(eq(tokens, keys.length), eq(values.width, width), divides(step, width))):
        raise NoRule("its queries, keys and values differ in size")
    _require_matching(queries, keys, values)
    require_filled(queries, 1)
    require_no_crash(queries, [0])
    past, (total,) = (
        _past_length(keys, values, past_key, past_value),
        sizes_in(length, "the length"),
    )
    reason = "{} tokens in all are not {} cached and {} new ones, and do not fit into the cache"
    fits = any_of(eq(total, past + tokens), all_of(tokens <= total, total <= past))
    require(fits, reason, total, past, tokens)
    reason = "several new tokens after cached ones need a batch of 1, got {}"
    require(any_of(eq(tokens, 1), eq(tokens, total), eq(batch, 1)), reason, batch, axis=0)
    room = rows = larger(total, past)
    if cosines is not None:
        rows = dims_of(cosines)[0]
        require(total <= rows, "{} tokens are more than the {} rotary positions", total, rows)
    require_same(
        dims_of(lasts), (batch, 1)[: max(len(dims_of(lasts)), 1)], "the lengths and the batch"
    )
    _require_bias(bias, (*queries[:3], total))
    require_vectors(queries, 1, sinks)
    _lengths(lasts, choose(eq(tokens, total), 0, tokens - 1), smaller(room, rows) - 1)
    operands = (query, query, query, *inputs[3:]) if key is None else inputs
    return _outputs(node, operands, (queries, keys, values), room, bool(node.get("causal", 1)))
