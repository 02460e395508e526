"""Results in a notebook and on a terminal."""

import re
from collections import OrderedDict
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner
from matplotlib.mathtext import MathTextParser
from torch import nn

from sizesolver import Budget, check, design, solve, summary
from sizesolver.cli import main
from sizesolver.report.latex import latex
from sizesolver.report.terminal import show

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
        ("floor((H + 2)/4) - 2 = 6", r"\left\lfloor \frac{H + 2}{4} \right\rfloor - 2 = 6"),
        ("16*(H - 8)**2 >= W", r"16\,\left(H - 8\right)^{2} \ge W"),
        ("H - (W - 1) != 0", r"H - \left(W - 1\right) \ne 0"),
        ("(H + 1) % 2 <= max_len", r"\left(H + 1\right) \bmod 2 \le \mathit{max\_len}"),
        ("2*(H % 3)", r"2\,\left(H \bmod 3\right)"),
        ("H % 3 + 1", r"\left(H \bmod 3\right) + 1"),
        ("Max(H, 2)*3", r"\operatorname{max}\left(H, 2\right) \cdot 3"),
        ("no size fits", None),
        ("'<b>'", None),
    ],
)
def test_latex(formula, expected):
    assert latex(formula) == expected


def test_an_answer():
    answer = solve("lenet", "1,1,H,W", verify=False)
    assert ["18..21", "54..57"] in rows(answer)
    assert ["18..21", "54..57"] in rows(answer.sizes)
    condition, place = rows(answer)[-1]
    assert (condition[-7:], place[:3]) == (" = 576$", "fc1")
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
    assert "torch.cat" in words(page(diagnosis).find("pre"))
    assert words(page(check("lenet", "1,1,32,32"))).startswith("ok")


def test_a_summary():
    assert ["conv1", "Conv2d", "[1, 6, 30, 30]", "60"] in [
        row[:4] for row in rows(summary("lenet", "1,1,32,32"))
    ]
    assert rows(summary("Conv1d(1,2,3)", "1,1,L"))[-1][2] == r"$\left[1,\; 2,\; L - 2\right]$"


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
def test_colour_changes_no_text(capsys):
    text = f"{solve('lenet')}\nnote     {AWKWARD} :smile:"
    show(text)
    coloured = capsys.readouterr().out
    assert COLOUR.search(coloured)
    assert COLOUR.sub("", coloured) == text + "\n"


@pytest.mark.usefixtures("terminal")
@pytest.mark.parametrize("env", [{"NO_COLOR": "1"}, {"FORCE_COLOR": None}])
def test_plain_in_a_pipe_or_on_request(env):
    run = CliRunner().invoke(main, ["solve", "lenet"], env=env, color=True)
    assert run.stdout == f"{solve('lenet')}\n"
