"""How often `forward` runs: paths that can be joined do not each start from the top."""

import contextlib
import functools
import itertools
import logging
import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from sizesolver import solve
from sizesolver.frontends.python.tracer import Tracer
from sizesolver.rules import layouts

STEM = [nn.ReLU()] * 20  # a pass that has only just begun is given up more readily


@pytest.fixture
def passes(monkeypatch):
    made, follow = [], Tracer.follow
    monkeypatch.setattr(Tracer, "follow", lambda self, run: (made.append(run), follow(self, run)))
    return made


class Layer(nn.Module):
    def __init__(self, function, inner=None):
        super().__init__()
        self.function, self.inner = function, inner or nn.Identity()

    def forward(self, x):
        return self.inner(self.function(x))


def runs_at(model, size):
    with contextlib.suppress(IndexError, RuntimeError, ValueError), torch.no_grad():
        return model(torch.zeros(1, 1, size)) is not None
    return False


def assert_proved(model):
    answer = solve(model, "1,1,L", verify=False)
    assert answer.exact
    sizes = range(1, 70)
    assert [n for n in sizes if n in answer.runs] == [n for n in sizes if runs_at(model, n)]


def halved(x):
    return F.max_pool1d(x[..., : int(x.shape[-1] / 2)], 2)


def halved_unless_even(x):
    return F.max_pool1d(x, 3) if x.shape[-1] % 2 == 0 else halved(x)


def evened(x):
    return F.pad(x, (0, 1)) if x.shape[-1] % 2 else x


def pooled_by_scale(x):
    for _ in range(int(math.log(x.shape[-1], 4))):
        x = x * 2
    return F.max_pool1d(x, 3)


@pytest.mark.parametrize("function", [halved, pooled_by_scale])
def test_a_function_is_instrumented_without_a_new_pass(function, passes):
    code = function.__code__
    assert_proved(nn.Sequential(*STEM, nn.Conv1d(1, 1, 3), Layer(function)))
    assert len(passes) == 1
    assert function.__code__ is code


def test_paths_that_ended_before_the_instrumenting_are_kept():
    assert_proved(nn.Sequential(Layer(evened, nn.Identity()), nn.Conv1d(1, 1, 2), Layer(halved)))
    assert_proved(nn.Sequential(nn.Conv1d(1, 1, 3), Layer(halved_unless_even)))


def test_a_layer_that_has_changed_itself_starts_afresh():
    class Counts(nn.Module):
        calls = 0

        def forward(self, x):
            self.calls += 1
            return F.max_pool1d(halved(x), 3 * self.calls)

    assert str(solve(nn.Sequential(Counts()), "1,1,L", verify=False).sizes) == "12 or more"


@pytest.mark.filterwarnings("ignore:.*weight_norm")
def test_paths_join_after_a_normalised_weight(passes):
    layers = [Layer(evened, nn.utils.weight_norm(nn.Conv1d(1, 1, 2, 2))) for _ in range(4)]
    assert_proved(nn.Sequential(*STEM, *layers, nn.MaxPool1d(2)))
    assert len(passes) == 1


def test_finished_paths_are_not_followed_again(passes):
    def halved(x):  # in a closure, where it is not seen coming
        return F.max_pool1d(x[..., : int(x.shape[-1] / 2)], 2)

    def model(x):
        return F.max_pool1d(x, 5) if x.shape[-1] % 2 else halved(F.max_pool1d(x, 2))

    assert_proved(model)
    assert len(passes) == 3  # the odd sizes, and the even ones before and after the instrumenting
    passes.clear()
    assert_proved(lambda x: halved(x) if x.shape[-1] % 2 else F.max_pool1d(x, 5))
    assert len(passes) == 3


def test_a_check_of_the_input_costs_no_pass(passes):
    class Checks(nn.Module):
        def check(self, x):
            if x.shape[-1] % 4:
                raise ValueError("not a multiple of 4")

        def forward(self, x):
            self.check(x)
            return F.max_pool1d(x, 5)

    assert_proved(Checks())
    assert len(passes) == 1


def only_tensors(method):
    @functools.wraps(method)
    def checked(self, x):
        return method(self, x) if type(x) is torch.Tensor else None

    return checked


@functools.lru_cache
def third_of(size):
    return size // 3


def test_a_function_is_instrumented_before_its_first_call(passes):
    class Changes(nn.Module):
        @only_tensors
        def forward(self, x):
            self.seen = True  # so the call cannot simply be made again
            return halved(self.cropped(x))

        def cropped(self, x):
            return x[..., : third_of(x.shape[-1])]

    codes = [function.__code__ for function in (Changes.forward, Changes.cropped, halved)]
    assert_proved(nn.Sequential(Changes()))
    assert len(passes) == 1
    assert codes == [function.__code__ for function in (Changes.forward, Changes.cropped, halved)]


def padded(x):
    for step in (2, 4, 8):
        x = F.pad(x, (0, -x.shape[-1] % step)) if x.shape[-1] % step else x
    return x


def test_paths_join_after_a_function_that_pads_the_input(passes):
    class Pads(nn.Module):
        def forward(self, x):
            self.seen = True
            return F.max_pool1d(padded(x), 20)

    assert_proved(Pads())
    assert len(passes) == 2  # the first ends at the first test


def test_an_area_is_joined_side_by_side(passes):
    def patches(x):
        x = F.pad(x, (0, 3 - x.shape[-1] % 3)) if x.shape[-1] % 3 else x
        x = F.pad(x, (0, 0, 0, 3 - x.shape[-2] % 3)) if x.shape[-2] % 3 else x
        return F.max_pool2d(x, 3).flatten(2)

    class Embeds(nn.Module):
        def forward(self, x):
            self.tokens = self.patches(x)
            return F.max_pool1d(self.tokens, 5)

    model = Embeds()
    model.patches = Layer(patches)
    answer = solve(model, "1,1,H,W", verify=False)
    assert answer.exact
    assert len(passes) <= 2
    for height, width in itertools.product(range(1, 20), repeat=2):
        assert ((height, width) in answer.runs) == (-(-height // 3) * -(-width // 3) >= 5)


def test_layouts_are_not_worked_out_again_for_fewer_sizes(monkeypatch):
    asked, derived = [], layouts._derived
    monkeypatch.setattr(layouts, "_derived", lambda *args: asked.append(1) or derived(*args))

    def model(x):
        x = x.expand(1, 2, -1).mT.contiguous().mT
        for place in range(2, 32):
            x = (x * 2).relu()
            x[..., place], x.mT.view(-1)  # each turn needs a longer input, and a layout
        return x

    assert_proved(model)
    assert 30 <= len(asked) < 300


def test_paths_join_after_a_method(passes):
    class Pads(nn.Module):
        def forward(self, x):
            self.warn_if_blank(x)
            x = self.padded(x)
            self.seen = True
            return F.max_pool1d(x, 20)

        def warn_if_blank(self, x):
            if x.sum() == 0:
                logging.getLogger(__name__).debug("blank")

        def padded(self, x):
            return F.pad(x, (0, 8 - x.shape[-1] % 8)) if x.shape[-1] % 8 else x

    assert str(solve(Pads(), "1,1,L", verify=False).sizes) == "17 or more"
    assert len(passes) == 3  # two end at their first tests


def test_a_method_that_changes_its_module_keeps_its_paths_apart():
    class Pads(nn.Module):
        def forward(self, x):
            return F.max_pool1d(self.padded(x), self.window)

        def padded(self, x):
            self.window = 30 if x.shape[-1] % 2 else 10
            return x

    assert_proved(Pads())
