"""Convolutions: plain, transposed, deformable, quantised and fused."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor

from sizesolver.algebra.expr import Dim, product
from sizesolver.frontends.loading.onnx.graph import Node
from sizesolver.frontends.onnx.ops.windows import (
    channels_first,
    lenient_count,
    pads_itself,
    per_axis,
    same_padded,
    stated_windows,
)
from sizesolver.frontends.onnx.registry import translates
from sizesolver.frontends.onnx.values import Value, dims_of, kernel, pointwise
from sizesolver.ir.context import larger, require
from sizesolver.ir.moves import Window
from sizesolver.ir.ops import Growth, Role
from sizesolver.ir.tensor import ShapeTensor, new_tensor, shape
from sizesolver.rules.api import require_same
from sizesolver.rules.links import MIX, SHUFFLE, follows, on_last_axes
from sizesolver.rules.operands import require_count, require_filled, require_groups, require_rank


def _checked_windows(
    node: Node, input: Tensor, weight: Tensor, bias: Tensor | None, transposed: bool = False
) -> tuple[list[Window], Dim]:
    """With the number of output channels."""
    dims, filters, groups = shape(input), shape(weight), node.get("group", 1)
    require_rank(filters, 3)
    require_rank(dims, len(filters), len(filters))
    if (stated := node.get("kernel_shape")) and tuple(stated) != filters[2:]:
        require_same(stated, filters[2:], "kernel_shape and the filters")
    require_filled(filters, 2)
    require_groups(filters[0], groups)
    taken, made = filters[1] * groups, filters[0]
    if transposed:
        taken, made = made, taken
    require_count(dims, 1, taken)
    if bias is not None and shape(bias) != (made,):
        require_same(shape(bias), [made], "the bias and the output channels")
    return stated_windows(node, filters[2:]), made


def _convolved(
    node: Node, input: Tensor, sizes: Sequence[Dim], windows: Sequence[Window], exact: bool = True
) -> Tensor:
    result = new_tensor((shape(input)[0], *sizes), input.dtype)
    channels = MIX if node.get("group", 1) == 1 else SHUFFLE
    return follows(result, input, on_last_axes([channels, *windows]), exact=exact)


@kernel(role=Role.CONVOLUTION, growth=Growth.NEVER)
def _conv(input: Tensor, weight: Tensor, bias: Tensor | None, node: Node, *_: Tensor) -> Tensor:
    """Unlike torch's, it takes an empty axis if the padding makes up for it."""
    windows, channels = _checked_windows(node, input, weight, bias)
    sizes, is_same = [channels], pads_itself(node)
    for axis, size in enumerate(shape(input)[2:], 2):
        window = windows[axis - 2]
        if is_same:
            require(window.dilation == 1, "auto_pad does not go with a dilation")
            require(size >= 1, "needs a size of at least 1, got {}", size, axis=axis)
            windows[axis - 2] = same_padded(node, window, size, slack=1)
            sizes.append((size + window.stride - 1) // window.stride)
        else:
            window.require_fits(size, axis)
            sizes.append(window.output(size))
    return _convolved(node, input, sizes, windows)


@translates("Conv")
def conv(node: Node, input: Value, weight: Value, bias: Value = None) -> Value:
    return _conv(input, weight, bias, node)


@translates("com.microsoft.FusedConv")
def fused_conv(
    node: Node, input: Value, weight: Value, bias: Value = None, summand: Value = None
) -> Value:
    result = _conv(input, weight, bias, node)
    if summand is None:
        return result
    require_same(dims_of(result), dims_of(summand), "the output and what is added to it")
    return pointwise(result, summand)


def _computed(*levels: Value) -> list[Value]:
    """Scales and zero points that are taken from the data make each output depend on all of it."""
    return [level for level in levels if type(level) is ShapeTensor]


@translates("ConvInteger")
def conv_integer(node: Node, input: Value, weight: Value, *zero_points: Value) -> Value:
    return _conv(input, weight, None, node, *_computed(*zero_points))


@translates("QLinearConv", "com.microsoft.QLinearConv")
def quantised_conv(node: Node, input: Value, *given: Value) -> Value:
    weight, bias = given[2], given[7] if len(given) > 7 else None
    levels = _computed(*given[:2], *given[3:7])
    return channels_first(
        lambda image: _conv(image, weight, bias, node, *levels), input, node.get("channels_last")
    )


@kernel(role=Role.CONVOLUTION, growth=Growth.NEVER)
def _conv_transpose(input: Tensor, weight: Tensor, bias: Tensor | None, node: Node) -> Tensor:
    stated, channels = _checked_windows(node, input, weight, bias, transposed=True)
    dims, count, windows = shape(input), len(stated), []
    wanted = node.get("output_shape", [])[-count:] or [None] * count
    sizes = [channels]
    for axis, extra in enumerate(per_axis(node, "output_padding", count, 0), 2):
        window, size = stated[axis - 2], dims[axis]
        reason = "the output padding {} must be smaller than the stride {}"
        require(0 <= extra < window.stride, reason, extra, window.stride)
        if extra or wanted[axis - 2] is not None:
            require(size >= 1, "needs a size of at least 1, got {}", size, axis=axis)
        window = window._replace(transposed=True, output_padding=extra)
        windows.append(_trimmed(node, window, size, wanted[axis - 2], axis))
        sizes.append(windows[-1].output(size))
        reason = "the padding leaves an output of size {} from an input of size {}"
        require(sizes[-1] >= 1, reason, sizes[-1], size, axis=axis)
    return _convolved(node, input, sizes, windows)


def _trimmed(node: Node, window: Window, size: Dim, wanted: int | None, axis: int) -> Window:
    """With the padding that `output_shape` or `auto_pad` stands for."""
    spread = window.extent + window.output_padding
    if wanted is not None:
        most = size * window.stride + window.extent - 1
        reason = "an input of size {} gives at most {}, but output_shape asks for {}"
        require(most >= wanted, reason, size, most, wanted, axis=axis)
        total = (size - 1) * window.stride + spread - wanted
    elif pads_itself(node):
        total = larger(spread - window.stride, 0)
    else:
        return window
    before = (larger(total, 0) + (node.get("auto_pad") != "SAME_UPPER")) // 2
    return window._replace(before=before, after=total - before)


@translates("ConvTranspose")
def conv_transpose(node: Node, input: Value, weight: Value, bias: Value = None) -> Value:
    return _conv_transpose(input, weight, bias, node)


@kernel(role=Role.CONVOLUTION)
def _deform_conv(
    input: Tensor,
    weight: Tensor,
    offset: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    node: Node,
) -> Tensor:
    dims, offset_groups = shape(input), node.get("offset_group", 1)
    require_rank(dims, 4, 4)
    require_filled(dims, 1)
    require_groups(dims[1], offset_groups)
    windows, channels = _checked_windows(node, input, weight, bias)
    sizes = list(map(lenient_count, windows, dims[2:], (2, 3)))
    taps = offset_groups * product(shape(weight)[2:])
    require_same(shape(offset), (dims[0], 2 * taps, *sizes), "the offsets and the output")
    if mask is not None:
        require_same(shape(mask), (dims[0], taps, *sizes), "the mask and the output")
    return _convolved(node, input, [channels, *sizes], windows, exact=False)


@translates("DeformConv")
def deform_conv(node: Node, *operands: Value) -> Value:
    return _deform_conv(*(*operands, None, None)[:5], node)
