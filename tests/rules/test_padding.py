import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from layer_cases import assert_view_after_channels_last, images, spatial_ranks, tensors, tuples
from oracle import assert_call_matches_torch, assert_matches_torch

MODES = ["constant", "reflect", "replicate", "circular"]
amounts = st.sampled_from([0, 1, 2, 0, 1, -1, -2, 3, -3])


@pytest.mark.parametrize("mode", MODES)
@given(data=st.data(), spatial=spatial_ranks)
def test_pad(mode, data, spatial):
    image = data.draw(images(spatial))
    assert_call_matches_torch(F.pad, image, data.draw(tuples(amounts, 2 * spatial)), mode)


@given(tensors(0, 5), st.lists(st.integers(0, 1), max_size=8), st.sampled_from(MODES))
def test_ranks(tensor, pad, mode):
    assert_call_matches_torch(F.pad, tensor, pad, mode)


@settings(max_examples=20)
@given(tensors(1, 2), tuples(amounts, 2))
def test_constant_pad_nd(tensor, pad):
    assert_call_matches_torch(torch.constant_pad_nd, tensor, pad)


@pytest.mark.parametrize("mode", MODES)
def test_all_sizes(mode):
    assert_matches_torch(lambda x: F.pad(x, (3, -2, 1, 4), mode), "1,2,H,W", upto=7)
    assert_matches_torch(lambda x: F.pad(x, (0, -x.size(2) % 8), mode), "1,2,L", upto=18)
    assert_matches_torch(lambda x: F.pad(x, (1, 5 - x.size(2)), mode), "1,2,L")


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("pad", [(1, 1, 0, 1), (0, 0, 0, 0), (-1, 0, 0, 0)])
def test_channels_last(mode, pad):
    assert_view_after_channels_last(lambda x: F.pad(x, pad, mode))
