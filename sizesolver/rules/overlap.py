"""Writes that read the memory which they go to.

Torch refuses such a write where both tensors lie in memory without gaps, and cannot tell otherwise.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from torch import Tensor

from sizesolver.algebra.expr import Dim, product
from sizesolver.algebra.logic import Truth, all_of, any_of, eq, negate
from sizesolver.ir.context import current, holds
from sizesolver.ir.tensor import UNKNOWN_LAYOUT, ShapeTensor, layout, shape, storage_key
from sizesolver.rules.arguments import is_empty
from sizesolver.rules.strides import is_packed, order_and_strides


class _Part(NamedTuple):
    """Where a chain of slices and transposes lies in the tensor that it began with."""

    whole: Tensor
    ranges: list[tuple[Dim, Dim, Dim]]  # start, length and step, for each axis of the whole
    axes: list[int | None]  # the whole's axis for each of the part's


def require_apart(target: Tensor, operands: Iterable[Tensor], *, elementwise: bool) -> None:
    """End the proof unless torch allows the write. If `elementwise`, it may read its own target."""
    for operand in operands:
        is_shared = _memory(operand) == _memory(target)
        if is_shared and not holds(_is_allowed(target, operand, elementwise)):
            raise current().untraceable("a write in place may read the memory that it goes to")


def _memory(tensor: Tensor) -> int:
    real = getattr(tensor, "real_base", tensor)
    return id(getattr(tensor, "aliases", None) or tensor) if real is None else storage_key(real)


def _part(tensor: Tensor) -> _Part:
    if getattr(tensor, "cut_from", None) is None:
        dims = shape(tensor)
        return _Part(tensor, [(0, size, 1) for size in dims], [*range(len(dims))])
    source, axes, slices = tensor.cut_from  # type: ignore[attr-defined]
    whole, ranges, outer = _part(source)
    for axis, (start, length, step) in slices.items():
        if (own := outer[axis]) is not None:
            origin, _, stride = ranges[own]
            ranges[own] = origin + start * stride, length, stride * step
    return _Part(whole, ranges, [None if axis is None else outer[axis] for axis in axes])


def _is_allowed(target: Tensor, operand: Tensor, elementwise: bool) -> Truth:
    if elementwise and (target is operand or _are_one_whole(target, operand)):
        return True
    ways = [way for t in (target, operand) for way in (is_empty(shape(t)), _has_gaps(t))]
    one, other = _part(target), _part(operand)
    memory = layout(one.whole)
    if one.whole is other.whole and not (memory and memory.strides):
        pairs = list(zip(one.ranges, other.ranges, strict=True))
        ways += [_ends_before(*pair) for both in pairs for pair in (both, both[::-1])]
    if one.whole is other.whole and elementwise and one.axes == other.axes:
        numbers = zip(sum(one.ranges, ()), sum(other.ranges, ()), strict=True)
        ways.append(all_of(*[eq(*pair) for pair in numbers]))
    if ShapeTensor not in (type(one.whole), type(other.whole)):
        gap = _address(other) - _address(one)
        ways += [gap >= product(shape(target)), -gap >= product(shape(operand))]
        ways.append(elementwise and _are_alike(target, operand) and eq(gap, 0))
    return any_of(*ways)


def _address(part: _Part) -> Dim:
    """Of the first element of a part of a real tensor."""
    steps = zip(part.ranges, part.whole.stride(), strict=True)
    return sum(
        (start * stride for (start, _, _), stride in steps), int(part.whole.storage_offset())
    )


def _are_alike(one: Tensor, other: Tensor) -> bool:
    is_known = layout(one) is not UNKNOWN_LAYOUT
    return is_known and (shape(one), layout(one)) == (shape(other), layout(other))


def _are_one_whole(one: Tensor, other: Tensor) -> bool:
    """Whether both show all of their memory, and in the same way."""
    first = (getattr(one, "aliases", None) or [one])[0]
    is_own = getattr(one, "real_base", one) is None
    return is_own and product(shape(one)) == product(shape(first)) and _are_alike(one, other)


def _has_gaps(tensor: Tensor) -> Truth:
    if layout(tensor) is UNKNOWN_LAYOUT:
        return False
    return negate(is_packed(tensor, order_and_strides(tensor)[0]))


def _ends_before(one: tuple[Dim, Dim, Dim], other: tuple[Dim, Dim, Dim]) -> Truth:
    start, length, step = one
    return start + (length - 1) * step < other[0]
