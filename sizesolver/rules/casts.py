"""Casts, copies, fills and questions about how a tensor is stored."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor

from sizesolver.algebra.expr import Dim, product
from sizesolver.algebra.logic import Truth, all_of, any_of, eq, ne
from sizesolver.ir.context import NoRule, assume, branch, current, holds, larger, require
from sizesolver.ir.ops import Growth
from sizesolver.ir.tensor import (
    UNKNOWN_LAYOUT,
    Layout,
    ShapeTensor,
    layout,
    new_tensor,
    shape,
    share_memory,
    tensors_in,
)
from sizesolver.rules import cells, formulas, releases, spans
from sizesolver.rules.api import axis_index, require_axes, rules_with
from sizesolver.rules.axes import conjugated
from sizesolver.rules.broadcasting import require_stretches
from sizesolver.rules.formats import suggested
from sizesolver.rules.layouts import (
    Decide,
    Layouts,
    Loose,
    agreed,
    as_view,
    is_plain,
    laid_out,
    loose,
    settle_later,
    settled,
)
from sizesolver.rules.links import broadcasts, follows, ignores
from sizesolver.rules.operands import require_rank
from sizesolver.rules.pointwise import require_writable
from sizesolver.rules.strides import (
    channels_last,
    contiguous_copy,
    dense_strides,
    is_contiguous,
    is_packed,
    order_and_strides,
    preserved_layout,
    preserving_copy,
    strided,
)

rule = rules_with(growth=Growth.GIVEN)
cast_rule = rules_with(growth=Growth.GIVEN, elementwise=True, reads=slice(1))

_CASTS = "bfloat16 bool byte cdouble cfloat char double float half int long short"


def format_layout(tensor: Tensor, memory_format: torch.memory_format | None) -> Layout | None:
    """The layout of a copy in `memory_format`."""
    if memory_format in (None, torch.preserve_format):
        return preserved_layout(tensor)
    if memory_format == torch.contiguous_format:
        return None
    rank, needed = len(shape(tensor)), 4 if memory_format == torch.channels_last else 5
    require_axes(rank == needed, "this memory format needs rank {}, got {}", needed, rank)
    return channels_last(rank)


def _copy(
    input: Tensor, dtype: torch.dtype, memory_format: torch.memory_format | None
) -> ShapeTensor:
    if memory_format in (None, torch.preserve_format):
        copy = preserving_copy(input, dtype, None)
    else:
        copy = new_tensor(shape(input), dtype, format_layout(input, memory_format))
    values = formulas.cast(input, dtype)
    return copy if values is None else formulas.holding(copy, values)


@cast_rule("clone")
def clone(input: Tensor, *, memory_format: torch.memory_format | None = None) -> Tensor:
    return _copy(input, input.dtype, memory_format)


@cast_rule("Tensor.to")
def to(input: Tensor, *targets: Any, **options: Any) -> Tensor:
    dtype, memory_format = options.get("dtype") or input.dtype, options.get("memory_format")
    for target in (*targets, options.get("other"), options.get("tensor")):
        if isinstance(target, Tensor | torch.dtype):
            dtype = target.dtype if isinstance(target, Tensor) else target
        elif target in (bool, int, float, complex):
            dtype = torch.empty(0, dtype=target).dtype
    flags = [target for target in targets if isinstance(target, bool)]
    may_stay = dtype == input.dtype and not options.get("copy") and flags[1:] != [True]
    if may_stay and memory_format in (None, torch.preserve_format):
        return input
    copy = _copy(input, dtype, memory_format)
    if not may_stay:
        return copy
    wanted = copy.memory
    if layout(input) is None:
        return input if wanted is None else copy

    def kept_if_alike(decide: Decide, input: Tensor) -> Layouts:
        return [layout(input) if own == wanted else wanted for own in suggested(decide, input)]

    return laid_out(share_memory(copy, input), kept_if_alike, input)


def _cast_to(dtype: torch.dtype) -> Callable[..., Tensor]:
    return lambda input, memory_format=None: to(input, dtype, memory_format=memory_format)


for _name in _CASTS.split():
    cast_rule(f"Tensor.{_name}")(_cast_to(getattr(torch.empty(0, device="cpu"), _name)().dtype))


@rule(torch._C._nn._parse_to)
def parse_to(*targets: Any, **options: Any) -> Any:
    """How `Module.to` reads its arguments: of a tensor, only the dtype and the device."""
    plain: Any = [torch.empty(0, dtype=t.dtype) if type(t) is ShapeTensor else t for t in targets]
    if tensors_in(options):
        raise NoRule
    return torch._C._nn._parse_to(*plain, **options)


@cast_rule("Tensor.type_as")
def type_as(input: Tensor, other: Tensor) -> Tensor:
    return to(input, other.dtype)


@cast_rule("Tensor.type")
def type_(input: Tensor, dtype: Any = None, non_blocking: bool = False) -> Tensor | str:
    sample = torch.empty(0, dtype=input.dtype, device="cpu")
    return sample.type() if dtype is None else to(input, sample.type(dtype).dtype)


@cast_rule("Tensor.cpu", "Tensor.cuda")
def moved(input: Tensor, *device: Any, memory_format: Any = None, **options: Any) -> Tensor:
    return to(input, memory_format=memory_format)


@cast_rule("Tensor.contiguous", may_alias=True)
def contiguous(input: Tensor, memory_format: Any = torch.contiguous_format) -> Tensor:
    memory = format_layout(input, memory_format)
    if layout(input) == memory:
        return input
    order = memory.order if memory else range(len(shape(input)))
    if layout(input) is not UNKNOWN_LAYOUT and is_packed(input, order) is True:
        return input
    copy = _copy(input, input.dtype, memory_format)
    copy.memory = loose(memory, copy.dims)
    if type(copy.memory) is Loose:
        settle_later(copy, partial(contiguous_copy, wanted=memory), input)
    copy.elements_of = input  # where axes have size 1, it may be the input itself
    return copy if copy.known is None else share_memory(copy, input)


@cast_rule("detach", "Tensor.data.__get__")
def alias(input: Tensor) -> Tensor:
    view = new_tensor(shape(input), input.dtype, None, cells.known(input))
    return share_memory(as_view(view, input, layout), input)


@cast_rule("conj")
def conjugate(input: Tensor) -> Tensor:
    return conjugated(alias(input)) if input.dtype.is_complex else input


@cast_rule("detach_", "positive", "resolve_conj", "resolve_neg", "pin_memory")
def unchanged(input: Tensor) -> Tensor:
    return input


@cast_rule("requires_grad_")
def requires_grad_(input: Tensor, requires_grad: bool = True) -> Tensor:
    is_inexact = input.dtype.is_floating_point or input.dtype.is_complex
    require(is_inexact or not requires_grad, "only floats can require gradients")
    return input


@rule("Tensor.copy_")
def copy_(input: Tensor, other: Any, non_blocking: bool = False) -> Tensor:
    if isinstance(other, Tensor):
        require_stretches(shape(other), shape(input))
    require_writable(input)
    ignores(fill_with(input, other), input)
    return broadcasts(input, *tensors_in(other))


def fill_with(input: Tensor, source: Any) -> Tensor:
    """Note that `source`, which is known to fit, replaced all of the elements."""
    if not isinstance(input, ShapeTensor):
        return input
    if input.known is None and input.from_data:
        return spans.overwrite(input, None)
    own = shape(source) if isinstance(source, Tensor) else ()
    return spans.overwrite(input, cells.stretched(cells.contents(source), own, input.dims))


@rule("fill_", uniform=True)
def fill_(input: Tensor, value: Any) -> Tensor:
    if isinstance(value, Tensor):
        require_rank(shape(value), 0, 0)
    return ignores(fill_with(input, value), input)


@rule("zero_", uniform=True)
def zero_(input: Tensor) -> Tensor:
    return fill_(input, 0)


@rule("Tensor.is_contiguous")
def has_format(input: Tensor, memory_format: Any = torch.contiguous_format) -> bool:
    rank, plain = len(shape(input)), memory_format == torch.contiguous_format
    if not plain and rank != (4 if memory_format == torch.channels_last else 5):
        return False

    def test(known: Tensor) -> Truth | None:
        if layout(known) is UNKNOWN_LAYOUT:
            return None
        return is_contiguous(known) if plain else is_packed(known, channels_last(rank).order)

    return branch(agreed(input, test, "whether a tensor is contiguous")[1])


@rule("Tensor.stride")
def stride(input: Tensor, dim: int | None = None) -> Dim | tuple[Dim, ...]:
    dims = shape(input)
    asked = range(len(dims)) if dim is None else [axis_index(dim, len(dims))]

    def strides_of(known: Tensor) -> tuple[Dim, ...] | None:
        memory = layout(known)
        if memory is UNKNOWN_LAYOUT:
            return None
        if type(memory) is Loose and not all(holds(ne(dims[axis], 1)) for axis in asked):
            return None
        order, strides = order_and_strides(known)
        if memory is None or memory.strides is None:
            strides = dense_strides([larger(size, 1) for size in dims], order)
        return tuple(strides[axis] for axis in asked)

    found, *others = map(strides_of, [input] if strides_of(input) else settled(input))
    if found is None or not all(o and holds(all_of(*map(eq, o, found))) for o in others):
        found = _strides_of_long_axes(input, asked)
    return found if dim is None else found[0]


def _strides_of_long_axes(input: Tensor, axes: Sequence[int]) -> tuple[Dim, ...]:
    """Of an axis of size 1 it may be any number, as it leads to no other element."""
    dims = shape(input)
    with suppress(NoRule):
        if type(layout(input)) is Loose and holds(all_of(*[size >= 1 for size in dims])):
            strides = order_and_strides(input)[1]
            return tuple(
                current().count(0, None) if branch(eq(dims[axis], 1)) else strides[axis]
                for axis in axes
            )
    raise current().untraceable("the model reads strides that are not known")


@rule("Tensor.element_size", "Tensor.itemsize.__get__")
def element_size(input: Tensor) -> int:
    return input.dtype.itemsize


@rule("is_floating_point")
def is_floating_point(input: Tensor) -> bool:
    return input.dtype.is_floating_point


@rule("is_complex")
def is_complex(input: Tensor) -> bool:
    return input.dtype.is_complex


@rule("is_signed")
def is_signed(input: Tensor) -> bool:
    return input.dtype.is_signed


@rule("get_device")
def get_device(input: Tensor) -> int:
    return -1  # as on the CPU


@rule("numel")
def numel(input: Tensor) -> Dim:
    return product(shape(input))


@rule("is_same_size")
def is_same_size(input: Tensor, other: Tensor) -> bool:
    left, right = shape(input), shape(other)
    return len(left) == len(right) and branch(all_of(*map(eq, left, right)))


@rule("torch.view_as_real")
def view_as_real(input: Tensor) -> Tensor:
    require(input.dtype.is_complex, "the input must be complex")
    dims = (*shape(input), 2)
    if any(alias.conjugated for alias in getattr(input, "aliases", None) or ()):
        assume("the conjugate has been resolved")

    def in_pairs(known: Tensor) -> Layout | None:
        order, strides = order_and_strides(known)
        return strided(dims, (*order, len(order)), [*(2 * step for step in strides), 1])

    view = as_view(new_tensor(dims, input.dtype.to_real()), input, in_pairs)
    return follows(view, input, exact=False)


@cast_rule("torch.imag", "Tensor.imag.__get__", may_alias=True)
def imag(input: Tensor) -> Tensor:
    require(input.dtype.is_complex, "the input must be complex")

    def every_other(known: Tensor) -> Layout:
        order, strides = order_and_strides(known)
        return Layout(order, tuple(2 * step for step in strides))

    return as_view(new_tensor(shape(input), input.dtype.to_real()), input, every_other)


@cast_rule("torch.real", "Tensor.real.__get__", may_alias=True)
def real(input: Tensor) -> Tensor:
    return imag(input) if input.dtype.is_complex else input


@rule("torch.view_as_complex")
def view_as_complex(input: Tensor) -> Tensor:
    dims = shape(input)
    if input.dtype not in (torch.half, torch.float, torch.double):
        raise NoRule
    require(len(dims) >= 1, "a scalar cannot be read as complex")
    require(eq(dims[-1], 2), "the last axis must hold pairs, got {}", dims[-1], axis=len(dims) - 1)

    def is_paired(known: Tensor) -> Truth | None:
        if layout(known) is UNKNOWN_LAYOUT:
            return None
        *steps, last = order_and_strides(known)[1]
        even = [any_of(eq(step % 2, 0), eq(n, 1)) for n, step in zip(dims, steps, strict=False)]
        is_sure = is_plain(known) or releases.complex_skips_unit_axes()
        if not is_sure and not holds(all_of(*[ne(n, 1) for n in dims])):
            return None  # this torch reads the stride of an axis of 1, which is not followed
        return is_plain(known) or all_of(eq(last, 1), *even)

    def halved(known: Tensor) -> Layout | None:
        order, strides = order_and_strides(known)
        order = tuple(axis for axis in order if axis != len(dims) - 1)
        return layout(known) and strided(dims[:-1], order, [step // 2 for step in strides[:-1]])

    paired = agreed(input, is_paired, "whether view_as_complex works")[1]
    require(paired, "the pairs must be adjacent in memory, at even strides")
    view = as_view(new_tensor(dims[:-1], input.dtype.to_complex()), input, halved)
    return follows(view, input, to=[*range(len(dims) - 1), None], exact=False)


@rule("torch.fill")
def fill(input: Tensor, value: Any) -> Tensor:
    return ignores(fill_(clone(input), value), input)
