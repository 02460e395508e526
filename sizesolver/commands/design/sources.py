"""From what the user passed to the families of models to search.

An unknown that decides which layers there are, such as a constructor's `depth`, cannot stay a
symbol: each of its values gives a family of its own.
"""

import ast
import inspect
import itertools
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from torch import nn

from sizesolver.algebra.expr import Symbol
from sizesolver.algebra.logic import Truth
from sizesolver.commands.design import layers
from sizesolver.commands.design.family import Changes, Family, Values
from sizesolver.commands.design.functions import as_module
from sizesolver.commands.design.unknowns import Unknown, make_unknown, matching, usual_high
from sizesolver.engine.where import Where
from sizesolver.errors import InputError
from sizesolver.frontends.loading import layer_spec
from sizesolver.frontends.loading.examples import EXAMPLES
from sizesolver.frontends.loading.layer_spec import Arithmetic, LayerSpec, substitute
from sizesolver.frontends.loading.layer_spec import unknowns as names_in
from sizesolver.frontends.loading.layer_text import build_layers
from sizesolver.frontends.loading.models import layers_in, load, resolve
from sizesolver.frontends.loading.user_code import running
from sizesolver.frontends.python.subject import in_mode
from sizesolver.limits import MAX_BUILT_MODELS, MAX_UNKNOWNS

Free = Mapping[str, range | None]

_USUAL_TRIED = range(1, 17)


def _bounded(unknowns: Sequence[Unknown], stated: Sequence[Truth]) -> list[Unknown]:
    if len(unknowns) > MAX_UNKNOWNS:
        raise InputError(f"{len(unknowns):,} unknowns; the limit is {MAX_UNKNOWNS:,}")
    return [unknown.within(stated) for unknown in unknowns]


class Families:
    """`make` builds the family for each combination of the `tried` unknowns' values."""

    def __init__(self, make: Callable[[Values], Family], tried: Sequence[Unknown]) -> None:
        self.make, self.tried = make, tried
        self.refusals: list[tuple[Values, InputError]] = []
        count = math.prod(len(unknown.values) for unknown in tried)
        if count > MAX_BUILT_MODELS:
            raise InputError(
                f"each value of {', '.join(u.name for u in tried)} needs a model of its own, "
                f"{count:,} in all; the limit is {MAX_BUILT_MODELS:,}, so narrow the ranges"
            )

    @cached_property
    def first(self) -> Family:
        """Raises the first refusal if no combination can be built."""
        for family in self:
            return family
        raise self.refusals[0][1]

    def __iter__(self) -> Iterator[Family]:
        self.refusals = []
        names = [unknown.name for unknown in self.tried]
        for numbers in itertools.product(*[unknown.values for unknown in self.tried]):
            chosen = dict(zip(names, numbers, strict=True))
            try:
                built = "first" in vars(self) and self.first.chosen == chosen
                yield self.first if built else self.make(chosen)
            except InputError as error:
                self.refusals.append((chosen, error))


def families_of(model: Any, free: Free, where: Sequence[Where], train: bool | None) -> Families:
    stated = [w.truth(Symbol, lambda axis: Symbol(str(axis))) for w in where]

    if isinstance(model, str | os.PathLike):
        model = os.fsdecode(model).strip()
    if (spec := layers_in(model)) is not None:
        source = _Text(spec, free, bool(train), stated)
        return Families(source.family, source.tried)
    ranges = {name: given for name, given in free.items() if given and name.isidentifier()}
    construct = _constructor(model, bool(train))
    tried = [
        make_unknown(name, name, given)
        for name, given in ranges.items()
        if construct and _takes(model, construct, name, given[0])
    ]
    rest = {name: given for name, given in free.items() if name not in {u.name for u in tried}}

    def make(chosen: Values) -> Family:
        made = construct(chosen) if construct and tried else resolve(model, train=train)
        made = made if isinstance(made, nn.Module) else as_module(made)
        made = getattr(made, "_orig_mod", made)  # inside torch.compile's wrapper
        made = made if train is None else in_mode(made, train=train)
        return Family(made, _bounded(matching(made, rest), stated), chosen=chosen)

    return Families(make, tried)


def _constructor(model: Any, train: bool) -> Callable[[Values], Any] | None:
    if isinstance(model, str) and model.lower() not in EXAMPLES:
        return lambda arguments: load(_called_with(model, arguments), train=train)
    factory = EXAMPLES[model.lower()] if isinstance(model, str) else model
    if isinstance(factory, nn.Module) or not callable(factory):
        return None

    def construct(arguments: Values) -> Any:
        with running(getattr(factory, "__name__", "the model")):
            made = factory(**arguments)
        return made.train(train) if isinstance(made, nn.Module) else made

    return construct


