"""What reaches stdout, and how the program ends."""

import io
import json
import os
import subprocess
import sys
from collections import OrderedDict
from pathlib import Path

import pytest
from click.testing import CliRunner
from torch import nn

from sizesolver import InputError, check, design, solve, summary
from sizesolver.cli import main
from sizesolver.report.pieces import Report
from sizesolver.report.terminal import show

NOISY = """
import atexit, ctypes, os, sys
os.system("echo child")
atexit.register(print, "hook")
def forward(x):
    ctypes.CDLL(None).puts(b"buffered")
    print("original", file=sys.__stdout__)
    return x
"""

posix = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's devices and C library")


def program(*arguments, stdout=subprocess.PIPE):
    command = [sys.executable, "-m", "sizesolver", *arguments]
    return subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, text=True, check=False)


@posix
def test_json_is_alone_on_stdout(tmp_path):
    (tmp_path / "net.py").write_text(NOISY)
    done = program("solve", f"{tmp_path}/net.py:forward", "-i", "1,L", "--json")
    assert json.loads(done.stdout)["exact"]
    assert {"child", "hook", "buffered", "original"} <= set(done.stderr.split())


@pytest.mark.parametrize(
    ("arguments", "command", "cause"),
    [
        ("solve lenet --flatten 0 --json", "solve", "--flatten"),
        ("check --json", "check", "MODEL"),
        ("summary lenet --json --deep", "summary", "--deep"),
        ("design lenet --json --receptive-field x", "design", "x"),
        ("design lenet --json --seconds nan", "design", "seconds"),
        ("solve lenet --json --seconds nan", "solve", "seconds"),
        ("slove lenet --json", None, "slove"),
    ],
)
def test_bad_usage_gives_json(arguments, command, cause):
    result = CliRunner().invoke(main, arguments.split())
    data = json.loads(result.stdout)
    assert (result.exit_code, data["version"], data["command"]) == (2, 1, command)
    assert cause in data["error"]
    assert cause in result.stderr


@posix
@pytest.mark.parametrize("arguments", [["solve", "lenet"], ["--help"]])
def test_a_full_disk_is_an_error(arguments):
    with Path("/dev/full").open("w") as full:
        done = program(*arguments, stdout=full)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "No space left" in done.stderr


@posix
def test_a_closed_pipe_is_not_the_answer_no():
    reading, writing = os.pipe()
    os.close(reading)
    done = program("solve", "lenet", stdout=writing)
    os.close(writing)
    assert (done.returncode, done.stderr) == (0, "")


def test_what_an_encoding_lacks_is_escaped():
    stream = io.TextIOWrapper(io.BytesIO(), encoding="cp1252", newline="")
    show(Report(["é 展"]), stream)
    assert stream.buffer.getvalue() == b"\xe9 \\u5c55\n"


@pytest.mark.parametrize("handler", ["raise", "pass", "raise ValueError"])
def test_an_interrupt_exits_with_130(tmp_path, handler):
    (tmp_path / "net.py").write_text(
        "import signal\ndef forward(x):\n    try:\n        signal.raise_signal(signal.SIGINT)\n"
        f"    except BaseException:\n        {handler}\n    return x\n"
    )
    result = CliRunner().invoke(main, ["check", f"{tmp_path}/net.py:forward", "-i", "1,4"])
    assert (result.exit_code, result.stdout) == (130, "")


def is_text(report):
    return all(line.isprintable() and not line.startswith("forged") for line in report.split("\n"))


def test_control_characters_in_names_stay_text():
    name = "\x1b[31m\x9b\u202e\r\nforged"
    layers = {name: nn.Conv2d(1, 2, 3), "flat": nn.Flatten(), name + "2": nn.Linear(8, 2)}
    model = nn.Sequential(OrderedDict(layers))
    answer = solve(model)
    others = check(model, "1,1,5,5"), summary(model, "1,1,5,5"), design(model, "1,1,5,5", limit=1)
    for result in (answer, *others):
        assert "forged" in str(result)
        assert is_text(str(result))
        assert is_text(result._repr_html_())
    assert is_text(str(others[-1][0]))
    assert is_text(answer.steps._repr_html_())
    assert is_text(answer.plot(layer=name).axes[0].get_ylabel())


def test_control_characters_in_files_and_messages_stay_text(tmp_path):
    file = tmp_path / "a\x1b.py"
    file.write_text("def forward(x):\n    assert x.shape[1] > 4, 'a\x1b\\nforged'  # \x07\n")
    for result in (solve(f"{file}:forward", "1,L"), check(f"{file}:forward", "1,2")):
        assert is_text(str(result))
        assert is_text(result._repr_html_())
    file.write_text("raise ValueError('\x1b\\nforged')")
    with pytest.raises(InputError) as raised:
        solve(file)
    assert is_text(str(raised.value))
