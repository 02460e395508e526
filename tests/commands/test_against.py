"""`solve A --against B`."""

import json
import random

import pytest
import torch
from click.testing import CliRunner
from torch import nn
from torch.export import Dim, export
from torch.nn import functional as F

from sizesolver import Budget, InputError, UndecidedError, solve
from sizesolver.cli.commands import main

pytestmark = pytest.mark.filterwarnings("ignore")
needs_export = pytest.mark.skipif(not hasattr(Dim, "DYNAMIC"), reason="this torch exports less")


class Padding(nn.Module):
    def forward(self, signal):
        if signal.size(2) % 2:
            signal = F.pad(signal, (0, 1))
        return F.avg_pool1d(signal, 2)


def run(*words):
    return CliRunner().invoke(main, ["solve", *words])


def test_each_side_has_its_sizes_and_the_line_that_refuses_them():
    def pairs(x):
        return x.unflatten(0, (-1, 2)).sum()

    def triples(x):
        return x.unflatten(0, (-1, 3)).sum()

    found = solve(pairs, "L", against=triples)
    assert (found.exact, bool(found)) == (True, False)
    assert list(found.only_first & range(1, 13)) == [2, 4, 8, 10]
    assert list(found.only_second & range(1, 13)) == [3, 9]
    lines = [[reason.site.source.text for reason in side] for side in found.reasons]
    assert lines == [[f"return x.unflatten(0, (-1, {n})).sum()"] for n in (3, 2)]
    assert found.confirmed == [(2,), (3,)]


def test_the_report():
    result = run("Conv1d(1,1,3)", "--against", "Conv1d(1,1,5,padding=1,stride=2)", "-i", "1,1,L")
    assert result.exit_code == 1
    assert result.stdout.splitlines() == [
        "A and B give different output shapes   (input 1,1,L; eval mode)",
        "A        Conv1d(1,1,3)",
        "B        Conv1d(1,1,5,padding=1,stride=2)",
        "only A   no size",
        "only B   no size",
        "both     L = 3 or more",
        "outputs  differ for L = 4 or more",
        "         at 4, A gives [1, 1, 2]   parting at 0 (conv1d)",
        "         at 4, B gives [1, 1, 1]   parting at 0 (conv1d)",
        "proved for all L; each was validated by real runs, both at 4",
    ]


def test_models_that_are_alike_exit_with_0():
    result = run("Conv2d(1,1,5)", "--against", "Conv2d(1,1,3), Conv2d(1,1,3)", "--json")
    assert (result.exit_code, json.loads(result.stdout)["same"]) == (0, True)


def test_without_a_proof_they_are_not_called_alike(tmp_path):
    (file := tmp_path / "net.py").write_text("def net(x):\n    return x[: len(str(len(x))) * 99]\n")
    result = run(f"{file}:net", "--against", "ReLU()", "-i", "L", "--up-to", "20", "--json")
    assert (result.exit_code, json.loads(result.stdout)["same"]) == (3, None)
    found = solve(f"{file}:net", "L", against=torch.relu, budget=Budget(up_to=20))
    assert str(found).startswith("no difference found, but that is not proved")
    with pytest.raises(UndecidedError, match="up to 20"):
        bool(found)
    assert not solve(f"{file}:net", "L", against=torch.diff, budget=Budget(up_to=20))


def test_a_condition_narrows_both():
    assert solve("Conv1d(1,1,3)", "1,1,L", against="AvgPool1d(2)", where="3 <= L <= 4")


def test_a_branch_on_data_needs_each_outcome_on_both_sides():
    def either(x):
        return x if x.sum() > 0 else x[1:]

    assert solve(either, "L", against=either)
    assert not solve(either, "L", against=torch.relu)
    assert solve(lambda x: x.nonzero(), "L", against=lambda x: x.argwhere()).has_counts


def test_outputs_that_cannot_be_compared_cost_the_proof():
    found = solve(lambda x: x[x > 0], "L", against=torch.relu)
    assert (found.differ, found.exact) == (False, False)
    assert "in only one of the two" in str(found)
    with pytest.raises(UndecidedError):
        bool(found.other_outputs)


def drawn(x):
    return x[random.randint(0, 2)]


def test_a_size_that_is_left_out_is_not_refused():
    found = solve(drawn, "L", against=torch.sum)
    assert (found.unsure, found.only_second) == ({1, 2}, set())
    assert (found.exact, found.to_dict()["same"]) == (False, None)
    assert "unsure   L = 1..2" in str(found)
    assert "not proved: A may or may not run the unsure sizes" in str(found)
    with pytest.raises(UndecidedError, match="outside the unsure sizes"):
        bool(found)


