import itertools

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from layer_cases import (
    assert_view_after_channels_last,
    few,
    images,
    margins,
    parameter,
    positive,
    sizes,
    spatial_ranks,
    tuples,
)
from oracle import assert_call_matches_torch, assert_matches_torch
from releases import needs_torch
from torch import nn

kernels = st.integers(1, 4)


def pool_options(draw, spatial):
    return {
        "kernel_size": draw(parameter(kernels, spatial)),
        "stride": draw(parameter(kernels, spatial)),
        "padding": draw(parameter(st.sampled_from([0, 1, 0, 1, 2]), spatial)),
        "ceil_mode": draw(st.booleans()),
    }


@given(st.data(), spatial_ranks, st.booleans())
def test_max_pool(data, spatial, indexed):
    assert_call_matches_torch(
        getattr(F, f"max_pool{spatial}d"),
        data.draw(images(spatial)),
        dilation=data.draw(parameter(st.integers(1, 2), spatial)),
        return_indices=indexed,
        **pool_options(data.draw, spatial),
    )


@given(st.data(), spatial_ranks)
def test_avg_pool(data, spatial):
    pool, image = getattr(F, f"avg_pool{spatial}d"), data.draw(images(spatial))
    assert_call_matches_torch(pool, image, **pool_options(data.draw, spatial))


@given(st.data(), spatial_ranks, st.sampled_from([2, 1.5, torch.inf]), kernels, st.booleans())
def test_lp_pool(data, spatial, norm, kernel, ceil_mode):
    pool, image = getattr(F, f"lp_pool{spatial}d"), data.draw(images(spatial))
    stride = data.draw(st.none() | positive)
    assert_call_matches_torch(pool, image, norm, kernel, stride, ceil_mode)


@given(st.data(), spatial_ranks, st.sampled_from(["avg", "max", "max with indices"]))
def test_adaptive_pool(data, spatial, kind):
    target = data.draw(few | tuples(few | st.none() if spatial > 1 else few, spatial))
    pool = getattr(F, f"adaptive_{kind[:3]}_pool{spatial}d")
    options = {"return_indices": True} if kind.endswith("indices") else {}
    assert_call_matches_torch(pool, data.draw(images(spatial)), target, **options)


@given(st.data(), st.integers(2, 3), positive, st.booleans(), st.booleans())
def test_fractional_max_pool(data, spatial, kernel, by_ratio, indexed):
    if by_ratio:
        target = {"output_ratio": data.draw(tuples(st.sampled_from([0.3, 0.5, 0.7]), spatial))}
    else:
        target = {"output_size": data.draw(parameter(positive, spatial))}
    pool, image = getattr(F, f"fractional_max_pool{spatial}d"), data.draw(images(spatial))
    assert_call_matches_torch(pool, image, kernel, return_indices=indexed, **target)


@needs_torch("2.9", "max_unpool returns tensors of negative size")
@given(st.data(), spatial_ranks, positive, positive, margins)
def test_max_unpool(data, spatial, kernel, stride, padding):
    image = data.draw(images(spatial))
    indices = torch.zeros_like(image, dtype=torch.int64)
    target = data.draw(st.none() | tuples(sizes, spatial))
    unpool = getattr(F, f"max_unpool{spatial}d")
    assert_call_matches_torch(unpool, image, indices, kernel, stride, padding, target)


@pytest.mark.parametrize(
    "layer",
    [
        nn.MaxPool2d(2, padding=1, ceil_mode=True),
        nn.MaxPool2d((3, 1), stride=(2, 3), dilation=2, ceil_mode=True),
        nn.AvgPool2d((5, 2), stride=3, padding=1, ceil_mode=True),
        nn.AvgPool3d((2, 3, 3), stride=1, padding=1),
        nn.LPPool2d(2, 3),
        nn.AdaptiveAvgPool2d((None, 3)),
        nn.FractionalMaxPool2d(3, output_ratio=0.5),
        lambda x: F.avg_pool2d(x, x.shape[2:]),
        lambda x: F.max_pool2d(x, x.size(3)),
    ],
)
def test_all_sizes(layer):
    assert_matches_torch(layer, "1,2,H,W", upto=8)


def test_unpooling_promises_only_sizes_that_work_for_any_data():
    def forward(x):
        return F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2)

    (output,) = assert_matches_torch(forward, "1,1,H,W", upto=7).outputs
    for height, width in itertools.product(range(2, 8), repeat=2):
        rising = torch.arange(height * width, dtype=torch.float32).view(1, 1, height, width)
        if (height, width) in output.region:
            forward(rising)
        else:
            with pytest.raises(RuntimeError, match="invalid max index"):
                forward(rising)


@pytest.mark.parametrize("layer", [nn.AvgPool1d(2), nn.AdaptiveAvgPool1d(2), nn.LPPool1d(2, 2)])
def test_view_after_pooling_a_transposed_sequence(layer):
    assert_matches_torch(lambda x: layer(x.transpose(1, 2)).view(2, -1), "2,L,4", upto=6)


def test_unpooling_to_the_pooled_size():
    def forward(x):
        pooled, indices = F.max_pool2d(x, 2, return_indices=True)
        return F.max_unpool2d(pooled, indices, 2, output_size=x.shape)

    assert_matches_torch(forward, "1,2,H,W", upto=7)


@pytest.mark.parametrize(
    "layer", [nn.MaxPool2d(2), nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(2), nn.AdaptiveMaxPool2d(2)]
)
def test_channels_last(layer):
    assert_view_after_channels_last(layer)
