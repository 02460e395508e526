"""Checks and plain results that the layers and the fused ops share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from sizesolver.algebra.expr import Dim, product
from sizesolver.algebra.logic import Truth, any_of
from sizesolver.frontends.onnx.values import Value, dims_of, kernel
from sizesolver.ir.context import require
from sizesolver.ir.ops import Concern, Growth
from sizesolver.ir.tensor import ShapeTensor, Span, new_tensor, shape
from sizesolver.rules import spans
from sizesolver.rules.links import broadcasts, follows
from sizesolver.rules.operands import require_count, require_rank


def given(*operands: Value) -> list[Value]:
    return [operand for operand in operands if operand is not None]


def is_single(value: Value) -> bool:
    return len(dims := dims_of(value)) <= 1 and product(dims) == 1


def require_vectors(dims: Sequence[Dim], axis: int, *parameters: Value) -> None:
    """Require each parameter that is given to hold one number for each position of `axis`."""
    for own in map(dims_of, given(*parameters)):
        if own != (dims[axis],):
            require_rank(own, 1, 1)
            require_count(dims, axis, own[0], "features" if axis < 0 else "channels")


def require_no_crash(dims: Sequence[Dim], axes: Iterable[int], unless: Truth = False) -> None:
    """For axes on which onnxruntime does not look for a size of 0, and ends the process."""
    reason = "needs a size of at least 1, got {}: onnxruntime would crash"
    for axis in axes:
        is_safe = any_of(unless, dims[axis] >= 1)
        require(is_safe, reason, dims[axis], axis=axis, concern=Concern.CRASH)


def require_between(numbers: Tensor, low: Dim, high: Dim, what: str) -> None:
    """For use in a kernel. `what` names one of the numbers, such as "a length"."""

    def limits(values: Span) -> list[spans.Limit]:
        return [
            (values.high <= high, what + " may be at most {}, got {}", (high, values.high)),
            (values.low >= low, what + " must be at least {}, got {}", (low, values.low)),
        ]

    spans.require_of_elements(numbers, limits)


@kernel()
def opaque(*operands: Tensor, dims: Sequence[Dim], dtype: torch.dtype | None = None) -> Tensor:
    """Nothing is known of the result but its shape."""
    return new_tensor(dims, dtype or operands[0].dtype)


@kernel(growth=Growth.COMPUTED, elementwise=True)
def in_place(input: Tensor, *parameters: Tensor | None, dtype: torch.dtype | None = None) -> Tensor:
    """Each element is mapped by itself. The parameters have no say in the shape."""
    result: ShapeTensor = follows(new_tensor(shape(input), dtype or input.dtype), input)
    singles = [each for each in given(*parameters) if is_single(each)]
    return broadcasts(result, *(each for each in singles if len(shape(each)) <= len(result.dims)))
