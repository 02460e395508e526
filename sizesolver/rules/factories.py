"""Making new tensors from sizes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from sizesolver.algebra.expr import Dim, Expr
from sizesolver.algebra.logic import ne, negate
from sizesolver.algebra.ratio import Ratio
from sizesolver.ir.context import NoRule, branch, holds, require
from sizesolver.ir.ops import ALL_ARGUMENTS, Growth, Role
from sizesolver.ir.tensor import ShapeTensor, Span, Values, new_tensor, shape
from sizesolver.rules import cells, float_spans, spans
from sizesolver.rules.api import rules_with
from sizesolver.rules.arguments import as_dim, new_sizes
from sizesolver.rules.broadcasting import broadcast
from sizesolver.rules.casts import clone, format_layout, to
from sizesolver.rules.distributions import is_ordered
from sizesolver.rules.dtypes import is_integral, require_storable, result_dtype
from sizesolver.rules.links import follows, ignores

rule = rules_with(growth=Growth.NEVER)

_BUT_THE_FIRST = slice(1, None)


def _made(
    dims: Sequence[Dim], default: torch.dtype | None, values: Values | None, options: dict[str, Any]
) -> ShapeTensor:
    """A new tensor, as the keywords that all factories share ask for it."""
    if options.get("layout") not in (None, torch.strided):
        raise NoRule
    dtype = options.get("dtype") or default or torch.get_default_dtype()
    if not isinstance(dtype, torch.dtype):
        dtype = torch.empty(0, dtype=dtype).dtype  # such as Python's own `int`
    made = new_tensor(dims, dtype, None, spans.as_dtype(values, dtype))
    if options.get("memory_format") is not None:
        made.memory = format_layout(made, options["memory_format"])
    return made


def _floating(made: ShapeTensor) -> ShapeTensor:
    if is_integral(made.dtype):
        raise NoRule
    return made


def _like(input: Tensor, values: Values | None, options: dict[str, Any]) -> ShapeTensor:
    memory = format_layout(input, options.pop("memory_format", None))
    made = _made(shape(input), input.dtype, values, options)
    made.memory = memory
    return ignores(made, input)


def _register_filled(name: str, fill: int | None = None, role: Role | None = None) -> None:
    values = spans.values_of(fill)

    @rule(f"torch.{name}", role=role, uniform=not role)
    def plain(*sizes: Any, size: Any = None, **options: Any) -> Tensor:
        return _made(new_sizes(*sizes or [size]), None, values, options)

    reads = ALL_ARGUMENTS if role else _BUT_THE_FIRST

    @rule(f"torch.{name}_like", role=role, reads=reads, uniform=not role)
    def like(input: Tensor, **options: Any) -> Tensor:
        return _like(input, values, options)

    @rule(f"Tensor.new_{name}", reads=_BUT_THE_FIRST, uniform=not role)
    def new(input: Tensor, *sizes: Any, size: Any = None, **options: Any) -> Tensor:
        return _made(new_sizes(*sizes or [size]), input.dtype, values, options)


_register_filled("zeros", 0)
_register_filled("ones", 1)
_register_filled("empty")
_register_filled("rand", role=Role.UNIFORM_DRAW)
_register_filled("randn", role=Role.DRAW)


def _dtype_of(value: Any) -> torch.dtype:
    """The dtype that `torch.tensor` gives a number."""
    if isinstance(value, Tensor):
        return value.dtype
    return result_dtype(torch.tensor, value)


@rule("torch.full", role=Role.FILL, uniform=True)
def full(size: Any, fill_value: Any, **options: Any) -> Tensor:
    made = _made(new_sizes(size), _dtype_of(fill_value), _fill_values(fill_value), options)
    return _holding(made, fill_value)


def _holding(made: ShapeTensor, *numbers: Any) -> ShapeTensor:
    require_storable(made.dtype, *numbers)
    return made


def _fill_values(fill_value: Any) -> Values | None:
    if isinstance(fill_value, Tensor) and shape(fill_value):
        raise NoRule
    return spans.shuffled(cells.contents(fill_value))


@rule("torch.full_like", role=Role.FILL, uniform=True, reads=_BUT_THE_FIRST)
def full_like(input: Tensor, fill_value: Any, **options: Any) -> Tensor:
    return _holding(_like(input, _fill_values(fill_value), options), fill_value)


@rule("Tensor.new_full", role=Role.FILL, uniform=True, reads=_BUT_THE_FIRST)
def new_full(input: Tensor, size: Any, fill_value: Any, **options: Any) -> Tensor:
    made = _made(new_sizes(size), input.dtype, _fill_values(fill_value), options)
    return _holding(made, fill_value)


@rule("torch.scalar_tensor", role=Role.FROM_NUMBERS)
def scalar_tensor(s: Any, **options: Any) -> Tensor:
    return _holding(_made((), None, _fill_values(s), options), s)


@rule("Tensor.new")
def new(input: Tensor, *args: Any, device: Any = None) -> Tensor:
    if len(args) == 1 and isinstance(args[0], tuple | list | Tensor):
        if not isinstance(args[0], list | torch.Size):
            raise NoRule  # a tuple here may have been a torch.Size, or data
        if isinstance(args[0], list):
            return tensor_of(args[0], dtype=input.dtype)
    return new_tensor(new_sizes(*args or [0]), input.dtype)


def _drawn(bounds: Sequence[Any], options: dict[str, Any]) -> Span:
    given = [*bounds, *(options[name] for name in ("low", "high") if name in options)]
    low, high = map(as_dim, given if len(given) == 2 else (0, *given))
    require(low < high, "there are no integers from {} to below {}", low, high)
    return Span(low, high - 1, attained=False)


@rule("torch.randint", role=Role.DRAW)
def randint(*args: Any, size: Any = None, **options: Any) -> Tensor:
    *bounds, size = args if size is None else (*args, size)
    values = _drawn(bounds, options)
    return _holding(_made(new_sizes(size), torch.int64, values, options), values.high)


@rule("torch.randint_like", role=Role.DRAW)
def randint_like(input: Tensor, *bounds: Any, **options: Any) -> Tensor:
    values = _drawn(bounds, options)
    return _holding(_like(input, values, options), values.high)


@rule("torch.randperm", role=Role.DRAW)
def randperm(n: Any, **options: Any) -> Tensor:
    (size,) = new_sizes(n)
    made = _made((size,), torch.int64, Span(0, size - 1), options)
    if not is_integral(made.dtype):
        raise NoRule("floats count only so far")
    return _holding(made, size - 1)


@rule("torch.normal")
def normal(mean: Any, std: Any = 1.0, size: Any = None, **options: Any) -> Tensor:
    tensors = [value for value in (mean, std) if isinstance(value, Tensor)]
    if isinstance(std, int | float):
        require(std >= 0, "the standard deviation cannot be negative")
    elif not is_ordered(0, std):
        raise NoRule
    if not tensors:
        return _floating(_made(new_sizes(size), None, None, options))
    return _floating(new_tensor(broadcast(*map(shape, tensors)), tensors[0].dtype))


def _number(value: Any) -> Any:
    if isinstance(value, Tensor):
        if isinstance(value, ShapeTensor) or is_integral(value.dtype):
            return as_dim(value)
        return value.item()
    return value


@rule("torch.arange")
def arange(*args: Any, **options: Any) -> Tensor:
    names = ("end",) if len(args) == 1 and "end" not in options else ("start", "end", "step")
    given = {"start": 0, "step": 1, **dict(zip(names, args, strict=False)), **options}
    start, end, step = (_number(given[name]) for name in ("start", "end", "step"))
    if any(isinstance(value, float) and not math.isfinite(value) for value in (start, end, step)):
        raise NoRule
    default = torch.int64
    whole = [spans.whole_number(value) for value in (start, end, step)]
    if None not in whole and not all(isinstance(value, int | Expr) for value in (start, end, step)):
        (start, end, step), default = whole, torch.get_default_dtype()
    if all(isinstance(value, int | Expr) for value in (start, end, step)):
        require(ne(step, 0), "the step cannot be 0")
        gap, stride = (end - start, step) if branch(step >= 1) else (start - end, -step)
        require(gap >= 0, "a range from {} cannot reach {} in steps of {}", start, end, step)
        dims = ((gap + stride - 1) // stride,)
        if isinstance(step, int):
            return _made(dims, default, spans.ramp(start, [step], dims), options)
        last = start + (dims[0] - 1) * step
        ends = (start, last) if stride is step else (last, start)
        return _made(dims, default, Span(*ends), options)
    made = _made((_float_range(*map(Ratio.of, (start, end, step))),), None, None, options)
    return _floating(made)


def _float_range(start: Ratio, end: Ratio, step: Ratio) -> Dim:
    gap = end - start
    if branch((-step).not_negative(holds)):
        gap, step = -gap, -step
        require(negate((-step).not_negative(holds)), "the step cannot be 0")
    require(gap.not_negative(holds), "the range runs against its step")
    return gap.over_positive(step).ceil(holds)


@rule("torch.linspace")
def linspace(start: Any, end: Any, steps: Any, **options: Any) -> Tensor:
    made = logspace(start, end, steps, **options)
    first, last = (spans.as_dtype(cells.contents(value), made.dtype) for value in (start, end))
    if first is not None and last is not None and made.dtype is not torch.bool:
        # Each half counts from its own end, so both ends are met exactly.
        ends = spans.union([first, last], attained=holds(made.dims[0] >= 2))
        made.known = ends and (ends if is_integral(made.dtype) else float_spans.of(ends))
    return made


@rule("torch.logspace")
def logspace(start: Any, end: Any, steps: Any, base: Any = None, **options: Any) -> ShapeTensor:
    for value in (start, end):
        if _dtype_of(value).is_complex or (isinstance(value, Tensor) and shape(value)):
            raise NoRule
    return _made(new_sizes(steps), None, None, options)


@rule("torch.eye")
def eye(n: Any, m: Any = None, **options: Any) -> Tensor:
    return _made(new_sizes(n, n if m is None else m), None, spans.ANY_BOOL, options)


@rule(*(f"torch.{name}_window" for name in ("bartlett", "blackman", "hamming", "hann", "kaiser")))
def window_function(window_length: Any, *args: Any, **options: Any) -> Tensor:
    return _floating(_made(new_sizes(window_length), None, None, options))


def _leaves(data: Any) -> tuple[tuple[Dim, ...], list[Any]]:
    if not isinstance(data, list | tuple | range):
        if isinstance(data, Tensor) and any(size != 1 for size in shape(data)):
            raise NoRule
        return (), [data]
    rows = [_leaves(row) for row in data]
    if len({dims for dims, _ in rows}) > 1:
        raise NoRule
    return (len(rows), *(rows[0][0] if rows else ())), [x for _, leaves in rows for x in leaves]


@rule("torch.as_tensor", "torch.asarray", role=Role.FROM_NUMBERS)
def tensor_of(data: Any, dtype: Any = None, device: Any = None, **options: Any) -> Tensor:
    if isinstance(data, Tensor):
        return follows(to(data, dtype=dtype), data)
    dims, leaves = _leaves(data)
    if not any(isinstance(leaf, Expr | Ratio | ShapeTensor) for leaf in leaves):
        return torch.as_tensor(data, dtype=dtype)
    default = reduce(torch.promote_types, map(_dtype_of, leaves))
    made = _holding(_made(dims, default, None, {"dtype": dtype}), *leaves)
    parts = [spans.as_dtype(spans.shuffled(cells.contents(leaf)), made.dtype) for leaf in leaves]
    made.known = cells.of_elements(dims, parts)
    return made


@rule("torch.tensor", role=Role.FROM_NUMBERS)
def tensor(data: Any, *, dtype: Any = None, **options: Any) -> Tensor:
    made = tensor_of(data, dtype)
    return follows(clone(made), data) if isinstance(data, Tensor) else made


@rule("Tensor.new_tensor", role=Role.FROM_NUMBERS, reads=_BUT_THE_FIRST)
def new_tensor_of(input: Tensor, data: Any, *, dtype: Any = None, **options: Any) -> Tensor:
    return tensor(data, dtype=dtype or input.dtype)
