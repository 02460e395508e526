"""Reading a recorded step as links from its inputs to its output.

An op that is not described here is opaque, so what depends on it is unknown rather than wrong.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

from sizesolver.algebra.expr import Dim
from sizesolver.geometry.moves import (
    Axes,
    Broadcast,
    Known,
    Link,
    Move,
    Plain,
    Regroup,
    Slide,
    Whole,
)
from sizesolver.geometry.resizing import Resize, resized
from sizesolver.ir.records import Dims, Step
from sizesolver.rules.api import RULES
from sizesolver.rules.windows import Window

Links = Sequence[Link | None]  # by input; None where only the input's shape or dtype is read
Reader = Callable[[Step, Known], Links]

KEEP, MIX, BLEND, SPREAD = Plain.KEEP, Plain.MIX, Plain.BLEND, Plain.SPREAD

_READERS: dict[str, Reader] = {}


def links_of(step: Step, known: Known) -> Links:
    """One link per input. Those that a reader leaves out, such as weights, are opaque."""
    reader = None if "fallback" in step.facts else _reader(family_of(step.func), step.site.op)
    alike = len({len(dims) for dims in step.outputs}) == 1
    links = list(reader(step, known)) if reader and alike and step.inputs else []
    return links + [Whole.OPAQUE] * (len(step.inputs) - len(links))


def family_of(func: Any) -> str:
    """The module of this package that has the op's rule, such as "pooling"."""
    rule = RULES.get(func)
    module = getattr(getattr(rule, "func", rule), "__module__", "")
    return module.removeprefix("sizesolver.rules.") if module.startswith("sizesolver.") else ""


@cache
def _reader(family: str, op: str) -> Reader | None:
    name = op.strip("_").removesuffix("_with_indices")
    name = name[:-2] if name[-2:] in ("1d", "2d", "3d") else name
    keys = (f"{family}.{name}", f"{family}.*")
    return next((_READERS[key] for key in keys if key in _READERS), None)


def _reads(family: str, ops: str = "*") -> Callable[[Reader], Reader]:
    """Register for ops (without a suffix such as "2d") among the rules of one module."""

    def register(reader: Reader) -> Reader:
        _READERS.update({f"{family}.{op}": reader for op in ops.split()})
        return reader

    return register


def argument(step: Step, index: int, name: str, default: Any = None) -> Any:
    return step.args[index] if index < len(step.args) else step.kwargs.get(name, default)


def in_place(dims: Dims, changed: Mapping[int, Move], uneven: Iterable[int] = ()) -> Axes:
    """Every axis stays; `changed` may count from the end."""
    moves = [(a, changed.get(a, changed.get(a - len(dims), KEEP))) for a in range(len(dims))]
    return Axes(tuple(moves), frozenset(uneven))


def _stretch(size: Dim, count: Dim, known: Known) -> Move:
    return KEEP if known.same(size, count) else SPREAD if size == 1 else Broadcast(size, count)


def _aligned(dims: Dims, result: Dims, known: Known) -> list[tuple[int | None, Move]]:
    first = len(result) - len(dims)
    return [(a, _stretch(size, result[a], known)) for a, size in enumerate(dims, first)]


def _slide(window: Window, size: Dim, count: Dim, known: Known, border: str = "constant") -> Move:
    if window[:4] == (1, 1, 1, 0) and known.same(size, count):
        return KEEP
    return Slide(window, size, count, border)


def _windows(step: Step, known: Known) -> dict[int, Move]:
    dims, result = step.inputs[0], step.outputs[0]
    return {a: _slide(w, dims[a], result[a], known) for a, w in step.facts["windows"].items()}


@_reads("pointwise")
def _pointwise(step: Step, known: Known) -> Links:
    result = step.outputs[0]
    return [
        Whole.SAME if dims == result else Axes(tuple(_aligned(dims, result, known)))
        for dims in step.inputs
        if len(dims) <= len(result)
    ]


@_reads("pointwise", "bucketize searchsorted isin")
@_reads("casts", "view_as_real view_as_complex")
def _opaque(step: Step, known: Known) -> Links:
    return []


@_reads("factories", "empty_like ones_like zeros_like full_like rand_like randn_like randint_like")
@_reads("factories", "new_empty new_ones new_zeros new_full")
@_reads("casts", "fill zero bernoulli cauchy exponential geometric log_normal normal random")
@_reads("casts", "uniform")
def _unread(step: Step, known: Known) -> Links:
    return [None]


