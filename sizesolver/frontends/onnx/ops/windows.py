"""The windows that a node's attributes describe."""

from __future__ import annotations

from collections.abc import Sequence

from sizesolver.algebra.expr import Dim
from sizesolver.frontends.loading.onnx.graph import Node
from sizesolver.ir.context import NoRule, larger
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


def same_padding(window: Window, size: Dim) -> Dim:
    """What gives `ceil(size / stride)` outputs. It ignores the dilation, and may be negative."""
    return window.kernel - 1 - (size - 1) % window.stride


def padded_by(window: Window, total: Dim, node: Node) -> Window:
    """Share out the padding between the ends. Negative padding is left at the end."""
    before = (larger(total, 0) + (node.get("auto_pad") == "SAME_LOWER")) // 2
    return window._replace(before=before, after=total - before)
