import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from layer_cases import few, shapes, tensor_near, tensors, tuples
from oracle import assert_call_matches_torch, assert_matches_torch

terms = st.text("abcD", max_size=3)


@settings(max_examples=200)
@given(st.data(), st.lists(terms, min_size=1, max_size=3), tuples(few, 4), shapes(0, 2))
def test_einsum(data, inputs, lengths, batch):
    size_of = dict(zip("abcD", lengths, strict=True))
    written, operands = [], []
    for term in inputs:
        hidden = data.draw(st.sampled_from([None, batch, batch[1:]]))
        written.append(term if hidden is None else "..." + term)
        operands.append(data.draw(tensor_near(*(hidden or ()), *map(size_of.get, term))))
    equation = ", ".join(written)
    if data.draw(st.booleans()):
        letters = data.draw(st.permutations(sorted(set("".join(inputs)))))
        equation += " -> " + "".join(letters[:2]) + data.draw(st.sampled_from(["", "..."]))
    assert_call_matches_torch(torch.einsum, equation, *operands)


@given(tensors(2, 3), tensors(2, 3), st.sampled_from([0, 1, 2, ([0], [-1]), ([1, 0], [0, 1])]))
def test_tensordot(left, right, axes):
    assert_call_matches_torch(torch.tensordot, left, right, axes)


@pytest.mark.parametrize("product", [torch.inner, torch.kron])
@given(left=tensors(0, 3), right=tensors(0, 3))
def test_inner_and_kron(product, left, right):
    assert_call_matches_torch(product, left, right)


def test_einsum_stretches_a_summed_axis():
    assert_matches_torch(lambda x, y: torch.einsum("ij,jk", [x, y]), "2,A", "B,3", upto=4)


@pytest.mark.parametrize("output", ["bhid", "bihd", "hbid"])
def test_view_after_einsum(output):
    def forward(weights, values):
        mixed = torch.einsum("bhij,bhjd->" + output, weights, values)
        return mixed.view(mixed.size(0), -1)

    assert_matches_torch(forward, "2,H,L,3", "2,H,3,2", upto=3)
