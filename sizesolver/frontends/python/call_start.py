"""Whether a call has changed anything that a second one, or its caller, could see."""

from __future__ import annotations

from collections import OrderedDict
from contextvars import copy_context
from types import FunctionType
from typing import Any

import torch

from sizesolver.frontends.python import habits
from sizesolver.frontends.python.numbers import Real, Shape, Size
from sizesolver.frontends.python.outside import IMMUTABLE
from sizesolver.frontends.python.run import Run
from sizesolver.ir.context import NeedsRewrite
from sizesolver.ir.tensor import BOOKKEEPING, ShapeTensor, storage_key, tensors_in

_VALUES = {*IMMUTABLE, Size, Real, Shape, ShapeTensor}


class CallStart:
    """The state in which a call begins. `owner` is a function, or a module of the sandbox.

    Modules and globals can only be compared with how the pass found them, so a call that pops what
    its caller has pushed seems to change nothing. To tell, they are compared at its start too. That
    takes time, which is spent only on helpers and on layers that have shown a need.
    """

    def __init__(self, run: Run, owner: Any, given: tuple[Any, Any], *, is_helper: bool) -> None:
        self.run, self.owner, self.given = run, owner, given
        isolation = run.isolation
        self._reshaped, self._writes = len(run.reshaped_in_place), run.journal.writes
        self._entered, self._called = len(isolation.entered), len(isolation.called)
        self._arguments, self._seeded = self._frozen(given), isolation.draws.seeded_states()
        self._modes, self._context = _modes(), copy_context()
        if type(owner) is FunctionType:  # its defaults can be written to
            isolation.entered.append(isolation.outside.note(owner))
        self._knows_start = is_helper or type(owner) in run.lessons.subject.undoing_layers
        self._began_changed = self._knows_start and self._is_owner_changed()
        self._changed_before = set(isolation.outside.changed() if self._knows_start else ())

    def still_holds(self) -> bool:
        run, tensors = self.run, tensors_in(self.given)
        reshaped = {id(tensor) for tensor in run.reshaped_in_place[self._reshaped :]}
        seems_so = (
            run.journal.writes == self._writes
            and self._arguments == self._frozen(self.given)
            and reshaped.isdisjoint(map(id, tensors))
            and not any(map(is_tagged, tensors))
            and (self._seeded, self._modes) == (run.isolation.draws.seeded_states(), _modes())
            and not self._has_set_a_variable()
            and not (self._began_changed or self._is_owner_changed())
            and not self._is_outside_changed()
        )
        if seems_so and not self._knows_start and self._may_have_undone():
            run.lessons.subject.undoing_layers.add(type(self.owner))
            raise NeedsRewrite
        return seems_so

    def _is_owner_changed(self) -> bool:
        is_module = type(self.owner) is not FunctionType
        return is_module and not self.run.isolation.sandbox.is_unchanged(self.owner)

    def _is_outside_changed(self) -> bool:
        isolation = self.run.isolation
        stored = (value for holder in self._changed_before for value in holder.read())
        if any(map(isolation.sandbox.has_module, stored)):  # so any function may write to it
            return True
        holders = isolation.within_reach(self._entered)
        return bool(holders & self._changed_before) or any(each.changed() for each in holders)

    def _has_set_a_variable(self) -> bool:
        return any(
            variable not in self._context or self._context[variable] is not value
            for variable, value in copy_context().items()
            if not variable.name.startswith("sizesolver_")
        )

    def _may_have_undone(self) -> bool:
        called = self.run.isolation.called
        before, within = (
            set[str]().union(*map(habits.names_changed_by, set(codes)))
            for codes in (called[: self._called], called[self._called :])
        )
        return bool(before and within and (before & within or habits.ANY_NAME in before | within))

    def _frozen(self, value: Any) -> Any:
        """Equal before and after a call only if the call cannot have changed `value`."""
        kind = type(value)
        if kind in _VALUES:
            return id(value)
        if kind in (tuple, list):
            return [*map(self._frozen, value)]
        if kind in (dict, OrderedDict):
            return [*map(self._frozen, [*value, *value.values()])]
        if issubclass(kind, torch.Tensor):
            with torch._C.DisableTorchFunction():
                return id(value), self.run.journal.versions[storage_key(value)]
        return object()


def is_tagged(tensor: torch.Tensor) -> bool:
    """Whether the model has given a shape-only tensor an attribute."""
    return type(tensor) is ShapeTensor and not BOOKKEEPING.issuperset(vars(tensor))


def _modes() -> tuple[Any, ...]:
    return torch.is_grad_enabled(), torch.get_default_dtype()
