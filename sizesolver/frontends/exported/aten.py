"""From an ATen op to the torch function that has its rule, by name and schema."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cache, partial
from types import FunctionType
from typing import Any

import torch
from torch._ops import OpOverload
from torch.nn import functional as F
from torch.overrides import handle_torch_function, has_torch_function_unary

from sizesolver.frontends.exported.differences import DIFFERENCES, Difference
from sizesolver.ir.context import NoRule, active
from sizesolver.ir.ops import op_name
from sizesolver.rules.api import op_of

# Their functions are generated from the schemas, and so take the same arguments.
_BINDINGS = (
    *(torch._C._VariableFunctions, torch._C._nn, torch._C._linalg),  # type: ignore[attr-defined]
    *(torch._C._fft, torch._C._special, torch.Tensor),  # type: ignore[attr-defined]
)


class Kernel:
    """An ATen op under the name and the traits of the function that it `stands_for`."""

    def __init__(self, op: OpOverload, stands_for: Any) -> None:
        self.op, self.stands_for = op, stands_for
        self.__name__ = op_name(stands_for or op.overloadpacket).lstrip("_" * (not stands_for))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if has_torch_function_unary(None):
            return handle_torch_function(self, (), *args, **kwargs)
        return self.op(*args, **kwargs)


@cache
def function_for(op: OpOverload, used: frozenset[int] | None = None) -> Callable[..., Any]:
    """In a trace it reaches the rule, if that gives the results `used`; else the kernel."""
    found = translation_of(op, used)
    kernel = Kernel(op, found.reaches if found else None)

    def call(*args: Any, **kwargs: Any) -> Any:
        if found is not None and active.get() is not None:
            with suppress(NoRule):
                return found.spelling(*args, **kwargs)
            return Kernel(op, None)(*args, **kwargs)
        return kernel(*args, **kwargs)

    return call


@cache
def translation_of(op: OpOverload, used: Collection[int] | None = None) -> Difference | None:
    """Its spelling takes what `op` takes. By default, all results are taken to be `used`."""
    if op_of(op.overloadpacket).rule is not None:  # a library's op, or one with the user's rule
        return Difference(op.overloadpacket, op.overloadpacket, None)
    if op.namespace != "aten" or any(argument.is_out for argument in op._schema.arguments):
        return None
    name, overload = op.overloadpacket.__name__, op._overloadname
    found = _by_name(op, name, overload)
    if found is None and name.endswith("_copy"):
        view = _by_name(op, name.removesuffix("_copy"), overload)
        found = view and view._replace(spelling=partial(_copied, view.spelling))
    if found is None or not (found.gives is None or (used and {*used} <= {*found.gives})):
        return None
    return found._replace(spelling=partial(_by_schema, _Schema(op), found.spelling))


def _by_name(op: OpOverload, name: str, overload: str) -> Difference | None:
    if found := DIFFERENCES.get(f"{name}.{overload}") or DIFFERENCES.get(name):
        return found
    for function in (getattr(owner, name, None) for owner in _BINDINGS):
        if type(function) is not FunctionType and function and op_of(function).rule:
            return Difference(function, function, None)
    return _activation(op, name)


def _activation(op: OpOverload, name: str) -> Difference | None:
    """Some are written in Python, and name their arguments as the schema does."""
    function = getattr(F, name.removesuffix("_"), None)
    if type(function) is not FunctionType or not op_of(function).elementwise:
        return None
    names = [argument.name for argument in op._schema.arguments[1:]]
    options = {"inplace": True} if name.endswith("_") else {}
    if not {*names, *options} <= inspect.signature(function).parameters.keys():
        return None

    def spelling(x: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        return function(x, **dict(zip(names, args, strict=False)), **kwargs, **options)

    return Difference(spelling, function, None)


def _copied(view: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    def copy(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.clone(memory_format=torch.contiguous_format)

    viewed = view(*args, **kwargs)
    return copy(viewed) if isinstance(viewed, torch.Tensor) else list(map(copy, viewed))


class _Schema:
    def __init__(self, op: OpOverload) -> None:
        positional = [argument for argument in op._schema.arguments if not argument.kwarg_only]
        self.defaults = {argument.name: argument.default_value for argument in positional}


def _by_schema(schema: _Schema, spelling: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A difference gets every positional argument; a binding has the schema's own defaults."""
    rest = list(schema.defaults.items())[len(args) :]
    is_binding = type(spelling) not in (FunctionType, partial)
    while is_binding and rest and rest[-1][0] not in kwargs:
        rest.pop()
    filled = [kwargs.pop(name, default) for name, default in rest]
    return spelling(*args, *filled, **{k: v for k, v in kwargs.items() if v is not None})
