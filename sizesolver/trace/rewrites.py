"""Keeping sizes symbolic through `int()`, `float()`, `len()`, `range()` and `math`.

Python insists that these return plain numbers. A function caught passing a size to one of them has
its code swapped, until the trace ends, for a copy that calls a stand-in instead. Stand-ins treat
plain values as the originals do, and no name is rebound, so other threads see no difference.
"""

from __future__ import annotations

import builtins
import dis
import gc
import math
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache, wraps
from itertools import pairwise
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

from sizesolver.algebra.expr import Computed
from sizesolver.algebra.ratio import Ratio
from sizesolver.trace.context import Restart, current
from sizesolver.trace.frames import closure_of, foreign_frames, is_model_code
from sizesolver.trace.numbers import Real, Scalar, Shape, Size, as_real, for_model, from_model
from sizesolver.trace.tensor import ShapeTensor


def _converter(original: type, convert: Callable[[Any], Any]) -> Callable[..., Any]:
    def stand_in(*args: Any, **kwargs: Any) -> Any:
        value = args[0] if len(args) == 1 and not kwargs else None
        if type(value) is ShapeTensor and value.span is not None:
            value = value.item()
        return convert(value) if isinstance(value, Scalar) else original(*args, **kwargs)

    return stand_in


def _type(*args: Any, **kwargs: Any) -> Any:
    if len(args) == 1 and type(args[0]) in (Size, Real, Shape):
        return args[0].__class__
    return type(*args, **kwargs)


def _len(value: Any) -> Any:
    return value.__len__() if type(value) is ShapeTensor else len(value)


