"""The windows that a node's attributes describe."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch

from sizesolver.algebra.expr import Dim
from sizesolver.frontends.loading.onnx.graph import Node
from sizesolver.frontends.onnx.values import Value, call, dims_of
from sizesolver.ir.context import NoRule, choose, holds, larger, require
from sizesolver.ir.moves import Window
from sizesolver.rules.api import require_axes


def pads_itself(node: Node) -> bool:
    return node.get("auto_pad") in ("SAME_UPPER", "SAME_LOWER")


def per_axis(node: Node, name: str, count: int, default: int) -> Sequence[int]:
    values: Sequence[int] = node.get(name) or [default] * count
    if len(values) != count:
        require_axes(False, name + " needs {} entries for this input, got {}", count, len(values))
    return values


def stated_windows(node: Node, kernels: Sequence[Dim]) -> list[Window]:
    """Without the padding that `auto_pad` adds."""
    count, padding = len(kernels), node.get("auto_pad") or "NOTSET"
    if padding not in ("NOTSET", "VALID") and not pads_itself(node):
        raise NoRule("its auto_pad is not known")
    pads = per_axis(node, "pads", 2 * count, 0) if padding == "NOTSET" else [0] * 2 * count
    strides, dilations = per_axis(node, "strides", count, 1), per_axis(node, "dilations", count, 1)
    if min(*strides, *dilations) < 1 or min(pads) < 0:
        raise NoRule("its strides, dilations or pads are out of range")
    return list(map(Window, kernels, strides, dilations, pads[:count], pads[count:]))


def same_padded(node: Node, window: Window, size: Dim, slack: int = 0) -> Window:
    """Padded for `ceil(size / stride)` outputs, with no regard to the dilation.

    A stride longer than the kernel makes that negative. All but `slack` of it is shared out too.
    """
    total = window.kernel - 1 - (size - 1) % window.stride
    share = total + (node.get("auto_pad") == "SAME_LOWER")
    before = larger(share, 0) // 2 - larger(-share - slack, 0) // 2
    return window._replace(before=before, after=total - before)


def lenient_count(window: Window, size: Dim, axis: int) -> Dim:
    """Rounded towards zero, so that a window wider than the input may still give 1 or 0."""
    extent, stride = window.extent, window.stride
    padded = size + window.before + window.after
    if holds(padded >= extent):
        return window.output(size)
    reason = "the kernel spans {}, too much for a padded input of {}"
    require(padded > extent - 2 * stride, reason, extent, padded, axis=axis)
    if window.ceil_mode or stride == 1:
        return window.output(size)
    return choose(padded > extent - stride, larger(window.output(size), 1), 0)


def channels_first(function: Callable[[Value], Value], input: Value, is_last: bool) -> Value:
    """Apply what expects the channels on axis 1 to an input that may have them last."""
    if not is_last:
        return function(input)
    rank = len(dims_of(input))
    require_axes(rank >= 3, "needs a tensor with at least 3 axes, got {}", rank)
    result = function(call(torch.permute, input, [0, rank - 1, *range(1, rank - 1)]))
    return call(torch.permute, result, [0, *range(2, rank), 1])
