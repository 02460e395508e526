"""The lines of the user's own code that a repair changes, and how they read afterwards."""

from __future__ import annotations

import ast
import inspect
import linecache
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, MethodType
from typing import Any, NamedTuple

from torch import nn

from sizesolver.commands.design.layers import is_torch_layer
from sizesolver.ir.records import Site, Source


class Call(NamedTuple):
    """The call of the op at a site, in a method of the module there."""

    site: Site
    owner: nn.Module
    name: str
    function: Any
    text: str  # of the whole file
    node: ast.Call

    @staticmethod
    def at(model: nn.Module, site: Site) -> Call | None:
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
        calls = [
            node
            for node in (ast.walk(ast.parse(text)) if holders else ())
            if isinstance(node, ast.Call) and getattr(node.func, "attr", "") == site.op
            if node.lineno <= line <= (node.end_lineno or 0)
        ]
        return Call(site, owner, *holders[0], text, calls[0]) if len(calls) == 1 else None

    @property
    def tensor(self) -> str:
        assert isinstance(self.node.func, ast.Attribute)
        receiver = self.node.func.value
        if ast.unparse(receiver) == "torch" and self.node.args:
            receiver = self.node.args[0]
        text = ast.unparse(receiver)
        return text if isinstance(receiver, ast.Name | ast.Call | ast.Attribute) else f"({text})"

    def rewrite(self, model: nn.Module, node: ast.expr | ast.keyword, new: str) -> str:
        """Give `model` a method with `new` in place of `node`, and return the changed line."""
        lines, first, last = self.text.split("\n"), node.lineno - 1, (node.end_lineno or 0) - 1
        lines[first : last + 1] = [line := _replaced(lines, node, new)]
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
        return _edit_text(self.site.source.file, node, line)


def _edit_text(file: str, node: ast.expr | ast.keyword, line: str) -> str:
    end = f"-{node.end_lineno}" * (node.end_lineno != node.lineno)
    return f"{Source(file, node.lineno)}{end} becomes: {line.strip()}"


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _replaced(lines: list[str], node: ast.expr | ast.keyword, new: str) -> str:
    before = lines[node.lineno - 1].encode()[: node.col_offset]  # the offsets count bytes
    after = lines[(node.end_lineno or 0) - 1].encode()[node.end_col_offset :]
    return before.decode() + new + after.decode()


def construction_line(model: nn.Module, path: str, setting: str, value: object) -> str | None:
    """The line of an `__init__` that gives the module at `path` this setting, with `value` in it.

    None unless one line of the user's serves it alone.
    """
    module, inner = model.get_submodule(path), list[str]()
    while path and is_torch_layer(model.get_submodule(path)):
        path, _, name = path.rpartition(".")
        inner.insert(0, name)
    kind = type(model.get_submodule(path))
    code = getattr(inspect.unwrap(kind.__init__), "__code__", None)
    is_only_one = sum(type(each) is kind for each in model.modules()) == 1
    if code is None or not is_only_one or _is_a_library(kind, code.co_filename):
        return None
    lines = "".join(linecache.getlines(code.co_filename)).split("\n")
    numbers = {number for _, _, number in code.co_lines()}
    assigned = [
        node.value
        for node in ast.walk(ast.parse("\n".join(lines)))
        if isinstance(node, ast.Assign) and node.lineno in numbers
        if ast.unparse(node.targets[0]) == f"self.{inner[0] if inner else setting}"
    ]
    node = assigned[0] if len(assigned) == 1 else None
    for name in inner[1:]:
        node = _child(node, name)
    if (node := _argument(node, module, setting) if inner else node) is None:
        return None
    return _edit_text(code.co_filename, node, _replaced(lines, node, str(value)))


def _is_a_library(kind: type, file: str) -> bool:
    is_example = kind.__module__.startswith("sizesolver.")
    return not is_example and not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)


def _argument(node: ast.expr | None, layer: nn.Module, keyword: str) -> ast.expr | None:
    if not isinstance(node, ast.Call) or _callee(node) != type(layer).__name__:
        return None
    if any(isinstance(argument, ast.Starred) for argument in node.args):
        return None
    names = inspect.signature(type(layer)).parameters
    given = dict(zip(names, node.args, strict=False))
    given |= {word.arg: word.value for word in node.keywords if word.arg}
    # The layer may have been swapped for another since, as a head is for fine-tuning.
    if any(_differs(given[name], vars(layer).get(name)) for name in given):
        return None
    return given.get(keyword)


def _differs(node: ast.expr, value: object) -> bool:
    """Whether this is a number, or a product of numbers, other than `value`."""
    written = _number(node)
    return type(value) is int and written is not None and written != value


def _number(node: ast.expr) -> int | None:
    match node:
        case ast.Constant(value=int(number)):
            return number
        case ast.BinOp(left=left, op=ast.Mult(), right=right):
            one, other = _number(left), _number(right)
            return one and other and one * other
    return None


def _child(node: ast.expr | None, name: str) -> ast.expr | None:
    """Of a `Sequential` whose layers are written out."""
    if not isinstance(node, ast.Call) or _callee(node) != "Sequential" or not name.isdigit():
        return None
    is_plain = not any(isinstance(argument, ast.Starred) for argument in node.args)
    return node.args[int(name)] if is_plain and int(name) < len(node.args) else None


def _callee(node: ast.Call) -> str:
    return ast.unparse(node.func).rpartition(".")[2]
