"""Every command, for someone who has only an ONNX file."""

import json
import math
import pickle
import time

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import sizesolver
from sizesolver import Budget, Fit, InputError, Tiled, check, pick, solve, summary, tile
from sizesolver.cli import main

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")

from onnx_oracle import model_of, session_of  # noqa: E402

from sizesolver.frontends.loading.onnx import runtime  # noqa: E402


def random(*dims):
    return np.random.default_rng(0).standard_normal(dims, np.float32)


def named(model, *names):
    for node, name in zip(model.graph.node, names, strict=True):
        node.name = name
    return model


def unet():
    """Its nodes are named as the TorchScript exporter names them."""
    body = """
        a = Conv<pads=[1,1,1,1]>(x, w)
        b = Relu(a)
        c = MaxPool<kernel_shape=[2,2], strides=[2,2]>(b)
        d = Resize<mode="nearest">(c, "", scales)
        e = Concat<axis=1>(b, d)
        y = Conv(e, v)
    """
    weights = {"w": random(4, 3, 3, 3), "v": random(2, 8, 1, 1), "scales": np.float32([1, 1, 2, 2])}
    model = model_of("float[N,3,H,W] x", body, weights=weights)
    down = "/down/conv/Conv", "/down/Relu", "/pool/MaxPool"
    return named(model, *down, "/up/Resize", "/Concat", "/head/Conv")


def denoiser():
    body = """
        a = Conv<group=3, pads=[1,1,1,1]>(x, w)
        b = MaxPool<kernel_shape=[2,2], strides=[2,2]>(a)
        c = ConvTranspose<strides=[2,2]>(b, v)
        y = Concat<axis=1>(a, c)
    """
    weights = {"w": random(6, 1, 3, 3), "v": random(6, 2, 2, 2)}
    return model_of("float[N,3,H,W] x", body, weights=weights)


def classifier():
    body = """
        a = Conv<strides=[2,2]>(x, w)
        s = Shape<end=1>(a)
        rest = Constant<value=int64[1] {-1}>()
        target = Concat<axis=0>(s, rest)
        b = Reshape(a, target)
        t = Transpose(v)
        y = MatMul(b, t)
    """
    return model_of("float[N,1,H,W] x", body, weights={"w": (2, 1, 3, 3), "v": (5, 18)})


def voice():
    """It has one branch for each sampling rate."""
    body = """
        wide = Equal(sr, usual)
        y = If(wide) <
            then_branch = a () => (float[N,1,T] p) { p = Conv(x, long) },
            else_branch = b () => (float[N,1,T] q) { q = Conv(x, short) }
        >
    """
    weights = {"usual": np.int64(16000), "long": (1, 1, 8), "short": (1, 1, 4)}
    return model_of("float[1,1,L] x, int64 sr", body, weights=weights)


def tokens():
    body = "a = Gather(table, ids)\n b = Add(ids, mask)\n y = Add(a, positions)"
    weights = {"table": (9, 4), "positions": (6, 4)}
    return model_of("int64[B,T] ids, int64[B,T] mask", body, outputs="y b", weights=weights)


def cli(model, folder, command, *options):
    onnx.save(model, folder / "net.onnx")
    arguments = [command, str(folder / "net.onnx"), *options]
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


@pytest.mark.parametrize(
    "command",
    [
        "solve --steps",
        "solve --no-verify",
        "solve --predicate",
        "solve --smt2",
        "check -i 1,3,9,8",
        "check -i 1,3,8,8 --no-verify",
        "summary -i 1,3,8,8",
        "tile -i 1,3,99,99 --size 32",
        "pick -i 1,3,H,W --memory 1MB",
    ],
)
def test_reports_speak_of_no_torch_and_no_mode(command, tmp_path):
    result = cli(unet(), tmp_path, *command.split())
    assert result.exit_code == ("9,8" in command)
    for word in ("torch", " mode;", " mode)", " mode.", "F.", "float32"):
        assert word not in result.output
    assert "error" not in json.loads(cli(unet(), tmp_path, *command.split(), "--json").stdout)


def test_inputs_of_one_shape_share_it():
    assert "(input ids, mask:B,T)" in str(solve(tokens(), verify=False))


