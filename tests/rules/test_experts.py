"""A mixture of experts sorts its tokens, multiplies them in groups, and puts them back."""

import pytest
import torch
from releases import needs_torch

from sizesolver import solve


def experts(tokens):
    choices, order = tokens[:, 0].gt(0.5).long().sort()
    offsets = choices.float().histc(2, 0, 1).cumsum(0, dtype=torch.int32)
    rows = torch._grouped_mm(tokens[order], torch.ones(2, 8, 4).mT, offs=offsets)
    inverse = torch.empty_like(order)
    inverse[order] = torch.arange(order.size(0))
    return rows[inverse].view(3, -1, 8)


@needs_torch("2.9", "no grouped_mm on the CPU")
def test_experts_are_proved():
    answer = solve(experts, "L,4")
    assert answer.exact
    for length in range(1, 10):
        if length in answer.sizes:
            experts(torch.rand(length, 4))
        else:
            with pytest.raises(RuntimeError):
                experts(torch.rand(length, 4))
