"""A list that a loop over a size adds to, so that its length is a formula."""

from collections.abc import Callable
from types import FrameType
from typing import Any

import torch

from sizesolver.algebra.expr import Dim
from sizesolver.frontends.python.loop_state import forget_values
from sizesolver.frontends.python.running import current
from sizesolver.ir.tensor import UNKNOWN_LAYOUT, ShapeTensor, shape


class GrowingList(list[Any]):
    """Until an item stands for several, it is a list like any other."""

    __class__ = property(lambda self: list)  # type: ignore[assignment]

    def __init__(self, items: list[Any], maker: FrameType | None = None) -> None:
        super().__init__(items)
        self.maker = maker
        self.times: dict[int, Dim] = {}  # by place, how many items one stands for
        self.open_turns = 0  # while there are any, items are missing
        self.last_is_read = False

    @property
    def items(self) -> list[Any]:
        return list.copy(self)

    @property
    def is_plain(self) -> bool:
        return not self.times and not self.open_turns

    def repeat_from(self, start: int, turns: Dim) -> None:
        for place in range(start, list.__len__(self)):
            self.times[place] = self.times.get(place, 1) * turns

    def length(self) -> Dim:
        self._need(not self.open_turns)
        return list.__len__(self) + sum(times - 1 for times in self.times.values())

    def _need(self, is_known: bool) -> None:
        if not is_known:
            raise current().untraceable("a list that a loop has filled is read item by item")

    def __bool__(self) -> bool:
        return list.__len__(self) > 0

    def __getitem__(self, index: Any) -> Any:
        if type(index) is int and index == -1 and (self.last_is_read or not self.open_turns):
            self.last_is_read = True
        elif type(index) is slice and index == slice(None, None, -1) and not self.is_plain:
            copy = GrowingList(self.items)
            copy.times, copy.open_turns = self.times, self.open_turns
            copy.reverse()
            return copy
        elif not self.is_plain:
            self._need(type(index) is int and not self.open_turns)
            self._need(max(self.times) < index + len(self.items) if index < 0 else True)
            self._need(index <= min(self.times))
        return list.__getitem__(self, index)

    def reverse(self) -> None:
        self._need(not self.open_turns)
        list.reverse(self)
        self.times = {len(self.items) - 1 - place: times for place, times in self.times.items()}

    def __radd__(self, other: Any) -> Any:
        self._need(self.is_plain)
        return NotImplemented  # the other list goes on, and for `+=` in place

    def extend(self, items: Any) -> None:
        self._need(items is not self or self.is_plain)  # only then does C code not iterate
        list.extend(self, items)

    def __iadd__(self, items: Any) -> Any:  # type: ignore[misc]
        self.extend(items)
        return self

    def joined(self, join: Callable[[list[Any]], Any]) -> torch.Tensor:
        """What `join` would make of all the items: each adds the same to the sizes every time."""
        self._need(not self.open_turns)
        result = join(self.items)
        self._need(type(result) is ShapeTensor)
        dims = list(result.dims)
        for place, times in self.times.items():
            longer = shape(join([*self.items, self.items[place]]))
            gains = [new - old for new, old in zip(longer, result.dims, strict=True)]
            dims = [size + (times - 1) * gain for size, gain in zip(dims, gains, strict=True)]
        result.dims = tuple(dims)
        current().tensors.add(result.dims)
        if result.memory is not None and result.memory.strides is not None:
            result.memory = UNKNOWN_LAYOUT
        return forget_values(result)


def _if_plain(name: str) -> Callable[..., Any]:
    def method(self: GrowingList, *args: Any, **kwargs: Any) -> Any:
        self._need(all(each.is_plain for each in (self, *args) if type(each) is GrowingList))
        return getattr(list, name)(self, *args, **kwargs)

    return method


_SPECIAL = (
    "len iter reversed contains setitem delitem add mul rmul imul eq ne lt le gt ge reduce_ex"
)
_NAMED = "clear copy count index insert pop remove sort"
for _name in (*(f"__{name}__" for name in _SPECIAL.split()), *_NAMED.split()):
    setattr(GrowingList, _name, _if_plain(_name))
