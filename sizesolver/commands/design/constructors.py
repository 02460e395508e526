"""A class, a factory or MODEL text, to be called with each value of some arguments."""

import ast
import inspect
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

from torch import nn

from sizesolver.commands.design.blueprints import Blueprint, parameters_of
from sizesolver.commands.design.family import Values
from sizesolver.errors import InputError
from sizesolver.frontends.loading.constructions import Construction, construction_of
from sizesolver.frontends.loading.examples import EXAMPLES
from sizesolver.frontends.loading.models import load
from sizesolver.frontends.loading.signatures import required
from sizesolver.frontends.loading.user_code import running
from sizesolver.ir.call import InputSpec, size_names
from sizesolver.ir.call_syntax import parse_call

Ties = Mapping[str, InputSpec]  # by argument, a shape whose last axis is its value


def split_ties(free: Any, sizes: Collection[str]) -> tuple[Ties, Any]:
    """The items of `free` such as `seq_len=L`, whose values are input sizes; and the others."""
    ties: dict[str, InputSpec] = {}

    def is_tie(name: object, value: object) -> bool:
        if isinstance(name, str) and name.strip().isidentifier() and isinstance(value, str):
            with suppress(InputError):
                (spec,) = parse_call([f"1,{value}"])
                if len(spec.dims) == 2 and set() < set(size_names([spec])) <= set(sizes):
                    ties[name.strip()] = spec
                    return True
        return False

    if isinstance(free, Mapping):
        return ties, {name: given for name, given in free.items() if not is_tie(name, given)}
    if not isinstance(free, Iterable):
        return ties, free
    items = [free] if isinstance(free, str) else free
    parts = [p for item in items for p in (item.split(",") if isinstance(item, str) else [item])]
    return ties, [p for p in parts if not (isinstance(p, str) and is_tie(*p.partition("=")[::2]))]


def can_construct(model: Any) -> bool:
    return isinstance(model, str) or (callable(model) and not isinstance(model, nn.Module))


class Constructor:
    """`wanted` are the names that may be unknowns: the input's sizes, and those that are free."""

    def __init__(self, model: Any, train: bool, ties: Ties, wanted: Collection[str]) -> None:
        self.model: Any = EXAMPLES.get(model.lower(), model) if isinstance(model, str) else model
        self.train, self.ties, self.wanted = train, ties, wanted

    @cached_property
    def variables(self) -> list[str]:
        """The unknowns that arguments are written in, as `L` is in `Net(seq_len=2*L)`."""
        names = list(size_names(self.ties.values()))
        if isinstance(self.model, str):
            with suppress(InputError):  # the text names no constructor
                source, node = _split(self.model)
                used = [part.id for part in ast.walk(node) if isinstance(part, ast.Name)]
                names += [n for n in used if n in self.wanted and not _is_defined(source, n)]
        return list(dict.fromkeys(names))

    def arguments_among(self, sizes: Collection[str], *, only_required: bool) -> list[str]:
        """The input's sizes that are named after a parameter: `lambda L: Net(seq_len=L)`."""
        if isinstance(self.model, str):
            return []
        parameters = parameters_of(self.model)
        needed = [parameter.name for parameter in required(parameters)]
        if not inspect.isclass(self.model) and not set(needed) <= {*self.wanted, *self.ties}:
            return []  # it is a `forward`
        is_open = inspect.isclass(self.model) and not only_required
        return [p.name for p in parameters if p.name in sizes and (is_open or p.name in needed)]

    def takes(self, name: str, value: int) -> bool:
        """Whether `name` is an argument of the constructor, as opposed to an attribute."""
        if not isinstance(self.model, str) and name in [p.name for p in parameters_of(self.model)]:
            return True
        try:
            self({name: value})
        except InputError as error:
            return f"unexpected keyword argument '{name}'" not in str(error)
        return True

    def present(self, names: Collection[str]) -> dict[str, int]:
        """The values that these arguments have when they are left alone, where that is known."""
        parameters = [] if isinstance(self.model, str) else parameters_of(self.model)
        values = {parameter.name: parameter.default for parameter in parameters}
        if not set(names) <= values.keys():
            with suppress(InputError, TypeError, ValueError):
                if isinstance(made := self({}), nn.Module):
                    call = construction_of(made) or Construction(self.model, (), {})
                    values = Blueprint(made, call).numbers | values
        return {name: values[name] for name in names if type(values.get(name)) is int}

    def __call__(self, chosen: Values) -> Any:
        variables: dict[str, Any] = {name: chosen.get(name, 1) for name in self.variables}
        arguments = {name: value for name, value in chosen.items() if name not in variables}
        arguments |= {name: spec.at(variables)[-1] for name, spec in self.ties.items()}
        if isinstance(self.model, str):
            return load(_called_with(self.model, arguments, variables), train=self.train)
        with running(getattr(self.model, "__name__", "the model")):
            made = self.model(**arguments)
        return made.train(self.train) if isinstance(made, nn.Module) else made


def _split(text: str) -> tuple[str, ast.expr]:
    """`net.py:` and the expression after it."""
    head, colon, tail = text.partition(".py:" if ".py:" in text else ":")
    try:
        return head + colon, ast.parse(tail.strip(": "), mode="eval").body
    except SyntaxError:
        raise InputError("name the constructor whose arguments vary, as in net.py:Net") from None


def _is_defined(source: str, name: str) -> bool:
    try:
        load(source + name)
    except InputError as error:
        return f" has no {name}" not in str(error)
    return True


def _called_with(text: str, arguments: Values, variables: Mapping[str, int]) -> str:
    """`net.py:Net(width=4)` with more keyword arguments, and numbers for its variables."""

    class Numbers(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            return ast.Constant(variables[node.id]) if node.id in variables else node

    source, node = _split(text)
    call = Numbers().visit(node if isinstance(node, ast.Call) else ast.Call(node, [], []))
    call.keywords = [keyword for keyword in call.keywords if keyword.arg not in arguments]
    call.keywords += [ast.keyword(name, ast.Constant(value)) for name, value in arguments.items()]  # type: ignore[arg-type]
    return source + ast.unparse(call)
