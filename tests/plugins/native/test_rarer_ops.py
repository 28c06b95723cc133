"""Indexing, ordering, sampling, transforms and noise: all native, and as NumPy has them."""

import itertools

import numpy as np
import pytest

import mlc
from mlc_ir import interpret

RNG = np.random.default_rng(0)
SPECIAL = np.float32([np.nan, np.inf, -np.inf, 0, -0.0, 1, -1, 0.5, -2, 3, -2.5, 1e-30, 3e38])


def floats(*shape):
    return RNG.standard_normal(shape, np.float32)


def compiled(build, *arrays):
    graph, feed = mlc.Graph(), {f"x{i}": array for i, array in enumerate(arrays)}
    inputs = [graph.add_input(name, mlc.Type.of(array)) for name, array in feed.items()]
    graph.set_outputs(build(graph.builder(), *inputs))
    model = mlc.compile(graph, backend="native", threads=2)
    assert "interpreter" not in {step.method for step in model.plan(feed).steps}
    return graph, lambda: [*model.run(feed).values()]


def check(build, *arrays, rtol=0, atol=0):
    graph, run = compiled(build, *arrays)
    for got, want in zip(run(), interpret(graph, arrays), strict=True):
        np.testing.assert_allclose(got, want, rtol, atol, strict=True)


def test_special_values_of_two_operands():
    x, y = (np.array(side) for side in np.meshgrid(SPECIAL, SPECIAL))
    ops = ("pow", "atan2", "mod", "fmod")
    graph, run = compiled(lambda op, x, y: [getattr(op, name)(x, y) for name in ops], x, y)
    for got, want in zip(run(), interpret(graph, [x, y]), strict=True):
        np.testing.assert_allclose(got, want, rtol=4e-7)
        assert (np.signbit(got) == np.signbit(want))[~np.isnan(want)].all()


def test_powers_keep_their_last_digits():
    x = np.exp(floats(4001) * 10)
    y = (RNG.uniform(-85, 85, x.shape) / np.log(x)).astype(np.float32)
    _, run = compiled(lambda op, x, y: [op.pow(x, y)], x, y)
    np.testing.assert_allclose(run()[0], x.astype(float) ** y, rtol=2e-7)


def test_whole_powers_and_shifts():
    x, y = (np.array(side) for side in np.meshgrid(np.int32([-3, -1, 1, 2, 7]), np.arange(-2, 9)))
    check(lambda op, x, y: [op.pow(x, y), op.pow(op.cast(x, to="float32"), y)], x, y, rtol=2e-7)
    check(lambda op, y: [op.shift_left(y, y * 9), op.pow(3, op.abs(y) * 7)], y)


@pytest.mark.parametrize("dtype", ["float32", "int64", "uint8"])
def test_ties_and_nan_in_order(dtype):
    x = RNG.choice(SPECIAL if dtype == "float32" else [0, 1, 2, 200], (3, 21, 5)).astype(dtype)
    check(
        lambda op, x: [
            *op.top_k(x, 21, axis=1),
            *op.top_k(x, 2, largest=False),
            op.arg_max(x, axis=1),
            op.arg_min(x, axis=-1, keepdims=False, select_last_index=True),
            op.cum_sum(x, -1, exclusive=True),
            op.cum_prod(x, 0, reverse=True),
        ],
        x,
    )


@pytest.mark.parametrize("dtype", ["f4", "f8", "i1", "i4", "i8", "u1", "u2", "u8"])
def test_most_of_a_line_is_sorted_with_ties_in_order(dtype):
    pool = np.frombuffer(RNG.bytes(800), dtype)  # every byte of the keys counts
    pool = np.concatenate([pool, SPECIAL], dtype=dtype) if dtype[0] == "f" else pool
    x = RNG.choice(pool, (2, 300, 3))
    check(lambda op, x: [*op.top_k(x, 300, axis=1), *op.top_k(x, 70, axis=1, largest=False)], x)


