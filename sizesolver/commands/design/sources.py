"""From what the user passed to the families of models to search.

An unknown that decides which layers there are, such as a constructor's `depth`, cannot stay a
symbol: each of its values gives a family of its own.
"""

import itertools
import math
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from torch import nn

from sizesolver.algebra.expr import Symbol
from sizesolver.algebra.logic import Truth
from sizesolver.commands.design import layers
from sizesolver.commands.design.constructors import Constructor, can_construct, split_ties
from sizesolver.commands.design.family import Changes, Family, Values
from sizesolver.commands.design.functions import as_module
from sizesolver.commands.design.ranking import remoteness
from sizesolver.commands.design.unknowns import (
    Unknown,
    make_unknown,
    matching,
    parse_free,
    usual_high,
)
from sizesolver.engine.question import Question
from sizesolver.engine.where import Where
from sizesolver.errors import InputError
from sizesolver.frontends.loading import layer_spec
from sizesolver.frontends.loading.layer_spec import Arithmetic, LayerSpec, substitute
from sizesolver.frontends.loading.layer_spec import unknowns as names_in
from sizesolver.frontends.loading.layer_text import build_layers
from sizesolver.frontends.loading.models import layers_in, resolve
from sizesolver.frontends.python.subject import in_mode
from sizesolver.limits import MAX_BUILT_MODELS, MAX_UNKNOWNS

Free = Mapping[str, range | None]

_USUAL_TRIED = range(1, 17)
_USUAL_SIZE = range(1, 257)
_USUAL_SIZES = range(1, 33)  # of each, where the model is built for several


def _bounded(unknowns: Sequence[Unknown], stated: Sequence[Truth]) -> list[Unknown]:
    if len(unknowns) > MAX_UNKNOWNS:
        raise InputError(f"{len(unknowns):,} unknowns; the limit is {MAX_UNKNOWNS:,}")
    return [unknown.within(stated) for unknown in unknowns]


class Families:
    """`make` builds the family for each combination of the `tried` unknowns' values.

    Those that are `tied` are sizes of the input too.
    """

    def __init__(
        self,
        make: Callable[[Values], Family],
        tried: Sequence[Unknown],
        where: Sequence[Where],
        sizes: Collection[str],
        defaults: Mapping[str, int],
    ) -> None:
        self.make, self.tried, self.where, self.defaults = make, tried, where, defaults
        self.tied = tuple(name for name in sizes if name in [u.name for u in tried])
        self.refusals: list[tuple[Values, InputError]] = []
        count = math.prod(len(unknown.values) for unknown in tried)
        if count > MAX_BUILT_MODELS:
            raise InputError(
                f"each value of {', '.join(u.name for u in tried)} needs a model of its own, "
                f"{count:,} in all; the limit is {MAX_BUILT_MODELS:,}, so narrow the ranges"
            )

    @cached_property
    def choices(self) -> list[dict[str, int]]:
        """Small sizes first, then those near the defaults. Any that `where` forbids is left out."""
        names = [unknown.name for unknown in self.tried]
        combinations = itertools.product(*[unknown.values for unknown in self.tried])
        every = [dict(zip(names, numbers, strict=True)) for numbers in combinations]
        every.sort(key=lambda c: (max(self.size(c), default=0), remoteness(c, self.defaults)))
        question = Question(where=[w for w in self.where if w.names <= set(names)])
        return [chosen for chosen in every if question.on_values(chosen)] or every[:1]

    def size(self, chosen: Mapping[str, Any]) -> tuple[int, ...]:
        return tuple(chosen[name] for name in self.tied)

    @cached_property
    def first(self) -> Family:
        """Raises the first refusal if no combination can be built."""
        for chosen in self.choices:
            if (family := self._made(chosen)) is not None:
                return family
        raise self.refusals[0][1]

    def at(self, chosen: Values) -> Family | None:
        """None if the constructor refuses these values."""
        return self.first if self.first.chosen == chosen else self._made(chosen)

    def _made(self, chosen: Values) -> Family | None:
        if all(chosen != refused for refused, _ in self.refusals):
            try:
                return replace(self.make(chosen), defaults=self.defaults)
            except InputError as error:  # one traceback is enough: each holds a model
                self.refusals.append((chosen, InputError(error) if self.refusals else error))
        return None


