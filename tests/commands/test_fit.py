"""Fit pads to a size that real torch accepts, and crops what the padding made."""

import copy
import dataclasses
import io
import pickle
from collections import OrderedDict, namedtuple
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from real_calls import seen_by
from torch import nn
from torch.nn import functional as F

from sizesolver import Budget, Fit, InputError, UndecidedError, load
from sizesolver.commands.fit.plans import MOST_PLANS

Pair = namedtuple("Pair", "fine coarse")


@dataclasses.dataclass(frozen=True)
class Record:
    picture: torch.Tensor
    label: str


def by_four(x):
    """The identity, at sizes that are multiples of 4."""
    return torch.cat([x, F.interpolate(F.avg_pool2d(x, 4), scale_factor=4)], 1)[:, :1]


@pytest.fixture(scope="module")
def unet():
    return Fit(load("unet"), "N,3,H,W")


@settings(max_examples=25)
@given(st.integers(1, 3), st.integers(1, 70), st.integers(1, 70))
def test_equals_padding_and_cropping_by_hand(unet, batch, height, width):
    x = torch.rand(batch, 3, height, width)
    by_hand = unet.model(F.pad(x, (0, -width % 16, 0, -height % 16)))[..., :height, :width]
    assert torch.equal(unet(x), by_hand)


def test_trains():
    fit = Fit(load("unet", train=True), "N,3,H,W")
    x = torch.rand(2, 3, 21, 35, requires_grad=True)
    fit(x).square().sum().backward()
    assert x.grad.shape == x.shape
    assert all(weight.grad is not None for weight in fit.parameters())


def test_keeps_dtype_device_and_layout():
    fit = Fit(load("unet"), "N,3,H,W").double()
    assert fit(torch.rand(1, 3, 9, 9).double()).dtype == torch.float64
    output = fit.to("meta")(torch.empty(1, 3, 20, 9, dtype=torch.float64, device="meta"))
    assert (output.device.type, output.shape) == ("meta", (1, 1, 20, 9))


@pytest.mark.parametrize(
    ("head", "expected"),
    [
        (nn.Upsample(scale_factor=3), (15, 30)),
        (nn.Upsample(scale_factor=1.5), (8, 15)),
        (nn.Upsample(scale_factor=1.7), (8, 17)),
        (nn.Sequential(nn.Conv2d(1, 4, 1), nn.PixelShuffle(2)), (10, 20)),
        (nn.MaxPool2d(2), (3, 5)),
        (nn.Conv2d(1, 1, 3), (3, 8)),
        (nn.Conv2d(1, 1, 7), (1, 4)),
        (nn.AdaptiveAvgPool2d((8, 12)), (8, 12)),  # the padded size, by coincidence
        (lambda x: x.transpose(2, 3), (10, 5)),
        (lambda x: torch.cat([x, x], 3), (5, 24)),
        (lambda x: torch.fft.rfft(x).abs(), (5, 7)),
    ],
)
def test_crops_by_the_formula_of_each_axis(head, expected):
    fit = Fit(lambda x: head(by_four(x)), "1,1,H,W")
    assert fit(torch.rand(1, 1, 5, 10)).shape[2:] == expected


def test_leaves_flattened_axes_whole():
    assert Fit(lambda x: by_four(x).flatten(1), "1,1,H,W")(torch.rand(1, 1, 5, 3)).shape == (1, 32)
    pairs = Fit(lambda x: x.unflatten(2, (-1, 2)).amax(3).flatten(1), "1,2,L")
    assert pairs(torch.rand(1, 2, 3)).shape == (1, 4)
    channels = Fit(lambda x: x.flatten(1), "1,3,L", where="L % 4 == 0")
    assert channels(torch.rand(1, 3, 5)).shape == (1, 24)


def test_crops_nested_outputs():
    def model(x):
        x = by_four(x)
        pair = Pair(x, [F.max_pool2d(x, 2), None])
        return OrderedDict(pair=pair, record=Record(x, "a"), top=x.max(1), score=x.sum())

    x = torch.rand(1, 1, 5, 7)
    output = Fit(model, "1,1,H,W")(x)
    assert type(output) is OrderedDict
    assert torch.equal(output["pair"].fine, x)
    assert (output["pair"].coarse[0].shape, output["pair"].coarse[1]) == ((1, 1, 3, 4), None)
    assert (output["record"].picture.shape, output["record"].label) == (x.shape, "a")
    assert (output["top"].indices.shape, output["score"].shape) == ((1, 5, 7), ())


def test_a_square_is_cropped_to_its_own_sides():
    x = torch.rand(1, 1, 3, 9)
    assert torch.equal(Fit(lambda x: by_four(x).mT, "1,1,H,H")(x), x.mT)


