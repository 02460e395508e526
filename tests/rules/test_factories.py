import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from oracle import assert_matches_torch
from tensor_cases import assert_agrees, offsets

numbers = offsets | st.sampled_from([0.5, 0.1, -0.3, 2.0, 1.2])


@given(st.lists(numbers, min_size=1, max_size=3))
def test_arange(arguments):
    assert_agrees(torch.arange, *arguments)


@pytest.mark.parametrize(
    "make",
    [
        lambda n: torch.zeros(n - 3, 2, dtype=torch.long),
        lambda n: torch.randn(size=(n, n // 2)),
        lambda n: torch.full((n,), n),
        lambda n: torch.full((2,), n / 2),
        lambda n: torch.ones(2).new_zeros(n - 2),
        lambda n: torch.randint(3, n, (n,)),
        lambda n: torch.arange(3, n, 2),
        lambda n: torch.arange(n, 2, -3),
        lambda n: torch.arange(0.5, n),
        lambda n: torch.arange(-n / 2, n / 4, 0.5),
        lambda n: torch.linspace(-1, 1 / n, n - 2),
        lambda n: torch.eye(n, 4 - n),
        lambda n: torch.hann_window(n - 2),
        lambda n: torch.tensor([[n, 2], [1, n / 2]]),
        lambda n: torch.zeros(torch.tensor(n) // 2),
        lambda n: torch.ones(5)[torch.tensor([0, n - 1])],
    ],
)
def test_symbolic_sizes(make):
    assert_matches_torch(lambda x: make(x.shape[0]), "L")
