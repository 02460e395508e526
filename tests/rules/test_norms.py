import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from layer_cases import assert_view_after_channels_last, few, near, shapes, tensor_near, tensors
from oracle import assert_call_matches_torch, assert_matches_torch
from torch import nn


def per_channel(draw, tensor):
    return draw(st.none() | tensor_near(tensor.shape[1] or 1).filter(torch.numel))


@pytest.mark.parametrize("norm", [F.batch_norm, F.instance_norm])
@given(data=st.data(), tensor=tensors(2, 4), from_input=st.booleans())
def test_batch_and_instance_norm(norm, data, tensor, from_input):
    mean, weight = per_channel(data.draw, tensor), per_channel(data.draw, tensor)
    variance = None if mean is None else mean.clone()
    assert_call_matches_torch(norm, tensor, mean, variance, weight, weight, from_input)


@pytest.mark.parametrize("norm", [torch.batch_norm, torch.instance_norm])
@given(tensor=tensors(2, 4, st.integers(1, 2)))
def test_torch_forms_take_a_single_value(norm, tensor):
    assert_call_matches_torch(norm, tensor, None, None, None, None, True, 0.1, 1e-5, False)


@pytest.mark.parametrize("norm", [F.group_norm, torch.group_norm])
@given(data=st.data(), tensor=tensors(2, 4), groups=few)
def test_group_norm(norm, data, tensor, groups):
    assert_call_matches_torch(norm, tensor, groups, per_channel(data.draw, tensor))


@pytest.mark.parametrize("norm", [F.layer_norm, F.rms_norm])
@given(data=st.data(), leading=shapes(0, 2), trailing=shapes(0, 2))
def test_layer_norm(norm, data, leading, trailing):
    weight = data.draw(st.none() | tensor_near(*trailing))
    tensor = torch.ones(leading + data.draw(near(trailing)))
    assert_call_matches_torch(norm, tensor, trailing, weight)


@given(tensors(0, 3), tensors(0, 2))
def test_prelu(tensor, slopes):
    assert_call_matches_torch(F.prelu, tensor, slopes)


@given(tensors(0, 3), st.integers(-3, 2))
def test_glu(tensor, axis):
    assert_call_matches_torch(F.glu, tensor, axis)


@pytest.mark.parametrize(
    "layer",
    [
        nn.BatchNorm1d(2).train(),
        nn.BatchNorm1d(2).eval(),
        nn.BatchNorm1d(2, affine=False, track_running_stats=False).eval(),
        nn.InstanceNorm1d(2, affine=True).eval(),
        nn.GroupNorm(2, 2, affine=False),
        nn.LayerNorm([2, 3]),
        nn.LocalResponseNorm(3),
        nn.PReLU(3),
        nn.GLU(),
    ],
    ids=str,
)
def test_all_sizes(layer):
    assert_matches_torch(layer, "N,C,L", upto=4)


@pytest.mark.parametrize(
    "layer",
    [
        nn.BatchNorm2d(4).eval(),
        nn.GroupNorm(2, 4),
        nn.InstanceNorm2d(4),
        nn.LayerNorm(6),
        nn.PReLU(),
    ],
    ids=str,
)
def test_channels_last(layer):
    assert_view_after_channels_last(layer)
