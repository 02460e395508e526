"""Result dtypes, found by running the op once on tiny tensors: torch's own promotion rules."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from sizesolver.algebra.expr import Expr
from sizesolver.algebra.logic import all_of
from sizesolver.algebra.ratio import Ratio
from sizesolver.ir import kernels
from sizesolver.ir.context import NoRule, require
from sizesolver.ir.tensor import ShapeTensor, Span, shape
from sizesolver.rules.spans import values_of

_LARGEST = {torch.uint8: 255, torch.int8: 127, torch.int16: 32767, torch.float16: 65504}


def result_dtype(op: Callable[..., Any], /, *args: Any, **kwargs: Any) -> torch.dtype:
    """The dtype of `op`'s first result, after requiring that it takes such arguments."""
    outcome = _probe(
        op, torch.get_default_dtype(), tuple(kwargs), *map(_sketch, (*args, *kwargs.values()))
    )
    if isinstance(outcome, torch.dtype):
        return outcome
    if outcome == "ZeroDivisionError":
        raise NoRule  # which an empty tensor escapes
    if any(isinstance(value, Expr | Ratio) for value in (*args, *kwargs.values())):
        raise NoRule  # the number that stood in for a size may be what was refused
    require(False, outcome.replace("{", "{{").replace("}", "}}"))
    raise NoRule


def _sketch(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.dtype, (2,) if shape(value) else ()
    if isinstance(value, tuple | list):
        raise NoRule
    return 1 if isinstance(value, Expr) else 1.0 if isinstance(value, Ratio) else value


@lru_cache(maxsize=4096, typed=True)
def _probe(
    op: Callable[..., Any], default: torch.dtype, keywords: tuple[str, ...], *sketches: Any
) -> torch.dtype | str:
    with torch._C._DisableTorchDispatch():  # these tensors are none of the model's
        return _dtype_from(op, keywords, sketches)


def _dtype_from(
    op: Callable[..., Any], keywords: tuple[str, ...], sketches: Any
) -> torch.dtype | str:
    values = [
        torch.ones(sketch[1], dtype=sketch[0], device="cpu") if type(sketch) is tuple else sketch
        for sketch in sketches
    ]
    count = len(values) - len(keywords)
    try:
        result = kernels.call(op, values[:count], dict(zip(keywords, values[count:], strict=True)))
    except TypeError:
        raise NoRule from None  # torch does not take these arguments, and will say so itself
    except (RuntimeError, ValueError) as error:
        return str(error).partition("\n")[0]
    if isinstance(result, tuple):
        result = result[0]
    if not isinstance(result, Tensor):
        raise NoRule
    return result.dtype


def constant_result(op: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Span | None:
    """The whole number that an elementwise op makes of operands that each hold only one."""
    operands = []
    for value in (*args, *kwargs.values()):
        if isinstance(value, Tensor):
            known = values_of(value) if type(value) is ShapeTensor or value.numel() == 1 else None
            if known is None or known.low != known.high or not isinstance(known.low, int):
                return None
            operands.append(torch.full((1,) if shape(value) else (), known.low, dtype=value.dtype))
        elif isinstance(value, Expr | Ratio):
            return None
        else:
            operands.append(value)
    try:
        result = op(*operands[: len(args)], **dict(zip(kwargs, operands[len(args) :], strict=True)))
    except RuntimeError:  # such as a division by 0, which an empty tensor escapes
        return None
    return values_of(result.item()) if result.isfinite() else None


def require_storable(dtype: torch.dtype, *numbers: Any, is_checked: bool = True) -> None:
    """Require that the sizes among `numbers` do not overflow a narrow `dtype`."""
    if dtype not in _LARGEST:
        return
    high, exact = _LARGEST[dtype], is_integral(dtype)  # some half kernels store infinity instead
    low = -high - 1 if exact and dtype.is_signed else -high  # uint8 wraps negative numbers around
    for number in numbers:
        if (isinstance(number, Ratio) and exact) or (isinstance(number, Expr) and not is_checked):
            raise NoRule
        if isinstance(number, Expr):
            reason = f"{{}} does not fit into {dtype}"
            require(all_of(number >= low, number <= high), reason, number, certain=exact)


def common_dtype(tensors: Iterable[Tensor]) -> torch.dtype:
    first, *others = {tensor.dtype for tensor in tensors}
    for other in others:
        first = torch.promote_types(first, other)
    return first


def is_integral(dtype: torch.dtype) -> bool:
    return not (dtype.is_floating_point or dtype.is_complex)
