"""Finding the constructor argument that ties a model to a size, and its value for another."""

import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from torch import nn

from sizesolver.commands.design.blueprints import Blueprint, blueprints_of
from sizesolver.commands.design.family import weight_shapes
from sizesolver.commands.design.targets import Shapes, Target
from sizesolver.commands.design.trial import Trial
from sizesolver.commands.design.unknowns import Value
from sizesolver.engine.question import Question
from sizesolver.errors import InputError, UndecidedError
from sizesolver.frontends.python.subject import Subject
from sizesolver.ir.context import OutOfTime, Signal

_MOST_STEPS = 3  # a value that suits one axis may still fail on the next
_MOST_NAMED = 2


def constructor_repair(
    subject: Subject, seconds: float, *, unbounded: bool = False, fault: str | None = None
) -> str | None:
    """One line on an argument to build the model with, if one is found in time.

    The subject has concrete shapes, at which it fails. The model is built again with the value,
    and traced at those shapes; a small one is also run in torch. Where the sizes that the model
    takes are known to be `unbounded`, no argument is the input's size. A `fault` that is already
    known, as "site: reason", saves a trace.
    """
    if not isinstance(subject.model, nn.Module) or subject.names:
        return None
    with suppress(Exception, Signal):  # a hint must not cost the caller its own answer
        finder = _Finder(subject.model, subject, time.monotonic() + seconds)
        return finder.advice(unbounded, fault)
    return None


class _Finder:
    def __init__(self, model: nn.Module, subject: Subject, deadline: float) -> None:
        self.model, self.specs, self.budget = model, subject.specs, subject.budget
        self.deadline = deadline
        self.blueprints = list(blueprints_of(model, deadline))
        self._tried: set[tuple[str, Value]] = set()
        self._takes: dict[Shapes, bool] = {}

    @cached_property
    def blueprint(self) -> Blueprint:
        for blueprint in self.blueprints:
            if blueprint.is_faithful:
                return blueprint
        raise UndecidedError("the model cannot be built again as it is")

    def advice(self, unbounded: bool, fault: str | None) -> str | None:
        numbers = self.blueprints[0].numbers if self.blueprints else {}
        if not numbers or (fault := fault or self._fault(self.model, self.specs)) is None:
            return None
        blamed = _numbers_in(fault)
        # Of the arguments whose values are sizes that work, the largest is most likely the limit.
        order = sorted(numbers, key=lambda name: -max(_each(numbers[name])))
        order.sort(key=lambda name: set(blamed).isdisjoint(_each(numbers[name])))
        for name in order:
            if found := self._follow(name, numbers[name], fault, _MOST_STEPS):
                return found
            for value in () if unbounded else self._input_sizes(numbers[name]):
                if found := self._try(name, value, steps=0):
                    return found
        return None

    def _input_sizes(self, now: Value) -> Iterator[Value]:
        """The input's own sizes, on those axes where the model takes `now` and not twice that."""
        first = self.specs[0]
        groups = [first.spatial, *[(axis,) for axis in range(1, len(first.dims))]]
        for axes in dict.fromkeys(filter(None, groups)):
            sizes = tuple(int(first.dims[axis]) for axis in axes)
            taken = now if isinstance(now, tuple) else (now,) * len(axes)
            if len(taken) != len(axes) or taken == sizes:
                continue
            twice = tuple(2 * size for size in taken)
            if not self._takes_on(axes, twice) and self._takes_on(axes, taken):
                if isinstance(now, tuple) or len(set(sizes)) > 1:
                    yield sizes
                if isinstance(now, int):
                    yield max(sizes)

    def _takes_on(self, axes: tuple[int, ...], sizes: tuple[int, ...]) -> bool:
        """Whether the model takes these sizes, in each input that goes with the first."""
        first, specs = self.specs[0], []
        for spec in self.specs:
            dims = list(spec.dims)
            for axis, size in zip(axes, sizes, strict=True):
                if spec.dims[axis : axis + 1] == (first.dims[axis],):
                    dims[axis] = size
            is_same = tuple(dims) == spec.dims
            specs.append(spec if is_same else replace(spec, dims=tuple(dims), data=None))
        if (call := tuple(specs)) not in self._takes:
            self._takes[call] = self._fault(self.model, call) is None
        return self._takes[call]

    def _follow(self, name: str, now: Value, fault: str, steps: int) -> str | None:
        """Where the fault sets the argument's value against another number, try that number."""
        numbers = _numbers_in(fault)
        for own in (n for n in numbers if steps and n in _each(now)):
            for other in (number for number in numbers if number != own):
                changed = tuple(other if item == own else item for item in _each(now))
                value = changed if isinstance(now, tuple) else other
                if found := self._try(name, value, steps - 1):
                    return found
        return None

    def _try(self, name: str, value: Value, steps: int) -> str | None:
        if (name, value) in self._tried:
            return None
        self._tried.add((name, value))
        made = self.blueprint.build({name: value})
        if made is None or _parameter_names(made) != _parameter_names(self.model):
            return None  # with other layers, it is another model
        if (fault := self._fault(made, self.specs, run=self.blueprint.is_small)) is not None:
            return self._follow(name, value, fault, steps)
        now = self.blueprint.numbers[name]
        return f"build the model with {name}={value} (was {now}): {_effect(self.model, made)}"

    def _fault(self, model: nn.Module, specs: Shapes, *, run: bool = False) -> str | None:
        if (left := self.deadline - time.monotonic()) <= 0:
            raise OutOfTime
        trial = Trial(model, Question(), {}, replace(self.budget, seconds=left), self.deadline)
        try:
            return trial.at(Target(specs), run=run)[1]
        except (InputError, UndecidedError):
            return ""


def _each(value: Value) -> tuple[int, ...]:
    return value if isinstance(value, tuple) else (value,)


def _parameter_names(model: nn.Module) -> set[str]:
    return {name for name, _ in model.named_parameters()}


def _numbers_in(fault: str) -> list[int]:
    words = fault.partition(": ")[2]  # after the site
    return list(dict.fromkeys(map(int, re.findall(r"(?<![\w.-])[1-9]\d*\b", words))))


def _effect(model: nn.Module, made: nn.Module) -> str:
    """What a checkpoint would make of the change."""
    before, after = weight_shapes(model), weight_shapes(made)
    saved = made.state_dict().keys()
    changed = [name for name in after if before.get(name) != after[name] and name in saved]
    more = f" and {len(changed) - _MOST_NAMED} more" * (len(changed) > _MOST_NAMED)
    return f"reshapes {', '.join(changed[:_MOST_NAMED])}{more}" if changed else "keeps all weights"
