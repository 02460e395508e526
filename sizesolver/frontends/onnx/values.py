"""The values of a graph while it is followed, and calling a rule on them.

A value is a shape-only tensor, a weight, a small numpy array, a list of these, or None. An array of
dtype object holds sizes, or conditions on them: that is all that most shape subgraphs need.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import wraps
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sizesolver.algebra.expr import Condition, Dim, Expr, Node
from sizesolver.algebra.logic import Truth, either, ne
from sizesolver.frontends.loading.onnx.graph import FEW_INTEGERS
from sizesolver.ir.context import NoRule, current
from sizesolver.ir.ops import Growth, Role
from sizesolver.ir.tensor import ShapeTensor, new_tensor, shape
from sizesolver.rules import cells
from sizesolver.rules.api import op_of, rule
from sizesolver.rules.broadcasting import broadcast
from sizesolver.rules.links import draws

Value = Any

_LONG = 2**63


def dims_of(value: Value) -> tuple[Dim, ...]:
    return value.shape if type(value) is np.ndarray else shape(value)


def dtype_of(value: Value) -> torch.dtype:
    """int64, bool, float32 or float64."""
    if type(value) is not np.ndarray:
        return value.dtype  # type: ignore[no-any-return]
    if value.dtype == object:
        return torch.bool if any(isinstance(x, Condition) for x in value.flat) else torch.int64
    return getattr(torch, value.dtype.name)  # type: ignore[no-any-return]


def array_of(elements: Sequence[Any], dims: Sequence[int] | None = None) -> np.ndarray:
    """Of sizes or of conditions; a vector, unless it has `dims`."""
    if any(isinstance(element, Node) or not -_LONG <= element < _LONG for element in elements):
        array = np.empty(len(elements), object)
        array[:] = elements
    else:
        array = np.array(elements, bool if elements and type(elements[0]) is bool else np.int64)
    return array if dims is None else array.reshape(dims)


def sizes_in(value: Value, what: str) -> list[Dim]:
    """The elements of a tensor that sizes alone decide. `what` names it, if they do not."""
    if type(value) is not np.ndarray:
        if 0 in shape(value):
            return []
        value = _as_array(value) if type(value) is ShapeTensor else None
    if value is None:
        raise NoRule(f"{what} is not known from the sizes alone")
    return value.ravel().tolist()  # type: ignore[no-any-return]


def numbers_in(value: Value, what: str) -> list[Any]:
    """The elements of a constant; for sizes, each of their values in turn."""
    return [current().pin(n) if isinstance(n, Expr) else n for n in sizes_in(value, what)]


def truth_of(value: Value) -> bool:
    """Of a tensor with one element. Each side that some size or data can take is followed."""
    if type(value) is np.ndarray and value.size == 1:
        element = value.item()
        return current().branch(element if isinstance(element, Condition) else bool(element))
    return bool(call(Tensor.__bool__, value))


def _as_array(tensor: ShapeTensor) -> np.ndarray | None:
    if tensor.kind.is_floating_point or not cells.is_small(tensor.dims):
        return None
    elements = cells.elements(tensor.known, tensor.dims)
    if elements is None or any(each.low != each.high for each in elements):
        return None
    sizes: list[Any] = [each.low for each in elements]
    truths: list[Truth] = [ne(size, 0) for size in sizes] if tensor.kind is torch.bool else []
    return array_of(truths or sizes, tensor.dims)  # type: ignore[arg-type]


def as_tensor(value: Value) -> Any:
    """An array as a tensor; anything else as it is."""
    if type(value) is not np.ndarray:
        return type(value)(map(as_tensor, value)) if type(value) in (list, tuple) else value
    if value.dtype != object:
        return torch.from_numpy(value.copy())
    dtype = dtype_of(value)
    numbers = [either(x, 1, 0) for x in value.flat] if dtype is torch.bool else list(value.flat)
    return _apply(torch.as_tensor, [array_of(numbers, value.shape).tolist()], {"dtype": dtype})


def call(func: Any, *args: Any, **kwargs: Any) -> Value:
    """Apply the rule of a torch function, or of a `kernel`.

    Known values are carried through it, and constants are computed. So call a torch function only
    where its values, and not just its sizes, are those of the ONNX op.
    """
    op = op_of(func)
    if type(args[0]) is not ShapeTensor and not hasattr(func, "is_kernel"):
        moves = op.copies or op.role is Role.JOIN
        with suppress(_NotConstant, RuntimeError, IndexError, TypeError, ValueError):
            return _moved(func, args, kwargs) if moves else _computed(func, args, kwargs)
    result = _apply(func, as_tensor(list(args)), {k: as_tensor(v) for k, v in kwargs.items()})
    if type(result) is ShapeTensor and not result.from_data:
        array = _as_array(result)
        return result if array is None else array
    return result


def _apply(func: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    return current().rules.apply(func, args, kwargs)  # type: ignore[attr-defined]


class _NotConstant(Exception):
    pass


def _constant(value: Any) -> Any:
    kind = type(value)
    if kind is np.ndarray and value.dtype != object:
        return torch.from_numpy(value.copy())
    if kind is slice:
        return slice(*map(_constant, (value.start, value.stop, value.step)))
    if kind in (list, tuple):
        return kind(map(_constant, value))
    if kind is np.ndarray or isinstance(value, Tensor | Node):
        raise _NotConstant
    return value


def _computed(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Value:
    """Rules foretell the size, so that nothing large is ever made."""
    real_args, real_kwargs = _constant(args), {k: _constant(v) for k, v in kwargs.items()}
    if not op_of(func).copies or len(args) > 1:
        with torch.device("cpu"):
            foretold = op_of(func).rule(*real_args, **real_kwargs)  # type: ignore[misc]
        for made in foretold if isinstance(foretold, tuple | list) else [foretold]:
            count = math.prod(shape(made)) if isinstance(made, Tensor) else None
            if not isinstance(count, int) or count > FEW_INTEGERS:
                raise _NotConstant
    return _arrays(func(*real_args, **real_kwargs))


def _arrays(result: Any) -> Value:
    return result.numpy() if isinstance(result, Tensor) else tuple(map(_arrays, result))


def _moved(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Value:
    """Torch moves the elements' numbers, whatever the elements are."""
    sources = args[0] if type(args[0]) is list else [args[0]]
    if any(type(source) is not np.ndarray for source in sources):
        raise _NotConstant
    pool = np.concatenate([source.ravel() for source in sources])
    if func is torch.cat and all(source.ndim == 1 for source in sources) and args[1] == 0:
        return pool
    ends = zip(sources, accumulate(source.size for source in sources), strict=True)
    numbered = [np.arange(end - source.size, end).reshape(source.shape) for source, end in ends]
    first = numbered if type(args[0]) is list else numbered[0]
    is_growing = func in (torch.Tensor.expand, torch.Tensor.repeat, torch.Tensor.__getitem__)
    if is_growing:
        places = _computed(func, [first, *args[1:]], kwargs)
    else:
        places = _arrays(func(*_constant([first, *args[1:]]), **kwargs))

    def picked(numbers: np.ndarray) -> np.ndarray:
        elements = pool[numbers.ravel()]
        is_plain = pool.dtype != object
        return (
            elements.reshape(numbers.shape) if is_plain else array_of(list(elements), numbers.shape)
        )

    return tuple(map(picked, places)) if type(places) is tuple else picked(places)