def test_crops_where_only_one_size_is_valid():
    position = torch.zeros(1, 1, 4, 4)

    def segment(x):
        patches = torch.cat([F.avg_pool2d(x, 1, 1).view(1, 1, 4, 4), position], 1)
        return F.interpolate(patches, size=x.shape[2:])

    assert Fit(segment, "1,1,H,H")(torch.rand(1, 1, 3, 2)).shape == (1, 2, 3, 2)


def test_same_size():
    fit = Fit("autoencoder", "1,3,H,W", same_size=True)
    assert fit(torch.rand(1, 3, 5, 9)).shape == (1, 3, 5, 9)
    dense = nn.Sequential(nn.Flatten(), nn.Linear(36, 36), nn.Unflatten(1, (1, 6, 6)))
    assert Fit(dense, "1,1,H,W", same_size=True)(torch.rand(1, 1, 4, 5)).shape == (1, 1, 4, 5)


@pytest.mark.parametrize("where", [[], "H % 8 == 7"])
def test_crops_what_the_model_itself_rounds_up(where):
    fit = Fit("autoencoder", "1,3,H,W", where=where)
    for height, width in [(5, 9), (7, 8), (1, 14)]:
        assert fit(torch.rand(1, 3, height, width)).shape == (1, 3, height, width)


def test_each_path_has_its_own_formulas():
    def model(x):
        x = by_four(x)
        return F.adaptive_avg_pool2d(x, 8) if x.shape[2] > 8 else x

    fit = Fit(model, "1,1,H,H")
    assert fit(torch.rand(1, 1, 11, 11)).shape[2] == 8
    assert fit(torch.rand(1, 1, 7, 7)).shape[2] == 7


def test_coupled_axes():
    model = load("lenet")
    fit = Fit(model, "N,1,H,W")
    seen = seen_by(model)
    for size in [(28, 28), (15, 60), (40, 5)]:
        assert fit(torch.rand(1, 1, *size)).shape == (1, 10)
    assert list(dict.fromkeys(seen)) == [(1, 1, 30, 30), (1, 1, 15, 78), (1, 1, 42, 22)]
    with pytest.raises(InputError, match="cannot pad N=1, H=40, W=40: no valid size is that large"):
        fit(torch.rand(1, 1, 40, 40))


def test_related_axes():
    fit = Fit(by_four, "1,1,H,W", where="W == 2*H", crop=False)
    assert fit(torch.rand(1, 1, 3, 9)).shape == (1, 1, 8, 16)


def test_a_spilled_size_is_not_a_target():
    fit = Fit("fixed-view", "1,1,H,H")
    assert fit(torch.rand(1, 1, 15, 15)).shape == (1, 10)
    assert fit.model(torch.rand(1, 1, 32, 32)).shape == (4, 10)
    with pytest.raises(InputError, match="no valid size is that large"):
        fit(torch.rand(1, 1, 30, 30))


def test_never_pads_the_batch():
    with pytest.raises(InputError, match="N would have to grow, and is not padded"):
        Fit(lambda x: x.unflatten(0, (-1, 2)), "N,1,L")(torch.rand(3, 1, 5))
    assert Fit(torch.relu, "L,N,8").padded_names == ("L",)
    with pytest.raises(InputError, match="names no spatial axis"):
        Fit(torch.relu, "N,4,8")


def test_a_stated_batch_does_not_bar_others():
    assert Fit("unet", "1,3,H,W")(torch.rand(3, 3, 5, 6)).shape == (3, 1, 5, 6)
    assert Fit("unet")(torch.rand(2, 3, 5, 40)).shape == (2, 1, 5, 40)


def test_each_mode_has_its_own_sizes():
    model = nn.Sequential(nn.MaxPool1d(4), nn.BatchNorm1d(1)).eval()
    fit, x = Fit(model, "N,1,L", crop=False), torch.rand(1, 1, 2)
    assert not fit.training
    assert fit(x).shape == (1, 1, 1)
    assert fit.train()(x).shape == (1, 1, 2)
    assert model[1].num_batches_tracked == 1
    assert fit(torch.rand(2, 1, 2)).shape == (2, 1, 1)
    model[1].eval()
    assert fit(x).shape == (1, 1, 1)


def test_several_inputs():
    def model(ids, *, mask, scale=1):
        return (ids * mask * scale).unflatten(1, (-1, 4)).flatten(1), ids.sum(), mask.sum()

    fit = Fit(model, "N,L:long", "mask:N,L:long", value=(7, 0))
    ones = torch.ones(1, 6, dtype=torch.long)
    product, ids, mask = fit(ones, mask=ones, scale=2)
    assert (product.tolist(), ids, mask) == ([[2] * 6], 20, 6)
    with pytest.raises(InputError, match="L is both 6 and 5"):
        fit(ones, mask=ones[:, :5])
    with pytest.raises(InputError, match="as mask=, but got nothing"):
        fit(ones)


