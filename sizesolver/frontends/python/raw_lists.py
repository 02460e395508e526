"""Noticing code that may read a list's storage, past the methods of a subclass.

A `GrowingList` stores fewer items than it stands for, and `list.__len__(grown)` would count those.
"""

import operator
from functools import lru_cache, partial
from itertools import pairwise
from types import (
    BuiltinFunctionType,
    CodeType,
    FrameType,
    MethodDescriptorType,
    MethodWrapperType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any

from sizesolver.frontends.python.code_flow import real_steps_of

_METHODS = (MethodDescriptorType, MethodWrapperType, WrapperDescriptorType)
_READING = "len iter reversed contains getitem add mul rmul eq ne lt le gt ge"
_SPECIAL_NAMES = frozenset(f"__{name}__" for name in _READING.split())


def is_reader(function: Any) -> bool:
    kind = type(function)
    if kind is partial:
        return is_reader(function.func)
    if kind is BuiltinFunctionType:
        return function is operator.concat or function.__module__ == "_heapq"
    return kind in _METHODS and function.__objclass__ is list


def names_a_reader(frame: FrameType) -> bool:
    """Whether the code that is about to start does. It may hand one to C code, as to `reduce`."""
    code = frame.f_code
    if not _SPECIAL_NAMES.isdisjoint(code.co_names):  # of an owner that cannot be told yet
        return True
    values = {name: frame.f_globals.get(name) for name in code.co_names}
    values["list"] = list
    values |= frame.f_locals
    members = [
        vars(values[owner]).get(name)
        for owner, name in _attributes_in(code)
        if values.get(owner) is list or type(values.get(owner)) is ModuleType
    ]
    return any(map(is_reader, [*values.values(), *members]))


@lru_cache(maxsize=1024)
def _attributes_in(code: CodeType) -> list[tuple[Any, str]]:
    """Each `owner.name`."""
    return [
        (owner.argval, step.argval)
        for owner, step in pairwise(real_steps_of(code))
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD") and type(owner.argval) is str
    ]
