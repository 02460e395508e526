"""Which output axes follow a padded input axis, and how much of each the padding made."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sizesolver.algebra.bounds import trend
from sizesolver.algebra.evaluate import evaluate, subexpressions, substitute
from sizesolver.algebra.expr import Choice, Dim, Expr, Symbol, product
from sizesolver.errors import UndecidedError
from sizesolver.fitting.axes import Shapes, shared_name
from sizesolver.sets.region import Region
from sizesolver.trace.context import NeedsLimit, OutOfTime, Untraceable
from sizesolver.trace.records import Dims, Step
from sizesolver.trace.subject import Subject
from sizesolver.trace.tracer import Tracer

Sizes = Mapping[str, int]
Crop = tuple[tuple[int, int], ...]  # axes of one tensor, each with the length to keep

WAY_OUT = "pass same_size=True if the output is as large as the input, or else crop=False"

_RESHAPES = {"view", "reshape", "flatten", "ravel", "view_as", "reshape_as"}
_JOINS = {"cat", "concat", "concatenate", "hstack", "vstack", "repeat", "tile"}


class Follower(NamedTuple):
    """An output axis that runs along the input axis `name`, with a length of `formula`."""

    axis: int
    name: str
    formula: Expr


class Layout(NamedTuple):
    """The output tensors on one path through the model, and the followers of each."""

    shapes: list[Dims]
    followers: list[list[Follower]]

    def gives(self, shapes: Shapes, sizes: Sizes) -> bool:
        """Whether the formulas give exactly these shapes."""
        return shapes == tuple(tuple(evaluate(d, sizes) for d in dims) for dims in self.shapes)

    def can_crop(self, shapes: Shapes, sizes: Sizes) -> bool:
        """Whether they give the axes to be cropped. Others may depend on the data."""
        if not any(self.followers):
            return True
        return list(map(len, shapes)) == list(map(len, self.shapes)) and all(
            shape[axis] == evaluate(formula, sizes)
            for shape, followers in zip(shapes, self.followers, strict=True)
            for axis, _, formula in followers
        )

    def crops(self, shapes: Shapes, given: Sizes, padded: Sizes) -> list[Crop]:
        return [
            tuple(
                (axis, length)
                for axis, name, formula in followers
                if (length := _kept(formula, name, shape[axis], given, padded)) < shape[axis]
            )
            for shape, followers in zip(shapes, self.followers, strict=False)
        ]


def trace_layout(subject: Subject, sizes: Sizes, growing: Collection[str]) -> Layout:
    """Follow the one path that `sizes` takes, keeping formulas."""
    at = Region.at(subject.names, [sizes[name] for name in subject.names])
    try:
        trace = Tracer(subject, record=True, keep_formulas=True).trace(at, limited=True)
    except (Untraceable, NeedsLimit, OutOfTime) as signal:
        raise UndecidedError(f"cannot tell how to crop the output: {signal}; {WAY_OUT}") from None
    if not trace.outputs:
        raise UndecidedError(f"cannot tell how to crop the output, which was not traced; {WAY_OUT}")
    output = trace.outputs[0]
    followers = [
        [
            Follower(axis, min(dim.names), dim)
            for axis, dim in enumerate(dims)
            if isinstance(dim, Expr) and len(dim.names) == 1
            if shared_name(min(dim.names)) in growing and _in_order(dim, step, sizes)
        ]
        for dims, step in zip(output.shapes, output.steps, strict=True)
    ]
    return Layout(output.shapes, followers)


def _in_order(dim: Expr, step: Step | None, sizes: Sizes) -> bool:
    """Whether the padding lies at the end of an axis, and not in pieces all along it."""
    while step is not None:
        carriers = [p for dims, p in zip(step.inputs, step.producers, strict=True) if dim in dims]
        if not carriers:
            break
        step = carriers[0]
    if step is None or not step.inputs:
        return True
    if step.site.op in _RESHAPES:  # (C, L) as C*L holds L once for each channel; (L, C) is in order
        return not any(product(run) == dim for run in _channels_first(step.inputs[0]))
    if step.site.op in _JOINS:  # copies, one after another
        grows, per, _ = _scale(dim, min(dim.names), sizes)
        return grows <= per
    return not step.site.op.startswith("fft_r")  # frequencies


def _channels_first(dims: Dims) -> Iterator[Dims]:
    for start, first in enumerate(dims):
        if isinstance(first, int) and first > 1:
            yield from (dims[start:stop] for stop in range(start + 2, len(dims) + 1))


def _scale(formula: Dim, name: str, sizes: Sizes) -> tuple[int, int, int | None]:
    """`(a, b, c)` such that the formula is `(a*size + c) / b` but for its rounding.

    Of the offsets that rounding allows, c is the nearest to 0; None if that is not known.
    """
    for _ in range(2):
        if isinstance(formula, int):
            return 0, 1, formula
        per, slopes, low, high = trend(formula)
        if slopes.keys() <= {Symbol(name)}:
            grows = slopes.get(Symbol(name), 0)
            return grows, per, min(max(0, low), high) if grows > 0 else None
        formula = _with_choices_made(formula, sizes)
    return evaluate(formula, sizes), sizes[name], None  # a float scale, which is in proportion


def _with_choices_made(formula: Dim, sizes: Sizes) -> Dim:
    while isinstance(formula, Expr):
        choice = next((n for n in subexpressions(formula) if isinstance(n, Choice)), None)
        if choice is None:
            break
        side = choice.then if evaluate(choice.test, sizes) else choice.otherwise
        formula = substitute(formula, {choice: side})
    return formula


def _kept(formula: Expr, name: str, length: int, given: Sizes, padded: Sizes) -> int:
    """How many of `length` positions cover some of the given input.

    The others come from the padding, or from the model itself rounding its sizes up.
    """
    grows, per, offset = _scale(formula, name, padded)
    length -= (padded[name] - given[name]) * grows // per
    if offset is not None:
        length = min(length, -((grows * given[name] + offset) // -per))
    return max(length, 1)


def crop_all(value: Any, crops: list[Crop]) -> Any:
    """`value` with its tensors cropped, in the order of `tensors_in`."""
    remaining = iter(crops)

    def crop(tensor: Tensor) -> Tensor:
        for axis, length in next(remaining, ()):
            tensor = tensor.narrow(axis, 0, length)
        return tensor

    return _map_tensors(crop, value)


def _map_tensors(function: Callable[[Tensor], Tensor], value: Any) -> Any:
    """Unlike torch's pytrees, this also enters dataclasses and subclasses never registered."""
    if isinstance(value, torch.Tensor):
        return function(value)
    if isinstance(value, Mapping):
        mapping: Any = copy.copy(value) if hasattr(value, "__setitem__") else {}
        for key, item in value.items():
            mapping[key] = _map_tensors(function, item)
        return mapping
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        record = copy.copy(value)
        for field in dataclasses.fields(value):
            item = _map_tensors(function, getattr(value, field.name, None))
            object.__setattr__(record, field.name, item)  # it may be frozen
        return record
    if isinstance(value, tuple | list):
        return getattr(value, "_make", type(value))([_map_tensors(function, v) for v in value])
    return value
