"""What a running function's bytecode says of its next steps."""

import dis
import re
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any

_NO_WAY_ON = re.compile(
    "JUMP_FORWARD|JUMP_BACKWARD|RETURN_VALUE|RETURN_CONST|RAISE_VARARGS|RERAISE"
)
_PASSING_ON = re.compile("(PRE)?CALL(_KW)?$|KW_NAMES|SWAP|EXTENDED_ARG|LOAD_CONST|LOAD_SMALL_INT")
_SETTING_UP = re.compile("LOAD_FAST_AND_CLEAR|MAKE_CELL")
_TEST = re.compile("POP_JUMP_.*IF_(TRUE|FALSE)")
_IDLE = ("EXTENDED_ARG", "NOT_TAKEN")
_WRAPPERS = frozenset(["enumerate", "reversed", "zip"])
_READING_ALL = frozenset(["locals", "vars", "eval", "exec"])


@lru_cache(maxsize=1024)
def steps_of(code: CodeType) -> list[dis.Instruction]:
    return list(dis.get_instructions(code))


def real_steps_of(code: CodeType) -> list[dis.Instruction]:
    """Without those that only lengthen the next one's argument."""
    return [step for step in steps_of(code) if step.opname != "EXTENDED_ARG"]


@lru_cache(maxsize=1024)
def opcodes_of(code: CodeType) -> list[tuple[str, int]]:
    """Each step's name, and its argument as a number. Ten times faster than `steps_of`."""
    steps, high = [], 0
    for opcode, low in zip(code.co_code[::2], code.co_code[1::2], strict=True):
        if opcode == dis.EXTENDED_ARG:
            high = (high | low) << 8
        elif opcode:  # not a cache
            steps.append((dis.opname[opcode], high | low))
            high = 0
    return steps


def _remaining(frame: FrameType) -> list[dis.Instruction]:
    """The step in progress, and those after it."""
    steps = steps_of(frame.f_code)
    return steps[sum(step.offset <= frame.f_lasti for step in steps) - 1 :]


def current_step(frame: FrameType) -> str:
    return _remaining(frame)[0].opname


def has_step(code: CodeType, *opnames: str) -> bool:
    return any(step.opname in opnames for step in steps_of(code))


def feeds_a_loop(frame: FrameType) -> bool:
    """Whether a `for` takes what is being made, as it is or through `enumerate` and the like."""
    now, *later = _remaining(frame)
    calls = []
    for step in later if now.opname != "GET_ITER" else [now]:
        calls += [step] if step.opname.startswith("CALL") else []
        # From Python 3.14, a comprehension sets up its variables and its list first.
        sets_up = _SETTING_UP.match(step.opname) or (step.opname, step.arg) == ("BUILD_LIST", 0)
        if not (_PASSING_ON.match(step.opname) or step.argrepr == "@" or sets_up):
            outer = map(_start_of, calls[now.opname == "PRECALL" :])
            return step.opname == "GET_ITER" and _wrappers_in(frame.f_code).issuperset(outer)
    return False


def _start_of(step: dis.Instruction) -> Any:
    """In the source. A call begins where its callee does."""
    return step.positions and (step.positions.lineno, step.positions.col_offset)


def _wrappers_in(code: CodeType) -> set[Any]:
    loads = (step for step in steps_of(code) if step.opname == "LOAD_GLOBAL")
    return {_start_of(step) for step in loads if step.argval in _WRAPPERS}


@lru_cache(maxsize=4096)
def outcome_that_repeats(code: CodeType, offset: int) -> bool | None:
    """If the step at `offset` is the comparison of a `while`, the outcome that begins a turn."""
    steps = [step for step in steps_of(code) if step.opname not in _IDLE]
    place = sum(step.offset <= offset for step in steps) - 1
    if steps[place].opname != "COMPARE_OP" or not _TEST.match(steps[place + 1].opname):
        return None
    test, jump, following = steps[place : place + 3]
    jumps_if = jump.opname.endswith("TRUE")
    ways = {jumps_if: jump.argval, not jumps_if: following.offset}
    return next((o for o in (True, False) if _comes_back(code, ways[o], test.offset)), None)


def _comes_back(code: CodeType, start: int, goal: int) -> bool:
    """Without touching what was on the stack, such as the iterator of an outer `for`."""
    steps = steps_of(code)
    places = {step.offset: place for place, step in enumerate(steps)}
    seen, waiting = set(), [(start, 0)]
    while waiting:
        offset, depth = waiting.pop()
        step = steps[places[offset]]
        if depth < 0:
            return False
        is_new = offset not in seen
        seen.add(offset)
        if not is_new or offset == goal:
            continue
        if step.opcode in dis.hasjrel:
            waiting.append(
                (step.argval, depth + dis.stack_effect(step.opcode, step.arg, jump=True))
            )
        if not _NO_WAY_ON.match(step.opname):
            effect = dis.stack_effect(step.opcode, step.arg, jump=False)
            waiting.append((steps[places[offset] + 1].offset, depth + effect))
    return goal in seen


def carried_names(frame: FrameType) -> frozenset[str]:
    """The locals that the next turn of the loop, or what follows it, may read before assigning."""
    return _read_from(frame.f_code, _remaining(frame)[1].offset)


@lru_cache(maxsize=256)
def _read_from(code: CodeType, start: int) -> frozenset[str]:
    read = {*code.co_cellvars, *code.co_freevars}
    if not _READING_ALL.isdisjoint(code.co_names):
        return frozenset([*read, *code.co_varnames])
    steps = steps_of(code)
    places = {step.offset: place for place, step in enumerate(steps)}
    handlers = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    followed: dict[int, set[str]] = {}
    waiting = [(start, set(code.co_varnames))]
    while waiting:
        offset, unassigned = waiting.pop()
        unassigned = unassigned - followed.setdefault(offset, set())
        if not unassigned:
            continue
        followed[offset] |= unassigned
        step = steps[places[offset]]
        waiting += [(e.target, set(unassigned)) for e in handlers if e.start <= offset < e.end]
        names = step.argval if type(step.argval) is tuple else (step.argval,)
        for verb, name in zip(re.findall("(LOAD|STORE)_FAST", step.opname), names, strict=False):
            if verb == "LOAD" and name in unassigned:
                read.add(name)
            unassigned = unassigned - {name}
        if step.opcode in dis.hasjrel:
            waiting.append((step.argval, unassigned))
        if not _NO_WAY_ON.match(step.opname):
            waiting.append((steps[places[offset] + 1].offset, unassigned))
    return frozenset(read)
