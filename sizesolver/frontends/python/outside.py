"""State that the copy of a model shares with the caller: globals, classes, closures and caches.

Each is saved before code that can reach it runs, and put back when the pass ends.
"""

from __future__ import annotations

import gc
import logging
import os
import sys
import threading
from collections import deque
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache, partial
from itertools import islice, pairwise, repeat
from operator import is_
from types import (
    CellType,
    CodeType,
    FrameType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple

import numpy as np
import torch

from sizesolver.frontends.python import code_flow, draws, frames
from sizesolver.frontends.python.hollow import Hollow
from sizesolver.frontends.python.numbers import Real, Size
from sizesolver.frontends.python.text import SizeText
from sizesolver.ir.tensor import ShapeTensor

IMMUTABLE = {type(None), bool, int, float, str, bytes, torch.dtype, torch.device, torch.Size}
LRU_CACHE = type(lru_cache(len))

_SYMBOLIC = {Size, Real, SizeText, ShapeTensor, Hollow, draws.Drawn}
_GROWING_LIST = f"{__package__}.growing_list"  # by name, as that module builds on this one
_HOLDING_MODULES = ("types", "argparse", "collections", "weakref", "torch")
_ADDING = {"append", "add", "extend"}
_SHARED_WIDELY = (type, ModuleType, FunctionType, FrameType, torch.nn.Module, logging.Logger)
_DEEPEST = 8
_MOST_RESULTS = 64
_MOST_ITEMS = 100_000
_LARGEST_ARRAY = 2**24  # bytes
_MOST_GROWTHS = 4  # passes that add to one `Outside`; it keeps alive whatever they made
_ABSENT = object()

_spare: ContextVar[list[Outside]] = ContextVar("sizesolver_spare_outside")


class Holder:
    """A list, set or deque; the subclasses hold their contents in other ways."""

    def __init__(self, owner: Any, names: Iterable[str] = ()) -> None:
        self.owner, self.names = owner, tuple(names)
        self.only_added_to = True  # as far as the code that ran shows: then it is a log
        self.saved = self.read()

    def read(self) -> list[Any]:
        return list(self.owner)

    def write(self, contents: list[Any]) -> None:
        self.owner.clear()
        (self.owner.update if isinstance(self.owner, set) else self.owner.extend)(contents)

    def changed(self) -> bool:
        now = self.read()
        return len(now) != len(self.saved) or not all(map(is_, now, self.saved))

    def is_as_saved(self) -> bool:
        return not self.changed()

    def restore(self) -> None:
        drops_items = isinstance(self.owner, deque) and self.owner.maxlen is not None
        if type(self) is not Holder or not self.only_added_to or drops_items:
            self.write(self.saved)
            return
        saved = set(map(id, self.saved))
        for place, item in reversed(list(enumerate(self.read()))):
            if id(item) not in saved and holds_symbols(item):
                if isinstance(self.owner, set):
                    self.write(self.saved)
                else:
                    del self.owner[place]


class _Items(Holder):
    def read(self) -> list[Any]:
        return [*dict.keys(self.owner), *dict.values(self.owner)]

    def write(self, contents: list[Any]) -> None:
        count = len(contents) // 2
        saved = dict(zip(contents[:count], contents[count:], strict=True))
        keys = list(dict.keys(self.owner))  # at one go, as another thread may be adding some
        if any(map(holds_symbols, keys)):  # such a key cannot be looked up now
            self.owner.clear()
            keys.clear()
        for key in keys:
            if key not in saved:
                del self.owner[key]
        for key, value in saved.items():
            if dict.get(self.owner, key, _ABSENT) is not value:
                self.owner[key] = value


class _Attributes(Holder):
    """Some of a module's globals, an object's slots, or a cell's `cell_contents`."""

    def read(self) -> list[Any]:
        if type(self.owner) is dict:
            return list(map(self.owner.get, self.names, repeat(_ABSENT)))
        return [_slot(self.owner, name) for name in self.names]

    def write(self, contents: list[Any]) -> None:
        plain = type(self.owner) is dict
        for name, now, saved in zip(self.names, self.read(), contents, strict=True):
            if saved is _ABSENT and now is not saved:
                (dict.__delitem__ if plain else object.__delattr__)(self.owner, name)
            elif now is not saved:
                (dict.__setitem__ if plain else object.__setattr__)(self.owner, name, saved)


def _slot(owner: Any, name: str) -> Any:
    try:
        return object.__getattribute__(owner, name)
    except (AttributeError, ValueError):
        return _ABSENT


class _Class(Holder):
    def read(self) -> list[Any]:
        return [*vars(self.owner), *vars(self.owner).values()]

    def write(self, contents: list[Any]) -> None:
        count = len(contents) // 2
        saved = dict(zip(contents[:count], contents[count:], strict=True))
        for name in vars(self.owner).keys() - saved:
            type.__delattr__(self.owner, name)
        for name, value in saved.items():
            if vars(self.owner).get(name, _ABSENT) is not value:
                type.__setattr__(self.owner, name, value)


class _Array(Holder):
    def read(self) -> list[Any]:
        return [self.owner.tobytes()]

    def changed(self) -> bool:
        return self.read() != self.saved

    def write(self, contents: list[Any]) -> None:
        self.owner[...] = np.frombuffer(contents[0], self.owner.dtype).reshape(self.owner.shape)


class _Environment(Holder):
    def read(self) -> list[Any]:
        return [dict(self.owner)]

    def changed(self) -> bool:
        return self.read() != self.saved

    def write(self, contents: list[Any]) -> None:
        for name in self.owner.keys() - contents[0]:
            del self.owner[name]
        self.owner.update(contents[0])


class _Memo(Holder):
    """An `lru_cache`. Real entries do no harm, and no single entry can be taken out."""

    def read(self) -> list[Any]:
        return [self.owner.cache_info().misses]

    def is_as_saved(self) -> bool:
        return self.read() == self.saved

    def changed(self) -> bool:
        if self.is_as_saved():
            return False
        # A result that is a container may since have been filled for one size.
        results = _results_in(self.owner) if self.saved == [0] else []
        return holds_symbols(self.owner) or any(type(r) in (dict, list, set) for r in results)

    def restore(self) -> None:
        self.owner.cache_clear()


def _results_in(cache: Any) -> list[Any]:
    """What an `lru_cache` holds: its keys and results, and then its own table of them."""
    held = gc.get_referents(cache)
    place = next(place for place, part in enumerate(held) if part is cache.__wrapped__)
    *entries, table = held[:place]
    return [*entries, *table, *table.values()] if len(table) <= _MOST_RESULTS else []


def holds_symbols(value: Any) -> bool:
    waiting, seen = [value], set[int]()
    while waiting and len(seen) < _MOST_ITEMS:
        kind = type(part := waiting.pop())
        if kind in _SYMBOLIC or (issubclass(kind, list) and kind.__module__ == _GROWING_LIST):
            return True
        if kind not in IMMUTABLE and id(part) not in seen and not issubclass(kind, _SHARED_WIDELY):
            seen.add(id(part))
            waiting += gc.get_referents(part)
    return False


@contextmanager
def passes_in_a_row() -> Iterator[None]:
    """While none of the caller's own code runs between passes, they can share what they save."""
    token = _spare.set([])
    try:
        yield
    finally:
        _spare.reset(token)


class Outside:
    """What one pass has saved. `generators` are those that the model may draw from."""

    def __init__(self, copies: Container[int]) -> None:
        self.generators: list[Any] = []
        self._copies = copies  # the ids of objects that are thrown away afterwards
        self._holders: dict[Any, Holder] = {}
        self._reached: dict[int, tuple[Any, list[Holder]]] = {}
        self._growths = 0
        self._is_complete = True  # all that the saved contents reach is saved too

    @staticmethod
    @contextmanager
    def for_pass(copies: Container[int]) -> Iterator[Outside]:
        """Restores on exit. Finding all that a large library can reach takes longer than a pass."""
        spare = _spare.get([])
        outside = spare.pop() if spare else Outside(copies)
        if not all(holder.is_as_saved() for holder in outside._holders.values()):
            outside = Outside(copies)
        outside._copies, size = copies, len(outside._reached)
        try:
            yield outside
        finally:
            outside.restore()
        outside._growths += len(outside._reached) > size
        if outside._is_complete and outside._growths <= _MOST_GROWTHS:
            spare[:] = [outside]

    def note_code(self, code: CodeType, names: dict[str, Any]) -> list[Holder]:
        """Save what `code` can reach from its globals, `names`; returns what holds that."""
        loaded, stored, imported = _names_in(code)
        holders = self._hold(_Attributes, names, stored) if stored else []
        holders += self._hold(_Environment, os.environ) if "environ" in code.co_names else []
        for name in loaded:
            value = names.get(name)
            holders += self._reach(value, code.co_names, 0, is_log=_is_log(value, name, code))
        package = names.get("__package__")
        for name in imported:
            for module in filter(
                None, map(sys.modules.get, (name, f"{package}.{name}".strip(".")))
            ):
                holders += self._reach(module, code.co_names, 0)
        return holders

    def note(self, value: Any) -> list[Holder]:
        return self._reach(value, (), 0)

    def has_met(self, value: Any) -> bool:
        """As a part of the model's copy, or of what its code can reach."""
        return id(value) in self._copies or id(value) in self._reached

    def keep(self, table: Any) -> None:
        """Save a dict or set that is about to be given a symbolic key."""
        if not any(map(holds_symbols, dict.keys(table) if isinstance(table, dict) else table)):
            self._is_complete &= id(table) in self._reached
            self._reach(table, (), _DEEPEST - 1)

    def _hold(self, kind: type[Holder], owner: Any, names: tuple[str, ...] = ()) -> list[Holder]:
        key = id(owner), kind, names
        if key not in self._holders:
            self._holders[key] = kind(owner, names)
        return [self._holders[key]]

    def _reach(
        self, value: Any, names: tuple[str, ...], depth: int, *, is_log: bool = False
    ) -> list[Holder]:
        kind = type(value)
        if kind in IMMUTABLE or depth >= _DEEPEST or id(value) in self._copies:
            return []
        if issubclass(kind, ModuleType):  # too much to save but for what the code names
            own = vars(value)
            if not names or depth > 2 or not frames.is_model_file(own.get("__file__") or ""):
                return []
            parts = [self._reach(own.get(name), names, depth + 1) for name in names]
            return self._hold(_Attributes, own, names) + [h for part in parts for h in part]
        if id(value) not in self._reached:
            found: list[Holder] = []
            self._reached[id(value)] = value, found
            found += dict.fromkeys(self._reach_within(value, kind, depth + 1))
        found = self._reached[id(value)][1]
        if found and not is_log:
            found[0].only_added_to = False
        return found

    def _reach_within(self, value: Any, kind: Any, depth: int) -> list[Holder]:
        holders: list[Holder] = []
        parts: Iterable[Any] = ()
        if issubclass(kind, dict | list | set | deque) and len(value) <= _MOST_ITEMS:
            holders = self._hold(_Items if issubclass(kind, dict) else Holder, value)
            parts = holders[0].saved
        elif issubclass(kind, tuple):
            parts = islice(value, _MOST_ITEMS)
        elif kind is FunctionType:
            return self._reach_function(value, depth)
        elif draws.is_source(value):
            self.generators.append(getattr(value, "__self__", value))
        elif kind in (MethodType, staticmethod, classmethod):
            parts = value.__func__, getattr(value, "__self__", None)
        elif kind is partial:
            parts = value.func, value.args, value.keywords
        elif kind is LRU_CACHE:
            holders, parts = self._hold(_Memo, value), [value.__wrapped__, *_results_in(value)]
        elif kind is np.ndarray:
            small = value.nbytes <= _LARGEST_ARRAY and not value.dtype.hasobject
            holders = self._hold(_Array, value) if small else []
        elif issubclass(kind, type):
            if frames.is_model_class(value):
                holders = self._hold(_Class, value)
                parts = [*vars(value).values(), *value.__bases__]
        elif issubclass(kind, threading.local):
            parts = [vars(value)]
        elif frames.is_model_class(kind) or kind.__module__.startswith(_HOLDING_MODULES):
            slots = [name for base in kind.__mro__ for name in _slots_of(base)]
            holders = self._hold(_Attributes, value, tuple(slots)) if slots else []
            parts = [kind, _slot(value, "__dict__"), *(holders[0].saved if slots else ())]
        parts = [part for part in parts if type(part) not in IMMUTABLE]
        return holders + [holder for part in parts for holder in self._reach(part, (), depth)]

    def _reach_function(self, function: FunctionType, depth: int) -> list[Holder]:
        code, holders = function.__code__, []
        is_method = code.co_varnames[:1] == ("self",)  # of which there are many, seldom written to
        attributes = vars(function) if vars(function) or not is_method else None
        own = function.__defaults__, function.__kwdefaults__, attributes
        if (not function.__closure__ and own == (None,) * 3) or not frames.is_model_code(code):
            return []
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if name != "__class__":
                holders += self._hold(_Attributes, cell, ("cell_contents",))
                is_log = _is_log(_content(cell), name, code)
                holders += self._reach(_content(cell), code.co_names, depth, is_log=is_log)
        return holders + [holder for part in own for holder in self._reach(part, (), depth)]

    @contextmanager
    def importing(self) -> Iterator[None]:
        """What an import changes must stay, since it will not run again."""
        untouched = [holder for holder in self._holders.values() if not holder.changed()]
        yield
        for holder in untouched:
            if not holder.is_as_saved():
                holder.saved, self._is_complete = holder.read(), False

    def changed(self) -> list[Holder]:
        return [holder for holder in self._holders.values() if holder.changed()]

    def restore(self) -> None:
        for holder in reversed(self._holders.values()):
            if holder.changed():
                holder.restore()


def _content(cell: CellType) -> Any:
    return _slot(cell, "cell_contents")


def slots_in(value: Any) -> list[Any]:
    return [_slot(value, name) for base in type(value).__mro__ for name in _slots_of(base)]


def _slots_of(kind: type) -> list[str]:
    members = vars(kind).items() if "__slots__" in vars(kind) else ()
    return [name for name, member in members if type(member) is MemberDescriptorType]


class _Names(NamedTuple):
    loaded: tuple[str, ...]  # globals
    stored: tuple[str, ...]
    imported: tuple[str, ...]


@lru_cache(maxsize=4096)
def _names_in(code: CodeType) -> _Names:
    opcodes, names = code_flow.opcodes_of(code), code.co_names
    loaded = {names[n >> 1] for name, n in opcodes if name == "LOAD_GLOBAL"}
    stored = {names[n] for name, n in opcodes if name in ("STORE_GLOBAL", "DELETE_GLOBAL")}
    steps = code_flow.steps_of(code) if "IMPORT_NAME" in dict(opcodes) else ()
    imported = {step.argval for step in steps if step.opname == "IMPORT_NAME"}
    return _Names(tuple(loaded), tuple(stored), tuple(imported))


def _is_log(value: Any, name: str, code: CodeType) -> bool:
    """Whether `code` only adds to this global, or this variable of its closure."""
    if not issubclass(type(value), list | set | deque) or _ADDING.isdisjoint(code.co_names):
        return False
    return all(
        str(then.argval) in _ADDING
        for load, then in pairwise(code_flow.real_steps_of(code))
        if load.opname in ("LOAD_GLOBAL", "LOAD_DEREF") and load.argval == name
    )
