"""Where the rules are known to differ from torch. Each gap is a strict expected failure."""

import re
from collections.abc import Callable
from typing import NamedTuple

import torch

# By design, since another device or dtype may have the kernel.
_MISSING_KERNEL = r'" not implemented for'
_ONE_PLAIN_LAYER = (False, 1, 0.0, False, False, False)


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
        "a truth value is taken for a position",
        "narrow",
        "start must be an 0-dim integral",
        lambda: torch.ones(3).narrow(0, torch.ones((), dtype=torch.bool), 1),
    ),
    Gap(
        "the bare recurrent kernels, unlike their layers, stretch a batch of one over the state's",
        "rnn_tanh rnn_relu",
        "the given and the expected state",
        lambda: torch.rnn_tanh(
            torch.ones(5, 1, 2), torch.ones(1, 4, 2), [torch.ones(2, 2)] * 2, *_ONE_PLAIN_LAYER
        ),
    ),
    Gap(
        "the parameters of a distribution are not checked",
        "cauchy exponential geometric log_normal normal uniform",
        "expects",
        lambda: torch.ones(2).uniform_(3, -1),
    ),
    Gap(
        "weights that are negative or all zero are not noticed",
        "multinomial",
        "invalid multinomial distribution|probability tensor contains",
        lambda: torch.zeros(3).multinomial(2),
    ),
    Gap(
        "a complex value is let into a real tensor",
        "masked_fill",
        "cannot be converted to type",
        lambda: torch.ones(2).masked_fill(torch.ones(2) > 0, torch.full((), 1j)),
    ),
    Gap(
        "integers are let require gradients",
        "requires_grad",
        "only Tensors of floating point",
        lambda: torch.arange(2).requires_grad_(),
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
