"""Inputs that are wrong in another way than their size: channels, axis order or rank."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Literal, NamedTuple

import torch

from sizesolver.algebra.expr import Symbol
from sizesolver.algebra.logic import Compare
from sizesolver.commands.check.alternatives import Alternatives, survey
from sizesolver.commands.check.attempt import Attempt, attempt_at
from sizesolver.commands.check.named_call import NamedCall, Order
from sizesolver.errors import UndecidedError
from sizesolver.ir.call import InputSpec
from sizesolver.ir.ops import Concern, Role
from sizesolver.ir.records import Step

_COLOURS = 3
# Torch's Python layers and the model's own code raise errors that have nothing but their words.
_WORDS = {
    Concern.FEATURES: r"channel|feature|embed|input_size|normali[sz]ed|mat1",
    Concern.RANK: r"rank|axes|dimension(s|al)|out of range|\d-?D\b|unpack",
}
_LENGTH = r"\blength\b"  # "the input features must be of length 3000" is not about features


class Edit(NamedTuple):
    """A change to the input at position `input`. `code` has a {} for the tensor, or is empty."""

    kind: Literal["channels", "order", "rank"]
    input: int
    dims: tuple[int | str, ...]
    code: str
    words: str
    order: tuple[int, ...] = ()  # of the axes, if it changes

    def in_numpy(self, spec: InputSpec) -> "Edit":
        """With `code` for an array."""
        code = f"{{}}.transpose{self.order}" if self.order else "{}"
        if math.prod(spec.at({})) != math.prod(map(int, self.dims)):
            code = f"np.broadcast_to({code}, {self.dims})"
        elif len(spec.dims) != len(self.dims):
            code += f".reshape{self.dims}"
        return self._replace(code=self.code and code)

    def applied(self, spec: InputSpec) -> InputSpec:
        """The user's own data goes along: it may be what fails."""
        data, dims = spec.data, tuple(map(int, self.dims))
        if data is not None and self.code:
            data = torch.as_tensor(data).detach().to_dense()
            data = data.permute(self.order) if self.order else data
            data = data.reshape(dims) if data.numel() == math.prod(dims) else data.expand(dims)
        labels = spec.labels if self.kind == "channels" else ()
        return replace(spec, dims=dims, data=data, labels=labels)


class Mistake(NamedTuple):
    """`mended` is the input after `edit`. If its size fails too, it has `alternatives`."""

    edit: Edit
    mended: Attempt
    alternatives: Alternatives | None = None


def first_attempt(call: NamedCall) -> Attempt:
    """Read the shapes again if the model takes their last axis for its channels."""
    attempt = attempt_at(call)
    spec = call.subject.specs[0]
    if call.order is Order.CHANNELS_FIRST and not call.labelled and len(spec.dims) > 2:
        last = Symbol(str(spec.dims[-1]))
        if _is_read_as_channels(last, attempt.steps_begun) or _fails_as_channels(last, attempt):
            return attempt_at(replace(call, order=Order.CHANNELS_LAST))
    return attempt


def _is_read_as_channels(size: Symbol, steps: list[Step]) -> bool:
    for step in steps:
        dims = step.inputs[0] if step.inputs else ()
        if size not in dims:
            continue
        if _is_convolution(step):
            return dims[: 2 - len(step.inputs[1])][-1:] == (size,)
        if step.op.role is Role.FEATURES:
            return dims[-1] == size
        if step.windows:
            return False
    return False


def _fails_as_channels(size: Symbol, attempt: Attempt) -> bool:
    """Torch's Python layers test the count themselves, before any op sees it."""
    test = attempt.cut and attempt.cut.condition
    bare = isinstance(test, Compare) and test.operator == "==" and size in (test.left, test.right)
    return bare and _is_about(Concern.FEATURES, attempt)


def _is_about(concern: Concern, attempt: Attempt) -> bool:
    if attempt.cut and attempt.cut.concern:
        return attempt.cut.concern is concern
    message = attempt.failure.message if attempt.failure else ""
    if concern is Concern.FEATURES and re.search(_LENGTH, message):
        return False
    return bool(re.search(_WORDS[concern], message))


def may_test_a_size(attempt: Attempt) -> bool:
    """Whether the model's own code raised, in words that blame neither channels nor rank."""
    is_own = attempt.failure is not None and attempt.failure.site.op == "raise"
    return is_own and not any(_is_about(concern, attempt) for concern in _WORDS)


def _is_convolution(step: Step) -> bool:
    return step.op.role is Role.CONVOLUTION and len(step.inputs) > 1


def unbatched_step(attempt: Attempt) -> Step | None:
    """The first convolution, if it took its input for a single sample."""
    step = next(filter(_is_convolution, attempt.steps_begun), None)
    return step if step and len(step.inputs[0]) == len(step.inputs[1]) - 1 else None


