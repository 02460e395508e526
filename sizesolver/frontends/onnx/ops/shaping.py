"""Ops that read a shape, or move elements without computing any."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from sizesolver.algebra.expr import Dim, product
from sizesolver.algebra.logic import any_of, divides, eq, ne, negate
from sizesolver.frontends.loading.onnx.graph import Node
from sizesolver.frontends.onnx.registry import translates
from sizesolver.frontends.onnx.values import (
    Value,
    array_of,
    call,
    dims_of,
    kernel,
    numbers_in,
    sizes_in,
)
from sizesolver.frontends.onnx.walking import running
from sizesolver.ir.context import NoRule, branch, choose, holds, larger, require
from sizesolver.ir.tensor import new_tensor
from sizesolver.rules.api import axis_index, require_axes, require_channels, require_same
from sizesolver.rules.arguments import is_empty, with_size
from sizesolver.rules.broadcasting import broadcast
from sizesolver.rules.operands import require_rank
from sizesolver.rules.strides import equal_products


def axes_of(node: Node, given: Value, name: str = "axes") -> list[int] | None:
    """An attribute in the older opsets, and an input in the newer."""
    return node.get(name) if given is None else numbers_in(given, name)  # type: ignore[no-any-return]


def reshaped(input: Value, dims: Sequence[Dim]) -> Value:
    return call(torch.reshape, input, tuple(dims))


@translates("Shape")
def shape_of(node: Node, input: Value) -> Value:
    return array_of(dims_of(input)[node.get("start") : node.get("end")])


@translates("Size")
def size_of(node: Node, input: Value) -> Value:
    return array_of([product(dims_of(input))], ())


@translates("Reshape")
def reshape(node: Node, input: Value, target: Value) -> Value:
    """A 0 stands for the input's size on that axis."""
    old, new = dims_of(input), sizes_in(target, "the new shape")
    require_rank(dims_of(target), 1, 1)
    for axis, size in enumerate([] if node.get("allowzero") else new):
        if axis >= len(old):
            require(ne(size, 0), "a 0 on axis {} has no size to copy", axis)
        elif not holds(ne(size, 0)):
            new[axis] = choose(eq(size, 0), old[axis], size)
    if not node.get("allowzero") and -1 not in new:
        new = _mind_fusion(node, old, new)
    others = [size for size in new if size != -1]
    if node.get("allowzero") and len(others) == len(new) - 1 and branch(is_empty(others)):
        # Beside a 0, the -1 is what the other sizes leave of those that are not 0.
        require(is_empty(old), "the new shape is empty, but the input is not")
        had, has = (product(larger(size, 1) for size in dims) for dims in (old, others))
        require(divides(has, had), "{} elements do not split into rows of {}", had, has)
        new[new.index(-1)] = had // has
    return reshaped(input, new)


def _mind_fusion(node: Node, old: Sequence[Dim], new: list[Dim]) -> list[Dim]:
    """onnxruntime may put -1 for the one computed size of a new shape, and then takes more."""
    kept = {axis for axis, pair in enumerate(zip(old, new, strict=False)) if pair[0] == pair[1]}
    had, has = ([s for axis, s in enumerate(dims) if axis not in kept] for dims in (old, new))
    numbers = [size for size in has if isinstance(size, int)]
    if len(has) != len(numbers) + 1 or 0 in numbers or product(had) == product(has):
        return new
    if (maker := node.graph.sole_maker(node.inputs[1])) and maker.op == "Concat":
        is_split = divides(product(numbers), product(had))
        is_alike = any_of(negate(is_split), equal_products(product(old), product(new)))
        reason = "the new shape holds {} elements, but the input has {}"
        require(is_alike, reason, product(new), product(old), certain=False)
        if running().hopeful and not holds(is_alike):
            return [s if axis in kept or isinstance(s, int) else -1 for axis, s in enumerate(new)]
    return new


@translates("Flatten")
def flatten(node: Node, input: Value) -> Value:
    dims, axis = dims_of(input), node.get("axis", 1)
    require_axes(-len(dims) <= axis <= len(dims), "axis {} does not exist", axis)
    return reshaped(input, (product(dims[:axis]), product(dims[axis:])))


