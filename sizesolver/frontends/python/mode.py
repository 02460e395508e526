"""The torch function mode that hands each op to its rule."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache, partial
from types import FunctionType
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from sizesolver.algebra.expr import Expr
from sizesolver.algebra.ratio import Ratio
from sizesolver.errors import InputError
from sizesolver.frontends.exported.aten import translation_of
from sizesolver.frontends.python import drawn_tensors, frames, loops, origins, text
from sizesolver.frontends.python.autocast import Autocast
from sizesolver.frontends.python.devices import on_cpu
from sizesolver.frontends.python.effects import Effects
from sizesolver.frontends.python.floats import call_minding_floats
from sizesolver.frontends.python.growing_list import GrowingList
from sizesolver.frontends.python.numbers import Real, Shape, Size, for_model
from sizesolver.frontends.python.origins import Provenance, is_data
from sizesolver.frontends.python.real_ops import error_of, run_for_real, use_of_values
from sizesolver.frontends.python.repeats import Repeats
from sizesolver.frontends.python.run import Run
from sizesolver.ir import kernels
from sizesolver.ir.context import NeedsData, NoRule, Signal
from sizesolver.ir.moves import Passage
from sizesolver.ir.ops import ALL_ARGUMENTS, Op, Role, op_name, writes_first_argument, written_by
from sizesolver.ir.records import Step
from sizesolver.ir.tensor import (
    UNKNOWN_ORIGIN,
    ShapeTensor,
    shape,
    storage_key,
    tensors_in,
)
from sizesolver.rules.api import op_of
from sizesolver.rules.positions import carry_elements
from sizesolver.rules.spans import overwrite

_PLAIN = {int, float, bool, str, type(None), torch.dtype, torch.device, type(...)}
_NUMPY_KEYWORDS = {"axis": "dim", "keepdims": "keepdim"}
_DRAWS = (Role.DRAW, Role.UNIFORM_DRAW)
_OWN_ATTRIBUTES = {"shape", "size", "dim", "ndim", "numel", "dtype", "device", "__len__"}
# A stand-in has no memory, so it would answer these wrongly.
_ABOUT_MEMORY = re.compile(r".*(storage|data_ptr).*|is_(conj|neg|set_to)|_(base|version|is_view)")
_LARGE_WEIGHT = 1024  # elements; arithmetic on larger weights is not worth doing for real
_UNBOUND = re.compile(r"\(\) (got (an unexpected|multiple|some)|missing \d|takes .* positional)")


class BrokenRule(Signal, InputError):
    """A rule of the user's has crashed. As a signal, it does not pass for the model's error."""


class ShapeMode(TorchFunctionMode):
    def __init__(self, run: Run) -> None:
        super().__init__()
        self.run = run
        self.repeats, self.autocast, self.effects = Repeats(run), Autocast(run), Effects(run)
        self.entered: list[Any] = []
        self.has_python_floats = False
        # Of the arguments last unwrapped:
        self.operands: list[ShapeTensor] = []
        self.sized = self.from_data = self.heavy = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        call = partial(call_minding_floats, self._call) if self.has_python_floats else self._call
        return self.run.isolation.unwatched(call, func, args, kwargs or {})

    def _call(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        is_grown = self.run.lists and args and type(args[0]) is GrowingList and args[0].times
        if is_grown and op_of(func).role is Role.JOIN and "out" not in kwargs:
            return args[0].joined(lambda items: self._call(func, [items, *args[1:]], kwargs))
        self.operands, self.sized, self.from_data, self.heavy = [], False, False, False
        plain_args = self._unwrap(args)
        plain_kwargs = dict(zip(kwargs, self._unwrap(kwargs.values()), strict=True))
        run, op = self.run, op_of(func)
        drawn = op.role in _DRAWS and run.isolation.draws.is_chance(kwargs.get("generator"))
        self.from_data |= drawn
        is_real = not (self.operands or self.sized or drawn or isinstance(func, type))
        if is_real and (op.rule is None or not self.heavy or written_by(func, args, kwargs)):
            return self._run_on_real_tensors(func, args, kwargs)
        run.ops += 1
        if not self.entered:
            run.func = func
        self.effects.note_modes(func, args, kwargs)
        if op.rule is None:
            return self._without_rule(func, args, kwargs, plain_args, plain_kwargs)
        pieces = op.pieces and op.pieces(*plain_args, **plain_kwargs)
        if pieces and (turns := loops.turns_of(pieces[0], pieces[1], op_name(func))) is not None:
            return turns
        if not (drawn or run.has_drawn):
            return self.repeats.of_op(op, func, plain_args, plain_kwargs, self._apply)
        run.has_drawn = True
        if read := drawn_tensors.reader_of(op, plain_args):
            return read()
        result = self._apply(op, func, plain_args, plain_kwargs)
        if type(result) is ShapeTensor and not writes_first_argument(func):
            result.draw = drawn_tensors.draw_of(op, plain_args, result)
            result.origin = UNKNOWN_ORIGIN if drawn else result.origin  # any value may come up
        return result

    def by_rule(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """For a front end that calls no torch function itself, and holds sizes as they are."""
        self.operands, self.sized, self.from_data = [], False, False
        self.run.ops, self.run.func = self.run.ops + 1, func
        plain_kwargs = dict(zip(kwargs, self._unwrap(kwargs.values()), strict=True))
        return self.repeats.of_op(op_of(func), func, self._unwrap(args), plain_kwargs, self._apply)

    def _unwrap(self, values: Any) -> list[Any]:
        plain = []
        for value in values:
            kind = type(value)
            if kind is ShapeTensor:
                self.operands.append(value)
                self.from_data |= value.from_data
                value.origin = value.origin or origins.of_input(value)
                plain.append(value)
            else:
                plain.append(value if kind in _PLAIN else self._unwrap_other(value, kind))
        return plain

    def _unwrap_other(self, value: Any, kind: type) -> Any:
        if issubclass(kind, torch.Tensor):
            if self.run.stale and (twin := self.effects.twin_of(value)) is not None:
                return self._unwrap([twin])[0]
            if kind is nn.Parameter:
                self.from_data = True
                self.heavy = (
                    self.heavy or bool(self.operands) or self.sized or value.numel() > _LARGE_WEIGHT
                )
            return value
        if kind is tuple or kind is Shape:
            return kind(self._unwrap(value))
        if kind is torch.Size:  # one that the model built may hold sizes
            return Shape(self._unwrap(value))
        if kind is Size or kind is Real:
            self.sized = True
            return value.value
        if kind is list or kind is GrowingList:
            return self._unwrap(value)
        if kind is slice:
            return slice(*self._unwrap((value.start, value.stop, value.step)))
        self.sized |= issubclass(kind, Expr)
        return value.item() if issubclass(kind, np.generic) else value

    def _run_on_real_tensors(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        run, isolation = self.run, self.run.isolation
        self.repeats.surprises += op_name(func) not in _OWN_ATTRIBUTES
        isolation.before_call(func, args, kwargs)
        for tensor in written_by(func, args, kwargs) if self.effects.views else ():
            self.effects.forget_views_of(tensor)
        draws_before = isolation.draws.count
        result = kernels.call(*on_cpu(func, args, kwargs))
        if isolation.draws.count != draws_before:  # these values are one draw of many
            for tensor in tensors_in(result):
                if not isinstance(tensor, nn.Parameter):
                    run.stale[storage_key(tensor)], run.has_drawn = tensor, True
        return result

    def _without_rule(
        self, func: Any, args: Any, kwargs: Any, plain_args: Any, plain_kwargs: Any
    ) -> Any:
        name = getattr(func, "__name__", "")
        if func == torch.Tensor.data.__set__:  # type: ignore[attr-defined]
            return self.effects.replace_data(args[0], plain_args[1])
        if args and type(plain_args[0]) is ShapeTensor and op_name(func) in _OWN_ATTRIBUTES:
            found = getattr(plain_args[0], op_name(func))
            return found if name == "__get__" else found(*args[1:], **kwargs)
        if self.operands and _ABOUT_MEMORY.fullmatch(op_name(func)):
            raise self.run.untraceable(f"the model asks about memory, with {op_name(func)}")
        is_arithmetic = name.lstrip("_").startswith("sym_") and type(func) is FunctionType
        if name in ("__get__", "__set__") or is_arithmetic:
            return func(*args, **kwargs)
        if getattr(func, "__module__", "") == "torch.nn.init":
            if type(tensor := kwargs.get("tensor")) is ShapeTensor:
                tensor.origin, tensor.step = UNKNOWN_ORIGIN, None
            return overwrite(tensor, None)
        if isinstance(func, torch._ops.OpOverload) and (found := translation_of(func)):
            with suppress(NoRule), self:
                return found.spelling(*args, **kwargs)
        body = _body_of(func) if type(func) is FunctionType else None
        if body is None or func in self.entered:
            self.repeats.surprises += 1
            if self.run.recording:
                self.run.step = self._begin_step(func, plain_args, plain_kwargs)
            for tensor in written_by(func, plain_args, plain_kwargs):
                is_first = bool(plain_args) and tensor is plain_args[0] and "out" not in kwargs
                self.effects.before_write(op_of(func), func, tensor, plain_args[is_first:])
            reason = f"{op_name(self.run.func)} has no rule"
            result = run_for_real(self.run, func, plain_args, plain_kwargs, reason)
            for tensor in written_by(func, plain_args, plain_kwargs):
                self.effects.forget_values(tensor)
            if self.run.recording:
                self._end_step(result)
            return result
        self.entered.append(func)
        try:
            with self:
                return body(*args, **kwargs)
        finally:
            self.entered.pop()

    def _apply(self, op: Op, func: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        run, from_data, operands = self.run, self.from_data, self.operands
        if op.rows is not None and run.flattens:
            rows, *others = tensors_in([args, kwargs])[op.rows :]
            run.entering_linear(others[0] if op.role is Role.FEATURES else None, *shape(rows)[-1:])
        if from_data and op.reads is not ALL_ARGUMENTS:
            from_data = any(map(is_data, [*args[op.reads], *kwargs.values()]))
        out: Any = None
        if kwargs:
            kwargs = {_NUMPY_KEYWORDS.get(key, key): value for key, value in kwargs.items()}
            out = kwargs.pop("out", None)
        if run.recording:
            run.step = self._begin_step(func, args, kwargs)
        writes = writes_first_argument(func) or kwargs.get("inplace")
        target: Any = args[0] if args and writes else out
        before = _state_of(target) if type(target) is ShapeTensor else None
        if isinstance(target, torch.Tensor):
            self.effects.before_write(
                op, func, target, [args if target is out else args[1:], kwargs]
            )
        # For activations a provenance can wait, as no write changes what it would read.
        inherited = (
            origins.of_activations(op, operands, self.sized)
            if from_data and not run.limited
            else None
        )
        provenance, by_rule = None if inherited else Provenance(op, args, kwargs), True
        try:
            if op.rule is None or (run.real_factories and not from_data):
                raise NoRule
            is_cast = target is None and torch.is_autocast_enabled("cpu") and not op.may_alias
            result = (
                self.autocast.apply(op.rule, args, kwargs) if is_cast else op.rule(*args, **kwargs)
            )
            if op.copies and not writes:
                carry_elements(func, args, kwargs, result)
            if run.step is not None:
                run.step.passages = _stated_for(target if result is None else result)
        except Exception as error:  # a rule that breaks must not pass for a size that fails
            if run.is_failure(error):
                raise self._as_torch_raises(error, func, args, kwargs) from None
            self.repeats.surprises += 1
            by_rule, result = False, self._without_answer(op, error, func, args, kwargs, from_data)
        if out is not None:
            self.effects.store(result, out, args)
        if before is not None:
            if target is out:
                result = overwrite(out, None)
            elif not by_rule:
                overwrite(target, None)
            target.from_data = from_data
        elif isinstance(target, torch.Tensor) and (by_rule or target is out or operands):
            run.stale[storage_key(target)] = target  # it now holds values that we lack
            self.effects.forget_views_of(target)
        # An operand that is handed back, as by `x.cpu()`, stays what it was.
        made = (
            [target]
            if before
            else [t for t in tensors_in(result) if id(t) not in map(id, operands)]
        )
        for tensor in made:
            if type(tensor) is ShapeTensor:
                tensor.from_data = from_data
                if tensor.real_base is not None:
                    self.effects.views.setdefault(storage_key(tensor.real_base), []).append(tensor)
        if by_rule and target is None and made and torch.is_autocast_enabled("cpu"):
            self.autocast.follow(func, args, kwargs, result)
        if type(result) is ShapeTensor:
            run.tensors.add(result.dims)
            self.has_python_floats |= result.is_python_number
        else:
            result = _wrap(result)
        if inherited and by_rule and type(result) is ShapeTensor and made and result.span is None:
            result.origin = inherited
        else:
            (provenance or Provenance(op, args, kwargs)).mark(made, by_rule=by_rule)
        if before is not None:
            self.effects.note_write(target, changed=before != _state_of(target))
        if run.recording:
            self._end_step(target if result is None else result)
        return result

    def _without_answer(
        self, op: Op, error: Exception, func: Any, args: Any, kwargs: Any, from_data: bool
    ) -> Any:
        """What an op gives where its rule has raised `error`."""
        run, needs_data = self.run, isinstance(error, NeedsData)
        if func is torch.Tensor.__float__ and not shape(args[0]) and frames.at_percent():
            if text.is_for_people():
                return 0.0
            run.leaving_symbols()
        reason = f"{op_name(run.func)} {why_no_rule(op, error)}"
        if run.real_factories and not from_data:
            reason = use_of_values(run.real_factories)
        return run_for_real(run, func, args, kwargs, reason, needs_data=needs_data)

    def _as_torch_raises(
        self, rejection: Exception, func: Any, args: list[Any], kwargs: dict[str, Any]
    ) -> Exception:
        """Where the model may catch a rejection, its type and its words have to be torch's."""
        if isinstance(func, type) or not frames.inside_try():
            return rejection
        error = error_of(self.run, func, args, kwargs) or rejection
        self.run.failures.restate(rejection, error)
        return error

    def _begin_step(self, func: Any, args: list[Any], kwargs: dict[str, Any]) -> Step:
        tensors = tensors_in([*args, *kwargs.values()])
        site = self.run.site(op_name(func))
        producers = [getattr(tensor, "step", None) for tensor in tensors]
        inputs = [shape(tensor) for tensor in tensors]
        for operand in self.operands:
            operand.passages = ()
        step = Step(site, func, tuple(args), kwargs, self.run.region, inputs, producers)
        step.tensors, step.op = tensors, op_of(func)
        return step

    def _end_step(self, result: Any) -> None:
        step, self.run.step = self.run.step, None
        assert step is not None
        for tensor in tensors_in(result):
            step.outputs.append(shape(tensor))
            step.results.append(tensor)
            if type(tensor) is ShapeTensor:
                tensor.step = step
        if step.outputs:
            self.run.trace.steps.append(step)


