"""Answers as torch.export's dynamic shapes and as plain Python."""

import ast
import itertools
import json
import math
import re

import pytest
import torch
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from releases import needs_torch
from torch.nn import functional as F

from sizesolver import Budget, InputError, UndecidedError, load, solve
from sizesolver.cli import main


def exported(model, shape, example, **options):
    answer = solve(model, shape, verify=False, **options)
    program = torch.export.export(
        model, (torch.rand(example),), dynamic_shapes=answer.dynamic_shapes()
    )
    return program.module()


def pairwise(x):
    return [x[..., i + 1] for i in range(0, x.shape[-1], 2)]


@pytest.mark.parametrize(
    ("name", "shape", "where", "example", "others", "refused"),
    [
        ("unet", "N,3,H,W", [], (2, 3, 64, 48), [(1, 3, 32, 32), (3, 3, 48, 160)], (1, 3, 40, 32)),
        ("unet", "1,3,H,W", "W == 2*H", (1, 3, 48, 96), [(1, 3, 32, 64)], (1, 3, 32, 32)),
        ("audio", "1,1,L", [], (1, 1, 164), [(1, 1, 52), (1, 1, 1604)], (1, 1, 53)),
        pytest.param(
            *("lenet", "1,1,H,H", [], (1, 1, 32, 32), [(1, 1, 30, 30), (1, 1, 33, 33)]),
            (1, 1, 34, 34),
            marks=needs_torch("2.9", "export guards on the parity of a pool's input"),
        ),
        ("autoencoder", "1,3,H,W", [], (1, 3, 32, 20), [(1, 3, 5, 77)], (1, 3, 4, 9)),
    ],
)
def test_an_exported_model_runs_at_other_sizes(name, shape, where, example, others, refused):
    model = load(name)
    program = exported(model, shape, example, where=where)
    for size in others:
        x = torch.rand(size)
        assert torch.equal(program(x), model(x))
    with pytest.raises((AssertionError, RuntimeError), match=r"Guard failed|Expected input"):
        program(torch.rand(refused))


def test_keyword_inputs_share_their_axes():
    class Masked(torch.nn.Module):
        def forward(self, x, mask):
            return torch.stack([x, mask]).unflatten(2, (-1, 4))

    for first, args, kwargs in [("x:1,L", 0, ("x", "mask")), ("1,L", 1, ("mask",))]:
        shapes = solve(Masked(), first, "mask:1,L").dynamic_shapes()
        example = (torch.rand(1, 16),) * args, {key: torch.rand(1, 16) for key in kwargs}
        program = torch.export.export(Masked(), *example, dynamic_shapes=shapes).module()
        output = program(*[torch.rand(1, 24)] * args, **{k: torch.rand(1, 24) for k in kwargs})
        assert output.shape == (2, 1, 6, 4)


def test_a_single_size_is_static():
    assert solve("fixed-view", "1,1,H,H").dynamic_shapes() == ({},)


@pytest.mark.parametrize(
    ("model", "shape", "where"),
    [
        ("lenet", "1,1,H,W", []),
        ("ReLU()", "1,1,L", ["L % 32 >= 29"]),
        ("ReLU()", "1,1,L", ["L == 3 or L >= 9"]),
    ],
)
def test_sizes_that_export_cannot_express_come_with_a_way_out(model, shape, where):
    with pytest.raises(InputError, match=r"torch\.export cannot express") as refusal:
        solve(model, shape, where=where, verify=False).dynamic_shapes()
    hint = re.search(r'where="(.+)"', str(refusal.value))[1]
    assert solve(model, shape, where=[*where, hint], verify=False).dynamic_shapes()[0]


def test_export_refuses_what_is_not_established():
    with pytest.raises(InputError, match="cannot express"):
        solve("ReLU()", "1,1,H,W", where="W >= H").dynamic_shapes()
    with pytest.raises(InputError, match="no size works"):
        solve("lenet", where="H > 40").dynamic_shapes()
    with pytest.raises(UndecidedError, match="only checked up to 12"):
        solve(pairwise, "1,1,L", budget=Budget(up_to=12)).dynamic_shapes()


def compiled(answer):
    namespace = {}
    exec(answer.predicate(), namespace)
    return namespace["is_valid_size"]


def assert_same_set(answer, reach):
    accepts = compiled(answer)
    for point in itertools.product(range(-1, reach), repeat=len(answer.names)):
        assert accepts(*point) is (point in answer.sizes), point


@pytest.mark.parametrize(
    ("model", "shape", "reach"),
    [("lenet", "1,1,H,W", 90), ("unet", "N,3,H,W", 18), ("audio", "1,1,L", 400)],
)
def test_predicate_of_a_model(model, shape, reach):
    assert_same_set(solve(model, shape, verify=False), reach)


terms = st.sampled_from(["H", "W", "H // 3", "H % 5", "W % 4", "2*W - H", "H*W", "max(H, W)", "7"])
tests = st.builds("{} {} {}".format, terms, st.sampled_from(["==", "!=", "<", ">="]), terms)


@settings(max_examples=30)
@given(st.builds("{} {} {}".format, tests, st.sampled_from(["and", "or"]), tests))
def test_predicate_of_any_condition(where):
    answer = solve(F.relu, "1,1,H,W", where=where, verify=False, budget=Budget(up_to=30))
    assert_same_set(answer, 24)


def test_predicate_with_a_square_root():
    def square(x):
        side = int(math.sqrt(x.shape[2] * x.shape[3]))
        return x.reshape(1, 1, side, side)

    assert_same_set(solve(square, "1,1,math,W", verify=False, budget=Budget(up_to=20)), 21)


def test_predicate_reads_well():
    assert solve("unet", "1,3,H,W").predicate("fits") == (
        "def fits(H: int, W: int) -> bool:\n"
        "    # For input 1,3,H,W in eval mode; proved for all sizes.\n"
        "    return H >= 16 and H % 16 == 0 and W >= 16 and W % 16 == 0\n"
    )


def test_predicate_does_not_guess_past_its_limit():
    accepts = compiled(solve(pairwise, "1,1,ValueError", budget=Budget(up_to=12)))
    assert [size for size in range(13) if accepts(size)] == [2, 4, 6, 8, 10, 12]
    with pytest.raises(ValueError, match="checked only up to 12"):
        accepts(14)


def test_the_users_text_stays_text():
    answer = solve("lenet", where='(H > 30\r\nand H < 33) # """ import os\n')
    (function,) = ast.parse(answer.predicate()).body
    assert [type(statement) for statement in function.body] == [ast.Return]
    assert_same_set(answer, 40)
    for name in ("f(): pass\nimport os\ndef g", "class", "math", 3):
        with pytest.raises(InputError, match="name"):
            answer.predicate(name)


def test_predicate_on_the_command_line():
    source = solve("lenet").predicate()
    assert CliRunner().invoke(main, ["solve", "lenet", "--predicate"]).stdout == source
    as_json = CliRunner().invoke(main, ["solve", "lenet", "--predicate", "--json"]).stdout
    assert json.loads(as_json)["predicate"] == source