@translates("Squeeze")
def squeeze(node: Node, input: Value, axes: Value = None) -> Value:
    dims, named = dims_of(input), axes_of(node, axes)
    if named:
        dropped = {axis_index(axis, len(dims)) for axis in named}
        require_axes(bool(dims), "a scalar has no axis to squeeze")
    else:
        dropped = {axis for axis, size in enumerate(dims) if branch(eq(size, 1))}
    for axis in sorted(dropped):
        reason = "only an axis of size 1 can be squeezed, got {}"
        require(eq(dims[axis], 1), reason, dims[axis], axis=axis)
    return call(torch.squeeze, input, tuple(dropped)) if dropped else input


@translates("Unsqueeze")
def unsqueeze(node: Node, input: Value, axes: Value = None) -> Value:
    named = axes_of(node, axes) or []
    places = sorted(axis_index(axis, len(dims_of(input)) + len(named)) for axis in named)
    require(len(set(places)) == len(places), "an axis is named twice")
    if type(input) is np.ndarray:
        return np.expand_dims(input, places)
    for place in places:
        input = call(torch.unsqueeze, input, place)
    return input


@translates("Transpose")
def transpose(node: Node, input: Value) -> Value:
    return call(torch.permute, input, node.get("perm") or [*reversed(range(len(dims_of(input))))])


def concatenated(parts: Sequence[Value], axis: int) -> Value:
    """Unlike torch, onnxruntime does not skip an empty vector among tensors of another rank."""
    ranks = [len(dims_of(part)) for part in parts]
    require_axes(
        len(set(ranks)) == 1, "tensors of rank {} and {} cannot be joined", min(ranks), max(ranks)
    )
    axis, shapes = axis_index(axis, ranks[0]), list(map(dims_of, parts))
    if len({with_size(dims, axis, 0) for dims in shapes if dims}) > 1:
        filled = [dims for dims in shapes if not branch(is_empty(dims))]
        if len(filled) < len(shapes):  # it compares only the parts that hold something
            for dims in filled[1:]:
                require_same(with_size(filled[0], axis, 0), with_size(dims, axis, 0), "the parts")
            length = sum(dims[axis] for dims in shapes)
            return _of_shape(list(parts), with_size((filled or shapes)[0], axis, length))
    return call(torch.cat, list(parts), axis)


@kernel()
def _of_shape(operands: Sequence[Tensor], dims: Sequence[Dim]) -> Tensor:
    return new_tensor(dims, operands[0].dtype)


@translates("Concat")
def concat(node: Node, *parts: Value) -> Value:
    if len(parts) == 4 and len(dims_of(parts[0])) == 4 and _joins_slices_of_one(node):
        reason = "a slice is empty, which fails if onnxruntime makes a SpaceToDepth of the four"
        is_filled = negate(any_of(*(is_empty(dims_of(part)) for part in parts)))
        require(is_filled, reason, certain=False)
    return concatenated(parts, node.get("axis"))


def _joins_slices_of_one(node: Node) -> bool:
    """As YOLO's first layer does; each part may be sliced once for each axis."""
    sources = set()
    for name in node.inputs:
        source = name
        while (maker := node.graph.makers.get(source)) and maker.op == "Slice":
            source = maker.inputs[0]
        sources.add(source)
    return len(sources) == 1 and sources.isdisjoint(node.inputs)


def _pieces(input: Value, lengths: Sequence[Dim], axis: int) -> tuple[Value, ...]:
    return tuple(call(torch.split_with_sizes, input, list(lengths), axis))