def find_mistake(attempt: Attempt) -> Mistake | None:
    """The first edit that works; failing that, the first that leaves only a wrong size."""
    call, promising = attempt.call, []
    for found in _edits(attempt):
        edit = found.in_numpy(call.given[found.input]) if call.subject.is_onnx else found
        given = list(call.given)
        given[edit.input] = edit.applied(given[edit.input])
        order = call.order if edit.kind == "channels" else Order.CHANNELS_FIRST
        with suppress(UndecidedError):
            mended = first_attempt(replace(call, given=tuple(given), order=order))
            if unbatched_step(mended):
                continue
            if mended.ok and mended.confirmed().ok:
                return Mistake(edit, mended)
            further = len(mended.steps) > len(attempt.steps) or unbatched_step(attempt)
            changed = _complaint(mended) != _complaint(attempt)
            if further and changed and mended.involved and attempt.trace:
                promising.append((edit, mended))
    for edit, mended in promising:
        alternatives = survey(mended, share=0.25)
        if alternatives.found:
            return Mistake(edit, mended, alternatives)
    return None


def _complaint(attempt: Attempt) -> object:
    return attempt.failure and (attempt.failure.site, attempt.failure.message)


def _edits(attempt: Attempt) -> Iterator[Edit]:
    # An extra axis makes much else run by broadcasting, so something has to point at the rank.
    concerns = Concern.RANK, Concern.FEATURES
    rank_in_doubt = unbatched_step(attempt) or any(_is_about(each, attempt) for each in concerns)
    tensors = {index: spec for index, spec in enumerate(attempt.call.given) if not spec.is_number}
    for index, spec in tensors.items():
        yield from _reorderings(index, spec)
        if rank_in_doubt:
            yield from _new_ranks(index, spec, attempt)
    for index in tensors:
        yield from _new_channels(index, attempt)


def _reorderings(index: int, spec: InputSpec) -> Iterator[Edit]:
    dims, rank = spec.dims, len(spec.dims)
    if rank < 3:
        return
    last = "has its channels last, but the model takes them first"
    first = "has its channels first, but the model takes them last"
    orders = {(0, *range(2, rank), 1): first, (0, rank - 1, *range(1, rank - 1)): last}
    if rank == 3:
        orders[0, 2, 1] = "has its last two axes the wrong way round"
    if rank == 5:
        orders[0, 2, 1, 3, 4] = "has its channels and its depth the wrong way round"
    for order, words in reversed(orders.items()):
        if (moved := tuple(dims[axis] for axis in order)) != dims:
            yield Edit("order", index, moved, f"{{}}.permute{order}", words, order)
    order = (rank - 1, *range(rank - 1))
    if spec.within and rank == 3:  # in a list of images, none has a batch axis
        yield Edit("order", index, (dims[-1], *dims[:-1]), f"{{}}.permute{order}", last, order)
    code = f"{{}}.permute{order}.unsqueeze(0)"
    words = "has its channels last, and no batch axis"
    yield Edit("order", index, (1, dims[-1], *dims[:-1]), code, words, order)


def _new_ranks(index: int, spec: InputSpec, attempt: Attempt) -> Iterator[Edit]:
    dims = spec.dims
    yield Edit("rank", index, (1, *dims), "{}.unsqueeze(0)", "has no batch axis")
    if len(dims) > 1:
        with_channel = (dims[0], 1, *dims[1:])
        yield Edit("rank", index, with_channel, "{}.unsqueeze(1)", "has no channel axis")
    bare = "has no batch and no channel axis"
    yield Edit("rank", index, (1, 1, *dims), "{}[None, None]", bare)
    if len(dims) == 2:  # a picture's height and width alone
        yield Edit("rank", index, (1, _COLOURS, *dims), f"{{}}.expand(1, {_COLOURS}, -1, -1)", bare)
    if _is_about(Concern.RANK, attempt):
        for axis in (axis for axis, size in enumerate(dims) if size == 1):
            fewer = dims[:axis] + dims[axis + 1 :]
            yield Edit("rank", index, fewer, f"{{}}.squeeze({axis})", "has an axis too many")
    if len(dims) > 2 and _is_about(Concern.FEATURES, attempt):
        width = math.prod(map(int, dims[1:]))
        if attempt.failure and str(width) in re.findall(r"\d+", attempt.failure.message):
            yield Edit("rank", index, (dims[0], width), "{}.flatten(1)", "is not flattened")


def _new_channels(index: int, attempt: Attempt) -> Iterator[Edit]:
    """The right count is among the numbers that the failure names."""
    assert attempt.failure is not None
    call, message = attempt.call, attempt.failure.message
    dims, named = call.given[index].dims, call.subject.specs[index].dims
    if len(dims) < 4 and not _is_about(Concern.FEATURES, attempt):
        return
    counts = dict.fromkeys(int(number) for number in re.findall(r"\b\d{1,6}\b", message))
    for axis in (axis for axis in range(1, len(dims)) if isinstance(named[axis], int)):
        noun = "feature" if axis == len(dims) - 1 and len(dims) < 4 else "channel"
        for count in (count for count in counts if count not in (0, dims[axis])):
            words = f"has {dims[axis]} {noun}{'s' * (dims[axis] != 1)}, but the model takes {count}"
            sizes = ", ".join(str(count if other == axis else -1) for other in range(len(dims)))
            code = f"{{}}.expand({sizes})" if dims[axis] == 1 else ""
            yield Edit("channels", index, (*dims[:axis], count, *dims[axis + 1 :]), code, words)
