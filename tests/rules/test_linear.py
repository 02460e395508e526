import operator

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from layer_cases import few, shapes, tensor_near, tensors
from oracle import assert_call_matches_torch, assert_matches_torch
from torch import nn


@given(st.data(), tensors(0, 3), few)
def test_linear(data, tensor, features):
    weight = data.draw(tensor_near(features, (2, *tensor.shape)[-1]))
    bias = data.draw(st.none() | tensor_near(features))
    assert_call_matches_torch(F.linear, tensor, weight, bias)


@given(st.data(), shapes(0, 2))
def test_bilinear(data, batch):
    dims = [(*batch, 2), (*batch, 3), (4, 2, 3), (4,)]
    assert_call_matches_torch(F.bilinear, *[data.draw(tensor_near(*each)) for each in dims])


@given(st.data(), shapes(0, 2), few)
def test_matmul(data, batch, inner):
    left = data.draw(tensor_near(*batch, 2, inner) | tensor_near(inner) | tensors(0, 3))
    right = data.draw(tensor_near(*batch, inner, 3) | tensor_near(inner) | tensors(0, 3))
    assert_call_matches_torch(operator.matmul, left, right)


@pytest.mark.parametrize(
    ("product", "operands"),
    [
        (torch.mm, [(2, 3), (3, 1)]),
        (torch.bmm, [(2, 1, 3), (2, 3, 2)]),
        (torch.mv, [(2, 3), (3,)]),
        (torch.dot, [(3,), (3,)]),
        (lambda *chain: torch.linalg.multi_dot(chain), [(2,), (2, 3), (3, 2)]),
        (torch.outer, [(2,), (3,)]),
        (torch.addmm, [(2, 2), (2, 3), (3, 2)]),
        (torch.Tensor.addmm_, [(2, 2), (2, 3), (3, 2)]),
        (torch.addmv, [(2,), (2, 3), (3,)]),
        (torch.baddbmm, [(2, 3, 2), (2, 3, 1), (2, 1, 2)]),
        (torch.addbmm, [(3, 2), (2, 3, 1), (2, 1, 2)]),
    ],
)
@settings(max_examples=30)
@given(data=st.data())
def test_fixed_rank_products(product, operands, data):
    drawn = [
        data.draw(tensor_near(*dims) | tensor_near(*dims) | tensors(0, 3)) for dims in operands
    ]
    assert_call_matches_torch(product, *drawn)


def test_dtypes_must_agree():
    assert_call_matches_torch(F.linear, torch.ones(2, 3, dtype=torch.int64), torch.ones(4, 3))


def test_all_sizes():
    assert_matches_torch(nn.Sequential(nn.Flatten(), nn.Linear(12, 2)), "2,H,W")
    assert_matches_torch(operator.matmul, "A,2,B", "C,3,B", upto=4)
