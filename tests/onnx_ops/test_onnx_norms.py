"""Normalisations, their fusions and recurrent layers, against onnxruntime."""

import pytest

pytest.importorskip("onnxruntime")

import numpy as np
from onnx_layers import CONSTANTS, holds_up
from onnx_oracle import model_of

from sizesolver import check, solve


@pytest.mark.parametrize("x", ["x[1:]", "x[:,1:]", "x[:,:,1:]"])
@pytest.mark.parametrize(
    ("body", "opset"),
    [
        ("BatchNormalization({x}, s, s, s, s)", 11),
        ("GroupNormalization<num_groups=2>({x}, s, s)", 18),
        ("GroupNormalization<num_groups=2>({x}, s, s)", 21),
        ("LayerNormalization({x}, s, s)", 17),
        ("LayerNormalization<axis=1>({x}, grid)", 17),
        ("RMSNormalization({x}, column)", 23),
        ("SimplifiedLayerNormalization({x}, s)", 17),
        ("MeanVarianceNormalization({x})", 13),
        ("ms.BiasGelu({x}, s)", 13),
        ("ms.FastGelu({x})", 13),
    ],
)
def test_norms(body, opset, x):
    weights = {"s": (2,), "grid": (3, 2), "column": (3, 1)}
    holds_up("float[N,C,L] x", "y = " + body.format(x=x), opset=opset, up_to=5, **weights)


@pytest.mark.parametrize(
    "body",
    [
        "y, a, b = LayerNormalization<axis=2>(x, s)",
        "y, a, b = BatchNormalization<training_mode=1>(x, s, s, s, s)",
        "y = InstanceNormalization(x[1:], s, s) a = InstanceNormalization(x, s, s) b = Relu(a)",
        "y = LRN<size=3>(x[:,1:]) a = Identity(y) b = Identity(y)",
    ],
)
def test_further_outputs(body):
    holds_up("float[1,C,H,W] x", body, outputs="y a b", s=(2,))


@pytest.mark.parametrize("op", ["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"])
@pytest.mark.parametrize("skip", ["M,K,3", "1,K,M", "K,M"])
def test_skip_norms(op, skip):
    body = f"y, m, d, t = ms.{op}(x[:,1:], skip[{':,' * (skip.count(',') - 1)}1:], s)"
    holds_up(f"float[N,L,3] x, float[{skip}] skip", body, outputs="y m d t", up_to=3, s=(3,))


TABLES = {"words": (9, 2), "places": (3, 2), "kinds": (2, 2), "s": (2,)}


def test_the_position_table_limits_the_tokens():
    body = "y, n, t = ms.EmbedLayerNormalization(x, x, words, places, kinds, s, s, mask)"
    answer = holds_up("int32[N,L] x, int32[N,K] mask", body, outputs="y n t", up_to=5, **TABLES)
    assert (1, 3, 3) in answer.selection.trace.outputs[0].region


def test_given_positions_lift_that_limit():
    body = 'y, n = ms.EmbedLayerNormalization(x, "", words, places, "", s, s, "", at)'
    holds_up("int32[N,L] x, int32[M,K] at", body, outputs="y n", **TABLES)


@pytest.mark.parametrize(("op", "gates"), [("LSTM", 4), ("GRU", 3), ("RNN", 1)])
def test_recurrent(op, gates):
    body = f'y, h = {op}<hidden_size=2, direction="bidirectional">(x, w, r, "", lengths, state)'
    inputs = "float[T,N,F] x, int32[K] lengths, float[2,M,2] state"
    holds_up(inputs, body, outputs="y h", up_to=3, w=(2, 2 * gates, 3), r=(2, 2 * gates, 2))


def test_lengths_must_fit_the_steps():
    body = 'y, h, c = LSTM<hidden_size=2>(x[1:], w, r, "", lengths)'
    weights = {"w": (1, 8, 3), "r": (1, 8, 2), "lengths": np.array([2, 0], np.int32)}
    holds_up("float[T,N,3] x", body, outputs="y h c", **weights)


def test_quantised_lstm():
    body = 'y = ms.DynamicQuantizeLSTM<hidden_size=2>(x[1:], w, r, "", "", "", "", "", s, z, s, z)'
    shapes = {"w": (1, 3, 8), "r": (1, 2, 8), "z": (1,)}
    weights = {name: np.ones(dims, np.int8) for name, dims in shapes.items()}
    holds_up("float[T,N,F] x", body, s=(1,), **weights)


@pytest.mark.parametrize(
    "call", ["GRU<hidden_size=2>(cut, w, r)", "InstanceNormalization(turned, s, s)"]
)
def test_sizes_that_crash_onnxruntime_are_never_run(call):
    body = f"cut = Slice(x, v1, end) turned = Transpose(cut) y = {call}"
    weights = {"w": (1, 6, 3), "r": (1, 6, 2), "s": (2,), **CONSTANTS}
    model = model_of("float[L,2,3] x", body, weights=weights)
    answer = solve(model)
    assert answer.exact
    assert (1 in answer.sizes, 2 in answer.sizes) == (False, True)
    assert "rejected" not in str(answer)
    assert "onnxruntime would crash" in str(check(model, "1,2,3"))


@pytest.mark.parametrize("opset", [18, 21])
@pytest.mark.parametrize("dims", [(), (1,), (2,), (4,), (2, 1)])
def test_the_parameters_of_a_group_norm(opset, dims):
    body = "y = GroupNormalization<num_groups=2>(x, g, g)"
    holds_up("float[1,C,L] x", body, opset=opset, g=dims)
