import itertools
import json
import math
import pickle
import subprocess
import sys
from fractions import Fraction

import pytest
import torch
from click.testing import CliRunner
from torch import nn

from sizesolver import Budget, InputError, UndecidedError, Unknown, load, pick, solve, summary
from sizesolver.cli import main
from sizesolver.commands.pick.wishes import read_area, read_aspect, read_near
from sizesolver.engine.quantities import usable

UNET = load("unet")
VOLUME = "Conv3d(1,8,4,stride=4), InstanceNorm3d(8), ReLU(), ConvTranspose3d(8,2,4,stride=4)"


def sizes(picks):
    return [each.size for each in picks]


def tenfold(x):
    """44 bytes for each element, at sides that are multiples of 8."""
    return x.unflatten(-1, (-1, 8)).unflatten(-3, (-1, 8)).repeat(10, *[1] * (x.dim() + 1))


@pytest.mark.parametrize("where", [[], ["W == 2*H"], ["H*W <= 20000"], ["H + W >= 400", "H <= 90"]])
@pytest.mark.parametrize("near", [(100, 75), (1, 300)])
def test_near_agrees_with_trying_every_size(near, where):
    valid = solve(UNET, "1,3,H,W", where=where, verify=False).sizes
    members = [p for p in itertools.product(range(16, 800, 16), repeat=2) if p in valid]
    members.sort(key=lambda p: (math.dist(p, near), -math.prod(p), p))
    assert sizes(pick(UNET, "1,3,H,W", near=near, where=where, limit=4)) == members[:4]


@pytest.mark.parametrize("where", [[], ["W == 3*H"], ["H*W <= 5000"], ["W >= H + 100"]])
def test_memory_agrees_with_trying_every_size(where):
    where = [*where, "H <= 400", "W <= 400"]
    valid = solve(tenfold, "1,H,W", where=where, verify=False).sizes
    members = [p for p in itertools.product(range(8, 401, 8), repeat=2) if p in valid]
    areas = sorted(area for area in map(math.prod, members) if 44 * area <= usable(10**6))
    picks = pick(tenfold, "1,H,W", memory="1MB", where=where, limit=8)
    assert [math.prod(each.size) for each in picks] == areas[::-1][:8]
    assert all(each.size in valid and each.memory == 44 * math.prod(each.size) for each in picks)


def test_a_pick_has_the_figures_of_summary():
    first = pick(UNET, "N,3,64,64", memory="100MB", optimizer="adam")[0]
    at, past = (
        summary(UNET, (n, 3, 64, 64), optimizer="adam") for n in (first.size, first.size + 1)
    )
    assert (first.memory, first.flops) == (at.memory, at.flops)
    assert first.shapes == ((first.size, 3, 64, 64),)
    assert at.memory <= usable(10**8) < past.memory


def test_names_without_a_bound_stay_in_proportion():
    picks = pick(VOLUME, "2,1,D,H,W", memory="16GB", train=True)
    assert len({tuple(sorted(size)) for size in sizes(picks)}) == 5
    assert sorted(map(math.prod, sizes(picks)), reverse=True) == list(map(math.prod, sizes(picks)))
    for each in picks:
        assert max(each.size) <= 2 * min(each.size)
        assert 0.98 < each.memory / usable(16 * 10**9) <= 1