def test_a_sure_difference_stands_beside_unsure_sizes():
    found = solve(torch.sum, "L", against=lambda x: drawn(x.view(-1, 2)[:, 0]))
    assert (found.same, found.unsure) == (False, {2, 4})
    assert list(found.only_first & range(1, 7)) == [1, 3, 5]


def test_sizes_that_neither_is_sure_of_are_noted():
    found = solve(drawn, "L", against=lambda x: x[2])
    assert found
    assert "A may run some of them" in str(found)


def test_a_size_that_the_optimiser_may_let_through_is_unsure():
    oracle = pytest.importorskip("onnx_oracle")
    body = "s = Shape(x)  h = Div(s, three)  t = Concat<axis=0>(h, two)  y = Reshape(x, t)"
    model = oracle.model_of("float[L] x", body, weights={"two": [2], "three": [3]})
    found = solve(lambda x: x.view(-1, 2), "L", against=model)
    assert oracle.session_of(model).run(None, {"x": torch.ones(6).numpy()})[0].shape == (3, 2)
    assert (6 in found.unsure, found.differ) == (True, False)


def test_a_flatten_is_compared_where_a_head_does_not_fit():
    one, other = (f"Flatten(), Linear({width}, 2)" for width in (4, 6))
    assert solve(one, "1,2,L", against=other, flatten=4).both == {2}


def test_keywords_are_matched_by_name_or_else_by_position():
    def first(a, b):
        return a[2] + b[4]

    assert solve(first, "b:M", "a:L", against=lambda x, y: x[2] + y[4])
    assert solve(first, "b:M", "a:L", against=lambda b, a: a[2] + b[4])
    assert solve(first, "x:L", "y:M", against=lambda x, y: x[2] + y[4])
    flagged = {"b": "M", "a": "L", "flag": True}
    assert solve(lambda b, a, flag: first(a, b), kwargs=flagged, against=first)
    assert solve(
        lambda b, a, flag: first(a, b), kwargs=flagged, against=lambda a, b, **_: first(a, b)
    )


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch has no TorchScript")
def test_a_torchscript_trace_is_compared_by_real_runs():
    traced = torch.jit.trace(Padding().eval(), torch.rand(1, 1, 8))
    found = solve(Padding().eval(), "1,1,L", against=traced, budget=Budget(up_to=8))
    assert (found.exact, found.same) == (False, False)
    assert (found.only_first.known, found.other_outputs.known) == ({1}, {3, 5, 7})


@needs_export
def test_an_exported_program_lends_its_shapes():
    dynamic = [{2: Dim.AUTO}]
    program = export(Padding(), (torch.rand(1, 1, 8),), dynamic_shapes=dynamic)
    found = solve(Padding(), against=program, train=False)
    assert (found.declared_by, found.exact) == (1, True)
    assert 8 in found.both
    assert 7 in found.only_first | found.other_outputs  # as the guard is enforced or not
    assert not found.only_second
    assert {reason.site.op for reason in found.reasons[0]} == {"export guard"}
    assert solve(program, against=program.run_decompositions())
    with pytest.raises(InputError, match="have 1 and 2 inputs"):
        solve(torch.add, "L", "L", against=program)


def test_a_traced_export_that_froze_a_branch(tmp_path):
    pytest.importorskip("onnx")
    pytest.importorskip("onnxruntime")
    old = {"dynamo": False} if torch.__version__ >= "2.5" else {}
    named = {"input_names": ["input.1"], "dynamic_axes": {"input.1": {2: "L"}}}
    torch.onnx.export(
        Padding(), (torch.rand(1, 1, 8),), file := tmp_path / "n.onnx", **named, **old
    )
    for found in (solve(Padding(), against=file), solve(file, "1,1,L", against=Padding())):
        assert found.exact
        assert list(found.other_outputs & range(2, 9)) == [3, 5, 7]
        assert {outcome.site.op for outcome in found.outcomes} == {"pad", "AveragePool"}


def test_errors_say_which_model():
    assert "model B: no such file" in run("lenet", "--against", "lost.py").stderr
    assert run("lenet", "--against", "lenet", "--steps").exit_code == 2


def test_labels_stay_text_in_a_notebook():
    model = type("<b>Net</b>", (nn.ReLU,), {})()
    assert "&lt;b&gt;Net" in solve(model, "L", against=torch.relu)._repr_html_()
