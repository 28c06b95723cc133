"""Kernels against the interpreter, with blocks so small that every axis gets cut."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mlc
from mlc_ir import interpret
from mlc_numpy import blocks, routines

seeded = settings(max_examples=60, derandomize=True, deadline=None, database=None)


@pytest.fixture(scope="module", autouse=True, params=["whole", "cut"])
def block_sizes(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLC_CACHE_MB", "0")  # a cached plan would have the other sizes
        if request.param == "cut":
            sizes = {
                "BLOCK": 24,
                "ANCHORED_BLOCK": 24,
                "MIN_ROWS": 4,
                "MAX_COLUMNS": 5,
                "WORK_PER_THREAD": 10,
            }
            for name, size in sizes.items():
                patch.setattr(blocks, name, size)
            patch.setattr("mlc_numpy.regions.MAX_REPEATED", 48)
        yield


def noise(*shape, dtype=np.float32):
    return np.random.default_rng(len(shape)).standard_normal(shape).astype(dtype)


def check(build, *arrays):
    graph = mlc.Graph()
    values = [graph.add_input(f"x{i}", mlc.Type.of(array)) for i, array in enumerate(arrays)]
    results = build(graph.builder(), *values)
    graph.set_outputs(results if isinstance(results, list) else [results])
    feed = {value.name: array for value, array in zip(values, arrays, strict=True)}
    model = mlc.compile(graph, "numpy", threads=3, skip_passes=["split_groups"])
    for got, expected in zip(model.run(feed).values(), interpret(graph, arrays), strict=True):
        np.testing.assert_allclose(got, expected, rtol=2e-5, atol=2e-5, strict=True)
    steps = model.plan(feed).steps
    assert all(step.method != "interpreter" for step in steps)
    return steps


@st.composite
def windows(draw):
    rank = draw(st.integers(1, 3))
    kernel, strides, dilations = (draw(st.tuples(*[st.integers(1, 3)] * rank)) for _ in range(3))
    pads = draw(st.tuples(*[st.tuples(st.integers(0, 3), st.integers(0, 3))] * rank))
    sizes = [(k - 1) * d + draw(st.integers(1, 7)) for k, d in zip(kernel, dilations, strict=True)]
    shape = (draw(st.integers(1, 3)), *sizes)
    return shape, kernel, {"strides": strides, "dilations": dilations, "pads": pads}


@seeded
@given(windows(), st.sampled_from([1, 2, 5]), st.sampled_from([1, 3]), st.sampled_from([1, 1, 7]))
def test_convolutions(window, groups, depth, width):
    shape, kernel, attrs = window
    w, bias = noise(*kernel, depth, groups * width), noise(groups * width)

    def build(op, x):
        y = op.convolve(x, w, groups=groups, **attrs) + bias
        return [y, op.relu(y) * y]

    assert len(check(build, noise(*shape, groups * depth))) == 1


@pytest.mark.parametrize("groups", [1, 2, 6])
@pytest.mark.parametrize("size", [1, 3])
def test_convolution_by_an_input(groups, size):
    window = {"strides": (1, 1), "dilations": (1, 1), "pads": ((0, 0), (0, 0)), "groups": groups}
    x, w = noise(2, 5, 4, 6), noise(size, size, 6 // groups, 6)
    check(lambda op, x, w: op.convolve(x, w, **window), x, w)


@seeded
@given(windows(), st.sampled_from(["max", "sum"]))
def test_pools(window, kind):
    shape, kernel, attrs = window
    x = noise(*shape, 3)
    x.flat[0] = np.nan
    check(lambda op, x: op.pool(x, kind=kind, kernel=kernel, **attrs), x)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((9, 4), (4, 3)),
        ((1, 4), (4, 13)),
        ((3, 5, 4), (4, 13)),
        ((5, 4), (3, 4, 6)),
        ((2, 1, 5, 4), (3, 4, 7)),
        ((6, 6), (6, 6)),
        ((4,), (3, 4, 2)),
        ((3, 0), (0, 2)),
        ((0, 3), (3, 2)),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
def test_products(left, right, dtype):
    a, b = noise(*left, dtype=dtype), noise(*right, dtype=dtype)
    check(lambda op, a, b: [a @ b * 2, -(a @ op.const(noise(*right, dtype=dtype)))], a, b)


@pytest.mark.parametrize("axes", [(0,), (-1,), (1, 2), (0, 2), (), None])
@pytest.mark.parametrize("keepdims", [False, True])
def test_means(axes, keepdims):
    check(lambda op, x: op.reduce_mean(x, axes=axes, keepdims=keepdims), noise(3, 4, 5, 6))


@pytest.mark.parametrize("axis", [-1, 1])
def test_normalisations(axis):
    def build(op, x, scale):
        norms = [op.layer_norm(x, *rest, axis=axis) for rest in ((), (scale,), (None, scale))]
        return [op.softmax(x, axis=axis) + x, *norms]

    check(build, noise(3, 7, 9) + 5, noise(9))


def test_an_attribute_that_is_not_finite():
    check(lambda op, x: [op.layer_norm(x, epsilon=e) for e in (np.inf, np.nan)], noise(2, 4))


@pytest.mark.parametrize("shape", [(), (0, 3), (1,), (70,), (3, 5, 7)])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_regions_that_mix_dtypes(shape, dtype):
    def build(op, x, row):
        y = op.where(x > row, op.clip(x, -0.25, 0.5), op.minimum(1, row) / 2)
        count = op.cast(op.maximum(x * 8, -3), to=np.dtype(np.int32))
        return [
            y,
            count / -2,
            op.logical_not(y < x),
            op.maximum(y, np.inf),
            y * noise(*shape[-1:], dtype=dtype),
        ]

    check(
        build, np.asarray(noise(*shape, dtype=dtype)), np.asarray(noise(*shape[-1:], dtype=dtype))
    )


@seeded
@given(st.data())
def test_results_that_share_places(data):
    def build(op, x, row):
        values = [x, row]
        for name in data.draw(
            st.lists(st.sampled_from(["sub", "mul", "sigmoid", "erf"]), min_size=4)
        ):
            operands = [
                data.draw(st.sampled_from(values[-4:])) for _ in range(op.lookup(name).arity[0])
            ]
            values.append(op.tanh(op.emit(name, operands)[0]))
        return [values[-1], *data.draw(st.lists(st.sampled_from(values), max_size=3))]

    check(build, noise(5, 7), noise(7))


@pytest.mark.parametrize("name", ["relu", "sigmoid", "erf", "mish", "silu", "gelu", "hard_swish"])
def test_activations_at_the_extremes(name):
    x = np.float32([np.nan, np.inf, -np.inf, 0, 1e-30, 3e38, -3e38, 90, -90, *range(-20, 20)])
    check(lambda op, x: op.emit(name, [x]), x)


def test_erf_is_within_its_stated_error():
    x = np.concatenate([np.linspace(-6, 6, 50_001), np.geomspace(1e-37, 1, 1000)]).astype("f")
    routines.erf_float32(x, out=(got := np.empty_like(x)))
    np.testing.assert_allclose(got, [math.erf(value) for value in x], rtol=4e-7)


def test_a_view_keeps_its_buffer_alive():
    def build(op, x):
        view = op.slice(op.transpose(op.exp(x), perm=(1, 0)), axis=0, step=-1)
        for _ in range(3):
            x = op.softmax(x)
        flat = op.reshape(view, shape=(36,))
        return [view + x, flat, op.broadcast(flat, shape=(2, 36)), op.concat(x, view, axis=1)]

    check(build, noise(6, 6))


@pytest.mark.parametrize("length", [0, 1, 4])
def test_a_scan_whose_states_swap(length):
    def step(op, a, b, total, row, fixed):
        return [
            b,
            op.transpose(a, perm=(1, 0)),
            total + op.reduce_sum(row, keepdims=False),
            a @ fixed,
            row,
        ]

    def build(op, a, b, total, rows):
        body = op.subgraph([a.type, b.type, total.type, mlc.Type("f", (2,)), a.type], step)
        return op.scan(a, b, total, rows, a + b, body=body, states=3, sequences=1)

    steps = check(build, noise(3, 3), noise(3, 3) + 1, np.zeros((), "f"), noise(length, 2))
    assert steps[-1].ops == ("scan",)
