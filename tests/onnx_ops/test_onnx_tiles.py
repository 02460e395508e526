"""Where windows and resizes read, held against the values that onnxruntime computes."""

import numpy as np
import pytest
import torch

pytest.importorskip("onnxruntime")

from onnx_oracle import model_of, session_of

from sizesolver import Tiled, tile

RANDOM = np.random.default_rng(0)
WEIGHTS = {
    "w": RANDOM.random((2, 2, 3, 3), np.float32),
    "grouped": RANDOM.random((2, 1, 4, 1), np.float32),
    "margins": [0, 0, 3, 1, 0, 0, 0, 2],
    "twice": [1, 1, 2, 2],
    **{
        name: np.float32([1, 1, scale, scale])
        for name, scale in {"half": 0.5, "double": 2, "triple": 3, "third": 1 / 3}.items()
    },
}


def resize(scale, mode, placing, rounding="round_prefer_floor"):
    return f"""y = Resize<
        mode="{mode}", coordinate_transformation_mode="{placing}", nearest_mode="{rounding}"
    >(a, , {scale})"""


def after_a_conv(body):
    body = f"a = Conv<pads=[1,1,1,1]>(x, w) {body}"
    return model_of("float[1,2,H,W] x", body, opset=19, weights=WEIGHTS)


@pytest.mark.parametrize(
    "body",
    [
        "y = Conv<strides=[2,3], pads=[0,2,1,0], dilations=[2,1]>(a, w)",
        'y = Conv<strides=[2,2], auto_pad="SAME_UPPER">(a, w)',
        'y = Conv<group=2, strides=[1,4], auto_pad="SAME_LOWER">(a, grouped)',
        "y = ConvTranspose<strides=[2,2], pads=[1,0,0,2], output_padding=[1,0]>(a, w)",
        'y = ConvTranspose<group=2, strides=[3,1], auto_pad="SAME_LOWER">(a, grouped)',
        "y = MaxPool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(a)",
        'y = AveragePool<kernel_shape=[4,2], strides=[2,2], auto_pad="SAME_UPPER">(a)',
        (
            "p, i = MaxPool<kernel_shape=[2,2], strides=[2,2]>(a) s = Shape(a)"
            " y = MaxUnpool<kernel_shape=[2,2], strides=[2,2]>(p, i, s)"
        ),
        "y = Pad(a, margins)",
        'y = Pad<mode="reflect">(a, margins)',
        resize("triple", "nearest", "asymmetric", "floor"),
        resize("half", "nearest", "asymmetric", "floor"),
        resize("half", "nearest", "half_pixel", "round_prefer_ceil"),
        resize("triple", "nearest", "half_pixel"),
        resize("triple", "linear", "asymmetric"),
        resize("double", "linear", "pytorch_half_pixel"),
        resize("half", "linear", "half_pixel"),
        resize("double", "cubic", "half_pixel_symmetric"),
        "s = Shape(a) t = Mul(s, twice) y = Resize(a, , , t)",
        (
            "s = Shape(a) t = Mul(s, twice) n = Cast<to=1>(s) m = Cast<to=1>(t) f = Div(m, n)"
            ' y = Resize<mode="linear">(a, , f)'
        ),
    ],
)
def test_tiles_give_the_whole(body):
    model, image = after_a_conv(body), RANDOM.random((1, 2, 72, 84), np.float32)
    (whole,) = session_of(model).run(None, {"x": image})
    stitched = Tiled(model, "1,2,H,W", size=32, verify=False)(torch.from_numpy(image))
    np.testing.assert_allclose(stitched, whole, rtol=1e-4)


@pytest.mark.parametrize(
    "body",
    [
        "g = GlobalAveragePool(a) y = Mul(a, g)",
        resize("double", "linear", "align_corners"),
        resize("double", "nearest", "asymmetric", "ceil"),
        resize("third", "nearest", "asymmetric", "floor"),
    ],
)
def test_no_exact_tiles_are_claimed(body):
    obstacle = tile(after_a_conv(body), "1,2,72,84", size=32, verify=False).obstacle
    assert any(cause in obstacle for cause in ("whole of", "corners", "not known", "no pattern"))
