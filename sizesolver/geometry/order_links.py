"""Links for the order of positions, which is known for more ops than what each position reads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sizesolver.algebra.expr import Dim
from sizesolver.geometry.links import KEEP, MIX, argument, family_of, in_place, links_of
from sizesolver.geometry.moves import Axes, Known, Link, Move, Plain, Regroup, Slide, Whole
from sizesolver.ir.records import Dims, Step
from sizesolver.rules.windows import Window

Chain = Sequence[Link]  # applied one after the other; an empty one passes nothing on

_MOVING_FAMILIES = {"axes", "indexing", "repeating", "joining"}
_MOVING_OPS = {
    *("index_select", "gather", "take_along_dim", "pixel_shuffle", "pixel_unshuffle"),
    *("fft_fftshift", "fft_ifftshift", "channel_shuffle", "diagonal"),
}
# Where the axis is among the arguments, and its default.
_ALONG_ONE_AXIS = {
    **dict.fromkeys(("sort", "argsort", "cummax", "cummin"), (1, -1)),
    **dict.fromkeys(("gather", "scatter", "scatter_add", "index_select"), (1, None)),
    **dict.fromkeys(("topk", "diff"), (2, -1)),
    "take_along_dim": (2, None),
}
_IN_PLACE = {"tril", "triu", "one_hot", "view_as_real", "bucketize", "isin"}
_JOINS = {"cat", "concat", "concatenate", "stack", "hstack", "vstack", "row_stack"}
# These keep or consume whole axes, and never reorder one.
_AXIS_BY_AXIS_FAMILIES = {"losses", "distances", "linear", "contraction"}
_AXIS_BY_AXIS_OPS = {"kthvalue", "mode", "quantile", "nanquantile", "broadcast_tensors"}


def joins(step: Step) -> bool:
    """Whether the step sets its inputs side by side along one axis."""
    if step.site.op == "dstack":
        return all(len(dims) > 1 for dims in step.inputs)
    return step.site.op in _JOINS


def only_moves(step: Step) -> bool:
    """Whether each element of the result is a copy of an element of the first input."""
    return family_of(step.func) in _MOVING_FAMILIES or step.site.op in _MOVING_OPS


def resized_axes(step: Step) -> range:
    op = step.site.op.removesuffix("_with_indices")
    rank = len(step.inputs[0])
    if op.startswith("adaptive_"):
        return range(rank - int(op[-2]), rank)
    return range(2, rank) if op == "interpolate" else range(0)


def transformed_axes(step: Step) -> dict[int, Any]:
    """The axes of a Fourier transform, each with the length asked for."""
    op, rank = step.site.op, len(step.inputs[0])
    if family_of(step.func) != "fourier" or "shift" in op:
        return {}
    if op.endswith("fft"):
        return {argument(step, 2, "dim", -1) % rank: argument(step, 1, "n")}
    lengths, axes = argument(step, 1, "s"), argument(step, 2, "dim")
    if axes is None:
        axes = range(-(2 if op.endswith("2") else len(lengths or step.inputs[0])), 0)
    axes = axes if isinstance(axes, Sequence) else [axes]
    return {axis % rank: lengths and lengths[i] for i, axis in enumerate(axes)}


def chains_of(step: Step, known: Known) -> list[Chain]:
    """One for each input. They lead to the step's first output, and to those of its shape."""
    if (found := _order_alone(step)) is not None:
        return [*found, *[()] * (len(step.inputs) - len(found))]
    chains: list[Chain] = [() if link is None else [link] for link in links_of(step, known)]
    if family_of(step.func) == "attention":  # its positions are those of the queries
        chains[1:] = [()] * len(chains[1:])
    if family_of(step.func) in _AXIS_BY_AXIS_FAMILIES or step.site.op in _AXIS_BY_AXIS_OPS:
        for index, dims in enumerate(step.inputs):
            if Whole.OPAQUE in chains[index] and step.site.op not in ("kron", "pdist"):
                chains[index] = [_by_formula(step, dims)]
    return chains


