"""Receptive fields and dropped borders, held against gradients."""

import math
import random

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from sizesolver import Budget, UndecidedError, design, solve, summary
from sizesolver.geometry.facts import Facts
from sizesolver.solver import smt


class Apply(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def add_cropped(x, branch, skip):
    one, other = branch(x), skip(x)
    length = min(one.shape[-1], other.shape[-1])
    return one[..., :length] + other[..., :length]


def random_layer(rng, nested=False):
    """Linear, with no negative weight, so that a gradient is 0 only where there is no path."""
    kernel, stride = rng.randint(1, 4), rng.choice([1, 1, 2, 2, 3])
    dilation, padding = rng.choice([1, 1, 1, 2, 3]), rng.randint(0, 2)
    kind = rng.choice(["conv"] * 3 + ["pool", "up", "pad", "slice", "transposed", "skip", "cat"])
    if kind == "pool":
        return nn.AvgPool1d(kernel, stride, min(padding, kernel // 2), rng.random() < 0.5)
    if kind == "up":
        factor = rng.choice([2, 3, 0.5])
        return nn.Upsample(scale_factor=factor, mode=rng.choice(["nearest", "linear"]))
    if kind == "pad":
        mode = rng.choice(["constant", "constant", "reflect", "replicate", "circular"])
        amounts = rng.randint(-(mode == "constant"), 2), padding
        return Apply(lambda x: F.pad(x, amounts, mode))
    if kind == "slice":
        part = slice(padding, rng.choice([None, -1, -2]), stride)
        return Apply(lambda x: x[..., part])
    if kind == "transposed":
        extra = rng.randrange(stride)
        return nn.ConvTranspose1d(1, 1, kernel, stride, padding, extra, dilation=dilation)
    if kind == "skip" and not nested:
        branch = nn.Conv1d(1, 1, kernel, stride, padding, dilation)
        return Apply(add_cropped, branch, nn.Conv1d(1, 1, 1, stride))
    if kind == "cat" and not nested:
        inner = nn.Sequential(nn.AvgPool1d(2), nn.Upsample(scale_factor=2))

        def join(x, inner, mix):
            y = inner(x)
            return mix(torch.cat([F.pad(y, (0, x.shape[-1] - y.shape[-1])), x], 1))

        return Apply(join, inner, nn.Conv1d(2, 1, kernel, stride))
    return nn.Conv1d(1, 1, kernel, stride, padding, dilation)


def random_network(seed):
    rng = random.Random(seed)
    return positive(nn.Sequential(*[random_layer(rng) for _ in range(rng.randint(1, 4))]))


def positive(model):
    for parameter in model.parameters():
        nn.init.constant_(parameter, 0.5)
    return model.eval()


def reaching(model, shape, pick=torch.sum):
    """Which input elements have a gradient; None if the size fails."""
    x = torch.ones(shape, requires_grad=True)
    try:
        output = model(x)
    except (RuntimeError, ValueError):
        return None
    return torch.autograd.grad(pick(output), x)[0] != 0 if output.numel() else x < 0


def border_of(reached):
    found = reached.nonzero().flatten().tolist()
    return (found[0], len(reached) - 1 - found[-1]) if found else (len(reached), 0)


def widest_span(model, length, positions):
    spans = [0]
    for position in positions:
        found = reaching(model, (1, 1, length), lambda y, at=position: y[..., at].sum()).nonzero()
        spans += [int(found[-1, 2] - found[0, 2]) + 1] if len(found) else []
    return max(spans)


@pytest.mark.parametrize("seed", range(60))
def test_receptive_field_is_the_widest_span_of_a_gradient(seed):
    model, length = random_network(seed), 1500
    last = summary(model, (1, 1, length), depth=1).rows[-1]
    middle = last.shape[-1] // 2
    phases = range(middle, middle + min(middle // 2, 36))
    assert last.receptive_field == (widest_span(model, length, phases),)


@pytest.mark.parametrize("seed", range(60))
def test_dropped_border_has_no_gradient(seed):
    model = random_network(seed)
    for length in (3, 8, 13, 22, 31):
        reached, result = reaching(model, (1, 1, length)), summary(model, (1, 1, length))
        if reached is not None and result.ok:
            assert result.ends == (border_of(reached[0, 0]),), length


@pytest.mark.parametrize("seed", range(40))
def test_lossless_sizes_are_those_with_a_gradient_at_both_ends(seed):
    model = random_network(seed)
    answer = solve(model, "1,1,L", lossless=True, verify=False)
    assert answer.exact
    for length in filter(answer.runs.__contains__, range(1, 50)):
        reached = reaching(model, (1, 1, length))[0, 0]
        assert (length in answer.sizes) == bool(reached[0] and reached[-1]), length


IMAGE_MODELS = {
    "uneven axes": lambda: nn.Conv2d(2, 2, (3, 5), (2, 3), dilation=(2, 1)),
    "pixel shuffles": lambda: nn.Sequential(
        nn.PixelUnshuffle(2), nn.Conv2d(8, 8, 3, 2), nn.PixelShuffle(2), nn.Conv2d(2, 2, 3, 2)
    ),
    "aligned corners": lambda: nn.Sequential(
        nn.AvgPool2d(2), nn.UpsamplingBilinear2d(scale_factor=2), nn.Conv2d(2, 2, 3, 3)
    ),
    "adaptive pool": lambda: nn.Sequential(nn.AdaptiveAvgPool2d(11), nn.Conv2d(2, 2, 2, 2)),
    "channels last": lambda: nn.Sequential(
        Apply(lambda x, mix: mix(x.permute(0, 2, 3, 1)).permute(0, 3, 2, 1), nn.Linear(2, 2)),
        nn.Conv2d(2, 2, (5, 2), (4, 2)),
    ),
    "tokens and back": lambda: nn.Sequential(
        Apply(
            lambda x, mix: mix(x.flatten(2).transpose(1, 2)).transpose(1, 2).reshape(x.shape),
            nn.Linear(2, 2),
        ),
        nn.Conv2d(2, 2, 4, 3),
    ),
    "unfold": lambda: Apply(lambda x: x.unfold(2, 5, 3).sum(-1)),
}


@pytest.mark.parametrize("name", IMAGE_MODELS)
def test_images(name):
    model, shape = positive(nn.Sequential(IMAGE_MODELS[name]())), (1, 2, 44, 38)
    result = summary(model, shape)
    reached = reaching(model, shape)[0].any(0)
    assert result.ends == (border_of(reached.any(1)), border_of(reached.any(0)))
    widths = []
    for at in range(1, min(result["0"].shape[2:]) - 1):
        found = reaching(model, shape, lambda y, at=at: y[..., at, at].sum()).nonzero()[:, 2:]
        widths.append((found.amax(0) - found.amin(0) + 1).tolist())
    assert result["0"].receptive_field == tuple(map(max, zip(*widths, strict=True)))


def test_a_skip_keeps_what_a_branch_drops():
    def forward(x):
        return x + F.interpolate(F.avg_pool2d(x, 2), size=x.shape[2:])

    assert all(size in solve(forward, "1,1,H,H", lossless=True).sizes for size in range(2, 9))


def test_a_dropped_row_may_be_padding_or_overlapped():
    model = nn.Sequential(nn.Conv2d(1, 1, 3, padding=1), nn.MaxPool2d(2))
    result = summary(model, "1,1,9,9")
    assert (result["1"].dropped, result.dropped) == ((1, 1), (0, 0))
    assert 9 in solve(model, "1,1,H,H", lossless=True).sizes


def test_attention_is_global():
    model = nn.Sequential(nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)).eval()
    assert summary(model, "1,L=12,8")["0"].receptive_field == (math.inf,)


def overwrite_through_a_view(x):
    y = x * 2
    y[..., :4].add_(x[..., 4:8])
    return y[..., :4]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.sort(-1).values[..., :2],
        lambda x: x[..., torch.tensor([0, 2])],
        lambda x: x.chunk(2, -1)[0],
        lambda x: torch.cat([x, x.flip(-1)], 1)[:, :1, :2],
        lambda x: torch.renorm(x, 2, 0, 1.0)[..., :2],
        overwrite_through_a_view,
    ],
)
def test_what_cannot_be_followed_is_unknown(function):
    model = nn.Sequential(Apply(function))
    result = summary(model, "1,1,8")
    assert (result["0"].receptive_field, result.dropped) == ((None,), (None,))
    with pytest.raises(UndecidedError, match="cannot be followed through"):
        solve(model, "N,1,8", lossless=True, budget=Budget(up_to=2))


def test_a_split_whose_parts_all_arrive_loses_nothing():
    def forward(x):
        one, other = x.chunk(2, -1)
        return torch.cat([other, one], -1)

    assert summary(forward, "1,1,8").dropped == (0,)


def test_a_late_write_through_a_view_is_not_missed():
    def forward(x):
        y = x[..., :4] * 2
        y[..., :2].add_(x[..., 6:])
        return y

    assert summary(forward, "1,1,8").dropped == (None,)


def test_stacked_positions_have_no_one_field():
    result = summary(lambda x: torch.stack([x[..., 0], x[..., 7]], -1), "1,1,8")
    assert (result["stack"].receptive_field, result.dropped) == ((None,), (0,))


@pytest.mark.parametrize(
    "ask",
    [
        lambda: solve("unet", "1,3,H,H", lossless=True, verify=False),
        lambda: summary("unet", "1,3,H,H"),
    ],
    ids=["solve", "summary"],
)
def test_z3_proves_what_the_geometry_takes_for_known(ask, monkeypatch):
    used, proved = [], []
    prove_locally, prove = Facts._prove, smt.prove

    def watched(known, truth):
        before = len(known.solver.lemmas)
        result = prove_locally(known, truth)
        used.extend(known.solver.lemmas[before:])
        return result

    monkeypatch.setattr(Facts, "_prove", watched)
    monkeypatch.setattr(smt, "prove", lambda ls, *rest: (proved.extend(ls), prove(ls, *rest)))
    ask()
    assert used
    assert all(lemma in proved for lemma in used)


def test_a_field_that_z3_does_not_confirm_is_unknown(monkeypatch):
    def refuse(*_):
        raise smt.Unproved("Z3 found no proof in time")

    monkeypatch.setattr(smt, "prove", refuse)
    result = summary(nn.Sequential(nn.Conv1d(1, 1, 3)), "1,1,L")
    assert result["0"].receptive_field == (None,)
    assert "Z3 found no proof in time" in str(result)
    with pytest.raises(UndecidedError, match="Z3 found no proof in time"):
        design("Conv1d(1,1,k)", "1,1,32", receptive_field=3)


def test_a_position_that_the_data_picks_drops_no_known_border():
    def forward(x):
        return x[:, :, x.argmax() % 8]

    assert summary(forward, "1,1,8").dropped == (None,)
