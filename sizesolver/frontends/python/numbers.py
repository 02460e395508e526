"""The numbers that a model sees in place of ints and floats that depend on sizes.

They subclass torch's symbolic scalars so that its argument parser passes them on, and claim to be
`int` and `float` to `isinstance`. They do not subclass those, as C code would read them unseen.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from sizesolver.algebra.expr import Computed, Dim, Expr, is_arbitrary, product
from sizesolver.algebra.logic import divides, either, negate
from sizesolver.algebra.ratio import Ratio
from sizesolver.frontends.python import frames, text
from sizesolver.frontends.python.arithmetic import (
    ARITHMETIC,
    COMPARISONS,
    Number,
    are_whole,
    concrete,
    is_zero,
    not_negative,
    raised,
)
from sizesolver.frontends.python.running import current

# numpy rounds or wraps arithmetic with these, at sizes that occur.
_NARROW = {np.float16, np.float32, np.int8, np.uint8, np.int16, np.uint16}
_TUPLE_PLUS_SIZE_IS_SIZE = type(operator.add((), torch.Size([1]))) is torch.Size


def for_model(value: Number) -> Any:
    """`value` as the model should see it: a plain int wherever only one value is left."""
    if isinstance(value, Expr):
        value = current().settled(value)
        return value if isinstance(value, int) else Size(value)
    return Real(value) if isinstance(value, Ratio) else value


def shape_for_model(dims: tuple[Dim, ...]) -> Any:
    shown = list(map(for_model, dims))
    return Shape(shown) if Size in map(type, shown) else torch.Size(shown)


def from_model(value: Any) -> Number:
    """The number behind what the model passed; None if it is no number."""
    kind = type(value)
    if kind is Size or kind is Real:
        return value.value
    if issubclass(kind, int | np.integer):
        return int(value)
    return float(value) if issubclass(kind, float | np.floating) else None


def _method(operation: Callable[[Number, Number], Any], *, reflected: bool) -> Callable[..., Any]:
    def apply(own: Number, other: Number) -> Any:
        return for_model(operation(other, own) if reflected else operation(own, other))

    def method(self: Scalar, other: Any) -> Any:
        if issubclass(type(other), np.number):
            current().has_numpy_numbers = True
            if type(other) in _NARROW and operation in ARITHMETIC.values():
                return NotImplemented  # so numpy asks `__array_ufunc__`
        value = from_model(other)
        return NotImplemented if value is None else current().unwatched(apply, self.value, value)

    return method


class Scalar:
    """What sizes and reals share. The binary operators are added below."""

    value: Any
    key_hash: int | None = None

    def __init__(self, value: Expr | Ratio) -> None:
        self.value = value

    @property
    def node(self) -> Any:
        current().leaving_symbols()
        raise current().untraceable("torch reads a size outside a traced op")

    def __neg__(self) -> Any:
        return for_model(-self.value)

    def __pos__(self) -> Any:
        return self

    def __abs__(self) -> Any:
        return self if current().branch(not_negative(self.value)) else -self

    def __bool__(self) -> bool:
        return current().branch(negate(is_zero(self.value)))

    def __divmod__(self: Any, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self: Any, other: Any) -> Any:
        return other // self, other % self

    def __floor__(self) -> Any:
        return for_model(Ratio.of(self.value).floor(current().holds))

    def __ceil__(self) -> Any:
        return for_model(Ratio.of(self.value).ceil(current().holds))

    def __trunc__(self) -> Any:
        if are_whole(self.value):
            return self
        run, sign = current(), not_negative(self.value)
        if is_arbitrary(sign):  # both signs would be followed, for all sizes
            ends = self.value.floor(run.holds), self.value.ceil(run.holds)
            return for_model(run.choose(sign, *ends))
        return self.__floor__() if run.branch(sign) else self.__ceil__()

    def __round__(self, digits: int | None = None) -> Any:
        ratio = Ratio.of(self.value)
        if digits is not None:
            return self if are_whole(self.value) and digits >= 0 else round(self.plain(), digits)
        if ratio.fraction is None:
            return for_model(Computed((round, ratio.recipe), -math.inf, math.inf))
        # Halves go to the even neighbour: (2*top + bottom)/(2*bottom) is then an odd whole number.
        top, bottom = 2 * ratio.fraction[0] + ratio.fraction[1], 2 * ratio.fraction[1]
        tie = divides(bottom, top)
        if current().holds(negate(tie)):
            return for_model(top // bottom)
        if ratio.faithful:
            return for_model(top // bottom - either(divides(2 * bottom, top + bottom), 1, 0))
        up = top // bottom
        slip = Computed((operator.sub, up, (round, ratio.recipe)), 0, 1)
        return for_model(up - either(tie, slip, 0))

    def plain(self, reason: str = "a size is used as a plain Python number") -> Any:
        """The actual number: each of its values is followed in turn."""
        return concrete(self.value, reason)

    def __hash__(self) -> int:
        if self.key_hash is None:
            if current().hashing.is_free():
                return 0
            self.key_hash = hash(self.plain("a size is used as a key"))
        return self.key_hash

    def __repr__(self) -> str:
        return format(self)

    def __format__(self, format_spec: str) -> str:
        format(0 if type(self) is Size else 0.0, format_spec)  # raises if the two do not fit
        return text.spelt((text.Field(self, format_spec),))

    def __int__(self) -> int:
        if frames.at_percent() and text.is_for_people():
            return int(current().example_of(self.value))
        current().leaving_symbols()
        whole = self.__trunc__()
        return whole if type(whole) is int else int(whole.plain())

    def __float__(self) -> float:
        if frames.at_percent() and text.is_for_people():
            return float(current().example_of(self.value))
        current().leaving_symbols()
        return float(self.plain())

    def __copy__(self) -> Any:
        return self

    def __deepcopy__(self, memo: Any) -> Any:
        return self

    def item(self) -> Any:
        """As numpy's scalars have, since numpy's functions return these unchanged."""
        return self

    def astype(self, dtype: Any) -> Any:
        if np.dtype(dtype).type in (*_NARROW, np.bool_):
            return np.array(self.plain()).astype(dtype)[()]
        return self.__trunc__() if np.issubdtype(dtype, np.integer) else as_real(self)

    def round(self, decimals: int = 0, out: None = None) -> Any:
        rounded = round(self, decimals or None)
        return rounded if type(self) is Size else as_real(rounded)

    def sqrt(self) -> Any:
        return for_model(raised(self.value, 0.5))

    __sym_sqrt__ = sqrt

    def __sym_float__(self) -> Any:
        return as_real(self)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        current().has_numpy_numbers = True
        is_usual = method == "__call__" and not options and _NARROW.isdisjoint(map(type, inputs))
        if is_usual and ufunc.__name__ in _NUMPY and None not in map(from_model, inputs):
            plain = [x.item() if isinstance(x, np.generic) else x for x in inputs]
            return _NUMPY[ufunc.__name__](*plain)
        plain = [x.plain() if isinstance(x, Scalar) else x for x in inputs]
        return getattr(ufunc, method)(*plain, **options)


for _name, _operation in ARITHMETIC.items():
    setattr(Scalar, f"__{_name}__", _method(_operation, reflected=False))
    setattr(Scalar, f"__r{_name}__", _method(_operation, reflected=True))
for _name, _operation in COMPARISONS.items():
    setattr(Scalar, f"__{_name}__", _method(_operation, reflected=False))


class Size(Scalar, torch.SymInt):  # type: ignore[misc, override]
    """An int that depends on the size names."""

    value: Expr

    __class__ = property(lambda self: int)  # type: ignore[assignment]

    def __index__(self) -> int:
        return self.__int__()

    def __invert__(self) -> Any:
        return for_model(-self.value - 1)

    @property
    def formula(self) -> str:
        return repr(self.value)

    def bit_length(self) -> Any:
        return math.floor(_log2(abs(self))) + 1 if self else 0


class Real(Scalar, torch.SymFloat):  # type: ignore[misc, override]
    """A float that depends on the size names."""

    value: Ratio

    __class__ = property(lambda self: float)  # type: ignore[assignment]

    @property
    def formula(self) -> str:
        return repr(Computed((float, self.value.recipe), 0, 0))

    def is_integer(self) -> bool:
        return bool(self == self.__floor__())


class Shape(tuple[Any, ...]):
    """Stands in for `torch.Size`, which cannot be subclassed and whose `numel` needs numbers."""

    __slots__ = ()
    __class__ = property(lambda self: torch.Size)  # type: ignore[assignment]

    def __getitem__(self, index: Any) -> Any:
        found = tuple.__getitem__(self, index)
        return Shape(found) if type(index) is slice else found

    def __add__(self, other: Any) -> Any:
        return _joined(self, other)

    def __radd__(self, other: Any) -> Any:
        return _joined(other, self)

    def __mul__(self, count: Any) -> Any:
        return Shape(tuple.__mul__(self, count))

    __rmul__ = __mul__

    def numel(self) -> Any:
        return for_model(product([from_model(size) for size in self]))  # type: ignore[misc]

    def __repr__(self) -> str:
        return f"torch.Size({list(self)})"


def _joined(left: Any, right: Any) -> Any:
    """Torch's releases differ in whether the result is a `torch.Size`, which takes only ints."""
    if not (isinstance(left, tuple) and isinstance(right, tuple)):
        return NotImplemented
    items = (*left, *right)
    if not isinstance(left, torch.Size) and not _TUPLE_PLUS_SIZE_IS_SIZE:
        return items
    if not {*map(type, items)} <= {int, Size}:
        torch.Size([item for item in items if not isinstance(item, Size | Expr | torch.Tensor)])
    return Shape(items)


def as_real(value: Any) -> Any:
    return Real(Ratio.of(value.value)) if isinstance(value, Scalar) else float(value)


def _log2(value: Any) -> Any:
    if not isinstance(value, Scalar) or not value > 0:  # type: ignore[operator]
        return np.log2(float(value))
    return Real(Ratio((math.log2, Ratio.of(value.value).recipe)))


def _rounding(rounded: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda x: x if type(x) is Size else as_real(rounded(x))


def _promoting(pick: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda *pair: pick(*pair) if are_whole(*map(from_model, pair)) else as_real(pick(*pair))


_NUMPY: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "power": operator.pow,
    "negative": operator.neg,
    "absolute": abs,
    "maximum": _promoting(max),
    "minimum": _promoting(min),
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "sqrt": Scalar.sqrt,
    "log2": _log2,
    "floor": _rounding(math.floor),
    "ceil": _rounding(math.ceil),
    "trunc": _rounding(math.trunc),
    "rint": _rounding(round),
}
