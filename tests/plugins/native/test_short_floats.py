"""Floats of 16 bits: native casts, and weights that stay narrow."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

import mlc
from mlc_ir import interpret
from mlc_native.codegen import target
from support.guard_pages import guard_buffers
from support.quantised import run

F32 = np.dtype(np.float32)
pytestmark = pytest.mark.parametrize("dtype", [np.dtype("float16"), np.dtype(ml_dtypes.bfloat16)])


def assert_same_bits(found, expected):
    assert found.dtype == expected.dtype
    is_nan, bits = np.isnan(expected), f"u{found.itemsize}"
    np.testing.assert_array_equal(np.isnan(found), is_nan)
    np.testing.assert_array_equal(found.view(bits)[~is_nan], expected.view(bits)[~is_nan])


@np.errstate(all="ignore")
def test_casts_are_numpys_for_every_number_and_tie(dtype):
    every = np.arange(1 << 16, dtype=np.uint16).view(dtype)[1:]
    wide = every.astype(F32)
    ties = np.concatenate([wide[:-1] / 2 + wide[1:] / 2, np.float32([65520, 1e30, 3.4e38])])
    near = np.concatenate([wide, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    whole = np.array([0, -3, 2049, 257, 70000])

    def build(op, every, near, whole):
        return [op.cast(every, to=F32), op.cast(near, to=dtype), op.cast(whole, to=dtype)]

    expected = wide, near.astype(dtype), whole.astype(dtype)
    for found, want in zip(run(build, every, near, whole)[0], expected, strict=True):
        assert_same_bits(found, want)


@pytest.mark.parametrize("is_cast", [False, True])
def test_weights_stay_narrow_in_the_artifact_and_the_plan(dtype, is_cast, tmp_path):
    rng, graph = np.random.default_rng(0), mlc.Graph()
    ids, op = graph.add_input("ids", mlc.Type(np.int64, (3,))), graph.builder()
    weights = [rng.standard_normal(shape).astype(dtype) for shape in ((999, 256), (256, 512))]
    table, matrix = (op.cast(w, to=F32) if is_cast else op.const(w) for w in weights)
    graph.set_outputs({"y": op.cast(op.gather(table, ids) @ matrix, to=F32)})
    feed, size = {"ids": np.array([5, 998, 0])}, sum(w.nbytes for w in weights)
    mlc.compile(graph, backend="native").save(path := tmp_path / "model.mlc")
    model = mlc.compile(path, backend="native")
    (executable,) = model.plan(feed)._plan.executables
    assert path.stat().st_size < 1.1 * size
    assert sum(array.nbytes for array in executable.program.constants) < 1.1 * size
    (want,) = interpret(graph, [feed["ids"]])
    np.testing.assert_allclose(model.run(feed)["y"], want, atol=1e-4 if is_cast else 0.5)


@pytest.mark.parametrize(("lanes", "registers"), [(16, 32), (8, 16), (4, 32)])
def test_widening_once_gives_the_bits_of_widening_in_each_tile(
    dtype, lanes, registers, monkeypatch
):
    rng, graph = np.random.default_rng(0), mlc.Graph()
    weights = rng.standard_normal((1101, 187)).astype(dtype).astype(F32)
    x = graph.add_input("x", mlc.Type(F32, ("n", 1101)))
    graph.set_outputs({"y": graph.builder().matmul(x, weights)})
    guard_buffers(monkeypatch, at_end=True)
    feeds = [rng.standard_normal((rows, 1101), F32) for rows in (151, 5, 31, 60, 1)]

    def results(is_free):
        cpu = replace(target.host(), lanes=lanes, registers=registers, widens_freely=is_free)
        monkeypatch.setattr(target, "host", lambda: cpu)
        model = mlc.compile(graph, backend="native", threads=1)
        found = [model.run({"x": data})["y"] for data in feeds]
        return found, model.plan({"x": feeds[0]}).steps[0].code

    (once, code), (each, other_code) = results(False), results(True)
    assert code != other_code
    for data, found, same in zip(feeds, once, each, strict=True):
        assert_same_bits(found, same)
        np.testing.assert_allclose(found, data.astype(float) @ weights, atol=5e-4)


def test_a_large_table_is_halved_only_if_that_loses_nothing(dtype):
    table = np.random.default_rng(0).standard_normal((1100, 1000)).astype(dtype).astype(F32)
    graph, ids = mlc.Graph(), np.array([1099, 3])
    graph.set_outputs({"y": graph.builder().gather(table, graph.add_input("i", mlc.Type.of(ids)))})
    model = mlc.compile(graph, backend="native")
    np.testing.assert_array_equal(model.run({"i": ids})["y"], table[ids])
    (kept,) = model.plan({"i": ids})._plan.executables[0].program.constants
    assert kept.nbytes == table.nbytes // (2 if dtype.name == "bfloat16" else 1)
