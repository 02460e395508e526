"""torchvision's compiled ops."""

import pytest
import torch
from oracle import assert_matches_torch

ops = pytest.importorskip("torchvision.ops")


@pytest.mark.parametrize("modulated", [False, True])
@pytest.mark.parametrize(("stride", "padding", "dilation"), [(1, 1, 1), (2, 0, 1), (3, 1, 2)])
def test_deformable_convolution(stride, padding, dilation, modulated):
    layer = ops.DeformConv2d(2, 4, (3, 1), (stride, 1), (padding, 0), dilation, groups=2)

    def forward(x, offsets):
        return layer(x, offsets, offsets[:, :3] if modulated else None)

    assert_matches_torch(forward, "2,2,H,3", "2,6,R,3", upto=8)
    assert_matches_torch(forward, "2,C,5,3", "2,K,2,3", upto=7)


def test_roi_align():
    assert_matches_torch(lambda x, rois: ops.roi_align(x, rois, (2, 3)), "1,2,H,H", "K,F", upto=5)
    boxes = [torch.tensor([[0.0, 0.0, 2.0, 2.0]])]
    assert_matches_torch(lambda x: ops.roi_align(x, boxes, x.shape[2:]), "1,2,H,W", upto=3)