def test_check_follows_the_sizes_to_the_node(tmp_path):
    lines = cli(unet(), tmp_path, "check", "-i", "1,3,9,8").output.splitlines()
    assert lines[0].startswith("error: height 9 does not fit net.onnx at Concat")
    assert lines[1] == "  --> node /Concat (Concat)"
    assert lines[-1] == "onnxruntime rejected this input; each suggestion ran in onnxruntime"
    found = check(unet(), "1,3,9,8")
    assert [(link.site.node, link.site.module, link.after, link.cause) for link in found.chain] == [
        ("/pool/MaxPool", "pool", (4,), True),
        ("/up/Resize", "up", (8,), False),
    ]
    assert (found.node, found.changes) == ("/Concat", ())
    assert found.to_dict().items() >= {"node": "/Concat", "judge": "onnxruntime"}.items()


@pytest.mark.parametrize(
    ("shape", "kind"),
    [
        ((1, 3, 9, 7), "size"),
        ((1, 8, 8, 3), "order"),
        ((8, 8, 3), "order"),
        ((3, 8, 8), "rank"),
        ((1, 1, 8, 8), "channels"),
    ],
)
def test_suggestions_are_numpy_that_onnxruntime_takes(shape, kind):
    found = check(unet(), shape)
    assert found.kind == kind
    assert found.suggestions
    for suggestion in found.suggestions:
        mended = eval(suggestion.code[0], {"np": np, "x": random(*shape)})
        assert (mended.shape,) == suggestion.shapes
        session_of(unet()).run(None, {"x": mended})


def test_check_takes_from_the_file_what_is_left_out():
    assert check(tokens(), "2,6").outputs == ((2, 6, 4), (2, 6))
    assert check(model_of("float[1,4] x", "y = Relu(x)")).ok
    assert check(voice(), "1,1,7").suggestions[0].shapes[0] == (1, 1, 8)
    with pytest.raises(InputError, match="a number for B, T, given with -i, in ids, mask:B,T"):
        check(tokens())


def test_check_reads_the_order_of_axes_from_the_file():
    body = "a = Transpose<perm=[0,3,1,2]>(x)\n y = Conv(a, w)"
    found = check(model_of("float[N,H,W,3] x", body, weights={"w": (1, 3, 5, 5)}), "1,4,9,3")
    assert found.at_fault == (("height", 4),)
    assert found.suggestions[0].shapes == ((1, 5, 9, 3),)


def test_an_argument_needs_no_shape_beside_it(tmp_path):
    assert cli(voice(), tmp_path, "solve").output.startswith("L = 8 or more")
    assert cli(voice(), tmp_path, "solve", "--arg", "sr=8000").output.startswith("L = 4 or more")
    result = CliRunner().invoke(main, ["solve", "lenet", "--arg", "sr=8000"])
    assert (result.exit_code, "one shape per input" in result.output) == (2, True)


def test_summary_nests_nodes_by_their_modules():
    found = summary(unet(), "1,3,8,8")
    assert [(row.path, row.kind, row.depth, row.params) for row in found] == [
        ("input", "input", 1, 0),
        ("down", "module", 1, 108),
        ("down.conv", "Conv", 2, 108),
        ("/down/Relu", "Relu", 2, 0),
        ("pool", "MaxPool", 1, 0),
        ("up", "Resize", 1, 0),
        ("/Concat", "Concat", 1, 0),
        ("head", "Conv", 1, 16),
    ]
    assert found.params == 124
    assert found["/pool/MaxPool"] is found["pool"]
    assert (found["pool"].receptive_field, found["pool"].stride) == ((4, 4), (2, 2))
    assert found["down"].flops == found["down.conv"].flops == 2 * 108 * 64
    assert sum(row.memory for row in found if row.depth == 1) == found.memory


def test_summary_leaves_out_shapes_and_constants():
    found = summary(classifier(), "1,1,8,8")
    assert [(row.kind, row.params, row.dropped) for row in found][1:3] == [
        ("Conv", 18, (1, 1)),
        ("Reshape", 0, (0, 0)),
    ]
    assert [(row.kind, row.params) for row in found][3:] == [("MatMul", 90)]
    assert (
        summary(classifier(), "1,1,9,9").rows[-1].to_dict().items()
        >= {
            "node": "MatMul_6",
            "failed": True,
        }.items()
    )


def test_summary_shows_the_branch_taken():
    found = summary(voice(), "1,1,10", kwargs={"sr": 8000})
    assert [(row.shape, row.params) for row in found if row.node] == [((1, 1, 7), 4)]
    assert (found.params, found.flops, found.memory_parts["activations"]) == (12, 56, 28)


