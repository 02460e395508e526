"""The whole answer for a random network agrees with running it at every size."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from random_networks import Network, compare_with_torch, random_network

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


@settings(max_examples=120)
@given(st.integers(0, 10**9))
def test_random_network_agrees_with_a_real_sweep(seed):
    counts = compare_with_torch(random_network(seed))
    assert counts["sizes that run"] + counts["sizes that raise"] > 0


def test_a_difference_from_torch_is_noticed():
    source = "layers = []\ndef forward(self, x):\n    return x[..., type(x) is torch.Tensor :]"
    with pytest.raises(AssertionError, match="torch gives"):
        compare_with_torch(Network(source, "1,2,L", train=False))


def test_a_fixed_width_with_many_factors_is_proved():
    source = "layers = []\ndef forward(self, x):\n    return x[:, :, 1:].reshape(-1, 1404)"
    assert compare_with_torch(Network(source, "1,2,H,H", train=False))["exact"]
