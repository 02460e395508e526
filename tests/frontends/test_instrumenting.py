"""Instrumented code does what the original does, and answers stay right without it."""

import argparse
import textwrap
import types

import pytest
import torch
import torch.nn.functional as F
from sweeps import assert_agrees

from sizesolver.frontends.python import instrumenting
from sizesolver.frontends.python.stand_ins import FILTERS


def instrumented(function):
    code = instrumenting.instrumented(function.__code__, "", FILTERS)
    assert instrumenting.is_instrumented(code)
    made = types.FunctionType(code, function.__globals__, None, function.__defaults__)
    made.__kwdefaults__ = function.__kwdefaults__
    return made


def test_library_code_gives_the_same_results():
    text = "a few words, " * 20
    assert instrumented(textwrap.shorten)(text, 30) == textwrap.shorten(text, 30)
    parser = argparse.ArgumentParser()
    parser.add_argument("--size", type=int, nargs="+")
    parse = instrumented(argparse.ArgumentParser.parse_known_args)
    assert parse(parser, ["--size", "3", "4", "-x"]) == (argparse.Namespace(size=[3, 4]), ["-x"])


@pytest.mark.parametrize("gap", ["", "\n"])
def test_a_long_line_keeps_its_line_table(gap):
    function = eval("lambda x: (" + " " * 130 + f"int({gap}x) + len([x]))")
    made = instrumented(function)
    assert (made(2.5), list(made.__code__.co_lines())[-1][1]) == (3, len(made.__code__.co_code))


@pytest.mark.parametrize(
    "factor",
    [
        lambda x: int(x.shape[-1] / 4) + 1,
        lambda x: {8: 3}.get(x.shape[-1], 2),
        lambda x: 3 if type(x) is torch.Tensor else 1,
    ],
)
def test_on_a_python_whose_bytecode_is_strange(monkeypatch, factor):
    monkeypatch.setattr(instrumenting, "_works", lambda: False)
    instrumenting.instrumented.cache_clear()
    assert_agrees(lambda x: F.pixel_unshuffle(x, factor(x)), "1,1,H,H", exact=False, upto=12)
    instrumenting.instrumented.cache_clear()


def test_an_untried_python_is_tested_in_a_child(monkeypatch):
    monkeypatch.setattr(instrumenting, "_NEWEST_TRIED", (3, 0))
    monkeypatch.setattr(instrumenting, "_passes_self_test", None)
    assert instrumenting._works.__wrapped__()
