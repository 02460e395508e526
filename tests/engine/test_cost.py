import copy

import pytest
import torch
from live_tensors import measured_peak
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from sizesolver import Budget, InputError, UndecidedError, load
from sizesolver.engine.cost import cost_of
from sizesolver.engine.quantities import budget_for, bytes_text, read_bytes, usable
from sizesolver.frontends.python.subject import Subject


class Wrapping(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def volume():
    return nn.Sequential(
        *(nn.Conv3d(1, 8, 3, padding=1), nn.InstanceNorm3d(8, affine=True), nn.PReLU()),
        *(nn.MaxPool3d(2), nn.BatchNorm3d(8), nn.LeakyReLU(inplace=True), nn.Dropout(0.2)),
        *(nn.ConvTranspose3d(8, 8, 2, 2), nn.GroupNorm(2, 8), nn.Hardswish()),
        *(nn.Upsample(scale_factor=1.5, mode="trilinear"), nn.AdaptiveAvgPool3d(5)),
    )


def attend(x, norm, linear):
    query = linear(norm(x)).unflatten(-1, (4, -1)).transpose(1, 2)
    return F.scaled_dot_product_attention(query, query, query).transpose(1, 2).flatten(2)


def fill(x, conv):
    """Makes tensors without a device, reads some, and reshapes in place."""
    result = torch.zeros(x.shape)
    half = int(torch.tensor(x.shape[-1]) // 2)
    result[..., :half] = conv(x)[..., :half] * torch.arange(half)
    return result.unsqueeze_(0).repeat(2, 1, 1, 1, 1).sin()


def recomputed(x, *layers):
    for layer in layers:
        x = checkpoint(layer, x, use_reentrant=False)
    return x


def block():
    return nn.Sequential(nn.Linear(32, 256), nn.GELU(), nn.Linear(256, 32))


def refolded(x, layer):
    return F.fold(F.unfold(layer(x), 5).tanh(), x.shape[2:], 5)


MODELS = {
    "lenet": (lambda: load("lenet"), (8, 1, 32, 32)),
    "unet": (lambda: load("unet"), (1, 3, 64, 64)),
    "channels last": (lambda: load("unet").to(memory_format=torch.channels_last), (1, 3, 64, 64)),
    "volume": (volume, (2, 1, 16, 16, 16)),
    "wide": (lambda: nn.Linear(1000, 1000), (1, 1000)),
    "attention": (lambda: Wrapping(attend, nn.LayerNorm(32), nn.Linear(32, 32)), (2, 256, 32)),
    "lstm": (lambda: nn.LSTM(64, 128, 2), (50, 8, 64)),
    "fill": (lambda: Wrapping(fill, nn.Conv2d(3, 3, 1)), (2, 3, 64, 64)),
    "fold": (lambda: Wrapping(refolded, nn.Conv2d(3, 3, 1)), (2, 3, 64, 64)),
    "checkpoints": (lambda: Wrapping(recomputed, block(), block(), block()), (512, 32)),
}


@pytest.mark.parametrize("train", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_memory_is_the_measured_peak(name, train):
    build, shape = MODELS[name]
    model = build().train(train)
    cost = cost_of(Subject(model, [shape]))
    assert cost.caveat is None
    assert cost.memory == pytest.approx(measured_peak(model, torch.rand(shape)).tensors, rel=0.05)
    assert sum(cost.parts.values()) == cost.memory


@pytest.mark.parametrize("train", [False, True])
@pytest.mark.parametrize("name", ["lenet", "volume", "attention", "lstm"])
def test_flops_are_those_of_the_unfused_ops(name, train):
    build, shape = MODELS[name]
    model = build().train(train)
    cost = cost_of(Subject(model, [shape]))
    with FlopCounterMode(display=False) as counter:
        result = model.to("meta")(torch.empty(shape, device="meta"))
        if train:
            (result[0] if name == "lstm" else result).sum().backward()
    # The fused LSTM also finds the gradient of its input.
    tolerance = 0.07 if (name, train) == ("lstm", True) else 0
    scores_again = 2 * 2 * 256 * 256 * 32 * ((name, train) == ("attention", True))
    assert cost.flops == pytest.approx(counter.get_total_flops() + scores_again, rel=tolerance)


def test_nothing_is_allocated():
    subject = Subject(nn.Conv2d(1, 100, 1, bias=False).eval(), ["1,1,H,H"])
    assert cost_of(subject, [10**6]).memory == 4 * (100 + 101 * 10**12)


def test_adam_keeps_two_tensors_for_each_trained_parameter():
    model = nn.Sequential(nn.Linear(8, 100).requires_grad_(False), nn.Linear(100, 50))
    subject = Subject(model, ["4,8"])
    assert cost_of(subject, (), "adam").memory - cost_of(subject).memory == 2 * 4 * 5050
    with pytest.raises(InputError, match="did you mean adam"):
        cost_of(subject, (), "adan")


def test_the_model_is_left_as_it_was():
    model = volume()
    model(torch.rand(2, 1, 8, 8, 8)).sum().backward()
    before, state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    gradients = [(p.grad, p.grad.clone()) for p in model.parameters()]
    outputs = []
    model[0].register_forward_hook(lambda _, __, result: outputs.append(result))
    cost_of(Subject(model, ["2,1,16,16,16"]))
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    for parameter, (gradient, values) in zip(model.parameters(), gradients, strict=True):
        assert parameter.grad is gradient
        assert torch.equal(gradient, values)
    assert torch.equal(torch.get_rng_state(), state)
    assert outputs == []


@pytest.mark.parametrize("read", [lambda x: x[x > 0.5], lambda x: x * x.max().tolist()])
def test_a_model_that_reads_its_data_runs_for_real_or_gets_no_figure(read):
    subject = Subject(Wrapping(read).eval(), ["1,L"], budget=Budget(megabytes=10))
    cost = cost_of(subject, [10_000])
    assert "needs real data, so it ran on made-up data" in cost.caveat
    assert 60_000 < cost.memory < 100_000
    with pytest.raises(UndecidedError, match="needs real data, and a real run is over the memory"):
        cost_of(subject, [10**8])


def test_a_swallowed_read_is_no_figure_without_data():
    def careless(x):
        try:
            return x.repeat(1, 1 + int(x.max() > 0))
        except BaseException:
            return x

    cost = cost_of(Subject(Wrapping(careless).eval(), ["1,10000"]))
    assert cost.memory >= 120_000
    assert cost.caveat


def test_a_small_tensor_that_missed_a_write_is_not_read():
    def count(x):
        total = torch.zeros(1)
        total += x.gt(-1).sum()
        return torch.zeros(int(total), 10)

    assert cost_of(Subject(Wrapping(count).eval(), ["1,10000"])).memory >= 440_000


def test_a_layer_that_is_seldom_taken_counts():
    def seldom(x):
        return x.repeat(1, 10) if torch.rand([]) < 0.001 else x

    assert cost_of(Subject(Wrapping(seldom).eval(), ["1,10000"])).memory >= 440_000


def test_a_sparse_tensor_counts_by_its_parts():
    subject = Subject(torch.mm, [torch.eye(100).to_sparse(), "100,200"], train=False)
    assert cost_of(subject).memory == pytest.approx(100 * (2 * 8 + 4) + 2 * 80_000, rel=0.01)


@pytest.mark.parametrize("reentrant", [False, True])
def test_what_a_checkpoint_repeats_is_charged_once(reentrant):
    def twice(x, first, second):
        return checkpoint(second, first(x), use_reentrant=reentrant)

    cost = cost_of(Subject(Wrapping(twice, nn.Linear(32, 32), block()), ["512,32"]))
    assert [charge.path for charge in cost.charges if charge.op is None].count("layers.1") == 1
    assert cost.flops > 2 * 512 * (2 * 32 * 32 + 3 * 2 * 32 * 256)


def test_lazy_inference_and_meta_models():
    shape = ["4,3,32,32"]
    wanted = cost_of(Subject(nn.Conv2d(3, 8, 3).eval(), shape))
    with torch.inference_mode():
        for_inference = nn.Conv2d(3, 8, 3)
    for model in (nn.LazyConv2d(8, 3), for_inference, nn.Conv2d(3, 8, 3, device="meta")):
        cost = cost_of(Subject(model.eval(), shape))
        assert (cost.memory, cost.flops) == (wanted.memory, wanted.flops)


@pytest.mark.parametrize(
    ("typed", "count"),
    [
        ("16GB", 16 * 10**9),
        (" 16 GiB", 2**34),
        ("16g", 16 * 10**9),
        ("1.5mb", 1_500_000),
        ("2e9", 2 * 10**9),
        (16e9, 16 * 10**9),
    ],
)
def test_reading_bytes(typed, count):
    assert read_bytes(typed) == count


@pytest.mark.parametrize("typed", ["", "lots", "-1GB", "0", "16 GHz", True, None, float("inf")])
def test_what_is_no_amount_of_memory(typed):
    with pytest.raises(InputError, match="such as 16GB"):
        read_bytes(typed)


def test_the_least_budget_would_do():
    assert [bytes_text(n) for n in (0, 999, 999_600, 1_254_000)] == [
        "0 B",
        "999 B",
        "1 MB",
        "1.25 MB",
    ]
    for peak in (1, 999, 1_234_567, 10**12 + 1):
        assert usable(budget_for(peak) - 1) < peak <= usable(budget_for(peak))
        assert usable(read_bytes(bytes_text(budget_for(peak), round_up=True))) >= peak
