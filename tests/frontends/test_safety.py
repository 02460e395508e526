"""Solving leaves the caller's model, and the process, as they were."""

import copy
import math
import random
import threading

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from sizesolver import load, solve


class Meddles(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv1d(1, 2, 1), nn.BatchNorm1d(2)
        self.register_buffer("calls", torch.zeros(3))
        self.window, self.seen, self.options = 7, [], {"last": None}
        self.register_forward_hook(lambda module, args, out: module.seen.append("hook"))

    def forward(self, x):
        self.window = min(self.window, x.shape[-1])
        self.options["last"] = x.shape
        self.calls[1:] += 1
        self.conv.weight.data *= 0.5
        self.conv.bias.data = self.conv.bias.data + random.random() + np.random.rand()
        self.conv.eval()
        return F.dropout(self.norm(self.conv(x)))[..., : self.window] + torch.rand(7)


def state_of(model):
    plain = [{k: v for k, v in vars(m).items() if k[0] != "_"} for m in model.modules()]
    tensors = {name: t.tolist() for name, t in model.state_dict().items()}
    hooks = [len(m._forward_hooks) + len(m._forward_pre_hooks) for m in model.modules()]
    rng = torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1].tolist()
    return copy.deepcopy((plain, tensors, hooks, rng, [list(vars(m)) for m in model.modules()]))


class Pipeline:
    def __init__(self, model):
        self.model = model

    def predict(self, x):
        return self.model(x)


def behind_an_object(model):
    pipeline = Pipeline(model)
    return lambda x: pipeline.predict(x)  # noqa: PLW0108


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: model,
        lambda model: lambda x: model(x) * 2,
        lambda model: torch.no_grad()(lambda x: model(x) * 2),
        behind_an_object,
    ],
)
def test_the_model_is_untouched(wrap):
    model = Meddles()
    before = state_of(model)
    assert str(solve(wrap(model), "2,1,L").sizes) == "1, and 7 or more"
    assert state_of(model) == before


def test_a_hook_writes_to_the_copy_of_the_dict_that_forward_reads():
    class Taps(nn.Module):
        def __init__(self):
            super().__init__()
            self.pool = nn.MaxPool1d(2)
            self.taps = taps = {}
            self.pool.register_forward_hook(lambda _, args, out: taps.update(pooled=out))

        def forward(self, x):
            self.pool(x)
            return F.max_pool1d(self.taps["pooled"], 3)

    model = Taps()
    assert solve(model, "1,1,L").sizes.min == 6
    assert model.taps == {}


def test_a_lazy_model_stays_lazy():
    model = nn.Sequential(nn.LazyConv1d(2, 3), nn.LazyBatchNorm1d(), nn.Flatten(), nn.LazyLinear(2))
    assert str(solve(model, "1,4,L").sizes) == "4 or more"
    assert model[0].has_uninitialized_params()
    assert model(torch.zeros(1, 5, 9)).shape == (1, 2)


@pytest.mark.parametrize("where", ["meta", torch.float64, torch.bfloat16])
def test_any_device_or_dtype(where):
    model = load("lenet").to(where)
    before = model.fc1.weight.device, model.fc1.weight.dtype
    assert solve(model).validation.ran == [(30,), (31,), (32,), (33,)]
    assert (model.fc1.weight.device, model.fc1.weight.dtype) == before


def test_a_device_named_in_forward_means_the_cpu():
    def model(x):
        bias = torch.zeros(4, device="cuda:0") + torch.ones(4).cuda()
        return F.max_pool1d(x.cuda(), 2).to("cuda", torch.float32) + bias.to(torch.device("cuda"))

    answer = solve(model, "1,1,L")
    assert (answer.exact, answer.sizes) == (True, {2, 3, 8, 9})
    assert len(answer.validation.ran) == 4


def test_a_weight_too_large_to_allocate_is_not_run():
    answer = solve("Flatten(), Linear(1000000, 1000000)", "1,1,H,H")
    assert (answer.sizes, answer.validation.ran) == ({1000}, [])


def side_of(count):
    return int(math.sqrt(count))


def test_other_threads_see_plain_python():
    seen = []

    def elsewhere():
        seen.append((side_of(17), type(side_of(17)), torch.zeros(2).add(1).tolist()))

    def model(x):
        side = side_of(x.shape[-1] ** 2)
        thread = threading.Thread(target=elsewhere)
        thread.start()
        thread.join()
        return F.max_pool1d(x, 3)[..., :side]

    code, record = side_of.__code__, seen
    assert solve(model, "1,1,L", verify=False).exact
    assert record == [(4, int, [1.0, 1.0])]
    assert side_of.__code__ is code


def test_an_interrupt_restores_everything():
    def model(x):
        side_of(x.shape[-1] ** 2)
        raise KeyboardInterrupt

    code = side_of.__code__
    with pytest.raises(KeyboardInterrupt):
        solve(model, "1,L")
    assert side_of.__code__ is code
    assert torch.is_grad_enabled()
    assert type(torch.zeros(2) + 1) is torch.Tensor


def test_threads_solve_at_once():
    model, found = load("unet"), []
    threads = [
        threading.Thread(target=lambda: found.append(str(solve(model).sizes))) for _ in range(3)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert found == ["multiples of 16"] * 3


def test_each_of_many_passes_finds_the_globals_as_they_were():
    state = {"inner": {"calls": 0}}

    def model(x):
        state["inner"]["calls"] += 1
        assert state["inner"]["calls"] == 1
        for divisor in (2, 3, 5):
            if x.shape[-1] % divisor:
                x = x * 2
        return F.max_pool1d(x, 3)

    for _ in range(2):
        assert str(solve(model, "1,1,L").sizes) == "3 or more"
        assert state == {"inner": {"calls": 0}}
        state["inner"] = {"calls": 0}
