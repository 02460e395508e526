"""A throwaway copy of a model that shares its weights, so that `forward` cannot change it."""

from __future__ import annotations

import copy
import math
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import islice
from types import CellType, FunctionType, MethodType
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.utils.weight_norm import WeightNorm

from sizesolver.frontends.exported.modules import is_exported
from sizesolver.frontends.exported.program import Program
from sizesolver.frontends.python import iterators
from sizesolver.frontends.python.frames import closure_of, is_model_code
from sizesolver.frontends.python.outside import IMMUTABLE

Interceptor = Callable[..., Any]  # called with (module, path, *args, **kwargs) for each module call

_DICTS = (dict, OrderedDict, defaultdict)
_SEQUENCES = (list, tuple, set, deque)
_CONTAINERS = (*_DICTS, list)
_LONGEST_CONTAINER = 100_000
_DEEPEST_OBJECT = 2
LARGEST_WEIGHT_BYTES = 2**32
BOOKKEEPING = frozenset(vars(nn.Module())) - {"training"}
HOOK_DICTS = tuple(name for name in vars(nn.Module()) if "hooks" in name)
_CHILDREN, _CHILDREN_AND_HOOKS = {"_modules"}, {"_modules", *HOOK_DICTS}
HOOK = "_compiled_call_impl"  # nn.Module.__call__ defers to this attribute when it is set


