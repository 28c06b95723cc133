"""Small models for the debugger and the report."""

import numpy as np
import onnx
from onnx import helper

from support.onnx_kit import floats, model_of

IMAGE = {"x": floats(1, 8, 10, 6)}


def convolutions():
    """Lowering moves its layout, folds its scale, recognises its SiLU and fuses the rest."""
    text = """(float[n, 8, 10, 6] x) => (float[n, 16, 10, 6] y) {
        [conv1] a = Conv <pads = [1, 1, 1, 1]> (x, w1)
        [scale] b = Mul(a, gain)
        [gate] c = Sigmoid(b)
        [silu] d = Mul(b, c)
        [conv2] e = Conv(d, w2)
        [skip] f = Add(e, d)
        [halves] g, h = Split <axis = 1, num_outputs = 2> (f)
        [swap] i = Concat <axis = 1> (h, g)
        [last] y = Tanh(i)
    }"""
    weights = {"w1": floats(16, 8, 3, 3) / 8, "w2": floats(16, 16, 1, 1) / 4}
    return model_of(text, gain=floats(16, 1, 1), **weights)


def squares(steps=4):
    """Squares x in a loop, and takes one branch of an If in each step."""
    text = """(float[2] x) => (float[2] y) {
        [loop] y = Loop(steps, go, x) <body = body (int64 i, bool on, float[2] old)
                => (bool again, float[2] new) {
            again = Identity(on)
            [square] squared = Mul(old, old)
            early = Less(i, steps)
            new = If(early) <
                then_branch = yes () => (float[2] kept) { kept = Identity(squared) },
                else_branch = no () => (float[2] negated) { negated = Neg(x) }>
        }>
    }"""
    return model_of(text, steps=np.int64(steps), go=True)


def chain(names):
    """Adds x to a sum once for each name, which both the node and its result get."""
    before = ["x", *names]
    nodes = [helper.make_node("Add", [before[i], "x"], [n], n) for i, n in enumerate(names)]
    x, y = (helper.make_tensor_value_info(name, 1, [2]) for name in ("x", names[-1]))
    graph = helper.make_graph(nodes, "chain", [x], [y])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def saved(folder, model, feed):
    """A command's arguments for this model and these inputs."""
    onnx.save(model, folder / "model.onnx")
    np.savez(folder / "in.npz", **feed)
    return folder / "model.onnx", "--inputs", folder / "in.npz"
