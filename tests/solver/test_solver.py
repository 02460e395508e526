import itertools
import signal
import threading

import pytest
from formulas import conditions, run, symbolic
from hypothesis import given, settings
from hypothesis import strategies as st

from sizesolver.algebra.expr import Symbol
from sizesolver.algebra.logic import all_of, divides, eq, negate
from sizesolver.algebra.normal import normalise
from sizesolver.sets.line import Line
from sizesolver.sets.region import Region
from sizesolver.solver import search, smt
from sizesolver.solver.lemmas import follows_from_bounds
from sizesolver.solver.size_set import SizeSet
from sizesolver.solver.solver import Solver

H, W = Symbol("H"), Symbol("W")


def solved(condition, names=("H",)):
    solver = Solver()
    region = solver.restrict(Region.box(names, {}), condition)
    solver.prove()
    return SizeSet(region)


@settings(max_examples=250)
@given(conditions(["H"], products=True))
def test_one_name_agrees_with_brute_force(program):
    found = solved(symbolic(program))
    for size in [*range(1, 130), *range(10**6, 10**6 + 30)]:
        assert (size in found) == run(program, {"H": size})


@settings(max_examples=120)
@given(conditions(["H", "W"], products=True))
def test_two_names_agree_with_brute_force(program):
    found = solved(symbolic(program), ("H", "W"))
    for h, w in itertools.product([*range(1, 15), 1001], repeat=2):
        assert ((h, w) in found) == run(program, {"H": h, "W": w})


@pytest.mark.parametrize(
    ("condition", "text"),
    [
        (divides(2880, 200 * (H - 8) ** 2), "12k + 8, from 8"),
        (divides(2**20, H), "multiples of 1048576"),
        (H // 320 >= 31_250, "10000000 or more"),
        (eq(H * H + 3 * H, 40), "5"),
        (eq(49 * (H // 7) ** 2, H * H), "multiples of 7"),
        (eq(-(-H // -(-H // 4)), 4), "4, 7..8, and 10 or more"),
    ],
)
def test_closed_forms(condition, text):
    assert str(solved(condition)) == text


def test_a_quotient_of_two_names_stays_one_relation():
    sizes = solved(all_of(divides(W, 800 * H), H <= 40, W <= 40), ("H", "W"))
    assert [(2, 25) in sizes, (2, 27) in sizes] == [True, False]
    assert len(sizes.region.cases) <= 2


def test_products_split_by_axis():
    names = ("H", "W")
    assert not solved(eq(49 * (H // 7) * (W // 7), H * W), names).region.related
    assert set(solved(eq(H * W, 6), names)) == {(1, 6), (2, 3), (3, 2), (6, 1)}


@pytest.mark.parametrize("by_residue", [False, True])
def test_both_encodings_tell_right_from_wrong(by_residue):
    everything, condition = Region.box(("H",), {}), eq((H + 3) // 4, 8 * ((H + 31) // 32))
    right = Solver().restrict(everything, condition)
    verdicts = [
        smt._refute(smt.Lemma(everything, condition, claim), 5000, by_residue=by_residue)
        for claim in (right, right | Region.at(("H",), [10**9 + 1]))
    ]
    assert verdicts == ["unsat", "sat"]


@settings(max_examples=200)
@given(conditions(["H"]), st.integers(1, 70) | st.just(10**9 + 1))
def test_bounds_confirm_only_what_z3_does(program, size):
    solver = Solver()
    solver.restrict(Region.box(("H",), {}), symbolic(program))
    for lemma in solver.lemmas:
        assert smt._refute(lemma, 5000, by_residue=True) == "unsat"
        point = Region.at(("H",), [size]) & lemma.before
        off_by_one = lemma._replace(after=(lemma.after | point) - (lemma.after & point))
        assert not point or not follows_from_bounds(off_by_one)


@pytest.mark.parametrize(
    "condition",
    [H // 4 >= 3, eq((H + 2) // 4, 8), divides(16, H), eq((H + 3) // 4, 8 * ((H + 31) // 32))],
)
def test_bounds_confirm_the_usual_steps(condition):
    solver = Solver()
    solver.restrict(Region.box(("H",), {}), condition)
    assert list(map(follows_from_bounds, solver.lemmas)) == [True]


def test_ctrl_c_gets_out_of_z3():
    script = smt.Script("xyz")
    cubes = "(= (+ (* v0 v0 v0) (* v1 v1 v1)) (* v2 v2 v2))"
    threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        script.ask(f"(assert (and (> v0 0) (> v1 0) (> v2 0) {cubes}))(check-sat)", 60_000)


def test_z3_catches_a_wrong_closed_form():
    everything = Region.box(("H",), {})
    wrong = Region.box(("H",), {"H": Line.between(30, 34)})
    with pytest.raises(smt.Unproved, match="contradicts"):
        smt.prove([smt.Lemma(everything, eq((H + 2) // 4, 8), wrong)])


@settings(max_examples=40)
@given(conditions(["H", "W"], products=True), st.tuples(st.integers(1, 9), st.integers(1, 9)))
def test_queries_on_two_names_agree_with_brute_force(program, point):
    found = solved(all_of(symbolic(program), H <= 9, W <= 9), ("H", "W"))
    grid = itertools.product(range(1, 10), repeat=2)
    members = [(h, w) for h, w in grid if run(program, {"H": h, "W": w})]
    assert list(found) == members
    assert (found.min, found.max) == (min(members, default=None), max(members, default=None))
    above = [m for m in members if m[0] >= point[0] and m[1] >= point[1]]
    below = [m for m in members if m[0] <= point[0] and m[1] <= point[1]]
    assert found.above(point) == min(above, key=lambda m: (sum(m), m), default=None)
    assert found.below(point) == max(below, key=lambda m: (sum(m), m), default=None)


def test_relations_that_clash_only_on_multiples_have_no_member():
    eights = Solver().restrict(
        Region.box(("H", "W"), {}), all_of(divides(8, H), divides(8, W), W >= 24)
    )
    whole = eq(H * W, 8 * (W // 8) * (W // 4) * (H // (W // 4)))
    halved = eq((H // 2) * (W // 2), 4 * (W // 8) ** 2 * ((H // 2) // (W // 8)))
    region = eights.subject_to(normalise(whole))
    assert search.member(region.subject_to(normalise(negate(halved)))) is None
    assert search.member(region.subject_to(normalise(halved))) is not None


@settings(max_examples=60)
@given(conditions(["H"], products=False), st.integers(1, 12), st.integers(0, 11))
def test_a_line_goes_in_its_steps(program, step, start):
    condition = all_of(symbolic(program), divides(step, H + start))
    line = Solver().restrict(Region.box(("H",), {}), condition).axis("H")
    assert len({size % line.step for size in itertools.islice(line, 200)}) <= 1
