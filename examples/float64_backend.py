"""A backend that keeps float32 arithmetic in float64 between nodes: `--backend float64`."""

import numpy as np

import mlc

KERNELS = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "maximum": np.maximum,
    "exp": np.exp,
    "tanh": np.tanh,
    "matmul": np.matmul,
}


class Float64(mlc.Backend):
    name = "float64"
    priority = -1  # never chosen by "auto"

    def claims(self, node):
        """Other composites are decomposed first, and the interpreter runs what remains."""
        return node.op.name in KERNELS and node.output.dtype == np.float32

    def compile(self, graph, context):
        return Float64Executable(graph)


class Float64Executable(mlc.Executable):
    def __init__(self, graph):
        self.graph = graph
        self.steps = [mlc.Step.of(node, "float64") for node in graph]

    def run(self, inputs):
        return [np.array(result, np.float32) for result in evaluate(self.graph, inputs)]


def evaluate(graph, inputs):
    known = dict(zip(graph.inputs, inputs, strict=True))
    for node in graph:
        operands = [np.asarray(known.get(value, value.const), np.float64) for value in node.inputs]
        if node.op.name == "fused":  # a region of claimed nodes
            results = evaluate(node.attrs["body"], operands)
        else:
            results = [KERNELS[node.op.name](*operands)]
        known.update(zip(node.outputs, results, strict=True))
    return [known[value] for value in graph.outputs.values()]


@mlc.hookimpl
def mlc_backends():
    return [Float64()]
