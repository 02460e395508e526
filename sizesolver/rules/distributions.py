"""Filling a tensor with random numbers. Parameters that may be out of range are left to torch."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

from torch import Tensor

from sizesolver.algebra.logic import Truth, negate
from sizesolver.algebra.ratio import Ratio
from sizesolver.ir.context import NoRule, holds
from sizesolver.ir.ops import Growth
from sizesolver.ir.tensor import shape, tensors_in
from sizesolver.rules import spans
from sizesolver.rules.api import rule
from sizesolver.rules.broadcasting import require_stretches
from sizesolver.rules.links import draws, ignores
from sizesolver.rules.pointwise import require_writable


def is_ordered(*values: Any, strictly: bool = False) -> bool:
    """Whether numbers ascend at all sizes in play. What a tensor holds is a matter of data."""
    numbers = [value for value in values if value is not None and not isinstance(value, Tensor)]
    if strictly:
        return all(holds(negate(_at_least(low, high))) for low, high in pairwise(numbers))
    return all(holds(_at_least(high, low)) for low, high in pairwise(numbers))


def _at_least(left: Any, right: Any) -> Truth:
    if isinstance(left, int | float) and isinstance(right, int | float):
        return left >= right
    return Ratio.of(left).at_least(Ratio.of(right), holds)


def _whole_range(*ends: Any, **named: Any) -> bool:
    ends = (*ends, *[named[name] for name in ("from", "to") if name in named])
    return is_ordered(*(ends if len(ends) == 2 else (0, *ends)), strictly=True)


_IN_RANGE: dict[str, Callable[..., bool]] = {
    "bernoulli_": lambda p=0.5: is_ordered(0, p, 1),
    "cauchy_": lambda median=0, sigma=1: is_ordered(0, sigma, strictly=True),
    "exponential_": lambda lambd=1: is_ordered(0, lambd, strictly=True),
    "geometric_": lambda p: is_ordered(0, p, 1, strictly=True),
    "log_normal_": lambda mean=1, std=2: is_ordered(0, std, strictly=True),
    "normal_": lambda mean=0, std=1: is_ordered(0, std),
    "random_": _whole_range,
    "uniform_": lambda low=0, to=1, **named: is_ordered(named.get("from", low), to),
}


def _filling(in_range: Callable[..., bool]) -> Callable[..., Tensor]:
    def fill(input: Tensor, *args: Any, generator: Any = None, **options: Any) -> Tensor:
        if not in_range(*args, **options):
            raise NoRule("its parameters may be out of range")
        require_writable(input)
        for argument in tensors_in([args, options]):
            require_stretches(shape(argument), shape(input))
        draws()
        return ignores(spans.overwrite(input, None), input)

    return fill


for _name, _in_range in _IN_RANGE.items():
    rule(_name, growth=Growth.GIVEN)(_filling(_in_range))