@pytest.mark.parametrize("place", ["pool", "/pool/MaxPool", "'/pool/MaxPool'", "c"])
def test_where_names_a_module_a_node_or_a_result(place):
    answer = solve(unet(), "1,3,H,H", where=f"H/2 < 6 and {place}.shape[2] >= 4", verify=False)
    assert list(answer.sizes) == [8, 10]


def test_questions():
    def sizes(model, **question):
        return list(solve(model, "1,1,H,H", where="H < 12", **question).sizes)

    assert sizes(classifier()) == [7, 8]
    assert sizes(classifier(), lossless=True) == [7]
    assert sizes(classifier(), flatten=32) == [9, 10]
    pooled = 'a = MaxPool<kernel_shape=[4,4], strides=[4,4]>(x)\n y = Resize(a, "", s)'
    pooled = model_of("float[N,1,H,W] x", pooled, weights={"s": np.float32([1, 1, 4, 4])})
    assert sizes(pooled, same_size=True) == [4, 8]
    assert [stage.layer for stage in solve(unet()).steps.forward][:3] == ["input", "pool", "up"]
    with pytest.raises(InputError, match=r"no node or module poool; did you mean pool\?"):
        solve(unet(), where="poool.shape[2] > 1")


def test_a_node_can_be_plotted(tmp_path):
    pytest.importorskip("matplotlib")
    figure = solve(unet(), "1,3,H,H", verify=False).plot(tmp_path / "a.png", layer="/pool/MaxPool")
    assert [*figure.axes[0].patches[0].get_data().values[1:5]] == [1, 1, 2, 2]


def test_names_of_nodes_stay_text():
    model = named(unet(), "a", "b", "<b>{0}\x1b[2J", "d", "<b>{}\n\x1b[2J", "f")
    answer = solve(model, verify=False)
    for result in (answer, answer.steps, check(model, "1,3,9,8"), summary(model, "1,3,9,8")):
        assert "<b>{" in str(result)
        assert "\x1b" not in str(result)
        assert "<b>{" not in result._repr_html_()


def test_memory_is_the_peak_of_live_results():
    weights = 4 * (108 + 16 + 4)
    # At Concat: its two inputs, and its result of twice their size.
    parts = {"weights": weights, "input": 4 * 3 * 64, "activations": 4 * 4 * 4 * 64}
    found = summary(unet(), "1,3,8,8")
    assert {kind: size for kind, size in found.memory_parts.items() if size} == parts


@pytest.mark.parametrize(
    ("inputs", "body", "each"),
    [
        ("float16[N] x", "a = Relu(x)\n y = Neg(a)", 4),
        ("float[N] x", "a = Cast<to=10>(x)\n y = Greater(a, a)", 3),
        ("uint8[N] x", "a = Identity(x)\n b = Flatten(a)\n y = Add(b, b)", 1),
        ("double[N] x", "a = Neg(x)\n b = Flatten(a)\n c = Neg(b)\n y = Add(c, b)", 24),
    ],
)
def test_memory_has_the_widths_of_the_file(inputs, body, each):
    assert summary(model_of(inputs, body), "1000").memory_parts["activations"] == 1000 * each


@pytest.mark.parametrize(
    ("layer", "shape", "body", "weights"),
    [
        (nn.Conv2d(4, 6, 3, 2, groups=2), (2, 4, 9, 7), "Conv<group=2, strides=[2,2]>(x, w)", None),
        (nn.ConvTranspose1d(4, 6, 3, 2), (2, 4, 9), "ConvTranspose<strides=[2]>(x, w)", None),
        (nn.Linear(4, 6), (3, 4), "Gemm<transB=1>(x, w)", None),
        (nn.Linear(4, 6), (2, 3, 4), "MatMul(x, w)", {"w": (4, 6)}),
        (nn.Linear(4, 6), (2, 3, 4), 'Einsum<equation="...i,oi->...o">(x, w)', None),
        (
            nn.GRU(4, 6),
            (5, 2, 4),
            "GRU<hidden_size=6>(x, w, r)",
            {"w": (1, 18, 4), "r": (1, 18, 6)},
        ),
    ],
)
def test_flops_are_those_of_torch(layer, shape, body, weights):
    with FlopCounterMode(display=False) as counter:
        layer(torch.zeros(shape))
    weights = weights or {"w": tuple(layer.weight.shape)}
    model = model_of(f"float{list(shape)} x", f"y = {body}", weights=weights)
    assert summary(model).flops == counter.get_total_flops() > 0


