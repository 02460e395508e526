"""The next valid size, and padding a tensor up to it."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from sizesolver.commands.solve.answer import Answer
from sizesolver.errors import InputError, SizeSolverError, UndecidedError
from sizesolver.sets.line import Line
from sizesolver.sets.region import Point
from sizesolver.sets.tried import between
from sizesolver.solver import search

_LONGEST_SET_TEXT = 200


def _reflect(index: Tensor, size: int) -> Tensor:
    return size - 1 - (index % max(2 * size - 2, 1) - (size - 1)).abs()


# The position that each padded position copies. Unlike F.pad, these take any axis and any amount.
SOURCES: dict[str, Callable[[Tensor, int], Tensor]] = {
    "reflect": _reflect,
    "replicate": lambda index, size: index.clamp(max=size - 1),
    "circular": lambda index, size: index % size,
}
MODES = ("constant", *SOURCES)


def pad_end(tensor: Any, amounts: Sequence[int], mode: str, value: float) -> Any:
    """Add `amounts[i]` positions after the last one of axis i. A plain int just grows."""
    if isinstance(tensor, int):
        return tensor + amounts[0]
    if mode == "constant":
        return F.pad(tensor, [side for n in reversed(amounts) for side in (0, n)], value=value)
    for axis, amount in enumerate(amounts):
        if amount:
            size = tensor.shape[axis]
            sources = SOURCES[mode](torch.arange(size, size + amount, device=tensor.device), size)
            tensor = torch.cat([tensor, tensor.index_select(axis, sources)], axis)
    return tensor


class Targets:
    """The valid sizes of an answer, searched upward along the `growing` names only."""

    def __init__(self, answer: Answer, growing: Sequence[str]) -> None:
        self.growing = growing
        self.grows = [name in growing for name in answer.names]
        self._use(answer)

    def _use(self, answer: Answer) -> None:
        self.answer, self.boxes = answer, [box for _, box in answer.sizes.region.boxes()]

    def next_valid(self, point: Point) -> Point:
        """Without a proof, the answer first grows to take in the sizes from `point` up."""
        found, answer = self._known_from(point), self.answer
        if found is None and answer.sizes.undecided:
            engine, question = answer.engine, answer.question
            decision = engine.decide_from(question, answer.decision, point, self.growing)
            self._use(Answer(engine, question, decision))
            found = self._known_from(point)
        if found is None:
            raise self._refusal(point)
        return found

    def _known_from(self, point: Point) -> Point | None:
        sizes = self.answer.sizes
        found = (self._among_relations if sizes.region.related else self._among_boxes)(point)
        skips = found and sizes.undecided and sizes.undecided & between(sizes.names, point, found)
        return None if skips else found

    def _among_boxes(self, point: Point) -> Point | None:
        """What `search.nearest` gives, without building a region on every new size."""
        held = [axis for axis, grows in enumerate(self.grows) if not grows]
        corners: list[Any] = [tuple(map(Line.above, box, point)) for box in self.boxes]
        fitting = [c for c in corners if None not in c and all(c[a] == point[a] for a in held)]
        return min(fitting, key=lambda corner: (sum(corner), corner), default=None)

    def _among_relations(self, point: Point) -> Point | None:
        region = self.answer.sizes.region
        if point in region:
            return point
        allowed = {
            name: Line.between(size, math.inf if grows else size)
            for name, size, grows in zip(region.names, point, self.grows, strict=True)
        }
        return search.nearest(region.within(allowed), point, upward=True)

    def _refusal(self, point: Point) -> SizeSolverError:
        answer = self.answer
        given = ", ".join(f"{name}={size}" for name, size in zip(answer.names, point, strict=True))
        if answer.limit is not None:
            return UndecidedError(
                f"cannot pad {given}: no valid size from there up is known, as sizes were checked "
                f"only {answer.checked} ({answer.obstacle}); pass budget=Budget(up_to=...)"
            )
        if len(valid := str(answer.sizes)) > _LONGEST_SET_TEXT:
            valid = valid[:_LONGEST_SET_TEXT] + "..."
        held = [name for name, grows in zip(answer.names, self.grows, strict=True) if not grows]
        cause = "no valid size is that large"
        if held and answer.sizes.above(point) is not None:
            cause = f"{', '.join(held)} would have to grow, and is not padded"
        label = answer.subject.with_mode("valid", " in ")
        return InputError(f"cannot pad {given}: {cause} ({label}: {valid})")
