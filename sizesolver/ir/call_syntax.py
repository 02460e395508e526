"""Reading a call as people write it: shapes, tensors, plain values, and structures of these."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Number
from typing import Any

from sizesolver.errors import InputError
from sizesolver.ir.call import Arguments, InputSpec, Slot, Unknown, Value, arguments_of, size_names
from sizesolver.ir.shape_text import parse_place, parse_shape
from sizesolver.ir.structures import Place, mapped, parts_of
from sizesolver.limits import MAX_NESTING, MAX_SIZE_NAMES
from sizesolver.spelling import quoted

_WORDS = {"true": True, "false": False, "none": None}


class _Keyed(dict[Any, Any]):
    """A dict or list that is being put together from places such as `clips[0]`."""


def parse_call(
    args: Sequence[object], kwargs: Mapping[str, object] | None = None
) -> tuple[InputSpec, ...]:
    """The inputs of one call, tensors first. Each knows its place, and the call's structure."""
    if args and not kwargs and all(isinstance(a, InputSpec) and a.arguments for a in args):
        return tuple(args)  # type: ignore[arg-type]
    if not isinstance(kwargs, Mapping | None) or not all(isinstance(k, str) for k in kwargs or ()):
        raise InputError(f"kwargs is a dict of the call's keyword arguments, not {quoted(kwargs)}")
    given = _Keyed()
    for arg in args:
        spec = parse_shape(arg) if isinstance(arg, str | InputSpec) else None
        if spec is not None and spec.keyword:
            _put(given, spec.place or (spec.keyword,), spec)
        else:
            given[sum(isinstance(key, int) for key in given)] = arg if spec is None else spec
    for keyword, arg in (kwargs or {}).items():
        _put(given, parse_place(keyword), arg)
    return _inputs_of({key: _finished(part, str(key)) for key, part in given.items()})


def _inputs_of(given: dict[Any, Any]) -> tuple[InputSpec, ...]:
    found: dict[Place, InputSpec] = {}

    def read(leaf: Any, place: Place) -> Any:
        if isinstance(leaf, Unknown):
            found[place] = InputSpec(parse_shape([leaf.name]).dims, is_number=True)
        elif is_shape(leaf):
            found[place] = parse_shape(leaf)
        return leaf

    def slot(leaf: Any, place: Place) -> Slot:
        if place in found:
            return Slot(places.index(place), is_input=True)
        values.append(leaf.value if isinstance(leaf, Value) else leaf)
        return Slot(len(values) - 1, is_input=False)

    _refuse_depth(given)
    mapped(read, given, _is_leaf)
    places, values = sorted(found, key=lambda place: found[place].is_number), list[Any]()
    arguments = Arguments(mapped(slot, given, _is_leaf), tuple(values))
    if given and not found:
        raise InputError("give one shape per input, as text such as '1,3,H,W', a tuple or a tensor")
    specs = tuple(
        replace(
            found[place],
            keyword=place[0] if isinstance(place[0], str) else None,
            place=place,
            arguments=arguments,
        )
        for place in places
    )
    check_names(specs)
    return specs


def _refuse_depth(value: Any, depth: int = 0) -> None:
    if depth > MAX_NESTING:
        raise InputError(f"an argument is nested over {MAX_NESTING} deep; pass it as Value(...)")
    for part in [] if _is_leaf(value) else (parts_of(value) or {}).values():
        _refuse_depth(part, depth + 1)


def check_names(specs: Sequence[InputSpec]) -> None:
    names = size_names(specs)
    if len(names) > MAX_SIZE_NAMES:
        raise InputError(f"the shapes use {len(names)} size names; the limit is {MAX_SIZE_NAMES}")
    meanings: dict[str, int | str] = {name: name for name in names}
    for spec in specs:
        for dim, label in zip(spec.dims, spec.labels, strict=True):
            if label and meanings.setdefault(label, dim) != dim:
                other = "solved for" if label in names else meanings[label]
                raise InputError(
                    f"{label} is {dim} on one axis and {other} on another; "
                    "a name used twice is the same size"
                )


def _is_leaf(value: Any) -> bool:
    return isinstance(value, Value | Unknown) or is_shape(value)


def is_shape(value: Any) -> bool:
    """Text, a tensor, or a flat list of axes."""
    if isinstance(value, tuple | list):
        axes = [item for item in value if item is not None]  # as Keras writes a free size
        is_flat = all(map(_is_axis, axes)) and (bool(axes) or not value)
        return is_flat and not hasattr(value, "_fields")
    is_tensor = hasattr(value, "shape") and hasattr(value, "dtype")
    return isinstance(value, str | InputSpec) or (is_tensor and not isinstance(value, Number))


def _is_axis(item: Any) -> bool:
    if isinstance(item, str):
        return not any(mark in item for mark in (*",:×", "()")) and "x" not in item[1:2]
    return hasattr(item, "__index__") and type(item) is not bool and not getattr(item, "ndim", 0)


def _put(given: _Keyed, place: Place, arg: Any) -> None:
    for key in place[:-1]:
        given = given.setdefault(key, _Keyed())
        if not isinstance(given, _Keyed):
            break
    if not isinstance(given, _Keyed) or place[-1] in given:
        raise InputError(f"two shapes or values are given for the keyword {place[0]}")
    given[place[-1]] = arg


def _finished(part: Any, name: str) -> Any:
    if not isinstance(part, _Keyed):
        return part
    parts = {key: _finished(inner, f"{name}[{key}]") for key, inner in part.items()}
    if not all(isinstance(key, int) for key in parts):
        return parts
    if (gap := next(index for index in range(len(parts) + 1) if index not in parts)) < len(parts):
        raise InputError(f"{name}[{gap}] is missing from the list {name}")
    return [parts[index] for index in range(len(parts))]


def spelt_call(specs: Sequence[InputSpec]) -> tuple[list[Any], dict[str, Any]]:
    """What `parse_call` would read as the same call, in text and public classes."""

    def spelt(spec: InputSpec) -> Any:
        if spec.is_number:
            return size if isinstance(size := spec.dims[0], int) else Unknown(str(size))
        bare = replace(spec, keyword=None, parameter="", place=(), declared=False)
        text = str(bare) + "," * bool(spec.within and _is_axis(str(bare)))  # [L, M] is one shape
        return text if spec.data is None else spec.data

    arguments = arguments_of(specs)
    return arguments.filled(list(map(spelt, specs)), list(map(Value, arguments.values)))


def parse_assignment(text: str, shapes: Sequence[str]) -> tuple[str, Any]:
    """`--arg NAME=VALUE`: a Python literal, a name to solve for, or else a word of text."""
    keyword, equals, value = (part.strip() for part in text.partition("="))
    if not equals or not value:
        raise InputError(f"--arg takes NAME=VALUE, as in return_dict=False, not {quoted(text)}")
    if value.lower() in _WORDS:
        return keyword, _WORDS[value.lower()]
    if value.isidentifier():
        is_size = (
            value.isupper() or len(value) == 1 or value in size_names(map(parse_shape, shapes))
        )
        return keyword, Unknown(value) if is_size else Value(value)
    try:
        return keyword, Value(ast.literal_eval(value))
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        raise InputError(f"{quoted(value)} is no Python literal; put text in quotes") from None
