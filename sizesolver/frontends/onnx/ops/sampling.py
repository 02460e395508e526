"""Sampling on a grid or in boxes, and putting patches back together."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional as F

from sizesolver.algebra.expr import Dim, product
from sizesolver.algebra.logic import divides, eq
from sizesolver.frontends.loading.onnx.graph import Node
from sizesolver.frontends.onnx.ops.windows import stated_windows
from sizesolver.frontends.onnx.registry import translates
from sizesolver.frontends.onnx.values import Value, call, dims_of, kernel, sizes_in
from sizesolver.ir.context import require
from sizesolver.ir.ops import Growth
from sizesolver.ir.tensor import new_tensor, shape
from sizesolver.rules import resampling
from sizesolver.rules.api import require_axes, require_same
from sizesolver.rules.links import slide
from sizesolver.rules.operands import require_filled, require_rank
from sizesolver.rules.spans import require_in_range


@kernel(growth=Growth.NEVER)
def _grid_sample(input: Tensor, grid: Tensor, is_cubic: bool) -> Tensor:
    return resampling.grid_sample(input, grid, "bicubic" if is_cubic else "bilinear")


@translates("GridSample", "com.microsoft.GridSample")
def grid_sample(node: Node, input: Value, grid: Value) -> Value:
    return _grid_sample(input, grid, node.get("mode") in ("cubic", "bicubic"))


@kernel(growth=Growth.NEVER)
def _affine_grid(theta: Tensor, size: Sequence[Dim]) -> Tensor:
    """Unlike torch's, it takes an empty batch."""
    require_rank(size, 4, 5)
    spatial = len(size) - 2
    require_same(shape(theta), (size[0], spatial, spatial + 1), "the matrices and the grid")
    require_filled(size, 2)
    return new_tensor((size[0], *size[2:], spatial), theta.dtype)


@translates("AffineGrid")
def affine_grid(node: Node, theta: Value, size: Value) -> Value:
    return _affine_grid(theta, sizes_in(size, "the size of the grid"))


@kernel()
def _roi_align(input: Tensor, boxes: Tensor, samples: Tensor, height: int, width: int) -> Tensor:
    dims = shape(input)
    require_rank(dims, 4, 4)
    require_rank(shape(samples), 1, 1)
    require_same(shape(boxes), (*shape(samples), 4), "the boxes and their batch indices")
    require_in_range(samples, dims[0], wraps=False, axis=0)
    for axis, size in enumerate(dims[2:], 2):  # the kernel does not check
        require(size >= 1, "needs a size of at least 1, got {}", size, axis=axis, certain=False)
    return new_tensor((*shape(samples), dims[1], height, width), input.dtype)


@translates("RoiAlign")
def roi_align(node: Node, *operands: Value) -> Value:
    return _roi_align(*operands, node.get("output_height", 1), node.get("output_width", 1))


@kernel(growth=Growth.NEVER)
def _fold(input: Tensor, image: Sequence[Dim], block: Sequence[Dim], node: Node) -> Tensor:
    (batch, width, patches), area = shape(input), product(block)
    require_filled([batch, width, *image], 1)
    count = product(slide([batch, width, *image], stated_windows(node, block)))
    require(divides(area, width), "{} values do not split into patches of {}", width, area, axis=1)
    require(eq(patches, count), "the output holds {} patches, got {}", count, patches, axis=2)
    return new_tensor((batch, width // area, *image), input.dtype)


@translates("Col2Im")
def fold(node: Node, input: Value, image_shape: Value, block_shape: Value) -> Value:
    image, block = sizes_in(image_shape, "the image size"), sizes_in(block_shape, "the patch size")
    require_rank(dims_of(input), 3, 3)
    reason = "the image has {} axes, but a patch has {}"
    require_axes(len(image) == len(block), reason, len(image), len(block))
    _, strides, dilations, before, after, *_ = zip(*stated_windows(node, block), strict=True)
    if len(image) == 2 and before == after:
        return call(F.fold, input, image, block, dilations, before, strides)
    return _fold(input, image, block, node)