@pytest.mark.parametrize("reduction", ["none", "mul", "min"])
def test_updates_that_meet_are_made_in_order(reduction):
    check(
        lambda op, x, at, updates: [
            op.scatter_elements(x, at, updates, axis=-2, reduction=reduction),
            op.scatter_nd(
                x, at, op.reduce_max(updates, axes=(2,), keepdims=False), reduction=reduction
            ),
            op.gather_elements(x > 0, at, axis=1),
        ],
        floats(4, 4, 5),
        RNG.integers(-4, 4, (2, 30, 3), np.int32),
        floats(2, 30, 3),
    )


@pytest.mark.parametrize("index", [5, -6, 1 << 40])
def test_an_index_out_of_range_is_an_error(index):
    at = np.array([[0, index]])
    for build in (
        lambda op, x, at: [op.gather_elements(x, at, axis=1)],
        lambda op, x, at: [op.scatter_nd(x, at, np.float32([1]))],
    ):
        with pytest.raises(mlc.MlcError, match=r"out of bounds .*for axis 1 with size 5"):
            compiled(build, floats(2, 5), at)[1]()


def test_an_empty_scatter_is_left_out():
    nowhere = np.zeros((0, 1), np.int64), floats(0, 3)
    check(lambda op, x: [op.scatter_nd(-x, *nowhere)], floats(2, 3))


@pytest.mark.parametrize(
    ("mode", "outside", "align", "sizes"),
    [
        ("linear", "zeros", False, (4, 5)),
        ("linear", "reflection", True, (3, 1, 4)),
        ("nearest", "border", False, (4, 5)),
        ("cubic", "reflection", False, (4, 5)),
    ],
)
def test_grid_sampling(mode, outside, align, sizes):
    x, grid = floats(2, 3, *sizes), floats(2, *[6] * len(sizes), len(sizes)) * 1.5
    attrs = {"mode": mode, "padding_mode": outside, "align_corners": align}
    check(lambda op, x, grid: [op.grid_sample(x, grid, **attrs)], x, grid, atol=2e-5)


def test_points_outside_read_no_pixel():
    x, grid = np.full((1, 1, 2, 2), np.inf, np.float32), np.float32([[[[9, 0], [np.nan, 0]]]])
    graph, run = compiled(lambda op, x, grid: [op.grid_sample(x, grid)], x, grid)
    assert not run()[0].any() and not interpret(graph, [x, grid])[0].any()


@pytest.mark.parametrize(("size", "length"), [(7, 9), (300, 270)])
def test_fourier_transforms(size, length):
    def build(op, real, both):
        kinds = [(real, False, True), (both, False, False), (both, True, False), (both, True, True)]
        return [op.dft(x, length, 1, inverse=a, onesided=b) for x, a, b in kinds]

    check(build, floats(2, size, 3, 1), floats(2, size, 3, 2), atol=2e-6 * length**0.5)


def test_a_negative_sum_has_a_positive_phase():
    _, run = compiled(lambda op, x: [op.dft(x)], -np.ones((1, 8, 1), np.float32))
    assert 0 < run()[0][0, 0, 1] < 1e-15


def test_noise_is_fresh_and_well_spread():
    """The bounds are eight standard errors."""

    def build(op, x):
        normal = op.random_normal_like(x, mean=3.0, scale=2.0)
        return [(normal - 3) / 2, (op.random_uniform_like(x, low=1.0, high=3.0) - 2) * 3**0.5]

    size = 200_003
    _, run = compiled(build, np.zeros(size, np.float32))
    draws, bound = np.array([*run(), *run()], float), 8 / size**0.5
    for power, moments, spread in (1, 0, 1), (2, 1, 1.5), (4, [3, 1.8] * 2, 10):
        np.testing.assert_allclose((draws**power).mean(1), moments, atol=spread * bound)
    shifted = [np.roll(draw, lag) for draw, lag in itertools.product(draws, (0, 1, 2, 256))]
    np.testing.assert_allclose(np.corrcoef(shifted), np.eye(16), atol=bound)
