"""Programs from `torch.export`. A call of `program.module()` is the judge."""

import copy
import itertools
import json

import pytest
import torch
from click.testing import CliRunner
from torch import nn
from torch.export import Dim, export
from torch.nn import functional as F

import sizesolver
from sizesolver import Budget, Fit, InputError, check, pick, solve, summary, tile
from sizesolver.algebra.evaluate import evaluate
from sizesolver.cli.commands import main
from sizesolver.ir.tensor import tensors_in

pytestmark = [
    pytest.mark.filterwarnings("ignore"),
    pytest.mark.skipif(not hasattr(Dim, "DYNAMIC"), reason="this torch exports too little"),
]


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Skip(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4), nn.MaxPool2d(2))
        self.up = nn.ConvTranspose2d(4, 3, 2, 2)

    def forward(self, image):
        return self.up(self.down(image)) + image


def exported(model, *dims, dynamic=None):
    model = model if isinstance(model, nn.Module) else Function(model)
    return export(model.eval(), (torch.rand(dims),), dynamic_shapes=[dynamic or {0: Dim.DYNAMIC}])


@pytest.fixture(scope="module")
def program():
    sizes = {0: Dim("batch", max=4), 2: Dim.DYNAMIC, 3: Dim.DYNAMIC}
    return exported(Skip(), 2, 3, 8, 12, dynamic=sizes)


def assert_agrees(model, *shapes, upto=14):
    answer = solve(model, *shapes)
    module = model.module() if isinstance(model, torch.export.ExportedProgram) else model
    assert answer.exact, answer.obstacle
    assert answer
    for point in itertools.product(range(1, upto + 1), repeat=len(answer.names)):
        sizes = dict(zip(answer.names, point, strict=True))
        args, kwargs = answer.subject.arguments(
            lambda spec, dtype, sizes=sizes: torch.ones(spec.at(sizes), dtype=dtype)
        )
        try:
            real = [[tuple(t.shape) for t in tensors_in(module(*args, **kwargs))]]
        except (RuntimeError, AssertionError, IndexError):
            real = []
        outputs = [each for each in answer.selection.trace.outputs if point in each.region][:1]
        assert [[tuple(evaluate(n, sizes) for n in d) for d in o.shapes] for o in outputs] == real
    return answer


def without_guards(program):
    """As releases before 2.9 make it, whose hook checks the ranges."""
    return program.module(check_guards=False) if hasattr(program, "_guards_code") else program


def reloaded(program, folder):
    torch.export.save(program, folder / "net.pt2")
    return torch.export.load(folder / "net.pt2")


@pytest.mark.parametrize(
    "form",
    [
        lambda program, _: program,
        lambda program, _: program.module(),
        lambda program, _: copy.deepcopy(program.module()),
        lambda program, _: program.run_decompositions(),
        lambda program, _: without_guards(program),
        reloaded,
        lambda program, _: nn.Sequential(nn.MaxPool2d(2), program.module()),
    ],
    ids=["program", "module", "copy", "decomposed", "no guards", "loaded", "within a model"],
)
def test_each_form_is_proved(program, form, tmp_path):
    assert_agrees(form(program, tmp_path), "N,3,H,8", upto=9)


@pytest.mark.parametrize("form", [lambda program: program, without_guards])
@pytest.mark.parametrize(
    "dim",
    [
        lambda: Dim("n"),
        lambda: Dim("n", min=2, max=11),
        lambda: Dim("n", min=3),
        lambda: 3 * Dim("n", max=4),
        lambda: 2 * Dim("n", min=2, max=5) + 1,
        lambda: Dim("n", max=10) + 1,
        lambda: None,
    ],
    ids=["free", "from 2", "from 3", "3n", "2n+1", "n+1", "static"],
)
def test_ranges_count_as_far_as_torch_enforces_them(dim, form):
    assert_agrees(form(exported(torch.sin, 9, 2, dynamic={0: dim()})), "L,C")


def _gradless(x):
    with torch.no_grad():
        return x.unfold(0, 4, 3)


def _autocast(x):
    with torch.autocast("cpu"):
        return (x[:, None] @ x[None, :3]).float()


def _checked(x):
    torch._check(x.size(0) % 3 != 1)
    return x[: torch.sym_max(x.size(0) // 2, 3)]


def _mapped(x):
    from functorch.experimental.control_flow import map as each

    return each(lambda row: row * 2, x.expand(3, -1).T)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.cond(x.size(0) > 5, lambda a: a[1:].sum(), lambda a: a.sum(), (x,)),
        lambda x: torch.cond(x.sum() > 0, lambda a: a[2:] * 2, lambda a: a[:-2] + 1, (x,)),
        lambda x: F.pad(x, (0, 1)) if x.size(0) % 2 else x,
        lambda x: x.new_ones(int(x.size(0) / 2) - 2),
        lambda x: x[x > 0].sum(),
        lambda x: x.unique(return_inverse=True)[1][4],
        _gradless,
        _autocast,
        _checked,
        _mapped,
    ],
    ids=[
        *("cond", "cond on data", "frozen", "floats", "mask", "unique"),
        *("no_grad", "autocast", "check", "map"),
    ],
)
def test_control_flow_and_arithmetic(function):
    dynamic = {0: Dim.AUTO} if function is _mapped else None  # some releases fix its length
    assert_agrees(exported(function, 12, dynamic=dynamic), "L")


