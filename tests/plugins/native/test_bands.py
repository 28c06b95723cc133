"""Random chains of windows, in a cache so small that they take many bands."""

from dataclasses import replace

import numpy as np

import mlc
from mlc_ir import interpret
from mlc_native.codegen import target
from mlc_native.planning import bands, schedule
from support.native_cases import assert_close, window


def layer(op, rng, x):
    channels, kind = x.shape[-1], rng.choice(["pointwise", "depthwise", "direct", "pool", "scale"])
    if kind == "scale":  # the reduction keeps it from being an epilogue
        gate = op.reduce_max(x, axes=(1, 2))
        return op.relu(x - gate / 4)
    height = 1 if kind == "pointwise" else int(rng.integers(1, 5))
    window = {
        "strides": (int(rng.choice([1, 1, 2, 3])), 1),
        "pads": (rng.integers(0, height + (kind != "pool"), 2).tolist(), (0, 0)),
        "dilations": (1 if kind == "pool" else int(rng.choice([1, 1, 2])), 1),
    }
    if kind == "pool":
        return op.pool(x, kind="max", kernel=(height, 1), **window)
    groups = channels if kind == "depthwise" else 1
    weights = rng.standard_normal((height, 1, channels // groups, channels), np.float32)
    return op.relu(op.convolve(x, weights / 3, groups=groups, **window))


def test_a_second_result_is_whole_where_the_next_layer_skips_lines(monkeypatch):
    monkeypatch.setattr(bands, "MAX_RECOMPUTED", 9)
    rng, graph = np.random.default_rng(1), mlc.Graph()
    data = rng.standard_normal((1, 66, 64, 16), np.float32)
    x, op = graph.add_input("x", mlc.Type.of(data)), graph.builder()
    product = op.convolve(x, np.eye(16, dtype="f4")[None, None], **window(pads=[(0, 0)] * 2))
    second = product * 2
    skipping = window((4, 1), [(0, 0)] * 2)
    graph.set_outputs([op.pool(product, kind="max", kernel=(1, 3), **skipping), second])
    found = mlc.compile(graph, backend="native", threads=1).run({"x": data})
    assert_close(found.values(), interpret(graph, [data]))


def test_random_chains(monkeypatch):
    small = replace(target.host(), l2=48 << 10)
    monkeypatch.setattr(target, "host", lambda: small)
    monkeypatch.setattr(bands, "MAX_RECOMPUTED", 9)
    monkeypatch.setattr(schedule, "MIN_TASK", 10)
    rng, banded = np.random.default_rng(0), 0
    for _ in range(40):
        data = rng.standard_normal((rng.integers(1, 4), rng.integers(100, 130), 16, 12), np.float32)
        graph = mlc.Graph()
        values, op = [graph.add_input("x", mlc.Type.of(data))], graph.builder()
        for _ in range(3):
            values.append(layer(op, rng, values[-1]))
        # A second result of an inner layer is needed whole, whatever the next layer skips.
        extras = [[], [], [], [values[1]], [values[1] * 2]][rng.integers(5)]
        graph.set_outputs([values[-1], *extras])
        model = mlc.compile(graph, backend="native", threads=int(rng.integers(1, 4)))
        assert_close(model.run({"x": data}).values(), interpret(graph, [data]))
        banded += any("bands" in step.method for step in model.plan({"x": data}).steps)
    assert banded > 25
