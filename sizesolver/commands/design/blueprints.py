"""How a model was built, so that it can be built again with one argument changed."""

from __future__ import annotations

import copy
import inspect
import itertools
import math
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from types import FrameType, FunctionType
from typing import Any, NoReturn

import torch
from torch import nn

from sizesolver.commands.design import layers
from sizesolver.commands.design.confinement import SideEffect, confined
from sizesolver.commands.design.family import parameter_count, weight_shapes
from sizesolver.commands.design.unknowns import Value, joined, plain_attributes
from sizesolver.dispatch import PerThreadMode, schema_of
from sizesolver.errors import InputError
from sizesolver.frontends.loading.constructions import Construction, construction_of, holds_module
from sizesolver.frontends.loading.signatures import required
from sizesolver.frontends.loading.user_code import running
from sizesolver.frontends.python import draws
from sizesolver.frontends.python.guard import Guard
from sizesolver.frontends.python.outside import Outside
from sizesolver.frontends.python.writes import Journal
from sizesolver.ir.context import OutOfTime

MOST_REAL_PARAMETERS = 2_000_000
_ROOM = 256 * 2**20  # bytes, for the real tensors of one model
_MOST_GUESSES = 4
_REWOUND = set(draws.GENERATORS) - {torch.Generator}  # `running` and `Guard` see to torch's


@dataclass(frozen=True)
class Blueprint:
    """A call that is thought to have made `model`; `is_faithful` puts that to the test."""

    model: nn.Module
    call: Construction
    deadline: float = math.inf

    @cached_property
    def is_small(self) -> bool:
        """Small models are built with real weights, the others on the meta device."""
        return parameter_count(self.model) <= MOST_REAL_PARAMETERS

    @cached_property
    def is_faithful(self) -> bool:
        made = self.build({})
        return made is not None and _layout(made) == _layout(self.model)

    @cached_property
    def numbers(self) -> dict[str, Value]:
        """The arguments that are whole numbers now, with those in a config as `config.name`."""
        parameters = parameters_of(self.call.factory)
        values = {p.name: p.default for p in parameters if p.default is not p.empty}
        if any(p.kind is p.VAR_KEYWORD for p in parameters):  # they are handed on to the class
            values = self._class_arguments() | values
        bound = self._bound(self.call)
        for parameter in bound.signature.parameters.values():
            if parameter.name in bound.arguments:
                given = bound.arguments[parameter.name]
                is_rest = parameter.kind is parameter.VAR_KEYWORD
                values |= given if is_rest else {parameter.name: given}
        for name, value in list(values.items()):
            if name in bound.arguments and not callable(value):
                fields = getattr(value, "__dict__", {})
                values |= {joined(name, field): kept for field, kept in fields.items()}
        return {n: tuple(v) if type(v) is list else v for n, v in values.items() if _is_size(v)}

    def build(self, changes: Mapping[str, Value]) -> nn.Module | None:
        """In the modes that `model` is in. Raises OutOfTime at the deadline.

        None if the constructor refuses, takes much memory, or reaches outside the process.
        """
        try:
            with ExitStack() as stack:
                self._isolate(stack)
                args, kwargs = self._arguments(changes)
                made = self.call.factory(*args, **kwargs)
        except (InputError, SideEffect):
            return None
        own = set(map(id, self.model.modules()))
        if not isinstance(made, nn.Module) or not own.isdisjoint(map(id, made.modules())):
            return None
        modes = {path: module.training for path, module in self.model.named_modules()}
        for path, module in made.named_modules():
            module.training = modes.get(path, self.model.training)
        return made

    def _class_arguments(self) -> dict[str, Any]:
        """What the factory gives the model's class. If the model has not kept it, watch a call."""
        parameters = parameters_of(type(self.model))
        values = {p.name: p.default for p in parameters} | _kept(self.model, parameters)
        code = getattr(type(self.model).__init__, "__code__", None)

        def watch(frame: FrameType, event: str, _arg: Any) -> None:
            if event == "call" and frame.f_code is code:
                sys.setprofile(None)
                values.update({name: frame.f_locals.get(name) for name in values})

        if any(values[p.name] is p.empty for p in required(parameters)) and not sys.getprofile():
            sys.setprofile(watch)
            try:
                self.build({})
            finally:
                sys.setprofile(None)
        return values

    @staticmethod
    def _bound(call: Construction) -> inspect.BoundArguments:
        return inspect.signature(call.factory).bind_partial(*call.args, **call.kwargs)

    def _arguments(self, changes: Mapping[str, Value]) -> tuple[Any, dict[str, Any]]:
        args, kwargs = copy.deepcopy((self.call.args, dict(self.call.kwargs)))
        bound = self._bound(Construction(self.call.factory, args, kwargs))
        keywords = {}
        for name, value in changes.items():
            owner, _, field = name.rpartition(".")
            if owner:
                object.__setattr__(bound.arguments[owner], field, value)  # it may be frozen
            elif name in bound.signature.parameters:
                bound.arguments[name] = value
            else:
                keywords[name] = value
        return bound.args, bound.kwargs | keywords

    def _isolate(self, stack: ExitStack) -> None:
        """A factory may draw, print, count its calls, or work on a module that `model` has too."""
        self._check_clock()
        journal = Journal()
        stack.callback(journal.undo)
        for module in self.model.modules():
            for table in (vars(module), module._modules, module._parameters, module._buffers):
                stack.callback(_refill, table, dict(table))
        outside = self._shared_state()
        stack.callback(outside.restore)
        for generator in (*draws.GLOBAL_GENERATORS, *outside.generators):
            if type(generator) in _REWOUND:
                stack.callback(_rewind, generator, draws.state_of(generator))
        if torch.cuda.is_initialized():  # torch.manual_seed sets these too
            stack.callback(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all())
        stack.enter_context(running("the model"))
        stack.enter_context(confined())
        if not self.is_small:
            stack.enter_context(torch.device("meta"))
        stack.enter_context(Guard(journal, draws.Draws(), _ROOM, self._check_clock, _too_large))
        stack.enter_context(_WithoutFilling())

    def _shared_state(self) -> Outside:
        """The classes, globals and closures that the constructors name."""
        outside = Outside(copies=set(map(id, self.model.modules())))
        kinds = {type(m) for m in self.model.modules() if not layers.is_torch_layer(m)}
        for maker in (self.call.factory, *kinds, *(kind.__init__ for kind in kinds)):
            holders = [*outside.note(maker)]
            if isinstance(maker, FunctionType):
                holders += outside.note_code(maker.__code__, maker.__globals__)
            for holder in holders:
                holder.only_added_to = False
        return outside

    def _check_clock(self) -> None:
        if time.monotonic() > self.deadline:
            raise OutOfTime


