"""Layer text: `Conv2d(1,6,3), ReLU()` or a printed Sequential. It is parsed, never executed."""

import ast
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from sizesolver.dispatch import private_draws
from sizesolver.errors import InputError
from sizesolver.frontends.loading import layer_spec
from sizesolver.frontends.loading.layer_catalogue import LAYERS, check_argument, name_arguments
from sizesolver.frontends.loading.layer_spec import SIGNS, LayerSpec, Unknown, Value, calculate
from sizesolver.frontends.loading.layer_syntax import TOO_DEEP, layer_expressions
from sizesolver.frontends.loading.pasted import SAVE_THE_CODE
from sizesolver.limits import (
    MAX_LAYERS,
    MAX_NESTING,
    MAX_STACKED_LAYERS,
    MAX_UNUSED_WEIGHT_BYTES,
    MAX_WEIGHT_BYTES,
)
from sizesolver.spelling import did_you_mean, one_line, quoted

# print() shows strings without quotes; these are words, so they cannot name an unknown.
_WORDS: dict[str, Value] = {
    "same": "same",
    "valid": "valid",
    "inf": math.inf,
    "true": True,
    "false": False,
}
_TEXT_ARGUMENTS = ("padding_mode", "mode", "approximate", "nonlinearity", "activation")
_INSTEAD_OF_METHOD = {
    "train": "remove it and pass --train",
    **dict.fromkeys(("to", "half", "double", "bfloat16"), "its weights are float32, so remove it"),
}

_Child = tuple[str | None, LayerSpec]


class LayerError(InputError):
    """An error that already names its layer."""


@contextmanager
def _blaming(kind: str, line: int) -> Iterator[None]:
    try:
        yield
    except LayerError:
        raise
    except Exception as error:  # torch's constructors raise many types for a bad argument
        raise LayerError(f"{kind} on line {line}: {one_line(error)}") from None


def parse_layers(text: str) -> LayerSpec:
    """Read layer text into a tree whose root is a Sequential."""
    layers = _Parser().layers(layer_expressions(text), depth=0)
    is_wrapped = len(layers) == 1 and layers[0][1].kind == "Sequential"
    root = layers[0][1] if is_wrapped else _sequential(layers, line=1)
    if not root.children:
        raise InputError("the layer text has no layers")
    return root


class _Parser:
    """Reads syntax nodes, counting layers so that a repeat is refused before it is expanded."""

    def __init__(self) -> None:
        self.count = 0

    def layers(self, node: ast.expr, depth: int) -> list[_Child]:
        if depth > MAX_NESTING:
            raise InputError(TOO_DEEP)
        depth += 1
        match node:
            case ast.BinOp(ast.Constant(str(name)), ast.MatMult(), layer):
                first, dash, last = name.partition("-")
                if dash and first.isdecimal() and last.isdecimal() and len(name) < 20:
                    found = self._repeated(layer, int(last) - int(first) + 1, depth)
                else:
                    found = [(name, self._layer(layer, depth - 1))]
                return [(label, replace(spec, printed=True)) for label, spec in found]
            case ast.Tuple([ast.Constant(str(name)), layer]):
                return [(name, self._layer(layer, depth))]
            case ast.List(items) | ast.Tuple(items):
                return [child for item in items for child in self.layers(item, depth)]
            case ast.Dict(keys, values) if all(keys):
                pairs = zip(filter(None, keys), values, strict=True)
                return self.layers(ast.List([ast.Tuple(list(pair)) for pair in pairs]), depth)
            case ast.Starred(inner):
                return self.layers(inner, depth)
            case ast.Call(called, [inner], []) if _dotted(called).endswith("OrderedDict"):
                return self.layers(inner, depth)
            case ast.BinOp(ast.Constant(int(times)), ast.Mult(), inner) | ast.BinOp(
                inner, ast.Mult(), ast.Constant(int(times))
            ):
                return self._repeated(inner, times, depth)
        return [(None, self._layer(node, depth - 1))]

    def _repeated(self, node: ast.expr, times: int, depth: int) -> list[_Child]:
        before = self.count
        layers = self.layers(node, depth)
        self._add(max(times - 1, 0) * (self.count - before))
        return layers * times if layers else []

    def _add(self, layers: int) -> None:
        self.count += layers
        if self.count > MAX_LAYERS:
            raise InputError(f"the text has too many layers; the limit is {MAX_LAYERS}")

    def _layer(self, node: ast.expr, depth: int) -> LayerSpec:
        call = node if isinstance(node, ast.Call) else ast.Call(node, [], [])
        kind, line = _kind(call.func), node.lineno
        self._add(1)
        if kind == "Sequential" and not call.keywords:
            layers = [child for item in call.args for child in self.layers(item, depth + 1)]
            return _sequential(layers, line)
        with _blaming(kind, line):
            if kind == "Sequential":
                raise InputError("it takes layers only, not keywords")
            values = [self._value(item, depth) for item in call.args]
            keywords: dict[str, Value] = {}
            for keyword in call.keywords:
                name = keyword.arg or "**"
                if name == "device":
                    continue
                if name in keywords:
                    raise InputError(f"{name} is given twice")
                if name in _TEXT_ARGUMENTS and isinstance(keyword.value, ast.Name):
                    keywords[name] = keyword.value.id
                else:
                    keywords[name] = self._value(keyword.value, depth)
            return LayerSpec(kind, name_arguments(kind, values, keywords), line=line)

    def _value(self, node: ast.expr, depth: int) -> Value:
        if depth > MAX_NESTING:
            raise InputError(TOO_DEEP)
        depth += 1
        match node:
            case ast.Constant(int(number) | float(number)):
                return layer_spec.bounded(number)
            case ast.Constant(str(text)):
                return text
            case ast.Constant(None):
                return None
            case ast.Name(name):
                return _WORDS.get(name, Unknown(name))
            case ast.Tuple(items) | ast.List(items):
                return tuple(self._value(item, depth) for item in items)
            case ast.UnaryOp(ast.USub(), operand):
                return calculate("-", 0, self._value(operand, depth))
            case ast.BinOp(left, op, right) if type(op) in SIGNS:
                operands = self._value(left, depth), self._value(right, depth)
                return calculate(SIGNS[type(op)][0], *operands)
            case ast.Call(called, [sizes], []) if _dotted(called) == "torch.Size":
                return self._value(sizes, depth)
            case ast.Call(called) if _dotted(called).rpartition(".")[2] in LAYERS:
                return self._layer(node, depth)
        raise InputError(f"{_shown(node)} is not a plain value; layer text does not run code")


