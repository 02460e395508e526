"""Work on vast sets and models is quick, or stops when its time is up."""

import itertools
import math

import pytest
import torch

from sizesolver import Budget, SizeSet, UndecidedError, check, design, load, solve

NO_TIME = 1e-9


def answer_where(*where, shape="1,1,H,W"):
    return solve("ReLU()", shape, where=where, verify=False)


@pytest.mark.parametrize(
    "where",
    [
        "H*W <= 900",
        "H*W == 720",
        "(H + W) % 7 == 3",
        "H*W <= 500 or W == 2*H or H > W + 30",
        "H*H + W*W < 4000 and H % 3 == 1",
        "H % W == 2",
        "3*H >= 2*W + 5 and H*W <= 2500 and W % 4 == 1",
        "(H // 8 - 3) * W >= 60",
        "3*H == 2*W + 1",
        "H*W % 5 == 1 and H != W",
    ],
)
def test_counting_and_listing_agree_with_python(where):
    sizes = answer_where(where, "H <= 90", "W <= 70").sizes
    points = itertools.product(range(1, 91), range(1, 71))
    expected = [(h, w) for h, w in points if eval(where, {"H": h, "W": w})]
    assert len(sizes) == len(expected)
    assert list(sizes) == expected


def test_counting_with_three_names():
    sizes = answer_where("H*W <= 300", "N <= 5", "N + H < 40", shape="N,1,H,W").sizes
    assert len(sizes) == sum(300 // h for n in range(1, 6) for h in range(1, 40 - n))


def test_counting_millions():
    area = 512 * 512
    assert len(answer_where(f"H*W <= {area}").sizes) == sum(area // h for h in range(1, area + 1))


def test_iteration_leaps_over_empty_rows():
    sizes = answer_where("H == 1000000*W", "H <= 3000000").sizes
    assert list(sizes) == [(10**6 * w, w) for w in (1, 2, 3)]


def test_counting_and_iterating_stop_in_time():
    sizes = SizeSet(answer_where("H == 1000*W", "H <= 10**9").sizes.region, seconds=NO_TIME)
    with pytest.raises(UndecidedError, match="counting"):
        len(sizes - {(1, 1)})
    with pytest.raises(UndecidedError, match="next size"):
        list(itertools.islice(sizes, 3))


@pytest.mark.parametrize("more", ["H % 3 == 1", "H < W"])
def test_a_plot_of_a_vast_set_shows_its_start(more):
    (axes,) = answer_where("H <= 10**9", "W <= 10**9", more).plot().axes
    assert axes.get_ylim()[1] < 100
    assert axes.collections[0].get_paths()


def test_a_repair_stops_in_time():
    with pytest.raises(UndecidedError, match="time ran out"):
        design("lenet", "1,1,28,28", budget=Budget(seconds=NO_TIME))


def test_a_repair_skips_a_search_among_too_many_settings():
    model = load("[Conv2d(1,1,3,padding=1)]*700, Flatten(), Linear(100,2)")
    designs = design(model, "1,1,11,11", limit=1, budget=Budget(seconds=math.inf))
    assert designs[0].build()(torch.rand(1, 1, 11, 11)).shape == (1, 2)
    assert "2,100 settings" in designs.obstacle


def test_there_may_be_no_time_limit():
    budget = Budget(seconds=math.inf)
    assert check("lenet", "1,1,28,28", budget=budget).repair
    assert design("Conv1d(1,1,k), Linear(5,1)", "1,1,9", budget=budget)[0] == {"k": 5}
    assert len(solve("lenet", budget=budget).sizes) == 4


def test_an_endless_loop_on_one_line_keeps_to_the_budget():
    names = {}
    exec(compile("def forward(x):\n    while True: pass", "<model>", "exec"), names)
    with pytest.raises(UndecidedError):
        solve(names["forward"], "L", budget=Budget(seconds=0.05))
