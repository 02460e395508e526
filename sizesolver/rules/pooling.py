"""Max, average, adaptive and fractional pooling, and unpooling."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from sizesolver.algebra.expr import Dim, Expr, product
from sizesolver.algebra.logic import Truth, all_of, any_of, eq, ne
from sizesolver.ir.context import NoRule, current, holds, require, smaller
from sizesolver.ir.moves import Move, Resize, Window
from sizesolver.ir.ops import Growth, Role
from sizesolver.ir.tensor import Span, layout, new_tensor, shape, span
from sizesolver.rules.api import require_channels, require_same, rules_with, scaled
from sizesolver.rules.arguments import as_dims, is_empty
from sizesolver.rules.formats import image_format, may_be_channels_last
from sizesolver.rules.layouts import Decide, Layouts, as_view, laid_out
from sizesolver.rules.links import follows, ignores, on_last_axes, slide
from sizesolver.rules.operands import PerAxis, float_dtype, per_axis, require_filled, require_rank
from sizesolver.rules.strides import pointwise_result

rule = rules_with(growth=Growth.NEVER, role=Role.POOL)


class Positions(Span):
    """The span of a max pool's indices, which number the positions of its input row by row."""

    sizes: Sequence[Dim] = ()  # the spatial sizes of that input
    reach: Sequence[Dim] = ()  # per axis, how many of its positions the windows get to


def reach_of(window: Window, size: Dim, count: Dim) -> Dim:
    return smaller((count - 1) * window.stride - window.before + window.extent, size)


def with_indices(pooled: Any, sizes: Sequence[Dim], reach: Sequence[Dim]) -> tuple[Tensor, Tensor]:
    highest: Dim = 0
    for size, count in zip(sizes, reach, strict=True):
        highest = highest * size + count - 1
    positions = Positions(0, highest, attained=False)
    positions.sizes, positions.reach = sizes, reach
    return pooled, as_view(new_tensor(pooled.dims, torch.int64, None, positions), pooled, layout)


def _pooled(
    input: Tensor, sizes: Sequence[Dim], moves: Sequence[Move | Window], sliding_max: bool = False
) -> Tensor:
    spatial, rank = len(sizes), len(shape(input))

    def derive(decide: Decide, input: Tensor) -> Layouts:
        formats = image_format(spatial, decide, input)
        # Of the kernels for volumes and of those behind max_pool1d, only some keep the format.
        keeps = rank == spatial + 2 and (spatial == 2 or (spatial == 3) == sliding_max)
        return formats if keeps else [*formats, None]

    result = new_tensor((*shape(input)[:-spatial], *sizes), float_dtype(input))
    return follows(laid_out(result, derive, input), input, on_last_axes(moves))


def _adapted(input: Tensor, sizes: Sequence[Dim]) -> Tensor:
    return _pooled(input, sizes, list(map(Resize, shape(input)[-len(sizes) :], sizes)))


def _pool_windows(
    spatial: int,
    kernel_size: PerAxis,
    stride: PerAxis | None,
    padding: PerAxis,
    dilation: PerAxis = 1,
    ceil_mode: Dim = False,
) -> list[Window]:
    if stride is None or (isinstance(stride, Sequence) and not stride):
        stride = kernel_size
    parameters = [per_axis(given, spatial) for given in (kernel_size, stride, dilation, padding)]
    rounding = ceil_mode if isinstance(ceil_mode, Expr) else bool(ceil_mode)
    return [
        Window(kernel, step, gap, pad, pad, rounding)
        for kernel, step, gap, pad in zip(*parameters, strict=True)
    ]


def _pool(dims: Sequence[Dim], windows: Sequence[Window]) -> list[Dim]:
    require_rank(dims, len(windows) + 1, len(windows) + 2)
    require_filled(dims, len(dims) - len(windows) - 1)
    for window in windows:
        reason = "the padding {} is more than half of the kernel size {}"
        require(2 * window.before <= window.kernel, reason, window.before, window.kernel)
    return slide(dims, windows)


