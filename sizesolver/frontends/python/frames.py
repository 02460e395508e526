"""What the call stack tells about the model's own code."""

from __future__ import annotations

import dis
import itertools
import os
import re
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import lru_cache
from importlib.util import find_spec
from inspect import CO_GENERATOR
from pathlib import Path
from types import CellType, CodeType, FrameType, FunctionType, TracebackType
from typing import Any

from sizesolver.frontends.python.code_flow import steps_of
from sizesolver.ir.records import Source

_PACKAGE = Path(__file__).parents[2]
_OURS = f"{_PACKAGE}{os.sep}"
_EXAMPLES = str(_PACKAGE / "frontends" / "loading" / "examples.py")
_STANDARD = (sysconfig.get_path("stdlib"), "<frozen")
_LIBRARIES = tuple(
    f"{Path(spec.origin).parent}{os.sep}"
    for spec in map(find_spec, ("torch", "numpy", "sympy", "z3", "bytecode"))
    if spec and spec.origin
)
_EINOPS = f"{os.sep}einops{os.sep}"  # like torch, it only does what the model's line asks
_MAKING_TEXT = ("__repr__", "__str__", "__format__")
_EMPTY_CELL = CellType()
_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9

may_swallow: ContextVar[bool] = ContextVar("sizesolver_may_swallow", default=False)


