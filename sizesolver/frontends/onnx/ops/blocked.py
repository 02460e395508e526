"""Ops on blocks of channels, which onnxruntime writes into a file that it has fully optimised."""

from __future__ import annotations

import operator

import torch
from torch.nn import functional as F

from sizesolver.algebra.expr import Dim, product
from sizesolver.frontends.loading.onnx.graph import Node
from sizesolver.frontends.loading.onnx.runtime import channel_block
from sizesolver.frontends.onnx.ops.convolutions import fused_conv
from sizesolver.frontends.onnx.ops.operands import opaque
from sizesolver.frontends.onnx.ops.pools import global_pool, pool
from sizesolver.frontends.onnx.registry import translates
from sizesolver.frontends.onnx.values import Value, call, dims_of
from sizesolver.ir.context import NoRule, holds, require
from sizesolver.ir.ops import Concern

_DOMAIN = "com.microsoft.nchwc."


def _image(input: Value, unit: int) -> tuple[Dim, ...]:
    """Its shape, if that is as the optimiser left it: channels in whole units, and not empty."""
    dims = dims_of(input)
    if len(dims) != 4 or not holds(product(dims) >= 1) or dims[1] % unit != 0:
        raise NoRule("its input may be empty, or may not fill this processor's blocks of channels")
    return dims


@translates(_DOMAIN + "ReorderInput")
def into_blocks(node: Node, input: Value) -> Value:
    image = call(torch.permute, input, [0, 3, 1, 2]) if node.get("channels_last") else input
    spare = -_image(image, 4)[1] % channel_block()
    return call(F.pad, image, (0, 0, 0, 0, 0, spare))


@translates(_DOMAIN + "ReorderOutput")
def out_of_blocks(node: Node, input: Value) -> Value:
    _image(input, channel_block())
    image = call(torch.narrow, input, 1, 0, node.get("channels"))
    return call(torch.permute, image, [0, 2, 3, 1]) if node.get("channels_last") else image


@translates(_DOMAIN + "Conv")
def conv(node: Node, input: Value, *others: Value) -> Value:
    """A few channels, such as an image's, need no blocks."""
    block = channel_block()
    _image(input, 1 if holds(dims_of(input)[1] < block) else block)
    return fused_conv(node, input, *others)


@translates(_DOMAIN + "AveragePool", _DOMAIN + "MaxPool")
def windowed_pool(node: Node, input: Value) -> Value:
    _image(input, channel_block())
    result, reason = pool(node, input), "the result is empty, on which onnxruntime may crash"
    for axis, size in enumerate(dims_of(result)[2:], 2):
        require(size >= 1, reason, axis=axis, certain=False, concern=Concern.CRASH)
    return result


@translates(_DOMAIN + "GlobalAveragePool", _DOMAIN + "GlobalMaxPool")
def whole_pool(node: Node, input: Value) -> Value:
    _image(input, channel_block())
    return global_pool(node, input)


@translates(_DOMAIN + "Upsample")
def upsample(node: Node, input: Value) -> Value:
    dims = _image(input, channel_block())
    return opaque(input, dims=tuple(map(operator.mul, dims, node.get("scales"))))
