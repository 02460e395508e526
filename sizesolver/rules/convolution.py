"""Convolutions, transposed convolutions, `unfold` and `fold`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from torch import Tensor

from sizesolver.algebra.expr import Dim, product
from sizesolver.algebra.logic import Truth, all_of, any_of, divides, eq
from sizesolver.ir.context import NoRule, choose, require
from sizesolver.ir.moves import Axes, Move, Passage, Regroup, Slide, TapList, Window
from sizesolver.ir.ops import Growth, Role
from sizesolver.ir.tensor import UNKNOWN_LAYOUT, Layout, layout, new_tensor, shape
from sizesolver.rules.api import require_channels, require_same, rules_with
from sizesolver.rules.arguments import as_dims, is_empty
from sizesolver.rules.formats import image_format
from sizesolver.rules.layouts import Decide, Layouts, full_layout, settle_later
from sizesolver.rules.links import KEEP, MIX, PICK, SHUFFLE, follows, on_last_axes, passes, slide
from sizesolver.rules.operands import (
    PerAxis,
    float_dtype,
    per_axis,
    require_count,
    require_filled,
    require_groups,
    require_rank,
    shared_dtype,
)
from sizesolver.rules.strides import contiguous_copy

rule = rules_with(growth=Growth.NEVER)


def conv(
    spatial: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    dilation: PerAxis = 1,
    groups: Dim = 1,
) -> Tensor:
    dims, filters = shape(input), shape(weight)
    empty = _require_operands(spatial, dims, filters, groups)
    _require_channels(dims, spatial, filters[1] * groups, filters[0], bias)
    strides, dilations = per_axis(stride, spatial), per_axis(dilation, spatial)
    if padding == "same":
        windows = list(map(_same_window, filters[2:], strides, dilations))
    else:
        pads = per_axis(0 if padding == "valid" else padding, spatial)
        windows = list(map(Window, filters[2:], strides, dilations, pads, pads))
    sizes = slide(dims, windows)
    require_filled(dims, len(dims) - spatial, unless=empty)
    channels = choose(eq(filters[1], 0), 0, filters[0])
    return _convolved(
        (*dims[: -spatial - 1], channels, *sizes), windows, input, weight, bias, groups
    )


def conv_transpose(
    spatial: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    output_padding: PerAxis = 0,
    groups: Dim = 1,
    dilation: PerAxis = 1,
) -> Tensor:
    dims, filters = shape(input), shape(weight)
    empty = _require_operands(spatial, dims, filters, groups)
    channels = filters[1] * groups
    require(channels >= 1, "needs at least one output channel, got {}", channels)
    _require_channels(dims, spatial, filters[0], channels, bias)
    parameters = [per_axis(given, spatial) for given in (stride, dilation, padding, output_padding)]
    windows = [
        Window(kernel, step, gap, pad, pad, transposed=True, output_padding=extra)
        for kernel, step, gap, pad, extra in zip(filters[2:], *parameters, strict=True)
    ]
    sizes = slide(dims, windows)
    first = len(dims) - spatial
    require_filled(dims, first, unless=empty)
    for axis, (window, size) in enumerate(zip(windows, sizes, strict=True), first):
        extra = window.output_padding
        require(extra >= 0, "the output padding must not be negative, got {}", extra)
        require(
            any_of(empty, extra < window.stride, extra < window.dilation),
            "the output padding {} must be smaller than the stride {} or the dilation {}",
            *(extra, window.stride, window.dilation),
        )
        reason = "the padding leaves an output of size {} from an input of size {}"
        require(size >= 0, reason, size, dims[axis], axis=axis)
        # oneDNN returns an empty output where torch's own kernel raises.
        require(any_of(empty, size >= 1), reason, size, dims[axis], axis=axis, certain=False)
    return _convolved((*dims[: first - 1], channels, *sizes), windows, input, weight, bias, groups)


for _spatial in (1, 2, 3):
    rule(f"conv{_spatial}d", role=Role.CONVOLUTION)(partial(conv, _spatial))
    rule(f"conv_transpose{_spatial}d", role=Role.CONVOLUTION)(partial(conv_transpose, _spatial))


@rule("torch.convolution", role=Role.CONVOLUTION)
def convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: PerAxis,
    padding: PerAxis,
    dilation: PerAxis,
    transposed: bool,
    output_padding: PerAxis,
    groups: Dim,
) -> Tensor:
    rank = len(shape(weight))
    require_rank(shape(weight), 3, 5)
    require_rank(shape(input), rank, rank)
    if transposed:
        return conv_transpose(
            rank - 2, input, weight, bias, stride, padding, output_padding, groups, dilation
        )
    return conv(rank - 2, input, weight, bias, stride, padding, dilation, groups)


def _same_window(kernel: Dim, stride: Dim, dilation: Dim) -> Window:
    require(eq(stride, 1), 'padding="same" needs a stride of 1, got {}', stride)
    total = dilation * (kernel - 1)
    return Window(kernel, 1, dilation, total // 2, total - total // 2)


def _require_operands(
    spatial: int, dims: Sequence[Dim], filters: Sequence[Dim], groups: Dim
) -> Truth:
    """Check ranks and groups. Returns whether torch skips the kernel, for want of any data."""
    require_rank(dims, spatial + 1, spatial + 2)
    require_rank(filters, spatial + 2, spatial + 2)
    require_groups(filters[0], groups)
    require_channels(filters[0] >= groups, "{} channels cannot fill {} groups", filters[0], groups)
    return is_empty(dims[:-spatial])


def _require_channels(
    dims: Sequence[Dim], spatial: int, expected: Dim, produced: Dim, bias: Tensor | None
) -> None:
    require_count(dims, -spatial - 1, expected)
    if bias is not None:
        require_same(shape(bias), [produced], "the bias and the output channels")


def _convolved(
    dims: Sequence[Dim],
    windows: Sequence[Window],
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    groups: Dim,
) -> Tensor:
    result = new_tensor(dims, shared_dtype(input, weight, bias))
    if layout(input) or full_layout(weight):
        result.memory = UNKNOWN_LAYOUT
        settle_later(result, partial(_conv_layouts, result.dims, groups), input, weight)
    return follows(result, input, on_last_axes([MIX if groups == 1 else SHUFFLE, *windows]))


def _conv_layouts(
    output: Sequence[Dim], groups: Dim, decide: Decide, input: Tensor, weight: Tensor
) -> Layouts:
    """Channels-last if the input or the weight is."""
    spatial, dims = len(shape(weight)) - 2, shape(input)
    if spatial == 1:
        input = new_tensor(dims, input.dtype, contiguous_copy(decide, input)[0])
    own, filters = image_format(spatial, decide, input), image_format(spatial, decide, weight)
    if not any([*own, *filters]):
        return [None]
    channels = len(dims) - spatial - 1
    last = Layout((*range(channels), *range(channels + 1, len(dims)), channels))
    # oneDNN keeps a volume channels-last. Torch's own kernel, which gets small ones, does not.
    if spatial == 3 or (None in own and None in filters):
        return [last, None]
    # A group of one channel and one position fits both formats, and kernels read it either way.
    single = any_of(*[eq(product(sizes[-spatial:]), 1) for sizes in (dims, output)])
    unclear = all_of(single, any_of(groups > 1, eq(dims[channels], 1)))
    return [last, None] if decide(unclear) else [last]


def _patch_windows(
    kernel: PerAxis, dilation: PerAxis, padding: PerAxis, stride: PerAxis
) -> list[Window]:
    parameters = [_pair(given) for given in (kernel, stride, dilation, padding, padding)]
    return list(map(Window, *parameters))


def _pair(values: PerAxis) -> tuple[Dim, ...]:
    if isinstance(values, Sequence) and len(as_dims(values)) != 2:
        raise NoRule
    return per_axis(values, 2)


@rule("F.unfold")
def unfold(
    input: Tensor,
    kernel_size: PerAxis,
    dilation: PerAxis = 1,
    padding: PerAxis = 0,
    stride: PerAxis = 1,
) -> Tensor:
    dims = shape(input)
    require_rank(dims, 3, 4)
    require_filled(dims, len(dims) - 3)
    windows = _patch_windows(kernel_size, dilation, padding, stride)
    counts = slide(dims, windows)
    width = product([dims[-3], *[window.kernel for window in windows]])
    columns = (*dims[:-3], width, product(counts))
    grid = (*columns[:-1], *counts)
    placed = dict(enumerate(windows, len(dims) - 2))
    exact = _sliding(dims, grid, windows, SHUFFLE)._replace(uneven=frozenset({len(dims) - 3}))
    return passes(
        new_tensor(columns, float_dtype(input)),
        Passage(input, (exact, Regroup(grid, columns)), True, placed),
        Passage(input, (_sliding(dims, grid, windows, MIX), Regroup(grid, columns)), False),
    )


def _sliding(
    dims: Sequence[Dim], result: Sequence[Dim], windows: Sequence[Window], channels: Move
) -> Axes:
    """Each tap has channels of its own, which for the order of positions count as mixed."""
    slides = map(Slide, windows, dims[-2:], result[-2:])
    holder = len(dims) - 3
    taps = TapList(holder + 1, holder, windows[1].kernel), TapList(holder + 2, holder)
    return Axes(tuple(enumerate([*[KEEP] * holder, channels, *slides])), taps=taps)


@rule("F.fold")
def fold(
    input: Tensor,
    output_size: PerAxis,
    kernel_size: PerAxis,
    dilation: PerAxis = 1,
    padding: PerAxis = 0,
    stride: PerAxis = 1,
) -> Tensor:
    dims, target = shape(input), _pair(output_size)
    require_rank(dims, 2, 3)
    require_filled(dims, len(dims) - 2)
    windows = _patch_windows(kernel_size, dilation, padding, stride)
    counts, spreading = [], {}  # by output axis, as the input has all patches on one axis
    for axis, (window, size) in enumerate(zip(windows, target, strict=True), len(dims) - 1):
        window.require_valid()
        require(size >= 1, "the output needs a size of at least 1, got {}", size)
        window.require_fits(size)
        counts.append(window.output(size))
        back = window._replace(transposed=True)
        spreading[axis] = back._replace(output_padding=size - back.output(counts[-1]))
    width, patches = dims[-2:]
    area = product([window.kernel for window in windows])
    reason = "{} values do not split into patches of {}"
    require(divides(area, width), reason, width, area, axis=len(dims) - 2)
    reason = "the output holds {} by {} patches, got {}"
    require(eq(patches, product(counts)), reason, *counts, patches, axis=len(dims) - 1)
    image, grid = (*dims[:-2], width // area, *target), (*dims[:-1], *counts)
    spread = partial(_sliding, grid, image, [*spreading.values()])
    return passes(
        new_tensor(image, float_dtype(input)),
        Passage(input, (Regroup(dims, grid), spread(PICK)), True, spreading),
        Passage(input, (Regroup(dims, grid), spread(MIX)), False),
    )


@rule("conv_tbc")
def conv_tbc(input: Tensor, weight: Tensor, bias: Tensor, pad: Dim = 0) -> Tensor:
    """Over (time, batch, channels). Unlike `conv1d`, it may return no positions."""
    dims, weights = shape(input), shape(weight)
    require_rank(dims, 3, 3)
    require_rank(weights, 3, 3)
    require_count(dims, 2, weights[1])
    require_same(shape(bias), weights[2:], "the bias and the output channels")
    window = Window(weights[0], 1, 1, pad, pad)
    length = window.output(dims[0])
    require(length >= 0, "needs a size of at least {}, got {}", dims[0] - length, dims[0], axis=0)
    result = new_tensor((length, dims[1], weights[2]), float_dtype(input, weight, bias))
    return follows(result, input, {0: window, 2: MIX}, exact=False)