def test_pick_finds_the_largest_size_that_fits():
    best = pick(unet(), "1,3,H,H", memory=100_000)[0]
    assert best.size == math.isqrt((85_000 - 512) // 76) // 2 * 2
    assert best.memory == 512 + 76 * best.size**2


def test_each_batch_gets_its_own_limit():
    """One pixel costs as much as 32x32, so one shape of a volume says little of the rest."""
    body = "a = Conv<strides=[32,32]>(x, w)\n y = ConvTranspose<strides=[32,32]>(a, v)"
    model = model_of("float[N,1,H,W] x", body, weights={"w": (1, 1, 1, 1), "v": (1, 1, 32, 32)})
    picks = pick(model, memory="10MB", limit=2)
    assert [each.memory > 7_000_000 for each in picks] == [True, True]


def test_what_has_no_trace_is_run_or_refused():
    body = """
        a = Conv(x, w)
        y = Scan<num_scan_inputs=1, body = b (float e) => (float o) { o = Neg(e) }>(a)
    """
    model = model_of("float[1,1,L] x", body, weights={"w": (1, 1, 5)})
    model.graph.node[1].attribute[1].g.input[0].type.tensor_type.ClearField("shape")
    model.graph.node[1].attribute[1].g.output[0].type.tensor_type.ClearField("shape")
    assert check(model, "1,1,3").suggestions[0].shapes == ((1, 1, 5),)
    found = summary(model, "1,1,8")
    assert (found["output"].shape, found.params, found.memory) == ((1, 1, 4), 5, None)
    with pytest.raises(sizesolver.UndecidedError, match="only a trace sees the sizes inside"):
        solve(model, where="a.shape[2] > 3")


@pytest.mark.parametrize(
    ("inputs", "body", "products"),
    [
        (
            "float[2,3,5,4] q, float[2,3,7,4] k, float[2,3,7,6] v",
            "y = Attention(q, k, v)",
            2 * 3 * 5 * 7 * (4 + 6),
        ),
        (
            "float[2,5,12] q, float[2,7,12] k, float[2,7,18] v",
            "y = com.microsoft.MultiHeadAttention<num_heads=3>(q, k, v)",
            2 * 3 * 5 * 7 * (4 + 6),
        ),
        (
            "float[2,5,8] x, float[8,36] w, float[36] b",
            "y = com.microsoft.Attention<num_heads=3>(x, w, b)",
            2 * 5 * 8 * 36 + 2 * 3 * 5 * 5 * (4 + 4),
        ),
        ("uint8[5,4] a, uint8[4,3] b", "y = MatMulInteger(a, b)", 5 * 4 * 3),
    ],
)
def test_flops_of_fused_and_quantised_products(inputs, body, products):
    assert summary(model_of(inputs, body, opset=23)).flops == 2 * products


def test_tiles_and_padding_give_the_whole():
    image = torch.from_numpy(random(1, 3, 61, 50))
    whole = sizesolver.OnnxModel(denoiser())(nn.functional.pad(image, (0, 0, 0, 1)))[:, :, :61]
    plan = tile(denoiser(), "1,3,61,50", memory="60kB")
    assert (plan.exact, plan.validated, plan.count > 1) == (True, True, True)
    assert "onnxruntime agreed" in str(plan)
    for wrapped in (Fit(denoiser()), Tiled(denoiser(), size=24)):
        torch.testing.assert_close(wrapped(image), whole)
        torch.testing.assert_close(pickle.loads(pickle.dumps(wrapped))(image), whole)


def test_fit_passes_on_the_other_inputs():
    assert Fit(voice(), pad="L", crop=False)(torch.ones(1, 1, 3), 16000).shape == (1, 1, 1)
    assert Fit(voice(), pad="L", crop=False)(torch.ones(1, 1, 6), 8000).shape == (1, 1, 3)


def test_what_needs_the_pytorch_model_is_refused():
    with pytest.raises(InputError, match="those of an ONNX model are fixed"):
        sizesolver.design(unet(), "1,3,9,9")
    with pytest.raises(InputError, match="not an ONNX model"):
        solve(unet(), verify=False).dynamic_shapes()


def test_opening_a_session_is_not_the_pace_of_validation(monkeypatch):
    now, opened, delay = time.monotonic, runtime.open_session, []

    def slowly(*args, **kwargs):
        delay.append(99)
        return opened(*args, **kwargs)

    monkeypatch.setattr(time, "monotonic", lambda: now() + sum(delay))
    monkeypatch.setattr(runtime, "open_session", slowly)
    validation = solve(unet(), "1,3,H,H", budget=Budget(seconds=60)).validation
    assert (delay, validation.skipped) == ([99], [])
