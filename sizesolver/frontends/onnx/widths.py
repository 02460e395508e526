"""Holding known values to the element types that the file gives them.

A trace computes with integers of any length and with float32, where onnxruntime wraps and rounds.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto, helper
from torch import Tensor

from sizesolver.algebra.bounds import Hull, bounds
from sizesolver.algebra.expr import Dim, Expr, product
from sizesolver.algebra.logic import all_of
from sizesolver.frontends.loading.onnx.element_types import Type, code_of
from sizesolver.frontends.loading.onnx.graph import Node
from sizesolver.frontends.onnx.values import Value, array_of, pointwise
from sizesolver.ir.context import NeedsLimit, current, holds
from sizesolver.ir.tensor import ShapeTensor, Span, origin, span

_MOST_ELEMENTS = 2**26  # of an input; past this, 32 and 64 bits are not watched for overflow
_WIDE = 2**31 - 1
_MOST_NAMES = 6
_PERIODS = (2**8, 2**16, 2**32, 2**64)
_WRAPPING = {"Abs", "Add", "BitwiseNot", "Cast", "CastLike", "Mul", "Neg", "Sub"}
# Each value that these give is a size, or one that they were given.
_KEEPING = """
    Concat Constant ConstantOfShape Expand Gather Identity If Max Min Range Reshape Shape Slice
    Split Squeeze Tile Transpose Unsqueeze Where
"""
_KEEPING_OPS = frozenset(_KEEPING.split())
_EXACT_UP_TO = {TensorProto.FLOAT16: 2**11, TensorProto.BFLOAT16: 2**8}


class _Width(NamedTuple):
    """It holds each whole number from `low` to `high`."""

    low: int
    high: int
    floats: Any = None  # numpy's dtype, unless it is of integers


@cache
def _width_of(kind: Type) -> _Width | None:
    """None where the trace has the type itself."""
    code = code_of(kind)
    name = TensorProto.DataType.Name(code)
    if found := re.fullmatch(r"(U?)INT(\d+)", name):
        low = 0 if found[1] else -(2 ** (int(found[2]) - 1))
        return _Width(low, min(low + 2 ** int(found[2]), 2**63) - 1)
    if not re.search(r"FLOAT\d", name):
        return None
    largest = _EXACT_UP_TO.get(code, 1)  # type: ignore[call-overload]
    return _Width(-largest, largest, helper.tensor_dtype_to_np_dtype(code))


class Widths:
    """For one path, with the shapes of its inputs."""

    def __init__(self, inputs: Iterable[Sequence[Dim]]) -> None:
        self._counts = list(map(product, inputs))
        self._fitting: set[tuple[Dim, _Width]] = set()
        self._boxes: dict[tuple[str, ...], Hull] = {}

    def held(
        self, node: Node, kinds: list[Type], given: list[Value], made: tuple[Value, ...]
    ) -> tuple[Value, ...]:
        """The node's results. One that may not fit its type wraps around, or is unknown."""
        if node.op in _KEEPING_OPS or not any(widths := list(map(_width_of, kinds))):
            return made
        return tuple(
            value
            if width is None or self._holds(width, value)
            else _forced(node, given[0], value, width)
            for value, width in zip(made, widths, strict=False)
        )

    def _holds(self, width: _Width, value: Value) -> bool:
        if isinstance(value, Tensor):
            own = value.known if type(value) is ShapeTensor else span(value)
            known = own, origin(value).at_zeros, origin(value).at_ones
            return all(
                isinstance(each, Span)
                and self._fits(each.low, width)
                and self._fits(each.high, width)
                for each in known
                if each is not None
            )
        if type(value) is not np.ndarray:
            return True
        if width.floats:
            with np.errstate(over="ignore"):
                return np.array_equal(value.astype(width.floats).astype(value.dtype), value)
        return all(self._fits(size, width) for size in value.ravel().tolist())

    def _fits(self, size: Dim, width: _Width) -> bool:
        if isinstance(size, int):
            return width.low <= size <= width.high
        if (size, width) not in self._fitting and (
            self._fits_usual_inputs(size, width)
            or holds(all_of(size >= width.low, size <= width.high))
        ):
            self._fitting.add((size, width))
        return (size, width) in self._fitting

    def _fits_usual_inputs(self, size: Expr, width: _Width) -> bool:
        """However the elements of the largest usual input are shared among the names."""
        if width.high < _WIDE or (width.low == 0 and not holds(size >= 0)):
            return False

        def fits(box: Hull) -> bool:
            least, most = bounds(size, box)
            return max(-least, most) <= width.high

        names = sorted(size.names & {*current().region.names})
        if fits(_box(names, _MOST_ELEMENTS)):
            return True
        choices = (c for count in range(len(names)) for c in combinations(names, count + 1))
        return 0 < len(names) <= _MOST_NAMES and all(map(fits, map(self._largest_box, choices)))

    def _largest_box(self, growing: tuple[str, ...]) -> Hull:
        def is_too_large(side: int) -> bool:
            box = _box(growing, side)
            return any(bounds(count, box)[1] >= _MOST_ELEMENTS for count in self._counts)

        if growing not in self._boxes:
            side = bisect_left(range(_MOST_ELEMENTS), True, key=is_too_large)
            self._boxes[growing] = _box(growing, side)
        return self._boxes[growing]


def _box(growing: Sequence[str], side: int) -> Hull:
    """Of the sizes in play, with the other names at their least."""
    return {
        name: (low, min(high, max(low, side)) if name in growing else low)
        for name, (low, high) in current().region.hull.items()
    }


def _forced(node: Node, operand: Value, value: Value, width: _Width) -> Value:
    """Only plain arithmetic on integers is sure to wrap around; other kernels may saturate."""
    period = width.high - width.low + 1
    is_plain = type(value) is type(operand) is np.ndarray and operand.dtype.kind != "f"
    if not is_plain or node.op not in _WRAPPING or period not in _PERIODS:
        unknown = pointwise(value)
        if not width.floats:  # data that has wrapped around is no index that was meant
            unknown.origin = origin(unknown)._replace(grows=True)
        return unknown
    names = {name for size in value.flat if isinstance(size, Expr) for name in size.names}
    if names and period > _PERIODS[0] and not current().limited:  # too long a period to solve for
        bits = period.bit_length() - 1
        raise NeedsLimit(f"a size may overflow {bits} bits, at {node.site}", names)
    wrapped = [(size - width.low) % period + width.low for size in value.ravel().tolist()]
    return array_of(wrapped, value.shape)
