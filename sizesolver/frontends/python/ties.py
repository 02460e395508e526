"""Joined tensors that, on some of their paths, are an argument or share another tensor's memory.

A joined tensor is a new one. That is as good, unless the model asks `y is x`, or writes to one of
them something that a shape can depend on. Then the paths have to be kept apart.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from types import CodeType
from typing import Any, NamedTuple

from sizesolver.frontends.python import frames, habits
from sizesolver.ir.tensor import ShapeTensor, tensors_in


class _Tied(NamedTuple):
    """A tensor as it was at the join."""

    tensor: ShapeTensor
    writes: int
    form: tuple[Any, ...]
    is_plain: bool

    @staticmethod
    def of(tensor: ShapeTensor) -> _Tied:
        is_plain = tensor.from_data and tensor.is_floating_point() and tensor.known is None
        form = tensor.dims, tensor.memory, tensor.exact_layout, tensor.known
        return _Tied(tensor, tensor.writes, form, is_plain and not _has_hidden_sharing(tensor))


class Ties:
    """Those of one pass."""

    def __init__(self) -> None:
        # By id, each joined tensor and those whose memory it may be.
        self._bases: dict[int, dict[int, ShapeTensor]] = {}
        self._pairs: list[tuple[_Tied, _Tied]] = []
        self._callers: set[CodeType] = set()
        self._first_call = 0  # of those that came after a tie
        self._has_mattered = False

    def join(self, joined: ShapeTensor, one: ShapeTensor, two: ShapeTensor) -> None:
        self._bases[id(joined)] = {id(joined): joined} | self._bases_of(one) | self._bases_of(two)

    def _bases_of(self, tensor: ShapeTensor) -> dict[int, ShapeTensor]:
        base = (tensor.aliases or [tensor])[0]
        return self._bases.get(id(base), {id(base): base})

    def _may_share(self, one: ShapeTensor, two: ShapeTensor) -> bool:
        return one is not two and not self._bases_of(one).keys().isdisjoint(self._bases_of(two))

    def between(self, result: Any, given: Any) -> list[tuple[ShapeTensor, ShapeTensor]]:
        """The ties of a call's joined result, with its arguments and within itself."""
        results, arguments = (
            [t for t in tensors_in(value) if type(t) is ShapeTensor] for value in (result, given)
        )
        return [
            (joined, other)
            for joined in results
            if (bases := self._bases.get(id(joined)))
            for other in (*results, *arguments, *filter(_has_hidden_sharing, bases.values()))
            if self._may_share(joined, other)
        ]

    def keep(self, pairs: Sequence[tuple[ShapeTensor, ShapeTensor]], calls: int) -> None:
        """`calls` is how many the model's functions have had so far."""
        if pairs:
            self._first_call = self._first_call if self._pairs else calls
            self._pairs += [(_Tied.of(one), _Tied.of(two)) for one, two in pairs]
            self._callers.update(frame.f_code for frame in frames.foreign_frames())

    def before_write(self, target: Any, operands: Iterable[Any]) -> None:
        """Torch refuses to write a part of a tensor from another part that overlaps it."""
        if self._pairs and type(target) is ShapeTensor:
            self._has_mattered |= any(
                (target.aliases or other.aliases) and target.aliases is not other.aliases
                for other in operands
                if type(other) is ShapeTensor and self._may_share(target, other)
            )

    def before_identity_test(self, one: ShapeTensor, two: ShapeTensor) -> None:
        """In instrumented code. Of any other, the bytecode has to tell."""
        self._has_mattered |= bool(self._pairs) and self._may_share(one, two)

    def may_have_mattered(self, called: Sequence[CodeType]) -> bool:
        """At the end of the pass, in which `called` has run."""
        if self._has_mattered or not self._pairs:
            return self._has_mattered
        codes = filter(frames.is_model_code, {*self._callers, *called[self._first_call :]})
        return any(map(habits.tests_identity, codes)) or any(map(_is_told_apart, self._pairs))


def _has_hidden_sharing(tensor: ShapeTensor) -> bool:
    """Among its own elements, or with a real tensor."""
    return tensor.real_base is not None or any(each.expanded for each in tensor.aliases or [tensor])


def _is_told_apart(pair: tuple[_Tied, _Tied]) -> bool:
    """Activations may be written to, as long as they keep their form."""
    sides = [(then, _Tied.of(then.tensor)) for then in pair]
    is_written = any(then.writes != now.writes for then, now in sides)
    is_plain = all(then.is_plain and now.is_plain for then, now in sides)
    return any(then.form != now.form for then, now in sides) or (is_written and not is_plain)
