"""Opening an ONNX file: its inputs, its weights, and files that are broken."""

import pickle

import numpy as np
import onnx
import pytest
import torch
from onnx_oracle import model_of, proved

from sizesolver import Budget, InputError, UndecidedError, load, solve
from sizesolver.frontends.loading.onnx import reading
from sizesolver.frontends.python.real_run import OVER_TIME, RealRun
from sizesolver.ir.records import Site

PRODUCT = "y = MatMul(x, w)"


def product(rows=5, columns=3):
    return model_of("float[N,L] x", PRODUCT, weights={"w": (rows, columns)})


def saved(model, folder, **options):
    onnx.save(model, folder / "model.onnx", **options)
    return folder / "model.onnx"


def declaring(*inputs):
    model = model_of(", ".join(f"float[1] x{n}" for n in range(len(inputs))), "y = Identity(x0)")
    for info, dims in zip(model.graph.input, inputs, strict=True):
        info.CopyFrom(onnx.helper.make_tensor_value_info(info.name, 1, dims))
    return model


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        ([["batch", 3, "height", "width"]], [("batch", 3, "height", "width")]),
        ([[-1, 3, "?", "?"]], [("N", 3, "H", "W")]),
        ([[None, "-1", None, 3]], [("N", "H", "W", 3)]),
        ([["p2o.Dynamic.0", 3, "a.b", "a.b"]], [("N", 3, "H", "H")]),
        ([[1, "8*s0"], ["s0", "?"]], [(1, "8*s0"), ("s0", "x1_1")]),
        ([["?", "?"], [2, "?", 128]], [("N", "L"), (2, "N", 128)]),
        ([["?", "?"], [1, "?", 128]], [("N", "L"), (1, "x1_1", 128)]),
        ([["?", "N"]], [("N_", "N")]),
    ],
)
def test_names_come_from_the_file(inputs, expected):
    assert [spec.dims for spec in solve(declaring(*inputs), verify=False).inputs] == expected


def test_inputs_that_are_left_out_follow_those_given():
    model = model_of("int64[b,n] ids, int64[b,n] mask", "y = Add(ids, mask)")
    for shapes in (["2,L"], ["mask:2,L"]):
        assert {(s.dims, s.dtype) for s in solve(model, *shapes).inputs} == {((2, "L"), "int64")}
    with pytest.raises(InputError, match=r"no input 'masks'.*mask"):
        solve(model, "masks:2,L")


def test_a_recurrent_state_shares_the_batch():
    body = "t = Transpose<perm=[1, 0, 2]>(x)  o, y = RNN<hidden_size=4>(t, w, r, , , state)"
    weights = {"w": (1, 4, 3), "r": (1, 4, 4)}
    model = model_of("float[?,?,3] x, float[1,?,4] state", body, weights=weights)
    assert proved(model, up_to=3).inputs[1].dims == (1, "N", 4)
    assert proved(model, "2,L,3", up_to=3).inputs[1].dims == (1, 2, 4)


def test_failures_at_large_sizes_are_no_answer_while_small_ones_are_skipped(monkeypatch):
    def slow_where_it_works(subject, point, *_, **__):
        failure = RealRun(None, RuntimeError("too long"), Site("Add", "", None))
        return failure if point[0] > 8 else RealRun(OVER_TIME)

    monkeypatch.setattr("sizesolver.engine.size_by_size.run_model", slow_where_it_works)
    body = "i = Cast<to=7>(x)  y = ConstantOfShape(i)"
    with pytest.raises(UndecidedError, match="smaller ones were over the budget"):
        solve(model_of("float[L] x", body), verify=False)


def test_declared_numbers_are_conditions():
    answer = solve(declaring([1, 3, 32, "w"]), "1,3,H,W")
    assert ((32, 7) in answer.sizes, (33, 7) in answer.sizes) == (True, False)


def test_a_rate_takes_the_value_that_the_file_tests_for():
    body = """
        is_high = Equal(rate, high)
        y = If<then_branch = a () => (float p) { p = MatMul(x, w) },
               else_branch = b () => (float q) { q = MatMul(x, v) }>(is_high)
    """
    model = model_of(
        "float[1,L] x, int64 rate", body, weights={"w": (4, 3), "v": (2, 3), "high": 16000}
    )
    assert (list(solve(model).sizes), solve(model).shape_assumed) == ([4], True)
    assert list(solve(model, "1,L", 8000).sizes) == [2]


