"""The other ways to learn which sizes a model takes."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn
from torch.fx.experimental import _config

Admits = Callable[[int], bool]


def exported(model: nn.Module, shape: Sequence[Any]) -> Admits:
    """Export with dynamic spatial axes; returns whether its guards admit a square size."""
    auto = torch.export.Dim.AUTO
    with _config.patch(backed_size_oblivious=True):
        program = torch.export.export(
            model, (torch.zeros(shape),), dynamic_shapes=({2: auto, 3: auto},)
        )
    (name,) = program.graph_signature.user_inputs
    sides = next(n for n in program.graph.nodes if n.name == name).meta["val"].shape[2:]
    symbolic = [side.node for side in sides if isinstance(side, torch.SymInt)]

    def admits(size: int) -> bool:
        if any(isinstance(side, int) and side != size for side in sides):
            return False
        if not symbolic:
            return True
        environment = symbolic[0].shape_env
        values = {node._expr: size for node in symbolic}
        guards = [guard.expr for guard in environment.guards]
        guards += [c.expr for cs in environment.deferred_runtime_asserts.values() for c in cs]
        try:
            return all(bool(guard.xreplace(values)) for guard in guards)
        except ZeroDivisionError:
            return False

    return admits


def runs(model: nn.Module, shape: Sequence[Any], device: str = "cpu") -> bool:
    try:
        with torch.no_grad():
            model(torch.zeros(shape, device=device))
    except (RuntimeError, ValueError, AssertionError):
        return False
    return True


def meta_sweep(model: nn.Module, limit: int) -> list[int]:
    return [size for size in range(1, limit + 1) if runs(model, (1, 3, size, size), "meta")]


def verdict_on(
    model: nn.Module, shape: Callable[[int, int], Sequence[Any]], example: int, claims: list[Admits]
) -> list[str]:
    """For each claim, at how many of 20 sizes it says what real torch does."""
    sizes = [1, 3, 4, 8, 16, 28, 29, 31, 33, 48, 62, 63, 74, 75, 96, 100, 128]
    sizes += [example - 2, example, example + 1]
    truth = [runs(model, shape(size, size)) for size in sizes]
    hits = [sum(claim(n) == ran for n, ran in zip(sizes, truth, strict=True)) for claim in claims]
    return [f"{count}/{len(sizes)}" for count in hits]
