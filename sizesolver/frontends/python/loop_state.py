"""All that one turn of a loop hands on to the next, in a form that can be compared."""

from __future__ import annotations

import gc
import logging
import weakref
from array import array
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator
from functools import partial
from types import (
    BuiltinMethodType,
    FrameType,
    FunctionType,
    MethodType,
    MethodWrapperType,
    ModuleType,
)
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from sizesolver.frontends.python import frames
from sizesolver.frontends.python.numbers import Real, Size
from sizesolver.frontends.python.origins import of_input
from sizesolver.frontends.python.outside import IMMUTABLE, LRU_CACHE, slots_in
from sizesolver.frontends.python.running import current
from sizesolver.frontends.python.sandbox import HOOK, NoHooks
from sizesolver.ir.records import Dims
from sizesolver.ir.tensor import Origin, ShapeTensor, storage_key

_CONTAINERS = (tuple, list, set, frozenset, deque)
_SEEN_ELSEWHERE = (type, ModuleType, logging.Logger)  # `Outside` watches what these hold
_EMPTIABLE = {dict, OrderedDict, NoHooks, *_CONTAINERS}
_BUFFERS = (np.ndarray, np.generic, array, bytearray)
_MOST_OBJECTS = 200_000
_MOST_ELEMENTS = 64
_HELD = object()

Route = Any  # a root's name, or (path, place)


class Held(NamedTuple):
    """A shape-only tensor as it was."""

    tensor: ShapeTensor
    dims: Dims
    form: tuple[Any, ...]
    values: tuple[Any, ...]

    @staticmethod
    def of(tensor: ShapeTensor) -> Held:
        form = len(tensor.dims), tensor.kind, tensor.memory, tensor.from_data, tensor.expanded
        values = tensor.known, tensor.origin or of_input(tensor), tensor.draw, tensor.writes
        return Held(tensor, tensor.dims, (*form, tensor.requires_grad), values)

    def is_same(self, other: Held | None) -> bool:
        return other is not None and self.tensor is other.tensor and self[1:] == other[1:]


class LoopState:
    """`tensors` holds the shape-only tensors that `roots` lead to, and `rest` all else."""

    def __init__(self, roots: dict[Any, Any], apart: Iterable[Any]) -> None:
        self.tensors: dict[Route, Held] = {}
        self.rest: dict[Route, Any] = {}
        self._first_paths: dict[int, Route] = {id(each): id(each) for each in apart}
        self._alive: list[Any] = []  # so that no id is used twice
        with torch._C.DisableTorchFunction():
            waiting = deque(roots.items())
            while waiting:
                waiting += self._note(*waiting.popleft())
                if len(self.rest) > _MOST_OBJECTS:
                    raise current().untraceable("a loop can reach too many objects")

    def _note(self, path: Route, value: Any) -> list[tuple[Route, Any]]:
        """Record `value`, and return the parts of it that are still to be."""
        kind = type(value)
        self._alive.append(value)
        if (plain := _plain(value)) is not _HELD:
            self.rest[path] = plain
        elif not issubclass(kind, tuple) and self._first_paths.setdefault(id(value), path) != path:
            self.rest[path] = "same as", self._first_paths[id(value)]
        elif kind is ShapeTensor:
            self.tensors[path] = Held.of(value)
        elif (parts := _parts_of(value)) is None:
            self.rest[path] = _summary(value)
        else:
            plain = list(map(_plain, parts))
            self.rest[path] = kind, plain
            return [((path, n), part) for n, part in enumerate(parts) if plain[n] is _HELD]
        return []


def _plain(value: Any) -> Any:
    """What stands for a value that needs no record of its own; else `_HELD`."""
    kind = type(value)
    if kind is Size or kind is Real:
        return value.value
    if kind in IMMUTABLE:
        return value
    return kind if kind in _EMPTIABLE and not value else _HELD


def _parts_of(value: Any) -> list[Any] | None:
    kind = type(value)
    if issubclass(kind, type) and _is_local(value):
        return [*value.__bases__, *vars(value), *vars(value).values()]
    if issubclass(kind, (*_SEEN_ELSEWHERE, torch.Tensor, Iterator, *_BUFFERS)):
        return None
    if kind is FunctionType and not frames.is_model_code(value.__code__):
        return None
    own = {name: part for name, part in getattr(value, "__dict__", {}).items() if name != HOOK}
    classes = [kind] if _is_local(kind) else []
    return [*_contents_of(value), *own, *own.values(), *slots_in(value), *classes] or None


def _is_local(kind: type) -> bool:
    """Such a class may have been made in this pass, where `Outside` does not look."""
    return "<locals>" in kind.__qualname__


def _contents_of(value: Any) -> list[Any]:
    """What a built-in type holds apart from attributes."""
    kind = type(value)
    if issubclass(kind, dict):
        return [*dict.keys(value), *dict.values(value)]
    if issubclass(kind, _CONTAINERS):
        base = next(base for base in _CONTAINERS if issubclass(kind, base))
        return [*base.__iter__(value)]
    if kind is FunctionType:
        named = value.__code__.co_names if "copied_from" in vars(value) else ()
        held = [*frames.closure_of(value), *map(value.__globals__.get, named)]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, *held]
    if kind is MethodType:
        return [value.__func__, value.__self__]
    if kind in (BuiltinMethodType, MethodWrapperType):
        return [value.__qualname__, value.__self__]
    if kind is partial:
        return [value.func, value.args, value.keywords]
    if kind is weakref.ref:
        return [value()]
    is_opaque = kind is LRU_CACHE or not (hasattr(value, "__dict__") or kind is FrameType)
    return gc.get_referents(value) if is_opaque else []


def _summary(value: Any) -> Any:
    """Equal in two states only if the value is known to be."""
    if issubclass(type(value), torch.Tensor):
        version = current().isolation.journal.versions[storage_key(value)]
        return id(value), version, current().is_stale(value), _few_elements(value)
    if isinstance(value, _BUFFERS):
        return np.shape(value), np.asarray(value).tobytes()
    if isinstance(value, Iterator):
        return object()  # its place cannot be seen
    return id(value)


def _few_elements(tensor: torch.Tensor) -> str | None:
    """Those of a counter, say. A write through numpy is not seen as it happens."""
    is_plain = type(tensor) in (torch.Tensor, nn.Parameter) and tensor.layout is torch.strided
    if not is_plain or not tensor.is_cpu or tensor.is_quantized or tensor.is_nested:
        return None
    return repr(tensor.tolist()) if tensor.numel() <= _MOST_ELEMENTS else None


def forget_values(tensor: ShapeTensor) -> ShapeTensor:
    """Leave only what is true of it in every turn. The number of turns may decide its values."""
    before = tensor.origin or of_input(tensor)
    tensor.known = tensor.draw = tensor.selected = tensor.exact_layout = None
    tensor.origin = Origin(grows=True, from_floats=before.from_floats, tested=before.tested)
    return tensor