def call_model(model: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> Any:
    """The outermost frame that the functions below look at."""
    return model(*args, **kwargs)


# CPython keeps frames in chunks of 16 kB, and maps and unmaps one for each call across an edge.
# A frame of this size gets a chunk twice as large, with room for all the frames of a pass.
call_model.__code__ = call_model.__code__.replace(co_stacksize=2**14)


@lru_cache(maxsize=4096)
def is_ours(file: str) -> bool:
    return file.startswith(_OURS) and file != _EXAMPLES


@lru_cache(maxsize=4096)
def is_model_file(file: str) -> bool:
    """Whether code is neither ours, nor Python's own, nor that of a library which we rest on."""
    standard = file.startswith(_STANDARD) and not re.search("(site|dist)-packages", file)
    return bool(file) and not (standard or is_ours(file) or file.startswith(_LIBRARIES))


def is_model_class(kind: type) -> bool:
    is_python = kind.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE
    module = str(kind.__module__)
    if not is_python or module.partition(".")[0] in sys.stdlib_module_names:
        return False
    return is_model_file(getattr(sys.modules.get(module), "__dict__", {}).get("__file__") or module)


def foreign_frames(skip: Callable[[str], bool] = is_ours) -> Iterator[FrameType]:
    """The frames of the model and of the libraries that it calls, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    outermost = call_model.__code__
    while frame is not None and (code := frame.f_code) is not outermost:
        if not skip(code.co_filename):
            yield frame
        frame = frame.f_back


def is_model_code(code: CodeType) -> bool:
    return is_model_file(code.co_filename)


def _model_frames() -> Iterator[FrameType]:
    return foreign_frames(skip=lambda file: not is_model_file(file))


def name_of(code: CodeType) -> tuple[str, str]:
    """The same for code and its instrumented copy."""
    return code.co_filename, code.co_qualname


def helper_in_progress() -> tuple[CodeType, FrameType] | None:
    """The outermost function below the model's innermost method, or else that, and its caller."""
    found = None
    for frame, caller in itertools.pairwise(_model_frames()):
        if frame.f_code.co_varnames[:1] == ("self",):
            is_helper = frame.f_back is caller and frame.f_code.co_name != "forward"
            return found or ((frame.f_code, caller) if is_helper else None)
        found = frame.f_code, caller
    return found


def closure_of(function: FunctionType) -> list[Any]:
    """What is in each of its cells; None for one that is not assigned yet."""
    return [
        None if cell == _EMPTY_CELL else cell.cell_contents for cell in function.__closure__ or ()
    ]


def current_source() -> Source | None:
    for frame in _model_frames():
        if _EINOPS not in frame.f_code.co_filename:
            return Source(frame.f_code.co_filename, frame.f_lineno)
    return None


def origin_of(error: BaseException) -> tuple[Source | None, bool]:
    """The model's line that raised `error`, and whether a `raise` or `assert` meant to."""
    source, deliberate = None, False
    entry = error.__traceback__
    while entry is not None:
        code = entry.tb_frame.f_code
        deliberate = dis.opname[code.co_code[entry.tb_lasti]] == "RAISE_VARARGS"
        deliberate &= not is_ours(code.co_filename) and code.co_name != "__getattr__"
        if is_model_code(code) and _EINOPS not in code.co_filename:
            source = Source(code.co_filename, entry.tb_lineno)
        entry = entry.tb_next
    return source, deliberate


def is_context_that_catches(code: CodeType) -> bool:
    """Whether `code` may enter a `with` block that swallows exceptions."""
    return code.co_name == "__enter__" or bool(code.co_flags & CO_GENERATOR and _guarded(code))


def may_catch(code: CodeType) -> bool:
    """Whether `code` may go on after an exception. It errs towards yes."""
    return may_swallow.get() or bool(_guarded(code))


def inside_try() -> bool:
    """Whether the model may catch an exception raised now. It errs towards yes."""
    return may_swallow.get() or any(
        frame.f_lasti in covered for frame in _model_frames() for covered in _guarded(frame.f_code)
    )


@lru_cache(maxsize=1024)
def _guarded(code: CodeType) -> list[range]:
    if not code.co_exceptiontable:
        return []
    bytecode = dis.Bytecode(code)
    names = [instruction.opname for instruction in bytecode]
    catches = (
        bool({"CHECK_EXC_MATCH", "CHECK_EG_MATCH"} & set(names))
        or ("PUSH_EXC_INFO", "POP_TOP") in itertools.pairwise(names)  # a bare except
    )
    entries = bytecode.exception_entries  # type: ignore[attr-defined]
    return [range(entry.start, entry.end) for entry in entries] if catches else []


def writing_a_message() -> bool:
    """Whether the text that the caller is making goes to a `raise` or a log."""
    frames = list(itertools.islice(foreign_frames(), 8))
    in_log = any(frame.f_globals.get("__name__") == "logging" for frame in frames)
    return not frames or in_log or about_to_raise()


def asking_for_text() -> FrameType | None:
    """The model's frame that has asked for the text being made, through any `__repr__`."""
    found = None
    for frame in itertools.islice(_model_frames(), 8):
        is_inner = frame.f_code.co_name in _MAKING_TEXT
        found = None if is_inner else found or frame
    return found


def may_take_extreme() -> bool:
    """Whether the caller's comparison may be one that `min` or `max` makes."""
    return any({"min", "max"} & {*f.f_code.co_names} for f in itertools.islice(_model_frames(), 1))


def at_percent() -> bool:
    """Whether the caller is at a `%`."""
    frame = next(foreign_frames(), None)
    return frame is None or _steps_from(frame.f_code, frame.f_lasti)[0].argrepr == "%"


@lru_cache(maxsize=1024)
def _steps_from(code: CodeType, offset: int) -> list[dis.Instruction]:
    return [step for step in steps_of(code) if step.offset >= offset]


def about_to_raise() -> bool:
    frames = itertools.islice(foreign_frames(), 8)
    return any(must_raise(frame.f_code, frame.f_lasti) for frame in frames)


@lru_cache(maxsize=1024)
def must_raise(code: CodeType, offset: int) -> bool:
    """Whether every way on from `offset` ends in a `raise`."""
    steps = _steps_from(code, offset)
    reached = {steps[0].offset}
    for step, following in itertools.zip_longest(steps, steps[1:]):
        if step.offset not in reached or step.opname in ("RAISE_VARARGS", "RERAISE"):
            continue
        if step.opname.startswith(("RETURN", "YIELD")) or "BACKWARD" in step.opname:
            return False
        if step.opcode in dis.hasjrel:
            reached.add(step.argval)
        if step.opname != "JUMP_FORWARD":
            reached.add(following.offset)
    return True


def unpacked_into(op: str) -> int | None:
    """How many names take the pieces that `op` is making, as in `a, b = x.split(4)`."""
    frame = next(_model_frames(), None)
    if frame is None:
        return None
    rest = iter(_steps_from(frame.f_code, frame.f_lasti))
    step = next(rest)
    if step.opname == "PRECALL":
        step = next(rest)
    if step.opname.startswith("CALL") and op in frame.f_code.co_names:
        step = next(rest)
    return step.arg if step.opname == "UNPACK_SEQUENCE" else None


def compares_numbers(error: BaseException) -> bool:
    """Whether the model's line that raised, or the test before it, compares anything but text."""
    entry, entries = error.__traceback__, []
    while entry is not None:
        entries += [entry] if is_model_code(entry.tb_frame.f_code) else []
        entry = entry.tb_next
    # The line that called it counts too, as in `ensure(x.dim() == 4)`.
    return any(_compares(entry, with_test=entry is entries[-1]) for entry in entries[-2:])


def _compares(entry: TracebackType, *, with_test: bool) -> bool:
    steps = [s for s in steps_of(entry.tb_frame.f_code) if s.offset <= entry.tb_lasti]
    lines = [getattr(step.positions, "lineno", None) or 0 for step in steps]
    tests = [line for step, line in zip(steps, lines, strict=True) if "_IF_" in step.opname]
    first = min([*(tests[-1:] if with_test else ()), entry.tb_lineno])
    return any(
        (step.opname in ("COMPARE_OP", "CONTAINS_OP") or step.argrepr == "%")
        and line >= first
        and not (before.opname == "LOAD_CONST" and isinstance(before.argval, str))
        for before, step, line in zip(steps, steps[1:], lines[1:], strict=False)
    )