class Sandbox:
    """One copy. `on_cpu` keeps the CPU twins of other devices' tensors; without it, none move.

    With `on_hook`, modules share one empty table of hooks, and that is called in place of a write.
    """

    def __init__(
        self,
        model: Any,
        on_cpu: dict[int, torch.Tensor] | None,
        intercept: Interceptor,
        values: Any = (),
        on_hook: Callable[[], None] | None = None,
    ) -> None:
        self._may_hook = on_hook is None
        self._no_hooks = dict.fromkeys(HOOK_DICTS, NoHooks(on_hook))
        self._on_cpu = on_cpu
        self._intercept = intercept
        self._copies: dict[int, Any] = {}
        self._kept: list[Any] = []
        self._originals: dict[int, nn.Module] = {}
        self._recomputed: set[int] = set()  # weights that each call makes anew before using them
        self.modules: dict[str, nn.Module] = {}
        self.tensors: list[torch.Tensor] = []  # shared with the caller
        self.shared: dict[int, Any] = {}  # other things that are, with the classes of the copies
        self.registered: list[nn.Module] = []  # the modules that `train()` would reach
        self._within_module = False
        self._container_cells: list[CellType] = []
        self.model = self._copy(model, "", 0)
        self._within_module = True
        self.values = self._copy(values, "argument", 0)  # the call's plain ones
        for cell in self._container_cells:  # only now is it known which are part of the model
            cell.cell_contents = self._copies.get(id(cell.cell_contents), cell.cell_contents)

    def _copy(self, value: Any, path: str, depth: int) -> Any:
        kind = type(value)
        if kind in IMMUTABLE:
            return value
        if id(value) in self._copies:
            return self._copies[id(value)]
        if issubclass(kind, nn.Module):
            return self._copy_module(value, path)
        made: Any
        if issubclass(kind, torch.Tensor):
            made = self._copy_tensor(value)
        elif kind in _DICTS and len(value) <= _LONGEST_CONTAINER:
            made = self._copies[id(value)] = value.copy()
            self._fill(made, path, depth)
        elif kind in _SEQUENCES and len(value) <= _LONGEST_CONTAINER:
            self._copies[id(value)] = value  # in case it holds itself
            made = kind([self._copy(item, path, depth) for item in value])
            if kind is deque:
                made = deque(made, value.maxlen)
        elif kind is MethodType:
            made = MethodType(value.__func__, self._copy(value.__self__, path, depth))
        elif kind is partial:
            function, args, keywords = self._copy((value.func, value.args, value.keywords), path, 0)
            made = partial(function, *args, **keywords)
        elif kind is weakref.ref and type(value()) is OrderedDict:  # in a handle to a hook
            made = weakref.ref(self._copy(value(), path, depth))
        elif kind is FunctionType:
            made = self._copy_function(value, path)
            self.shared[id(made)] = made
        elif iterators.is_built_in(kind):
            made = iterators.twin_of(value, path, lambda part: self._copy(part, path, depth))
        elif depth < _DEEPEST_OBJECT and _is_plain_object(value):
            made = self._copies[id(value)] = object.__new__(kind)
            vars(made).update(vars(value))
            self._fill(vars(made), path, depth + 1)
            self.shared[id(kind)] = kind
        else:
            return self.shared.setdefault(id(value), value)
        self._copies[id(value)] = made
        self._kept.append(value)  # so that its id is not reused
        return made

    def _fill(self, mapping: dict[Any, Any], path: str, depth: int) -> None:
        for key, item in mapping.items():
            kind = type(item)
            if (kind is nn.Parameter or kind is torch.Tensor) and item.is_cpu and not vars(item):
                self.tensors.append(item)  # most of what a model holds, so without a call
            elif kind not in IMMUTABLE:
                mapping[key] = self._copy(item, path, depth)

    def _copy_module(self, module: nn.Module, path: str) -> nn.Module:
        state = vars(module)
        if isinstance(module, torch.jit.ScriptModule):
            with torch.no_grad():
                return self._copies.setdefault(id(module), copy.deepcopy(module).cpu())
        if is_exported(module):
            return self._copies.setdefault(id(module), self._copy_module(Program(module), path))
        if "_orig_mod" in state["_modules"]:  # torch.compile's wrapper
            return self._copy(module._orig_mod, path, 0)  # type: ignore[no-any-return]
        made = self._copies[id(module)] = object.__new__(type(module))
        self._originals[id(made)] = module
        self.modules.setdefault(path, made)
        self.shared[id(type(module))] = type(module)
        if not self._within_module:
            self.registered.append(made)
        own = vars(made)
        own.update(state)
        prefix = f"{path}." if path else ""
        children = own["_modules"] = self._copies[id(state["_modules"])] = state["_modules"].copy()
        for name, child in children.items():
            children[name] = self._copy(child, prefix + name, 0)
        within, self._within_module = self._within_module, True
        is_hooked = self._may_hook or any(map(state.get, HOOK_DICTS))
        skipped = _CHILDREN if is_hooked else _CHILDREN_AND_HOOKS
        own.update({} if is_hooked else self._no_hooks)
        for name, value in state.items():
            if (kind := type(value)) in IMMUTABLE or name in skipped:
                continue
            if name in BOOKKEEPING and not value and kind is not defaultdict:
                own[name] = kind()
            elif kind is not tuple or not IMMUTABLE.issuperset(map(type, value)):
                own[name] = self._copy(value, prefix + name, 0)
        self._within_module = within
        if module.training and type(own["_buffers"].get("running_mean")) is torch.Tensor:
            for name, buffer in own["_buffers"].items():  # every call writes to these
                if buffer is not None:
                    own["_buffers"][name] = self._copies[id(state["_buffers"][name])] = (
                        buffer.clone()
                    )
        for hook in state["_forward_pre_hooks"].values():
            if type(hook) is WeightNorm and hook.name in state:
                self._recomputed.add(id(state[hook.name]))
        own[HOOK] = partial(self._intercept, made, path)
        return made

    def _copy_tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        if type(tensor) not in (nn.Parameter, torch.Tensor) and nn.parameter.is_lazy(tensor):
            kind: Any = _LazyBuffer if type(tensor) is nn.UninitializedBuffer else type(tensor)
            return kind(requires_grad=tensor.requires_grad, dtype=tensor.data.dtype)
        if tensor.is_cpu or self._on_cpu is None:
            if vars(tensor):
                self.shared[id(tensor)] = tensor
            self.tensors.append(tensor)
            return tensor
        if id(tensor) not in self._on_cpu:
            twin = (
                untouched_zeros(tensor.shape, tensor.dtype)
                if tensor.is_meta
                else tensor.detach().cpu()
            )
            is_parameter = isinstance(tensor, nn.Parameter)
            self._on_cpu[id(tensor)] = (
                nn.Parameter(twin, tensor.requires_grad) if is_parameter else twin
            )
        self.tensors.append(self._on_cpu[id(tensor)])
        return self._on_cpu[id(tensor)]

    def _copy_function(self, function: FunctionType, path: str) -> FunctionType:
        """A function that reaches modules, or their lists and dicts, gets the copies instead."""
        self._copies[id(function)] = function
        names = function.__globals__
        used = [name for name in function.__code__.co_names if _holds_modules(names.get(name))]
        contents = closure_of(function)
        if not used and not any(_holds_modules(c) or type(c) in _CONTAINERS for c in contents):
            return function
        cells = list(function.__closure__ or ())
        for index, content in enumerate(contents):
            if _holds_modules(content):
                cells[index] = CellType(self._copy(content, path, 0))
            elif type(content) in _CONTAINERS:
                cells[index] = CellType(content)
                self._container_cells.append(cells[index])
        if used:
            names = names | {name: self._copy(names[name], path, 0) for name in used}
        made = FunctionType(function.__code__, names, None, function.__defaults__, tuple(cells))
        made.__kwdefaults__ = function.__kwdefaults__
        vars(made).update(vars(function), copied_from=function)
        return made

    def copy_ids(self) -> set[int]:
        made = {id(copy) for original, copy in self._copies.items() if id(copy) != original}
        return made - self.shared.keys()

    def close(self) -> None:
        """End the interception. Without its cycles, the copy is freed at once."""
        for original in self._originals.values():
            vars(self._copies[id(original)]).pop(HOOK, None)
        del self._intercept

    def has_module(self, value: Any) -> bool:
        return id(value) in self._originals

    def is_unchanged(self, module: nn.Module) -> bool:
        """Whether calling a copied module has left no mark on it or on anything that it holds."""
        return self._same(self._originals[id(module)], module, set())

    def _same(self, original: Any, made: Any, seen: set[int]) -> bool:
        if original is made or id(made) in seen or id(original) in self._recomputed:
            return True
        kind = type(original)
        if kind is not type(made):
            return type(made) is NoHooks
        if kind in IMMUTABLE or kind is set:
            return bool(original == made)
        seen.add(id(made))
        if kind in _DICTS:
            return len(original) == len(made) and all(
                key in made and self._same(item, made[key], seen) for key, item in original.items()
            )
        if kind in _SEQUENCES:
            pairs = zip(original, made, strict=False)
            return len(original) == len(made) and all(self._same(a, b, seen) for a, b in pairs)
        if isinstance(original, torch.Tensor):
            return self._copies.get(id(original)) is made
        if kind in (FunctionType, MethodType, partial, weakref.ref) or iterators.is_built_in(kind):
            return False  # what it writes to cannot be compared
        own, before = vars(made), vars(original)
        return own.keys() ^ before.keys() <= {HOOK} and all(
            name == HOOK or self._same(value, own[name], seen)
            for name, value in before.items()
            if value is not own.get(name) and type(own.get(name)) is not NoHooks
        )


