"""The whole answer for a random network agrees with running it at every size."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from random_networks import Network, compare_with_torch, random_network

from sizesolver import Budget, solve

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


@settings(max_examples=100)
@given(st.integers(0, 10**9))
def test_random_network_agrees_with_a_real_sweep(seed):
    counts = compare_with_torch(random_network(seed))
    assert counts["sizes that run"] + counts["sizes that raise"] > 0


def test_a_difference_from_torch_is_noticed():
    source = "layers = []\ndef forward(self, x):\n    return x[..., 'dims' not in dir(x) :]"
    with pytest.raises(AssertionError, match="torch gives"):
        compare_with_torch(Network(source, "1,2,L", train=False))


def test_a_fixed_width_with_many_factors_is_proved():
    source = "layers = []\ndef forward(self, x):\n    return x[:, :, 1:].reshape(-1, 1404)"
    assert compare_with_torch(Network(source, "1,2,H,H", train=False))["exact"]


def test_a_loop_over_a_size_is_traced_where_the_axes_are_related():
    source = (
        "layers = []\ndef forward(self, x):\n"
        "    if x.shape[2] == x.shape[3] + 7:\n"
        "        return torch.cat([x for _ in list(range(x.shape[2]))])\n"
        "    return x"
    )
    network = Network(source, "1,2,H,W", train=False)
    assert compare_with_torch(network)["bounded"]
    answer = solve(network.build(), network.shape, verify=False, budget=Budget(up_to=12))
    assert answer.validation is None  # it did not come to running every size


@pytest.mark.parametrize("before", ["pass", "x = x if x.shape[2] > 1 else x + 1"])
def test_a_handler_does_not_settle_what_depends_on_the_backend(before):
    source = (
        "layers = [nn.ConvTranspose2d(2, 2, 2, 2, 1)]\ndef forward(self, x):\n"
        f"    {before}\n"
        "    try:\n        return self.layers[0](x)\n"
        "    except RuntimeError:\n        return x"
    )
    network = Network(source, "2,2,H,H", train=False)
    assert compare_with_torch(network)["exact"]
    assert solve(network.build(), network.shape).sizes.min == 2


def test_resizing_the_shorter_side_is_decided_size_by_size():
    source = (
        "layers = []\ndef forward(self, x):\n"
        "    scale = min(20 / min(x.shape[2:]), 33 / max(x.shape[2:]))\n"
        "    x = F.interpolate(x, scale_factor=scale)\n"
        "    return torch.cat([x[..., column] for column in range(x.shape[3])])"
    )
    counts = compare_with_torch(Network(source, "1,2,H,W", train=False))
    assert counts == {"bounded": 1, "sizes that run": 144}
