"""A size is valid only if it runs for every random draw."""

import functools
import random
import threading
from random import randint

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sweeps import assert_agrees
from torch import nn

from sizesolver import Budget, check, solve

PICK = functools.partial(random.randrange, 9)


def restored_state():
    state = random.getstate()
    random.seed(0)
    random.setstate(state)


WIDTHS = {
    "randint": (True, lambda: random.randint(0, 9)),
    "imported": (True, lambda: randint(*(2, 7))),
    "choice": (True, lambda: random.choice([3, 11, 5])),
    "numpy": (True, lambda: int(np.random.randint(3, 12))),
    "fresh_generator": (True, lambda: int(np.random.default_rng().integers(6))),
    "threshold": (True, lambda: 12 if random.random() < 0.1 else 2),
    "never": (True, lambda: 12 if np.random.rand() < 0 else 2),
    "scaled": (True, lambda: int(random.uniform(2, 8))),
    "torch_threshold": (True, lambda: 12 if torch.rand([]) > 0.9 else 2),
    "torch_item": (True, lambda: 12 if torch.rand(1).item() < 0.1 else 2),
    "torch_randint": (True, lambda: torch.randint(0, 9, (1,)).item()),
    "seeded": (True, lambda: random.Random(3).randint(0, 40)),
    "torch_several": (False, lambda: int(torch.randint(0, 5, (2,)).max())),
    "weighted": (True, lambda: random.choices([2, 9, 15], weights=[9, 1, 0])[0]),
    "probabilities": (True, lambda: int(np.random.choice([2, 9], p=[0.9, 0.1]))),
    "bit_generator": (True, lambda: int(np.random.Generator(np.random.PCG64()).integers(6))),
    "after_a_restored_state": (True, lambda: restored_state() or random.randint(0, 8)),
    "out_of_sight": (None, PICK),
}


@pytest.mark.parametrize("name", WIDTHS)
def test_a_drawn_width_has_to_fit(name):
    exact, width = WIDTHS[name]
    assert_agrees(lambda x: x.narrow(1, 0, width()), "1,L", exact=exact, upto=20, seeds=80)


def test_a_draw_out_of_sight_is_noticed_beside_a_waiting_thread():
    done = threading.Event()
    threading.Thread(target=done.wait).start()
    try:
        random.seed(0)
        answer = solve(lambda x: x.narrow(1, 0, PICK()), "1,L", verify=False)
    finally:
        done.set()
    assert answer.runs.min == 8


class OwnGenerators(nn.Module):
    def __init__(self):
        super().__init__()
        self.python, self.numpy = random.Random(1), np.random.default_rng(1)
        self.torch = torch.Generator().manual_seed(1)

    def forward(self, x):
        width = self.python.randint(0, 2) + int(self.numpy.integers(3))
        return x.narrow(1, 0, width + int(torch.randint(3, (), generator=self.torch)))

    def states(self):
        return (
            self.python.getstate(),
            self.numpy.bit_generator.state,
            self.torch.get_state().tolist(),
        )


def test_a_models_own_generators_are_followed_and_left_alone():
    model = OwnGenerators()
    answer = solve(model, "1,L")
    assert (answer.exact, answer.sizes.min) == (True, 6)
    assert model.states() == OwnGenerators().states()


def test_each_turn_of_a_loop_draws_anew():
    def model(x):
        parts = [F.avg_pool1d(x, 2) if random.random() < 0.5 else x[..., ::2] for _ in range(2)]
        return torch.cat(parts, 1)

    assert_agrees(model, "1,1,L", exact=True, upto=12, seeds=30)


def test_a_range_that_depends_on_the_size():
    def model(x):
        start = random.randint(0, x.shape[1] - 4)
        return x.narrow(1, start, 4 + x.shape[1] % 2)

    assert_agrees(model, "1,L", exact=False, upto=12, seeds=60)
    assert "sets of random draws" in solve(model, "1,L", budget=Budget(up_to=5)).obstacle


def test_drawn_indices_have_to_be_in_range():
    assert_agrees(lambda x: x[:, torch.randint(0, 9, (3,))], "1,L", exact=None, upto=14, seeds=60)


def test_check_fails_a_size_that_some_draw_fails():
    def model(x):
        return x.narrow(1, 0, random.randint(0, 20))

    assert [check(model, f"1,{size}").ok for size in (19, 20)] == [False, True]


def test_seeding_in_forward_leaves_the_callers_generators():
    def model(x):
        random.seed(5)
        np.random.seed(5)
        torch.manual_seed(5)
        return x.narrow(1, 0, random.randint(0, 30))

    before = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    assert solve(model, "1,L").sizes.min == random.Random(5).randint(0, 30)
    after = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    assert after == before


def test_a_draw_like_another_tensor_leaves_the_generator_alone_beside_a_thread():
    def forward(x):
        return x + torch.rand_like(x) + torch.randn_like(x) + torch.randint_like(x, 1, 4)

    done = threading.Event()
    (thread := threading.Thread(target=done.wait)).start()
    before = torch.get_rng_state()
    try:
        assert solve(forward, "1,L").validation.ran
    finally:
        done.set()
        thread.join()
    assert torch.equal(torch.get_rng_state(), before)
