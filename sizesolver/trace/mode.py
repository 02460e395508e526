"""The torch function mode that hands each op to its rule."""

from __future__ import annotations

from functools import lru_cache
from types import FunctionType
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from sizesolver.algebra.expr import Expr
from sizesolver.algebra.ratio import Ratio
from sizesolver.rules.api import RULES
from sizesolver.rules.spans import overwrite
from sizesolver.trace import elements
from sizesolver.trace.context import NoRule
from sizesolver.trace.devices import on_cpu
from sizesolver.trace.fallback import run_for_real
from sizesolver.trace.numbers import Real, Shape, Size, for_model
from sizesolver.trace.records import Step
from sizesolver.trace.tensor import ShapeTensor, layout, shape, tensors_in
from sizesolver.trace.writes import op_name, storage_key, writes_first_argument, written_by

if TYPE_CHECKING:
    from sizesolver.trace.run import Run

_PLAIN = {int, float, bool, str, type(None), torch.dtype, torch.device, type(...)}
_NUMPY_KEYWORDS = {"axis": "dim", "keepdims": "keepdim"}
_RANDOM = {torch.rand, torch.randn, torch.randint, torch.rand_like, torch.randn_like}
_RANDOM_FILLS = {torch.Tensor.uniform_, torch.Tensor.bernoulli_, torch.Tensor.normal_}
_LINEAR = {nn.functional.linear, torch.addmm, torch.matmul, torch.Tensor.matmul, torch.mm}
_OWN_ATTRIBUTES = {"shape", "size", "dim", "ndim", "numel", "dtype", "device", "__len__"}
_LARGE_WEIGHT = 1024  # elements; arithmetic on larger weights is not worth doing for real


