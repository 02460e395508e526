"""The quick bounds on what an op allocates, against torch's own figures."""

import pytest
import torch
from torch.nn import functional as F

from sizesolver import solve
from sizesolver.dispatch import PerThreadMode, schema_of
from sizesolver.frontends.python.forecasts import bytes_on_meta, bytes_to_come
from sizesolver.ir.tensor import tensors_in

ones = torch.ones

CALLS = {
    "widening convolution": lambda: F.conv2d(ones(2, 1, 9, 9), ones(300, 1, 1, 1)),
    "padded convolution": lambda: F.conv2d(ones(1, 2, 1, 1), ones(2, 2, 3, 3), padding=(40, 2)),
    "strided convolution": lambda: F.conv2d(
        ones(1, 4, 50, 9), ones(4, 1, 5, 5), None, (1, 4), 2, 1, 4
    ),
    "unfolding convolution": lambda: F.conv3d(
        ones(1, 3, 9, 9, 9).double(), ones(1, 3, 5, 5, 5).double()
    ),
    "transposed convolution": lambda: F.conv_transpose1d(ones(1, 1, 9), ones(1, 2, 3), stride=90),
    "dilated transposed convolution": lambda: F.conv_transpose2d(
        ones(2, 4, 3, 3), ones(4, 9, 3, 3), None, 2, 0, 1, 2, 30
    ),
    "resize": lambda: F.interpolate(ones(2, 3, 1, 2), scale_factor=40, mode="bilinear"),
    "adaptive pool": lambda: F.adaptive_avg_pool2d(ones(3, 2, 2), (50, 60)),
    "padding": lambda: F.pad(ones(2, 3, 4), (-1, 90, 70, 0)),
    "outer product": lambda: F.linear(ones(90, 1), ones(80, 1), ones(80)),
    "batch of products": lambda: ones(3, 90, 0) @ ones(3, 0, 80),
    "growing pool": lambda: F.max_pool3d(ones(1, 5, 1, 1, 1).double(), 2, 1, 1),
    "sum of nothing": lambda: ones(0, 900).sum(0),
    "broadcast": lambda: ones(70, 1) + ones(3, 1, 90),
    "norm": lambda: F.layer_norm(ones(50, 1), (1,)),
}


@pytest.mark.parametrize("name", CALLS)
def test_what_does_not_fit_is_foreseen(name):
    figures = []

    class Comparing(PerThreadMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if schema_of(func).allocates and (given := tensors_in(args)):
                needed = bytes_on_meta(func, args, kwargs or {})
                figures.append((bytes_to_come(func, given, args, kwargs or {}, needed - 1), needed))
            return func(*args, **kwargs or {})

    with Comparing():
        CALLS[name]()
    assert max(needed for _, needed in figures) > 0
    assert all(foreseen == needed for foreseen, needed in figures)


@pytest.mark.filterwarnings("ignore:Sparse")
def test_a_sparse_tensor_is_not_counted_by_its_shape():
    def model(x):
        edges = torch.sparse_coo_tensor(ones(2, 1).long(), ones(1), (10**5, 10**5))
        return F.max_pool1d(x, 3) * torch.sparse.mm((edges * 2).coalesce(), ones(10**5, 1)).sum()

    assert str(solve(model, "1,1,L").sizes) == "3 or more"