def test_the_rows_of_a_map_are_stacked_contiguously():
    from functorch.experimental.control_flow import map as each

    def transposed_rows(x):
        return each(lambda row: row.T * 2, x).reshape(-1)

    program = exported(transposed_rows, 4, 5, 2, dynamic={1: Dim.AUTO})
    assert 5 in assert_agrees(program.run_decompositions(), upto=6).sizes


def test_a_list_of_vectors_is_not_taken_for_one_shape():
    class Joined(nn.Module):
        def forward(self, parts, settings):
            return torch.cat(parts[:3])[6] * parts[3]

    parts = [torch.rand(4), torch.rand(5), torch.rand(0), torch.tensor(2.0)]
    dynamic = [[{0: Dim.AUTO}, {0: Dim.AUTO}, None, None], {"none": []}]
    program = export(Joined(), (parts, {"none": []}), dynamic_shapes=dynamic)
    answer = assert_agrees(program, upto=5)
    assert ((4, 3) in answer.sizes, (3, 3) in answer.sizes) == (True, False)


def test_another_higher_order_op_is_left_to_real_runs(monkeypatch):
    monkeypatch.delitem(sizesolver.frontends.exported.control.CONTROL, "wrap_with_set_grad_enabled")
    answer = solve(exported(_gradless, 12), budget=Budget(up_to=12))
    assert "wrap_with_set_grad_enabled is not followed" in answer.obstacle
    assert 12 in answer.sizes
    assert 3 not in answer.sizes


def test_the_program_gives_the_call():
    class Tokens(nn.Module):
        def forward(self, ids, extra, *, mask, double=False):
            return torch.cat([ids * mask, extra["tail"]], 1)[:, 3:] * (1 + double)

    length = Dim("length", min=6, max=9)
    ids, tail = torch.ones(2, 7, dtype=torch.long), torch.ones(2, 8, dtype=torch.long)
    dynamic = {"ids": {1: length}, "extra": {"tail": {1: length + 1}}, "mask": {1: length}}
    program = export(
        Tokens(),
        (ids, {"tail": tail}),
        {"mask": ids > 0, "double": True},
        dynamic_shapes=dynamic | {"double": None},
    )
    answer = assert_agrees(program)
    (name,) = answer.names
    assert [str(spec).replace(name, "L") for spec in answer.inputs] == [
        "2,L:int64",
        "extra[tail]:2,L+1:int64",
        "mask:2,L:bool",
    ]
    assert list(answer.sizes) == [6, 7, 8, 9]
    assert solve(program, "2,L", {"tail": "2,8"}, "2,L").sizes == {7}
    with pytest.raises(InputError, match="missing the argument 'mask'"):
        solve(program, "2,L", {"tail": "2,8"})
    with pytest.raises(InputError, match="other parts than it had at export"):
        solve(program, "2,L", "2,8", "2,L")


def test_a_report_names_the_original_module_and_line(program):
    if hasattr(program, "_guards_code"):  # earlier releases assert that in the graph
        failure = check(without_guards(program), "1,3,9,8")
        assert (failure.site.module, failure.site.op) == ("", "add")
        assert failure.site.source.text == "return self.up(self.down(image)) + image"
    inner = exported(nn.Sequential(nn.ReLU(), Function(lambda x: x[1])), 8)
    (reason,) = solve(inner).reasons
    assert (reason.site.module, reason.site.op, reason.text) == ("1", "select", "N >= 2")


def test_the_other_verbs_see_the_original_layers(program):
    model = Skip().eval()
    rows = [
        [(r.path, r.kind, r.shapes, r.params, r.receptive_field, r.flops) for r in found.rows]
        for found in (summary(program, "1,3,8,8"), summary(model, "1,3,8,8"))
    ]
    assert rows[0] == rows[1]
    assert solve(program, "1,3,H,8", where="down.shape[2] == 5").sizes == {10}
    picks = [pick(each, "1,3,H,W", near=(21, 40))[0] for each in (program, model)]
    assert (picks[0].size, picks[0].flops) == (picks[1].size, picks[1].flops)
    plans = [tile(each, "1,3,100,100", size=32) for each in (program, model)]
    assert plans[0].exact
    assert plans[0].halo == plans[1].halo


def test_fit_pads_and_may_change_mode(program):
    module, x = program.module(), torch.rand(1, 3, 9, 11)
    for model in (program, module):
        found = Fit(model).train().eval()(x)
        assert torch.allclose(found, module(F.pad(x, (0, 1, 0, 1)))[..., :9, :11])
    with pytest.raises(NotImplementedError):
        module.eval()


def test_a_program_exported_for_training_says_so_and_keeps_its_statistics():
    program = export(nn.BatchNorm1d(2), (torch.rand(3, 2),), dynamic_shapes=[{0: Dim.DYNAMIC}])
    for form in (program, program.run_decompositions()):
        answer = solve(form, train=False)
        assert (answer.mode, answer.exact) == ("train", True)
        assert not form.state_dict["running_mean"].any()


def test_the_command_line_opens_a_file_only_by_the_expression_it_gives(program, tmp_path):
    torch.export.save(program, file := tmp_path / "net.pt2")
    refusal = CliRunner().invoke(main, ["solve", str(file), "--json"])
    assert refusal.exit_code == 2
    expression = json.loads(refusal.stdout)["error"].split('"')[1]
    opened = CliRunner().invoke(main, ["solve", expression, "--json"])
    assert json.loads(opened.stdout)["inputs"] == ["N,3,H,W"]
    assert json.loads(opened.stdout)["exact"]
