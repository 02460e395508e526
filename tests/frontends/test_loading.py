import io
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch import nn

from sizesolver.errors import InputError
from sizesolver.frontends.loading.examples import EXAMPLES
from sizesolver.frontends.loading.infer import infer_shape
from sizesolver.frontends.loading.models import load, resolve

NET = """
from torch import nn

class Block(nn.Conv2d):
    pass

class Net(nn.Sequential):
    def __init__(self, depth=2, pretrained=True, encoder_weights="imagenet"):
        super().__init__(*(Block(1, 1, 3) for _ in range(depth)))
        self.asked = (pretrained, encoder_weights)

class DiceLoss(nn.Module):
    pass

def make():
    return Net(5)

def sized(depth: int):
    return Net(depth)

def halve(x):
    return x[..., ::2]
"""


@pytest.fixture(autouse=True)
def write(tmp_path, monkeypatch):
    def write(name, source):
        Path(name).parent.mkdir(exist_ok=True, parents=True)
        Path(name).write_text(textwrap.dedent(source))

    monkeypatch.chdir(tmp_path)
    write("net.py", NET)
    return write


EXAMPLE_SIZES = {
    "lenet": ([30, 33], [29, 34]),
    "unet": ([16, 48], [8, 24, 33]),
    "unet3d": ([8, 16], [12]),
    "autoencoder": ([1, 7], []),
    "vit": ([64, 71], [63, 72]),
    "audio": ([36, 52], [35, 37]),
    "fixed-view": ([20, 32], [21]),
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_examples_run_at_their_sizes(name):
    model = load(name)
    dims = infer_shape(model).dims
    valid, invalid = (
        [torch.zeros([size if isinstance(dim, str) else dim for dim in dims]) for size in sizes]
        for sizes in EXAMPLE_SIZES[name]
    )
    for x in valid:
        model(x)
    for x in invalid:
        with pytest.raises(RuntimeError):
            model(x)


@pytest.mark.parametrize(
    ("text", "depth"),
    [
        ("net.py", 2),
        (Path("net.py"), 2),
        ("./net.py:Net", 2),
        ("net.py:Net(depth=4)", 4),
        ("net.py:make", 5),
        ("net.py:nn.Sequential(*[Net(d) for d in (1, 2, 3)])", 3),
        ("torch.nn:Sequential(ReLU())", 1),
        ("torch:nn.Sequential(nn.ReLU())", 1),
    ],
)
def test_python_forms(text, depth):
    assert len(load(text)) == depth


def test_forward_function_is_returned_uncalled():
    assert load("net.py:halve")(torch.zeros(8)).shape == (4,)


def test_an_instance_is_preferred_and_a_function_gets_its_mode(write):
    write("script.py", NET + "built = Net(7)\ndef run(x):\n    return built.training")
    assert len(load("script.py")) == 7
    assert load("script.py:run")(None) is False


@pytest.mark.parametrize("text", ["lenet", "net.py", "Linear(2,2)", "torch.nn:Linear(2,2)"])
@pytest.mark.parametrize("train", [False, True])
def test_mode_is_set_and_random_state_kept(text, train):
    state = torch.get_rng_state()
    assert {layer.training for layer in load(text, train=train).modules()} == {train}
    assert torch.equal(state, torch.get_rng_state())


def test_weights_are_fetched_only_on_request():
    assert load("net.py:Net").asked == (False, None)
    assert load("net.py:Net(3)").asked == (False, None)
    assert load("net.py:Net(3, True, encoder_weights='x')").asked == (True, "x")


def test_a_script_may_print_parse_arguments_and_import_siblings(write, capsys):
    script = """
        import argparse, sys
        from torch import nn
        from blocks import WIDTH
        argparse.ArgumentParser().parse_args()
        sys.path.append("elsewhere")
        print("hello")
        model = nn.Linear(WIDTH, 1)
        if __name__ == "__main__":
            sys.exit(1)
    """
    before = list(sys.argv), list(sys.path)
    for width in (3, 4):
        write(f"project {width}/blocks.py", f"WIDTH = {width}")
        write(f"project {width}/train.py", script)
        assert load(f"project {width}/train.py").in_features == width
    assert (sys.argv, sys.path) == before
    assert tuple(capsys.readouterr()) == ("", "hello\nhello\n")


@pytest.mark.parametrize("zoo", ["zoo", "v1.0"])
def test_a_file_in_a_package_may_import_relatively(write, zoo):
    write(f"{zoo}/__init__.py", "")
    write(f"{zoo}/parts.py", NET)
    write(f"{zoo}/top.py", "from .parts import Net\nmodel = Net(3)")
    assert len(load(f"{zoo}/top.py")) == 3


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_layer_text_in_a_file_or_on_stdin(encoding, newline, monkeypatch):
    data = f"Conv2d(1,6,3)  # 3×3{newline}ReLU(){newline}".encode(encoding)
    Path("layers (1).txt").write_bytes(data)
    monkeypatch.setattr(sys, "stdin", io.StringIO(data.decode()))
    assert str(load("layers (1).txt")) == str(load("-")) == str(load("Conv2d(1,6,3), ReLU()"))


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("x = 1\n1/0", r"ZeroDivisionError.*\(bad.py:2\)"),
        ("def f(:", r"SyntaxError.*\(bad.py:1\)"),
        ("import sys\nsys.exit(4)", r"exits with 4 \(bad.py:2\)"),
        ("import torch\ntorch.nn.Conv2d(3, 3, 3, groups=2)", r"groups \(bad.py:2\)"),
        ("import not_installed", "No module named 'not_installed'"),
        ("x = 1", "defines no model"),
        (NET + "class Other(nn.ReLU): pass", r"several models \(Net, Other\)"),
    ],
)
def test_broken_files_name_the_line(write, source, cause):
    write("bad.py", source)
    with pytest.raises(InputError, match=cause):
        load("bad.py")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "give an example"),
        ("lenett", "did you mean lenet"),
        ("nett.py:Net", "no such file: nett.py; did you mean net.py"),
        ("layers (1).txt", "no such file"),
        (".", "cannot read ., a folder; name a file"),
        ("net.py:Nett", "did you mean Net"),
        ("net.py:Net(", "cannot read"),
        ("net.py:Net(width=3)", "unexpected keyword argument 'width'"),
        ("net.py:sized", r"net.py:sized\(depth=...\)"),
        ("net.py:DiceLoss", "no forward"),
        ("net.py:3", "not int"),
        ("torch.nnn:ReLU", "did you mean torch.nn"),
        ("torch:nn.Relu", "did you mean ReLU"),
        ("torch.nn.ReLU", "did you mean torch.nn:ReLU"),
        ("torch.nn:", "after the colon"),
        ("net", r"did you mean net.py\?"),
        ("./net:Net", r"did you mean ./net.py:Net\?"),
        ("v1.0/layers.txt", "no such file"),
        ("My model (1).ipynb:Net", "notebook.*%load_ext sizesolver.*%%writefile net.py"),
        ("microsoft/resnet-50", r"from_pretrained\('microsoft/resnet-50'\)"),
        ("https://huggingface.co/org/m-1.5B/tree/main", r"from_pretrained\('org/m-1.5B'\)"),
        ("bert-base-uncased", r"give an example.*from_pretrained\('bert-base-uncased'\)"),
        ("timm/resnet18.a1_in1k", r"timm:create_model\('resnet18.a1_in1k'\)"),
    ],
)
def test_bad_models_name_the_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        load(text)


