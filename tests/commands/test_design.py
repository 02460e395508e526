"""Solving for unknowns in layer text, in modules and in constructors."""

import copy
import json

import pytest
import torch
from click.testing import CliRunner
from torch import nn

from sizesolver import Budget, InputError, UndecidedError, design, load
from sizesolver.cli import main
from sizesolver.frontends.loading.examples import UNet

ENCODER = "Conv2d(1,8,3,2,1), Conv2d(8,8,3,1,1), Conv2d(8,8,5,2,2)"
DOWN_AND_UP = "Conv2d(3,8,3,2,1), ConvTranspose2d(8,3,3,2,1,output_padding=q)"


def values(designs):
    return [dict(solution) for solution in designs]


class Windows(nn.Module):
    def __init__(self):
        super().__init__()
        self.window = 7

    def forward(self, x):
        b, c, h, w = x.shape
        return x.view(b, c, h // self.window, self.window, w // self.window, self.window)


@pytest.mark.parametrize(("side", "width"), [(28, 400), (64, 3136)])
def test_lenet_flatten_width(side, width):
    found = design("lenet", (1, 1, side, side), free=["fc1.in_features"])
    assert values(found) == [{"fc1.in_features": width}]
    assert found.complete
    assert found[0].added_parameters == (width - 576) * 120


def test_every_convolution_from_32_to_14():
    where = ["output.shape[2] == 14", "k <= 7", "s <= 3", "p <= 3"]
    assert str(design("Conv2d(1,6,k,stride=s,padding=p)", "1,1,32,32", where=where)) == (
        "All 3 solutions for 1,1,32,32 (output.shape[2] == 14, k <= 7, s <= 3, p <= 3), "
        "best first\n"
        "  1. k = 5, s = 2, p = 0: 156 parameters; output 1,6,14,14\n"
        "  2. k = 6, s = 2, p = 0: 222 parameters; output 1,6,14,14\n"
        "  3. k = 7, s = 2, p = 1: 300 parameters; output 1,6,14,14\n"
        "searched: k in 1..7; s in 1..3; p in 0..3\n"
        "checked:  built and run in torch, in eval mode"
    )


def test_same_size_for_every_size():
    found = design("Conv2d(1,1,5,dilation=3,padding=p)", "1,1,H,H", same_size=True)
    assert values(found) == [{"p": 6}]
    assert "proved for all sizes" in str(found)


def test_output_padding_depends_on_parity():
    assert values(design(DOWN_AND_UP, "1,3,64,64", same_size=True)) == [{"q": 1}]
    assert values(design(DOWN_AND_UP, "1,3,65,65", same_size=True)) == [{"q": 0}]
    assert values(design(DOWN_AND_UP, "1,3,H,H", same_size=True, where="H % 2 == 0")) == [{"q": 1}]
    assert str(design(DOWN_AND_UP, "1,3,H,H", same_size=True)) == (
        "No solution for every 1,3,H,H (same size): proved within the ranges searched\n"
        "conflict: at 1,3,H=1,H=1, same size: the output has size 2, not 1 (with q = 1)\n"
        "conflict: at 1,3,H=2,H=2, same size: the output has size 1, not 2 (with q = 0)\n"
        "searched: q in 0..3"
    )


@pytest.mark.parametrize(
    ("text", "shape", "options", "expected"),
    [
        ("Conv2d(1,6,3), MaxPool2d(2), Flatten(), Linear(n,10)", "1,1,28,28", {}, [1014]),
        ("Conv2d(12,18,3,groups=g)", "1,12,8,8", {}, [1, 2, 3, 6]),
        ("Conv2d(1,c,3), BatchNorm2d(c), Flatten()", "1,1,8,8", {"flatten": 180}, [5]),
        ("MaxPool2d(k), Flatten(), Linear(16,2)", "1,1,28,28", {}, [6, 7]),
        ("AvgPool2d(3,2,ceil_mode=c), Flatten(), Linear(196,1)", "1,1,28,28", {}, [True]),
        ("AvgPool2d(4), Upsample(scale_factor=f)", "1,1,28,28", {"same_size": True}, [4]),
        ("ZeroPad2d(p), Conv2d(1,1,5)", "1,1,H,W", {"same_size": True}, [2]),
        ("Conv1d(1,1,k,padding=k//2)", "1,1,L", {"same_size": True, "where": "k<6"}, [3, 1, 5]),
        ("Conv2d(1,1,3,padding=p,padding_mode='reflect')", "1,1,3,3", {}, [1, 0, 2]),
        ("Conv2d(1,1,k)", "1,1,64,64", {"where": "output.shape[2] == 30 and k <= 40"}, [35]),
        ("Conv2d(1,1,k,stride=3)", "1,1,10,10", {"lossless": True, "where": "k>2"}, [7, 4, 10]),
        ("Conv2d(1,1,3,2), Conv2d(1,1,k)", "1,1,28,28", {"receptive_field": (8, 11)}, [5, 4]),
        ("LSTM(n,4)", "5,1,7", {}, [7]),
    ],
)
def test_one_unknown_in_layer_text(text, shape, options, expected):
    assert [value for s in design(text, shape, **options) for value in s.values()] == expected


@pytest.mark.parametrize(
    ("text", "where", "best"),
    [
        ("Conv2d(1,8,k,s,p)", "output.shape[2] == 28", [3, 1, 1]),
        ("Conv2d(1,8,k,s,p)", "output.shape[2] == 14", [3, 2, 1]),
        ("Conv2d(1,8,k,2,p)", "output.shape[2] == 14 and k > 3", [4, 1]),
        ("Conv2d(1,8,4,2,1), ConvTranspose2d(8,1,k,s,p)", "output.shape[2] == 28", [4, 2, 1]),
        ("Conv2d(1,8,10,2), ConvTranspose2d(8,1,k,s,p)", "output.shape[2] == 28", [10, 2, 0]),
        (
            f"{ENCODER}, ConvTranspose2d(8,8,a,b,c,d), ConvTranspose2d(8,1,k,s,p,q)",
            "output.shape[2] == 28",
            [5, 2, 2, 1, 3, 2, 1, 1],
        ),
    ],
)
def test_conventional_layers_come_first(text, where, best):
    assert list(design(text, "1,1,28,28", where=where, limit=1)[0].values()) == best


def test_a_condition_on_the_number_of_parameters():
    def count(width):
        layers = nn.Conv1d(1, width, 3), nn.BatchNorm1d(width), nn.Conv1d(width, width, 3)
        return sum(weight.numel() for weight in nn.Sequential(*layers).parameters())

    text = "Conv1d(1,c,3), BatchNorm1d(c), Conv1d(c,c,3)"
    found = design(text, "1,1,9", where="300 <= params <= 500 and c <= 99")
    assert [s["c"] for s in found] == [c for c in range(1, 20) if 300 <= count(c) <= 500]
    assert found.complete
    assert not design("Conv1d(1,c,3)", "1,1,9", where="params < 4")
    assert values(design("Conv1d(1,params,3)", "1,1,9", where="params == 2")) == [{"params": 2}]


def test_a_shared_weight_is_counted_once():
    model = nn.Sequential(nn.Linear(4, 4, bias=False), nn.Linear(4, 4, bias=False))
    model[1].weight = model[0].weight
    found = design(model, "1,4", free="1.out_features", where="params <= 20")
    assert [(s["1.out_features"], s.parameters) for s in found] == [(4, 16), (1, 20)]


def test_silly_values_rank_last():
    found = design("Conv1d(1,1,2,stride=s)", "1,1,9", where="s in (2, 3, 4)", free="s=3..4")
    assert all(solution.oddities for solution in found)
    found = design("Conv1d(1,1,k,stride=4)", "1,1,9", where="2 <= k <= 5")
    assert [solution["k"] for solution in found] == [4, 5, 3, 2]


def test_build_keeps_what_fits_and_leaves_the_model_alone():
    model = load("lenet")
    before, state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    built = design(model, "1,1,28,28", free="fc1.in_features")[0].build()
    assert built(torch.zeros(1, 1, 28, 28)).shape == (1, 10)
    assert torch.equal(torch.get_rng_state(), state)
    assert model.fc1.in_features == 576
    for name, weight in built.state_dict().items():
        assert torch.equal(weight, before[name]) == (name != "fc1.weight")
        assert torch.equal(model.state_dict()[name], before[name])
        assert weight.data_ptr() != model.state_dict()[name].data_ptr()
    assert 0 < built.fc1.weight.abs().max() <= 400**-0.5


def test_wildcards_and_axes():
    found = design("unet", "1,3,100,75", free="*.output_padding")
    assert [list(solution.values()) for solution in found] == [[(0, 1), (1, 0), (0, 1), (0, 1)]]
    assert found[0].build()(torch.zeros(1, 3, 100, 75)).shape[2:] == (100, 75)


def test_conditions_on_numbered_layers():
    model = nn.Sequential(nn.Conv2d(1, 1, 3), nn.Conv2d(1, 1, 3))
    found = design(model, "1,1,9,9", free="*.padding", same_size=True, where="0.padding == 2")
    assert values(found) == [{"0.padding": 2, "1.padding": 0}]


def test_same_padding_gives_way_to_a_number():
    model = nn.Conv1d(1, 1, 3, padding="same")
    found = design(model, "1,1,9", free=["padding", "stride"], where="output.shape[2] == 5")
    assert dict(found[0]) == {"padding": 1, "stride": 2}


def test_plain_attribute_for_several_sizes():
    found = design(Windows(), "1,1,24,36", also=["1,1,30,30"], free="window")
    assert [solution["window"] for solution in found] == [6, 3, 2, 1]


def test_branches_on_an_unknown():
    class Branching(Windows):
        def forward(self, x):
            return x[..., :: self.window] if self.window < 4 else x[..., : self.window]

    found = design(Branching(), "1,1,12", free="window", where="output.shape[2] == 6")
    assert [solution["window"] for solution in found] == [6, 2]


def test_an_untraceable_model_is_tried_value_by_value():
    class Opaque(Windows):
        def forward(self, x):
            return torch.from_numpy(x.numpy().reshape(1, self.window, -1))

    found = design(Opaque(), "1,1,15", free="window=2..9")
    assert [solution["window"] for solution in found] == [5, 3]


@pytest.mark.parametrize(
    "model", [UNet, "unet", "sizesolver.frontends.loading.examples:UNet(width=2)"]
)
def test_constructor_arguments(model):
    found = design(model, "1,3,40,40", free={"levels": range(2, 6)})
    assert values(found) == [{"levels": 3}, {"levels": 2}]
    assert len(found[0].build().encoder) == 3


def test_a_spilled_batch_is_no_solution():
    found = design("fixed-view", "1,1,32,32", free="conv1.padding")
    assert not found
    assert found.conflict


def test_conflict_between_two_sizes():
    found = design("lenet", "1,1,28,28", also="1,1,64,64", free="fc1.in_features")
    assert found == []
    assert [clash.values["fc1.in_features"] for clash in found.conflict] == [3136, 400]


def test_a_timeout_is_not_a_proof():
    with pytest.raises(UndecidedError, match="nor rule one out"):
        design("lenet", "1,1,28,28", free="conv1.stride", budget=Budget(seconds=1e-9))


def test_limit():
    found = design("Conv1d(1,1,k)", "1,1,5", limit=4)
    assert (len(found), found.complete) == (4, False)
    assert design("Conv1d(1,1,k)", "1,1,5", limit=5).complete


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("lenet", {"free": "conv9.padding"}, "no module 'conv9'; did you mean"),
        ("lenet", {"free": "conv1.output_padding"}, r"conv1 \(Conv2d\) offers"),
        ("lenet", {"free": "*.window"}, "no setting matches"),
        ("lenet", {"free": "depth"}, "give a range"),
        ("lenet", {"free": "conv1.padding=3..1"}, "is empty"),
        ("lenet", {"free": {"conv1.padding": "wide"}}, "its two ends"),
        ("lenet", {"free": [3]}, "free takes names"),
        ("lenet", {"free": "conv1.padding", "where": "z < 3"}, "z is not one of"),
        ("lenet", {"limit": 0}, "from 1 up"),
        ("unet", {"free": "levels=1..100000"}, "the limit is"),
        (torch.relu, {}, "changes a module's layers"),
    ],
)
def test_bad_input(model, options, message):
    with pytest.raises(InputError, match=message):
        design(model, "1,1,28,28", **options)


def test_too_many_inputs():
    with pytest.raises(InputError, match="the inputs do not suit the model"):
        design("Conv1d(1,1,k)", "1,1,5", "1,1,5")


def test_command_line():
    def run(*arguments):
        return CliRunner().invoke(main, ["design", *arguments])

    result = run("lenet", "-i", "1,1,28,28", "--free", "fc1.in_features", "--json")
    assert result.exit_code == 0
    assert json.loads(result.stdout)["solutions"][0]["values"] == {"fc1.in_features": 400}
    result = run(DOWN_AND_UP, "-i", "1,3,64,64", "--also", "1,3,65,65", "--same-size", "--json")
    assert (result.exit_code, len(json.loads(result.stdout)["conflict"])) == (1, 2)
    assert "k = 9" in run("Conv1d(1,1,k)", "-i", "1,1,20", "--receptive-field", "9..9").stdout
    assert run("Conv1d(1,1,k)", "-i", "1,1,20", "--receptive-field", "wide").exit_code == 2
    assert run("lenet", "-i", "1,1,28,28", "--free", "nothing.here").exit_code == 2
