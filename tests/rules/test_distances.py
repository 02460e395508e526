import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from layer_cases import tensor_near, tensors
from oracle import assert_call_matches_torch, assert_matches_torch


@st.composite
def pairs(draw, low=0):
    first = draw(tensors(low, 3))
    return first, draw(tensor_near(*first.shape) | tensors(low, 3))


@pytest.mark.parametrize("function", [F.cosine_similarity, torch.linalg.vecdot])
@given(pair=pairs(), axis=st.integers(-2, 1))
def test_along_an_axis(function, pair, axis):
    assert_call_matches_torch(function, *pair, dim=axis)


@given(pairs(), st.sampled_from([2.0, 1.0, 0.0, -1.0, torch.inf]), st.booleans())
def test_pairwise_distance(pair, norm, keepdim):
    assert_call_matches_torch(F.pairwise_distance, *pair, p=norm, keepdim=keepdim)


@given(pairs(low=1), st.sampled_from([2.0, 1.0]))
def test_cdist(pair, norm):
    assert_call_matches_torch(torch.cdist, *pair, p=norm)


@given(tensors(1, 3))
def test_pdist(points):
    assert_call_matches_torch(F.pdist, points)


def test_all_sizes():
    assert_matches_torch(torch.cdist, "A,4,B", "2,3,C", upto=3)
    assert_matches_torch(F.cosine_similarity, "2,A,B", "2,C,3", upto=3)