def _shown(node: ast.expr) -> str:
    try:
        return quoted(ast.unparse(node))
    except (RecursionError, ValueError):
        return "a very long expression"


def _dotted(node: ast.expr) -> str:
    """The text of a name such as `nn.ReLU`; empty for any other expression."""
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    return ".".join([node.id, *reversed(parts)]) if isinstance(node, ast.Name) else ""


def _kind(node: ast.expr) -> str:
    name = _dotted(node)
    kind = name.removeprefix("torch.").removeprefix("nn.")
    if kind in LAYERS:
        return kind
    if not name and isinstance(node, ast.Attribute):
        hint = _INSTEAD_OF_METHOD.get(node.attr, f"remove it, or {SAVE_THE_CODE}")
        raise InputError(f"layer text cannot call .{node.attr} on line {node.end_lineno}; {hint}")
    if not name:
        raise InputError(f"{_shown(node)} on line {node.lineno} is not a layer")
    package, _, last = kind.rpartition(".")
    if kind in ("ModuleList", "ModuleDict"):
        hint = "; it has no forward, so use Sequential for layers that run in order"
    elif last.endswith("DataParallel") or last == "compile":
        hint = "; paste the layers without this wrapper"
    elif package and package not in ("F", "functional"):
        hint = f"; to load it from a module, write {package}:{last}"
    else:
        hint = did_you_mean(last, LAYERS) or "; layer text knows the layers of torch.nn"
    raise InputError(f"unknown layer {quoted(name)} on line {node.lineno}{hint}")


def _sequential(layers: list[_Child], line: int) -> LayerSpec:
    children: dict[str, LayerSpec] = {}
    for index, (given, layer) in enumerate(layers):
        name = given or str(index)
        if name in children:
            raise InputError(f"the layer name {quoted(name)} on line {layer.line} is used twice")
        children[name] = layer
    return LayerSpec("Sequential", children=tuple(children.items()), line=line)


def build_layers(spec: LayerSpec, *, sizes_only: bool = False) -> nn.Module:
    """Construct the layers. Torch's random state is untouched.

    A model whose weights would pass `MAX_WEIGHT_BYTES` stays on the meta device; if it is built for
    its `sizes_only`, so does a far smaller one.
    """
    if missing := layer_spec.unknowns(spec):
        raise InputError(
            f"the layer text has no value for {one_line(', '.join(missing))}; "
            "write numbers, or use `design` to solve for unknowns"
        )
    if _stacked_layers(spec) > MAX_STACKED_LAYERS:
        raise InputError(f"num_layers asks for too many layers; the limit is {MAX_STACKED_LAYERS}")
    most_bytes = MAX_UNUSED_WEIGHT_BYTES if sizes_only else MAX_WEIGHT_BYTES
    with private_draws():
        with torch.device("meta"), _SkipInitialisers():
            outline = _construct(spec)
        tensors = (*outline.parameters(), *outline.buffers())
        weight_bytes = sum(t.nbytes for t in tensors if not nn.parameter.is_lazy(t))
        return outline if weight_bytes > most_bytes else _construct(spec)


class _SkipInitialisers(TorchFunctionMode):
    """Meta tensors hold no values, and their `normal_` costs a second of imports."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__module__", None) == nn.init.__name__:
            return args[0] if args else kwargs["tensor"]
        return func(*args, **kwargs or {})


def _stacked_layers(spec: LayerSpec) -> int:
    """How many layers the constructors would loop over; a stack of stacks multiplies."""
    parts = (*spec.arguments.values(), *(child for _, child in spec.children))
    inner = sum(_stacked_layers(part) for part in parts if isinstance(part, LayerSpec))
    counts = [value for name, value in spec.arguments.items() if name.endswith("_layers")]
    own = sum(max(count, 0) for count in counts if isinstance(count, int))
    return own * max(inner, 1) if own else inner


def _construct(spec: LayerSpec) -> nn.Module:
    with _blaming(spec.kind, spec.line):
        arguments = {}
        for name, value in spec.arguments.items():
            check_argument(spec.kind, name, value)
            arguments[name] = _construct(value) if isinstance(value, LayerSpec) else value
        layer = LAYERS[spec.kind](**arguments)
        for name, child in spec.children:
            layer.add_module(name, _construct(child))
        return layer
