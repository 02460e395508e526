"""Writes that read the memory which they go to.

Torch refuses such a write where both tensors lie in memory without gaps, and cannot tell otherwise.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from torch import Tensor

from sizesolver.algebra.expr import Dim, product
from sizesolver.algebra.logic import Truth, all_of, any_of, eq, negate
from sizesolver.ir.context import current, holds
from sizesolver.ir.tensor import (
    UNKNOWN_LAYOUT,
    ShapeTensor,
    layout,
    possible_base,
    shape,
    storage_key,
)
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
    base = possible_base(tensor)
    return id(base) if type(base) is ShapeTensor else storage_key(base)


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


def _enclosing(part: _Part) -> Iterator[_Part]:
    """It, and the parts that were reshaped into its whole."""
    yield part
    if (source := getattr(part.whole, "elements_of", None)) is not None:
        yield from _enclosing(_part(source))


def _ways_to_be_disjoint(one: _Part, other: _Part) -> list[Truth]:
    memory = layout(one.whole)
    if one.whole is not other.whole or (memory and memory.strides):
        return []
    pairs = zip(one.ranges, other.ranges, strict=True)
    return [_ends_before(*pair) for both in pairs for pair in (both, both[::-1])]


def _is_allowed(target: Tensor, operand: Tensor, elementwise: bool) -> Truth:
    if elementwise and (_is_it_or_a_copy(target, operand) or _are_one_whole(target, operand)):
        return True
    ways = [way for t in (target, operand) for way in (is_empty(shape(t)), _has_gaps(t))]
    one, other = _part(target), _part(operand)
    for outer in _enclosing(one):
        ways += [way for part in _enclosing(other) for way in _ways_to_be_disjoint(outer, part)]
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


def _is_it_or_a_copy(one: Tensor, other: Tensor) -> bool:
    pairs = (one, other), (other, one)
    is_remade = any(getattr(made, "elements_of", None) is source for made, source in pairs)
    return one is other or (is_remade and shape(one) == shape(other))


def _are_alike(one: Tensor, other: Tensor) -> bool:
    is_known = layout(one) is not UNKNOWN_LAYOUT
    return is_known and (shape(one), layout(one)) == (shape(other), layout(other))


def _are_one_whole(one: Tensor, other: Tensor) -> bool:
    """Whether both show all of their memory, and in the same way."""
    first, second = ((getattr(tensor, "aliases", None) or [tensor])[0] for tensor in (one, other))
    is_own = first is second and getattr(one, "real_base", one) is None
    return is_own and product(shape(one)) == product(shape(first)) and _are_alike(one, other)


def _has_gaps(tensor: Tensor) -> Truth:
    if layout(tensor) is UNKNOWN_LAYOUT:
        return False
    return negate(is_packed(tensor, order_and_strides(tensor)[0]))


def _ends_before(one: tuple[Dim, Dim, Dim], other: tuple[Dim, Dim, Dim]) -> Truth:
    start, length, step = one
    return start + (length - 1) * step < other[0]
