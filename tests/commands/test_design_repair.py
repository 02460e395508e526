"""Repairing a model for the size that the user has."""

import pytest
import torch
from torch import nn

from sizesolver import design, load


class WidthInAnAttribute(nn.Module):
    def __init__(self):
        super().__init__()
        self.width = 16
        self.fc = nn.Linear(self.width, 2)

    def forward(self, x):
        return self.fc(x.view(-1, self.width))


def named(designs, key):
    return next(solution for solution in designs if key in solution)


def test_lenet():
    model = load("lenet")
    repairs = design(model, "1,1,28,28")
    assert dict(repairs[0]) == {"conv1.padding": 1}
    repairs[0].build().load_state_dict(model.state_dict())
    keeps = [repair.keeps_weights for repair in repairs]
    assert keeps == sorted(keeps, reverse=True)
    assert named(repairs, "fc1.in_features") == {"fc1.in_features": 400}
    for repair in repairs:
        built = repair.build()
        assert built(torch.zeros(1, 1, 28, 28)).shape == (1, 10)
        counts = [sum(p.numel() for p in m.parameters()) for m in (built, model)]
        assert repair.added_parameters == counts[0] - counts[1]
    with pytest.raises(RuntimeError):
        model(torch.zeros(1, 1, 28, 28))


@pytest.mark.parametrize("text", ["lenet", "fixed-view", "Conv2d(1,4,3), Flatten(), Linear(64,2)"])
def test_global_pooling_frees_the_size(text):
    pooled = named(design(text, "1,1,28,28"), "global_average_pooling")
    assert pooled.added_parameters < 0
    for size in ((28, 28), (50, 71)):
        assert len(pooled.build()(torch.zeros(3, 1, *size))) == 3


@pytest.mark.parametrize(("side", "width"), [(28, 8000), (32, 11520)])
def test_literal_in_forward(side, width):
    repair = named(design("fixed-view", (1, 1, side, side)), "fc.in_features")
    assert list(repair.values()) == [width, width]
    assert repair.notes[0].endswith(f"becomes: x = x.view(-1, {width})")
    assert repair.build()(torch.zeros(2, 1, side, side)).shape == (2, 10)


def test_width_in_an_attribute():
    assert design(WidthInAnAttribute(), "1,1,8,8")[0] == {"width": 64, "fc.in_features": 64}


def test_unet():
    assert design("unet", "1,3,100,100", limit=1)[0] == {"up.1.output_padding": 1}


def test_wrong_channels():
    assert design("lenet", "1,3,32,32")[0] == {"conv1.in_channels": 3}


def test_nothing_to_repair():
    repairs = design("lenet", "1,1,32,32")
    assert [dict(repair) for repair in repairs] == [{}]
    assert str(repairs).startswith("Nothing to repair")


def test_no_repair_names_the_cause():
    repairs = design("PixelUnshuffle(2), Flatten()", "1,1,7,7")
    assert not repairs
    assert "not a multiple of the factor 2" in str(repairs)


def test_patches_stay_side_by_side():
    repairs = design("vit", "1,3,32,32")
    assert not any("patches.stride" in each or "patches.dilation" in each for each in repairs)


def test_a_norm_is_not_widened_to_hide_a_wrong_reshape():
    model = nn.Sequential(nn.Conv1d(1, 1, 3, padding="same"), nn.MaxPool1d(2), nn.LayerNorm(8))
    assert not any("2.normalized_shape" in each for each in design(model, "1,1,600"))


def test_a_repair_that_serves_the_neighbouring_sizes_comes_first():
    class Step(nn.Module):
        def __init__(self):
            super().__init__()
            self.up = nn.ConvTranspose1d(1, 1, 11, 5)
            self.critic = nn.Conv1d(1, 1, 3, 3)

        def forward(self, mel, audio):
            return self.critic(self.up(mel)) - self.critic(audio)

    built = design(Step(), "1,1,30", "1,1,150", limit=1)[0].build()
    for frames in range(28, 35):
        assert built(torch.zeros(1, 1, frames), torch.zeros(1, 1, 5 * frames)).shape[:2] == (1, 1)
    assert built.up.padding == (3,)
