"""Reading a tensor's elements into Python."""

import math
from contextlib import suppress
from typing import Any

import torch

from sizesolver.algebra.expr import Reach, product
from sizesolver.algebra.logic import all_of, eq, ne
from sizesolver.algebra.ratio import Ratio
from sizesolver.ir.context import NoRule, branch, current, pin, require
from sizesolver.ir.ops import Growth, Role
from sizesolver.ir.tensor import (
    FloatSpan,
    Span,
    Values,
    new_tensor,
    only_value,
    origin,
    shape,
    span,
)
from sizesolver.rules import cells, float_spans
from sizesolver.rules.api import rules_with
from sizesolver.rules.broadcasting import broadcast
from sizesolver.rules.counting import reach_in
from sizesolver.rules.dtypes import is_integral

rule = rules_with(growth=Growth.GIVEN)


def _only_element(tensor: torch.Tensor) -> Any:
    """The element as a Dim, if sizes alone decide it."""
    count = product(shape(tensor))
    require(eq(count, 1), "one number is read from a tensor with {} elements", count)
    return only_value(tensor)


def _number(element: Values, dtype: torch.dtype) -> Any:
    """One known element, as Python gets it."""
    if not isinstance(element, Span):
        value = element.low
        if value.number is None and value.exact and value.meant is not None:
            return Ratio.of(value.meant.numerator).over_positive(Ratio.of(value.meant.bottom))
        return Ratio(value.recipe) if value.number is None else value.number
    if dtype is torch.bool:
        return branch(ne(element.low, 0))
    if not dtype.is_floating_point:
        return element.low
    return float(element.low) if isinstance(element.low, int) else Ratio.of(element.low)


@rule("Tensor.item", role=Role.READ, on_numbers=lambda number: number)
def item(tensor: torch.Tensor) -> Any:
    element = _only_element(tensor)
    values = cells.known(tensor) if element is None else Span(element, element)
    if values is not None and values.low == values.high and tensor.dtype is not torch.bool:
        return _number(values, tensor.dtype)
    if tensor.dtype is torch.bool:
        return truth(tensor)
    if tensor.is_floating_point() and getattr(tensor, "from_data", False):
        number = new_tensor((), tensor.dtype)  # computes and compares as the float would
        number.is_python_number = True
        return number
    with suppress(NoRule):
        return _each_value(tensor)
    return _any_within(values, tensor.dtype, reach_in(tensor))


def _any_within(values: Values | None, dtype: torch.dtype, reach: Reach) -> Any:
    """A number of which only bounds are known. What follows has to work for each."""
    if isinstance(values, FloatSpan):
        low, high = float_spans.extent(values.low)[0], float_spans.extent(values.high)[1]
        if math.isfinite(high - low):
            return Ratio((float, current().count(math.floor(low), math.ceil(high) + 1, reach)))
    elif values is not None:
        number = current().count(values.low, values.high, reach)
        return _number(Span(number, number), dtype)
    raise NoRule("its value is read")


def _each_value(tensor: torch.Tensor) -> int:
    """A whole number that the data picks among a few, such as an expert."""
    values = span(tensor) if getattr(tensor, "from_data", False) else None
    match values:
        case Span(low=int(low), high=int(high)) if is_integral(tensor.dtype):
            if (outcome := current().guess(high - low + 1)) is not None:
                return low + outcome
    raise NoRule("its value is read")


@rule("Tensor.__int__", "Tensor.__index__", on_numbers=int)
def integer(tensor: torch.Tensor) -> int:
    element = _only_element(tensor)
    if element is not None or cells.known(tensor) is not None:
        current().leaving_symbols()
    if element is None:
        return _each_value(tensor)
    return pin(element)


@rule("Tensor.__float__", role=Role.READ)
def real_number(tensor: torch.Tensor) -> float:
    return float(integer(tensor))


@rule("Tensor.tolist")
def tolist(tensor: torch.Tensor) -> Any:
    if not shape(tensor):
        return item(tensor)
    elements = cells.elements(cells.known(tensor), shape(tensor))
    if elements is None:
        count, *others = shape(tensor)
        if others or not isinstance(count, int) or tensor.dtype is torch.bool:
            raise NoRule("its values are read")
        return [_each_value(tensor) for _ in range(count)]
    rows = [_number(element, tensor.dtype) for element in elements]
    for size in reversed(tensor.shape[1:]):
        rows = [rows[start : start + size] for start in range(0, len(rows), size)]
    return rows


@rule("equal", role=Role.READ)
def equal(input: torch.Tensor, other: torch.Tensor) -> bool:
    one, two = shape(input), shape(other)
    alike = len(one) == len(two) and current().branch(all_of(*map(eq, one, two)))
    return alike and _test_of_values(input, other)


@rule("allclose", role=Role.READ)
def allclose(input: torch.Tensor, other: torch.Tensor, *args: Any, **tolerances: Any) -> bool:
    broadcast(shape(input), shape(other))
    return _test_of_values(input, other)


def _test_of_values(*tensors: torch.Tensor) -> bool:
    from_data = any(getattr(tensor, "from_data", False) for tensor in tensors)
    is_data_alone = from_data and not any(map(_tells_size, tensors))
    return current().branch_on_data(from_data=is_data_alone, from_sizes=not from_data)


@rule("torch._assert_async")
def assert_async(input: torch.Tensor, assert_msg: str = "") -> None:
    element = _only_element(input)
    if element is not None:
        require(ne(element, 0), "the model asserts a condition on sizes")
    elif not getattr(input, "from_data", False) or _tells_size(input):
        raise NoRule("its value is read")


def _tells_size(tensor: torch.Tensor) -> bool:
    """Whether a test of it may be about a size, unlike `x.max() > 1` or `x.abs().sum() > 0`."""
    source = origin(tensor)
    if not source.grows:
        return False
    values = source.bounds_at(1 if source.full is None else source.full)
    settled = values is not None and values.low == values.high and isinstance(values.low, int)
    return not settled or current().limited  # where a plain number may be a size


@rule("Tensor.__bool__", "is_nonzero", role=Role.READ, on_numbers=bool)
def truth(input: torch.Tensor) -> bool:
    element = _only_element(input)
    if element is not None:
        return current().branch(ne(element, 0))
    return _test_of_values(input)
