"""What is known of an op: its rule, the traits that other code asks about, and its spelling."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from enum import Enum
from functools import lru_cache
from typing import Any, NamedTuple

import torch

ALL_ARGUMENTS = slice(None)

_AUGMENTED = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor")
_WRITING_METHODS = {"__setitem__", "__set__", *(f"__i{name}__" for name in _AUGMENTED)}
_HOOKS = {"register_hook", "register_post_accumulate_grad_hook"}


class Role(Enum):
    """The kinds of op that some question looks out for."""

    ARITHMETIC = "combines tensors that are usually meant to have one size"
    ASSIGNMENT = "target[index] = value"
    BATCH_STATISTICS = "may take statistics over the batch, which one sample cannot give"
    CONVOLUTION = "takes the input and then the filters"
    DRAW = "makes a tensor of random numbers"
    FEATURES = "takes the last axis of its input for features"
    FILL = "makes a tensor that holds one number throughout"
    FLATTEN = "merges a range of axes"
    FROM_NUMBERS = "makes a tensor of the numbers that it is given"
    JOIN = "sets tensors side by side"
    POOL = "summarises each part of its input"
    READ = "hands a tensor's values to Python, which may test them"
    RESHAPE = "is given the new sizes"
    SPLIT = "cuts a tensor into pieces that leave nothing out"
    UNIFORM_DRAW = "makes a tensor of random numbers between 0 and 1"


class Growth(Enum):
    """How a size may decide the values of a result, where it decides none of the operands'."""

    NEVER = "sizes only say where values go"
    GIVEN = "only a size that is an argument does"
    COMPUTED = "the same, but it computes with the plain numbers among its arguments"
    THRESHOLD = "the same, for a comparison that no data need pass"
    CHECK = "it tests for broken numbers, whatever made them"
    SUM = "if it sums over an axis that varies"
    PRODUCT = "if the last axis of its first operand varies"
    ANY = "in any way"


class Concern(Enum):
    """What a requirement is about."""

    SIZE = "size"
    RANK = "rank"
    FEATURES = "channels or features"
    BROADCAST = "broadcasting"
    CRASH = "what would end the process, so that it is never tried"


class Op(NamedTuple):
    """One entry of the registry. The defaults promise nothing."""

    rule: Callable[..., Any] | None = None
    role: Role | None = None
    growth: Growth = Growth.ANY
    raises: type[Exception] = RuntimeError  # for sizes that it rejects
    reads: slice = ALL_ARGUMENTS  # the others lend only a shape or a dtype
    picks_from: int | None = None  # the argument of which it returns some elements
    rows: int | None = None  # for a linear map, which of its tensors is mapped
    on_numbers: Callable[..., Any] | None = None  # what it does to a plain number
    sign: type[ast.operator] | None = None  # the operator that Python code may write it with
    scaled_by: str | None = None  # the keyword of the factors that it multiplies spatial sizes by
    pieces: Callable[..., Any] | None = None  # how many results it has, and a maker of the n-th
    elementwise: bool = False  # unless its rule says otherwise, the operands broadcast
    copies: bool = False  # each element of the result is one of the first operand's
    keeps_axes: bool = False  # it keeps or consumes whole axes, and never reorders one
    may_alias: bool = False  # at some sizes it is a view, though its rule makes a new tensor
    notices_modes: bool = False  # under a dispatch mode, torch gives it another kernel and layout
    counts: bool = False  # given one tensor, that tensor's values decide the result's size
    uniform: bool = False  # one value fills its result
    addresses: int | None = None  # the argument that holds flat positions in its result
    by_user: bool = False


NO_OP = Op()


@lru_cache(maxsize=4096)
def op_name(func: Any) -> str:
    name = str(getattr(func, "__name__", func))
    return func.__self__.__name__ if name == "__get__" else name


@lru_cache(maxsize=4096)
def writes_first_argument(func: Any) -> bool:
    name = op_name(func)
    return name in _WRITING_METHODS or (name.endswith("_") and not name.endswith("__"))


def written_by(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[torch.Tensor]:
    """The tensors that a call changes, as far as its spelling shows."""
    targets = [kwargs.get("out")]
    if writes_first_argument(func) or kwargs.get("inplace") or op_name(func) in _HOOKS:
        targets.append(args[0] if args else kwargs.get("tensor"))
    elif kwargs.get("training") or kwargs.get("use_input_stats"):
        targets += [*args[1:3], kwargs.get("running_mean"), kwargs.get("running_var")]
    elif kwargs.get("max_norm") is not None:
        targets += args[1:2]
    return [target for target in targets if isinstance(target, torch.Tensor)]
