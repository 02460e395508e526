"""What instrumented code calls in place of builtins that would lose sight of a size or a draw."""

from __future__ import annotations

import io
import math
import pprint
import sys
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial, reduce
from types import BuiltinMethodType, FunctionType, MethodType
from typing import Any

import torch
from torch.autograd.profiler import record_function
from torch.utils._pytree import tree_leaves

from sizesolver.algebra.evaluate import is_opaque
from sizesolver.algebra.expr import Computed, Dim
from sizesolver.algebra.ratio import Ratio
from sizesolver.frontends.python import (
    contractions,
    detours,
    disguise,
    draws,
    frames,
    keys,
    loops,
    raw_lists,
    scripted,
    text,
)
from sizesolver.frontends.python.arithmetic import are_whole, exponential
from sizesolver.frontends.python.growing_list import GrowingList
from sizesolver.frontends.python.instrumenting import Filters
from sizesolver.frontends.python.numbers import (
    Real,
    Scalar,
    Shape,
    Size,
    as_real,
    for_model,
    from_model,
)
from sizesolver.frontends.python.outside import LRU_CACHE
from sizesolver.frontends.python.running import current
from sizesolver.ir.context import active, larger, smaller
from sizesolver.ir.tensor import FloatSpan, ShapeTensor, only_value

_PRETENDERS = (Size, Real, Shape, text.SizeText, draws.Drawn, GrowingList)
_METHODS = (MethodType, BuiltinMethodType)


def _converter(original: type, convert: Callable[[Any], Any]) -> Callable[..., Any]:
    def stand_in(*args: Any, **kwargs: Any) -> Any:
        value = args[0] if len(args) == 1 and not kwargs else None
        if original is int and type(value) is ShapeTensor and type(value.known) is FloatSpan:
            value = value.long()
        if type(value) is ShapeTensor and (
            value.draw or value.known or only_value(value) is not None
        ):
            value = value.item()
            args = (value,)
        if type(value) is draws.Drawn and original is float:
            return value
        return convert(value) if isinstance(value, Scalar) else original(*args, **kwargs)

    return stand_in


def _type(*args: Any, **kwargs: Any) -> Any:
    kind = type(*args, **kwargs)
    return (
        torch.Tensor if kind is ShapeTensor else args[0].__class__ if kind in _PRETENDERS else kind
    )


def _len(value: Any) -> Any:
    if type(value) is GrowingList:
        return for_model(value.length())
    return value.__len__() if type(value) is ShapeTensor else len(value)


