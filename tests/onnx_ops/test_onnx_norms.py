"""Normalisations and recurrent layers, against onnxruntime."""

import pytest

pytest.importorskip("onnxruntime")

from onnx_oracle import model_of, proved

PER_CHANNEL = {"s": (4,), "g": (2,)}


@pytest.mark.parametrize(
    ("body", "opset"),
    [
        ("y = BatchNormalization(x, s, s, s, s)", 15),
        ("y = InstanceNormalization(x, s, s)", 11),
        ("y = GroupNormalization<num_groups=2>(x, s, s)", 21),
        ("y = LayerNormalization(x, s, s)", 17),
    ],
)
def test_norms(body, opset):
    proved(model_of("float[1,C,L] x", body, opset=opset, weights=PER_CHANNEL), up_to=6)


def test_lstm():
    body = "y, h = LSTM<hidden_size=2>(x, w, r)"
    weights = {"w": (1, 8, 3), "r": (1, 8, 2)}
    proved(model_of("float[T,N,F] x", body, outputs="y h", weights=weights), up_to=4)
