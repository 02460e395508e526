"""Pools over windows, and over whole axes."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from sizesolver.algebra.expr import Dim
from sizesolver.algebra.logic import eq
from sizesolver.frontends.loading.onnx.graph import Node
from sizesolver.frontends.onnx.ops.windows import (
    padded_by,
    pads_itself,
    same_padding,
    stated_windows,
)
from sizesolver.frontends.onnx.registry import translates
from sizesolver.frontends.onnx.values import Value, dims_of, dtype_of, kernel
from sizesolver.ir.context import choose, holds, larger, require
from sizesolver.ir.moves import Move, Resize, Window
from sizesolver.ir.ops import Growth, Role
from sizesolver.ir.tensor import new_tensor, shape
from sizesolver.rules.links import follows, on_last_axes
from sizesolver.rules.operands import require_filled, require_rank

_CHANNEL_BLOCK = 8


@kernel(role=Role.POOL, growth=Growth.NEVER)
def _pool(
    input: Tensor, moves: Sequence[Move | Window], sizes: Sequence[Dim], indexed: bool = False
) -> Tensor | tuple[Tensor, Tensor]:
    pooled = new_tensor((*shape(input)[:2], *sizes), input.dtype)
    follows(pooled, input, on_last_axes(moves))
    return (pooled, new_tensor(pooled.dims, torch.int64)) if indexed else pooled


def _require_positions(dims: Sequence[Dim]) -> None:
    if not all(holds(size >= 1) for size in dims[1:]):
        require_filled(dims, 1, unless=eq(dims[0], 0))


def _count(window: Window, size: Dim, axis: int, is_blocked: bool) -> Dim:
    """onnxruntime rounds towards zero, so a window wider than the input may still give 1 or 0."""
    extent, stride = window.extent, window.stride
    padded = size + window.before + window.after
    if holds(padded >= extent):
        return window.output(size)
    reason = "the kernel spans {}, too much for a padded input of {}"
    require(padded > extent - 2 * stride, reason, extent, padded, axis=axis)
    is_filled = padded > extent - stride
    if is_blocked:
        reason += ": on most processors onnxruntime crashes"
        require(is_filled, reason, extent, padded, axis=axis, certain=False)
    if window.ceil_mode or stride == 1:
        return window.output(size)
    return choose(is_filled, larger(window.output(size), 1), 0)


@translates("AveragePool", "LpPool", "MaxPool")
def pool(node: Node, input: Value) -> Value:
    dims, kernels = dims_of(input), node.get("kernel_shape")
    require_rank(dims, len(kernels) + 2, len(kernels) + 2)
    _require_positions(dims)
    windows, indexed = stated_windows(node, kernels), any(node.outputs[1:])
    # The optimiser swaps in a kernel that works on blocks of channels.
    is_blocked = len(dims) == 4 and isinstance(dims[1], int) and dims[1] % _CHANNEL_BLOCK == 0
    is_blocked &= dtype_of(input) is torch.float32 and node.op != "LpPool" and not indexed
    sizes = []
    for index, size in enumerate(dims[2:]):
        window = windows[index]
        if pads_itself(node):
            window = padded_by(window, same_padding(window, size), node)
        windows[index] = window._replace(ceil_mode=bool(node.get("ceil_mode")))
        sizes.append(_count(windows[index], size, index + 2, is_blocked))
    return _pool(input, windows, sizes, indexed)


@translates("GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool")
def global_pool(node: Node, input: Value) -> Value:
    dims = dims_of(input)
    require_rank(dims, 3, 5)
    _require_positions(dims)
    return _pool(input, [Resize(size, 1) for size in dims[2:]], [1] * len(dims[2:]))
