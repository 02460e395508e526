"""Holds an answer against real runs at each size, as a user would make them."""

import copy
import random

import numpy as np
import torch
from torch import nn

from sizesolver import Budget, solve


def runs(model, shape, size, *, seeds=1, grad=False):
    """Whether `model` takes `shape`, with `size` for every name, under each seed."""
    dims = [int(dim) if dim.isdigit() else size for dim in shape.split(",")]
    for seed in range(seeds):
        random.seed(seed)
        np.random.seed(seed)
        torch.manual_seed(seed)
        fresh = copy.deepcopy(model) if isinstance(model, nn.Module) else model
        try:
            with torch.set_grad_enabled(grad):
                fresh(torch.rand(dims))
        except Exception:
            return False
    return True


def assert_agrees(model, shape, *, exact, upto=50, seeds=1, grad=False, **options):
    """With and without validation. `exact=None` leaves open whether there is a proof."""
    answers = [
        solve(model, shape, verify=verify, budget=Budget(up_to=upto), **options)
        for verify in (False, True)
    ]
    sizes = range(1, upto + 1)
    expected = [size for size in sizes if runs(model, shape, size, seeds=seeds, grad=grad)]
    assert expected
    for answer in answers:
        assert [size for size in sizes if size in answer.runs] == expected
        assert exact in (None, answer.exact), answer.obstacle