class ShapeMode(TorchFunctionMode):
    def __init__(self, run: Run) -> None:
        super().__init__()
        self.run = run
        self.entered: list[Any] = []
        self.symbolic = self.from_data = self.heavy = False  # of the arguments last unwrapped

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        self.symbolic = self.from_data = self.heavy = False
        plain_args = self._unwrap(args)
        plain_kwargs = dict(zip(kwargs, self._unwrap(kwargs.values()), strict=True))
        rule = RULES.get(func) or RULES.get(getattr(func, "_qualified_op_name", None))
        if not self.symbolic:
            if func in _RANDOM:
                self.from_data = True
            elif isinstance(func, type):  # a module with a rule of the user's
                pass
            elif rule is None or not self.heavy or written_by(func, args, kwargs):
                return self._run_on_real_tensors(func, args, kwargs)
        run = self.run
        run.ops += 1
        if not self.entered:
            run.func = func
        if rule is None:
            return self._without_rule(func, args, kwargs, plain_args, plain_kwargs)
        if func in _LINEAR:
            weight = plain_args[1] if len(plain_args) > 1 else plain_kwargs.get("weight")
            run.entering_linear(weight if func is nn.functional.linear else None)
        return self._apply(rule, func, plain_args, plain_kwargs)

    def _unwrap(self, values: Any) -> list[Any]:
        plain = []
        for value in values:
            kind = type(value)
            if kind is ShapeTensor:
                self.symbolic = True
                self.from_data |= value.from_data
                plain.append(value)
            else:
                plain.append(value if kind in _PLAIN else self._unwrap_other(value, kind))
        return plain

    def _unwrap_other(self, value: Any, kind: type) -> Any:
        if issubclass(kind, torch.Tensor):
            if self.run.stale and (twin := self.run.twin_of(value)) is not None:
                return self._unwrap([twin])[0]
            if kind is nn.Parameter:
                self.from_data = True
                self.heavy = self.heavy or self.symbolic or value.numel() > _LARGE_WEIGHT
            return value
        if kind is tuple or kind is Shape:
            return kind(self._unwrap(value))
        if kind is torch.Size:  # one that the model built may hold sizes
            return Shape(self._unwrap(value))
        if kind is Size or kind is Real:
            self.symbolic = True
            return value.value
        if kind is list:
            return self._unwrap(value)
        if kind is slice:
            return slice(*self._unwrap((value.start, value.stop, value.step)))
        return value.item() if issubclass(kind, np.generic) else value

    def _run_on_real_tensors(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if kwargs or writes_first_argument(func):
            for tensor in written_by(func, args, kwargs):
                self.run.journal.protect(tensor)
                if func in _RANDOM_FILLS and not isinstance(tensor, nn.Parameter):
                    self.run.stale[storage_key(tensor)] = tensor
        func, args, kwargs = on_cpu(func, args, kwargs)
        return func(*args, **kwargs)

    def _without_rule(
        self, func: Any, args: Any, kwargs: Any, plain_args: Any, plain_kwargs: Any
    ) -> Any:
        name = getattr(func, "__name__", "")
        if func == torch.Tensor.data.__set__:  # type: ignore[attr-defined]
            return self._replace_data(args[0], plain_args[1])
        if args and type(plain_args[0]) is ShapeTensor and op_name(func) in _OWN_ATTRIBUTES:
            found = getattr(plain_args[0], op_name(func))
            return found if name == "__get__" else found(*args[1:], **kwargs)
        if name in ("__get__", "__set__"):
            return func(*args, **kwargs)
        if getattr(func, "__module__", "") == "torch.nn.init":
            return overwrite(kwargs.get("tensor"), None)
        body = _body_of(func) if type(func) is FunctionType else None
        if body is None or func in self.entered:
            if self.run.recording:
                self.run.step = self._begin_step(func, plain_args, plain_kwargs)
            result = run_for_real(self.run, func, plain_args, plain_kwargs, "has no rule")
            if self.run.recording:
                self._end_step(result)
            return result
        self.entered.append(func)
        try:
            with self:
                return body(*args, **kwargs)
        finally:
            self.entered.pop()

    def _replace_data(self, tensor: torch.Tensor, data: torch.Tensor) -> None:
        if type(tensor) is not ShapeTensor:
            self.run.stale[id(tensor)] = data, tensor
            return
        tensor.dims, tensor.kind, tensor.memory = shape(data), data.dtype, layout(data)
        tensor.span, tensor.from_data, tensor.exact_layout = None, True, None
        self.run.reshaped_in_place.append(tensor)

    def _apply(self, rule: Any, func: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        run, from_data = self.run, self.from_data
        if from_data and (sources := _data_sources(func)) is not None:
            from_data = any(_is_data(value) for value in args[sources])
        out: Any = None
        if kwargs:
            kwargs = {_NUMPY_KEYWORDS.get(key, key): value for key, value in kwargs.items()}
            out = kwargs.pop("out", None)
        if run.recording:
            run.step = self._begin_step(func, args, kwargs)
        target: Any = args[0] if args and writes_first_argument(func) else out
        before = (target.dims, target.span) if type(target) is ShapeTensor else None
        try:
            if run.real_factories and not from_data:
                raise NoRule
            result = rule(*args, **kwargs)
        except Exception as error:  # a rule that breaks must not pass for a size that fails
            if run.is_failure(error):
                raise
            why = str(error) if isinstance(error, NoRule) else ""
            why = f"is not covered here ({why})" if why else "has no rule for these arguments"
            if run.real_factories and not from_data:
                why = f"builds values that {run.real_factories.source} reads"
            result = run_for_real(run, func, args, kwargs, why)
        if before is not None:
            target.from_data = from_data
            if target is out:
                out.dims, result = shape(result), out
            if before != (target.dims, target.span):
                run.reshaped_in_place.append(target)
        elif isinstance(target, torch.Tensor):  # a real tensor now holds values that we lack
            run.stale[storage_key(target)] = target
        if type(result) is ShapeTensor:
            result.from_data = from_data
            run.tensors.add(result.dims)
            if not from_data and not kwargs and op_name(func) in elements.FOLLOWED:
                elements.follow(op_name(func), args, result)
        else:
            result = _wrap(result, from_data)
        if run.recording:
            self._end_step(target if result is None else result)
        return result

    def _begin_step(self, func: Any, args: list[Any], kwargs: dict[str, Any]) -> Step:
        tensors = tensors_in([*args, *kwargs.values()])
        site = self.run.site(op_name(func))
        producers = [getattr(tensor, "step", None) for tensor in tensors]
        inputs = [shape(tensor) for tensor in tensors]
        return Step(
            site, func, tuple(args), kwargs, self.run.region, inputs, producers, tensors=tensors
        )

    def _end_step(self, result: Any) -> None:
        step, self.run.step = self.run.step, None
        assert step is not None
        for tensor in tensors_in(result):
            step.outputs.append(shape(tensor))
            if type(tensor) is ShapeTensor:
                tensor.step = step
        if step.outputs:
            self.run.trace.steps.append(step)


@lru_cache(maxsize=4096)
def _data_sources(func: Any) -> slice | None:
    """The arguments whose values reach the result, where some lend only a shape or a dtype."""
    name = op_name(func)
    if name.startswith("new_") or (name.endswith("_like") and not name.startswith("rand")):
        return slice(1, None)
    return slice(1) if name == "to" or name.endswith("_as") else None


def _is_data(value: Any) -> bool:
    return value.from_data if type(value) is ShapeTensor else type(value) is nn.Parameter


def _wrap(result: Any, from_data: bool) -> Any:
    kind = type(result)
    if kind is ShapeTensor:
        result.from_data = from_data
    elif kind is tuple or kind is list:
        return kind([_wrap(item, from_data) for item in result])
    elif issubclass(kind, tuple):
        for item in result:
            _wrap(item, from_data)
    elif issubclass(kind, Expr | Ratio):
        return for_model(result)
    return result


@lru_cache(maxsize=256)
def _body_of(function: FunctionType) -> FunctionType | None:
    """A copy of one of torch's Python functions that does its work instead of calling the mode."""
    checks = [name for name in function.__code__.co_names if name.startswith("has_torch_function")]
    if not checks:
        return None
    names = {**function.__globals__, **dict.fromkeys(checks, lambda *_: False)}
    body = FunctionType(function.__code__, names, None, function.__defaults__, function.__closure__)
    body.__kwdefaults__ = function.__kwdefaults__
    return body
