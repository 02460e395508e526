"""Answering an op, or one of torch's own layers, from an earlier call that was just like it.

Most of a network applies a few kinds of layer to a few shapes. A call is kept only if all that it
did was to return activations, so that making it again could tell the run nothing new.
"""

from __future__ import annotations

import marshal
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn.modules import module as modules

from sizesolver.algebra.expr import Expr
from sizesolver.frontends.python.run import Run
from sizesolver.frontends.python.sandbox import BOOKKEEPING, HOOK, HOOK_DICTS
from sizesolver.ir.ops import Op, Role
from sizesolver.ir.tensor import ShapeTensor, new_tensor, tensors_in

_SETTINGS = {int, float, bool, str, type(None), torch.dtype}
_ONLY_SHAPES = {"dims", "kind", "from_data", "origin", "_known", "frozen", "formula", "draw"}
_ONLY_SHAPES |= {"memory"}
_NO_SETTINGS = dict.fromkeys([*BOOKKEEPING, HOOK])


class _Unusual(Exception):
    """More than its sizes may matter."""


class _Outcome(NamedTuple):
    made: dict[str, Any] | None  # the attributes of a new tensor; None for the first operand
    ops: int
    writes: int  # to that operand


class Repeats:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.surprises = 0  # calls that could not be kept; nor can a layer that makes one
        self._region = run.region
        self._outcomes: dict[Any, _Outcome] = {}

    def of_op(self, op: Op, func: Any, args: Any, kwargs: Any, apply: Callable[..., Any]) -> Any:
        """`apply(op, func, args, kwargs)`."""
        has_buffers = op.role is Role.BATCH_STATISTICS  # whose values no rule reads
        try:
            if op.by_user or op.copies or not args or "out" in kwargs or not self._is_quiet():
                raise _Unusual
            given = [_sketch(value, has_buffers) for value in (*args, *kwargs.values())]
        except _Unusual:
            self.surprises += 1
            return apply(op, func, args, kwargs)
        return self._once((func, *kwargs, *given), args[0], apply, op, func, args, kwargs)

    def of_layer(self, layer: nn.Module, path: str, args: Any, call: Callable[..., Any]) -> Any:
        """`call(layer, path, args, {})`."""
        state = vars(layer)
        try:
            if len(args) != 1 or state["_modules"] or _is_hooked(state) or not self._is_quiet():
                raise _Unusual
            tensors = (*state["_parameters"].items(), *state["_buffers"].items())
            with torch._C.DisableTorchFunction():
                weights = [(name, t if t is None else _weight(t)) for name, t in tensors]
            # This refuses all but plain data, and tells 2 from 2.0.
            settings = marshal.dumps(state | _NO_SETTINGS, 2)
            modes = torch._C._len_torch_function_stack()
            key = type(layer).forward, type(layer), modes, settings, _sketch(args[0]), *weights
        except (_Unusual, ValueError):
            return call(layer, path, args, {})
        return self._once(key, args[0], call, layer, path, args, {})

    def _is_quiet(self) -> bool:
        run = self.run
        is_watched = run.recording or run.flattens or run.has_drawn or run.on_stand_in
        in_a_mode = torch.is_grad_enabled() or torch.is_autocast_enabled("cpu")
        in_a_mode = in_a_mode or torch.is_inference_mode_enabled() is not run.has_inferred
        return not (is_watched or run.stale or run.facts or in_a_mode)

    def _marks(self) -> tuple[Any, ...]:
        """Whatever a call may leave behind."""
        run = self.run
        return (
            (id(run.region), self.surprises, run.choices, run.model_calls),
            (len(run.scopes[-1].forks), len(run.reshapes), len(run.reshaped_in_place)),
            (len(run.trace.assumptions), len(run.stale)),
        )

    def _once(self, key: Any, first: Any, call: Callable[..., Any], *args: Any) -> Any:
        run = self.run
        if run.region is not self._region:
            self._region, self._outcomes = run.region, {}
        if (outcome := self._outcomes.get(key)) is not None:
            run.ops += outcome.ops
            if outcome.made is None:
                first.writes += outcome.writes
                return first
            made = new_tensor(outcome.made["dims"], outcome.made["kind"])
            vars(made).update(outcome.made)
            return made
        marks, ops, writes = self._marks(), run.ops, getattr(first, "writes", 0)
        is_shared = type(first) is ShapeTensor and _may_be_shared(first)
        result = call(*args)
        written = getattr(first, "writes", 0) - writes
        if marks != self._marks() or not _is_plain(result) or (written and is_shared):
            self.surprises += 1
        elif result is first:
            self._outcomes[key] = _Outcome(None, run.ops - ops, written)
        elif (
            written
            or not _ONLY_SHAPES.issuperset(vars(result))
            or id(result) in map(id, tensors_in(args[2:]))
        ):
            self.surprises += 1
        else:
            self._outcomes[key] = _Outcome(dict(vars(result)), run.ops - ops, 0)
        return result


def _is_hooked(state: dict[str, Any]) -> bool:
    everywhere = modules._global_forward_hooks or modules._global_forward_pre_hooks
    return bool(everywhere) or any(map(state.get, HOOK_DICTS))


def _may_be_shared(tensor: ShapeTensor) -> bool:
    return tensor.aliases is not None or tensor.elements_of is not None


def _is_plain(value: Any) -> bool:
    """Whether it is a tensor of activations: floats of which nothing is known."""
    if type(value) is not ShapeTensor or value._known is not None or value.exact_layout:
        return False
    source = value.origin
    if source is None or source.at_zeros or source.at_ones or any(source.at_extremes):
        return False
    return value.from_data and value.kind.is_floating_point and value.draw is None


def _sketch(value: Any, has_buffers: bool = False) -> Any:
    """All of an argument that a rule can depend on."""
    kind = type(value)
    if kind in _SETTINGS:
        return kind, value
    if kind is ShapeTensor:
        if not _is_plain(value):
            raise _Unusual
        return value.dims, value.kind, value.memory, value.origin, _may_be_shared(value)
    if kind is nn.Parameter or (has_buffers and kind is torch.Tensor):
        if not value.dtype.is_floating_point:
            raise _Unusual
        return _weight(value)
    if kind is tuple or kind is list:
        return kind, *map(_sketch, value)
    if isinstance(value, Expr):
        return value
    raise _Unusual


def _weight(tensor: Any) -> Sequence[Any]:
    kind = type(tensor)
    if (
        kind is not nn.Parameter and kind is not torch.Tensor
    ) or tensor.layout is not torch.strided:
        raise _Unusual
    return kind, tensor.dtype, tensor.shape, tensor.stride()
