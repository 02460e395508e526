"""Products over chosen axes: `einsum`, `tensordot` and their relatives."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from sizesolver.algebra.expr import Dim
from sizesolver.algebra.logic import eq, ne
from sizesolver.ir.context import NoRule, current, require
from sizesolver.ir.tensor import UNKNOWN_LAYOUT, layout, new_tensor, shape
from sizesolver.rules import releases
from sizesolver.rules.api import axis_index, require_axes, require_channels, rules_with
from sizesolver.rules.axes import window
from sizesolver.rules.broadcasting import broadcast, with_rank
from sizesolver.rules.layouts import Decide, Layouts, is_plain, loose, settle_later
from sizesolver.rules.links import follows, recording
from sizesolver.rules.operands import float_dtype, shared_dtype
from sizesolver.rules.strides import dense, elementwise, following_strides

rule = rules_with(keeps_axes=True)

Label = str | int  # a letter, or an axis under the ellipsis, counted from the end

_SUBSCRIPTS = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


def _labels(subscripts: str, rank: int | None, hidden: int = 0) -> list[Label]:
    """One label per axis. The ellipsis covers what `rank` leaves over, or else `hidden` axes."""
    match = _SUBSCRIPTS.fullmatch(subscripts)
    if match is None:
        raise NoRule
    head, ellipsis, tail = match.groups()
    if rank is not None:
        named = len(head) + len(tail)
        hidden = rank - named
        fits = hidden >= 0 if ellipsis else hidden == 0
        require_axes(fits, "the equation names {} axes of a tensor that has {}", named, rank)
    return [*head, *range(-hidden if ellipsis else 0, 0), *tail]


@rule("torch.einsum")
def einsum(equation: str, *operands: Any) -> Tensor:
    if len(operands) == 1 and isinstance(operands[0], tuple | list):
        operands = tuple(operands[0])
    if not isinstance(equation, str):
        raise NoRule
    inputs, arrow, result = equation.replace(" ", "").partition("->")
    terms = inputs.split(",")
    reason = "the equation has {} operands, got {}"
    require(len(terms) == len(operands), reason, len(terms), len(operands))
    if len({operand.dtype for operand in operands}) > 1:
        raise NoRule  # a plain product converts its operands, and a contraction does not
    labelled = [_labels(t, len(shape(o))) for t, o in zip(terms, operands, strict=True)]
    own_sizes = list(map(_label_sizes, labelled, map(shape, operands)))
    sizes: dict[Label, Dim] = {}
    for own in own_sizes:
        for label, size in own.items():
            (sizes[label],) = broadcast((sizes.get(label, 1),), (size,))
    if not arrow:
        counts = Counter(letter for letter in inputs if letter.isalpha())
        result = "..." + "".join(sorted(letter for letter, count in counts.items() if count == 1))
    output = _labels(result, None, hidden=sum(isinstance(label, int) for label in sizes))
    if len(set(output)) < len(output) or not sizes.keys() >= set(output):
        raise NoRule
    dtype = operands[0].dtype if operands[0].dtype is torch.int64 else _inexact(operands[0])
    product = new_tensor([sizes[label] for label in output], dtype, UNKNOWN_LAYOUT)
    if len(operands) == 2 and list(map(len, own_sizes)) == list(map(len, labelled)):
        settle_later(product, partial(_pair_layouts, labelled, output, product.dims), *operands)
    for operand, labels in zip(operands, labelled, strict=True) if recording() else ():
        if len(set(labels)) == len(labels):
            to = [output.index(label) if label in output else None for label in labels]
            follows(product, operand, to=to, stretches=True)
    return product


def _inexact(tensor: Tensor) -> torch.dtype:
    return tensor.dtype if tensor.dtype.is_complex else float_dtype(tensor)


def _label_sizes(labels: Sequence[Label], dims: Sequence[Dim]) -> dict[Label, Dim]:
    sizes: dict[Label, Dim] = {}
    for axis, (label, size) in enumerate(zip(labels, dims, strict=True)):
        first = sizes.setdefault(label, size)
        require(
            eq(first, size), "a diagonal needs equal sizes, got {} and {}", first, size, axis=axis
        )
    return sizes


def _pair_layouts(
    labelled: Sequence[Sequence[Label]],
    output: Sequence[Label],
    dims: Sequence[Dim],
    decide: Decide,
    *operands: Tensor,
) -> Layouts:
    """Two operands meet in one `bmm`, whose result has the shared axes, the left's, the right's."""
    left, right = (
        {label for label, size in zip(labels, shape(operand), strict=True) if decide(ne(size, 1))}
        for labels, operand in zip(labelled, operands, strict=True)
    )
    if (left | right).issubset(output):  # nothing is left to sum, so it is a plain product
        factors = []
        for labels, operand in zip(labelled, operands, strict=True):
            view = window(operand, [labels.index(x) if x in labels else None for x in output])
            factors.append(new_tensor(view.dims, view.dtype, loose(layout(view), view.dims)))
        return [loose(memory, dims) for memory in elementwise(dims, decide, *factors)]
    if (left & right).issubset(output):
        return [UNKNOWN_LAYOUT]
    labels = [*output, *{*labelled[0], *labelled[1]}.difference(output, left, right)]
    shared, rows = (
        [axis for axis, label in enumerate(labels) if label in group]
        for group in (left & right, left - right)
    )
    columns = [axis for axis, label in enumerate(labels) if label not in left]
    if rows and columns and columns[-1] < rows[0] and releases.einsum_swaps_operands():
        rows, columns = columns, rows  # torch swaps the operands
    return [loose(dense([axis for axis in shared + rows + columns if axis < len(output)]), dims)]


@rule("torch.tensordot")
def tensordot(a: Tensor, b: Tensor, dims: Any = 2, out: None = None) -> Tensor:
    left, right = shape(a), shape(b)
    if isinstance(dims, int) and 0 <= dims <= min(len(left), len(right)):
        dims = range(-dims, 0), range(dims)
    if not isinstance(dims, tuple | list) or len(dims[0]) != len(dims[1]):
        raise NoRule
    left_axes, right_axes = _summed_axes(dims[0], len(left)), _summed_axes(dims[1], len(right))
    for one, other in zip(left_axes, right_axes, strict=True):
        broadcast((left[one],), (right[other],))
    kept = [size for axis, size in enumerate(left) if axis not in left_axes]
    kept += [size for axis, size in enumerate(right) if axis not in right_axes]
    return new_tensor(kept, shared_dtype(a, b))


def _summed_axes(given: Sequence[Dim], rank: int) -> list[int]:
    axes = [axis_index(axis, rank) for axis in given]
    if len(set(axes)) < len(axes) or len(axes) > rank:
        raise NoRule
    return axes


@rule("inner")
def inner(input: Tensor, other: Tensor) -> Tensor:
    left, right = shape(input), shape(other)
    if not left or not right:
        if input.dtype is not other.dtype:
            raise NoRule
        return following_strides(new_tensor(left + right, input.dtype), input, other)
    reason = "the last axes need one size, got {} and {}"
    require_channels(eq(left[-1], right[-1]), reason, left[-1], right[-1], axis=len(left) - 1)
    return new_tensor(left[:-1] + right[:-1], shared_dtype(input, other))


@rule("kron", keeps_axes=False)
def kron(input: Tensor, other: Tensor) -> Tensor:
    if input.dtype is not other.dtype:
        raise NoRule
    if not (is_plain(input) and is_plain(other)):
        raise current().untraceable("kron takes a view that some memory layouts do not allow")
    rank = max(len(shape(input)), len(shape(other)))
    pairs = zip(with_rank(shape(input), rank), with_rank(shape(other), rank), strict=True)
    return new_tensor([one * two for one, two in pairs], input.dtype)
