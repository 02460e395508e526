"""A signal that arrives while a model runs reaches its handler, and leaves the answer as it is."""

import signal
import sys
import threading
import time

import pytest
import torch
import torch.nn.functional as F

from sizesolver import Budget, check, load, solve, summary
from sizesolver.commands.check import changes
from sizesolver.frontends.python.guard import Guard
from sizesolver.frontends.python.run import Run
from sizesolver.signals import heeding_handlers, signals_held
from sizesolver.solver import smt

pytestmark = pytest.mark.skipif(not hasattr(signal, "SIGUSR1"), reason="needs POSIX signals")

arrivals = {"count": 0}  # a pass undoes what is stored in a global dict


def count(number, frame):
    arrivals["count"] += 1


def time_out(number, frame):
    raise TimeoutError("the caller's")


@pytest.fixture
def handle():
    arrivals["count"] = 0
    earlier = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGUSR1)}
    yield signal.signal
    for number, handler in earlier.items():
        signal.signal(number, handler)


def send_from(monkeypatch, owner, name, number):
    """The next call of this function sends the signal."""
    function, left = getattr(owner, name), [number]

    def sending(*args, **kwargs):
        if left:
            signal.raise_signal(left.pop())
        return function(*args, **kwargs)

    monkeypatch.setattr(owner, name, sending)


@pytest.mark.parametrize("name", ["SIGINT", "SIGUSR1"])
@pytest.mark.parametrize("place", [(Run, "require"), (Guard, "reserve")])
def test_what_a_handler_stores_is_kept(handle, monkeypatch, name, place):
    handle(signal.Signals[name], count)
    send_from(monkeypatch, *place, signal.Signals[name])
    answer = solve(load("lenet"))
    assert (str(answer.sizes), answer.exact, arrivals["count"]) == ("30..33", True, 1)
    assert signal.getsignal(signal.Signals[name]) is count


@pytest.mark.parametrize(("verb", "shape"), [(solve, "1,1,L"), (summary, "1,1,8")])
def test_what_a_handler_raises_is_not_the_models_failure(handle, verb, shape):
    def forward(x):
        try:
            signal.raise_signal(signal.SIGUSR1)
            return F.max_pool1d(x, 3)
        except Exception:
            return x

    handle(signal.SIGUSR1, time_out)
    with pytest.raises(TimeoutError, match="the caller's"):
        verb(forward, shape)
    assert torch._C._len_torch_function_stack() == torch._C._len_torch_dispatch_stack() == 0


def test_a_signal_that_keeps_coming_does_not_hold_up_the_answer(handle):
    def forward(x):
        signal.raise_signal(signal.SIGUSR1)
        return F.max_pool1d(x, 3)

    handle(signal.SIGUSR1, count)
    answer = solve(forward, "1,1,L")
    assert (str(answer.sizes), answer.exact) == ("3 or more", True)
    assert arrivals["count"] > 1


def test_a_handler_need_not_wait_for_an_endless_pass(handle):
    def forward(x):
        signal.raise_signal(signal.SIGUSR1)
        while True:
            time.sleep(0)

    handle(signal.SIGUSR1, time_out)
    with pytest.raises(TimeoutError, match="the caller's"):
        solve(forward, "1,L", budget=Budget(seconds=float("inf")))


@pytest.mark.parametrize("name", ["SIGINT", "SIGUSR1"])
@pytest.mark.parametrize("stage", ["trace", "real run"])
def test_an_onnx_file_leaves_signals_to_their_handlers(handle, monkeypatch, name, stage):
    runtime = pytest.importorskip("onnxruntime")
    from onnx_oracle import model_of

    model = model_of("float[1,1,L] x", "y = MaxPool<kernel_shape=[3]>(x)")
    right = solve(model).sizes
    place = (Run, "require") if stage == "trace" else (runtime.InferenceSession, "run")
    number = signal.Signals[name]

    handle(number, count)
    send_from(monkeypatch, *place, number)
    answer = solve(model)
    assert (answer.sizes, answer.exact, arrivals["count"]) == (right, True, 1)

    handle(number, time_out)
    send_from(monkeypatch, *place, number)
    with pytest.raises(TimeoutError, match="the caller's"):
        solve(model)


def ask_z3_in_vain(number, milliseconds, after=0.1):
    cubes = "(= (+ (* v0 v0 v0) (* v1 v1 v1)) (* v2 v2 v2))"
    query = f"(assert (and (> v0 0) (> v1 0) (> v2 0) {cubes}))(check-sat)"
    smt.Script("x").ask("(check-sat)", 100)  # Z3 is imported by now
    timer = threading.Timer(after, signal.pthread_kill, [threading.get_ident(), number])
    timer.start()
    try:
        return smt.Script("xyz").ask(query, milliseconds)
    finally:
        timer.join()


@pytest.mark.parametrize("milliseconds", [500, 1100])
def test_z3_leaves_ctrl_c_to_its_handler(handle, milliseconds):
    handle(signal.SIGINT, count)
    try:
        assert (ask_z3_in_vain(signal.SIGINT, milliseconds), arrivals["count"]) == ("unknown", 1)
    except KeyboardInterrupt:
        pytest.fail("the handler was passed over")