@_reads("casts")
@_reads("repeating", "expand expand_as broadcast_to")
def _first_alone(step: Step, known: Known) -> Links:
    return [*_pointwise(step, known)[:1], *[None] * (len(step.inputs) - 1)]


@_reads("casts", "copy")
def _copy(step: Step, known: Known) -> Links:
    return [None, *_pointwise(step, known)[1:]]


@_reads("norms", "batch_norm prelu")  # by custom, the statistics of a batch are not counted
def _per_channel(step: Step, known: Known) -> Links:
    return [Whole.SAME]


@_reads("norms", "instance_norm group_norm")
def _per_sample(step: Step, known: Known) -> Links:
    dims = step.inputs[0]
    if step.site.op == "instance_norm" and not argument(step, 5, "use_input_stats", True):
        return [Whole.SAME]
    return [in_place(dims, {1: Plain.SHUFFLE} | dict.fromkeys(range(2, len(dims)), BLEND))]


@_reads("norms", "layer_norm rms_norm")
def _over_last_axes(step: Step, known: Known) -> Links:
    normalised = argument(step, 1, "normalized_shape")
    count = len(normalised) if isinstance(normalised, Sequence) else 1
    return [in_place(step.inputs[0], dict.fromkeys(range(-count, 0), BLEND))]


@_reads("norms", "glu")
def _glu(step: Step, known: Known) -> Links:
    return [in_place(step.inputs[0], {argument(step, 1, "dim", -1): Plain.SHUFFLE})]


@_reads("pointwise", "softmax log_softmax softmin special_softmax special_log_softmax")
def _softmax(step: Step, known: Known) -> Links:
    dims, axis = step.inputs[0], argument(step, 1, "dim")
    return [in_place(dims, {int(len(dims) not in (0, 1, 3)) if axis is None else axis: BLEND})]


@_reads("reductions", "cumsum cumprod logcumsumexp")
def _running(step: Step, known: Known) -> Links:
    return [in_place(step.inputs[0], {argument(step, 1, "dim"): Plain.CAUSAL})]


@_reads("reductions")
@_reads("ordering", "amax amin aminmax argmax argmin max min median nanmedian")
def _reduction(step: Step, known: Known) -> Links:
    kept = step.facts.get("axes")
    if step.site.op in ("max", "min") and len(step.inputs) == 2:
        return _pointwise(step, known)
    if kept is None and not step.outputs[0]:
        kept = ()
    if kept is None or len(kept) != len(step.outputs[0]):
        return []
    axes = range(len(step.inputs[0]))
    return [Axes(tuple((kept.index(a), KEEP) if a in kept else (None, MIX) for a in axes))]


@_reads("axes")
@_reads("indexing", "getitem")
def _view(step: Step, known: Known) -> Links:
    kept, slices = step.facts.get("axes"), step.facts.get("slices", {})
    if kept is None:
        return []
    moves: list[tuple[int | None, Move]] = []
    for axis, size in enumerate(step.inputs[0]):
        move: Move = KEEP
        if axis in slices:
            start, count, stride = slices[axis]
            move = _slide(Window(1, stride, before=-start), size, count, known)
        elif axis not in kept and not known.same(size, 1):
            return []  # indexed by a tensor
        moves.append((kept.index(axis) if axis in kept else None, move))
    return [Axes(tuple(moves))]


@_reads("reshape")
def _reshape(step: Step, known: Known) -> Links:
    before, after = step.inputs[0], step.outputs[0]
    if any(type(value).__name__ == "dtype" for value in step.args):
        return []
    link = Whole.SAME if before == after else Regroup(before, after)
    return [link, *[None] * (len(step.inputs) - 1)]


@_reads("repeating", "flip fliplr flipud")
def _flip(step: Step, known: Known) -> Links:
    return [in_place(step.inputs[0], dict.fromkeys(step.facts["slices"], Plain.SHUFFLE))]


@_reads("repeating", "roll")
def _roll(step: Step, known: Known) -> Links:
    axes = argument(step, 2, "dims")
    if axes is None or axes in ((), []):
        return []
    axes = axes if isinstance(axes, Sequence) else [axes]
    return [in_place(step.inputs[0], dict.fromkeys(axes, Plain.SHUFFLE))]


