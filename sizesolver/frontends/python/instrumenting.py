"""Copies of code that show us the operands which C code would otherwise use unseen."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, lru_cache, partial
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from bytecode import UNSET, BinaryOp, Bytecode, Instr
from bytecode.instr import InstrLocation

_NEWEST_TRIED = (3, 15)
_NULL_FOLLOWS_CALLEE = sys.version_info >= (3, 13)
_CALL = "PRECALL" if sys.version_info < (3, 12) else "CALL"
_SUBSCRIPTS = {"BINARY_SUBSCR", "STORE_SUBSCR", "DELETE_SUBSCR"}
_ON_ATTRIBUTES = {"LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR", "DELETE_ATTR"}
_SPARE_STACK = 4  # places; a filter takes one while it is called
_CONVERSIONS = (None, str, repr, ascii)


class Filters(NamedTuple):
    """Each takes a value from the stack, and returns what to use in its place."""

    callee: Callable[[Any], Any]
    container: Callable[[Any], Any]  # of a subscript, or after `in`
    template: Callable[[Any], Any]  # before `%`
    new_list: Callable[[Any], Any]  # after a list display
    text: Callable[..., Any]  # called with a function that makes text, and its arguments
    identical: Callable[[Any], Any]  # the pair on both sides of `is`
    owner: Callable[[Any], Any]  # of an attribute that is `hidden`
    hidden: frozenset[str]
    base: Callable[[Any], Any]  # after one of the names of `bases` is loaded
    bases: frozenset[str]


class _Filter(partial[Any]):
    """`filter @ value` calls a function, in the same way in every version of Python."""

    __matmul__ = partial.__call__  # without a frame, which a pass would have to look at


def is_instrumented(code: CodeType) -> bool:
    return _Filter in map(type, code.co_consts)


@lru_cache(maxsize=1024)
def instrumented(code: CodeType, file: str, filters: Filters) -> CodeType:
    """`code` and the code nested in it; or `code` itself, on a Python whose bytecode is strange.

    Equal code from another `file` is kept apart.
    """
    with suppress(Exception):
        if _works():
            return _instrumented(code, filters)
    return code


@cache
def _works() -> bool:
    """Wrong bytecode can crash the interpreter, so an untried Python is tested in a child."""
    if sys.version_info[:2] <= _NEWEST_TRIED:
        return _passes_self_test()
    test = f"from {__name__} import _passes_self_test as t; raise SystemExit(not t())"
    command = [sys.executable, "-c", f"import sys; sys.path[:] = sys.argv[1:]; {test}", *sys.path]
    return not subprocess.run(command, capture_output=True, check=False).returncode


def _passes_self_test() -> bool:
    code, seen = _sample.__code__, set[str]()
    if Bytecode.from_code(code).to_code().co_code != code.co_code:
        return False

    def noting(role: str, act: Callable[..., Any] = lambda value: value) -> Callable[..., Any]:
        def call(*args: Any) -> Any:
            seen.add(f"{role} {getattr(args[0], '__name__', type(args[0]).__name__)}")
            return act(*args)

        return call

    text = noting("text", lambda make, *values: make(*values))
    plain = noting("callee"), noting("container"), noting("template"), noting("new")
    by_name = noting("owner"), frozenset(["real"]), noting("base"), frozenset(["real"])
    filters = Filters(*plain, text, noting("pair"), *by_name)
    same = FunctionType(_instrumented(code, filters), {})({2: 3}, 2) == _sample({2: 3}, 2)
    wanted = "callee get, callee max, callee int, container dict, container set, template str"
    return same and seen >= {
        *wanted.split(", "),
        "new list",
        "text _joined",
        "pair tuple",
        "owner int",
        "base int",
    }


def _sample(table: dict[int, int], key: int) -> Any:
    calls: Any = table.get(key), max(*table, key), int("7", base=8), [], key.real is key
    return calls, table[key], key in {*table}, f"{key!r:>3}x{key}", "%d" % key  # noqa: UP031


def _instrumented(code: CodeType, filters: Filters) -> CodeType:
    steps = Bytecode.from_code(code, conserve_exception_block_stackdepth=True)
    made: list[Any] = []
    for step in steps:
        if not isinstance(step, Instr):
            made.append(step)
            continue
        # Keywords are named in a step of their own, which the call has to follow at once.
        named = step.name == _CALL and getattr(made[-1], "name", "") == "KW_NAMES"
        keywords = [made.pop()] if named else []
        place, replaced = (
            _place(step),
            [*_disguising(step, made, filters), *_replaced(step, filters)],
        )
        is_same = place is step.location and len(replaced) == 1 and replaced[0][1] is step.arg
        *before, last = [step] if is_same else (Instr(*new, location=place) for new in replaced)
        made += [*before, *keywords, last]
    steps[:] = made
    # A filter leaves the stack as deep as it was, so no depth has to be worked out anew.
    room = code.co_stacksize + _SPARE_STACK
    new = steps.to_code(stacksize=room, compute_exception_stack_depths=False)
    if list(new.co_lines())[-1][1] != len(new.co_code):  # tracing it would corrupt memory
        raise ValueError("the line table does not fit the code")
    return new


def _disguising(step: Any, earlier: list[Any], filters: Filters) -> Iterator[tuple[Any, ...]]:
    """What has to come before `step`."""
    if step.name in _ON_ATTRIBUTES and _name_in(step) in filters.hidden:
        yield from _filtered(1, filters.owner)
    elif step.name == "IS_OP" and not _loads_a_singleton(earlier[-1]):
        yield "BUILD_TUPLE", 2
        yield from _filtered(1, filters.identical)
        yield "UNPACK_SEQUENCE", 2


def _name_in(step: Any) -> str:
    return step.arg[-1] if type(step.arg) is tuple else step.arg  # type: ignore[no-any-return]


def _loads_a_singleton(step: Any) -> bool:
    return isinstance(step, Instr) and step.name == "LOAD_CONST" and type(step.arg) is not int


def _place(step: Any) -> Any:
    """The library writes a column past 127 in a form that Python misreads."""
    place = step.location
    if place and max(place.col_offset or 0, place.end_col_offset or 0) > 127:
        return InstrLocation(place.lineno, place.lineno, None, None)  # so one line only
    return place


def _replaced(step: Any, filters: Filters) -> Iterator[tuple[Any, ...]]:
    name, arg = step.name, step.arg
    operator = getattr(arg, "name", "") if name == "BINARY_OP" else ""
    if name == "LOAD_METHOD" or (name == "LOAD_ATTR" and type(arg) is tuple and arg[0]):
        # A bound method shows its owner to the filter.
        yield "LOAD_ATTR", arg if name == "LOAD_METHOD" else (False, arg[1])
        yield from [("PUSH_NULL",)] if _NULL_FOLLOWS_CALLEE else [("PUSH_NULL",), ("SWAP", 2)]
        return
    is_named = name in ("LOAD_ATTR", "LOAD_GLOBAL") and _name_in(step) in filters.bases
    if is_named and not (type(arg) is tuple and arg[0]):  # a callee takes two places
        yield name, arg
        yield from _filtered(1, filters.base)
        return
    if name == "BUILD_LIST":
        yield name, arg
        yield from _filtered(1, filters.new_list)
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
        arg = _instrumented(arg, filters)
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
        return 1 + (1 if arg is UNSET else arg & 1)  # from 3.14, keywords always have a place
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
