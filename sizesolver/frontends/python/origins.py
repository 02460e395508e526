"""Where a tensor's elements come from: the data alone, or a size as well.

This is worked out here for every op, and an op that is not known to keep data as it is makes values
that may grow. So a rule that forgets its bounds costs a proof, and not the truth.

Any input may be a mask. To learn what a count over it comes to, an op's rule is applied again, to
tensors with the bounds that they have when the inputs are all ones, and all zeros. Inputs that are
all very low, or all very high, show whether any data passes a threshold that those two do not.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from sizesolver.algebra.expr import Expr
from sizesolver.algebra.logic import Truth, negate
from sizesolver.algebra.ratio import Ratio
from sizesolver.ir import context
from sizesolver.ir.ops import ALL_ARGUMENTS, Growth, Op, Role
from sizesolver.ir.tensor import (
    DATA,
    EXTREMES,
    UNKNOWN_ORIGIN,
    Origin,
    ShapeTensor,
    Span,
    new_tensor,
    origin,
    shape,
    tensors_in,
)
from sizesolver.rules.spans import TRACKED

_ZERO, _ONE = Span(0, 0), Span(1, 1)
_POSITIONS = (torch.int64, torch.int32)
_FAR_FLOAT = 2**10  # exact in half precision, and its square in float32
_FAR_INTEGER = 2**18  # past the token ids in use

_ACTIVATION, _GROWN_ACTIVATION = Origin(False, from_floats=True), Origin(True, from_floats=True)
_MAY_ADD_UP = (Growth.SUM, Growth.PRODUCT, Growth.ANY)
_WITHOUT_VALUES = (Role.CONVOLUTION, Role.BATCH_STATISTICS)  # their rules bound no element
_TESTS = (Growth.CHECK, Growth.THRESHOLD)


def of_input(tensor: ShapeTensor) -> Origin:
    if not tensor.from_data:
        return UNKNOWN_ORIGIN
    from_floats, extremes = tensor.is_floating_point(), _extremes_of(tensor.dtype)
    return Origin(False, _ZERO, _ONE, from_floats=from_floats, at_extremes=extremes)


def _extremes_of(dtype: torch.dtype) -> tuple[Span | None, ...]:
    if dtype is torch.bool or dtype.is_complex:
        return None, None
    limits = torch.finfo(dtype) if dtype.is_floating_point else torch.iinfo(dtype)
    far = _FAR_FLOAT if dtype.is_floating_point else _FAR_INTEGER
    ends = int(max(limits.min, -far)), int(min(limits.max, far))
    return tuple(Span(end, end) for end in ends)


def of_activations(op: Op, operands: Sequence[ShapeTensor], sized: bool) -> Origin | None:
    """A short cut for most ops: the origin of a result without bounds, where that is plain."""
    found = {operand.origin for operand in operands}
    is_special = op.reads is not ALL_ARGUMENTS or op.picks_from is not None or op.growth in _TESTS
    if is_special or not found or not found <= {_ACTIVATION, _GROWN_ACTIVATION}:
        return None
    if _GROWN_ACTIVATION in found:
        return _GROWN_ACTIVATION
    may_grow = op.growth in _MAY_ADD_UP or (sized and op.growth is not Growth.NEVER)
    return None if may_grow else _ACTIVATION


def is_data(value: Any) -> bool:
    return value.from_data if type(value) is ShapeTensor else type(value) is nn.Parameter


class Provenance:
    """One op's operands as they are before it, from which its results get their origins."""

    def __init__(self, op: Op, args: list[Any], kwargs: dict[str, Any]) -> None:
        self.rule: Any = op.rule
        self.growth = op.growth
        self.limited = context.current().limited  # then plain values may come from sizes
        given = [*args, *kwargs.values()]
        self.operands = read = tensors_in(given)
        source = len(args) if op.picks_from is None else op.picks_from
        if source < len(args) and is_data(args[source]):
            given = read = [args[source]]
        elif op.reads is not ALL_ARGUMENTS:
            given = [*args[op.reads], *kwargs.values()]
            read = tensors_in(given)
        self.origins = {origin(tensor) for tensor in read}
        self.tested = [origin(tensor).tested for tensor in read if is_data(tensor)]
        self.supposed = max((each.supposed for each in self.origins), default=0)
        if self.supposed and sum(map(is_data, read)) > 1:
            self.supposed = 2
        self.grows = (
            any(each.grows for each in self.origins)
            or (self.limited and any(type(tensor) is torch.Tensor for tensor in read))
            or (
                op.growth is not Growth.NEVER
                and any(isinstance(value, Expr | Ratio) for value in given)
            )
        )
        fills = (0, 1) if self.grows else (0, 1, *EXTREMES)
        self.filled = {
            fill: _with_bounds((args, kwargs), fill)
            for fill in fills
            if op.role not in _WITHOUT_VALUES and any(e.bounds_at(fill) for e in self.origins)
        }

    def mark(self, results: Sequence[torch.Tensor], *, by_rule: bool) -> None:
        """Give each of `results` its origin; without `by_rule`, nothing is known of the op."""
        if not any(type(result) is ShapeTensor for result in results):
            return
        counts = not by_rule or self._adds_up(results[0])
        zeros: list[Span | None] = [None] * len(results)
        ones = lows = highs = zeros
        if self.filled and by_rule and any(result.dtype in TRACKED for result in results):
            zeros, ones = (self._bounds(self.filled.get(fill), len(results)) for fill in (0, 1))
            if not counts and any([*zeros, *ones]):
                lows, highs = (self._bounds(self.filled.get(f), len(results)) for f in EXTREMES)
        inherited = [each.full for each in self.origins if each.full is not None]
        from_floats = any(each.from_floats for each in self.origins)
        each_result = zip(results, zeros, ones, lows, highs, strict=True)
        for result, at_zeros, at_ones, *at_extremes in each_result:
            if type(result) is not ShapeTensor:
                continue
            grows = self.grows or counts or _has_size(result.span) or not result.from_data
            grows |= self.limited and self.growth is Growth.COMPUTED and result.dtype in _POSITIONS
            if _is_constant(result.span) or (self.growth is Growth.CHECK and result.from_data):
                grows = False
            if not result.from_data:
                result.origin = UNKNOWN_ORIGIN if grows else DATA
                continue
            tested = self._is_tested(result)
            if at_zeros is at_ones is None and not inherited:  # as for most activations
                result.origin = Origin(grows, from_floats=from_floats, tested=tested)
                continue
            filling = [
                fill
                for fill, values in enumerate((at_zeros, at_ones))
                if _has_size(values) or (counts and values is not None and values[:2] != (0, 0))
            ]
            if 0 in filling and at_zeros and context.current().holds(at_zeros.high < 0):
                filling.remove(0)  # no count is negative
            full = max(inherited + filling, default=None) if grows else None
            if full == 0 and at_ones is None:  # ones may be what makes it grow
                full = 1
            result.origin = Origin(
                grows, at_zeros, at_ones, full, from_floats, self.supposed, tested=tested
            )
            is_threshold = self.growth is Growth.THRESHOLD and not grows
            if result.dtype is not torch.bool:
                result.origin = result.origin._replace(at_extremes=tuple(at_extremes))
            elif is_threshold and at_zeros == at_ones == _ZERO and _ONE in at_extremes:
                # No mask passes `ids > 3`, but most tokens do. Nothing passes `x.abs() < 0`.
                result.origin = result.origin._replace(at_zeros=_ONE, supposed=self.supposed or 1)

    def _is_tested(self, result: torch.Tensor) -> bool:
        """Floats that a mask has only been mixed into are activations again."""
        if self.growth is Growth.THRESHOLD:
            return True
        return any(self.tested) and (all(self.tested) or not result.is_floating_point())

    def _adds_up(self, result: torch.Tensor) -> bool:
        """Whether the op may combine more elements as a size grows."""
        if self.growth not in _MAY_ADD_UP:
            return False
        if not self.operands or not result.is_floating_point() or self.limited:
            return True
        dims = shape(self.operands[0])
        if self.growth is Growth.SUM:
            return _sizes_in(dims) != _sizes_in(shape(result))
        return self.growth is Growth.ANY or bool(_sizes_in(dims[-1:]))

    def _bounds(self, call: Any, count: int) -> list[Span | None]:
        """Bounds on each result, from the rule applied to the arguments in `call`."""
        unknown: list[Span | None] = [None] * count
        if call is None:
            return unknown
        args, kwargs = call
        token = context.active.set(_Rehearsal(context.current()))
        try:
            result = self.rule(*args, **kwargs)
        except Exception:  # the rule has answered for the op; only these bounds are lost
            return unknown
        finally:
            context.active.reset(token)
        made = tensors_in(args[0] if result is None else result)
        found = [getattr(tensor, "span", None) for tensor in made]
        return found if len(found) == count else unknown