def test_a_named_batch():
    by_batch = dict(sizes(pick(tenfold, "N,H,H", memory="10MB")))
    assert by_batch == {n: math.isqrt(usable(10**7) // 44 // n) // 8 * 8 for n in (1, 2, 4, 8, 16)}
    assert pick(tenfold, "N,H,W", near=(60, 83))[0].size == (1, 64, 80)
    largest = usable(10**7) // (44 * 64 * 80)
    assert pick(tenfold, "N,H,W", near=(60, 83), memory="10MB")[0].size == (largest, 64, 80)
    assert pick(tenfold, "1,H,W", near="H=64", memory="1MB")[0].size == (
        64,
        850_000 // 44 // 512 * 8,
    )


def test_near_within_a_budget():
    fitting = [
        p
        for p in itertools.product(range(8, 400, 8), repeat=2)
        if 44 * math.prod(p) <= usable(10**6)
    ]
    fitting.sort(key=lambda p: math.dist(p, (200, 310)))
    assert sizes(pick(tenfold, "1,H,W", near="200x310", memory=1e6, limit=3)) == fitting[:3]


def test_a_branch_makes_larger_sizes_cheaper():
    def shrinking(x):
        return (x[..., ::10] if x.shape[-1] > 5000 else x).repeat(1, 100)

    assert sizes(pick(shrinking, "1,L", memory="1MB", limit=1)) == [19_310]
    assert sizes(pick(shrinking, "1,L", memory="200kB", limit=1)) == [170_000 // 404]

    def behind_parities(x):
        for bit in range(5):
            x = x.neg_() if x.shape[-1] // 2**bit % 2 else x
        return shrinking(x)

    picks = pick(behind_parities, "1,L", memory="1MB", limit=1)
    assert sizes(picks) == [19_310]
    assert "not every path" in picks.notes[0]

    def dear_when_small(x):
        return x.repeat(1, 10**6) if x.shape[-1] < 100 else x

    assert pick(dear_when_small, "1,L", memory=1000)[0].size == 850 // 4


def test_a_budget_too_small_gets_the_least_that_would_do():
    picks = pick(UNET, "1,3,H,W", memory="1kB")
    assert not picks
    assert "no size fits in 1 kB" in str(picks)
    assert sizes(pick(UNET, "1,3,H,W", memory=picks.needs)) == [(16, 16)]
    assert not pick(UNET, "1,3,H,W", memory=picks.needs - 1)


def test_buckets():
    found = sizes(pick(UNET, "1,3,H,W", area=1024 * 1024, aspect=(0.5, 2)))
    ratios = [width / height for height, width in found]
    assert len(found) == 9
    assert found[4] == (1024, 1024)
    assert ratios == sorted(set(ratios))
    assert 0.5 <= ratios[0] < 0.55 < 1.9 < ratios[-1] <= 2
    assert all(abs(h * w / 1024**2 - 1) < 0.01 and h % 16 == w % 16 == 0 for h, w in found)
    assert sizes(pick(UNET, "1,3,8*h,8*w", area="1280x720", aspect="16:9")) == [(90, 160)]
    assert pick(UNET, "1,3,H,H", area=250_000)[0].size == 496
    assert pick(UNET, "1,3,64,W", area=6400, aspect=1)[0].size == 96
    assert all(h <= 2 * w <= 4 * h for h, w in sizes(pick("lenet", "1,1,H,W", area="1MP")))


def test_an_aspect_without_an_area_is_exact():
    found = sizes(pick(tenfold, "1,H,W", memory="10GB", aspect="16:9"))
    top = math.isqrt(usable(10**10) // (44 * 72 * 128))
    assert found == [(72 * k, 128 * k) for k in range(top, top - 5, -1)]


def test_few_or_no_sizes():
    assert sizes(pick("lenet", "1,1,H,H", near=100)) == [33, 32, 31, 30]
    assert sizes(pick("lenet", "1,1,H,H", memory="1GB", limit=2)) == [33, 32]
    assert sizes(pick("lenet", "1,1,H,H", limit=2)) == [30, 31]
    nothing = pick("lenet", "1,1,H,H", near=100, where="H > 50")
    assert (list(nothing), nothing.needs) == ([], None)
    assert "no size works with H > 50" in str(nothing)


def test_a_plain_int_is_chosen_too():
    picks = pick(lambda x, n: x.repeat(n), (100,), Unknown("T"), memory="1MB")
    assert picks[0].size == usable(10**6) // 400 - 1


def test_without_a_proof_the_sizes_are_checked_ones():
    def spelt(x):
        assert str(x.shape[-1]).endswith("7")
        return x

    picks = pick(spelt, "1,L", near=40, limit=3, budget=Budget(up_to=64))
    assert sizes(picks) == [37, 47, 27]
    assert not picks.exact
    assert "chosen among the sizes checked" in str(picks)


def test_no_figure_is_never_a_guess():
    def select(x):
        return x[x > 0.5]

    small = Budget(megabytes=1)
    far = pick(select, "1,L", near=10**7, limit=1, budget=small)
    assert (far[0].size, far[0].memory, far[0].flops) == (10**7, None, None)
    assert "unknown" in str(far)
    assert pick(UNET, "1,3,H,W", near=10**15, limit=1)[0].memory is None
    measurable = pick(select, "1,L", memory="1GB", budget=small, limit=1)
    assert 10**5 < measurable[0].size < 10**6
    assert "may fit but have no figure" in str(measurable)
    with pytest.raises(UndecidedError, match="no figure for memory"):
        pick(select, "1,L", memory="1GB", where="L >= 1000000", budget=small)


@pytest.mark.parametrize(
    ("read", "typed", "value"),
    [
        (read_near, "720x1280", [720, 1280]),
        (read_near, "720 × 1280", [720, 1280]),
        (read_near, "(720, 1280)", [720, 1280]),
        (read_near, "W=1280, H=720", {"H": 720, "W": 1280}),
        (read_near, torch.Size([3, 4]), [3, 4]),
        (read_area, "1MP", 10**6),
        (read_area, "0.5 megapixels", 500_000),
        (read_area, "1024X1024", 2**20),
        (read_aspect, "16:9", ((Fraction(16, 9),), False)),
        (read_aspect, 16 / 9, ((Fraction(16, 9),), False)),
        (read_aspect, "9:16..2", ((Fraction(9, 16), 2), True)),
        (read_aspect, "1:1, 4/3", ((1, Fraction(4, 3)), False)),
    ],
)
def test_typed_input(read, typed, value):
    assert read(typed) == value


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"near": "big"}, "such as 720x1280"),
        ({"near": (0, 4)}, "from 1 up"),
        ({"near": (1, 2, 3)}, "a size for each of H, W"),
        ({"near": {"h": 4}}, "did you mean H"),
        ({"near": 4, "area": 4}, "give one of them"),
        ({"area": -1}, "number of pixels"),
        ({"aspect": "1:0"}, "width over height"),
        ({"memory": "much"}, "such as 16GB"),
        ({"limit": 0}, "from 1 up"),
        ({"optimizer": "adam", "train": False}, "needs train mode"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        pick(UNET, "1,3,H,W", **options)


def test_shapes_that_leave_nothing_to_choose():
    with pytest.raises(InputError, match="no name"):
        pick(UNET, "1,3,64,64", memory="1GB")
    with pytest.raises(InputError, match="a height and a width"):
        pick(nn.Conv1d(1, 1, 1), "1,1,L", area="1MP")


def test_the_result_pickles_and_shows_in_a_notebook():
    picks = pickle.loads(pickle.dumps(pick(UNET, "1,3,H,W", near=100)))
    assert picks[0].size == (96, 96)
    assert picks._repr_html_().count("<tr>") == 6


def test_the_command():
    def run(*options):
        result = CliRunner().invoke(main, ["pick", "unet", "-i", "1,3,H,W", "--json", *options])
        return result.exit_code, json.loads(result.stdout)

    status, data = run("--near", "720×1280", "--memory", "16 GiB", "--optimizer", "adam")
    assert (status, data["mode"], data["memory"], data["exact"]) == (0, "train", 2**34, True)
    assert data["picks"][0]["shapes"] == [[1, 3, 720, 1280]]
    status, data = run("--memory", "1k")
    assert (status, data["picks"]) == (1, [])
    assert data["needs"] > 240_788
    assert run("--aspect", "wide")[0] == 2


def test_a_convolutional_network_does_not_wait_for_the_compiler_to_import():
    code = (
        f"import sizesolver, sys; sizesolver.pick({VOLUME!r}, '2,1,D,H,W', memory=1e9, train=True);"
        "assert 'torch._dynamo' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
