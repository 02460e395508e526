"""Convolutions, against onnxruntime."""

from random import Random

import numpy as np
import pytest

pytest.importorskip("onnxruntime")

from onnx_oracle import model_of, proved
from window_cases import from_empty, random_windows, written

LEVELS = {"s": np.float32(1), "z": np.uint8(0)}


@pytest.mark.parametrize("seed", range(16))
def test_conv(seed):
    random = Random(seed)
    kernels, groups = [random.randint(1, 4) for _ in range(seed % 2 + 1)], random.choice([1, 2, 16])
    body = f"y = Conv{written(group=groups, **random_windows(random, kernels))}(e, w, b)"
    weights = {"w": (16, 16 // groups, *kernels), "b": (16,)}
    inputs = "float[1,16,H,W] x" if seed % 2 else "float[N,16,H] x"
    proved(from_empty(inputs, body, weights=weights), up_to=9)


@pytest.mark.parametrize("seed", range(24))
def test_conv_transpose(seed):
    random = Random(seed)
    kernel = random.randint(1, 4)
    attributes = random_windows(random, [kernel]) | {
        "group": 2,
        "output_padding": [random.choice([0, 0, 1, 2])],
        "output_shape": random.choice([None, None, [random.randint(1, 12)]]),
    }
    body = f"y = ConvTranspose{written(**attributes)}(e, w, b)"
    proved(from_empty("float[1,4,L] x", body, weights={"w": (4, 3, kernel), "b": (6,)}), up_to=16)


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_channels_and_an_empty_batch(op):
    weights = {"w": (4, 2, 1, 1, 1)}
    model = from_empty("float[N,C,2,2,2] x", f"y = {op}<group=2>(e, w)", axes=[0], weights=weights)
    assert (1, 4) in proved(model, up_to=5).sizes


def test_filters_that_vary():
    proved(model_of("float[1,2,L] x, float[3,2,K] w", "y = Conv<strides=[2]>(x, w)"), up_to=6)


@pytest.mark.parametrize(
    ("inputs", "op", "operands"),
    [
        ("1,3,H,W", "ConvInteger<", "x, w, z"),
        ("1,3,H,W", "QLinearConv<", "x, s, z, w, s, z, s, z, b"),
        ("1,H,W,3", "com.microsoft.QLinearConv<channels_last=1,", "x, s, z, w, s, z, s, z"),
    ],
)
def test_quantised(inputs, op, operands):
    weights = LEVELS | {"w": np.ones((2, 3, 4, 3), np.uint8), "b": np.ones(2, np.int32)}
    body = f"y = {op} strides=[2,3], pads=[1,0,0,1]>({operands})"
    proved(model_of(f"uint8[{inputs}] x", body, weights=weights), up_to=7)


def test_the_fused_sum_does_not_broadcast():
    body = 'y = com.microsoft.FusedConv<activation="Relu", strides=[2,1]>(x, w, b, a)'
    inputs, weights = "float[1,1,H,2] x, float[1,2,K,2] a", {"w": (2, 1, 2, 1), "b": (2,)}
    proved(model_of(inputs, body, weights=weights), up_to=7)


def test_deformable():
    body = "y = DeformConv<strides=[2,1], pads=[1,0,0,0]>(x, w, o, b, m)"
    inputs = "float[1,2,H,2] x, float[1,8,K,2] o, float[1,4,K,2] m"
    proved(model_of(inputs, body, opset=19, weights={"w": (3, 2, 4, 1), "b": (3,)}), up_to=8)
