"""A live error gets `check`'s report, and everything else is left alone."""

import subprocess
import sys
import weakref

import pytest
import torch
import torch.nn.functional as F
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from torch import nn

import sizesolver
from sizesolver import InputError, explain, load

SCRIPT = """
import os, sys
assert "torch" not in sys.modules
import torch
from torch import nn

print(__name__, sys.argv[1:])
model = nn.Sequential(nn.Conv2d(3, 16, 5), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(3136, 10))
model(torch.rand(8, 3, int(sys.argv[2]), int(sys.argv[2])))
sys.exit(7)
"""


def note_on(block, kind=Exception):
    with pytest.raises(kind) as caught, explain():
        block()
    return "".join(getattr(caught.value, "__notes__", []))


class Trainer(nn.Module):
    """Steps as a Lightning module does."""

    def __init__(self):
        super().__init__()
        self.conv, self.head = nn.Conv2d(1, 2, 3), nn.Linear(72, 4)

    def forward(self, x, mode="rows"):
        x = self.conv(x)
        return self.head(x.view(-1, 72) if mode == "rows" else x.flatten(1))

    def step(self, x):
        return F.cross_entropy(self(x), torch.zeros(len(x)).long())

    def step_by_name(self, x):
        return self.forward(x)


@pytest.mark.parametrize(
    "wrap", [lambda m: m, nn.DataParallel, lambda m: torch.compile(m, backend="eager")]
)
def test_a_failure_in_forward(wrap):
    model = wrap(load("unet"))
    note = note_on(lambda: model(torch.rand(1, 3, 100, 100)))
    assert "does not fit UNet" in note
    assert "multiples of 16" in note


def test_the_live_arguments_are_used():
    assert "flatten" in note_on(lambda: Trainer()(torch.rand(2, 1, 9, 9), mode="flat"))


def test_forward_called_by_name():
    assert "does not fit Trainer" in note_on(lambda: Trainer().step_by_name(torch.rand(2, 1, 9, 9)))


def test_a_failure_in_the_loss():
    assert "a batch of 2 comes out as 8" in note_on(
        lambda: Trainer().step(torch.rand(2, 1, 14, 14))
    )


@pytest.mark.parametrize(
    "fail", [lambda: {}["size"], lambda: int("shape"), lambda: torch.ones(3) + torch.ones(5)]
)
def test_other_errors_are_left_alone(fail):
    assert note_on(lambda: (load("lenet")(torch.rand(1, 1, 32, 32)), fail())) == ""


def test_a_failure_of_ours_does_not_hide_the_error(monkeypatch):
    monkeypatch.setattr("sizesolver.commands.explain.live_errors.check", lambda *a, **k: 1 / 0)
    assert note_on(lambda: load("unet")(torch.rand(1, 3, 100, 100)), RuntimeError) == ""


def test_a_block_that_succeeds_keeps_no_tensor_and_leaves_torch_as_it_was():
    call, x = nn.Module.__call__, torch.rand(1, 1, 32, 32)
    alive = weakref.ref(x)
    with explain(), torch.no_grad():
        load("lenet")(x)
        del x
        assert alive() is None
    assert nn.Module.__call__ is call


@pytest.mark.parametrize(("how", "size", "status"), [("train.py", "64", 1), ("-m train", "32", 7)])
def test_run(tmp_path, how, size, status):
    (tmp_path / "train.py").write_text(SCRIPT)
    command = [sys.executable, "-m", "sizesolver", "run", *how.split(), "--json", size]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, check=False)
    assert (done.returncode, done.stdout) == (status, f"__main__ ['--json', '{size}']\n")
    assert ("32..33" in done.stderr.partition("cannot be multiplied")[2]) == (status == 1)


def test_a_file_that_fails_while_it_loads(tmp_path):
    file = tmp_path / "train.py"
    file.write_text(SCRIPT.replace("int(sys.argv[2])", "64").replace("assert", "print,"))
    with pytest.raises(InputError, match=r"cannot be multiplied.*32\.\.33") as caught:
        sizesolver.solve(str(file))
    assert "does not fit" in caught.value.__notes__[0]


def test_every_cell_of_a_notebook():
    shell, call = InteractiveShell.instance(), nn.Module.__call__
    shell.run_line_magic("load_ext", "sizesolver")
    with capture_output() as shown:
        shell.run_cell(
            "import sizesolver, torch; sizesolver.load('unet')(torch.rand(1, 3, 20, 20))"
        )
    shell.run_line_magic("unload_ext", "sizesolver")
    InteractiveShell.clear_instance()
    assert "multiples of 16" in shown.outputs[0].data["text/plain"]
    assert nn.Module.__call__ is call