def _range(*args: Any) -> Any:
    if Size not in map(type, args):
        return range(*args)
    start, stop, step = (0, *args, 1) if len(args) == 1 else (*args, 1)[:3]
    turns = -((start - stop) // step)
    proved = loops.turns_of(from_model(turns), lambda turn: start + for_model(turn) * step)
    if proved is not None:
        return proved
    count = current().pin(from_model(turns), loops.LOOP) if turns > 0 else 0
    if type(start) is Size or type(step) is Size:
        return [start + turn * step for turn in range(count)]
    return range(start, start + count * step, step)


def _extreme(original: Callable[..., Any], pick: Callable[[Dim, Dim], Dim]) -> Callable[..., Any]:
    """A test on a count, say, would fork for nothing, and a detector makes hundreds."""

    def stand_in(*args: Any, **options: Any) -> Any:
        given = args[0] if len(args) == 1 and type(args[0]) in (list, tuple, Shape) else args
        are_sizes = not options and len(given) > 1 and {*map(type, given)} <= {int, Size}
        if are_sizes and any(map(is_opaque, sizes := list(map(from_model, given)))):
            return for_model(reduce(pick, sizes))
        return original(*args, **options)

    return stand_in


def _float_function(original: Callable[..., float]) -> Callable[..., Any]:
    def stand_in(*args: Any) -> Any:
        if not any(isinstance(argument, Scalar) for argument in args):
            return original(*args)
        if original is math.pow:
            is_undefined = type(args[1]) is float and args[1] % 1 and args[0] < 0
            return original(-1, 0.5) if is_undefined else as_real(args[0] ** args[1])
        if original is math.sqrt:
            return args[0].sqrt() if args[0] >= 0 else original(-1)
        if original.__name__.startswith("log") and any(value <= 0 for value in args):
            return original(0)
        if original is math.log and args[1:] == (1,):
            return original(2, 1)
        if original is math.exp:
            return for_model(exponential(Ratio.of(from_model(*args))))
        return for_model(Ratio((original, *[Ratio.of(from_model(x)).recipe for x in args])))

    return stand_in


def _isqrt(value: Any) -> Any:
    return math.floor(value.sqrt()) if type(value) is Size and value >= 0 else math.isqrt(value)


def _gcd(*values: Any) -> Any:
    if Size not in map(type, values) or not are_whole(*map(from_model, values)):
        return math.gcd(*values)
    return for_model(Computed((math.gcd, *map(from_model, values)), 0, math.inf))


def _constructed(kind: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`torch.Tensor(h, w)` and its typed relatives pass no mode, unlike the equivalent `new`."""
    if Size not in map(type, tree_leaves([[*a] if type(a) is Shape else a for a in args])):
        return kind(*args, **kwargs)
    return kind().new(*args, **kwargs)


def _showing(show: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    file = kwargs.get("file")
    is_read_back = isinstance(file, io.StringIO) and file not in (sys.stdout, sys.stderr)
    with nullcontext() if is_read_back else text.for_people():
        return show(*[str(arg) if type(arg) is text.SizeText else arg for arg in args], **kwargs)


def _writes_to_the_terminal(method: Any) -> bool:
    owner = method.__self__
    return owner is sys.stdout or owner is sys.stderr or method.__module__ == "tqdm.std"


_SHOWING = (print, pprint.pprint, pprint.pp, warnings.warn, record_function)
_FLOAT_FUNCTIONS = ("sqrt", "pow", "log", "log2", "log10", "exp", "sin", "cos", "tanh")
_CONSTRUCTORS = [
    getattr(torch, f"{name}Tensor")
    for name in ("", "Bool", "Byte", "Char", "Double", "Float", "Half", "Int", "Long", "Short")
]
_STAND_INS: dict[Any, Callable[..., Any]] = {
    int: _converter(int, math.trunc),
    float: _converter(float, as_real),
    len: _len,
    vars: disguise.attributes,
    type: _type,
    range: _range,
    enumerate: loops.enumerated,
    zip: loops.zipped,
    min: _extreme(min, smaller),
    max: _extreme(max, larger),
    map: lambda function, *args, **kwargs: map(_callee(function), *args, **kwargs),
    torch.jit.is_scripting: scripted.is_inside.get,
    math.isqrt: _isqrt,
    math.gcd: _gcd,
    **{getattr(math, name): _float_function(getattr(math, name)) for name in _FLOAT_FUNCTIONS},
    **{kind: partial(_constructed, kind) for kind in _CONSTRUCTORS},
    **{make: partial(text.made_by, make) for make in (str, repr, format)},
    **{show: partial(_showing, show) for show in _SHOWING},
    **{function: keys.by_name(function) for function in disguise.BY_NAME},
    **{test: partial(disguise.by_identity, test) for test in disguise.IDENTITY_TESTS},
}
_BY_IDENTITY = {id(original): stand_in for original, stand_in in _STAND_INS.items()}
_PLAIN = {*map(id, (isinstance, tuple, list, set, dict, sorted, sum, any, all, next))}


def _callee(function: Any) -> Any:
    kind = type(function)
    if id(function) in _PLAIN or (kind is BuiltinMethodType and type(function.__self__) is list):
        return function  # most calls are these
    if (run := active.get()) is None:
        return draws.stand_in_for(function) or function
    return run.unwatched(_traced_callee, function, kind)


def _traced_callee(function: Any, kind: type) -> Any:
    if (drawing := draws.stand_in_for(function)) is not None:
        return drawing
    if (detour := detours.around(function)) is not None:
        return detour
    if raw_lists.is_reader(function):
        current().isolation.may_read_raw_lists = True
    is_write = kind in _METHODS and getattr(function, "__name__", "") == "write"
    if is_write and _writes_to_the_terminal(function):
        return partial(_showing, function)
    if kind is FunctionType and contractions.is_the_search(function):
        return partial(contractions.in_one_step, function)
    if kind in (FunctionType, MethodType) and _has_paths_to_join(function):
        return partial(current().call_joining, function)
    if kind is LRU_CACHE:
        return partial(keys.uncached, function)
    if (
        kind is MethodType and type(function.__func__) is LRU_CACHE
    ):  # its key holds the model's copy
        return MethodType(function.__func__.__wrapped__, function.__self__)
    if kind is BuiltinMethodType:
        owner, name = function.__self__, function.__name__
        if name in keys.KEYED_METHODS and isinstance(owner, keys.TABLES):
            # Through super(), the table's own method of that name is another one.
            own = getattr(owner, name) == function
            return partial(keys.keyed, owner, name) if own else function
        if name not in keys.KEYLESS_METHODS and id(owner) in current().hashing.caches:
            return partial(keys.unseen, function)
        if type(owner) is str and name in ("format", "join"):
            return (
                partial(text.joined, owner) if name == "join" else partial(text.made_by, function)
            )
    return _BY_IDENTITY.get(id(function), function)


def _has_paths_to_join(function: Any) -> bool:
    """Only where it can be told that a call has changed no module."""
    run, plain = current(), function.__func__ if type(function) is MethodType else function
    if type(plain) is not FunctionType or plain.__closure__ or "copied_from" in vars(plain):
        return False
    is_in_view = plain is function or run.isolation.sandbox.has_module(function.__self__)
    return is_in_view and frames.name_of(plain.__code__) in run.lessons.forking_code


def _container(value: Any) -> Any:
    return keys.Table(value) if issubclass(type(value), keys.TABLES) and active.get() else value


def _template(value: Any) -> Any:
    return text.Template(value) if type(value) is str and active.get() else value


FILTERS = Filters(
    *(_callee, _container, _template, loops.new_list, text.made_by),
    *(disguise.identical, disguise.owner, disguise.HIDDEN_NAMES),
    *(disguise.base, disguise.BASE_NAMES),
)
