"""Padding and cropping, against onnxruntime."""

from random import Random

import numpy as np
import pytest

pytest.importorskip("onnxruntime")

from onnx_oracle import model_of, proved
from window_cases import from_empty

MODES = ["constant", "edge", "reflect", "wrap"]


@pytest.mark.parametrize("seed", range(24))
def test_pad(seed):
    random = Random(seed)
    weights = {"p": [random.choice([-3, -1, 0, 0, 1, 2, 4]) for _ in range(4)], "a": [-1, 1]}
    body = f'y = Pad<mode="{MODES[seed % 4]}">(e, p, , a)'
    model = from_empty("float[2,H,W] x", body, axes=[1, 2], opset=19, weights=weights)
    proved(model, up_to=9)


def test_pads_as_an_attribute():
    proved(
        model_of("float[H,W] x", 'y = Pad<mode="reflect", pads=[0,3,1,2]>(x)', opset=10), up_to=6
    )


@pytest.mark.parametrize("mode", MODES)
def test_padding_to_a_multiple(mode):
    body = f"""
        s = Shape(x) n = Neg(s) r = Mod(n, m) p = Concat<axis=0>(z, r) y = Pad<mode="{mode}">(x, p)
    """
    proved(model_of("float[H,W] x", body, opset=19, weights={"m": [1, 8], "z": [0, 0]}))


def test_a_padded_shape_keeps_its_values():
    body = "s = Shape(x) t = Pad(s, p, v) y = Expand(x, t)"
    proved(model_of("float[H,W] x", body, weights={"p": [1, 0], "v": np.array(3)}), up_to=3)


def test_center_crop_pad():
    body = "y = CenterCropPad<axes=[-1,1]>(e, t)"
    proved(from_empty("float[2,H,W] x", body, weights={"t": [4, 3]}), up_to=7)
