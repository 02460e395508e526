"""No pass leaves a mark outside the model, and each keeps to its budget."""

import collections
import contextvars
import functools
import gc
import itertools
import os
import random
import signal
import subprocess
import sys
import threading
import time
import types

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sweeps import assert_agrees
from torch import nn

from sizesolver import Budget, UndecidedError, check, load, solve
from sizesolver.frontends.python.numbers import Size
from sizesolver.ir.tensor import ShapeTensor

GRIDS, LATEST, STATE = {}, None, types.SimpleNamespace(odd=False)


def by_global_dict(length):
    if length not in GRIDS:
        GRIDS[length] = torch.zeros(length)
    return GRIDS[length]


def by_global_name(length):
    global LATEST  # noqa: PLW0603
    if LATEST is None:
        LATEST = torch.zeros(length)
    return LATEST


def by_default_argument(length, cache={}):  # noqa: B006
    return cache.setdefault(f"length {length}", torch.zeros(length))


def by_closure():
    table = None

    def get(length):
        nonlocal table
        if table is None or len(table) < length:
            table = torch.zeros(length)
        return table[:length]

    return get


class ByClass:
    table = None

    @classmethod
    def get(cls, length):
        if cls.table is None:
            cls.table = torch.zeros(length)
        return cls.table


class BySlot:
    __slots__ = ("table",)

    def __call__(self, length):
        if not hasattr(self, "table"):
            self.table = torch.zeros(length)
        return self.table


@functools.lru_cache
def noise():
    return torch.rand(1, 1)


def by_function_attribute(length):
    if not hasattr(by_function_attribute, "table"):
        by_function_attribute.table = torch.zeros(length)
    return by_function_attribute.table


@functools.cache
def tables():
    return {}


LOCAL = threading.local()


@pytest.mark.parametrize(
    "get",
    [
        by_function_attribute,
        lambda length: tables().setdefault("table", torch.zeros(length)),
        lambda length: vars(LOCAL).setdefault("table", torch.zeros(length)),
        by_global_dict,
        by_global_name,
        by_default_argument,
        by_closure(),
        ByClass.get,
        BySlot(),
        functools.lru_cache(torch.zeros),
        lambda length: noise(),
    ],
)
def test_nothing_symbolic_outlives_a_trace(get):
    def symbols():
        gc.collect()
        return {id(value) for value in gc.get_objects() if type(value) in (Size, ShapeTensor)}

    before = symbols()
    answer = solve(lambda x: x + get(x.shape[1]), "1,L")
    assert (answer.exact, str(answer.sizes)) == (True, "any size")
    assert symbols() <= before
    assert (torch.ones(1, 7) + get(7)).tolist()[0][6] >= 1


class NotesParity(nn.Module):
    def forward(self, x):
        STATE.odd = bool(x.shape[2] % 2)
        return x


def test_paths_that_differ_outside_the_model_are_not_joined():
    note = NotesParity()
    model = lambda x: F.pixel_unshuffle(note(x), 3 if STATE.odd else 1)  # noqa: E731
    assert_agrees(model, "1,1,H,H", exact=True)


class Trains(nn.Module):
    def __init__(self):
        super().__init__()
        self.student, self.teacher = nn.Conv1d(1, 1, 3), nn.Conv1d(1, 1, 3)
        self.optimiser = torch.optim.Adam(self.student.parameters())
        self.counts = np.zeros(2)

    def forward(self, x):
        self.student(x).sum().backward()
        self.optimiser.step()
        self.teacher.requires_grad_(False)
        self.teacher.weight.mul_(0.5)
        torch._foreach_add_([self.teacher.bias], 1)
        self.student.bias.register_hook(lambda gradient: gradient * 0)
        self.counts += 1
        return x

    def state(self):
        flags = [(p.requires_grad, p._version, bool(p._backward_hooks)) for p in self.parameters()]
        grads = [p.grad for p in self.parameters()]
        return repr((self.state_dict(), self.optimiser.state_dict(), grads, flags, self.counts))


def test_weights_gradients_flags_and_optimiser_state_stay():
    model = Trains()
    model.student(torch.rand(1, 1, 5)).sum().backward()
    model.optimiser.step()
    before = model.state()
    assert solve(model, "1,1,L").sizes.min == 3
    assert model.state() == before


def test_another_threads_draws_are_not_rewound():
    drawn = []

    def elsewhere():
        drawn.append((torch.rand(1).item(), random.random(), np.random.rand()))

    def model(x):
        thread = threading.Thread(target=elsewhere)
        thread.start()
        thread.join()
        return F.dropout(x) * random.random()

    idle = threading.Event()
    bystander = threading.Thread(target=idle.wait)
    bystander.start()
    try:
        solve(model, "1,L", budget=Budget(up_to=2))
    finally:
        idle.set()
        bystander.join()
    assert all(len(set(column)) == len(drawn) > 2 for column in zip(*drawn, strict=True))


