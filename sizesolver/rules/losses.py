"""Loss functions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from sizesolver.algebra.expr import Dim, product
from sizesolver.algebra.logic import all_of, any_of, eq
from sizesolver.ir.context import NoRule, holds, require
from sizesolver.ir.tensor import Layout, Span, new_tensor, origin, shape, span
from sizesolver.rules import spans
from sizesolver.rules.api import require_same, rules_with
from sizesolver.rules.arguments import as_dims, is_empty
from sizesolver.rules.broadcasting import broadcast, require_stretches
from sizesolver.rules.distances import pairwise_distance
from sizesolver.rules.operands import (
    contiguous_if_all_are,
    float_dtype,
    promoted_float,
    require_filled,
    require_rank,
)

rule = rules_with(keeps_axes=True)

_PAIR = "the input and the target"


def _reduce(
    dims: Sequence[Dim],
    dtype: torch.dtype,
    memory: Layout | None = None,
    *,
    reduction: str = "mean",
    size_average: bool | None = None,
    reduce: bool | None = None,
    **settings: Any,
) -> Tensor:
    """The loss, from the shape of its terms. The other `settings` have no bearing on sizes."""
    if size_average is not None or reduce is not None:
        reduction = "none" if reduce is False else "sum"
    if reduction not in ("none", "mean", "sum"):
        raise NoRule
    return new_tensor(dims, dtype, memory) if reduction == "none" else new_tensor((), dtype)


@rule("F.mse_loss", "F.l1_loss", "F.smooth_l1_loss", "F.huber_loss", "F.poisson_nll_loss")
def elementwise_loss(
    input: Tensor, target: Tensor, *, weight: Tensor | None = None, **settings: Any
) -> Tensor:
    require(settings.get("delta", 1) > 0, "delta must be above 0")
    if weight is not None:
        require_same(shape(input), shape(weight), "the input and the weight")
    dims = broadcast(shape(input), shape(target))
    dtype = promoted_float(input, target, *([] if weight is None else [weight]))
    return _reduce(dims, dtype, contiguous_if_all_are(input, target), **settings)


@rule("F.hinge_embedding_loss")
def hinge_embedding_loss(input: Tensor, target: Tensor, **settings: Any) -> Tensor:
    dims = broadcast(shape(input), shape(target))
    return _reduce(dims, float_dtype(input), contiguous_if_all_are(input, target), **settings)


@rule("F.soft_margin_loss")
def soft_margin_loss(input: Tensor, target: Tensor, **settings: Any) -> Tensor:
    require_stretches(shape(target), shape(input))
    return _reduce(shape(input), float_dtype(input), contiguous_if_all_are(input), **settings)


@rule("F.kl_div")
def kl_div(input: Tensor, target: Tensor, *, reduction: str = "mean", **settings: Any) -> Tensor:
    float_dtype(target)
    reduction = "sum" if reduction == "batchmean" else reduction
    return elementwise_loss(input, target, reduction=reduction, **settings)


@rule("F.binary_cross_entropy")
def binary_cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, **settings: Any
) -> Tensor:
    dims = shape(input)
    require_same(dims, shape(target), _PAIR)
    if weight is not None:
        require_stretches(shape(weight), dims)
    return _reduce(dims, float_dtype(input, target), contiguous_if_all_are(input), **settings)


@rule("F.binary_cross_entropy_with_logits")
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    pos_weight: Tensor | None = None,
    **settings: Any,
) -> Tensor:
    if input.dtype is not target.dtype:
        raise NoRule
    if pos_weight is not None:
        require_stretches(shape(pos_weight), shape(input))
    loss = binary_cross_entropy(input, target, weight, **settings)
    return new_tensor(shape(loss), loss.dtype, contiguous_if_all_are(input, target))


@rule("F.margin_ranking_loss")
def margin_ranking_loss(input1: Tensor, input2: Tensor, target: Tensor, **settings: Any) -> Tensor:
    operands = (input1, input2, target)
    rank = len(shape(input1))
    for operand in operands:
        require_rank(shape(operand), rank, rank)
    dims = broadcast(*map(shape, operands))
    return _reduce(dims, promoted_float(*operands), contiguous_if_all_are(*operands), **settings)


@rule("F.cosine_embedding_loss")
def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, target: Tensor, **settings: Any
) -> Tensor:
    require_rank(shape(target), 0, 1)
    rank = len(shape(target)) + 1
    require_rank(shape(input1), rank, rank)
    require_rank(shape(input2), rank, rank)
    dims = broadcast(broadcast(shape(input1), shape(input2))[:-1], shape(target))
    return _reduce(dims, promoted_float(input1, input2), **settings)


@rule("F.triplet_margin_loss")
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    p: float = 2,
    swap: bool = False,
    **settings: Any,
) -> Tensor:
    require(settings.get("margin", 1) > 0, "the margin must be above 0")
    rank = len(shape(anchor))
    require_rank(shape(positive), rank, rank)
    require_rank(shape(negative), rank, rank)
    pairs = [(anchor, positive), (anchor, negative), *([(positive, negative)] if swap else [])]
    dims = broadcast(*[shape(pairwise_distance(*pair, p)) for pair in pairs])
    return _reduce(dims, promoted_float(anchor, positive, negative), **settings)


def _classes(input: Tensor, weight: Tensor | None) -> tuple[Dim, tuple[Dim, ...]]:
    """The number of classes, and the shape of the input without its class axis."""
    dims = shape(input)
    require_rank(dims, 1)
    axis = min(1, len(dims) - 1)
    if weight is not None:
        require_same(shape(weight), dims[axis : axis + 1], "the weights and the classes")
    return dims[axis], dims[:axis] + dims[axis + 1 :]


@rule("F.nll_loss")
def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: Dim = -100,
    **settings: Any,
) -> Tensor:
    classes, dims = _classes(input, weight)
    if target.dtype is torch.uint8 or (not dims and shape(target)):
        raise NoRule
    require(target.dtype is torch.int64, "class indices must be int64")
    require_same(dims, shape(target), _PAIR)
    _require_labels(target, classes, ignore_index)
    return _reduce(dims, float_dtype(input, weight), **settings)


def _require_labels(target: Tensor, classes: Dim, ignored: Dim) -> None:
    empty, labels = is_empty(shape(target)), span(target)
    if holds(empty):
        return
    if labels is None or not labels.attained:
        require(any_of(empty, classes >= 1), "needs at least one class", certain=False)
        if not origin(target).grows and getattr(target, "from_data", False):
            return

    def limits(values: Span) -> list[spans.Limit]:
        inside = any_of(empty, all_of(values.low >= 0, values.high < classes))
        if not (holds(inside) or holds(any_of(ignored < values.low, ignored > values.high))):
            raise NoRule("some labels may be the ignored one")
        reason, numbers = "the labels run from {} to {}, but there are {} classes", values[:2]
        return [
            (any_of(empty, end), reason, (*numbers, classes))
            for end in (values.high < classes, values.low >= 0)
        ]

    spans.require_of_elements(target, limits)


@rule("F.multi_margin_loss")
def multi_margin_loss(
    input: Tensor, target: Tensor, *, p: int = 1, weight: Tensor | None = None, **settings: Any
) -> Tensor:
    if len(shape(input)) != 2 or len(shape(target)) != 1 or p not in (1, 2):
        raise NoRule
    require(shape(input)[1] >= 1, "needs at least one class", axis=1)
    labels = span(target)
    require(labels is None or labels.low >= 0, "labels must not be negative")
    return nll_loss(input, target, weight, **settings)


@rule("F.ctc_loss")
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | Sequence[Dim],
    target_lengths: Tensor | Sequence[Dim],
    *,
    blank: Dim = 0,
    **settings: Any,
) -> Tensor:
    dims, labels = shape(log_probs), shape(targets)
    if len(dims) != 3 or len(labels) != 2 or targets.dtype not in (torch.int32, torch.int64):
        raise NoRule  # unbatched, or with the targets joined end to end
    steps, batch, classes = dims
    require_filled(dims, 0)
    require(
        all_of(blank >= 0, blank < classes), "the blank {} is not among {} classes", blank, classes
    )
    require(eq(labels[0], batch), "has {} targets for a batch of {}", labels[0], batch, axis=1)
    _require_lengths(input_lengths, batch, steps)
    _require_lengths(target_lengths, batch, labels[1])
    return _reduce([batch], float_dtype(log_probs), **settings)


def _require_lengths(lengths: Tensor | Sequence[Dim], batch: Dim, longest: Dim) -> None:
    count = product(shape(lengths)) if isinstance(lengths, Tensor) else len(lengths)
    require(eq(count, batch), "has {} lengths for a batch of {}", count, batch)
    reason = "a length of {} does not fit into {} steps"

    def limits(values: Span) -> list[spans.Limit]:
        return [
            (values.high <= longest, reason, (values.high, longest)),
            (values.low >= 0, reason, (values.low, longest)),
        ]

    if isinstance(lengths, Tensor):
        spans.require_of_elements(lengths, limits)
        return
    for length in as_dims(lengths):
        require(all_of(length >= 0, length <= longest), reason, length, longest)


@rule("F.cross_entropy")
def cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, **settings: Any
) -> Tensor:
    if not target.dtype.is_floating_point:
        return nll_loss(input, target, weight, **settings)
    _, dims = _classes(input, weight)
    require_same(shape(input), shape(target), "the input and the target probabilities")
    require(settings.get("ignore_index", -100) < 0, "probabilities do not take ignore_index")
    return _reduce(dims, promoted_float(input, target), **settings)
