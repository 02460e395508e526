"""Arithmetic, comparisons, activations and casts."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sizesolver.algebra.expr import Condition, Dim
from sizesolver.algebra.logic import all_of, any_of, at_least, eq, ne, negate
from sizesolver.frontends.loading.onnx.graph import Node, plain_dtype
from sizesolver.frontends.onnx.ops.operands import given, is_single
from sizesolver.frontends.onnx.ops.shaping import reshaped
from sizesolver.frontends.onnx.registry import translates
from sizesolver.frontends.onnx.values import (
    Value,
    call,
    dims_of,
    dtype_of,
    on_sizes,
    pointwise,
)
from sizesolver.frontends.onnx.walking import running
from sizesolver.ir.context import NoRule, choose, larger, require, smaller
from sizesolver.ir.tensor import ShapeTensor

_ACTIVATIONS = """
    Acos Acosh Asin Asinh Atan Atanh BitShift BitwiseXor Celu Cos Cosh Elu Erf Gelu HardSigmoid
    HardSwish LeakyRelu Mean Mish PRelu Selu Shrink Sigmoid Sin Sinh Softplus Softsign Swish Tan
    Tanh ThresholdedRelu com.microsoft.Gelu com.microsoft.QuickGelu
"""


@translates(*_ACTIVATIONS.split())
def activation(node: Node, *operands: Value) -> Value:
    return pointwise(*operands)


@translates("Bernoulli", "RandomNormalLike", "RandomUniformLike")
def noise_like(node: Node, input: Value) -> Value:
    code = node.get("dtype")
    return pointwise(input, dtype=code and plain_dtype(code), is_random=True)


@translates("Identity")
def identity(node: Node, input: Value) -> Value:
    return input


@translates("Dropout")
def dropout(node: Node, input: Value, ratio: Value = None, training: Value = None) -> Any:
    is_off = training is None or (type(training) is np.ndarray and not training.any())
    output = input if is_off else pointwise(input, is_random=True)
    if len(node.outputs) < 2:
        return output
    return output, pointwise(input, dtype=torch.bool, is_random=not is_off)


def _toward_zero(left: Dim, right: Dim) -> Dim:
    require(ne(right, 0), "integers cannot be divided by 0")
    signs = at_least(left, 0), at_least(right, 1)
    alike = any_of(all_of(*signs), all_of(*map(negate, signs)))
    return choose(alike, left // right, -(-left // right))


def _remainder(left: Dim, right: Dim) -> Dim:
    require(ne(right, 0), "integers cannot be divided by 0")
    return left % right


def _equal(left: Any, right: Any) -> Any:
    return eq(_as_integer(left), _as_integer(right))


def _as_integer(element: Any) -> Dim:
    return choose(element, 1, 0) if isinstance(element, Condition | bool) else element


# Each with torch's function, and with what it does to sizes or to conditions on them.
_SAME_AS_TORCH: dict[str, tuple[Any, Callable[..., Any] | None]] = {
    "Abs": (torch.abs, lambda size: larger(size, -size)),
    "Add": (torch.add, operator.add),
    "And": (torch.logical_and, all_of),
    "BitwiseAnd": (torch.bitwise_and, None),
    "BitwiseNot": (torch.bitwise_not, None),
    "BitwiseOr": (torch.bitwise_or, None),
    "Ceil": (torch.ceil, None),
    "Equal": (torch.eq, _equal),
    "Exp": (torch.exp, None),
    "Floor": (torch.floor, None),
    "Greater": (torch.gt, lambda left, right: at_least(left, right + 1)),
    "GreaterOrEqual": (torch.ge, at_least),
    "IsNaN": (torch.isnan, None),
    "Less": (torch.lt, lambda left, right: at_least(right, left + 1)),
    "LessOrEqual": (torch.le, lambda left, right: at_least(right, left)),
    "Log": (torch.log, None),
    "Mul": (torch.mul, operator.mul),
    "Neg": (torch.neg, operator.neg),
    "Not": (torch.Tensor.__invert__, negate),
    "Or": (torch.logical_or, any_of),
    "Reciprocal": (torch.reciprocal, None),
    "Relu": (torch.relu, partial(larger, 0)),
    "Round": (torch.round, None),
    "Sign": (torch.sign, None),
    "Sqrt": (torch.sqrt, None),
    "Sub": (torch.sub, operator.sub),
    "Xor": (torch.ne, lambda left, right: negate(_equal(left, right))),
}


def combined(
    func: Any, of_sizes: Callable[..., Any] | None, *operands: Value, **options: Any
) -> Value:
    found = None if of_sizes is None else on_sizes(of_sizes, *operands)
    return call(func, *operands, **options) if found is None else found


@translates(*_SAME_AS_TORCH)
def as_in_torch(node: Node, *operands: Value) -> Value:
    if node.get("broadcast") and node.get("axis") is not None:
        raise NoRule("it broadcasts along an axis, as before opset 7")
    return combined(*_SAME_AS_TORCH[node.op], *operands)


@translates("IsInf")
def is_infinite(node: Node, input: Value) -> Value:
    is_both = node.get("detect_negative", 1) and node.get("detect_positive", 1)
    return call(torch.isinf, input) if is_both else pointwise(input, dtype=torch.bool)


@translates("Div")
def divide(node: Node, left: Value, right: Value) -> Value:
    if dtype_of(left).is_floating_point:
        return call(torch.div, left, right)
    return combined(torch.div, _toward_zero, left, right, rounding_mode="trunc")


@translates("Mul")
def multiply(node: Node, *factors: Value) -> Value:
    """onnxruntime computes `1 / a * b` as `b / a`, which rounds another way."""
    has_values = all(type(f) is np.ndarray or getattr(f, "known", None) for f in factors)
    for name, other in zip(node.inputs, reversed(factors), strict=True) if has_values else ():
        if (maker := node.graph.sole_maker(name)) and maker.op == "Div":
            one, divisor = map(running().value_of, maker.inputs)
            if type(one) is np.ndarray and one.ndim <= 1 and one.ravel().tolist() == [1]:
                quotient = divide(node, other, divisor)
                return quotient if dims_of(quotient) else reshaped(quotient, one.shape)
    for name, (normed, scale) in zip(node.inputs, (factors, factors[::-1]), strict=True):
        _mind_norm_fusion(node, name, dims_of(normed), dims_of(scale))
    return as_in_torch(node, *factors)


def _mind_norm_fusion(node: Node, name: str, dims: Sequence[Dim], scale: Sequence[Dim]) -> None:
    """A layer norm that is written out gets fused, and then does not stretch to its scale."""
    if len(scale) != 1 or not dims or scale[0] in (1, dims[-1]):
        return
    division = node.graph.sole_maker(name)
    root = division and division.op == "Div" and node.graph.makers.get(division.inputs[1])
    if root and root.op == "Sqrt":
        reason = "a size of 1 does not stretch to {}, if onnxruntime fuses the norm"
        require(any_of(ne(dims[-1], 1), eq(scale[0], 1)), reason, scale[0], certain=False)


@translates("Mod")
def remainder(node: Node, left: Value, right: Value) -> Value:
    if node.get("fmod"):
        return combined(torch.fmod, lambda a, b: a - _toward_zero(a, b) * b, left, right)
    is_defined = node.version >= 28 or not dtype_of(left).is_floating_point
    require(is_defined, "floats need fmod=1 before opset 28")
    return combined(torch.remainder, _remainder, left, right)


@translates("Pow")
def power(node: Node, base: Value, exponent: Value) -> Value:
    """The result has the type of the base."""
    number = exponent.item() if type(exponent) is np.ndarray and exponent.size == 1 else None
    is_plain = isinstance(number, int | float) and len(dims_of(exponent)) <= len(dims_of(base))
    if is_plain and dtype_of(base).is_floating_point:
        return call(torch.pow, base, number)
    if is_plain and number in range(9):
        return combined(torch.pow, operator.pow, base, np.array(int(number)))  # type: ignore[arg-type]
    return (
        call(torch.pow, base, exponent)
        if dtype_of(base).is_floating_point
        else pointwise(base, exponent)
    )


_OF_SEVERAL = {
    "Max": (torch.maximum, larger),
    "Min": (torch.minimum, smaller),
    "Sum": (torch.add, operator.add),
}


@translates(*_OF_SEVERAL)
def of_several(node: Node, *operands: Value) -> Value:
    return reduce(partial(combined, *_OF_SEVERAL[node.op]), operands)


@translates("Clip")
def clip(node: Node, input: Value, low: Value = None, high: Value = None) -> Value:
    require(all(map(is_single, given(low, high))), "each bound must be a single number")
    is_activation = type(input) is ShapeTensor and input.kind.is_floating_point and not input.known
    if is_activation and ShapeTensor not in (type(low), type(high)):
        return pointwise(input)
    for name, end, extreme in (("min", low, "Max"), ("max", high, "Min")):
        bound = np.array(node.get(name), np.float32) if node.get(name) is not None else end
        if bound is not None:
            scalar = call(torch.reshape, bound, ())
            input = combined(*_OF_SEVERAL[extreme], input, scalar)
    return input


@translates("Where")
def where(node: Node, condition: Value, then: Value, otherwise: Value) -> Value:
    def pick(test: Any, one: Any, other: Any) -> Any:
        if dtype_of(then) is torch.bool:
            return any_of(all_of(test, one), all_of(negate(test), other))
        return choose(test, one, other)

    return combined(torch.where, pick, condition, then, otherwise)


def cast_to(input: Value, dtype: torch.dtype) -> Value:
    if dtype is dtype_of(input):
        return input
    of_sizes = {torch.bool: lambda size: ne(size, 0), torch.int64: _as_integer}.get(dtype)
    found = None if of_sizes is None else on_sizes(of_sizes, input)
    return call(Tensor.to, input, dtype) if found is None else found


@translates("Cast")
def cast(node: Node, input: Value) -> Value:
    return cast_to(input, plain_dtype(node.get("to")))


@translates("BitCast")
def bit_cast(node: Node, input: Value) -> Value:
    return pointwise(input, dtype=plain_dtype(node.get("to")))


@translates("CastLike")
def cast_like(node: Node, input: Value, like: Value) -> Value:
    return cast_to(input, dtype_of(like))
