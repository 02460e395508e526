"""A size may put a distribution's parameters out of range."""

import math

import pytest
import torch
from sweeps import assert_agrees

from sizesolver import solve


@pytest.mark.parametrize(
    "fill",
    [
        lambda x, n: x.uniform_(5, n),
        lambda x, n: x.normal_(std=n / 4 - 1),
        lambda x, n: x.bernoulli_(3 / n),
        lambda x, n: x.exponential_(n - 3),
        lambda x, n: x.random_(n // 4),
        lambda x, n: torch.normal(x, 6 - n),
    ],
)
def test_parameters_out_of_range(fill):
    assert_agrees(lambda x: fill(x, x.shape[0]), "L", exact=False, upto=8)


def test_parameters_in_range_are_proved():
    def fill(x):
        bound = 1 / math.sqrt(x.shape[0])
        return x.uniform_(-bound, bound).normal_(0, bound).random_(x.shape[0])

    assert solve(fill, "L").exact
