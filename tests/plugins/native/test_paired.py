"""The paired tile, on any host. Its error is held against that of a plain sum of the same terms."""

from dataclasses import replace

import numpy as np
import pytest

import mlc
from mlc_native import target
from mlc_native.kernels import matmul
from support.native_cases import CASES, assert_close, build_case

ROWS, DEPTH, COLUMNS = 23, 301, 70
EPS = np.finfo(np.float32).eps


@pytest.fixture(autouse=True)
def always_pair(monkeypatch):
    host = replace(target.host(), lanes=16, registers=32, l2=64 << 10, has_adders=True)
    monkeypatch.setattr(target, "host", lambda: host)
    monkeypatch.setattr(matmul, "WORTH_PAIRING", 9)


def operands():
    rng = np.random.default_rng(0)
    return rng.standard_normal((ROWS, DEPTH), "f4"), rng.standard_normal((DEPTH, COLUMNS), "f4")


def product(x, weights, method="paired matmul", **options):
    graph = mlc.Graph()
    rows = graph.add_input("x", mlc.Type.of(x))
    graph.set_outputs({"y": rows @ graph.builder().const(weights)})
    model = mlc.compile(graph, backend="native", **options)
    assert [step.method for step in model.plan().steps] == [method]
    return model.run({"x": x})["y"]


def assert_each_is_accurate(found, x, weights):
    x, weights = x.astype(float), weights.astype(float)
    assert (np.abs(found - x @ weights) <= 8 * EPS * (np.abs(x) @ np.abs(weights))).all()


@pytest.mark.parametrize(
    "name", [n for n in CASES if "matmul" in n or "convol" in n or "pair" in n]
)
def test_cases(name):
    graph, feed, expected = build_case(name)
    assert_close(mlc.compile(graph, backend="native", threads=3).run(feed).values(), expected)


@pytest.mark.parametrize("rows", range(3, 17))
def test_every_height_and_tail(rows):
    x, weights = operands()
    for columns in (15, 32, 47, 64):
        part = x[:rows], weights[:, :columns]
        assert_each_is_accurate(product(*part), *part)


def spread(count, decades):
    return np.float32(10) ** np.random.default_rng(1).uniform(-decades, decades, count).astype("f4")


UNEVEN = {
    "rows": lambda x, w: (x * spread((ROWS, 1), 28), w),
    "columns": lambda x, w: (x, w * spread(COLUMNS, 12)),
    "features in other units": lambda x, w: (x * spread(DEPTH, 9), w / spread((DEPTH, 1), 9)),
    "weights of features": lambda x, w: (x, w * spread((DEPTH, 1), 9)),
    "tiny weights": lambda x, w: (x * 1e25, w * 1e-25),
    "huge weights": lambda x, w: (x * 1e-25, w * 1e25),
    "nothing negative": lambda x, w: (np.abs(x), np.abs(w)),
    "a large offset": lambda x, w: (x + 1000, w),
    "an ignored feature": lambda x, w: (x + 1e20 * np.eye(1, DEPTH, 2), w * (np.c_[:DEPTH] != 2)),
    "zero rows and columns": lambda x, w: (x * (x[:, :1] > 0), w * (w[0] > 0)),
}


@pytest.mark.parametrize("name", UNEVEN)
def test_each_output_keeps_its_digits(name):
    x, weights = (array.astype("f4") for array in UNEVEN[name](*operands()))
    assert_each_is_accurate(product(x, weights), x, weights)


@pytest.mark.parametrize("hot", [[0], [2], [2, 3], [3, 300]])
def test_a_few_large_inputs_cost_a_bounded_share_of_the_output(hot):
    x, weights = operands()
    x[:, hot] *= 1e6
    exact = x.astype(float) @ weights
    errors = np.abs(product(x, weights) - exact).max(1) / np.abs(exact).max(1)
    assert errors.max() < DEPTH * EPS / 4


def test_infinities_and_nan_stay_in_their_rows_as_in_a_plain_product():
    x, weights = operands()
    clean = product(x, weights)
    x[1, 2], x[4, 300], x[22, 0], x[9, :2] = np.inf, -np.inf, np.nan, np.inf
    found, odd = product(x, weights), [1, 4, 9, 22]
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(found[odd], (x[odd, :, None] * weights).sum(1))
    np.testing.assert_array_equal(np.delete(found, odd, 0), np.delete(clean, odd, 0))


def test_small_whole_numbers_stay_exact():
    x, weights = (np.rint(9 * array) for array in operands())
    np.testing.assert_array_equal(product(x, weights), x @ weights)


UNFIT = {
    "a selection": lambda w: np.eye(DEPTH, COLUMNS),
    "pruned": lambda w: w * (np.abs(w) > 1),
    "one column selects": lambda w: np.c_[w[:, 1:], np.eye(DEPTH, 1)],
    "one feature has one reader": lambda w: np.r_[w[1:], np.eye(1, COLUMNS)],
    "zeros": lambda w: 0 * w,
    "beyond the range of scales": lambda w: w * spread(COLUMNS, 25),
}


@pytest.mark.parametrize("name", UNFIT)
def test_weights_that_cannot_be_balanced_are_not_paired(name):
    x, weights = operands()
    weights = UNFIT[name](weights).astype("f4")
    assert_each_is_accurate(product(x, weights, "matmul"), x, weights)


@pytest.mark.parametrize("value", [np.inf, np.nan])
def test_weights_that_are_not_finite_are_not_paired(value):
    x, weights = operands()
    weights[5, 6] = value
    assert (np.isfinite(product(x, weights, "matmul")) == (np.arange(COLUMNS) != 6)).all()


def test_exact_pairs_nothing():
    x, weights = operands()
    assert_each_is_accurate(product(x, weights, "matmul", exact=True), x, weights)