def _by_formula(step: Step, dims: Dims) -> Link:
    """An axis is found again in the result by a formula that no tensor has twice."""
    result = step.outputs[0]

    def move(dim: Dim) -> tuple[int | None, Move]:
        if isinstance(dim, int) or any(its.count(dim) > 1 for its in (*step.inputs, result)):
            return None, Plain.PICK
        return (result.index(dim), KEEP) if dim in result else (None, MIX)

    return Axes(tuple(map(move, dims))) if result else Axes(((None, MIX),) * len(dims))


def _order_alone(step: Step) -> list[Chain] | None:
    family, op = family_of(step.func), step.site.op.strip("_")
    dims, result, windows = step.inputs[0], step.outputs[0], step.facts.get("windows")
    if op in _IN_PLACE or resized_axes(step) or transformed_axes(step):
        return [[in_place(dims, {})]]
    if op == "view_as_complex":
        return [[Axes((*in_place(result, {}).moves, (None, MIX)))]]
    if family == "recurrent" or op == "bilinear":
        return [[in_place(dims, {-1: MIX})]]
    if op == "cosine_similarity":
        gone = argument(step, 2, "dim", 1) % len(dims)
        moves = [(None, MIX) if a == gone else (a - (a > gone), KEEP) for a in range(len(dims))]
        return [[Axes(tuple(moves)) if d == dims else Whole.OPAQUE] for d in step.inputs]
    if op in _ALONG_ONE_AXIS:
        return _along_one_axis(step, op)
    if op == "getitem" and len(step.inputs) == 2 and step.producers[0] is None:
        return _looked_up(step)
    if windows and family == "spectrograms":
        ((time, window),) = windows.items()
        if op == "stft":
            slide = Slide(window, dims[time], result[time + 1])
            return [[Axes((*in_place(dims[:time], {}).moves, (time + 1, slide)))]]
        slide = Slide(window, dims[-1], result[-1])
        return [[Axes((*in_place(dims[:-2], {}).moves, (None, MIX), (len(result) - 1, slide)))]]
    if windows and op == "deform_conv2d":
        slides = {a: Slide(window, dims[a], result[a]) for a, window in windows.items()}
        return [[in_place(dims, {1: MIX, **slides})]]
    if windows and family == "convolution" and op in ("fold", "unfold"):
        return [_patches(step, op)]
    return None


def _along_one_axis(step: Step, op: str) -> list[Chain] | None:
    place, default = _ALONG_ONE_AXIS[op]
    axis = argument(step, place, "dim", default)
    if not isinstance(axis, int):
        return None
    dims, result = step.inputs[0], step.outputs[0]
    move: Move = Plain.CAUSAL if op.startswith("cum") else Plain.PICK
    if op == "diff" and len(step.inputs) == 1:
        move = Slide(Window(1 + dims[axis] - result[axis]), dims[axis], result[axis])
    if op in ("gather", "take_along_dim"):  # the result lies where the index does
        return [[in_place(dims, {axis: move})], [in_place(result, {})]]
    if op == "index_select" and len(step.inputs[1]) == 1:
        return [[in_place(dims, {axis: move})], [Axes(((axis % len(result), KEEP),))]]
    return [
        [in_place(its, {axis: move}) if len(its) == len(result) else Whole.OPAQUE]
        for its in step.inputs
    ]


def _looked_up(step: Step) -> list[Chain] | None:
    """`table[index]`, whose positions are those of the index."""
    index, result = step.inputs[1], step.outputs[0]
    is_plain = step.args[1] is step.tensors[1] and result[: len(index)] == index
    return [[Whole.OPAQUE], [in_place(index, {})]] if is_plain else None


def _patches(step: Step, op: str) -> Chain:
    """`F.unfold` slides and then flattens, and `F.fold` does the reverse."""
    dims, result, windows = step.inputs[0], step.outputs[0], step.facts["windows"]
    image, columns = (dims, result) if op == "unfold" else (result, dims)
    counts = {a: w._replace(transposed=False).output(image[a]) for a, w in windows.items()}
    grid: Dims = (*columns[:-1], *counts.values())
    if op == "unfold":
        slides = {a: Slide(w, image[a], counts[a]) for a, w in windows.items()}
        return [in_place(image, {-3: MIX, **slides}), Regroup(grid, columns)]
    slides = {a: Slide(w, counts[a], image[a]) for a, w in windows.items()}
    return [Regroup(columns, grid), in_place(grid, {-3: MIX, **slides})]
