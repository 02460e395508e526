"""Answers without a proof: which sizes are decided, and that no other passes for decided."""

import itertools
import pickle
import time
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F

from sizesolver import Budget, Fit, UndecidedError, Unknown, solve
from sizesolver.engine.ordinary import ordinary_sizes
from sizesolver.ir.call_syntax import parse_call
from sizesolver.sets.line import Line
from sizesolver.sets.region import Region
from sizesolver.sets.tried import continued, describe_tried, limit_of
from sizesolver.solver.size_set import SizeSet


def by_clips(x):
    clips = [x[:, :, first : first + 4] for first in range(0, x.shape[2], 4)]
    return torch.stack([F.pixel_unshuffle(clip, 2) for clip in clips])


def by_clips_and_strips(x):
    x = by_clips(x)
    return torch.stack([x[..., left : left + 3] for left in range(0, x.shape[-1], 3)])


def opaque(x):
    return F.pixel_unshuffle(torch.from_numpy(x.numpy()), 4)


def runs(model, *dims):
    try:
        model(torch.zeros(dims))
    except RuntimeError:
        return False
    return True


@pytest.fixture(scope="module")
def _few_small_sizes():
    """The default search, ended by its reach and not by the clock."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sizesolver.engine.engine.USUAL_LIMIT", 12)
        patch.setattr("sizesolver.engine.survey._NEAR", 256)
        yield


pytestmark = pytest.mark.usefixtures("_few_small_sizes")
PATIENT = Budget(seconds=600)


@pytest.fixture(scope="module")
def images(_few_small_sizes):
    return solve(opaque, "1,1,H,W", budget=PATIENT)


def test_a_loop_limits_only_its_own_name():
    answer = solve(by_clips, "1,1,T,H,W", budget=Budget(up_to=17))
    for size in [(t, h, w) for t in range(1, 18) for h, w in [(2, 2), (3, 40), (40, 70), (40, 71)]]:
        assert (size in answer.sizes) == runs(by_clips, 1, 1, *size)
    assert (16, 10**9, 10**12) in answer.sizes
    assert (answer.exact, answer.limit, answer.to_dict()["proved_for"]) == (False, 17, ["H", "W"])
    assert "proved for all H, W; checked only for T up to 17" in str(answer)
    with pytest.raises(UndecidedError):
        _ = (18, 2, 2) in answer.sizes


def test_a_proved_name_keeps_its_own_end():
    answer = solve(by_clips, "1,1,T,H,H", where="H <= 9", budget=Budget(up_to=17))
    assert "H = 2, 4, 6, 8 " in str(answer).splitlines()[0]


def test_a_second_loop_limits_its_name_too():
    answer = solve(by_clips_and_strips, "1,1,T,H,W", budget=Budget(up_to=12))
    for size in [(t, h, w) for t in (1, 5, 8) for h in (99, 100) for w in range(1, 13)]:
        assert (size in answer.sizes) == runs(by_clips_and_strips, 1, 1, *size)
    assert answer.to_dict()["proved_for"] == ["H"]


def test_a_name_is_not_proved_on_made_up_data():
    def model(x):
        x = by_clips(x)
        return x[x > 0.5]

    assert solve(model, "1,1,T,H,H", budget=Budget(up_to=4)).to_dict()["proved_for"] == []


@pytest.mark.parametrize(
    ("shape", "first", "count"),
    [
        ("N,3,H,W", (1, 512, 512), 4),
        ("1,3,T,H,W", (81, 512, 512), 4),
        ("1,F,3,H,W", (81, 512, 512), 4),
        ("1,3,4*T+1,8*H,8*H", (20, 64), 4),
        ("1,1,D,H,W", (128, 128, 128), 1),
        ("1,2,L", (1024,), 3),
        ("1,80,L", (1024,), 3),
        ("1,L:long", (1024,), 3),
        (Unknown("T"), (81,), 2),
    ],
)
def test_ordinary_sizes_follow_the_roles_of_the_axes(shape, first, count):
    sizes = ordinary_sizes(parse_call([shape]))
    assert (sizes[0], len(sizes)) == (first, count)


def test_only_a_waveform_is_tried_at_many_samples():
    longest = [max(ordinary_sizes(parse_call([s]))) for s in ("1,2,L", "1,80,L", "1,L:long")]
    assert longest == [(160_000,), (1024,), (1024,)]


def test_ordinary_sizes_and_their_surroundings_are_decided(images):
    for size in [(512, 512), (480, 640), (224, 224), (256, 256), (511, 514), (12, 8), (12, 9)]:
        assert (size in images.sizes) == runs(opaque, 1, 1, *size)
    lines = str(images).splitlines()
    assert lines[0].startswith("of the sizes tried, H, W = multiples of 4")
    assert "H, W up to 12, and at 224x224, 256x256, 480x640, (510..514)x(510..514);" in lines[-1]


@pytest.mark.parametrize(
    "ask",
    [
        lambda sizes: (100, 100) in sizes,
        lambda sizes: (224, 256) in sizes,
        lambda sizes: sizes.above((513, 513)),
        lambda sizes: sizes.below((511, 511)),
        lambda sizes: (100, 100) in sizes | {(100, 100)},
        lambda sizes: (sizes - {(4, 4), (8, 4), (12, 4)} & {(224, 224)}).min,
        lambda sizes: sizes == sizes.known,
        list,
    ],
)
def test_nothing_is_said_of_a_gap(images, ask):
    with pytest.raises(UndecidedError):
        ask(images.sizes)


def test_what_is_decided_is_answered(images):
    sizes = pickle.loads(pickle.dumps(images.sizes))
    assert (sizes.min, sizes.above((510, 511)), sizes.below(514)) == ((4, 4), *[(512, 512)] * 2)
    assert (sizes.limit, len(sizes.decided), len(sizes.known)) == (12, 144 + 3 + 25, 9 + 4)
    assert len(images.to_dict()["sizes"]["decided"]) == 5


def test_the_predicate_refuses_a_gap(images):
    exec(images.predicate(), scope := {})
    accepts = scope["is_valid_size"]
    assert (accepts(480, 640), accepts(511, 512)) == (True, False)
    with pytest.raises(ValueError, match="checked only"):
        accepts(480, 480)


def test_a_plot_hatches_each_gap(images):
    pytest.importorskip("matplotlib")
    (axes,) = images.plot(up_to=700).axes
    (gaps,) = [each for each in axes.collections if each.get_label() == "not checked"]
    for (height, width), is_gap in [((100, 100), True), ((480, 640), False), ((5, 5), False)]:
        assert any(path.contains_point((width, height)) for path in gaps.get_paths()) == is_gap


def test_the_search_starts_at_a_where():
    answer = solve(opaque, "1,1,H,W", where=["701 <= H <= 708", "901 <= W <= 904"], budget=PATIENT)
    assert set(answer.sizes) == {(704, 904), (708, 904)}
    assert (100, 100) not in answer.sizes
    with pytest.raises(UndecidedError):
        _ = (100, 100) in answer.runs


def test_where_all_that_was_tried_works():
    answer = solve(lambda x: x.numpy(), "1,1,H,H", where="H >= 400", budget=PATIENT)
    assert str(answer).startswith("every size tried works")


def test_fit_decides_the_size_that_it_is_called_with():
    fit = Fit(opaque, "1,1,H,W", crop=False, budget=PATIENT)
    assert fit(torch.zeros(1, 1, 101, 302)).shape == (1, 16, 26, 76)
    assert (104, 304) in fit.answer.sizes


def test_a_set_pickled_with_only_a_limit():
    sizes = SizeSet(Region.up_to(("L",), 5))
    sizes.limit = 8
    sizes = pickle.loads(pickle.dumps(sizes))
    assert (7 in sizes, str(sizes)) == (False, "of the sizes tried, 1..5 (checked up to 8)")
    with pytest.raises(UndecidedError):
        _ = 9 in sizes


def lengths(*sizes):
    return Region.box(("L",), {"L": Line.of_runs((size, size + 1) for size in sizes)})


def test_a_pattern_is_continued_only_if_every_size_tried_agrees():
    tried = lengths(*range(1, 41), 512, 1024)
    assert (limit_of(tried), describe_tried(tried)) == (40, "up to 40, and at 512, 1024")
    assert 100 in continued(lengths(*range(3, 41), 512, 1024), tried).axis("L")
    capped = lengths(*range(3, 41), 512)
    assert continued(capped, tried) == capped


def test_a_size_that_gets_as_far_as_the_obstacle_is_tried():
    answer = solve(lambda x: opaque(F.pixel_unshuffle(x, 43)), "1,1,H,H", budget=PATIENT)
    assert (512 in answer.sizes, answer.sizes.above(514)) == (False, 516)


def test_a_size_too_slow_for_every_draw_says_how_many_ran(monkeypatch):
    def model(x):
        return x[:, : int(torch.randint(1, 1000, ()))].numpy()

    ticks = itertools.count(time.monotonic(), 10)
    clock = SimpleNamespace(monotonic=ticks.__next__)
    monkeypatch.setattr("sizesolver.frontends.python.real_run.time", clock)
    answer = solve(model, "1,L", budget=Budget(seconds=600, up_to=1))
    assert "each size ran with 12 or more sets of random draws" in answer.obstacle