def on_sizes(function: Callable[..., Any], *operands: Value) -> np.ndarray | None:
    """`function` of each element, if all are small arrays of integers or of conditions."""
    if any(type(each) is not np.ndarray or each.dtype.kind == "f" for each in operands):
        return None
    try:
        dims = np.broadcast_shapes(*(each.shape for each in operands))
    except ValueError:
        return None
    if not 0 < math.prod(dims) <= cells.MOST_CELLS:
        return None
    columns = [np.broadcast_to(each, dims).ravel().tolist() for each in operands]
    return array_of(list(map(function, *columns)), dims)


def kernel(**traits: Any) -> Callable[[Callable[..., Any]], Callable[..., Value]]:
    """Make a rule of our own callable on values, for an op that differs from torch's."""

    def register(function: Callable[..., Any]) -> Callable[..., Value]:
        function.is_kernel = True  # type: ignore[attr-defined]
        rule(function, **traits)(function)
        return wraps(function)(lambda *args, **kwargs: call(function, *args, **kwargs))

    return register


@kernel(growth=Growth.COMPUTED, elementwise=True)
def pointwise(
    *operands: Tensor, dtype: torch.dtype | None = None, is_random: bool = False
) -> Tensor:
    """The operands broadcast, and nothing is known of the values."""
    if is_random:
        draws()
    return new_tensor(broadcast(*map(shape, operands)), dtype or operands[0].dtype)
