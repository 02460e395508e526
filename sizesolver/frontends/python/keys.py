"""Sizes as keys. A look-up is followed only where the dict or set itself is in view."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable
from types import MappingProxyType, ModuleType
from typing import Any, NamedTuple

from torch import nn

from sizesolver.algebra.logic import Truth, all_of, eq
from sizesolver.frontends.python import disguise
from sizesolver.frontends.python.numbers import Real, Size, from_model
from sizesolver.frontends.python.running import current
from sizesolver.frontends.python.text import SizeText
from sizesolver.ir.tensor import ShapeTensor

TABLES: tuple[type, ...] = (
    dict,
    set,
    frozenset,
    MappingProxyType,
    type({}.keys()),
    type(OrderedDict().keys()),
)
STORES = {"__setitem__", "setdefault", "add"}
KEYED_METHODS = STORES | {
    *("__getitem__", "__delitem__", "__contains__"),
    *("get", "pop", "remove", "discard", "move_to_end"),
}
KEYLESS_METHODS = {"keys", "values", "items", "clear", "popitem"}

_SYMBOLIC = {Size, Real, SizeText}
_PLAIN_LOOK_UPS = (None, nn.Module.__getattr__)
_MISSING = object()


def is_symbolic(key: Any) -> bool:
    kind = type(key)
    return kind in _SYMBOLIC or (issubclass(kind, tuple) and any(map(is_symbolic, key)))


class Table(NamedTuple):
    """Stands in for a dict or set in a subscript, or after `in`."""

    table: Any

    def __getitem__(self, key: Any) -> Any:
        return keyed(self.table, "__getitem__", key)

    def __setitem__(self, key: Any, value: Any) -> None:
        keyed(self.table, "__setitem__", key, value)

    def __delitem__(self, key: Any) -> None:
        keyed(self.table, "__delitem__", key)

    def __contains__(self, key: Any) -> bool:
        return bool(keyed(self.table, "__contains__", key))


def keyed(table: Any, method: str, /, *args: Any, **kwargs: Any) -> Any:
    """Call a method of a dict or set, with the key of its own that equals the one given."""
    run = current()
    call = getattr(table, method, None) or _unsupported(table, method)
    if not args or run.pins_keys or not (is_symbolic(args[0]) or id(table) in run.hashing.caches):
        return call(*args, **kwargs)
    key = _equal_among(list(table), args[0])
    if key is _MISSING:
        key = args[0]
        # Code that stores a key it has just missed keeps a cache. Any other table may be read
        # with plain numbers, out of sight, so it must hold plain numbers.
        if method in STORES and method != "setdefault" and id(table) not in run.hashing.caches:
            return call(_pinned(key), *args[1:], **kwargs)
        run.hashing.caches[id(table)] = table
        if method in STORES and is_symbolic(key):
            run.hashing.storing_symbolic_key(table)
    with run.hashing.freely():
        return call(key, *args[1:], **kwargs)


def unseen(method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a method such as `update`, which compares keys out of sight."""
    current().hashing.is_free()
    return method(*args, **kwargs)


def _unsupported(table: Any, method: str) -> Any:
    raise TypeError(f"{type(table).__name__!r} object has no {method}")


def _pinned(key: Any) -> Any:
    if type(key) in _SYMBOLIC:
        return key.plain() if type(key) is SizeText else key.plain("a size is stored as a key")
    return tuple(map(_pinned, key)) if is_symbolic(key) else key


def _equal_among(keys: Iterable[Any], key: Any) -> Any:
    return next((own for own in keys if current().branch(_equality(key, own))), _MISSING)


def _equality(one: Any, other: Any) -> Truth:
    if isinstance(one, tuple) and isinstance(other, tuple):
        return len(one) == len(other) and all_of(*map(_equality, one, other))
    for text, rest in ((one, other), (other, one)):
        if type(text) is SizeText:
            return text.matching(rest)
    if Size in (type(one), type(other)) and isinstance(one, int) and isinstance(other, int):
        return eq(from_model(one), from_model(other))
    # A tensor is a key by its identity, and has no plain equality.
    return one is other or (not hasattr(one, "__torch_function__") and (one == other) is True)


def by_name(function: Callable[..., Any]) -> Callable[..., Any]:
    """A stand-in for `getattr`, `hasattr` and the like, whose name may be made from sizes."""

    def stand_in(owner: Any, name: Any, *rest: Any) -> Any:
        if type(name) is not SizeText:
            return disguise.by_name(function, owner, name, *rest)
        listed = getattr(type(owner), "__getattr__", None) in _PLAIN_LOOK_UPS
        if function is setattr or not listed or isinstance(owner, ModuleType):
            return function(owner, name.plain(), *rest)
        children = list(owner._modules) if isinstance(owner, nn.Module) else []
        found = _equal_among([*dir(owner), *children], name)  # `dir` leaves out a child named "32"
        return function(owner, "<size>" if found is _MISSING else found, *rest)

    return stand_in


def uncached(cache: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function behind `lru_cache`; a cache need not see what will never come again."""
    given = (*args, *kwargs.values())
    fleeting = is_symbolic(given) or any(type(value) is ShapeTensor for value in given)
    return (cache.__wrapped__ if fleeting else cache)(*args, **kwargs)
