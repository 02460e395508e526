"""What `check` advises, and in which order."""

from dataclasses import dataclass

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import sizesolver
from sizesolver import Budget, check, load


def help_of(diagnosis):
    return str(diagnosis).partition("help: ")[2].splitlines()[:-1]


def kinds_of(items):
    return [item.kind for item in items]


def edits_of(change):
    return [line.partition(" becomes: ")[2] for line in change.lines if " becomes: " in line]


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(1, 2, 3)
        self.head = nn.Sequential(
            nn.Dropout(),
            nn.Linear(in_features=2 * 4 * 4, out_features=3),
        )

    def forward(self, x):
        return self.head(self.conv(x).view(-1, 2 * 4 * 4))


class Step(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 1)

    def forward(self, steps, labels):
        scores = self.fc(steps[-1]).squeeze()
        return F.binary_cross_entropy_with_logits(scores, labels)


class Vocoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.ConvTranspose1d(1, 1, 9, 5, padding=1)
        self.critic = nn.AvgPool1d(3)

    def forward(self, mel, audio):
        return F.pad(self.critic(self.up(mel)), (1, 1)) - F.pad(self.critic(audio), (1, 1))


class Rescale(nn.Module):
    def forward(self, x):
        x = F.interpolate(x, scale_factor=120 / x.size(2))
        return x - torch.zeros(120)


class Mirror(nn.Module):
    def forward(self, x):
        return F.pad(x, (0, -x.shape[-1] % 16), mode="reflect")


