"""Nested dicts, lists, tuples and dataclasses. Torch's pytrees enter only registered types."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

Place = tuple[Any, ...]  # the keys, positions and field names that lead to a value


def parts_of(value: Any) -> dict[Any, Any] | None:
    """By key, position or field name; None for what is no structure."""
    if isinstance(value, Mapping):
        return dict(value.items())
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return dict(enumerate(value)) if isinstance(value, tuple | list) else None


def with_parts(value: Any, parts: dict[Any, Any]) -> Any:
    """A structure of the same type as `value`."""
    if isinstance(value, tuple | list):
        return getattr(value, "_make", type(value))(list(parts.values()))
    if type(value) is dict:
        return parts
    is_mapping = isinstance(value, Mapping)
    made = {} if is_mapping and not hasattr(value, "__setitem__") else copy.copy(value)
    for key, part in parts.items():
        if is_mapping:
            made[key] = part
        else:
            object.__setattr__(made, key, part)  # it may be frozen
    return made


def mapped(
    function: Callable[[Any, Place], Any],
    value: Any,
    is_leaf: Callable[[Any], bool] = lambda _: False,
    place: Place = (),
) -> Any:
    """`value` with each leaf replaced by what `function` makes of it and its place."""
    parts = None if is_leaf(value) else parts_of(value)
    if parts is None:
        return function(value, place)
    made = {key: mapped(function, part, is_leaf, (*place, key)) for key, part in parts.items()}
    return with_parts(value, made)


def value_at(place: Place, arguments: Mapping[Any, Any]) -> Any:
    """None if there is nothing."""
    found = arguments.get(place[0])
    for key in place[1:]:
        found = (parts_of(found) or {}).get(key)
    return found


def replaced(value: Any, place: Place, new: Any) -> Any:
    """A copy of `value` with `new` at `place`."""
    if not place:
        return new
    parts = parts_of(value) or {}
    return with_parts(value, parts | {place[0]: replaced(parts[place[0]], place[1:], new)})
