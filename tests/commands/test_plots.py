"""What a picture marks is what the answer says."""

import importlib.util
import json
import math
import pickle

import pytest
import torch
from click.testing import CliRunner

import sizesolver
from sizesolver import Budget, InputError, load, solve
from sizesolver.cli import main

VALID, SPILLED = (0, 0x72, 0xB2), (0xD5, 0x5E, 0)


def pairwise(x):
    return [x[..., i + 1] for i in range(0, x.shape[-1], 2)]


def colours(figure, points, panel=0):
    """The colour of the finished picture at each point of a panel."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    pixels = canvas.buffer_rgba()
    places = figure.axes[panel].transData.transform(points)
    return [tuple(pixels[int(pixels.shape[0] - y), int(x), c] for c in range(3)) for x, y in places]


def legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def test_a_line_marks_valid_and_spilled_sizes_apart():
    figure = solve("fixed-view").plot(up_to=60)
    seen = dict(enumerate(colours(figure, [(size, 0.3) for size in range(1, 61)]), 1))
    assert [size for size in seen if seen[size] == VALID] == [20]
    assert [size for size in seen if seen[size] == SPILLED] == [32, 44, 56]
    assert legend(figure) == ["valid", "runs by spilling the batch"]


@pytest.mark.parametrize(
    ("model", "shape", "where"),
    [("lenet", "N,1,H,W", "H >= 20"), ("ReLU()", "1,1,H,W", "W == 2*H")],
)
def test_a_map_has_the_first_name_upward(model, shape, where):
    answer = solve(model, shape, where=where, verify=False)
    points = [(width, height) for width in range(1, 48) for height in range(1, 48)]
    seen = colours(answer.plot(up_to=48), points)
    batch = (1,) * ("N" in shape)
    assert [c == VALID for c in seen] == [(*batch, h, w) in answer.sizes for w, h in points]


def test_three_names_are_shown_in_slices():
    answer = solve("unet3d", "1,1,D,H,W", verify=False)
    panels = [(a.get_ylabel(), a.get_xlabel(), a.get_title()) for a in answer.plot().axes]
    assert panels == [("D", "H", "(at W = 8)"), ("D", "W", "(at H = 8)"), ("H", "W", "(at D = 8)")]
    assert colours(answer.plot(at={"D": 16}), [(8, 24)]) == [VALID]
    assert colours(answer.plot(at={"D": 17}), [(8, 24)]) != [VALID]


def test_unchecked_sizes_are_marked():
    figure = solve(pairwise, "1,1,L", budget=Budget(up_to=12)).plot()
    assert legend(figure) == ["valid", "not checked"]
    assert "not proved" in figure.get_suptitle()


def test_a_staircase_has_the_layers_real_sizes():
    model = load("lenet")
    (stairs,) = solve(model).plot(layer="pool2", up_to=40).axes[0].patches
    heights = stairs.get_data().values
    assert all(map(math.isnan, heights[:9]))
    for size in range(10, 41):
        real = model.pool2(model.conv2(model.pool1(model.conv1(torch.rand(1, 1, size, size)))))
        assert heights[size - 1] == real.shape[2]


def test_a_figure_shows_itself_and_pickles():
    figure = pickle.loads(pickle.dumps(solve("lenet", where="H > 99").plot()))
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert figure.get_suptitle().startswith("no size works")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layer": "pol2"}, "did you mean pool2"),
        ({"up_to": 0}, "up_to must be a whole number"),
        ({"up_to": 10**9}, "lower up_to"),
        ({"at": {"Z": 3}}, "no axis is named 'Z'"),
        ({"at": {"H": 3}}, "nothing to plot"),
        ({"file": 3}, "a file name or a path"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        solve("lenet" if "layer" in options else "unet", verify=False).plot(**options)


def test_without_matplotlib(monkeypatch):
    answer = solve("lenet")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(InputError, match="plots need matplotlib"):
        answer.plot()


@pytest.mark.parametrize(("name", "start"), [("a.PNG", b"\x89PNG"), ("a b.svg", b"<?xml")])
def test_the_command_writes_a_file(tmp_path, name, start):
    run = CliRunner().invoke(main, ["solve", "lenet", "--plot", str(tmp_path / name)])
    assert (run.exit_code, run.stdout) == (0, f"{solve('lenet')}\n")
    assert (tmp_path / name).read_bytes().startswith(start)


@pytest.mark.parametrize(
    ("name", "message"),
    [("a.txt", "must end in"), ("no/a.png", "no folder"), ("made.png", "it is a folder")],
)
def test_a_bad_file_is_refused_before_solving(tmp_path, monkeypatch, name, message):
    (tmp_path / "made.png").mkdir()
    monkeypatch.setitem(vars(sizesolver), "solve", lambda *_, **__: pytest.fail("it solved"))
    run = CliRunner().invoke(main, ["solve", "lenet", "--plot", str(tmp_path / name)])
    assert (run.exit_code, run.stdout, run.stderr.count("\n")) == (2, "", 1)
    assert message in run.stderr


def test_the_answer_outlives_a_failed_plot(tmp_path):
    plot = ["--plot", str(tmp_path / "a.png"), "--plot-layer", "pol2"]
    run = CliRunner().invoke(main, ["solve", "lenet", "--json", *plot])
    assert (run.exit_code, json.loads(run.stdout)["count"]) == (2, 4)
    assert "did you mean pool2" in run.stderr
