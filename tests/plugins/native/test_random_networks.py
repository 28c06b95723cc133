"""Random networks, large enough to be blocked, banded and shared out among threads.

Set MLC_NETWORKS to try more.
"""

import os
from dataclasses import replace

import numpy as np
import pytest

import mlc
from mlc_native.codegen import target
from mlc_native.planning import bands, schedule
from support.own_terms import assert_within_own_terms

ODD_VALUES = [np.nan, np.inf, -np.inf, -9999, 1e20, 3e38, 1e-40]


def normal(rng, *shape):
    return (rng.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))).astype(np.float32)


def bottleneck(op, rng, x):
    wide = op.relu(op.conv(x, normal(rng, 32, x.shape[1], 1, 1)))
    return op.conv(wide, normal(rng, 32, 1, 3, 3), groups=32, pads="same_upper")


def attention(op, rng, x):
    return op.softmax(x @ op.transpose(x, perm=(0, 1, 3, 2)) * 0.1) @ x


def convolution(*taps, **attrs):
    return lambda op, rng, x: op.conv(x, normal(rng, 40, x.shape[1], *taps), **attrs)


# Each network starts with one of these, and must reach the kernel that it is listed under.
OPENINGS = [
    ("Winograd", convolution(3, 3, pads="same_upper")),
    ("Winograd", convolution(3, 3)),
    ("Winograd", convolution(5, 5, pads="same_upper")),
    ("direct convolution", convolution(3, 2, dilations=(2, 2))),
    ("matmul", convolution(1, 1)),
    ("bands", bottleneck),
    (
        "depthwise",
        lambda op, rng, x: op.conv(x, normal(rng, x.shape[1], 1, 5, 5), groups=x.shape[1]),
    ),
    ("max pooling", lambda op, rng, x: op.max_pool(x, kernel=(3, 3))),
    ("reduction", lambda op, rng, x: x - op.reduce_mean(x, axes=(3,))),
    ("attention", attention),
]
NEED_ROOM = ("Winograd", "bands")


def layer(op, rng, x, twin):
    def pick(*options):
        return options[rng.integers(len(options))]

    def weights(*shape):
        return normal(rng, *shape)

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
        lambda: attention(op, rng, x),
        lambda: op.slice(x, axis=pick(1, 2, 3), step=pick(-1, 2)),
    )()


def spoilt(rng, data):
    """With a blank block, and with one kind of odd value in an element, a pixel and a line."""
    data, value = data.copy(), rng.choice(ODD_VALUES)
    _, _, y, x = rng.integers(data.shape)
    data[..., y : y + 9, x : x + 9] = 0
    for axes in [(), (1,), (1, 3)][: rng.integers(1, 4)]:
        place = rng.integers(data.shape)
        data[tuple(slice(None) if axis in axes else i for axis, i in enumerate(place))] = value
    return data


@pytest.mark.parametrize("seed", range(int(os.environ.get("MLC_NETWORKS", 40))))
def test_against_the_interpreter(seed, monkeypatch):
    rng, graph = np.random.default_rng(seed), mlc.Graph()
    kernel, opening = OPENINGS[seed % len(OPENINGS)]
    is_banded = kernel == "bands"
    shaped = replace(target.host(), l2=int(rng.choice([16, 64, 512][2 * is_banded :])) << 10)
    monkeypatch.setattr(target, "host", lambda: shaped)
    monkeypatch.setattr(schedule, "MIN_TASK", 10 if is_banded else int(rng.choice([10, 4000])))
    monkeypatch.setattr(bands, "MAX_RECOMPUTED", 9 if is_banded or seed % 2 else 0.12)
    channels, least = (
        (rng.choice([20, 64]), 24) if kernel in NEED_ROOM else (rng.choice([2, 3, 20]), 6)
    )
    data = rng.standard_normal((rng.integers(1, 4), channels, *rng.integers(least, 45, 2)), "f4")
    values, op = [graph.add_input("x", mlc.Type.of(data))], graph.builder()
    values.append(opening(op, rng, values[0]))
    while len(values) < 6 and values[-1].size < 500_000:
        twin = next(value for value in values if value.shape == values[-1].shape)
        values.append(layer(op, rng, values[-1], twin))
    graph.set_outputs([values[-1], *[value for value in values[1:-1] if rng.random() < 0.15]])
    model = mlc.compile(
        graph, backend="native", threads=int(rng.integers(1, 3 if is_banded else 5))
    )
    methods = [step.method for step in model.plan().steps]
    assert "interpreter" not in methods
    assert any(kernel in method for method in methods), methods
    assert assert_within_own_terms(model.run({"x": data}).values(), graph, [data]) == 1
    data = spoilt(rng, data)
    assert_within_own_terms(model.run({"x": data}).values(), graph, [data])
