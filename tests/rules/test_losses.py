import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from layer_cases import few, shapes, tensor_near, tensors
from oracle import assert_call_matches_torch, assert_matches_torch
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
reductions = st.sampled_from(["none", "mean", "sum"])


@pytest.mark.parametrize(
    ("loss", "operands"),
    [
        (F.mse_loss, 2),
        (F.l1_loss, 2),
        (F.smooth_l1_loss, 2),
        (F.huber_loss, 2),
        (F.poisson_nll_loss, 2),
        (F.kl_div, 2),
        (F.soft_margin_loss, 2),
        (F.hinge_embedding_loss, 2),
        (F.binary_cross_entropy, 3),
        (F.binary_cross_entropy_with_logits, 3),
        (F.cross_entropy, 2),
        (F.margin_ranking_loss, 3),
        (F.triplet_margin_loss, 3),
    ],
)
@settings(max_examples=30)
@given(data=st.data(), dims=shapes(0, 3), reduction=reductions)
def test_operands_of_one_shape(loss, operands, data, dims, reduction):
    operand = tensor_near(*dims) | tensor_near(*dims) | tensors(0, 3)
    drawn = [data.draw(operand) for _ in range(operands)]
    assert_call_matches_torch(loss, *drawn, reduction=reduction)


@pytest.mark.parametrize("loss", [F.cross_entropy, F.nll_loss])
@given(data=st.data(), scores=tensors(1, 4), reduction=reductions)
def test_class_indices(loss, data, scores, reduction):
    dims = list(scores.shape)
    classes = dims.pop(min(1, len(dims) - 1))
    target = data.draw(tensor_near(*dims)).long() * 0
    weight = data.draw(st.none() | tensor_near(classes))
    assert_call_matches_torch(loss, scores, target, weight, reduction=reduction)


@given(st.data(), shapes(1, 2), reductions)
def test_cosine_embedding_loss(data, dims, reduction):
    drawn = [data.draw(tensor_near(*each)) for each in (dims, dims, dims[:-1])]
    assert_call_matches_torch(F.cosine_embedding_loss, *drawn, reduction=reduction)


@given(shapes(2, 2), shapes(1, 1), st.integers(0, 2), reductions)
def test_multi_margin_loss(dims, batch, label, reduction):
    operands = torch.ones(dims), torch.full(batch, label)
    assert_call_matches_torch(F.multi_margin_loss, *operands, reduction=reduction)


@given(tensor_near(3, 2, 3), tensor_near(2, 2), tensor_near(2), few, few, reductions)
def test_ctc_loss(scores, targets, ones, steps, labels, reduction):
    lengths = ones.long() * steps, torch.full([2], labels)
    assert_call_matches_torch(F.ctc_loss, scores, targets.long() * 0, *lengths, reduction=reduction)


def test_ctc_loss_with_lengths_from_sizes():
    def forward(scores, targets):
        steps = torch.full([2], scores.size(0) * 2 - 3)
        return F.ctc_loss(scores, targets + 1, steps, torch.tensor([2, 3]))

    assert_matches_torch(forward, "T,2,4", "2,S:long", upto=5)


def test_all_sizes():
    assert_matches_torch(nn.MSELoss(reduction="none"), "2,A", "2,B", upto=4)
    assert_matches_torch(nn.CrossEntropyLoss(), "2,3,A,B", "2,4,C:long", upto=4)


def test_labels_that_count_the_rows():
    assert_matches_torch(lambda x: F.cross_entropy(x, torch.arange(x.size(0))), "A,B", upto=4)
