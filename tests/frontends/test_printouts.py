"""An answer about a printout is the real model's, or the hidden setting is asked for."""

import itertools

import pytest
import torch
from torch import nn

from sizesolver import InputError, check, load, solve
from sizesolver.frontends.loading.models import layers_in, resolve
from sizesolver.frontends.loading.printouts import confirm_printout, confirming_printouts

sizes_of = confirming_printouts(lambda answer: answer.sizes)(solve)


def classifier():
    pool = nn.AvgPool2d(2, ceil_mode=True)
    return nn.Sequential(nn.Conv2d(1, 2, 3), nn.Sequential(pool), nn.Flatten(), nn.Linear(32, 2))


def test_a_setting_that_matters_is_asked_for():
    with pytest.raises(InputError, match=r"ceil_mode of layer 1\.0 \(AvgPool2d, line 4\).*=True"):
        sizes_of(str(classifier()))


def test_a_stated_setting_is_used():
    text = str(classifier()).replace("padding=0", "padding=0, ceil_mode=True")
    assert list(sizes_of(text).sizes) == [9, 10]
    assert classifier()(torch.rand(1, 1, 9, 9)).shape == (1, 2)


def test_a_setting_that_does_not_matter_is_not_asked_for():
    assert sizes_of(str(classifier()[:2]), "1,1,H,H", where=iter(["H >= 9"])).sizes.min == 9


def test_typed_layers_have_torchs_defaults():
    assert sizes_of("AvgPool2d(kernel_size=2, stride=2, padding=0)").sizes.min == 2


def test_a_mixture_of_settings_is_tried():
    def pools(first, second):
        layers = nn.AvgPool1d(2, ceil_mode=first), nn.AvgPool1d(2, ceil_mode=second)
        return nn.Sequential(*layers, nn.Linear(3, 1))

    flags = list(itertools.product([False, True], repeat=2))
    assert [check(pools(*pair), "1,1,9").ok for pair in flags] == [False, False, False, True]
    with pytest.raises(InputError, match=r"layer 0 .* and ceil_mode of layer 1 "):
        confirm_printout(layers_in(str(pools(True, True))), lambda m: check(m, "1,1,9").ok)


def test_too_many_mixtures_are_refused():
    layers = layers_in(str(nn.Sequential(*[nn.AvgPool1d(2) for _ in range(7)])))
    with pytest.raises(InputError, match="too many mixtures"):
        confirm_printout(layers, lambda _: None)


@pytest.mark.parametrize(
    ("layer", "setting"),
    [
        (nn.AvgPool3d((1, 2, 2)), "ceil_mode"),
        (nn.Upsample(scale_factor=2, mode="bilinear"), "align_corners"),
        (nn.Upsample(scale_factor=1.5), "recompute_scale_factor"),
    ],
)
def test_each_hidden_setting_is_varied(layer, setting):
    assert setting not in str(layer)
    layers = layers_in(str(nn.Sequential(layer)))
    with pytest.raises(InputError, match=setting):
        confirm_printout(layers, lambda variant: getattr(resolve(variant)[0], setting))


def test_a_printed_fractional_pool_is_refused():
    with pytest.raises(InputError, match=r"print.. hides .* output_size"):
        load(str(nn.Sequential(nn.FractionalMaxPool2d(2, output_size=3))))
