"""Numbers too small to be normal keep their value, and the model's own arithmetic its rounding."""

import numpy as np
import pytest

import mlc
from mlc_ir import interpret
from support.native_cases import window

F32 = np.float32
X = np.maximum(np.random.default_rng(0).standard_normal((1, 12, 12, 16), F32), 0)
TINY = np.random.default_rng(1).uniform(1e-39, 1e-38, (3, 3, 16, 16)).astype(F32)
CASES = {
    "a logarithm": lambda op, x: op.log(x + 1e-38),
    "a divisor": lambda op, x: x / (x + 1e-38),
    "a root": lambda op, x: op.sqrt(x * 1e-39),
    "a comparison": lambda op, x: x * 1e-40 > 0,
    "a large factor": lambda op, x: x * 1e-39 * 1e38,
    "an output": lambda op, x: x * 1e-39,
    "a sum": lambda op, x: op.reduce_sum(x * 1e-39),
    "a pool": lambda op, x: op.pool(x * 1e-39, kind="sum", kernel=(3, 3), **window()),
    "an exponential": lambda op, x: op.log(op.exp(-x - 87)),
    "a softmax": lambda op, x: op.log(op.softmax(op.minimum(x * 1000, 90))),
    "attention": lambda op, x: op.attention(
        x * 0, X.swapaxes(2, 3), F32([0] + [3e38] * 11)[:, None] + 0 * X, F32([0] + [-90] * 11)
    ),
    "a normalisation": lambda op, x: op.layer_norm(x * 0, epsilon=1e-40),
    "a product's weights": lambda op, x: (x * 1e36) @ TINY[0, 0],
    "a narrow product's weights": lambda op, x: (x * 1e36) @ TINY[0, 0, :, :3],
    "a product's terms": lambda op, x: x @ TINY[0, 0],
    "a convolution's weights": lambda op, x: op.convolve(x * 1e36, TINY, **window()),
    "depthwise weights": lambda op, x: op.convolve(x * 1e36, TINY[:, :, :1], groups=16, **window()),
    "a difference of equal products": lambda op, x: op.sqrt(x * x - op.abs(x) * x),
}


@pytest.mark.parametrize("backend", ["native", "numpy"])
@pytest.mark.parametrize("name", CASES)
def test_every_element_keeps_its_digits(name, backend):
    graph = mlc.Graph()
    graph.set_outputs({"y": CASES[name](graph.builder(), graph.add_input("x", mlc.Type.of(X)))})
    found, (expected,) = mlc.compile(graph, backend).run({"x": X})["y"], interpret(graph, [X])
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(found.astype(float), expected, rtol=2e-5)
