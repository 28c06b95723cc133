import numpy as np
import pytest
from mlc_l1_distance import l1_distance

import mlc

RNG = np.random.default_rng(0)


def similarity(centres):
    """exp(-distance / depth), for any number of rows."""
    graph, depth = mlc.Graph(), len(centres)
    x, op = graph.add_input("x", mlc.Type(centres.dtype, ("n", depth))), graph.builder()
    (distance,) = op.emit(l1_distance, [x, centres])
    graph.set_outputs({"y": op.exp(distance * (-1 / depth))})
    return graph


def check(model, centres, rows):
    x = RNG.standard_normal((rows, len(centres))).astype(centres.dtype)
    expected = np.exp(-np.abs(x[:, :, None].astype(float) - centres).mean(1))
    np.testing.assert_allclose(model.run({"x": x})["y"], expected, rtol=1e-5)
    return model.plan({"x": x}).steps


@pytest.mark.parametrize(("columns", "threads"), [(1, 1), (64, 1), (77, 2)])
def test_one_kernel_with_its_epilogue_serves_every_size(columns, threads):
    centres = RNG.standard_normal((19, columns), np.float32)
    model = mlc.compile(similarity(centres), threads=threads)
    for rows in (1, 2, 7, 900):
        (step,) = check(model, centres, rows)
        assert (step.method, step.ops) == ("L1 distance", ("l1_distance", "mul", "exp"))


@pytest.mark.parametrize(("dtype", "backend"), [("float64", "native"), ("float32", "numpy")])
def test_the_decomposition_serves_the_rest(dtype, backend):
    centres = RNG.standard_normal((5, 3)).astype(dtype)
    steps = check(mlc.compile(similarity(centres), backend), centres, 4)
    assert not any("l1_distance" in step.ops for step in steps)


@pytest.mark.parametrize("mlc_engine", ["native", "native-baseline"])
def test_speed(mlc_benchmark):
    """The baseline has the op, but not its kernel."""
    centres, x = (RNG.standard_normal(shape, np.float32) for shape in [(64, 256), (512, 64)])
    mlc_benchmark(similarity(centres), {"x": x})
