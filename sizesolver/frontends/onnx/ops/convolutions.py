"""Convolutions and transposed convolutions."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor

from sizesolver.algebra.expr import Dim
from sizesolver.frontends.loading.onnx.graph import Node
from sizesolver.frontends.onnx.ops.windows import (
    padded_by,
    pads_itself,
    per_axis,
    same_padding,
    stated_windows,
)
from sizesolver.frontends.onnx.registry import translates
from sizesolver.frontends.onnx.values import Value, dims_of, kernel
from sizesolver.ir.context import NoRule, larger, require
from sizesolver.ir.moves import Window
from sizesolver.ir.ops import Growth, Role
from sizesolver.ir.tensor import new_tensor, shape
from sizesolver.rules.api import require_same
from sizesolver.rules.links import MIX, SHUFFLE, follows, on_last_axes
from sizesolver.rules.operands import require_count, require_filled, require_groups, require_rank


@kernel(role=Role.CONVOLUTION, growth=Growth.NEVER)
def _convolve(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    windows: Sequence[Window],
    sizes: Sequence[Dim],
    groups: int,
) -> Tensor:
    dims, filters = shape(input), shape(weight)
    require_groups(filters[0], groups)
    taken, made = filters[1] * groups, filters[0]
    if windows[0].transposed:
        taken, made = made, taken
    require_count(dims, 1, taken)
    if bias is not None and shape(bias) != (made,):
        require_same(shape(bias), [made], "the bias and the output channels")
    result = new_tensor((dims[0], made, *sizes), input.dtype)
    return follows(result, input, on_last_axes([MIX if groups == 1 else SHUFFLE, *windows]))


def _windows(node: Node, dims: Sequence[Dim], filters: Sequence[Dim]) -> list[Window]:
    require_rank(filters, 3)
    require_rank(dims, len(filters), len(filters))
    if (stated := node.get("kernel_shape")) and tuple(stated) != filters[2:]:
        require_same(stated, filters[2:], "kernel_shape and the filters")
    require_filled(filters, 2)
    return stated_windows(node, filters[2:])


@translates("Conv")
def conv(node: Node, input: Value, weight: Value, bias: Value = None) -> Value:
    """Unlike torch's, it takes an empty axis if the padding makes up for it."""
    dims, sizes = dims_of(input), []
    windows = _windows(node, dims, dims_of(weight))
    for index, (window, size) in enumerate(zip(windows, dims[2:], strict=True)):
        if pads_itself(node):
            require(window.dilation == 1, "auto_pad does not go with a dilation")
            require(size >= 1, "needs a size of at least 1, got {}", size, axis=index + 2)
            windows[index] = padded_by(window, same_padding(window, size), node)
            sizes.append((size + window.stride - 1) // window.stride)
        else:
            window.require_fits(size, index + 2)
            sizes.append(window.output(size))
    return _convolve(input, weight, bias, windows, sizes, node.get("group", 1))


@translates("ConvTranspose")
def conv_transpose(node: Node, input: Value, weight: Value, bias: Value = None) -> Value:
    dims, windows, sizes = dims_of(input), [], []
    stated = _windows(node, dims, dims_of(weight))
    if node.get("output_shape"):
        raise NoRule("it has an output_shape")
    extras = per_axis(node, "output_padding", len(stated), 0)
    for axis, extra in enumerate(extras, 2):
        window = stated[axis - 2]
        reason = "the output padding {} must be smaller than the stride {} or the dilation {}"
        limits = window.stride, window.dilation
        require(extra < larger(*limits), reason, extra, *limits)
        window = window._replace(transposed=True, output_padding=extra)
        if pads_itself(node):
            window = padded_by(window, larger(window.extent + extra - window.stride, 0), node)
        size = window.output(dims[axis])
        reason = "the padding leaves an output of size {} from an input of size {}"
        require(size >= 1, reason, size, dims[axis], axis=axis)
        windows.append(window)
        sizes.append(size)
    return _convolve(input, weight, bias, windows, sizes, node.get("group", 1))
