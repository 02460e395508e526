"""What is known of a tensor's memory layout, and how to learn more once an op depends on it.

A tensor's `memory` is true at every size, so it is often `Loose` or unknown. Torch's real choice
tends to turn on which sizes are 1. It is worked out late, by branching, and only if a `view` or a
question about strides needs it. Where the backend chooses, several layouts stay possible.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product as combinations_of
from math import inf, prod
from typing import NamedTuple

import torch
from torch import Tensor

from sizesolver.algebra.expr import Dim, Symbol
from sizesolver.algebra.logic import All, AnyOf, Compare, Truth, all_of, any_of, negate
from sizesolver.ir.context import branch, current, holds
from sizesolver.ir.tensor import UNKNOWN_LAYOUT, Layout, ShapeTensor, layout, new_tensor, shape
from sizesolver.sets.line import Line
from sizesolver.sets.region import Region

Decide = Callable[[Truth], bool]
Layouts = Sequence[Layout | None]  # torch picks one of them
Derive = Callable[..., Layouts]  # from a `Decide`, and inputs that each have one layout

_MOST_COMBINATIONS = 64


class Loose(Layout):
    """A layout that says nothing of the strides of axes of size 1.

    No `view` reads those, but they decide whether a kernel takes an image for channels-last.
    """

    def __eq__(self, other: object) -> bool:
        return type(other) is Loose and tuple(self) == tuple(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = Layout.__hash__


def loose(memory: Layout | None, dims: Sequence[Dim]) -> Layout | None:
    """`memory`, without its claim on axes of size 1."""
    if memory is UNKNOWN_LAYOUT:
        return memory
    if all(isinstance(size, int) and size != 1 for size in dims):
        return memory and Layout(*memory)
    return Loose(*memory or (tuple(range(len(dims))), None))


def is_plain(tensor: Tensor) -> bool:
    """Whether the tensor is contiguous at every size, whatever the strides of axes of size 1."""
    memory = layout(tensor)
    return memory is None or memory == Loose(tuple(range(len(shape(tensor)))))


class Undecided(Exception):
    """A test on sizes is left open, and with it the layout."""


def if_decidable(condition: Truth, otherwise: bool = False) -> Truth:
    """`condition`, with `otherwise` for each part that the solver might not decide."""
    if isinstance(condition, bool) or condition.linear:
        return condition
    if isinstance(condition, Compare) and int in (type(condition.left), type(condition.right)):
        return condition  # a product against a number comes down to that number's divisors
    if isinstance(condition, All | AnyOf):
        join = all_of if isinstance(condition, All) else any_of
        return join(*[if_decidable(member, otherwise) for member in condition.members])
    return otherwise


def _by_branching(condition: Truth) -> bool:
    surely, possibly = if_decidable(condition), if_decidable(condition, True)
    if branch(surely):
        return True
    if surely == possibly or not branch(possibly):
        return False
    return _without_branching(condition)


def _without_branching(condition: Truth) -> bool:
    if holds(condition):
        return True
    if holds(negate(condition)):
        return False
    raise Undecided


class _Stored(NamedTuple):
    """A tensor as it was when an op read it, since in-place ops may change it."""

    dims: tuple[Dim, ...]
    memory: Layout | None
    pending: _Pending | None

    @classmethod
    def of(cls, tensor: Tensor) -> _Stored:
        return cls(shape(tensor), full_layout(tensor), getattr(tensor, "exact_layout", None))

    def tensors(self) -> list[Tensor]:
        found = self.pending.found if self.pending else [UNKNOWN_LAYOUT]
        layouts = [self.memory] if UNKNOWN_LAYOUT in found else found
        return [new_tensor(self.dims, torch.float32, memory) for memory in layouts]


@dataclass(eq=False)
class _Pending:
    """The way to a tensor's layouts from those of an op's inputs."""

    derive: Derive
    inputs: Sequence[_Stored]
    paths: Sequence[Region] = ()  # where paths were joined: the sizes that gave each input
    found: Layouts = (UNKNOWN_LAYOUT,)
    found_for: tuple[Region, Decide] | None = None  # the sizes at which `found` is true
    is_final: bool = False  # sizes alone decided each test on the way, so fewer would give the same

    def _is_found(self, region: Region, decide: Decide) -> bool:
        if self.found_for is None:
            return False
        if self.is_final:
            return _is_within(region, self.found_for[0])
        return self.found_for[0] is region and self.found_for[1] is decide

    def __call__(self, decide: Decide = _by_branching) -> Layout | None:
        """Fill in `found`. Returns the layout, if there is just one."""
        run, stack, done = current(), [self], set[_Pending]()
        while stack:  # a chain can be as long as the model, which is too long for recursion
            last = stack[-1]
            if last._is_found(run.region, decide):
                done.add(stack.pop())
                continue
            choices = run.choices
            try:
                pairs = zip(last.inputs, last.paths, strict=False)
                inputs = [each for each, path in pairs if decide(_within(path))] or last.inputs
                if open_ := [s.pending for s in inputs if s.pending and s.pending not in done]:
                    stack.append(open_[0])
                    continue
                last.found = _derived(last.derive, decide, [each.tensors() for each in inputs])
                last.is_final = all(each.pending.is_final for each in inputs if each.pending)
            except Undecided:
                last.found = [UNKNOWN_LAYOUT]
            if UNKNOWN_LAYOUT in last.found or run.choices != choices or run.facts:
                last.is_final = False
            last.found_for = run.region, decide
        return _only(self.found)


@lru_cache(maxsize=256)
def _is_within(part: Region, whole: Region) -> bool:
    return part == whole or part & whole == part


@lru_cache(maxsize=256)
def _within(region: Region) -> Truth:
    def on_line(size: Symbol, line: Line) -> Truth:
        return any_of(
            *[
                all_of(size >= start, stop == inf or size < int(stop), low <= rest, rest < high)
                for start, stop, pattern in line.pieces()
                for rest in [size % pattern.period]
                for low, high in pattern.runs
            ]
        )

    sizes = [*map(Symbol, region.names)]
    return any_of(*[all_of(*rest, *map(on_line, sizes, box)) for rest, box in region.boxes()])


def _derived(derive: Derive, decide: Decide, inputs: Sequence[Sequence[Tensor]]) -> Layouts:
    if prod(map(len, inputs)) > _MOST_COMBINATIONS:
        raise Undecided
    found = [memory for chosen in combinations_of(*inputs) for memory in derive(decide, *chosen)]
    return list(dict.fromkeys(found))


def _only(layouts: Layouts) -> Layout | None:
    return layouts[0] if len(layouts) == 1 else UNKNOWN_LAYOUT


def full_layout(tensor: Tensor) -> Layout | None:
    """As `layout`, which overlooks odd strides on a real tensor's axes of size 1."""
    memory = layout(tensor)
    if memory is None and type(tensor) is not ShapeTensor and 1 in tensor.shape:
        strides = tensor.stride()
        if any(step != prod(tensor.shape[axis + 1 :]) for axis, step in enumerate(strides)):
            return Layout(tuple(range(len(strides))), strides)
    return memory


