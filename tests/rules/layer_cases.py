"""Strategies and checks that the tests of the layer rules share."""

import torch
from hypothesis import strategies as st
from oracle import assert_matches_torch

# Mostly ordinary values, so that most calls get past the first check.
sizes = st.sampled_from([2, 3, 1, 4, 5, 6, 7, 0])
few = st.sampled_from([2, 1, 3, 2, 1, 3, 0])
positive = st.integers(1, 3)
margins = st.integers(0, 2)
spatial_ranks = st.integers(1, 3)


def tuples(values, count):
    return st.tuples(*[values] * count)


def shapes(low, high, values=few):
    return st.lists(values, min_size=low, max_size=high).map(tuple)


def tensors(low, high, values=few):
    return shapes(low, high, values).map(torch.ones)


def parameter(values, count):
    """One number for all axes, or one for each."""
    return values | tuples(values, count)


@st.composite
def near(draw, dims):
    """Usually `dims`, and sometimes `dims` with one size changed."""
    dims = list(dims)
    if dims and draw(st.integers(0, 3)) == 3:
        dims[draw(st.integers(0, len(dims) - 1))] = draw(few)
    return tuple(dims)


def tensor_near(*dims):
    return near(dims).map(torch.ones)


def images(spatial, channels=few):
    """Tensors with channels and `spatial` further axes, with or without a batch."""
    parts = st.tuples(shapes(0, 1), channels, tuples(sizes, spatial))
    return parts.map(lambda drawn: torch.ones(*drawn[0], drawn[1], *drawn[2]))


def assert_view_after_channels_last(layer):
    """Merging axes after `layer` works only if the rule has the layout of its output right."""

    def merge(start, stop):
        def forward(x):
            y = layer(x.permute(0, 3, 1, 2))
            return y.view(*y.shape[:start], -1, *y.shape[stop:])

        return forward

    assert_matches_torch(merge(1, 3), "2,H,6,4", upto=7)
    assert_matches_torch(merge(2, 4), "2,H,6,4", upto=7)
