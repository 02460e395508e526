import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from sizesolver.cli import main


def run(*arguments, **options):
    return CliRunner().invoke(main, arguments, catch_exceptions=False, **options)


def test_solve():
    result = run("solve", "unet")
    assert result.exit_code == 0
    assert result.stdout.startswith("H = multiples of 16   (input 1,3,H,H, assumed; eval mode)\n")


def test_json():
    data = json.loads(run("solve", "lenet", "-i", "1x1xHxH", "--json").stdout)
    assert (data["version"], data["exact"], data["count"]) == (1, True, 4)
    (piece,) = data["sizes"]["blocks"][0]["axes"]["H"]
    assert (piece["from"], piece["to"]) == (30, 33)
    assert data["validation"]["rejected"] == [[29], [34]]


def test_no_size_exits_1():
    result = run("solve", "lenet", "--flatten", "500")
    assert result.exit_code == 1
    assert "width 400 can be had, with H = 26..29" in result.stdout


def test_nothing_found_up_to_a_limit_exits_3(tmp_path):
    file = tmp_path / "net.py"
    file.write_text("def forward(x):\n    print('noise')\n    return list(x[0])[99]\n")
    result = run("solve", f"{file}:forward", "-i", "1,L", "--up-to", "20")
    assert result.exit_code == 3
    assert result.stdout.startswith("no size tried works")
    assert "noise" in result.stderr
    assert "noise" not in result.stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing.py"], "missing.py"),
        (["Conv2D(1,6,3), Flaten()"], "did you mean"),
        (["lenet", "-i", "1,1,H,0"], "bad shape"),
        (["lenet", "-i", "1,1,32,32"], "no name to solve for"),
        (["lenet", "--where", "H >"], "bad condition"),
        (["lenet", "--seconds", "0"], "seconds"),
        (["unet", "--flatten", "4"], "flatten needs"),
    ],
)
def test_bad_input_gives_one_line(arguments, cause):
    result = run("solve", *arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert result.stderr.count("\n") == 1
    assert cause in result.stderr


def test_help_imports_nothing_heavy():
    code = "import sys, sizesolver.cli; print({'torch', 'sympy', 'z3', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_forward_may_import_a_sibling(tmp_path):
    (tmp_path / "late_blocks.py").write_text("def halve(x):\n    return x.view(1, 2, -1)\n")
    source = "def forward(x):\n    from {} import halve\n    return halve(x)\n"
    (tmp_path / "net.py").write_text(source.format("late_blocks"))
    assert run("solve", f"{tmp_path}/net.py:forward", "-i", "1,L").stdout.startswith("L = mult")
    (tmp_path / "net.py").write_text(source.format("no_such_blocks"))
    result = run("solve", f"{tmp_path}/net.py:forward", "-i", "1,L")
    assert (result.exit_code, "no_such_blocks" in result.stderr) == (2, True)


def test_other_arguments(tmp_path):
    file = tmp_path / "net.py"
    file.write_text(
        "def forward(batch, frames, mode):\n"
        "    assert mode == 'nearest' and batch['flag'] is False\n"
        "    return batch['audio'].view(1, frames, 4)\n"
    )
    call = ["solve", f"{file}:forward", "--arg", "mode=nearest", "--arg", "batch[flag]=false"]
    fixed = run(*call, "-i", "batch[audio]:1,L", "--arg", "frames=3")
    assert fixed.stdout.startswith("L = 12 ")
    free = run(*call, "-i", "batch[audio]:1,20", "--arg", "frames=T")
    assert free.stdout.startswith("T = 5 ")
    missing = run(*call, "-i", "batch[audio]:1,20")
    assert missing.exit_code == 2
    assert "(batch, frames, mode)" in missing.stderr
