import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from layer_cases import (
    assert_view_after_channels_last,
    few,
    parameter,
    shapes,
    sizes,
    spatial_ranks,
    tensor_near,
    tensors,
    tuples,
)
from oracle import assert_call_matches_torch, assert_matches_torch
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
MODES = {1: ["linear"], 2: ["bilinear", "bicubic"], 3: ["trilinear"]}
factors = st.sampled_from([2, 2.0, 0.5, 0.3, 1 / 3, 0.7, 1.5])


@given(st.data(), spatial_ranks, st.booleans())
def test_interpolate(data, spatial, by_factor):
    draw = data.draw
    image = torch.ones(draw(tuples(few, 2)) + draw(tuples(sizes, spatial)))
    mode = draw(st.sampled_from(["nearest", "nearest-exact", "area", *MODES[spatial]]))
    if by_factor:
        target = {"scale_factor": draw(parameter(factors, spatial))}
        target["recompute_scale_factor"] = draw(st.booleans())
    else:
        target = {"size": draw(parameter(sizes, spatial))}
    assert_call_matches_torch(F.interpolate, image, mode=mode, **target)


@given(
    tensors(2, 6, st.just(2)),
    st.sampled_from(["nearest", "area", "linear", "bilinear", "bicubic", "trilinear"]),
    st.sampled_from([None, False, True]),
    st.booleans(),
    st.sampled_from([3, (3,), (3, 3)]),
)
def test_interpolate_options(image, mode, align_corners, antialias, size):
    options = {"mode": mode, "align_corners": align_corners, "antialias": antialias}
    assert_call_matches_torch(F.interpolate, image, size, **options)


def test_scale_is_rounded_as_float64():
    assert_call_matches_torch(F.interpolate, torch.ones(1, 1, 90), scale_factor=0.7)
    assert_call_matches_torch(F.interpolate, torch.ones(1, 1, 10), scale_factor=0.3)


@pytest.mark.parametrize("shuffle", [F.pixel_shuffle, F.pixel_unshuffle, F.channel_shuffle])
@given(tensor=tensors(2, 5, st.sampled_from([4, 2, 4, 1, 9, 3, 0])), factor=few)
def test_shuffles(shuffle, tensor, factor):
    assert_call_matches_torch(shuffle, tensor, factor)


@given(st.data(), shapes(4, 5))
def test_grid_sample(data, dims):
    spatial = len(dims) - 2
    grid = data.draw(tensor_near(dims[0], *data.draw(tuples(few, spatial)), spatial))
    assert_call_matches_torch(F.grid_sample, torch.ones(dims), grid, align_corners=False)


@given(st.data(), shapes(3, 5), st.booleans())
def test_affine_grid(data, dims, align_corners):
    theta = data.draw(tensor_near(dims[0], len(dims) - 2, len(dims) - 1))
    assert_call_matches_torch(F.affine_grid, theta, dims, align_corners)


@pytest.mark.parametrize(
    "layer",
    [
        nn.Upsample(scale_factor=(0.25, 1.5), mode="bilinear"),
        nn.PixelUnshuffle(3),
        lambda x: F.interpolate(x, (x.size(2) // 3, x.size(3) - 2)),
        lambda x: F.grid_sample(x, F.affine_grid(torch.zeros(1, 2, 3), x.size())),
    ],
)
def test_all_sizes(layer):
    assert_matches_torch(layer, "1,2,H,W", upto=8)


@pytest.mark.parametrize(
    "layer",
    [
        nn.Upsample(scale_factor=2),
        nn.Upsample(size=3, mode="bilinear"),
        nn.Sequential(nn.Conv2d(4, 8, 1), nn.PixelShuffle(2)),
        nn.PixelUnshuffle(2),
        nn.ChannelShuffle(2),
    ],
)
def test_channels_last(layer):
    assert_view_after_channels_last(layer)
