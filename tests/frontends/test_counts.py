"""Counts that the data decides: a size is valid if it runs for all of them."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from sizesolver import Budget, solve

SIZES = range(1, 25)
FILLS = (
    torch.zeros,
    torch.ones,
    torch.rand,
    lambda *dims: torch.arange(dims[-1]).expand(dims) % 2.0,
)


def runs_on_all_data(forward, size):
    try:
        for fill in FILLS:
            forward(fill(2, size).clone())
    except Exception:
        return False
    return True


def points_above_a_threshold(x):
    return torch.nonzero(F.max_pool1d(x, 4) > 0.5).flip(1).float()


def two_tensors_under_one_mask(x):
    keep = x[0] > 0.5
    return (x[0][keep] + x[1, keep] + x.masked_select(keep).view(2, -1)[0]) * x[0, 3]


def written_back(x):
    keep, out = x > 0.5, torch.zeros_like(x)
    out[keep] = x[keep] * 2
    return out.masked_scatter(keep, x[keep]).view(-1, 6)


def the_best_few(x):
    scores = x[0][x[0] > 0.5]
    best, places = scores.topk(min(3, len(scores)))
    return x[:, torch.where(x[1] > 0)[0]], scores[places] + best, x[0, 4]


def nothing_found_returns_early(x):
    found = x[x > 0.5]
    return x[0, 2] if found.numel() == 0 else found.max() + x[0, 2]


def a_loop_over_classes(x):
    labels, out = (x[0] * 3).long(), torch.zeros_like(x[0])
    for label in torch.unique(labels):
        (places,) = torch.where(labels == label)
        out[places] = x[1, places]
    return out[5]


def some_of(places):
    return places[:0] if len(places) < 2 else places[places % 2 == 0]


def a_helper_with_several_paths(x):
    places = torch.where(x[0] > 0.5)[0]
    for _ in range(8):
        places = some_of(places)
    return x[1, places] * x[0, 6]


def a_length_read_from_the_data(x):
    return x[:, : x[0].argmax().item()].sum() * x[0, 2]


def frames_repeated_by_duration(x):
    durations = (x[0] * 9).long().clamp(1, 3)
    return F.max_pool1d(x.repeat_interleave(durations, 1), 1) * x[0, 1]


def tokens_for_each_expert(x):
    return torch.bincount(x.argmax(0), minlength=2).view(2, 1) * x[:, 3:4].view(2, 1)


def a_source_that_may_run_out(x):
    return x.masked_scatter(x > 0, torch.ones(16))


def positions_of_what_is_kept(x):
    return torch.ones(10)[torch.arange(len(x[x > 0]))]


@pytest.mark.parametrize(
    "forward",
    [
        points_above_a_threshold,
        two_tensors_under_one_mask,
        written_back,
        the_best_few,
        nothing_found_returns_early,
        a_loop_over_classes,
        frames_repeated_by_duration,
        tokens_for_each_expert,
        a_helper_with_several_paths,
        a_length_read_from_the_data,
        a_source_that_may_run_out,
        positions_of_what_is_kept,
    ],
    ids=lambda forward: forward.__name__,
)
@pytest.mark.parametrize("verify", [False, True])
def test_an_answer_holds_for_every_count(forward, verify):
    answer = solve(forward, "2,L", verify=verify)
    assert answer.exact, answer.obstacle
    assert [n for n in SIZES if n in answer.runs] == [
        n for n in SIZES if runs_on_all_data(forward, n)
    ]


def needs_one_found(x):
    return x[x > 0.5].max()


def two_masks(x):
    return x[0][x[0] > 0.5] + x[1][x[1] > 0.5]


def a_mask_written_in_between(x):
    keep = x[0] > 0.5
    first = x[0][keep]
    keep[0] = False
    return first + x[1][keep]


def counts_that_exclude_each_other(x):
    both = torch.cat([x[0][x[0] > 0], x[0][x[0] <= 0]])
    return torch.ones(10)[: len(both)] + both


def a_check_on_the_count(x):
    if len(x[x > 0.5]) < 4:
        raise ValueError
    return x


@pytest.mark.parametrize(
    "forward",
    [
        needs_one_found,
        two_masks,
        a_mask_written_in_between,
        counts_that_exclude_each_other,
        a_check_on_the_count,
    ],
    ids=lambda forward: forward.__name__,
)
def test_code_that_needs_some_counts_gets_no_proof(forward):
    answer = solve(forward, "2,L", budget=Budget(up_to=8))
    assert not answer.exact
    assert answer.to_dict()["data_assumed"]
    assert "made-up data decided each size" in str(answer)


@pytest.mark.parametrize(
    ("forward", "data_assumed"),
    [
        (lambda x: x.masked_scatter(x.sin() > 0.9, torch.ones(4)), True),  # run at each size
        (lambda x: x + len(set(range(x.shape[1]))), False),  # traced at each size
    ],
)
def test_an_answer_without_a_proof_says_if_it_rests_on_data(forward, data_assumed):
    answer = solve(forward, "2,L", budget=Budget(up_to=8))
    assert not answer.exact
    assert answer.data_assumed == ("made-up data" in str(answer)) == data_assumed


def test_a_shared_module_counts_anew_under_each_parent():
    class Positive(nn.Module):
        def forward(self, x):
            return x[x > 0]

    class Both(nn.Module):
        def __init__(self, shared):
            super().__init__()
            self.one, self.two = nn.Sequential(shared), nn.Sequential(shared)

        def forward(self, x):
            return self.one(x[0]) + self.two(x[1])

    assert not solve(Both(Positive()), "2,L", verify=False, budget=Budget(up_to=8)).exact


def test_a_short_source_is_seen_where_counts_are_not_followed():
    def forward(x):
        x = x.masked_scatter(x > 0, torch.ones(16))
        return x + len(set(range(x.shape[1])))

    answer = solve(forward, "2,L", verify=False, budget=Budget(up_to=12))
    assert [size for size in range(1, 13) if size in answer.runs] == list(range(1, 9))


@pytest.mark.parametrize(
    "mask",
    [
        lambda x: x.abs() < 0,
        lambda x: x * x < -1,
        lambda x: x.clamp(0, 1) > 2,
        lambda x: x > x,
        lambda x: x.sin() > 2,
        lambda x: x.abs() == -1,
        lambda x: ~(x.abs() >= 0),
        lambda x: x > x.max(),
        lambda x: x.to(torch.uint8) < 0,
    ],
)
def test_a_threshold_that_no_data_passes_cuts_no_size(mask):
    def scattering(x):
        return x.masked_scatter(mask(x), torch.ones(4))

    def counting(x):
        return torch.ones(4)[mask(x).cumsum(1)]

    for forward in (scattering, counting):
        answer = solve(forward, "2,L", verify=False, budget=Budget(up_to=8))
        assert all(size in answer.runs and runs_on_all_data(forward, size) for size in range(1, 9))


@pytest.mark.parametrize(
    "mask", [lambda x: x < 0, lambda x: x.abs() > 5, lambda x: (2 * x.flip(1) + 1).long() >= 100]
)
def test_a_threshold_that_some_data_passes_cuts_sizes(mask):
    def forward(x):
        return x.masked_scatter(mask(x), torch.ones(8))

    answer = solve(forward, "2,L", verify=False)
    assert answer.exact
    assert answer.sizes == {1, 2, 3, 4}
    assert any(mask(torch.full((2, 5), fill)).all() for fill in (-100.0, 100.0))


def test_thresholds_that_exclude_each_other_cut_no_size():
    def forward(x):
        peaks = x[1:-1][(x[1:-1] > x[:-2]) & (x[1:-1] > x[2:])]
        return torch.cat([peaks, x.new_zeros(6 - len(peaks))])

    assert 14 in solve(forward, "L", verify=False, budget=Budget(up_to=14)).runs


def test_one_call_on_made_up_data_proves_nothing():
    def forward(x):
        x = x + torch.ones(20)[x.shape[1]] + torch.linspace(0, 1, x.shape[1])
        return x.masked_scatter(x > 0, torch.ones(16))

    answer = solve(forward, "2,L", verify=False, budget=Budget(up_to=12))
    assert (answer.exact, 8 in answer.runs, 12 in answer.runs) == (False, True, False)


@pytest.mark.parametrize(
    "test",
    [
        lambda places: (places * 7 % 5)[len(places) // 2].item() < 4,
        lambda places: len(places[places % 2 == 0]) > 3,
        lambda places: (places * 2 == 6).any(),
    ],
)
def test_values_that_sizes_decide_take_only_one_side_of_a_test(test):
    def forward(x):
        return x if test(torch.arange(len(x))) else x[:1]

    answer = solve(forward, "L", where="output.shape[0] > 1", verify=False, budget=Budget(up_to=12))
    expected = [size for size in range(1, 13) if len(forward(torch.ones(size))) > 1]
    assert [size for size in range(1, 13) if size in answer.sizes] == expected


def test_boxes_that_survive_suppression():
    ops = pytest.importorskip("torchvision.ops")

    def forward(x):
        boxes = F.max_pool2d(x, 8).flatten(1).T
        boxes = boxes[boxes[:, 0] > 0.3]
        return boxes[ops.batched_nms(boxes, boxes[:, 0], boxes[:, 1].long(), 0.5)[:10]]

    answer = solve(forward, "4,H,W")
    assert answer.exact, answer.obstacle
    assert (answer.sizes.min, (7, 100) in answer.sizes) == ((8, 8), False)


def test_a_two_stage_detector_is_proved():
    detection = pytest.importorskip("torchvision.models.detection")
    backbone = torch.nn.Conv2d(3, 4, 16, 16)
    backbone.out_channels = 4
    anchors = detection.anchor_utils.AnchorGenerator(((32,),), ((1.0,),))
    model = detection.FasterRCNN(backbone, 2, 32, 64, rpn_anchor_generator=anchors).eval()
    answer = solve(model, "1,3,H,W", verify=False)
    assert answer.exact, answer.obstacle
    # The shorter side is resized to nothing once the longer is over 64 times as long.
    assert [size in answer.sizes for size in [(480, 640), (2, 127), (2, 129)]] == [
        True,
        True,
        False,
    ]
