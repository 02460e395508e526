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
    near,
    parameter,
    positive,
    sizes,
    spatial_ranks,
    tensor_near,
    tuples,
)
from oracle import FellBack, assert_call_matches_torch, assert_matches_torch
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
groupings = st.integers(1, 2)


@given(st.data(), spatial_ranks, groupings, positive)
def test_conv(data, spatial, groups, width):
    draw = data.draw
    filters = draw(near([2 * groups, width]))
    assert_call_matches_torch(
        getattr(F, f"conv{spatial}d"),
        draw(images(spatial, st.just(groups * width))),
        torch.ones(*filters, *draw(tuples(positive, spatial))),
        draw(st.none() | tensor_near(filters[0])),
        stride=draw(parameter(positive, spatial)),
        padding=draw(parameter(margins, spatial) | st.sampled_from(["same", "valid"])),
        dilation=draw(parameter(groupings, spatial)),
        groups=groups,
    )


@given(st.data(), spatial_ranks, groupings, positive)
def test_conv_transpose(data, spatial, groups, width):
    draw = data.draw
    assert_call_matches_torch(
        getattr(F, f"conv_transpose{spatial}d"),
        draw(images(spatial, st.just(groups * width))),
        torch.ones(*draw(near([groups * width, 2])), *draw(tuples(positive, spatial))),
        draw(st.none() | tensor_near(2 * groups)),
        stride=draw(parameter(positive, spatial)),
        padding=draw(parameter(margins, spatial)),
        output_padding=draw(parameter(st.integers(0, 1), spatial)),
        dilation=draw(parameter(groupings, spatial)),
        groups=groups,
    )


@given(images(2, st.just(2)), positive, margins, st.booleans())
def test_convolution(image, stride, padding, transposed):
    weight = torch.ones(2, 2, 3, 2)
    options = [stride], [padding], [1], transposed, [0], 1
    assert_call_matches_torch(torch.convolution, image, weight, None, *options)


def window_options(draw):
    return {
        "dilation": draw(parameter(groupings, 2)),
        "padding": draw(parameter(margins, 2)),
        "stride": draw(parameter(positive, 2)),
    }


@given(st.data(), images(2), parameter(few, 2))
def test_unfold(data, image, kernel):
    assert_call_matches_torch(F.unfold, image, kernel, **window_options(data.draw))


@given(st.data(), tuples(sizes, 2), parameter(positive, 2))
def test_fold(data, target, kernel):
    options = window_options(data.draw)
    try:
        dims = F.unfold(torch.ones(2, 2, *target), kernel, **options).shape
    except RuntimeError:
        dims = (2, 36, 1)
    patches = data.draw(tensor_near(*dims) | tensor_near(*dims[1:]))
    assert_call_matches_torch(F.fold, patches, target, kernel, **options)


@pytest.mark.parametrize(
    "layer",
    [
        nn.Conv2d(2, 4, (3, 2), stride=(2, 3), dilation=(2, 1), padding=(1, 0), groups=2),
        nn.Conv2d(2, 2, 4, padding="same", padding_mode="reflect"),
        nn.Conv2d(2, 2, 5, padding=3, padding_mode="circular"),
        nn.ConvTranspose2d(2, 2, 3, stride=2, padding=3, output_padding=1),
        nn.Sequential(nn.Unfold(2, stride=2), nn.Fold((4, 6), 2, stride=2)),
    ],
    ids=str,
)
def test_all_sizes(layer):
    assert_matches_torch(layer, "1,2,H,W", upto=9)


def test_transposed_output_size():
    up = nn.ConvTranspose1d(1, 1, 3, stride=2)
    assert_matches_torch(lambda x, y: up(x, output_size=y.shape), "1,1,A", "1,1,B", upto=9)


def test_kernel_that_depends_on_a_size():
    assert_matches_torch(lambda x, k: F.conv1d(x, k, stride=2), "1,1,L", "1,1,K", upto=7)


@pytest.mark.parametrize("layer", [nn.Conv2d(4, 3, 3), nn.ConvTranspose2d(4, 3, 2)], ids=str)
def test_channels_last(layer):
    assert_view_after_channels_last(layer)


def test_channels_last_weights():
    conv = nn.Conv2d(2, 3, 3).to(memory_format=torch.channels_last)
    assert_matches_torch(lambda x: conv(x).view(2, -1), "2,2,H,H", upto=6)


def test_a_view_across_the_channels_of_a_channels_last_volume_is_left_to_real_runs():
    conv = torch.nn.Conv3d(2, 2, 3, padding=1)

    def convolved(x):
        return conv(x.movedim(-1, 1))

    with pytest.raises(FellBack, match="memory layout"):
        assert_matches_torch(lambda x: convolved(x).view(len(x), -1), "N,D,D,D,2", upto=3)
    rows = assert_matches_torch(lambda x: convolved(x).view(len(x), 2, -1), "N,D,D,D,2", upto=3)
    assert (1, 40) in rows.runs
