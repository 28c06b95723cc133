"""A loop becomes a scan only with the same number of steps, whichever way it counts."""

import numpy as np
import pytest

import mlc
from mlc_ir import interpret

# The counter's start and step, and whether to go on with its next value, given the length.
COUNTS = {
    "up": (lambda n: 0 * n, 1, lambda i, n: i < n),
    "in twos": (lambda n: 0 * n + 1, 2, lambda i, n: i <= n - 1),
    "down": (lambda n: n - 1, -1, lambda i, n: i >= 0),
    "stops early": (lambda n: 0 * n, 1, lambda i, n: n - 2 > i),
}


@pytest.mark.parametrize("most", [None, 4])
@pytest.mark.parametrize("name", COUNTS)
def test_counting(name, most):
    (start, by, goes_on), graph = COUNTS[name], mlc.Graph()
    x, op = graph.add_input("x", mlc.Type(np.float32, ["n", "m"])), graph.builder()
    length, scalar = op.gather(op.shape(x), 0), mlc.Type(np.int64, ())

    def body(op, index, go, i, total, rows, n):
        total = op.tanh(total + op.gather(rows, i) * op.cast(index, to=np.float32))
        return goes_on(i + by, n), i + by, total, total

    first = op.reduce_sum(x, axes=(0,), keepdims=False)
    types = [scalar, mlc.Type(bool, ()), scalar, first.type, x.type, scalar]
    operands = (most, True, start(length), first, x, length)
    graph.set_outputs(op.loop(*operands, body=op.subgraph(types, body), states=2))
    model = mlc.compile(graph)
    for n in (7, 2, 3, 12, 4, 5):
        feed = {"x": np.random.default_rng(n).standard_normal((n, 3), np.float32)}
        for found, want in zip(
            model.run(feed).values(), interpret(graph, [feed["x"]]), strict=True
        ):
            np.testing.assert_allclose(found, want, atol=1e-5, strict=True)
        assert "interpreter" not in {step.method for step in model.plan(feed).steps}
