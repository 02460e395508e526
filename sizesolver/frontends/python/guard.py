"""The dispatch mode under which real ops run. It sees every write, allocation and draw."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from sizesolver.dispatch import PerThreadMode, drawn_from, schema_of
from sizesolver.frontends.python.draws import Draws
from sizesolver.frontends.python.forecasts import bytes_to_come
from sizesolver.frontends.python.meter import Meter
from sizesolver.frontends.python.writes import Journal
from sizesolver.ir.tensor import ShapeTensor, tensors_in

_MOST_DRAWS_FOR_PYTHON = 64  # elements; a larger draw of floats is noise
_UNIFORM = ("rand", "uniform_")


class Guard(PerThreadMode):
    """`before_op` and `over_memory` are called to end the pass, by raising."""

    def __init__(
        self,
        journal: Journal,
        draws: Draws,
        room: float,
        before_op: Callable[[], None],
        over_memory: Callable[[], None],
    ) -> None:
        super().__init__()
        self.journal, self.draws, self.room = journal, draws, room
        self._before_op, self._over_memory = before_op, over_memory
        self._meter = Meter(journal.made)
        self._has_drawn = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        with torch._C.DisableTorchFunction():
            if ShapeTensor in types or not isinstance(func, torch._ops.OpOverload):
                return func(*args, **kwargs)
            self._before_op()
            op = schema_of(func)
            for tensor in tensors_in(op.targets(args, kwargs)) if op.written else ():
                self.journal.protect_elements(tensor)
            given = tensors_in(args) if op.allocates else []
            if op.allocates:
                left = self.room - self._meter.taken
                self.reserve(bytes_to_come(func, given, args, kwargs, left))
            result = self._draw(func, args, kwargs) if op.with_generator else func(*args, **kwargs)
            if op.allocates:
                self._meter.add([t for t in tensors_in(result) if not t.is_meta], given[:1])
                self.reserve(0)
            whole = isinstance(result, torch.Tensor) and result.dtype is torch.int64
            if self._has_drawn and (whole or isinstance(result, int | float)):
                self.draws.made = True
        return result

    def reserve(self, size: float) -> None:
        """Make sure that so many more bytes fit."""
        if self._meter.taken + size > self.room:
            self._over_memory()

    def _draw(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        result = drawn_from(self.draws.twin, func, args, kwargs)
        if isinstance(result, torch.Tensor) and result.numel():
            whole = not result.is_floating_point() and not result.is_complex()
            small = result.numel() <= _MOST_DRAWS_FOR_PYTHON or _name(func) in _UNIFORM
            if self.draws.is_chance(kwargs.get("generator")):
                self.draws.count += 1
                self.draws.made |= whole
                self._has_drawn |= small
                if (whole or small) and (at := self.draws.extreme()) is not None:
                    _fill_at(result, func, args, at)
        return result


def _name(func: Any) -> str:
    return str(func.overloadpacket.__name__).removesuffix("_like")


def _fill_at(result: torch.Tensor, func: Any, args: Any, at: float) -> None:
    """Replace a uniform draw with the value that lies `at` that fraction of its range."""
    name = _name(func)
    ends = [arg for arg in args if type(arg) in (int, float)]
    if name in _UNIFORM:
        low, high = ends[0] if ends else 0, ends[1] if ends[1:] else 1
        result.fill_(low + (high - low) * at)
    elif name in ("randint", "random_") and ends:
        low, high = [0, *ends][-2:]
        result.fill_(low + int((high - low) * at))
