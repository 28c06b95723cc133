"""Windows of odd shapes on few channels or much padding, with an infinity or a NaN in the image."""

import numpy as np
import pytest

import mlc
from mlc_ir import interpret


def draw(seed):
    rng, graph = np.random.default_rng(seed), mlc.Graph()

    def pick(*options):
        return options[rng.integers(len(options))]

    rank, groups, depth = pick(1, 2, 2), pick(1, 1, 2, 3, 5), pick(1, 1, 2, 3, 32)
    kernel = [pick(1, 2, 3, 3, 7) for _ in range(rank - 1)] + [pick(1, 3, 3, 7, 9, 70)]
    dilations = [pick(1, 1, 2, 9) if taps < 9 else 1 for taps in kernel]
    reaches = [(taps - 1) * apart + 1 for taps, apart in zip(kernel, dilations, strict=True)]
    pads = [(pick(0, n // 2, n - 1), pick(0, n // 2, n)) for n in reaches]
    size = [max(pick(1, 5, 12, 37), n - sum(pad)) for n, pad in zip(reaches, pads, strict=True)]
    window = {"strides": [pick(1, 1, 1, 2, 3) for _ in kernel], "pads": pads}
    image = rng.standard_normal((pick(1, 2), *size, groups * depth), np.float32)
    image.flat[rng.integers(image.size)] = pick(0, np.inf, np.nan)
    x, op = graph.add_input("x", mlc.Type.of(image)), graph.builder()
    weights = rng.standard_normal((*kernel, depth, groups * pick(1, 1, 2, 3)), np.float32)
    y = op.convolve(x, weights, groups=groups, dilations=dilations, **window)
    pooled = op.pool(x, kind=pick("max", "sum"), kernel=kernel, dilations=dilations, **window)
    graph.set_outputs([pick(y, op.relu(y + 1)), pick(pooled, pooled * 2)])
    return graph, image


@pytest.mark.parametrize("seed", range(30))
def test_values_and_where_they_are_not_finite(seed):
    graph, image = draw(seed)
    found = mlc.compile(graph, backend="native", threads=2).run({"x": image})
    for got, want in zip(found.values(), interpret(graph, [image]), strict=True):
        largest = np.abs(want[np.isfinite(want)]).max(initial=0)
        np.testing.assert_allclose(got, want, rtol=0, atol=2e-5 * largest, strict=True)
