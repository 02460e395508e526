"""Find the model in a Python module: from the text after the colon, or unaided."""

import ast
import builtins
import enum
import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import torch
from torch import nn

from sizesolver.errors import InputError
from sizesolver.frontends.loading.constructions import recording
from sizesolver.frontends.loading.signatures import required
from sizesolver.spelling import did_you_mean, one_line, quoted

_ALWAYS_KNOWN = {**vars(builtins), "torch": torch, "nn": nn}
_CHECKPOINT_ARGUMENT = re.compile(r"weights(_\w+)?|(?!init_)\w+_weights")
_SETTING_TYPES = (int, float, str, bool, "int", "float", "str", "bool")


def find_model(module: ModuleType, source: str, expression: str) -> object:
    """Evaluate the expression among the module's names; call it if it is a class or a factory."""
    expression = expression.strip() or _only_model(module, source)
    found = _evaluate(module, source, expression)
    if isinstance(found, nn.Module | torch.export.ExportedProgram) or not callable(found):
        return found
    if inspect.isclass(found) or _is_factory(found):
        parameters = signature.parameters.values() if (signature := _signature(found)) else ()
        if needed := [parameter.name for parameter in required(parameters)]:
            example = ", ".join(f"{name}=..." for name in needed)
            raise InputError(f'{expression} needs arguments: "{source}:{expression}({example})"')
        return recording(_without_downloads(found))()
    return found


def _evaluate(module: ModuleType, source: str, expression: str) -> object:
    try:
        tree = ast.parse(expression, mode="eval")
    except SyntaxError as error:
        raise InputError(f"cannot read {quoted(expression)}: {error.msg}") from None
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    local = {node.id for node in names if isinstance(node.ctx, ast.Store)}
    local |= {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
    # Looked up one by one, because some libraries import their names on first use.
    scope = {**_ALWAYS_KNOWN, "__offline__": lambda factory: recording(_without_downloads(factory))}
    for name in (node.id for node in names):
        if hasattr(module, name):
            scope[name] = getattr(module, name)
        elif name not in scope and name not in local:
            raise InputError(f"{source} has no {name}{did_you_mean(name, dir(module))}")
    if isinstance(tree.body, ast.Call):
        tree.body.func = ast.Call(ast.Name("__offline__", ast.Load()), [tree.body.func], [])
    return eval(compile(ast.fix_missing_locations(tree), "<model>", "eval"), scope)


def _signature(function: Callable[..., Any]) -> inspect.Signature | None:
    with suppress(TypeError, ValueError):
        return inspect.signature(function)
    return None


def _is_factory(function: Callable[..., Any]) -> bool:
    """A forward function takes a tensor first; a factory takes nothing, or settings."""
    signature = _signature(function)
    if signature is None or isinstance(getattr(function, "__self__", None), nn.Module):
        return False
    needed, returns = required(signature.parameters.values()), signature.return_annotation
    if inspect.isclass(returns) and issubclass(returns, nn.Module):
        return True
    return not needed or needed[0].annotation in _SETTING_TYPES


def _without_downloads(factory: Callable[..., Any]) -> Callable[..., Any]:
    """Switch off defaults that fetch pretrained weights; what the caller passes still wins."""
    if (signature := _signature(factory)) is None:
        return factory
    offline: dict[str, bool | None] = {}
    for name, parameter in signature.parameters.items():
        default = parameter.default
        if name.startswith("pretrained") and default is True:
            offline[name] = False
        elif _CHECKPOINT_ARGUMENT.fullmatch(name) and isinstance(default, str | enum.Enum):
            offline[name] = None

    @wraps(factory, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind_partial(*args).arguments
        defaults = {name: value for name, value in offline.items() if name not in given}
        return factory(*args, **defaults | kwargs)

    return call if offline else factory


def _only_model(module: ModuleType, source: str) -> str:
    """The name of the file's model: its instance, else the definition that no other one uses."""
    members = vars(module)
    defined = {n: v for n, v in members.items() if isinstance(v, type | FunctionType)}
    own = {name: value for name, value in defined.items() if value.__module__ == module.__name__}
    instances = [
        name
        for name, value in members.items()
        if isinstance(value, nn.Sequential | nn.DataParallel) or type(value) in own.values()
        if isinstance(value, nn.Module) and not _is_loss(type(value))
    ]
    usual = [name for name in ("model", "net") if isinstance(members.get(name), nn.Module)]
    kinds = {name: value for name, value in own.items() if isinstance(value, type)}
    classes = [n for n, kind in kinds.items() if issubclass(kind, nn.Module) and not _is_loss(kind)]
    functions = [name for name in own if name not in (*kinds, "main") and not name.startswith("_")]
    parts = _names_used_by(module, classes)
    candidates = (
        usual
        or [name for name in instances if name not in parts]
        or [name for name in classes if name not in parts]
        or classes
        or functions
    )
    if not candidates:
        raise InputError(f"{source} defines no model; name one, as in {source}:Net")
    if len(candidates) > 1:
        raise InputError(
            f"{source} has several models ({one_line(', '.join(candidates))}); "
            f"name one, as in {source}:{candidates[-1]}"
        )
    return candidates[0]


def _is_loss(kind: type) -> bool:
    return kind.__name__.endswith("Loss")


def _names_used_by(module: ModuleType, classes: list[str]) -> set[str]:
    """What the classes mention, other than themselves: their blocks and base classes."""
    tree = ast.parse(Path(str(module.__file__)).read_bytes())
    return {
        node.id
        for definition in ast.walk(tree)
        if isinstance(definition, ast.ClassDef) and definition.name in classes
        for node in ast.walk(definition)
        if isinstance(node, ast.Name) and node.id != definition.name
    }
