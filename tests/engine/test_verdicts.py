"""Autograd, modes, spills, and failures that are not about the size."""

import contextlib

import pytest
import torch
import torch.nn.functional as F
from sweeps import assert_agrees
from torch import nn

from sizesolver import Budget, InputError, check, design, solve


class Forces(nn.Module):
    def __init__(self):
        super().__init__()
        self.energy = nn.Conv1d(1, 1, 3)

    def forward(self, x):
        x.requires_grad = True
        (gradient,) = torch.autograd.grad(self.energy(x).sum(), x, create_graph=True)
        return F.max_pool1d(gradient, 5)


class Step(Forces):
    def forward(self, x):
        self.energy(x).backward()  # one number, or it needs a gradient to start from
        return x


class Saliency(Forces):
    def forward(self, x):
        y = self.energy(x.requires_grad_())
        y.backward(torch.ones(1, 1, 7))
        return x.grad.abs()


class Hooked(Forces):
    def forward(self, x):
        y = self.energy(x)
        y.register_hook(lambda gradient: gradient.reshape(-1, 4).view_as(gradient))
        return y


class HookedAndRun(Hooked):
    def forward(self, x):
        super().forward(x).sum().backward()
        return x


@pytest.mark.parametrize("train", [True, False])
@pytest.mark.parametrize("kind", [Forces, Step, Saliency, Hooked, HookedAndRun])
def test_autograd_inside_forward(kind, train):
    model = kind().train(train)
    assert_agrees(model, "1,1,L", exact=kind is not HookedAndRun, upto=16, grad=True)
    assert model.energy.weight.grad is None


def test_what_autograd_forbids_fails_in_train_mode():
    class Gate(Forces):
        def forward(self, x):
            return self.energy(x).chunk(2, -1)[0].relu_()

    assert solve(Gate().eval(), "1,1,L", verify=False).sizes.min == 3
    assert not check(Gate(), "1,1,8", verify=False, repair=False).ok


def backbone():
    return nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2)).eval()


def test_train_reaches_a_backbone_in_a_new_wrapper():
    wrapper = nn.Sequential(backbone())
    assert solve(wrapper, "1,1,H,H", train=True).sizes.min == 4
    assert not wrapper[0].training


def test_design_answers_for_the_mode_that_is_asked_for():
    assert not design(backbone(), "1,1,3,3")[0]
    repaired = design(backbone(), "1,1,3,3", train=True)[0].build()
    assert repaired.train()(torch.rand(1, 1, 3, 3)).shape[-1] > 1


def test_an_unregistered_module_does_not_set_the_mode():
    model = nn.Conv2d(1, 1, 3).eval()
    model.helpers = {"act": nn.ReLU()}
    assert solve(model).mode == "eval"


@pytest.mark.parametrize(("side", "valid"), [(4, set()), (5, set(range(1, 60))), (10, set())])
def test_a_spill_when_the_batch_is_the_name(side, valid):
    answer = solve(lambda x: x.view(-1, 400), f"N,16,{side},{side}", where="N < 60")
    assert answer.sizes == valid


def test_rows_per_pixel_are_no_spill_at_any_batch():
    assert solve(lambda x: x.view(-1, 16), "N,4,4,16").sizes.min == 1


@pytest.mark.parametrize("first", [lambda x: x.mean(), lambda x: x.mean((2, 3))])
def test_a_spill_in_a_later_output(first):
    def model(x):
        return {"first": first(x), "logits": x.view(-1, 64) @ torch.ones(64, 10)}

    assert solve(model, "2,1,H,H").sizes == {8}
    assert check(model, "2,1,16,16").kind == "spill"


class TwoScales(nn.Module):
    def __init__(self, extra):
        super().__init__()
        self.extra, self.head = extra, nn.Linear(164 + extra, 2)

    def forward(self, x):
        parts = [F.max_pool2d(x, kernel, 1).flatten(1) for kernel in (3, 5)]
        return self.head(torch.cat([*parts, torch.zeros(1, self.extra)], 1))


@pytest.mark.parametrize("extra", [0, 7])
def test_flattens_that_feed_one_head_add_up(extra):
    assert solve(TwoScales(extra), "1,1,H,H", flatten=10**2 + 8**2).sizes == {12}


@pytest.mark.parametrize(
    "accepts", [lambda x: x.max() > 1, lambda x: x.min().item() < 0, lambda x: x.mean() == 42]
)
def test_a_check_on_the_data_is_no_verdict(accepts):
    def model(x):
        assert accepts(x), "wrong range"
        return F.pixel_unshuffle(x, 2)

    assert check(model, "1,1,4,4").ok
    assert solve(model, "1,1,H,H", where="H <= 7").sizes == {2, 4, 6}


def needs_targets(x, targets=None):
    x = F.max_pool1d(x, 3)
    if targets is None:
        raise ValueError("targets are needed")
    return x


@pytest.mark.parametrize(
    ("model", "dtype", "cause"),
    [
        (needs_targets, "", "targets are needed"),
        (lambda x, mask=None: x * mask.float(), "", "NoneType"),
        (lambda x, mask=None: torch.from_numpy(x.numpy()) * mask.float(), "", "NoneType"),
        (nn.Conv1d(1, 1, 3), ":double", "type"),
    ],
)
def test_a_wrong_call_is_a_usage_error(model, dtype, cause):
    for verb, shape in ((solve, "1,1,L"), (check, "1,1,8")):
        with pytest.raises(InputError, match=cause):
            verb(model, shape + dtype)


def test_an_assertion_on_the_channels_is_a_verdict():
    def model(x):
        assert x.shape[1] == 3
        return x

    assert not solve(model, "1,1,L")


def test_validation_tries_even_and_aligned_sizes_and_passes_a_table():
    model = nn.Identity()
    model.register_buffer("table", torch.zeros(300))
    assert {(1,), (2,), (64,), (301,)} <= set(solve(model, "1,1,L").validation.ran)


def test_an_error_that_a_context_manager_swallows():
    @contextlib.contextmanager
    def optional():
        try:  # noqa: SIM105
            yield
        except RuntimeError:
            pass

    def model(x):
        with optional():
            x = F.pixel_unshuffle(x, 2)
        return F.max_pool2d(x, 3)

    assert_agrees(model, "1,1,H,H", exact=True, upto=12)


def test_a_functional_gradient():
    def model(x):
        return torch.func.grad(lambda y: F.max_pool1d(y, 3).sum())(x)

    assert_agrees(model, "1,1,L", exact=None, upto=6)


def test_a_real_run_gets_the_kernel_that_the_user_does():
    def forward(x):  # under a dispatch mode, this pool would keep the channels last
        pooled = F.max_pool1d(x.mT.contiguous().mT, 2)
        return pooled.view(-1), x.numpy()

    answer = solve(forward, "2,4,L", budget=Budget(up_to=9))
    assert [size for size in range(1, 10) if size in answer.runs] == list(range(2, 10))


def test_a_model_built_in_inference_mode_is_run_in_it():
    with torch.inference_mode():
        model = nn.Sequential(nn.Conv1d(1, 2, 3), nn.BatchNorm1d(2))
    answer = solve(model, "1,1,L")
    assert (str(answer.sizes), answer.exact) == ("4 or more", True)
    assert check(model, "1,1,9").ok
