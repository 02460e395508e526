"""`check`, held against real torch."""

import json
import re

import pytest
import torch
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from releases import needs_jit, scripted
from torch import nn
from torch.nn import functional as F

from sizesolver import Budget, InputError, UndecidedError, check, load
from sizesolver.cli import main

QUICK = Budget(seconds=2)


def diagnose(model, *shapes, **options):
    return check(model, *shapes, **{"repair": False, "budget": QUICK, **options})


def runs(model, *shapes):
    try:
        with torch.no_grad():
            model(*map(torch.zeros, shapes))
    except (RuntimeError, ValueError):
        return False
    return True


def shapes_of(diagnosis):
    return [suggestion.shapes[0] for suggestion in diagnosis.suggestions]


def assert_code_makes_the_shapes(diagnosis, name="x"):
    for suggestion in diagnosis.suggestions:
        (code,) = suggestion.code
        made = eval(code, {"F": F, name: torch.zeros(diagnosis.inputs[0].dims)})
        assert made.shape == suggestion.shapes[0]


def through_numpy(model):
    return lambda x: model(torch.from_numpy(x.numpy()))


class Positions(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(10, 4), nn.Embedding(32, 4)

    def forward(self, ids, mask):
        return (self.words(ids) + self.places(torch.arange(ids.shape[1]))) * mask[..., None]


def test_the_whole_diagnosis_of_a_skip_connection():
    text = re.sub(r"\.py:\d+", ".py:N", str(diagnose("unet", "1,3,100,100")))
    assert re.sub(r"(?m)^ *\d+ \|", "  N |", text).splitlines() == [
        (
            "error: height 100 does not fit UNet at cat: "
            "the tensors must agree on axis 2, but have 24 and 25"
        ),
        "  --> examples.py:N, in UNet",
        "  N |  x = decode(torch.cat([up(x), skips.pop()], dim=1))",
        (
            "    |                        ^^^^^  ^^^^^^^^^^^ "
            "1,16,25,25 from encoder.2.0 (conv2d, examples.py:N)"
        ),
        "    |                        1,16,24,24 from up.1 (conv_transpose2d, examples.py:N)",
        "why:  pool  max_pool2d        100 -> 50",
        "      pool  max_pool2d         50 -> 25  the other tensor branches off here",
        "      pool  max_pool2d         25 -> 12  25 is odd, so this rounds down (examples.py:N)",
        "      pool  max_pool2d         12 -> 6",
        "      up.0  conv_transpose2d    6 -> 12",
        "      up.1  conv_transpose2d   12 -> 24",
        "rule: this op needs H % 16 <= 3",
        "      the whole model takes 1,3,H,W for H, W = multiples of 16 (proved)",
        "help: pad to 1,3,112,112: F.pad(x, (0, 12, 0, 12))",
        "      or crop to 1,3,96,96: x[:, :, :96, :96]",
        "eval mode; torch rejected this input; each suggestion ran in torch",
    ]


def test_a_size_that_works():
    diagnosis = diagnose("lenet", torch.zeros(2, 1, 32, 32))
    assert (bool(diagnosis), diagnosis.layer, diagnosis.op) == (True, None, None)
    assert (diagnosis.outputs, diagnosis.notes) == (((2, 10),), ())


def test_a_square_input_stays_square():
    diagnosis = diagnose("lenet", "1,1,100,100")
    assert (diagnosis.ok, diagnosis.layer, diagnosis.op) == (False, "fc1", "linear")
    assert shapes_of(diagnosis) == [(1, 1, 32, 32)]
    assert list(diagnosis.sizes) == [30, 31, 32, 33]


@settings(max_examples=40)
@given(
    st.sampled_from(["unet", "lenet", "vit"]), st.integers(1, 90), st.integers(1, 90), st.booleans()
)
def test_verdicts_and_suggestions_agree_with_torch(name, height, width, verify):
    model = load(name)
    shape = (1, 1 if name == "lenet" else 3, height, width)
    diagnosis = diagnose(model, shape, verify=verify)
    assert diagnosis.ok == runs(model, shape)
    assert diagnosis.ok != bool(diagnosis.suggestions)
    assert all(runs(model, other) for other in shapes_of(diagnosis))
    assert all(suggestion.ran == verify for suggestion in diagnosis.suggestions)
    assert_code_makes_the_shapes(diagnosis)


@pytest.mark.parametrize(
    ("model", "shape", "expected"),
    [
        ("audio", "1,1,1000", [(1, 1, 1012), (1, 1, 996)]),
        ("unet3d", "1,1,10,16,20", [(1, 1, 16, 16, 24), (1, 1, 8, 16, 16)]),
        ("vit", "1,3,4,600", [(1, 3, 8, 519)]),
    ],
)
def test_nearest_sizes(model, shape, expected):
    diagnosis = diagnose(model, shape)
    assert shapes_of(diagnosis) == expected
    assert_code_makes_the_shapes(diagnosis)


@pytest.mark.parametrize("shape", ["1,20,32,3", "1,H=20,W=32,3"])
def test_a_channels_last_model(shape):
    unet = load("unet")
    diagnosis = diagnose(lambda x: unet(x.permute(0, 3, 1, 2)), shape)
    assert diagnosis.at_fault == (("height", 20),)
    assert shapes_of(diagnosis) == [(1, 32, 32, 3), (1, 16, 32, 3)]
    assert_code_makes_the_shapes(diagnosis)


def test_the_length_of_a_sequence_of_vectors():
    diagnosis = diagnose(lambda x: x + torch.zeros(1, 40, 16), "1,50,16")
    assert (diagnosis.at_fault, shapes_of(diagnosis)) == ((("length", 50),), [(1, 40, 16)])


def test_equal_inputs_move_together():
    (crop,) = diagnose(Positions(), "1,50", "mask:1,50").suggestions
    assert (crop.shapes, crop.code) == (((1, 32), (1, 32)), ("ids[:, :32]", "mask[:, :32]"))


def test_inputs_that_should_be_equal():
    diagnosis = diagnose(Positions(), "1,20", "1,21")
    assert [each.shapes for each in diagnosis.suggestions] == [((1, 21),) * 2, ((1, 20),) * 2]


def test_a_fixed_batch():
    assert shapes_of(diagnose(lambda x: x.view(32, *x.shape[1:]), "8,3,4")) == [(32, 3, 4)]


@pytest.mark.parametrize("wrap", [lambda model: model, through_numpy])
@pytest.mark.parametrize(
    ("model", "shape", "kind", "mended"),
    [
        ("unet", "1,32,48,3", "order", (1, 3, 32, 48)),
        ("unet", "32,48,3", "order", (1, 3, 32, 48)),
        ("unet", "1,1,32,32", "channels", (1, 3, 32, 32)),
        ("unet", "1,1,3,32,32", "rank", (1, 3, 32, 32)),
        ("lenet", "1,32,32", "rank", (1, 1, 32, 32)),
        ("lenet", "8,32,32", "rank", (8, 1, 32, 32)),
        ("Linear(784,10)", "1,1,28,28", "rank", (1, 784)),
    ],
)
def test_mistakes_other_than_the_size(wrap, model, shape, kind, mended):
    diagnosis = diagnose(wrap(load(model)), shape)
    assert (diagnosis.kind, shapes_of(diagnosis)) == (kind, [mended])
    assert_code_makes_the_shapes(diagnosis)


def test_a_wrong_order_and_a_wrong_size():
    diagnosis = diagnose("unet", "1,20,20,3")
    assert (diagnosis.kind, shapes_of(diagnosis)) == ("order", [(1, 3, 32, 32), (1, 3, 16, 16)])
    assert_code_makes_the_shapes(diagnosis)


def test_a_wrong_feature_count_is_no_size():
    diagnosis = diagnose(nn.LSTM(8, 4), "5,1,9")
    assert (diagnosis.kind, shapes_of(diagnosis)) == ("channels", [(5, 1, 8)])


def test_no_size_can_work():
    diagnosis = diagnose("Conv2d(1,6,3), Flatten(), Linear(577,2)", "1,1,2,2")
    assert (diagnosis.kind, diagnosis.layer, diagnosis.suggestions) == ("never", "0", ())
    assert "expects 577 features" in diagnosis.notes[0].text


@pytest.mark.parametrize("wrap", [lambda model: model, through_numpy])
def test_a_spilled_batch_is_not_ok(wrap):
    model = wrap(load("fixed-view"))
    diagnosis = diagnose(model, "1,1,32,32", budget=Budget(up_to=34))
    assert runs(model, (1, 1, 32, 32))
    assert (diagnosis.kind, diagnosis.op, diagnosis.outputs) == ("spill", "view", ((4, 10),))
    assert shapes_of(diagnosis) == [(1, 1, 20, 20)]


def test_a_row_for_each_pixel_is_no_spill():
    assert diagnose(lambda x: x.permute(0, 2, 3, 1).reshape(-1, 3), "2,3,5,5").ok


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("wrap", [through_numpy, pytest.param(scripted, marks=needs_jit)])
def test_without_a_trace_torch_decides(wrap):
    diagnosis = diagnose(wrap(load("lenet")), "1,1,28,28", verify=False, budget=Budget(up_to=40))
    assert (diagnosis.kind, diagnosis.ran, diagnosis.sizes) == ("size", True, None)
    assert shapes_of(diagnosis) == [(1, 1, 30, 30)] * 2


def test_nothing_found_without_a_proof_is_not_never():
    model = through_numpy(load("Conv2d(3,8,3), Conv2d(4,8,3)"))
    assert diagnose(model, "1,3,8,8", budget=Budget(up_to=12)).kind == "unknown"


def test_a_loop_over_a_size_far_past_the_usual_limit():
    def tiled(x):
        return [x[:, start : start + 48].view(1, 3, 16) for start in range(0, x.shape[1], 48)]

    diagnosis = diagnose(tiled, "1,1000", budget=Budget(up_to=1100))
    assert (shapes_of(diagnosis), diagnosis.rule) == ([(1, 1008), (1, 960)], None)


def test_float_rounding_is_named_as_the_cause():
    def rescale(x):
        return F.interpolate(x, scale_factor=120 / x.shape[-1]) - torch.zeros(120)

    (link,) = diagnose(rescale, "1,1,52").chain
    assert link.cause
    assert "119.99999999999999" in link.remark


def test_a_silent_broadcast_is_noted_but_a_gate_is_not():
    def skip(x):
        return x + F.interpolate(F.max_pool2d(x, 2, ceil_mode=True), scale_factor=2)

    assert [note.kind for note in diagnose(skip, "1,1,1,4").notes] == ["broadcast"]
    assert diagnose(lambda x: x * F.adaptive_avg_pool2d(x, 1), "1,1,4,4").notes == ()


def test_training_is_noted_and_leaves_the_model_alone():
    model = load("Conv2d(3,4,3), BatchNorm2d(4)")
    before = {name: value.clone() for name, value in model.state_dict().items()}
    diagnosis = diagnose(model, "1,3,3,3")
    assert (diagnosis.ok, [note.kind for note in diagnosis.notes]) == (True, ["training"])
    assert not any(module.training for module in model.modules())
    assert all(torch.equal(value, before[name]) for name, value in model.state_dict().items())
    trained = diagnose(model.train(), "1,3,3,3")
    assert shapes_of(trained) == [(2, 3, 3, 3), (1, 3, 4, 4)]
    assert [note.kind for note in trained.notes] == ["eval"]


def test_an_output_of_nearly_the_input_size_is_noted():
    assert "height 30 as 32" in diagnose("autoencoder", "1,3,30,32").notes[0].text


def test_a_long_chain_fits_25_lines():
    model = nn.Sequential(*[nn.Conv1d(1, 1, 3) for _ in range(60)])
    diagnosis = diagnose(model, "1,1,100")
    lines = str(diagnosis).splitlines()
    assert (diagnosis.layer, len(diagnosis.chain)) == ("49", 49)
    assert len(lines) <= 25
    assert sum("..." in line for line in lines) == 1


def test_a_size_over_the_memory_budget_is_not_run():
    diagnosis = diagnose("unet", "1,3,100001,100000")
    assert not diagnosis.ran
    assert [(each.shapes[0][2], each.ran) for each in diagnosis.suggestions] == [
        (100016, False),
        (100000, False),
    ]
    with pytest.raises(UndecidedError, match="memory budget"):
        diagnose(through_numpy(load("unet")), "1,3,100001,100000")


def test_a_cache_in_the_model_hides_no_test_from_the_next_trace():
    rearrange = pytest.importorskip("einops").rearrange

    def halve(x):
        return rearrange(x, "n (a b) -> n a b", b=2)

    for size in range(2, 20):
        assert diagnose(halve, (1, size), verify=False).op == ("raise" if size % 2 else None)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ((), "needs the shape"),
        (("1,3,H,H",), "needs a number for H"),
        (("1,3,32,32", "1,3,32,32"), "do not suit the model"),
    ],
)
def test_bad_input(shapes, message):
    with pytest.raises(InputError, match=message):
        check("unet", *shapes)


@pytest.mark.parametrize(("shape", "status"), [("1,3,32,32", 0), ("1,3,30,32", 1), ("1,3,H,H", 2)])
def test_exit_status(shape, status):
    result = CliRunner().invoke(main, ["check", "unet", "-i", shape, "--no-repair", "--json"])
    assert result.exit_code == status
    assert json.loads(result.stdout).get("ok") == {0: True, 1: False, 2: None}[status]


def test_height_and_width_alone():
    diagnosis = check("unet", "224x224")
    assert diagnosis.kind == "rank"
    assert "pass 1,3,224,224: x.expand(1, 3, -1, -1)" in str(diagnosis)


def test_a_listed_image_with_its_channels_last():
    layer = nn.Conv2d(3, 4, 5)
    diagnosis = check(lambda images: [layer(image[None]) for image in images], ["40,50,3"])
    assert "images[0].permute(2, 0, 1)" in str(diagnosis)
