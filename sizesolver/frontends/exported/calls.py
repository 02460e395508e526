"""The call that a program was exported for."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch.fx import GraphModule
from torch.fx._pytree import tree_flatten_spec
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map, tree_unflatten

from sizesolver.frontends.exported.guards import formula_of, hook_check, linear_form
from sizesolver.ir.call import InputSpec, Unknown, Value, arguments_of
from sizesolver.ir.call_syntax import parse_call
from sizesolver.ir.shape_text import parse_shape

_SYMBOLIC = (torch.Tensor, torch.SymInt, torch.SymFloat)
_USUAL_NAMES = {2: "NL", 3: "NLL", 4: "NCHW", 5: "NCDHW"}


class Entrance:
    """Takes a call by position or by name, and gives the graph's inputs."""

    __slots__ = ("check", "constants", "gives", "keywords", "positional", "signature", "takes")

    def __init__(self, module: GraphModule) -> None:
        self.takes: Any = module._in_spec
        self.gives: Any = module._out_spec
        self.signature = inspect.signature(module.forward)
        placeholders = _placeholders(module)
        args, kwargs = tree_unflatten([node.meta.get("val") for node in placeholders], self.takes)
        self.positional, self.keywords = list(self.signature.parameters)[: len(args)], list(kwargs)
        examples = dict(zip(self.positional, args, strict=False)) | kwargs
        self.constants = {name: part for name, part in examples.items() if _is_constant(part)}
        self.check = hook_check(module, placeholders)

    def arranged(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, Any]:
        """As at export. What was no tensor then has been built in, and may be left out."""
        given = self.constants | self.signature.bind_partial(*args, **kwargs).arguments
        if missing := [name for name in (*self.positional, *self.keywords) if name not in given]:
            raise TypeError(f"missing the argument {missing[0]!r}")
        return tuple(given[n] for n in self.positional), {n: given[n] for n in self.keywords}

    def inputs(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        inputs = self.flattened(args, kwargs)
        if self.check is not None:
            self.check(*inputs)
        return inputs

    def flattened(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        call = self.arranged(args, kwargs)
        try:
            inputs = tree_flatten_spec(call, self.takes)
            is_alike = _outline(tree_unflatten(inputs, self.takes)) == _outline(call)
        except (LookupError, TypeError, AttributeError, RuntimeError, AssertionError):
            is_alike = False
        if not is_alike:
            raise TypeError("an argument has other parts than it had at export")
        return inputs


def _outline(call: Any) -> list[int]:
    return sorted(map(id, tree_flatten(call)[0]))


def _is_constant(example: Any) -> bool:
    return not any(isinstance(leaf, _SYMBOLIC) for leaf in tree_leaves(example))


def _placeholders(module: GraphModule) -> list[Any]:
    return [node for node in module.graph.nodes if node.op == "placeholder"]


def declared_inputs(module: GraphModule) -> tuple[InputSpec, ...]:
    """With a name on each axis that was exported as dynamic."""
    examples = [node.meta.get("val") for node in _placeholders(module)]
    names = _names(examples)

    def declared(example: Any) -> Any:
        if isinstance(example, torch.Tensor):
            return InputSpec(tuple(_axis(size, names) for size in example.shape))
        if isinstance(example, torch.SymInt):
            size = formula_of(example)
            return Value(size) if isinstance(size, int) else Unknown(names[size])
        return Value(example)

    def argument(example: Any) -> Any:
        return tree_map(declared, example, is_leaf=_is_constant)

    args, kwargs = tree_unflatten(examples, module._in_spec)
    args, kwargs = list(map(argument, args)), {key: argument(kwargs[key]) for key in kwargs}
    return with_declared_dtypes(module, parse_call(args, kwargs))


def with_declared_dtypes(module: GraphModule, specs: Sequence[InputSpec]) -> tuple[InputSpec, ...]:
    """Those that state none take the program's. A call that does not suit it is left as it is."""
    arguments, dtypes = arguments_of(specs), {}
    with suppress(TypeError):
        inputs = Entrance(module).flattened(*arguments.filled(specs, arguments.values))
        for given, node in zip(inputs, _placeholders(module), strict=True):
            if isinstance(example := node.meta.get("val"), torch.Tensor):
                dtypes[id(given)] = _dtype_of(example, module)
    return tuple(replace(spec, dtype=spec.dtype or dtypes.get(id(spec))) for spec in specs)


def _dtype_of(example: torch.Tensor, module: GraphModule) -> str | None:
    """None for the usual one, which reports need not name."""
    weights = {weight.dtype for weight in module.parameters() if weight.is_floating_point()}
    is_usual = {example.dtype, torch.get_default_dtype(), *weights} == {torch.float32}
    return None if is_usual else str(example.dtype).removeprefix("torch.")


def _axis(size: Any, names: Mapping[Any, str]) -> int | str:
    formula = formula_of(size)
    if isinstance(formula, int) or formula in names:
        return names.get(formula, formula)
    symbol, factor, offset = linear_form(formula)  # type: ignore[misc]
    text = f"{factor}*" * (factor != 1) + names[symbol] + f"{offset:+}" * (offset != 0)
    return parse_shape([text]).dims[0]


def _names(examples: Sequence[Any]) -> dict[Any, str]:
    """A size derived from another axis is a formula of that; any other has a name of its own."""
    axes = list(_dynamic_axes(examples))
    formulas = {formula_of(size) for size, _ in axes}
    names: dict[Any, str] = {}
    for size, usual in axes:
        formula = formula_of(size)
        line = None if formula.is_Symbol or usual == "T" else linear_form(formula)
        if formula not in names and not (line and line[0] in formulas):
            name = _given_name(size) or usual
            numbered = (f"{name}{number}" for number in range(2, len(axes) + 2))
            names[formula] = next(n for n in (name, *numbered) if n not in names.values())
    return names


def _dynamic_axes(examples: Sequence[Any]) -> Iterator[tuple[Any, str]]:
    """Each with the usual name for its place."""
    for example in examples:
        sizes: Sequence[Any] = [example] if isinstance(example, torch.SymInt) else []
        usual = "T"
        if isinstance(example, torch.Tensor):
            sizes = example.shape
            usual = _USUAL_NAMES.get(len(sizes), "N".ljust(len(sizes), "L"))
        pairs = zip(sizes, usual, strict=False)
        yield from ((size, name) for size, name in pairs if not isinstance(formula_of(size), int))


def _given_name(size: Any) -> str | None:
    """That of the user's `Dim`, which a saved program has lost."""
    environment = size.node.shape_env
    given = getattr(environment, "source_name_to_debug_name", {})
    for source in getattr(environment, "var_to_sources", {}).get(size.node._expr, ()):
        name = given.get(source.name() if callable(source.name) else source.name, "")
        if re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
            return str(name)
    return None
