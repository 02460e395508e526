"""The other arguments of a call, which may decide the valid sizes and the order of the output."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from typing import Any

from numpy import ndarray
from torch import Tensor

from sizesolver.commands.fit.axes import Specs
from sizesolver.ir.call import Arguments, Slot
from sizesolver.ir.structures import Place, mapped, parts_of, value_at


class OtherArguments:
    """What `arguments`, by position or keyword, holds beside the inputs at `places`."""

    def __init__(self, arguments: dict[Any, Any], places: Sequence[Place]) -> None:
        self.values: list[Any] = []
        self._outline: list[Any] = []
        entered = {
            id(value_at(place, arguments)) for place in places
        }  # an array may be a dataclass

        def is_leaf(value: Any) -> bool:
            if isinstance(value, Tensor) or id(value) in entered or not parts_of(value):
                return True
            entered.add(id(value))  # it may hold itself
            self._outline.append(type(value))
            return False

        def slot(value: Any, place: Place) -> Slot:
            self._outline.append(place)
            if place in places:
                return Slot(places.index(place), is_input=True)
            self.values.append(value)
            return Slot(len(self.values) - 1, is_input=False)

        self._slots = mapped(slot, arguments, is_leaf)

    def key(self, *, ignoring: Collection[int] = ()) -> tuple[Any, ...]:
        """Equal for calls that differ only in the values with these indices."""
        values = [
            (type(value), ... if index in ignoring else _identity(value))
            for index, value in enumerate(self.values)
        ]
        return tuple(self._outline), tuple(values)

    def numbers(self) -> dict[int, float]:
        return {index: n for index, n in enumerate(self.values) if type(n) in (int, float)}

    def around(self, inputs: Specs) -> Specs:
        """`inputs`, as those of this call."""
        values = tuple(v.detach() if isinstance(v, Tensor) else v for v in self.values)
        arguments = Arguments(self._slots, values)
        return tuple(replace(spec, arguments=arguments) for spec in inputs)


def _identity(value: Any) -> Hashable:
    if isinstance(value, Tensor | ndarray):
        return value.shape, value.dtype
    if isinstance(value, set):
        return frozenset(value)
    if parts_of(value) == {}:
        return ()
    try:
        hash(value)
    except TypeError:
        return id(value)  # the answer for it keeps it alive
    return value  # type: ignore[no-any-return]
