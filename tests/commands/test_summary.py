"""`summary`, and `solve` with its steps and lossless sizes."""

import json
import math

import pytest
import sympy
import torch
from click.testing import CliRunner
from releases import needs_jit
from torch import nn
from torch.nn import functional as F

from sizesolver import InputError, UndecidedError, solve, summary
from sizesolver.cli import main


def run(*arguments):
    return CliRunner().invoke(main, arguments)


def on_meta(name):
    models = pytest.importorskip("torchvision.models")
    with torch.device("meta"):
        return getattr(models, name)().eval()


def test_lenet():
    result = summary("lenet", "1,1,32,32")
    shapes = [result[path].shape[1:] for path in ("conv1", "pool1", "conv2", "pool2", "flatten")]
    assert shapes == [(6, 30, 30), (6, 15, 15), (16, 13, 13), (16, 6, 6), (576,)]
    pool = result["pool2"]
    assert (pool.receptive_field, pool.stride, pool.dropped) == ((10, 10), (4, 4), (1, 1))
    assert result["fc1"].receptive_field == (math.inf, math.inf)
    assert result.ends == ((0, 2), (0, 2))
    assert str(result).endswith("the last 2 rows and the last 2 columns never reach the output")
    assert list(solve("lenet", lossless=True).sizes) == [30]


def test_stride_one_pool():
    row = summary("Conv2d(1,1,3), MaxPool2d(2, stride=1)", "1,1,5,5")["1"]
    assert (row.shape, row.receptive_field) == ((1, 1, 2, 2), (4, 4))


def test_published_figures():
    shape = "1,3,224,224"
    assert summary(on_meta("alexnet"), shape)["features"].receptive_field == (195, 195)
    resnet, vgg = summary(on_meta("resnet50"), shape), summary(on_meta("vgg16"), shape)
    assert (resnet["layer4"].receptive_field, resnet.params) == ((427, 427), 25_557_032)
    assert (vgg.params, vgg["classifier.0"].params) == (138_357_544, 102_764_544)
    assert "102,764,544    74%" in str(vgg)


def test_shared_parameters_count_once():
    first, second = nn.Linear(4, 4, bias=False), nn.Linear(4, 4, bias=False)
    second.weight = first.weight
    result = summary(nn.Sequential(first, second), "1,4")
    assert (result.params, result["1"].params, result["1"].shared) == (16, 16, True)


def test_formulas_are_sympy():
    result = summary("lenet", "1,1,H,H")
    side = result["pool2"].shape[2]
    (size,) = side.free_symbols
    assert side == sympy.floor((size + 2) / 4) - 2
    assert [result["pool2"].dropped[0].subs(size, n) for n in range(30, 34)] == [0, 0, 1, 1]
    assert (list(result.sizes), list(result.lossless)) == ([30, 31, 32, 33], [30])


def test_the_path_of_large_sizes_is_shown():
    def forward(x):
        return x if x.shape[2] < 10 else F.avg_pool1d(x, 2)

    result = summary(forward, "1,1,L")
    assert [row.path for row in result] == ["input", "avg_pool1d()"]
    assert "the formulas hold for L = 10 or more" in str(result)


def test_depth_limits_the_rows_but_not_the_lookup():
    result = summary("unet", "1,3,32,32", depth=1)
    assert {row.depth for row in result.rows} == {1}
    assert result["encoder.0.0"].shape == (1, 4, 32, 32)


def test_a_failing_size_ends_the_table():
    outcome = run("summary", "unet", "-i", "1,3,100,100", "--json")
    data = json.loads(outcome.stdout)
    assert (outcome.exit_code, data["failure"]["op"]) == (1, "cat")
    assert [(r["path"], r["failed"]) for r in data["rows"][-2:]] == [
        ("up.1", False),
        ("cat()", True),
    ]


def test_bad_input():
    with pytest.raises(InputError, match="did you mean conv1"):
        summary("lenet")["cnv1"]
    with pytest.raises(InputError, match=r"never called; try one of its layers, encoder\.0"):
        summary("unet")["encoder"]
    with pytest.raises(InputError, match="depth is a whole number"):
        summary("lenet", depth=0)


def test_names_are_not_markup():
    model = nn.Sequential()
    model.add_module("[bold]:smile:[/x]", nn.ReLU())
    assert "[bold]:smile:[/x]" in str(summary(model, "1,1,4,4"))


@pytest.mark.filterwarnings("ignore")
@needs_jit
def test_a_model_without_a_trace_is_run():
    model = nn.Sequential(torch.jit.script(nn.Conv2d(1, 2, 3)))
    result = summary(model, "1,1,8,8")
    assert (result["output"].shape, result.params) == ((1, 2, 6, 6), 20)
    assert result["output"].receptive_field == (None, None)
    with pytest.raises(UndecidedError):
        solve(model, "1,1,H,H", lossless=True)


def test_two_thousand_layers():
    model = nn.Sequential(*[nn.Conv1d(1, 1, 3) for _ in range(2000)], nn.AvgPool1d(2))
    result = summary(model, "1,1,L")
    assert result["1999"].receptive_field == (4001,)
    assert (4004 in result.lossless, 4005 in result.lossless) == (True, False)


def test_steps():
    assert run("solve", "lenet", "--steps").stdout.splitlines()[-6:] == [
        "backward",
        "  after pool2    6",
        "  before pool2   12..13",
        "  before conv2   14..15",
        "  before pool1   28..31",
        "  at the input   30..33",
    ]


def test_steps_of_an_unbounded_answer():
    (chain,) = solve("unet").steps.backward.values()
    assert [bound.values for bound in chain[-3:]] == [(f"multiples of {n}",) for n in (4, 8, 16)]


@pytest.mark.parametrize("train", [False, True])
def test_the_shares_of_memory_and_flops_add_up(train):
    result = summary("unet", "2,3,64,64", train=train, depth=1)
    assert sum(row.flops for row in result) == result.flops
    assert sum(row.memory for row in result) == pytest.approx(result.memory, abs=8)
    assert sum(result.memory_parts.values()) == result.memory
    assert result["head"].flops == 2 * 4 * 2 * 64 * 64 * (3 if train else 1)


def test_an_optimizer_adds_its_state_to_each_layer():
    plain = summary("lenet", "1,1,32,32", train=True)
    with_adam = summary("lenet", "1,1,32,32", optimizer="adam")
    assert with_adam.memory - plain.memory == 8 * plain.params
    assert with_adam["fc1"].memory - plain["fc1"].memory == 8 * 69_240


def test_where_there_is_no_figure_for_memory():
    for shape, cost in ("1,1,H,H", True), ("1,1,28,28", True), ("1,1,32,32", False):
        result = summary("lenet", shape, cost=cost)
        assert (result.memory, result.flops, result["conv1"].memory) == (None, None, None)
    result = summary(lambda x: x * x.max().item(), "1,10000000000")
    assert result.memory is None
    assert "memory and FLOPs are unknown: item" in str(result)