def families_of(
    model: Any, free: Any, where: Sequence[Where], train: bool | None, sizes: Sequence[str]
) -> Families:
    """`sizes` are the names in the input's shapes."""
    stated = [w.truth(Symbol, lambda axis: Symbol(str(axis))) for w in where]
    ties, free = split_ties(free, sizes)
    free = parse_free(free)
    if isinstance(model, str | os.PathLike):
        model = os.fsdecode(model).strip()
    spec = layers_in(model)
    if ties and (spec is not None or not can_construct(model)):
        raise InputError(
            f"to tie {next(iter(ties))} to the input, give the class or factory that takes it, "
            "as in net.py:Net"
        )
    if spec is not None:
        source = _Text(spec, free, bool(train), stated, sizes)
        return Families(source.family, source.tried, where, sizes, {})
    construct = Constructor(model, bool(train), ties, [*sizes, *free])
    tried = _arguments(construct, free, sizes, stated) if can_construct(model) else []
    names = [unknown.name for unknown in tried]
    rest = {name: given for name, given in free.items() if name not in names}

    def make(chosen: Values) -> Family:
        made = construct(chosen) if tried else resolve(model, train=train)
        made = made if isinstance(made, nn.Module) else as_module(made)
        made = getattr(made, "_orig_mod", made)  # inside torch.compile's wrapper
        made = made if train is None else in_mode(made, train=train)
        return Family(made, _bounded(matching(made, rest), stated), chosen=chosen)

    own = [name for name in names if name not in (*sizes, *construct.variables)]
    return Families(make, tried, where, sizes, construct.present(own) if own else {})


def _arguments(
    construct: Constructor, free: Free, sizes: Sequence[str], stated: Sequence[Truth]
) -> list[Unknown]:
    names = [*construct.variables, *construct.arguments_among(sizes, only_required=bool(free))]
    for name, given in free.items():
        is_open = name.isidentifier() and (given or name in sizes) and name not in names
        names += [name] if is_open and construct.takes(name, given[0] if given else 1) else []
    unknowns = [make_unknown(name, name, free.get(name)) for name in dict.fromkeys(names)]
    return _to_try(unknowns, sizes, stated)


def _to_try(
    unknowns: Sequence[Unknown], sizes: Collection[str], stated: Sequence[Truth]
) -> list[Unknown]:
    """Each value costs a model, so the default ranges are short."""
    tied = [unknown for unknown in unknowns if unknown.name in sizes]
    for unknown in (u for u in tied if u.values[0] < 1 and not u.default_range):
        raise InputError(f"{unknown.name} is a size of the input, so its range starts at 1 or more")
    usual_sizes = _USUAL_SIZE if len(tied) == 1 else _USUAL_SIZES
    ranged = [
        replace(u, values=usual_sizes if u in tied else _USUAL_TRIED) if u.default_range else u
        for u in unknowns
    ]
    return _bounded(ranged, stated)


class _Text:
    """Layer text. Its layers are built once with stand-in numbers, which the names then replace."""

    def __init__(
        self,
        spec: LayerSpec,
        free: Free,
        train: bool,
        stated: Sequence[Truth],
        sizes: Collection[str],
    ) -> None:
        self.spec, self.train, self.stated = spec, train, stated
        names = names_in(spec)
        self.free = {name: given for name, given in free.items() if name not in names}
        kinds: dict[str, list[str]] = {name: [] for name in names}
        tried = set(sizes)
        for _, layer in layer_spec.walk(spec):
            for argument, value in layer.arguments.items():
                used = names_in(value)
                if used and not (_is_setting(layer, argument) and _is_formula(value)):
                    tried.update(used)
                for name in used:
                    kinds[name].append(argument)
        unknowns = [make_unknown(n, min(kinds[n], key=usual_high), free.get(n)) for n in names]
        self.names = _bounded([u for u in unknowns if u.name not in tried], stated)
        self.tried = _to_try([u for u in unknowns if u.name in tried], sizes, stated)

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
