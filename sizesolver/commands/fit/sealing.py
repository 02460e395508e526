"""Showing that a number, such as a timestep, only ever becomes the data of tensors."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

import torch
from torch.overrides import TorchFunctionMode

from sizesolver.commands.solve.answer import Answer
from sizesolver.commands.solve.solve import solve
from sizesolver.errors import SizeSolverError
from sizesolver.ir.call import Arguments, Slot, arguments_of
from sizesolver.ir.ops import Role, op_name
from sizesolver.ir.structures import mapped
from sizesolver.ir.tensor import tensors_in
from sizesolver.rules.api import op_of


class _Read(BaseException):
    """The value may decide something. It is no Exception, so that the model does not catch it."""


def is_only_data(model: Any, answer: Answer, indices: Collection[int]) -> bool:
    """Whether `answer` holds whatever the numbers are at these indices of its call's values."""
    sealed = partial(_call_sealed, model, arguments_of(answer.inputs), frozenset(indices))
    slots = Arguments({n: Slot(n, is_input=True) for n in range(len(answer.inputs))}, ())
    specs = [replace(spec, keyword=None, arguments=slots) for spec in answer.inputs]
    try:
        return solve(sealed, *specs, verify=False, budget=answer.engine.budget).runs == answer.runs
    except (_Read, SizeSolverError):
        return False


def _call_sealed(model: Any, arguments: Arguments, indices: Collection[int], *inputs: Any) -> Any:
    values = [_Sealed(v) if n in indices else v for n, v in enumerate(arguments.values)]
    args, kwargs = arguments.filled(inputs, values)
    with _Unsealing():
        return model(*args, **kwargs)


def _refuse(*_: Any, **__: Any) -> NoReturn:
    raise _Read


class _Sealed:
    """A number that takes part in arithmetic, and cannot be looked at."""

    __slots__ = ("number",)

    def __init__(self, number: float) -> None:
        self.number = number

    def __neg__(self) -> _Sealed:
        return _Sealed(-self.number)

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # for isinstance
        return type(self.number)

    # With this, torch takes it as an argument, and hands the call to `_Unsealing`.
    __torch_function__: Any = classmethod(_refuse)


def _arithmetic(operation: Callable[[Any, Any], Any], is_reflected: bool) -> Any:
    def method(self: _Sealed, other: Any) -> Any:
        if isinstance(other, torch.Tensor) and not is_reflected:
            return operation(torch.tensor(self), other)
        pair = self.number, other.number if type(other) is _Sealed else other
        if type(pair[1]) not in (int, float):
            raise _Read
        return _Sealed(operation(*(reversed(pair) if is_reflected else pair)))

    return method


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
    setattr(_Sealed, f"__{_name}__", _arithmetic(getattr(operator, _name), is_reflected=False))
    setattr(_Sealed, f"__r{_name}__", _arithmetic(getattr(operator, _name), is_reflected=True))
for _name in ("bool", "eq", "ne", "lt", "le", "gt", "ge", "hash", "index", "int", "float", "str"):
    setattr(_Sealed, f"__{_name}__", _refuse)


class _Unsealing(TorchFunctionMode):
    """Lets sealed numbers into tensors, and follows those tensors in turn."""

    def __init__(self) -> None:
        super().__init__()
        self.derived: dict[int, torch.Tensor] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        op, places = op_of(func), []

        def unseal(value: Any, place: Any) -> Any:
            is_sealed = type(value) is _Sealed
            if is_sealed or id(value) in self.derived:
                places.append(place)
                if not _is_data(func, args, value, place):
                    raise _Read
            return value.number if is_sealed else value

        given = mapped(unseal, (args, kwargs or {}), lambda part: isinstance(part, torch.Size))
        if not places:
            return func(*args, **(kwargs or {}))
        result = func(*given[0], **given[1])
        written = args[0] if op.role is Role.ASSIGNMENT else result
        self.derived |= {id(tensor): tensor for tensor in tensors_in(written)}
        return result


def _is_data(func: Any, args: Any, value: Any, place: Any) -> bool:
    """Whether an op takes `value`, at `place` in its args and kwargs, as no size or position."""
    name, op = op_name(func), op_of(func)
    if op.role is Role.READ or (op.counts and len(args) == 1):
        return False
    if op.role in (Role.ARITHMETIC, Role.FROM_NUMBERS) or (
        op.role is Role.FILL and len(place) == 2
    ):
        return True
    is_sealed = type(value) is _Sealed
    if func is torch.Tensor.__getitem__ and place == (0, 1):  # a row of a table
        is_table = type(args[0]) in (torch.Tensor, torch.nn.Parameter)
        return is_table and (is_sealed or value.dtype is not torch.bool)
    if is_sealed:
        return False
    is_receiver = place == (0, 0) and (hasattr(torch.Tensor, name) or "." in name)
    is_number = type(value) is torch.Tensor and value.dim() == 0  # as a scale factor may be
    is_looked_up = op.picks_from is not None and not op.copies and not op.counts  # an embedding
    takes_integers = is_receiver or is_looked_up or op.role is Role.JOIN
    return (value.is_floating_point() and not is_number) or takes_integers
