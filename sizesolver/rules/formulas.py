"""The values that an elementwise op gives, from those of its operands.

Bounds alone forget that two tensors were computed from a third. So a tensor made from sizes keeps
its formula, and `where(i < 8, i, f(i))` works out `f` again for `i >= 8` only.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sizesolver.algebra.expr import Dim
from sizesolver.ir.context import holds, larger, smaller
from sizesolver.ir.tensor import FloatSpan, ShapeTensor, Span, Values, shape
from sizesolver.rules import cells, float_spans, spans

_DEEPEST = 32  # ops in a formula


class Transfer(NamedTuple):
    """What an op does to values. Both functions take the result's sizes and the op's arguments."""

    whole: Callable[..., Values | None] | None = None
    fractional: Callable[..., Values | None] | None = None  # also takes the dtype, first
    outcomes: tuple[int, ...] = ()  # for a comparison, the signs of the gap that make it true
    weights: tuple[int, ...] = ()  # for a sum, those of its operands


_CAST = Transfer(lambda dims, input: cells.contents(input))


class Formula(NamedTuple):
    """How a frozen tensor was computed from other frozen tensors."""

    transfer: Transfer
    args: Sequence[Any]
    kwargs: dict[str, Any]
    depth: int


def frozen(operand: Any) -> Any:
    """A copy that no write reaches. It is the same copy until the tensor is written to."""
    if not isinstance(operand, Tensor):
        return operand
    if type(operand) is not ShapeTensor:
        return cells.stand_in(shape(operand), operand.dtype, cells.contents(operand))
    if operand.frozen is None:
        operand.frozen = cells.stand_in(operand.dims, operand.kind, operand.known)
        operand.frozen.from_data = operand.from_data
    return operand.frozen


def computed(
    transfer: Transfer, dims: Sequence[Dim], dtype: torch.dtype, *args: Any, **kwargs: Any
) -> ShapeTensor | None:
    """The frozen result of an op, unless nothing can be known of it."""
    if dtype not in spans.TRACKED:
        return None
    given = [value for value in (*args, *kwargs.values()) if type(value) is ShapeTensor]
    if any(t.known is None and t.from_data and t.kind.is_floating_point for t in given):
        return None  # an activation
    by_cell = cells.is_small(dims) or any(t.known and t.known.cells for t in given)
    args, kwargs = tuple(map(frozen, args)), {key: frozen(v) for key, v in kwargs.items()}
    result = cells.stand_in(dims, dtype, _values(transfer, dims, dtype, args, kwargs, by_cell))
    result.from_data = any(tensor.from_data for tensor in given)
    formulas = [tensor.formula for tensor in _tensors(args, kwargs) if tensor.formula]
    depth = 1 + max((formula.depth for formula in formulas), default=0)
    if depth <= _DEEPEST and not result.from_data:
        result.formula = Formula(transfer, args, kwargs, depth)
    return result


def holding(tensor: Tensor, result: ShapeTensor | None) -> Any:
    """Note that all of `tensor` now holds what was `computed`."""
    spans.overwrite(tensor, None if result is None else result.known)
    if result is not None and type(tensor) is ShapeTensor and not tensor.expanded:
        tensor.frozen = result if (tensor.dims, tensor.kind) == (result.dims, result.kind) else None
    return tensor


def _tensors(args: Sequence[Any], kwargs: dict[str, Any]) -> list[ShapeTensor]:
    return [value for value in (*args, *kwargs.values()) if type(value) is ShapeTensor]


def _values(
    transfer: Transfer,
    dims: Sequence[Dim],
    dtype: torch.dtype,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    by_cell: bool = False,
) -> Values | None:
    """Cell by cell, where that can say more than the bounds of the whole."""

    def apply(dims: Sequence[Dim], each: Callable[[Any], Any]) -> Values | None:
        given, named = [*map(each, args)], {key: each(value) for key, value in kwargs.items()}
        values = transfer.whole and transfer.whole(dims, *given, **named)
        if values is None and transfer.fractional is not None:
            values = transfer.fractional(dtype, dims, *given, **named)
        return spans.as_dtype(values, dtype)

    def in_cell(cell: cells.Slices) -> Values | None:
        return apply(cells.sizes_in(dims, cell), lambda operand: _part(operand, dims, cell))

    whole, tensors = apply(dims, lambda operand: operand), _tensors(args, kwargs)
    if not by_cell or (whole and (whole.low == whole.high or getattr(whole, "steps", None))):
        return whole
    cuts: cells.Cuts = cells.common_cuts(dims, tensors)
    if cells.is_small(dims) and all(cells.elements(t.known, t.dims) for t in tensors):
        cuts = cells.single_steps(dims)
    if not 1 < cells.count(cuts) <= cells.MOST_CELLS:
        return whole
    parts = cells.assembled(cuts, [in_cell(cell) for cell in cells.each_cell(cuts)])
    if parts is None or (whole is not None and whole.attained and not parts.attained):
        return whole
    return parts


def _part(operand: Any, dims: Sequence[Dim], cell: cells.Slices) -> Any:
    if type(operand) is not ShapeTensor:
        return operand
    added = len(dims) - len(operand.dims)
    own = {a - added: run for a, run in cell.items() if a >= added and operand.dims[a - added] != 1}
    if all(operand.dims[axis] == dims[axis + added] for axis in own):
        values = cells.sliced(operand.known, operand.dims, own)
    else:
        values = spans.some_of(operand.known)
    part = cells.stand_in(cells.sizes_in(operand.dims, own), operand.kind, values)
    part.from_data = operand.from_data
    return part


def cast(input: Tensor, dtype: torch.dtype) -> ShapeTensor | None:
    return computed(_CAST, shape(input), dtype, input)


def on_floats(function: Callable[..., Values | None]) -> Callable[..., Values | None]:
    """The `fractional` half of an op that casts its operands to the result's float type."""

    def apply(dtype: torch.dtype, dims: Sequence[Dim], *args: Any, **options: Any) -> Values | None:
        operands = [floats_of(operand, dtype) for operand in args]
        if options or None in operands or not dtype.is_floating_point:
            return None
        values = function(*operands)
        varying = [arg for arg, a in zip(args, operands, strict=True) if a and a.low != a.high]
        is_free = len(varying) < 2 or (len(varying) == 2 and spans.vary_apart(*varying))
        return values if is_free else spans.some_of(values)

    return apply


