"""Results in a notebook and on a terminal."""

import math
import operator
import re
import subprocess
import sys
from collections import OrderedDict
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner
from matplotlib.mathtext import MathTextParser
from rich.console import Console
from torch import nn

from sizesolver import Budget, check, design, solve, summary
from sizesolver.algebra.expr import Computed, Symbol
from sizesolver.algebra.logic import all_of, any_of, either, eq, ne
from sizesolver.algebra.printing import latex
from sizesolver.cli import main

H, W = Symbol("H"), Symbol("W")
AWKWARD = "<b>$x$ \\(y\\) & [red]z</b>"
COLOUR = re.compile(r"\x1b\[[\d;]*m")


def page(result):
    return ElementTree.fromstring(result._repr_html_())


def words(element):
    return "".join(element.itertext())


def rows(result):
    return [[words(cell) for cell in row] for row in page(result).iter("tr")]


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        (eq((H + 2) // 4 - 2, 6), r"\left\lfloor \frac{H + 2}{4} \right\rfloor - 2 = 6"),
        (16 * (H - 8) ** 2 >= W, r"16 \cdot \left(H - 8\right)^{2} \ge W"),
        (ne(H - (W - 1), 0), r"H + 1 - W \ne 0"),
        (Symbol("max_len") <= 7, r"\mathit{max\_len} \le 7"),
        ((H + 1) % 2, r"\left(H + 1\right) \bmod 2"),
        (3 * either(H >= 2, H, 2), r"3 \cdot \operatorname{Max}\left(H, 2\right)"),
        (Computed((math.isqrt, H), 1, math.inf), r"\left\lfloor \sqrt{H} \right\rfloor"),
        (Computed((operator.pow, H + 1, 12), 1, math.inf), r"\left(\left(H + 1\right)^{12}\right)"),
        (
            any_of(eq(H, 1), all_of(H >= 3, W >= 4)),
            r"H = 1 \;\text{ or }\; \left(H \ge 3 \;\text{ and }\; W \ge 4\right)",
        ),
    ],
)
def test_latex(formula, expected):
    assert latex(formula) == expected


def test_an_answer():
    answer = solve("lenet", "1,1,H,W", verify=False)
    assert ["18..21", "54..57"] in rows(answer)
    assert ["18..21", "54..57"] in rows(answer.sizes)
    condition = re.findall(r"(\$[^$]* = 576\$) +at fc1", words(page(answer)))[-1]
    assert MathTextParser("path").parse(condition).width > 0
    assert "proved for all H, W" in words(page(answer))


def test_what_is_not_proved_says_so():
    answer = solve(lambda x: list(x[0, 0]), "1,1,L", budget=Budget(up_to=8))
    assert "not proved" in words(page(answer))
    assert "checked up to 8" in words(page(answer.sizes))


def test_steps():
    table = rows(solve("lenet").steps)
    assert ["conv1", "$H - 2$"] in table
    assert ["before pool1", "28..31"] in table


def test_a_diagnosis():
    diagnosis = check("unet", "1,3,100,100")
    assert ["pool", "max_pool2d", "25", "12"] in [row[:4] for row in rows(diagnosis)]
    assert "F.pad(x, (0, 12, 0, 12))" in map(words, page(diagnosis).iter("code"))
    assert r"this op needs $H \bmod 16 \le 3$" in words(page(diagnosis))
    assert "torch.cat" in words(page(diagnosis).find("pre"))
    assert words(page(check("lenet", "1,1,32,32"))).startswith("ok")


def test_a_summary():
    assert ["conv1", "Conv2d", "[1, 6, 30, 30]", "60"] in [
        row[:4] for row in rows(summary("lenet", "1,1,32,32"))
    ]
    assert rows(summary("Conv1d(1,2,3)", "1,1,L"))[-1][2] == "[1, 2, $L - 2$]"


def test_designs():
    assert rows(design("Flatten(), Linear(n, 2)", "1,3,4"))[1][:2] == ["1", "n = 12"]
    impossible = design("Conv1d(1,1,2,padding=p)", "1,1,8", same_size=True)
    assert "conflict" in words(page(impossible))


@pytest.mark.parametrize(
    "result",
    [
        lambda model: solve(model, "1,1,L"),
        lambda model: solve(model, "1,1,L").steps,
        lambda model: check(model, "1,1,2"),
        lambda model: summary(model, "1,1,L"),
        lambda model: design(model, "1,1,2"),
    ],
)
def test_the_users_text_stays_text(result):
    root = page(result(nn.Sequential(OrderedDict([(AWKWARD, nn.Conv1d(1, 1, 3))]))))
    assert AWKWARD in words(root)
    assert root.find(".//b") is None
    assert not any("$x$" in text or "\\(" in text for text in root.itertext())
    assert not any(re.search(r"color:(?!inherit)", e.get("style", "")) for e in root.iter())


@pytest.fixture
def terminal(monkeypatch):
    for name, value in {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": "30"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("NO_COLOR", raising=False)


@pytest.mark.usefixtures("terminal")
@pytest.mark.parametrize(
    "command", ["solve --steps", "check -i 1,1,2", "summary", "design -i 1,1,2"]
)
def test_colour_changes_no_text(command, tmp_path):
    layers = {AWKWARD + " :smile: \x1b[1m": "LAYER"}
    source = f"def net(): return nn.Sequential(OrderedDict({layers}))"
    imports = "from collections import OrderedDict\nfrom torch import nn\n"
    (tmp_path / "net.py").write_text(imports + source.replace("'LAYER'", "nn.Conv1d(1, 1, 3)"))
    arguments = [*command.split(), f"{tmp_path}/net.py:net"]
    coloured = CliRunner().invoke(main, arguments, color=True).stdout
    plain = CliRunner().invoke(main, arguments, env={"NO_COLOR": "1"}).stdout
    assert COLOUR.search(coloured)
    assert AWKWARD in plain
    assert COLOUR.sub("", coloured) == plain


def test_rich_prints_the_same_text():
    result, console = summary("lenet", "1,1,32,32"), Console(width=200, color_system=None)
    with console.capture() as captured:
        console.print(result)
    assert captured.get() == f"{result}\n"


def test_wide_characters_keep_the_columns_level():
    model = nn.Sequential(OrderedDict([("展开", nn.ReLU()), ("abcd", nn.ReLU())]))
    assert "\n展开   ReLU  [1, 3]  1      1\nabcd   ReLU  [1, 3]" in str(
        summary(model, "1,3", cost=False)
    )


def test_showing_draws_no_random_number():
    code = """
import random
from sizesolver.engine import progress
from sizesolver.report.pieces import Report, Table
from sizesolver.report.text import as_text
state, progress._QUIET_SECONDS = random.getstate(), 0
as_text(Report([Table(["a"], [["b"]])]))
print(list(progress.with_progress("ab", "slow")), random.getstate() == state)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "['a', 'b'] True\n"


@pytest.mark.usefixtures("terminal")
@pytest.mark.parametrize("env", [{"NO_COLOR": "1"}, {"FORCE_COLOR": None}])
def test_plain_in_a_pipe_or_on_request(env):
    run = CliRunner().invoke(main, ["solve", "lenet"], env=env, color=True)
    assert run.stdout == f"{solve('lenet')}\n"
