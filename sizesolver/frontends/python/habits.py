"""What a function's code is given to doing, and which functions it is about to call.

A function that turns out to need instrumenting costs a pass. One that is instrumented before its
first call costs only that, so a fair guess is worth acting on.
"""

from __future__ import annotations

import dis
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import accumulate, chain, pairwise
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

from sizesolver.frontends.python import code_flow, frames
from sizesolver.frontends.python.disguise import BASE_NAMES, BY_NAME, HIDDEN_NAMES, IDENTITY_TESTS
from sizesolver.frontends.python.outside import LRU_CACHE

DRAWING_NAMES = frozenset(["random", "manual_seed", "Generator"])
ANY_NAME = "*"

_ADDING = ("append", "appendleft", "add", "extend", "insert", "setdefault", "update")
_CHANGING = frozenset([*_ADDING, "pop", "popleft", "popitem", "clear", "remove", "discard"])
_SETTING = frozenset(["setattr", "delattr", "register_buffer"])
_STORING = re.compile("(STORE|DELETE)_(ATTR|GLOBAL|DEREF|SUBSCR)")
_BY_NAME = frozenset(function.__name__ for function in BY_NAME)
_IDENTITY_NAMES = frozenset(test.__name__ for test in IDENTITY_TESTS)
_READING_SIZES = frozenset(["shape", "size", "numel"])
_MOST_DECORATORS = 8
_SHORTEST_LOOP = 2  # a jump to itself, in code units with its cache


class Habits(NamedTuple):
    loops: bool
    spins: bool  # a step jumps to itself, which starts no new line


@lru_cache(maxsize=4096)
def habits_of(code: CodeType) -> Habits:
    jumps = [length for name, length in code_flow.opcodes_of(code) if "BACKWARD" in name]
    steps = code_flow.steps_of(code) if jumps and min(jumps) <= _SHORTEST_LOOP else ()
    spins = any(step.argval == step.offset for step in steps if "BACKWARD" in step.opname)
    return Habits(bool(jumps), spins)


@lru_cache(maxsize=4096)
def may_notice_stand_ins(code: CodeType) -> bool:
    """In a way that they cannot notice themselves."""
    if not (BASE_NAMES | _IDENTITY_NAMES).isdisjoint(code.co_names):
        return True
    return _tests_types(code) or _compares_sizes_by_identity(code) or _names_bookkeeping(code)


def _tests_types(code: CodeType) -> bool:
    """Of something other than `self`."""
    steps = code_flow.real_steps_of(code) if "type" in code.co_names else []
    return any(
        (load.opname, load.argval) == ("LOAD_GLOBAL", "type")
        and (then.argval not in ("self", "cls") or "ATTR" in after.opname)
        and not frames.must_raise(code, load.offset)
        for (load, then), (_, after) in pairwise(pairwise(steps))
    )


def _compares_sizes_by_identity(code: CodeType) -> bool:
    reads_sizes = not _READING_SIZES.isdisjoint(code.co_names)
    return any(
        type(code.co_consts[place]) is int
        if load == "LOAD_CONST"
        else reads_sizes or load == "LOAD_SMALL_INT"
        for (load, place), (then, _) in pairwise(code_flow.opcodes_of(code))
        if then == "IS_OP"
    )


def _names_bookkeeping(code: CodeType) -> bool:
    """As an attribute of something other than `self`, or in the text that `hasattr` takes."""
    steps = [] if HIDDEN_NAMES.isdisjoint(code.co_names) else code_flow.real_steps_of(code)
    if "vars" in code.co_names or any(
        "ATTR" in step.opname and step.argval in HIDDEN_NAMES and owner.argval != "self"
        for owner, step in pairwise(steps)
    ):
        return True
    inner = [part for part in code.co_consts if type(part) is CodeType]
    if all(_BY_NAME.isdisjoint(each.co_names) for each in (code, *inner)):
        return False
    groups = [part for part in code.co_consts if type(part) in (tuple, frozenset)]
    return not HIDDEN_NAMES.isdisjoint(chain(code.co_consts, *groups))


def only_checks(code: CodeType) -> bool:
    """Whether it may raise, and returns nothing but constants."""
    names = [name for name, _ in code_flow.opcodes_of(code)]
    returned = {last for last, name in pairwise(names) if name == "RETURN_VALUE"}
    return "RAISE_VARARGS" in names and returned <= {"LOAD_CONST", "LOAD_COMMON_CONSTANT"}


@lru_cache(maxsize=4096)
def has_operands(code: CodeType) -> bool:
    """Code that calls and looks up nothing is the same when it is instrumented."""
    return any(re.search("CALL|SUBSCR|CONTAINS", name) for name, _ in code_flow.opcodes_of(code))