def _state_of(tensor: ShapeTensor) -> tuple[Any, ...]:
    return tensor.dims, tensor.memory, tensor.exact_layout, tensor.known, tensor.origin


def _stated_for(result: Any) -> Sequence[Passage]:
    """What a rule has stated of tensors that it does not return is not about its op."""
    return next(filter(None, (getattr(made, "passages", ()) for made in tensors_in(result))), ())


def why_no_rule(op: Op, error: Exception) -> str:
    """Completes a sentence about the op whose rule raised `error`."""
    if isinstance(error, NoRule) and str(error):
        return f"is not covered here ({error})"
    if isinstance(error, NoRule) or (isinstance(error, TypeError) and _UNBOUND.search(str(error))):
        return "has no rule for these arguments"
    cause = f"{type(error).__name__}: {error}".partition("\n")[0]
    if op.by_user:
        raise BrokenRule(
            f"your rule {getattr(op.rule, '__name__', op.rule)} raised {cause}"
        ) from error
    return f"hit a bug in sizesolver (its rule raised {cause}; please report this)"


def _wrap(result: Any) -> Any:
    kind = type(result)
    if kind is tuple or kind is list:
        return kind(map(_wrap, result))
    return for_model(result) if issubclass(kind, Expr | Ratio) else result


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
