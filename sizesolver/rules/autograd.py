"""Gradients taken inside `forward`. Whether a graph exists is the same at all sizes of a path."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import torch
from torch import Tensor
from torch.utils.hooks import RemovableHandle

from sizesolver.algebra.expr import product
from sizesolver.algebra.logic import eq
from sizesolver.ir.context import assume, current, require
from sizesolver.ir.tensor import UNKNOWN_LAYOUT, ShapeTensor, new_tensor, possible_base, shape
from sizesolver.rules.api import require_same, rule


def _as_list(given: Any) -> Sequence[Any]:
    return given if isinstance(given, tuple | list) else [given]


def _needs_a_graph() -> None:
    current().wants_autograd()
    assume("autograd has a graph to follow")


def _may_have_a_graph(tensor: Tensor) -> bool:
    """A view of a weight has one even where autograd is off."""
    return current().has_graphs or possible_base(tensor).requires_grad


def _differentiate(outputs: Any, seeds: Any) -> None:
    _needs_a_graph()
    if current().has_python_backward:
        raise current().untraceable("the backward pass runs hooks or functions of the model's own")
    for output, seed in zip_longest(_as_list(outputs), _as_list(seeds)):
        if seed is None:
            count = product(shape(output))
            require(eq(count, 1), "a gradient starts from one number, got {}", count)
        else:
            require_same(shape(seed), shape(output), "an output and its gradient")


def _gradient_of(tensor: Tensor) -> Tensor:
    return new_tensor(shape(tensor), tensor.dtype, UNKNOWN_LAYOUT)


@rule(torch.autograd.grad)
def grad(outputs: Any, inputs: Any, grad_outputs: Any = None, **options: Any) -> tuple[Tensor, ...]:
    may_be_none = options.get("allow_unused") and not options.get("materialize_grads")
    if may_be_none or options.get("is_grads_batched"):
        raise current().untraceable("only autograd knows which gradients there are")
    _differentiate(outputs, grad_outputs)
    return tuple(map(_gradient_of, _as_list(inputs)))


@rule(torch.autograd.backward, "Tensor.backward")
def backward(tensors: Any, gradient: Any = None, grad_tensors: Any = None, **options: Any) -> None:
    _differentiate(tensors, grad_tensors if gradient is None else gradient)
    current().has_run_backward = True


@rule("Tensor.register_hook")
def register_hook(input: Tensor, hook: Any) -> RemovableHandle:
    _needs_a_graph()
    current().has_python_backward = True
    return RemovableHandle(OrderedDict())


@rule("Tensor.retain_grad")
def retain_grad(input: Tensor) -> None:
    _needs_a_graph()


@rule("Tensor.grad.__get__")
def stored_gradient(input: Tensor) -> Tensor | None:
    if current().has_run_backward:
        assume("autograd has stored this gradient")
        return _gradient_of(input)
    return None


@rule("Tensor.requires_grad.__get__")
def requires_grad(input: Tensor) -> bool:
    """Which tensors have a graph is not followed, so both answers are."""
    if type(input) is not ShapeTensor:
        return input.requires_grad
    return _may_have_a_graph(input) and current().branch_on_data(from_data=True)


@rule("Tensor.is_leaf.__get__")
def is_leaf(input: Tensor) -> bool:
    return not requires_grad(input) if type(input) is ShapeTensor else input.is_leaf


@rule("Tensor.grad_fn.__get__")
def graph_node(input: Tensor) -> Any:
    if type(input) is ShapeTensor and _may_have_a_graph(input):
        raise current().untraceable("the model reads autograd's graph")
    return input.grad_fn


@rule("is_inference")
def is_inference(input: Tensor) -> bool:
    is_real = type(input) is not ShapeTensor
    return input.is_inference() if is_real else current().branch_on_data(from_data=True)
