"""Paths are joined, and calls made again, only where the model cannot tell."""

import contextvars
import random

import pytest
import torch
import torch.nn.functional as F
from sweeps import runs
from torch import nn

from sizesolver import Budget, solve
from sizesolver.frontends.python.tracer import Tracer

MODELS, PENDING = [], []
EXTRA = contextvars.ContextVar("extra", default=0)
current = None


def case(model):
    MODELS.append(model)
    return model


def evened(x):
    return F.pad(x, (0, 1)) if x.shape[-1] % 2 else x


def rows(x, length=3, extra=0):
    return x[..., : x.shape[-1] - extra].unflatten(-1, (-1, length))


def parity(x):
    return 1 if x.shape[-1] % 2 else 0


class Evens(nn.Module):
    def forward(self, x):
        return evened(x)


@case
def asks_if_it_was_padded(x):
    y = evened(x)
    return rows(y, extra=y is not x)


@case
class AsksIfALayerPadded(nn.Sequential):
    def __init__(self):
        super().__init__(Evens(), Evens())

    def forward(self, x):
        y = super().forward(x)
        return rows(y if y is x else y[..., :-1])


@case
def compares_with_an_item(x):
    skips, y = [x], evened(x)
    return rows(y, 3 if y is skips[0] else 5)


@case
def copies_between_parts(x):
    y = evened(x)
    return y[..., 1:].copy_(x[..., : y.shape[-1] - 1])


def twice(x):
    return (evened(x),) * 2


@case
def gets_one_tensor_twice(x):
    first, second = twice(x)
    return rows(first, 3 if first is second else 5)


@case
def squeezes_the_result_in_place(x):
    evened(x).squeeze_(0)
    return rows(x, x.dim() + 1)


@case
def writes_to_the_result(x):
    index = torch.zeros(x.shape[-1], dtype=torch.long)
    evened(index).add_(7)
    return x[..., index]


@case
def writes_to_the_argument(x):
    index = torch.zeros(x.shape[-1], dtype=torch.long)
    padded = evened(index)
    index += 7
    return x[..., padded]


@case
def writes_to_an_expanded_result(x):
    return evened(x.expand(1, 2, -1)).add_(1)


def all_evened(tensors):
    return [evened(tensors[0])] if tensors[0].shape[-1] % 2 else tensors


@case
def appends_to_the_list_that_it_gave(x):
    tensors = [x]
    all_evened(tensors).append(x)
    return rows(torch.cat(tensors, -1), 4)


def tagged(x):
    y = evened(x).clone()
    y.extra = parity(x)
    return y


@case
def reads_a_tag_on_the_result(x):
    y = tagged(x)
    return rows(y, extra=getattr(y, "extra", 0))


def tag_if_odd(x):
    if x.shape[-1] % 2:
        x.is_odd = True


@case
def reads_a_tag_on_the_argument(x):
    tag_if_odd(x)
    return rows(x, 3 if hasattr(x, "is_odd") else 4)


def counted(x, count):
    count += 1
    return evened(x)


@case
def counts_in_a_real_tensor(x):
    count = torch.full((), 2)
    return rows(counted(x, count), int(count))


def transpose(x):
    x.transpose_(0, 1)
    return evened(x[0]) is None


@case
def transposes_a_square_in_place(x):
    square = x[0].T @ x[0]
    transpose(square)
    return square.view(-1)


def jittered(x):
    return evened(F.pad(x, (0, random.randint(0, 9) + int(torch.randint(9, ())))))


@case
def draws_from_seeded_generators(x):
    random.seed(1), torch.manual_seed(3)
    return rows(jittered(x), 7)


def noted(x):
    EXTRA.set(parity(x))
    return evened(x)


@case
def reads_a_context_variable(x):
    return rows(noted(x), extra=EXTRA.get())


def remembered(x=None, memo={}):  # noqa: B006
    if x is None:
        return memo["extra"]
    memo["extra"] = parity(x)
    return evened(x)


@case
def reads_a_default_argument(x):
    return rows(remembered(x), extra=remembered())


def padded_as_pending(x):
    return evened(F.pad(x, (0, PENDING.pop())) if PENDING else x)


@case
def pops_what_was_pushed(x):
    PENDING.append(4)
    return rows(padded_as_pending(x))


def noted_on_current(x):
    current.extra = parity(x)
    return evened(x)


@case
class IsReachedThroughAGlobal(nn.Module):
    def forward(self, x):
        global current  # noqa: PLW0603
        current = self
        return rows(noted_on_current(x), extra=self.extra)


class UsesUpAPrompt(nn.Module):
    def __init__(self, then):
        super().__init__()
        self.prompt, self.then = None, then

    def forward(self, x):
        if self.prompt is not None:
            x, self.prompt = torch.cat([self.prompt, x], -1), None
        return self.then(x)


@case
class PromptsALayerThatForks(nn.Module):
    then = staticmethod(lambda x: x[..., 2:] if x.shape[-1] > 12 else x[..., :-1])

    def __init__(self):
        super().__init__()
        self.layer = UsesUpAPrompt(self.then)

    def forward(self, x):
        self.layer.prompt = torch.zeros(1, 1, 4)
        return rows(self.layer(x))


@case
class PromptsALayerThatIsInstrumented(PromptsALayerThatForks):
    then = staticmethod(lambda x: x[..., : len(x[0, 0]) - 1])


@case
class ReplacesItsData(nn.Module):
    def __init__(self):
        super().__init__()
        self.positions = nn.Parameter(torch.zeros(1, 1, 6))

    def forward(self, x):
        return self.fitted(x) + self.positions

    def fitted(self, x):
        if x.shape[-1] > 6:
            self.positions.data = F.interpolate(self.positions.data, x.shape[-1])
        return x


@pytest.mark.parametrize("made", MODELS)
def test_the_answer_is_torchs(made):
    model = made() if isinstance(made, type) else made
    answer, sizes = solve(model, "1,1,L", verify=False, budget=Budget(up_to=30)), range(1, 31)
    assert answer.exact or made is copies_between_parts
    expected = [size for size in sizes if runs(model, "1,1,L", size)]
    assert expected
    assert [size for size in sizes if size in answer.runs] == expected


def test_writing_to_activations_leaves_paths_joined(monkeypatch):
    passes, follow = [], Tracer.follow
    monkeypatch.setattr(Tracer, "follow", lambda *args: (passes.append(1), follow(*args)))
    model = nn.Sequential(Evens(), nn.ReLU(inplace=True), nn.MaxPool1d(4))
    assert str(solve(model, "1,1,L", verify=False).sizes) == "3 or more"
    assert len(passes) <= 2
