"""What the call stack tells about the model's own code."""

from __future__ import annotations

import dis
import itertools
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from types import CellType, CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import torch

from sizesolver.trace.records import Source

_PACKAGE = Path(__file__).parents[1]
_OURS = f"{_PACKAGE}{os.sep}"
_EXAMPLES = str(_PACKAGE / "examples.py")
_TORCH = f"{Path(torch.__file__).parent}{os.sep}"
_EINOPS = f"{os.sep}einops{os.sep}"  # like torch, it only does what the model's line asks
_EMPTY_CELL = CellType()


def call_model(model: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> Any:
    """The outermost frame that the functions below look at."""
    return model(*args, **kwargs)


@lru_cache(maxsize=4096)
def _is_ours(file: str) -> bool:
    return file.startswith(_OURS) and file != _EXAMPLES


@lru_cache(maxsize=4096)
def _is_ours_or_torchs(file: str) -> bool:
    return _is_ours(file) or file.startswith(_TORCH)


def foreign_frames(skip: Callable[[str], bool] = _is_ours) -> Iterator[FrameType]:
    """The frames of the model and of the libraries that it calls, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    outermost = call_model.__code__
    while frame is not None and (code := frame.f_code) is not outermost:
        if not skip(code.co_filename):
            yield frame
        frame = frame.f_back


def is_model_code(code: CodeType) -> bool:
    return not _is_ours_or_torchs(code.co_filename)


def _model_frames() -> Iterator[FrameType]:
    return foreign_frames(skip=_is_ours_or_torchs)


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
        deliberate &= not _is_ours(code.co_filename) and code.co_name != "__getattr__"
        if is_model_code(code) and _EINOPS not in code.co_filename:
            source = Source(code.co_filename, entry.tb_lineno)
        entry = entry.tb_next
    return source, deliberate


def inside_try() -> bool:
    """Whether the model may catch an exception raised now. It errs towards yes."""
    return any(
        frame.f_lasti in covered for frame in _model_frames() for covered in _guarded(frame.f_code)
    )


@lru_cache(maxsize=1024)
def _guarded(code: CodeType) -> list[range]:
    if not code.co_exceptiontable:
        return []
    bytecode = dis.Bytecode(code)
    names = [instruction.opname for instruction in bytecode]
    catches = (
        "suppress" in code.co_names
        or bool({"CHECK_EXC_MATCH", "CHECK_EG_MATCH"} & set(names))
        or ("PUSH_EXC_INFO", "POP_TOP") in itertools.pairwise(names)  # a bare except
    )
    entries = bytecode.exception_entries  # type: ignore[attr-defined]
    return [range(entry.start, entry.end) for entry in entries] if catches else []


def writing_a_message(*, percent_only: bool = False) -> bool:
    """Whether the text that the caller is making goes to `raise`, `print`, a log or the like."""
    frames = list(itertools.islice(foreign_frames(), 8))
    if not frames:
        return True
    percent, discarded = _use_of_text(frames[0].f_code, frames[0].f_lasti)
    return (percent or not percent_only) and (
        discarded
        or any(frame.f_globals.get("__name__") == "logging" for frame in frames)
        or about_to_raise()
    )


def about_to_raise() -> bool:
    frames = itertools.islice(foreign_frames(), 8)
    return any(_must_raise(frame.f_code, frame.f_lasti) for frame in frames)


@lru_cache(maxsize=1024)
def _must_raise(code: CodeType, offset: int) -> bool:
    """Whether every way on from `offset` ends in a `raise`."""
    steps = [step for step in dis.get_instructions(code) if step.offset >= offset]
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


@lru_cache(maxsize=1024)
def _use_of_text(code: CodeType, offset: int) -> tuple[bool, bool]:
    """Whether this instruction is `%`, and whether its statement is a bare call."""
    rest = [step for step in dis.get_instructions(code) if step.offset >= offset]
    ends = ("RAISE", "POP_", "STORE_", "RETURN", "YIELD", "COMPARE", "CONTAINS", "BINARY_SUBSCR")
    end = next(step for step in rest if step.opname.startswith(ends))
    return rest[0].argrepr == "%", end.opname == "POP_TOP"


def unpacked_into(op: str) -> int | None:
    """How many names take the pieces that `op` is making, as in `a, b = x.split(4)`."""
    frame = next(_model_frames(), None)
    if frame is None:
        return None
    rest = (step for step in dis.get_instructions(frame.f_code) if step.offset >= frame.f_lasti)
    step = next(rest)
    if step.opname == "PRECALL":
        step = next(rest)
    if step.opname.startswith("CALL") and op in frame.f_code.co_names:
        step = next(rest)
    return step.arg if step.opname == "UNPACK_SEQUENCE" else None


def keys_in_reach() -> list[Any]:
    """The keys of the dicts and sets that the calling code names, and its one-word literals."""
    frame = next(foreign_frames(), None)
    if frame is None:
        return []
    names = frame.f_code.co_names
    values = [*frame.f_code.co_consts, *frame.f_locals.values()]
    values += [frame.f_globals[name] for name in names if name in frame.f_globals]
    literals = [c for c in frame.f_code.co_consts if type(c) in (str, tuple)]
    literals = [part for c in literals for part in (c if type(c) is tuple else [c])]
    keys: list[Any] = [text for text in literals if type(text) is str and " " not in text]
    for _ in range(3):
        owners, values = values, []
        for owner in owners:
            if issubclass(type(owner), dict | set | frozenset | _MODULE_DICTS):
                keys += itertools.islice(owner, 4096)
            elif not issubclass(type(owner), torch.Tensor):
                values += _attributes(owner, names)
    while any(type(key) is not str and issubclass(type(key), tuple) for key in keys):
        keys = [part for key in keys for part in (key if issubclass(type(key), tuple) else [key])]
    return keys


_MODULE_DICTS = torch.nn.ModuleDict | torch.nn.ParameterDict


def _attributes(owner: Any, names: tuple[str, ...]) -> list[Any]:
    """Read without `getattr`, which may run the owner's code."""
    own: Mapping[str, Any] = getattr(owner, "__dict__", {})
    places = [own, own.get("_modules", {})]
    if not isinstance(owner, ModuleType):
        places += [vars(kind) for kind in type(owner).__mro__]
    return [place[name] for place in places for name in names if name in place]
