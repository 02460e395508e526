"""Repairs that change a line of `forward`: a hard-coded width, or pooling in place of a flatten."""

from __future__ import annotations

import ast
import linecache
import math
from collections.abc import Iterator
from types import CodeType, FunctionType, MethodType
from typing import Any, NamedTuple

from torch import nn

from sizesolver.commands.design import layers
from sizesolver.commands.design.family import Family, copy_of
from sizesolver.commands.design.paths import PathFinder, Valuation
from sizesolver.commands.design.targets import Target
from sizesolver.commands.design.unknowns import joined, make_unknown, plain_attributes
from sizesolver.ir.ops import Role
from sizesolver.ir.records import Site
from sizesolver.rules.api import names_with


class Head(NamedTuple):
    """Where a model flattens its feature maps, which have the sizes `dims` at the target."""

    site: Site
    dims: tuple[int, ...]


def find_head(model: nn.Module, target: Target) -> Head | None:
    """The last flatten of a size-dependent width that the model reaches."""
    finder = PathFinder(Family(model), target)
    if finder.follow(0):
        return None
    trace = finder.found[0].trace
    if trace.flattens and not isinstance((flatten := trace.flattens[-1]).width, int):
        for step in reversed([*trace.steps, *[cut.step for cut in trace.cuts if cut.step]]):
            if step.site == flatten.site:
                return Head(flatten.site, tuple(map(Valuation(target.point), step.inputs[0])))
    return None


def with_fitting_width(model: nn.Module, head: Head) -> Family | None:
    """The model with its reshape's hard-coded width set to what arrives there."""
    site, width = head.site, math.prod(head.dims[1:])
    call = _Call.at(model, site)
    if call is None or site.op not in names_with(Role.RESHAPE) or not call.node.args:
        return None
    last = call.node.args[-1]
    last = last.elts[-1] if isinstance(last, ast.Tuple | ast.List) and last.elts else last
    copy = copy_of(model, shared=True)
    if isinstance(last, ast.Attribute) and last.attr in plain_attributes(call.owner):
        now = layers.read(call.owner, last.attr)
        name = joined(site.module, last.attr)
        return Family(copy, [make_unknown(name, last.attr, range(width, width + 1), now)])
    if isinstance(last, ast.UnaryOp) or any(isinstance(n, ast.Name) for n in ast.walk(last)):
        return None
    note = call.rewrite(copy, last, str(width))
    return Family(copy, chosen={str(site.source): width}, notes=(note,))


def with_global_pooling(model: nn.Module, head: Head) -> Family | None:
    """The model averaging each feature map where it used to flatten them."""
    site, spatial = head.site, len(head.dims) - 2
    copy = copy_of(model, shared=True)
    layer = copy.get_submodule(site.module)
    if isinstance(layer, nn.Flatten) and site.module and 1 <= spatial <= 3:
        pool = getattr(nn, f"AdaptiveAvgPool{spatial}d")(1)
        parent, _, name = site.module.rpartition(".")
        setattr(copy.get_submodule(parent), name, nn.Sequential(pool, layer).train(layer.training))
        note = f"put nn.AdaptiveAvgPool{spatial}d(1) before {site.module} (Flatten)"
    elif call := _Call.at(model, site):
        note = call.rewrite(copy, call.node, f"{call.tensor}.mean({tuple(range(2, spatial + 2))})")
    else:
        return None
    return Family(copy, chosen={"global_average_pooling": True}, notes=(note,))


class _Call(NamedTuple):
    """The call of `view`, `reshape` or `flatten` at a site, in a method of the module there."""

    site: Site
    owner: nn.Module
    name: str
    function: Any
    text: str  # of the whole file
    node: ast.Call

    @staticmethod
    def at(model: nn.Module, site: Site) -> _Call | None:
        if site.source is None:
            return None
        owner, (file, line) = model.get_submodule(site.module), site.source
        methods = {n: f for kind in type(owner).__mro__[::-1] for n, f in vars(kind).items()}
        text = "".join(linecache.getlines(file))
        holders = [
            (name, function)
            for name, function in methods.items()
            if isinstance(function, FunctionType) and function.__code__.co_filename == file
            if any(line == number for _, _, number in function.__code__.co_lines())
        ]
        is_known = holders and site.op in names_with(Role.RESHAPE, Role.FLATTEN)
        calls = [
            node
            for node in (ast.walk(ast.parse(text)) if is_known else ())
            if isinstance(node, ast.Call) and getattr(node.func, "attr", "") == site.op
            if node.lineno <= line <= (node.end_lineno or 0)
        ]
        return _Call(site, owner, *holders[0], text, calls[0]) if len(calls) == 1 else None

    @property
    def tensor(self) -> str:
        assert isinstance(self.node.func, ast.Attribute)
        receiver = self.node.func.value
        if ast.unparse(receiver) == "torch" and self.node.args:
            receiver = self.node.args[0]
        text = ast.unparse(receiver)
        return text if isinstance(receiver, ast.Name | ast.Call | ast.Attribute) else f"({text})"

    def rewrite(self, model: nn.Module, node: ast.expr, new: str) -> str:
        """Give `model` a method with `new` in place of `node`, and return the changed line."""
        lines, first, last = self.text.split("\n"), node.lineno - 1, (node.end_lineno or 0) - 1
        before = lines[first].encode()[: node.col_offset].decode()  # the offsets count bytes
        line = before + new + lines[last].encode()[node.end_col_offset :].decode()
        lines[first : last + 1] = [line]
        old = self.function
        module = compile("\n".join(lines), old.__code__.co_filename, "exec", dont_inherit=True)
        place = old.__code__.co_qualname, old.__code__.co_firstlineno
        code = next(c for c in _codes(module) if (c.co_qualname, c.co_firstlineno) == place)
        cells = dict(zip(old.__code__.co_freevars, old.__closure__ or (), strict=True))
        closure = tuple(cells[name] for name in code.co_freevars)
        function = FunctionType(code, old.__globals__, self.name, old.__defaults__, closure)
        function.__kwdefaults__ = old.__kwdefaults__
        owner = model.get_submodule(self.site.module)
        vars(owner)[self.name] = MethodType(function, owner)
        assert self.site.source is not None
        return f"{self.site.source._replace(line=first + 1)} becomes: {line.strip()}"


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)