def _called_with(text: str, arguments: Values) -> str:
    """`net.py:Net(width=4)` with more keyword arguments."""
    head, colon, tail = text.partition(".py:" if ".py:" in text else ":")
    try:
        node = ast.parse(tail.strip(": "), mode="eval").body
    except SyntaxError:
        raise InputError("name the constructor whose arguments vary, as in net.py:Net") from None
    call = node if isinstance(node, ast.Call) else ast.Call(node, [], [])
    call.keywords = [keyword for keyword in call.keywords if keyword.arg not in arguments]
    call.keywords += [ast.keyword(name, ast.Constant(value)) for name, value in arguments.items()]  # type: ignore[arg-type]
    return head + colon + ast.unparse(call)


def _takes(model: Any, construct: Callable[[Values], Any], name: str, value: int) -> bool:
    """Whether `name` is an argument of the constructor, as opposed to an attribute."""
    if not isinstance(model, str) and name in inspect.signature(model).parameters:
        return True
    try:
        construct({name: value})
    except InputError as error:
        return f"unexpected keyword argument '{name}'" not in str(error)
    return True


class _Text:
    """Layer text. Its layers are built once with stand-in numbers, which the names then replace."""

    def __init__(self, spec: LayerSpec, free: Free, train: bool, stated: Sequence[Truth]) -> None:
        self.spec, self.train, self.stated = spec, train, stated
        names = names_in(spec)
        self.free = {name: given for name, given in free.items() if name not in names}
        kinds: dict[str, list[str]] = {name: [] for name in names}
        tried: set[str] = set()
        for _, layer in layer_spec.walk(spec):
            for argument, value in layer.arguments.items():
                used = names_in(value)
                if used and not (_is_setting(layer, argument) and _is_formula(value)):
                    tried.update(used)
                for name in used:
                    kinds[name].append(argument)
        unknowns = [make_unknown(n, min(kinds[n], key=usual_high), free.get(n)) for n in names]
        self.names = _bounded([u for u in unknowns if u.name not in tried], stated)
        usual = [replace(u, values=_USUAL_TRIED) if u.default_range else u for u in unknowns]
        self.tried = _bounded([u for u in usual if u.name in tried], stated)

    def family(self, chosen: Values) -> Family:
        spec = substitute(self.spec, chosen)
        model = build_layers(_with_stand_ins(spec)).train(self.train)
        settings = _bounded(matching(model, self.free), self.stated)
        if not self.names:
            return Family(model, settings, chosen=chosen)
        dims = {unknown.name: unknown.dims[0] for unknown in self.names}
        named: Changes = {}
        for path, layer in layer_spec.walk(spec):
            given = dict(layer.arguments)
            if "Pool" in layer.kind and "kernel_size" in given and given.get("stride") is None:
                given["stride"] = given["kernel_size"]
            if changes := {a: substitute(v, dims) for a, v in given.items() if names_in(v)}:
                named[".".join(path)] = changes
        return Family(model, settings, self.names, named, partial(self._build, spec), chosen)

    def _build(self, spec: LayerSpec, values: Values) -> nn.Module:
        return build_layers(substitute(spec, values)).train(self.train)


def _is_setting(spec: LayerSpec, argument: str) -> bool:
    try:
        return argument in layers.settings_of(build_layers(_with_stand_ins(spec)))
    except InputError:
        return False


def _is_formula(value: layer_spec.Value) -> bool:
    if isinstance(value, Arithmetic):
        return value.symbol not in ("/", "**") and _is_formula((value.left, value.right))
    if isinstance(value, tuple):
        return all(map(_is_formula, value))
    return isinstance(value, int | layer_spec.Unknown)


def _with_stand_ins(spec: LayerSpec) -> LayerSpec:
    groups = spec.arguments.get("groups", spec.arguments.get("num_groups"))

    def stand_in(argument: str, value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(stand_in(argument, item) for item in value)
        if not names_in(value):
            return value
        return groups if isinstance(groups, int) and argument in layers.WIDTHS else 1

    arguments = {name: stand_in(name, value) for name, value in spec.arguments.items()}
    children = tuple((name, _with_stand_ins(child)) for name, child in spec.children)
    return replace(spec, arguments=arguments, children=children)