@pytest.mark.parametrize(
    ("mode", "numpy_mode"), [("reflect", "reflect"), ("replicate", "edge"), ("circular", "wrap")]
)
@pytest.mark.parametrize("size", [1, 3, 9])
def test_padding_modes(mode, numpy_mode, size):
    x = torch.rand(1, size, 5, 2)
    fit = Fit(torch.clone, "1,H,W,2", where="H == 10 and W == 8", mode=mode, crop=False)
    expected = np.pad(x.numpy(), [(0, 0), (0, 10 - size), (0, 3), (0, 0)], numpy_mode)
    assert np.array_equal(fit(x).numpy(), expected)


def test_an_answer_with_a_limit():
    def rows(x):
        return torch.from_numpy(x.numpy()).unflatten(2, (-1, 2)).sum(3)

    fit = Fit(rows, "1,1,L", budget=Budget(up_to=12), crop=False)
    assert fit(torch.rand(1, 1, 5)).shape == (1, 1, 3)
    with pytest.raises(UndecidedError, match="checked only up to 12"):
        fit(torch.rand(1, 1, 13))


def test_crops_where_a_size_is_used_as_a_plain_number():
    def masked(x):
        height, width = (len(range(size)) for size in x.shape[2:])
        return F.interpolate(x.view(1, 1, height // 3 * 3, width // 3 * 3), scale_factor=2)

    for shape in ("1,1,H,H", "1,1,H,W"):
        fit = Fit(masked, shape, budget=Budget(up_to=12))
        assert fit(torch.rand(1, 1, 4, 7)).shape == (1, 1, 8, 14)
    squares = Fit(
        lambda x: torch.ones(1, 1, len(range(x.shape[2])) ** 2),
        "1,1,L",
        where="L % 2 == 0",
        budget=Budget(up_to=12),
    )
    with pytest.raises(UndecidedError, match="into a tensor that was not traced"):
        squares(torch.rand(1, 1, 3))


def test_crops_a_model_that_caches_by_size():
    masks = {}

    def masked(x):
        height, width = key = tuple(x.shape[2:])
        return torch.mul(x, masks.setdefault(key, torch.ones(height // 3 * 3, width // 3 * 3)))

    assert Fit(masked, "1,1,H,H")(torch.rand(1, 1, 4, 7)).shape == (1, 1, 4, 7)


def test_a_model_that_cannot_be_traced_keeps_only_constant_axes():
    def through_numpy(x):
        return torch.from_numpy(x.numpy().reshape(1, 1, -1, 2).max(3))

    options = {"where": "L % 4 == 0", "budget": Budget(up_to=16)}
    fit = Fit(through_numpy, "1,1,L", **options)
    with pytest.raises(UndecidedError, match=r"numpy.*test_fit.py:\d+.*crop=False"):
        fit(torch.rand(1, 1, 5))
    assert fit(torch.rand(1, 1, 8)).shape == (1, 1, 4)
    scores = Fit(lambda x: through_numpy(x).sum(2).repeat(1, 10), "1,1,L", **options)
    assert scores(torch.rand(1, 1, 5)).shape == (1, 10)


def test_arguments_that_change_the_output_change_the_crop():
    fit = Fit(lambda x, scale=1: F.interpolate(by_four(x), scale_factor=scale), "1,1,H,W")
    assert fit(torch.rand(1, 1, 3, 3), scale=2).shape == (1, 1, 6, 6)
    assert fit(torch.rand(1, 1, 4, 4), scale=2).shape == (1, 1, 8, 8)


def test_copies_and_checkpoints(unet):
    x = torch.rand(1, 3, 7, 19)
    expected = unet(x)
    fresh = Fit("unet", "N,3,H,W")
    fresh.load_state_dict(unet.state_dict())
    assert list(unet.state_dict()) == [f"model.{key}" for key in unet.model.state_dict()]
    for twin in (copy.deepcopy(unet), pickle.loads(pickle.dumps(unet)), fresh):
        assert torch.equal(twin(x), expected)
        assert twin.train().answer.mode == "train"
    assert unet.answer.mode == "eval"


def test_opens_a_pickle_of_the_first_release():
    fit = pickle.loads((Path(__file__).parent / "data" / "fit-0.pickle").read_bytes())
    seen, x = seen_by(fit.model), torch.rand(2, 1, 9, 5)
    assert torch.equal(fit(x), x)
    assert (seen[-1], fit.mode) == ((2, 1, 16, 6), "reflect")
    assert fit.__getstate__()["_question"]["budget"]["seconds"] == 5


def test_a_pickle_names_nothing_private():
    names = set()

    class Watchful(pickle.Unpickler):
        def find_class(self, module, name):
            names.add(f"{module}.{name}")
            return super().find_class(module, name)

    shape, x = "input:N,C=1,H,W:float32", torch.rand(1, 1, 3, 5)
    fit = Fit(nn.PixelUnshuffle(2), shape, where=["H >= 6"], budget=Budget(up_to=9))
    twin = Watchful(io.BytesIO(pickle.dumps(fit))).load()
    assert {name for name in names if "sizesolver" in name} == {"sizesolver.Fit"}
    assert (twin.inputs, twin._question) == (fit.inputs, fit._question)
    assert torch.equal(twin(input=x), fit(input=x))


def test_compiles():
    fit, x = Fit("unet", "N,3,H,W"), torch.rand(1, 3, 7, 19)
    assert torch.equal(torch.compile(fit, backend="eager")(x), fit(x))


def test_solves_once_and_keeps_a_bounded_cache():
    fit = Fit(torch.clone, "1,1,L", where="L % 8 == 0")
    answer = fit.answer
    for length in range(1, MOST_PLANS + 50):
        assert fit(torch.zeros(1, 1, length)).shape[2] == length
    (planner,) = fit._planners.values()
    assert fit.answer is answer
    assert planner.plan.cache_info().currsize == MOST_PLANS
    assert planner.outputs.cache_info().misses == -(length // -8)  # a trace for each padded size


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ("1,3,32,32", {}, "names no spatial axis"),
        ("N,3,H,W", {"mode": "reflct"}, "did you mean reflect"),
        ("N,3,H,W", {"pad": "Z"}, "no axis is named 'Z'"),
        ("N,3,H,W", {"value": "0"}, "value is a number"),
        ("N,5,H,W", {}, "no size of N,5,H,W works in eval mode"),
    ],
)
def test_bad_arguments(shape, options, message):
    with pytest.raises(InputError, match=message):
        Fit("unet", shape, **options)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (torch.rand(3, 8, 8), "it has 3 axes, not 4"),
        (torch.rand(1, 8, 8, 3), "axis 1 is 8, not 3"),
        (torch.rand(1, 3, 0, 8), "axis 2 is empty"),
        (np.zeros((1, 3, 8, 8)), "but got ndarray"),
    ],
)
def test_bad_inputs(unet, x, message):
    with pytest.raises(InputError, match=message):
        unet(x)


class Stepped(nn.Module):
    def forward(self, x, t=0, k=2, flip=False):
        y = F.interpolate(F.avg_pool1d(x, k), scale_factor=k) * 0 + x
        y = y * (1 - t / 1000) + torch.tensor([t]).float().sin()[:, None]
        return y.flip(2) if flip else y


@pytest.mark.parametrize("stated", [{}, {"k": 3}, {"k": 4, "flip": False}])
def test_plans_for_the_other_arguments_of_each_call(stated):
    model, x = Stepped(), torch.rand(1, 1, 7)
    fit, seen = Fit(model, "1,1,L", kwargs=stated), seen_by(model)
    for given_now, length in [({}, 8), ({"k": 3}, 9), ({"k": 5}, 10), ({"k": 3}, 9)]:
        assert torch.equal(fit(x, **given_now), x)
        assert seen[-1] == (1, 1, length)
    with pytest.raises(UndecidedError, match="flip"):
        fit(x, flip=True)


@pytest.mark.parametrize("kind", [int, float])
def test_a_timestep_is_not_solved_for_each_value(kind):
    fit, x = Fit(Stepped(), "1,1,L", kind(0)), torch.rand(1, 1, 7)
    for t in map(kind, range(20)):
        assert torch.allclose(fit(x, t), Stepped()(x, t, k=1))
    assert len(fit._planners) == 2
    assert torch.equal(pickle.loads(pickle.dumps(fit))(x, 5), fit(x, 5))


@pytest.mark.parametrize(
    "is_late",
    [
        lambda t: t > 2,
        lambda t: torch.tensor(t) * 2 > 4,
        lambda t: [0, 0, 0, 1][t],
        {3}.__contains__,
    ],
)
def test_a_number_that_the_model_looks_at_is_solved_for_each_value(is_late):
    fit = Fit(lambda x, t: x.view(1, -1, 5 if is_late(t) else 2).view(1, 1, -1), "1,1,L", 0)
    x = torch.rand(1, 1, 7)
    assert all(torch.equal(fit(x, t), x) for t in range(4))


def test_takes_an_input_by_position_or_by_keyword():
    x = torch.rand(1, 1, 7)
    assert torch.equal(Fit(Stepped(), kwargs={"x": "1,1,L"})(x), x)
    assert torch.equal(Fit(Stepped(), "1,1,L")(x=x), x)
