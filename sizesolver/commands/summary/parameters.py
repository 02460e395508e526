"""Counting parameters, each once however many layers share it."""

from collections.abc import Iterable
from functools import cache
from typing import Any

from torch import nn

Counts = dict[int, int]  # the number of elements of each parameter, by its id


class Parameters:
    def __init__(self) -> None:
        self.of_module = cache(lambda module: sizes_of(nn.Module.parameters(module)))
        self.counted: Counts = {}

    def tally(self, sizes: Counts, *, is_leaf: bool) -> tuple[int, bool]:
        """Their number, and whether earlier leaves held them all."""
        shared = bool(sizes) and sizes.keys() <= self.counted.keys()
        if is_leaf:
            self.counted |= sizes
        return sum(sizes.values()), shared


def sizes_of(values: Iterable[Any]) -> Counts:
    """A lazy layer that was never reached has no parameters yet."""
    return {
        id(value): value.numel()
        for value in values
        if isinstance(value, nn.Parameter) and not nn.parameter.is_lazy(value)
    }
