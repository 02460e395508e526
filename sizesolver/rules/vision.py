"""torchvision's compiled ops. They are registered by name, so torchvision is never imported."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from sizesolver.algebra.expr import Dim
from sizesolver.algebra.logic import all_of, eq
from sizesolver.ir.context import NoRule, holds, larger, require
from sizesolver.ir.moves import Window
from sizesolver.ir.tensor import new_tensor, shape
from sizesolver.rules.api import require_same, rule
from sizesolver.rules.links import MIX, follows, on_last_axes
from sizesolver.rules.operands import float_dtype, require_count, require_groups, require_rank


@rule("torchvision::deform_conv2d")
def deform_conv2d(
    input: Tensor, weight: Tensor, offset: Tensor, mask: Tensor, bias: Tensor, *settings: Any
) -> Tensor:
    strides, paddings, dilations = settings[0:2], settings[2:4], settings[4:6]
    groups, offset_groups, use_mask = settings[6:]
    dims, weights = shape(input), shape(weight)
    require_rank(dims, 4, 4)
    require_rank(weights, 4, 4)
    windows = list(map(Window, weights[2:], strides, dilations, paddings, paddings))
    for window in windows:
        window.require_valid()
    if not holds(all_of(groups >= 1, offset_groups >= 1, *[size >= 1 for size in dims[1:]])):
        raise NoRule
    require_count(dims, 1, weights[1] * groups)
    require_groups(weights[0], groups)
    require_groups(dims[1], offset_groups)
    sizes = []
    for axis, window in enumerate(windows, 2):
        # This kernel rounds towards zero: its only window may overhang by less than a stride.
        least = window.extent - 2 * window.before - window.stride + 1
        reason = "needs a size of at least {}, got {}"
        require(dims[axis] >= least, reason, least, dims[axis], axis=axis)
        sizes.append(larger(window.output(dims[axis]), 1))
    taps = offset_groups * weights[2] * weights[3]
    require_same(shape(offset), (dims[0], 2 * taps, *sizes), "the offsets and the output")
    if use_mask:
        require_same(shape(mask), (dims[0], taps, *sizes), "the mask and the output")
    require_same(shape(bias), weights[:1], "the bias and the output channels")
    result = new_tensor((dims[0], weights[0], *sizes), float_dtype(input, weight, offset))
    return follows(result, input, on_last_axes([MIX, *windows]), exact=False)


@rule("torchvision::roi_align")
def roi_align(
    input: Tensor, rois: Tensor, scale: Any, height: Dim, width: Dim, *sampling: Any
) -> Tensor:
    dims, boxes = shape(input), shape(rois)
    if len(dims) != 4 or len(boxes) != 2 or not holds(all_of(height >= 1, width >= 1)):
        raise NoRule
    require(eq(boxes[1], 5), "a box is a batch index and four coordinates, got {}", boxes[1])
    for axis, size in enumerate(dims):  # the kernel does not check, and reads what lies there
        require(size >= 1, "needs a size of at least 1, got {}", size, axis=axis, certain=False)
    return new_tensor((boxes[0], dims[1], height, width), float_dtype(input, rois))
