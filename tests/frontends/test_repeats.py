"""A layer that looks like an earlier one, and is not: its call must not be answered from that."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from sizesolver import SizeSolverError, solve


def same_size():
    return nn.Conv1d(2, 2, 3, padding=1)


class Thrice(nn.Module):
    """The first call makes activations, the second is kept, and `change` precedes the third."""

    def __init__(self, change):
        super().__init__()
        self.change, self.layers = change, nn.ModuleList(same_size() for _ in range(3))

    def forward(self, x):
        x = self.layers[1](self.layers[0](x))
        self.change(self.layers[2])
        return self.layers[2](x)


def pooling_hook(layer):
    layer.register_forward_hook(lambda _module, _args, output: F.max_pool1d(output, 5))


def wider(layer):
    layer.weight = nn.Parameter(torch.zeros(2, 2, 7))


def replaced_forward(layer):
    layer.forward = lambda x: F.max_pool1d(x, 5)


@pytest.mark.parametrize(
    "change",
    [pooling_hook, wider, replaced_forward, lambda layer: setattr(layer, "dilation", (3,))],
)
def test_a_change_within_forward_is_seen(change):
    model = Thrice(change).eval()
    assert str(solve(model, "1,2,L", verify=False).sizes) == "5 or more"
    assert not model.layers[2]._forward_hooks


def test_a_setting_of_another_type_is_seen():
    model = Thrice(lambda layer: setattr(layer, "stride", (1.0,))).eval()
    with pytest.raises(SizeSolverError, match="whatever the size"):
        solve(model, "1,2,L", verify=False)


def test_patched_code_runs_for_each_layer(monkeypatch):
    def relu(x, inplace=False):
        state.append(None)
        return F.max_pool1d(x, 5) if len(state) == 3 else x

    state = []
    monkeypatch.setattr(F, "relu", relu)
    model = nn.Sequential(same_size(), nn.ReLU(), nn.ReLU(), nn.ReLU()).eval()
    assert str(solve(model, "1,2,L", verify=False).sizes) == "5 or more"


def test_each_path_has_its_own_results():
    def forward(x):
        x = layer(x)
        return F.max_pool1d(x, 9) if x.shape[2] % 2 else F.max_pool1d(x, 9) + 1

    layer = same_size().eval()
    assert str(solve(forward, "1,2,L", verify=False).sizes) == "9 or more"


def test_a_result_goes_to_its_own_out():
    def forward(x):
        x = layer(x)
        first, second, third = x + 1, x + 2, x + 3
        torch.sin(first, out=first)
        torch.sin(second, out=third).transpose_(1, 2)
        return layer(third)

    layer = same_size().eval()
    assert list(solve(forward, "1,2,L", verify=False).sizes) == [2]