@translates("Split")
def split(node: Node, input: Value, given: Value = None) -> tuple[Value, ...]:
    dims, count = dims_of(input), len(node.outputs)
    axis = axis_index(node.get("axis", 0), len(dims))
    size = dims[axis]
    if lengths := node.get("split") if given is None else sizes_in(given, "each length"):
        require(len(lengths) == count, "there are {} lengths for {} outputs", len(lengths), count)
    elif node.get("num_outputs") is None:
        reason = "the size {} does not split evenly into {}"
        require(divides(count, size), reason, size, count, axis=axis)
        lengths = [size // count] * count
    else:
        length = (size + count - 1) // count
        lengths = [*[length] * (count - 1), size - (count - 1) * length]
        require(lengths[-1] >= 0, "the size {} does not fill {} pieces", size, count, axis=axis)
    return _pieces(input, lengths, axis)


@translates("Expand")
def expand(node: Node, input: Value, target: Value) -> Value:
    """Unlike torch's, it broadcasts both ways."""
    sizes = sizes_in(target, "the new shape")
    for size in sizes:
        require(size >= 0, "a size cannot be negative, got {}", size)
    dims = broadcast(dims_of(input), tuple(sizes))
    return input if dims == dims_of(input) else call(Tensor.expand, input, dims)


@translates("Tile")
def tile(node: Node, input: Value, repeats: Value) -> Value:
    counts, rank = sizes_in(repeats, "each count"), len(dims_of(input))
    require_axes(len(counts) == rank, "there are {} counts for {} axes", len(counts), rank)
    return call(Tensor.repeat, input, tuple(counts))


@translates("DepthToSpace")
def depth_to_space(node: Node, input: Value) -> Value:
    dims, block = dims_of(input), node.get("blocksize")
    require_rank(dims, 4, 4)
    if node.get("mode", "DCR") == "DCR":  # the place within a block comes first
        reason = "{} channels do not split into blocks of {}"
        require_channels(divides(block**2, dims[1]), reason, dims[1], block**2, axis=1)
        input = call(torch.channel_shuffle, input, block**2)
    return call(torch.pixel_shuffle, input, block)


@translates("SpaceToDepth")
def space_to_depth(node: Node, input: Value) -> Value:
    dims, block = dims_of(input), node.get("blocksize")
    require_rank(dims, 4, 4)
    if not holds(product(dims) >= 1) or not isinstance(dims[1], int):
        raise NoRule("its input may be empty")
    return call(torch.channel_shuffle, call(torch.pixel_unshuffle, input, block), dims[1])


@translates("SequenceConstruct", "SequenceEmpty")
def sequence_of(node: Node, *parts: Value) -> Value:
    return list(parts)


def _place_in(sequence: Sequence[Value], position: Value, spare: int = 0) -> int:
    (place,) = numbers_in(position, "the position")
    fits = -len(sequence) <= place < len(sequence) + spare
    require(fits, "a sequence of {} has no position {}", len(sequence), place)
    return int(place)


@translates("SequenceAt")
def sequence_at(node: Node, sequence: list[Value], position: Value) -> Value:
    return sequence[_place_in(sequence, position)]


@translates("SequenceInsert")
def sequence_insert(
    node: Node, sequence: list[Value], part: Value, position: Value = None
) -> Value:
    place = len(sequence) if position is None else _place_in(sequence, position, spare=1)
    return [*sequence[:place], part, *sequence[place:]]


@translates("SequenceLength")
def sequence_length(node: Node, sequence: list[Value]) -> Value:
    return array_of([len(sequence)], ())


@translates("ConcatFromSequence")
def concat_from_sequence(node: Node, sequence: list[Value]) -> Value:
    require(bool(sequence), "there is nothing to join")
    axis = node.get("axis")
    return (
        call(torch.stack, sequence, axis) if node.get("new_axis") else concatenated(sequence, axis)
    )


@translates("SplitToSequence")
def split_to_sequence(node: Node, input: Value, given: Value = None) -> Value:
    dims = dims_of(input)
    axis = axis_index(node.get("axis", 0), len(dims))
    if not holds(dims[axis] >= 1):
        raise NoRule("its input may be empty")
    if given is None and not node.get("keepdims", 1):
        return list(call(torch.unbind, input, axis))
    lengths = [1] if given is None else sizes_in(given, "each length")
    if given is not None and dims_of(given):
        return list(_pieces(input, lengths, axis))
    return list(call(torch.split, input, lengths[0], axis))