def test_a_handler_need_not_wait_for_z3(handle):
    handle(signal.SIGUSR1, time_out)
    start = time.monotonic()
    with pytest.raises(TimeoutError, match="the caller's"):
        ask_z3_in_vain(signal.SIGUSR1, 10_000, after=1.2)
    assert time.monotonic() - start < 5


def test_the_callers_own_z3_keeps_its_settings():
    import z3

    before = z3.get_param("ctrl_c"), z3.get_param("timeout")
    smt.Script("x").ask("(check-sat)", 123)
    assert (z3.get_param("ctrl_c"), z3.get_param("timeout")) == before


@pytest.mark.parametrize("place", ["advice", "layer text", "finalizer"])
def test_what_a_handler_raises_between_passes_is_not_swallowed(handle, monkeypatch, place):
    class Litter:
        def __del__(self):
            signal.raise_signal(signal.SIGUSR1)

    if place == "finalizer":
        monkeypatch.setattr(sys, "unraisablehook", lambda _: None)
        monkeypatch.setattr(changes._Finder, "lines", lambda _: [Litter()][:0])
    else:
        sender = (changes._Finder, "widths") if place == "advice" else (torch.nn.Linear, "__init__")
        send_from(monkeypatch, *sender, signal.SIGUSR1)
    handle(signal.SIGUSR1, time_out)
    with pytest.raises(TimeoutError, match="the caller's"):
        check("Flatten(), Linear(16, 2)", "1,1,5,5")
    assert signal.getsignal(signal.SIGUSR1) is time_out
    assert check("Flatten(), Linear(16, 2)", "1,1,4,4")


def test_a_handler_may_set_another(handle, monkeypatch):
    handle(signal.SIGUSR1, lambda *_: signal.signal(signal.SIGUSR1, count))
    send_from(monkeypatch, Run, "require", signal.SIGUSR1)
    solve("lenet")
    assert signal.getsignal(signal.SIGUSR1) is count


@pytest.mark.parametrize("wrap", [signals_held(), heeding_handlers])
def test_a_handler_that_raises_while_they_are_put_back_leaves_none_out(handle, monkeypatch, wrap):
    handle(signal.SIGINT, time_out)
    handle(signal.SIGUSR1, time_out)
    left = [1]

    def setting(number, handler):
        others = {signal.SIGINT, signal.SIGUSR1} - {number}
        if left and (back := [n for n in others if signal.getsignal(n) is time_out]):
            left.clear()
            signal.raise_signal(back[0])
        return handle(number, handler)

    with pytest.raises(TimeoutError, match="the caller's"):
        wrap(monkeypatch.setattr)(signal, "signal", setting)
    assert signal.getsignal(signal.SIGINT) is signal.getsignal(signal.SIGUSR1) is time_out


def test_ctrl_c_at_the_very_end_of_an_onnx_pass_reaches_its_handler(handle):
    pytest.importorskip("onnxruntime")
    from onnx_oracle import model_of

    def send_on_exit(frame, event, _):
        generator = event == "call" and getattr(frame.f_locals.get("self"), "gen", None)
        if frame.f_code.co_name == "__exit__" and generator and "signals_held" in repr(generator):
            sys.setprofile(None)
            kept.append(generator)  # as a traceback would
            signal.raise_signal(signal.SIGINT)

    model, kept = model_of("float[1,1,L] x", "y = MaxPool<kernel_shape=[3]>(x)"), []
    handle(signal.SIGINT, count)
    sys.setprofile(send_on_exit)
    try:
        solve(model, verify=False)
    finally:
        sys.setprofile(None)
    assert (arrivals["count"], signal.getsignal(signal.SIGINT)) == (1, count)


def test_a_handler_need_not_wait_for_a_model_that_blocks(handle):
    def forward(x):
        time.sleep(5)

    solve("lenet", verify=False)  # all is imported by now
    handle(signal.SIGUSR1, time_out)
    threading.Timer(0.5, signal.pthread_kill, [threading.get_ident(), signal.SIGUSR1]).start()
    start = time.monotonic()
    with pytest.raises(TimeoutError, match="the caller's"):
        solve(forward, "1,L")
    assert time.monotonic() - start < 4


def test_a_signal_does_not_cut_an_import_short(handle, monkeypatch, tmp_path):
    log = tmp_path / "log"
    (tmp_path / "imported_late.py").write_text(
        f"import signal\nwith open({str(log)!r}, 'a') as log:\n"
        "    log.write('begun ')\n    signal.raise_signal(signal.SIGUSR1)\n    log.write('done')\n"
    )
    monkeypatch.syspath_prepend(tmp_path)

    def forward(x):
        import imported_late  # noqa: F401

        return F.max_pool1d(x, 3)

    handle(signal.SIGUSR1, count)
    assert str(solve(forward, "1,1,L").sizes) == "3 or more"
    assert (log.read_text(), arrivals["count"]) == ("begun done", 1)
