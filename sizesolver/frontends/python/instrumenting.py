"""Copies of code that show us the operands which C code would otherwise use unseen."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from types import CodeType
from typing import Any, NamedTuple

from bytecode import BinaryOp, Bytecode, Instr

_NULL_FOLLOWS_CALLEE = sys.version_info >= (3, 13)
_CALL = "PRECALL" if sys.version_info < (3, 12) else "CALL"
_SUBSCRIPTS = {"BINARY_SUBSCR", "STORE_SUBSCR", "DELETE_SUBSCR"}
_CONVERSIONS = (None, str, repr, ascii)


class Filters(NamedTuple):
    """Each takes a value from the stack, and returns what to use in its place."""

    callee: Callable[[Any], Any]
    container: Callable[[Any], Any]  # of a subscript, or after `in`
    template: Callable[[Any], Any]  # before `%`
    text: Callable[..., Any]  # called with a function that makes text, and its arguments


class _Filter:
    """`filter @ value` calls a function, in the same way in every version of Python."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function = function

    def __matmul__(self, value: Any) -> Any:
        return self.function(value)


def is_instrumented(code: CodeType) -> bool:
    return _Filter in map(type, code.co_consts)


@lru_cache(maxsize=1024)
def instrumented(code: CodeType, file: str, filters: Filters) -> CodeType:
    """`code` and the code nested in it. Equal code from another `file` is kept apart."""
    steps = Bytecode.from_code(code)
    made: list[Any] = []
    for step in steps:
        if not isinstance(step, Instr):
            made.append(step)
            continue
        # Keywords are named in a step of their own, which the call has to follow at once.
        named = step.name == _CALL and getattr(made[-1], "name", "") == "KW_NAMES"
        keywords = [made.pop()] if named else []
        *before, last = (Instr(*new, location=step.location) for new in _replaced(step, filters))
        made += [*before, *keywords, last]
    steps[:] = made
    return steps.to_code()


def _replaced(step: Any, filters: Filters) -> Iterator[tuple[Any, ...]]:
    name, arg = step.name, step.arg
    operator = getattr(arg, "name", "") if name == "BINARY_OP" else ""
    if name == "LOAD_METHOD" or (name == "LOAD_ATTR" and type(arg) is tuple and arg[0]):
        # A bound method shows its owner to the filter.
        yield "LOAD_ATTR", arg if name == "LOAD_METHOD" else (False, arg[1])
        yield from [("PUSH_NULL",)] if _NULL_FOLLOWS_CALLEE else [("PUSH_NULL",), ("SWAP", 2)]
        return
    if (making := _making_text(name, arg)) is not None:
        yield "BUILD_TUPLE", making[1]
        yield from _filtered(1, lambda values: filters.text(making[0], *values))
        return
    if (above := _above_callee(name, arg)) is not None:
        yield from _filtered(above + 1 + _NULL_FOLLOWS_CALLEE, filters.callee)
    elif name in _SUBSCRIPTS or operator == "SUBSCR":
        yield from _filtered(2, filters.container)
    elif name == "CONTAINS_OP":
        yield from _filtered(1, filters.container)
    elif operator == "REMAINDER":
        yield from _filtered(2, filters.template)
    elif isinstance(arg, CodeType):
        arg = instrumented(arg, arg.co_filename, filters)
    yield name, arg


def _filtered(depth: int, function: Callable[[Any], Any]) -> Iterator[tuple[Any, ...]]:
    """Replace the value that lies `depth` places down the stack."""
    lift = [("SWAP", depth)] if depth > 1 else []
    yield from lift
    yield "LOAD_CONST", _Filter(function)
    yield "SWAP", 2
    yield "BINARY_OP", BinaryOp.MATRIX_MULTIPLY
    yield from lift


def _above_callee(name: str, arg: Any) -> int | None:
    """How many stack places the arguments of a call take."""
    if name == "CALL_FUNCTION_EX":
        return 1 + (arg & 1 if isinstance(arg, int) else 1)
    return arg if name == _CALL else arg + 1 if name == "CALL_KW" else None


def _making_text(name: str, arg: Any) -> tuple[Callable[..., str], int] | None:
    """What a step of an f-string does, and to how many values."""
    if name == "BUILD_STRING":
        return _joined, arg
    if name == "FORMAT_VALUE":
        return partial(_formatted, _CONVERSIONS[arg & 3]), 2 if arg & 4 else 1
    if name == "CONVERT_VALUE":
        return partial(_formatted, _CONVERSIONS[arg]), 1
    return {"FORMAT_SIMPLE": (format, 1), "FORMAT_WITH_SPEC": (format, 2)}.get(name)


def _joined(*pieces: str) -> str:
    return "".join(pieces)


def _formatted(convert: Callable[[Any], str] | None, value: Any, format_spec: str = "") -> str:
    return format(convert(value) if convert else value, format_spec)
