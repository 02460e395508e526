"""Running an ONNX model on onnxruntime's CPU kernels."""

from __future__ import annotations

import re
import threading
import time
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch

from sizesolver.errors import InputError
from sizesolver.frontends.loading.onnx.graph import Graph, Node
from sizesolver.spelling import one_line

_FATAL_ONLY = 4
# It decides no size, and the passes that run again after it crash on some half-precision files.
_WIDENING = "FuseFp16InitializerToFp32NodeTransformer"
_PREFIX = re.compile(r"^\[ONNXRuntimeError\] : \d+ : \w+ : (Load model from .*? failed: ?)?")
_NODE = re.compile(
    r"Non-zero status code returned while running (\S+) node\. Name:'(.*?)' Status Message: "
)
_CODE_PLACE = re.compile(
    r"(/\S+/)?\w+\.(cc|h|cpp):\d+ (.*? was false\. |.*?\)( const)?( \[with .*?\])? )?"
)
_NO_ROOM = re.compile(r"Failed to allocate|Available memory of|bad_alloc")
_arena_lock = threading.Lock()


class Rejection(RuntimeError):
    """onnxruntime does not take these inputs. `op` and `node` say where, if it does."""

    op = node = ""


def may_crash(graph: Graph) -> bool:
    """A pool on blocks of channels ends the process, by dividing by 0, if its result is empty."""
    return any(_may_be_empty(n) for n in graph.all_nodes() if n.op in ("AveragePool", "MaxPool"))


def _may_be_empty(pool: Node) -> bool:
    kernels = pool.get("kernel_shape")
    if not isinstance(kernels, list) or len(kernels) != 2:
        return False
    strides, dilations = (pool.get(name) or [1, 1] for name in ("strides", "dilations"))
    if str(pool.get("auto_pad")).startswith("SAME"):
        return max(dilations) > 1
    pads = pool.get("pads", []) if pool.get("auto_pad") != "VALID" else []
    axes = enumerate(zip(kernels, strides, dilations, strict=False))
    return any(gap * (kernel - 1) - sum(pads[i::2]) >= step for i, (kernel, step, gap) in axes)


def open_session(
    source: str | bytes, name: str, most_bytes: int | None = None, *, careful: bool = False
) -> Any:
    """If `careful`, no kernel works on blocks of channels."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = _FATAL_ONLY, torch.get_num_threads()
    with _arena_lock:
        if most_bytes is not None:
            _limit_memory(options, most_bytes)
        return _loaded(source, name, options, [_WIDENING, *["NchwcTransformer"] * careful])


def result_types(model: bytes, name: str) -> dict[str, str]:
    """By name. Raises InputError if the model is ill-typed, or a kernel is missing."""
    return {each.name: each.type for each in _as_written(model, name).get_outputs()}


@cache
def channel_block() -> int:
    """How many channels make a block on this processor."""
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 13, "com.microsoft.nchwc": 1]>
        g (float[1, 4, 1, 1] x) => (float[1, C, 1, 1] y) { y = com.microsoft.nchwc.ReorderInput(x) }
    """)
    session = _as_written(model.SerializeToString(), "a node on blocks of channels")
    return int(run(session, {"x": np.zeros((1, 4, 1, 1), np.float32)})[0].shape[1])


def _as_written(model: bytes, name: str) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = _FATAL_ONLY, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return _loaded(model, name, options)


def _loaded(source: str | bytes, name: str, options: Any, disabled: Sequence[str] = ()) -> Any:
    try:
        return onnxruntime.InferenceSession(
            source,
            options,
            ["CPUExecutionProvider"],
            disabled_optimizers=disabled,
            enable_fallback=0,  # it would print the error, and try the same again
        )
    except Exception as error:  # its classes share no base
        cause = one_line(_plain(str(error)), 300)
        raise InputError(f"onnxruntime cannot load {name}: {cause}") from None


def _limit_memory(options: Any, most_bytes: int) -> None:
    """Only a shared arena can have a limit. A session keeps the one that it was opened with."""
    place = onnxruntime.OrtMemoryInfo(
        "Cpu", onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, onnxruntime.OrtMemType.DEFAULT
    )
    arena = onnxruntime.OrtArenaCfg({"max_mem": most_bytes})
    onnxruntime.create_and_register_allocator(place, arena)
    options.add_session_config_entry("session.use_env_allocators", "1")
    options.add_session_config_entry("session.use_device_allocator_for_initializers", "1")


def run(session: Any, feeds: Mapping[str, np.ndarray], deadline: float | None = None) -> list[Any]:
    """Raises Rejection, MemoryError or TimeoutError."""
    options = onnxruntime.RunOptions()
    options.log_severity_level = _FATAL_ONLY
    seconds = threading.TIMEOUT_MAX if deadline is None else deadline - time.monotonic()
    alarm = threading.Timer(
        min(seconds, threading.TIMEOUT_MAX), setattr, (options, "terminate", True)
    )
    if deadline is not None:
        alarm.start()
    try:
        return list(session.run(None, dict(feeds), options))
    except Exception as error:
        if options.terminate:
            raise TimeoutError from None
        if _NO_ROOM.search(str(error)):
            raise MemoryError(_plain(str(error))) from None
        rejection = Rejection(_plain(_NODE.sub("", str(error))))
        if places := _NODE.findall(str(error)):
            rejection.op, rejection.node = places[-1]
        raise rejection from None
    finally:
        alarm.cancel()


def _plain(message: str) -> str:
    """Without the status code, and the place in onnxruntime's source."""
    return " ".join(_CODE_PLACE.sub("", _PREFIX.sub("", message)).split())