class NoHooks(OrderedDict[Any, Any]):
    """Eleven tables for each module would be most of what a copy allocates."""

    def __init__(self, on_write: Callable[[], None] | None = None) -> None:
        super().__init__()
        self._on_write = on_write

    def __setitem__(self, key: Any, value: Any) -> None:
        if self._on_write is not None:
            self._on_write()
        super().__setitem__(key, value)

    def __reduce__(self) -> Any:
        return OrderedDict, ()


class _LazyBuffer(nn.UninitializedBuffer):
    """Under a dispatch mode, older releases of torch cannot make a tensor of a subclass."""

    @classmethod
    def __torch_function__(cls, *args: Any, **kwargs: Any) -> Any:
        with torch._C._DisableTorchDispatch():
            return super().__torch_function__(*args, **kwargs)


def _is_plain_object(value: Any) -> bool:
    kind: Any = type(value)
    return (
        kind.__new__ is object.__new__
        and kind.__dictoffset__ != 0
        and bool(object.__getattribute__(value, "__dict__"))
        and not hasattr(kind, "__del__")
        and not any(getattr(base, "__slots__", None) for base in kind.__mro__)
        and kind.__module__ != "logging"
    )


def _holds_modules(value: Any, reach: int = 4) -> bool:
    """Whether a module lies within `reach` steps, as in `lambda x: pipeline.predict(x)`."""
    kind = type(value)
    if kind in IMMUTABLE or issubclass(kind, nn.Module) or not reach:
        return issubclass(kind, nn.Module)
    held: Iterable[Any] = ()
    if kind in _DICTS or kind in _SEQUENCES:
        held = islice(value.values() if kind in _DICTS else value, 8)
    elif kind is MethodType:
        held = [value.__self__]
    elif kind is partial:
        held = [value.func, *value.args, *value.keywords.values()]
    elif kind is FunctionType:
        names = value.__code__.co_names if is_model_code(value.__code__) else ()
        held = [*closure_of(value), *map(value.__globals__.get, names)]
    elif _is_plain_object(value):
        held = vars(value).values()
    return any(_holds_modules(item, reach - 1) for item in held)


def untouched_zeros(sizes: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    """Zeros that take no memory until written: numpy asks the system for cleared pages."""
    size = math.prod(sizes) * dtype.itemsize
    if not 0 < size <= LARGEST_WEIGHT_BYTES:
        return torch.zeros((), dtype=dtype).expand(sizes)
    return torch.from_numpy(np.zeros(size, np.uint8)).view(dtype).view(sizes)