def test_an_interrupt_within_our_own_code_leaves_no_mode(monkeypatch):
    from sizesolver.frontends.python.run import Run

    def interrupted(*args):
        os.kill(os.getpid(), signal.SIGINT)

    monkeypatch.setattr(Run, "require", interrupted)
    with pytest.raises(KeyboardInterrupt):
        solve(load("unet"))
    assert torch._C._len_torch_function_stack() == torch._C._len_torch_dispatch_stack() == 0
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def spins_in_python(x):
    side = x.numpy().shape[-1]
    while side != 1:
        side = side // 2 if side < 5 else side
    return x


def spins_in_torch(x):
    while x.shape[-1] != 4:
        x = F.avg_pool1d(x, 3, 2, 1)
    return x


def test_a_loop_that_never_ends():
    assert solve(spins_in_python, "1,1,L", budget=Budget(seconds=0.5)).limit == 4
    with pytest.raises(UndecidedError):
        solve(spins_in_torch, "1,1,L", budget=Budget(seconds=0.1, up_to=3))


@pytest.mark.parametrize(
    "grow",
    [
        lambda x: x[:, None] * x,
        lambda x: x.repeat(100_000),
        lambda x: x[:, None] @ x[None],
        lambda x: torch.zeros(len(x), len(x)),
        lambda x: [x.clone() for _ in range(100_000)],
    ],
)
def test_a_run_that_is_not_traced_keeps_to_the_memory_budget(grow):
    def model(x):
        return grow(torch.from_numpy(x.numpy()))

    with pytest.raises(UndecidedError, match="memory budget"):
        check(model, "200000", budget=Budget(megabytes=20))


def test_members_that_there_is_no_time_for_are_counted():
    def forward(x):
        time.sleep(0.02)
        return x

    report = solve(forward, "1,L", where="L <= 200", budget=Budget(seconds=1)).validation
    assert report.skipped
    assert len(report.ran) + len(report.excluded) + len(report.skipped) == 201
    unhurried = solve("ReLU()", "1,L", where="L <= 200", budget=Budget(seconds=float("inf")))
    assert len(unhurried.validation.ran) == 200


def test_a_model_may_import_the_compiler():
    script = (
        "import sizesolver, torch\n"
        "def model(x):\n"
        "    import torch._dynamo\n"
        "    return x[3]\n"
        "assert sizesolver.solve(model, 'L').sizes.min == 4\n"
        "assert torch.compile(lambda x: x + 1, backend='eager')(torch.ones(1)) == 2\n"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


class TakesTurns(nn.Module):
    def __init__(self, kernels):
        super().__init__()
        self.kernels = kernels

    def forward(self, x):
        x = x if x.shape[2] % 2 else F.pad(x, (0, 1))
        return F.max_pool1d(x, next(self.kernels))


@pytest.mark.parametrize("make", [iter, itertools.cycle, functools.partial(map, int)])
def test_an_iterator_of_the_model_stays_where_it_was(make):
    if make is itertools.cycle and sys.version_info >= (3, 14):
        pytest.skip("itertools cannot be copied any more")
    model = TakesTurns(make([1, 5, 9])).eval()
    next(model.kernels)
    assert str(solve(model, "1,1,L").sizes) == "4 or more"
    assert next(model.kernels) == 5


def test_a_generator_of_the_model_is_not_advanced():
    model = TakesTurns(size for size in (5, 9)).eval()
    with pytest.raises(UndecidedError, match="kernels, an iterator"):
        solve(model, "1,1,L")
    assert next(model.kernels) == 5


KERNEL = contextvars.ContextVar("kernel", default=1)


def test_context_variables_and_the_environment_are_put_back():
    def forward(x):
        KERNEL.set(KERNEL.get() + 1)
        os.environ["KERNEL"] = os.environ.get("KERNEL", "") + "3"
        return F.max_pool1d(x, KERNEL.get() + int(os.environ["KERNEL"]))

    assert str(solve(forward, "1,1,L").sizes) == "5 or more"
    assert (KERNEL.get(), os.environ.get("KERNEL")) == (1, None)


def test_an_iterator_over_a_dict_that_has_changed_does_no_harm():
    model, names = nn.Conv1d(1, 1, 3), {"first": 1}
    model.names = iter(names)
    names["second"] = 2
    assert str(solve(model, "1,1,L").sizes) == "3 or more"


def test_a_bounded_log_keeps_its_entries():
    recent = collections.deque([1, 2, 3], maxlen=3)

    def forward(x):
        recent.append(x.mean())
        return F.max_pool1d(x, 2)

    assert solve(forward, "1,1,L").exact
    assert list(recent) == [1, 2, 3]