def max_pool(
    spatial: int,
    indexed: bool,
    input: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    windows = _pool_windows(spatial, kernel_size, stride, padding, dilation, ceil_mode)
    if spatial == 3 and len(shape(input)) == 4 and may_be_channels_last(input):
        raise current().untraceable("max_pool3d may refuse a channels-last volume without a batch")
    pooled = _pooled(input, _pool(shape(input), windows), windows, sliding_max=True)
    if not (indexed or return_indices):
        return pooled
    sizes = shape(input)[-spatial:]
    reach = list(map(reach_of, windows, sizes, shape(pooled)[-spatial:]))
    return with_indices(pooled, sizes, reach)


def avg_pool(
    spatial: int,
    input: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: Dim | None = None,
) -> Tensor:
    if divisor_override is not None:
        require(ne(divisor_override, 0), "the divisor must not be 0")
    windows = _pool_windows(spatial, kernel_size, stride, padding, 1, ceil_mode)
    pooled = _pooled(input, _pool(shape(input), windows), windows)
    if spatial == 3:  # this kernel alone counts neither the padding nor ceil_mode
        dims = shape(input)
        for axis, window in enumerate(windows, len(dims) - spatial):
            Window(window.kernel).require_fits(dims[axis], axis)
    return pooled


def lp_pool(
    spatial: int,
    input: Tensor,
    norm_type: float,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    ceil_mode: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    if isinstance(kernel_size, Sequence) and not len(kernel_size) == spatial > 1:
        raise NoRule
    require(norm_type != 0, "the norm must not be 0")
    dims = shape(input)
    powers = pointwise_result(dims, input.dtype, None, input)
    if norm_type in (float("inf"), -float("inf")):
        result = max_pool(spatial, False, powers, kernel_size, stride, ceil_mode=ceil_mode)
    else:
        sums = avg_pool(spatial, powers, kernel_size, stride, ceil_mode=ceil_mode)
        result = pointwise_result(shape(sums), sums.dtype, None, sums)
    windows = _pool_windows(spatial, kernel_size, stride, 0, 1, ceil_mode)
    return follows(result, input, on_last_axes(windows))


def _target(dims: Sequence[Dim], output_size: Any, spatial: int) -> tuple[Dim, ...]:
    require_rank(dims, spatial)
    if isinstance(output_size, Sequence):
        if len(output_size) != spatial:
            raise NoRule
        pairs = zip(output_size, dims[-spatial:], strict=True)
        output_size = [size if wanted is None else wanted for wanted, size in pairs]
    target = per_axis(output_size, spatial)
    for size in target:
        require(size >= 0, "the output size must not be negative, got {}", size)
    return target


def adaptive_avg_pool(spatial: int, input: Tensor, output_size: Any) -> Tensor:
    dims = shape(input)
    target = _target(dims, output_size, spatial)
    require_rank(dims, spatial + 1, spatial + 2)
    plain_mean = all_of(*[eq(size, 1) for size in target])
    require_filled(dims, 1 if spatial == 3 else len(dims) - spatial, unless=plain_mean)
    return _adapted(input, target)


def adaptive_max_pool(
    spatial: int, indexed: bool, input: Tensor, output_size: Any, return_indices: bool = False
) -> Tensor | tuple[Tensor, Tensor]:
    dims = shape(input)
    target = _target(dims, output_size, spatial)
    require_rank(dims, spatial + 1, spatial + 2)
    require_filled(dims, 1)
    pooled = _adapted(input, target)
    if indexed or return_indices:
        return with_indices(pooled, dims[-spatial:], dims[-spatial:])
    return pooled


def fractional_max_pool(
    spatial: int,
    indexed: bool,
    input: Tensor,
    kernel_size: PerAxis,
    output_size: PerAxis | None = None,
    output_ratio: Any = None,
    return_indices: bool = False,
    _random_samples: Tensor | None = None,
) -> Tensor | tuple[Tensor, Tensor]:
    dims = shape(input)
    require_rank(dims, spatial + 1, spatial + 2)
    require_filled(dims, 1)
    sizes = dims[-spatial:]
    if output_size is not None:
        target = _target(dims, output_size, spatial)
    elif isinstance(output_ratio, Sequence) and len(output_ratio) == spatial:
        target = tuple(map(scaled, sizes, output_ratio))
    elif isinstance(output_ratio, float) and spatial == 3:
        target = tuple(scaled(size, output_ratio) for size in sizes)
    else:
        raise NoRule
    if _random_samples is not None:
        _require_samples(shape(_random_samples), dims[:-spatial], spatial, is_empty(dims))
    kernels = per_axis(kernel_size, spatial)
    for axis, (kernel, count) in enumerate(zip(kernels, target, strict=True), len(dims) - spatial):
        require(kernel >= 1, "the kernel size must be at least 1, got {}", kernel)
        needed = count + kernel - (1 if spatial == 2 else 0)
        reason = "{} windows of size {} need an input of {}, got {}"
        require(dims[axis] >= needed, reason, count, kernel, needed, dims[axis], axis=axis)
    pooled = new_tensor((*dims[:-spatial], *target), float_dtype(input))
    return with_indices(pooled, sizes, sizes) if indexed or return_indices else pooled


def _require_samples(
    samples: Sequence[Dim], leading: Sequence[Dim], spatial: int, unless: Truth
) -> None:
    require_rank(samples, 3, 3)
    batch, channels = (1, *leading)[-2:]
    enough = all_of(samples[0] >= batch, eq(samples[1], channels), eq(samples[2], spatial))
    reason = "needs random samples for {} inputs of {} channels, got them for {} of {}"
    require_channels(any_of(unless, enough), reason, batch, channels, *samples[:2])


def max_unpool(
    spatial: int,
    input: Tensor,
    indices: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    output_size: Sequence[Dim] | None = None,
) -> Tensor:
    dims = shape(input)
    require_rank(dims, spatial + 1, spatial + 2)
    require(indices.dtype is torch.int64, "the indices must be int64")
    require_same(dims, shape(indices), "the input and the indices")
    require_filled(dims, 1)
    pools = _pool_windows(spatial, kernel_size, stride, padding)
    windows = [window._replace(transposed=True) for window in pools]
    target = defaults = slide(dims, windows)
    if output_size is not None:
        given = as_dims(output_size)
        if len(given) not in (spatial, spatial + 2):
            raise NoRule
        target = list(given[-spatial:])
    placed = []
    for axis, (window, default, size) in enumerate(
        zip(windows, defaults, target, strict=True), len(dims) - spatial
    ):
        low, high = default - window.stride + 1, default + window.stride - 1
        reason = "the output size must lie between {} and {}, got {}"
        require(all_of(size >= low, size <= high), reason, low, high, size, axis=axis)
        require(size >= 0, "the padding leaves an output of size {}", size, axis=axis)
        placed.append(window._replace(output_padding=size - default))
    require_indices_inside(span(indices), target, is_empty((dims[0], *target)))
    return ignores(_pooled(input, target, placed), indices)


def require_indices_inside(values: Span | None, target: Sequence[Dim], unless: Truth) -> None:
    if holds(unless):
        return
    if values is None:
        raise current().untraceable("the indices of max_unpool may lie outside its output")
    area = product(target)
    inside = all_of(values.low >= 0, values.high < area)
    if isinstance(values, Positions) and len(values.sizes) == len(target):
        inside = _inside_per_axis(values, target, inside)
    reason = "an index can be as high as {}, but the output has only {} positions"
    require(any_of(unless, inside), reason, values.high, area, certain=values.attained)


def _inside_per_axis(positions: Positions, target: Sequence[Dim], inside: Truth) -> Truth:
    """`inside` without its products, in the two usual cases."""
    sizes, reach = positions.sizes, positions.reach
    if all(holds(size <= room) for size, room in zip(sizes, target, strict=True)):
        return True
    if not all(holds(eq(count, room)) for count, room in zip(reach, target, strict=True)):
        return inside
    # Rows cut short move every later row's indices up, unless there is no later row.
    return all_of(
        *[
            any_of(eq(sizes[axis], target[axis]), all_of(*[eq(rows, 1) for rows in target[:axis]]))
            for axis in range(1, len(target))
        ]
    )


for _spatial in (1, 2, 3):
    rule(f"avg_pool{_spatial}d")(partial(avg_pool, _spatial))
    rule(f"lp_pool{_spatial}d")(partial(lp_pool, _spatial))
    rule(f"adaptive_avg_pool{_spatial}d")(partial(adaptive_avg_pool, _spatial))
    rule(f"max_unpool{_spatial}d", addresses=1)(partial(max_unpool, _spatial))
    for _pooling in (max_pool, adaptive_max_pool, fractional_max_pool):
        _name = f"{_pooling.__name__}{_spatial}d"
        rule(_name, notices_modes=_name == "max_pool1d")(partial(_pooling, _spatial, False))
        rule(_name + "_with_indices")(partial(_pooling, _spatial, True))

# Unlike its namesake in torch.nn.functional, this one always returns the indices.
rule("torch.adaptive_max_pool1d")(partial(adaptive_max_pool, 1, True))