def test_local_functions_and_unsorted_nodes():
    function = '<domain: "local", opset_import: ["" : 18]> Twice (a) => (b) { b = MatMul(a, a) }'
    model = model_of("float[H,W] x", "y = local.Twice(t)  t = Relu(x)", functions=function)
    assert ((3, 3) in proved(model, up_to=4).sizes, (3, 4) in solve(model).sizes) == (True, False)


def test_a_loop_is_checked_and_not_proved():
    body = """
        y = Loop<body = b (int64 i, bool go, float[1,K] a) => (bool on, float[1,M] c) {
            on = Identity(go)  c = MatMul(a, w) }>(twice, yes, x)
    """
    model = model_of("float[1,L] x", body, weights={"w": (3, 3), "twice": 2, "yes": True})
    answer = solve(model, budget=Budget(up_to=9))
    assert (answer.exact, list(answer.sizes.known)) == (False, [3])
    assert "Loop has no rule" in answer.obstacle


def test_external_weights_are_needed_only_to_validate(tmp_path):
    file = saved(product(40, 40), tmp_path, save_as_external_data=True, location="weights")
    assert solve(file, "1,L").validation.ran == [(40,)]
    assert not solve(file, "1,L", budget=Budget(megabytes=0.001)).validation.ran
    (tmp_path / "weights").unlink()
    assert list(solve(file, "1,L", verify=False).sizes) == [40]
    with pytest.raises(InputError, match="onnxruntime cannot load"):
        solve(file, "1,L")


@pytest.mark.parametrize("location", ["../weights", "/weights", "link"])
def test_nothing_outside_the_folder_is_read(location, tmp_path):
    (folder := tmp_path / "inside").mkdir()
    (tmp_path / "weights").write_bytes(bytes(60))
    (folder / "link").symlink_to(tmp_path / "weights")
    weight = (model := product()).graph.initializer[0]
    onnx.external_data_helper.set_external_data(weight, location)
    weight.ClearField("raw_data")
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(InputError, match="outside its folder"):
        load(folder / "model.onnx")


def test_large_weights_in_the_file_stay_there(tmp_path):
    weights = {"w": (2100, 1000), "rows": np.arange(10_000) % 9}
    file = saved(
        model_of("float[N,L] x", PRODUCT + "  z = Gather(y, rows)", weights=weights), tmp_path
    )
    assert 80_000 < reading.read_file(file).ByteSize() < 81_000
    assert next(iter(solve(file, where="N < 12").sizes)) == (9, 2100)
    file.write_bytes(file.read_bytes()[:-5])
    with pytest.raises(InputError, match="cut short"):
        load(file)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "no ONNX model"),
        (b"PK\x03\x04 an archive", "no ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00", "Git LFS pointer"),
        (product().SerializeToString()[:70], "cut short"),
    ],
)
def test_a_broken_file_gets_one_line(content, words, tmp_path):
    (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(InputError, match=words) as refusal:
        solve(tmp_path / "model.onnx")
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(("last", "words"), [("Relu", "200,000 nodes"), ("local.F0", "deep")])
def test_functions_that_would_fill_the_memory_are_refused(last, words):
    names = [*(f"local.F{n}" for n in range(1, 20)), last]
    header = '<domain: "local", opset_import: ["" : 18, "local" : 1]>'
    functions = " ".join(
        f"{header} F{n} (a) => (c) {{ b = {name}(a)  c = {name}(b) }}"
        for n, name in enumerate(names)
    )
    with pytest.raises(InputError, match=words):
        solve(model_of("float[L] x", "y = local.F0(x)", functions=functions))


def test_the_loaded_model_runs_and_pickles(tmp_path):
    model = pickle.loads(pickle.dumps(load(saved(product(), tmp_path))))
    assert model(torch.ones(2, 5)).equal(torch.full((2, 3), 5.0))


def test_names_that_are_not_utf8(tmp_path, capsys):
    content = model_of("float[size] x", "y = Add(x, w)", weights={"w": (4,)}).SerializeToString()
    path = tmp_path / "model.onnx"
    path.write_bytes(content.replace(b"Add_0", b"Add\xff0").replace(b"size", b"si\xffe"))
    assert list(solve(path, verify=False).sizes) == [1, 4]
    path.write_bytes(content.replace(b"Add", b"A\xffd"))
    with pytest.raises(InputError, match="cannot load"):
        solve(path)
    assert not capsys.readouterr().out


def test_an_attribute_without_its_tensor():
    model = product()
    model.graph.node[0].attribute.add(name="value", type=onnx.AttributeProto.TENSOR)
    with pytest.raises(InputError, match="lacks its tensor"):
        solve(model)