def settle_later(result: ShapeTensor, derive: Derive, *inputs: Tensor) -> ShapeTensor:
    """`result`, with a note of how its layout follows from those of `inputs`."""
    result.exact_layout = _Pending(derive, [*map(_Stored.of, inputs)])
    return result


def laid_out(result: ShapeTensor, derive: Derive, *inputs: Tensor) -> ShapeTensor:
    """`result`, which is contiguous if `inputs` are, and otherwise as `derive` says."""
    if any(map(layout, inputs)):
        result.memory = UNKNOWN_LAYOUT
        settle_later(result, derive, *inputs)
    return result


def as_view(
    view: ShapeTensor, input: Tensor, derive: Callable[[Tensor], Layout | None]
) -> ShapeTensor:
    """`view`, with the layout that `derive` makes of any known layout of `input`."""
    dims = view.dims

    def follow(input: Tensor) -> Layout | None:
        memory = layout(input)
        if memory is UNKNOWN_LAYOUT:
            return memory
        return loose(derive(input), dims) if type(memory) is Loose else derive(input)

    view.memory = follow(input)
    if is_unsettled(input):
        settle_later(view, lambda _, exact: [follow(exact)], input)
    return view


def join_layouts(joined: ShapeTensor, tensors: Sequence[Tensor], paths: Sequence[Region]) -> None:
    """Give `joined` the layout of each of `tensors`, at the sizes of the path that made it."""
    layouts = set(map(layout, tensors))
    joined.memory = _only([*layouts])
    if len(layouts) > 1 and all(map(is_plain, tensors)):
        joined.memory = loose(None, joined.dims)
    if len(layouts) > 1 or any(map(is_unsettled, tensors)):
        inputs = [*map(_Stored.of, tensors)]
        joined.exact_layout = _Pending(lambda _, *taken: [*map(layout, taken)], inputs, paths)


def is_unsettled(tensor: Tensor) -> bool:
    """Whether more can be learnt of the tensor's layout."""
    return type(tensor) is ShapeTensor and tensor.exact_layout is not None


def settled(tensor: Tensor, *, branching: bool = True) -> list[Tensor]:
    """A tensor of the same sizes for each layout that this one may have."""
    stored = _Stored.of(tensor)
    if stored.pending:
        stored.pending(_by_branching if branching else _without_branching)
    return stored.tensors()


def layout_now(derive: Derive, *inputs: Tensor) -> Layout | None:
    """The layout that `derive` gives, if it is the same at all sizes in play."""
    try:
        choices = [settled(tensor, branching=False) for tensor in inputs]
        return _only(_derived(derive, _without_branching, choices))
    except Undecided:
        return UNKNOWN_LAYOUT


def agreed(
    tensor: Tensor, test: Callable[[Tensor], Truth | None], what: str
) -> tuple[Tensor, Truth]:
    """One layout of the tensor, and a test on it whose outcome all of its layouts share.

    `test` gives None for a layout that says too little. If they differ, only real runs can tell.
    """
    choices = settled(tensor) if layout(tensor) is UNKNOWN_LAYOUT else [tensor]
    outcomes = [outcome for outcome in map(test, choices) if outcome is not None]
    if len(outcomes) == len(choices):
        alike = any_of(all_of(*outcomes), negate(any_of(*outcomes)))
        if len(set(outcomes)) == 1 or holds(alike):
            return choices[0], outcomes[0]
    raise current().untraceable(f"{what} depends on a memory layout that is not known")