def _range(*args: Any) -> Any:
    if Size not in map(type, args):
        return range(*args)
    start, stop, step = (0, *args, 1) if len(args) == 1 else (*args, 1)[:3]
    turns = -((start - stop) // step)
    count = current().pin(from_model(turns), "a loop runs over a size") if turns > 0 else 0
    if type(start) is Size or type(step) is Size:
        return [start + turn * step for turn in range(count)]
    return range(start, start + count * step, step)


def _float_function(original: Callable[..., float]) -> Callable[..., Any]:
    @wraps(original)
    def stand_in(*args: Any) -> Any:
        if not any(isinstance(argument, Scalar) for argument in args):
            return original(*args)
        if original is math.pow:
            return as_real(args[0] ** args[1])
        if original is math.sqrt:
            return args[0].sqrt() if args[0] >= 0 else original(-1)
        if original.__name__.startswith("log") and args[0] <= 0:
            return original(0)
        return for_model(Ratio((original, *[Ratio.of(from_model(x)).recipe for x in args])))

    return stand_in


def _isqrt(value: Any) -> Any:
    return math.floor(value.sqrt()) if type(value) is Size and value >= 0 else math.isqrt(value)


def _gcd(*values: Any) -> Any:
    if Size not in map(type, values):
        return math.gcd(*values)
    return for_model(Computed((math.gcd, *map(from_model, values)), 0, math.inf))


_FLOAT_FUNCTIONS = ("sqrt", "pow", "log", "log2", "log10", "exp", "sin", "cos", "tanh")
_MATH = {name: _float_function(getattr(math, name)) for name in _FLOAT_FUNCTIONS}
_MATH |= {"isqrt": _isqrt, "gcd": _gcd}


_MATH_MODULE = ModuleType("math")
vars(_MATH_MODULE).update(vars(math) | _MATH)
_STAND_INS: dict[int, Any] = {
    id(int): _converter(int, math.trunc),
    id(float): _converter(float, as_real),
    id(len): _len,
    id(type): _type,
    id(range): _range,
    **{id(getattr(math, name)): stand_in for name, stand_in in _MATH.items()},
}


def _rewritten(code: CodeType, names: Mapping[str, Any]) -> CodeType:
    """`code` with each call of such a global, and each use of `math`, loading a constant."""
    constants = [_rewritten(c, names) if isinstance(c, CodeType) else c for c in code.co_consts]
    changed = any(new is not old for new, old in zip(constants, code.co_consts, strict=True))
    raw = bytearray(code.co_code)
    steps = list(dis.get_instructions(code))
    for index, (load, following) in enumerate(pairwise(steps)):
        first, called, value = index, False, None
        if load.opname == "IMPORT_NAME" and load.argval == "math":
            first, value = index - 2, math  # with the loads of its two arguments
        elif load.opname == "LOAD_GLOBAL":
            called = bool((load.arg or 0) & 1)  # the low bit also pushes the NULL that a call needs
            value = names.get(load.argval)
        if any(step.opname == "EXTENDED_ARG" for step in steps[max(first - 1, 0) : index]):
            continue
        if value is math:
            constants.append(_MATH_MODULE)
        elif id(value) in _STAND_INS and (called or steps[index - 1].argval == "map"):
            constants.append(_STAND_INS[id(value)])
        else:
            continue
        start = steps[first].offset
        raw[start : following.offset] = _load(len(constants) - 1, called, following.offset - start)
        changed = True
    return code.replace(co_code=bytes(raw), co_consts=tuple(constants)) if changed else code


def _load(constant: int, called: bool, room: int) -> list[int]:
    """Bytecode that loads a constant in just `room` bytes, so that no jump has to move."""
    high, low = divmod(constant, 256)
    load = [dis.opmap["EXTENDED_ARG"], high, dis.opmap["LOAD_CONST"], low]
    null = [dis.opmap["PUSH_NULL"], 0] if called else []
    steps = load + null if sys.version_info >= (3, 13) else null + load
    return (steps + [dis.opmap["NOP"], 0] * room)[:room]


def _type_testers(owner: Any) -> list[FunctionType]:
    return _class_type_testers(owner) if isinstance(owner, type) else _find_type_testers([owner])


@lru_cache(maxsize=1024)
def _class_type_testers(kind: type) -> list[FunctionType]:
    methods = {name: m for base in reversed(kind.__mro__) for name, m in vars(base).items()}
    return _find_type_testers([methods.get("forward")], methods)


def _find_type_testers(pending: list[Any], methods: Mapping[str, Any] = {}) -> list[FunctionType]:
    """Among the functions given and those that they name, torch's own aside."""
    seen: dict[FunctionType, bool] = {}
    while pending and len(seen) < 200:
        function = pending.pop()
        if type(function) in (MethodType, staticmethod, classmethod):
            function = function.__func__
        if type(function) is not FunctionType or function in seen:
            continue
        if not is_model_code(function.__code__):
            pending.append(vars(function).get("__wrapped__"))
            continue
        names = function.__code__.co_names
        seen[function] = "type" in names and "int" in names
        pending += [place.get(name) for place in (function.__globals__, methods) for name in names]
        pending += [*closure_of(function), *(function.__defaults__ or ())]
    return [function for function, tests_types in seen.items() if tests_types]


class Rewrites:
    """The functions whose code is swapped for one trace."""

    def __init__(self) -> None:
        self._seen: set[CodeType] = set()
        self._waiting: list[tuple[FrameType, CodeType]] = []
        self._originals: dict[FunctionType, CodeType] = {}

    def offer_caller(self) -> None:
        """Restart the trace, if the calling function can be kept symbolic."""
        frames = list(foreign_frames())
        if not frames or frames[0].f_code in self._seen:
            return
        frame = frames[0]
        for outer in frames:  # a lambda or comprehension is made anew by the code around it
            if frame.f_code in outer.f_code.co_consts:
                frame = outer
        self._seen.add(frames[0].f_code)
        code = _rewritten(frame.f_code, {**frame.f_builtins, **frame.f_globals})
        if code is not frame.f_code:
            self._seen.add(code)
            self._waiting.append((frame, code))
            raise Restart

    def apply(self) -> None:
        """Swap what was offered. A frame shows its function only once it has ended."""
        while self._waiting:
            frame, code = self._waiting.pop()
            for held in gc.get_referents(frame):
                if isinstance(held, FunctionType) and held.__code__ is frame.f_code:
                    self._swap(getattr(held, "copied_from", held), frame.f_code, code)

    def prepare(self, callables: Iterable[Any]) -> None:
        """Swap what asks for `type(x)` beside `int`: a size cannot notice that question."""
        waiting = [
            f for owner in callables for f in _type_testers(owner) if f not in self._originals
        ]
        for function in waiting:
            names = {**vars(builtins), **function.__globals__}
            self._swap(function, function.__code__, _rewritten(function.__code__, names))

    def _swap(self, function: FunctionType, original: CodeType, code: CodeType) -> None:
        self._originals.setdefault(function, original)
        function.__code__ = code

    def restore(self) -> None:
        for function, code in self._originals.items():
            function.__code__ = code
        self._originals.clear()
        self._seen.clear()
