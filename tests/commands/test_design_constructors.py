"""A constructor's arguments as unknowns, and tied to the input's size."""

import json

import pytest
import torch
from click.testing import CliRunner
from torch import nn

from sizesolver import InputError, UndecidedError, design
from sizesolver.cli import main
from sizesolver.commands.design.search import Search

pytestmark = pytest.mark.filterwarnings("ignore:Initializing zero-element")


class Net(nn.Module):
    def __init__(self, seq_len=96, width=4):
        super().__init__()
        self.conv = nn.Conv1d(2, width, 3, 3, 1)
        self.fc = nn.Linear(width * (seq_len // 3), 2)

    def forward(self, x):
        return self.fc(self.conv(x).flatten(1))


def runs(seq_len, length):
    try:
        Net(seq_len)(torch.zeros(1, 2, length))
    except RuntimeError:
        return False
    return True


@pytest.mark.parametrize(
    ("model", "order"),
    [
        (Net, [4, 3, 5, 2]),
        (f"{__file__}:Net", [4, 3, 5, 2]),
        (f"{__file__}:Net(width=6)", [6, 5, 7, 4]),
    ],
    ids=["class", "text", "call"],
)
def test_values_near_the_present_one_come_first(model, order):
    found = design(model, "1,2,96", free="width=1..9", limit=4)
    assert [solution["width"] for solution in found] == order
    assert (found[0].before, found[1].before) == ({}, {"width": order[0]})
    assert not found.complete


@pytest.mark.parametrize(
    ("model", "free"),
    [
        (Net, "seq_len=L"),
        (Net, {"seq_len": "L", "width": (3, 4)}),
        (lambda L: Net(seq_len=L), None),
        (f"{__file__}:Net(seq_len=L)", None),
        (f"{__file__}:Net(L)", "L=1..13"),
        (f"{__file__}:Net", ["seq_len=L"]),
    ],
    ids=range(6),
)
def test_a_tied_argument_gives_the_sizes_that_torch_runs(model, free):
    found = design(model, "1,2,L", free=free, where="L <= 13")
    assert list(found.sizes.known) == [size for size in range(1, 14) if runs(size, size)]
    assert found[0].build()(torch.zeros(1, 2, found[0]["L"])).shape == (1, 2)
    with pytest.raises(UndecidedError):
        assert 15 in found.sizes


def test_formulas_and_other_names():
    found = design(Net, "1,2,2*T", free=["seq_len=2*T+1", "T=1..9"])
    assert list(found.sizes.known) == [t for t in range(1, 10) if runs(2 * t + 1, 2 * t)]
    found = design(Net, "N,2,seq_len", where="seq_len <= 7")
    assert list(found.sizes.known) == [3, 6]
    assert "proved for all sizes of the other names" in str(found)
    found = design("Conv1d(1,1,3,2,1), Linear(L//2,2)", "1,1,L", where="L < 7")
    assert list(found.sizes.known) == [2, 4, 6]


def test_a_name_that_the_file_defines_is_not_tied(tmp_path):
    file = tmp_path / "net.py"
    file.write_text("from torch.nn import Conv1d\nL = 3\n")
    found = design(f"{file}:Conv1d(1, 1, L)", "1,1,L", free="padding", same_size=True)
    assert (found.sizes, dict(found[0])) == (None, {"padding": 1})


def test_sizes_that_were_not_decided_are_not_claimed(monkeypatch):
    def can_go_on(search):
        search.gap = "the time ran out" if search.family.chosen["L"] > 7 else None
        return search.gap is None

    monkeypatch.setattr(Search, "can_go_on", can_go_on)
    found = design(Net, "1,2,L", free="seq_len=L", where="L <= 12")
    assert (list(found.sizes.known), found.sizes.limit) == ([3, 6], 7)
    assert "decided:  for L up to 7," in str(found)


@pytest.mark.parametrize(
    ("model", "shape", "free", "message"),
    [
        (Net(), "1,2,L", "seq_len=L", "give the class or factory"),
        (Net, "1,2,L", "seq_lem=L", "unexpected keyword argument 'seq_lem'"),
        (Net, "1,2,L", "seq_len=M", "with L in the input's shape"),
        (Net, "1,2,L", ["seq_len=L", "L=0..4"], "starts at 1"),
        (Net, "1,2,L*M", "seq_len=L", "but not M"),
    ],
    ids=range(5),
)
def test_bad_ties(model, shape, free, message):
    with pytest.raises(InputError, match=message):
        design(model, shape, free=free)


def test_command_line():
    arguments = [f"{__file__}:Net(seq_len=L)", "-i", "1,2,L", "--where", "L <= 7", "--json"]
    result = json.loads(CliRunner().invoke(main, ["design", *arguments]).stdout)
    assert [solution["values"] for solution in result["solutions"]] == [{"L": 3}, {"L": 6}]
    assert result["sizes"]["checked_up_to"] == 7