def floats_of(operand: Any, dtype: torch.dtype) -> FloatSpan | None:
    values = cells.contents(operand)
    values = values and spans.as_dtype(values._replace(cells=None), dtype)
    return values and float_spans.of(values)


def selected(dims: Sequence[Dim], condition: Any, then: Any, otherwise: Any) -> Values | None:
    """The values of `where(condition, then, otherwise)`."""
    test, sides = spans.values_of(condition), []
    for outcome, side in ((True, then), (False, otherwise)):
        own = shape(side) if isinstance(side, Tensor) else ()
        values = cells.stretched(cells.contents(side), own, dims)
        if test is not None and test.low == test.high == outcome:
            return values
        source, within = _narrowed(condition, outcome)
        if within is not None and holds(within.low > within.high):
            continue
        if within is not None and type(side) is ShapeTensor:
            again = _again(side, {id(source): cells.stand_in(source.dims, source.kind, within)})
            values = again.known or values
        sides.append(values)
    if test is not None and test.low == test.high and len(sides) == 2:
        one, two = sides
        if isinstance(one, Span) and isinstance(two, Span):
            return spans.either(test.low >= 1, one, two)
    return spans.union(sides)


def _narrowed(condition: Any, outcome: bool) -> tuple[Any, Span | None]:
    """A tensor that `condition` compares with a number, and its bounds given the `outcome`."""
    formula = getattr(condition, "formula", None)
    if formula is None or not formula.transfer.outcomes or len(formula.args) != 2:
        return None, None
    signs = [sign for sign in (-1, 0, 1) if (sign in formula.transfer.outcomes) == outcome]
    for (source, other), direction in ((formula.args, 1), (formula.args[::-1], -1)):
        values, edge = spans.values_of(source), spans.values_of(other)
        if type(source) is ShapeTensor and values and edge and edge.low == edge.high:
            gaps = [direction * sign for sign in signs]
            low = values.low if -1 in gaps else larger(values.low, edge.low + min(gaps))
            high = values.high if 1 in gaps else smaller(values.high, edge.low + max(gaps))
            return source, Span(low, high, attained=False)
    return None, None


def _again(operand: Any, done: dict[int, ShapeTensor]) -> Any:
    """A frozen tensor, computed anew from the replacements that `done` has for some."""
    if type(operand) is not ShapeTensor:
        return operand
    if id(operand) not in done:
        done[id(operand)] = operand
        if (formula := operand.formula) is not None:
            args = [_again(value, done) for value in formula.args]
            kwargs = {key: _again(value, done) for key, value in formula.kwargs.items()}
            before = _tensors(formula.args, formula.kwargs)
            if list(map(id, before)) != list(map(id, _tensors(args, kwargs))):
                values = _values(formula.transfer, operand.dims, operand.kind, args, kwargs)
                values = spans.some_of(values or operand.known)
                done[id(operand)] = cells.stand_in(operand.dims, operand.kind, values)
    return done[id(operand)]


def _line(operand: Any) -> tuple[Any, int, Dim] | None:
    """A frozen tensor of whole numbers as `slope * source + offset`."""
    values = spans.values_of(operand)
    if values is None:
        return None
    if values.low == values.high:
        return None, 0, values.low
    formula = operand.formula
    if formula and not formula.kwargs and len(formula.args) == len(formula.transfer.weights):
        lines = [line for line in map(_line, formula.args) if line is not None]
        sources = {id(source): source for source, slope, _ in lines if slope}
        if len(lines) == len(formula.args) and len(sources) == 1 and operand.kind is not torch.bool:
            pairs = list(zip(formula.transfer.weights, lines, strict=True))
            slope = sum(weight * line[1] for weight, line in pairs)
            return *sources.values(), slope, sum(weight * line[2] for weight, line in pairs)  # type: ignore[return-value]
    return operand, 1, 0


def extreme(pick: Callable[[Dim, Dim], Dim], one: Any, other: Any) -> Span | None:
    """As `spans.extreme`. Of `i` and `n - i`, one is at most `n/2` and the other at least that."""
    values = spans.extreme(pick, one, other)
    a, b = (_line(one), _line(other)) if values and not values.attained else (None, None)
    if values is None or a is None or b is None or a[0] is not b[0] or a[1] + b[1]:
        return values
    if pick is smaller:
        return values._replace(high=smaller(values.high, (a[2] + b[2]) // 2))
    return values._replace(low=larger(values.low, (a[2] + b[2] + 1) // 2))