@lru_cache(maxsize=4096)
def names_changed_by(code: CodeType) -> frozenset[str]:
    """The attributes and globals that it assigns, and those whose list or dict it changes."""
    if code.co_name in ("__init__", "__post_init__"):  # of an object that is new
        return frozenset()
    if not _SETTING.isdisjoint(code.co_names):
        return frozenset([ANY_NAME])
    opnames = {name for name, _ in code_flow.opcodes_of(code)}
    if _CHANGING.isdisjoint(code.co_names) and not any(map(_STORING.match, opnames)):
        return frozenset()
    steps, names = code_flow.real_steps_of(code), set()
    for place, step in enumerate(steps):
        if step.opname in ("STORE_SUBSCR", "DELETE_SUBSCR"):
            names.add(_name_below(steps[:place], 1))
        elif _STORING.match(step.opname):
            is_local = "DEREF" in step.opname and step.argval in code.co_cellvars
            names.add(None if is_local else step.argval)
        elif step.opname in ("LOAD_ATTR", "LOAD_METHOD") and step.argval in _CHANGING:
            names.add(_name_below(steps[:place], 0))
    held_by_others = (*code.co_names, *code.co_freevars, *code.co_varnames[: code.co_argcount])
    return frozenset(name for name in held_by_others if name in names)


def _name_below(steps: list[dis.Instruction], depth: int) -> str | None:
    """Of the value that `steps` leave so far down the stack, or of the container that holds it."""
    for step in reversed(steps):
        if depth <= 0 and re.match("LOAD_(FAST|DEREF|GLOBAL|ATTR)", step.opname):
            return step.argval[-1] if type(step.argval) is tuple else step.argval  # type: ignore[no-any-return]
        if depth == 1 and type(step.argval) is tuple and step.opname.startswith("LOAD_FAST"):
            return step.argval[0]  # type: ignore[no-any-return]
        depth -= dis.stack_effect(step.opcode, step.arg, jump=False)
    return None


@lru_cache(maxsize=4096)
def tests_identity(code: CodeType) -> bool:
    """As in `y is x`, where `x` is a variable of its own or a part of one."""
    if "id" in code.co_names and _calls_global(code, "id"):
        return True
    if not _IDENTITY_NAMES.isdisjoint(code.co_names):
        return True
    names = [name for name, _ in code_flow.opcodes_of(code)]
    if not any(name == "IS_OP" and last != "LOAD_CONST" for last, name in pairwise(names)):
        return False
    steps, variables = code_flow.steps_of(code), {*code.co_varnames, *code.co_cellvars}
    operands = [_first_step(steps[:n]) for n, step in enumerate(steps) if step.opname == "IS_OP"]
    loads = [step for step in operands if re.search("LOAD_(FAST|DEREF)", step.opname)]
    return any(_name_below([step], 0) in variables for step in loads)


def _first_step(steps: list[dis.Instruction]) -> dis.Instruction:
    """Of the expression with which `steps` end."""
    depths = accumulate(dis.stack_effect(s.opcode, s.arg, jump=False) for s in reversed(steps))
    pairs = zip(reversed(steps), depths, strict=True)
    return next((step for step, depth in pairs if depth > 0), steps[0])


def fills_a_named_tuple(frame: FrameType) -> bool:
    is_shaped_so = frame.f_code.co_names == ("_tuple_new",)
    return is_shaped_so and frame.f_globals.get("_tuple_new") is tuple.__new__


def is_custom_function(code: CodeType) -> bool:
    """Whether this is the static `forward` of a class, as `torch.autograd.Function` wants it."""
    in_class = code.co_qualname.rpartition(">.")[2].endswith(".forward")
    return in_class and code.co_varnames[:1] != ("self",)


def named_by(frame: FrameType) -> Iterator[Any]:
    """The globals, and the members of its own class, that the code in `frame` names."""
    code = frame.f_code
    yield from map(frame.f_globals.get, code.co_names)
    if code.co_varnames[:1] == ("self",):
        yield from members_of(type(frame.f_locals.get("self")), code.co_names)


def members_of(kind: type, names: Iterable[str]) -> Iterator[Any]:
    for base in filter(frames.is_model_class, kind.__mro__):
        yield from map(vars(base).get, names)


def functions_in(values: Iterable[Any]) -> Iterator[FunctionType]:
    """The model's own, with those that they decorate."""
    for value in values:
        for _ in range(_MOST_DECORATORS):
            if type(value) not in (FunctionType, staticmethod) or "copied_from" in vars(value):
                break
            if type(value) is FunctionType and frames.is_model_code(value.__code__):
                yield value
            value = getattr(value, "__wrapped__", None)  # noqa: PLW2901


def is_likely_to_hide_a_size(function: FunctionType) -> bool:
    """Or a type, or a draw."""
    code, names = function.__code__, function.__code__.co_names
    held = [*map(function.__globals__.get, names), *frames.closure_of(function)]
    return (
        LRU_CACHE in map(type, held)
        or not DRAWING_NAMES.isdisjoint(names)
        or may_notice_stand_ins(code)
        or ("int" in names and _calls_global(code, "int"))
    )


def _calls_global(code: CodeType, name: str) -> bool:
    return ("LOAD_GLOBAL", 2 * code.co_names.index(name) + 1) in code_flow.opcodes_of(code)
