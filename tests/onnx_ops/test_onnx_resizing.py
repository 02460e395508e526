"""Resizing and sampling, against onnxruntime."""

import numpy as np
import pytest

pytest.importorskip("onnxruntime")

from onnx_oracle import differences, model_of, proved, session_of
from window_cases import from_empty

from sizesolver import solve

MODES = ["nearest", "linear", "cubic"]


@pytest.mark.parametrize("scale", [2, 0.5, 1.5, 1 / 3, 0.7, 0.3, 1.1, 5 / 7])
def test_scales_are_float32(scale):
    weights = {"s": np.float32([1, scale])}
    proved(from_empty("float[1,L] x", "y = Resize(e, , s)", axes=[1], weights=weights), up_to=300)


@pytest.mark.parametrize(
    ("body", "opset"),
    [
        ("y = Upsample<scales=[1.0,2.5]>(x)", 7),
        ("y = Upsample(x, s)", 9),
        ("y = Resize(x, s)", 10),
        ("y = Resize(x, none, s)", 11),
        ("y = Resize(x, none, none, t)", 11),
        ("y = Resize<axes=[1,0]>(x, , s)", 18),
        ("y = Resize<axes=[-1,0]>(x, , , t)", 19),
    ],
)
def test_each_opset(body, opset):
    weights = {"s": np.float32([1, 2.5]), "t": [3, 4], "none": np.float32([])}
    proved(model_of("float[H,W] x", body, opset=opset, weights=weights), up_to=5)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("axes", ["N,C,2,W", "2,H,W", "N,C,2,2,2"])
def test_which_axes_may_change(mode, axes):
    weights = {"t": [2] * len(axes.split(","))}
    body = f'y = Resize<mode="{mode}">(x, , , t)'
    proved(model_of(f"float[{axes}] x", body, weights=weights), up_to=3)


def test_only_what_is_empty_stays_empty():
    body = "a = Slice(k, starts, ends, cut) t = Shape(a) y = Resize(e, , , t)"
    proved(from_empty("float[1,1,L] x, float[1,1,K] k", body), up_to=4)


@pytest.mark.parametrize("target", ["Mul(n, two)", "Shape(k)", "Add(n, more)"])
def test_scales_that_are_computed_from_sizes(target):
    body = f"""
        n = Shape(x) t = {target} a = Cast<to=1>(t) b = Cast<to=1>(n) s = Div(a, b)
        y = Resize(x, , s)
    """
    weights = {"two": [1, 2], "more": [0, 20]}
    proved(model_of("float[1,L] x, float[1,K] k", body, weights=weights), up_to=48)


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
def test_keeping_the_aspect_ratio(policy):
    body = f'y = Resize<axes=[1,2], keep_aspect_ratio_policy="{policy}">(x, , , t)'
    model = model_of("float[1,H,W] x", body, weights={"t": [7, 5]})
    points = [(height, width) for height in range(1, 25) for width in range(1, 25)]
    assert differences(solve(model, verify=False), session_of(model), points) == []


@pytest.mark.parametrize("mode", MODES)
def test_grid_sample(mode):
    body = f'y = GridSample<mode="{mode}">(e, g)'
    proved(from_empty("float[N,1,H,2] x, float[2,3,4,K] g", body, opset=20), up_to=3)


def test_affine_grid():
    body = "s = Shape(e) y = AffineGrid(t, s)"
    proved(from_empty("float[N,1,H,2] x, float[2,2,K] t", body, opset=20), up_to=4)


def test_roi_align():
    body = "y = RoiAlign<output_height=2, output_width=3>(x, b, i)"
    proved(model_of("float[N,2,5,5] x, float[B,K] b", body, weights={"i": [0, 2]}), up_to=5)


@pytest.mark.parametrize(
    ("axes", "attributes"),
    [
        ("H,3", "strides=[2,1], pads=[1,0,1,0]"),
        ("H,3", "dilations=[2,1], pads=[1,0,0,0]"),
        ("H", "strides=[3]"),
    ],
)
def test_col2im(axes, attributes):
    body = f"s = Shape(k) y = Col2Im<{attributes}>(x, s, b)"
    weights = {"b": [2] * len(axes.split(","))}
    proved(model_of(f"float[1,C,L] x, float[{axes}] k", body, weights=weights), up_to=6)