@_reads("repeating", "repeat tile")
def _repeat(step: Step, known: Known) -> Links:
    moves = _aligned(step.inputs[0], step.outputs[0], known)
    return [Axes(tuple((a, Plain.SHUFFLE if isinstance(m, Broadcast) else m) for a, m in moves))]


@_reads("repeating", "repeat_interleave")
def _repeat_each(step: Step, known: Known) -> Links:
    times, axis = argument(step, 1, "repeats"), argument(step, 2, "dim")
    if not isinstance(times, int) or axis is None or times < 1:
        return []
    dims, window = step.inputs[0], Window(times, times, transposed=True)
    return [in_place(dims, {axis: Slide(window, dims[axis], dims[axis] * times)})]


@_reads("repeating", "unfold")
def _unfold(step: Step, known: Known) -> Links:
    dims = step.inputs[0]
    return [in_place(dims, _windows(step, known), [len(dims)])] if "windows" in step.facts else []


@_reads("convolution", "conv conv_transpose convolution")
def _convolution(step: Step, known: Known) -> Links:
    moves = _windows(step, known)
    dims, channels = step.inputs[0], min(moves) - 1
    grouped = argument(step, 8 if step.site.op == "convolution" else 6, "groups", 1) != 1
    return [in_place(dims, moves | {channels: Plain.SHUFFLE if grouped else MIX})]


@_reads("pooling", "avg_pool max_pool lp_pool")
def _pool(step: Step, known: Known) -> Links:
    return [in_place(step.inputs[0], _windows(step, known))]


@_reads("pooling", "max_unpool")
def _unpool(step: Step, known: Known) -> Links:
    return [*_pool(step, known), None]


@_reads("pooling", "adaptive_avg_pool adaptive_max_pool")
def _adaptive_pool(step: Step, known: Known) -> Links:
    dims, result = step.inputs[0], step.outputs[0]
    axes = range(-int(step.site.op.removesuffix("_with_indices")[-2]), 0)
    return [in_place(dims, {a: resized(dims[a], result[a], Resize(), known) for a in axes})]


@_reads("resampling", "interpolate")
def _interpolate(step: Step, known: Known) -> Links:
    dims, result = step.inputs[0], step.outputs[0]
    mode, scales = argument(step, 3, "mode", "nearest"), argument(step, 2, "scale_factor")
    if mode == "area" or argument(step, 5, "recompute_scale_factor"):
        scales = None
    options = argument(step, 4, "align_corners"), argument(step, 6, "antialias", False)
    moves = {}
    for axis in range(2, len(dims)):
        how = Resize(mode, scales[axis - 2] if isinstance(scales, Sequence) else scales, *options)
        moves[axis] = resized(dims[axis], result[axis], how, known)
    return [in_place(dims, moves)]


@_reads("resampling", "pixel_shuffle pixel_unshuffle")
def _pixel_shuffle(step: Step, known: Known) -> Links:
    dims, result, up = step.inputs[0], step.outputs[0], step.site.op == "pixel_shuffle"
    factor = argument(step, 1, "upscale_factor" if up else "downscale_factor")
    window = Window(factor, factor, transposed=up)
    moves: dict[int, Move] = {axis: Slide(window, dims[axis], result[axis]) for axis in (-2, -1)}
    # Channels that differ would be dealt out to different rows, which PICK leaves in doubt.
    moves[-3] = Plain.PICK if up else Plain.SHUFFLE
    return [in_place(dims, moves, [] if up else [len(dims) - 3])]


@_reads("resampling", "channel_shuffle native_channel_shuffle")
def _channel_shuffle(step: Step, known: Known) -> Links:
    return [in_place(step.inputs[0], {1: Plain.SHUFFLE})]


@_reads("padding")
def _pad(step: Step, known: Known) -> Links:
    dims, result = step.inputs[0], step.outputs[0]
    mode = argument(step, 2, "mode", "constant") if step.site.op == "pad" else "constant"
    moves = {}
    for axis, (before, after) in step.facts["padding"].items():
        window = Window(1, before=before, after=after)
        moves[axis] = _slide(window, dims[axis], result[axis], known, mode)
        if mode != "constant" and not (known.holds(before >= 0) and known.holds(after >= 0)):
            moves[axis] = Plain.PICK
    return [in_place(dims, moves)]


