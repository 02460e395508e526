"""The float that `item` reads from the data. A tensor without axes stands for it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from sizesolver.ir.tensor import ShapeTensor, tensors_in

_OUT_OF_PLACE = {f"{name}_": name for name in ("add", "sub", "mul", "div", "pow")}


def call_minding_floats(call: Callable[..., Any], func: Any, args: Any, kwargs: Any) -> Any:
    """Python's operators keep a float a float, and never write to one."""
    first, name = args[0] if args else None, getattr(func, "__name__", "")
    if type(first) is not ShapeTensor or not first.is_python_number:
        return call(func, args, kwargs)
    if name in _OUT_OF_PLACE:
        func = getattr(torch.Tensor, name := _OUT_OF_PLACE[name])
    result = call(func, args, kwargs)
    methods = [getattr(torch.Tensor, spelling, None) for spelling in (name, f"__{name}__")]
    if type(result) is ShapeTensor and func in methods:
        are_floats = (getattr(t, "is_python_number", False) for t in tensors_in(args))
        result.is_python_number = all(are_floats)
    elif result is first:  # as from `as_tensor`
        return call(torch.Tensor.clone, (first,), {})
    return result
