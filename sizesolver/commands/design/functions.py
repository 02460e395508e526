"""A bound method or a plain function as a module, so that a copy of it can be changed."""

from types import CellType, FunctionType, MethodType
from typing import Any

from torch import nn

from sizesolver.errors import InputError
from sizesolver.frontends.python.frames import closure_of


def as_module(function: Any) -> nn.Module:
    """A method's module keeps its paths; a function's modules go by the names that it uses."""
    if isinstance(owner := getattr(function, "__self__", None), nn.Module):
        made = object.__new__(type(owner))
        vars(made).update(vars(owner), forward=MethodType(function.__func__, made))
        return made
    if isinstance(function, FunctionType) and (made := _Function(function))._modules:
        return made
    raise InputError(
        f"design changes a module's layers, but {getattr(function, '__name__', 'the model')} names "
        "no module"
    )


class _Function(nn.Module):
    def __init__(self, function: FunctionType) -> None:
        super().__init__()
        self._function = function
        code = function.__code__
        named = {name: function.__globals__.get(name) for name in code.co_names}
        named |= zip(code.co_freevars, closure_of(function), strict=True)
        self._modules.update({n: m for n, m in named.items() if isinstance(m, nn.Module)})
        self.training = any(module.training for module in self.children())

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        function, modules = self._function, self._modules
        names = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        cells = tuple(CellType(modules[name]) if name in modules else cell for name, cell in names)
        scope = function.__globals__ | modules
        made = FunctionType(function.__code__, scope, None, function.__defaults__, cells)
        made.__kwdefaults__ = function.__kwdefaults__
        vars(made)["copied_from"] = getattr(function, "copied_from", function)
        return made(*args, **kwargs)
