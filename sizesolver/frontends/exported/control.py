"""Higher-order ops as the Python that they stand for. Their subgraphs come as functions."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from sizesolver.dispatch import without_function_modes
from sizesolver.ir.context import active
from sizesolver.ir.tensor import ShapeTensor
from sizesolver.rules.formats import may_be_channels_last

Subgraph = Callable[..., Any]


def _cond(test: Any, then: Subgraph, otherwise: Subgraph, operands: Sequence[Any]) -> Any:
    return (then if test else otherwise)(*operands)


def _while_loop(goes_on: Subgraph, turn: Subgraph, carried: Any, others: Sequence[Any]) -> Any:
    while goes_on(*carried, *others):
        carried = turn(*carried, *others)
    return carried


def _map(turn: Subgraph, mapped: Sequence[Tensor], others: Sequence[Any]) -> Any:
    run, count = active.get(), mapped[0].size(0)
    if run and not run.recording and all(map(_is_plain_data, mapped)):
        lengths = [tensor.size(0) for tensor in mapped]
        if count > 0 and all(length == count for length in lengths):
            results = turn(*[tensor[0] for tensor in mapped], *others)
            # So no turn can differ from the first, and the stacks are contiguous.
            if all(_is_plain_data(e) and not may_be_channels_last(e[None]) for e in results):
                repeated = (each.expand(count, *each.shape) for each in results)
                return [each.clone(memory_format=torch.contiguous_format) for each in repeated]
    rows = zip(*[tensor.unbind() for tensor in mapped], strict=False)
    return _stacked([turn(*row, *others) for row in rows])


def _is_plain_data(tensor: Any) -> bool:
    """Floats from the input, of which nothing else is known."""
    if type(tensor) is not ShapeTensor or tensor.known is not None:
        return False
    grows = tensor.origin is not None and tensor.origin.grows
    return tensor.from_data and tensor.is_floating_point() and not grows


def _stacked(turns: Sequence[Sequence[Tensor]]) -> list[Tensor]:
    return [torch.stack(column) for column in zip(*turns, strict=True)]


def _with_grad_mode(enabled: bool, body: Subgraph, *operands: Any) -> Any:
    with torch.set_grad_enabled(enabled):
        return body(*operands)


def _with_autocast(device: str, dtype: Any, enabled: bool, cache: Any, *call: Any) -> Any:
    with torch.autocast(device, dtype, enabled, cache):
        return call[0](*call[1:])


CONTROL: dict[str, Callable[..., Any]] = {
    "cond": _cond,
    "while_loop": _while_loop,
    "map_impl": _map,
    "wrap_with_set_grad_enabled": _with_grad_mode,
    "wrap_with_autocast": _with_autocast,
    "invoke_subgraph": lambda body, name, *operands: body(*operands),
    "hints_wrapper": lambda body, operands, options, hints: body(*operands, **options),
}


def opaque(op: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Any other: only a real run can tell, and torch refuses these under modes that it lacks."""
    if (run := active.get()) is not None:
        raise run.untraceable(f"the higher-order op {op.name()} is not followed")
    with without_function_modes(), torch.utils._python_dispatch._disable_current_modes():
        return op(*args, **kwargs)
