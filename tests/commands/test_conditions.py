"""An answer as a formula, fractions in `where`, and the nearest values to an equation."""

import itertools
import re
from fractions import Fraction

import pytest
import sympy
import torch
import z3
from click.testing import CliRunner
from torch.nn import functional as F

from sizesolver import Budget, UndecidedError, solve
from sizesolver.cli import main


def two_paths(x):
    if x.shape[2] % 2:
        return F.max_pool1d(x, 9)
    return x.view(-1, 4)


def divides_by_a_size(x):
    pooled = F.max_pool1d(x, 5)
    return torch.zeros(x.shape[2] // pooled.shape[2]).view(5)


def raises_for_a_loop(x):
    return torch.stack([x[..., n] + x[..., n + 1] for n in range(0, x.shape[2], 2)])


def inexact_scale(x):
    return F.interpolate(x, scale_factor=0.7)


QUESTIONS = [
    (("lenet", "1,1,H,W"), {}),
    (("lenet",), {"flatten": 400}),
    (("lenet",), {"flatten": 500}),
    (("unet", "1,3,H,W"), {"where": "W / H <= 1.5"}),
    (("fixed-view", "10,1,H,H"), {}),
    (("ReLU()", "1,L"), {}),
    *(((f, "1,1,L"), {}) for f in (two_paths, divides_by_a_size, raises_for_a_loop, inexact_scale)),
]


@pytest.mark.parametrize(("call", "options"), QUESTIONS)
def test_each_formula_holds_exactly_at_the_sizes(call, options):
    answer = solve(*call, verify=False, **options)
    in_sympy, in_z3 = answer.to_sympy(), answer.to_z3()
    sizes = range(1, 50) if len(answer.names) == 1 else (3, 16, 18, 32, 33, 48, 54)
    for point in itertools.product(sizes, repeat=len(answer.names)):
        values = dict(zip(answer.names, point, strict=True))
        numbers = [(z3.Int(name), z3.IntVal(size)) for name, size in values.items()]
        by_sympy = in_sympy.subs({s: values[s.name] for s in in_sympy.free_symbols})
        by_z3 = z3.is_true(z3.simplify(z3.substitute(in_z3, *numbers)))
        assert bool(by_sympy) == by_z3 == (point in answer.sizes), values


def test_the_formula_is_the_models_own():
    (height,) = (conditions := solve("lenet").to_sympy()).free_symbols
    assert conditions.has(sympy.Eq(16 * (sympy.floor((height + 2) / 4) - 2) ** 2, 576))


def verdict_of(script):
    solver = z3.Solver()
    solver.from_string(script)
    return solver.check()


@pytest.mark.parametrize("call", [("unet", "1,3,H,W"), ("audio",), (two_paths, "1,1,div")])
def test_a_solver_confirms_the_script(call):
    script = solve(*call, verify=False).to_smt2()
    assert verdict_of(script) == z3.unsat
    assert verdict_of(script.replace("closed-form))", "true))")) == z3.sat


def test_the_script_is_all_that_the_command_prints():
    result = CliRunner().invoke(main, ["solve", "unet", "--smt2"])
    assert (result.exit_code, result.stdout) == (0, solve("unet").to_smt2())


@pytest.mark.parametrize("form", ["to_sympy", "to_z3", "to_smt2"])
def test_there_is_no_formula_without_a_proof(form):
    answer = solve(lambda x: x.numpy(), "L", budget=Budget(up_to=4))
    with pytest.raises(UndecidedError, match="without a proof"):
        getattr(answer, form)()


@pytest.mark.parametrize(
    "condition",
    [
        "0.5 <= W/H <= 2",
        "H * 0.1 == 0.3",
        "H / (W - 4) < -1.5",
        "H / 2.5 // 1 == W % 1.5 + 2",
        "max(H / 3, W / 4, 1.25) - abs(1 / 2 - H / W) > 1",
        "(H / 2) ** 2 in (2.25, 16)",
    ],
)
def test_where_divides_exactly(condition):
    sizes = solve("ReLU()", "H,W", where=[condition, "H <= 12", "W <= 12"], verify=False).sizes
    exact = re.sub(r"\d+\.\d+|\b1(?= /)", r"F('\g<0>')", condition)

    def holds(height, width):
        try:
            return eval(exact, {"F": Fraction, "H": Fraction(height), "W": Fraction(width)})
        except ZeroDivisionError:
            return False

    expected = {point for point in itertools.product(range(1, 13), repeat=2) if holds(*point)}
    assert expected
    assert sizes == expected


def test_an_equation_that_cannot_be_met_gives_its_neighbours():
    answer = solve("ConvTranspose1d(1,1,256,256)", "1,1,T", where="output.shape[2] == 16000")
    assert answer.nearest_values == {"output.shape[2] == 16000": {15872: {62}, 16128: {63}}}
    assert "output.shape[2] cannot be 16,000; 15,872 and 16,128 can be had" in str(answer)
    assert [row["value"] for row in answer.to_dict()["nearest_values"]] == [15872, 16128]


def test_the_neighbours_meet_the_other_conditions():
    answer = solve("unet", where=["H == 100", "H % 3 == 0"])
    assert list(answer.nearest_values["H == 100"]) == [96, 144]


@pytest.mark.parametrize("where", ["H == 1 or W/(H-1) > 2", "not (H > 2 and W//(H-2) > 1)"])
def test_a_division_that_is_not_reached_may_be_by_zero(where):
    sizes = solve("Conv2d(1,1,1)", "1,1,H,W", where=where, verify=False).sizes
    for height in range(1, 6):
        for width in range(1, 9):
            assert ((height, width) in sizes) == eval(where, {"H": height, "W": width})


def test_an_equation_in_brackets_is_named_without_them():
    answer = solve("ConvTranspose1d(1,1,4,4)", "1,1,L", where="(output.shape[2] == 10)")
    assert " output.shape[2] cannot be 10; 8 and 12" in str(answer)
