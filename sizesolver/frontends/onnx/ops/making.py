"""Constants, and tensors that are made from sizes."""

from __future__ import annotations

import numpy as np
import torch

from sizesolver.algebra.logic import ne
from sizesolver.frontends.loading.onnx.graph import Node, plain_dtype
from sizesolver.frontends.onnx.ops.elementwise import cast_to
from sizesolver.frontends.onnx.registry import translates
from sizesolver.frontends.onnx.values import Value, call, dims_of, dtype_of, pointwise, sizes_in
from sizesolver.ir.context import NoRule, branch, larger, require, smaller
from sizesolver.rules.operands import require_rank

_LITERALS = {"value_int": np.int64, "value_ints": np.int64}
_LITERALS |= {"value_float": np.float32, "value_floats": np.float32}  # type: ignore[dict-item]


@translates("Constant")
def constant(node: Node) -> Value:
    if (value := node.get("value")) is not None:
        return value
    for name, dtype in _LITERALS.items():
        if (value := node.get(name)) is not None:
            return np.array(value, dtype)
    raise NoRule("it is sparse, or text")


@translates("ConstantOfShape")
def constant_of_shape(node: Node, target: Value) -> Value:
    value = node.get("value", np.zeros((), np.float32))
    return call(
        torch.full, tuple(sizes_in(target, "the shape")), value.item(), dtype=dtype_of(value)
    )


@translates("Range")
def steps(node: Node, *given: Value) -> Value:
    """Unlike torch's, a range that runs against its step is empty."""
    dtype = dtype_of(given[0])
    start, end, step = map(_whole_number, given)
    require(ne(step, 0), "the step cannot be 0")
    end = larger(end, start) if branch(step >= 1) else smaller(end, start)
    return call(torch.arange, start, end, step, dtype=dtype)


def _whole_number(value: Value) -> Value:
    """Exporters cast a size to float, for a range of floats."""
    if dtype_of(value).is_floating_point:
        is_whole = not (value % 1).any() if type(value) is np.ndarray else value.span is not None
        if not is_whole:
            raise NoRule("it counts in fractions")
    (number,) = sizes_in(cast_to(value, torch.int64), "an end of the range")
    return number


@translates("EyeLike")
def eye_like(node: Node, input: Value) -> Value:
    require_rank(dims_of(input), 2, 2)
    dtype = plain_dtype(node.get("dtype")) if node.get("dtype") else dtype_of(input)
    eye = call(torch.eye, *dims_of(input), dtype=dtype)
    return pointwise(eye) if node.get("k") else eye


@translates("RandomNormal", "RandomUniform")
def noise(node: Node) -> Value:
    return pointwise(call(torch.zeros, tuple(node.get("shape"))), is_random=True)
