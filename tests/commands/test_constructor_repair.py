"""Naming the constructor argument that ties a model to a size."""

import copy
import random
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn

from sizesolver.commands.design.constructor_repair import constructor_repair
from sizesolver.frontends.python.subject import Subject


class Patches(nn.Module):
    def __init__(self, channels=3, side=32, patch=8, width=4):
        super().__init__()
        self.side, self.patch = side, patch
        self.embed = nn.Conv2d(channels, width, patch, patch)
        self.places = nn.Parameter(torch.randn(width, (side // patch) ** 2))

    def forward(self, x):
        return self.embed(x).flatten(2) + self.places


class Spectral(nn.Module):
    def __init__(self, modes=32):
        super().__init__()
        self.weight = nn.Parameter(torch.rand(modes, modes))

    def forward(self, x):
        rows, columns = self.weight.shape
        return torch.fft.rfft2(x)[..., :rows, :columns] * self.weight


@dataclass(frozen=True)
class Config:
    width: int = 8
    longest: int = 64


class Tagger(nn.Module):
    def __init__(self, config, blocks):
        super().__init__()
        self.config = config
        self.places = nn.Embedding(config.longest, config.width)
        self.body = nn.Sequential(*(nn.Linear(config.width, config.width) for _ in range(blocks)))

    def forward(self, x):
        return self.body(x + self.places(torch.arange(x.shape[1])))


def advice(model, *shapes, seconds=60):
    return constructor_repair(Subject(model, shapes), seconds)


@pytest.mark.parametrize(
    ("model", "shape", "change", "mended"),
    [
        (Patches(), (1, 3, 48, 48), "side=48 (was 32): reshapes places", Patches(side=48)),
        (Patches(side=64), (1, 3, 32, 32), "side=32 (was 64): reshapes places", Patches()),
        (Patches(), (1, 1, 32, 32), "channels=1 (was 3): reshapes embed.weight", Patches(1)),
        (Spectral(), (2, 1, 16, 16), "modes=9 (was 32): reshapes weight", Spectral(9)),
        (
            Tagger(Config(), 3),
            (1, 100, 8),
            "config.longest=100 (was 64): reshapes places.weight",
            Tagger(Config(longest=100), 3),
        ),
    ],
)
def test_the_value_is_one_that_torch_runs(model, shape, change, mended):
    with pytest.raises((RuntimeError, IndexError)):
        model(torch.zeros(shape))
    assert advice(model, shape) == f"build the model with {change}"
    mended(torch.zeros(shape))


def test_no_value_is_named_if_none_works():
    assert advice(Patches(), "1,3,40,56") is None
    assert advice(Patches(), "1,3,32,32") is None
    assert advice(Patches(), "1,3,48,48", seconds=1e-9) is None


def test_a_model_that_cannot_be_built_again_gets_no_advice():
    edited = Patches()
    edited.embed.stride = (4, 4)
    assert advice(edited, "1,3,48,48") is None
    assert advice(Patches(width=6), "1,3,48,48") is None  # no attribute keeps the width


def test_model_text_gives_the_arguments_and_its_file_runs_once(tmp_path, capsys):
    file = tmp_path / "net.py"
    file.write_text(
        "from torch import nn\n"
        "print('loaded')\n"
        "def make(length, width=2):\n"
        "    return nn.Sequential(nn.Flatten(), nn.Linear(3 * length, width))\n"
    )
    found = advice(f"{file}:make(20, width=5)", "1,3,50")
    assert found == "build the model with length=50 (was 20): reshapes 1.weight"
    assert capsys.readouterr().err.count("loaded") == 1


def test_an_argument_that_a_factory_hands_on(tmp_path):
    file = tmp_path / "net.py"
    file.write_text(
        "from torch import nn\n"
        "class Net(nn.Sequential):\n"
        "    def __init__(self, side):\n"
        "        super().__init__(nn.Flatten(), nn.Linear(side * side, 2))\n"
        "def small(**options):\n"
        "    return Net(**{'side': 28} | options)\n"
    )
    assert "side=32 (was 28)" in advice(f"{file}:small", "1,1,32,32")


def test_a_large_model_is_built_without_weights():
    models = pytest.importorskip("torchvision.models")
    with torch.device("meta"):
        model = models.VisionTransformer(64, 32, 2, 2, 512, 512).eval()
    assert "image_size=96 (was 64): reshapes encoder.pos_embedding" in advice(model, "1,3,96,96")


def test_the_caller_is_left_alone(capsys):
    shared = nn.Linear(2, 2)

    class Meddling(Patches):
        def __init__(self, side=32):
            super().__init__(side=side)
            print(random.random(), np.random.rand())
            nn.init.normal_(shared.weight)
            shared.bias = nn.Parameter(torch.randn(2))
            self.shared = shared

    def states():
        numpy_state = np.random.get_state()
        return (
            random.getstate(),
            numpy_state[1].tolist(),
            numpy_state[2],
            torch.get_rng_state().tolist(),
        )

    model = Meddling()
    weights, before, _ = copy.deepcopy(model.state_dict()), states(), capsys.readouterr()
    advice(model, "1,3,48,48")
    assert states() == before
    assert all(torch.equal(weight, weights[name]) for name, weight in model.state_dict().items())
    assert not capsys.readouterr().out


@pytest.mark.parametrize(
    "write",
    [
        lambda file: file.write_text("started"),
        lambda file: torch.save(torch.zeros(1), file),
        lambda file: file.unlink(),
        lambda file: subprocess.run(
            [sys.executable, "-c", f"open({str(file)!r}, 'w')"], check=True
        ),
    ],
)
def test_a_constructor_that_reaches_outside_the_process_is_stopped(write, tmp_path):
    class Logged(Patches):
        def __init__(self, side=32):
            super().__init__(side=side)
            write(file)

    (file := tmp_path / "log").touch()
    model = Logged()
    file.write_text("a day of training")
    assert advice(model, "1,3,48,48") is None
    assert file.read_text() == "a day of training"
    torch.save(torch.ones(1), file)
    assert torch.load(file, weights_only=True) == 1


def test_what_a_constructor_counts_and_seeds_is_put_back(tmp_path):
    made, own = [], np.random.default_rng(0)

    class Counted(Patches):
        count = 0

        def __init__(self, side=32):
            super().__init__(side=side)
            tmp_path.mkdir(exist_ok=True)
            Counted.count += 1
            made.append(side)
            own.random()
            torch.manual_seed(42)

    model = Counted()
    torch.rand(3)
    state = torch.get_rng_state()
    assert "side=48" in advice(model, "1,3,48,48")
    assert (Counted.count, made) == (1, [32])
    assert own.random() == np.random.default_rng(0).random(2)[1]
    assert torch.equal(torch.get_rng_state(), state)
