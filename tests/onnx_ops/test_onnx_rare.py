"""Fourier transforms, counts that the data decides, and other rare ops, against onnxruntime."""

import pytest

pytest.importorskip("onnxruntime")

import numpy as np
from onnx_layers import holds_up


@pytest.mark.parametrize(
    "call",
    [
        "STFT(x[1:], n2, w)",
        'STFT<onesided=0>(x, n3, "", n4)',
        "DFT(x[:,1:])",
        "DFT<onesided=1>(x[:,1:])",
        "DFT(x[:,1:], n3)",
        'DFT(x, "", n0)',
        "DFT<onesided=1, inverse=1>(x[:,1:])",
        "DFT<onesided=1, inverse=1>(x[1:], n3)",
    ],
)
def test_transforms(call):
    holds_up("float[N,L,P] x", f"y = {call}", up_to=6, w=(3,))


def test_windows_and_mel_weights():
    body = """
        n = Size(x[1:]) y = HannWindow(n)
        m = MelWeightMatrix(n3, n4, n4, scale, scale)
    """
    holds_up("float[L] x", body, outputs="y m")


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        ("int64[N,L] x", "y = OneHot<axis=1>(x[1:], n3, pair)"),
        ("int64[N] x, float[L] d", "n = Size(d[1:]) y = OneHot(x, n, pair)"),
        ("float[N,L] x, bool[K] c", "y = Compress<axis=1>(x, c[1:])"),
        ("float[N,L] x, bool[K] c", "y = Compress(x[1:], c)"),
        ("float[N,L,C] b, float[M,2,K] s", "y = NonMaxSuppression(b[:,1:], s[:,:,1:], v2)"),
        ("float[L,N] x, int64[K] n", "y = ReverseSequence(x, n)"),
        ("float[N,L] x", "y = ReverseSequence<time_axis=1, batch_axis=0>(x, lengths)"),
        ("float[N,H,W] x", "y = Det(x[:,1:])"),
        ("float[N,C] x", "y = Multinomial<sample_size=2>(x[1:])"),
        ("float[N,2,L] x, int64[M,K] t", 'y = NegativeLogLikelihoodLoss<reduction="none">(x, t)'),
        ("float[N,3] x, int64[M] t", "y = NegativeLogLikelihoodLoss(x, t, pair)"),
        ("float[N,2] x, int64[M] t", "y = SoftmaxCrossEntropyLoss<ignore_index=-1>(x[1:], t[1:])"),
        ("float[N] x", "o = Optional(x) y = OptionalGetElement(o) h = OptionalHasElement(o)"),
    ],
)
def test_rare_ops(inputs, body):
    holds_up(inputs, body, pair=(2,), lengths=np.array([3, 0]))


@pytest.mark.parametrize("call", ["Unique(x[1:])", "Unique<axis=1>(x)"])
def test_unique(call):
    holds_up("float[N,L] x", f"y, a, b, c = {call}", outputs="y a b c")


def test_surviving_boxes_can_be_picked():
    body = "k = NonMaxSuppression(b, s, end) at = Gather<axis=1>(k, n2) y = Gather<axis=1>(b, at)"
    holds_up("float[1,L,4] b, float[1,1,L] s", body)


def test_tensor_scatter():
    inputs = "float[N,L,2] cache, float[M,K,2] x"
    holds_up(inputs, "y = TensorScatter(cache, x[:,1:], v1)", opset=24)


@pytest.mark.parametrize("body", ["y = Mod(x, x)", "y = RNN<hidden_size=3>(x, w, w)"])
def test_a_node_that_loads_and_never_runs(body):
    assert not holds_up("float[T,1,2] x", body, w=(1, 2, 2)).sizes
