"""Pools and unpooling, against onnxruntime."""

from random import Random

import numpy as np
import pytest

pytest.importorskip("onnxruntime")

from onnx_oracle import model_of, proved
from window_cases import from_empty, random_windows, written

from sizesolver import solve

LEVELS = {"s": np.float32(1), "z": np.uint8(0)}


@pytest.mark.parametrize("seed", range(36))
def test_pool(seed):
    random = Random(seed)
    op, opset = ["AveragePool", "LpPool", "MaxPool"][seed % 3], random.choice([11, 19, 22])
    kernels = [random.randint(1, 5) for _ in range(random.randint(1, 2))]
    attributes = random_windows(random, kernels, dilates=op == "MaxPool" or opset > 11)
    attributes["ceil_mode"] = None if (op, opset) == ("LpPool", 11) else random.randint(0, 1)
    outputs = random.choice(["y", "y i"]) if op == "MaxPool" else "y"
    body = f"{outputs.replace(' ', ',')} = {op}{written(kernel_shape=kernels, **attributes)}(e)"
    inputs = "float[1,3,H,W] x" if len(kernels) == 2 else "float[N,3,H] x"
    proved(from_empty(inputs, body, opset=opset, outputs=outputs), up_to=11)


@pytest.mark.parametrize(
    "op", ["GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool", "MaxPool<kernel_shape=[2]>"]
)
def test_only_an_empty_batch_may_be_empty_elsewhere(op):
    proved(from_empty("float[N,C,L] x", f"y = {op}(e)", axes=[0, 1, 2]), up_to=4)


@pytest.mark.parametrize(
    ("axes", "op"),
    [
        ("1,3,H,W", "QLinearAveragePool<kernel_shape=[5,2], strides=[2,3]>(e, s, z, s, z)"),
        (
            "1,H,W,3",
            "QLinearAveragePool<kernel_shape=[1,1], strides=[2,3], channels_last=1>(e, s, z, s, z)",
        ),
        ("1,H,W,3", "NhwcMaxPool<kernel_shape=[3,2], strides=[2,3], ceil_mode=1>(e)"),
        ("N,3,H,2", "QLinearGlobalAveragePool<channels_last=0>(e, s, z, s, z)"),
        ("1,H,W,3", "QLinearGlobalAveragePool<channels_last=1>(e, s, z, s, z)"),
    ],
)
def test_quantised(axes, op):
    proved(from_empty(f"uint8[{axes}] x", f"y = com.microsoft.{op}", weights=LEVELS), up_to=8)


def test_a_size_that_crashes_onnxruntime_is_neither_promised_nor_fatal():
    body = "y = MaxPool<kernel_shape=[3,3], strides=[2,2]>(x)"
    answer = solve(model_of("float[1,16,H,5] x", body))
    assert answer.exact
    assert [size for size in range(1, 5) if size in answer.sizes] == [2, 3, 4]
    assert 1 in solve(model_of("float[1,3,H,5] x", body)).sizes


def test_padding_that_the_optimiser_merges_into_the_pool():
    body = "a = Pad(e, p) y = AveragePool<kernel_shape=[3]>(a)"
    proved(from_empty("float[1,3,L] x", body, weights={"p": [0, 0, 2, 0, 0, 1]}))


@pytest.mark.parametrize("target", ["", ", s"])
def test_unpool(target):
    window = "<kernel_shape=[2,2], strides=[2,2]>"
    body = f"s = Shape(x) p, i = MaxPool{window}(x) y = MaxUnpool{window}(p, i{target})"
    answer = proved(model_of("float[1,3,H,W] x", body), up_to=7)
    assert (4, 6) in answer.sizes
    assert ((5, 7) in answer.sizes) == bool(target)
