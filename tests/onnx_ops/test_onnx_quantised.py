"""Quantised ops and fused products, against onnxruntime."""

import pytest

pytest.importorskip("onnxruntime")

import numpy as np
from onnx_layers import holds_up

Q = "scale, zero"
BYTES = np.ones((3, 2), np.uint8)


@pytest.mark.parametrize(
    "body",
    [
        f"y = QuantizeLinear(x[1:], {Q})",
        "y = QuantizeLinear(x[1:], s)",
        "y = ms.QuantizeLinear<axis=0>(x, s, zeros)",
        "y = QuantizeLinear<block_size=2>(x, blocks)",
        "q, t, z = DynamicQuantizeLinear(x[1:]) y = DequantizeLinear(q, t, z)",
        "y = ms.DynamicQuantizeMatMul(x[1:], w, pair)",
        'y = ms.FusedGemm<activation="Relu">(x[1:], blocks, pair)',
    ],
)
def test_from_floats(body):
    weights = {"s": (3,), "zeros": BYTES[:, 0], "blocks": (3, 2), "w": BYTES, "pair": (2,)}
    holds_up("float[N,C] x", body, up_to=5, **weights)


@pytest.mark.parametrize(
    "body",
    [
        "y = MatMulInteger(a[1:], b, zero, zero)",
        f"y = QLinearMatMul(a[:,1:], {Q}, b[1:], {Q}, {Q})",
        "y = ms.MatMulIntegerToFloat(a, b[:,1:], scale, scale)",
        f"y = ms.QGemm<transB=1>(a[1:], {Q}, b, {Q})",
        f"y = ms.QGemm<transA=1>(a, {Q}, b, {Q}, bias, {Q})",
        f"y = ms.QLinearAdd(a[1:], {Q}, b, {Q}, {Q})",
        f"y = ms.QLinearMul(a, {Q}, b[:,1:], {Q}, {Q})",
        f"y = ms.QLinearConcat<axis=1>({Q}, a, {Q}, b, {Q})",
        f"y = ms.QLinearSigmoid(a[1:], {Q}, {Q})",
        f"y = ms.QLinearLeakyRelu(a[1:], {Q}, {Q})",
        f"y = ms.QLinearSoftmax<opset=13>(a[:,1:], {Q}, {Q})",
        f"c = Cast<to=9>(a) y = ms.QLinearWhere(c, a, {Q}, b, {Q}, {Q})",
    ],
)
def test_on_bytes(body):
    holds_up("uint8[N,C] a, uint8[K,M] b", body, up_to=3, bias=np.ones(2, np.int32))


def test_packed_weights():
    body = "y = ms.MatMulNBits<K=16, N=4, bits=4, block_size=16>(x[1:], w, s)"
    holds_up("float[N,C] x", body, up_to=17, w=np.ones((4, 1, 8), np.uint8), s=(4,))


def test_a_packed_table_takes_any_index():
    body = """
        n = Size(x) at = Range(n0, n, n1)
        y = ms.GatherBlockQuantized<bits=4, block_size=16>(w, at, s)
    """
    holds_up("float[L] x", body, up_to=6, w=np.ones((3, 8), np.uint8), s=(3, 1))


@pytest.mark.parametrize(
    "flags", ["alpha=2.0", "transA=1", "transB=1", "transBatchA=1", "transBatchB=1, transB=1"]
)
def test_fused_matmul(flags):
    holds_up("float[N,2,C] a, float[K,M,3] b", f"y = ms.FusedMatMul<{flags}>(a, b)", up_to=3)
