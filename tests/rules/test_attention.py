import pytest
import torch
import torch.nn.functional as F
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from layer_cases import positive, shapes, tensor_near, tuples
from oracle import assert_call_matches_torch, assert_matches_torch
from torch import nn

from sizesolver.rules import releases

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@settings(max_examples=200)
@given(st.data(), shapes(0, 3, positive), tuples(positive, 3), st.sampled_from([0.0, 0.5]))
def test_attention(data, batch, lengths, dropout):
    draw = data.draw
    queries, keys, width = lengths
    mask = draw(st.none() | tensor_near(queries, keys) | tensor_near(*batch, queries, keys))
    query, key = draw(tensor_near(*batch, queries, 2)), draw(tensor_near(*batch, keys, 2))
    value = draw(tensor_near(*batch, keys, width))
    assume(releases.attention_skips_empty() or (query.numel() and value.numel()))
    assert_call_matches_torch(
        F.scaled_dot_product_attention,
        *(query, key, value, mask),
        dropout,
        is_causal=mask is None and draw(st.booleans()),
    )


@given(tuples(st.integers(1, 4), 3))
def test_grouped_heads(heads):
    operands = [torch.ones(2, count, 3, 2) for count in heads]
    assert_call_matches_torch(F.scaled_dot_product_attention, *operands, enable_gqa=True)


@pytest.mark.parametrize("need_weights", [True, False])
@pytest.mark.parametrize("batch_first", [True, False])
def test_multi_head_attention(batch_first, need_weights):
    attend = nn.MultiheadAttention(4, 2, batch_first=batch_first).eval()

    def forward(queries, keys):
        return attend(queries, keys, keys, need_weights=need_weights)[0]

    assert_matches_torch(forward, "A,B,4", "C,2,4", upto=3)


def test_multi_head_attention_masks():
    attend = nn.MultiheadAttention(4, 2, batch_first=True).eval()

    def forward(x, mask, padding):
        return attend(x, x.clone(), x, attn_mask=mask, key_padding_mask=padding)

    assert_matches_torch(forward, "2,L,4", "A,3", "2,B", upto=4)


def test_encoder_with_a_padding_mask():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 2).eval()
    assert_matches_torch(
        lambda x, mask: encoder(x, src_key_padding_mask=mask), "N,L,4", "2,S:bool", upto=3
    )


@pytest.mark.parametrize("batch_first", [True, False])
def test_transformer(batch_first):
    model = nn.Transformer(4, 2, 1, 1, 8, batch_first=batch_first).eval()
    assert_matches_torch(model, "A,B,4", "C,2,4", upto=3)


class Calling(nn.Module):
    def __init__(self, layer, function, autograd):
        super().__init__()
        self.layer, self.function, self.autograd = layer, function, autograd

    def forward(self, x):
        with torch.set_grad_enabled(self.autograd):
            return self.function(self.layer, x)


@pytest.mark.parametrize("heads", [1, 2])
@pytest.mark.parametrize("mode", ["eval", "train"])
@pytest.mark.parametrize("mask", [None, torch.bool, torch.float32])
@pytest.mark.parametrize("autograd", [False, True])
def test_a_view_after_fused_attention(heads, mode, mask, autograd):
    attend = nn.MultiheadAttention(4, heads, batch_first=True).train(mode == "train")

    def forward(attend, x):
        padding = mask and torch.zeros(x.shape[:2], dtype=mask)
        return attend(x, x, value=x, key_padding_mask=padding)[0].view(-1)

    assert_matches_torch(Calling(attend, forward, autograd), "N,L,4", upto=3)


@pytest.mark.parametrize("activation", ["relu", F.silu])
def test_a_view_after_a_fused_encoder_layer(activation):
    options = {"activation": activation, "batch_first": True, "norm_first": True}
    layer = nn.TransformerEncoderLayer(4, 2, 8, **options).eval()
    model = Calling(layer, lambda layer, x: layer(x.transpose(1, 2)).view(-1), autograd=False)
    assert_matches_torch(model, "N,4,L", upto=3)
