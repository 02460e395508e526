"""Attention and rotary embeddings, against onnxruntime."""

import pytest

pytest.importorskip("onnxruntime")

import numpy as np
from onnx_layers import holds_up
from onnx_oracle import model_of

from sizesolver import Budget, solve

CACHED = "y pk pv"


@pytest.mark.parametrize(
    ("inputs", "operands"),
    [
        ("float[N,H,L,2] q, float[M,G,3,2] k", "q[:,:,1:], k, k"),
        ("float[1,2,2,D] q, float[1,1,K,2] k, float[1,1,J,E] v", "q, k[:,:,1:], v[:,:,1:]"),
        ("float[2,2,L,2] q, bool[N,H,J,K] m", "q, q, q, m"),
        ("float[2,2,L,2] q, float[J,K] m, float[N,2,P,2] c", "q, q, q, m, c[:,:,1:], c[:,:,1:]"),
        ("float[N,2,L,2] q, int64[M] n", 'q, q, q, "", "", "", n'),
    ],
)
def test_attention(inputs, operands):
    holds_up(inputs, f"y, pk, pv = Attention({operands})", opset=24, outputs=CACHED, up_to=3)


def test_attention_without_a_kernel_is_proved_only_where_nothing_broadcasts():
    holds_up("float[N,2,L,2] q, float[L,L] m", "y = Attention(q, q, q, m)", opset=25)
    for mask in ("K", "K,L"):
        model = model_of(
            f"float[1,2,L,2] q, float[{mask}] m", "y = Attention(q, q, q, m)", opset=25
        )
        answer = solve(model, budget=Budget(up_to=3))
        assert not answer.exact
        assert (3, 1) in answer.sizes


def test_attention_on_merged_heads():
    body = "y, pk, pv, s = Attention<q_num_heads=2, kv_num_heads=1, is_causal=1>(q, k, v)"
    inputs = "float[1,L,D] q, float[1,2,E] k, float[1,2,F] v"
    holds_up(inputs, body, opset=23, outputs="y pk pv s")


@pytest.mark.parametrize(
    ("inputs", "operands"),
    [
        ("float[N,L,4] q, float[M,K,4] k", "q[:,1:], k[:,1:], k[:,1:]"),
        ("float[1,2,D] q, float[1,2,E] k, float[1,K,F] v", "q, k, v"),
        ("float[1,L,4] q, float[N,H,K,2] k", "q, k, k"),
        ("float[N,L,4] q, int32[K] m", 'q, q, q, "", m'),
        ("float[N,L,4] q, int32[M,K] m", 'q, q, q, "", m'),
        ("float[2,L,4] q, float[M,H,L,K] b", 'q, q, q, "", "", b'),
        ("float[N,L,4] q, float[M,2,P,2] c", 'q, q, q, "", "", "", c[:,:,1:], c[:,:,1:]'),
    ],
)
def test_multi_head_attention(inputs, operands):
    holds_up(inputs, f"y, pk, pv = ms.MultiHeadAttention<num_heads=2>({operands})", outputs=CACHED)


@pytest.mark.parametrize("mask", ["K", "M,K", "N,M,K"])
@pytest.mark.parametrize(
    "call",
    [
        "Attention<num_heads=2>(x[:,1:], w, b, m)",
        "Attention<num_heads=2>(x, w, b, m, past)",
        "QAttention<num_heads=2>(q, codes, b, scale, scale, m)",
    ],
)
def test_self_attention(call, mask):
    body = f"q = Cast<to=2>(x) y, p = ms.{call}"
    weights = {"w": (3, 12), "codes": np.ones((3, 12), np.uint8), "past": (2, 2, 2, 1, 2)}
    holds_up(f"float[N,L,3] x, int32[{mask}] m", body, outputs="y p", b=(12,), **weights)


@pytest.mark.parametrize("operands", ["q, k, k", 'packed, "", ""'])
@pytest.mark.parametrize(("turns", "rest"), [(0, ""), (1, ", angles, angles")])
def test_group_query_attention(operands, turns, rest):
    """The lengths come from the mask, as onnxruntime's model builder writes it."""
    body = f"""
        sums = ReduceSum(mask, v1) ends = Sub(sums, v1) lasts = Cast<to=6>(ends)
        dims = Shape(mask) length = Gather(dims, n1) total = Cast<to=6>(length)
        q = Concat<axis=2>(k, k) packed = Concat<axis=2>(q, q)
        y, pk, pv = ms.GroupQueryAttention<num_heads=2, kv_num_heads=1, do_rotary={turns}>(
            {operands}, c[:,:,1:], c[:,:,1:], lasts, total{rest})
    """
    inputs = "float[N,L,16] k, float[N,1,P,16] c, int64[N,T] mask"
    holds_up(inputs, body, outputs=CACHED, angles=(3, 8))


@pytest.mark.parametrize(
    ("inputs", "call"),
    [
        ("float[N,2,L,4] x, int64[M,K] at", "RotaryEmbedding(x[:,:,1:], t, t, at[:,1:])"),
        ("float[N,L,8] x, float[M,K,2] a", "RotaryEmbedding<num_heads=2>(x, a, a)"),
        ("float[N,L,8] x, int64[M,K] at", "ms.RotaryEmbedding(x, at, t, t)"),
        ("float[N,H,L,4] x", "ms.RotaryEmbedding(x, v1, t, t)"),
        (
            "float[N,H,L,6] x",
            "ms.RotaryEmbedding<rotary_embedding_dim=4, num_heads=2>(x, v0, t, t)",
        ),
    ],
)
def test_rotary_embedding(inputs, call):
    holds_up(inputs, f"y = {call}", opset=23, t=(2, 2))