class Windows(nn.Module):
    def forward(self, x):
        n, c, h, w = x.shape
        return x.view(n, c, h // 2, 2, h // 2, 2).mean((3, 5)) / w


class Table(nn.Module):
    def __init__(self, seq_len=8):
        super().__init__()
        self.places = nn.Parameter(torch.zeros(seq_len))

    def forward(self, x):
        return x + self.places


class Segment(nn.Module):
    def __init__(self):
        super().__init__()
        self.segment = 40

    def forward(self, x):
        return x.view(1, 1, self.segment)


def test_the_number_that_ties_a_model_to_a_size_is_named():
    assert "seq_len=20 (was 8)" in help_of(check(Table(), "1,1,20"))[0]
    assert edits_of(check(Segment(), "1,1,80").changes[0]) == ["self.segment = 80"]


def test_a_flattened_sequence_gets_its_width_too():
    first = help_of(check("Linear(4,8), Flatten(), Linear(80,2)", "2,20,4"))[0]
    assert first.endswith("20x8 = 160: Linear(80, 2) becomes Linear(160, 2) (layer 2)")


def test_a_flatten_gets_its_width_then_pooling_then_what_keeps_the_weights():
    diagnosis = check("lenet", "1,1,28,28")
    width, pooling, padding = diagnosis.changes
    assert width.text.endswith("16x5x5 = 400: Linear(576, 120) becomes Linear(400, 120)")
    assert edits_of(width) == ["self.fc1 = nn.Linear(400, 120)"]
    assert edits_of(pooling) == ["self.fc1 = nn.Linear(16, 120)", "x = x.mean((2, 3))"]
    assert padding.text == "for a trained checkpoint, set conv1.padding = 1 (was 0)"
    assert (help_of(diagnosis)[0], diagnosis.repair) == (width.text, str(width))
    assert check("lenet", "1,1,28,28", repair=False).repair is None


def test_both_lines_that_hold_a_width_are_shown():
    assert edits_of(check(Classifier().eval(), "1,1,10,10").changes[0]) == [
        "nn.Linear(in_features=128, out_features=3),",
        "return self.head(self.conv(x).view(-1, 128))",
    ]


def test_a_layer_with_no_line_is_named():
    repair = check("Flatten(), Linear(16,2)", "1,1,5,5").repair
    assert repair.endswith("Linear(16, 2) becomes Linear(25, 2) (layer 1)")


@pytest.mark.parametrize(
    ("shape", "actions"), [("1,3,100,100", ["resize"]), ("1,3,62,62", ["resize", "pad"])]
)
def test_a_global_head_gets_resizing_and_padding_only_by_a_few_pixels(shape, actions):
    diagnosis = check("vit", shape, repair=False)
    assert [each.action for each in diagnosis.suggestions] == actions
    assert diagnosis.suggestions[0].in_loader == "transforms.Resize((64, 64))"


@pytest.mark.parametrize(
    ("reorder", "shape"),
    [
        (lambda x: x, (1, 3, 40, 40)),
        (lambda x: x.permute(0, 3, 1, 2), (1, 40, 40, 3)),
        (lambda x: F.avg_pool3d(x, (2, 1, 1)).mean(2), (1, 3, 2, 40, 40)),
    ],
)
def test_the_code_that_resizes_runs(reorder, shape):
    vit = load("vit")
    first = check(lambda x: vit(reorder(x)), shape).suggestions[0]
    resized = eval(first.code[0], {"F": F, "x": torch.rand(shape)})
    assert (first.action, resized.shape) == ("resize", first.shapes[0])
    assert vit(reorder(resized)).shape == (1, 10)


def test_integers_and_waveforms_are_not_interpolated():
    vit = load("vit")
    assert check(lambda x: vit(x / 255), "1,3,40,40:uint8").suggestions[0].action == "pad"
    assert check("Conv1d(1,1,50), Flatten()", "1,1,20").suggestions[0].action == "pad"


def test_a_dense_output_gets_padding_and_fit():
    diagnosis, names = check("unet", "1,3,20,20"), {"sizesolver": sizesolver, "model": load("unet")}
    assert help_of(diagnosis)[0].startswith("pad to 1,3,32,32")
    exec(diagnosis.changes[0].text.partition(": ")[2], names)
    assert names["model"](torch.rand(2, 3, 20, 21)).shape == (2, 1, 20, 21)


def test_a_squeeze_that_takes_the_batch_axis():
    diagnosis = check(Step(), "5,1,4", "1")
    assert (diagnosis.kind, diagnosis.suggestions[0].shapes) == ("batch", ((5, 2, 4), (2,)))
    assert edits_of(diagnosis.changes[0]) == ["scores = self.fc(steps[-1]).squeeze(1)"]
    (note,) = check(Step(), "5,8,4", "8").notes
    assert "a batch of 1 then fails at binary_cross_entropy" in note.text


def test_a_batch_axis_that_vanishes_is_noted():
    assert kinds_of(check(lambda x: x.mean(2, keepdim=True).squeeze(), "1,3,4").notes) == ["batch"]
    assert check(lambda x: x.mean(2, keepdim=True).squeeze(2), "1,3,4").notes == ()


@pytest.mark.parametrize("loss", [F.mse_loss, lambda a, b: (a - b).abs().mean()])
@pytest.mark.filterwarnings("ignore:Using a target size")
def test_a_loss_that_broadcasts_is_noted(loss):
    head = nn.Linear(4, 1)
    assert kinds_of(check(lambda x, y: loss(head(x), y), "8,4", "8").notes) == ["broadcast"]
    assert check(lambda x, y: loss(head(x), y), "8,4", "8,1").notes == ()


def test_a_length_that_only_training_rejects_needs_no_proof():
    class Masking(nn.Module):
        def forward(self, x):
            if self.training and len(x.numpy()[0]) < 3280:
                raise ValueError("the mask needs 3280 samples")
            return x

    (note,) = check(Masking().eval(), "1,2000", budget=Budget(seconds=4)).notes
    assert note.text.endswith("1,3280 would train")


def test_a_raise_on_a_length_is_no_axis_order():
    def forward(x):
        if int(round(x.shape[-1] * (54 / 396), 7)) == 54:
            raise ValueError("not this one")
        return x

    assert check(forward, "1,3,396").kind == "size"


def test_a_raise_on_the_channels_still_is():
    def forward(x):
        assert x.shape[1] == 3
        return x

    assert check(forward, "1,96,96,3").kind == "order"


def test_features_of_a_wrong_length_are_a_wrong_length():
    def forward(x):
        if x.shape[-1] != 3000:
            raise ValueError("expects the mel input features to be of length 3000")
        return x

    diagnosis = check(forward, "1,80,1000")
    assert (diagnosis.kind, diagnosis.at_fault) == ("size", (("length", 1000),))


def test_a_repair_that_serves_the_neighbouring_sizes_is_preferred():
    change = check(Vocoder(), "1,1,32", "1,1,160").changes[0]
    assert (change.text, change.leads) == (
        "change how the model pads: up.padding = 2 (was 1)",
        True,
    )


@pytest.mark.parametrize(
    ("model", "shape", "line"),
    [
        (
            Rescale(),
            "1,1,52",
            "x = F.interpolate(x, size=[round(side * (120 / x.size(2))) for side in x.shape[2:]])",
        ),
        (Windows(), "1,1,4,6", "return x.view(n, c, h // 2, 2, w // 2, 2).mean((3, 5)) / w"),
        (Mirror(), "1,1,4", 'return F.pad(x, (0, -x.shape[-1] % 16), mode="replicate")'),
    ],
)
def test_a_slip_in_one_line(model, shape, line):
    assert edits_of(check(model, shape).changes[0]) == [line]


def test_unpooling_is_told_to_take_the_size():
    def unpooled(x, **size):
        return x + F.max_unpool1d(*F.max_pool1d(x, 2, return_indices=True), 2, **size)

    def twice(x):
        first, outer = F.max_pool1d(x, 2, return_indices=True)
        inner = F.max_unpool1d(*F.max_pool1d(first, 2, return_indices=True), 2)
        return F.max_unpool1d(inner, outer, 2)

    diagnosis = check(twice, "1,1,10")
    assert "unpool" in kinds_of(diagnosis.notes)
    assert "output_size=size" in help_of(diagnosis)[2]
    assert str(diagnosis).endswith("the new line was not run")
    assert check(lambda x: unpooled(x, output_size=x.shape), "1,1,5").ok


def test_a_lone_failing_size_points_at_rounding():
    def forward(x):
        if int(x.shape[-1] * (1 / 49)) != int(round(x.shape[-1] / 49, 7)):
            raise ValueError("the counts differ")
        return x

    assert "rounding" in kinds_of(check(forward, "1,1,49").notes)


def test_the_sizes_that_the_output_keeps_are_named():
    (note,) = check("autoencoder", "1,3,30,32").notes
    assert note.text.endswith("multiples of 4 (proved), as in 1,3,32,32")


class Normed(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(1, 8, 3)
        self.norm = nn.GroupNorm(2, 4)

    def forward(self, x):
        return self.norm(self.conv(x))


class Wrapped(Classifier):
    def forward(self, x):
        x = self.conv(x).view(
            -1,
            32,
        )
        return self.head(x)


def test_the_line_changes_the_argument_that_holds_the_width():
    assert edits_of(check(Normed(), "1,1,8,8").changes[0]) == ["self.norm = nn.GroupNorm(2, 8)"]


def test_a_layer_that_was_swapped_in_later_has_no_line():
    model = Classifier().eval()
    model.head[1] = nn.Linear(32, 7)
    change = check(model, "1,1,10,10").changes[0]
    assert change.text.endswith("Linear(128, 7) (layer head.1)")
    assert edits_of(change) == ["return self.head(self.conv(x).view(-1, 128))"]


def test_an_edit_of_several_lines_names_them_all():
    first = Wrapped.forward.__code__.co_firstlineno + 1
    pooling = check(Wrapped().eval(), "1,1,10,10").changes[1]
    assert f":{first}-{first + 3} becomes: x = self.conv(x).mean((2, 3))" in str(pooling)


def test_pooling_is_not_offered_across_the_channels():
    class ChannelsLast(Classifier):
        def forward(self, x):
            return self.head(self.conv(x).permute(0, 2, 3, 1).flatten(1))

    kinds = kinds_of(check(ChannelsLast().eval(), "2,1,10,12").changes)
    assert kinds[0] == "width"
    assert "pooling" not in kinds


def test_a_squeeze_of_a_time_major_batch():
    assert check(lambda steps: steps[-1].squeeze(0).sum(1), "5,1,4").kind == "batch"


def test_an_axis_of_one_channel_is_no_batch():
    assert check(lambda x: x.squeeze(1) * 2, "8,1,100").notes == ()
    assert check(lambda x: x.squeeze(-1) * 2, "8,1").notes == ()
    for model, shape in [("Conv1d(2,4,3)", "1,100"), ("Linear(2,3)", "1")]:
        assert "batch" not in [each.action for each in check(model, shape).suggestions]


def test_the_code_for_a_field_of_a_dataclass_runs():
    @dataclass
    class Batch:
        views: dict

    given = Batch({"left": torch.rand(1, 1, 3)})
    first = check(lambda batch: F.avg_pool1d(batch.views["left"], 5), given).suggestions[0]
    assert eval(first.code[0], {"F": F, "batch": given}).shape == (1, 1, 5)


def test_scores_for_each_patch_get_the_code_that_resizes():
    (note,) = check(lambda x: F.avg_pool2d(x, 8).view(-1), "2,1,16,16").notes
    assert "as in 2,1,15,15: F.interpolate(x, size=(15, 15)" in note.text


def test_the_range_of_the_one_axis_that_has_to_change():
    head = nn.Linear(16, 2)
    diagnosis = check(lambda x: head(F.avg_pool3d(x, 4).flatten(1)), "1,1,8,16,16")
    notes = [note.text for note in diagnosis.notes if note.kind == "axis"]
    assert notes == ["with the other sizes as they are, the depth may be 4..7"]


def test_a_deep_model_gets_each_repair_of_its_head():
    convolutions = [nn.Conv2d(1, 1, 3, padding=1) for _ in range(70)]
    model = nn.Sequential(*convolutions, nn.Flatten(), nn.Linear(100, 2))
    width, pooling, padding = (change.text for change in check(model, "1,1,12,12").changes)
    assert "Linear(144, 2)" in width
    assert "Linear(1, 2)" in pooling
    assert padding == "for a trained checkpoint, set 0.padding = 0 (was 1)"
