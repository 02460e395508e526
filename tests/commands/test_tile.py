"""Tiles against the whole input, in float64."""

import copy
import json
import math
import pickle
import random
import re
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from real_calls import seen_by
from tiled_models import Of, WindowedUpscaler, random_network
from torch import nn
from torch.nn import functional as F

from sizesolver import Fit, InputError, Tiled, Unknown, load, solve, summary, tile
from sizesolver.cli import main

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


def noise(*shape):
    return torch.randn(*shape, dtype=torch.float64, generator=torch.Generator().manual_seed(1))


def conv(kernel=3, channels=2, **options):
    return nn.Conv2d(channels, channels, kernel, **{"padding": kernel // 2, **options})


def same(one, other):
    torch.testing.assert_close(one, other, rtol=1e-10, atol=1e-10)


def least_size(model, shape):
    try:
        tile(model, shape, size=1, verify=False)
    except InputError as error:
        return int(re.search(r"would do is (\d+)", str(error))[1])
    return 1


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(0, 10**6))
def test_random_networks_equal_the_whole_and_need_their_halo(seed):
    (model, dims), rng = random_network(seed), random.Random(seed)
    assume(solve(model, ("N", 2, *"DHW"[-dims:]), verify=False))
    size = least_size(model, (1, 2, *[4096] * dims)) + 16 + rng.randrange(40 // dims**2)
    x = noise(
        1, 2, *[size + rng.randrange(size // 2 + 1, 3 * size // dims + 2) for _ in range(dims)]
    )
    shape, mode = ("N", 2, *"DHW"[-dims:]), rng.choice(["constant", "reflect", "circular"])
    tiled = Tiled(model, shape, size=size, mode=mode, verify=False)
    plan = tiled.plan(x)
    assert plan.exact
    assert max(plan.size) <= size
    same(tiled(x), Fit(model, shape, mode=mode)(x))
    # A tile in the middle has too little right for a longer step.
    (axis, *_), whole = plan.tiling.axes, noise(1, 2, *[3 * n for n in plan.size])
    period, scale = axis.shifts.period, axis.shifts.outputs[0].scale
    start = axis.size // period * period
    whole = whole[(..., slice(axis.size + 2 * start), *map(slice, plan.size[1:]))]
    part = model(whole[:, :, start : start + axis.size])
    expected = model(whole).narrow(2, int(start * scale), part.shape[2])
    right = ((part - expected).abs() < 1e-14).movedim(2, 0).flatten(1).all(1)
    kept = int(right.sum()) / scale
    if not axis.shifts.outputs[0].extra:  # then a halo is whole positions of the input
        places = right.nonzero()
        kept = math.floor((int(places[-1]) + 1) / scale) - math.ceil(int(places[0]) / scale)
    assert kept < axis.step + period or axis.size < axis.step + period


def test_the_unet_gets_a_halo_of_48():
    plan = tile("unet", "1,3,2048,2048", size=512)
    assert (plan.exact, plan.validated, plan.obstacle) == (True, True, None)
    assert (plan.size, plan.step, plan.alignment) == ((496, 496), (400, 400), (16, 16))
    assert (plan.halo, plan.count, round(plan.overhead, 2)) == (((48, 48), (48, 48)), 25, 1.47)


def unpool(x, layer):
    pooled, indices = F.max_pool2d(x, 2, return_indices=True)
    return layer(F.max_unpool2d(layer(pooled), indices, 2))


def filled_by_channel(x, layer):
    result = torch.zeros_like(x)
    result[:, :1] = layer(x)[:, 1:]
    result[:, 1:] += x[:, :1]
    return result


def shifted_by_assignment(x):
    result = x.new_zeros(x.shape)
    result[:, :, 2:] = x[:, :, :-2]
    return result


def clipped_by_mask(x, layer):
    x = layer(x)
    x[x < 0] = 0
    return x


def checked(x, layer):
    assert not x.isnan().any()
    return layer(x)


def patches(x):
    columns = F.unfold(x, 4, stride=2).tanh()
    return F.fold(columns, x.shape[2:], 4, stride=2)


def valid_unet(x, one, two):
    skip = one(x)
    low = F.interpolate(two(F.max_pool2d(skip, 2)), scale_factor=2)
    cut = (skip.shape[2] - low.shape[2]) // 2
    return low + skip[:, :, cut:-cut, cut:-cut]


EXACT = {
    "shifted windows": WindowedUpscaler,
    "shifted windows without a mask": lambda: WindowedUpscaler(masked=False),
    "unpooling": lambda: Of(unpool, conv()),
    "written by channel": lambda: Of(filled_by_channel, conv()),
    "shifted by assignment": lambda: Of(shifted_by_assignment),
    "written through a mask": lambda: Of(clipped_by_mask, conv()),
    "a check on the data": lambda: Of(checked, conv()),
    "unfold and fold": lambda: Of(patches),
    "unpadded": lambda: Of(valid_unet, conv(padding=0), conv(padding=0)),
    "writes to its input": lambda: Of(lambda x, c: c(x.mul_(2)), conv()),
    "several outputs": lambda: Of(lambda x, c: {"a": c(x), "b": [F.avg_pool2d(x, 4), 3]}, conv(5)),
    "channels last": lambda: Of(lambda x, c: c(x).permute(0, 3, 2, 1), conv()),
    "channels in another order": lambda: Of(lambda x, c: c(x[:, [1, 0]])[0, [0, 0, 1], 1:], conv()),
    "selected channels": lambda: Of(
        lambda x, c: c(x.index_select(1, torch.tensor([1, 1]))), conv()
    ),
    "one-hot labels": lambda: Of(lambda x, c: F.one_hot(c(x).argmax(1), 2), conv()),
    "converted": lambda: Of(lambda x, c: torch.as_tensor(c(x)), conv()),
    "labels": lambda: Of(lambda x, c: c(x).argmax(1), conv()),
    "padded by hand": lambda: Of(lambda x, c: c(torch.cat([x[..., :1]] * 2 + [x], -1)), conv()),
    "wrapped by hand": lambda: Of(lambda x, c: c(torch.cat([x[..., -3:], x], -1)), conv()),
    "partial convolution": lambda: Of(lambda x, c: c(x) / (2 + c(torch.ones_like(x))), conv()),
    "resized to a skip": lambda: Of(
        lambda x, c: F.interpolate(c(x), x.shape[2:], mode="bilinear"), conv(stride=2)
    ),
    "antialiased": lambda: Of(
        lambda x: F.interpolate(x, scale_factor=0.5, mode="bicubic", antialias=True)
    ),
    "a mask from arange": lambda: Of(lambda x: x * (torch.arange(x.shape[3]) < x.shape[3] - 3)),
    "padding held in a tensor": lambda: Of(
        lambda x, c: c(F.pad(x, (0, -torch.tensor(x.shape[3]) % 2))), conv()
    ),
    "tripled": lambda: nn.Sequential(conv(), nn.Upsample(scale_factor=3), conv()),
    "eval-mode norms": lambda: nn.Sequential(conv(), nn.BatchNorm2d(2), nn.Dropout()),
}


@pytest.mark.parametrize("name", EXACT)
def test_these_equal_the_whole(name):
    torch.manual_seed(0)
    model, x = EXACT[name]().double().eval(), noise(2, 2, 102, 78)
    tiled = Tiled(model, "N,2,H,W", size=44)
    assert tiled.plan(x).validated
    same(tiled(x), Fit(model, "N,2,H,W")(x.clone()))


def through_a_view(x):
    result = x.clone()
    result[:, :, 1:].sub_(x.mean())
    return result


def through_data(x):
    x = x.clone()
    x.data = x.data - x.mean()
    return x


class Remembering(nn.Module):
    last = 0

    def forward(self, x):
        self.last += 1
        return x + self.last


class Streaming(nn.Module):
    carried = 0

    def forward(self, x):
        result, self.carried = x + self.carried, x[..., -1:, -1:]
        return result


def through_a_shifted_view(x):
    result = x.clone()
    earlier = result[:, :, :-1]
    result[:, :, 1:].add_(1)
    return earlier


def shifted_onto_itself(x):
    x = x.clone()
    x[:, :, 1:] = x[:, :, :-1]
    return x


def resized(**options):
    return Of(lambda x: F.interpolate(x, **options))


INEXACT = {
    "1 (instance_norm": lambda: nn.Sequential(conv(), nn.InstanceNorm2d(2)),
    "1 (group_norm": lambda: nn.Sequential(conv(), nn.GroupNorm(1, 2)),
    "over the whole batch": lambda: nn.BatchNorm2d(2, track_running_stats=False),
    "reads the whole of H": lambda: Of(lambda x: x * F.adaptive_avg_pool2d(x, 1)),
    "scaled_dot_product_attention": lambda: Of(
        lambda x: F.scaled_dot_product_attention(*[x.flatten(2).mT] * 3).mT.reshape(x.shape)
    ),
    "align_corners=True": lambda: resized(scale_factor=2, mode="bilinear", align_corners=True),
    "arange": lambda: Of(lambda x: x + torch.arange(x.shape[3])),
    "number made from H": lambda: Of(lambda x: x / x.shape[2]),
    "arange, ": lambda: Of(lambda x: x * (torch.arange(x.shape[3]) < x.shape[3] // 2)),
    "full_like": lambda: Of(lambda x: x + torch.full_like(x, x.shape[2])),
    "as a table is": lambda: Of(lambda x: x + F.interpolate(noise(1, 2, 4, 4), x.shape[2:])),
    "draws random numbers": lambda: Of(lambda x: F.dropout(x, 0.1)),
    "randn_like": lambda: Of(lambda x: x + 1e-12 * torch.randn_like(x)),
    "up to each position": lambda: Of(lambda x: x.cumsum(2)),
    "one end of H": lambda: Of(lambda x: x - x[:, :, :1]),
    "not known": lambda: Of(lambda x: x.flip(2)),
    "fixed number of parts": lambda: Of(lambda x: x.unflatten(2, (2, -1)).softmax(2).flatten(2, 3)),
    "decide what runs": lambda: Of(lambda x: x / 255 if x.max() > 9 else x),
    "another path": lambda: Of(lambda x: x + 1 if x.shape[2] > 99 else x),
    "indices": lambda: Of(lambda x: F.max_pool2d(x, 2, return_indices=True)[1]),
    "returns a number": lambda: Of(lambda x: (x, x.shape[2])),
    "mean": lambda: Of(through_a_view),
    "not traced": lambda: Of(through_data),
    "keep state": Remembering,
    "two calls with one input": Streaming,
    "through a view": lambda: Of(through_a_shifted_view),
    "overwrites positions of H": lambda: Of(shifted_onto_itself),
    "layer_norm": lambda: Of(lambda x: F.layer_norm(x.movedim(1, 3), (2,), eps=1 / x.shape[2])),
    "avg_pool2d": lambda: Of(lambda x: F.avg_pool2d(x, 2, divisor_override=x.shape[2])),
    "__getitem__": lambda: Of(lambda x: x + x[:, :, [30]]),
    "new_full": lambda: Of(lambda x: x + x.new_full((1,), 1 / x.shape[2])),
    "fill_": lambda: Of(lambda x: x + x.clone().fill_(x.shape[2] / 3)),
}


@pytest.mark.parametrize("words", INEXACT)
def test_these_are_refused_with_the_cause(words):
    model = INEXACT[words]().double().eval()
    plan = tile(model, "1,2,100,80:double", size=48, verify=False)
    assert not plan.exact
    assert words in plan.obstacle
    with pytest.raises(InputError, match=re.escape(words)):
        Tiled(model, "N,2,H,W:double", size=48)(noise(1, 2, 100, 80))


def test_a_position_table_is_named_and_its_model_is_blended():
    table = noise(1, 2, 32, 32) * 0
    model, x = Of(lambda x: x.tanh() + table), noise(1, 2, 75, 20)
    assert "add" in tile(model, x, size=64).obstacle
    same(Tiled(model, "N,2,H,W", size=64, approximate=True)(x), x.tanh())


def test_more_padding_is_offered_where_it_makes_tiles_exact():
    model = EXACT["resized to a skip"]().double()
    x, where = noise(1, 2, 99, 77), tile(model, "1,2,99,77", size=32).remedy
    assert where == "H % 2 == 0 and W % 2 == 0"
    same(Tiled(model, "N,2,H,W", size=32, where=where)(x), Fit(model, "N,2,H,W", where=where)(x))


def test_blending_has_the_shape_of_the_whole_and_comes_close():
    layers = conv(stride=2), nn.GroupNorm(1, 2), nn.Upsample(scale_factor=4), conv()
    model, x = nn.Sequential(*layers).double().eval(), noise(1, 2, 301, 190)
    whole, out = Fit(model, "N,2,H,W")(x), np.full((1, 2, 602, 380), np.nan)
    assert Tiled(model, "N,2,H,W", size=96, approximate=True)(x, out=out) is out
    assert 0 < (torch.from_numpy(out) - whole).abs().mean() < 0.05 * whole.std()


def test_inputs_at_two_scales_and_other_arguments():
    def fuse(fine, coarse, gain, steps, layer):
        return (
            layer(fine + F.interpolate(layer(coarse), scale_factor=2)).view(1, 2, -1, 2 * steps)
            * gain
        )

    model, fine, coarse = Of(fuse, conv()).double(), noise(1, 2, 120, 90), noise(1, 2, 60, 45)
    tiled = Tiled(model, "1,2,2*H,2*W", "1,2,H,W", 0.5, Unknown("W"), size=40)
    same(tiled(fine, coarse, 3.0, 45), model(fine, coarse, 3.0, 45))
    plan = tile(
        Of(lambda a, b, c: fuse(a, b, 1, b.shape[3], c), conv()), fine.shape, coarse.shape, size=40
    )
    assert plan.halo == ((3, 3), (3, 3))


def test_causal_padding_needs_no_halo_ahead():
    model = nn.Sequential(nn.ConstantPad1d((12, 0), 0), nn.Conv1d(1, 1, 4, dilation=4))
    assert tile(model, "1,1,100000", size=1000).halo == ((12, 0),)


def test_tiles_are_batched_only_where_samples_stay_apart():
    x = noise(2, 2, 70, 70)
    for mixes, batches in ((False, {8, 2}), (True, {2})):
        model = Of(lambda x, c, m=mixes: c(x - x.mean(0) if m else x), conv()).double()
        tiled = Tiled(model, "2,2,H,W", size=32, batch=4, verify=False)
        tiled.plan(x)
        shapes = seen_by(model)
        result = tiled(x)
        assert {shape[0] for shape in shapes} == batches
        assert max(max(shape[2:]) for shape in shapes) <= 32
        same(result, model(x))


@pytest.mark.parametrize("leading", [(), (1, 1)])
def test_each_tile_gets_its_own_part_of_a_mask_that_samples_share(leading):
    x, mask = noise(2, 2, 70, 50), noise(*leading, 70, 50)
    same(Tiled(torch.mul, "N,2,H,W", (*leading, "H", "W"), size=32)(x, mask), x * mask)


def test_arrays_are_read_and_written_a_tile_at_a_time(tmp_path):
    model, parts = load("unet"), []
    source = np.lib.format.open_memmap(tmp_path / "in.npy", "w+", ">u2", (1, 3, 300, 203))
    source[:] = np.random.default_rng(0).integers(0, 9, source.shape)

    @dataclass  # as a zarr array is
    class Watched:
        shape: tuple = source.shape

        def __getitem__(self, index):
            parts.append(source[index].shape)
            return source[index]

    tiled = Tiled(model, "N,3,H,W", size=160, mode="reflect")
    out = np.lib.format.open_memmap(tmp_path / "out.npy", "w+", "f4", tiled.plan(source).outputs[0])
    tiled(Watched(), out=out)
    whole = Fit(model, "N,3,H,W", mode="reflect")(torch.tensor(source.astype("f4")))
    torch.testing.assert_close(torch.tensor(out), whole)
    assert max(max(shape) for shape in parts) <= 160


def test_out_is_checked_before_anything_is_written():
    tiled, x = Tiled(conv(), "N,2,H,W", size=16), torch.rand(1, 2, 40, 40)
    for out, words in ((np.zeros((1, 2, 9, 9)), r"\[1, 2, 40, 40\]"), (x.numpy(), "shares memory")):
        with pytest.raises(InputError, match=words):
            tiled(x, out=out)


def test_out_goes_by_the_names_of_the_outputs():
    tiled, x = Tiled(lambda x: {"a": x + 1, "b": x + 2}, "N,2,H,W", size=16), noise(1, 2, 40, 40)
    out = {name: torch.empty_like(x) for name in "ba"}
    tiled(x, out=out)
    same(out, {"a": x + 1, "b": x + 2})
    for wrong, words in (
        ({"a": out["a"], "c": out["b"]}, "names"),
        ([out["a"]] * 2, "of its own"),
        ([out["a"], torch.zeros(1).expand(x.shape)], "read-only"),
    ):
        with pytest.raises(InputError, match=words):
            tiled(x, out=wrong)


def test_arrays_follow_the_dtype_of_the_model():
    model, x = conv(), noise(1, 2, 40, 40)
    tiled = Tiled(model, "N,2,H,W", size=16)
    assert tiled(x.numpy()).dtype is torch.float32
    model.double()
    same(tiled(x.numpy()), model(x))
    with pytest.raises(InputError, match="no dtype for an array of object"):
        tiled(x.numpy().astype(object))


def test_the_least_size_and_memory_would_do():
    shape = "1,3,1000,700"
    least = least_size("unet", shape)
    assert (least, tile("unet", shape, size=least).step) == (112, (16, 16))
    with pytest.raises(InputError, match="would do is 112"):
        tile("unet", shape, size=111)
    with pytest.raises(InputError, match="least memory") as refusal:
        tile("unet", shape, memory="100kB")
    assert tile("unet", shape, memory=str(refusal.value).split("would do is ")[1]).size == (
        112,
        112,
    )
    plan = tile("unet", shape, memory="20MB")
    assert 8e6 < plan.memory == summary("unet", (1, 3, *plan.size)).memory <= 17e6


def test_gradients_flow_if_the_input_asks():
    model, x = conv().double(), noise(1, 2, 40, 30)
    tiled = Tiled(model, "N,2,H,W", size=16)
    assert not tiled(x).requires_grad
    x.requires_grad_()
    same(*(torch.autograd.grad(each(x).square().sum(), x)[0] for each in (tiled, model)))


def test_copies_and_pickles_work():
    tiled, x = Tiled(conv(), "N,2,H,W", size=16), torch.rand(1, 2, 40, 40)
    expected = tiled(x)
    for other in (copy.deepcopy(tiled), pickle.loads(pickle.dumps(tiled))):
        assert other(x).equal(expected)


def test_monai_is_exact_with_the_recipe():
    inferers = pytest.importorskip("monai.inferers")
    model, x = load("unet"), torch.rand(1, 3, 400, 560)
    options = tile(model, x, size=256).monai()
    with torch.no_grad():
        found = inferers.sliding_window_inference(x, sw_batch_size=1, predictor=model, **options)
        torch.testing.assert_close(found, model(x))


@pytest.mark.parametrize(
    "layers",
    [
        lambda: [nn.Conv1d(1, 1, 9, padding=4)],
        lambda: [nn.ConvTranspose1d(1, 1, 7, 3, 2)],  # its margins are parts of a position
        lambda: [nn.ConvTranspose1d(1, 1, 3, 2, 1, 1), nn.Upsample(None, 1.5, "linear")],
    ],
)
def test_monai_is_exact_wherever_its_last_window_falls(layers):
    inferers = pytest.importorskip("monai.inferers")
    model = nn.Sequential(*layers()).double()
    for length in range(300, 314):
        x = noise(1, 1, length)
        options = tile(model, x, size=22, verify=False).monai()
        found = inferers.sliding_window_inference(x, sw_batch_size=1, predictor=model, **options)
        torch.testing.assert_close(found, model(x), rtol=0, atol=1e-8)


def test_the_bioimage_numbers_give_the_whole():
    model, x = load("unet").double(), noise(1, 3, 144, 16)
    found = tile(model, "1,3,2048,2048", size=512).to_dict()["bioimageio"]["H"]
    assert found == {"size": {"min": 112, "step": 16}, "halo": 48}
    same(model(x[:, :, 16:128])[:, :, 48:-48], model(x)[:, :, 64:80])


@pytest.mark.parametrize("size", ["512", "512x256", " 512 , 256"])
def test_the_command(size, tmp_path):
    words = ["tile", "unet", "-i", "1,3,2000,900", "--size", size, "--json"]
    result = CliRunner().invoke(main, [*words, "--plot", str(tmp_path / "tiles.png")])
    data = json.loads(result.stdout)
    assert (result.exit_code, data["exact"], data["halo"]) == (0, True, [[48, 48]] * 2)
    assert data["outputs"] == [[1, 1, 2000, 900]]
    assert (tmp_path / "tiles.png").stat().st_size


@pytest.mark.parametrize(
    ("words", "status", "text"),
    [
        (["Conv2d(3,4,3), InstanceNorm2d(4)", "--size", "64"], 1, "1 (instance_norm"),
        (["unet", "-i", "1,4,900,900", "--size", "256"], 2, "expects 3 channels"),
        (["unet"], 2, "give the largest size"),
        (["unet", "--size", "big"], 2, "size is a whole number"),
        (["unet", "--size", "1x2x3"], 2, "3 numbers, for 2 axes"),
        (["Linear(3,3)", "-i", "3", "--size", "2"], 2, "no spatial axis"),
    ],
)
def test_the_command_refuses(words, status, text):
    result = CliRunner().invoke(main, ["tile", *words])
    assert result.exit_code == status
    assert text in result.output
