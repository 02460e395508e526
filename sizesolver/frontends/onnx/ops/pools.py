"""Pools over windows and over whole axes, and unpooling."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from sizesolver.algebra.expr import Dim, product
from sizesolver.algebra.logic import all_of, eq
from sizesolver.frontends.loading.onnx.graph import Node
from sizesolver.frontends.onnx.ops.windows import (
    channels_first,
    lenient_count,
    pads_itself,
    same_padded,
    stated_windows,
)
from sizesolver.frontends.onnx.registry import translates
from sizesolver.frontends.onnx.values import Value, kernel, sizes_in
from sizesolver.ir.context import holds, require
from sizesolver.ir.moves import Resize, Window
from sizesolver.ir.ops import Growth, Role
from sizesolver.ir.tensor import UNKNOWN_ORIGIN, new_tensor, shape, span
from sizesolver.rules.api import require_same
from sizesolver.rules.arguments import is_empty
from sizesolver.rules.links import follows, ignores, on_last_axes
from sizesolver.rules.operands import require_filled, require_rank
from sizesolver.rules.pooling import Positions, reach_of, require_indices_inside, with_indices
from sizesolver.rules.spans import require_in_range

_CHANNEL_BLOCK = 8


def _require_positions(dims: Sequence[Dim]) -> None:
    if not all(holds(size >= 1) for size in dims[1:]):
        require_filled(dims, 1, unless=eq(dims[0], 0))


def _windows(node: Node, dims: Sequence[Dim]) -> list[Window]:
    kernels = node.get("kernel_shape")
    require_rank(dims, 3, 5)
    require_rank(dims, len(kernels) + 2, len(kernels) + 2)
    windows = stated_windows(node, kernels)
    if pads_itself(node):
        windows = list(map(partial(same_padded, node), windows, dims[2:]))
    return [window._replace(ceil_mode=bool(node.get("ceil_mode"))) for window in windows]


def _require_of_fast_kernels(
    node: Node, input: Tensor, windows: Sequence[Window], sizes: Sequence[Dim]
) -> None:
    """Which kernel runs depends on the processor, and on the nodes around this one."""
    dims, is_plain = shape(input), node.op in ("AveragePool", "MaxPool")
    is_fast = is_plain and input.dtype is torch.float32 and not any(node.outputs[1:])
    takes_blocks = len(dims) == 4 and isinstance(dims[1], int) and dims[1] % _CHANNEL_BLOCK == 0
    checks_pads = is_fast and (node.op == "MaxPool" or node.version < 19)
    checks_pads &= pads_itself(node) and all(window.dilation == 1 for window in windows)
    for axis, (window, size) in enumerate(zip(windows, sizes, strict=True), 2):
        if (is_fast and takes_blocks) or node.get("channels_last"):
            reason = "the kernel spans {}, and on an input of {} onnxruntime may crash"
            require(size >= 1, reason, window.extent, dims[axis], axis=axis, certain=False)
        if checks_pads:
            reason = "auto_pad comes to a negative padding at a size of {}"
            is_padding = window.before + window.after >= 0
            require(is_padding, reason, dims[axis], axis=axis, certain=False)


@kernel(role=Role.POOL, growth=Growth.NEVER)
def _pool(input: Tensor, node: Node) -> Tensor | tuple[Tensor, Tensor]:
    dims = shape(input)
    windows = _windows(node, dims)
    _require_positions(dims)
    sizes = list(map(lenient_count, windows, dims[2:], range(2, len(dims))))
    _require_of_fast_kernels(node, input, windows, sizes)
    pooled = follows(new_tensor((*dims[:2], *sizes), input.dtype), input, on_last_axes(windows))
    if not any(node.outputs[1:]):
        return pooled
    # Unlike torch's, the indices count through the batch and the channels too.
    reach = dims[2:] if node.get("storage_order") else map(reach_of, windows, dims[2:], sizes)
    return with_indices(pooled, dims, [*dims[:2], *reach])


@translates("AveragePool", "LpPool", "MaxPool")
def pool(node: Node, input: Value) -> Value:
    result = _pool(input, node)
    if type(result) is tuple:
        result[1].origin = UNKNOWN_ORIGIN  # they grow with the sizes, so they are no mere data
    return result


@translates("com.microsoft.NhwcMaxPool", "com.microsoft.QLinearAveragePool")
def quantised_pool(node: Node, input: Value, *levels: Value) -> Value:
    is_last = node.get("channels_last", node.op.endswith("NhwcMaxPool"))
    return channels_first(lambda image: _pool(image, node), input, is_last)


@kernel(role=Role.POOL, growth=Growth.NEVER)
def _global_pool(input: Tensor) -> Tensor:
    dims = shape(input)
    require_rank(dims, 3, 5 if input.dtype.is_floating_point else None)
    if input.dtype.is_floating_point:
        _require_positions(dims)
    else:
        require_filled(dims, 2)
    result = new_tensor((*dims[:2], *[1] * len(dims[2:])), input.dtype)
    return follows(result, input, on_last_axes([Resize(size, 1) for size in dims[2:]]))


@translates("GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool")
@translates("com.microsoft.QLinearGlobalAveragePool")
def global_pool(node: Node, input: Value, *levels: Value) -> Value:
    return channels_first(_global_pool, input, node.get("channels_last"))


@kernel(role=Role.POOL, growth=Growth.NEVER, addresses=1)
def _unpool(input: Tensor, indices: Tensor, wanted: Sequence[Dim] | None, node: Node) -> Tensor:
    dims = shape(input)
    windows = [window._replace(transposed=True) for window in _windows(node, dims)]
    require_same(dims, shape(indices), "the input and the indices")
    least = target = [*dims[:2], *map(Window.output, windows, dims[2:])]
    for axis, size in enumerate(least[2:], 2):
        require(size >= 1, "the padding leaves an output of size {}", size, axis=axis)
    if wanted is not None:
        target = list(wanted)
        require_rank(target, len(dims), len(dims))
        require_same(target[:2], dims[:2], "the batch and channels of the input and the output")
        if not holds(all_of(*[size >= low for size, low in zip(target, least, strict=True)])):
            room, needed = product(target[2:]), product(least[2:])
            reason = "the output needs at least {} positions, got {}"
            require(room >= needed, reason, needed, room)
    if isinstance(values := span(indices), Positions):
        require_indices_inside(values, target, is_empty(dims))
    else:
        require_in_range(indices, product(target), wraps=False)
    pairs = zip(windows, target[2:], least[2:], strict=True)
    placed = [window._replace(output_padding=size - low) for window, size, low in pairs]
    return ignores(follows(new_tensor(target, input.dtype), input, on_last_axes(placed)), indices)


@translates("MaxUnpool")
def unpool(node: Node, input: Value, indices: Value, target: Value = None) -> Value:
    wanted = None if target is None else sizes_in(target, "the output shape")
    return _unpool(input, indices, wanted, node)