@_reads("joining", "cat concat concatenate")
def _cat(step: Step, known: Known) -> Links:
    result = step.outputs[0]
    if any(len(dims) != len(result) for dims in step.inputs):
        return []
    axis = argument(step, 1, "dim", 0) % len(result)
    alone = sum(getattr(part, "from_data", False) for part in step.tensors) == 1
    links = []
    start: Dim = 0
    for dims in step.inputs:
        shift = Slide(Window(1, before=start), dims[axis], result[axis])
        links.append(in_place(dims, {axis: shift if alone else Plain.SHUFFLE}, [axis]))
        start += dims[axis]
    return links


@_reads("joining", "stack")
def _stack(step: Step, known: Known) -> Links:
    rank = len(step.outputs[0])
    new = argument(step, 1, "dim", 0) % rank
    link = Axes(tuple((axis, KEEP) for axis in range(rank) if axis != new), frozenset([new]))
    return [link] * len(step.inputs)


@_reads("joining", "chunk split split_with_sizes tensor_split")
def _split(step: Step, known: Known) -> Links:
    return [in_place(step.inputs[0], {argument(step, 2, "dim", 0): Plain.PICK})]


@_reads("joining", "unbind")
def _unbind(step: Step, known: Known) -> Links:
    rank = len(step.inputs[0])
    gone = argument(step, 1, "dim", 0) % rank
    moves = [(None, Plain.PICK) if a == gone else (a - (a > gone), KEEP) for a in range(rank)]
    return [Axes(tuple(moves))]


@_reads("gathering", "embedding")
def _embedding(step: Step, known: Known) -> Links:
    is_index = [dims == step.outputs[0][:-1] for dims in step.inputs]
    if is_index != [True, False] and getattr(step.func, "__module__", "") != "torch.nn.functional":
        return []
    return [in_place(step.inputs[0], {})]


@_reads("linear", "linear")
def _linear(step: Step, known: Known) -> Links:
    dims = step.inputs[0]
    return [in_place(dims, {-1: MIX})] if len(dims) == len(step.outputs[0]) else []


@_reads("linear", "matmul linalg_matmul mm bmm")
@_reads("linear", "addmm baddbmm")
def _matmul(step: Step, known: Known) -> Links:
    (*added, left, right), result = step.inputs, step.outputs[0]
    if min(len(left), len(right)) < 2:
        return []
    batches = [_aligned(dims[:-2], result[:-2], known) for dims in (left, right)]
    return [
        *[Axes(tuple(_aligned(dims, result, known))) for dims in added],
        Axes((*batches[0], (len(result) - 2, KEEP), (None, MIX))),
        Axes((*batches[1], (None, MIX), (len(result) - 1, KEEP))),
    ]


@_reads("contraction", "einsum")
def _einsum(step: Step, known: Known) -> Links:
    equation = step.args[0].replace(" ", "") if isinstance(step.args[0], str) else ""
    given, arrow, wanted = equation.partition("->")
    terms, result = given.split(","), step.outputs[0]
    if not arrow or any(len({*term} - {"."}) < len(term.replace(".", "")) for term in terms):
        return []
    *terms, wanted = map(_spelt_out, [*terms, wanted], [*step.inputs, result])

    def move(letter: str, size: Dim) -> tuple[int | None, Move]:
        axis = wanted.find(letter)
        return (None, MIX) if axis < 0 else (axis, _stretch(size, result[axis], known))

    return [Axes(tuple(map(move, *pair))) for pair in zip(terms, step.inputs, strict=True)]


def _spelt_out(term: str, dims: Dims) -> str:
    """With a sign of its own for each axis of an ellipsis, counted from the last."""
    count = len(dims) - len(term.replace("...", ""))
    return term.replace("...", "".join(chr(ord("0") - i) for i in reversed(range(count))))


@_reads("attention", "scaled_dot_product_attention")
def _attention(step: Step, known: Known) -> Links:
    query, key, value = step.inputs[:3]
    result = step.outputs[0]
    rows = len(result) - 2
    across = (rows, Plain.CAUSAL) if argument(step, 5, "is_causal") else (None, MIX)

    def heads(dims: Dims) -> list[tuple[int | None, Move]]:
        moves = _aligned(dims[:-2], result[:-2], known)
        return [(a, Plain.SHUFFLE if isinstance(m, Broadcast) else m) for a, m in moves]

    return [
        Axes((*heads(query), (rows, KEEP), (None, MIX))),
        Axes((*heads(key), across, (None, MIX))),
        Axes((*heads(value), across, (rows + 1, KEEP))),
    ]
