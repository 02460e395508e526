import pytest
import torch
import torch.nn.functional as F
from torch import nn

from sizesolver.frontends.python.subject import Subject
from sizesolver.frontends.python.tracer import Tracer
from sizesolver.geometry.links import moves_of_first
from sizesolver.ir.moves import Window
from sizesolver.sets.region import Region


def last_step(function, shape):
    subject = Subject(function, [shape])
    *_, step = Tracer(subject, record=True).trace(Region.box(subject.names, {})).steps
    return step


@pytest.mark.parametrize(
    ("layer", "window"),
    [
        (nn.Conv1d(1, 1, 3, stride=2, padding=4, dilation=5), Window(3, 2, 5, 4, 4)),
        (nn.Conv1d(1, 1, 4, padding="same"), Window(4, before=1, after=2)),
        (nn.MaxPool1d(3, ceil_mode=True), Window(3, 3, ceil_mode=True)),
        (
            nn.ConvTranspose1d(1, 1, 3, stride=2, output_padding=1),
            Window(3, 2, transposed=True, output_padding=1),
        ),
        (lambda x: torch.stft(x, 8, return_complex=True), Window(8, 2, before=4, after=4)),
    ],
)
def test_steps_carry_their_windows(layer, window):
    assert last_step(layer, "1,L").windows == {1: window}


def test_fold_carries_windows_by_output_axis():
    windows = last_step(nn.Fold((4, 5), 2, stride=2), "1,4,L").windows
    spread = Window(2, 2, transposed=True)
    assert windows == {2: spread, 3: spread._replace(output_padding=1)}


def test_steps_carry_their_padding():
    moves = moves_of_first(last_step(lambda x: F.pad(x, (1, 2, 3, 4)), "1,1,H,W"))
    assert [(moves[a].window.before, moves[a].window.after) for a in (2, 3)] == [(3, 4), (1, 2)]
