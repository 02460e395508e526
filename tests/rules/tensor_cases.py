"""Strategies and checks that the tests of the tensor rules share."""

import torch
from concrete import disagreement
from hypothesis import reject
from hypothesis import strategies as st

from sizesolver.ir.context import NoRule

sizes = st.sampled_from([2, 3, 1, 4, 2, 3, 6, 1, 0])
axes = st.integers(-3, 3)
offsets = st.integers(-5, 5)


def shapes(low=0, high=4, values=sizes):
    return st.lists(values, min_size=low, max_size=high).map(tuple)


@st.composite
def laid_out(draw, dims, dtype=torch.float32):
    """A tensor of these sizes that may be permuted, sliced or expanded."""
    order = draw(st.permutations(range(len(dims))))
    kinds = [draw(st.sampled_from(["whole"] * 5 + ["part", "stepped", "expanded"])) for _ in dims]
    stored = {"whole": lambda n: n, "part": lambda n: n + 1, "stepped": lambda n: 2 * n}
    room = [stored.get(kind, lambda n: 1)(n) for kind, n in zip(kinds, dims, strict=True)]
    tensor = torch.ones([room[axis] for axis in order], dtype=dtype)
    tensor = tensor.permute([order.index(axis) for axis in range(len(dims))])
    cuts = [
        slice(None, None, 2) if k == "stepped" else slice(n)
        for k, n in zip(kinds, dims, strict=True)
    ]
    return tensor[tuple(cuts)].expand(dims)


def tensors(low=0, high=4, values=sizes):
    return shapes(low, high, values).flatmap(laid_out)


def integers(dims, low=-3, high=3):
    """An index tensor of these sizes."""
    count = torch.Size(dims).numel()
    elements = st.lists(st.integers(low, high), min_size=count, max_size=count)
    return elements.map(lambda drawn: torch.tensor(drawn, dtype=torch.int64).reshape(dims))


def assert_agrees(function, *args, strides=True):
    """Compare acceptance, sizes, dtypes, strides and bounds. Calls without a rule do not count."""
    try:
        fault = disagreement(function, args, strides=strides)
    except NoRule:
        reject()
    assert fault is None, fault
