"""Shortcuts are taken only where their noise cannot change what a model means."""

import numpy as np
import pytest

import mlc
from mlc_ir import interpret

F32, RNG = np.float32, np.random.default_rng(0)
FILTERS = RNG.standard_normal((16, 16, 3, 3), F32) / 12
MIXING, BOX = FILTERS[:, :, :1, :1], np.ones((16, 16, 1, 1), F32)


def graph_of(build, shape):
    graph = mlc.Graph()
    graph.set_outputs({"y": build(graph.builder(), graph.add_input("x", mlc.Type(F32, shape)))})
    return graph


def steps(build, shape):
    return mlc.compile(graph_of(build, shape), backend="native").plan().steps


def normalised(op, y):
    centred = y - op.reduce_mean(y, axes=(2, 3))
    return centred / op.sqrt(op.reduce_mean(centred**2, axes=(2, 3)) + 1e-5)


def in_a_loop(op, y):
    body = op.subgraph([y.type, mlc.Type(F32, ())], lambda op, state, _: [op.floor(state)])
    attrs = {"body": body, "states": 1, "sequences": 1}
    return op.emit("scan", [y, op.const(F32([0, 0]))], attrs)[0]


AT_RISK = {
    "a comparison": lambda op, y: y + 0.5 > 0,
    "a rounding": lambda op, y: op.round(y * 3),
    "a cast": lambda op, y: op.cast(y, to=np.dtype("int32")),
    "an index": lambda op, y: op.arg_max(y, axis=1),
    "a root": lambda op, y: op.sqrt(op.relu(y)),
    "a power": lambda op, y: op.abs(y) ** 0.3,
    "a logarithm": lambda op, y: op.log(op.relu(y) + 1e-6),
    "a divisor": lambda op, y: 1 / op.average_pool(y, kernel=(2, 2)),
    "views": lambda op, y: op.sign(op.reshape(op.concat(y, y, axis=2), shape=(-1,))),
    "a pool": lambda op, y: op.max_pool(y, kernel=(2, 2)) > 0,
    "a sigmoid's threshold": lambda op, y: op.sigmoid(y) > 0.5,
    "a box filter": lambda op, y: op.conv(op.relu(y), BOX) > 0,
    "a step": lambda op, y: op.where(y > 0, y + 1, y),
    "a loop": in_a_loop,
}
SAFE = {
    "an output": lambda op, y: op.relu(y),
    "a dividend": lambda op, y: y / 3,
    "a trained layer": lambda op, y: op.conv(op.relu(y), MIXING) > 0,
    "activations": lambda op, y: op.gelu(op.mish(op.silu(op.softplus(y))), approximate="tanh"),
    "activations that compare": lambda op, y: op.prelu(op.elu(y), FILTERS[:, 0, :1, :1]),
    "a softmax": lambda op, y: op.log(op.softmax(y, axis=1)),
    "a normalisation": normalised,
    "a length": lambda op, y: y / op.sqrt(op.reduce_sum(y * y, axes=(1,))),
}


@pytest.mark.parametrize("name", AT_RISK | SAFE)
def test_winograd_is_for_results_that_bear_noise(name):
    def build(op, x):
        return (AT_RISK | SAFE)[name](op, op.conv(x, FILTERS))

    assert any("Winograd" in s.method for s in steps(build, (1, 16, 26, 26))) == (name in SAFE)


WHOLE = RNG.integers(0, 3, (16, 8)).astype(F32)
COUNTS = RNG.integers(0, 10, (64, 16)).astype(F32)
RARE = F32(RNG.random((64, 16)) < 0.02) / 8


def in_a_branch(op, x):
    body = op.subgraph([x.type], lambda op, x: [x @ WHOLE / 7])
    is_taken = op.reduce_sum(x, keepdims=False) > 0
    return op.floor(op.emit("if", [is_taken, x], {"then": body, "otherwise": body.copy()})[0])


def gated(op, x):
    image = op.reshape(x, shape=(1, 8, 8, 16))
    gate = op.reduce_max(image, axes=(1, 2)) + 2.0**127
    pointwise = {"strides": (1, 1), "pads": ((0, 0), (0, 0)), "dilations": (1, 1)}
    return op.convolve(image * gate, WHOLE[None, None], **pointwise)


# Each one's input makes every sum exact, in any order.
FOLDS = {
    "a rounding": (COUNTS, lambda op, x: op.floor(x @ WHOLE / 7)),
    "a rounding after a bias": (COUNTS, lambda op, x: op.ceil(op.relu((x @ WHOLE + 1) / 7))),
    "a comparison": (COUNTS, lambda op, x: op.transpose(x @ WHOLE * 0.1, perm=(1, 0)) > 7),
    "a root": (COUNTS, lambda op, x: op.sqrt((x @ WHOLE - 70) / 7)),
    "a rounding outside a branch": (COUNTS, in_a_branch),
    "rounding by a large offset": (COUNTS / 8, lambda op, x: x @ WHOLE + 2.0**23 - 2.0**23),
    "weights that overflow": (RARE, lambda op, x: x @ WHOLE * -3.4e38),
    "huge weights": (RARE, lambda op, x: x @ (WHOLE * 2.0**125) * 8),
    "weights that underflow": (COUNTS * 2.0**100, lambda op, x: x @ (WHOLE * 2.0**-140) * 1e-3),
    "a bias that overflows": (RARE, lambda op, x: (x @ WHOLE + 3e38 - 3e38) * 2),
    "the sign of zero": (RARE, lambda op, x: x @ WHOLE * -2),
    "a huge gate": (RARE, gated),
    "a spelt-out Mish": (-9 * COUNTS, lambda op, x: x * op.tanh(op.log(1 + op.exp(x))) < 0),
}


@pytest.mark.parametrize("backend", ["native", "numpy"])
@pytest.mark.parametrize("name", FOLDS)
def test_rewrites_keep_every_bit_that_matters(name, backend):
    x, build = FOLDS[name]
    graph = graph_of(build, x.shape)
    found, (expected,) = mlc.compile(graph, backend).run({"x": x})["y"], interpret(graph, [x])
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(np.signbit(found[found == 0]), np.signbit(expected[found == 0]))


def test_an_ordinary_normalisation_is_folded():
    scale, shift = RNG.standard_normal((2, 8), F32)
    (step,) = steps(lambda op, x: op.relu((x @ MIXING[:, :8, 0, 0] + 1) * scale + shift), (9, 16))
    assert list(step.ops) == ["matmul", "add", "maximum"]
