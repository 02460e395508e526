import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import assert_matches_torch
from tensor_cases import assert_agrees, axes, shapes, tensors


@st.composite
def regroupings(draw, dims):
    """Sizes that mostly hold as many elements as `dims`."""
    factors = [f for size in dims for f in {4: (2, 2), 6: (2, 3)}.get(size, (size,))]
    if draw(st.integers(0, 5)) == 5:
        factors = draw(st.permutations([*factors, draw(st.integers(0, 2))]))
    target = [1]
    for factor in factors:
        if draw(st.booleans()):
            target.append(factor)
        else:
            target[-1] *= factor
    if draw(st.booleans()):
        target[draw(st.integers(0, len(target) - 1))] = -1
    return target


@settings(max_examples=300)
@given(st.data(), tensors())
def test_view_and_reshape_on_any_strides(data, tensor):
    target = data.draw(regroupings(tensor.shape))
    assert_agrees(lambda x: x.view(target), tensor)
    assert_agrees(lambda x: x.reshape(*target), tensor)


@given(tensors(), axes, axes, shapes(1, 2, st.integers(-1, 3)))
def test_flatten_and_unflatten(tensor, first, last, parts):
    assert_agrees(lambda x: x.flatten(first, last), tensor)
    assert_agrees(lambda x: x.unflatten(first, parts), tensor)
    assert_agrees(torch.ravel, tensor)


CUTS = [slice(None), slice(None), slice(1, None), slice(None, None, 2), slice(2)]


@settings(max_examples=40)
@given(
    st.permutations(range(3)),
    st.tuples(*[st.sampled_from(CUTS)] * 3),
    st.sampled_from(["2,H,W", "H,W,3", "H,1,W", "H,H,H"]),
    st.sampled_from([(0, 2), (1, 3), (0, 3)]),
)
def test_view_is_exact_for_symbolic_strides(order, cuts, inputs, merged):
    def forward(x):
        y = x[cuts].permute(order)
        return y.view(*y.shape[: merged[0]], -1, *y.shape[merged[1] :])

    assert_matches_torch(forward, inputs, upto=5)


def tokens_and_back(x):
    n, c, h, w = x.shape
    return x.flatten(2).transpose(1, 2).relu().transpose(1, 2).view(n, c * h * w)


def heads(x):
    y = x.view(2, -1, 3, 2).transpose(1, 2)
    return (y * 2).transpose(1, 2).view(2, -1, 6), y.reshape(6, -1, 2).view(-1)


def windows(x):
    """With one row of windows, reshape need not copy, and the view then fails."""
    h, w = x.shape
    return x.view(h // 2, 2, w // 2, 2).transpose(1, 2).reshape(-1, 2, 2).relu().view(-1, 4)


@pytest.mark.parametrize(
    ("function", "inputs"),
    [
        (lambda x: x.view(-1, 6), "4,L"),
        (lambda x: x[3:].view(x.shape[0] - 3, -1), "L,2"),
        (lambda x: x.view(x.shape[0] - 3, 2), "L"),
        (lambda x: x[2:].view(x[2:].shape[0], 4), "H,W"),
        (lambda x: x.view(2, x.shape[1] // 3, 3), "2,L"),
        (lambda x: x.t().view(x.shape[0], x.shape[1]), "H,W"),
        (lambda x: x.expand(3, -1).view(-1), "1,L"),
        (lambda x: x.unflatten(0, (-1, 4)).view(-1), "L"),
        (tokens_and_back, "2,3,H,W"),
        (windows, "H,W"),
        (heads, "2,L,6"),
    ],
)
def test_symbolic_sizes(function, inputs):
    assert_matches_torch(function, inputs, upto=8)


@pytest.mark.parametrize("step", [1, 2])
@pytest.mark.parametrize("copy", [torch.relu, torch.clone, lambda y: y])
def test_a_view_after_unfold_or_diagonal(step, copy):
    assert_matches_torch(lambda x: copy(x.unfold(1, 3, step)).view(2, -1), "2,L", upto=9)
    assert_matches_torch(lambda x: copy(x.unfold(1, 3, step).mT).view(-1), "2,L", upto=9)
    assert_matches_torch(lambda x: copy(x.t().unfold(1, 3, step)).view(2, -1), "L,2", upto=9)
    assert_matches_torch(lambda x: copy(x.diagonal(step - 1, 0, 2)).view(-1), "H,2,W", upto=4)


def test_an_inferred_size_cancels_factors_that_keep_a_fixed_ratio():
    def forward(x):
        h, w = x.shape
        if h % 4 or w % 4:
            raise ValueError
        return x[::2, ::2].reshape(h // 4, -1, w // 4)

    trace = assert_matches_torch(forward, "H,W")
    assert trace.outputs[0].shapes[0][1] == 4
    assert not trace.runs.related


def test_a_product_that_must_not_be_empty_leaves_the_axes_apart():
    def forward(x):
        return x.new_ones((x.shape[0] // 3) * (x.shape[1] // 2)).max()

    assert not assert_matches_torch(forward, "H,W").runs.related


@pytest.mark.parametrize(
    "op",
    [
        lambda y: y,
        lambda y: F.conv2d(y, torch.ones(2, 2, 1, 1)).relu(),
        lambda y: F.interpolate(y, scale_factor=2),
        lambda y: F.group_norm(F.max_pool2d(y, 1), 1),
        lambda y: F.pad(y, (1, 1, 1, 1), "replicate"),
        lambda y: torch.cat([y, y], 2),
    ],
)
def test_a_reshape_that_need_not_copy_at_one_size_leaves_channels_last(op):
    assert_matches_torch(lambda x: op(x.flatten(2).mT.reshape(x.shape)).view(-1), "2,2,H,W", upto=4)