class _WithoutFilling(PerThreadMode):
    """Torch imports its compiler to initialise a tensor on the meta device, which takes seconds."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.ops.aten.linspace.default:  # rates of stochastic depth are read from it
            return func(*args, **kwargs | {"device": torch.device("cpu")})
        writes = isinstance(func, torch._ops.OpOverload) and "self" in schema_of(func).written
        if (
            writes
            and getattr(args[0], "is_meta", False)
            and torch.Tag.inplace_view not in func.tags
        ):
            return args[0]
        return func(*args, **kwargs)


def _too_large() -> NoReturn:
    raise MemoryError


def _refill(table: dict[str, Any], items: dict[str, Any]) -> None:
    if list(map(id, table.values())) != list(map(id, items.values())):
        table.clear()
        table.update(items)


def _rewind(generator: Any, state: Any) -> None:
    if draws.state_of(generator) != state:
        draws.restore(generator, state)


def blueprints_of(model: nn.Module, deadline: float) -> Iterator[Blueprint]:
    """The call in the MODEL text; or else calls of its class with what the model has kept."""
    if (call := construction_of(model)) is not None:
        yield Blueprint(model, call, deadline)
        return
    parameters = parameters_of(type(model))
    kept = _kept(model, parameters)
    if type(model).__module__.startswith("torch.") or holds_module(kept):
        return
    blueprint = Blueprint(model, Construction(type(model), (), kept), deadline)
    missing = [p.name for p in required(parameters) if p.name not in kept]
    if not missing:
        yield blueprint
    # A count of blocks is seldom kept, except as the length of their list.
    lists = [m for m in model.modules() if isinstance(m, nn.Sequential | nn.ModuleList)]
    lengths = list(dict.fromkeys(map(len, sorted(lists, key=parameter_count, reverse=True))))
    unsure = [p.name for p in parameters if type(p.default) is int and p.name not in kept]
    guesses = itertools.product(lengths, missing or unsure) if len(missing) < 2 else iter(())
    for length, name in itertools.islice(guesses, _MOST_GUESSES):
        yield replace(blueprint, call=blueprint.call._replace(kwargs=kept | {name: length}))


def parameters_of(factory: Callable[..., Any]) -> list[inspect.Parameter]:
    with suppress(TypeError, ValueError):
        return list(inspect.signature(factory).parameters.values())
    return []


def _kept(model: nn.Module, parameters: list[inspect.Parameter]) -> dict[str, Any]:
    """By parameter, the model's attribute of that name; for a size, also that of a part."""
    found, needed = {}, required(parameters)
    for parameter in parameters:
        name = parameter.name
        if name in vars(model):
            found[name] = vars(model)[name]
        elif parameter in needed or parameter.default is None or _is_size(parameter.default):
            parts = (
                m for m in model.modules() if parameter in needed or name in plain_attributes(m)
            )
            if value := next(filter(_is_size, (vars(part).get(name) for part in parts)), None):
                is_one = type(value) is not int and len(set(value)) == 1
                found[name] = value[0] if is_one and type(parameter.default) is int else value
    return found


def _is_size(value: Any) -> bool:
    items = value if isinstance(value, tuple | list) else [value]
    return bool(items) and all(type(item) is int and item > 0 for item in items)


def _layout(model: nn.Module) -> tuple[Any, ...]:
    """All that can be seen of what decides sizes."""
    settings = {
        joined(path, name): layers.read(module, name)
        for path, module in model.named_modules()
        for name in (*layers.settings_of(module), *plain_attributes(module))
    }
    return weight_shapes(model), settings