class _Rehearsal:
    """Stands for the run while a rule is applied again: it answers, and records nothing."""

    recording = False

    def __init__(self, run: Any) -> None:
        self.holds, self.choose, self.is_stale = run.holds, run.choose, run.is_stale
        self.pin = self.pieces = run.pin
        self.printed = run.printed

    def branch(self, condition: Truth) -> bool:
        if not self.holds(condition) and not self.holds(negate(condition)):
            raise context.NoRule
        return bool(self.holds(condition))

    def _ignore(self, *args: Any) -> None:
        pass

    require = assume = reshaping = _ignore


def _with_bounds(value: Any, fill: int) -> Any:
    """`value` with copies of its tensors, bounded as they are when the inputs hold only `fill`."""
    if type(value) is ShapeTensor:
        bounds = origin(value).bounds_at(fill) or value.known
        copy = new_tensor(value.dims, value.kind, value.memory, bounds)
        copy.from_data, copy.origin = value.from_data, DATA
        return copy
    if type(value) is dict:
        return {key: _with_bounds(item, fill) for key, item in value.items()}
    if type(value) in (tuple, list):
        return type(value)([_with_bounds(item, fill) for item in value])
    return value


def _has_size(values: Span | None) -> bool:
    return values is not None and bool(_sizes_in(values[:2]))


def _is_constant(values: Span | None) -> bool:
    return values is not None and values.low == values.high and values.low in (0, 1)


def _sizes_in(dims: Sequence[Any]) -> list[Expr]:
    return [dim for dim in dims if isinstance(dim, Expr)]
