"""Random networks, large enough to be blocked, banded and shared out among threads.

Set MLC_NETWORKS to try more.
"""

import os
from dataclasses import replace

import numpy as np
import pytest

import mlc
from mlc_ir import interpret
from mlc_native.codegen import target
from mlc_native.planning import bands, schedule
from support.native_cases import assert_close


def layer(op, rng, x, twin):
    def pick(*options):
        return options[rng.integers(len(options))]

    def weights(*shape):
        return (rng.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))).astype(np.float32)

    channels, k, filters = x.shape[1], pick(2, 3, 3, 5, 7), pick(7, 16, 24, 96, 200)
    window = {"strides": (pick(1, 1, 2),) * 2, "pads": pick("same_upper", [(k // 2, k // 2)] * 2)}
    groups = pick(*[n for n in (1, 1, 2, 4) if channels % n == 0])
    grouped = (groups * pick(1, 4, 24), channels // groups, k, k)
    return pick(
        lambda: op.conv(x, weights(filters, channels, 1, 1), weights(filters)),
        lambda: op.conv(x, weights(filters, channels, 1, 1), strides=window["strides"]),
        lambda: op.conv(x, weights(channels, 1, k, k), groups=channels, **window),
        lambda: op.conv(x, weights(*grouped), groups=groups, **window),
        lambda: pick(op.max_pool, op.average_pool)(x, kernel=(k, k), **window),
        lambda: x * op.sigmoid(op.reduce_mean(x, axes=(2, 3))),
        lambda: op.concat(x, twin, axis=pick(1, 1, 0, 3)),
        lambda: op.silu(x + twin),
        lambda: x @ weights(x.shape[3], pick(5, 33)),
        lambda: op.softmax(x @ op.transpose(x, perm=(0, 1, 3, 2)) * 0.1) @ x,
        lambda: op.slice(x, axis=pick(1, 2, 3), step=pick(-1, 2)),
    )()


@pytest.mark.parametrize("seed", range(int(os.environ.get("MLC_NETWORKS", 40))))
def test_against_the_interpreter(seed, monkeypatch):
    rng, graph = np.random.default_rng(seed), mlc.Graph()
    shaped = replace(target.host(), l2=int(rng.choice([16, 64, 512])) << 10)
    monkeypatch.setattr(target, "host", lambda: shaped)
    monkeypatch.setattr(schedule, "MIN_TASK", int(rng.choice([10, 4000])))
    monkeypatch.setattr(bands, "MAX_RECOMPUTED", rng.choice([bands.MAX_RECOMPUTED, 9]))
    shape = (rng.integers(1, 4), rng.choice([1, 3, 20, 64]), *rng.integers(4, 45, 2))
    data = rng.standard_normal(shape, np.float32)
    values, op = [graph.add_input("x", mlc.Type.of(data))], graph.builder()
    while len(values) < 6 and values[-1].size < 500_000:
        twin = next(value for value in values if value.shape == values[-1].shape)
        values.append(layer(op, rng, values[-1], twin))
    graph.set_outputs([values[-1], *[value for value in values[1:-1] if rng.random() < 0.15]])
    model = mlc.compile(graph, backend="native", threads=int(rng.integers(1, 5)))
    assert_close(model.run({"x": data}).values(), interpret(graph, [data]))
