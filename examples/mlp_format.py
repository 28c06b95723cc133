"""An importer and an exporter, for multilayer perceptrons in JSON.

{"mlp": 1, "layers": [{"weights": [[1, 2], [3, 4]], "bias": [0, 1], "activation": "relu"}]}
"""

import json
from pathlib import Path

import numpy as np

import mlc

ACTIVATIONS = ("relu", "sigmoid", "tanh")


def accepts(source):
    if not isinstance(source, Path) or not source.is_file():
        return False
    with source.open("rb") as file:
        return b'"mlp"' in file.read(64)


def load(path, context):
    layers = json.loads(path.read_bytes())["layers"]
    graph = mlc.Graph(path.stem, context.ops)
    x = graph.add_input("x", mlc.Type(np.float32, ["batch", len(layers[0]["weights"])]))
    op = graph.builder()
    for number, layer in enumerate(layers):
        op.sources = (f"layer{number}",)  # what reports and errors call these nodes
        x = x @ np.float32(layer["weights"]) + np.float32(layer["bias"])
        if "activation" in layer:
            x = op.emit(layer["activation"], [x])[0]
    graph.set_outputs({"y": x})
    return graph


def save(graph, path, context):
    layers, x = [], list(graph.outputs.values())[-1]
    while x.producer:
        layer = {}
        if activation := x.made_by(*ACTIVATIONS):
            layer["activation"], x = activation.op.name, activation.inputs[0]
        layer["bias"], x = _peel(x, "add")
        layer["weights"], x = _peel(x, "matmul")
        layers.insert(0, layer)
    if len(graph.outputs) > 1 or graph.inputs != [x]:
        raise mlc.MlcError("a perceptron has one input and one output")
    path.write_text(json.dumps({"mlp": 1, "layers": layers}))


def _peel(value, op):
    """For `op(x, constant)`, the constant and x."""
    node = value.made_by(op)
    if node is None or node.inputs[1].const is None:
        raise mlc.MlcError(f"{value.name!r} is not part of a perceptron's layer")
    return node.inputs[1].const.tolist(), node.inputs[0]


@mlc.hookimpl
def mlc_importers():
    return [mlc.Importer("mlp", accepts, load)]


@mlc.hookimpl
def mlc_exporters():
    return [mlc.Exporter("mlp", (".mlp",), save)]
