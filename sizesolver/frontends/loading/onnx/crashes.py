"""Nodes that lack an operand which onnxruntime does not look for, so that it ends the process."""

from __future__ import annotations

from sizesolver.errors import InputError
from sizesolver.frontends.loading.onnx.graph import Graph, Node

_READ_EVERY_INPUT = {"Einsum", "Max", "Mean", "Min", "Sum", "com.microsoft.QLinearConcat"}
_READ_A_THIRD_INPUT = {"DFT", "LayerNormalization", "MaxUnpool"}
_COUNT_ON_FIVE_INPUTS = {"com.microsoft.QLinearLeakyRelu", "com.microsoft.QLinearSigmoid"}


def refuse_crashes(graph: Graph, name: str) -> None:
    """Before onnxruntime sees any of the graph, since some of these crash while they load."""
    for node in graph.all_nodes():
        if fault := _fault_of(node):
            raise InputError(
                f"onnxruntime cannot run {name} and may crash: {fault}, at {node.site}"
            )


def _fault_of(node: Node) -> str | None:
    op, inputs, outputs = node.op, node.inputs, node.outputs
    if op in _COUNT_ON_FIVE_INPUTS and len(inputs) == 4:
        return "the result has no zero point"
    if op in _READ_A_THIRD_INPUT and inputs[2:] == [""]:
        return "the last input is an empty name instead of being left off"
    if op in _READ_EVERY_INPUT and "" in inputs:
        return "an input has no name"
    if (op == "Split" and "" in outputs) or (op == "BatchNormalization" and "" in outputs[:3]):
        return "an output has no name"
    if op == "Split" and node.get("num_outputs", len(outputs)) != len(outputs):
        return "num_outputs is not the number of outputs"
    return None
