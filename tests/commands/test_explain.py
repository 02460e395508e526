"""A live error gets `check`'s report, and everything else is left alone."""

import gc
import subprocess
import sys
import weakref
from collections import OrderedDict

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


def small_net():
    """Takes 8 x 8."""
    return nn.Sequential(nn.Conv2d(1, 2, 3), nn.Flatten(), nn.Linear(72, 10))


class Preparing(nn.Module):
    def __init__(self, prepare):
        super().__init__()
        self.prepare, self.net = prepare, small_net()

    def forward(self, given, *others):
        return self.net(self.prepare(given))


def halve(batch):
    batch["x"] = F.avg_pool2d(batch["x"], 2)
    return batch["x"]


@pytest.mark.parametrize(
    ("prepare", "make", "features"),
    [
        (halve, lambda: {"x": torch.rand(4, 1, 20, 20)}, 128),
        (lambda skips: skips.pop(), lambda: [torch.rand(4, 1, 5, 5), torch.rand(4, 1, 9, 9)], 98),
        (lambda x: x.unsqueeze_(1), lambda: torch.rand(4, 9, 9), 98),
    ],
)
def test_the_arguments_are_taken_as_the_call_began(prepare, make, features):
    note = note_on(lambda: Preparing(prepare)(make()))
    assert f"got {features}" in note
    assert "no size can work" not in note


def test_no_report_on_a_failure_other_than_the_one_that_happened():
    batch = OrderedDict(x=torch.rand(4, 1, 20, 20))  # a subclass is not copied
    assert note_on(lambda: Preparing(halve)(batch)) == ""


def bare_assert(out):
    raise AssertionError


@pytest.mark.parametrize("side", [8, 14])  # the batch spills at 14
@pytest.mark.parametrize(
    "fail",
    [
        lambda out: out.shape[5],
        lambda out: F.cross_entropy(out, torch.full((len(out),), 4)),
        bare_assert,
    ],
)
def test_an_output_is_not_blamed_for_an_unrelated_error(side, fail):
    model = Trainer()
    assert note_on(lambda: fail(model(torch.rand(2, 1, side, side)))) == ""


def test_no_report_on_an_unrelated_error_in_forward():
    assert note_on(lambda: Preparing(bare_assert)(torch.rand(4, 1, 8, 8))) == ""
    assert note_on(lambda: nn.Embedding(10, 4)(torch.full((2, 5), 12))) == ""


@pytest.mark.parametrize("context", [torch.inference_mode, lambda: torch.autocast("cpu")])
def test_a_failure_within_a_context(context):
    def step():
        with context():
            small_net()(nn.Conv2d(1, 1, 1)(torch.rand(4, 1, 9, 9)))

    assert "got 98" in note_on(step)


def test_an_argument_that_holds_itself():
    model, root = Preparing(torch.relu), {"children": []}
    root["children"].append({"parent": root})
    with explain():
        assert model(torch.rand(1, 1, 8, 8), root).shape == (1, 10)
    assert "crop to 1,1,8,8" in note_on(lambda: model(torch.rand(1, 1, 9, 9), root))


def test_the_hooks_of_the_user_keep_nothing_from_the_check():
    model, seen = small_net(), []
    model[0].register_forward_hook(lambda module, args, out: seen.append(out))
    assert "got 98" in note_on(lambda: model(torch.rand(4, 1, 9, 9)))
    assert len(seen) == 1


def test_a_model_that_only_its_output_is_left_of():
    def step():
        F.cross_entropy(Trainer()(torch.rand(2, 1, 14, 14)), torch.zeros(2).long())

    assert "a batch of 2 comes out as 8" in note_on(step)


def test_a_deleted_model_is_freed():
    with explain():
        model = small_net()
        model(torch.rand(4, 1, 8, 8))
        alive = weakref.ref(model)
        del model
        gc.collect()
        assert alive() is None


@pytest.mark.parametrize("how", ["job/__main__.py", "-m job", "job"])
def test_run_sets_up_main_as_python_does(tmp_path, how):
    (tmp_path / "job").mkdir()
    (tmp_path / "job" / "__main__.py").write_text(
        "import atexit, pickle, sys\n"
        "class Saved: pass\n"
        "atexit.register(lambda: print(pickle.dumps(Saved())))\n"
        "print(__file__, __package__, sys.argv, sys.path[0])\n"
    )
    plain, ours = (
        subprocess.check_output([sys.executable, *start, *how.split()], cwd=tmp_path, text=True)
        for start in ([], ["-m", "sizesolver", "run"])
    )
    assert ours == plain