def test_the_form_offered_for_a_hugging_face_folder_loads():
    transformers = pytest.importorskip("transformers")
    transformers.ResNetConfig(hidden_sizes=[8], depths=[1]).save_pretrained("v1.0")
    with pytest.raises(InputError, match="folder") as caught:
        load("v1.0/")
    model = load(str(caught.value).split('"')[1])
    assert model(torch.zeros(1, 3, 32, 32)).last_hidden_state.shape == (1, 8, 8, 8)


@pytest.mark.parametrize(("name", "cause"), [("m.pt", "never opened"), ("m.data", "not UTF-8")])
def test_saved_models_are_refused(name, cause):
    torch.save(nn.Linear(8, 8), name)
    with pytest.raises(InputError, match=f"{cause}.*net.py:Net"):
        load(name)


def test_resolve_leaves_callables_alone():
    model = nn.Linear(2, 2)
    assert resolve(model, train=False) is model
    assert model.training
    assert resolve(torch.relu, train=None) is torch.relu
    assert not resolve("lenet", train=None).training


@pytest.mark.parametrize(
    ("model", "cause"),
    [(nn.ReLU, r"ReLU\(\)"), (nn.Linear(1, 1).state_dict(), "state_dict"), (None, "not NoneType")],
)
def test_resolve_refuses_what_cannot_run(model, cause):
    with pytest.raises(InputError, match=cause):
        resolve(model, train=None)


def test_other_threads_see_nothing_of_a_script(write, capsys):
    write(
        "net.py",
        """
        import sys, threading
        from torch import nn

        def look():
            print("seen")
            return list(sys.argv), [] + sys.path

        views = [look()]
        thread = threading.Thread(target=lambda: views.append(look()))
        thread.start()
        thread.join()
        model = nn.ReLU()
        model.views = views
        """,
    )
    own, other = load("net.py").views
    assert (len(own[0]), len(own[1]) > len(sys.path)) == (1, True)
    assert other == (sys.argv, sys.path)
    assert tuple(capsys.readouterr()) == ("seen\n", "seen\n")


def test_loading_in_threads_leaves_the_process_as_it_was(write):
    write("net.py", "import time, torch\ntime.sleep(0.005)\nmodel = torch.nn.ReLU()")
    before = sys.stdout, sys.argv, sys.path, list(sys.path)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(load, ["net.py", "lenet", "torch.nn:ReLU", "ReLU()", "net.py"] * 6))
    assert (sys.stdout is before[0], sys.argv is before[1], sys.path is before[2]) == (True,) * 3
    assert sys.path == before[3]


def test_large_weights_are_left_out_for_a_question_about_sizes():
    assert resolve("Linear(2100, 2100)", sizes_only=True)[0].weight.is_meta
    assert not resolve("Linear(2100, 2100)")[0].weight.is_meta
