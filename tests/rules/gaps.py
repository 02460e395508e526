"""Where the rules are known to differ from torch. Each gap is a strict expected failure."""

import re
from collections.abc import Callable
from typing import NamedTuple

import torch

# By design, since another device or dtype may have the kernel.
_MISSING_KERNEL = r'" not implemented for'


class Gap(NamedTuple):
    cause: str
    ops: str
    fault: str  # a pattern, so that any other fault of these ops still fails
    example: Callable


GAPS = [
    Gap(
        "torch does not look at the rank of an empty tensor",
        "batch_norm",
        "needs a tensor with at least 2 axes",
        lambda: torch.nn.functional.batch_norm(torch.ones(0), None, None, training=True),
    ),
    Gap(
        "weights that are negative or all zero are not noticed",
        "multinomial",
        "invalid multinomial distribution|probability tensor contains",
        lambda: torch.zeros(3).multinomial(2),
    ),
    Gap(
        "whether a matrix is singular is a matter of data",
        "lu_factor",
        "is zero and using it",
        lambda: torch.linalg.lu_factor(torch.zeros(2, 2)),
    ),
    Gap(
        "a complex value is let into a real tensor",
        "masked_fill",
        "cannot be converted to type",
        lambda: torch.ones(2).masked_fill(torch.ones(2) > 0, torch.full((), 1j)),
    ),
    Gap(
        "the limit of 64 axes is not checked",
        "amax amin aminmax",
        "up to 64 dims",
        lambda: torch.ones([1] * 65).amax(64),
    ),
]


def is_known(name, fault):
    patterns = [gap.fault for gap in GAPS if name in gap.ops.split()]
    return any(re.search(pattern, fault) for pattern in (_MISSING_KERNEL, *patterns))
